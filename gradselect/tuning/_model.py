"""From a trial's parameters to its pipeline: for the trial itself, and for the user once the search has ended."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gradselect._dataset.validation import RawData
from gradselect._selectors.cross_validation import set_task_of_model
from gradselect._selectors.routing import is_estimator, warn_of_lost_weights
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect.tuning._fitting import by_step, fit_steps, selector_position
from gradselect.tuning._parameters import as_drawn, set_parameters


def make_model(estimator: Any, params: Mapping[str, Any], space: Mapping[str, Any] | None = None) -> Pipeline:
    """Return the unfitted pipeline that a trial with these parameters scored.

    Parameters
    ----------
    estimator : estimator or Pipeline
        What ``run_trial`` was given. It is cloned, and a model gets a selector in front of it.
    params : dict
        The trial's parameters, such as Optuna's ``study.best_params``, or those that NNI sent.
    space : dict, optional
        The search space from which Optuna drew ``params``. Pass it if it has fixed values, since Optuna doesn't record
        those. The same holds for a rounded range whose ends aren't multiples of its step, or that is a ``qloguniform``
        with a step other than 1: Optuna records such a value before it is rounded.

    Returns
    -------
    sklearn.pipeline.Pipeline
        A pipeline that is fitted as in a trial. So the selector takes its task from the model, and the model's
        arguments that speak of columns are cut down to the kept ones. Its ``fit`` takes ``sample_weight``, ``groups``,
        ``timestamps`` and the entries of ``fit_params``, as ``run_trial`` does.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from gradselect.tuning import make_model
    >>> X, y = make_regression(100, 5, n_informative=2, random_state=0)
    >>> model = make_model(Ridge(), {"selector__n_features": 2, "alpha": 0.1}).fit(X, y)
    >>> model["selector"].n_features_, model["model"].alpha
    (2, 0.1)
    >>> round(model.score(X, y), 2)
    1.0
    """
    if not isinstance(params, Mapping):
        raise ValueError(f"params must be a dict, such as study.best_params, but is a {type(params).__name__}.")
    pipeline, position, is_users_selector = with_selector(estimator)
    set_parameters(pipeline, pipeline.steps[position][0], as_drawn(params, space))
    return TunedPipeline(pipeline.steps, is_users_selector=is_users_selector)


def with_selector(estimator: Any) -> tuple[Pipeline, int, bool]:
    """Return a clone as a pipeline with a selector, that selector's position, and whether it is the user's own."""
    estimator = clone(estimator)
    steps = estimator.steps if isinstance(estimator, Pipeline) else [("model", estimator)]
    position = selector_position(Pipeline(steps))
    is_users_selector = position is not None and getattr(estimator, "is_users_selector", True)
    if position is None:
        steps = [("selector", GradientFeatureSelector(random_state=0)), *steps]
        position = 0
    if position == len(steps) - 1:
        raise ValueError("A trial needs a model after the selector, to score its columns.")
    return Pipeline(steps), position, is_users_selector


class TunedPipeline(Pipeline):
    """A pipeline whose ``fit`` is that of a trial. ``make_model`` returns one.

    Without ``is_users_selector``, the positions in the model's arguments are those of all columns, not the kept ones.
    """

    def __init__(
        self, steps: Any, *, is_users_selector: bool = True, memory: Any = None, verbose: bool = False
    ) -> None:
        super().__init__(steps, memory=memory, verbose=verbose)
        self.is_users_selector = is_users_selector

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        timestamps: Any = None,
        **fit_params: Any,
    ) -> "TunedPipeline":
        """Fit the steps, with the arguments that ``run_trial`` takes. If this fails, an earlier fit stays."""
        raw = RawData.of(X, y, sample_weight, groups, timestamps)
        position = selector_position(self)
        if position is None or position == len(self) - 1:  # a slice, which has no model behind a selector
            return super().fit(X, y, **raw.metadata, **fit_params)

        given = clone(self)
        pipeline = clone(given)
        set_task_of_model(pipeline[position], raw, pipeline)
        if np.ndim(sample_weight) == 1:
            warn_of_lost_weights(np.asarray(sample_weight), [pipeline])
        self.steps = fit_steps(pipeline, raw, by_step(pipeline, fit_params), self.is_users_selector)
        self._given_arguments = _changed_arguments(given, self)
        return self

    def set_params(self, **params: Any) -> "TunedPipeline":
        """Set parameters as a ``Pipeline`` does. A new value, or a new step, also replaces what a fit has put aside."""
        self._given_arguments = {
            path: value
            for path, value in getattr(self, "_given_arguments", {}).items()
            if not any(name == "steps" or f"{path}__".startswith(f"{name}__") for name in params)
        }
        return super().set_params(**params)

    def __sklearn_clone__(self) -> "TunedPipeline":
        """Return an unfitted copy, with the arguments as they were before a fit adapted them to its table."""
        given_arguments = clone(getattr(self, "_given_arguments", {}), safe=False)
        return super().__sklearn_clone__().set_params(**given_arguments)


def _changed_arguments(given: Pipeline, fitted: Pipeline) -> dict[str, Any]:
    """Return the given value of each step's argument that has another value in the fitted pipeline."""
    fitted_arguments = fitted.get_params()
    return {
        path: value
        for path, value in given.get_params().items()
        if "__" in path and not is_estimator(value) and repr(value) != repr(fitted_arguments.get(path))
    }
