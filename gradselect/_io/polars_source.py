"""polars' ``LazyFrame`` as a source of rows. ``sources.RowSource`` describes the functions."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gradselect._io.parquet import rows_per_chunk
from gradselect._io.sources import ColumnChooser, ReadRequest, is_instance_of
from gradselect._io.spool import spooled_stream
from gradselect._io.streams import Stream
from gradselect._utils.optional import require

# Arrow has no type for these integers. A fit reads them as floats in any case.
_TOO_LONG_FOR_ARROW = ("Int128", "UInt128")


def recognises(X: Any) -> bool:
    """Tell whether ``X`` is a lazy frame of polars."""
    return is_instance_of(X, "polars", "LazyFrame")


def is_streamed(X: Any) -> bool:
    """Return True, since a lazy frame is always streamed."""
    return True


def open_rows(X: Any, request: ReadRequest) -> Stream:
    """Run the frame's query once, and return its rows as a stream."""
    if not hasattr(X, "collect_batches"):
        raise ImportError("Streaming a LazyFrame needs polars 1.34 or later. Run `pip install -U polars`.")
    all_names = X.collect_schema().names()
    positions = {name: position for position, name in enumerate(all_names)}

    def read_batches(names: list[str]) -> Iterator[pa.RecordBatch | pa.Table]:
        query = _project(X, [positions[name] for name in names])
        too_long = [name for name, dtype in query.collect_schema().items() if str(dtype) in _TOO_LONG_FOR_ARROW]
        query = query.cast(dict.fromkeys(too_long, require("polars", "polars").Float64))
        for frame in query.collect_batches(chunk_size=rows_per_chunk(len(names))):
            yield frame.to_arrow()

    return spooled_stream(all_names, read_batches, request)


def select_columns(X: Any, choose: ColumnChooser) -> Any:
    """Return a lazy frame of the kept columns, without running it."""
    return _project(X, choose(X.collect_schema().names()))


def collect(X: Any) -> Any:
    """Run the query, and return all its rows."""
    return X.collect()


def _project(frame: Any, positions: list[int]) -> Any:
    """Select columns by position, since polars would take a name such as ``*`` or ``^a$`` for a pattern."""
    return frame.select(require("polars", "polars").nth(positions))
