"""Files as pandas, polars and pyarrow write them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from gradselect._cli.main import main
from gradselect._io import parquet
from gradselect._io.parquet import ParquetFiles
from tests.cli.test_reading import opened
from tests.helpers import dataset_of, fit


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 4))).add_prefix("x")
    frame = frame.assign(ward=pd.Categorical(rng.integers(6, size=300)), dose=rng.choice([0.5, 1, 2.5], 300))
    return frame.assign(y=frame.x0 + frame.dose + 2 * (frame.ward.astype(int) % 2) + 0.3 * rng.normal(size=300))


def test_a_folder_from_polars_is_read(frame, tmp_path):
    table = pl.from_pandas(frame.astype({"ward": int}))
    table.write_parquet(tmp_path / "t", partition_by="dose")
    selector = fit(tmp_path / "t", "y")
    assert selector.feature_names_in_.tolist() == table.columns[:-1]
    assert selector.get_feature_names_out().tolist() == ["x0", "ward", "dose"]
    found = selector.transform(tmp_path / "t")
    np.testing.assert_array_equal(found[found[:, 0].argsort()], table.sort("x0")["x0", "ward", "dose"].to_numpy())


def test_categories_of_integers_give_the_frame_s_result(frame, tmp_path):
    frame.to_parquet(tmp_path / "t")
    np.testing.assert_array_equal(fit(tmp_path / "t", "y").scores_, fit(frame, "y").scores_)
    assert fit(tmp_path / "t", "y").set_output(transform="pandas").transform(tmp_path / "t").ward.dtype == "category"


@pytest.mark.parametrize(
    "keys",
    [
        [0.5, 1.0],
        [1, 2],
        [False, True],
        ["01", "02"],
        ["a/b", "c d"],
        pd.Categorical([1, 2]),
        pd.Categorical(["01", "02"]),
        pd.to_datetime(["2020-01-01", "2020-01-02"]),
    ],
)
def test_a_partition_key_has_the_kind_that_the_frame_had(tmp_path, keys):
    frame = pd.DataFrame({"x": [1.0, 2.0], "key": keys})
    frame.to_parquet(tmp_path / "t", partition_cols=["key"])
    found = ParquetFiles(tmp_path / "t").read(["key"]).to_pandas().key
    assert (found.tolist(), found.dtype.kind) == (frame.key.tolist(), frame.key.dtype.kind)


def test_a_key_without_pandas_notes_is_a_number_if_it_looks_like_one(tmp_path):
    table = pa.table({"x": [1, 2, 3], "dose": [0.5, 1.0, None]})
    ds.write_dataset(table, tmp_path, format="parquet", partitioning=["dose"], partitioning_flavor="hive")
    assert ParquetFiles(tmp_path).read(["x", "dose"]).equals(table)


@pytest.mark.parametrize("index", [None, "row"])
def test_a_pandas_index_in_a_pyarrow_table_is_left_out(frame, index):
    table = pa.Table.from_pandas(frame.sort_values("y").rename_axis(index))
    selector = fit(table, "y")
    assert selector.feature_names_in_.tolist() == frame.columns[:-1].tolist()
    assert selector.transform(table).shape == (300, 3)


DRIFTS = {
    "int to float": (pa.array([1, 2]), pa.array([0.5, 3])),
    "bool to int": (pa.array([False, True]), pa.array([2, 3])),
    "null to string": (pa.nulls(2), pa.array(["a", "b"])),
    "empty floats to string": (pa.array([None, None], pa.float64()), pa.array(["a", "b"])),
    "string to dictionary": (pa.array(["a", "b"]), pa.array(["c", "a"]).dictionary_encode()),
    "string to large string": (pa.array(["a", "b"]), pa.array(["c", "a"], pa.large_string())),
}


def write_parts(frame, folder, arrays):
    folder.mkdir()
    for number, array in enumerate(arrays):
        part = pa.table({name: frame[name].to_numpy()[number::2] for name in ("x0", "y")})
        pq.write_table(part.append_column("odd", array.take(np.arange(150) % 2)), folder / f"{number}.parquet")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("drift", DRIFTS)
def test_parts_whose_types_drift_are_fitted_transformed_and_written(frame, tmp_path, drift, order):
    write_parts(frame, folder := tmp_path / "t", arrays := DRIFTS[drift][::order])
    expected = [value for array in arrays for value in array.to_pylist() * 75]
    assert fit(folder, "y", 2).set_output(transform="polars").transform(folder)["odd"].to_list() == expected
    assert main(["select", str(folder), "--target", "y", "-k", "2", "--output", str(tmp_path / "out.parquet")]) == 0
    assert pq.read_table(tmp_path / "out.parquet")["odd"].to_pylist() == expected


def test_numbers_in_one_part_and_text_in_another_are_refused(frame, tmp_path):
    write_parts(frame, tmp_path / "t", [pa.array([1, 2]), pa.array(["a", "b"])])
    with pytest.raises(ValueError, match="differ in the type of 'odd': int64 and string"):
        fit(tmp_path / "t", "y", 2)
    assert main(["select", str(tmp_path / "t"), "--target", "y", "-k", "1", "--ignore", "odd"]) == 0


def test_file_addresses_and_record_batches_are_read(frame, tmp_path):
    frame.to_parquet(path := tmp_path / "a b.parquet")
    table, expected = pa.Table.from_pandas(frame), fit(frame, "y").ranking_
    for X in (path.as_uri(), table.to_batches()[0], table.to_batches(100)):
        np.testing.assert_array_equal((selector := fit(X, "y")).ranking_, expected)
        assert selector.transform(X).shape == (300, 3)


def test_what_isn_t_read_is_refused_with_its_cause(frame):
    table = pa.Table.from_pandas(frame)
    for X, message in (
        ("other://t.parquet", "isn't on this computer's disks"),
        (iter(table.to_batches()), "can be read only once"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(X, "y")


@pytest.mark.parametrize("form", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas])
def test_a_table_of_exactly_the_kept_columns_is_returned(frame, form):
    frame = frame.astype({"ward": int})
    selector = fit(frame, "y")
    for names in (["x0", "ward", "dose"], ["y", "dose", "x0", "ward"]):
        np.testing.assert_array_equal(selector.transform(form(frame[names])), selector.transform(frame))
    with pytest.raises(ValueError, match="now missing"):
        selector.transform(form(frame[["x0", "ward", "x1"]]))


def test_an_array_of_targets_stays_with_its_rows_in_a_row_group_of_several_chunks(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MIN_CHUNK_ROWS", 70)
    monkeypatch.setattr(parquet, "_CHUNK_VALUES", 1)
    frame.drop(columns="y").to_parquet(tmp_path / "t", row_group_size=200)
    rows = dataset_of(tmp_path / "t", frame.y)
    np.testing.assert_array_equal(rows.values[:, 0], frame.x0)
    np.testing.assert_array_equal(rows.target, frame.y)


def test_a_stored_index_stays_with_its_rows_when_those_without_a_target_are_dropped(frame, tmp_path):
    frame = frame.assign(y=frame.y.mask(frame.x0 > 0)).set_axis(pd.date_range("2020-01-01", periods=300))
    frame.to_parquet(tmp_path / "t", row_group_size=70)
    source = opened(tmp_path / "t", "--target", "y")
    row_numbers = np.concatenate([chunk.row_numbers for chunk in source.chunks()])
    (dates,) = source.index
    np.testing.assert_array_equal(dates[row_numbers], frame.dropna().index)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_views_of_text_and_categories_of_numbers_are_read_as_in_memory(rng, tmp_path, is_lazy):
    codes = rng.integers(30, size=300)
    words = pa.array(rng.choice(list("abc"), 300).tolist(), pa.string_view())
    table = pa.table({"word": words, "code": pa.array(codes).dictionary_encode(), "y": rng.normal(size=300)})
    pq.write_table(table, tmp_path / "t.parquet")
    found = dataset_of(table.to_reader() if is_lazy else tmp_path / "t.parquet", "y")
    assert found.columns.categorical.tolist() == [True, True]
    np.testing.assert_array_equal(found.values, dataset_of(table, "y").values)


def test_folders_named_by_codes_give_text_and_by_months_numbers(tmp_path):
    for folder in ("zip=01234/month=01", "zip=20000/month=12"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"x": [1.0]}), tmp_path / folder / "part.parquet")
    assert ParquetFiles(tmp_path).read(["zip", "month"]).to_pydict() == {"zip": ["01234", "20000"], "month": [1, 12]}
