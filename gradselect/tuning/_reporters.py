"""What a trial needs of a tuner, and three tuners that provide it."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, SupportsFloat

from gradselect._utils.optional import require
from gradselect.exceptions import GradSelectWarning

# Search spaces in NNI's JSON form, and the same as Optuna suggestions.

_MAX_COLUMNS = 1000


def search_space(n_columns: int | None = None) -> dict[str, Any]:
    """The default space: how many columns to keep, and which model ranks them. Without the width, counts are shares.

    It needs only two rankings for each fold, however many trials there are. Add your own model's settings to it.
    """
    count = {"_type": "loguniform", "_value": [0.01, 1.0]}
    if n_columns is not None and n_columns > 2:  # from 2, since 1.0 would mean all
        count = {"_type": "qloguniform", "_value": [2, min(int(n_columns), _MAX_COLUMNS), 1]}
    return {"selector__n_features": count, "selector__model": {"_type": "choice", "_value": ["auto", "linear"]}}


def suggest(trial: Any, space: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Draw parameters from an Optuna trial, for a space in NNI's form; by default, ``search_space()``."""
    return {name: _draw(trial, name, rule) for name, rule in (search_space() if space is None else space).items()}


def warn_of_count_of_one(name: str) -> None:
    if name.rpartition("__")[2].rpartition(".")[2] == "n_features":
        message = (
            f"NNI's quniform sends a count of 1 as 1.0, and {name}=1.0 is a share, which keeps every column. "
            "Let a range of counts start at 2, or use randint."
        )
        warnings.warn(message, GradSelectWarning, stacklevel=3)


def _draw(trial: Any, name: str, rule: Any) -> Any:
    if not isinstance(rule, Mapping) or "_type" not in rule:
        return rule
    kind, values = rule["_type"], rule["_value"]
    if kind == "choice" and all(isinstance(value, Mapping) and "_name" in value for value in values):
        options = {option["_name"]: option for option in values}
        label = trial.suggest_categorical(name, list(options))
        return {key: _draw(trial, f"{name}.{label}.{key}", inner) for key, inner in options[label].items()}
    if kind == "choice":
        return trial.suggest_categorical(name, values)
    if kind == "randint":
        return trial.suggest_int(name, values[0], values[1] - 1)
    if kind in ("uniform", "loguniform"):
        return trial.suggest_float(name, *values, log=kind == "loguniform")
    if kind in ("quniform", "qloguniform"):
        (low, high, step), log = values, kind == "qloguniform"
        if low <= 1 < high:
            warn_of_count_of_one(name)
        if step == 1 and low == int(low) and high == int(high):
            return trial.suggest_int(name, int(low), int(high), log=log)
        drawn = trial.suggest_float(name, low, high, log=log)
        value = min(max(round(drawn / step) * step, low), high)
        is_count = all(bound == int(bound) for bound in values)
        return int(value) if is_count else value  # As a float, a count of 1 would be read as a share.
    raise ValueError(f"The search space gives {name!r} the type {kind!r}, which Optuna has no match for.")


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

    Without a ``space`` it draws from ``search_space()``, unless the objective has already drawn the selector's count.
    The objective returns the score, and Optuna marks NaN as failed. A pruned trial's result raises ``TrialPruned``.
    A study that minimises is refused, since it would pick the worst trial.
    """

    def __init__(self, trial: Any, space: Mapping[str, Any] | None = None) -> None:
        directions = trial.study.directions if hasattr(trial, "study") else []  # a FixedTrial has none
        if [direction.name for direction in directions] == ["MINIMIZE"]:
            raise ValueError(
                "Larger scores are better, but this study minimises, so the worst trial would win. "
                'Create it with direction="maximize".'
            )
        self._trial = trial
        self._space = space
        self._pruned = False
        self._can_prune = len(directions) < 2
        if len(directions) == 1 and trial.user_attrs.get("steps"):  # a retry inherits the count, but not the steps
            reported = trial.study.get_trials(deepcopy=False)[trial.number].intermediate_values
            trial.set_user_attr("steps", max(reported, default=-1) + 1)

    def get_parameters(self, selector: Any = None) -> Mapping[str, Any]:
        """Draw the trial's parameters. ``selector`` is the one that they are for, if it is known."""
        drawn = dict(self._trial.params)
        if self._space is not None or not drawn:
            return suggest(self._trial, self._space)

        # The objective has drawn values of its own. A second draw for the same argument would overrule them, and
        # best_params would then list a value that no trial used.
        parameters = {name: drawn[name] for name in search_space() if name in drawn}
        if "selector__n_features" in drawn or selector is None or selector.n_features != "auto":
            return parameters
        if "n_features" in drawn:
            return parameters | {"selector__n_features": drawn["n_features"]}
        if "auto" in drawn.values():  # The selector's "auto" may be what the objective drew.
            return parameters
        space = search_space()
        if "selector__model" in drawn or selector.model != "auto":
            del space["selector__model"]
        return parameters | suggest(self._trial, space)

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


def parameters_for(selector: Any, reporter: Reporter) -> Mapping[str, Any]:
    """Return the trial's parameters. Optuna's are drawn only now, so they can allow for what the selector has."""
    if type(reporter) is OptunaReporter:  # A subclass may follow the protocol, whose method takes no selector.
        return reporter.get_parameters(selector)
    return reporter.get_parameters()
