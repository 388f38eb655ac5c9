"""Series that take turns in a table, and times that aren't dates."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from gradselect import GradientFeatureSelectorFDR
from tests.helpers import settled
from tests.regression.tables import seeds

pytestmark = pytest.mark.filterwarnings("ignore::gradselect.exceptions.NoSignalWarning")


def shops(rng, n_shops, n_days=80):
    """Unrelated random walks for each shop, sorted by the day."""
    walks = rng.normal(size=(n_days, n_shops, 21)).cumsum(axis=0).reshape(-1, 21)
    frame = pd.DataFrame(walks[:, 1:]).add_prefix("x").assign(y=walks[:, 0])
    names = [f"shop {number}" for number in range(n_shops)]
    return frame.assign(shop=names * n_days, day=pd.date_range("2020", periods=n_days).repeat(n_shops))


@pytest.mark.parametrize("n_shops", [3, 6, 20])
@pytest.mark.parametrize("is_given", [False, True])
def test_the_shops_and_the_days_are_both_used(rng, n_shops, is_given):
    frame = shops(rng, n_shops).sample(frac=1, random_state=0, ignore_index=True)
    rows = settled(frame, "y", timestamps="day" if is_given else None)
    assert adjusted_rand_score(rows.groups, frame["shop"]) == 1
    np.testing.assert_array_equal(pd.Series(rows.times).rank(), frame["day"].rank())
    assert settled(frame, "y", groups=False).groups is None


def test_without_dates_the_order_of_the_rows_serves(rng):
    frame = shops(rng, 4).drop(columns="day")
    rows = settled(frame, "y")
    assert adjusted_rand_score(rows.groups, frame["shop"]) == 1
    np.testing.assert_array_equal(rows.times, np.arange(len(frame)))


def test_given_subjects_get_no_times_from_a_column(rng):
    assert settled(shops(rng, 6), "y", groups="shop").times is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:There are only 6 subjects")
def test_the_walks_of_a_few_shops_are_no_discoveries():
    counts = [GradientFeatureSelectorFDR(random_state=0).fit(shops(rng, 6), "y").n_features_ for rng in seeds(10)]
    assert counts.count(0) >= 7


def test_the_weekdays_of_one_series_are_no_shops(rng):
    frame = shops(rng, 1, 700).drop(columns="shop")
    frame["weekday"] = frame["day"].dt.day_name()
    frame["y"] += 30 * (frame["day"].dt.day_of_week > 4)
    assert settled(frame, "y").groups is None


def test_shops_whose_rows_dont_drift_are_no_panel(rng):
    frame = shops(rng, 5)
    values = rng.normal(size=(400, 21)) + np.tile(3 * rng.normal(size=(5, 21)), (80, 1))
    frame[frame.columns[:21]] = values
    assert settled(frame, "y").columns.notes == ()


def test_seconds_since_1970_order_a_shuffled_series(rng):
    frame = shops(rng, 1, 500).drop(columns=["shop", "day"]).assign(timestamp=1.6e9 + 3600 * np.arange(500))
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    np.testing.assert_array_equal(settled(frame, "y").times, frame["timestamp"])


@pytest.mark.parametrize("n_dates", [1, 2])
def test_the_date_of_an_export_is_not_the_time(rng, n_dates):
    frame = shops(rng, 1, 400).drop(columns=["shop", "day"])
    frame["exported"] = pd.date_range("2024", periods=n_dates).repeat(400 // n_dates)
    np.testing.assert_array_equal(settled(frame, "y").times, np.arange(400))


@pytest.mark.parametrize("filler", [np.nan, -9999, 1.7e308])
def test_gaps_and_wild_values_hide_no_drift(rng, filler):
    walks = 100 + rng.normal(size=(500, 16)).cumsum(axis=0)
    X = np.where(rng.random((500, 15)) < 0.05, filler, walks[:, 1:])
    assert settled(X, walks[:, 0]).times is not None


def test_a_second_target_that_switches_once_hides_no_drift(rng):
    walks = rng.normal(size=(500, 16)).cumsum(axis=0)
    assert settled(walks[:, 1:], np.column_stack([walks[:, 0], np.arange(500) > 250])).times is not None
