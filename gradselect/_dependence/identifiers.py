"""Columns that number the rows or the subjects, and so say nothing about new ones."""

import re

import numpy as np
from scipy import sparse

from gradselect._dependence.preview import Preview
from gradselect._input.rows import Header

# Measured whole numbers that lie close together also tie, about once for every two steps of 1. Serial numbers never
# do. With this many steps of 1 and no tie, the chance that they were measured is about one in 250,000.
_LEAST_UNIT_STEPS = 25
# A few numbers may have been given twice by mistake: one for this many steps of 1.
_UNIT_STEPS_PER_TIE = 50
# A table with more such columns than this holds ranks.
_MOST_SERIAL_NUMBERS = 3
# Ranks start at 1, so the least of some rows' ranks is below this.
_GREATEST_FIRST_RANK = 99
# Whole numbers that all lie in this range are years.
_YEARS = (1800, 2200)
# A column is read further only if its first rows, this many, hold different whole numbers.
_FIRST_ROWS = 16
# Subjects are numbered if this share of the steps between their numbers are 1.
_CONSECUTIVE_SHARE = 0.4

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_WORDS_OF_IDENTIFIERS = frozenset(
    {"id", "idx", "index", "key", "no", "nr", "num", "number", "order", "record", "row", "serial", "unnamed"}
    | {"identifier", "patient", "subject", "participant"}
)


def find_serial_numbers(preview: Preview) -> list[int]:
    """Return the columns that number the rows.

    Their values are whole and lie close together, yet never repeat. A rank does that too, so the column must also rise
    or fall from row to row, come first, start far above 1, or be named like an identifier.
    """
    header = preview.rows.header
    if sparse.issparse(preview.rows.values) or len(preview) <= _LEAST_UNIT_STEPS:
        return []
    numbers = np.flatnonzero(~header.categorical)
    start = np.sort(preview.take(np.arange(_FIRST_ROWS)).read(numbers), axis=0)
    suspects = numbers[(start == np.round(start)).all(axis=0) & (start[1:] > start[:-1]).all(axis=0)]
    if not len(suspects):
        return []

    values = preview.read(suspects)
    steps = 2 * np.diff(np.sort(values, axis=0) / 2, axis=0).clip(max=2)  # halves can't overflow
    n_unit_steps = (steps == 1).sum(axis=0)
    never_repeats = (steps == 0).sum(axis=0) * _UNIT_STEPS_PER_TIE <= n_unit_steps
    are_years = (values.min(axis=0) >= _YEARS[0]) & (values.max(axis=0) <= _YEARS[1])
    places = np.flatnonzero((n_unit_steps >= _LEAST_UNIT_STEPS) & never_repeats & ~are_years)
    if len(places) > min(_MOST_SERIAL_NUMBERS, len(header.categorical) / 2):
        return []
    return [int(suspects[place]) for place in places if _is_placed_as_label(header, suspects[place], values[:, place])]


def labels_subjects(header: Header, column: int, values: np.ndarray) -> bool:
    """Tell whether a column that differs between subjects only names them, and doesn't measure them as age does."""
    if header.categorical[column]:
        return True
    distinct = np.unique(values[~np.isnan(values)])
    if (distinct != np.round(distinct)).any():
        return False
    if is_named_as_label(header, column):
        return True
    are_consecutive = np.mean(np.diff(distinct) == 1) >= _CONSECUTIVE_SHARE
    return bool(are_consecutive and _is_monotone(values))


def _is_placed_as_label(header: Header, column: int, values: np.ndarray) -> bool:
    return (
        column == 0 or values.min() > _GREATEST_FIRST_RANK or _is_monotone(values) or is_named_as_label(header, column)
    )


def _is_monotone(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def is_named_as_label(header: Header, column: int) -> bool:
    """Tell by the name's last word: PatientID and row_no name something, while patient_age measures it."""
    if header.names is None:
        return False
    words = _WORD.findall(str(header.names[column]))
    return bool(words) and words[-1].lower() in _WORDS_OF_IDENTIFIERS
