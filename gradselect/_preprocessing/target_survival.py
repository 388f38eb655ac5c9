"""Right-censored times: for each row a time, and whether the event happened then or hadn't happened yet.

With Λ the Nelson–Aalen cumulative hazard at a row's time, ``event − Λ`` is its martingale residual. That grows with
the time for which a row was followed, so a column that only drives censoring would seem to matter. Divided by Λ and
weighted by Λ, it is the working response of a Cox model's first Newton step, which has no slope in such a column.
Strong effects still show more where rows were followed longer, so ``Survival.refined`` takes further steps.

If the user didn't name the task, ``are_censored_times`` tells such a target from two separate ones. It accepts only a
time beside a plainly coded event. If the columns could be censored times in any other coding, it asks, by an error.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import TRUTH_OF_ANSWERS, codes_by_appearance, label_key, recoded
from gradselect._dataset.per_row import refuse_rows
from gradselect._dataset.text_arrays import numbers_in
from gradselect._dataset.values import missing_mask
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

_DELAYED_ENTRY_ADVICE = (
    "Delayed entry isn't handled. For survival pass task='survival' with two columns, the time from entry to exit and "
    "the event, and keep the time of entry as a column."
)
_COMPETING_RISKS_ADVICE = (
    "Competing risks are selected for one at a time: pass task='survival' with the time, and an event that is true for "
    "that cause alone."
)

# (3, times): the different times, the weight of the events at each, and the weight of all rows that end at each.
LifeTable = np.ndarray

# A column of events has at most this many causes, beside the code for none.
_MAX_CAUSES = 4
# A column with more different values than this is no event, and the rest of them needn't be counted.
_MAX_VALUES = 50
# A time has at least this many different values, since two would be another flag.
_MIN_TIMES = 3
# A time with no more different values than this could as well be a rating or a class.
_FEW_TIMES = 10
# Costs are often zero, but few rows end on the day that they start. So a time has at most this share of zeros.
_MAX_SHARE_OF_ZEROS = 0.3
# A study that ends for all rows at one time censors at least this many of them then.
_MIN_ROWS_AT_THE_END = 5
# Names of no more letters than this, such as T, OS and y0, don't speak against survival.
_MAX_ABBREVIATION_LENGTH = 3

# Values that speak of an event, but don't say plainly whether it happened.
_STATUS_WORDS = re.compile(r"dead|died|death|deceased|alive|living|censored|event|relapsed?|churned|failed|[01]:.*")
# A column of this name may be 1 where nothing happened.
_NAME_OF_CENSORING = re.compile(r"censor|\b(cens|cnsr|alive|living|survived|surviving|active|retained|still|ongoing)\b")
# These names speak of a time or an event.
_NAME_OF_SURVIVAL = re.compile(
    r"time|day|week|month|year|hour|minute|second|period|cycle|durat|tenure|life|surv|follow|wait|stay"
    r"|event|stat|observed|died|death|dead|fail|churn|relapse|recur|progress|\b(os|pfs|dfs|rfs|tte|los|age)\b"
)
_HOW_TO_CODE = "with 1, True or yes for an event and 0, False or no for none"


@dataclass(frozen=True)
class Survival(Target):
    """A time and an event, in either order. The values are (rows, 3): the working response, 1 for an event, and Λ."""

    task: ClassVar[str] = "survival"
    is_refinable: ClassVar[bool] = True
    has_weak_rows: ClassVar[bool] = True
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
        self, values: np.ndarray, weights: np.ndarray, leading_inputs: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the working response and weights of a Cox model on the leading inputs. Each process fits its own."""
        Z = leading_inputs().astype(np.float64)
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
        return Standardised.of(values[:, :1], weights, self.max_deviations)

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
        message += f" {_DELAYED_ENTRY_ADVICE}"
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
        events = recoded(cells, lambda cell: TRUTH_OF_ANSWERS.get(label_key(cell), -1))
    is_unclear = ~np.isin(events, (0, 1))
    if is_unclear.any():
        message = (
            f"y's event is {cells[is_unclear].tolist()[0]!r} in row {row_numbers[is_unclear][0]}. "
            "It must be 1, True or yes if the event happened, and 0, False or no if the time is censored."
        )
        if set(cells.tolist()) >= {0, 1, 2}:
            message += f" {_COMPETING_RISKS_ADVICE}"
        raise ValueError(message)
    return events.astype(np.float64)


# Recognising censored times


@dataclass(frozen=True)
class _ColumnProfile:
    """What some rows say of a column that may hold times or events."""

    keys: frozenset[str]  # the ``label_key`` of each different value, or of some if it has many
    n_rows: int
    n_missing: int
    n_zeros: int
    may_be_times: bool  # whether it holds only numbers, and no negative one
    greatest: float
    at_greatest: Counter  # the keys of the next column, in the rows where this one is greatest

    @classmethod
    def of(cls, cells: np.ndarray, next_cells: np.ndarray) -> "_ColumnProfile":
        """Profile one process's cells. ``next_cells`` are the next column's, the events if these are times."""
        is_known = ~missing_mask(cells)
        _, values = codes_by_appearance(cells[is_known])
        keys = frozenset(map(label_key, values[:_MAX_VALUES]))
        n_missing = len(cells) - int(is_known.sum())
        if not all(isinstance(value, Real) and not value < 0 for value in values):
            return cls(keys, len(cells), n_missing, 0, may_be_times=False, greatest=np.inf, at_greatest=Counter())
        n_zeros = int(np.count_nonzero(cells == 0))
        greatest = max(values, default=-np.inf)
        at_greatest = Counter(map(label_key, next_cells[cells == greatest][:_MAX_VALUES]))
        return cls(keys, len(cells), n_missing, n_zeros, may_be_times=True, greatest=greatest, at_greatest=at_greatest)

    @classmethod
    def merge(cls, parts: Sequence["_ColumnProfile"]) -> "_ColumnProfile":
        """Return the column's profile over all processes' rows."""
        greatest = max(part.greatest for part in parts)
        return cls(
            keys=frozenset().union(*(part.keys for part in parts)),
            n_rows=sum(part.n_rows for part in parts),
            n_missing=sum(part.n_missing for part in parts),
            n_zeros=sum(part.n_zeros for part in parts),
            may_be_times=all(part.may_be_times for part in parts),
            greatest=greatest,
            at_greatest=sum((part.at_greatest for part in parts if part.greatest == greatest), Counter()),
        )


@dataclass(frozen=True)
class CensoringProfile:
    """What some rows say of a target of two or three columns."""

    columns: list[_ColumnProfile]
    never_above: np.ndarray  # (columns, columns): whether both may be times, and the first never exceeds the second

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> "CensoringProfile":
        """Profile the target's columns in one process."""
        next_columns = [*columns[1:], columns[0]]
        profiles = [_ColumnProfile.of(*pair) for pair in zip(columns, next_columns, strict=True)]
        times = {}
        for position, profile in enumerate(profiles):
            if profile.may_be_times:
                times[position] = columns[position].astype(np.float64)
        never_above = np.zeros((len(columns), len(columns)), dtype=bool)
        for first in times:
            for second in times:
                never_above[first, second] = not (times[first] > times[second]).any()
        return cls(profiles, never_above)

    @classmethod
    def merge(cls, parts: Sequence["CensoringProfile"]) -> "CensoringProfile":
        """Return the target's profile over all processes' rows."""
        by_column = zip(*(part.columns for part in parts), strict=True)
        columns = [_ColumnProfile.merge(profiles) for profiles in by_column]
        return cls(columns, np.all([part.never_above for part in parts], axis=0))


def are_censored_times(profiles: Sequence[CensoringProfile], names: Sequence[str]) -> bool:
    """Return whether the columns are a time and a plainly coded event. Refuse if they may be in some other coding.

    ``profiles`` are those of all processes. ``names`` are the columns' own, if they have any.
    """
    profile = CensoringProfile.merge(profiles)
    # If any column holds events, it is the one with the fewest different values.
    *time_positions, event_position = np.argsort([-len(column.keys) for column in profile.columns], kind="stable")
    events = profile.columns[event_position]
    times = [profile.columns[position] for position in time_positions]
    if not _look_like_times_and_events(times, events):
        return False

    holds_words = not events.may_be_times and "-1" not in events.keys
    separate_task = "classification" if holds_words else "regression"
    or_else = f"If they are separate targets, pass task='{separate_task}'."
    if len(times) == 2:
        first, second = time_positions
        if profile.never_above[first, second] or profile.never_above[second, first]:
            raise ValueError(f"y looks like times of entry and exit, and an event. {_DELAYED_ENTRY_ADVICE} {or_else}")
        return False
    if times[0].n_zeros > _MAX_SHARE_OF_ZEROS * times[0].n_rows:
        return False
    if _are_causes(events.keys):
        raise ValueError(f"y could be a time and one of several events. {_COMPETING_RISKS_ADVICE} {or_else}")
    doubt = _doubt_of_coding(times[0], events, names)
    if doubt:
        raise ValueError(
            f"y looks like a time and an event, but {doubt}. If they are censored times, pass task='survival', "
            f"{_HOW_TO_CODE}. {or_else}"
        )
    return True


def _look_like_times_and_events(times: list[_ColumnProfile], events: _ColumnProfile) -> bool:
    """Tell whether one column could hold events, in any coding, and all others times."""
    if _are_causes(events.keys):
        min_times = 2 * len(events.keys) + 1  # or both columns could as well be small counts
    elif _is_flag(events.keys):
        min_times = _MIN_TIMES
    else:
        return False
    return all(column.may_be_times and len(column.keys) >= min_times for column in times)


def _are_causes(keys: frozenset[str]) -> bool:
    """Tell whether the values are 0 and several small whole numbers, which is how competing risks are coded."""
    codes = {str(cause) for cause in range(_MAX_CAUSES + 1)}
    return len(keys) > 2 and "0" in keys and keys <= codes


def _is_flag(keys: frozenset[str]) -> bool:
    """Tell whether the values could say whether an event happened, plainly or not."""
    if not 2 <= len(keys) <= _MAX_CAUSES + 1:
        return False
    return (
        keys in ({"1", "2"}, {"-1", "1"}) or keys <= TRUTH_OF_ANSWERS.keys() or any(map(_STATUS_WORDS.fullmatch, keys))
    )


def _doubt_of_coding(times: _ColumnProfile, events: _ColumnProfile, names: Sequence[str]) -> str | None:
    """Return why a time and a flag can't safely be read as censored times, as part of a sentence; or else None."""
    if not events.keys <= TRUTH_OF_ANSWERS.keys():
        return f"it doesn't say which of {' and '.join(sorted(events.keys))} is the event"
    if times.n_missing or events.n_missing:
        return "some rows have a gap or a placeholder in one of them, and must be dropped first"
    words = " ".join(re.findall(r"[a-z]+", " ".join(names).lower()))
    if _NAME_OF_CENSORING.search(words):
        return "the name of a column suggests that 1 may mark the censored rows"
    if not _NAME_OF_SURVIVAL.search(words):
        if any(len(name) > _MAX_ABBREVIATION_LENGTH for name in names):
            return "the names of its columns don't say so"
        if len(times.keys) <= _FEW_TIMES:
            return f"the time has only {len(times.keys)} different values"
    is_end_of_study = times.at_greatest.total() >= _MIN_ROWS_AT_THE_END
    if is_end_of_study and all(TRUTH_OF_ANSWERS[key] for key in times.at_greatest):
        return "all rows with the longest time have the event, so 1 may mark the censored rows"
    return None
