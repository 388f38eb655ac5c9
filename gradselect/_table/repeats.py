"""Finding rows that were copied. A kernel would otherwise learn each row from its twin, through any columns at all."""

import numpy as np
from scipy.sparse import csr_matrix

from gradselect._dependence.preview import hash_values
from gradselect._input.source import BLOCK_VALUES, SparseSource, positions, spans
from gradselect._table.table import Table

# Equal rows are taken for copies only if chance would give fewer than e^-this equal pairs in the whole table.
_CHANCE_MARGIN = 3.0
_SAMPLE_ROWS = 1000


def find_originals(table: Table) -> np.ndarray | None:
    """For each row, the first with the same target, subject and values; ``None`` if no copies.

    In a table of a few yes/no columns, equal rows are separate observations, so they are left alone.
    """
    if len(table) < 2:
        return None
    labels = np.column_stack([table.target, table.dependence.keys]) if table.dependence.has_subjects else table.target
    label_hashes = _hash_rows(labels.reshape(len(table), -1), np.random.default_rng(0))
    sets = _exact_copies(table, label_hashes)
    _, first, inverse = np.unique(sets, return_index=True, return_inverse=True)
    if len(first) == len(table) or _could_be_chance(table.take(np.sort(first)), len(table)):
        return None
    return first[inverse]


def _exact_copies(table: Table, labels: np.ndarray) -> np.ndarray:
    """A hash for each row that only its copies share."""
    if isinstance(table.source, SparseSource):
        return labels + _hash_sparse_rows(table.source.matrix[table.rows])
    hashes = labels.copy()
    suspects = np.arange(len(table))
    rng = np.random.default_rng(1)
    start, n_columns = 0, table.source.shape[1]
    while start < n_columns:  # most tables have no suspects left after a few columns
        _, inverse, counts = np.unique(hashes[suspects], return_inverse=True, return_counts=True)
        suspects = suspects[counts[inverse] > 1]
        if not len(suspects):
            break
        columns = np.arange(start, min(start + min(max(3 * start, 8), BLOCK_VALUES), n_columns))
        seed = rng.integers(2**63)
        for span in spans(len(suspects), BLOCK_VALUES // len(columns)):
            values = table.source.read(table.rows[suspects[span]], columns)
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


def _could_be_chance(distinct: Table, n_rows: int) -> bool:
    """Whether independent rows with these columns' frequencies would coincide somewhere among ``n_rows``."""
    sample = distinct.thinned(_SAMPLE_ROWS)
    needed = np.log(n_rows * n_rows / 2) + _CHANCE_MARGIN
    needed -= _surprise(sample.target.reshape(len(sample), -1))
    n_columns = sample.source.shape[1]
    for span in spans(n_columns, BLOCK_VALUES // len(sample)):
        if needed < 0:
            break
        needed -= _surprise(np.nan_to_num(sample.read(positions(span))))
    return bool(needed >= 0)


def _surprise(values: np.ndarray) -> float:
    """Minus the log of the chance that two rows agree in all these columns."""
    n_rows = len(values)
    ordered = np.sort(values, axis=0)
    position = np.arange(1, n_rows)[:, None]
    run_start = np.maximum.accumulate(np.where(ordered[1:] != ordered[:-1], position, 0), axis=0)
    equal_pairs = (position - run_start).sum(axis=0)
    return float(-np.log((equal_pairs + 0.5) / (n_rows * (n_rows - 1) / 2 + 0.5)).sum())
