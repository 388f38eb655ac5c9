"""Cutting columns into the bins of ``effects``, with labels in the columns' own units.

A number is cut at round values near its quantiles, and a frequent value has a bin to itself. A category's bins are its
frequent levels, and one for all others. Missing values are a bin too. No label gives away a single row: small bins are
joined, and the least and the greatest value aren't named.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gradselect._dataset.dataset import Columns
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._dataset.text_cells import DATE, DURATION
from gradselect._dataset.values import Reading
from gradselect._preprocessing.column_transforms import count_known, working_dtype
from gradselect._preprocessing.encoded import EncodedData
from gradselect._utils.processes import Processes

MISSING_LABEL = "(missing)"
OTHER_LABEL = "(other)"

# A number is cut at up to this many quantiles, as scorecards are.
_MAX_QUANTILES = 10
# A small table gets fewer, so that each mean rests on about this many rows.
_ROWS_PER_BIN = 15
# The quantiles are taken from this many rows, since bins needn't be quite equal.
_QUANTILE_ROWS = 1500
# A number with no more values than this has a bin for each.
_FEW_VALUES = 12
# A number's bin of fewer rows than this is joined to its neighbour.
MIN_ROWS = 5
# A level needs this many rows for a bin of its own, since its label is a cell of the table.
_MIN_LEVEL_ROWS = 10
# At most this many levels have one, which a table or a plot can still show.
_MAX_LEVELS = 20
# Rounding moves a cut by at most this part of its distance to the next.
_MAX_SHIFT = 0.15
# Dates and durations are cut at whole days, hours, minutes or seconds.
_TIME_STEPS = (86_400, 3600, 60, 1)

# Each column has this many slots for bins, of which the last is for missing values. A frequent value takes two cuts.
N_SLOTS = 2 * _FEW_VALUES + 2
MISSING_SLOT = N_SLOTS - 1


class _Cut(NamedTuple):
    """The upper end of one bin, and the lower end of the next. Cuts sort in ascending order."""

    value: float
    is_above: bool  # whether the cut lies above the value itself, which then belongs to the lower bin


@dataclass(frozen=True)
class Binned:
    """Some columns in bins."""

    slots: np.ndarray  # (columns, rows): each row's bin
    labels: list[dict[int, str]]  # for each column, the label of each slot that has rows in any process


def bin_columns(
    rows: EncodedData, columns: np.ndarray, column_info: Columns, texts: Mapping[int, Mapping], processes: Processes
) -> Binned:
    """Cut these columns, which ascend, into bins. All processes must make this call.

    ``texts`` has, for the categories whose levels may be named, the text of each code.
    """
    encoder = rows.encoder
    cells = _read(rows, columns)
    parts = processes.gather(np.sort(_read(rows.subsample(_QUANTILE_ROWS // processes.size), columns), axis=1))
    ordered = parts[0] if len(parts) == 1 else np.sort(np.hstack(parts), axis=1)
    n_known = count_known(ordered).tolist()
    readings = column_info.readings_by_position

    slots = np.empty(cells.shape, dtype=np.uint8)
    counts = np.zeros((len(columns), N_SLOTS), dtype=np.int64)
    cuts: dict[int, list[_Cut]] = {}
    dtypes: dict[int, np.dtype] = {}
    for place, column in enumerate(columns.tolist()):
        if column in encoder.levels:
            n_levels = min(len(encoder.levels[column].codes), _MAX_LEVELS)
            levels = encoder.level_numbers(rows, np.array([column]))[0]
            slots[place] = np.where(levels < n_levels, levels, _MAX_LEVELS)
        else:
            is_time = readings.get(column, Reading()).kind in (DATE, DURATION)
            sample = ordered[place, : n_known[place]]
            cuts[column] = _choose_cuts(sample, is_time)
            dtypes[column] = _own_dtype(sample)
            slots[place] = _slots_between(cells[place].astype(dtypes[column], copy=False), cuts[column])
        if encoder.has_missing[column] or column in encoder.levels:
            slots[place, np.isnan(cells[place])] = MISSING_SLOT
        counts[place] = np.bincount(slots[place], minlength=N_SLOTS)

    labels = []
    for place, (column, n_rows) in enumerate(zip(columns.tolist(), processes.sum(counts).tolist(), strict=True)):
        if column in encoder.levels:
            moves, of_column = _pool_levels(n_rows, encoder.levels[column].codes, texts.get(column, {}))
        else:
            moves, of_column = _join_ranges(n_rows, cuts[column], readings.get(column, Reading()), dtypes[column])
        for slot, destination in moves.items():
            slots[place, slots[place] == slot] = destination
        if n_rows[MISSING_SLOT]:
            of_column[MISSING_SLOT] = MISSING_LABEL
        labels.append(of_column)
    return Binned(slots, labels)


def unnamed_level(slot: int) -> str:
    """Return the label of a level whose text is withheld or unknown. The most frequent level is the first."""
    return f"(level {slot + 1})"


def _read(rows: EncodedData, columns: np.ndarray) -> np.ndarray:
    """Return the cells (columns, rows), with NaN in the place of placeholders."""
    dtype = working_dtype(rows.source.read(rows.rows[:0], columns))
    cells = np.empty((len(columns), len(rows)), dtype)
    for span in spans(len(rows), BLOCK_VALUES // max(len(columns), 1)):  # Reading all at once would copy them thrice.
        cells[:, span] = rows.source.read(rows.rows[span], columns).T
    placeholders = rows.encoder.placeholders[columns]
    if np.isnan(placeholders).all():
        return cells
    return np.where(cells == placeholders[:, None], np.nan, cells)


def _own_dtype(sample: np.ndarray) -> np.dtype:
    """Return float32 for a column of such fractions, even if other columns made the table float64.

    As float64, its 0.3 would lie above a cut at 0.3.
    """
    with np.errstate(over="ignore"):
        holds_float32 = (sample.astype(np.float32) == sample).all()
    return np.dtype(np.float32) if holds_float32 and (sample % 1).any() else sample.dtype


def _choose_cuts(ordered: np.ndarray, is_time: bool) -> list[_Cut]:
    """Return the ascending cuts for a sample of a column's known values, which is sorted."""
    if not len(ordered):
        return []
    ends = np.append(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, len(ordered))
    values = ordered[ends - 1]
    if len(values) <= min(_FEW_VALUES, len(ordered) / 2):
        return [_Cut(value, is_above) for value in values.tolist() for is_above in (False, True)]

    # A value counts for no more rows than a bin has, so that a column of mostly zeros has bins for the rest too.
    n_bins = min(max(len(ordered) // _ROWS_PER_BIN, 2), _MAX_QUANTILES)
    rows_per_bin = max(len(ordered) / n_bins, 2)
    counts = ends.copy()
    counts[1:] -= ends[:-1]
    cumulative = np.minimum(counts, rows_per_bin).cumsum()
    frequent = values[counts >= rows_per_bin].tolist()
    quantiles = values[cumulative.searchsorted(cumulative[-1] / n_bins * np.arange(1, n_bins))].tolist()

    cuts = {_Cut(value, is_above) for value in frequent for is_above in (False, True)}
    marks = sorted({float(values[0]), *quantiles, *frequent, float(values[-1])})
    for below, value, above in zip(marks, marks[1:], marks[2:], strict=False):
        if value not in frequent:
            cuts.add(_Cut(_rounded(value, _MAX_SHIFT * min(value - below, above - value), is_time), True))
    if not cuts:  # the only quantile is the least value
        cuts.add(_Cut(marks[0], True))
    return sorted(cuts)[: MISSING_SLOT - 1]


def _rounded(value: float, max_shift: float, is_time: bool) -> float:
    """Return the roundest number that lies no further than ``max_shift`` from the value."""
    if not 0 < max_shift < math.inf:
        return value
    if is_time:
        for step in _TIME_STEPS:
            if step <= 2 * max_shift or value % step == 0:
                return step * round(value / step)
    return round(value, -math.floor(math.log10(max_shift) + math.log10(2)))


def _slots_between(cells: np.ndarray, cuts: list[_Cut]) -> np.ndarray:
    """Return the number of cuts below each cell. Cuts are compared in the cells' own precision."""
    values = np.array([cut.value for cut in cuts], dtype=cells.dtype)
    is_above = [cut.is_above for cut in cuts]
    if not all(is_above):
        values = np.where(is_above, values, np.nextafter(values, values.dtype.type(-np.inf)))
    return (cells > values[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)


def _pool_levels(n_rows: list[int], codes: np.ndarray, texts: Mapping) -> tuple[dict[int, int], dict[int, str]]:
    """Return where the slots of rare levels move to, and the labels of the slots that are left."""
    moves = {}
    labels = {}
    for slot in range(_MAX_LEVELS):
        if n_rows[slot] >= _MIN_LEVEL_ROWS:
            labels[slot] = texts.get(int(codes[slot]), unnamed_level(slot))
        elif n_rows[slot]:
            moves[slot] = _MAX_LEVELS
    if moves or n_rows[_MAX_LEVELS]:
        labels[_MAX_LEVELS] = OTHER_LABEL
    return moves, labels


def _join_ranges(
    n_rows: list[int], cuts: list[_Cut], reading: Reading, dtype: np.dtype
) -> tuple[dict[int, int], dict[int, str]]:
    """Return where the slots of a number's small bins move to, and the labels of the slots that are left."""
    runs: list[list[int]] = []  # of slots that make one bin
    n_in_run = MIN_ROWS
    for slot in range(len(cuts) + 1):
        if not n_rows[slot]:
            continue
        if n_in_run >= MIN_ROWS:
            runs.append([])
            n_in_run = 0
        runs[-1].append(slot)
        n_in_run += n_rows[slot]
    if n_in_run < MIN_ROWS and len(runs) > 1:
        runs[-2:] = [runs[-2] + runs[-1]]

    words = [_in_words(cut.value, reading, dtype) for cut in cuts]
    moves = {slot: run[0] for run in runs for slot in run[1:]}
    labels = {}
    for run in runs:
        # A bin at either end is left open, unless it holds one value.
        is_one_value = len(run) == 1 and 0 < run[0] < len(cuts) and cuts[run[0] - 1].value == cuts[run[0]].value
        low = run[0] - 1
        high = run[-1]
        if is_one_value and n_rows[high] >= MIN_ROWS:
            labels[run[0]] = words[high]
        elif len(runs) == 1:
            labels[run[0]] = "(any)"
        elif run is runs[0]:
            labels[run[0]] = f"{'<=' if cuts[high].is_above else '<'} {words[high]}"
        elif run is runs[-1]:
            labels[run[0]] = f"{'>' if cuts[low].is_above else '>='} {words[low]}"
        else:
            opening = "(" if cuts[low].is_above else "["
            closing = "]" if cuts[high].is_above else ")"
            labels[run[0]] = f"{opening}{words[low]}, {words[high]}{closing}"
    return moves, labels


def _in_words(value: float, reading: Reading, dtype: np.dtype) -> str:
    """Return a number, a date or a duration as text. A date with a time zone is given in UTC."""
    if reading.kind == DATE:
        moment = np.datetime64(round(value * 1000), "ms") if not reading.zone else np.datetime64(int(value), "s")
        text = str(np.datetime_as_string(moment, unit="auto")).replace("T", " ")
        return f"{text} UTC" if reading.zone else text
    if reading.kind == DURATION and abs(value) < pd.Timedelta.max.total_seconds():
        return str(pd.Timedelta(seconds=value)).removesuffix(" 00:00:00")
    return str(dtype.type(value + 0.0)).removesuffix(".0")  # adding zero turns -0.0 into 0.0
