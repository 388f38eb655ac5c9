import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.neighbors import NearestNeighbors

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR, evaluate
from gradselect._dataset import reservoir
from tests.helpers import fit, kept, settled
from tests.regression.tables import seeds


def smote(rng, X, y, n_new):
    """Chawla, Bowyer, Hall and Kegelmeyer's: a point between a rare row and one of its five nearest."""
    rare = X[y]
    firsts = rng.integers(len(rare), size=n_new)
    seconds = NearestNeighbors(n_neighbors=5).fit(rare).kneighbors()[1][firsts, rng.integers(5, size=n_new)]
    new, order = rare[firsts] + rng.random((n_new, 1)) * (rare[seconds] - rare[firsts]), rng.permutation(len(X) + n_new)
    return np.vstack([X, new])[order], np.append(y, [True] * n_new)[order]


@pytest.mark.parametrize("stored", [np.float32, np.float64, lambda X: X.round(4)])
@pytest.mark.parametrize(("width", "n_rare", "n_new"), [(50, 40, 920), (6, 100, 800), (300, 100, 350), (30, 40, 80)])
def test_made_up_rows_are_left_out(rng, stored, width, n_rare, n_new):
    X, y = smote(rng, rng.normal(size=(1000, width)), np.arange(1000) < n_rare, n_new)
    rows = settled(stored(X), y)
    assert (rows.weights[~y] == 1).all()
    assert abs(np.count_nonzero(rows.weights[y]) - n_rare) <= 0.01 * n_new
    assert rows.weights.max() == 1


@pytest.mark.parametrize("rounded", [np.round, np.trunc])
@pytest.mark.parametrize(("width", "spread"), [(10, 1000), (40, 15), (40, 4)])
def test_made_up_rows_are_found_in_whole_numbers(rng, rounded, width, spread):
    """imbalanced-learn gives a frame its dtypes back, which truncates the new rows."""
    X = np.round(spread * rng.normal(5, size=(1000, width)))
    X, y = smote(rng, X, np.arange(1000) < 50, 900)
    flags_and_a_constant = np.column_stack([rng.integers(2, size=(len(X), 5)), np.zeros(len(X))])
    rows = settled(np.hstack([rounded(X), flags_and_a_constant]), y)
    assert (rows.weights[~y] == 1).all()
    assert abs(np.count_nonzero(rows.weights[y]) - 50) <= 0.02 * 900


def test_codes_of_categories_need_not_be_blended(rng):
    X, y = smote(rng, rng.normal(size=(1000, 6)), np.arange(1000) < 80, 840)
    rows = settled(np.hstack([X, rng.integers(8, size=(len(X), 12))]), y)
    assert abs(np.count_nonzero(rows.weights[y]) - 80) <= 0.02 * 840


@pytest.mark.parametrize(("n_causes", "spread", "noise"), [(1, 5, 0.1), (2, 2, 0.1), (3, 2, 0), (3, 50, 0.02)])
def test_whole_numbers_that_follow_a_few_causes_are_not_taken_for_made_up(rng, n_causes, spread, noise):
    """The large class lies densely in few dimensions, so many of its rows fall in line by chance."""
    y = np.arange(1000) < 50
    X = rng.normal(size=(1000, n_causes)) @ rng.normal(size=(n_causes, 40)) + noise * rng.normal(size=(1000, 40))
    X[y] = rng.normal(size=(50, 40))
    assert (settled(np.round(spread * X), y).weights == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("in_whole_numbers", [False, True])
def test_made_up_rows_are_no_evidence(in_whole_numbers):
    n_false = []
    counts = []
    for rng in seeds(5):
        X = rng.normal(size=(1000, 40))
        y = np.arange(1000) < 50
        X[y, :3] += 1
        if in_whole_numbers:
            X, y = smote(rng, np.round(15 * X + 75), y, 900)
            X = X.astype(int)
        else:
            X, y = smote(rng, X, y, 900)
        found = kept(GradientFeatureSelectorFDR(random_state=0).fit(X, y))
        assert found[:3] == [0, 1, 2]
        n_false.append(len(found) - 3)
        selector = fit(X, y, "auto")
        assert "SMOTE" in selector.notes_[0]
        counts.append(selector.n_features_)
    assert np.mean(n_false) <= 1
    assert np.median(counts) <= 6


@pytest.mark.parametrize("load", [load_iris, load_digits])
def test_real_rows_and_their_plain_copies_are_left_alone(load):
    X, y = load(return_X_y=True)
    rows = np.append(np.arange(len(X)), np.flatnonzero(y == 1))
    assert settled(X[rows], y[rows]).columns.notes == ()


def test_the_result_is_that_of_the_real_rows(rng):
    """Blends with a placeholder are far from all real rows, and test folds must keep the class's true share."""
    X = rng.normal(size=(1000, 20))
    y = X[:, 0] + X[:, 1] + rng.normal(size=1000) > 2.5
    X[rng.random(X.shape) < 0.1] = -999
    filled = smote(rng, X, y, 800)
    assert kept(fit(*filled, "auto")) == kept(fit(X, y, "auto"))

    def score(X, y):
        evaluation = evaluate(GradientFeatureSelector(2), X, y, scoring="average_precision", rivals=[], random_state=0)
        return evaluation.summary()["score"]["selected"]

    assert score(*filled) == pytest.approx(score(X, y), abs=0.1)


def test_a_class_that_is_too_large_to_compare_all_its_rows_is_searched_by_regions(rng):
    X, y = smote(rng, rng.normal(size=(9000, 12)), np.arange(9000) < 200, 8600)
    assert abs(np.count_nonzero(settled(X, y).weights[y]) - 200) <= 0.002 * 8600


@pytest.mark.slow
def test_a_tall_class_with_few_rows_on_each_line_is_found(rng):
    X, y = smote(rng, rng.normal(size=(24_000, 12)), np.arange(24_000) < 4000, 16_000)
    assert abs(np.count_nonzero(settled(X, y).weights[y]) - 4000) <= 0.01 * 16_000


def test_a_stream_that_is_only_sampled_is_refused(rng, tmp_path, monkeypatch):
    X, y = smote(rng, rng.normal(size=(3000, 12)), np.arange(3000) < 100, 2800)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path := tmp_path / "t.parquet")
    assert "SMOTE" in fit(path, "y").notes_[0]
    monkeypatch.setattr(reservoir, "MAX_BYTES", 200_000)
    with pytest.raises(ValueError, match="too large to find them all"):
        fit(path, "y")
    assert fit(path, "y", groups=False).n_features_ == 3


def test_smooth_signals_of_the_common_class_are_real(rng):
    times = np.arange(2000)
    y = times // 100 % 4 == 3
    X = 50 * np.sin(times[:, None] / rng.uniform(20, 200, 12) + rng.uniform(0, 6, 12))
    X += rng.normal(size=X.shape) * np.where(y, 2, 0.01)[:, None]
    assert (settled(X.round(2), y).weights == 1).all()
