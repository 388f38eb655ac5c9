"""What the arguments say of each column: its gate, whether it is kept, and its price."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Columns


@dataclass(frozen=True)
class Roles:
    """What ``keep``, ``feature_groups`` and ``costs`` say. A gate bears the number of its first column."""

    gates: np.ndarray  # for each column; those of a feature group share one
    kept: np.ndarray  # the gates that the user keeps, in the order given
    prices: np.ndarray | None = None  # for each column, its gate's

    @property
    def positive_prices(self) -> np.ndarray:
        """The prices, of which none is quite zero, so that free gates too are told apart by their worth."""
        return np.ones(len(self.gates)) if self.prices is None else self.prices + 1e-6 * (self.prices.mean() or 1)

    def positive_prices_of(self, gates: np.ndarray) -> np.ndarray | None:
        return None if self.prices is None else self.positive_prices[gates]

    def n_columns(self, gates: np.ndarray) -> np.ndarray:
        return np.bincount(self.gates, minlength=len(self.gates))[gates]

    @property
    def n_kept_columns(self) -> int:
        return int(self.n_columns(self.kept).sum())


def find_columns(column_info: Columns, columns: Any, argument: str) -> list[int]:
    """The positions of one or several columns, each given by name or position."""
    width, found = len(column_info.categorical), []
    for column in [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else columns:
        if isinstance(column, Integral) and not isinstance(column, bool):
            if not -width <= int(column) < width:
                raise ValueError(f"{argument} names position {column}, but X has {width} columns.")
            found.append(int(column) % width)
        elif isinstance(column, str) and column in column_info.positions:
            found.append(column_info.positions[column])
        else:
            raise ValueError(f"{argument} names {column!r}, which is neither a column of X nor a position.")
    return list(dict.fromkeys(found))


def resolve_roles(column_info: Columns, keep: Any, feature_groups: Any) -> Roles:
    width = len(column_info.categorical)
    gates, grouped = np.arange(width), np.zeros(width, dtype=bool)
    groups = feature_groups.values() if isinstance(feature_groups, Mapping) else feature_groups
    for group in () if groups is None else groups:
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise ValueError(f"feature_groups must hold lists of columns, but holds {group!r}.")
        columns = np.array(find_columns(column_info, group, "feature_groups"), dtype=np.intp)
        for column in columns[grouped[columns]]:
            raise ValueError(f"feature_groups has column {column_info.label(column)} in two groups.")
        gates[columns], grouped[columns] = columns.min(initial=width), True
    kept = [] if keep is None else gates[find_columns(column_info, keep, "keep")].tolist()
    return Roles(gates, np.array(list(dict.fromkeys(kept)), dtype=np.intp))
