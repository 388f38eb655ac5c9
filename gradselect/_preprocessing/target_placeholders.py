"""Numbers in a target that stand for a missing one, such as -200 among temperatures.

A placeholder lies at an end of the values, apart from the others, and looks like a code. True extremes repeat too, but
a cap or a top code has values right beside it, and zero or a round amount of money doesn't look like a code.

``find_placeholders`` tries the few outermost values at each end as the *codes*, and compares them with the *rest*. The
distance between the two is measured in *ranges* of the rest, or in widths of its *tail* on that side. The user can
overrule all this with ``target_placeholders``, which ``read_placeholders`` checks.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.labels import codes_by_appearance, label_key
from gradselect._dataset.per_row import plain_labels
from gradselect._dataset.text_cells import MISSING

# Each process tells the others of about this many different values, which keeps its summary small.
_MAX_VALUES = 1000
# Among them are this many at each end, since codes and their neighbours lie there.
_VALUES_AT_AN_END = 20
# Surveys use up to this many codes side by side, such as -9, -8 and -7.
_MAX_CODES = 5
# The codes at one end fill at least this many rows, since fewer could be outliers.
_MIN_ROWS = 3
# They leave at least this share of the rows to true values.
_MIN_TRUE_SHARE = 0.02
# With no more different values than this, a target may hold classes, whose numbers can lie anywhere.
_FEW_VALUES = 10
# Beyond this many ranges, any negative number with few decimals is a code.
_FAR = 3.0
# Beyond this many ranges, a large code such as 999 is one even in a single row or among classes.
_VERY_FAR = 10.0
# A code is large from this size up, which takes in 997.
_LARGE_CODE = 900.0
# The tail is this share of the different values. A code of nines lies more than the tail's width beyond it.
_TAIL_SHARE = 0.1
# A positive code also lies this many ranges away.
_BEYOND_THE_GREATEST = 0.5
# From this size up, it may be the top code of a skewed amount, which is a true value that stands for all above.
_MIN_TOP_CODE = 10_000
# Such a number is a placeholder only if it lies this many ranges away.
_BEYOND_A_TOP_CODE = 2.0
# Under this size, chance often gives a number the digits of a code.
_MIN_LONG_CODE = 100
# So a short code must lie this many widths beyond the tail.
_TAIL_WIDTHS_OF_SHORT_CODE = 4.0
# The only negative value is a code if it lies this many usual steps below the next value.
_STEPS_APART = 5.0
# It is also one if it is more frequent than that value, by this z-score.
_SIGNIFICANT_Z = 3.0
# Codes beside a short scale, such as -9 beside answers from 1 to 5, lie at least this far from it.
_BEYOND_A_SCALE = 5.0
# A rating counts from 1 up to one of these.
_RATING_STEPS = (4, 5, 6)
# A near negative number in more than this share of the rows could as well be a true value, such as a lost stake.
_MAX_SHARE_OF_NEAR_CODE = 0.3
# A far zero in less than this share of the rows could as well be a failed reading.
_MAX_SHARE_OF_FAILED_ZEROS = 0.1
# The digits of the usual codes: runs of nines, eights or sevens, and the limits of integer types.
_CODE_DIGITS = re.compile(r"9+[6-9]|88+|77+|255|32767|32768|65535|2147483647|2147483648")
# Scientific formats mark missing values with numbers from here up.
_MIN_FILL_VALUE = 1e20


def read_placeholders(given: Any) -> list[Any] | None:
    """Check ``target_placeholders``, and return its values; or None if they are to be found."""
    if isinstance(given, str) and given == "auto":
        return None
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        values = plain_labels(given)
        if all(isinstance(value, str | Real) for value in values):
            return values
    raise ValueError(f"target_placeholders must be 'auto' or a list of numbers and words, but is {given!r}.")


def unlisted_labels(labels: np.ndarray, classes: list[Any], placeholders: Any) -> np.ndarray:
    """Return a mask of the labels (rows,) that are no spelling of a class, and no placeholder either."""
    missing_words = read_placeholders(placeholders)
    allowed = [*classes, *(MISSING if missing_words is None else missing_words)]
    allowed_keys = {label_key(label) for label in allowed}
    codes, distinct = codes_by_appearance(labels)
    is_unlisted = [label not in classes and label_key(label) not in allowed_keys for label in distinct]
    return np.array(is_unlisted, dtype=bool)[codes]


@dataclass(frozen=True)
class ValueCounts:
    """A column's different values in ascending order, and their numbers of rows. Of very many, it has a sample."""

    values: np.ndarray
    counts: np.ndarray
    n_rows: int  # including the rows of the values that the sample leaves out

    @classmethod
    def of(cls, numbers: np.ndarray) -> "ValueCounts":
        """Count the finite numbers of one process."""
        values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
        ranks = np.arange(len(values))
        is_at_an_end = np.minimum(ranks, ranks[::-1]) < _VALUES_AT_AN_END
        stride = len(values) // _MAX_VALUES + 1
        kept = is_at_an_end | (ranks % stride == 0)
        return cls(values[kept], counts[kept], int(counts.sum()))

    @classmethod
    def merge(cls, parts: Sequence["ValueCounts"]) -> "ValueCounts":
        """Add up the processes' counts, and return them in ascending order."""
        values, ranks = np.unique(np.concatenate([part.values for part in parts]), return_inverse=True)
        counts = np.bincount(ranks, np.concatenate([part.counts for part in parts]), len(values))
        return cls(values, counts.astype(np.int64), sum(part.n_rows for part in parts))

    def take(self, which: slice) -> "ValueCounts":
        """Return a slice of the values, without the rows of the others. A reversed slice descends."""
        n_left_out = self.counts.sum() - self.counts[which].sum()
        return ValueCounts(self.values[which], self.counts[which], int(self.n_rows - n_left_out))


def find_placeholders(column: ValueCounts, name: str) -> list[float]:
    """Return a column's placeholders, or refuse if the values can't tell. ``name`` is the column's, for that error."""
    placeholders: list[float] = []
    while True:  # removing some codes may lay others bare, as -9999 hides -200
        inwards = column
        n_codes = _n_codes_at_start(inwards, name)
        if not n_codes:
            inwards = column.take(slice(None, None, -1))
            n_codes = _n_codes_at_start(inwards, name)
        if not n_codes:
            return sorted(placeholders)
        placeholders += inwards.values[:n_codes].tolist()
        rest = inwards.take(slice(n_codes, None))
        column = ValueCounts.merge([rest])  # in ascending order again


def _n_codes_at_start(column: ValueCounts, name: str) -> int:
    """Return how many of the first values are codes. The values run from one end inwards, up or down."""
    for n_codes in range(min(_MAX_CODES, len(column.values) - 2), 0, -1):
        codes = column.take(slice(n_codes))
        rest = column.take(slice(n_codes, None))
        share = codes.counts.sum() / column.n_rows
        if share > 1 - _MIN_TRUE_SHARE:
            continue
        if _are_codes(codes, rest):
            is_near = _distance_in_ranges(codes, rest) < _FAR
            if is_near and share > _MAX_SHARE_OF_NEAR_CODE and not _has_code_digits(codes.values[-1]):
                raise _ambiguity_error(codes, share, name)
            return n_codes
        if _may_be_failed_zeros(codes, rest) and share < _MAX_SHARE_OF_FAILED_ZEROS:
            raise _ambiguity_error(codes, share, name)
    return 0


def _are_codes(codes: ValueCounts, rest: ValueCounts) -> bool:
    """Tell whether these outermost values are placeholders. The last of them lies next to the first of the rest."""
    is_low_end = codes.values[-1] < rest.values[0]
    has_sign_of_its_end = codes.values < 0 if is_low_end else codes.values > 0
    if not has_sign_of_its_end.all():
        return False
    have_code_digits = np.array([_has_code_digits(value) for value in codes.values])
    are_large_codes = have_code_digits.all() and abs(codes.values[-1]) >= _LARGE_CODE
    if are_large_codes and _distance_in_ranges(codes, rest) > _VERY_FAR:
        return True
    is_repeated = codes.counts > 1
    if codes.counts.sum() < _MIN_ROWS or not (have_code_digits | is_repeated).all():
        return False
    is_rating = len(rest.values) in _RATING_STEPS and sorted(rest.values) == list(range(1, len(rest.values) + 1))
    if is_rating and codes.values.tolist() in ([9], [-1]):  # the usual codes for "no answer", which lie near
        return True
    if not is_low_end and not have_code_digits.all():
        return False
    if len(rest.values) <= _FEW_VALUES:
        return _are_codes_beside_a_scale(codes, rest, have_code_digits)
    if is_low_end:
        return _are_negative_codes(codes, rest, have_code_digits)
    return _are_positive_codes(codes, rest)


def _are_codes_beside_a_scale(codes: ValueCounts, rest: ValueCounts, have_code_digits: np.ndarray) -> bool:
    """Tell codes from a few other values. That is possible only if those count up by one, as answers 1 to 5 do."""
    has_one_digit = np.abs(codes.values) < 10
    if len(codes.values) > 1 and not (have_code_digits | has_one_digit).all():
        return False  # they are as likely to be more classes
    is_scale = (np.abs(np.diff(rest.values)) == 1).all()
    is_apart = _distance_in_ranges(codes, rest) > 1 and abs(codes.values[-1] - rest.values[0]) >= _BEYOND_A_SCALE
    return bool(is_scale and is_apart)


def _are_negative_codes(codes: ValueCounts, rest: ValueCounts, have_code_digits: np.ndarray) -> bool:
    """Tell whether negative values below many others are codes. The less they look it, the further they must lie."""
    distance = _distance_in_ranges(codes, rest)
    is_whole = codes.values % 1 == 0
    if not (have_code_digits | is_whole).all():
        have_few_decimals = np.array([_has_few_decimals(value) for value in codes.values])
        return distance > _FAR and all(have_code_digits | have_few_decimals)
    if have_code_digits.all() and _distance_in_tails(codes, rest) > 1:
        return True
    return distance > 1 or _are_the_only_negatives(codes, rest)


def _are_positive_codes(codes: ValueCounts, rest: ValueCounts) -> bool:
    """Tell whether values with a code's digits, above many others, are codes."""
    code = codes.values[-1]
    share_ending_in_9 = np.mean([f"{value:.7g}".endswith("9") for value in rest.values])
    if share_ending_in_9 > 0.5:  # then 999 is one more price
        return False
    may_be_top_code = code >= _MIN_TOP_CODE and _is_skewed_to_start(rest)
    min_ranges = _BEYOND_A_TOP_CODE if may_be_top_code else _BEYOND_THE_GREATEST
    min_tails = 1 if code >= _MIN_LONG_CODE else _TAIL_WIDTHS_OF_SHORT_CODE
    return _distance_in_ranges(codes, rest) > min_ranges and _distance_in_tails(codes, rest) > min_tails


def _is_skewed_to_start(rest: ValueCounts) -> bool:
    """Tell whether the median of the different values lies in the third of their range furthest from the start."""
    start, middle, end = rest.values[[0, len(rest.values) // 2, -1]] / 2
    return bool(abs(middle - end) < abs(start - end) / 3)


def _are_the_only_negatives(codes: ValueCounts, rest: ValueCounts) -> bool:
    """Tell whether negative values beside a target that has no others are codes.

    Whole numbers may simply end at -1. Then that is neither apart from the next value nor significantly more frequent.
    """
    if rest.values[0] < 0:
        return False
    step = np.median(np.diff(rest.values[:_FEW_VALUES]))
    is_apart = rest.values[0] - codes.values[-1] > _STEPS_APART * step
    # The difference of two Poisson counts with the same mean has their sum as its variance.
    excess = codes.counts[-1] - rest.counts[0]
    is_more_frequent = excess > _SIGNIFICANT_Z * np.sqrt(codes.counts[-1] + rest.counts[0])
    return bool(is_apart or is_more_frequent)


def _may_be_failed_zeros(codes: ValueCounts, rest: ValueCounts) -> bool:
    """Tell whether the outermost value is a repeated zero that lies far from many other values."""
    is_zero = codes.values.tolist() == [0] and codes.counts[0] >= _MIN_ROWS
    return bool(is_zero and len(rest.values) > _FEW_VALUES and _distance_in_ranges(codes, rest) > _FAR)


def _distance_in_ranges(codes: ValueCounts, rest: ValueCounts) -> float:
    """Return the distance from the codes to the rest, over the range of the rest."""
    return _ratio_of_steps(codes.values[-1], rest.values[0], rest.values[-1])


def _distance_in_tails(codes: ValueCounts, rest: ValueCounts) -> float:
    """Return the distance from the codes to the rest, over the width of the tail that faces them."""
    end_of_tail = rest.values[int(np.ceil(_TAIL_SHARE * len(rest.values)))]
    return _ratio_of_steps(codes.values[-1], rest.values[0], end_of_tail)


def _ratio_of_steps(first: float, second: float, third: float) -> float:
    """Return ``|first − second| / |second − third|``."""
    # Halves are subtracted, and divided as Python's floats, so that the greatest floats overflow in silence.
    outer = float(abs(first / 2 - second / 2))
    inner = float(abs(second / 2 - third / 2))
    return outer / inner if inner else np.inf


def _has_code_digits(value: float) -> bool:
    """Tell whether a number is written like 999, -99.9, 9998 or 32767."""
    size = abs(value)
    digits = f"{size:.0f}" if size % 1 == 0 else f"{size:.7g}".replace(".", "")  # float32 holds seven
    return size >= _MIN_FILL_VALUE or bool(_CODE_DIGITS.fullmatch(digits))


def _has_few_decimals(value: float) -> bool:
    """Tell whether a number has at most two decimals. The log of a tiny number, which may stand for zero, has more."""
    return len(f"{value:.7g}".partition(".")[2]) <= 2


def _ambiguity_error(codes: ValueCounts, share: float, name: str) -> ValueError:
    """Return the error that asks the user whether these values are placeholders."""
    listed = ", ".join(f"{value:.7g}" for value in codes.values)
    return ValueError(
        f"{name} is {listed} in {share:.1%} of the rows, apart from all its other values. If that stands for a missing "
        f"value, pass target_placeholders=[{listed}]. If it is a true value, pass target_placeholders=[]."
    )
