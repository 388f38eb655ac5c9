import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import nelson_aalen_estimator
from sksurv.util import Surv

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV
from gradselect._dataset.validation import check_dataset
from gradselect._preprocessing.target_survival import Survival
from tests.helpers import censored, fit, kept


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [400, 2000])
def test_the_columns_of_the_hazard_are_found_and_that_of_censoring_ranks_among_the_noise(n_rows):
    selectors = [fit(*censored(rng, n_rows)) for rng in map(np.random.default_rng, range(20))]
    assert sum(kept(selector) == [0, 1, 2] for selector in selectors) >= 18
    assert selectors[0].task_ == "survival"
    assert np.mean([selector.ranking_[3] for selector in selectors]) > 11  # the noise has ranks 4 to 30


@pytest.mark.parametrize("n_parts", [1, 3])
def test_the_hazard_is_scikit_survival_s_with_ties_and_weights_from_any_number_of_processes(rng, n_parts):
    X, y = censored(rng)
    y["days"], weights = y["days"].round(1), rng.integers(3, size=400)
    rows = check_dataset(X, y, weights)
    target = Survival.merge([Survival.summarise(rows.take(slice(i, None, n_parts))) for i in range(n_parts)], None)
    expected = nelson_aalen_estimator(y["died"].repeat(weights), y["days"].repeat(weights))
    np.testing.assert_allclose([target.times, target.hazard[1:]], expected)


def test_a_row_s_hazard_includes_the_events_at_its_own_time(rng):
    X, y = censored(rng)
    y["days"] = y["days"].round(1)
    rows = check_dataset(X, y)
    values, _ = Survival.of(rows).read(rows)
    times, hazard = nelson_aalen_estimator(y["died"], y["days"])
    np.testing.assert_allclose(values[:, 2], hazard[np.searchsorted(times, y["days"])])


def test_every_form_of_the_target_gives_the_same_scores(rng):
    X, y = censored(rng)
    died, days, expected = y["died"], y["days"], fit(X, y).scores_
    np.testing.assert_array_equal(fit(X, Surv.from_arrays(died, days, "a b", "T")).scores_, expected)
    frame = pd.DataFrame(X).add_prefix("x").assign(died=died, days=pd.to_timedelta(days, "D"))
    for table, target in [
        (X, y[["days", "died"]]),
        (X, np.column_stack([days, died])),
        (X, np.column_stack([died, days])),
        (X, frame[["days", "died"]]),
        (frame, ["days", "died"]),
        (pl.from_pandas(frame), ("died", "days")),
    ]:
        np.testing.assert_allclose(fit(table, target, task="survival").scores_, expected, rtol=1e-3)


def test_a_time_beside_an_event_is_survival_unless_the_task_says_otherwise(rng):
    X, y = censored(rng)
    plain = np.column_stack([y["days"], y["died"]])
    selector = fit(X, plain)
    np.testing.assert_allclose(selector.scores_, fit(X, y).scores_, rtol=1e-3)
    assert "censored times" in selector.notes_[0]
    assert fit(X, plain, task="regression").task_ == "regression"


def test_rare_events_are_enough():
    def found(rng):
        X = rng.normal(size=(4000, 30))
        life = rng.exponential(150 * np.exp(-0.7 * X[:, :3].sum(axis=1)))
        return fit(X, Surv.from_arrays(life < 1, np.minimum(life, 1))).support_[:3].sum()

    assert sum(found(rng) for rng in map(np.random.default_rng, range(5))) >= 12  # of 15


def test_it_serves_scikit_survival_s_cox_model(rng):
    X, y = censored(rng, 600)
    pipeline = make_pipeline(GradientFeatureSelector(3, random_state=0), CoxPHSurvivalAnalysis()).fit(X[:400], y[:400])
    assert pipeline.score(X[400:], y[400:]) > 0.72
    chosen = GradientFeatureSelectorCV(CoxPHSurvivalAnalysis(), counts=[1, 3, 30], cv=3, random_state=0).fit(X, y)
    assert kept(chosen) == [0, 1, 2]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[3, 0], [4, 0], [5, 0], [6, 0]], "no event"),
        ([[3, 1], [4, 0], [-5, 1], [6, 0]], "negative time in row 2"),
        ([[3, 1], [np.nan, 0], [5, 1], [6, 0]], "missing value .* row 1"),
        (np.array([(1, 2), (0, np.nan)] * 2, dtype="?,f8"), "missing value .* row 1"),
        ([[3, 1], [4, 1], [5, 1], [6, 2]], "event is 2 in row 3"),
        (pd.DataFrame({"t": [3, 4, 5, 6], "e": ["dead", "alive"] * 2}), "event is 'dead' in row 0"),
        ([[1, 1], [0, 1], [1, 0], [0, 0]], "can't be told from the event"),
        ([3, 4, 5, 6], "needs two columns"),
    ],
)
def test_a_bad_target_is_explained(rng, y, message):
    with pytest.raises(ValueError, match=message):
        fit(rng.normal(size=(4, 3)), y, task="survival")
