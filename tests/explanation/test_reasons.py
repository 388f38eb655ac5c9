import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import gradselect
from gradselect import GradientFeatureSelector
from gradselect.exceptions import GradSelectWarning
from tests.helpers import drifting, fit


def reasons_of(selector):
    return selector.summary().set_index("name").reason


def named_in(reason):
    return re.split(", | and ", reason.removeprefix("Covered by "))


def refit(frame, y, names):
    model = make_pipeline(SplineTransformer(n_knots=4, degree=1, knots="quantile"), LinearRegression())
    return model.fit(frame[names], y).score(frame[names], y)


@pytest.fixture
def table(rng):
    """The target rests on a to d. A noisy total of the first three is the best column alone, and adds nothing."""
    frame = pd.DataFrame(rng.normal(size=(3000, 6)), columns=[*"abcd", "noise", "twin"])
    frame["total"] = frame.a + frame.b + frame.c + 0.8 * rng.normal(size=3000)
    frame["twin"] = np.exp(frame.d + 0.4 * frame.twin)
    return frame, frame.a + frame.b + frame.c + 0.5 * frame.d + rng.normal(size=3000)


def test_a_total_is_covered_by_its_parts_together_as_refits_confirm(table):
    frame, y = table
    summary = fit(frame, y, 4).summary().set_index("name")
    assert summary.alone.idxmax() == "total"
    assert sorted(named_in(summary.reason["total"])) == ["a", "b", "c"]
    assert summary.reason["twin"] == "Covered by d"
    assert summary.reason["noise"] == "No signal"
    for name in ("total", "twin"):
        named = named_in(summary.reason[name])
        assert summary.alone[name] == pytest.approx(refit(frame, y, [name]), abs=0.015)
        assert refit(frame, y, [*named, name]) - refit(frame, y, named) < 0.1 * summary.alone[name]


@pytest.mark.slow
def test_among_many_correlated_columns_every_cover_holds_in_a_refit(rng):
    factors = rng.normal(size=(4000, 6))
    loadings = rng.normal(size=(6, 150)) * (rng.random((6, 150)) < 0.3)
    frame = pd.DataFrame(np.hstack([factors, factors @ loadings + rng.normal(size=(4000, 150))])).add_prefix("x")
    y = factors @ np.linspace(1, 0.5, 6) + rng.normal(size=4000)
    selector = fit(frame, y, 6)
    for count, least in [(3, 10), (6, 80)]:
        summary = selector.set_n_features(count).summary().set_index("name")
        covered = summary[summary.reason.str.startswith("Covered") & ~summary.reason.str.contains("other kept")]
        assert len(covered) > least
        for name, row in covered.iloc[::3].iterrows():
            named = named_in(row.reason)
            assert summary.kept[named].all()
            assert refit(frame, y, [*named, name]) - refit(frame, y, named) < 0.35 * row.alone + 0.003


def test_a_real_column_beyond_the_count_says_what_it_would_add_also_after_load(table, tmp_path):
    frame, y = table
    fit(frame, y, 4).save(tmp_path / "selector")
    reasons = reasons_of(gradselect.load(tmp_path / "selector").set_n_features(3))
    for name in ("d", "twin"):
        share = float(re.fullmatch(r"Adds (.*)%, but the count is reached", reasons[name])[1]) / 100
        assert share == pytest.approx(refit(frame, y, [*"abc", name]) - refit(frame, y, [*"abc"]), abs=0.015)
    assert reasons["a"].startswith("Ranks first, and explains")
    assert reasons["b"].endswith("% to the columns above it")


def test_reasons_follow_the_budget(table):
    frame, y = table
    selector = fit(frame, y, "auto", costs=dict.fromkeys(frame, 1) | {"d": 50}, budget=4)
    summary = selector.summary().set_index("name")
    assert summary.kept["twin"]
    assert summary.resembles["d"] == "twin"
    assert re.fullmatch("Covered by twin|Adds .*, but is too dear at 50", summary.reason["d"])
    assert reasons_of(selector.set_budget(3))["d"].endswith("but is too dear at 50")
    assert reasons_of(selector.set_budget(None).set_n_features(7))["noise"] == "No signal, but there was room for it"


def test_columns_that_were_never_in_the_running_say_so(table, rng):
    frame, y = table
    frame = frame.assign(flat=1.0, feet=frame.a * 3.28, key=[f"ID-{row:05d}" for row in rng.permutation(3000)])
    frame["size"] = [f"{a}x{b}/{c}" for a, b, c in rng.integers(99, size=(3000, 3))]
    with pytest.warns(GradSelectWarning, match="Couldn't read"):
        summary = fit(frame, y, 5, keep=["noise"]).summary().set_index("name")
    assert summary.reason[["noise", "flat", "feet", "key", "size"]].tolist() == [
        "Forced by keep",
        "Constant",
        "A copy of a",
        "An identifier or free text",
        "Unreadable as numbers or dates",
    ]
    assert summary.alone["feet"] == summary.alone["a"]


def test_a_column_that_breaks_the_cap_names_its_kept_partner(rng):
    frame = pd.DataFrame(rng.normal(size=(2000, 4)), columns=list("abcd"))
    frame["b"] = 0.9 * frame.a + 0.44 * frame.b
    y = 2 * frame.a + frame.b + frame.c + rng.normal(size=2000)
    assert re.fullmatch(r"Too correlated with a \(0\.[89]\d\)", reasons_of(fit(frame, y, 2, max_correlation=0.7))["b"])


def test_a_review_lists_what_stays_and_what_is_added_or_retired(table):
    frame, y = table
    selector = fit(frame, y, 4, current=["a", "b", "c", "noise", "gone"])
    summary = selector.summary()
    by_name = summary.set_index("name")
    expected = dict.fromkeys("abc", "stays") | {"d": "added", "noise": "retired", "gone": "retired"}
    assert by_name.change.dropna().to_dict() == expected
    assert sorted(by_name.gain.dropna().index) == ["d", "noise"]
    assert by_name.gain["d"] == pytest.approx(0.25 / 4.25, abs=0.015)
    assert summary.loc[-1, ["name", "kept", "reason"]].tolist() == ["gone", False, "No longer in the table"]
    assert summary.kept.dtype == bool
    assert "added" not in selector.set_n_features(1).summary().set_index("name").change[["d"]].tolist()
    assert "change" not in fit(frame, y, 4).summary()


def test_a_column_that_only_trends_or_has_stopped_says_so(rng):
    X, y = drifting(rng)
    selector = GradientFeatureSelector(3, random_state=0).fit(X, y, timestamps=np.arange(len(y)))
    reasons = selector.summary().reason.sort_index()
    assert reasons[:3].str.startswith(("Ranks first", "Adds")).all()
    assert (reasons[3:] == "Only shares a trend with the target").sum() > 20

    X = rng.normal(size=(4000, 5))
    y = 2 * X[:, 0] + X[:, 1] + rng.normal(size=4000)
    X[3000:, 0] = 0
    selector = GradientFeatureSelector(1, random_state=0).fit(X, y, timestamps=np.arange(4000))
    assert reasons_of(selector)["x0"] == "Stopped predicting in the latest rows"
