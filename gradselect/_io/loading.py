"""From whatever was passed to ``fit`` to a ``Dataset``: all rows, or a sample and a way to read the rest.

In a distributed fit every process runs ``read_dataset``, and they end with the same description of the columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset

from gradselect._dataset.dataset import Dataset, DependenceHints, WholeStream, common_columns
from gradselect._dataset.dependence_search import index_levels_of
from gradselect._dataset.frames import as_frame
from gradselect._dataset.ignored import with_ignored
from gradselect._dataset.reservoir import Reservoir
from gradselect._dataset.validation import RawData
from gradselect._dataset.values import NO_READINGS, Reading, Readings
from gradselect._io.parquet import ParquetFiles
from gradselect._io.sources import ReadRequest, TableInMemory, source_for
from gradselect._io.streams import ParquetStream, RowArguments, Stream, TorchStream, is_path
from gradselect._utils.processes import Processes
from gradselect._utils.workers import Workers

# What an error lists when X is none of them.
_ACCEPTED = (
    "an array, a list of rows, a sparse matrix, a pandas, polars or pyarrow frame, the path or glob of Parquet files, "
    "a DuckDB relation, a polars LazyFrame, a pyarrow dataset, a Delta table, an Arrow stream, a Dask frame or array, "
    "an AnnData object, or a torch Dataset or DataLoader"
)


def is_stream(X: Any) -> bool:
    """Tell whether ``X`` is read in chunks, as a file, a query or a torch data set is, rather than held in memory."""
    source = source_for(X)
    if source is not None:
        return source.is_streamed(X)
    return isinstance(X, Stream | TorchDataset | DataLoader) or is_path(X)


def refuse_other_than_table(X: Any) -> None:
    """Raise an error unless ``X``, which is no stream and no source's object, has the type of a table in memory.

    NumPy would go through any object that can be indexed, item by item, which can take minutes and then fail.
    """
    if isinstance(X, Iterator):
        raise ValueError("X is an iterator, which can be read only once. Pass its chunks to partial_fit.")
    is_array = hasattr(type(X), "__array__") or hasattr(type(X), "__array_interface__") or sparse.issparse(X)
    if is_array or isinstance(X, list | tuple | memoryview) or as_frame(X) is not None:
        return
    package = type(X).__module__.partition(".")[0]
    name = type(X).__name__ if package == "builtins" else f"{package}.{type(X).__name__}"
    raise ValueError(f"X has the type {name}, which isn't a table that can be read. Pass {_ACCEPTED}.")


def read_dataset(
    raw: RawData,
    workers: Workers,
    processes: Processes,
    known_readings: Readings = NO_READINGS,
    interpret_text: bool = True,
    ignore: Any = None,
) -> Dataset:
    """Read this process's rows: all of them, or a sample if they are a stream that is too large for memory.

    ``raw.X`` may also be a ``Dataset`` that was read before. ``workers`` load the items of a torch data set. The last
    three arguments are those of ``check_dataset``.
    """
    # False is no value for the rows: it only says that subjects, or an order in time, aren't to be inferred.
    row_arguments = RowArguments(
        y=raw.y,
        sample_weight=raw.sample_weight,
        groups=None if raw.groups is False else raw.groups,
        timestamps=None if raw.timestamps is False else raw.timestamps,
    )
    request = ReadRequest(row_arguments, ignore, known_readings, interpret_text)
    with processes.together():
        rows = _open(raw.X, request, workers)
    data = _read_own_rows(rows, request, processes)

    if processes.size > 1:
        if known_readings is NO_READINGS:
            common_readings = _resolve_readings(processes.gather(dict(data.columns.readings)))
            if common_readings:  # Every process finds the same ones, so all of them read again, or none does.
                rows = rows.with_readings(common_readings) if isinstance(rows, Stream) else rows
                data = _read_own_rows(rows, replace(request, known_readings=common_readings), processes)
        data = _align_with_other_processes(data, processes)

    hints = replace(data.hints, find_subjects=raw.groups is not False, find_order=raw.timestamps is not False)
    return replace(data, hints=hints)


def _open(X: Any, request: ReadRequest, workers: Workers) -> Stream | TableInMemory:
    """Return ``X`` as a stream, or else as a table in memory."""
    if isinstance(X, Stream):
        return X
    source = source_for(X)
    if source is not None:
        return source.open_rows(X, request)
    if is_path(X):
        files = ParquetFiles(X)
        return ParquetStream(files, request.row_arguments, known_readings=request.known_readings, ignore=request.ignore)
    if isinstance(X, TorchDataset | DataLoader):
        if any(argument is not None for argument in request.row_arguments):
            raise ValueError("A data set yields its own (x, y) or (x, y, weight). Pass nothing else for its rows.")
        return TorchStream(X, workers, request.ignore)
    if not isinstance(X, Dataset):
        refuse_other_than_table(X)
    return TableInMemory(X, request.row_arguments)


def _read_own_rows(rows: Stream | TableInMemory, request: ReadRequest, processes: Processes) -> Dataset:
    """Read the rows. If all processes were given the same stream, each reads only its share of it."""
    identity = None
    with processes.together():
        if isinstance(rows, Stream) and processes.size > 1:
            identity = rows.identity()
    identities = processes.gather(identity)
    is_shared = identity is not None and all(other == identity for other in identities)

    with processes.together():
        if isinstance(rows, Stream):
            read_chunks = partial(rows.share, processes.rank, processes.size) if is_shared else rows.chunks
            data = _sample_stream(partial(_chunks_with_ignored, read_chunks, request.ignore))
            return replace(data, hints=DependenceHints(index=rows.index), was_streamed=True)
        if isinstance(rows.X, Dataset):
            data = with_ignored(rows.X, request.ignore)
        else:
            data = replace(request, row_arguments=rows.row_arguments).check(rows.X, rows.column_names)
        return replace(data, hints=DependenceHints(index=index_levels_of(rows.X)), was_streamed=False)


def _chunks_with_ignored(read_chunks: Callable[[], Iterator[Dataset]], ignore: Any) -> Iterator[Dataset]:
    """Yield a stream's chunks with ``ignore`` applied, in case the stream hasn't done that itself."""
    for chunk in read_chunks():
        yield with_ignored(chunk, ignore)


def _sample_stream(read_chunks: Callable[[], Iterator[Dataset]]) -> Dataset:
    """Read a stream once. Return all of its rows if they fit in memory, or else a sample that can read it again."""
    reservoir = Reservoir()
    for chunk in read_chunks():
        reservoir = reservoir.added(chunk)
    if not reservoir.parts:
        raise ValueError("X yielded no rows.")
    if reservoir.is_whole:
        return reservoir.sample()
    return replace(reservoir.sample(), stream=WholeStream(reservoir.n_seen, read_chunks))


def _resolve_readings(readings_by_process: list[dict[Any, Reading]]) -> Readings:
    """Return the readings that all processes are to use, or none if they already read every column's text alike.

    A process that saw too few numbers or dates in a column takes it for categories. So the first process that read it
    as values decides.
    """
    common: dict[Any, Reading] = {}
    for readings in readings_by_process:
        for name, reading in readings.items():
            if name not in common or (common[name].is_category and not reading.is_category):
                common[name] = reading

    for readings in readings_by_process:
        for name, reading in readings.items():
            is_read_from_text = common[name].convention is not None
            if is_read_from_text and reading != common[name]:
                return common
    return {}


class _RowShape(NamedTuple):
    """What each row has besides its columns."""

    target_shape: tuple[int, ...] = ()
    has_groups: bool = False
    has_times: bool = False


def _align_with_other_processes(data: Dataset, processes: Processes) -> Dataset:
    """Check that all processes hold the same columns and targets. One without rows takes the others' shapes."""
    columns = common_columns(processes.gather((data.columns, data.blank_columns())), "Process {}")
    data = replace(data, columns=columns)

    own_shape = None
    if len(data):
        own_shape = _RowShape(data.target.shape[1:], data.groups is not None, data.times is not None)
    shapes = {shape for shape in processes.gather(own_shape) if shape is not None}
    if len(shapes) > 1:
        raise ValueError("The processes differ in the number of targets, or in whether they have groups or timestamps.")
    if len(data):
        return data

    shape = shapes.pop() if shapes else _RowShape()
    return replace(
        data,
        target=data.target.reshape(0, *shape.target_shape),
        groups=data.row_numbers if shape.has_groups else None,  # an empty array of integers
        times=np.zeros(0) if shape.has_times else None,
    )
