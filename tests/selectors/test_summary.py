import numpy as np
import pandas as pd

from tests.helpers import fit


def test_the_summary_names_the_kept_column_that_each_dropped_one_most_resembles(rng):
    X = rng.uniform(size=(400, 6)) @ rng.normal(size=(6, 20)) + rng.uniform(size=(400, 20))
    X[:, 18], X[:, 19] = -2 * X[:, 0], 1
    selector = fit(frame := pd.DataFrame(X).add_prefix("x"), X[:, 0] + X[:, 1] + rng.normal(size=400) / 9)
    for count in (2, 7):
        summary = selector.set_n_features(count).summary()
        assert summary["rank"].tolist() == list(range(1, 21))
        assert summary.kept.tolist() == [True] * count + [False] * (20 - count)
        dropped, correlations = summary[count:-1], frame.corr("spearman").abs()[summary.name[:count]]
        np.testing.assert_allclose(dropped.correlation, correlations.loc[dropped.name].max(axis=1), atol=0.01)
        named = [correlations.loc[name, twin] for name, twin in zip(dropped.name, dropped.resembles, strict=True)]
        np.testing.assert_allclose(dropped.correlation, named, atol=0.01)
        assert summary.resembles[count:].isna().sum() == 1


def test_the_summary_gives_each_effect_s_direction_and_names_twins_among_the_kept(rng):
    frame = pd.DataFrame(rng.normal(size=(1500, 8)), columns=list("abcdefgh")).assign(
        site=rng.choice(list("xyz"), 1500)
    )
    frame["f"] = 0.8 * frame.a + 0.6 * frame.f
    risk = frame.a - frame.b + frame.c**2 + 2 * frame.d * frame.e + frame.f + (frame.site == "x")
    for labels in (["no", "yes"], [3, 10]):
        y = np.array(labels)[1 * (risk + rng.normal(size=1500) > 1)]
        summary = fit(frame, y, 7).summary().set_index("name")
        expected = ["rising", "falling", "curved", "with e", "with d", "rising", "differs"]
        assert summary.direction[[*"abcdef", "site"]].tolist() == expected
        assert summary[summary.kept].resembles.dropna().to_dict() == {"a": "f", "f": "a"}


def test_a_column_whose_gaps_carry_the_signal_has_the_direction_missing(rng):
    X = rng.normal(size=(3000, 4))
    X[:, :2] = np.where(rng.random((3000, 2)) < 0.1, np.nan, X[:, :2])
    y = rng.random(3000) < np.where(np.isnan(X[:, 0]), 0.5, 0.05) + 0.2 * (X[:, 1] > 0)
    assert fit(X, y, 2).summary().direction[[0, 1]].tolist() == ["missing", "rising"]


def test_a_lognormal_column_and_its_reciprocal_have_a_correlation_of_one(rng):
    amount = rng.lognormal(size=1000)
    X = np.column_stack([amount, 1 / amount, rng.normal(size=1000)])
    summary = fit(X, np.log(amount) + rng.normal(size=1000), 1).summary()
    dropped = summary.drop(2).iloc[1]
    assert dropped.correlation > 0.999
    assert dropped.reason == f"Covered by {summary.name.iloc[0]}"


def test_grades_and_a_target_with_wild_values_have_directions(rng):
    X = rng.normal(size=(1000, 4))
    y = X[:, 0] - X[:, 1] + rng.normal(size=1000)
    grades = pd.cut(y, 4, labels=["poor", "fair", "good", "best"])
    for target in (grades, np.where(np.arange(1000) % 200, y, 1e4 * rng.normal(size=1000))):
        assert fit(X, target, 2).summary().direction[[0, 1]].tolist() == ["rising", "falling"]
