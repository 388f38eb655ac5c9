"""Columns that explain so much of a quantity that they hide the others, and what is left without them."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._encoding.layout import Layout
from gradselect._table.table import Table
from gradselect._targets.quantities import Quantities
from gradselect._utils.linalg import least_squares, orthonormal_basis, product
from gradselect._utils.scaling import RobustScale

_CANDIDATES, _INPUTS_PER_GATE = 8, 16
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

    n_gates: int  # they lead the ranking
    inputs: np.ndarray
    scale: RobustScale
    n_terms: np.ndarray  # for each input
    coefficients: np.ndarray
    left_over: float  # the share of the target's variance that remains

    @property
    def exact(self) -> bool:
        return self.left_over <= _EXACT

    def remove_from(self, table: Table) -> Table:
        basis = _basis(table.read(self.inputs), self.scale, self.n_terms)
        return replace(table, target=table.target - product(basis, self.coefficients))


def find_dominance(
    table: Table, order: np.ndarray, layout: Layout, scale: RobustScale, known: Dominance | None
) -> Dominance | None:
    """The longest start of ``order``, longer than the known one, whose last gate dominates.

    Of several processes, the one with the most rows decides.
    """
    if not isinstance(table.kind, Quantities):
        return None
    n_known = 0 if known is None else known.n_gates
    found = _search(table.thinned(_SAMPLE_ROWS), order[: n_known + _CANDIDATES], layout, scale)
    found = max(table.peers.gather((len(table), found)), key=lambda offer: offer[0])[1]
    return found if found is not None and found.n_gates > n_known else None


def _search(sample: Table, gates: np.ndarray, layout: Layout, scale: RobustScale) -> Dominance | None:
    # A gate brings a spline of its main input, and a straight line for each of its others.
    budget = len(sample) // _ROWS_PER_TERM
    members = [layout.of(gate) for gate in gates]
    members = [some[np.argsort(-layout.shares[some], kind="stable")][:_INPUTS_PER_GATE] for some in members]
    members = members[: np.searchsorted(np.cumsum([len(some) for some in members]), budget, side="right")]
    inputs = layout.inputs[np.concatenate([np.empty(0, dtype=np.intp), *members])]
    if not len(inputs) or not (spread := sample.target.std(axis=0)).all():
        return None
    spline = min(1 + (budget - len(inputs)) // len(members), 3 + len(_KNOTS))
    n_terms = np.concatenate([np.where(np.arange(len(some)), 1, spline) for some in members])
    input_ends = np.cumsum([len(some) for some in members])
    term_ends = 1 + np.append(0, np.cumsum(n_terms))[input_ends]

    roots = np.sqrt(sample.weights / sample.weights.mean())[:, None]
    centre = np.average(sample.target, axis=0, weights=sample.weights)
    basis, target = roots * _basis(sample.read(inputs), scale[inputs], n_terms), (sample.target - centre)
    target *= roots / spread

    # One factorisation gives the residual after each further gate.
    directions = orthonormal_basis(basis)
    residual, count = target, 0
    variance, typical = (target**2).mean(), np.median(np.abs(target - np.median(target, axis=0)))
    for position, (start, end) in enumerate(zip([1, *term_ends], term_ends, strict=False)):
        added = directions[:, start:end]
        residual = residual - product(added, product(added.T, residual))
        new_variance, new_typical = (residual**2).mean(), np.median(np.abs(residual))
        # The typical row must gain too, or one wild row that a column happens to share would do.
        if new_variance < _LEFT_OVER * variance and new_typical**2 < 2 * _LEFT_OVER * typical**2:
            count, left_over = position + 1, float(new_variance)
        variance, typical = new_variance, new_typical
        if variance <= _EXACT:
            break
    if not count:
        return None
    coefficients = least_squares(basis[:, : term_ends[count - 1]], target) * spread
    coefficients[0] += centre
    used = slice(input_ends[count - 1])
    return Dominance(count, inputs[used], scale[inputs[used]], n_terms[used], coefficients, left_over)


def _basis(values: np.ndarray, scale: RobustScale, n_terms: np.ndarray) -> np.ndarray:
    """A constant, then the first terms of a cubic spline for each input. The straight line and the square run on
    beyond the scale, since a dominant column's tails would otherwise swamp the residual."""
    uncapped = np.clip((values.astype(float) - scale.centre) / scale.reach, -1e3, 1e3)
    capped = np.clip(uncapped, -1, 1)
    terms = [uncapped, uncapped * uncapped, capped * capped * capped]
    for knot in _KNOTS:
        beyond = np.maximum(capped - knot, 0)
        terms.append(beyond * beyond * beyond)
    return np.column_stack([np.ones(len(values)), np.stack(terms, axis=2)[:, np.arange(len(terms)) < n_terms[:, None]]])
