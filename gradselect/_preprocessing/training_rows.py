"""The rows to learn from: where their columns are, and their targets, weights and subjects.

``build_training_rows`` makes them from a ``Dataset``, in a way that all chunks and processes agree on.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Dependence
from gradselect._dataset.labels import recoded
from gradselect._dataset.source import Source, source_of
from gradselect._preprocessing.copies import find_originals
from gradselect._preprocessing.target import NothingToLearn, Target
from gradselect._preprocessing.target_resolution import resolve_target
from gradselect._utils.processes import Processes

# What a method returns if it keeps the class of its rows, which may be EncodedData.
Self = TypeVar("Self", bound="TrainingRows")


@dataclass(frozen=True)
class TrainingRows:
    """One process's rows that take part in a fit, with their target settled and their copies merged.

    Folds are made of these alone. Models need ``EncodedData``, which is these rows with an encoder.
    """

    source: Source  # all the user's rows, including those that take no part
    target_kind: Target
    rows: np.ndarray  # positions in the source, ascending
    target_values: np.ndarray  # as ``target_kind`` read it, or numbers (rows, outputs) that have taken its place
    strata: np.ndarray  # a whole number for each row, such as its class, which folds and batches hold evenly
    weights: np.ndarray  # positive
    dependence: Dependence  # the rows' subjects, times and copies
    oversampling: np.ndarray | None = None  # for each stratum, the factor of its weight, if any is a rare outcome
    level_numbers: np.ndarray | None = None  # (categories, the source's rows), once the table is encoded
    stream: Callable[[], Iterator["TrainingRows"]] | None = None  # if the rows are a stream's sample, reads its chunks
    n_stream_rows: int = 0  # the number of rows in all those chunks

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_all_rows(self) -> int:
        """The number of rows, including those of a stream that aren't in its sample."""
        return len(self) if self.stream is None else self.n_stream_rows

    def take(self: Self, positions: np.ndarray | slice, weights: np.ndarray | None = None) -> Self:
        """Return the rows at these positions, with other ``weights`` if any are given. They have no ``stream``."""
        return replace(
            self,
            rows=self.rows[positions],
            target_values=self.target_values[positions],
            strata=self.strata[positions],
            weights=self.weights[positions] if weights is None else weights,
            dependence=self.dependence.take(positions),
            stream=None,
            n_stream_rows=0,
        )

    def oversampled(self: Self) -> Self:
        """Return the rows with more weight on rare outcomes, so that a batch drawn by weight holds some of each."""
        if self.oversampling is None:
            return self
        return replace(self, weights=self.weights * self.oversampling[self.strata], oversampling=None)

    def merged(self, originals: np.ndarray | None) -> "TrainingRows":
        """Return one row for each set of copies, with their summed weight. ``originals`` has each row's first copy."""
        if originals is None:
            return self
        first_rows, copy_sets = np.unique(originals, return_inverse=True)
        originals_in_source = np.full(self.source.shape[0], -1)  # -1 for the rows that take no part
        originals_in_source[self.rows] = self.rows[originals]
        dependence = replace(self.dependence.take(first_rows), originals=originals_in_source)
        return replace(self.take(first_rows), weights=np.bincount(copy_sets, self.weights), dependence=dependence)

    def subsample(self: Self, most: int) -> Self:
        """Return at most this many rows: always the same ones, but random, since files are often sorted or periodic."""
        if len(self) <= most:
            return self
        chosen = np.random.default_rng(0).choice(len(self), most, replace=False)
        return self.take(np.sort(chosen))

    def read_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns) of these columns, which ascend."""
        return self.source.read(self.rows, columns)

    def read_column(self, column: int) -> np.ndarray:
        """Return the values (rows,) of one column."""
        return self.read_columns(np.array([column]))[:, 0]


def build_training_rows(
    data: Dataset, task: str, class_weight: Any, processes: Processes, placeholders: Any = "auto"
) -> TrainingRows:
    """Settle what the target is, leave out the rows without a target or a weight, and merge the copies."""
    sizes, max_weights = zip(*processes.gather((len(data), data.weights.max(initial=0))), strict=True)
    n_rows = sum(sizes)
    max_weight = max(max_weights)
    if n_rows < 2:
        noun = "sample" if n_rows == 1 else "samples"
        raise NothingToLearn(f"X has {n_rows} {noun}, but selection needs at least 2 rows.")
    if not max_weight:
        raise NothingToLearn("sample_weight is zero for every row. At least two rows need a non-zero weight.")

    def with_relative_weights(chunk: Dataset) -> Dataset:
        """Divide by the greatest weight, so that the weights' unit doesn't matter."""
        return replace(chunk, weights=chunk.weights / max_weight)

    target = resolve_target(with_relative_weights(data), task, class_weight, processes, placeholders)
    subjects: dict[Any, int] = {}  # each subject's number; it grows as chunks bring new subjects
    training = to_training_rows(with_relative_weights(data), target, subjects)
    if data.times is not None:
        training = replace(training, dependence=replace(training.dependence, times=data.times[training.rows]))
    training = training.merged(find_originals(training))

    stream = data.stream
    if stream is None:
        return training

    def chunks() -> Iterator[TrainingRows]:
        return (to_training_rows(with_relative_weights(chunk), target, subjects) for chunk in stream.read_again())

    return replace(training, stream=chunks, n_stream_rows=stream.n_rows)


def to_training_rows(data: Dataset, target: Target, subjects: dict[Any, int]) -> TrainingRows:
    """Read the target of these rows, and leave out those without a target or a weight.

    ``subjects`` numbers the labels of ``data.groups``. New labels are added to it, so that all chunks agree.
    """
    values, weight_factors = target.read(data)
    weights = data.weights * weight_factors
    rows = np.flatnonzero(weights)
    values = values[rows]

    if data.groups is None:
        keys = data.row_numbers
    else:
        keys = recoded(data.groups, lambda label: subjects.setdefault(label, len(subjects)))
    source = source_of(data.values)
    if data.columns.identifiers:
        source = _WithoutIdentifiers(source, data.columns.identifiers)
    return TrainingRows(
        source=source,
        target_kind=target,
        rows=rows,
        target_values=values,
        strata=target.strata(values),
        weights=weights[rows],
        dependence=Dependence(keys[rows], data.groups is not None),
    )


@dataclass(frozen=True)
class _WithoutIdentifiers:
    """A source in which the identifiers read as constants, so that nothing can be learned from them."""

    source: Source
    identifiers: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns), with zeros in the columns of identifiers."""
        values = self.source.read(rows, columns)
        is_identifier = np.isin(columns, self.identifiers)
        if is_identifier.any():
            values = values.copy(order="K")
            values[:, is_identifier] = 0
        return values
