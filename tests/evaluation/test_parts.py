import numpy as np
import pytest
from scipy import stats
from sksurv.metrics import concordance_index_censored

from gradselect._evaluation.comparison import Difference
from gradselect._evaluation.models import _level_means, binned
from gradselect._selectors.scoring import concordance
from tests.helpers import censored


def test_the_concordance_is_scikit_survival_s(rng):
    X, y = censored(rng)
    days, risks = y["days"].round(1), X[:, 0].round(1)
    assert concordance(days, y["died"], risks, np.ones(400)) == pytest.approx(
        concordance_index_censored(y["died"], days, risks)[0]
    )


def test_without_overlap_the_interval_is_student_s_and_overlap_widens_it(rng):
    differences = rng.normal(size=5)
    plain, wide = (Difference.of(differences, overlap) for overlap in (0, 1 / 4))
    assert (plain.low, plain.high) == pytest.approx(stats.ttest_1samp(differences, 0).confidence_interval())
    assert wide.high - wide.low == pytest.approx(1.5 * (plain.high - plain.low))


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ((0.001, -0.00391, 0.006), "no drop of more than 0.004 AUC."),
        ((0.0, -0.08, 0.08), "these rows can't tell (95%: -0.08 to 0.08 AUC)."),
        ((-0.03, -0.05, -0.01), "worse by 0.03 AUC (95%: 0.01 to 0.05)."),
        ((0.03, 0.01, 0.05), "better by 0.03 AUC (95%: 0.01 to 0.05)."),
        ((0.0, 0.0, 0.0), "the same score in every fold."),
        ((0.1, np.nan, np.nan), "these rows can't tell, from one fold."),
    ],
)
def test_a_difference_in_words(difference, words):
    assert Difference(*difference).in_words("all", 0.9, "AUC") == f"Against all: {words}"


def test_bins_keep_order_and_gaps_and_rest_on_the_training_rows_alone(rng):
    train, test = rng.normal(size=(2, 500, 2))
    train[:, 1], test[:, 1], test[0] = rng.integers(3, size=500), rng.integers(4, size=500), np.nan
    known, new = binned(train, test, np.array([False, True]))
    assert np.array_equal(known, binned(train, 100 * test, np.array([False, True]))[0])
    assert (np.diff(known[np.argsort(train[:, 0]), 0]) >= 0).all()
    assert np.array_equal(np.isnan(new), np.isnan(test) | (test == 3))


def test_a_row_s_own_target_is_no_part_of_its_level_s_mean(rng):
    levels = rng.integers(5, size=120)  # of 100 training rows, and then of 20 test rows
    outputs = rng.normal(size=(100, 1))
    changed = outputs.copy()
    changed[0] += 100
    before = _level_means(levels, outputs)
    after = _level_means(levels, changed)
    assert after[0] == pytest.approx(before[0])
    assert (after != before)[100:, 0].tolist() == (levels[100:] == levels[0]).tolist()
