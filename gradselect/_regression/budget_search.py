"""The search for the set of gates that explains most within a budget.

This is a knapsack problem in which the items' values depend on each other, so we search greedily and then try swaps.
Any set's squared error follows from the regression's sums, so many sets can be tried without reading a row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gradselect._regression.elimination import gains_of_adding, losses_of_dropping
from gradselect._regression.ridge import Regression

# A round tries to make room for this many gates, and to do without as many. Each try is a greedy search of its own.
_SWAPS_PER_ROUND = 4
# There are at most this many rounds, which bounds the time.
_MAX_ROUNDS = 3
# A greedy step adds or drops one gate and this share of the set, so that large sets take few steps.
_STEP_SHARE = 0.15


@dataclass(frozen=True)
class BudgetSearch:
    """One search. A set is a mask of the regression's slots, and its value is what it explains, less its penalties."""

    fit: Regression  # with its slots in the order of the ranking
    usage: np.ndarray  # (2, slots): each gate's price, and its number of columns
    limits: np.ndarray  # (2,): the budget, and the most columns
    penalties: np.ndarray  # how much a gate must lower the squared error to be worth having; infinite to bar it
    given: np.ndarray  # the set that the user keeps
    _cached_gains: dict[bytes, np.ndarray] = field(default_factory=dict)

    def best(self) -> np.ndarray:
        """Return the best set that is found.

        We start from the best of three greedy sets: by the ranking, by gain for the price, and by gain alone. Then we
        take the best swap, for as long as there is one that helps.
        """
        starts = [
            self._filled(self._pruned(self._by_ranking())),
            self._filled(self.given),
            self._filled(self.given, per_price=False),
        ]
        chosen = max(starts, key=self._value)
        for _ in range(_MAX_ROUNDS):
            best = max([chosen, *self._swaps_in(chosen), *self._swaps_out(chosen)], key=self._value)
            if best is chosen:
                break
            chosen = best
        return self._pruned(chosen)

    def _by_ranking(self) -> np.ndarray:
        """Return the set that goes down the ranking, and takes each gate that there is still room for."""
        chosen = self.given.copy()
        for slot in np.flatnonzero(self.penalties < np.inf):
            if self._affordable(chosen)[slot]:
                chosen[slot] = True
        return chosen

    def _swaps_in(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        """Yield sets that take in one promising gate, and drop the least useful ones for their price until it fits."""
        gains = self._gains(chosen)
        wanted = np.flatnonzero((gains > 0) & self._affordable(self.given))
        # The root is a compromise between the gain and the gain for the price.
        best_first = wanted[np.argsort(-gains[wanted] / np.sqrt(self._limit_shares[wanted]))]
        droppable = np.flatnonzero(chosen & ~self.given)
        for slot in best_first[:_SWAPS_PER_ROUND]:
            swapped = _changed(chosen, slot, True)
            for dropped in self._least_useful_first(droppable, swapped):
                if (self.usage @ swapped <= self.limits).all():
                    break
                swapped[dropped] = False
            yield self._filled(swapped)

    def _swaps_out(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        """Yield sets that do without one of the least useful gates for their price, and spend that on others."""
        droppable = np.flatnonzero(chosen & ~self.given)
        for slot in self._least_useful_first(droppable, chosen)[:_SWAPS_PER_ROUND]:
            yield self._filled(_changed(chosen, slot, False), barred=slot)

    def _least_useful_first(self, slots: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Sort some slots of a set by what dropping each would lose, for its price."""
        return slots[np.argsort((self._losses(chosen) / self._limit_shares)[slots])]

    def _filled(self, chosen: np.ndarray, per_price: bool = True, barred: int | None = None) -> np.ndarray:
        """Return the set after adding the gates that gain most, while any fits and gains. ``barred`` is never added."""
        while self._affordable(chosen).any():
            priorities = self._gains(chosen)
            if per_price:
                priorities = priorities / self._limit_shares
            is_wanted = self._affordable(chosen) & (priorities > 0)
            if barred is not None:
                is_wanted[barred] = False
            if not is_wanted.any():
                break

            wanted = np.flatnonzero(is_wanted)
            best_first = wanted[np.argsort(-priorities[wanted], kind="stable")]
            for slot in best_first[: 1 + int(_STEP_SHARE * chosen.sum())]:
                if self._affordable(chosen)[slot]:
                    chosen = _changed(chosen, slot, True)
        return chosen

    def _pruned(self, chosen: np.ndarray) -> np.ndarray:
        """Return the set without the gates that the others have made needless."""
        while True:
            losses = self._losses(chosen)
            needless = np.flatnonzero(chosen & ~self.given & (losses <= 0))
            if not len(needless):
                return chosen
            worst_first = needless[np.argsort(losses[needless])]
            chosen = _changed(chosen, worst_first[: 1 + int(_STEP_SHARE * len(needless))], False)

    def _affordable(self, chosen: np.ndarray) -> np.ndarray:
        """Return a mask of the gates that could each be added to the set within both limits."""
        room = self.limits - self.usage @ chosen
        return ~chosen & (self.usage <= room[:, None]).all(axis=0)

    @cached_property
    def _limit_shares(self) -> np.ndarray:
        """Each gate's share of the limit that it takes more of. This is the price that gains are divided by."""
        return (self.usage / np.maximum(self.limits, 1e-300)[:, None]).max(axis=0)

    def _value(self, chosen: np.ndarray) -> float:
        """Return how much the set lowers the squared error in excess of chance, less its gates' penalties."""
        return self.fit.of_gates(chosen).explained(self.fit.noise) - self.penalties[chosen & ~self.given].sum()

    def _gains(self, chosen: np.ndarray) -> np.ndarray:
        """Return how much adding each gate would raise the set's value."""
        key = chosen.tobytes()
        if key not in self._cached_gains:
            self._cached_gains[key] = gains_of_adding(self.fit, chosen) - self.penalties
        return self._cached_gains[key]

    def _losses(self, chosen: np.ndarray) -> np.ndarray:
        """Return how much dropping each gate would lower the set's value."""
        return losses_of_dropping(self.fit.of_gates(chosen), self.fit.noise) - self.penalties


def _changed(chosen: np.ndarray, slots: np.ndarray | int, is_chosen: bool) -> np.ndarray:
    """Return a copy of a set, with these slots added or dropped."""
    changed = chosen.copy()
    changed[slots] = is_chosen
    return changed
