"""Right-censored times: for each row a time, and whether the event happened then or hadn't happened yet.

With Λ the Nelson–Aalen cumulative hazard at a row's time, ``event − Λ`` is its martingale residual. That grows with
the time for which a row was followed, so a column that only drives censoring would seem to matter. Divided by Λ and
weighted by Λ, it is the working response of a Cox model's first step, which has no slope in
such a column. Strong effects still show more where rows were followed longer, so ``given`` takes further steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import refuse_rows
from gradselect._dataset.spellings import label_key
from gradselect._dataset.text_arrays import numbers_in
from gradselect._preprocessing.target import NothingToLearn, Standardised, Target
from gradselect._utils.codes import recoded
from gradselect._utils.linalg import LeastSquares, product

# Added to Λ, so that an early event doesn't give a huge number.
_DAMPING = 0.3
# The hazard has at most about this many steps from each process.
_MAX_STEPS = 2000
_COX_STEPS, _RIDGE, _MAX_RISK = 8, 10.0, 6.0
EVENT_WORDS = dict.fromkeys(["1", "true", "yes", "t", "y"], 1) | dict.fromkeys(["0", "false", "no", "f", "n"], 0)
OF_ENTRY = (
    "Delayed entry isn't handled. For survival pass task='survival' with two columns, the time from entry to exit and "
    "the event, and keep the time of entry as a column."
)
OF_SEVERAL_EVENTS = (
    "Competing risks are selected for one at a time: pass task='survival' with the time, and an event that is true for "
    "that cause alone."
)
Tally = np.ndarray  # (3, steps): a time, the weight of the events at it, and that of all rows that end at it


@dataclass(frozen=True)
class Survival(Target):
    """The values are (rows, 3): the working response, 1 for an event, and Λ."""

    task: ClassVar[str] = "survival"
    is_refinable: ClassVar[bool] = True
    privacy_obstacle: ClassVar[str | None] = "survival, where one row changes the hazard, and so every row's target"

    event_column: int
    times: np.ndarray
    hazard: np.ndarray  # cumulative, before the first of the times and at each

    @classmethod
    def summarise(cls, data: Dataset) -> list[Tally | str]:
        """For each of the two columns, the tally if that one holds the events, or why it can't."""
        if data.target.shape[1:] != (2,):
            n_columns = data.target.shape[1] if data.target.ndim > 1 else 1
            message = (
                "task='survival' needs two columns for y, a time and an event, or scikit-survival's array; "
                f"but y has {n_columns}."
            )
            raise ValueError(f"{message} {OF_ENTRY}" if n_columns == 3 else message)
        outcomes: list[Tally | str] = []
        for column in (0, 1):
            try:
                outcomes.append(_tally(*_times_and_events(data, column), data.weights))
            except ValueError as error:
                outcomes.append(str(error))
        if all(isinstance(outcome, str) for outcome in outcomes):
            n_values = [len(set(column.tolist())) for column in data.target.T]
            raise ValueError(outcomes[int(n_values[1] <= n_values[0])])
        return outcomes

    @classmethod
    def merge(cls, summaries: Sequence[list[Any]], class_weight: Any) -> "Survival":
        possible = [column for column in (0, 1) if not any(isinstance(parts[column], str) for parts in summaries)]
        if not possible:
            raise ValueError("The processes hold the time and the event in different columns of y.")
        if len(possible) > 1:
            raise NothingToLearn("Both columns of y hold only 0 and 1, so the time can't be told from the event.")
        times, events, ends = np.hstack([parts[possible[0]] for parts in summaries])
        if not events.any():
            raise NothingToLearn("y has no event: every row that has weight is censored. 1 or True marks an event.")
        times, steps = np.unique(times, return_inverse=True)
        at_risk = np.cumsum(np.bincount(steps, ends)[::-1])[::-1]
        if len(times) == 1 and events.sum() == ends.sum():
            raise NothingToLearn("y has the event at one time in all rows, so no column can explain it.")
        return cls(possible[0], times, np.append(0, np.cumsum(np.bincount(steps, events) / at_risk)))

    @classmethod
    def of(cls, data: Dataset) -> "Survival":
        return cls.merge([cls.summarise(data)], None)

    def records(self, data: Dataset) -> np.ndarray:
        """As scikit-survival has them."""
        records = np.empty(len(data), dtype=[("event", bool), ("time", np.float64)])
        records["time"], records["event"] = _times_and_events(data, self.event_column)
        return records

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        times, events = _times_and_events(data, self.event_column)
        hazard = self.hazard[np.searchsorted(self.times, times, side="right")]
        return np.column_stack([(events - hazard) / (hazard + _DAMPING), events, hazard]), hazard + _DAMPING

    def refined(
        self, values: np.ndarray, weights: np.ndarray, leading: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The working response of a Cox model on the leading inputs. Each process fits its own."""
        Z, (_, events, pooled_hazard) = leading().astype(np.float64), values.T
        if not Z.size or not events.any():
            return None
        weights, steps = weights / (pooled_hazard + _DAMPING), np.unique(pooled_hazard, return_inverse=True)[1]
        shares, slopes = weights / weights.mean(), np.zeros(Z.shape[1])
        for _ in range(_COX_STEPS):
            risk = product(Z, slopes).clip(-_MAX_RISK, _MAX_RISK)
            at_risk = np.cumsum(np.bincount(steps, shares * np.exp(risk))[::-1])[::-1]
            hazard = np.cumsum(np.bincount(steps, shares * events) / at_risk)[steps] * np.exp(risk)
            curvature = product(Z.T * (shares * (hazard + events) / 2), Z)
            gradient = product(Z.T, shares * (events - hazard)) - _RIDGE * slopes
            slopes += LeastSquares(curvature, _RIDGE).solve(gradient[:, None])[:, 0]
        response = risk + (events - hazard) / (hazard + _DAMPING)
        return np.column_stack([response, events, hazard]), weights * (hazard + _DAMPING)

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        return Standardised.of(values[:, :1], weights, self.reach)  # it is bounded, and a cap would cut off rare events

    def strata(self, values: np.ndarray) -> np.ndarray:
        return values[:, 1].astype(np.intp)

    @property
    def n_outcomes(self) -> int:
        return 0  # more weight on events would favour the columns that drive censoring


def _times_and_events(data: Dataset, event_column: int) -> tuple[np.ndarray, np.ndarray]:
    times, events = data.target[:, 1 - event_column], data.target[:, event_column]
    if events.dtype.kind not in "biuf":
        events = recoded(events, lambda cell: EVENT_WORDS.get(label_key(cell), -1))
    start = int(data.row_numbers[0]) if len(data) else 0
    faulty = ~np.isin(events, (0, 1))
    if faulty.any():
        has_causes = set(data.target[:, event_column].tolist()) >= {0, 1, 2}
        raise ValueError(
            f"y's event is {data.target[faulty, event_column].tolist()[0]!r} in row {data.row_numbers[faulty][0]}. "
            "It must be 1, True or yes if the event happened, and 0, False or no if the time is censored."
            + (f" {OF_SEVERAL_EVENTS}" if has_causes else "")
        )
    try:
        times = numbers_in(times, "It")
    except (TypeError, ValueError) as error:
        raise ValueError(f"y's times must be numbers or durations. {error}") from error
    refuse_rows(np.isnan(times), "y has a missing value (NaN)", "Fill it in or drop the row.", start)
    refuse_rows(~(times >= 0), "y has a negative time", "Count each row's time from its start.", start)
    return times, events.astype(np.float64)


def _tally(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> Tally:
    times, events, weights = (part[weights > 0] for part in (times, events, weights))
    distinct, steps = np.unique(times, return_inverse=True)
    stride = len(distinct) // _MAX_STEPS + 1
    return np.stack([distinct[::stride], *(np.bincount(steps // stride, part) for part in (events * weights, weights))])
