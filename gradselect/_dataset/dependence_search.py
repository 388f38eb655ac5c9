"""The one place that settles how the rows depend on each other, wherever the user hasn't said.

Rows that depend on each other hold less evidence than their number suggests, so noise passes for signal. What is found
here is written into the rows as if the user had passed it, as ``groups``, ``timestamps`` and weights, with a note.
"""

import warnings
from collections.abc import Set
from dataclasses import replace
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.lookalikes import find_lookalikes, find_real_rows
from gradselect._dataset.preview import Preview
from gradselect._dataset.subject_keys import find_serial_numbers, find_subject_key
from gradselect._dataset.values import seconds
from gradselect._utils.codes import codes_by_appearance
from gradselect._utils.processes import Processes
from gradselect.exceptions import LeakWarning

# Whether rows that came without timestamps are a time series in some order.

_MIN_ROWS = 50
# So many rows in a row are looked at.
_MAX_ROWS = 2000
# A table that is sorted by a column that matters has a smooth trend, and no drift around it. So a polynomial of this
# degree in the row's position is taken off first.
_TREND_DEGREE = 5
# What is left of the target must have this autocorrelation, and that many standard errors of one.
_TARGET_AUTOCORRELATION = 0.3
_STANDARD_ERRORS = 3.0
# A column drifts if it changes in most rows and has this autocorrelation.
_COLUMN_AUTOCORRELATION = 0.5
# A sorted target may go the other way in this share of its steps, as where two sorted files were joined.
_UNSORTED_SHARE = 0.05


def drifts(everything: Preview, order: np.ndarray) -> bool:
    """Tell whether the target and some column both wander from row to row in this order, and so may seem related."""
    order = order[:_MAX_ROWS]
    if len(order) < _MIN_ROWS:
        return False
    ascending = np.sort(order)
    start = everything.take(ascending)
    places = np.searchsorted(ascending, order)
    least = max(_TARGET_AUTOCORRELATION, _STANDARD_ERRORS / np.sqrt(len(order)))
    if _autocorrelations(start.target[places]).mean() < least:
        return False

    places = places[start.first_copies[places] == places]  # a copy resembles its original, wherever that lies
    target = start.target[places]
    if len(places) < _MIN_ROWS or _autocorrelations(target).mean() < least or _is_sorted(target):
        return False
    values = start.standardised[places][:, ~start.categorical]
    changes_often = (values[1:] != values[:-1]).mean(axis=0) > 0.5
    return bool((changes_often & (_autocorrelations(values) > _COLUMN_AUTOCORRELATION)).any())


def _autocorrelations(values: np.ndarray) -> np.ndarray:
    """For each column of values (rows, any): the correlation of one row with the next, around the smooth trend."""
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(values)), _TREND_DEGREE)
    left = values - basis @ np.linalg.solve(basis.T @ basis, basis.T @ values)
    # What a trend leaves of a sorted column is smooth too, but next to nothing.
    floor = 0.02 * np.square(values - values.mean(axis=0)).sum(axis=0) + 1e-12
    return (left[1:] * left[:-1]).sum(axis=0) / np.maximum(np.square(left).sum(axis=0), floor)


def _is_sorted(target: np.ndarray) -> bool:
    """By a quantity, or class by class; perhaps in a few parts, such as a training and a test set."""
    steps = np.diff(target, axis=0)
    n_changes = np.count_nonzero(steps.any(axis=1))
    if n_changes < 3 * len(np.unique(target, axis=0)) < len(target) / 2:
        return True
    rises = (steps > 0).sum(axis=0)
    falls = (steps < 0).sum(axis=0)
    is_one_way = np.minimum(rises, falls) <= _UNSORTED_SHARE * (rises + falls)
    return bool(is_one_way[rises + falls > 0].any())


# Fewer rows than this show no dependence.
_MIN_ROWS_OF_SETTLE = 20
# A sample of this many times the root of the rows holds about 50 pairs, even if each subject has only two rows.
_SAMPLE_FACTOR = 10
_MIN_SAMPLE_ROWS = 1000
# So many columns of dates are tried as the order in time.
_MAX_DATE_COLUMNS = 2
# A serial number goes with the target if their correlation is this many standard errors.
_CLEAR_Z_SCORE = 4.0

_OR_INDEPENDENT = "Pass groups to name the subjects yourself, or groups=False if the rows are independent."
_OR_UNORDERED = "Pass timestamps to give the times yourself, or timestamps=False if the rows have no order."
ORDER_OF_THE_ROWS = f"Took the order of the rows as their order in time, since they drift in it. {_OR_UNORDERED}"


def index_levels_of(X: Any) -> list[np.ndarray]:
    """Return the levels of a pandas frame's index that hold dates or repeat."""
    index: Any = getattr(X, "index", None)
    if not hasattr(index, "get_level_values"):
        return []
    levels = []
    for number in range(index.nlevels):
        level = index.get_level_values(number)
        if hasattr(level, "to_timestamp"):  # periods, such as months
            level = level.to_timestamp()
        if getattr(level, "tz", None) is not None:
            level = level.tz_convert(None)
        if level.inferred_type in ("date", "datetime") and not level.hasnans:
            level = level.astype("datetime64[us]")
        if level.dtype.kind == "M" or not level.is_unique:
            levels.append(level.to_numpy())
    return levels


def settle_dependence(data: Dataset, kept_columns: Set[int], has_target: bool, processes: Processes) -> Dataset:
    """Return the data with its identifiers, made-up rows, subjects and order in time settled.

    The ``kept_columns`` are those in ``keep``, which are neither identifiers nor subjects. Without a target, nothing
    can pass for signal, so nothing is sought.
    """
    data = replace(data, columns=replace(data.columns, identifiers=()))
    if not has_target:
        return data
    search = _Search(data, kept_columns, processes)
    if data.times is None:  # beside timestamps, a serial number is a clock, and the test of trends judges it
        search.set_serial_numbers_aside()
    if data.hints.find_subjects:
        search.merge_made_up_rows()
    if data.hints.find_subjects and data.groups is None:
        search.find_subjects()
    if data.hints.find_order and data.times is None:
        search.find_order()
    if search.data.weights is not data.weights:  # a stream's other rows would bring the made-up ones back
        return search.data.without_stream()
    return search.data


class _Search:
    """Each step changes ``data``. Every process looks at its own, and all follow the first that found something."""

    def __init__(self, data: Dataset, kept_columns: Set[int], processes: Processes) -> None:
        self.data = data
        self._kept_columns = kept_columns
        self._processes = processes
        self._index = [level[data.row_numbers] for level in data.hints.index]
        self._look_again()

    def set_serial_numbers_aside(self) -> None:
        found = find_serial_numbers(self._sample) if self._can_tell else []
        columns = sorted(set().union(*self._processes.gather(found)) - self._kept_columns)
        for column in columns:
            label = self.data.columns.label(column)
            self._note(f"Left out column {label}, which numbers the rows. To use it all the same, put it in keep.")
            if self._can_tell and _goes_with_target(self._sample, column):
                message = (
                    f"Column {label} numbers the rows, and goes with the target. That would be a leak, so it isn't "
                    "kept. If it is a true cause, put it in keep; if it tells the time, pass it as timestamps."
                )
                warnings.warn(message, LeakWarning, stacklevel=5)
        if columns:
            self._add_identifiers(columns)
            self._look_again()

    def merge_made_up_rows(self) -> None:
        """Give each made-up row's weight to the nearest real row."""
        real_rows = find_real_rows(self._everything, self._sample) if self._can_tell else None
        n_made_up = 0
        if real_rows is not None:
            positions = self._everything.positions
            weights = np.bincount(positions[real_rows], self.data.weights[positions], len(self.data))
            n_made_up = len(positions) - int(np.count_nonzero(weights))
            self.data = replace(self.data, weights=weights)
            self._look_again()
        n_made_up = int(self._processes.sum(n_made_up))
        if n_made_up:
            self._note(
                f"Found {n_made_up:,} rows that lie between two others of their class, as SMOTE makes them. They add "
                "to the weight of the real rows, and are no further evidence. Pass groups=False if they are real."
            )

    def find_subjects(self) -> None:
        """Prefer a key that names the subjects, then sets of lookalikes, then a key that merely measures them."""
        index = [codes_by_appearance(level)[0].astype(np.float64) for level in self._index if level.dtype.kind != "M"]
        key = None
        if self._can_tell:
            exempt = {*self._kept_columns, *(self.data.columns.identifiers or ())}
            key = find_subject_key(self._everything, self._sample, index, exempt)
        key = next(filter(None, self._processes.gather(key)), None)
        is_label = key is not None and key.is_label

        lookalikes = None
        if self._can_tell and not is_label:
            lookalikes = find_lookalikes(self._everything, self._sample)
        if any(self._processes.gather(lookalikes is not None)):
            subjects = np.full(len(self.data), np.nan)
            if lookalikes is not None:
                subjects[self._everything.positions] = lookalikes
            self._set_subjects(subjects, "sets of rows that repeat or closely resemble each other")
        elif key is not None and key.column is None:
            self._set_subjects(index[key.index_level or 0], "the levels of the index")
        elif key is not None and key.column is not None:
            values = Preview(self.data, np.arange(len(self.data))).read(np.array([key.column]))[:, 0]
            self._set_subjects(values, f"the values of column {self.data.columns.label(key.column)}")
            if is_label:
                self._add_identifiers([key.column])

    def find_order(self) -> None:
        """Prefer a date index, then a column of dates, then the order of the rows."""
        dates = [seconds(level) for level in self._index if level.dtype.kind == "M"]
        is_usable = bool(dates) and self._is_time_index(dates[0])
        if self._all_with_rows(is_usable):
            self.data = replace(self.data, times=dates[0] if dates else np.zeros(0))
            self._note(f"Took the dates of the index as the timestamps. {_OR_UNORDERED}")
            return
        if self.data.groups is not None:  # a subject's rows may drift together as they like
            return

        everything = Preview(self.data, np.arange(len(self.data)))
        for column in list(self.data.columns.zones)[:_MAX_DATE_COLUMNS]:
            times = everything.read(np.array([column]))[:, 0]
            is_complete = self._all_with_rows(not np.isnan(times).any())
            if is_complete and any(self._processes.gather(self._drifts_in(times))):
                self.data = replace(self.data, times=times)
                label = self.data.columns.label(column)
                self._note(f"Took column {label} as the timestamps, since the rows drift with it. {_OR_UNORDERED}")
                return
        if any(self._processes.gather(self._drifts_in(self.data.row_numbers))):
            self.data = replace(self.data, times=self.data.row_numbers.astype(np.float64))
            self._note(ORDER_OF_THE_ROWS)

    def _look_again(self) -> None:
        self._everything = Preview(self.data, np.flatnonzero(self.data.weights))
        self._sample = self._everything
        if len(self._everything) >= _MIN_ROWS_OF_SETTLE:
            size = max(_MIN_SAMPLE_ROWS, int(_SAMPLE_FACTOR * len(self._everything) ** 0.5))
            self._sample = self._everything.sample(size).distinct()
        self._can_tell = len(self._sample) >= _MIN_ROWS_OF_SETTLE

    def _note(self, note: str) -> None:
        columns = self.data.columns
        self.data = replace(self.data, columns=replace(columns, notes=(*columns.notes, note)))

    def _add_identifiers(self, columns: list[int]) -> None:
        column_info = self.data.columns
        self.data = replace(
            self.data, columns=replace(column_info, identifiers=(*(column_info.identifiers or ()), *columns))
        )

    def _all_with_rows(self, holds: bool) -> bool:
        """Tell whether something holds on every process that has rows, of which there must be one."""
        answers = [answer for answer, n_rows in self._processes.gather((holds, len(self.data))) if n_rows]
        return bool(answers) and all(answers)

    def _set_subjects(self, labels: np.ndarray, origin: str) -> None:
        """A row without a label is a subject of its own."""
        subjects = np.unique(labels, return_inverse=True, equal_nan=False)[1]
        self.data = replace(self.data, groups=subjects)
        n_subjects = int(self._processes.sum(len(np.unique(subjects[self._everything.positions]))))
        self._note(
            f"Took {origin} as {n_subjects:,} subjects, since the rows of one are alike in the target and in most "
            f"columns. {_OR_INDEPENDENT}"
        )

    def _is_time_index(self, times: np.ndarray) -> bool:
        """A panel's dates are sorted within each subject at best, and a shuffled series' not at all."""
        if np.isnan(times).any() or len(np.unique(times)) < 2:
            return False
        steps = np.diff(times)
        is_sorted = (steps >= 0).all() or (steps <= 0).all()
        return bool(is_sorted or len(self._index) > 1 or self.data.groups is not None or self._drifts_in(times))

    def _drifts_in(self, times: np.ndarray) -> bool:
        return self._can_tell and drifts(self._everything, np.argsort(times[self._everything.positions], kind="stable"))


def _goes_with_target(sample: Preview, column: int) -> bool:
    ranks = sample.read(np.array([column]))[:, 0].argsort().argsort()
    ranks = (ranks - ranks.mean()) / ranks.std()
    z_scores = ranks @ sample.target / np.maximum(np.linalg.norm(sample.target, axis=0), 1e-12)
    return bool(np.abs(z_scores).max() > _CLEAR_Z_SCORE)
