"""``drift()``, and the columns that a fit moves back because they have stopped."""

import numpy as np
import pandas as pd
import pytest

import gradselect
from gradselect import GradientFeatureSelector, Privacy
from gradselect._explanation.drift import demote_stopped
from gradselect._regression.model import TREND
from gradselect.exceptions import TimeOrderWarning

N_ROWS = 1600
LAST_QUARTER = np.arange(N_ROWS) >= 1200
DAYS = pd.date_range("2020-01-01", periods=N_ROWS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(rng, n_rows=N_ROWS):
    """The target needs "best" and "second". "spare" measures "best" with some error."""
    X = pd.DataFrame(rng.normal(size=(n_rows, 8)), columns=["best", "second", *"abcdef"])
    X["spare"] = X["best"] + 0.8 * rng.normal(size=n_rows)
    return X, 2 * X["best"].to_numpy() + X["second"].to_numpy() + rng.normal(size=n_rows)


def fitted(X, y, n_features=2, timestamps=DAYS, groups=None, sample_weight=None, **arguments):
    selector = GradientFeatureSelector(n_features, random_state=0, **arguments)
    return selector.fit(X, y, timestamps=timestamps, groups=groups, sample_weight=sample_weight)


def kept(selector):
    return set(selector.get_feature_names_out())


def verdicts(selector):
    drift = selector.drift().dropna(subset="verdict")
    return dict(zip(drift["name"], drift["verdict"], strict=True))


# Columns that have stopped


@pytest.mark.parametrize("value", [0, np.nan, -9999])
@pytest.mark.parametrize("n_features", [2, "auto"])
def test_a_stand_in_takes_the_place_of_a_column_that_has_stopped(rng, value, n_features):
    X, y = table(rng)
    without = fitted(X.drop(columns="best"), y, n_features)
    X.loc[LAST_QUARTER, "best"] = value
    shuffled = rng.permutation(N_ROWS)
    selector = fitted(X.iloc[shuffled], y[shuffled], n_features, DAYS[shuffled])
    assert kept(selector) == kept(without) >= {"spare", "second"}
    assert verdicts(selector) == {"best": "stopped"}
    assert selector.ranking_[0] == X.shape[1]
    assert any("'best'" in note and "since 2023-04-15" in note for note in selector.notes_)


def test_the_losses_are_those_of_a_table_without_the_stopped_column(rng):
    X, y = table(rng)
    without = fitted(X.drop(columns="best"), y)
    X.loc[LAST_QUARTER, "best"] = 0
    np.testing.assert_allclose(fitted(X, y).losses_[1:], without.losses_, atol=0.01)


@pytest.mark.parametrize("n_features", [9, "auto"])
def test_no_budget_buys_a_column_that_has_stopped(rng, n_features):
    X, y = table(rng)
    X.loc[LAST_QUARTER, "best"] = 0
    selector = fitted(X, y, n_features, costs=np.ones(9), budget=100)
    assert kept(selector) >= {"spare", "second"}
    assert "best" not in kept(selector)


def test_a_review_retires_a_column_that_has_stopped(rng):
    X, y = table(rng)
    X.loc[LAST_QUARTER, "best"] = 0
    selector = fitted(X, y, "auto", current=["best", "second"])
    assert kept(selector) & {"best", "spare", "second"} == {"spare", "second"}


def test_a_column_in_keep_stays_and_is_named(rng):
    X, y = table(rng)
    X.loc[LAST_QUARTER, "best"] = 0
    selector = fitted(X, y, keep=["best"])
    assert "best" in kept(selector)
    assert verdicts(selector)["best"] == "stopped"
    assert any("'best' (stuck at one value" in note for note in selector.notes_)


def test_a_feature_group_goes_on_while_any_of_its_columns_does(rng):
    X, y = table(rng)
    X.loc[LAST_QUARTER, "a"] = 0
    assert kept(fitted(X, y, feature_groups=[["best", "a"]])) == {"best", "a"}
    X.loc[LAST_QUARTER, "best"] = np.nan
    assert kept(fitted(X, y, feature_groups=[["best", "a"]])) == {"spare", "second"}


@pytest.mark.parametrize("level", ["high", None])
def test_a_category_can_stop(rng, level):
    X, y = table(rng)
    X["best"] = pd.qcut(X["best"], 4, labels=["low", "mild", "fair", "high"])
    X.loc[LAST_QUARTER, "best"] = level
    assert verdicts(fitted(X, y)) == {"best": "stopped"}


def test_a_stop_shows_in_a_panel_although_it_came_in_the_middle_of_a_month(rng):
    X, y = table(rng)
    X.loc[1215:, "best"] = 0
    selector = fitted(X, y, timestamps=np.arange(N_ROWS) // 100, groups=np.arange(N_ROWS) % 100)
    assert verdicts(selector) == {"best": "stopped"}


def test_a_stop_shows_in_a_hundred_rows(rng):
    X, y = table(rng, 100)
    X.loc[75:, "best"] = 0
    assert verdicts(fitted(X, y, timestamps=np.arange(100))) == {"best": "stopped"}


def test_a_column_that_seldom_changed_has_stopped_once_it_is_empty(rng):
    X, y = table(rng)
    X["tariff"] = np.where(LAST_QUARTER, np.nan, np.arange(N_ROWS) // 400 % 2)
    assert verdicts(fitted(X, y)) == {"tariff": "stopped"}


@pytest.mark.parametrize("value", [np.nan, 0])
@pytest.mark.parametrize("n_times", [4, 16])
def test_a_stop_shows_however_few_the_different_times(rng, n_times, value):
    X, y = table(rng)
    X.loc[LAST_QUARTER, "best"] = value
    selector = fitted(X, y, timestamps=np.arange(N_ROWS) * n_times // N_ROWS)
    assert verdicts(selector) == {"best": "stopped"}
    assert kept(selector) == {"spare", "second"}


def test_if_all_columns_have_stopped_the_best_are_still_kept(rng):
    X, y = table(rng)
    X.loc[LAST_QUARTER] = np.nan
    assert kept(fitted(X, y)) == {"best", "second"}


# Columns that only seem to have stopped

ROWS = np.arange(N_ROWS)
LOOKALIKES = {
    "a rare flag": lambda rng: (rng.random(N_ROWS) < 0.015) & (ROWS < 1350),
    "a flag in the first few rows": lambda rng: np.isin(ROWS, [3, 5, 9]),
    "a flag that comes in bursts": lambda rng: (ROWS % 200 < 100) & ~LAST_QUARTER,
    "zero every winter": lambda rng: rng.normal(size=N_ROWS) * (ROWS % 400 < 280),
    "empty every winter": lambda rng: np.where(ROWS % 400 < 280, rng.normal(size=N_ROWS), np.nan),
    "a late start": lambda rng: np.where(ROWS < 600, np.nan, rng.normal(size=N_ROWS)),
    "the year": lambda rng: DAYS.year.to_numpy(),
    "one value in each period": lambda rng: rng.normal(size=8)[ROWS // 200],
    "a rule that all come to adopt": lambda rng: rng.random(N_ROWS) < ROWS / 1200,
}


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_a_healthy_column_is_not_taken_for_stopped(rng, kind):
    X, y = table(rng)
    X["odd"] = LOOKALIKES[kind](rng).astype(float)
    y += 2 * ((X["odd"] - X["odd"].mean()) / X["odd"].std()).fillna(0).to_numpy()
    selector = fitted(X, y, 4)
    assert "odd" in kept(selector)
    assert verdicts(selector).get("odd") != "stopped"


def test_a_few_last_subjects_that_share_a_trait_are_no_stop(rng):
    X, y = table(rng)
    subjects = 4 * (ROWS // 160) + ROWS % 4  # four at a time, in turns
    X["trait"] = (subjects % 2 == 0) & (subjects < 36)
    selector = fitted(X, y + 3 * X["trait"].to_numpy(), 3, groups=subjects)
    assert "trait" in kept(selector)


def test_the_mere_order_of_the_rows_loses_no_column(rng):
    X, y = table(rng)
    X["walk"] = rng.normal(size=N_ROWS).cumsum()
    y += rng.normal(size=N_ROWS).cumsum()
    X.loc[LAST_QUARTER, "best"] = 0
    with pytest.warns(TimeOrderWarning):
        selector = fitted(X, y, 3, timestamps=None)
    assert "best" in kept(selector)
    assert selector.drift()["period"][0] == "rows 0 to 199"


def test_a_trend_stays_back_when_the_order_is_made_again(rng, monkeypatch):
    X, y = table(rng)
    X["walk"] = rng.normal(size=N_ROWS).cumsum()
    y += 0.3 * rng.normal(size=N_ROWS).cumsum()
    X.loc[LAST_QUARTER, "best"] = 0
    orders = []

    def noting(*arguments):
        order, count = demote_stopped(*arguments)
        orders.append(order)
        return order, count

    monkeypatch.setattr("gradselect._selectors.fitting.demote_stopped", noting)
    assert kept(fitted(X, y)) == {"spare", "second"}
    assert orders[0].set_aside == {0: "stopped", 9: TREND}


# The other verdicts


@pytest.mark.parametrize("is_classes", [False, True])
@pytest.mark.parametrize(("last_slope", "verdict"), [(0, "fading"), (-1, "reversed"), (2, None), (4, None)])
def test_a_change_of_effect_is_named(rng, is_classes, last_slope, verdict):
    X, y = table(rng)
    y += (np.linspace(2, last_slope, N_ROWS) - 2) * X["best"].to_numpy()
    selector = fitted(X, y > 0 if is_classes else y)
    assert kept(selector) == {"best", "second"}
    assert verdicts(selector) == ({"best": verdict} if verdict else {})
    assert any(f"'best' ({verdict})" in note for note in selector.notes_) == bool(verdict)


@pytest.mark.parametrize("since", [400, 800, 1200, 1400])
def test_a_shift_of_three_standard_deviations_is_named(rng, since):
    X, y = table(rng)
    X.loc[since:, "second"] += 3
    assert verdicts(fitted(X, y, 3)) == {"second": "shifted"}


def test_a_column_that_comes_and_goes_with_the_seasons_has_not_shifted(rng):
    X, y = table(rng)
    season = 2 * np.sin(2 * np.pi * ROWS / 800)
    X["second"] += season
    assert verdicts(fitted(X, y + season)) == {}


@pytest.mark.parametrize(("rows", "verdict"), [(LAST_QUARTER, "more gaps"), (ROWS < 800, "fewer gaps")])
def test_a_change_in_the_share_of_gaps_is_named(rng, rows, verdict):
    X, y = table(rng)
    X.loc[rows & (rng.random(N_ROWS) < 0.4), "second"] = np.nan
    selector = fitted(X, y)
    assert verdicts(selector) == {"second": verdict}
    by_period = X["second"].isna().groupby(ROWS // 200).mean()
    np.testing.assert_allclose(selector.drift().query("name == 'second'")["missing"], by_period)


@pytest.mark.parametrize(("n_rows", "rows_per_subject"), [(60, 1), (300, 1), (2000, 1), (2000, 25)])
def test_hardly_any_steady_column_gets_a_verdict(rng, n_rows, rows_per_subject):
    subjects = np.arange(n_rows) // rows_per_subject
    X = rng.normal(size=(n_rows, 100))[subjects] + 0.3 * rng.normal(size=(n_rows, 100))
    y = X[:, ::10].sum(axis=1) + rng.normal(size=n_rows)[subjects]
    X[:, 25:50] = X[:, 25:50] > 2
    X[:, 50:75][rng.random((n_rows, 25))[subjects] < 0.2] = np.nan
    groups = subjects if rows_per_subject > 1 else None
    assert len(verdicts(fitted(X, y, 100, np.arange(n_rows), groups))) <= 2


# The figures


def test_the_figures_agree_with_plain_formulas(rng):
    X, y = table(rng, 8000)
    X.loc[7000:, "second"] += 1
    drift = fitted(X, y, timestamps=np.arange(8000)).drift().set_index("name")
    assert list(drift.columns) == ["period", "alone", "missing", "shift", "verdict"]
    assert list(drift.index) == ["best"] * 8 + ["second"] * 8

    deciles = pd.qcut(X["best"], 10, labels=False)
    periods = np.arange(8000) // 1000
    means = pd.Series(y).groupby([periods, deciles]).transform("mean")
    explained = means.groupby(periods).var() / pd.Series(y).groupby(periods).var()
    np.testing.assert_allclose(drift.loc["best", "alone"], explained, atol=0.02)

    deciles = pd.qcut(X["second"], 10, labels=False)
    baseline = np.bincount(deciles[:4000]) / 4000
    last = np.bincount(deciles[7000:]) / 1000
    index = ((last - baseline) * np.log(last / baseline)).sum()
    assert drift.loc["second", "shift"].iloc[-1] == pytest.approx(index, rel=0.1)
    assert drift.loc["best", "shift"].max() < 0.05


def test_the_figures_follow_the_weights(rng):
    X, y = table(rng)
    X.loc[ROWS % 2 == 0, "second"] = np.nan
    drift = fitted(X, y, sample_weight=np.where(ROWS % 2, 3, 1)).drift()
    np.testing.assert_allclose(drift.query("name == 'second'")["missing"], 0.25)


def test_a_category_of_many_levels_shows_its_strength(rng):
    X, _ = table(rng)
    shops = rng.integers(50, size=N_ROWS)
    X["shop"] = pd.Categorical(shops)
    y = rng.normal(size=50)[shops] + 0.5 * rng.normal(size=N_ROWS)
    assert fitted(X, y, 1).drift()["alone"].min() > 0.55


@pytest.mark.parametrize(
    ("timestamps", "first"),
    [
        (DAYS, "2020-01-01 to 2020-07-18"),
        (DAYS.strftime("%Y-%m-%d").tolist(), "2020-01-01 to 2020-07-18"),
        (pd.date_range("2024-03-01", periods=N_ROWS, freq="min"), "2024-03-01 00:00:00 to 2024-03-01 03:19:00"),
        (ROWS, "0 to 199"),
        (2001 + ROWS // 400, "2001"),
        (20240301 + ROWS // 100, "20240301 to 20240302"),
    ],
)
def test_periods_are_named_as_the_times_were_given(rng, timestamps, first):
    assert fitted(*table(rng), timestamps=timestamps).drift()["period"][0] == first


@pytest.mark.parametrize("timestamps", [np.zeros(30), np.arange(30), np.arange(30) > 28])
def test_very_few_rows_or_times_give_figures_and_no_verdict(rng, timestamps):
    selector = fitted(*table(rng, 30), timestamps=timestamps)
    assert selector.drift()["shift"].notna().all()
    assert verdicts(selector) == {}


def test_drift_follows_the_count_and_survives_saving(rng, tmp_path):
    X, y = table(rng)
    X.loc[LAST_QUARTER, "best"] = 0
    selector = fitted(X, y).set_n_features(1)
    assert list(selector.drift()["name"].unique()) == ["spare", "best"]
    selector.save(tmp_path / "selector")
    loaded = gradselect.load(tmp_path / "selector")
    pd.testing.assert_frame_equal(loaded.drift(), selector.drift())


def test_drift_says_why_it_is_not_available(rng):
    X, y = table(rng, 300)
    with pytest.raises(ValueError, match="pass timestamps"):
        fitted(X, y, timestamps=None).drift()

    privacy = Privacy(epsilon=5, delta=1e-5, bounds=(-4, 4), classes=[False, True])
    with pytest.raises(ValueError, match="private fit"):
        fitted(X, y > 0, timestamps=None, privacy=privacy).drift()

    wide = fitted(np.hstack([X, rng.normal(size=(300, 150))]), y, timestamps=np.arange(300))
    with pytest.raises(ValueError, match="n_features=120"):
        wide.set_n_features(120).drift()


def test_a_column_that_has_stopped_is_no_discovery(rng):
    X, y = table(rng)
    X.loc[LAST_QUARTER, "best"] = 0
    found = gradselect.GradientFeatureSelectorFDR(random_state=0).fit(X, y, timestamps=DAYS).get_feature_names_out()
    assert "best" not in found
    assert {"second", "spare"} <= set(found)
