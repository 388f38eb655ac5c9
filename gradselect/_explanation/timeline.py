"""A sample of the rows in time order, from which drift is measured."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gradselect._gates.batches import weighted_sample
from gradselect._preprocessing.encoded import EncodedData
from gradselect._utils.processes import Processes

# The sample has this many rows. That is a thousand for each period, which gives a share to within two points.
_MAX_ROWS = 8000

# Times arrive as plain numbers, and dates as seconds since 1970. So we show as dates the times that reach beyond this
# many seconds, which is three years. Years, day numbers and numbers such as 20240301 stay below it.
_LEAST_DATE = 1e8
# Dates also stay within this many seconds, which is three centuries. Numbers such as 202403011200 don't.
_GREATEST_DATE = 1e10
_SECONDS_PER_DAY = 86_400
# Times that span fewer days than this are shown with their hours, so that the periods' labels differ.
_DAYS_WITHOUT_HOURS = 30


@dataclass(frozen=True)
class Timeline:
    """Some rows of all processes, sorted by time. Every process holds the same, and so comes to the same verdicts."""

    own_rows: EncodedData  # this process's part, in its own order
    processes: Processes
    order: np.ndarray  # sorts the rows of all processes, when they are put one after the other
    times: np.ndarray  # ascending
    subjects: np.ndarray | None  # a number for each row
    are_row_numbers: bool  # whether the times were only inferred from the order of the rows

    @classmethod
    def of(cls, encoded: EncodedData, processes: Processes) -> "Timeline":
        """Draw the sample from rows that have times."""
        own_rows = weighted_sample(encoded, _MAX_ROWS // processes.size, 0)
        dependence = own_rows.dependence
        assert dependence.times is not None
        times = np.concatenate(processes.gather(dependence.times))
        order = np.argsort(times, kind="stable")
        subjects = None
        if dependence.has_subjects:  # each process numbers its own subjects
            subjects = np.concatenate(processes.gather(dependence.keys * processes.size + processes.rank))[order]
        # Times that the user gave are always floats.
        return cls(own_rows, processes, order, times[order], subjects, are_row_numbers=times.dtype.kind == "i")

    def __len__(self) -> int:
        return len(self.times)

    def last(self, n_rows: int) -> "Timeline":
        """Return the last rows, without their subjects. Earlier ones that share a time with them come along."""
        times = self.own_rows.dependence.times
        assert times is not None
        recent = self.own_rows.take(np.flatnonzero(times >= self.times[-n_rows]))
        times = np.concatenate(self.processes.gather(recent.dependence.times))
        order = np.argsort(times, kind="stable")
        return replace(self, own_rows=recent, order=order, times=times[order], subjects=None)

    def in_order(self, own_values: np.ndarray) -> np.ndarray:
        """Join each process's values (any, own rows), and return them as (any, rows) in time order."""
        parts = self.processes.gather(own_values)
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return joined.take(self.order, axis=-1)

    def read(self, columns: np.ndarray) -> np.ndarray:
        """Return the values (columns, rows) of these columns, which ascend. A placeholder becomes NaN."""
        values = self.in_order(self.own_rows.read_columns(columns).T)
        if values.dtype.kind != "f":
            values = values.astype(np.float64)
        encoder = self.own_rows.encoder
        for position in np.flatnonzero(~np.isnan(encoder.placeholders[columns])):
            values[position, encoder.is_missing(values[position], columns[position])] = np.nan
        return values

    def label(self, time: float) -> str:
        """Return one of the times as the user would write it. Dates are in UTC."""
        if self._date_unit is None:
            return f"{time:.0f}" if abs(time) >= 1e7 else f"{time:.7g}"
        moment = np.datetime64(int(time), "s").astype(f"datetime64[{self._date_unit}]")
        return str(moment).replace("T", " ")

    @cached_property
    def _date_unit(self) -> str | None:
        """NumPy's name for the unit in which to show the times, or None if they aren't dates."""
        magnitude = max(abs(self.times[0]), abs(self.times[-1]))
        if magnitude > _GREATEST_DATE or self.are_row_numbers:
            return None
        if magnitude and not (self.times % _SECONDS_PER_DAY).any():
            return "D"
        if magnitude < _LEAST_DATE:
            return None
        return "D" if self.times[-1] - self.times[0] >= _DAYS_WITHOUT_HOURS * _SECONDS_PER_DAY else "s"
