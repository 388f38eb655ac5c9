"""From whatever was passed to ``fit`` to rows in memory: all of them, or a sample and a way to read the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset

from gradselect._dataset.dataset import Dataset, DependenceHints, WholeStream, common_columns
from gradselect._dataset.dependence_search import index_levels_of
from gradselect._dataset.raw import RawData
from gradselect._dataset.readings import NO_READINGS, Reading, Readings
from gradselect._dataset.reservoir import Reservoir
from gradselect._dataset.validation import check_dataset
from gradselect._io.parquet import ParquetStream
from gradselect._io.parquet_files import ParquetFiles
from gradselect._io.streams import Stream, TorchStream, is_path
from gradselect._utils.processes import Processes
from gradselect._utils.workers import Workers


def is_stream(X: Any) -> bool:
    return isinstance(X, Stream | TorchDataset | DataLoader) or is_path(X)


def read_dataset(
    raw: RawData,
    workers: Workers,
    processes: Processes,
    known_readings: Readings = NO_READINGS,
    interpret_text: bool = True,
) -> Dataset:
    """Read this process's rows: all of them, or of a large stream a sample.

    ``raw.X`` may also be a ``Dataset`` that was read before. The last two arguments are those of ``check_dataset``.
    """
    groups = None if raw.groups is False else raw.groups
    timestamps = None if raw.timestamps is False else raw.timestamps
    per_row = (raw.y, raw.sample_weight, groups, timestamps)
    with processes.together():
        stream = _open_stream(raw.X, per_row, workers, known_readings)
        identity = None if stream is None or processes.size == 1 else stream.identity()
    is_shared = all(other == identity is not None for other in processes.gather(identity))

    with processes.together():
        if stream is not None:
            data = _sample(partial(stream.share, processes.rank, processes.size) if is_shared else stream.chunks)
        elif isinstance(raw.X, Dataset):
            data = raw.X
        else:
            data = check_dataset(raw.X, *per_row, known_readings=known_readings, interpret_text=interpret_text)
        index = index_levels_of(raw.X) if stream is None else stream.index
    hints = DependenceHints(raw.groups is not False, raw.timestamps is not False, index)
    data = replace(data, hints=hints, was_streamed=stream is not None)

    if processes.size == 1:
        return data
    if known_readings is NO_READINGS and (common := _common_readings(data, processes)):
        return read_dataset(raw, workers, processes, common, interpret_text)
    return _agreed(data, processes)


def _open_stream(
    X: Any, per_row: tuple[Any, Any, Any, Any], workers: Workers, known_readings: Readings
) -> Stream | None:
    """Return ``X`` as a stream, or None for a table in memory. ``per_row`` is the target, weights, groups and times."""
    if isinstance(X, Stream):
        return X
    if is_path(X):
        return ParquetStream(ParquetFiles(X), *per_row, known_readings=known_readings)
    if isinstance(X, TorchDataset | DataLoader):
        if any(argument is not None for argument in per_row):
            raise ValueError("A data set yields its own (x, y) or (x, y, weight). Pass nothing else for its rows.")
        return TorchStream(X, workers)
    if isinstance(X, Iterator):
        raise ValueError("X is an iterator, which can be read only once. Pass its chunks to partial_fit.")
    return None


def _sample(chunks: Callable[[], Iterator[Dataset]]) -> Dataset:
    reservoir = reduce(Reservoir.added, chunks(), Reservoir())
    if not reservoir.parts:
        raise ValueError("X yielded no rows.")
    if reservoir.is_whole:
        return reservoir.sample()
    return replace(reservoir.sample(), stream=WholeStream(reservoir.n_seen, chunks))


def _common_readings(data: Dataset, processes: Processes) -> Readings:
    """If the processes read a column's text differently, how all are to: as values, if any saw enough of those."""
    everyone = processes.gather(dict(data.columns.readings))
    common: dict[Any, Reading] = {}
    for name, reading in sorted(
        (pair for own in everyone for pair in own.items()), key=lambda pair: pair[1].is_category
    ):
        common.setdefault(name, reading)
    of_text = [name for name, reading in common.items() if reading.convention is not None]
    return common if any(own.get(name, common[name]) != common[name] for own in everyone for name in of_text) else {}


def _agreed(data: Dataset, processes: Processes) -> Dataset:
    """Check that all processes hold the same columns and targets. One without rows takes the others' shapes."""
    columns = common_columns(processes.gather((data.columns, data.blank_columns())), "Process {}")
    own_shape = (data.target.shape[1:], data.groups is None, data.times is None) if len(data) else None
    shapes = processes.gather(own_shape)
    if len(set(shapes) - {None}) > 1:
        raise ValueError("The processes differ in the number of targets, or in whether they have groups or timestamps.")
    if not len(data):
        target_shape, lacks_groups, lacks_times = next(filter(None, shapes), ((), True, True))
        data = replace(
            data,
            target=data.target.reshape(0, *target_shape),
            groups=None if lacks_groups else data.row_numbers,
            times=None if lacks_times else np.zeros(0),
        )
    return replace(data, columns=columns)
