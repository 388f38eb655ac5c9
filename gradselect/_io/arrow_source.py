"""Arrow's lazy objects as a source of rows. ``sources.RowSource`` describes the functions.

They are a ``pyarrow.dataset`` or its scanner, a Delta table, a ``RecordBatchReader``, and any other table that offers
its rows through the method ``__arrow_c_stream__``.
"""

from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

import narwhals.stable.v2 as nw
import pyarrow as pa
import pyarrow.dataset as ds

from gradselect._dataset.frames import index_columns
from gradselect._io.parquet import rows_per_chunk
from gradselect._io.sources import ColumnChooser, ReadRequest, is_instance_of
from gradselect._io.spool import spooled_stream
from gradselect._io.streams import Stream

# The readers that a fit has begun to read. A second use would silently get only the rows that are left, if any.
_USED_READERS: WeakSet[pa.RecordBatchReader] = WeakSet()


def recognises(X: Any) -> bool:
    """Tell whether ``X`` is one of these objects. Frames and columns in memory have the method too, but aren't."""
    if isinstance(X, ds.Dataset | ds.Scanner) or _is_delta_table(X):
        return True
    if not hasattr(type(X), "__arrow_c_stream__") or isinstance(X, pa.RecordBatch):
        return False
    return not (nw.dependencies.is_into_dataframe(X) or nw.dependencies.is_into_series(X))


def is_streamed(X: Any) -> bool:
    """Return True, since these objects are always streamed."""
    return True


def open_rows(X: Any, request: ReadRequest) -> Stream:
    """Read the rows once, and return them as a stream."""
    table = _as_dataset_or_reader(X)

    def read_batches(names: list[str]) -> Iterator[pa.RecordBatch | pa.Table]:
        if isinstance(table, ds.Dataset):
            yield from _scan(table, names)
        else:
            _USED_READERS.add(table)
            for batch in table:
                yield batch.select(names)

    return spooled_stream(table.schema.names, read_batches, request, table.schema)


def select_columns(X: Any, choose: ColumnChooser) -> Any:
    """Return a dataset of the kept columns if ``X`` is a dataset or a Delta table, and otherwise a reader of them."""
    table = _as_dataset_or_reader(X)
    index = index_columns(table.schema)
    fields = [field for field in table.schema if field.name not in index]
    schema = pa.schema([fields[position] for position in choose([field.name for field in fields])])
    if not isinstance(table, ds.Dataset):
        return pa.RecordBatchReader.from_batches(schema, (batch.select(schema.names) for batch in table))
    try:
        selected = table.replace_schema(schema)
        selected.scanner()  # This reads nothing, but fails if the dataset has a filter on a column that was dropped.
    except ValueError:
        scanner = table.scanner(columns=schema.names)
        return pa.RecordBatchReader.from_batches(schema, _batches_on_demand(scanner))
    return selected


def collect(X: Any) -> pa.Table:
    """Read all rows of a dataset or a reader."""
    return X.to_table() if isinstance(X, ds.Dataset) else X.read_all()


def _is_delta_table(X: Any) -> bool:
    return is_instance_of(X, "deltalake", "DeltaTable")


def _as_dataset_or_reader(X: Any) -> ds.Dataset | pa.RecordBatchReader:
    if isinstance(X, pa.RecordBatchReader) and X in _USED_READERS:
        raise ValueError("X is a reader, which can be read only once, and a fit has read it. Make a new one.")
    if _is_delta_table(X):
        return X.to_pyarrow_dataset()
    if isinstance(X, ds.Dataset | pa.RecordBatchReader):
        return X
    if isinstance(X, ds.Scanner):
        return X.to_reader()
    return pa.RecordBatchReader.from_stream(X)


def _batches_on_demand(scanner: ds.Scanner) -> Iterator[pa.RecordBatch]:
    """Yield a scanner's batches. Unlike its own reader, this starts only when the first is asked for."""
    yield from scanner.to_batches()


def _scan(dataset: ds.Dataset, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the batches of these columns, in order. By default, pyarrow would read gigabytes ahead of them."""
    options = {}
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(pre_buffer=False)
    return dataset.to_batches(
        columns=names, batch_size=rows_per_chunk(len(names)), batch_readahead=0, fragment_readahead=1, **options
    )
