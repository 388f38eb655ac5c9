"""Finding how the rows depend on each other, wherever the user hasn't said.

Rows that depend on each other hold less evidence than their number suggests, so noise passes for signal. The search
goes from the plainest signs to the faintest:

1. Serial numbers (``subjects``), and rows that SMOTE made up (``smote``).
2. Subjects that a column names, or whose rows are nearly equal (``subjects``).
3. Dates that order the rows, and several series that take turns (``drift``).
4. Runs of alike rows, drift in the order of the rows, and clusters of alike rows (``loose_subjects`` and ``drift``).

What it finds is written into the data set as if the user had passed it, as ``groups``, ``timestamps`` and weights, with
a note. It runs in every default fit, so it looks at a sample first.
"""

import warnings
from collections.abc import Set
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.drift import drifts, find_series_column, subjects_drift
from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.loose_subjects import find_clusters, find_runs
from gradselect._dataset.preview import Preview
from gradselect._dataset.smote import find_made_up_rows
from gradselect._dataset.subjects import Key, find_lookalikes, find_serial_numbers, find_subject_key, last_word_of_name
from gradselect._dataset.values import seconds
from gradselect._utils.processes import Processes
from gradselect.exceptions import LeakWarning

T = TypeVar("T")

# Fewer rows than this show no dependence.
_MIN_ROWS = 20
# A sample of this many times the root of the rows holds about 50 pairs, even if each subject has only two rows.
_SAMPLE_FACTOR = 10
# A table of up to this many rows is quick to search whole, and no sample is smaller.
_MIN_SAMPLE_ROWS = 1000
# So many columns of dates are tried as the order in time.
_MAX_DATE_COLUMNS = 2
# A column of numbers is tried as the order in time if its name ends in one of these words.
_WORDS_OF_TIMES = frozenset({"date", "datetime", "epoch", "time", "timestamp", "ts"})
# A serial number goes with the target if their correlation is this many standard errors.
_LEAK_Z_SCORE = 4.0
# A divisor is at least this, so that constant values give a correlation of 0.
_TINY = 1e-12

_ARE_ALIKE = "the rows of one depend on each other in the target and in many columns"
# Each note on what was found ends by saying how to overrule it.
_OR_INDEPENDENT = "Pass groups to name the subjects yourself, or groups=False if the rows are independent."
_OR_UNORDERED = "Pass timestamps to give the times yourself, or timestamps=False if the rows have no order."
ORDER_OF_THE_ROWS = f"Took the order of the rows as their order in time, since they drift in it. {_OR_UNORDERED}"


def settle_dependence(data: Dataset, kept_columns: Set[int], has_target: bool, processes: Processes) -> Dataset:
    """Return the data with its identifiers, made-up rows, subjects and order in time settled.

    The ``kept_columns`` are those in ``keep``, which are never set aside as identifiers. Without a target, nothing
    can pass for signal, so nothing is sought.
    """
    data = replace(data, columns=replace(data.columns, identifiers=()))
    if not has_target:
        return data
    search = _DependenceSearch(data, kept_columns, processes)
    if data.times is None:  # beside timestamps, a serial number is a clock, and the test of trends judges it
        search.set_serial_numbers_aside()
    if data.hints.find_subjects:
        search.leave_out_made_up_rows()
    if data.hints.find_subjects and data.groups is None:
        search.find_subjects()
    if data.hints.find_order and data.times is None:
        search.find_dates()
    if data.hints.find_subjects and data.groups is None:
        search.find_panel()

    # The weaker signs count only while the rows still seem independent. Runs come before drift, since they drift too.
    # Clusters come after it, since the stretches of a series are clusters too.
    if data.hints.find_subjects and search.seem_independent:
        search.find_runs()
    if data.hints.find_order and search.seem_independent:
        search.find_drift()
    if data.hints.find_subjects and search.seem_independent:
        search.find_clusters()
    return search.data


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


class _DependenceSearch:
    """The steps of the search, each of which writes what it finds into ``data``.

    In a distributed fit, every process looks at its own rows, and all follow the first that found something. So a
    process with too few rows to look at still makes every call of ``processes``.
    """

    def __init__(self, data: Dataset, kept_columns: Set[int], processes: Processes) -> None:
        self.data = data
        self._kept_columns = kept_columns
        self._processes = processes
        self._index = [level[data.row_numbers] for level in data.hints.index]
        self._refresh_previews()

    @property
    def seem_independent(self) -> bool:
        """Whether the rows have neither subjects nor times, so far."""
        return self.data.groups is None and self.data.times is None

    def set_serial_numbers_aside(self) -> None:
        """Mark the columns that number the rows as identifiers, and warn of any that goes with the target."""
        found_here = find_serial_numbers(self._sample) if self._has_enough_rows else []
        found_anywhere = set().union(*self._processes.gather(found_here))
        columns = sorted(found_anywhere - self._kept_columns)
        for column in columns:
            label = self.data.columns.label(column)
            self._note(f"Left out column {label}, which numbers the rows. To use it all the same, put it in keep.")
            if self._has_enough_rows and _goes_with_target(self._sample, column):
                message = (
                    f"Column {label} numbers the rows, and goes with the target. That would be a leak, so it isn't "
                    "kept. If it is a true cause, put it in keep; if it tells the time, pass it as timestamps."
                )
                warnings.warn(message, LeakWarning, stacklevel=5)
        if columns:
            self._add_identifiers(columns)
            self._refresh_previews()

    def leave_out_made_up_rows(self) -> None:
        """Give the rows that SMOTE made up a weight of 0, so that the result is that of the real rows."""
        made_up = np.zeros(0, dtype=np.intp)
        if self._has_enough_rows:
            made_up = self._all_rows.positions[find_made_up_rows(self._all_rows, self._sample)]
        n_made_up = int(self._processes.sum(len(made_up)))
        if not n_made_up:
            return
        # A sample lacks many of the real rows that were blended.
        if self._processes.sum(int(self.data.stream is not None)):
            raise ValueError(
                "Some rows lie between two others of their class, as SMOTE makes them, and would count as evidence. "
                "The table is too large to find them all. Pass only the real rows, or groups=False if these are real."
            )
        if len(made_up):
            weights = self.data.weights.copy()
            weights[made_up] = 0
            self.data = replace(self.data, weights=weights)
            self._refresh_previews()
        self._note(
            f"Found {n_made_up:,} rows that lie between two others of their class, as SMOTE makes them. They are no "
            "further evidence, so they were left out. Pass groups=False if they are real."
        )

    def find_subjects(self) -> None:
        """Set the subjects: by a column such as a patient number, by nearly equal rows, or by any column they share."""
        index_codes = []
        for level in self._index:
            if level.dtype.kind != "M":
                codes, _ = codes_by_appearance(level)
                index_codes.append(codes.astype(np.float64))
        key = self._agree_on_key(index_codes)
        is_identifier = key is not None and key.is_identifier

        lookalikes = None
        if self._has_enough_rows and not is_identifier:
            lookalikes = find_lookalikes(self._all_rows, self._sample)
        if self._set_found_subjects(lookalikes, "sets of rows that repeat or closely resemble each other"):
            return
        if key is not None and key.index_level is not None:
            self._set_subjects(index_codes[key.index_level], "the levels of the index")
        elif key is not None and key.column is not None:
            label = self.data.columns.label(key.column)
            self._set_subjects(self._read_column(key.column), f"the values of column {label}")
            if is_identifier:
                self._add_identifiers([key.column])

    def find_runs(self) -> None:
        """Set the subjects, if the table is made of runs of rows that resemble each other."""
        runs = find_runs(self._all_rows) if self._has_enough_rows else None
        if self._set_found_subjects(runs, "runs of neighbouring rows that resemble each other"):
            self.data = replace(self.data, hints=replace(self.data.hints, subjects_are_runs=True))

    def find_clusters(self) -> None:
        """Set the subjects, if the rows form small clusters that each have a target of their own."""
        clusters = find_clusters(self._all_rows, self._sample) if self._has_enough_rows else None
        self._set_found_subjects(clusters, "clusters of rows that resemble each other")

    def find_dates(self) -> None:
        """Set the times: by a date index, or else by a column of dates."""
        dates = [seconds(level) for level in self._index if level.dtype.kind == "M"]
        is_usable = bool(dates) and self._is_time_index(dates[0])
        if self._holds_everywhere(is_usable):
            times = dates[0] if dates else np.zeros(0)  # a process without rows may have no dates
            self.data = replace(self.data, times=times)
            self._note(f"Took the dates of the index as the timestamps. {_OR_UNORDERED}")
            return
        if self.data.groups is not None:  # Tests then count subjects, whatever order each one's rows have.
            return

        self._try_as_times(self._date_columns)

    def find_panel(self) -> None:
        """Set whichever of the subjects and the times is lacking, if the rows are several series that take turns."""
        if self.data.times is not None:
            if self.data.groups is None:
                self._try_as_panel(self.data.times)
            return
        if not self.data.hints.find_order:
            return
        for column in self._date_columns:
            times = self._read_column(column)
            if self._is_complete(times) and self._try_as_panel(times):
                self._set_times_to_column(column, times)
                return
        if self.data.groups is None and self._try_as_panel(self.data.row_numbers):
            self._set_times_to_row_order()

    def find_drift(self) -> None:
        """Set the times: by the order of the rows, or else by a column of numbers that is named like a time."""
        if any(self._processes.gather(self._drifts_in(self.data.row_numbers))):
            self._set_times_to_row_order()
            return
        column_info = self.data.columns
        numeric = [column for column in self._all_rows.columns.tolist() if not column_info.categorical[column]]
        named = [column for column in numeric if last_word_of_name(column_info, column) in _WORDS_OF_TIMES]
        self._try_as_times([column for column in named if column not in column_info.zones][:_MAX_DATE_COLUMNS])

    @property
    def _date_columns(self) -> list[int]:
        return list(self.data.columns.zones)[:_MAX_DATE_COLUMNS]

    def _try_as_times(self, columns: list[int]) -> None:
        """Set the times to the first of these columns in whose order the rows drift, if there is one."""
        for column in columns:
            times = self._read_column(column)
            if self._is_complete(times) and any(self._processes.gather(self._drifts_in(times))):
                self._set_times_to_column(column, times)
                return

    def _try_as_panel(self, times: np.ndarray) -> bool:
        """Tell whether the rows are a panel with these times. If there are no subjects yet, its series become them."""
        if self.data.groups is not None:
            subjects = self.data.groups[self._all_rows.positions]
            is_panel = self._has_enough_rows and subjects_drift(self._all_rows, self._order_of(times), subjects)
            return any(self._processes.gather(is_panel))
        found = None
        if self._has_enough_rows:
            exempt = {*self.data.columns.set_aside, *self.data.columns.zones}
            found = find_series_column(self._all_rows, self._order_of(times), exempt)
        column = self._first_found(found)
        if column is None:
            return False
        origin = f"the values of column {self.data.columns.label(column)}"
        self._set_subjects(self._read_column(column), origin, reason="each is a series that drifts")
        return True

    def _is_complete(self, times: np.ndarray) -> bool:
        return self._holds_everywhere(not np.isnan(times).any())

    def _set_times_to_column(self, column: int, times: np.ndarray) -> None:
        self.data = replace(self.data, times=times)
        label = self.data.columns.label(column)
        self._note(f"Took column {label} as the timestamps, since the rows drift with it. {_OR_UNORDERED}")

    def _set_times_to_row_order(self) -> None:
        # They stay integers, by which later steps tell them from real times. Those are floats.
        self.data = replace(self.data, times=self.data.row_numbers.astype(np.int64))
        self._note(ORDER_OF_THE_ROWS)

    def _agree_on_key(self, index_codes: list[np.ndarray]) -> Key | None:
        """Return the key of the subjects that the first process found, if any did."""
        key = None
        if self._has_enough_rows:
            exempt = {*self._kept_columns, *self.data.columns.set_aside}
            key = find_subject_key(self._all_rows, self._sample, index_codes, exempt)
        return self._first_found(key)

    def _first_found(self, own: T | None) -> T | None:
        """Return the finding of the first process that has one, or None."""
        return next((found for found in self._processes.gather(own) if found is not None), None)

    def _read_column(self, column: int) -> np.ndarray:
        """Return a column's value in every row, even in those without weight."""
        return Preview(self.data, np.arange(len(self.data))).read_column(column)

    def _refresh_previews(self) -> None:
        """Take new views of the rows that have weight, and of a sample of them without copies."""
        self._all_rows = Preview(self.data, np.flatnonzero(self.data.weights))
        self._sample = self._all_rows
        if len(self._all_rows) >= _MIN_ROWS:
            size = max(_MIN_SAMPLE_ROWS, int(_SAMPLE_FACTOR * len(self._all_rows) ** 0.5))
            self._sample = self._all_rows.sample(size).distinct()
        self._has_enough_rows = len(self._sample) >= _MIN_ROWS

    def _note(self, note: str) -> None:
        column_info = self.data.columns
        self.data = replace(self.data, columns=replace(column_info, notes=(*column_info.notes, note)))

    def _add_identifiers(self, columns: list[int]) -> None:
        earlier = self.data.columns.identifiers or ()
        self.data = replace(self.data, columns=replace(self.data.columns, identifiers=(*earlier, *columns)))

    def _holds_everywhere(self, holds: bool) -> bool:
        """Tell whether something holds on every process that has rows, of which there must be one."""
        answers = [answer for answer, n_rows in self._processes.gather((holds, len(self.data))) if n_rows]
        return bool(answers) and all(answers)

    def _set_found_subjects(self, found: np.ndarray | None, origin: str) -> bool:
        """Set the subjects that were ``found`` for the rows with weight. Return whether any process found some."""
        if not any(self._processes.gather(found is not None)):
            return False
        subjects = np.full(len(self.data), np.nan)
        if found is not None:
            subjects[self._all_rows.positions] = found
        self._set_subjects(subjects, origin)
        return True

    def _set_subjects(self, labels: np.ndarray, origin: str, reason: str = _ARE_ALIKE) -> None:
        """Take equal labels as one subject, and note their ``origin``. A row labelled NaN is a subject of its own."""
        subjects = np.unique(labels, return_inverse=True, equal_nan=False)[1]
        self.data = replace(self.data, groups=subjects)
        n_subjects = int(self._processes.sum(len(np.unique(subjects[self._all_rows.positions]))))
        self._note(f"Took {origin} as {n_subjects:,} subjects, since {reason}. {_OR_INDEPENDENT}")

    def _is_time_index(self, times: np.ndarray) -> bool:
        """Tell whether an index's dates give the order in time.

        Sorted dates do. A panel's dates are sorted within each subject at best, so they count if there are subjects or
        further levels. A shuffled series' dates aren't sorted at all, and count if the rows drift with them.
        """
        if np.isnan(times).any() or len(np.unique(times)) < 2:
            return False
        steps = np.diff(times)
        is_sorted = (steps >= 0).all() or (steps <= 0).all()
        is_panel = len(self._index) > 1 or self.data.groups is not None
        return bool(is_sorted or is_panel or self._drifts_in(times))

    def _drifts_in(self, times: np.ndarray) -> bool:
        """Tell whether the rows drift when they are sorted by these times."""
        if not self._has_enough_rows:
            return False
        return drifts(self._all_rows, self._order_of(times))

    def _order_of(self, times: np.ndarray) -> np.ndarray:
        """Return the order in time of the rows that have weight.

        Rows of one time are shuffled. Otherwise a column with few values would get the credit for the table's order.
        """
        times = times[self._all_rows.positions]
        if (times[1:] > times[:-1]).all():  # as row numbers are, which every default fit tries
            return np.arange(len(times))
        shuffled = np.random.default_rng(0).permutation(len(times))
        return shuffled[np.argsort(times[shuffled], kind="stable")]


def _goes_with_target(sample: Preview, column: int) -> bool:
    """Tell whether a column's ranks correlate significantly with any output of the target."""
    ranks = sample.read_column(column).argsort().argsort()
    ranks = (ranks - ranks.mean()) / ranks.std()
    norms = np.maximum(np.linalg.norm(sample.target, axis=0), _TINY)
    z_scores = ranks @ sample.target / norms  # r * sqrt(rows)
    return bool(np.abs(z_scores).max() > _LEAK_Z_SCORE)
