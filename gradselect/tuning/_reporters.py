"""Reporters, which connect a trial to its tuner: the protocol, and one each for no tuner, NNI and Optuna."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, SupportsFloat

from gradselect._selectors.scoring import as_float
from gradselect._utils.optional import require
from gradselect.tuning._parameters import search_space, suggest, warn_of_count_of_one

# More figures that are reported beside a score, by name.
Extras = Mapping[str, SupportsFloat] | None


class Reporter(Protocol):
    """What a trial needs of a tuner. Any object with these four methods can connect ``run_trial`` to your own.

    Larger scores are better. Steps are numbered by the order of their reports, so no number can repeat.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from gradselect.tuning import run_trial
    >>> class PrintingReporter:
    ...     def get_parameters(self):
    ...         return {"n_features": 2}
    ...
    ...     def report_step(self, score, extras=None):
    ...         print("One more fold is done.")
    ...
    ...     def report_result(self, score, extras=None):
    ...         print(f"The score is {score:.1f}.")
    ...
    ...     def should_stop(self):
    ...         return False
    >>> X, y = make_regression(100, 5, n_informative=2, random_state=0)
    >>> score = run_trial(Ridge(), X, y, reporter=PrintingReporter(), cv=2)
    One more fold is done.
    One more fold is done.
    The score is 1.0.
    """

    def get_parameters(self) -> Mapping[str, Any]:
        """Return the settings that this trial is to try.

        Returns
        -------
        dict
            A value for each parameter's name.
        """

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Report an intermediate score, by which the tuner may stop the trial early.

        Parameters
        ----------
        score : float
            The score so far.
        extras : dict of float, optional
            More figures, by name.
        """

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Report the final score. This ends the trial, and is called also after the trial was asked to stop.

        Parameters
        ----------
        score : float
            The trial's score. NaN says that the trial failed.
        extras : dict of float, optional
            More figures, by name.
        """

    def should_stop(self) -> bool:
        """Tell whether the tuner wants the trial to end early.

        Returns
        -------
        bool
            True if the trial should report its result now.
        """


class LocalReporter:
    """A reporter that needs no tuner: it hands over the settings that you give it, and keeps the scores.

    Parameters
    ----------
    parameters : dict, optional
        The settings to try, by name. By default there are none, and the estimator is scored as it is.

    Attributes
    ----------
    parameters : dict
        A copy of the settings.
    steps : list of float
        The intermediate scores, in the order of their reports.
    result : float or None
        The final score. It is None until the trial ends, and NaN if the trial failed.
    extras : dict of float
        The finite figures that were reported with the final score.

    Examples
    --------
    >>> from gradselect.tuning import LocalReporter
    >>> reporter = LocalReporter({"n_features": 5})
    >>> reporter.get_parameters()
    {'n_features': 5}
    >>> reporter.report_step(0.7)
    >>> reporter.report_result(0.8)
    >>> reporter.steps, reporter.result
    ([0.7], 0.8)
    """

    def __init__(self, parameters: Mapping[str, Any] | None = None) -> None:
        self.parameters = dict(parameters or {})
        self.steps: list[float] = []
        self.result: float | None = None
        self.extras: dict[str, float] = {}

    def get_parameters(self) -> Mapping[str, Any]:
        """Return the settings that the reporter was made with.

        Returns
        -------
        dict
            A value for each parameter's name.
        """
        return self.parameters

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Append an intermediate score to ``steps``.

        Parameters
        ----------
        score : float
            The score so far.
        extras : dict of float, optional
            Ignored: only those of the result are kept.
        """
        self.steps.append(as_float(score))

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Keep the final score as ``result``.

        Parameters
        ----------
        score : float
            The trial's score, or NaN if it failed.
        extras : dict of float, optional
            More figures, by name. The finite ones are kept as ``extras``.
        """
        self.result = as_float(score)
        self.extras = _finite_extras(extras)

    def should_stop(self) -> bool:
        """Tell whether to end the trial early.

        Returns
        -------
        bool
            Always False.
        """
        return False


def best_trial(trials: Iterable[LocalReporter]) -> LocalReporter:
    """Return the trial with the highest result. In a tie the first wins, and one that failed never does.

    Parameters
    ----------
    trials : iterable of LocalReporter
        The reporters of the trials that were run.

    Returns
    -------
    LocalReporter
        The winner. Its ``parameters`` are the best settings.

    Raises
    ------
    ValueError
        If no trial has a finite result.

    Examples
    --------
    >>> from gradselect.tuning import LocalReporter, best_trial
    >>> trials = [LocalReporter({"n_features": count}) for count in (2, 5, 10)]
    >>> for trial, score in zip(trials, [0.7, 0.9, float("nan")]):
    ...     trial.report_result(score)
    >>> best_trial(trials).parameters
    {'n_features': 5}
    """
    best = None
    best_result = -math.inf
    for trial in trials:
        if trial.result is not None and math.isfinite(trial.result) and trial.result > best_result:
            best = trial
            best_result = trial.result
    if best is None:
        raise ValueError("No trial has a result: all failed or scored NaN.")
    return best


class NNIReporter:
    """A reporter for NNI. Inside an NNI trial, ``run_trial`` makes one itself.

    Extra figures are reported in a dict beside the score, which NNI calls ``"default"``. Give NNI's tuner
    ``optimize_mode="maximize"``, since a trial has no way to check that.

    Examples
    --------
    Outside an experiment there are no settings to try, so a trial script runs with its defaults.

    >>> from gradselect.tuning import NNIReporter
    >>> NNIReporter().get_parameters()
    {}
    """

    def __init__(self) -> None:
        self._nni = require("nni", "nni")
        # A trial may ask NNI for its parameters only once, and the user's script may have done so.
        if self._nni.get_current_parameter() is None and is_nni_trial():
            self._nni.get_next_parameter()

    def get_parameters(self) -> Mapping[str, Any]:
        """Return the settings that NNI chose for this trial.

        Returns
        -------
        dict
            A value for each name in the experiment's search space.
        """
        parameters = self._nni.get_current_parameter() or {}
        for name, value in parameters.items():
            if isinstance(value, float) and value == 1:
                warn_of_count_of_one(name)
        return parameters

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Send NNI an intermediate result.

        Parameters
        ----------
        score : float
            The score so far. If it isn't finite, nothing is sent.
        extras : dict of float, optional
            More figures, by name.
        """
        if _is_finite(score):
            self._nni.report_intermediate_result(self._metric(score, extras))

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Send NNI the final result.

        Parameters
        ----------
        score : float
            The trial's score, or NaN if it failed.
        extras : dict of float, optional
            More figures, by name.

        Raises
        ------
        ValueError
            If the score isn't finite, since NNI knows a failed trial only by its exit code.
        """
        if not _is_finite(score):
            raise ValueError("The trial failed, or scored NaN.")
        self._nni.report_final_result(self._metric(score, extras))

    def should_stop(self) -> bool:
        """Tell whether to end the trial early.

        Returns
        -------
        bool
            Always False: NNI stops a trial itself, by ending its process.
        """
        return False

    @staticmethod
    def _metric(score: SupportsFloat, extras: Extras) -> float | dict[str, float]:
        """Return a result in NNI's form: the score alone, or a dict that holds it as "default"."""
        if not extras:
            return as_float(score)
        return _finite_extras(extras) | {"default": as_float(score)}


class OptunaReporter:
    """A reporter for Optuna. Make one in the objective, and return the score that ``run_trial`` gives.

    Extra figures become the trial's user attributes. Optuna marks a trial that returns NaN as failed. A study with
    several objectives runs without pruning.

    Parameters
    ----------
    trial : optuna.trial.Trial
        The trial that Optuna passed to the objective.
    space : dict, optional
        The search space, in NNI's JSON form; see ``suggest``. The default is ``search_space()``, unless the objective
        has drawn values itself and given the selector a count. Pass ``{}`` to draw nothing.

    Raises
    ------
    ValueError
        If the study minimises, since it would pick the worst trial.

    Examples
    --------
    >>> import optuna
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from gradselect.tuning import OptunaReporter, run_trial, search_space
    >>> X, y = make_regression(100, 5, n_informative=2, random_state=0)
    >>> def objective(trial):
    ...     reporter = OptunaReporter(trial, search_space(X.shape[1]))
    ...     return run_trial(Ridge(), X, y, reporter=reporter, cv=2)
    >>> study = optuna.create_study(direction="maximize")
    >>> study.optimize(objective, n_trials=2)
    >>> sorted(study.best_params)
    ['selector__model', 'selector__n_features']
    """

    def __init__(self, trial: Any, space: Mapping[str, Any] | None = None) -> None:
        directions = trial.study.directions if hasattr(trial, "study") else []  # a FixedTrial has no study
        if [direction.name for direction in directions] == ["MINIMIZE"]:
            raise ValueError(
                "Larger scores are better, but this study minimises, so the worst trial would win. "
                'Create it with direction="maximize".'
            )
        self._trial = trial
        self._space = space
        self._is_pruned = False
        self._can_prune = len(directions) < 2
        if len(directions) == 1 and trial.user_attrs.get("steps"):
            self._recount_steps()

    def get_parameters(self, selector: Any = None) -> Mapping[str, Any]:
        """Draw the trial's settings.

        Parameters
        ----------
        selector : GradientFeatureSelector, optional
            The selector that the settings are for. It matters only if no space was given and the objective has drawn
            values itself: a count or a model that the selector already has is then left as it is.

        Returns
        -------
        dict
            A value for each parameter's name.
        """
        already_drawn = dict(self._trial.params)
        if self._space is not None or not already_drawn:
            return suggest(self._trial, self._space)
        return self._complete_parameters(already_drawn, selector)

    def report_step(self, score: SupportsFloat, extras: Extras = None) -> None:
        """Report an intermediate score to the study's pruner.

        Parameters
        ----------
        score : float
            The score so far.
        extras : dict of float, optional
            More figures, by name.
        """
        # The number of steps is kept on the trial, since several reporters may serve one trial.
        step = self._trial.user_attrs.get("steps", 0)
        if self._can_prune:
            self._trial.report(as_float(score), step)
        self._set_user_attributes(_finite_extras(extras) | {"steps": step + 1})

    def report_result(self, score: SupportsFloat, extras: Extras = None) -> None:
        """End the trial. Optuna takes the score itself from what the objective returns.

        Parameters
        ----------
        score : float
            The trial's score, or NaN if it failed.
        extras : dict of float, optional
            More figures, by name.

        Raises
        ------
        optuna.TrialPruned
            If the pruner has stopped the trial, and it hasn't failed.
        """
        self._set_user_attributes(_finite_extras(extras))
        if self._is_pruned and _is_finite(score):
            raise require("optuna", "optuna").TrialPruned()

    def should_stop(self) -> bool:
        """Ask the study's pruner whether to end the trial early.

        Returns
        -------
        bool
            True from the first time that the pruner says so.
        """
        if self._can_prune and not self._is_pruned:
            self._is_pruned = bool(self._trial.should_prune())
        return self._is_pruned

    def _recount_steps(self) -> None:
        """Count the steps that this trial has reported. A retried trial inherits the count, but not the steps."""
        recorded = self._trial.study.get_trials(deepcopy=False)[self._trial.number]
        last_step = max(recorded.intermediate_values, default=-1)
        self._trial.set_user_attr("steps", last_step + 1)

    def _complete_parameters(self, already_drawn: dict[str, Any], selector: Any) -> dict[str, Any]:
        """Return the selector's settings, and draw from the default space only what the objective has left open.

        A second draw for the same argument would overrule the objective's, and ``best_params`` would then list a value
        that no trial used.
        """
        space = search_space()
        parameters = {name: already_drawn[name] for name in space if name in already_drawn}
        if "selector__n_features" in already_drawn or selector is None or selector.n_features != "auto":
            return parameters
        if "n_features" in already_drawn:
            return parameters | {"selector__n_features": already_drawn["n_features"]}
        if "auto" in already_drawn.values():  # The selector's "auto" may be what the objective drew.
            return parameters
        if "selector__model" in already_drawn or selector.model != "auto":
            del space["selector__model"]
        return parameters | suggest(self._trial, space)

    def _set_user_attributes(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._trial.set_user_attr(name, value)


def is_nni_trial() -> bool:
    """Tell whether NNI started this process as a trial."""
    return "NNI_TRIAL_JOB_ID" in os.environ


def parameters_for(selector: Any, reporter: Reporter) -> Mapping[str, Any]:
    """Return the trial's parameters. Optuna's are drawn only now, so they can allow for what the selector has."""
    if type(reporter) is OptunaReporter:  # A subclass may follow the protocol, whose method takes no selector.
        return reporter.get_parameters(selector)
    return reporter.get_parameters()


def _is_finite(score: SupportsFloat) -> bool:
    return math.isfinite(as_float(score))


def _finite_extras(extras: Extras) -> dict[str, float]:
    """Return the extra figures as plain floats, without those that are missing or infinite."""
    if not extras:
        return {}
    return {name: as_float(value) for name, value in extras.items() if value is not None and _is_finite(value)}
