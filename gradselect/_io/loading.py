"""From whatever was passed to ``fit`` to a ``Dataset``: all rows, or a sample and a way to read the rest.

In a distributed fit every process runs ``read_dataset``, and they end with the same description of the columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset

from gradselect._dataset.dataset import Dataset, DependenceHints, WholeStream, common_columns
from gradselect._dataset.dependence_search import index_levels_of
from gradselect._dataset.reservoir import Reservoir
from gradselect._dataset.validation import RawData, check_dataset
from gradselect._dataset.values import NO_READINGS, Reading, Readings
from gradselect._io.parquet import ParquetFiles
from gradselect._io.streams import ParquetStream, RowArguments, Stream, TorchStream, is_path
from gradselect._utils.processes import Processes
from gradselect._utils.workers import Workers


def is_stream(X: Any) -> bool:
    """Tell whether ``X`` is read in chunks, as a file or a torch data set is, rather than held in memory."""
    return isinstance(X, Stream | TorchDataset | DataLoader) or is_path(X)


def read_dataset(
    raw: RawData,
    workers: Workers,
    processes: Processes,
    known_readings: Readings = NO_READINGS,
    interpret_text: bool = True,
) -> Dataset:
    """Read this process's rows: all of them, or a sample if they are a stream that is too large for memory.

    ``raw.X`` may also be a ``Dataset`` that was read before. ``workers`` load the items of a torch data set. The last
    two arguments are those of ``check_dataset``.
    """
    data = _read_own_rows(raw, workers, processes, known_readings, interpret_text)
    if processes.size == 1:
        return data

    if known_readings is NO_READINGS:
        common_readings = _resolve_readings(processes.gather(dict(data.columns.readings)))
        if common_readings:  # Every process finds the same ones, so all of them read again, or none does.
            data = _read_own_rows(raw, workers, processes, common_readings, interpret_text)
    return _align_with_other_processes(data, processes)


def _read_own_rows(
    raw: RawData, workers: Workers, processes: Processes, known_readings: Readings, interpret_text: bool
) -> Dataset:
    """Read ``raw``. If all processes were given the same stream, each reads only its share of it."""
    # False is no value for the rows: it only says that subjects, or an order in time, aren't to be inferred.
    row_arguments = RowArguments(
        y=raw.y,
        sample_weight=raw.sample_weight,
        groups=None if raw.groups is False else raw.groups,
        timestamps=None if raw.timestamps is False else raw.timestamps,
    )
    identity = None
    with processes.together():
        stream = _open_stream(raw.X, row_arguments, workers, known_readings)
        if stream is not None and processes.size > 1:
            identity = stream.identity()
    identities = processes.gather(identity)
    is_shared = identity is not None and all(other == identity for other in identities)

    with processes.together():
        if stream is not None:
            read_chunks = partial(stream.share, processes.rank, processes.size) if is_shared else stream.chunks
            data = _sample_stream(read_chunks)
        elif isinstance(raw.X, Dataset):
            data = raw.X
        else:
            data = check_dataset(raw.X, *row_arguments, known_readings=known_readings, interpret_text=interpret_text)
        index = index_levels_of(raw.X) if stream is None else stream.index

    hints = DependenceHints(find_subjects=raw.groups is not False, find_order=raw.timestamps is not False, index=index)
    return replace(data, hints=hints, was_streamed=stream is not None)


def _open_stream(X: Any, row_arguments: RowArguments, workers: Workers, known_readings: Readings) -> Stream | None:
    """Return ``X`` as a stream, or None if it is a table in memory."""
    if isinstance(X, Stream):
        return X
    if is_path(X):
        return ParquetStream(ParquetFiles(X), row_arguments, known_readings=known_readings)
    if isinstance(X, TorchDataset | DataLoader):
        if any(argument is not None for argument in row_arguments):
            raise ValueError("A data set yields its own (x, y) or (x, y, weight). Pass nothing else for its rows.")
        return TorchStream(X, workers)
    if isinstance(X, Iterator):
        raise ValueError("X is an iterator, which can be read only once. Pass its chunks to partial_fit.")
    return None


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
