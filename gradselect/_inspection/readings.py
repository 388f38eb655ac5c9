"""How each column was read, in words, and which columns of text carry nothing as they were read."""

import warnings

import numpy as np

from gradselect._input.rows import Header, Rows
from gradselect._text.cells import NUMBER
from gradselect._text.kinds import FEW_LEVELS
from gradselect._text.readings import CATEGORY, PROSE, UNREAD, Reading
from gradselect.exceptions import GradSelectWarning

# A category is an identifier if this share of its values are distinct.
_IDENTIFIER_SHARE = 0.9
# From this share on, many levels occur only once, and those carry nothing.
_LOST_SHARE = 0.5
# Fewer values than this show neither.
_LEAST_VALUES = 20
# Levels are counted in at most this many rows.
_MOST_ROWS = 5000
# A message names at most this many columns.
_MOST_NAMES = 20


def readings_in_words(rows: Rows) -> dict[int, str]:
    """Return how each column was read that isn't plain numbers."""
    words = {}
    for column, reading in _readings(rows.header).items():
        words[column] = _category_in_words(rows, column, reading) if reading.is_category else str(reading)
    for column in rows.header.identifiers or ():
        plain = words.get(column, NUMBER)
        if "(" not in plain:
            words[column] = f"{plain} (looks like an identifier)"
    return words


def report_unread(rows: Rows) -> list[str]:
    """Name the columns of text whose values are lost, or partly lost, as categories.

    Warns of those that are lost and may hold measurements, and returns notes on the rest. Neither quotes a cell.
    """
    lost = []
    partly_lost = []
    names_or_prose = []
    for column, reading in _readings(rows.header).items():
        if not reading.is_category:
            continue
        n_levels, share = _count_levels(rows, column)
        if reading.kind == UNREAD and share >= _LOST_SHARE:
            lost.append(column)
        elif reading.kind == UNREAD and n_levels > FEW_LEVELS:
            partly_lost.append(column)
        elif share >= _LOST_SHARE:
            names_or_prose.append(column)

    if lost:
        warnings.warn(
            f"Couldn't read {_named(rows.header, lost)} as numbers or dates of one kind and unit. Most values differ, "
            "so as categories they carry next to nothing. Convert what holds measurements, and leave out the rest.",
            GradSelectWarning,
            stacklevel=4,
        )
    notes = []
    if partly_lost:
        notes.append(
            f"Read {_named(rows.header, partly_lost)} as categories, since the digits aren't numbers or dates of one "
            "kind and unit. Convert what holds measurements."
        )
    if names_or_prose:
        notes.append(
            f"Took {_named(rows.header, names_or_prose)} for identifiers or free text. Most values differ, so as "
            "categories they carry next to nothing. Convert what holds measurements."
        )
    return notes


def _readings(header: Header) -> dict[int, Reading]:
    categories = dict.fromkeys(np.flatnonzero(header.categorical).tolist(), Reading(CATEGORY))
    return categories | header.readings_by_position


def _count_levels(rows: Rows, column: int) -> tuple[int, float]:
    """Return the number of a category's levels, and that number as a share of its values."""
    codes = rows.values[:_MOST_ROWS, column]
    known = codes[~np.isnan(codes)]
    n_levels = len(np.unique(known))
    return n_levels, n_levels / len(known) if len(known) >= _LEAST_VALUES else 0.0


def _category_in_words(rows: Rows, column: int, reading: Reading) -> str:
    _, share = _count_levels(rows, column)
    if reading.kind == UNREAD and share >= _LOST_SHARE:
        return f"{CATEGORY} (couldn't be read as numbers or dates)"
    if share < _IDENTIFIER_SHARE:
        return CATEGORY
    look = PROSE if reading.kind == PROSE else "an identifier"
    return f"{CATEGORY} (looks like {look})"


def _named(header: Header, columns: list[int]) -> str:
    labels = ", ".join(map(header.label, columns[:_MOST_NAMES]))
    if len(columns) > _MOST_NAMES:
        return f"columns {labels} and {len(columns) - _MOST_NAMES:,} more"
    return f"columns {labels}" if len(columns) > 1 else f"column {labels}"
