"""Reading a lazy source once, into a temporary Parquet file that a fit can then stream as often as it needs.

A query may be slow, may give its rows in another order each time, or may not be able to run twice. So it runs once.

The file has no name in any folder. The system frees its space when it is closed or the process ends, however that
happens, so it can't be left behind. It is closed when nothing refers to its stream any more.
"""

import tempfile
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import IO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from gradselect._dataset.frames import index_columns, refuse_repeated
from gradselect._io.parquet import ParquetFiles, rows_per_chunk
from gradselect._io.sources import ReadRequest
from gradselect._io.streams import ParquetStream, find_unread_columns

# A row group holds this many chunks, or about 64 MiB. Smaller ones would make the file's metadata large.
_CHUNKS_PER_ROW_GROUP = 4
# Rows of long text are written once they take this much memory, however few they are: 128 MiB.
_MAX_WAITING_BYTES = 128 << 20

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
            _write(file, (_with_all_columns(table, names, metadata) for table in row_groups))
        return ParquetStream(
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

    def identity(self) -> None:
        """Return None: each process of a distributed fit has run its own query, which may give any rows."""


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
        raise ValueError(f"Column {name!r} holds calendar intervals. Convert it to seconds, or name it in ignore.")
    if str(column.type) == "string_view":
        return column.cast(pa.large_string())
    if str(column.type) == "binary_view":
        return column.cast(pa.large_binary())
    return column


def _write(file: IO[bytes], row_groups: Iterator[pa.Table]) -> None:
    """Write the tables to the file. Only text is compressed, since numbers shrink little and it would take long."""
    table = next(row_groups, None)
    if table is None:
        raise ValueError("X yielded no rows. If it is a reader, it can be read only once, so make a new one.")
    text = [field.name for field in table.schema if "string" in str(field.type)]
    compression = dict.fromkeys(text, "snappy") or "none"
    with pq.ParquetWriter(
        file, table.schema, use_dictionary=text, compression=compression, write_statistics=False
    ) as writer:
        while table is not None:
            writer.write_table(table, row_group_size=len(table))
            del table  # or two would be in memory at once
            table = next(row_groups, None)
