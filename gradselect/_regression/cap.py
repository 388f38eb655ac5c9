"""The cap on correlation: which gates may be kept together, and the search for the best order among those.

Two gates *conflict* if a column of one is correlated with a column of the other beyond ``max_correlation``. The fit
settles on one set of gates without any conflict, and ranks those first. So the cap holds for any count or budget.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradselect._gates.settings import FitContext
from gradselect._preprocessing.correlation import RankedColumns
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.terms import slots_of

# Correlations are measured on this many rows, which gives a standard error below 0.008.
_MAX_ROWS = 16_000
# They are measured among the regression's gates and the best others, up to at least this many columns.
_MIN_COLUMNS = 500
# If more are to be kept, it is this many for each, since some will be barred.
_COLUMNS_PER_KEPT = 4
# No further gates join from this many columns on, since the time grows with their square.
_MAX_COLUMNS = 3000
# The search first settles this many gates, and then doubles their number in each round.
_FIRST_ROUND = 2
# After this many gates, it settles all the rest at once. They add too little to be worth another elimination.
_LAST_ROUND = 32


@dataclass(frozen=True)
class CorrelationCap:
    """The correlations among the best gates' columns. Any other gate counts as barred, since it wasn't examined."""

    columns: np.ndarray
    column_gates: np.ndarray  # the gate of each of those
    correlations: np.ndarray  # (columns, columns)
    gates: np.ndarray  # those that were examined
    conflicts: np.ndarray  # a mask (gates, gates)

    @classmethod
    def of(cls, encoded: EncodedData, order: np.ndarray, n_required: int, context: FitContext) -> "CorrelationCap":
        """Examine the first ``n_required`` gates of ``order``, and as many more as the count may need."""
        roles = context.roles
        processes = context.processes
        max_columns = np.clip(_COLUMNS_PER_KEPT * (roles.count or 0), _MIN_COLUMNS, _MAX_COLUMNS)
        n_affordable = int(np.searchsorted(np.cumsum(roles.n_columns(order)), max_columns, side="right"))
        gates = order[: max(n_required, n_affordable)]
        columns = np.flatnonzero(np.isin(roles.gates, gates))

        ranked = RankedColumns.of(encoded.subsample(_MAX_ROWS // processes.size), columns, processes)
        correlations = ranked.correlations(ranked)
        slots = slots_of(roles.gates[columns], gates)
        first, second = np.nonzero(correlations > roles.max_correlation)
        conflicts = np.zeros((len(gates), len(gates)), dtype=bool)
        conflicts[slots[first], slots[second]] = True

        is_kept = np.isin(gates, roles.kept)
        conflicts[np.ix_(is_kept, is_kept)] = False
        np.fill_diagonal(conflicts, False)
        return cls(columns, roles.gates[columns], correlations, gates, processes.gather(conflicts | conflicts.T)[0])

    def allowed(self, order: np.ndarray) -> np.ndarray:
        """Return a mask of the gates in ``order`` that were examined, and conflict with no allowed one before them."""
        is_allowed = np.zeros(len(order), dtype=bool)
        is_blocked = np.zeros(len(self.gates), dtype=bool)
        positions = np.flatnonzero(np.isin(order, self.gates))
        for position, slot in zip(positions, slots_of(order[positions], self.gates), strict=True):
            if not is_blocked[slot]:
                is_allowed[position] = True
                is_blocked |= self.conflicts[slot]
        return is_allowed

    def search(self, gates: np.ndarray, slots: np.ndarray, order_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return some of a regression's ``slots`` without a conflict, best first. ``gates`` has each slot's gate.

        ``order_of`` orders any of the slots. A gate often ranks low only because better ones cover it, and once those
        are barred it may be needed. So we settle the first few, bar their conflicts, and order all that is left again.
        """
        order = order_of(slots)
        n_settled = _FIRST_ROUND
        while True:
            is_allowed = self.allowed(gates[order])
            if is_allowed.all():
                return order
            is_barred = ~is_allowed
            if n_settled <= _LAST_ROUND:
                settled = gates[order[is_allowed][:n_settled]]
                is_barred = self._conflicts_between(settled, gates[order]).sum(axis=0) > 0
            if is_barred.any():
                order = order_of(np.sort(order[~is_barred]))
            n_settled *= 2

    def state(self, allowed_gates: np.ndarray, n_allowed_columns: int) -> dict[str, Any]:
        """Return what a fitted selector stores: each barred column, and the allowed one that it is closest to.

        The keys are part of the file format.
        """
        is_allowed = np.isin(self.column_gates, allowed_gates)
        between = self.correlations[np.ix_(~is_allowed, is_allowed)]
        closest = between.argmax(axis=1) if between.size else np.zeros(0, dtype=np.intp)
        return {
            "n_allowed": n_allowed_columns,
            "columns": self.columns[~is_allowed],
            "partners": self.columns[is_allowed][closest],
            "correlations": between.max(axis=1, initial=0),
        }

    def _conflicts_between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.conflicts[np.ix_(slots_of(first, self.gates), slots_of(second, self.gates))]
