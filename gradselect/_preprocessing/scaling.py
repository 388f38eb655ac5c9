"""Robust scaling: raw values are brought into [-1, 1] around their median, so that outliers do no harm.

``Spread`` measures where the columns' values lie, and the ``RobustScale`` that follows from it does the scaling.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

# A value is clipped this many median deviations from the median: three standard deviations of a normal column.
REACH = 4.45


@dataclass(frozen=True)
class RobustScale:
    """Maps each column's interval ``centre ± reach`` to [-1, 1]."""

    centre: np.ndarray
    reach: np.ndarray  # positive, in the column's own units

    def __getitem__(self, columns: np.ndarray | slice) -> "RobustScale":
        return RobustScale(self.centre[columns], self.reach[columns])

    def apply(self, values: np.ndarray, cap: float = 1.0) -> np.ndarray:
        """Return ``(values − centre) / reach`` for values (rows, columns), clipped to ``[-cap, cap]``.

        The values are centred before any cast to float32, so that a small signal on a large offset survives.
        """
        dtype = working_dtype(values)
        with np.errstate(over="ignore"):
            scaled = np.subtract(values, self.centre.astype(dtype), dtype=dtype)
            scaled /= self.reach.astype(dtype)
        return np.clip(scaled, -cap, cap, out=scaled)


@dataclass(frozen=True)
class Spread:
    """Where some columns' values lie, in a form that merges across processes. Arrays have an entry for each column."""

    n_known: np.ndarray  # the number of values that aren't missing
    centre: np.ndarray  # their median
    deviation: np.ndarray  # their median distance from it, among those that differ from it
    n_deviating: np.ndarray  # the number of values that differ from the median
    low: np.ndarray  # the least value
    high: np.ndarray  # the greatest value
    reach: float = REACH  # values are clipped this many deviations from the centre

    @classmethod
    def of_sorted(cls, ordered: np.ndarray, low: np.ndarray, high: np.ndarray, reach: float = REACH) -> "Spread":
        """Measure the ``sorted_columns`` of a sample, and overwrite them. ``low`` and ``high`` hold for all rows.

        Values equal to the median don't count towards the median deviation, or a word count that is mostly zero
        would be clipped at zero.
        """
        if not ordered.shape[1]:
            return cls.of_zeros(0, low, high, reach)
        columns = np.arange(len(ordered))
        n_known = count_known(ordered)
        lower_middle = ordered[columns, (n_known - 1) // 2]
        upper_middle = ordered[columns, n_known // 2]
        centre = np.nan_to_num(lower_middle / 2 + upper_middle / 2)  # halved first, so that the sum can't overflow

        with np.errstate(over="ignore"):
            ordered -= centre[:, None]
        distances = np.abs(ordered, out=ordered)
        distances.sort(axis=1)
        n_at_centre = (distances != 0).argmax(axis=1)
        middle_of_others = np.minimum((n_at_centre + n_known) // 2, n_known - 1)
        deviation = np.nan_to_num(distances[columns, middle_of_others])
        n_deviating = np.where(deviation > 0, n_known - n_at_centre, 0)
        return cls(n_known, centre.astype(float), deviation.astype(float), n_deviating, low, high, reach)

    @classmethod
    def of_zeros(cls, n_rows: int, low: np.ndarray, high: np.ndarray, reach: float = REACH) -> "Spread":
        """Return the spread of a sample of ``n_rows`` zeros, from columns with these bounds."""
        centre, deviation, n_deviating = np.zeros((3, len(low)))
        return cls(np.full(len(low), n_rows), centre, deviation, n_deviating, low, high, reach)

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Spread":
        """Return the spread whose scale maps these bounds to -1 and 1."""
        return replace(cls.of_zeros(0, low, high), centre=low / 2 + high / 2)

    @classmethod
    def merge(cls, parts: Sequence["Spread"]) -> "Spread":
        """Merge the processes' spreads.

        The medians are averaged, which is near enough to clip by. How far they lie apart adds to the deviation, as in
        ``total² = within² + between²``.
        """
        if len(parts) == 1:
            return parts[0]
        n_known = np.array([part.n_known for part in parts])
        centres = np.array([part.centre for part in parts])
        deviations = np.array([part.deviation for part in parts])
        n_deviating = np.array([part.n_deviating for part in parts])

        shares_of_known = n_known / np.maximum(n_known.sum(axis=0), 1)
        shares_of_deviating = n_deviating / np.maximum(n_deviating.sum(axis=0), 1)
        centre = (shares_of_known * centres).sum(axis=0)
        within = (shares_of_deviating * deviations).sum(axis=0)
        between = (shares_of_known * np.abs(centres - centre)).sum(axis=0)
        return cls(
            n_known=n_known.sum(axis=0),
            centre=centre,
            deviation=np.hypot(within, between),
            n_deviating=n_deviating.sum(axis=0),
            low=np.min([part.low for part in parts], axis=0),
            high=np.max([part.high for part in parts], axis=0),
            reach=parts[0].reach,
        )

    def set_medians(self, columns: np.ndarray, measured: "Spread") -> None:
        """Copy the medians and counts of some columns from their own spread, in place. The bounds stay."""
        self.n_known[columns] = measured.n_known
        self.centre[columns] = measured.centre
        self.deviation[columns] = measured.deviation
        self.n_deviating[columns] = measured.n_deviating

    @cached_property
    def scale(self) -> RobustScale:
        """The scale that clips at ``reach`` deviations, or at the furthest value if that is nearer."""
        has_values = self.low <= self.high
        centre = np.where(has_values, np.clip(self.centre, self.low, self.high), 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            furthest = np.maximum(self.high - centre, centre - self.low)
            furthest = np.minimum(furthest, np.finfo(float).max)
            reach = np.where(self.deviation > 0, np.minimum(self.reach * self.deviation, furthest), furthest)
        return RobustScale(centre, np.where(reach > 0, reach, 1.0))


def sorted_columns(values: np.ndarray) -> np.ndarray:
    """Return values (rows, columns) as (columns, rows), with each column sorted and its missing values last."""
    ordered = np.array(values.T, dtype=working_dtype(values), order="C")
    ordered.sort(axis=1)
    return ordered


def count_known(ordered: np.ndarray) -> np.ndarray:
    """Return the number of values that aren't missing in each of some ``sorted_columns``."""
    n_known = np.full(len(ordered), ordered.shape[1])
    has_missing = np.isnan(ordered[:, -1])
    if has_missing.any():
        n_known[has_missing] = np.count_nonzero(~np.isnan(ordered[has_missing]), axis=1)
    return n_known


def working_dtype(values: np.ndarray) -> type[np.floating]:
    """Return float32 if that holds the values exactly, and else float64."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
