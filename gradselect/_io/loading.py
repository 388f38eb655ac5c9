"""From whatever was passed to ``fit`` to rows in memory: all of them, or a sample and a way to read the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from gradselect._dataset.dataset import Rows, common_header
from gradselect._dataset.readings import Reading, Readings
from gradselect._dataset.reservoir import Reservoir
from gradselect._dataset.validation import AFRESH, open_rows
from gradselect._io.parquet import ParquetStream
from gradselect._io.parquet_files import ParquetFiles
from gradselect._io.streams import Stream, TorchStream, is_path
from gradselect._utils.processes import Peers
from gradselect._utils.workers import Workers


@dataclass(frozen=True)
class Intake:
    rows: Rows
    n_rows: int  # of this process, sampled or not
    chunks: Callable[[], Iterator[Rows]] | None = None  # set if the rows are a sample
    index: list[np.ndarray] = field(default_factory=list)  # of a stream that stores one

    def read_again(self) -> Iterator[Rows]:
        assert self.chunks is not None
        n_rows = 0
        for rows in self.chunks():
            n_rows += len(rows)
            yield rows
        if n_rows != self.n_rows:
            raise ValueError(
                f"X gave {self.n_rows} rows when first read, and {n_rows} when read again. "
                "Pass a stream that can be read only once to partial_fit, a chunk at a time."
            )


def is_stream(X: Any) -> bool:
    return isinstance(X, Stream | Dataset | DataLoader) or is_path(X)


def take_in(
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    workers: Workers,
    peers: Peers,
    timestamps: Any = None,
    like: Readings | None = AFRESH,
) -> Intake:
    with peers.together():
        stream = _open_stream(X, y, sample_weight, groups, timestamps, workers, like)
        identity = None if stream is None or peers.size == 1 else stream.identity()
    shared = all(other == identity is not None for other in peers.gather(identity))
    with peers.together():
        if stream is None:
            rows = X if isinstance(X, Rows) else open_rows(X, y, sample_weight, groups, timestamps, like=like)
            intake = Intake(rows, len(rows))
        else:
            intake = _sample(partial(stream.share, peers.rank, peers.size) if shared else stream.chunks)
            intake = replace(intake, index=stream.index)
    if peers.size == 1:
        return intake
    if like is AFRESH and (common := _common_readings(intake.rows, peers)):
        return take_in(X, y, sample_weight, groups, workers, peers, timestamps, common)
    return _agreed(intake, peers)


def _open_stream(
    X: Any, y: Any, sample_weight: Any, groups: Any, timestamps: Any, workers: Workers, like: Readings | None
) -> Stream | None:
    if isinstance(X, Stream):
        return X
    if is_path(X):
        return ParquetStream(
            ParquetFiles(X, by_number=like is not None), y, sample_weight, groups, timestamps, like=like
        )
    if isinstance(X, Dataset | DataLoader):
        if any(argument is not None for argument in (y, sample_weight, groups, timestamps)):
            raise ValueError("A data set yields its own (x, y) or (x, y, weight). Pass nothing else for its rows.")
        return TorchStream(X, workers)
    if isinstance(X, Iterator):
        raise ValueError("X is an iterator, which can be read only once. Pass its chunks to partial_fit.")
    return None


def _sample(chunks: Callable[[], Iterator[Rows]]) -> Intake:
    reservoir = reduce(Reservoir.added, chunks(), Reservoir())
    if not reservoir.parts:
        raise ValueError("X yielded no rows.")
    return Intake(reservoir.sample(), reservoir.n_seen, None if reservoir.is_whole else chunks)


def _common_readings(rows: Rows, peers: Peers) -> Readings:
    """If the processes read a column's text differently, how all are to: as values, if any saw enough of those."""
    everyone = peers.gather(dict(rows.header.readings or {}))
    common: dict[Any, Reading] = {}
    for name, reading in sorted(
        (pair for own in everyone for pair in own.items()), key=lambda pair: pair[1].is_category
    ):
        common.setdefault(name, reading)
    of_text = [name for name, reading in common.items() if reading.convention is not None]
    return common if any(own.get(name, common[name]) != common[name] for own in everyone for name in of_text) else {}


def _agreed(intake: Intake, peers: Peers) -> Intake:
    """Check that all processes hold the same columns and targets."""
    rows = intake.rows
    header = common_header(peers.gather((rows.header, rows.blank_columns())), "Process {}")
    shapes = peers.gather((rows.target.shape[1:], rows.groups is None, rows.times is None) if len(rows) else None)
    if len(set(shapes) - {None}) > 1:
        raise ValueError("The processes differ in the number of targets, or in whether they have groups or timestamps.")
    if not len(rows):
        shape, ungrouped, timeless = next(filter(None, shapes), ((), True, True))
        rows = replace(rows, target=rows.target.reshape(0, *shape), groups=None if ungrouped else rows.numbers)
        rows = replace(rows, times=None if timeless else np.zeros(0))
    return replace(intake, rows=replace(rows, header=header))
