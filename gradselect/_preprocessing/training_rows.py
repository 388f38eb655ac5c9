"""The rows to learn from: where their columns are, and their targets, weights and subjects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_matrix

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Dependence
from gradselect._dataset.preview import hash_values
from gradselect._dataset.source import BLOCK_VALUES, Source, SparseSource, positions, source_of, spans
from gradselect._preprocessing.target import NothingToLearn, Target
from gradselect._preprocessing.target_resolution import resolve_target
from gradselect._utils.codes import recoded
from gradselect._utils.processes import Processes

# What a method returns if it keeps the class of its rows, which may be EncodedData.
Self = TypeVar("Self", bound="TrainingRows")


@dataclass(frozen=True)
class TrainingRows:
    """One process's rows that take part in a fit, with their target settled and their copies merged.

    Folds are made of these alone. Models need ``EncodedData``, which is these rows with an encoder.
    """

    source: Source
    target_kind: Target
    rows: np.ndarray  # positions in the source, ascending
    target_values: np.ndarray  # as ``target_kind`` read it, or numbers (rows, outputs) that have taken its place
    strata: np.ndarray
    weights: np.ndarray  # positive
    dependence: Dependence
    oversampling: np.ndarray | None = None  # for each stratum, what raises its weight, if any is a rare outcome
    level_numbers: np.ndarray | None = None  # (categories, the source's rows), once the table is encoded
    stream: Callable[[], Iterator["TrainingRows"]] | None = None  # if these rows are a sample of one: all its chunks
    n_stream_rows: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_all_rows(self) -> int:
        """Also counting those of a stream that aren't in its sample."""
        return len(self) if self.stream is None else self.n_stream_rows

    def take(self: Self, positions: np.ndarray | slice, weights: np.ndarray | None = None) -> Self:
        """Return the rows at these positions, with other ``weights`` if any are given. They stand for no stream."""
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
        """With more weight on rare outcomes, so that a few hundred rows drawn by weight hold some of each."""
        if self.oversampling is None:
            return self
        return replace(self, weights=self.weights * self.oversampling[self.strata], oversampling=None)

    def merged(self, originals: np.ndarray | None) -> "TrainingRows":
        """One row for each set of copies, with their summed weight. ``originals`` has each row's first copy."""
        if originals is None:
            return self
        first, inverse = np.unique(originals, return_inverse=True)
        in_source = np.full(self.source.shape[0], -1)
        in_source[self.rows] = self.rows[originals]
        dependence = replace(self.dependence.take(first), originals=in_source)
        return replace(self.take(first), weights=np.bincount(inverse, self.weights), dependence=dependence)

    def subsample(self: Self, most: int) -> Self:
        """At most this many rows: always the same ones, and at random, since files are often sorted or periodic."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def read_columns(self, columns: np.ndarray) -> np.ndarray:
        """All rows of the given columns, which ascend."""
        return self.source.read(self.rows, columns)

    def read_column(self, column: int) -> np.ndarray:
        return self.read_columns(np.array([column]))[:, 0]


# Finding rows that were copied. A kernel would otherwise learn each row from its twin, through any columns at all.

# Equal rows are taken for copies only if chance would give fewer than e^-this equal pairs in the whole table.
_CHANCE_MARGIN = 3.0
_SAMPLE_ROWS = 1000


def find_originals(training: TrainingRows) -> np.ndarray | None:
    """For each row, the first with the same target, subject and values; ``None`` if no copies.

    In a table of a few yes/no columns, equal rows are separate observations, so they are left alone.
    """
    if len(training) < 2:
        return None
    labels = (
        np.column_stack([training.target_values, training.dependence.keys])
        if training.dependence.has_subjects
        else training.target_values
    )
    label_hashes = _hash_rows(labels.reshape(len(training), -1), np.random.default_rng(0))
    sets = _exact_copies(training, label_hashes)
    _, first, inverse = np.unique(sets, return_index=True, return_inverse=True)
    if len(first) == len(training) or _could_be_chance(training.take(np.sort(first)), len(training)):
        return None
    return first[inverse]


def _exact_copies(training: TrainingRows, labels: np.ndarray) -> np.ndarray:
    """A hash for each row that only its copies share."""
    if isinstance(training.source, SparseSource):
        return labels + _hash_sparse_rows(training.source.matrix[training.rows])
    hashes = labels.copy()
    suspects = np.arange(len(training))
    rng = np.random.default_rng(1)
    start, n_columns = 0, training.source.shape[1]
    while start < n_columns:  # most tables have no suspects left after a few columns
        _, inverse, counts = np.unique(hashes[suspects], return_inverse=True, return_counts=True)
        suspects = suspects[counts[inverse] > 1]
        if not len(suspects):
            break
        columns = np.arange(start, min(start + min(max(3 * start, 8), BLOCK_VALUES), n_columns))
        seed = rng.integers(2**63)
        for span in spans(len(suspects), BLOCK_VALUES // len(columns)):
            values = training.source.read(training.rows[suspects[span]], columns)
            hashes[suspects[span]] += _hash_rows(values, np.random.default_rng(seed))
        start += len(columns)
    return hashes


def _hash_rows(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return hash_values(values, rng.integers(2**64, size=values.shape[1], dtype=np.uint64)).sum(axis=1, dtype=np.uint64)


def _hash_sparse_rows(matrix: csr_matrix) -> np.ndarray:
    salts = np.random.default_rng(1).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    running = np.zeros(matrix.nnz + 1, dtype=np.uint64)
    np.cumsum(hash_values(matrix.data, salts[matrix.indices]), out=running[1:])
    return np.diff(running[matrix.indptr])


def _could_be_chance(distinct: TrainingRows, n_rows: int) -> bool:
    """Whether independent rows with these columns' frequencies would coincide somewhere among ``n_rows``."""
    sample = distinct.subsample(_SAMPLE_ROWS)
    needed = np.log(n_rows * n_rows / 2) + _CHANCE_MARGIN
    needed -= _surprise(sample.target_values.reshape(len(sample), -1))
    n_columns = sample.source.shape[1]
    for span in spans(n_columns, BLOCK_VALUES // len(sample)):
        if needed < 0:
            break
        needed -= _surprise(np.nan_to_num(sample.read_columns(positions(span))))
    return bool(needed >= 0)


def _surprise(values: np.ndarray) -> float:
    """Minus the log of the chance that two rows agree in all these columns."""
    n_rows = len(values)
    ordered = np.sort(values, axis=0)
    position = np.arange(1, n_rows)[:, None]
    run_start = np.maximum.accumulate(np.where(ordered[1:] != ordered[:-1], position, 0), axis=0)
    equal_pairs = (position - run_start).sum(axis=0)
    return float(-np.log((equal_pairs + 0.5) / (n_rows * (n_rows - 1) / 2 + 0.5)).sum())


# From checked rows to ``TrainingRows``, in a way that all chunks and processes agree on.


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
        return replace(chunk, weights=chunk.weights / max_weight)

    target = resolve_target(with_relative_weights(data), task, class_weight, processes, placeholders)
    subjects: dict[Any, int] = {}  # grows as chunks bring new ones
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
    """Rows of weight zero are left out."""
    values, factors = target.read(data)
    keys, weights = data.row_numbers, data.weights * factors
    if data.groups is not None:
        keys = recoded(data.groups, lambda label: subjects.setdefault(label, len(subjects)))
    kept = np.flatnonzero(weights)
    values, dependence = values[kept], Dependence(keys[kept], data.groups is not None)
    source = source_of(data.values)
    if data.columns.identifiers:
        source = _WithoutIdentifiers(source, data.columns.identifiers)
    return TrainingRows(source, target, kept, values, target.strata(values), weights[kept], dependence)


@dataclass(frozen=True)
class _WithoutIdentifiers:
    """A source in which the identifiers read as constants, so that nothing can be learned from them."""

    source: Source
    identifiers: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = self.source.read(rows, columns)
        is_identifier = np.isin(columns, self.identifiers)
        if is_identifier.any():
            values = values.copy(order="K")
            values[:, is_identifier] = 0
        return values
