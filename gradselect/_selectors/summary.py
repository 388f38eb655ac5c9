"""The table that ``summary()`` returns, and the facts about the columns that a fit notes for it.

A fitted selector holds no rows, so two things are worked out during the fit: which columns are substitutes for one
another (``find_substitutes``), and how each column was read (``readings_in_words`` and ``report_unread``).
``summary_columns`` puts them together with the ranking.
"""

import warnings

import numpy as np
import pandas as pd

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._dataset.text_cells import NUMBER
from gradselect._dataset.text_tally import FEW_LEVELS
from gradselect._dataset.values import CATEGORY, PROSE, UNREAD, Reading
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import Encoder
from gradselect._selectors.result import Result
from gradselect._utils.linalg import product
from gradselect._utils.processes import Processes
from gradselect.exceptions import GradSelectWarning

# Two columns count as substitutes for each other from this absolute correlation on.
SUBSTITUTE_CORRELATION = 0.5
# Correlations are measured on this many rows, which gives a standard error of at most 1 / sqrt(500), or 0.045.
_CORRELATION_ROWS = 500
# Columns are compared with the kept ones, but with at least this many of the best, since the count may be raised later.
_MIN_REFERENCES = 50
# They are compared with at most this many, to bound the time.
_MAX_REFERENCES = 500
# For the same reason, only this many of the best columns are compared, and as many exact copies of the references.
_MAX_COMPARED = 10_000
# Added to an input's norm, so that one that is constant in the sample has a correlation of 0.
_NORM_OFFSET = 1e-3
# The key of each pair's better-ranked column. Saved selectors store it, so it can't change.
_BETTER = "twins"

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
    return pd.DataFrame(columns, index=positions)


def summary_columns(result: Result, support: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Return the columns of ``summary``, best row first. ``support`` marks what is kept, if not the result's own.

    A private fit notes no substitutes, directions or readings, so those are left empty.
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
    }
    if result.cost_model is not None:
        columns["price"] = result.cost_model.prices
    order = np.argsort(result.ranks, kind="stable")
    return {name: values[order] for name, values in columns.items()}


def closest_kept(pairs: dict[str, np.ndarray], support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each column the other kept column that it is most correlated with, or -1, and the correlation, or NaN.

    ``pairs`` is what ``find_substitutes`` returned. Two kept columns name each other only if they are substitutes.
    """
    worse = pairs["columns"]
    better = pairs[_BETTER]
    strengths = pairs["correlations"]
    is_mutual = support[worse] & support[better] & (strengths >= SUBSTITUTE_CORRELATION)
    names_better = is_mutual | (support[better] & ~support[worse])

    # A mutual pair is listed a second time, the other way round.
    columns = np.append(worse[names_better], better[is_mutual])
    others = np.append(better[names_better], worse[is_mutual])
    strengths = np.append(strengths[names_better], strengths[is_mutual])

    strongest_first = np.argsort(-strengths, kind="stable")
    _, first_of_column = np.unique(columns[strongest_first], return_index=True)
    chosen = strongest_first[first_of_column]

    closest = np.full(len(support), -1)
    correlations = np.full(len(support), np.nan)
    closest[columns[chosen]] = others[chosen]
    correlations[columns[chosen]] = np.minimum(strengths[chosen], 1)
    return closest, correlations


def find_substitutes(
    encoded: EncodedData, ranks: np.ndarray, n_kept: int, processes: Processes
) -> dict[str, np.ndarray]:
    """Find, for each column, the better-ranked columns that it is most correlated with. All processes must call this.

    The result has three arrays of one length, which list pairs: the "columns", the better-ranked column of each, and
    their absolute "correlations". Going down the ranking, a pair is listed only if its correlation beats that column's
    earlier pairs. So the list is short, and still holds each column's closest among the best ``k``, for any ``k``.
    """
    input_columns = encoded.encoder.input_columns
    input_ranks = ranks[input_columns]
    sample = encoded.subsample(_CORRELATION_ROWS // processes.size)
    n_rows = int(processes.sum(len(sample)))

    references, compared = _inputs_to_compare(encoded.encoder, ranks, n_kept)
    best_first = np.argsort(input_ranks[references], kind="stable")
    reference_values = _unit_vectors(sample, references, n_rows, processes).T[best_first]
    references = references[best_first]

    pairs: dict[str, np.ndarray] = {
        "columns": np.zeros(0, dtype=np.intp),
        _BETTER: np.zeros(0, dtype=np.intp),
        "correlations": np.zeros(0, dtype=np.float32),
    }
    for block in spans(len(compared), 4 * BLOCK_VALUES // _CORRELATION_ROWS):
        inputs = compared[block]
        # The absolute correlations (references, inputs), of which only those with a better-ranked reference count.
        matrix = np.abs(processes.sum(product(reference_values, _unit_vectors(sample, inputs, n_rows, processes))))
        matrix[input_ranks[references, None] >= input_ranks[inputs]] = 0
        better, worse = _running_maxima(matrix)
        pairs["columns"] = np.append(pairs["columns"], input_columns[inputs[worse]])
        pairs[_BETTER] = np.append(pairs[_BETTER], input_columns[references[better]])
        pairs["correlations"] = np.append(pairs["correlations"], matrix[better, worse])
    return pairs


def _inputs_to_compare(encoder: Encoder, ranks: np.ndarray, n_kept: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs of the best columns, which are the references, and the inputs to compare with them.

    A column is represented by its value, or by the indicators of its frequent levels, but never by its missing flag.
    """
    input_columns = encoder.input_columns
    is_first_of_column = np.diff(input_columns, prepend=-1) > 0
    is_frequent_level = np.isin(input_columns, list(encoder.levels)) & ~encoder.is_rare
    is_usable = (encoder.variance > 0) & (is_first_of_column | is_frequent_level)

    best = np.argsort(ranks, kind="stable")
    n_references = np.clip(n_kept, _MIN_REFERENCES, _MAX_REFERENCES)
    references = np.flatnonzero(is_usable & np.isin(input_columns, best[:n_references]))
    if not len(references):
        return references, references

    is_compared = is_usable & np.isin(input_columns, best[:_MAX_COMPARED])
    # An exact copy of a good column adds nothing to it, and so may rank last of all.
    copies = np.flatnonzero(is_usable & np.isin(encoder.copy_of, encoder.copy_of[references]))
    is_compared[copies[:_MAX_COMPARED]] = True
    return references, np.flatnonzero(is_compared)


def _unit_vectors(sample: EncodedData, inputs: np.ndarray, n_rows: int, processes: Processes) -> np.ndarray:
    """Return the inputs (rows, inputs), centred and of norm 1 over the ``n_rows`` of all processes."""
    values = sample.read_inputs(inputs).cpu().numpy()
    values = values - processes.sum(values.sum(axis=0)) / n_rows
    values /= np.sqrt(processes.sum(np.einsum("ij,ij->j", values, values))) + _NORM_OFFSET
    return values


def _running_maxima(matrix: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the indices of the entries that are greater than zero, and than all entries above them."""
    return np.nonzero(np.diff(np.maximum.accumulate(matrix), axis=0, prepend=np.float32(0)))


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
