"""Columns that explain so much of a quantity that they hide the others, and what is left without them."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._data.scaling import Fences
from gradselect._data.table import Table
from gradselect._linalg import least_squares, orthonormal_basis, product

_CANDIDATES = 8
_SAMPLE_ROWS = 1000
_ROWS_PER_TERM = 5
# A column dominates if it leaves at most this share of the variance that the better-ranked columns left.
_LEFT_OVER = 0.12
# A residual this small, as a share of the target's variance, is rounding error.
_EXACT = 1e-12
_KNOTS = (0.0, -0.3, 0.3, -0.6, 0.6)


@dataclass(frozen=True)
class Dominance:
    """An additive spline fit of the target on the dominant columns."""

    columns: np.ndarray
    fences: Fences
    n_terms: int
    coefficients: np.ndarray
    left_over: float  # the share of the target's variance that remains

    @property
    def exact(self) -> bool:
        return self.left_over <= _EXACT

    def remove_from(self, table: Table) -> Table:
        basis = _basis(table.read(self.columns), self.fences, self.n_terms)
        return replace(table, target=table.target - product(basis, self.coefficients))


def find_dominance(table: Table, order: np.ndarray, fences: Fences, n_known: int) -> Dominance | None:
    """The longest start of ``order``, beyond its first ``n_known`` columns, whose last column dominates."""
    if table.has_classes:
        return None
    sample = table.thinned(_SAMPLE_ROWS)
    budget = len(sample) // _ROWS_PER_TERM
    candidates = order[: min(n_known + _CANDIDATES, budget)]
    spread = sample.target.std(axis=0)
    if len(candidates) <= n_known or not spread.all():
        return None
    n_terms = min(budget // len(candidates), 3 + len(_KNOTS))
    roots = np.sqrt(sample.weights / sample.weights.mean())[:, None]
    centre = np.average(sample.target, axis=0, weights=sample.weights)
    basis, target = roots * _basis(sample.read(candidates), fences[candidates], n_terms), (sample.target - centre)
    target *= roots / spread

    # One factorisation gives the residual after each further column.
    directions = orthonormal_basis(basis)
    residual, count = target, 0
    variance, typical = (target**2).mean(), np.median(np.abs(target - np.median(target, axis=0)))
    for position in range(len(candidates)):
        added = directions[:, 1 + position * n_terms :][:, :n_terms]
        residual = residual - product(added, product(added.T, residual))
        new_variance, new_typical = (residual**2).mean(), np.median(np.abs(residual))
        # The typical row must gain too, or one wild row that a column happens to share would do.
        if new_variance < _LEFT_OVER * variance and new_typical**2 < 2 * _LEFT_OVER * typical**2:
            count, left_over = position + 1, float(new_variance)
        variance, typical = new_variance, new_typical
        if variance <= _EXACT:
            break
    if count <= n_known:
        return None
    coefficients = least_squares(basis[:, : 1 + count * n_terms], target) * spread
    coefficients[0] += centre
    return Dominance(candidates[:count], fences[candidates[:count]], n_terms, coefficients, left_over)


def _basis(values: np.ndarray, fences: Fences, n_terms: int) -> np.ndarray:
    """A constant, then the first terms of a cubic spline for each column. The straight line and the square run on
    beyond the fences, since a dominant column's tails would otherwise swamp the residual."""
    unfenced = np.clip((values - fences.centre) / fences.reach, -1e3, 1e3)
    fenced = np.clip(unfenced, -1, 1)
    terms = [unfenced, unfenced * unfenced, fenced * fenced * fenced][:n_terms]
    for knot in _KNOTS[: max(n_terms - 3, 0)]:
        beyond = np.maximum(fenced - knot, 0)
        terms.append(beyond * beyond * beyond)
    return np.column_stack([np.ones(len(values)), np.stack(terms, axis=2).reshape(len(values), -1)])
