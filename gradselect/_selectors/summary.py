"""The table that ``summary()`` returns, and what a fit notes for it on how the columns were read.

A fitted selector holds no rows, so ``readings_in_words``, ``report_unread`` and ``find_unusable`` run during the fit.
``summary_columns`` puts their results together with the ranking and the explanations.
"""

import warnings

import numpy as np
import pandas as pd

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.text_cells import NUMBER
from gradselect._dataset.text_tally import FEW_LEVELS
from gradselect._dataset.values import CATEGORY, PROSE, UNREAD, Reading
from gradselect._explanation.substitutes import SUBSTITUTE_CORRELATION as SUBSTITUTE_CORRELATION
from gradselect._explanation.substitutes import closest_kept
from gradselect._selectors.reasons import ABSENT, give_reasons
from gradselect._selectors.result import Result
from gradselect.exceptions import GradSelectWarning

# What has become of a column, if the selector was given the set that is in use.
STAYS = "stays"
ADDED = "added"
RETIRED = "retired"

# A category is an identifier if this share of its values are distinct.
_IDENTIFIER_SHARE = 0.9
# From this share on, many levels occur only once, and those carry nothing.
_LOST_SHARE = 0.5
# Fewer values than this show neither.
_MIN_VALUES = 20
# Levels are counted in at most this many rows, which is enough to tell those shares.
_LEVEL_ROWS = 5000
# A message names at most this many columns.
_MAX_NAMES = 20


def summary_frame(result: Result, support: np.ndarray | None = None) -> pd.DataFrame:
    """Return the frame that ``summary`` returns. ``support`` marks what is kept, if not the result's own."""
    columns = summary_columns(result, support)
    positions = columns.pop("position")
    if result.review is None or not len(result.review["absent"]):
        return pd.DataFrame(columns, index=positions)

    # The columns in use that have left the table come last, and share the rank after all others.
    absent = result.review["absent"]
    known = {"rank": result.n_columns + 1, "kept": False, "forced": False, "change": RETIRED, "reason": ABSENT}
    for name, values in columns.items():
        filler = known.get(name, None if values.dtype == object else np.nan)
        columns[name] = np.append(values, np.array([filler] * len(absent), dtype=values.dtype))
    columns["name"][len(positions) :] = [str(name) for name in absent]
    return pd.DataFrame(columns, index=np.append(positions, [-1] * len(absent)))


def summary_columns(result: Result, support: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Return the columns of ``summary``, best row first. ``support`` marks what is kept, if not the result's own.

    A private fit notes no substitutes, directions, readings or reasons, so those are left empty.
    """
    names = result.column_names
    if support is None:
        support = result.support

    substitutes = np.full(len(names), -1)
    correlations = np.full(len(names), np.nan)
    if result.substitutes is not None:
        substitutes, correlations = closest_kept(result.substitutes, support)

    directions = np.full(len(names), None)
    if result.effects is not None:
        for column, direction in result.effects["directions"].items():
            directions[column] = direction
        for column, partner in result.effects["partners"].items():
            directions[column] = f"with {names[partner]}"

    read_as = np.full(len(names), None if result.read_as is None else NUMBER, dtype=object)
    for column, words in (result.read_as or {}).items():
        read_as[column] = words

    columns = {
        "position": np.arange(len(names)),
        "name": names,
        "rank": result.ranks,
        "score": result.scores,
        "kept": support,
        "resembles": np.append(names, [None])[substitutes],  # -1 picks the None
        "correlation": correlations,
        "direction": directions,
        "loss": result.losses,
        "forced": result.is_forced,
        "read_as": read_as,
        "alone": np.full(len(names), np.nan) if result.explanation is None else result.explanation["alone"],
        "reason": give_reasons(result, support, substitutes, correlations),
    }
    if result.review is not None:
        columns |= _changes(result.review, support, result.worths(support))
    if result.cost_model is not None:
        columns["price"] = result.cost_model.prices
    order = np.argsort(result.ranks, kind="stable")
    return {name: values[order] for name, values in columns.items()}


def _changes(review: dict, support: np.ndarray, worths: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return each column's "change" against the set in use, and the "gain" of those that were added or retired.

    The review's gains are for the count of the fit. With prices, the ``worths`` serve, which hold for any budget.
    """
    is_current = review["is_current"]
    changes = np.full(len(support), None)
    changes[is_current & support] = STAYS
    changes[is_current & ~support] = RETIRED
    changes[~is_current & support] = ADDED
    gains = review["gains"]
    if worths is not None:  # A constant or a copy has no worth, since the regression lacks it, but does have a gain.
        gains = np.where(np.isnan(worths), gains, np.where(is_current, 0 - worths, worths))
    return {"change": changes, "gain": np.where(is_current != support, gains, np.nan)}


def readings_in_words(data: Dataset) -> dict[int, str]:
    """Return how each column was read that isn't plain numbers."""
    words = {}
    for column, reading in _readings(data.columns).items():
        words[column] = _category_in_words(data, column, reading) if reading.is_category else str(reading)
    for column in data.columns.identifiers or ():
        plain = words.get(column, NUMBER)
        has_remark = "(" in plain
        if not has_remark:
            words[column] = f"{plain} (looks like an identifier)"
    return words


def report_unread(data: Dataset) -> list[str]:
    """Name the columns of text whose values are lost, or partly lost, as categories.

    Warns of those that are lost and may hold measurements, and returns notes on the rest. Neither quotes a cell.
    """
    lost = []
    partly_lost = []
    names_or_prose = []
    for column, reading in _readings(data.columns).items():
        if not reading.is_category:
            continue
        n_levels, share = _count_levels(data, column)
        if reading.kind == UNREAD and share >= _LOST_SHARE:
            lost.append(column)
        elif reading.kind == UNREAD and n_levels > FEW_LEVELS:
            partly_lost.append(column)
        elif share >= _LOST_SHARE:
            names_or_prose.append(column)

    if lost:
        warnings.warn(
            f"Couldn't read {_name_columns(data.columns, lost)} as numbers or dates of one kind and unit. "
            "Most values differ, so as categories they carry next to nothing. "
            "Convert what holds measurements, and leave out the rest.",
            GradSelectWarning,
            stacklevel=5,
        )
    notes = []
    if partly_lost:
        notes.append(
            f"Read {_name_columns(data.columns, partly_lost)} as categories, since the digits aren't numbers or "
            "dates of one kind and unit. Convert what holds measurements."
        )
    if names_or_prose:
        notes.append(
            f"Took {_name_columns(data.columns, names_or_prose)} for identifiers or free text. Most values differ, "
            "so as categories they carry next to nothing. Convert what holds measurements."
        )
    return notes


def find_unusable(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the identifiers and columns of free text, and then the columns whose measurements couldn't be read."""
    identifiers = set(data.columns.identifiers or ())
    unreadable: set[int] = set()
    for column, reading in _readings(data.columns).items():
        if reading.is_category and _count_levels(data, column)[1] >= _LOST_SHARE:
            (unreadable if reading.kind == UNREAD else identifiers).add(column)
    return np.array(sorted(identifiers - unreadable), dtype=np.intp), np.array(sorted(unreadable), dtype=np.intp)


def _readings(columns: Columns) -> dict[int, Reading]:
    """Return the reading of each column that is a category or was converted from text, by position."""
    categories = dict.fromkeys(np.flatnonzero(columns.categorical).tolist(), Reading(CATEGORY))
    return categories | columns.readings_by_position


def _count_levels(data: Dataset, column: int) -> tuple[int, float]:
    """Return the number of a category's levels, and that number as a share of its values."""
    codes = data.values[:_LEVEL_ROWS, column]
    known = codes[~np.isnan(codes)]
    n_levels = len(np.unique(known))
    if len(known) < _MIN_VALUES:
        return n_levels, 0.0
    return n_levels, n_levels / len(known)


def _category_in_words(data: Dataset, column: int, reading: Reading) -> str:
    """Return "category", with a remark if most of its values differ."""
    _, share = _count_levels(data, column)
    if reading.kind == UNREAD and share >= _LOST_SHARE:
        return f"{CATEGORY} (couldn't be read as numbers or dates)"
    if share < _IDENTIFIER_SHARE:
        return CATEGORY
    look = PROSE if reading.kind == PROSE else "an identifier"
    return f"{CATEGORY} (looks like {look})"


def _name_columns(column_info: Columns, columns: list[int]) -> str:
    """Return the words by which a message names these columns."""
    labels = ", ".join(map(column_info.label, columns[:_MAX_NAMES]))
    if len(columns) > _MAX_NAMES:
        return f"columns {labels} and {len(columns) - _MAX_NAMES:,} more"
    return f"columns {labels}" if len(columns) > 1 else f"column {labels}"
