"""Columns that have prices: what a fit keeps in order to spend a budget, and how the prices are read.

``read_prices`` turns the ``costs`` argument into one price for each column. ``cheap_candidates`` brings cheap columns
into the regression, which the gates' training would pass over. The fit leaves a ``CostModel``, which selects within any
budget: first by the search in ``budget_search``, and then by ``fill_budget``.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Columns, find_columns
from gradselect._dataset.values import as_number
from gradselect._gates.ranking import Ranking
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.budget_search import BudgetSearch
from gradselect._regression.elimination import worth_beside
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.ridge import Regression
from gradselect._regression.terms import AdditiveBasis, slots_of
from gradselect._utils.processes import Processes
from gradselect._utils.significance import excess_over_chance

# Prices may add up to this many times a budget, because of rounding: 0.1 + 0.2 exceeds 0.3.
_BUDGET_TOLERANCE = 1 + 1e-12
# At most this many cheap gates join the candidates, which leaves most of the pilot's terms to the best gates.
_MAX_CHEAP_CANDIDATES = 40
# Cheap substitutes are sought for this many of the best gates in training.
_N_SUBSTITUTED = 12
# Correlations with those gates are measured on this many rows. Only strong ones matter, and they show on few.
_CORRELATION_ROWS = 1000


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
            n_columns = np.bincount(ranks)[ranks[gates]]  # a feature group's columns share a rank
            usage = np.stack([self.prices[gates], n_columns])
            limits = np.array([budget * _BUDGET_TOLERANCE, count])
            chosen = BudgetSearch(regression.fit, usage, limits, penalties, given[gates]).best()
            support = given | np.isin(ranks, ranks[gates[chosen]])

        support = fill_budget(support, ranks, eligible, self.prices, budget, count)
        if support.any():
            return support
        # A selection is never empty, as long as the budget buys any one column.
        return fill_budget(support, ranks, ~support, self.prices, budget, 1)

    def worths(self, ranks: np.ndarray, support: np.ndarray) -> np.ndarray | None:
        """Return the share of the variance that each column adds to the other kept ones, or NaN if that isn't known.

        Without a regression, return None.
        """
        if self.regression is None:
            return None
        gates = self.regression.gates
        by_rank = np.full(len(ranks) + 1, np.nan)  # a feature group's columns share a rank
        by_rank[ranks[gates]] = worth_beside(self.regression.fit, support[gates])
        return by_rank[ranks]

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


def cost_of(support: np.ndarray, prices: np.ndarray, ranks: np.ndarray) -> float:
    """Return what the columns in a mask cost. A feature group, whose columns share a rank, is paid for once."""
    _, one_per_gate = np.unique(ranks[support], return_index=True)
    return float(prices[support][one_per_gate].sum())


def check_budget(budget: float, cost_of_kept: float) -> None:
    """Raise a ValueError if the budget doesn't cover the columns in ``keep``."""
    if budget * _BUDGET_TOLERANCE < cost_of_kept:
        raise ValueError(f"budget={budget:g} is less than the {cost_of_kept:g} that the columns in keep cost.")


def fill_budget(
    support: np.ndarray, ranks: np.ndarray, eligible: np.ndarray, prices: np.ndarray, budget: float, count: int
) -> np.ndarray:
    """Return the mask ``support``, with each ``eligible`` column added that there is still room for, best first.

    There is room within ``budget``, and for ``count`` columns in all. A feature group is taken whole or not at all.
    """
    money_left = budget * _BUDGET_TOLERANCE - cost_of(support, prices, ranks)
    n_columns_left = count - support.sum()
    columns = np.flatnonzero(eligible & ~support & (prices <= money_left))
    gate_ranks, one_per_gate, sizes = np.unique(ranks[columns], return_index=True, return_counts=True)
    gate_prices = prices[columns[one_per_gate]]

    bought = []
    for rank, price, size in zip(gate_ranks.tolist(), gate_prices.tolist(), sizes.tolist(), strict=True):
        if price <= money_left and size <= n_columns_left:
            money_left -= price
            n_columns_left -= size
            bought.append(rank)
    return support | np.isin(ranks, bought)


def cheap_candidates(prescreening: Prescreening, ranking: Ranking, additive: AdditiveBasis) -> np.ndarray:
    """Return the gates that promise most for their price, best first, or none if there are no prices.

    Training drops a substitute as soon as it has the better column, whatever that costs. So we estimate what each gate
    could explain: either alone, or by its correlation with one of the best gates in ``ranking``.
    """
    roles = additive.roles
    if roles.prices is None:
        return ranking.order[:0]
    layout = ranking.layout
    processes = additive.processes

    # Alone, an input explains about z² / n of the target's variance.
    alone = excess_over_chance(prescreening.scores.z_squared, len(layout.inputs)) / prescreening.scores.n_rows

    # As a substitute, it explains its squared correlation with a better input, times what that one explains. A gate
    # that only acts with others shows nothing alone, so half its score in training counts if that is more.
    best_inputs, best_gates = additive.best_inputs(ranking.active[len(roles.kept) :][:_N_SUBSTITUTED], 1)
    by_best = np.maximum(alone[best_inputs], ranking.scores[slots_of(best_gates, ranking.order)] / 2)
    sample = prescreening.sample.subsample(_CORRELATION_ROWS // processes.size)
    as_substitute = (by_best[:, None] * _squared_correlations(sample, best_inputs, processes)).max(axis=0, initial=0)

    # A gate promises as much as its best input does.
    promise = np.zeros(len(roles.gates))
    np.maximum.at(promise, layout.gates, np.maximum(alone, as_substitute)[layout.inputs])
    promise[roles.kept] = 0
    best_first = np.argsort(-promise / roles.positive_prices, kind="stable")
    return processes.first(best_first[: min(_MAX_CHEAP_CANDIDATES, np.count_nonzero(promise))])


def _squared_correlations(sample: EncodedData, inputs: np.ndarray, processes: Processes) -> np.ndarray:
    """Return the squared correlations (these inputs, all inputs), in excess of what chance would give."""
    values = sample.read_inputs(inputs).cpu().numpy().T
    # These are the sums of each given row times each input, and times its square. The last of both kinds is all ones.
    products, products_with_squares = processes.sum(sample.products(np.vstack([values, np.ones(len(sample))])))
    n_rows = products[-1, -1]
    totals = products[-1, :-1]
    centred_squares = np.maximum(products_with_squares[-1, :-1] - totals**2 / n_rows, 1e-6)
    centred_products = products[:-1, :-1] - np.outer(totals[inputs], totals) / n_rows
    z_squared = n_rows * centred_products**2 / np.outer(centred_squares[inputs], centred_squares)  # n r²
    return excess_over_chance(z_squared, z_squared.size + 1) / n_rows


def plain_costs(costs: Any) -> Any:
    """Return the ``costs`` argument as a dict if it has labels, as a pandas series does, and else as it is."""
    return dict(costs.items()) if hasattr(costs, "items") else costs


def read_prices(column_info: Columns, column_gates: np.ndarray, costs: Any, feature_groups: Any) -> np.ndarray:
    """Return the price of each column's gate, from the arguments ``costs`` and ``feature_groups``.

    A feature group costs what is given under its name, or else what its dearest column does.
    """
    costs = plain_costs(costs)
    n_columns = len(column_gates)
    if not isinstance(costs, Mapping):
        if len(costs) != n_columns:
            raise ValueError(f"costs has {len(costs)} prices, but X has {n_columns} columns to choose from.")
        costs = dict(zip(column_info.names or range(n_columns), costs, strict=True))
    named_groups = feature_groups if isinstance(feature_groups, Mapping) else {}

    # Both arrays are indexed by gate, and hold NaN where no price is given.
    group_prices = np.full(n_columns, np.nan)
    dearest_prices = np.full(n_columns, np.nan)
    for name, price in costs.items():
        if name in named_groups:
            members = find_columns(column_info, named_groups[name], "feature_groups")
            group_prices[column_gates[members]] = _checked_price(price, f"group {name!r}")
        else:
            column = _column_named(column_info, name)
            gate = column_gates[column]
            dearest_prices[gate] = np.fmax(dearest_prices[gate], _checked_price(price, column_info.label(column)))

    prices = np.where(np.isnan(group_prices), dearest_prices, group_prices)[column_gates]
    if np.isnan(prices).any():
        label = column_info.label(int(np.argmax(np.isnan(prices))))
        raise ValueError(f"costs has no price for column {label}. Give it one, which may be 0.")
    return prices


def _column_named(column_info: Columns, key: Any) -> int:
    """Return the column that a key of ``costs`` stands for. A column's name goes before a position."""
    if key in column_info.positions:
        return column_info.positions[key]
    return find_columns(column_info, [key], "costs")[0]


def _checked_price(given: Any, label: str) -> float:
    """Return a price as a float, or raise a ValueError that names the column or group by its ``label``."""
    is_number = isinstance(given, Real) or hasattr(given, "as_tuple")  # the latter is a Decimal
    price = as_number(given, "costs") if is_number else None
    if price is None or not 0 <= price < math.inf:
        what = "a negative" if price is not None and price < 0 else "a missing or unusable"
        raise ValueError(f"costs has {what} price for {label}: {given}. It must be a number of 0 or more.")
    return price
