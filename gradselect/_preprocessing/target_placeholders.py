"""Numbers in a target that stand for a missing one, such as -200 among temperatures.

A placeholder lies at an end of the values, apart from the others, and looks like a code. True extremes repeat too, but
a cap or a top code has values right beside it, and zero or a round amount of money doesn't look like a code.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.per_row import plain_labels
from gradselect._dataset.spellings import label_key, missing_words_among, respellings_of
from gradselect._dataset.text_cells import MISSING
from gradselect._dataset.values import is_missing
from gradselect._preprocessing.target_cleaning import Cleaning, ColumnCleaning, columns_of
from gradselect._preprocessing.target_quantities import are_quantities
from gradselect._utils.codes import codes_by_appearance
from gradselect._utils.display import shortened
from gradselect._utils.processes import Processes

# Each process tells the others of about this many values, among them that many at each end.
_MAX_VALUES = 1000
_VALUES_AT_AN_END = 20
# Surveys use up to this many codes side by side, such as -9, -8 and -7.
_MAX_CODES = 5
# The codes at one end fill at least this many rows, and leave at least that share of the rows to true values.
_MIN_ROWS = 3
_MIN_TRUE_SHARE = 0.02
# With no more different values than this, a target may hold classes, whose numbers can lie anywhere.
_FEW_VALUES = 10
# Distances in ranges of the other values. Beyond the first, any negative number with few decimals is a code. Beyond
# the second, 999 is one even in a single row or among classes.
_FAR = 3.0
_VERY_FAR = 10.0
# The tail is the outer tenth of the different values. A code of nines lies more than its width beyond it.
_TAIL_SHARE = 0.1
# A positive code also lies this many ranges away.
_BEYOND_THE_GREATEST = 0.5
# From this size up, it may be the top code of a skewed amount, which stands for all above; unless it is that far away.
_MIN_TOP_CODE = 10_000
_BEYOND_A_TOP_CODE = 2.0
# Under this size, chance gives such digits often, so it must lie that many widths beyond the tail.
_MIN_LONG_CODE = 100
_TAIL_WIDTHS_OF_SHORT_CODE = 4.0
# The only negative value lies this many usual steps below the next one, or is more frequent by that z-score.
_STEPS_APART = 5.0
_CLEAR_Z = 3.0
# Codes beside a short scale, such as -9 beside answers from 1 to 5, lie at least this far from it.
_BEYOND_A_SCALE = 5.0
# A code from this size up, such as 997, is unmistakable if it is very far.
_LARGE_CODE = 900.0
# A near negative number in more than this share of the rows could as well be a lost stake.
_MAX_SHARE_OF_NEAR_CODE = 0.3
# A far zero in less than this share of the rows could as well be a failed reading.
_MAX_SHARE_OF_FAILED_ZEROS = 0.1
_CODE_DIGITS = re.compile(r"9+[6-9]|88+|77+|255|32767|32768|65535|2147483647|2147483648")
# Scientific formats fill gaps with numbers from here up.
_MIN_FILL_VALUE = 1e20


@dataclass(frozen=True)
class ValueCounts:
    """A column's different values in ascending order, and their numbers of rows. Many values are thinned."""

    values: np.ndarray
    counts: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, numbers: np.ndarray) -> "ValueCounts":
        values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
        places = np.arange(len(values))
        at_an_end = np.minimum(places, places[::-1]) < _VALUES_AT_AN_END
        kept = at_an_end | (places % (len(values) // _MAX_VALUES + 1) == 0)
        return cls(values[kept], counts[kept], int(counts.sum()))

    @classmethod
    def merge(cls, parts: Sequence["ValueCounts"]) -> "ValueCounts":
        values, places = np.unique(np.concatenate([part.values for part in parts]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([part.counts for part in parts]), len(values))
        return cls(values, counts.astype(np.int64), sum(part.n_rows for part in parts))

    def take(self, which: slice) -> "ValueCounts":
        n_left_out = self.counts.sum() - self.counts[which].sum()
        return ValueCounts(self.values[which], self.counts[which], int(self.n_rows - n_left_out))


def find_placeholders(column: ValueCounts, name: str) -> list[float]:
    """Return a column's placeholders, or refuse if the values can't tell. ``name`` is the column's, for that error."""
    found: list[float] = []
    while True:
        for inwards in (column, column.take(slice(None, None, -1))):
            n_codes = _n_codes_at_start(inwards, name)
            if n_codes:
                break
        else:
            return sorted(found)
        found += inwards.values[:n_codes].tolist()
        rest = inwards.take(slice(n_codes, None))
        column = ValueCounts.merge([rest])


def _n_codes_at_start(column: ValueCounts, name: str) -> int:
    """The values run from one end inwards, so they may ascend or descend."""
    for n_codes in range(min(_MAX_CODES, len(column.values) - 2), 0, -1):
        codes = column.take(slice(n_codes))
        rest = column.take(slice(n_codes, None))
        share = codes.counts.sum() / column.n_rows
        if share > 1 - _MIN_TRUE_SHARE:
            continue
        if _are_codes(codes, rest):
            is_near = _distance_in_ranges(codes, rest) < _FAR
            if is_near and share > _MAX_SHARE_OF_NEAR_CODE and not _has_code_digits(codes.values[-1]):
                raise _doubt(codes, share, name)
            return n_codes
        if _may_be_failed_zeros(codes, rest) and share < _MAX_SHARE_OF_FAILED_ZEROS:
            raise _doubt(codes, share, name)
    return 0


def _are_codes(codes: ValueCounts, rest: ValueCounts) -> bool:
    """The last of the ``codes`` and the first of the ``rest`` are neighbours."""
    is_low_end = codes.values[-1] < rest.values[0]
    if not (codes.values < 0 if is_low_end else codes.values > 0).all():
        return False
    have_code_digits = np.array([_has_code_digits(value) for value in codes.values])
    if have_code_digits.all() and abs(codes.values[-1]) >= _LARGE_CODE and _distance_in_ranges(codes, rest) > _VERY_FAR:
        return True
    if codes.counts.sum() < _MIN_ROWS or not (have_code_digits | (codes.counts > 1)).all():
        return False
    if not is_low_end and not have_code_digits.all():
        return False
    if len(rest.values) <= _FEW_VALUES:
        return _are_codes_beside_a_scale(codes, rest, have_code_digits)
    if is_low_end:
        return _are_negative_codes(codes, rest, have_code_digits)
    return _are_positive_codes(codes, rest)


def _are_codes_beside_a_scale(codes: ValueCounts, rest: ValueCounts, have_code_digits: np.ndarray) -> bool:
    """Few values are told from their codes only if they count up by one, as answers from 1 to 5 do."""
    if len(codes.values) > 1 and not (have_code_digits | (np.abs(codes.values) < 10)).all():
        return False  # they are as likely to be more classes
    is_scale = (np.abs(np.diff(rest.values)) == 1).all()
    is_apart = _distance_in_ranges(codes, rest) > 1 and abs(codes.values[-1] - rest.values[0]) >= _BEYOND_A_SCALE
    return bool(is_scale and is_apart)


def _are_negative_codes(codes: ValueCounts, rest: ValueCounts, have_code_digits: np.ndarray) -> bool:
    distance = _distance_in_ranges(codes, rest)
    if not (have_code_digits | (codes.values % 1 == 0)).all():
        return distance > _FAR and all(have_code_digits | [_has_few_decimals(value) for value in codes.values])
    if have_code_digits.all() and _distance_in_tails(codes, rest) > 1:
        return True
    return distance > 1 or _are_the_only_negatives(codes, rest)


def _are_positive_codes(codes: ValueCounts, rest: ValueCounts) -> bool:
    """They have a code's digits. So has a price of 999, but then the other prices end in 9 too."""
    code = codes.values[-1]
    if np.mean([f"{value:.7g}".endswith("9") for value in rest.values]) > 0.5:
        return False
    may_be_top_code = code >= _MIN_TOP_CODE and _is_skewed_to_start(rest)
    least_ranges = _BEYOND_A_TOP_CODE if may_be_top_code else _BEYOND_THE_GREATEST
    least_tails = 1 if code >= _MIN_LONG_CODE else _TAIL_WIDTHS_OF_SHORT_CODE
    return _distance_in_ranges(codes, rest) > least_ranges and _distance_in_tails(codes, rest) > least_tails


def _is_skewed_to_start(rest: ValueCounts) -> bool:
    """Whether the median of the different values lies in the third of their range that is furthest from the start."""
    start, middle, end = rest.values[[0, len(rest.values) // 2, -1]] / 2
    return bool(abs(middle - end) < abs(start - end) / 3)


def _are_the_only_negatives(codes: ValueCounts, rest: ValueCounts) -> bool:
    """Whole numbers may simply end at -1. Then that is neither apart from the next value nor clearly more frequent."""
    if rest.values[0] < 0:
        return False
    step = np.median(np.diff(rest.values[:_FEW_VALUES]))
    is_apart = rest.values[0] - codes.values[-1] > _STEPS_APART * step
    excess = codes.counts[-1] - rest.counts[0]
    return bool(is_apart or excess > _CLEAR_Z * np.sqrt(codes.counts[-1] + rest.counts[0]))


def _may_be_failed_zeros(codes: ValueCounts, rest: ValueCounts) -> bool:
    is_zero = codes.values.tolist() == [0] and codes.counts[0] >= _MIN_ROWS
    return bool(is_zero and len(rest.values) > _FEW_VALUES and _distance_in_ranges(codes, rest) > _FAR)


def _distance_in_ranges(codes: ValueCounts, rest: ValueCounts) -> float:
    return _ratio_of_steps(codes.values[-1], rest.values[0], rest.values[-1])


def _distance_in_tails(codes: ValueCounts, rest: ValueCounts) -> float:
    end_of_tail = rest.values[int(np.ceil(_TAIL_SHARE * len(rest.values)))]
    return _ratio_of_steps(codes.values[-1], rest.values[0], end_of_tail)


def _ratio_of_steps(first: float, second: float, third: float) -> float:
    """Halves are subtracted, and divided as Python's floats, so that the greatest floats overflow in silence."""
    outer = float(abs(first / 2 - second / 2))
    inner = float(abs(second / 2 - third / 2))
    return outer / inner if inner else np.inf


def _has_code_digits(value: float) -> bool:
    """Whether it is written like 999, -99.9, 9998 or 32767."""
    size = abs(value)
    digits = f"{size:.0f}" if size % 1 == 0 else f"{size:.7g}".replace(".", "")  # float32 holds seven
    return size >= _MIN_FILL_VALUE or bool(_CODE_DIGITS.fullmatch(digits))


def _has_few_decimals(value: float) -> bool:
    """The logarithm of a tiny number, which often stands for a true zero, has many."""
    return len(f"{value:.7g}".partition(".")[2]) <= 2


def _doubt(codes: ValueCounts, share: float, name: str) -> ValueError:
    listed = ", ".join(f"{value:.7g}" for value in codes.values)
    return ValueError(
        f"{name} is {listed} in {share:.1%} of the rows, apart from all its other values. If that stands for a missing "
        f"value, pass target_placeholders=[{listed}]. If it is a true value, pass target_placeholders=[]."
    )


# Finding the cleaning that a target needs, in a way that all processes agree on.

_MAX_QUOTED = 3
_LONGEST_QUOTE = 40
_OVERRULE = "To take every value as it is, pass target_placeholders=[]."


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
    gaps = read_placeholders(placeholders)
    allowed = set(map(label_key, [*classes, *(MISSING if gaps is None else gaps)]))
    codes, distinct = codes_by_appearance(labels)
    return np.array([label not in classes and label_key(label) not in allowed for label in distinct], dtype=bool)[codes]


def survey_target(
    target: np.ndarray, task: str, placeholders: list[Any] | None, processes: Processes
) -> tuple[Cleaning, list[str]]:
    """Return the cleaning of a target, and notes on it. ``task`` is "classification", "regression" or "auto"."""
    columns = columns_of(target)
    cleanings = []
    notes: list[str] = []
    for position, cells in enumerate(columns):
        name = "the target" if len(columns) == 1 else f"the target's column {position}"
        cleaning, column_notes = _survey_column(cells, name, task, placeholders, processes)
        cleanings.append(cleaning)
        notes += column_notes
    return Cleaning(tuple(cleanings)), notes


def _survey_column(
    cells: np.ndarray, name: str, task: str, placeholders: list[Any] | None, processes: Processes
) -> tuple[ColumnCleaning, list[str]]:
    is_text = cells.dtype.kind not in "biuf" and not all(isinstance(cell, Real | None) for cell in cells)
    if not any(processes.gather(is_text)):
        cleaning = ColumnCleaning()
    else:
        with processes.together():
            holds_numbers = task == "regression" or (task == "auto" and is_text and are_quantities(cells))
        if not any(processes.gather(holds_numbers)):
            return _survey_labels(cells, name, placeholders, processes)
        words = [value for value in placeholders or () if isinstance(value, str)]
        cleaning = ColumnCleaning(parses_text=True, respellings=dict.fromkeys(words))

    with processes.together():
        numbers = cleaning.apply(cells).astype(np.float64)
    if placeholders is not None:
        found = _as_stored([value for value in placeholders if not isinstance(value, str)], cells.dtype)
        return replace(cleaning, placeholders=found), []

    notes = []
    n_rows, n_gaps = processes.sum([len(numbers), np.isnan(numbers).sum()])
    if cleaning.parses_text and n_gaps:
        notes.append(f"Found no number in {name} in {n_gaps:,} of {n_rows:,} rows, and read those as gaps.")
    if task == "classification":  # then every number names a class
        return cleaning, notes
    column = ValueCounts.merge(processes.gather(ValueCounts.of(numbers)))
    found = tuple(find_placeholders(column, name[0].upper() + name[1:]))
    if found:
        listed = " and ".join(f"{value:.7g}" for value in found)
        n_found = column.counts[np.isin(column.values, found)].sum()
        notes.append(f"Read {listed} in {name} as a gap, in {n_found:,} of {n_rows:,} rows. {_OVERRULE}")
    return replace(cleaning, placeholders=found), notes


def _as_stored(numbers: list[float], dtype: np.dtype) -> tuple[float, ...]:
    """The user writes -999.9, which a target of float32 holds as another number."""
    stored = np.array(numbers, dtype=dtype if dtype.kind == "f" else np.float64)
    return tuple(stored.tolist())


def _survey_labels(
    cells: np.ndarray, name: str, placeholders: list[Any] | None, processes: Processes
) -> tuple[ColumnCleaning, list[str]]:
    codes, labels = codes_by_appearance(cells)
    counts = np.bincount(codes).tolist()
    own = {label: count for label, count in zip(labels, counts, strict=True) if not is_missing(label)}
    tally: Counter = Counter()
    for part in processes.gather(own):
        tally.update(part)

    notes = []
    if placeholders is None:
        gaps = missing_words_among(tally)
    else:
        keys = set(map(label_key, placeholders))
        gaps = [label for label in tally if label_key(label) in keys]
    if gaps and placeholders is None:
        listed = " and ".join(map(_quoted, gaps[:_MAX_QUOTED]))
        n_gaps = sum(tally[label] for label in gaps)
        notes.append(f"Read {listed} in {name} as a gap, in {n_gaps:,} of {tally.total():,} rows. {_OVERRULE}")
    for label in gaps:
        del tally[label]

    respellings = respellings_of(tally)
    if respellings:
        pairs = [f"{_quoted(label)} as {_quoted(usual)}" for label, usual in respellings.items()]
        listed = ", ".join(pairs[:_MAX_QUOTED])
        if len(pairs) > _MAX_QUOTED:
            listed += f" and {len(pairs) - _MAX_QUOTED:,} more labels likewise"
        notes.append(f"In {name}, read {listed}. To keep such classes apart, give them numbers or other names.")
    return ColumnCleaning(respellings=respellings | dict.fromkeys(gaps)), notes


def _quoted(label: Any) -> str:
    return shortened(repr(label), _LONGEST_QUOTE)
