"""What a trial needs of a tuner, and three tuners that provide it."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, SupportsFloat

from gradselect._utils.optional import require
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning._space import suggest, warn_of_count_of_one

Extras = Mapping[str, SupportsFloat] | None


class Reporter(Protocol):
    """Larger scores are better. Steps are numbered by the order of their reports, so no number can repeat."""

    def get_parameters(self) -> Mapping[str, Any]: ...

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None: ...

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Ends the trial, also after it was asked to stop. A score of NaN says that it failed."""

    def should_stop(self) -> bool: ...


def as_float(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)


def _finite(extras: Extras) -> dict[str, float]:
    values = {name: as_float(value) for name, value in (extras or {}).items() if value is not None}
    return {name: value for name, value in values.items() if math.isfinite(value)}


class LocalReporter:
    """A trial without a tuner: it hands over the given parameters, and keeps ``steps``, ``result`` and ``extras``."""

    def __init__(self, parameters: Mapping[str, Any] | None = None) -> None:
        self.parameters = dict(parameters or {})
        self.steps: list[float] = []
        self.result: float | None = None
        self.extras: dict[str, float] = {}

    def get_parameters(self) -> Mapping[str, Any]:
        return self.parameters

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None:
        self.steps.append(as_float(score))

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        self.result, self.extras = as_float(score), _finite(extras)

    def should_stop(self) -> bool:
        return False


def best_trial(trials: Iterable[LocalReporter]) -> LocalReporter:
    """The first with the highest result. One that failed never wins."""
    scored = [(trial.result, trial) for trial in trials if trial.result is not None and math.isfinite(trial.result)]
    if not scored:
        raise ValueError("No trial has a result: all failed or scored NaN.")
    return max(scored, key=lambda pair: pair[0])[1]


class NNIReporter:
    """Extras go beside the score, which NNI calls "default". NNI stops a trial itself, by ending its process."""

    def __init__(self) -> None:
        self._nni = require("nni", "nni")
        if self._nni.get_current_parameter() is None and under_nni():
            self._nni.get_next_parameter()

    def get_parameters(self) -> Mapping[str, Any]:
        parameters = self._nni.get_current_parameter() or {}
        for name, value in parameters.items():
            if isinstance(value, float) and value == 1:
                warn_of_count_of_one(name)
        return parameters

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None:
        if math.isfinite(as_float(score)):
            self._nni.report_intermediate_result(self._metric(score, extras))

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        if not math.isfinite(as_float(score)):  # NNI knows a failed trial only by its exit code
            raise ValueError("The trial failed, or scored NaN.")
        self._nni.report_final_result(self._metric(score, extras))

    def should_stop(self) -> bool:
        return False

    @staticmethod
    def _metric(score: SupportsFloat, extras: Extras) -> float | dict[str, float]:
        return _finite(extras) | {"default": as_float(score)} if extras else as_float(score)


def under_nni() -> bool:
    return "NNI_TRIAL_JOB_ID" in os.environ


class OptunaReporter:
    """Draws parameters from ``space``, as ``suggest`` does, and stores extras as the trial's user attributes.

    The objective returns the score, and Optuna marks NaN as failed. A pruned trial's result raises ``TrialPruned``.
    """

    def __init__(self, trial: Any, space: Mapping[str, Any] | None = None) -> None:
        self._trial, self._space, self._pruned = trial, space, False
        directions = trial.study.directions if hasattr(trial, "study") else []  # a FixedTrial has none
        self._can_prune = len(directions) < 2
        if len(directions) == 1 and trial.user_attrs.get("steps"):  # a retry inherits the count, but not the steps
            reported = trial.study.get_trials(deepcopy=False)[trial.number].intermediate_values
            trial.set_user_attr("steps", max(reported, default=-1) + 1)
        if [direction.name for direction in directions] == ["MINIMIZE"]:
            message = 'Larger scores are better, but this study minimises. Create it with direction="maximize".'
            warnings.warn(message, GradSelectWarning, stacklevel=2)

    def get_parameters(self) -> Mapping[str, Any]:
        return suggest(self._trial, self._space)

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None:
        step = self._trial.user_attrs.get("steps", 0)  # on the trial, as several reporters may serve it
        if self._can_prune:
            self._trial.report(as_float(score), step)
        self._store(_finite(extras) | {"steps": step + 1})

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        self._store(_finite(extras))
        if self._pruned and math.isfinite(as_float(score)):
            raise require("optuna", "optuna").TrialPruned()

    def should_stop(self) -> bool:
        self._pruned = self._pruned or (self._can_prune and bool(self._trial.should_prune()))
        return self._pruned

    def _store(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._trial.set_user_attr(name, value)
