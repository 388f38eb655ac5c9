"""Robust scaling: raw values are brought into [-1, 1] around their median, so that outliers do no harm."""

from collections.abc import Sequence
from dataclasses import dataclass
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

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Centre before any cast to float32, so that a small signal on a large offset survives."""
        dtype = working_dtype(values)
        with np.errstate(over="ignore"):
            capped = np.subtract(values, self.centre.astype(dtype), dtype=dtype)
            capped /= self.reach.astype(dtype)
        return np.clip(capped, -1, 1, out=capped)


@dataclass(frozen=True)
class Spread:
    """Where some columns' values lie, in a form that merges across processes. ``scale`` follows from it."""

    n_rows: int
    centre: np.ndarray  # the median
    typical: np.ndarray  # the median deviation from it, among the values that deviate
    n_deviating: np.ndarray
    low: np.ndarray
    high: np.ndarray
    reach: float = REACH  # in typical deviations

    @classmethod
    def of(cls, sample: np.ndarray, low: np.ndarray, high: np.ndarray, reach: float = REACH) -> "Spread":
        """From a sample of rows, and each column's least and greatest value over all rows.

        Values equal to the median don't count towards the median deviation, or a word count that is mostly zero
        would be capped at zero.
        """
        dtype, n_rows = working_dtype(sample), len(sample)
        if not n_rows:
            return cls(0, (zeros := np.zeros(len(low))), zeros, zeros, low, high, reach)
        values = np.array(sample.T, dtype=dtype, order="C")  # (columns, rows)
        values.sort(axis=1)
        centre = np.clip(values[:, (n_rows - 1) // 2] / 2 + values[:, n_rows // 2] / 2, low, high).astype(dtype)
        with np.errstate(over="ignore"):
            values -= centre[:, None]
        np.abs(values, out=values).sort(axis=1)
        ties = np.count_nonzero(values == 0, axis=1)
        typical = values[np.arange(len(values)), np.minimum((ties + n_rows) // 2, n_rows - 1)]
        return cls(n_rows, centre.astype(np.float64), typical.astype(np.float64), n_rows - ties, low, high, reach)

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Spread":
        """From bounds alone."""
        return cls(0, low / 2 + high / 2, np.zeros(len(low)), np.zeros(len(low)), low, high)

    @classmethod
    def merge(cls, parts: Sequence["Spread"]) -> "Spread":
        """The medians are averaged, which is near enough for a cap. How far they lie apart adds to the deviation."""
        if len(parts) == 1:
            return parts[0]
        sizes, centres = np.array([[part.n_rows] for part in parts]), np.array([part.centre for part in parts])
        centre = (sizes / max(sizes.sum(), 1) * centres).sum(axis=0)
        counts = np.array([part.n_deviating for part in parts])
        within = (counts / np.maximum(counts.sum(axis=0), 1) * [part.typical for part in parts]).sum(axis=0)
        between = (sizes / max(sizes.sum(), 1) * np.abs(centres - centre)).sum(axis=0)
        low, high = np.min([part.low for part in parts], axis=0), np.max([part.high for part in parts], axis=0)
        return cls(int(sizes.sum()), centre, np.hypot(within, between), counts.sum(axis=0), low, high, parts[0].reach)

    @cached_property
    def scale(self) -> RobustScale:
        with np.errstate(over="ignore", invalid="ignore"):
            widest = np.minimum(np.maximum(self.high - self.centre, self.centre - self.low), np.finfo(float).max)
            reach = np.where(self.typical > 0, np.minimum(self.reach * self.typical, widest), widest)
        return RobustScale(self.centre, np.where(reach > 0, reach, 1.0))


def working_dtype(values: np.ndarray) -> type[np.floating]:
    """float32 where it holds the values exactly, else float64."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
