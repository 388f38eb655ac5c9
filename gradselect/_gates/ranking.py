"""A ranking of all gates, and the scores that users see for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from sklearn.isotonic import isotonic_regression

from gradselect._gates.gates import GateLayout
from gradselect._gates.run import Record, Run
from gradselect._preprocessing.roles import Roles

# A smaller width, such as an idle gate's zero, counts as this, so that it has a logarithm.
_MIN_SCORE = 1e-15
# Logarithms of scores that differ by no more than this count as tied.
_TIE_TOLERANCE = 1e-3
# Tied scores are spread out downwards by at most this factor, so that each stays near its width.
_MAX_TIE_SPREAD = 2


@dataclass(frozen=True)
class Ranking:
    """All gates in order, and the run that proposed it. The regression may later put its own leaders first."""

    order: np.ndarray  # the gates, best first
    # The priorities at dropping, in the run's own order. They belong to the ranks, and stay if the gates are reordered.
    widths: np.ndarray
    layout: GateLayout
    run: Run
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))  # what each leader adds to those before it
    pass_records: Sequence[Record] = ()  # of the regression's full passes

    @classmethod
    def after(cls, run: Run, kept_gates: np.ndarray, layout: GateLayout) -> "Ranking":
        """Return a run's ranking: first the pinned gates, then the free ones, and last the idle ones."""
        gate_state = run.gate_state
        free, priorities = gate_state.ranking()
        # An older method's checkpoint may have pinned more gates than the user keeps.
        pinned = np.append(kept_gates, np.setdiff1d(gate_state.live[gate_state.pinned], kept_gates))
        idle = layout.idle[~np.isin(layout.idle, pinned)]
        # Only idle gates get a width of exactly 0, which ``active`` relies on.
        widths = np.concatenate([np.ones(len(pinned)), priorities.clip(1e-300), np.zeros(len(idle))])
        return cls(np.concatenate([pinned, free, idle]), widths, layout, run)

    @cached_property
    def active(self) -> np.ndarray:
        """The order without the idle gates that end it."""
        return self.order[: np.count_nonzero(self.widths)]

    @cached_property
    def scores(self) -> np.ndarray:
        """A score for each rank. They fall strictly."""
        return decreasing_scores(self.widths)

    def with_leaders(self, gates: np.ndarray, losses: np.ndarray, pass_records: Sequence[Record]) -> "Ranking":
        """Return the ranking with these gates first, and the others after them in their present order."""
        order = np.concatenate([gates, self.order[~np.isin(self.order, gates)]])
        return replace(self, order=order, losses=losses, pass_records=pass_records)

    def by_price(self, roles: Roles) -> "Ranking":
        """Return the ranking with its free gates ordered by score over price, for a fit that no regression reorders."""
        if roles.prices is None:
            return self
        ranks = slice(len(roles.kept), len(self.active))
        gates = self.order[ranks]
        best_first = np.argsort(-self.scores[ranks] / roles.positive_prices[gates], kind="stable")
        return self.with_leaders(np.append(roles.kept, gates[best_first]), self.losses, self.pass_records)


def decreasing_scores(widths: np.ndarray) -> np.ndarray:
    """Return numbers that are near these widths and fall strictly, so that sorting by them gives the ranking.

    An isotonic regression of the logarithms makes them fall, but leaves flat stretches. Each stretch keeps its height
    at its start, and then slopes down half way to the next.
    """
    logs = isotonic_regression(np.log(np.maximum(widths, _MIN_SCORE)), increasing=False)
    starts = np.flatnonzero(np.diff(logs, prepend=np.inf) < -_TIE_TOLERANCE)
    lengths = np.diff(starts, append=len(logs))
    heights = logs[starts]
    falls = np.minimum(-np.diff(heights, append=-np.inf) / 2, np.log(_MAX_TIE_SPREAD))

    stretches = np.repeat(np.arange(len(starts)), lengths)  # for each rank
    offsets = np.arange(len(logs)) - starts[stretches]
    return np.exp(heights[stretches] - falls[stretches] * offsets / lengths[stretches])
