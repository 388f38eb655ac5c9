"""Taking the pinned columns' effects out of the target, so that the others are ranked by what they add.

Pinned are the columns in ``keep``, and any that explain so much of a quantity that they would hide the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.layout import Roles
from gradselect._input.source import BLOCK_VALUES, spans
from gradselect._table.table import Table
from gradselect._targets.coders import Coder, Standardised, pooled
from gradselect._utils.linalg import product
from gradselect._utils.peers import Peers

# A residual this small, as a share of the target's variance, is rounding error.
EXACT = 1e-12
_FIT_ROWS, ROWS_PER_TERM = 20_000, 5
# A kept column is fitted level by level if it is a category, or has at most this many values; but never beyond that.
_FEW_VALUES, _MOST_LEVELS = 50, 1000
# A spline bends at these places within the cap, and turns at those multiples of the cap beyond it.
_KNOTS, _TURNS = (0.0, -0.3, 0.3, -0.6, 0.6), (1.0, 4.0, 16.0)


@dataclass(frozen=True)
class _Shape:
    """The terms that one column brings: an indicator for each level, or else its inputs, the first as a spline."""

    column: int
    levels: np.ndarray | None = None
    curved: bool = True

    def terms(self, table: Table, rows: EncodedTable) -> np.ndarray:
        if self.levels is not None:
            return table.column(self.column)[:, None] == self.levels
        expansion = rows.schema.expansion
        inputs = np.arange(*np.searchsorted(expansion.columns, [self.column, self.column + 1]))
        scale = expansion.scale[inputs]
        lines = np.nan_to_num(scale.apply(expansion.read(table, inputs).astype(np.float64), cap=1e6))
        if not self.curved or expansion.is_indicator[inputs[0]]:
            return lines
        line = lines[:, :1]
        capped, far = line.clip(-1, 1), np.maximum(np.hstack([line - _TURNS, -line - _TURNS]), 0)
        bends = np.maximum(capped - (-1.0, *_KNOTS), 0)
        return np.hstack([lines, capped * capped, bends * bends * bends, far])


@dataclass(frozen=True)
class Adjustment:
    gates: np.ndarray  # the pinned ones, in their order
    left_overs: np.ndarray  # the share of the target's variance that remains after each
    original: EncodedTable
    shapes: Sequence[_Shape] = ()
    coefficients: np.ndarray | None = None  # None if the target stays as it is
    uncapped: bool = False
    is_significant: bool = False  # whether they explain more than as many terms of noise would
    coder: Coder | None = None  # of the residual

    @property
    def left_over(self) -> float:
        return float(self.left_overs[-1]) if len(self.left_overs) else 1.0

    @property
    def is_exact(self) -> bool:
        return self.left_over <= EXACT

    def apply(self, rows: EncodedTable) -> EncodedTable:
        """The same rows, with the residual for their target."""
        return rows if self.coder is None else rows.with_targets(self.residual(rows.table), self.coder)

    def residual(self, table: Table) -> np.ndarray:
        assert self.coefficients is not None
        numbers = numbers_of(table, self.original, self.uncapped)
        for span in spans(len(table), BLOCK_VALUES // len(self.coefficients)):
            numbers[span] -= product(basis_of(table.take(span), self.original, self.shapes)[0], self.coefficients)
        return numbers


def adjust(rows: EncodedTable, gates: np.ndarray, roles: Roles, uncapped: bool, peers: Peers) -> Adjustment:
    """An additive fit of the target on these gates' columns."""
    if not len(gates):
        return Adjustment(gates, np.zeros(0), rows)
    sample, columns = rows.table.thinned(_FIT_ROWS), [np.flatnonzero(roles.gates == gate) for gate in gates]
    given = np.concatenate([np.zeros(0, dtype=np.intp), *columns[: len(roles.kept)]])
    shapes, n_rows = choose_shapes(rows, sample, np.concatenate(columns), given, peers), peers.sum(len(sample))

    products = 0
    for span in list(spans(len(sample), 1000)) or [slice(0, 0)]:
        part = sample.take(span)
        basis, ends = basis_of(part, rows, shapes)
        block = np.hstack([basis, numbers_of(part, rows, uncapped)]) * np.sqrt(part.weights)[:, None]
        products = products + product(block.T, block)
    coefficients, remaining = _solve(peers.sum(products), ends[-1])
    by_chance = (ends[-1] + 3 * np.sqrt(2 * ends[-1])) / n_rows
    left_overs = remaining[ends[np.cumsum([len(some) for some in columns]) - 1] - 1] / (remaining[0] or 1.0)
    adjustment = Adjustment(
        gates, left_overs.clip(0), rows, shapes, coefficients, uncapped, left_overs[-1] < 1 - by_chance
    )
    if adjustment.is_exact:
        return adjustment
    residual, reach = adjustment.residual(rows.table), rows.table.kind.reach
    coders = peers.gather(Standardised.of(residual, rows.table.weights, reach, equal=bool(np.isfinite(reach))))
    return replace(adjustment, coder=pooled(coders))


def choose_shapes(
    rows: EncodedTable, sample: Table, columns: np.ndarray, kept: np.ndarray, peers: Peers
) -> list[_Shape]:
    """Of the columns, the kept ones may go level by level."""
    sizes, *found = zip(*peers.gather([len(sample), *(_values(sample, column) for column in kept)]), strict=True)
    values = {column: np.unique(np.concatenate(parts)) for column, parts in zip(kept.tolist(), found, strict=True)}
    return shapes_of(columns, values, sum(sizes), rows)


def _values(sample: Table, column: int) -> np.ndarray:
    """A column's most frequent values, up to one more than may be levels."""
    values, counts = np.unique(sample.column(column), return_counts=True)
    return values[np.argsort(-counts, kind="stable")[: _MOST_LEVELS + 1]]


def shapes_of(columns: np.ndarray, values: dict[int, np.ndarray], n_rows: int, rows: EncodedTable) -> list[_Shape]:
    """Splines if there are rows enough for them. ``values`` lists those of the columns that may go level by level."""
    curved = len(columns) * (3 + len(_KNOTS)) * ROWS_PER_TERM <= n_rows
    shapes = []
    for column in columns.tolist():
        most = _MOST_LEVELS if column in rows.schema.expansion.levels else min(_FEW_VALUES, n_rows // ROWS_PER_TERM)
        by_level = column in values and len(values[column]) <= min(most, n_rows // 2)
        shapes.append(_Shape(column, values[column] if by_level else None, curved))
    return shapes


def basis_of(table: Table, rows: EncodedTable, shapes: Sequence[_Shape]) -> tuple[np.ndarray, np.ndarray]:
    """A constant, then each shape's terms; and where each shape's end."""
    blocks = [np.ones((len(table), 1)), *(shape.terms(table, rows) for shape in shapes)]
    return np.hstack(blocks), np.cumsum([block.shape[1] for block in blocks])[1:]


def numbers_of(table: Table, rows: EncodedTable, uncapped: bool) -> np.ndarray:
    return rows.coder.uncapped(table.target) if uncapped else rows.coder(table.target)


def _solve(products: np.ndarray, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """From the products of terms and targets: the coefficients, and the sum of squares left after each term."""
    norms = np.sqrt(products.diagonal()[:n_terms]) + 1e-150
    gram = torch.from_numpy(products[:n_terms, :n_terms] / norms / norms[:, None] + 1e-13 * n_terms * np.eye(n_terms))
    factor = torch.linalg.cholesky(gram)
    parts = torch.linalg.solve_triangular(
        factor, torch.from_numpy(products[:n_terms, n_terms:] / norms[:, None]), upper=False
    )
    coefficients = torch.linalg.solve_triangular(factor.T, parts, upper=True).numpy() / norms[:, None]
    return coefficients, products.diagonal()[n_terms:].sum() - parts.square().sum(dim=1).cumsum(dim=0).numpy()
