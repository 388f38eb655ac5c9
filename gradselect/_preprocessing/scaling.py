"""Robust scaling: raw values are brought into [-1, 1] around their median, so that outliers do no harm."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

# A value is capped this many median deviations from the median: three standard deviations of a normal column.
REACH = 4.45


@dataclass(frozen=True)
class RobustScale:
    centre: np.ndarray
    reach: np.ndarray  # positive

    def __getitem__(self, columns: np.ndarray | slice) -> "RobustScale":
        return RobustScale(self.centre[columns], self.reach[columns])

    def apply(self, values: np.ndarray, cap: float = 1.0) -> np.ndarray:
        """Centre before any cast to float32, so that a small signal on a large offset survives."""
        dtype = working_dtype(values)
        with np.errstate(over="ignore"):
            capped = np.subtract(values, self.centre.astype(dtype), dtype=dtype)
            capped /= self.reach.astype(dtype)
        return np.clip(capped, -cap, cap, out=capped)


@dataclass(frozen=True)
class Spread:
    """Where some columns' values lie, in a form that merges across processes. ``scale`` follows from it."""

    n_known: np.ndarray  # the values that aren't missing
    centre: np.ndarray  # the median
    typical: np.ndarray  # the median deviation from it, among the values that deviate
    n_deviating: np.ndarray
    low: np.ndarray
    high: np.ndarray
    reach: float = REACH  # in typical deviations

    @classmethod
    def of_sorted(cls, ordered: np.ndarray, low: np.ndarray, high: np.ndarray, reach: float = REACH) -> "Spread":
        """From ``sorted_columns`` of a sample, which it writes to, and each column's bounds over all rows.

        Values equal to the median don't count towards the median deviation, or a word count that is mostly zero
        would be capped at zero.
        """
        if not ordered.shape[1]:
            return cls.of_zeros(0, low, high, reach)
        every, known = np.arange(len(ordered)), np.full(len(ordered), ordered.shape[1])
        if (gappy := np.isnan(ordered[:, -1])).any():
            known[gappy] = np.count_nonzero(~np.isnan(ordered[gappy]), axis=1)
        centre = np.nan_to_num(ordered[every, (known - 1) // 2] / 2 + ordered[every, known // 2] / 2)
        with np.errstate(over="ignore"):
            ordered -= centre[:, None]
        np.abs(ordered, out=ordered).sort(axis=1)
        ties = (ordered != 0).argmax(axis=1)
        typical = np.nan_to_num(ordered[every, np.minimum((ties + known) // 2, known - 1)])
        return cls(known, centre.astype(float), typical.astype(float), (known - ties) * (typical > 0), low, high, reach)

    @classmethod
    def of_zeros(cls, n_rows: int, low: np.ndarray, high: np.ndarray, reach: float = REACH) -> "Spread":
        centre, typical, n_deviating = np.zeros((3, len(low)))
        return cls(np.full(len(low), n_rows), centre, typical, n_deviating, low, high, reach)

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Spread":
        """From bounds alone."""
        return replace(cls.of_zeros(0, low, high), centre=low / 2 + high / 2)

    @classmethod
    def merge(cls, parts: Sequence["Spread"]) -> "Spread":
        """The medians are averaged, which is near enough for a cap. How far they lie apart adds to the deviation."""
        if len(parts) == 1:
            return parts[0]
        known, centres, typical, deviating, low, high = (
            np.array([getattr(part, one.name) for part in parts]) for one in fields(cls)[:-1]
        )
        shares = known / np.maximum(known.sum(axis=0), 1)
        centre = (shares * centres).sum(axis=0)
        within = (deviating / np.maximum(deviating.sum(axis=0), 1) * typical).sum(axis=0)
        typical = np.hypot(within, (shares * np.abs(centres - centre)).sum(axis=0))
        return cls(known.sum(0), centre, typical, deviating.sum(0), low.min(axis=0), high.max(axis=0), parts[0].reach)

    @cached_property
    def scale(self) -> RobustScale:
        centre = np.where(self.low <= self.high, np.clip(self.centre, self.low, self.high), 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            widest = np.minimum(np.maximum(self.high - centre, centre - self.low), np.finfo(float).max)
            reach = np.where(self.typical > 0, np.minimum(self.reach * self.typical, widest), widest)
        return RobustScale(centre, np.where(reach > 0, reach, 1.0))


def sorted_columns(values: np.ndarray) -> np.ndarray:
    """(columns, rows), with missing values last."""
    ordered = np.array(values.T, dtype=working_dtype(values), order="C")
    ordered.sort(axis=1)
    return ordered


def working_dtype(values: np.ndarray) -> type[np.floating]:
    """float32 where it holds the values exactly, else float64."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
