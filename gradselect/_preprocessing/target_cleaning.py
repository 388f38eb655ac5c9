"""What is done to a target's cells before its kind sees them.

Each column of the target is read as labels or as numbers. Labels may have several spellings, and words that mean
"missing". Numbers may be written as text, and may hold placeholders. ``survey_target`` finds out which of these a
target has, in a way that all processes agree on. It returns notes for the user, and a ``Cleaning`` for any rows.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import codes_by_appearance, label_key, missing_words_among, respellings_of
from gradselect._dataset.per_row import stack_columns
from gradselect._dataset.text_arrays import TextColumn, numbers_in, read_texts
from gradselect._dataset.values import is_missing, missing_mask
from gradselect._preprocessing.target_placeholders import ValueCounts, find_placeholders
from gradselect._utils.display import shortened
from gradselect._utils.processes import Processes

# Texts of plain digits name classes if each has more than this many rows on average.
_ROWS_PER_CLASS_CODE = 3
# A note quotes at most this many labels, so that it stays one readable sentence.
_MAX_QUOTED = 3
# For the same reason, a quoted label is shortened to this many characters.
_MAX_QUOTE_LENGTH = 40
_HOW_TO_OVERRULE = "To take every value as it is, pass target_placeholders=[]."


@dataclass(frozen=True)
class ColumnCleaning:
    """The cleaning of one column of the target."""

    parses_text: bool = False  # whether its cells are text that holds numbers or dates
    placeholders: tuple[float, ...] = ()  # the numbers that stand for a missing value
    respellings: Mapping[Any, Any] = field(default_factory=dict)  # what labels become; None means missing

    @property
    def changes_nothing(self) -> bool:
        """Whether the cells stay as they are."""
        return not (self.parses_text or self.placeholders or self.respellings)

    def apply(self, cells: np.ndarray) -> np.ndarray:
        """Return the column's cleaned cells. Those that were given aren't changed."""
        if self.respellings:
            codes, labels = codes_by_appearance(cells)
            respelt = [self.respellings.get(label, label) for label in labels]
            cells = np.fromiter(respelt, dtype=object, count=len(respelt))[codes]
        if self.parses_text:
            try:
                cells = numbers_in(cells, "y")
            except ValueError as error:
                raise ValueError(f"Regression needs a target of numbers. {error}") from error
        if self.placeholders:
            cells = cells.astype(np.float64)
            cells[np.isin(cells, self.placeholders)] = np.nan
        return cells


@dataclass(frozen=True)
class Cleaning:
    """The cleaning of all columns of the target. Without any, it leaves every target as it is."""

    columns: tuple[ColumnCleaning, ...] = ()

    @property
    def changes_nothing(self) -> bool:
        """Whether all cells stay as they are."""
        return all(column.changes_nothing for column in self.columns)

    def apply(self, target: np.ndarray) -> np.ndarray:
        """Return the cleaned target, in the same shape. Its missing values are NaN, or None among labels."""
        if self.changes_nothing:
            return target
        pairs = zip(self.columns, columns_of(target), strict=True)
        return stack_columns([cleaning.apply(cells) for cleaning, cells in pairs])

    def has_target(self, cleaned: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have any target."""
        # Validation refuses missing values in a target of one column, so only the cleaning can have made any there.
        if not self.columns or (self.changes_nothing and cleaned.ndim == 1):
            return np.ones(len(cleaned), dtype=bool)
        is_missing = missing_mask(cleaned)
        if is_missing.ndim == 1:
            return ~is_missing
        return np.asarray(~is_missing.all(axis=1))


def columns_of(target: np.ndarray) -> list[np.ndarray]:
    """Return the columns of a target, whether it has one or several."""
    return [target] if target.ndim == 1 else list(target.T)


def only_target(data: Dataset, target: np.ndarray) -> Dataset:
    """Return the rows with this target and without their columns, so that taking some of them copies little."""
    return replace(data, values=np.zeros((len(data), 0)), target=target)


# Finding the cleaning that a target needs


def survey_target(
    target: np.ndarray, task: str, placeholders: list[Any] | None, processes: Processes
) -> tuple[Cleaning, list[str]]:
    """Return the cleaning of a target, and notes on it.

    ``task`` is the one that was declared, or "auto". ``placeholders`` are the user's, or None if they are to be found.
    """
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
    """Settle whether one column holds numbers, numbers in text, or labels, and survey it as such."""
    is_text = cells.dtype.kind not in "biuf" and not all(isinstance(cell, Real | None) for cell in cells)
    if not any(processes.gather(is_text)):
        return _survey_numbers(cells, ColumnCleaning(), name, task, placeholders, processes)

    with processes.together():
        is_numeric = task == "regression" or (task == "auto" and is_text and holds_numbers(cells))
    if not any(processes.gather(is_numeric)):
        return _survey_labels(cells, name, placeholders, processes)
    missing_words = [value for value in placeholders or () if isinstance(value, str)]
    parsing = ColumnCleaning(parses_text=True, respellings=dict.fromkeys(missing_words))
    return _survey_numbers(cells, parsing, name, task, placeholders, processes)


def holds_numbers(cells: np.ndarray) -> bool:
    """Tell whether a target's text holds many numbers or dates. Plain digits that repeat are the names of classes."""
    codes, labels = codes_by_appearance(cells)
    text = TextColumn("y", labels, codes)
    if len(labels) <= 2 or not text.may_hold_values():
        return False
    are_digits = all(isinstance(label, str) and label.isdigit() for label in labels)
    if are_digits and _ROWS_PER_CLASS_CODE * len(labels) < len(cells):
        return False
    (found,) = read_texts([text], [None])
    return found.reading is not None or bool(found.doubt)


def _survey_numbers(
    cells: np.ndarray,
    parsing: ColumnCleaning,
    name: str,
    task: str,
    placeholders: list[Any] | None,
    processes: Processes,
) -> tuple[ColumnCleaning, list[str]]:
    """Add the placeholders to the cleaning ``parsing``, which turns the cells into numbers. Also return notes."""
    with processes.together():
        numbers = parsing.apply(cells).astype(np.float64)
    if placeholders is not None:
        given = [value for value in placeholders if not isinstance(value, str)]
        return replace(parsing, placeholders=_as_stored(given, cells.dtype)), []

    notes = []
    n_rows, n_missing = processes.sum([len(numbers), np.isnan(numbers).sum()])
    if parsing.parses_text and n_missing:
        notes.append(f"Found no number in {name} in {n_missing:,} of {n_rows:,} rows, and read those as gaps.")
    if task == "classification":  # then every number names a class
        return parsing, notes

    column = ValueCounts.merge(processes.gather(ValueCounts.of(numbers)))
    found = tuple(find_placeholders(column, name[0].upper() + name[1:]))
    if found:
        listed = " and ".join(f"{value:.7g}" for value in found)
        n_found = column.counts[np.isin(column.values, found)].sum()
        notes.append(_note_on_missing(listed, name, n_found, n_rows))
    return replace(parsing, placeholders=found), notes


def _as_stored(numbers: list[float], dtype: np.dtype) -> tuple[float, ...]:
    """Round the user's numbers as the target's own are. A target of float32 holds -999.9 as another number."""
    stored = np.array(numbers, dtype=dtype if dtype.kind == "f" else np.float64)
    return tuple(stored.tolist())


def _survey_labels(
    cells: np.ndarray, name: str, placeholders: list[Any] | None, processes: Processes
) -> tuple[ColumnCleaning, list[str]]:
    """Find the labels that mean "missing", and those that are another spelling of a class. Also return notes."""
    tally = _tally_labels(cells, processes)
    notes = []
    if placeholders is None:
        missing_words = missing_words_among(tally)
        if missing_words:
            listed = " and ".join(map(_quoted, missing_words[:_MAX_QUOTED]))
            n_missing = sum(tally[label] for label in missing_words)
            notes.append(_note_on_missing(listed, name, n_missing, tally.total()))
    else:
        keys = set(map(label_key, placeholders))
        missing_words = [label for label in tally if label_key(label) in keys]
    for label in missing_words:
        del tally[label]

    respellings = respellings_of(tally)
    if respellings:
        notes.append(_note_on_respellings(respellings, name))
    return ColumnCleaning(respellings=respellings | dict.fromkeys(missing_words)), notes


def _tally_labels(cells: np.ndarray, processes: Processes) -> Counter:
    """Count the rows of each label in all processes, less the missing values."""
    codes, labels = codes_by_appearance(cells)
    counts = np.bincount(codes).tolist()
    own_counts = {label: count for label, count in zip(labels, counts, strict=True) if not is_missing(label)}
    tally: Counter = Counter()
    for part in processes.gather(own_counts):
        tally.update(part)
    return tally


def _note_on_missing(listed: str, name: str, n_missing: int, n_rows: int) -> str:
    return f"Read {listed} in {name} as a gap, in {n_missing:,} of {n_rows:,} rows. {_HOW_TO_OVERRULE}"


def _note_on_respellings(respellings: dict[Any, Any], name: str) -> str:
    """Say which labels were read as which, quoting the first few."""
    pairs = [f"{_quoted(label)} as {_quoted(usual)}" for label, usual in respellings.items()]
    listed = ", ".join(pairs[:_MAX_QUOTED])
    if len(pairs) > _MAX_QUOTED:
        listed += f" and {len(pairs) - _MAX_QUOTED:,} more labels likewise"
    return f"In {name}, read {listed}. To keep such classes apart, give them numbers or other names."


def _quoted(label: Any) -> str:
    return shortened(repr(label), _MAX_QUOTE_LENGTH)
