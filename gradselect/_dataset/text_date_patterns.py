"""What a column's dates show together that none shows alone: whether the day comes first, and the century."""

import numpy as np

from gradselect._dataset.text_dates import SECONDS_PER_DAY

# So many distinct days, or years, are rarely in order by chance.
_MIN_IN_ORDER = 8
# So many first days of months show monthly data, and so many days in a row show daily data.
_MIN_REGULAR = 3
# A field that takes this many values from 1 to 31 holds the days of a month.
_DAYS_SHOWING_A_MONTH = 25
# Two-digit years lie on a circle. A stretch of this many years without a date is where they end and begin, if it
# overlaps _LIKELY_ENDS.
_LONG_BREAK = 10
# Between the recent past and 2069, where the usual reading of a two-digit year turns back to 1969.
_LIKELY_ENDS = (25, 69)
# The middle of a column's years is taken to lie in the hundred years from this one.
_EARLIEST_MIDDLE = 1945
# Later chunks may bring other years. They lie in the hundred years from this one, as far as the known years allow.
_USUAL_FIRST_YEAR = 1940


def day_order(days: np.ndarray, has_times: bool) -> int | None:
    """Return which of two readings of some dates the rows show to be meant, or None.

    ``days`` is (2 readings, dates in the order of their rows), in days since 1970. A reading is meant if it alone
    gives the first days of months, with no time of day; or else days that follow each other; or else sorted rows.
    """
    n_distinct = len(np.unique(days[0]))
    steps = np.diff(days)
    is_monthly = (_days_of_month(days) == 1).all(axis=1) & (not has_times)
    # One day may be lacking: that which equals its month has one reading, and isn't among these.
    is_daily = np.ptp(days, axis=1) <= n_distinct
    is_sorted = (steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)
    for fits, min_distinct in ((is_monthly, _MIN_REGULAR), (is_daily, _MIN_REGULAR), (is_sorted, _MIN_IN_ORDER)):
        if n_distinct >= min_distinct and fits.sum() == 1:
            return int(fits.argmax())
    return None


def seem_year_first(days: np.ndarray) -> bool:
    """Tell whether dates such as 24-03-15, read with the year last, have "years" that are the days of a month.

    Their "days" then take few values, and their "years" nearly all from 01 to 31, and no others.
    """
    years = np.unique(_years_of(days) % 100)
    are_days = years[0] >= 1 and 30 <= years[-1] <= 31 and len(years) >= _DAYS_SHOWING_A_MONTH
    return bool(are_days and len(np.unique(_days_of_month(days))) < _DAYS_SHOWING_A_MONTH)


def first_year(days: np.ndarray) -> int | None:
    """Return the first of the hundred years in which dates with two-digit years lie, or None if the rows don't say.

    ``days`` has those dates in the order of their rows, in days since 1970, and in any century.
    """
    years = _years_of(days) % 100
    earliest = _after_longest_break(np.unique(years))
    if earliest is None:
        earliest = _start_of_sorted(years)
    if earliest is None:
        return None
    span = int(((years - earliest) % 100).max())
    middle = _EARLIEST_MIDDLE + (earliest + span // 2 - _EARLIEST_MIDDLE) % 100
    start = middle - span // 2
    return int(np.clip(_USUAL_FIRST_YEAR, start + span - 99, start))


def in_century(seconds: np.ndarray, first: int) -> np.ndarray:
    """Move times by whole centuries into the hundred years from ``first``. NaN stays NaN."""
    days = np.nan_to_num(seconds // SECONDS_PER_DAY).astype(np.int64)
    years = _years_of(days)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    new_years = first + (years - first) % 100
    moved = months + (12 * (new_years - years)).astype("timedelta64[M]")
    shift = moved.astype("datetime64[D]") - months.astype("datetime64[D]")
    return seconds + SECONDS_PER_DAY * shift.astype(np.int64)


def _days_of_month(days: np.ndarray) -> np.ndarray:
    dates = days.astype("datetime64[D]")
    return 1 + (dates - dates.astype("datetime64[M]")).astype(np.int64)


def _years_of(days: np.ndarray) -> np.ndarray:
    return 1970 + days.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)


def _after_longest_break(years: np.ndarray) -> int | None:
    """Of distinct years from 0 to 99, on a circle, return the one after the longest break, if that break stands out."""
    breaks = np.diff(years, append=years[0] + 100)
    last = int(breaks.argmax())
    longest = breaks[last]
    runner_up = np.delete(breaks, last).max(initial=0)
    is_at_likely_end = years[last] < _LIKELY_ENDS[1] and years[last] + longest > _LIKELY_ENDS[0]
    is_half_a_century = longest >= 50
    if longest > 2 * runner_up or is_half_a_century or (longest >= _LONG_BREAK and is_at_likely_end):
        return int(years[(last + 1) % len(years)])
    return None


def _start_of_sorted(years: np.ndarray) -> int | None:
    """Return the earliest of years from 0 to 99, if the rows run through them in order within a century."""
    if len(np.unique(years)) < _MIN_IN_ORDER:
        return None
    for forwards in (years, years[::-1]):
        if (np.diff(forwards) % 100).sum() < 100:
            return int(forwards[0])
    return None
