"""Fitting a trial's pipeline, one step after the other.

A plain ``Pipeline`` can't do that for us, since the steps behind the selector must be told what it has kept. Their
arguments may speak of columns that it has dropped, and so may their *fit parameters*: the further arguments of their
``fit``, such as LightGBM's ``eval_set``.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from gradselect._dataset.validation import RawData
from gradselect._selectors.narrowing import narrow_estimator, output_for_model
from gradselect._selectors.result import Result
from gradselect._selectors.routing import fit_on, is_estimator, walk
from gradselect._selectors.selector import GradientFeatureSelector

Steps = list[tuple[str, Any]]
# For the name of each step, the further arguments of its ``fit``.
FitParameters = dict[str, dict[str, Any]]

# In scikit-learn, LightGBM, XGBoost and CatBoost, these fit parameters hold tables of validation rows.
_VALIDATION_TABLES = ("X_val", "eval_X")
# This one holds such tables together with their targets.
_VALIDATION_PAIRS = "eval_set"
# These speak of the table's columns.
_ON_COLUMNS = ("categorical_feature", "cat_features", "feature_weights")


def selector_position(pipeline: Pipeline) -> int | None:
    """Return the position of the pipeline's first ``GradientFeatureSelector``, or ``None`` if it has none."""
    for position, (_, step) in enumerate(pipeline.steps):
        if isinstance(step, GradientFeatureSelector):
            return position
    return None


def by_step(pipeline: Pipeline, fit_params: Mapping[str, Any]) -> FitParameters:
    """Sort fit parameters by their step. One with ``model__`` or with nothing in front is for the last step."""
    last_name = pipeline.steps[-1][0]
    sorted_parameters: FitParameters = {name: {} for name, _ in pipeline.steps}
    for path, value in fit_params.items():
        step_name, separator, _ = path.partition("__")
        if not separator or (step_name == "model" and step_name not in sorted_parameters):
            step_name = last_name
        if step_name not in sorted_parameters:
            raise ValueError(f"The fit parameter {path!r} names no step. The steps are {list(sorted_parameters)}.")
        name = path.rpartition("__")[2]
        step = pipeline.named_steps[step_name]
        if not any(name in inspect.signature(member.fit).parameters for member in filter(is_estimator, walk(step))):
            raise ValueError(f"The fit parameter {path!r} is unknown: {type(step).__name__}.fit takes no {name!r}.")
        sorted_parameters[step_name][name] = value
    return sorted_parameters


def for_rows(fit_parameters: FitParameters, all_rows: RawData, positions: np.ndarray) -> FitParameters:
    """Cut the fit parameters that have a value for each row down to these rows. Validation rows stay whole."""
    without_columns = all_rows.with_table(np.zeros((len(all_rows.y), 0)))
    cut = {}
    for step_name, parameters in fit_parameters.items():
        on_training_rows = {name: value for name, value in parameters.items() if not _is_for_validation(name)}
        cut[step_name] = {**parameters, **replace(without_columns, metadata=on_training_rows).take(positions).metadata}
    return cut


def fit_steps(
    pipeline: Pipeline,
    train: RawData,
    fit_parameters: FitParameters,
    is_users_selector: bool,
    fit_selector: Callable[[GradientFeatureSelector, RawData], Any] = fit_on,
) -> Steps:
    """Fit a pipeline, which must be our own copy and have a model behind its selector. Return the fitted steps.

    Without ``is_users_selector`` we put the selector in front, so the model's positions are those of all columns.
    """
    position = selector_position(pipeline)
    fitted: Steps = []
    for name, step in pipeline.steps[:position]:
        train = _fit_transform(step, train, _with_validation_rows(fit_parameters[name], fitted))
        fitted.append((name, step))

    selector_name, selector = pipeline.steps[len(fitted)]
    fit_selector(selector, replace(train, metadata={**train.metadata, **fit_parameters[selector_name]}))
    fitted.append((selector_name, selector))
    model = Pipeline(pipeline.steps[len(fitted) :])
    model, fit_parameters = _narrowed(model, fit_parameters, selector, train.X, is_users_selector)
    train = train.with_table(selector.transform(train.X))

    for name, step in model.steps[:-1]:
        train = _fit_transform(step, train, _with_validation_rows(fit_parameters[name], fitted))
        fitted.append((name, step))
    name, step = model.steps[-1]
    fit_on(step, _with_parameters(train, _with_validation_rows(fit_parameters[name], fitted)))
    return [*fitted, (name, step)]


class _ColumnParameters(BaseEstimator):
    """Holds the fit parameters in ``_ON_COLUMNS`` as an estimator's arguments, which ``narrow_estimator`` can cut."""

    def __init__(self, categorical_feature: Any = None, cat_features: Any = None, feature_weights: Any = None) -> None:
        self.categorical_feature = categorical_feature
        self.cat_features = cat_features
        self.feature_weights = feature_weights

    def fit(self, X: Any, y: Any = None) -> "_ColumnParameters":
        """Do nothing. Only what has this method counts as an estimator."""
        return self


def _narrowed(
    model: Pipeline, fit_parameters: FitParameters, selector: Any, X: Any, is_users_selector: bool
) -> tuple[Pipeline, FitParameters]:
    """Return the model and the fit parameters for the kept columns. The selector gets the output that they need."""
    result = Result.of(selector)
    last_name = model.steps[-1][0]
    on_columns = {name: value for name, value in fit_parameters[last_name].items() if name in _ON_COLUMNS}
    holder = _ColumnParameters(**on_columns)
    selector.set_output(transform=output_for_model(result, X, Pipeline([*model.steps, ("", holder)]), selector))

    def narrow(estimator: Pipeline) -> Pipeline:
        return narrow_estimator(estimator, X, result.column_names, selector.support_, is_users_selector)

    if on_columns:
        holder = narrow(Pipeline([*model.steps[:-1], (last_name, holder)]))[-1]
        others = {name: value for name, value in fit_parameters[last_name].items() if name not in on_columns}
        remaining = {name: value for name, value in holder.get_params().items() if value is not None}
        fit_parameters = fit_parameters | {last_name: others | remaining}
    return narrow(model), fit_parameters


def _fit_transform(step: Any, train: RawData, parameters: dict[str, Any]) -> RawData:
    """Fit a step that isn't the last, and return the rows as the next step gets them."""
    if not hasattr(step, "fit"):  # None or "passthrough"
        return train
    rows = _with_parameters(train, parameters)
    if hasattr(step, "fit_transform"):
        return train.with_table(fit_on(step, rows, "fit_transform"))
    fit_on(step, rows)
    return train.with_table(step.transform(train.X))


def _with_parameters(train: RawData, parameters: dict[str, Any]) -> RawData:
    """Add fit parameters to the rows' metadata, which is the way by which ``fit_on`` passes anything on."""
    # There, Python's own False is a switch for our selectors, and would reach no other estimator.
    values = {name: np.False_ if value is False else value for name, value in parameters.items()}
    return replace(train, metadata={**train.metadata, **values})


def _is_for_validation(name: str) -> bool:
    """Tell whether a fit parameter describes validation rows, as ``eval_sample_weight`` and ``y_val`` do."""
    return name.startswith("eval_") or name.endswith(("_val", "_eval_set"))


def _with_validation_rows(parameters: dict[str, Any], fitted: Steps) -> dict[str, Any]:
    """Return the fit parameters, with any validation rows passed through the steps that are fitted so far."""

    def transform(X: Any) -> Any:
        for _, step in fitted:
            if hasattr(step, "transform"):
                X = step.transform(X)
        return X

    transformed = dict(parameters)
    for name, value in parameters.items():
        if value is None:
            continue
        if name in _VALIDATION_TABLES:
            transformed[name] = tuple(map(transform, value)) if isinstance(value, tuple) else transform(value)
        elif name == _VALIDATION_PAIRS:
            pairs = [value] if isinstance(value, tuple) else value
            transformed[name] = [(transform(X), y) for X, y in pairs]
    return transformed
