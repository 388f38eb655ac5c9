"""AnnData objects, in memory and backed."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import gradselect
from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR
from gradselect._dataset import reservoir
from gradselect._io import anndata_source
from tests.helpers import fit

anndata = pytest.importorskip("anndata")

MARKERS = ["gene0", "gene1", "gene2"]


def cells(rng, n_cells=900, n_genes=60, density=0.2, container=sparse.csr_matrix):
    """Each of the first three genes marks one of four cell types."""
    types = rng.integers(4, size=n_cells)
    counts = sparse.random(n_cells, n_genes - 3, density, "csr", np.float32, rng)
    markers = rng.poisson(0.1 + 4 * (types[:, None] == np.arange(3))).astype(np.float32)
    obs = pd.DataFrame(
        {"cell_type": pd.Categorical.from_codes(types, ["B", "T", "NK", "other"]), "donor": np.arange(n_cells) % 30},
        index=[f"cell{row}" for row in range(n_cells)],
    )
    var = pd.DataFrame({"length": np.arange(n_genes)}, index=[f"gene{column}" for column in range(n_genes)])
    return anndata.AnnData(container(sparse.hstack([sparse.csr_matrix(markers), counts], "csr")), obs, var)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def backed(adata, tmp_path):
    adata.write_h5ad(tmp_path / "cells.h5ad")
    return anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_matrix, dense])
@pytest.mark.parametrize("is_backed", [False, True])
@pytest.mark.parametrize("is_view", [False, True])
def test_the_fit_is_that_of_its_matrix_and_transform_gives_the_subset(rng, tmp_path, container, is_backed, is_view):
    whole = cells(rng, container=container)
    adata = backed(whole, tmp_path) if is_backed else whole
    if is_view:
        adata, whole = adata[:700], whole[:700]
    selector = fit(adata, "cell_type", groups="donor")
    plain = fit(whole.X.copy(), whole.obs.cell_type, groups=whole.obs.donor)
    assert selector.get_feature_names_out().tolist() == MARKERS
    np.testing.assert_allclose(selector.losses_[:3], plain.losses_[:3], atol=1e-4)

    small = selector.transform(adata)
    assert (small.var_names.tolist(), small.var.length.tolist()) == (MARKERS, [0, 1, 2])
    assert small.obs.donor.tolist() == whole.obs.donor.tolist()
    np.testing.assert_array_equal(dense(small.X), dense(whole.X)[:, :3])


def test_a_backed_matrix_streams_beyond_its_sample(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 1000)
    monkeypatch.setattr(anndata_source, "_CHUNK_VALUES", 60 * 700)
    selector = fit(backed(cells(rng, 5000), tmp_path), "cell_type", "auto")
    assert selector.get_feature_names_out().tolist() == MARKERS
    assert selector.history_[-1]["rows_seen"] - selector.history_[-2]["rows_seen"] == 5000


def test_arguments_and_explanations_use_the_names_of_genes(rng):
    adata = cells(rng)
    selector = fit(adata, adata.obs.cell_type.to_numpy(), keep=["gene7"], ignore=["gene2"])
    assert selector.get_feature_names_out().tolist() == ["gene0", "gene1", "gene7"]
    best = selector.markers().query("direction == 'rising'").groupby("target").name.first()
    assert (best["B"], best["T"]) == ("gene0", "gene1")
    frame = selector.set_output(transform="pandas").transform(adata)
    assert (list(frame.columns), frame.index[0]) == (["gene0", "gene1", "gene7"], "cell0")


def test_the_tests_of_columns_and_stability_take_it_too(rng):
    adata = cells(rng)
    tested = GradientFeatureSelectorFDR(0.001, random_state=0).fit(adata, "cell_type")
    assert tested.transform(adata).var_names.tolist() == MARKERS
    stable = gradselect.stability(GradientFeatureSelector(3, random_state=0), adata, "cell_type", n_subsamples=3)
    assert stable.frequency[:3].tolist() == [1, 1, 1]


def test_bad_input_is_named(rng):
    adata = cells(rng)
    with pytest.raises(ValueError, match="y names 'kind', which isn't in obs"):
        fit(adata, "kind")
    with pytest.raises(ValueError, match="X has 900 rows but y has 5"):
        fit(adata, np.arange(5))
    with pytest.raises(ValueError, match="feature names should match"):
        fit(adata, "cell_type").transform(adata[:, ::-1])
    with pytest.raises(ValueError, match="has no X"):
        fit(anndata.AnnData(obs=adata.obs, var=adata.var), "cell_type")
    adata.var_names = ["same", "same", *adata.var_names[2:]]
    with pytest.raises(ValueError, match="var_names_make_unique"):
        fit(adata, "cell_type")


@pytest.mark.slow
@pytest.mark.parametrize("is_backed", [False, True])
def test_a_large_matrix_never_becomes_dense(rng, tmp_path, is_backed):
    adata = cells(rng, 20_000, 15_000, density=0.01)
    adata = backed(adata, tmp_path) if is_backed else adata
    tracemalloc.start()
    try:
        selector = fit(adata, "cell_type")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert selector.get_feature_names_out().tolist() == MARKERS
    assert peak < 20_000 * 15_000 * 4 / 3  # a third of the dense matrix


def test_a_backed_matrix_is_refused_where_a_model_needs_it_in_memory(rng, tmp_path):
    with pytest.raises(ValueError, match="needs X as a table in memory"):
        GradientFeatureSelectorCV(LogisticRegression()).fit(backed(cells(rng), tmp_path), "cell_type")


def test_a_model_is_scored_on_its_matrix(rng):
    adata = cells(rng)
    model = LogisticRegression()
    searched = GradientFeatureSelectorCV(model, counts=[1, 3], cv=2).fit(adata, "cell_type")
    assert searched.get_feature_names_out().tolist() == MARKERS
    assert searched.score(adata, adata.obs.cell_type) > 0.85
    selector = GradientFeatureSelector(3, random_state=0)
    found = gradselect.evaluate(selector, adata, "cell_type", estimator=model, cv=2, rivals=[])
    assert found.summary()["score"]["selected"] > 0.85
