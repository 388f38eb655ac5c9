"""What the selector's arguments say of each column: its gate, whether it is kept, ignored or in use, and its price."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Columns, as_column_list, find_columns

# This share of the mean price is added to every price, so that a gain can be divided by the price of a free gate.
_PRICE_FLOOR = 1e-6


@dataclass(frozen=True)
class Roles:
    """What the arguments say of the columns. A gate is numbered by its first column."""

    gates: np.ndarray  # for each column, its gate; the columns of a feature group share one
    kept: np.ndarray  # the gates that the user keeps, in the order given
    prices: np.ndarray | None = None  # for each column, the price of its gate
    count: int | None = None  # the number of columns to keep, unless the fit is to choose it
    max_correlation: float | None = None
    current_columns: tuple[int, ...] | None = None  # those that are in use, if the user named any
    absent: tuple[str, ...] = ()  # the names of columns in use that have left the table
    ignored: tuple[int, ...] = ()  # the columns in ``ignore``, each of which is a gate of its own

    @property
    def is_review(self) -> bool:
        """Whether the user named the columns that are in use."""
        return self.current_columns is not None

    @cached_property
    def current(self) -> np.ndarray:
        """The gates that are in use, ascending."""
        return np.unique(self.gates[list(self.current_columns or ())])

    def with_current(self, column_info: Columns, current: Any) -> "Roles":
        """Return the roles with the selector's ``current``, in which a name needn't be a column's any more."""
        if current is None:
            return self
        wanted = as_column_list(current)
        absent = []
        if column_info.names is not None:
            names = [name for name in wanted if isinstance(name, str)]
            absent = [str(name) for name in names if name not in column_info.positions_by_text]
        columns = find_columns(column_info, [column for column in wanted if column not in absent], "current")
        return replace(self, current_columns=tuple(columns), absent=tuple(dict.fromkeys(absent)))

    @property
    def positive_prices(self) -> np.ndarray:
        """Each column's price, raised a little so that free gates too are ranked by their gain. Without prices, 1."""
        if self.prices is None:
            return np.ones(len(self.gates))
        return self.prices + _PRICE_FLOOR * (self.prices.mean() or 1)

    def positive_prices_of(self, gates: np.ndarray) -> np.ndarray | None:
        """Return the ``positive_prices`` of these gates, or None if the user gave no prices."""
        return None if self.prices is None else self.positive_prices[gates]

    def n_columns(self, gates: np.ndarray) -> np.ndarray:
        """Return the number of columns behind each of these gates."""
        return np.bincount(self.gates, minlength=len(self.gates))[gates]

    @property
    def n_kept_columns(self) -> int:
        """The number of columns that are kept, including the rest of their feature groups."""
        return int(self.n_columns(self.kept).sum())


def resolve_roles(column_info: Columns, keep: Any, feature_groups: Any) -> Roles:
    """Check the selector's ``keep`` and ``feature_groups`` against the columns, and return the roles without prices."""
    gates = _gates_of_columns(column_info, feature_groups)
    kept_columns = [] if keep is None else find_columns(column_info, keep, "keep")
    in_both = set(kept_columns) & set(column_info.ignored)
    if in_both:
        raise ValueError(f"Column {column_info.label(min(in_both))} is in both keep and ignore. Take it out of one.")
    kept = _without_repeats(gates[kept_columns].tolist())
    return Roles(gates, np.array(kept, dtype=np.intp), ignored=column_info.ignored)


def with_ignored_for_free(column_info: Columns, costs: Any) -> Any:
    """Return the selector's ``costs``, a mapping or a list, with a price of 0 for each ignored column."""
    ignored = set(column_info.ignored)
    if not ignored:
        return costs
    if not isinstance(costs, Mapping):
        return [0 if column in ignored else price for column, price in enumerate(costs)]
    keys = column_info.names or range(len(column_info.categorical))
    return {**costs, **{keys[column]: 0 for column in ignored}}


def _gates_of_columns(column_info: Columns, feature_groups: Any) -> np.ndarray:
    """Return each column's gate: the first column of its feature group, or else the column itself.

    An ignored column leaves its feature group, so that it isn't kept along with the others.
    """
    n_columns = len(column_info.categorical)
    gates = np.arange(n_columns)
    if feature_groups is None:
        return gates
    if isinstance(feature_groups, Mapping):
        feature_groups = feature_groups.values()

    is_grouped = np.zeros(n_columns, dtype=bool)
    for group in feature_groups:
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise ValueError(f"feature_groups must hold lists of columns, but holds {group!r}.")
        columns = np.array(find_columns(column_info, group, "feature_groups"), dtype=np.intp)
        columns = np.setdiff1d(columns, column_info.ignored).astype(np.intp)
        repeated = columns[is_grouped[columns]]
        if len(repeated):
            raise ValueError(f"feature_groups has column {column_info.label(repeated[0])} in two groups.")
        if len(columns):
            gates[columns] = columns.min()
            is_grouped[columns] = True
    return gates


def _without_repeats(numbers: list[int]) -> list[int]:
    return list(dict.fromkeys(numbers))
