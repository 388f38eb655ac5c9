"""Lazy sources give what the same rows give in a Parquet file, are read once, and leave nothing behind."""

import gc
import tempfile
import weakref
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import Ridge

from gradselect import (
    GradientFeatureSelector,
    GradientFeatureSelectorCV,
    GradientFeatureSelectorFDR,
    evaluate,
    stability,
)
from gradselect._dataset import reservoir
from gradselect._dataset.values import NO_READINGS
from gradselect._io import parquet
from gradselect._io.sources import ReadRequest, source_for
from gradselect._io.streams import RowArguments
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning import LocalReporter, run_trial

duckdb = pytest.importorskip("duckdb")
pl = pytest.importorskip("polars", minversion="1.34")

N_ROWS = 1200


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = {f"x{column}": rng.normal(size=N_ROWS) for column in range(4)}
    columns["town"] = rng.choice(["Ayr", "Bath", "Cork"], N_ROWS)
    columns["price"] = [f"${amount:.2f}" for amount in rng.uniform(1, 99, N_ROWS)]
    columns["weight"] = rng.uniform(1, 2, N_ROWS)
    columns["y"] = columns["x1"] + 2 * (columns["town"] == "Bath") + rng.normal(size=N_ROWS)
    return pa.table(columns)


class OnlyAStream:
    """A table of a library that we don't know."""

    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


def as_delta(table, folder):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(folder / "delta", table.slice(0, 10))
    deltalake.write_deltalake(folder / "delta", table, mode="overwrite")  # the first file stays, but doesn't count
    return deltalake.DeltaTable(folder / "delta")


def as_dataset(table, folder):
    pq.write_table(table, folder / "rows.parquet", row_group_size=170)
    return ds.dataset(folder / "rows.parquet")


LAZY = {
    "duckdb": lambda table, folder: duckdb.connect().from_arrow(table),
    "polars": lambda table, folder: pl.from_arrow(table).lazy(),
    "dataset": as_dataset,
    "filtered dataset": lambda table, folder: as_dataset(table, folder).filter(ds.field("x0") < 100),
    "scanner": lambda table, folder: as_dataset(table, folder).scanner(),
    "delta": as_delta,
    "reader": lambda table, folder: table.to_reader(77),
    "stream": lambda table, folder: OnlyAStream(table),
}
ENGINES = ["duckdb", "polars", "dataset"]


def fit(X, y="y", **arguments):
    return GradientFeatureSelector(2, effort=0.1, random_state=0, **arguments).fit(X, y)


def stream_of(X):
    return source_for(X).open_rows(X, ReadRequest(RowArguments("y", None, None, None), None, NO_READINGS, True))


@pytest.fixture
def small_memory(monkeypatch):
    """Make the table one of several chunks and row groups, of which only a sample is held."""
    monkeypatch.setattr(parquet, "_CHUNK_VALUES", 1)
    monkeypatch.setattr(reservoir, "MAX_ROWS", 500)


@pytest.fixture
def temporary_files(monkeypatch, tmp_path):
    """Weak references to the real temporary files that are made, all in an empty folder."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    files = []
    make = tempfile.TemporaryFile

    def make_and_note(**arguments):
        file = make(**arguments)
        files.append(weakref.ref(file))
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", make_and_note)
    yield files
    assert files
    assert not list(folder.iterdir())


def are_closed(files):
    return all(file() is None or file().closed for file in files)


@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_source_gives_the_result_of_a_parquet_file(kind, table, tmp_path, small_memory):
    pq.write_table(table, tmp_path / "expected.parquet")
    selectors = [
        GradientFeatureSelector(2, effort=0.1, random_state=0).fit(X, "y", sample_weight="weight")
        for X in (tmp_path / "expected.parquet", LAZY[kind](table, tmp_path))
    ]
    assert selectors[1].get_feature_names_out().tolist() == ["x1", "town"]
    pd.testing.assert_frame_equal(selectors[0].summary(), selectors[1].summary(), check_exact=True)


@pytest.mark.parametrize("kind", ENGINES)
def test_groups_and_timestamps_name_columns(kind, table, tmp_path):
    table = table.append_column("shop", pa.array(np.arange(N_ROWS) % 40))
    table = table.append_column("day", pa.array(np.datetime64("2024-01-01") + np.arange(N_ROWS) // 40))
    pq.write_table(table, tmp_path / "expected.parquet")
    expected, actual = (
        GradientFeatureSelector(2, effort=0.1, random_state=0).fit(X, "y", groups="shop", timestamps="day")
        for X in (tmp_path / "expected.parquet", LAZY[kind](table, tmp_path))
    )
    assert not {"shop", "day"} & set(actual.feature_names_in_)
    np.testing.assert_array_equal(actual.scores_, expected.scores_)


@pytest.fixture(scope="module")
def fitted(table):
    return fit(table)


@pytest.mark.parametrize("kind", LAZY)
def test_transform_gives_a_lazy_table_of_the_kept_columns(kind, table, fitted, tmp_path):
    X = LAZY[kind](table, tmp_path)
    kept = fitted.transform(X)
    source = source_for(kept)
    assert source is source_for(X)
    assert pa.table(source.collect(kept)).to_pydict() == table.select(["x1", "town"]).to_pydict()
    if kind in ("duckdb", "polars", "dataset", "reader"):
        assert type(kept) is type(X)


@pytest.mark.parametrize("kind", ENGINES)
def test_set_output_asks_for_a_frame_in_memory(kind, table, tmp_path):
    kept = fit(table).set_output(transform="pandas").transform(LAZY[kind](table, tmp_path))
    assert kept.to_dict("list") == table.select(["x1", "town"]).to_pydict()


def test_a_query_runs_once_in_a_fit_and_not_at_all_in_transform(table, small_memory):
    n_rows_seen = []

    def count(frame):
        n_rows_seen.append(len(frame))
        return frame

    query = pl.from_arrow(table).lazy().map_batches(count, projection_pushdown=False)
    fit(query).transform(query)
    assert sum(n_rows_seen) == N_ROWS


@pytest.mark.parametrize("kind", ENGINES)
def test_odd_names_are_only_names(kind, table, tmp_path):
    names = ["*", 'a", 1 AS "b', "^x.*$", "c d", "e.f", "price", "weight", "y"]
    X = LAZY[kind](table.rename_columns(names), tmp_path)
    selector = fit(X).set_output(transform="pandas")
    assert list(selector.transform(X)) == [names[1], names[4]]


@pytest.mark.parametrize("kind", LAZY)
def test_an_ignored_list_or_blob_stops_nothing(kind, table, tmp_path):
    table = table.add_column(0, "tags", pa.array([[1, 2]] * N_ROWS)).add_column(
        3, "photo", pa.array([b"\xff"] * N_ROWS)
    )
    selector = fit(LAZY[kind](table, tmp_path), ignore=["tags", 3])
    assert selector.get_support(indices=True).tolist() == [2, 6]
    assert set(selector.summary()["name"][-2:]) == {"tags", "photo"}


def test_an_ignored_column_isn_t_computed(table):
    relation = duckdb.connect().from_arrow(table).project("*, error('computed ' || town)::DOUBLE AS bomb")
    frame = pl.from_arrow(table).lazy().with_columns(bomb=pl.col("town").cast(pl.Int8))
    for X in (relation, frame):
        assert fit(X, ignore=["bomb"]).get_feature_names_out().tolist() == ["x1", "town"]


def test_the_engines_own_types_are_read(table):
    relation = (
        duckdb.connect()
        .from_arrow(table)
        .project(
            "x0::DECIMAL(9, 3) AS a, town::ENUM('Ayr', 'Bath', 'Cork') AS town, (x2 * 9)::HUGEINT AS c, NULL AS d, "
            "to_seconds(x1 * 1e5) AS wait, y"
        )
    )
    assert fit(relation).get_feature_names_out().tolist() == ["town", "wait"]
    frame = (
        pl.from_arrow(table)
        .lazy()
        .with_columns(
            pl.col("town").cast(pl.Categorical),
            pl.col("x0").cast(pl.Decimal(9, 3)),
            (pl.col("x1") * 1e3).cast(pl.Int128),
            pl.col("x2").cast(pl.String),
        )
    )
    assert fit(frame).get_feature_names_out().tolist() == ["x1", "town"]


def test_an_interval_is_read_as_its_seconds():
    relation = duckdb.sql("FROM (VALUES (INTERVAL '1 month 2 days 3 seconds', 0), (NULL, 1)) t(wait, y)")
    *_, chunk = stream_of(relation).chunks()
    np.testing.assert_array_equal(chunk.values[:, 0], [timedelta(32, 3).total_seconds(), np.nan])


def test_the_order_of_a_target_s_classes_is_kept():
    grades = pl.Series(["low", "high", "mid"] * 5, dtype=pl.Enum(["low", "mid", "high"]))
    *_, chunk = stream_of(pl.LazyFrame({"x": range(15), "y": grades})).chunks()
    assert chunk.columns.ordered_classes == ("low", "mid", "high")


def test_a_pandas_index_in_a_dataset_is_no_candidate(table, tmp_path):
    table.to_pandas().set_index(pd.Index(np.arange(N_ROWS)[::-1] ** 2, name="key")).to_parquet(tmp_path / "t.parquet")
    dataset = ds.dataset(tmp_path / "t.parquet")
    selector = fit(dataset)
    assert "key" not in selector.feature_names_in_
    assert selector.transform(dataset).schema.names == ["x1", "town"]


def test_a_partitioned_dataset_can_lose_its_key(table, tmp_path):
    table = table.append_column("part", pa.array(np.arange(N_ROWS) // 600))
    ds.write_dataset(table, tmp_path, format="parquet", partitioning=["part"], partitioning_flavor="hive")
    dataset = ds.dataset(tmp_path, partitioning="hive")
    assert fit(dataset, ignore="part").transform(dataset).to_table().equals(table.select(["x1", "town"]))


def failing_reader(table, error):
    def batches():
        yield from table.to_batches(100)
        raise error

    return pa.RecordBatchReader.from_batches(table.schema, batches())


@pytest.mark.parametrize("error", [ConnectionError("The line dropped."), KeyboardInterrupt("Stop.")])
def test_a_source_that_fails_midway_gives_its_own_error(error, table, small_memory, temporary_files):
    with pytest.raises(type(error), match=str(error)):
        fit(failing_reader(table, error))
    assert are_closed(temporary_files)


def test_a_query_that_fails_midway_gives_its_engine_s_error(temporary_files):
    query = "SELECT i AS x, CASE WHEN i = 2999999 THEN error('bad row') ELSE i % 7 END AS y FROM range(3000000) t(i)"
    with pytest.raises((duckdb.Error, OSError), match="bad row"):
        fit(duckdb.connect().sql(query))
    frame = pl.LazyFrame({"x": ["1"] * 999 + ["one"], "y": range(1000)}).with_columns(pl.col("x").cast(pl.Int8))
    with pytest.raises(pl.exceptions.InvalidOperationError, match="one"):
        fit(frame)
    assert are_closed(temporary_files)


def test_the_copy_is_gone_after_a_fit_that_succeeds_or_is_interrupted(table, small_memory, temporary_files):
    def interrupt(record):
        raise KeyboardInterrupt

    selector = fit(table.to_reader())
    assert are_closed(temporary_files)
    with pytest.raises(KeyboardInterrupt):
        selector.fit(table.to_reader(), "y", callbacks=[interrupt])
    gc.collect()
    assert are_closed(temporary_files)


def test_an_infinite_date_is_refused_by_its_column():
    dates = pa.array([2**31 - 1, *range(99)], pa.date32())
    table = pa.table({"until": dates, "x": np.arange(100) % 7, "y": np.sin(np.arange(100))})
    with pytest.raises(ValueError, match="Column 'until' holds a date outside"):
        GradientFeatureSelector().fit(table.to_reader(), "y")


def test_a_misspelt_name_is_refused_before_a_reader_is_used_up(table):
    reader = table.to_reader()
    with pytest.raises(ValueError, match="no column 'why'"):
        fit(reader, "why")
    with pytest.raises(ValueError, match="ignore names 'twon'"):
        fit(reader, ignore=["twon"])
    selector = fit(reader)
    with pytest.raises(ValueError, match="a fit has read it"):
        selector.transform(reader)


def test_a_source_without_rows_or_with_a_list_is_refused(table):
    with pytest.raises(ValueError, match=r"rows|sample"):
        fit(duckdb.connect().from_arrow(table).filter("x0 > 100"))
    with pytest.raises(ValueError, match=r"'tags' holds list.*ignore"):
        fit(duckdb.connect().from_arrow(table).project("*, [x0] AS tags"))


def test_a_checkpoint_resumes_on_the_same_rows_only(table, tmp_path):
    path = tmp_path / "checkpoint"
    selector = GradientFeatureSelector(2, random_state=0, checkpoint=path)
    selector.fit(table.to_reader(50), "y", callbacks=[lambda record: True])
    with pytest.raises(ValueError, match="other data"):
        selector.fit(table.slice(1).to_reader(), "y")
    expected = GradientFeatureSelector(2, random_state=0).fit(table.to_reader(), "y")
    np.testing.assert_array_equal(selector.fit(table.to_reader(70), "y").ranking_, expected.ranking_)


def test_processes_can_tell_that_their_queries_give_the_same_rows(table):
    shuffled = table.take(np.random.default_rng(0).permutation(N_ROWS))
    stream = stream_of(table.to_reader())
    assert stream.identity() == stream_of(shuffled.to_reader()).identity()
    assert stream.identity() != stream_of(table.slice(1).to_reader()).identity()
    with pytest.raises(ValueError, match="a query for its own rows"):
        stream.share(0, 2)


@pytest.mark.slow
def test_what_needs_rows_in_memory_states_its_sample(table, small_memory):
    selector = GradientFeatureSelector(2, effort=0.1, random_state=0)
    for call in (
        lambda X: evaluate(selector, X, "y", cv=2, rivals=[]),
        lambda X: stability(selector, X, "y", n_subsamples=4),
        lambda X: GradientFeatureSelectorFDR(selector=selector).fit(X, "y"),
    ):
        with pytest.warns(GradSelectWarning, match=r"a sample of the stream: \d+ of its 1,200 rows"):
            call(table.to_reader())


def test_what_fits_the_user_s_model_refuses_a_stream_unread(table):
    reader = table.to_reader()
    for call in (
        lambda: GradientFeatureSelectorCV(Ridge()).fit(reader, "y"),
        lambda: run_trial(Ridge(), reader, "y", reporter=LocalReporter()),
        lambda: evaluate(GradientFeatureSelector(), reader, "y", estimator=Ridge()),
    ):
        with pytest.raises(ValueError, match="needs X as a table in memory"):
            call()
    assert len(reader.read_all()) == N_ROWS


def test_the_cv_selector_predicts_for_a_lazy_table(table):
    frame = pl.from_arrow(table).drop("town", "price")
    search = GradientFeatureSelectorCV(Ridge(), counts=[2], cv=2, random_state=0).fit(frame, "y")
    np.testing.assert_allclose(search.predict(frame.lazy()), search.predict(frame))


def test_a_glob_reads_the_files_that_it_matches_in_their_order(table, tmp_path):
    folder = tmp_path / "odd [name]"
    for number, start in [(2, 0), (10, 400), (11, 800)]:
        (folder / f"batch={number}").mkdir(parents=True)
        pq.write_table(table.slice(start, 400), folder / f"batch={number}" / "rows.parquet")
    (folder / "batch=2" / "notes.txt").write_text("no table")
    for pattern in ("*/*.parquet", "**/r?ws.parquet"):
        files = parquet.ParquetFiles(folder / pattern)
        assert files.read(table.column_names).equals(table)
        assert files.read(["batch"])[0].unique().to_pylist() == [2, 10, 11]
    assert fit(folder / "*/*.parquet").transform(str(folder / "batch=1*/*.parquet")).shape == (800, 2)
    with pytest.raises(ValueError, match="No file matches"):
        fit(folder / "*.pq")


def test_a_glob_into_a_delta_table_is_refused(table, tmp_path):
    as_delta(table, tmp_path)
    with pytest.raises(ValueError, match="Delta Lake"):
        fit(tmp_path / "*" / "*.parquet")


class Indexable:
    """NumPy would go through all its items."""

    shape = (10**9, 3)

    def __len__(self):
        return 10**9

    def __getitem__(self, item):
        raise AssertionError("It was read.")


@pytest.mark.parametrize("X", [Indexable(), {"a": [1, 2]}, None, 3, range(10**12), Ridge()])
def test_any_other_object_is_refused_by_its_type(X, fitted):
    for call in (lambda: fit(X, [0, 1]), lambda: fitted.transform(X), lambda: fit(X, [0, 1], ignore=[0])):
        with pytest.raises(ValueError, match=rf"type \S*{type(X).__name__}, .* a DuckDB relation"):
            call()
