"""The rows to learn from: where their columns are, and their targets, weights and subjects.

``build_training_rows`` makes them from a ``Dataset``, in a way that all chunks and processes agree on. Rows that
were copied become one, since a kernel would otherwise learn each row from its copy, through any columns at all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_matrix

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Dependence
from gradselect._dataset.labels import recoded
from gradselect._dataset.source import BLOCK_VALUES, Source, SparseSource, positions, source_of, spans
from gradselect._preprocessing.target import NothingToLearn, Target
from gradselect._preprocessing.target_resolution import resolve_target
from gradselect._utils.hashing import hash_values
from gradselect._utils.processes import Processes

# What a method returns if it keeps the class of its rows, which may be EncodedData.
Self = TypeVar("Self", bound="TrainingRows")


# Equal rows are taken for copies only if chance would give fewer than e^-this (0.05) equal pairs in the whole table.
_CHANCE_MARGIN = 3.0
# That chance needs only rough frequencies of the values, so it is estimated on this many rows.
_SAMPLE_ROWS = 1000
# Rows are first compared in this many columns, since in most tables a few tell all rows apart.
FIRST_COLUMNS = 8
# Each further step compares this many times the columns that were compared so far, so that there are few steps.
_GROWTH = 3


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
    is_oversampled: bool = False  # whether ``weights`` include those factors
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
        if self.oversampling is None or self.is_oversampled:
            return self
        return replace(self, weights=self.weights * self.oversampling[self.strata], is_oversampled=True)

    @property
    def own_weights(self) -> np.ndarray:
        """The weights as the user gave them, without any oversampling."""
        if self.oversampling is None or not self.is_oversampled:
            return self.weights
        return self.weights / self.oversampling[self.strata]

    def merged(self, originals: np.ndarray | None) -> "TrainingRows":
        """Return one row for each set of copies, with their summed weight. ``originals`` has each row's first copy."""
        if originals is None:
            return self
        first_rows, copy_sets = np.unique(originals, return_inverse=True)
        originals_in_source = np.full(self.source.shape[0], -1)  # -1 for the rows that take no part
        originals_in_source[self.rows] = self.rows[originals]
        dependence = replace(self.dependence.take(first_rows), originals=originals_in_source)
        return replace(self.take(first_rows), weights=np.bincount(copy_sets, self.weights), dependence=dependence)

    def subsample(self: Self, max_rows: int) -> Self:
        """Return at most this many rows: always the same ones, but random, since files are often sorted or periodic."""
        if len(self) <= max_rows:
            return self
        chosen = np.random.default_rng(0).choice(len(self), max_rows, replace=False)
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


# Copied rows


def find_originals(training: TrainingRows) -> np.ndarray | None:
    """Return, for each row, the first row with the same target, subject and values; or None if there are no copies.

    In a table of a few yes/no columns, equal rows are separate observations, so they don't count as copies.
    """
    if len(training) < 2:
        return None
    _, first_rows, copy_sets = np.unique(_row_hashes(training), return_index=True, return_inverse=True)
    if len(first_rows) == len(training):
        return None
    if could_be_chance(training.take(np.sort(first_rows)), len(training)):
        return None
    return first_rows[copy_sets]


def hash_first_columns(training: TrainingRows, n_columns: int) -> np.ndarray:
    """Return a hash of each row's target and first so many columns, which is the same in every process."""
    if not len(training):
        return np.zeros(0, dtype=np.uint64)
    hashes = _hash_dense_rows(training.target_values.reshape(len(training), -1), seed=0)
    if isinstance(training.source, SparseSource):
        return hashes + _hash_sparse_rows(training.source.matrix[training.rows][:, :n_columns])
    for span in spans(len(training), BLOCK_VALUES // n_columns):
        hashes[span] += _hash_dense_rows(training.source.read(training.rows[span], np.arange(n_columns)), seed=1)
    return hashes


def _row_hashes(training: TrainingRows) -> np.ndarray:
    """Return a hash for each row that only its copies share."""
    labels = training.target_values
    if training.dependence.has_subjects:
        labels = np.column_stack([labels, training.dependence.keys])
    hashes = _hash_dense_rows(labels.reshape(len(training), -1), seed=0)
    if isinstance(training.source, SparseSource):
        return hashes + _hash_sparse_rows(training.source.matrix[training.rows])

    # More and more columns are added to the hashes, but only in the rows that still share theirs with another.
    suspects = np.arange(len(training))
    rng = np.random.default_rng(1)
    n_columns = training.source.shape[1]
    n_compared = 0
    while n_compared < n_columns:
        suspects = suspects[_is_repeated(hashes[suspects])]
        if not len(suspects):
            break
        width = min(max(_GROWTH * n_compared, FIRST_COLUMNS), BLOCK_VALUES)
        columns = np.arange(n_compared, min(n_compared + width, n_columns))
        seed = int(rng.integers(2**63))
        for span in spans(len(suspects), BLOCK_VALUES // len(columns)):
            values = training.source.read(training.rows[suspects[span]], columns)
            hashes[suspects[span]] += _hash_dense_rows(values, seed)
        n_compared += len(columns)
    return hashes


def _is_repeated(hashes: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[inverse] > 1


def _hash_dense_rows(values: np.ndarray, seed: int) -> np.ndarray:
    """Return the sum of the hashes of each row's values. Each column has its own salt."""
    salts = np.random.default_rng(seed).integers(2**64, size=values.shape[1], dtype=np.uint64)
    return hash_values(values, salts).sum(axis=1, dtype=np.uint64)


def _hash_sparse_rows(matrix: csr_matrix) -> np.ndarray:
    """Return the sum of the hashes of each row's stored values."""
    salts = np.random.default_rng(1).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    running_sums = np.zeros(matrix.nnz + 1, dtype=np.uint64)
    np.cumsum(hash_values(matrix.data, salts[matrix.indices]), out=running_sums[1:])
    return np.diff(running_sums[matrix.indptr])


def could_be_chance(distinct: TrainingRows, n_rows: int) -> bool:
    """Tell whether two of ``n_rows`` independent rows could well be equal, with the frequencies of these rows' values.

    The expected number of equal pairs is ``n_rows² / 2``, times the chance that two rows agree in every column.
    """
    sample = distinct.subsample(_SAMPLE_ROWS)
    log_equal_pairs = np.log(n_rows * n_rows / 2)
    log_equal_pairs += _log_chance_of_agreeing(sample.target_values.reshape(len(sample), -1))
    for span in spans(sample.source.shape[1], BLOCK_VALUES // len(sample)):
        if log_equal_pairs < -_CHANCE_MARGIN:  # more columns can only lower it
            break
        log_equal_pairs += _log_chance_of_agreeing(np.nan_to_num(sample.read_columns(positions(span))))
    return bool(log_equal_pairs >= -_CHANCE_MARGIN)


def _log_chance_of_agreeing(values: np.ndarray) -> float:
    """Return the log of the chance that two rows agree in all of values (rows, columns), were those independent."""
    n_rows = len(values)
    ordered = np.sort(values, axis=0)
    rows = np.arange(1, n_rows)[:, None]
    run_starts = np.maximum.accumulate(np.where(ordered[1:] != ordered[:-1], rows, 0), axis=0)
    n_equal_pairs = (rows - run_starts).sum(axis=0)  # each value pairs with those before it in its run
    n_pairs = n_rows * (n_rows - 1) / 2
    return float(np.log((n_equal_pairs + 0.5) / (n_pairs + 0.5)).sum())  # half a pair more keeps the log finite
