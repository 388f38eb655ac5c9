import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, TensorDataset, get_worker_info

from gradselect import GradientFeatureSelector
from gradselect._dataset import reservoir
from gradselect._dataset.source import ArraySource
from tests.helpers import dataset_of, faint_effects, fit, kept, nearly_exact


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 3000)


class Plain(IterableDataset):
    def __init__(self, X, y):
        self.pairs = list(zip(X, y, strict=True))

    def __iter__(self):
        return iter(self.pairs)


class Sharded(Plain):
    def __iter__(self):
        worker = get_worker_info()
        return iter(self.pairs if worker is None else self.pairs[worker.id :: worker.num_workers])


class Once(Plain):
    def __iter__(self):
        pairs, self.pairs = self.pairs, []
        return iter(pairs)


def tensors(X, y):
    return TensorDataset(torch.tensor(X), torch.tensor(y))


KINDS = {
    "map": tensors,
    "iterable": Plain,
    "sharded": Sharded,
    "batches": lambda X, y: Plain(np.array_split(X, 7), np.array_split(y, 7)),
    "loader": lambda X, y: DataLoader(tensors(X, y), batch_size=57, shuffle=True),
    "loader with workers": lambda X, y: DataLoader(Sharded(X, y), batch_size=57, num_workers=2),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_data_set_s_rows_each_count_once(planted, kind, num_workers):
    X, y = planted
    before = torch.get_rng_state()
    rows = dataset_of(KINDS[kind](X, y), num_workers=num_workers)
    np.testing.assert_array_equal(rows.values[np.argsort(rows.target)], X[np.argsort(y)])
    assert kept(fit(KINDS[kind](X, y), num_workers=num_workers)) == [0, 1, 2]
    assert torch.equal(torch.get_rng_state(), before)


def test_a_memory_map_reaches_a_spawned_worker_by_name(planted, tmp_path):
    np.save(tmp_path / "X.npy", planted[0])
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    stored = pickle.dumps(ArraySource(mapped))
    assert len(stored) < 1000
    np.testing.assert_array_equal(pickle.loads(stored).array, planted[0])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ArraySource(mapped[5:]))).array, planted[0][5:])


@nearly_exact
def test_parquet_files_and_folders_give_the_frame_s_result(planted, tmp_path):
    frame = pd.DataFrame(planted[0], index=np.arange(400) ** 2).add_prefix("x").assign(y=planted[1])
    frame["site"] = np.repeat(["a", "b"], 200)
    frame.to_parquet(tmp_path / "one.parquet", row_group_size=70)
    frame.to_parquet(tmp_path / "parts", partition_cols=["site"])
    expected = fit(frame, "y")
    for path in (tmp_path / "one.parquet", str(tmp_path / "parts"), [tmp_path / "one.parquet"]):
        selector = fit(path, "y")
        np.testing.assert_allclose(selector.scores_, expected.scores_, rtol=1e-4)
        np.testing.assert_array_equal(selector.transform(path), planted[0][:, :3])
    assert fit(tmp_path / "one.parquet", planted[0][:, 7] > 0.5 * planted[0][:, 8], 2).support_[[7, 8]].all()


@pytest.mark.parametrize("by_class", [False, True])
def test_a_file_beyond_memory_is_used_whole_in_any_order(rng, tmp_path, little_memory, by_class):
    X, y = faint_effects(rng, spread=0.05)
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=rng.integers(500, size=len(X)).astype(str), y=y > 0)
    frame.loc[59_000, "x9"] = np.nan
    (frame.sort_values("y") if by_class else frame).to_parquet(tmp_path / "big.parquet", row_group_size=5000)
    assert kept(fit(tmp_path / "big.parquet", "y", 6)) == list(range(6))


def test_a_sample_keeps_rare_labels_and_stands_for_all_rows(rng, little_memory):
    X, y = np.arange(50_000.0)[:, None], np.arange(50_000) >= 49_950
    rows = dataset_of(Plain(np.array_split(X, 20), np.array_split(y, 20)))
    assert len(rows) < 4000
    assert rows.target.sum() == rows.weights[rows.target].sum() == 50
    assert rows.weights.sum() == pytest.approx(50_000, rel=0.06)
    assert rows.values[~rows.target].mean() == pytest.approx(25_000, rel=0.04)


def test_a_sample_stands_for_all_rows_if_the_target_only_late_proves_to_be_no_classes(little_memory):
    """Twenty rare counts come first, and at the very end more distinct ones than any classes have."""
    y = np.concatenate([1 + np.arange(2000) % 20, np.zeros(47_000), 100 + np.arange(1000)])
    rows = dataset_of(Plain(np.array_split(y[:, None], 50), np.array_split(y, 50)))
    is_rare = (rows.target >= 1) & (rows.target <= 20)
    assert rows.weights[is_rare].sum() == pytest.approx(2000, rel=0.25)


def test_bad_streams_are_explained(planted, rng, tmp_path, little_memory):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(y=planted[1])
    frame.loc[333, "x4"] = np.inf
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    frame.drop(columns="x4").to_parquet(tmp_path / "0.parquet")
    (tmp_path / "empty").mkdir()
    (tmp_path / "_a.csv").write_text("a,b\n1,2\n")
    for X, y, message in [
        (tmp_path / "a.parquet", "y", "Column 'x4' has an infinite value in row 333"),
        (tmp_path / "a.parquet", [1, 2], "X has 400 rows but y has 2"),
        (tmp_path, "y", "differ in the column 'x4'"),
        (tmp_path / "empty", "y", "holds no Parquet file"),
        (tmp_path / "_a.csv", "b", "can't be read as Parquet"),
        (iter([planted]), None, "partial_fit"),
        (Once(*(np.array_split(part, 9) for part in faint_effects(rng, 9000))), None, "partial_fit"),
        (Plain([], []), None, "no rows"),
        (tensors(*planted), planted[1], "yields its own"),
        (TensorDataset(torch.ones(5, 2)), None, r"must yield \(x, y\)"),
        (DataLoader(tensors(*planted), batch_size=7, drop_last=True), None, "would lose rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(X, y)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix, pd.DataFrame])
def test_partial_fit_ranks_after_each_chunk_even_if_they_come_class_by_class(planted, convert):
    X, y = planted
    selector = GradientFeatureSelector(3, random_state=0)
    for chunk in np.array_split(np.argsort(y > 0, kind="stable"), [1, 100, 250, 330]):
        selector.partial_fit(convert(X[chunk]), y[chunk] > 0)
        assert sorted(selector.ranking_) == list(range(1, 13))
        assert selector.transform(convert(X)).shape == (400, 3)
    assert kept(selector) == [0, 1, 2]


@nearly_exact
def test_a_first_chunk_does_not_decide_everything(rng, little_memory):
    X, selector = rng.normal(size=(6000, 10)), GradientFeatureSelector(1, random_state=0)
    assert kept(selector.partial_fit(X[:100], X[:100, 0])) == [0]
    for chunk in np.array_split(X[100:], 8):
        selector.partial_fit(chunk, chunk[:, 5])
    assert kept(selector) == [5]


def test_a_bad_chunk_leaves_the_earlier_ones(planted):
    X, y = pd.DataFrame(planted[0]).add_prefix("x").assign(note=np.nan), planted[1] > 0
    selector = GradientFeatureSelector(3, random_state=0).partial_fit(X, y, classes=[False, True])
    before = pickle.dumps(selector)
    for chunk, labels, message in [
        (X.iloc[:, ::-1], y, "same order"),
        (X.assign(x3="text"), y, "column 'x3' holds categories, not numbers"),
        (X, y + 1, "isn't in classes in row"),
    ]:
        with pytest.raises(ValueError, match=message):
            selector.partial_fit(chunk, labels)
    assert pickle.dumps(selector) == before
    assert kept(selector.partial_fit(X.assign(note="now text"), y)) == [0, 1, 2]


def test_a_list_of_parquet_files_keeps_its_order(planted, tmp_path):
    X, y = pd.DataFrame(planted[0]).add_prefix("x"), planted[1]
    paths = [tmp_path / f"part-{number}.parquet" for number in range(12)]
    for path, rows in zip(paths, np.array_split(np.arange(len(X)), 12), strict=True):
        X.iloc[rows].to_parquet(path, index=False)
    selector = fit(paths, y, 3)
    assert kept(selector) == kept(fit(X, y, 3))
    np.testing.assert_array_equal(selector.transform(paths), selector.transform(X))


@pytest.mark.parametrize("role", ["batch_sampler", "sampler"])
def test_a_sampler_that_drops_the_last_batch_is_refused(planted, role):
    def loader(drop_last):
        unbatched = {"batch_size": None} if role == "sampler" else {}
        return DataLoader(tensors(*planted), **{role: BatchSampler(range(400), 64, drop_last)}, **unbatched)

    assert kept(fit(loader(False))) == [0, 1, 2]
    with pytest.raises(ValueError, match="drop_last=True, which would lose rows"):
        fit(loader(True))


def test_a_data_set_that_draws_from_torch_gives_fresh_rows_and_leaves_the_generator():
    class Drawn(IterableDataset):
        def __iter__(self):
            return ((torch.randn(3), row % 2) for row in range(1000))

    before = torch.get_rng_state()
    assert len(np.unique(dataset_of(Drawn()).values, axis=0)) == 1000
    assert torch.equal(torch.get_rng_state(), before)
