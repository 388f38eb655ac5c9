"""Finding the cleaning that a target needs, in a way that all processes agree on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gradselect._input.per_row import plain_labels
from gradselect._input.values import is_missing
from gradselect._targets.cleaning import Cleaning, ColumnCleaning, columns_of
from gradselect._targets.placeholders import ValueCounts, find_placeholders
from gradselect._targets.quantities import are_quantities
from gradselect._targets.spellings import gap_words_among, label_key, respellings_of
from gradselect._text.cells import MISSING
from gradselect._utils.codes import codes_by_appearance
from gradselect._utils.peers import Peers
from gradselect._utils.text import shortened

_MOST_QUOTED = 3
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
    target: np.ndarray, task: str, placeholders: list[Any] | None, peers: Peers
) -> tuple[Cleaning, list[str]]:
    """Return the cleaning of a target, and notes on it. ``task`` is "classification", "regression" or "auto"."""
    columns = columns_of(target)
    cleanings = []
    notes: list[str] = []
    for position, cells in enumerate(columns):
        name = "the target" if len(columns) == 1 else f"the target's column {position}"
        cleaning, column_notes = _survey_column(cells, name, task, placeholders, peers)
        cleanings.append(cleaning)
        notes += column_notes
    return Cleaning(tuple(cleanings)), notes


def _survey_column(
    cells: np.ndarray, name: str, task: str, placeholders: list[Any] | None, peers: Peers
) -> tuple[ColumnCleaning, list[str]]:
    is_text = cells.dtype.kind not in "biuf" and not all(isinstance(cell, Real | None) for cell in cells)
    if not any(peers.gather(is_text)):
        cleaning = ColumnCleaning()
    else:
        with peers.together():
            holds_numbers = task == "regression" or (task == "auto" and is_text and are_quantities(cells))
        if not any(peers.gather(holds_numbers)):
            return _survey_labels(cells, name, placeholders, peers)
        words = [value for value in placeholders or () if isinstance(value, str)]
        cleaning = ColumnCleaning(parses_text=True, respellings=dict.fromkeys(words))

    with peers.together():
        numbers = cleaning.apply(cells).astype(np.float64)
    if placeholders is not None:
        found = _as_stored([value for value in placeholders if not isinstance(value, str)], cells.dtype)
        return replace(cleaning, placeholders=found), []

    notes = []
    n_rows, n_gaps = peers.sum([len(numbers), np.isnan(numbers).sum()])
    if cleaning.parses_text and n_gaps:
        notes.append(f"Found no number in {name} in {n_gaps:,} of {n_rows:,} rows, and read those as gaps.")
    if task == "classification":  # then every number names a class
        return cleaning, notes
    column = ValueCounts.merge(peers.gather(ValueCounts.of(numbers)))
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
    cells: np.ndarray, name: str, placeholders: list[Any] | None, peers: Peers
) -> tuple[ColumnCleaning, list[str]]:
    codes, labels = codes_by_appearance(cells)
    counts = np.bincount(codes).tolist()
    own = {label: count for label, count in zip(labels, counts, strict=True) if not is_missing(label)}
    tally: Counter = Counter()
    for part in peers.gather(own):
        tally.update(part)

    notes = []
    if placeholders is None:
        gaps = gap_words_among(tally)
    else:
        keys = set(map(label_key, placeholders))
        gaps = [label for label in tally if label_key(label) in keys]
    if gaps and placeholders is None:
        listed = " and ".join(map(_quoted, gaps[:_MOST_QUOTED]))
        n_gaps = sum(tally[label] for label in gaps)
        notes.append(f"Read {listed} in {name} as a gap, in {n_gaps:,} of {tally.total():,} rows. {_OVERRULE}")
    for label in gaps:
        del tally[label]

    respellings = respellings_of(tally)
    if respellings:
        pairs = [f"{_quoted(label)} as {_quoted(usual)}" for label, usual in respellings.items()]
        listed = ", ".join(pairs[:_MOST_QUOTED])
        if len(pairs) > _MOST_QUOTED:
            listed += f" and {len(pairs) - _MOST_QUOTED:,} more labels likewise"
        notes.append(f"In {name}, read {listed}. To keep such classes apart, give them numbers or other names.")
    return ColumnCleaning(respellings=respellings | dict.fromkeys(gaps)), notes


def _quoted(label: Any) -> str:
    return shortened(repr(label), _LONGEST_QUOTE)
