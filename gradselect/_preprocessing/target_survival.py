"""Right-censored times: for each row a time, and whether the event happened then or hadn't happened yet.

With Λ the Nelson–Aalen cumulative hazard at a row's time, ``event − Λ`` is its martingale residual. That grows with
the time for which a row was followed, so a column that only drives censoring would seem to matter. Divided by Λ and
weighted by Λ, it is the working response of a Cox model's first Newton step, which has no slope in such a column.
Strong effects still show more where rows were followed longer, so ``Survival.refined`` takes further steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import label_key, recoded
from gradselect._dataset.per_row import refuse_rows
from gradselect._dataset.text_arrays import numbers_in
from gradselect._preprocessing.target import NothingToLearn, Standardised, Target
from gradselect._utils.linalg import LeastSquares, product

# This is added to Λ before dividing by it, so that an early event doesn't give a huge response.
_DAMPING = 0.3
# Each process tells the others of at most about this many different times, which keeps its summary small.
_MAX_TIMES = 2000
# The Cox model takes this many Newton steps. It only improves a target, so it needn't converge.
_COX_STEPS = 8
# The ridge penalty of its coefficients, which keeps them finite if an input separates the events.
_COX_RIDGE = 10.0
# Its log hazard ratios are clipped here, so that no single row dominates the rows at risk.
_MAX_LOG_RISK = 6.0

# The spellings that plainly say whether the event happened, by their ``label_key``.
EVENT_WORDS = dict.fromkeys(["1", "true", "yes", "t", "y"], 1) | dict.fromkeys(["0", "false", "no", "f", "n"], 0)
DELAYED_ENTRY_ADVICE = (
    "Delayed entry isn't handled. For survival pass task='survival' with two columns, the time from entry to exit and "
    "the event, and keep the time of entry as a column."
)
COMPETING_RISKS_ADVICE = (
    "Competing risks are selected for one at a time: pass task='survival' with the time, and an event that is true for "
    "that cause alone."
)

# (3, times): the different times, the weight of the events at each, and the weight of all rows that end at each.
LifeTable = np.ndarray


@dataclass(frozen=True)
class Survival(Target):
    """A time and an event, in either order. The values are (rows, 3): the working response, 1 for an event, and Λ."""

    task: ClassVar[str] = "survival"
    is_refinable: ClassVar[bool] = True
    privacy_obstacle: ClassVar[str | None] = "survival, where one row changes the hazard, and so every row's target"

    event_column: int  # which of the target's two columns holds the events
    times: np.ndarray  # ascending
    hazard: np.ndarray  # Λ before the first of the times, and then at each

    @classmethod
    def of(cls, data: Dataset) -> "Survival":
        """Estimate the hazard from one process's rows."""
        return cls.merge([cls.summarise(data)], None)

    @classmethod
    def summarise(cls, data: Dataset) -> list[LifeTable | str]:
        """Try each of the two columns as the event, and return for each the life table, or else why it can't be."""
        _check_two_columns(data.target)
        attempts: list[LifeTable | str] = []
        for event_column in (0, 1):
            try:
                times, events = _times_and_events(data, event_column)
                attempts.append(_life_table(times, events, data.weights))
            except ValueError as error:
                attempts.append(str(error))
        if all(isinstance(attempt, str) for attempt in attempts):
            # The column with fewer different values was probably meant for the event, so its error is the useful one.
            n_values = [len(set(cells.tolist())) for cells in data.target.T]
            likely_event_column = 0 if n_values[0] < n_values[1] else 1
            raise ValueError(attempts[likely_event_column])
        return attempts

    @classmethod
    def merge(cls, summaries: Sequence[list[Any]], class_weight: Any) -> "Survival":
        """Agree on the event's column, and estimate the hazard from all processes' life tables."""
        event_column = _agreed_event_column(summaries)
        times, event_weights, exit_weights = np.hstack([attempts[event_column] for attempts in summaries])
        if not event_weights.any():
            raise NothingToLearn("y has no event: every row that has weight is censored. 1 or True marks an event.")
        times, time_ranks = np.unique(times, return_inverse=True)
        if len(times) == 1 and event_weights.sum() == exit_weights.sum():
            raise NothingToLearn("y has the event at one time in all rows, so no column can explain it.")
        hazard = _cumulative_hazard(time_ranks, event_weights, exit_weights)
        return cls(event_column, times, np.append(0, hazard))

    def records(self, data: Dataset) -> np.ndarray:
        """Return the rows' target as the structured array of scikit-survival."""
        records = np.empty(len(data), dtype=[("event", bool), ("time", np.float64)])
        records["time"], records["event"] = _times_and_events(data, self.event_column)
        return records

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, whose working response is ``(event − Λ) / (Λ + damping)``, and that divisor as weight."""
        times, events = _times_and_events(data, self.event_column)
        hazard = self.hazard[np.searchsorted(self.times, times, side="right")]
        weight_factors = hazard + _DAMPING
        response = (events - hazard) / weight_factors
        return np.column_stack([response, events, hazard]), weight_factors

    def refined(
        self, values: np.ndarray, weights: np.ndarray, leading: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the working response and weights of a Cox model on the leading inputs. Each process fits its own."""
        Z = leading().astype(np.float64)
        _, events, pooled_hazard = values.T
        if not Z.size or not events.any():
            return None
        user_weights = weights / (pooled_hazard + _DAMPING)
        # The pooled hazard rises with time, so it orders the rows as their times do.
        _, time_ranks = np.unique(pooled_hazard, return_inverse=True)
        log_risk, hazard = _fit_cox(Z, time_ranks, events, user_weights / user_weights.mean())
        response = log_risk + (events - hazard) / (hazard + _DAMPING)
        return np.column_stack([response, events, hazard]), user_weights * (hazard + _DAMPING)

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        """Standardise the working response. It is bounded, and isn't clipped, which would cut off rare events."""
        return Standardised.of(values[:, :1], weights, self.reach)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Return 1 for an event, and 0 for a censored row."""
        return values[:, 1].astype(np.intp)

    @property
    def n_outcomes(self) -> int:
        """Zero, since more weight on rare events would favour the columns that drive censoring."""
        return 0


def _cumulative_hazard(time_ranks: np.ndarray, event_weights: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Return Λ at each different time: the running sum of the events' weight over that of the rows still at risk.

    If ``risks`` are the rows' weights, this is the Nelson–Aalen estimate. With hazard ratios in them, it is Breslow's.
    """
    at_risk = np.cumsum(np.bincount(time_ranks, risks)[::-1])[::-1]
    return np.cumsum(np.bincount(time_ranks, event_weights) / at_risk)


def _fit_cox(
    Z: np.ndarray, time_ranks: np.ndarray, events: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a Cox model with a ridge to inputs (rows, inputs), and return each row's log hazard ratio and its own Λ."""
    coefficients = np.zeros(Z.shape[1])
    for _ in range(_COX_STEPS):
        log_risk = product(Z, coefficients).clip(-_MAX_LOG_RISK, _MAX_LOG_RISK)
        risk = np.exp(log_risk)
        baseline = _cumulative_hazard(time_ranks, weights * events, weights * risk)
        hazard = baseline[time_ranks] * risk
        gradient = product(Z.T, weights * (events - hazard)) - _COX_RIDGE * coefficients
        # A row's curvature is about Λ, its expected number of events. This takes the mean of that and the observed one.
        hessian = product(Z.T * (weights * (hazard + events) / 2), Z)
        coefficients += LeastSquares(hessian, _COX_RIDGE).solve(gradient[:, None])[:, 0]
    return log_risk, hazard


def _life_table(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> LifeTable:
    """Add up the rows that have weight by their time. Of very many times, neighbours are joined under the earliest."""
    has_weight = weights > 0
    distinct_times, time_ranks = np.unique(times[has_weight], return_inverse=True)
    stride = len(distinct_times) // _MAX_TIMES + 1
    bins = time_ranks // stride
    event_weights = np.bincount(bins, (events * weights)[has_weight])
    exit_weights = np.bincount(bins, weights[has_weight])
    return np.stack([distinct_times[::stride], event_weights, exit_weights])


def _agreed_event_column(summaries: Sequence[list[LifeTable | str]]) -> int:
    """Return the one column of the target that every process could read as the event."""
    possible = []
    for column in (0, 1):
        if not any(isinstance(attempts[column], str) for attempts in summaries):
            possible.append(column)
    if not possible:
        raise ValueError("The processes hold the time and the event in different columns of y.")
    if len(possible) > 1:
        raise NothingToLearn("Both columns of y hold only 0 and 1, so the time can't be told from the event.")
    return possible[0]


def _check_two_columns(target: np.ndarray) -> None:
    """Refuse a target of any other width. Three columns are probably times of entry and exit, and an event."""
    if target.shape[1:] == (2,):
        return
    n_columns = target.shape[1] if target.ndim > 1 else 1
    message = (
        "task='survival' needs two columns for y, a time and an event, or scikit-survival's array; "
        f"but y has {n_columns}."
    )
    if n_columns == 3:
        message += f" {DELAYED_ENTRY_ADVICE}"
    raise ValueError(message)


def _times_and_events(data: Dataset, event_column: int) -> tuple[np.ndarray, np.ndarray]:
    """Check the target's two columns, and return the times, and 1.0 for each event or else 0.0."""
    events = _read_events(data.target[:, event_column], data.row_numbers)
    try:
        times = numbers_in(data.target[:, 1 - event_column], "It")
    except (TypeError, ValueError) as error:
        raise ValueError(f"y's times must be numbers or durations. {error}") from error
    first_row = int(data.row_numbers[0]) if len(data) else 0
    refuse_rows(np.isnan(times), "y has a missing value (NaN)", "Fill it in or drop the row.", first_row)
    refuse_rows(~(times >= 0), "y has a negative time", "Count each row's time from its start.", first_row)
    return times, events


def _read_events(cells: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
    """Return 1.0 for each event and 0.0 for each censored row, and refuse any cell that doesn't plainly say which."""
    events = cells
    if cells.dtype.kind not in "biuf":
        events = recoded(cells, lambda cell: EVENT_WORDS.get(label_key(cell), -1))
    is_unclear = ~np.isin(events, (0, 1))
    if is_unclear.any():
        message = (
            f"y's event is {cells[is_unclear].tolist()[0]!r} in row {row_numbers[is_unclear][0]}. "
            "It must be 1, True or yes if the event happened, and 0, False or no if the time is censored."
        )
        if set(cells.tolist()) >= {0, 1, 2}:
            message += f" {COMPETING_RISKS_ADVICE}"
        raise ValueError(message)
    return events.astype(np.float64)
