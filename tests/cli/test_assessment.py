import numpy as np
import pytest
from sksurv.metrics import concordance_index_censored

from gradselect._cli.assessment import assess, concordance
from gradselect._input.door import open_rows
from tests.helpers import censored, fit, table_of


def assessed(X, y, count):
    def select(rows):
        return (selector := fit(rows, None, count)).get_support(indices=True), np.argsort(selector.ranking_)

    return assess(select, open_rows(X, y), table_of(X, y), 0)


def test_the_concordance_is_scikit_survival_s(rng):
    X, y = censored(rng)
    days, risks = y["days"].round(1), X[:, 0].round(1)
    assert concordance(days, y["died"], risks, np.ones(400)) == pytest.approx(
        concordance_index_censored(y["died"], days, risks)[0]
    )


def test_each_task_has_its_metric_and_dropping_a_true_column_shows(planted, rng):
    X, y = planted
    targets = {"an R²": (X, y), "an AUC": (X, y > 0), "an accuracy": (X, np.digitize(y, [-1, 1]).astype(str))}
    for metric, data in (targets | {"a concordance": censored(rng)}).items():
        one, three = assessed(*data, 1), assessed(*data, 3)
        assert one.metric == metric
        assert one.with_kept + 0.04 < three.with_kept > three.with_all - 0.03 > 0.6


def test_choosing_among_noise_earns_nothing(rng):
    assert assessed(rng.normal(size=(150, 300)), np.arange(150) % 2, 10).with_kept == pytest.approx(0.5, abs=0.12)
