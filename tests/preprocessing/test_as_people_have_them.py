import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR, evaluate
from tests.helpers import censored, fit, kept

GRADES = ["poor", "fair", "good", "great", "excellent"]


@pytest.mark.parametrize("pattern", ["{:.2f} kg", "USD {:.2f}", "${:,.2f}", "{:.0f}"])
def test_a_target_of_text_that_holds_numbers_is_a_quantity(planted, pattern):
    X, y = planted
    selector = fit(X, pd.Series(5000 + 700 * y).map(pattern.format))
    assert (selector.task_, kept(selector)) == ("regression", [0, 1, 2])


def test_many_classes_named_by_digits_stay_classes(rng):
    labels = rng.integers(30, size=600)
    assert fit(rng.normal(size=(600, 4)) + labels[:, None] % 3, labels.astype(str)).task_ == "classification"


def test_a_stray_word_in_such_a_target_is_named(planted):
    with pytest.raises(ValueError, match="also 'broken' in row 7"):
        fit(planted[0], pd.Series(planted[1]).astype(str).mask(np.arange(400) == 7, "broken"))


def test_such_a_word_can_be_declared_a_placeholder(planted):
    y = pd.Series(planted[1]).astype(str).mask(np.arange(400) == 7, "broken")
    assert kept(fit(planted[0], y, target_placeholders=["broken"])) == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [400, 3000])
@pytest.mark.parametrize("kind", ["numbers", "frame", "words"])
def test_each_target_learns_from_the_rows_that_have_it(rng, n_rows, kind):
    X = rng.normal(size=(n_rows, 12))
    y = np.where(rng.random((n_rows, 3)) < 0.3, np.nan, 50 + X[:, :3] + 0.5 * rng.normal(size=(n_rows, 3)))
    words = pd.DataFrame(np.where(y > 50, "high", "low")).mask(np.isnan(y))
    y = {"numbers": y, "frame": pd.DataFrame(y).astype("Float64"), "words": words}[kind]
    assert kept(fit(X, y, "auto")) == kept(GradientFeatureSelectorFDR(1e-4, random_state=0).fit(X, y)) == [0, 1, 2]
    assert (
        evaluate(GradientFeatureSelector(3, random_state=0), X, y, cv=2, rivals=[]).summary()["score"]["selected"]
        > 0.25
    )


@pytest.mark.slow
@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "by name"])
def test_ordered_classes_keep_their_order(planted, form):
    X, y = planted[0] * np.r_[1, -1, [1] * 10], pd.Series(pd.qcut(planted[1], 5, GRADES))
    data = {
        "pandas": (X, y),
        "polars": (X, pl.Series(y.tolist(), dtype=pl.Enum(GRADES))),
        "arrow": (X, pytest.importorskip("pyarrow").array(y)),
        "by name": (pd.DataFrame(X).add_prefix("x").assign(y=y), "y"),
    }[form]
    fits = [
        fit(*data),
        GradientFeatureSelectorFDR(0.01, find="necessary", random_state=0).fit(*data),
        GradientFeatureSelectorCV(LogisticRegression(), counts=[3], cv=2, random_state=0).fit(*data),
    ]
    for fitted in fits:
        assert fitted.summary()["direction"].tolist()[:3] == ["rising", "falling", "rising"]
    assert fits[0].task_ == "classification"


def test_so_they_do_in_parquet(planted, tmp_path):
    pd.DataFrame(planted[0]).add_prefix("x").assign(y=pd.qcut(planted[1], 5, GRADES)).to_parquet(tmp_path / "t.parquet")
    assert fit(tmp_path / "t.parquet", "y").summary()["direction"][:3].tolist() == ["rising"] * 3


def test_a_column_that_singles_out_the_middle_grade_still_counts(rng):
    X = rng.normal(size=(800, 10))
    y = np.where(X[:, 4] > 0.5, 1, 2 * (X[:, 0] + rng.normal(size=800) > 0))
    assert kept(fit(X, pd.Categorical(y, ordered=True), 2)) == [0, 4]


@pytest.mark.parametrize("task", ["auto", "survival"])
def test_entry_times_and_competing_risks_are_refused_with_what_to_pass(rng, task):
    X, y = censored(rng)
    entry, causes = rng.random(400), y["died"] * rng.integers(1, 3, 400)
    with pytest.raises(ValueError, match="the time from entry to exit"):
        fit(X, np.column_stack([entry, entry + y["days"], y["died"]]), task=task)
    with pytest.raises(ValueError, match="true for that cause alone"):
        fit(X, np.rec.fromarrays([causes, y["days"]], names="status,time"), task=task)


def test_text_and_a_quantity_are_both_used(rng):
    X = rng.normal(size=(500, 12))
    y = pd.DataFrame(
        {"kind": np.where(X[:, 3] + 0.5 * rng.normal(size=500) > 0, "a", "b"), "size": X[:, 7] + rng.normal(size=500)}
    )
    assert kept(fit(X, y, "auto")) == [3, 7]
