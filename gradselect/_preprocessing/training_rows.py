"""The rows to learn from: where their columns are, and their targets, weights and subjects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from gradselect._dataset.dataset import Rows
from gradselect._dataset.dependence import Dependence
from gradselect._dataset.preview import hash_values
from gradselect._dataset.source import BLOCK_VALUES, Source, SparseSource, positions, source_of, spans
from gradselect._io.loading import Intake
from gradselect._preprocessing.target import NothingToLearn, Target
from gradselect._preprocessing.target_resolution import resolve_target
from gradselect._utils.codes import recoded
from gradselect._utils.processes import Peers


@dataclass(frozen=True)
class Table:
    """One process's rows."""

    source: Source
    kind: Target
    rows: np.ndarray  # positions in the source, ascending
    target: np.ndarray  # as ``kind`` read it, or numbers (rows, outputs) that have taken its place
    strata: np.ndarray
    weights: np.ndarray  # positive
    dependence: Dependence
    emphasis: np.ndarray | None = None  # for each stratum, what raises its weight, if any is a rare outcome
    level_numbers: np.ndarray | None = None  # (categories, the source's rows), once the table is encoded
    stream: Callable[[], Iterator["Table"]] | None = None  # if these rows are a sample of one: all its chunks
    n_stream_rows: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_all_rows(self) -> int:
        """Also counting those of a stream that aren't in its sample."""
        return len(self) if self.stream is None else self.n_stream_rows

    def take(self, positions: np.ndarray | slice) -> "Table":
        rows, target, strata, weights = (
            part[positions] for part in (self.rows, self.target, self.strata, self.weights)
        )
        shared = self.emphasis, self.level_numbers
        return Table(self.source, self.kind, rows, target, strata, weights, self.dependence.take(positions), *shared)

    def raised(self) -> "Table":
        """With more weight on rare outcomes, so that a few hundred rows drawn by weight hold some of each."""
        if self.emphasis is None:
            return self
        return replace(self, weights=self.weights * self.emphasis[self.strata], emphasis=None)

    def merged(self, originals: np.ndarray | None) -> "Table":
        """One row for each set of copies, with their summed weight. ``originals`` has each row's first copy."""
        if originals is None:
            return self
        first, inverse = np.unique(originals, return_inverse=True)
        in_source = np.full(self.source.shape[0], -1)
        in_source[self.rows] = self.rows[originals]
        dependence = replace(self.dependence.take(first), originals=in_source)
        return replace(self.take(first), weights=np.bincount(inverse, self.weights), dependence=dependence)

    def thinned(self, most: int) -> "Table":
        """At most this many rows: always the same ones, and at random, since files are often sorted or periodic."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def read(self, columns: np.ndarray) -> np.ndarray:
        """All rows of the given columns, which ascend."""
        return self.source.read(self.rows, columns)

    def column(self, column: int) -> np.ndarray:
        return self.read(np.array([column]))[:, 0]


# Finding rows that were copied. A kernel would otherwise learn each row from its twin, through any columns at all.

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


# From checked rows to a ``Table``, in a way that all chunks and processes agree on.


def build_table(intake: Intake, task: str, class_weight: Any, peers: Peers, placeholders: Any = "auto") -> Table:
    sizes, heaviest = zip(*peers.gather((len(intake.rows), intake.rows.weights.max(initial=0))), strict=True)
    if sum(sizes) < 2:
        raise NothingToLearn(
            f"X has {sum(sizes)} sample{'s' * (sum(sizes) != 1)}, but selection needs at least 2 rows."
        )
    if not max(heaviest):
        raise NothingToLearn("sample_weight is zero for every row. At least two rows need a non-zero weight.")

    def relative(rows: Rows) -> Rows:
        return replace(rows, weights=rows.weights / max(heaviest))

    target = resolve_target(relative(intake.rows), task, class_weight, peers, placeholders)
    subjects: dict[Any, int] = {}  # grows as chunks bring new ones
    table = tabulate(relative(intake.rows), target, subjects)

    def chunks() -> Iterator[Table]:
        return (tabulate(relative(rows), target, subjects) for rows in intake.read_again())

    if (times := intake.rows.times) is not None:
        table = replace(table, dependence=replace(table.dependence, times=times[table.rows]))
    table = table.merged(find_originals(table))
    return table if intake.chunks is None else replace(table, stream=chunks, n_stream_rows=intake.n_rows)


def tabulate(rows: Rows, target: Target, subjects: dict[Any, int]) -> Table:
    """Rows of weight zero are left out."""
    values, factors = target.read(rows)
    keys, weights = rows.numbers, rows.weights * factors
    if rows.groups is not None:
        keys = recoded(rows.groups, lambda label: subjects.setdefault(label, len(subjects)))
    kept = np.flatnonzero(weights)
    values, dependence = values[kept], Dependence(keys[kept], rows.groups is not None)
    source = source_of(rows.values)
    if rows.header.identifiers:
        source = _WithoutIdentifiers(source, rows.header.identifiers)
    return Table(source, target, kept, values, target.strata(values), weights[kept], dependence)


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
