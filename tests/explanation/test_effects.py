import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

import gradselect
from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR, Privacy
from gradselect._dataset.labels import level_code
from gradselect.exceptions import GradSelectWarning
from tests.helpers import fit


def rows_in(label, values, read=float):
    """Return a mask of the values that a bin's label describes."""
    if label == "(missing)":
        return values.isna()
    if label[0] in "([":
        low, high = map(read, label[1:-1].split(", "))
        above = values > low if label[0] == "(" else values >= low
        return above & (values <= high if label[-1] == "]" else values < high)
    sign, _, number = label.partition(" ")
    compare = {"<": values.lt, "<=": values.le, ">": values.gt, ">=": values.ge}.get(sign)
    return compare(read(number)) if compare else values == read(label)


@pytest.fixture
def loans(rng):
    n = 3000
    frame = pd.DataFrame(
        {
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 1, n)),
            "arrears": np.where(rng.random(n) < 0.8, 0, rng.exponential(100, n)),
            "children": rng.poisson(1, n),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=n), "D"),
            "wait": pd.to_timedelta(rng.integers(5000, size=n), "h"),
            "region": rng.choice(["north", "south", "east", None], n),
        }
    )
    frame.loc[:7, "region"] = ["Smallville"] * 3 + ["Tinytown"] * 5
    risk = 0.1 + 0.3 * (frame.arrears > 0) + 0.2 * (frame.region == "south") + 0.05 * frame.children
    return frame, np.where(rng.random(n) < risk, "late", "in time")


def test_each_label_describes_exactly_the_rows_behind_its_weighted_rate(loans, rng):
    frame, y = loans
    weights = rng.exponential(size=len(y))
    effects = fit(frame, y, 6, sample_weight=weights, class_weight="balanced").effects()
    assert list(effects) == ["name", "bin", "rows", "mean", "low", "high"]
    assert (effects.groupby("name").rows.sum() == len(y)).all()
    readers = {"opened": pd.Timestamp, "wait": pd.Timedelta}
    for name, label, n_rows, mean, low, high in effects.itertuples(index=False):
        if name != "region":
            rows = rows_in(label, frame[name], readers.get(name, float))
        elif label == "(other)":
            rows = frame.region.isin(["Smallville", "Tinytown"])
        else:
            rows = frame.region.isna() if label == "(missing)" else frame.region == label
        assert n_rows == rows.sum() >= 5
        assert mean == pytest.approx(np.average(y[rows] == "late", weights=weights[rows]))
        assert 0 <= low <= mean <= high <= 1
    bins = effects.groupby("name").bin.agg(list)
    assert bins["children"][:3] == ["0", "1", "2"]
    assert bins["arrears"][0] == "0"
    assert len(bins["arrears"]) > 4
    assert len(bins["income"]) == 11


def test_without_weights_the_intervals_are_student_s_and_about_wilson_s(rng):
    X = rng.integers(3, size=(600, 1)) + np.array([0, 1e-3]) * rng.normal(size=(600, 2))
    y = 1e9 + X[:, 0] + rng.normal(size=600)
    effects = fit(X, y, 1, keep=[0]).effects()
    expected = [stats.ttest_1samp(y[X[:, 0] == value] - 1e9, 0).confidence_interval() for value in range(3)]
    np.testing.assert_allclose(effects[["low", "high"]] - 1e9, expected, atol=1e-4)

    y = rng.random(600) < 0.2 * X[:, 0]
    effects = fit(X, y, 1, keep=[0]).effects()
    tests = [stats.binomtest(int(y[X[:, 0] == value].sum()), int((X[:, 0] == value).sum())) for value in range(3)]
    np.testing.assert_allclose(
        effects[["low", "high"]], [test.proportion_ci(method="wilson") for test in tests], atol=2e-3
    )


def test_a_subject_counts_once_in_an_interval(rng):
    subjects = np.repeat(np.arange(80), 20)
    X = np.column_stack([subjects % 2, rng.normal(size=1600)])
    y = X[:, 0] + rng.normal(size=80)[subjects] + 0.3 * rng.normal(size=1600)
    effects = fit(X, y, 1, groups=subjects, keep=[0]).effects()
    means = y.reshape(80, 20).mean(axis=1)
    expected = [stats.ttest_1samp(means[arm::2], 0).confidence_interval() for arm in range(2)]
    np.testing.assert_allclose(effects[["low", "high"]], expected, atol=1e-4)


def test_copies_add_rows_and_no_certainty(loans):
    frame, y = loans
    once = fit(frame, y, 1, keep=["children"]).effects()
    twice = fit(pd.concat([frame, frame], ignore_index=True), np.tile(y, 2), 1, keep=["children"]).effects()
    assert twice.rows.tolist() == (2 * once.rows).tolist()
    np.testing.assert_allclose(twice[["mean", "low", "high"]], once[["mean", "low", "high"]])


def test_a_paired_design_has_bins_in_the_user_s_units(rng):
    subjects = np.repeat(np.arange(60), 2)
    y = np.tile([0, 1], 60)
    frame = pd.DataFrame(100 + 5 * rng.normal(size=(60, 4))[subjects] + rng.normal(size=(120, 4))).add_prefix("x")
    frame["x0"] += 3 * y
    selector = fit(frame, y, 1, groups=subjects)
    effects = selector.effects()
    assert effects.rows.tolist() == [rows_in(label, frame.x0).sum() for label in effects.bin]
    assert selector.summary().direction.iloc[0] == "rising"


def test_survival_has_observed_over_expected_events(rng):
    X = np.column_stack([rng.integers(2, size=4000), rng.normal(size=4000)])
    times = rng.exponential(1 / (1 + X[:, 0]))
    ends = rng.exponential(0.1, 4000)
    y = np.column_stack([np.minimum(times, ends), times < ends])
    selector = fit(X, y, 1, task="survival")
    effects = selector.effects()
    assert effects["mean"][1] / effects["mean"][0] == pytest.approx(2, rel=0.2)
    assert effects.high[0] < 1 < effects.low[1]
    assert selector.summary().direction.iloc[0] == "rising"


def test_several_classes_or_targets_each_have_their_means_without_filled_gaps(rng):
    frame = pd.DataFrame({"level": rng.integers(3, size=900), "noise": rng.normal(size=900)})
    targets = pd.DataFrame({"up": frame.level, "down": -frame.level}) + rng.normal(size=(900, 2))
    targets.loc[rng.random(900) < 0.3, "up"] = np.nan
    means = fit(frame, targets, 1).effects().pivot(index="bin", columns="target", values="mean")
    np.testing.assert_allclose(means[["up", "down"]], targets.groupby(frame.level).mean())

    classes = pd.cut(targets.down, 3, labels=False).map({0: "c", 1: "a", 2: "b"})
    means = fit(frame, classes, 1).effects().pivot(index="bin", columns="target", values="mean")
    np.testing.assert_allclose(means, pd.crosstab(frame.level, classes, normalize="index"))

    labels = pd.DataFrame({"kind": classes, "sick": np.where(targets.down > -1, "yes", "no")})
    means = fit(frame, labels, 1).effects().pivot(index="bin", columns="target", values="mean")
    assert list(means) == ["kind: a", "kind: b", "kind: c", "sick: yes"]
    np.testing.assert_allclose(means["sick: yes"], (labels.sick == "yes").groupby(frame.level).mean())


def test_a_file_quotes_no_rare_level_and_no_level_of_a_useless_column(loans, rng, tmp_path):
    frame, y = loans
    frame["clerk"] = rng.choice([f"Clerk {letter}" for letter in "ABCDEFGH"], len(y))
    frame["person"] = [f"Person_{number}" for number in rng.permutation(len(y))]
    selector = fit(frame, y, 3)
    selector.save(tmp_path / "selector")
    for stored in ((tmp_path / "selector").read_bytes(), pickle.dumps(selector)):
        assert b"south" in stored
        assert not any(cell in stored for cell in (b"Smallville", b"Tinytown", b"Clerk", b"Person_"))
    effects = gradselect.load(tmp_path / "selector").set_n_features(8).effects()
    assert effects.bin[effects.name == "clerk"].iloc[0] == "(level 1)"
    pd.testing.assert_frame_equal(effects, selector.set_n_features(8).effects())


def test_a_stream_and_chunks_name_their_levels_too(loans, tmp_path):
    frame, y = loans
    frame.assign(y=y).to_parquet(tmp_path / "loans.parquet", row_group_size=500)
    chunked = GradientFeatureSelector(1, keep=["region"], random_state=0)
    for rows in np.split(np.argsort(frame.region == "east", kind="stable").to_numpy(), 2):
        chunked.partial_fit(frame.iloc[rows], y[rows], timestamps=False)
    expected = fit(frame, y, 1, keep=["region"]).effects()
    pd.testing.assert_frame_equal(fit(tmp_path / "loans.parquet", "y", 1, keep=["region"]).effects(), expected)
    pd.testing.assert_frame_equal(chunked.effects(), expected)


def test_the_wrappers_describe_the_columns_that_they_keep(planted):
    X, y = planted
    search = GradientFeatureSelectorCV(Ridge(), counts=[2], cv=2, random_state=0).fit(X, y)
    assert search.effects().name.unique().tolist() == search.markers().name.tolist() == ["x0", "x1"]
    assert search.summary().reason[2].endswith("but the count is reached")
    assert search.set_n_features(3).effects().name.nunique() == 3
    assert search.pairs().empty
    tested = GradientFeatureSelectorFDR(0.01, random_state=0).fit(X, y)
    assert set(tested.effects().name) == set(tested.summary().name) == {"x0", "x1", "x2", "x3"}


def test_columns_beyond_the_described_are_left_out_with_a_warning(rng):
    X = rng.normal(size=(100, 80))
    selector = fit(X, X[:, 0] + rng.normal(size=100), 2).set_n_features(60)
    with pytest.warns(GradSelectWarning, match="10 of the 60 kept columns are left out"):
        assert selector.effects().name.nunique() == 50


@pytest.mark.parametrize("method", ["effects", "markers", "pairs"])
def test_a_selector_that_cannot_explain_says_why_and_keeps_its_summary(planted, method):
    X, y = planted
    old = gradselect.load(next((Path(__file__).parents[1] / "samples").glob("selector-3.*")))
    private = fit(X, y > 0, privacy=Privacy(epsilon=8, delta=1e-5, bounds=(-3, 3), classes=[False, True]))
    unranked = GradientFeatureSelector(2).partial_fit(X[:5], np.zeros(5))
    for selector, cause in [(old, "earlier release"), (private, "private fit"), (unranked, "teach nothing")]:
        with pytest.raises(ValueError, match=cause):
            getattr(selector, method)()
        assert selector.summary()[["alone", "reason"]].isna().all(axis=None)


def test_without_a_target_there_are_reasons_and_no_effects(planted):
    selector = fit(planted[0], task="unsupervised")
    assert selector.summary().reason.notna().all()
    with pytest.raises(ValueError, match="unsupervised"):
        selector.effects()


def test_rounded_float32_values_lie_in_the_bins_that_name_them(rng):
    values = pd.Series(rng.normal(size=3000).round(1))
    frame = pd.DataFrame({"x": values.astype(np.float32), "other": rng.normal(size=3000)})
    effects = fit(frame, values + rng.normal(size=3000), 1).effects()
    assert effects["rows"].tolist() == [rows_in(label, values).sum() for label in effects["bin"]]


def test_a_date_that_acts_by_its_weekday_neither_rises_nor_falls(rng):
    for trend, direction in [(0, "differs"), (0, "differs"), (0, "differs"), (4, "rising")]:
        share = rng.random(2000)
        dates = pd.Timestamp("2024") + pd.to_timedelta(60 * share, unit="D")
        y = 2 * (dates.day_of_week > 4) + trend * share + rng.normal(size=2000)
        selector = fit(pd.DataFrame({"when": dates, "other": rng.normal(size=2000)}), y, 1)
        assert selector.summary()["direction"].iloc[0] == direction


def test_no_level_is_taken_for_a_placeholder(rng):
    by_code = sorted((f"level {number}" for number in range(500)), key=level_code)
    levels = [*by_code[:3], by_code[-1]]  # the last one's code lies far from the others
    codes = rng.integers(4, size=800)
    frame = pd.DataFrame({"kind": pd.Categorical.from_codes(codes, levels), "other": rng.normal(size=800)})
    assert set(fit(frame, codes + rng.normal(size=800), 1).effects()["bin"]) == set(levels)
