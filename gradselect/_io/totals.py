"""Telling rows of totals from rows of data.

A row of totals would be a huge outlier if it were read as data, and there are two signs of one. ``TotalsByLabel`` looks
for a word such as "Total". That also finds medians, extremes, and sums that are out of date. ``TotalsByArithmetic``
looks for the sums or averages of the rows above, whatever the row is called. A last row that shows both signs is
skipped. With only one, the file is refused, so that the user decides.

Labelled rows elsewhere, such as subtotals, are skipped if together they add up to the others (``add_up_to_others``).
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset import text_numbers
from gradselect._dataset.text_cells import trimmed
from gradselect._dataset.text_parsing import Block

# One of these labels, in lower case, marks a row of totals.
_TOTAL_LABELS = ["total", "totals", "grand total", "subtotal", "sum", "average", "mean"]
# These count only next to such a row, since they may well be data.
_SUMMARY_LABELS = ["avg", "median", "min", "minimum", "max", "maximum", "count", "n", "sd", "std", "stdev", "std dev"]
# A footer is a run of last rows that each have one of these.
_FOOTER_LABELS = _TOTAL_LABELS + _SUMMARY_LABELS
# Anywhere in a table, a label that matches this may mark a total, as "Subtotal" and "North Total" do.
_LABEL_OF_SUMS = r"^(?:(?:grand |sub[- ]?)?totals?\b|sum$)|\b(?:sub)?totals?$"
# Totals may be nested this deep: by town, by region, and over all.
_MAX_LEVELS_OF_TOTALS = 3
# A total stands for at least this many rows on average. Two levels of a balanced design may have equal sums too.
_MIN_ROWS_PER_TOTAL = 1.5

# The arithmetic of this many rows at the end is tested, since a few other summaries may follow the totals.
_N_LAST_ROWS = 6
# A sample of this many columns is enough to tell.
_N_WATCHED_COLUMNS = 24
# A column says nothing unless it has this many numbers above the row: with fewer, matches come by chance.
_MIN_NUMBERS_ABOVE = 4
# The chance that a row of data would match as well must be below this, since a false alarm refuses a good file.
_MAX_CHANCE = 1e-5
# A sum that is over this many times the largest number above it is no row of data, so it needs no second match.
_OUTSIZED_RATIO = 4.0
# It must also be over this many units of its last decimal, since small whole numbers match by chance.
_MIN_OUTSIZED_UNITS = 20
# Rounding in the rows above may explain an error of at most this share of a sum.
_MAX_ROUNDING_SHARE = 1e-3
# This share of a number allows for the error of floating-point addition.
_FLOAT_TOLERANCE = 1e-9


class TotalsByLabel:
    """Finds the rows that are labelled as totals, in the cells at one place. Add each block, and then ask."""

    def __init__(self, place: int) -> None:
        self._place = place
        self._lines_of_sums: list[int] = []
        self._n_total_labels = 0  # in all rows
        self._last_rows: list[tuple[int, str]] = []  # the line and the label of each

    def add(self, block: Block) -> None:
        """Count a block's labels of totals, and remember as many last rows as a footer could have."""
        lower_case = pc.utf8_lower(trimmed(block.column(self._place)))
        labels = pc.utf8_rtrim(lower_case, ":")
        self._n_total_labels += pc.sum(pc.is_in(labels, pa.array(_TOTAL_LABELS))).as_py()
        self._lines_of_sums += block.lines[text_numbers.matches(labels, _LABEL_OF_SUMS)].tolist()

        n_kept = len(_FOOTER_LABELS)
        self._last_rows += zip(block.lines[-n_kept:], labels[-n_kept:].to_pylist(), strict=True)
        self._last_rows = self._last_rows[-n_kept:]

    def find_anywhere(self) -> list[int]:
        """Return all lines whose label speaks of a total; or none, if they all lie where a footer could."""
        last_lines = {line for line, _ in self._last_rows}
        return [] if last_lines.issuperset(self._lines_of_sums) else self._lines_of_sums

    def find(self) -> list[int]:
        """Return the lines of the footer: the last rows, as long as each has a different label of a total or summary.

        There is no footer unless it holds a total. Nor is there one if a row above is labelled as a total too, since
        the word is then a level of the column.
        """
        line_of_label: dict[str, int] = {}
        for line, label in reversed(self._last_rows):
            if label in line_of_label or label not in _FOOTER_LABELS:
                break
            line_of_label[label] = line
        n_in_footer = sum(label in _TOTAL_LABELS for label in line_of_label)
        if n_in_footer > 0 and n_in_footer == self._n_total_labels:
            return sorted(line_of_label.values())
        return []


class TotalRow(NamedTuple):
    """A row that holds the sums or the averages of those above it."""

    line: int
    kind: str  # "sums" or "averages"


class TotalsByArithmetic:
    """Finds a row near the end that holds the sums or averages of those above. Add each block, and then ask once.

    It watches a sample of the ``numeric_columns``, and always the ``target_columns`` among them, since a row of totals
    does harm only if it has a target.
    """

    def __init__(self, numeric_columns: np.ndarray, target_columns: list[int]) -> None:
        n_sampled = min(len(numeric_columns), _N_WATCHED_COLUMNS)
        sampled = numeric_columns[np.linspace(0, len(numeric_columns) - 1, n_sampled).astype(int)]
        numeric_targets = np.intersect1d(numeric_columns, target_columns)
        self._columns = np.union1d(sampled, numeric_targets).astype(np.intp)

        n_columns = len(self._columns)
        self._last_lines = np.zeros(0, dtype=int)
        self._last_values = np.zeros((0, n_columns))
        # These describe each column's numbers above the last rows.
        self._counts = np.zeros(n_columns)
        self._sums = np.zeros(n_columns)
        self._minima = np.full(n_columns, np.nan)
        self._maxima = np.full(n_columns, np.nan)

    def add(self, lines: np.ndarray, values: np.ndarray) -> None:
        """Take a block's values, of shape (rows, all columns). Hold the last rows back, and add up the others."""
        lines = np.append(self._last_lines, lines)
        values = np.vstack([self._last_values, values[:, self._columns]])
        self._accumulate(values[:-_N_LAST_ROWS])
        self._last_lines = lines[-_N_LAST_ROWS:]
        self._last_values = values[-_N_LAST_ROWS:].copy()

    def find(self) -> TotalRow | None:
        """Return the first of the last rows that holds totals, if any does."""
        for line, numbers in zip(self._last_lines.tolist(), self._last_values, strict=True):
            kind = self._kind_of_total(numbers)
            if kind is not None:
                return TotalRow(line, kind)
            self._accumulate(numbers[None])
        return None

    def _accumulate(self, values: np.ndarray) -> None:
        """Add rows to the counts, sums and extremes. Missing values are skipped."""
        self._minima = np.fmin(self._minima, np.fmin.reduce(values, initial=np.nan))
        self._maxima = np.fmax(self._maxima, np.fmax.reduce(values, initial=np.nan))
        is_known = ~np.isnan(values)
        self._counts += is_known.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums += values.sum(axis=0, where=is_known)

    def _kind_of_total(self, numbers: np.ndarray) -> str | None:
        """Return "sums" or "averages" if one row's numbers are the totals of those so far, and otherwise None.

        They are if one is an outsized sum; or if over half of them match, at least two do, and chance can't explain it.
        """
        spreads = self._maxima / 4 - self._minima / 4  # range / 4 is a rough standard deviation, and can't overflow
        is_testable = (self._counts >= _MIN_NUMBERS_ABOVE) & (spreads > 0) & ~np.isnan(numbers) & (numbers != 0)
        if not is_testable.any():
            return None
        numbers = numbers[is_testable]
        units = np.array([_last_decimal_unit(number) for number in numbers.tolist()])
        is_sum, is_mean, tolerances = _match_totals(numbers, units, self._sums[is_testable], self._counts[is_testable])

        largest_above = np.fmax(self._maxima, -self._minima)[is_testable]
        is_outsized = np.abs(numbers) > np.maximum(_OUTSIZED_RATIO * largest_above, _MIN_OUTSIZED_UNITS * units)
        if (is_sum & is_outsized).any():
            return "sums"

        matches = is_sum | is_mean
        if matches.sum() < 2 or matches.sum() <= len(numbers) / 2:
            return None
        # A number of data would match with a chance of about (the width of the window that matches) / spread.
        windows = np.where(is_sum, np.maximum(2 * tolerances, units), units)
        chances = np.minimum(windows / spreads[is_testable], 1)
        if chances[matches].prod() < _MAX_CHANCE:
            return "sums" if is_sum.any() else "averages"
        return None


def _match_totals(
    numbers: np.ndarray, units: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return masks of the numbers that are their column's sum and its mean, and how far off each sum was allowed to be.

    All arrays have an entry for each column. ``units`` are the worth of each number's last decimal.
    """
    magnitudes = np.abs(numbers)
    float_errors = _FLOAT_TOLERANCE * magnitudes
    # Each of n rounded numbers is off by up to unit / 2, so their sum is off by about sqrt(n) * unit / 2.
    tolerances = np.minimum(units * np.sqrt(counts) / 2, _MAX_ROUNDING_SHARE * magnitudes) + float_errors
    # With subtotals among them, the numbers above add up to twice the total.
    sum_errors = np.minimum(np.abs(numbers - sums), np.abs(numbers - sums / 2))
    is_sum = sum_errors <= np.maximum(tolerances, units / 2)
    is_mean = np.abs(numbers - sums / counts) <= units / 2 + float_errors
    return is_sum, is_mean, tolerances


def _last_decimal_unit(number: float) -> float:
    """Return what a number's last decimal is worth: 0.01 for 3.25, and 1 for 300."""
    decimals = np.format_float_positional(number, trim="-").partition(".")[2]
    return 10.0 ** -len(decimals)


def add_up_to_others(blocks: Iterable[tuple[np.ndarray, np.ndarray]], total_lines: Collection[int]) -> bool:
    """Tell whether the rows in these lines together hold the sums of all others, in most columns that they fill.

    Each block is its lines and its numbers (rows, columns). A grand total beside subtotals makes it twice the sums.
    """
    of_totals: np.ndarray | float = 0.0
    of_others: np.ndarray | float = 0.0
    n_others = 0
    wanted = np.array(list(total_lines))
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for lines, numbers in blocks:
            is_total = np.isin(lines, wanted)
            of_totals += np.nansum(numbers[is_total], axis=0)
            of_others += np.nansum(numbers[~is_total], axis=0)
            n_others += int((~is_total).sum())
        ratios = np.divide(of_totals, of_others)[np.not_equal(of_totals, 0)]
    if _MIN_ROWS_PER_TOTAL * len(wanted) > n_others:
        return False
    matches = np.isclose(ratios[:, None], np.arange(1, _MAX_LEVELS_OF_TOTALS + 1), rtol=_MAX_ROUNDING_SHARE)
    return bool(matches.any(axis=1).sum() > len(ratios) / 2)
