"""Rows of sums or averages at the foot of a table, told by their arithmetic, whatever they are called."""

from typing import NamedTuple

import numpy as np

# So many of the last rows are looked at.
_LAST_ROWS = 6
# A column says nothing unless it has this many numbers above the row.
_LEAST_ABOVE = 4
# Half of a row's numbers must fit, and the chance of that in a row of data must be below this.
_MOST_CHANCE = 1e-5
# A sum that is this many times the greatest number above needs no other to fit.
_OUTSIZED = 4.0
# A sample of this many columns is enough to tell.
_MOST_COLUMNS = 24


class Total(NamedTuple):
    """A row of totals."""

    line: int
    kind: str  # "sums" or "averages"


class Totals:
    """Is shown each block of a file's numbers in turn, and then asked once."""

    def __init__(self, columns: np.ndarray, targets: list[int]) -> None:
        """Of the columns of numbers it takes some, and the targets, since only a row that has one is learned from."""
        some = columns[np.linspace(0, len(columns) - 1, min(len(columns), _MOST_COLUMNS)).astype(int)]
        self._columns = np.union1d(some, np.intersect1d(columns, targets)).astype(np.intp)
        width = len(self._columns)
        self._last_lines = np.zeros(0, dtype=int)
        self._last_rows = np.zeros((0, width))
        self._counts = np.zeros(width)
        self._sums = np.zeros(width)
        self._low = np.full(width, np.nan)
        self._high = np.full(width, np.nan)

    def add(self, lines: np.ndarray, values: np.ndarray) -> None:
        """Hold the last rows back, and sum the others."""
        lines = np.append(self._last_lines, lines)
        values = np.vstack([self._last_rows, values[:, self._columns]])
        self._sum(values[:-_LAST_ROWS])
        self._last_lines = lines[-_LAST_ROWS:]
        self._last_rows = values[-_LAST_ROWS:].copy()

    def find(self) -> Total | None:
        """Return the first of the last rows that holds totals."""
        for line, row in zip(self._last_lines.tolist(), self._last_rows, strict=True):
            kind = self._kind_of(row)
            if kind is not None:
                return Total(line, kind)
            self._sum(row[None])
        return None

    def _sum(self, values: np.ndarray) -> None:
        self._low = np.fmin(self._low, np.fmin.reduce(values, initial=np.nan))
        self._high = np.fmax(self._high, np.fmax.reduce(values, initial=np.nan))
        known = ~np.isnan(values)
        self._counts += known.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums += values.sum(axis=0, where=known)

    def _kind_of(self, row: np.ndarray) -> str | None:
        spreads = self._high / 4 - self._low / 4
        telling = (self._counts >= _LEAST_ABOVE) & (spreads > 0) & ~np.isnan(row) & (row != 0)
        if not telling.any():
            return None
        row = row[telling]
        counts = self._counts[telling]
        sums = self._sums[telling]
        sizes = np.abs(row)
        steps = np.array([_last_place(number) for number in row.tolist()])

        # Rounded numbers add up to a little more or less than their rounded sum.
        slack = np.minimum(steps * np.sqrt(counts) / 2, 1e-3 * sizes) + 1e-9 * sizes
        # With subtotals among them, the numbers above add up to twice the total.
        is_sum = np.minimum(np.abs(row - sums), np.abs(row - sums / 2)) <= np.maximum(slack, steps / 2)
        is_mean = np.abs(row - sums / counts) <= steps / 2 + 1e-9 * sizes
        greatest = np.fmax(self._high, -self._low)[telling]
        is_outsized = is_sum & (sizes > _OUTSIZED * greatest) & (sizes > 20 * steps)

        fits = is_sum | is_mean
        chances = np.minimum(np.maximum(2 * slack * is_sum, steps) / spreads[telling], 1)
        most_fit = 2 * fits.sum() > len(row) and fits.sum() > 1
        if is_outsized.any() or (most_fit and chances[fits].prod() < _MOST_CHANCE):
            return "sums" if is_sum.any() else "averages"
        return None


def _last_place(number: float) -> float:
    """Return what one step of a number's last decimal is worth."""
    return 10.0 ** -len(np.format_float_positional(number, trim="-").partition(".")[2])
