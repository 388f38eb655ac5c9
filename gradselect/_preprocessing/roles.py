"""Which gate each input lies behind. A gate bears the number of its first column."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Header
from gradselect._preprocessing.encoder import Schema, beyond_chance


@dataclass(frozen=True)
class Roles:
    gates: np.ndarray  # for each column; those of a feature group share one
    kept: np.ndarray  # the gates that the user keeps, in the order given
    prices: np.ndarray | None = None  # for each column, its gate's

    @property
    def divisors(self) -> np.ndarray:
        """The prices, of which none is quite zero, so that free gates too are told apart by their worth."""
        return np.ones(len(self.gates)) if self.prices is None else self.prices + 1e-6 * (self.prices.mean() or 1)

    def divisors_of(self, gates: np.ndarray) -> np.ndarray | None:
        return None if self.prices is None else self.divisors[gates]

    def n_columns(self, gates: np.ndarray) -> np.ndarray:
        return np.bincount(self.gates, minlength=len(self.gates))[gates]

    @property
    def n_kept_columns(self) -> int:
        return int(self.n_columns(self.kept).sum())


def find_columns(header: Header, columns: Any, argument: str) -> list[int]:
    """The positions of one or several columns, each given by name or position."""
    width, found = len(header.categorical), []
    for column in [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else columns:
        if isinstance(column, Integral) and not isinstance(column, bool):
            if not -width <= int(column) < width:
                raise ValueError(f"{argument} names position {column}, but X has {width} columns.")
            found.append(int(column) % width)
        elif isinstance(column, str) and column in header.positions:
            found.append(header.positions[column])
        else:
            raise ValueError(f"{argument} names {column!r}, which is neither a column of X nor a position.")
    return list(dict.fromkeys(found))


def resolve_roles(header: Header, keep: Any, feature_groups: Any) -> Roles:
    width = len(header.categorical)
    gates, grouped = np.arange(width), np.zeros(width, dtype=bool)
    groups = feature_groups.values() if isinstance(feature_groups, Mapping) else feature_groups
    for group in () if groups is None else groups:
        if isinstance(group, str) or not isinstance(group, Iterable):
            raise ValueError(f"feature_groups must hold lists of columns, but holds {group!r}.")
        columns = np.array(find_columns(header, group, "feature_groups"), dtype=np.intp)
        for column in columns[grouped[columns]]:
            raise ValueError(f"feature_groups has column {header.label(column)} in two groups.")
        gates[columns], grouped[columns] = columns.min(initial=width), True
    kept = [] if keep is None else gates[find_columns(header, keep, "keep")].tolist()
    return Roles(gates, np.array(list(dict.fromkeys(kept)), dtype=np.intp))


@dataclass(frozen=True)
class Layout:
    """The inputs that train: neither constants nor spare copies."""

    inputs: np.ndarray  # ascending
    gates: np.ndarray  # for each of them
    shares: np.ndarray  # of its gate; a gate's add up to 1, so that many levels neither help nor harm
    idle: np.ndarray  # the gates without such an input: spare copies, then constants

    def of(self, gates: np.ndarray) -> np.ndarray:
        """Positions in ``inputs`` of those behind the given gates."""
        return np.flatnonzero(np.isin(self.gates, gates))


def lay_out(roles: Roles, schema: Schema, evidence: np.ndarray) -> Layout:
    """``evidence`` is each input's squared z-score. Beyond chance, it earns a larger share of its gate."""
    expansion = schema.expansion
    gates, varies, width = roles.gates[expansion.columns], schema.variance > 0, len(roles.gates)
    # Of a set of copies one input trains: a kept one if there is any, else the cheapest, else the first.
    chosen = np.arange(len(gates))
    preferred = np.flatnonzero(np.bincount(schema.copy_of)[schema.copy_of] > 1)
    preferred = preferred[np.argsort((roles.divisors[gates] * ~np.isin(gates, roles.kept))[preferred], kind="stable")]
    chosen[schema.copy_of[preferred[::-1]]] = preferred[::-1]
    inputs = np.flatnonzero(varies & (chosen[schema.copy_of] == np.arange(len(gates))))

    owners = gates[inputs]
    sizes = np.bincount(owners, minlength=width)
    evidence = beyond_chance(evidence[inputs], sizes[owners])
    rarity = np.where(expansion.is_indicator[inputs], np.maximum(schema.kurtosis[inputs], 1), 1)
    shares = (1 / rarity + evidence) / np.bincount(owners, 1 / rarity + evidence, width)[owners]
    idle = np.flatnonzero((roles.gates == np.arange(width)) & (sizes == 0))
    constant = np.bincount(gates, varies, width)[idle] == 0
    return Layout(inputs, owners, shares, idle[np.argsort(constant, kind="stable")])
