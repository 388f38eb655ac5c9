"""Rows in time order."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import gradselect
from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR
from gradselect._dataset.dependence import Dependence
from gradselect.exceptions import NoSignalWarning, TimeOrderWarning
from gradselect.tuning import LocalReporter, run_trial
from tests.helpers import drifting, fit, kept
from tests.regression import tables
from tests.regression.tables import seeds

DAYS = np.arange(600)


def timed(X, y, n_features=3, timestamps=DAYS, groups=None):
    return GradientFeatureSelector(n_features, random_state=0).fit(X, y, groups=groups, timestamps=timestamps)


def walks(rng, n_columns=30):
    return rng.normal(size=(600, n_columns)).cumsum(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("n_features", [3, "auto"])
def test_true_columns_beat_those_that_only_trend_in_any_row_order(n_features):
    def found(rng):
        (X, y), order = drifting(rng), rng.permutation(600)
        chosen = kept(timed(X[order], y[order], n_features, DAYS[order]))
        return chosen[:3] == [0, 1, 2] and len(chosen) <= 6

    assert sum(map(found, seeds(10))) >= 9


@pytest.mark.slow
def test_they_mostly_do_so_for_classes_whose_frequency_drifts():
    def found(rng):
        X, y = drifting(rng)
        return timed(X, y + 2 * X[:, :3].sum(axis=1) > np.median(y)).support_[:3]

    assert np.mean([found(rng) for rng in seeds(10)]) >= 0.8


@pytest.mark.slow
def test_unrelated_walks_give_a_warning_and_no_discovery(recwarn):
    for rng in seeds(10):
        timed(walks(rng), walks(rng, 1), "auto")
    assert sum(warning.category is NoSignalWarning for warning in recwarn) >= 9
    for find in ("relevant", "necessary"):
        tested = GradientFeatureSelectorFDR(find=find, random_state=0)
        assert sum(not tested.fit(walks(rng), walks(rng, 1), timestamps=DAYS).discoveries_ for rng in seeds(10)) >= 8


@pytest.mark.parametrize("find", ["relevant", "necessary"])
def test_true_columns_are_discovered_beside_walks(rng, find):
    tested = GradientFeatureSelectorFDR(0.01, find=find, random_state=0).fit(*drifting(rng), timestamps=DAYS)
    assert kept(tested) == [0, 1, 2]


def slow_walk(rng):
    X = walks(rng)
    return X, X[:, 0] + walks(rng, 1)[:, 0] + rng.normal(size=600)


def season(rng):
    X = walks(rng)
    X[:, 0] = np.sin(DAYS / 58)
    return X, 2 * X[:, 0] + rng.normal(size=600)


def lag(memory):
    def make(rng):
        X, y = walks(rng), np.zeros(601)
        for day, shock in enumerate(rng.normal(size=600)):
            y[day + 1] = memory * y[day] + shock
        X[:, 0] = y[:-1]
        return X, y[1:]

    return make


@pytest.mark.slow
@pytest.mark.parametrize("make", [slow_walk, season, lag(0.4), lag(0.8), lag(1.0)])
def test_a_slow_cause_and_a_lag_of_the_target_are_found(make):
    assert sum(timed(*make(rng), "auto").ranking_[0] == 1 for rng in seeds(10)) >= 9


def test_a_panel_with_dates_ties_and_uneven_gaps_goes_by_name(tmp_path):
    def found(rng):
        shops = [
            pd.DataFrame(X).add_prefix("x").assign(y=y, shop=shop) for shop in range(8) for X, y in [drifting(rng, 150)]
        ]
        frame = pd.concat(shops).assign(day=lambda rows: pd.Timestamp("2020") + pd.to_timedelta(rows.index // 2, "D"))
        frame.sample(frac=0.7, random_state=0).reset_index(drop=True).to_parquet(tmp_path / "t.parquet")
        return kept(timed(tmp_path / "t.parquet", "y", 3, "day", "shop")) == [0, 1, 2]

    assert sum(map(found, seeds(5))) == 5


@pytest.mark.parametrize("make", [tables.friedman, tables.xor, tables.few_noisy_rows, tables.weak_effects])
def test_on_independent_rows_timestamps_change_no_rank(rng, make):
    X, y, _ = make(rng)
    np.testing.assert_array_equal(timed(X, y, 3, np.arange(len(X))).ranking_, fit(X, y).ranking_)


@pytest.mark.slow
def test_without_timestamps_drift_is_pointed_out_but_a_sorted_table_is_not(planted):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rng in seeds(10):
            fit(*drifting(rng))
    assert sum(one.category is TimeOrderWarning and "timestamps" in str(one.message) for one in caught) >= 9
    X, y = planted
    for target, key in ((y, y), (y, -y), (y > 0, y > 0), (y.round().astype(str), y), (y, X[:, 0])):
        order = np.argsort(key, kind="stable")
        assert kept(fit(X[order], target[order])) == [0, 1, 2]


def test_folds_test_on_later_rows_and_keep_ties_together(rng):
    times = rng.integers(40, size=500) * 1.0
    folds = Dependence(np.arange(500), times=times).forward_folds(3)
    assert all(times[train].max() < times[test].min() for train, test in folds)
    assert sorted(np.concatenate([folds[0][0], *(test for _, test in folds)])) == list(range(500))


def test_the_cv_selector_and_a_trial_never_train_on_the_future(rng):
    class Historian(Ridge):
        def fit(self, X, y):
            self.latest_ = y.max()
            return super().fit(X, y)

        def score(self, X, y):
            return float(y.min() > self.latest_)

    days = rng.permutation(300)
    frame = pd.DataFrame(rng.normal(size=(300, 4))).add_prefix("x").assign(day=days)
    chosen = GradientFeatureSelectorCV(Historian(), counts=[2], cv=3).fit(frame, days + 0.5, timestamps="day")
    assert (chosen.cv_results_["mean_test_score"].tolist(), chosen.transform(frame).shape) == ([1], (300, 2))
    assert run_trial(Historian(), frame, days + 0.5, timestamps="day", reporter=LocalReporter({"n_features": 2})) == 1


def test_stability_respects_the_order(rng):
    found = gradselect.stability(
        GradientFeatureSelector(3, random_state=0), *drifting(rng), timestamps=DAYS, n_subsamples=6
    )
    assert found.frequency[:3].min() > 0.8


@pytest.mark.parametrize(
    ("timestamps", "message"),
    [
        (["a"] * 400, "numbers or dates"),
        ([1, 2], "400 rows"),
        ([np.nan] * 400, "missing value"),
        ([7] * 400, "timestamps"),
    ],
)
def test_bad_timestamps_are_explained(planted, timestamps, message):
    with pytest.raises(ValueError, match=message):
        timed(*planted, "auto", timestamps)


def test_only_the_order_of_the_timestamps_counts(rng):
    (X, y), dates = drifting(rng), pd.date_range("2020", periods=600)
    expected = timed(X, y, "auto", dates)
    for timestamps in (dates.strftime("%Y%m%d").astype(int), np.r_[np.datetime64("1970"), dates[1:].to_numpy()]):
        np.testing.assert_array_equal(timed(X, y, "auto", timestamps).ranking_, expected.ranking_)


@pytest.mark.slow
@pytest.mark.parametrize("timestamps", [DAYS // 30, np.where(DAYS == 300, -18_000, DAYS)])
def test_coarse_or_mistyped_timestamps_still_find_the_true_columns(timestamps):
    assert sum(kept(timed(*drifting(rng), 3, timestamps)) == [0, 1, 2] for rng in seeds(10)) >= 9


@pytest.mark.slow
def test_what_sets_a_subject_s_level_counts():
    def found(rng):
        countries, years = np.divmod(np.arange(960), 16)
        X = rng.normal(size=(60, 16, 12)).cumsum(axis=1).reshape(960, 12) / 10 + rng.normal(size=(60, 12))[countries]
        noise = rng.normal(size=(60, 16)).cumsum(axis=1).reshape(-1) / 2 + years / 5
        return timed(X, X[:, :3].sum(axis=1) + noise, "auto", years, countries).support_[:3].all()

    assert sum(map(found, seeds(10))) >= 9


@pytest.mark.slow
def test_time_helps_for_survival_too():
    def found(rng):
        X, y = drifting(rng)
        life = rng.exponential(np.exp(-(y + 2 * X[:, :3].sum(axis=1)) / 6))
        ends = rng.exponential(3 * np.median(life), 600)
        outcome = np.array(list(zip(life < ends, np.minimum(life, ends), strict=True)), dtype="?,f8")
        return timed(X, outcome).support_[:3]

    assert np.mean([found(rng) for rng in seeds(10)]) >= 0.8


def bookings(rng, n_periods, effect, swing):
    """Rows whose time is only a period. Column 0 acts within each, and it and the target swing between them."""
    periods = np.arange(3000) * n_periods // 3000
    X = rng.normal(size=(3000, 12))
    X[:, 6:] = X[:, 6:].cumsum(axis=0)
    y = effect(X[:, 0]) + 0.3 * X[:, 1] + rng.normal(size=3000)
    swings = swing * np.linspace(-1, 1, n_periods)
    X[:, 0] += rng.permutation(swings)[periods]
    return X, y + swings[periods], periods


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_periods", "effect", "swing"),
    [(13, np.tanh, 1.0), (100, np.tanh, 1.0), (24, np.abs, 0.5), (3, np.tanh, 0.25), (2, np.tanh, 0.15)],
)
def test_a_column_that_predicts_within_most_periods_is_kept(n_periods, effect, swing):
    for rng in seeds(3):
        X, y, periods = bookings(rng, n_periods, effect, swing)
        assert timed(X, y, "auto", periods).support_[:2].all()


@pytest.mark.slow
@pytest.mark.parametrize("n_periods", [5, 13, 100])
def test_walks_that_drift_within_the_periods_are_not_proven(recwarn, n_periods):
    for rng in seeds(10):
        timed(walks(rng), walks(rng, 1), "auto", DAYS * n_periods // 600)
    assert sum(warning.category is NoSignalWarning for warning in recwarn) >= 8
