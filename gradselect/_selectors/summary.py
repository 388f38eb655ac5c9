"""A fitted selector as a table."""

import warnings

import numpy as np

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.readings import CATEGORY, PROSE, UNREAD, Reading
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._dataset.text_cells import NUMBER
from gradselect._dataset.text_tally import FEW_LEVELS
from gradselect._preprocessing.encoded import EncodedData
from gradselect._selectors.result import Result
from gradselect._utils.linalg import product
from gradselect._utils.processes import Processes
from gradselect.exceptions import GradSelectWarning

# Which of the best columns each other column most resembles, noted at fit time for any later count.

_ROWS = 500
# The best columns that others are compared with: the kept ones, but at least and at most this many.
_MIN_REFERENCES, _MAX_REFERENCES = 50, 500
# So many of the best columns are compared with them, and so many exact copies.
_MAX_COMPARED = 10_000
# Two columns are said to be alike from this correlation on.
SUBSTITUTE_CORRELATION = 0.5


def find_substitutes(
    encoded: EncodedData, ranks: np.ndarray, n_kept: int, processes: Processes
) -> dict[str, np.ndarray]:
    """Triples of a column, a better one, and their absolute correlation. Going down the ranking, a triple is noted only
    if it beats the column's earlier ones; so its closest among the best ``k`` is its last triple within ``k``."""
    encoder = encoded.encoder
    sample = encoded.subsample(_ROWS // processes.size)
    owners = encoder.input_columns
    # A column speaks through its value, or through its category's common levels; never through a missing flag.
    common = np.isin(owners, list(encoder.levels)) & ~encoder.is_rare
    speaks = (encoder.variance > 0) & (common | (np.diff(owners, prepend=-1) > 0))
    best = np.argsort(ranks, kind="stable")
    references = np.flatnonzero(speaks & np.isin(owners, best[: np.clip(n_kept, _MIN_REFERENCES, _MAX_REFERENCES)]))
    chosen = speaks & np.isin(owners, best[:_MAX_COMPARED])
    chosen[np.flatnonzero(speaks & np.isin(encoder.copy_of, encoder.copy_of[references]))[:_MAX_COMPARED]] = True
    compared = np.flatnonzero(chosen)
    n_rows = int(processes.sum(len(sample)))

    def standardised(inputs: np.ndarray) -> np.ndarray:
        values = sample.read_inputs(inputs).cpu().numpy()
        values = values - processes.sum(values.sum(axis=0)) / n_rows
        values /= np.sqrt(processes.sum(np.einsum("ij,ij->j", values, values))) + 1e-3
        return values

    by_rank = np.argsort(ranks[owners[references]], kind="stable")
    known, known_columns = standardised(references).T[by_rank], owners[references][by_rank]
    found = [(np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.float32))]
    for span in spans(len(compared) * bool(len(references)), 4 * BLOCK_VALUES // _ROWS):
        inputs = compared[span]
        closeness = np.abs(processes.sum(product(known, standardised(inputs))))
        closeness *= ranks[known_columns, None] < ranks[owners[inputs]]
        twins, columns = np.nonzero(np.diff(np.maximum.accumulate(closeness), axis=0, prepend=np.float32(0)))
        found.append((owners[inputs][columns], known_columns[twins], closeness[twins, columns]))
    return dict(zip(("columns", "twins", "correlations"), map(np.concatenate, zip(*found, strict=True)), strict=True))


def closest_kept(triples: dict[str, np.ndarray], support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the other kept one that it most resembles, or -1, and their correlation, or NaN."""
    twins, correlations = np.full(len(support), -1), np.full(len(support), np.nan)
    worse, better, closeness = (triples[name] for name in ("columns", "twins", "correlations"))
    both = support[worse] & support[better] & (closeness >= SUBSTITUTE_CORRELATION)
    usable = both | (support[better] & ~support[worse])
    columns, others = np.append(worse[usable], better[both]), np.append(better[usable], worse[both])
    closeness = np.append(closeness[usable], closeness[both])
    strongest_first = np.argsort(-closeness, kind="stable")
    found, first = np.unique(columns[strongest_first], return_index=True)
    twins[found], correlations[found] = others[strongest_first[first]], np.minimum(closeness[strongest_first[first]], 1)
    return twins, correlations


# How each column was read, in words, and which columns of text carry nothing as they were read.

# A category is an identifier if this share of its values are distinct.
_IDENTIFIER_SHARE = 0.9
# From this share on, many levels occur only once, and those carry nothing.
_LOST_SHARE = 0.5
# Fewer values than this show neither.
_MIN_VALUES = 20
# Levels are counted in at most this many rows.
_MAX_ROWS = 5000
# A message names at most this many columns.
_MAX_NAMES = 20


def readings_in_words(data: Dataset) -> dict[int, str]:
    """Return how each column was read that isn't plain numbers."""
    words = {}
    for column, reading in _readings(data.columns).items():
        words[column] = _category_in_words(data, column, reading) if reading.is_category else str(reading)
    for column in data.columns.identifiers or ():
        plain = words.get(column, NUMBER)
        if "(" not in plain:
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
            f"Couldn't read {_named(data.columns, lost)} as numbers or dates of one kind and unit. Most values differ, "
            "so as categories they carry next to nothing. Convert what holds measurements, and leave out the rest.",
            GradSelectWarning,
            stacklevel=5,
        )
    notes = []
    if partly_lost:
        notes.append(
            f"Read {_named(data.columns, partly_lost)} as categories, since the digits aren't numbers or dates of one "
            "kind and unit. Convert what holds measurements."
        )
    if names_or_prose:
        notes.append(
            f"Took {_named(data.columns, names_or_prose)} for identifiers or free text. Most values differ, so as "
            "categories they carry next to nothing. Convert what holds measurements."
        )
    return notes


def _readings(columns: Columns) -> dict[int, Reading]:
    categories = dict.fromkeys(np.flatnonzero(columns.categorical).tolist(), Reading(CATEGORY))
    return categories | columns.readings_by_position


def _count_levels(data: Dataset, column: int) -> tuple[int, float]:
    """Return the number of a category's levels, and that number as a share of its values."""
    codes = data.values[:_MAX_ROWS, column]
    known = codes[~np.isnan(codes)]
    n_levels = len(np.unique(known))
    return n_levels, n_levels / len(known) if len(known) >= _MIN_VALUES else 0.0


def _category_in_words(data: Dataset, column: int, reading: Reading) -> str:
    _, share = _count_levels(data, column)
    if reading.kind == UNREAD and share >= _LOST_SHARE:
        return f"{CATEGORY} (couldn't be read as numbers or dates)"
    if share < _IDENTIFIER_SHARE:
        return CATEGORY
    look = PROSE if reading.kind == PROSE else "an identifier"
    return f"{CATEGORY} (looks like {look})"


def _named(column_info: Columns, columns: list[int]) -> str:
    labels = ", ".join(map(column_info.label, columns[:_MAX_NAMES]))
    if len(columns) > _MAX_NAMES:
        return f"columns {labels} and {len(columns) - _MAX_NAMES:,} more"
    return f"columns {labels}" if len(columns) > 1 else f"column {labels}"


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
        "resembles": np.append(names, [None])[substitutes],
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
