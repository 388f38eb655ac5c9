"""Prices: reading them, finding cheap candidates that the kernel passes over, and selecting within a budget."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._dataset.values import as_number
from gradselect._gates.ranking import Ranking
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import excess_over_chance
from gradselect._preprocessing.roles import find_columns
from gradselect._regression.elimination import gains, losses_of
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.ridge import Regression
from gradselect._regression.terms import AdditiveBasis
from gradselect._utils.processes import Processes

# So many cheap gates are sought, also as stand-ins for that many of the kernel's best, on those rows.
_BARGAINS, _IMITATED, _ROWS = 40, 12, 1000


def cheap_candidates(prescreening: Prescreening, proposal: Ranking, additive: AdditiveBasis) -> np.ndarray:
    """The gates that promise most for their price: alone, or by resembling one of the best. The kernel drops such a
    gate as soon as it has the better one, whatever that costs."""
    roles, scores, layout = additive.roles, prescreening.scores, proposal.layout
    if roles.prices is None:
        return proposal.order[:0]
    best = proposal.active[len(roles.kept) :][:_IMITATED]
    leads, owners = additive.inputs_of(best, 1)
    shares = excess_over_chance(scores.z_squared, len(layout.inputs)) / scores.n_rows
    # A gate that only acts with others shows nothing alone. The kernel's share for it stands in.
    worths = np.maximum(shares[leads], proposal.scores[[np.argmax(proposal.order == gate) for gate in owners]] / 2)
    likeness = _likeness(prescreening.sample.subsample(_ROWS // additive.processes.size), leads, additive.processes)
    promise = np.zeros(len(roles.gates))
    shares = np.maximum(shares, (worths[:, None] * likeness).max(axis=0, initial=0))
    np.maximum.at(promise, layout.gates, shares[layout.inputs])
    promise[roles.kept] = 0
    found = np.argsort(-promise / roles.positive_prices, kind="stable")[: min(_BARGAINS, np.count_nonzero(promise))]
    return additive.processes.first(found)


def _likeness(encoded: EncodedData, leads: np.ndarray, processes: Processes) -> np.ndarray:
    """(leads, inputs): squared correlations, beyond chance."""
    values = encoded.read_inputs(leads).cpu().numpy().T
    firsts, seconds = processes.sum(encoded.products(np.vstack([values, np.ones(len(encoded))])))
    n_rows, totals, squares = firsts[-1, -1], firsts[-1, :-1], seconds[-1, :-1]
    spreads = np.maximum(squares - totals**2 / n_rows, 1e-6)
    links = firsts[:-1, :-1] - np.outer(totals[leads], totals) / n_rows
    return excess_over_chance(n_rows * links**2 / np.outer(spreads[leads], spreads), links.size + 1) / n_rows


# The set of gates that explains most for a budget. Any set's error follows from the sums, so many can be tried.

# A round of swaps tries to make room for this many gates, and to do without as many; there are at most so many rounds.
_SWAPS, _ROUNDS = 4, 3
# While there is room for many gates, a step adds this share of those that are chosen.
_SHARE = 0.15


@dataclass(frozen=True)
class BudgetSearch:
    """Sets are masks of the regression's gates. A set's worth is the error that it takes off, less its charges."""

    fit: Regression
    needs: np.ndarray  # (2, gates): each one's price, and its number of columns
    limits: np.ndarray  # of the sums of both
    penalties: np.ndarray  # what a gate must take off the squared error, beyond chance, to be worth having
    given: np.ndarray
    _known: dict[bytes, np.ndarray] = field(default_factory=dict)

    def best(self) -> np.ndarray:
        """Start from the ranking, from the best gains for the price, and from the best gains; then swap."""
        ranked = self.given.copy()
        for gate in np.flatnonzero(self.penalties < np.inf):
            ranked[gate] |= self._fitting(ranked)[gate]
        starts = [self._filled(self._pruned(ranked)), self._filled(self.given), self._filled(self.given, False)]
        chosen = max(starts, key=self._worth)
        for _ in range(_ROUNDS):
            before, chosen = chosen, max([chosen, *self._swaps(chosen)], key=self._worth)
            if chosen is before:
                break
        return self._pruned(chosen)

    def _swaps(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        offers = self._gains(chosen)
        wanted = np.flatnonzero((offers > 0) & self._fitting(self.given))
        for gate in wanted[np.argsort(-offers[wanted] / np.sqrt(self._burdens[wanted]))[:_SWAPS]]:
            larger = _with(chosen, gate)
            others = np.flatnonzero(chosen & ~self.given)
            for going in others[np.argsort((self._losses(larger) / self._burdens)[others])]:
                larger[going] = (self.needs @ larger <= self.limits).all()
            yield self._filled(larger)
        others = np.flatnonzero(chosen & ~self.given)
        for gate in others[np.argsort((self._losses(chosen) / self._burdens)[others])[:_SWAPS]]:
            yield self._filled(_with(chosen, gate, False), but=gate)

    def _filled(self, chosen: np.ndarray, for_price: bool = True, but: int | None = None) -> np.ndarray:
        while (fitting := self._fitting(chosen)).any():
            offers = self._gains(chosen) / (self._burdens if for_price else 1)
            wanted = np.flatnonzero(fitting & (offers > 0) & (np.arange(len(chosen)) != but))
            if not len(wanted):
                break
            for gate in wanted[np.argsort(-offers[wanted], kind="stable")[: 1 + int(_SHARE * chosen.sum())]]:
                chosen = _with(chosen, gate, self._fitting(chosen)[gate])
        return chosen

    def _pruned(self, chosen: np.ndarray) -> np.ndarray:
        """Without the gates that the others have made needless."""
        while len(spare := np.flatnonzero(chosen & ~self.given & ((losses := self._losses(chosen)) <= 0))):
            chosen = _with(chosen, spare[np.argsort(losses[spare])[: 1 + int(_SHARE * len(spare))]], False)
        return chosen

    def _fitting(self, chosen: np.ndarray) -> np.ndarray:
        return ~chosen & (self.needs <= (self.limits - self.needs @ chosen)[:, None]).all(axis=0)

    @property
    def _burdens(self) -> np.ndarray:
        """The share of the tighter limit that each gate takes."""
        return (self.needs / np.maximum(self.limits, 1e-300)[:, None]).max(axis=0)

    def _worth(self, chosen: np.ndarray) -> float:
        part = self.fit.of_gates(chosen)
        return part.explained(self.fit.noise) - self.penalties[chosen & ~self.given].sum()

    def _gains(self, chosen: np.ndarray) -> np.ndarray:
        if (key := chosen.tobytes()) not in self._known:
            self._known[key] = gains(self.fit, chosen) - self.penalties
        return self._known[key]

    def _losses(self, chosen: np.ndarray) -> np.ndarray:
        return losses_of(self.fit.of_gates(chosen), self.fit.noise) - self.penalties


def _with(chosen: np.ndarray, gates: np.ndarray | int, value: bool = True) -> np.ndarray:
    changed = chosen.copy()
    changed[gates] = value
    return changed


# The ``costs`` argument as one price for each column. A feature group's columns each bear the group's.


def plain_costs(costs: Any) -> Any:
    """A pandas series is a mapping, whose labels must not get lost."""
    return dict(costs.items()) if hasattr(costs, "items") else costs


def read_prices(columns: Columns, gates: np.ndarray, costs: Any, feature_groups: Any) -> np.ndarray:
    """A group costs what is given under its name, or else what its dearest column does."""
    costs, width = plain_costs(costs), len(gates)
    if not isinstance(costs, Mapping):
        if len(costs) != width:
            raise ValueError(f"costs has {len(costs)} prices, but X has {width} columns to choose from.")
        costs = dict(enumerate(costs))
    groups = feature_groups if isinstance(feature_groups, Mapping) else {}
    of_columns, of_groups = np.full((2, width), np.nan)
    for name, price in costs.items():
        if name in groups:
            of_groups[gates[find_columns(columns, groups[name], "feature_groups")]] = _price(price, f"group {name!r}")
        else:
            (column,) = (
                [columns.positions[name]] if name in columns.positions else find_columns(columns, [name], "costs")
            )
            of_columns[gates[column]] = np.fmax(of_columns[gates[column]], _price(price, columns.label(column)))
    prices = np.where(np.isnan(of_groups), of_columns, of_groups)[gates]
    for column in np.flatnonzero(np.isnan(prices))[:1]:
        raise ValueError(f"costs has no price for column {columns.label(column)}. Give it one, which may be 0.")
    return prices


def _price(given: Any, owner: str) -> float:
    price = as_number(given, "costs") if isinstance(given, Real) or hasattr(given, "as_tuple") else None
    if price is None or not 0 <= price < math.inf:
        what = "a negative" if price is not None and price < 0 else "a missing or unusable"
        raise ValueError(f"costs has {what} price for {owner}: {given}. It must be a number of 0 or more.")
    return price


# Which columns a budget buys, from what a fit with prices has noted.

# Prices may add up to this much more than a budget, by rounding: 0.1 + 0.2 exceeds 0.3.
_ROUNDING = 1 + 1e-12


def cost_of(support: np.ndarray, prices: np.ndarray, ranks: np.ndarray) -> float:
    """A feature group, whose columns share a rank, is paid for once."""
    return float(prices[support][np.unique(ranks[support], return_index=True)[1]].sum())


def check_budget(budget: float, cost_of_kept: float) -> None:
    if budget * _ROUNDING < cost_of_kept:
        raise ValueError(f"budget={budget:g} is less than the {cost_of_kept:g} that the columns in keep cost.")


def fill_budget(
    support: np.ndarray, ranks: np.ndarray, offered: np.ndarray, prices: np.ndarray, budget: float, count: int
) -> np.ndarray:
    """``support`` and, best first, each of the ``offered`` columns that there is still room for."""
    room, n_left, bought = budget * _ROUNDING - cost_of(support, prices, ranks), count - support.sum(), []
    columns = np.flatnonzero(offered & ~support & (prices <= room))
    found, firsts, sizes = np.unique(ranks[columns], return_index=True, return_counts=True)
    for rank, price, size in zip(found.tolist(), prices[columns[firsts]].tolist(), sizes.tolist(), strict=True):
        if price <= room and size <= n_left:
            room, n_left = room - price, n_left - size
            bought.append(rank)
    return support | np.isin(ranks, bought)


@dataclass(frozen=True)
class BudgetRegression:
    """The regression with which a budget is spent. Each array has a value for each of its gates, best first."""

    gates: np.ndarray
    fit: Regression
    penalties: np.ndarray  # what a gate must take off the squared error to be worth having
    auto_penalty: float  # what it must take off besides, under n_features="auto"
    is_significant: np.ndarray


@dataclass(frozen=True)
class CostModel:
    """All that a fit with prices leaves behind, so that any budget can be spent without the rows."""

    prices: np.ndarray  # for each column; a feature group's columns each bear the group's
    n_useful: int  # so many of the first columns in the ranking are neither constants nor spare copies
    regression: BudgetRegression | None = None  # None if the gates' order stands

    def select_within_budget(
        self, ranks: np.ndarray, given: np.ndarray, budget: float, count: int, is_auto: bool
    ) -> np.ndarray:
        """Return a mask of at most ``count`` columns that the budget buys, with those of the mask ``given``.

        The regression picks a set, and what is left of the budget goes down the ranking. Under "auto", that goes only
        to columns that the count took in although the regression can't tell if they matter.
        """
        check_budget(budget, cost_of(given, self.prices, ranks))
        support = given
        eligible = ranks <= self.n_useful
        if is_auto:
            eligible &= ranks <= count

        regression = self.regression
        if regression is not None:
            gates = regression.gates
            penalties = regression.penalties
            if is_auto:
                penalties = penalties + regression.auto_penalty
                eligible &= ~np.isin(ranks, ranks[gates[regression.is_significant]])
            needs = np.stack([self.prices[gates], np.bincount(ranks)[ranks[gates]]])
            limits = np.array([budget * _ROUNDING, count])
            chosen = BudgetSearch(regression.fit, needs, limits, penalties, given[gates]).best()
            support = given | np.isin(ranks, ranks[gates[chosen]])

        support = fill_budget(support, ranks, eligible, self.prices, budget, count)
        if support.any():
            return support
        return fill_budget(support, ranks, ~support, self.prices, budget, 1)

    def state(self) -> dict[str, Any]:
        """Return the model as plain data. The keys are part of the file format."""
        state = {"prices": self.prices, "n_useful": self.n_useful}
        if self.regression is None:
            return state
        return state | {
            "gates": self.regression.gates,
            "regression": self.regression.fit.state(),
            "charges": self.regression.penalties,
            "charge_of_auto": self.regression.auto_penalty,
            "clear": self.regression.is_significant,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "CostModel":
        """Rebuild the model from what ``state`` gave."""
        regression = None
        if "regression" in state:
            regression = BudgetRegression(
                gates=state["gates"],
                fit=Regression.from_state(state["regression"]),
                penalties=state["charges"],
                auto_penalty=state["charge_of_auto"],
                is_significant=state["clear"],
            )
        return cls(state["prices"], state["n_useful"], regression)
