"""Reading a lazy source once, into a temporary Parquet file that a fit can then stream as often as it needs.

A query may be slow, may give its rows in another order each time, or may not be able to run twice. So it runs once.

The file has no name in any folder. The system frees its space when it is closed or the process ends, however that
happens, so it can't be left behind. It is closed when nothing refers to its stream any more.
"""

import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import IO, Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.frames import index_columns, refuse_repeated
from gradselect._io.parquet import ParquetFiles, rows_per_chunk, without_views
from gradselect._io.sources import ReadRequest
from gradselect._io.streams import ParquetStream, find_unread_columns

# A row group holds this many chunks, or about 64 MiB. Smaller ones would make the file's metadata large.
_CHUNKS_PER_ROW_GROUP = 4
# Rows of long text are written once they take this much memory, however few they are: 128 MiB.
_MAX_WAITING_BYTES = 128 << 20
# Arrow's layout of a calendar interval.
_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
# A month of such an interval counts as this many days, as in DuckDB and PostgreSQL.
_DAYS_PER_MONTH = 30

# A generator function that takes the names of some columns, runs the source, and yields its rows with those columns.
BatchReader = Callable[[list[str]], Iterator[pa.RecordBatch | pa.Table]]


def spooled_stream(
    names: Sequence[str], read_batches: BatchReader, request: ReadRequest, schema: pa.Schema | None = None
) -> ParquetStream:
    """Copy a source's rows to a temporary file, and return the stream of that file.

    ``names`` are all the source's columns, of which the ignored ones aren't read. Its ``schema``, if it has one, may
    hold pandas' notes on the index and the dtypes.
    """
    refuse_repeated(names)
    index = set() if schema is None else index_columns(schema)
    unread = find_unread_columns(
        [name for name in names if name not in index], index, request.row_arguments, request.ignore
    )
    metadata = None if schema is None else schema.metadata

    file = tempfile.TemporaryFile(prefix="gradselect-")  # noqa: SIM115 (the stream goes on reading it)
    try:
        with closing(cast(Generator, read_batches([name for name in names if name not in unread]))) as batches:
            row_groups = _join_batches(batches, _CHUNKS_PER_ROW_GROUP * rows_per_chunk(len(names) - len(index)))
            _write(file, (_with_all_columns(table, names, metadata) for table in row_groups), names)
        return _SpooledStream(
            _SpooledFile(file), request.row_arguments, known_readings=request.known_readings, ignore=request.ignore
        )
    except BaseException:
        file.close()
        raise


class _SpooledFile(ParquetFiles):
    """The temporary file as a table."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        weakref.finalize(self, file.close)
        self._label = "The temporary copy of X"
        self._folder = None
        self.paths = [self._label]
        self._read_all_metadata()

    def _readable(self, path: str) -> IO[bytes]:
        return self._file


class _SpooledStream(ParquetStream):
    """The stream of the temporary file. In a distributed fit, each process has run a query for its own rows."""

    def identity(self) -> Any:
        """Return a checksum of the rows that doesn't depend on their order, or None if there are no rows."""
        checksum = 0
        for _, table in self._files.tables(self.column_names):
            checksum += int(pd.util.hash_pandas_object(table.to_pandas(ignore_metadata=True), index=False).sum())
        return checksum % (1 << 64) if self._files.n_rows else None

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        """Yield all rows to a single process. Several can't divide them, since each may have them in another order."""
        if size > 1:
            raise ValueError(
                "Every process was given a lazy table of the same rows, so each row would count several times. "
                "Give each process a query for its own rows, or give all the path of the same Parquet files."
            )
        return super().share(rank, size)


def _join_batches(batches: Iterable[pa.RecordBatch | pa.Table], n_rows: int) -> Iterator[pa.Table]:
    """Yield the rows in tables of ``n_rows``, so that the fit doesn't depend on how the source has cut them up."""
    waiting: list[pa.Table] = []
    n_waiting_rows = 0
    n_waiting_bytes = 0
    for batch in batches:
        table = pa.Table.from_batches([batch]) if isinstance(batch, pa.RecordBatch) else batch
        while len(table):
            part = table.slice(0, n_rows - n_waiting_rows)
            table = table.slice(len(part))
            waiting.append(part)
            n_waiting_rows += len(part)
            n_waiting_bytes += part.nbytes
            if n_waiting_rows == n_rows or n_waiting_bytes > _MAX_WAITING_BYTES:
                yield pa.concat_tables(waiting)
                waiting = []
                n_waiting_rows = 0
                n_waiting_bytes = 0
    if waiting:
        yield pa.concat_tables(waiting)


def _with_all_columns(table: pa.Table, names: Sequence[str], metadata: dict | None) -> pa.Table:
    """Return the table as it is stored: with an empty column in the place of each one that wasn't read."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    empty = pa.nulls(len(table))
    arrays = [_storable(name, columns[name]) if name in columns else empty for name in names]
    return pa.Table.from_arrays(arrays, names=list(names), metadata=metadata)


def _storable(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column in a type that Parquet can store. One of lists or records is refused before more is read."""
    if pa.types.is_nested(column.type):
        raise ValueError(f"Column {name!r} holds {column.type}, not single values. Unpack it, or name it in ignore.")
    if column.type == pa.month_day_nano_interval():
        return pa.chunked_array([_as_durations(chunk) for chunk in column.chunks], pa.duration("us"))
    return column.cast(without_views(column.type))


def _as_durations(intervals: pa.Array) -> pa.Array:
    """Convert calendar intervals, such as DuckDB's differences of timestamps, for which pyarrow has no cast."""
    parts = np.frombuffer(intervals.buffers()[1], _INTERVAL, len(intervals), intervals.offset * _INTERVAL.itemsize)
    days = _DAYS_PER_MONTH * parts["months"].astype(np.int64) + parts["days"]
    durations = days.astype("timedelta64[D]") + (parts["nanoseconds"] // 1000).astype("timedelta64[us]")
    return pa.array(durations, mask=intervals.is_null().to_numpy(zero_copy_only=False))


def _write(file: IO[bytes], row_groups: Iterator[pa.Table], names: Sequence[str]) -> None:
    """Write the tables to the file. Only text is compressed, since numbers shrink little and it would take long."""
    table = next(row_groups, None)
    if table is None:  # a process of a distributed fit may have no rows
        pq.write_table(pa.schema([(name, pa.null()) for name in names]).empty_table(), file)
        return
    text = [field.name for field in table.schema if "string" in str(field.type)]
    compression = dict.fromkeys(text, "snappy") or "none"
    with pq.ParquetWriter(
        file, table.schema, use_dictionary=text, compression=compression, write_statistics=False
    ) as writer:
        while table is not None:
            writer.write_table(table, row_group_size=len(table))
            del table  # or two would be in memory at once
            table = next(row_groups, None)
