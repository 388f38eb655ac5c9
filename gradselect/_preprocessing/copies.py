"""Finding rows that were copied. A kernel would otherwise learn each row from its copy, through any columns at all."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix

from gradselect._dataset.source import BLOCK_VALUES, SparseSource, positions, spans
from gradselect._utils.hashing import hash_values

if TYPE_CHECKING:
    from gradselect._preprocessing.training_rows import TrainingRows

# Equal rows are taken for copies only if chance would give fewer than e^-this (0.05) equal pairs in the whole table.
_CHANCE_MARGIN = 3.0
# That chance needs only rough frequencies of the values, so it is estimated on this many rows.
_SAMPLE_ROWS = 1000
# Rows are first compared in this many columns, since in most tables a few tell all rows apart.
_FIRST_COLUMNS = 8
# Each further step compares this many times the columns that were compared so far, so that there are few steps.
_GROWTH = 3


def find_originals(training: "TrainingRows") -> np.ndarray | None:
    """Return, for each row, the first row with the same target, subject and values; or None if there are no copies.

    In a table of a few yes/no columns, equal rows are separate observations, so they don't count as copies.
    """
    if len(training) < 2:
        return None
    _, first_rows, copy_sets = np.unique(_row_hashes(training), return_index=True, return_inverse=True)
    if len(first_rows) == len(training):
        return None
    if _could_be_chance(training.take(np.sort(first_rows)), len(training)):
        return None
    return first_rows[copy_sets]


def _row_hashes(training: "TrainingRows") -> np.ndarray:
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
        width = min(max(_GROWTH * n_compared, _FIRST_COLUMNS), BLOCK_VALUES)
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


def _could_be_chance(distinct: "TrainingRows", n_rows: int) -> bool:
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
