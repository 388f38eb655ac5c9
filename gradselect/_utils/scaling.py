"""Robust scaling: how raw values are brought into [-1, 1] so that outliers and sentinels such as -9999 do no harm."""

from dataclasses import dataclass

import numpy as np

from gradselect._utils.peers import ALONE, Peers

# A value is capped this many median deviations from the median: three standard deviations of a normal column.
REACH = 4.45


@dataclass(frozen=True)
class RobustScale:
    centre: np.ndarray
    reach: np.ndarray  # positive

    @classmethod
    def around(
        cls, sample: np.ndarray, low: np.ndarray, high: np.ndarray, reach: float = REACH, peers: Peers = ALONE
    ) -> "RobustScale":
        """Fit to a sample of rows, given each column's least and greatest value over all rows.

        Values equal to the median don't count towards the median deviation, or a word count that is mostly zero
        would be capped at zero. Processes average their medians, which is near enough for a cap.
        """
        dtype, n_rows = working_dtype(sample), len(sample)
        values = np.array(sample.T if n_rows else np.zeros((len(low), 1)), dtype=dtype, order="C")  # (columns, rows)
        values.sort(axis=1)
        centre = values[:, (n_rows - 1) // 2] / 2 + values[:, n_rows // 2] / 2
        centre = np.clip(_averaged(centre, np.full(len(low), n_rows), peers), low, high).astype(dtype)
        with np.errstate(over="ignore"):
            values -= centre[:, None]
            np.abs(values, out=values).sort(axis=1)
            ties = np.count_nonzero(values == 0, axis=1) if n_rows else np.zeros(len(low), dtype=np.intp)
            typical = values[np.arange(len(values)), np.minimum((ties + n_rows) // 2, n_rows - 1)]
            typical = _averaged(typical.astype(np.float64), n_rows - ties, peers)
            widest = np.minimum(np.maximum(high - centre, centre - low), np.finfo(dtype).max)
            cap = np.where(typical > 0, np.minimum(reach * typical, widest), widest)
        return cls(*peers.first(np.stack([centre, np.where(cap > 0, cap, 1.0)])))

    def __getitem__(self, columns: np.ndarray | slice) -> "RobustScale":
        return RobustScale(self.centre[columns], self.reach[columns])

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Centre before any cast to float32, so that a small signal on a large offset survives."""
        dtype = working_dtype(values)
        with np.errstate(over="ignore"):
            capped = np.subtract(values, self.centre.astype(dtype), dtype=dtype)
            capped /= self.reach.astype(dtype)
        return np.clip(capped, -1, 1, out=capped)


def _averaged(values: np.ndarray, counts: np.ndarray, peers: Peers) -> np.ndarray:
    if peers.size == 1:
        return values
    total, count = peers.sum(np.stack([values.astype(np.float64) * counts, counts]))
    return total / np.maximum(count, 1)


def pooled_bounds(low: np.ndarray, high: np.ndarray, peers: Peers) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest over all processes; zeros for a column that has no value anywhere."""
    lows, highs = zip(*peers.gather((low, high)), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    return np.where(low <= high, low, 0.0), np.where(low <= high, high, 0.0)


def working_dtype(values: np.ndarray) -> type[np.floating]:
    """float32 where it holds the values exactly, else float64."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
