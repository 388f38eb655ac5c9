"""Each kind of target can be given in every way."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gradselect
from gradselect import GradientFeatureSelector
from gradselect._dataset import reservoir
from tests.helpers import censored, fit, kept


def survival(rng, n_rows):
    X, y = censored(rng, n_rows)
    return X, pd.DataFrame(y), "survival"


def labels(rng, n_rows):
    X = rng.normal(size=(n_rows, 12))
    return X, pd.DataFrame(np.where(X[:, :3] > 0.5, "yes", "no"), columns=list("abc")), "classification"


def durations(rng, n_rows):
    X = rng.normal(size=(n_rows, 12))
    return X, pd.DataFrame({"wait": pd.to_timedelta(X[:, :3].sum(axis=1) + rng.normal(size=n_rows), "h")}), "auto"


def no_target(rng, n_rows):
    """The first three columns are the sources, and the others noisy mixtures of them."""
    sources = rng.normal(size=(n_rows, 3))
    mixtures = sources[:, np.arange(12) % 3] + 0.6 * rng.normal(size=(n_rows, 12))
    return np.hstack([sources, mixtures]), None, "unsupervised"


pytestmark = pytest.mark.parametrize("make", [survival, labels, durations, no_target])


def test_sparse_input_weights_and_groups(rng, make):
    X, y, task = make(rng, 600)
    assert kept(fit(sparse.csr_matrix(X), y, task=task)) == [0, 1, 2]
    assert kept(fit(X, y, groups=np.arange(600) // 2, task=task)) == [0, 1, 2]
    swapped, both = np.vstack([X, X[:, ::-1]]), None if y is None else pd.concat([y, y])
    assert kept(fit(swapped, both, sample_weight=np.repeat([1, 1e-3], 600), task=task)) == [0, 1, 2]


def test_the_automatic_count_saving_and_stability(rng, make, tmp_path):
    X, y, task = make(rng, 800)
    fit(X, y, "auto", task=task).save(tmp_path / "s")
    loaded = gradselect.load(tmp_path / "s")
    assert kept(loaded)[:3] == [0, 1, 2]
    assert loaded.n_features_ <= (15 if y is None else 6)
    assert gradselect.stability(loaded.set_n_features(3), X, y, n_subsamples=4).frequency[:3].min() >= 0.75


def test_a_stream_beyond_memory(rng, make, tmp_path, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 1500)
    X, y, task = make(rng, 7000)
    pd.concat([pd.DataFrame(X).add_prefix("x"), y], axis=1).to_parquet(tmp_path / "t.parquet", row_group_size=900)
    selector = fit(tmp_path / "t.parquet", None if y is None else list(y), task=task)
    np.testing.assert_array_equal(selector.transform(tmp_path / "t.parquet"), X[:, :3])


def test_chunks_across_a_save(rng, make, tmp_path):
    X, y, task = make(rng, 600)
    selector = GradientFeatureSelector(3, task=task, random_state=0)
    for rows in np.split(np.arange(600), [1, 4, 300]):
        selector.partial_fit(X[rows], None if y is None else y.iloc[rows]).save(tmp_path / "s", resumable=True)
        selector = gradselect.load(tmp_path / "s")
    assert kept(selector) == [0, 1, 2]
