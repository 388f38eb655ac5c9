"""Fences: how raw values are brought into [-1, 1] so that outliers and sentinels such as -9999 do no harm."""

from dataclasses import dataclass

import numpy as np

# A value is capped this many median deviations from the median: three standard deviations of a normal column.
REACH = 4.45


@dataclass(frozen=True)
class Fences:
    centre: np.ndarray
    reach: np.ndarray  # positive

    @classmethod
    def around(cls, sample: np.ndarray, low: np.ndarray, high: np.ndarray, reach: float = REACH) -> "Fences":
        """Fit to a sample of rows, given each column's least and greatest value over all rows.

        Values equal to the median don't count towards the median deviation, or a word count that is mostly zero
        would be capped at zero.
        """
        values = np.array(sample.T, dtype=working_dtype(sample), order="C")  # (columns, rows)
        n_rows = values.shape[1]
        values.sort(axis=1)
        centre = values[:, (n_rows - 1) // 2] / 2 + values[:, n_rows // 2] / 2
        with np.errstate(over="ignore"):
            values -= centre[:, None]
            np.abs(values, out=values).sort(axis=1)
            middle = np.minimum((np.count_nonzero(values == 0, axis=1) + n_rows) // 2, n_rows - 1)
            typical = values[np.arange(len(values)), middle].astype(np.float64)
            widest = np.minimum(np.maximum(high - centre, centre - low), np.finfo(values.dtype).max)
            fence = np.where(typical > 0, np.minimum(reach * typical, widest), widest)
        return cls(centre.astype(np.float64), np.where(fence > 0, fence, 1.0))

    def __getitem__(self, columns: np.ndarray | slice) -> "Fences":
        return Fences(self.centre[columns], self.reach[columns])

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Centre before any cast to float32, so that a small signal on a large offset survives."""
        dtype = working_dtype(values)
        with np.errstate(over="ignore"):
            fenced = np.subtract(values, self.centre.astype(dtype), dtype=dtype)
            fenced /= self.reach.astype(dtype)
        return np.clip(fenced, -1, 1, out=fenced)


def working_dtype(values: np.ndarray) -> type[np.floating]:
    """float32 where it holds the values exactly, else float64."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
