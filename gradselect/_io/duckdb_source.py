"""DuckDB relations as a source of rows. ``sources.RowSource`` describes the functions."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gradselect._dataset.frames import refuse_repeated
from gradselect._io.parquet import rows_per_chunk
from gradselect._io.sources import ColumnChooser, ReadRequest, is_instance_of
from gradselect._io.spool import spooled_stream
from gradselect._io.streams import Stream


def recognises(X: Any) -> bool:
    """Tell whether ``X`` is a relation, such as ``duckdb.sql`` returns."""
    return is_instance_of(X, "duckdb", "DuckDBPyRelation")


def is_streamed(X: Any) -> bool:
    """Return True, since a relation is always streamed."""
    return True


def open_rows(X: Any, request: ReadRequest) -> Stream:
    """Run the relation's query once, and return its rows as a stream."""

    def read_batches(names: list[str]) -> Iterator[pa.RecordBatch | pa.Table]:
        relation = _project(X, names)
        # Before DuckDB 1.5, the method had the second name.
        open_reader = relation.to_arrow_reader if hasattr(type(X), "to_arrow_reader") else relation.fetch_arrow_reader
        with open_reader(rows_per_chunk(len(names))) as reader:
            yield from reader

    return spooled_stream(X.columns, read_batches, request)


def select_columns(X: Any, choose: ColumnChooser) -> Any:
    """Return a relation of the kept columns, without running it."""
    names = X.columns
    refuse_repeated(names)
    kept = [names[position] for position in choose(names)]
    if not kept:
        raise ValueError("No column is kept, and a DuckDB relation needs at least one. Raise the budget.")
    return _project(X, kept)


def collect(X: Any) -> pa.Table:
    """Run the relation, and return all its rows."""
    return pa.table(X)


def _project(relation: Any, names: list[str]) -> Any:
    """Select columns by name. Each is quoted, so that no name is read as SQL."""
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    return relation.project(", ".join(quoted))
