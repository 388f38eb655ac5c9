"""A trial's parameters: drawing them from a search space (``suggest``), and setting them (``set_parameters``).

A search space is in NNI's JSON form, so that one space serves NNI and Optuna. It maps each parameter's name to a
*rule*, which is ``{"_type": distribution, "_value": its arguments}``. In a *nested choice*, each option is itself a
space, with its label under the key ``"_name"``.

scikit-learn knows a parameter by its *path*, such as ``ridge__alpha``, and the estimator that has it is its *owner*.
Tuners are less exact, so four more things are understood here:

- a short name that only one step has, such as ``alpha``;
- ``selector__`` and ``model__``, for the selector and the last step, and LightGBM's aliases;
- the option of a nested choice, such as ``{"kernel": {"_name": "poly", "degree": 2}}``;
- whole numbers that arrive as floats.
"""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from decimal import Decimal
from importlib import import_module
from inspect import Parameter, signature
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gradselect._selectors.arguments import MODELS
from gradselect._selectors.routing import is_estimator
from gradselect.exceptions import GradSelectWarning

# The default space tries at most this many columns, so that no trial fits the model on all of a very wide table.
_MAX_COUNT = 1000
# Its counts start here, since NNI would send a count of 1 as 1.0, which is the share that keeps every column.
_MIN_COUNT = 2
# Where the number of columns is unknown, it tries shares of them from this one up to all.
_MIN_SHARE = 0.01

# From here on, a float may be a rounded number rather than a whole one.
_FIRST_INEXACT = 2**53


def search_space(n_columns: int | None = None) -> dict[str, Any]:
    """Return the default search space: how many columns to keep, and which model ranks them.

    With a cache, this space needs only two rankings for each fold, however many trials there are. Add your own
    model's settings to it.

    Parameters
    ----------
    n_columns : int, optional
        The number of columns in the table. The space then tries counts from 2 up to this, but no more than 1,000.
        Without it, or with fewer than three columns, it tries shares from 1% to all of the columns.

    Returns
    -------
    dict
        A rule for ``selector__n_features`` and one for ``selector__model``, in NNI's JSON form.

    Examples
    --------
    >>> from gradselect.tuning import search_space
    >>> space = search_space(30)
    >>> space["selector__n_features"]
    {'_type': 'qloguniform', '_value': [2, 30, 1]}
    >>> space["alpha"] = {"_type": "loguniform", "_value": [0.01, 100]}
    """
    if n_columns is not None and n_columns > _MIN_COUNT:
        max_count = min(int(n_columns), _MAX_COUNT)
        count_rule: dict[str, Any] = {"_type": "qloguniform", "_value": [_MIN_COUNT, max_count, 1]}
    else:
        count_rule = {"_type": "loguniform", "_value": [_MIN_SHARE, 1.0]}
    return {
        "selector__n_features": count_rule,
        "selector__model": {"_type": "choice", "_value": ["auto", "linear"]},
    }


def suggest(trial: Any, space: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Draw parameters from an Optuna trial, for a search space in NNI's JSON form.

    Parameters
    ----------
    trial : optuna.trial.Trial
        The trial that draws the values, and records them in its ``params``.
    space : dict, optional
        For each parameter's name, ``{"_type": ..., "_value": [...]}``. The types are ``choice`` (also nested),
        ``randint``, ``uniform``, ``loguniform``, ``quniform`` and ``qloguniform``. Any other entry is a fixed value,
        and is passed on as it is. The default is ``search_space()``.

    Returns
    -------
    dict
        A value for each name in the space.

    Raises
    ------
    ValueError
        If the space has another type, such as one of NNI's normal distributions.

    Examples
    --------
    >>> from optuna.trial import FixedTrial
    >>> from gradselect.tuning import suggest
    >>> space = {"max_depth": {"_type": "randint", "_value": [2, 10]}, "n_estimators": 50}
    >>> suggest(FixedTrial({"max_depth": 4}), space)
    {'max_depth': 4, 'n_estimators': 50}
    """
    if space is None:
        space = search_space()
    return {name: _draw(trial, name, rule) for name, rule in space.items()}


def as_drawn(recorded: Mapping[str, Any], space: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the parameters that ``suggest`` gave a trial, from those that Optuna recorded for it."""
    if space is None:
        return _nested(recorded)
    trial = _RecordedTrial(recorded)
    parameters = suggest(trial, space)
    return _nested({name: value for name, value in recorded.items() if name not in trial.asked}) | parameters


class _RecordedTrial:
    """Stands in for an Optuna trial, and answers each draw with the value that was recorded."""

    def __init__(self, recorded: Mapping[str, Any]) -> None:
        self._recorded = recorded
        self.asked: set[str] = set()

    def _look_up(self, name: str, *_: Any, **__: Any) -> Any:
        if name not in self._recorded:
            raise ValueError(f"The search space draws {name!r}, which params lacks. Pass the space of that study.")
        self.asked.add(name)
        return self._recorded[name]

    suggest_int = _look_up
    suggest_float = _look_up
    suggest_categorical = _look_up


def _nested(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Put nested choices together again, which Optuna records as ``{"kernel": "poly", "kernel.poly.degree": 2}``."""
    parameters = dict(recorded)
    for name in sorted(recorded, key=len):  # a choice comes before the values inside it
        if name not in parameters:
            continue
        label = recorded[name]
        prefix = f"{name}.{label}."
        inner = {path.removeprefix(prefix): parameters.pop(path) for path in recorded if path.startswith(prefix)}
        if inner:
            parameters[name] = {"_name": label, **_nested(inner)}
    return parameters


def _is_labelled_option(value: Any) -> bool:
    """Tell whether a value is an option of a nested choice, such as ``{"_name": "poly", "degree": 2}``."""
    return isinstance(value, Mapping) and "_name" in value


def warn_of_count_of_one(name: str) -> None:
    """Warn that NNI sends 1 as 1.0, if ``name`` ends in ``n_features``, for which the two mean different things."""
    without_step = name.rpartition("__")[2]
    without_choice = without_step.rpartition(".")[2]
    if without_choice == "n_features":
        message = (
            f"NNI's quniform sends a count of 1 as 1.0, and {name}=1.0 is a share, which keeps every column. "
            "Let a range of counts start at 2, or use randint."
        )
        warnings.warn(message, GradSelectWarning, stacklevel=3)


def _draw(trial: Any, name: str, rule: Any) -> Any:
    """Draw one parameter by its rule. Anything that isn't a rule is a fixed value."""
    if not isinstance(rule, Mapping) or "_type" not in rule:
        return rule
    distribution = rule["_type"]
    arguments = rule["_value"]
    if distribution == "choice":
        return _draw_choice(trial, name, arguments)
    if distribution == "randint":
        return trial.suggest_int(name, arguments[0], arguments[1] - 1)  # NNI excludes the upper bound; Optuna doesn't
    if distribution in ("uniform", "loguniform"):
        return trial.suggest_float(name, *arguments, log=distribution == "loguniform")
    if distribution in ("quniform", "qloguniform"):
        return _draw_quantised(trial, name, arguments, log=distribution == "qloguniform")
    raise ValueError(f"The search space gives {name!r} the type {distribution!r}, which Optuna has no match for.")


def _draw_choice(trial: Any, name: str, options: Sequence[Any]) -> Any:
    """Draw one of the options. In a nested choice, draw its label first, and then the parameters inside it."""
    if not all(_is_labelled_option(option) for option in options):
        return trial.suggest_categorical(name, options)
    by_label = {option["_name"]: option for option in options}
    label = trial.suggest_categorical(name, list(by_label))
    return {key: _draw(trial, f"{name}.{label}.{key}", rule) for key, rule in by_label[label].items()}


def _draw_quantised(trial: Any, name: str, arguments: Sequence[float], log: bool) -> float:
    """Draw a multiple of a step, as NNI does: ``clip(round(uniform(low, high) / step) * step, low, high)``."""
    low, high, step = arguments
    if low <= 1 < high:
        warn_of_count_of_one(name)
    is_count = all(number == int(number) for number in arguments)
    if is_count and step == 1:
        return trial.suggest_int(name, int(low), int(high), log=log)

    if not log and _is_multiple(low, step) and _is_multiple(high, step):
        value = trial.suggest_float(name, low, high, step=step)  # Optuna rounds it, and so records what is used.
    else:
        drawn = trial.suggest_float(name, low, high, log=log)
        value = min(max(round(drawn / step) * step, low), high)
    return int(value) if is_count else value  # As a float, a count of 1 would be read as a share.


def _is_multiple(number: float, step: float) -> bool:
    """Tell whether a number is a multiple of the step, as both are written in decimals."""
    return Decimal(str(number)) % Decimal(str(step)) == 0


def set_parameters(pipeline: Pipeline, selector_step: str, parameters: Mapping[str, Any], prefix: str = "") -> None:
    """Set each parameter on the step that it means, in place.

    ``selector_step`` is the selector's name in the pipeline. Inside a nested choice, ``prefix`` is the path of the
    estimator that the choice belongs to, and short names are looked up there first.
    """
    for name, value in parameters.items():
        if _is_labelled_option(value):
            _set_choice(pipeline, selector_step, name, value, prefix)
        elif name == "model" and isinstance(value, str) and value in MODELS:
            pipeline.set_params(**{f"{selector_step}__model": value})
        else:
            _set_value(pipeline, selector_step, name, value, prefix)


def _set_choice(pipeline: Pipeline, selector_step: str, name: str, option: Mapping[str, Any], prefix: str) -> None:
    """Set the values inside the option of a nested choice. If the choice is named after a parameter, set its label."""
    label = option["_name"]
    is_selectors_model = name == "model" and label in MODELS
    paths = _matching_paths(pipeline, selector_step, name, prefix)
    if is_selectors_model:
        paths = [f"{selector_step}__model"]

    if len(paths) == 1:  # otherwise the choice is named after no parameter, and only groups the values inside it
        path = paths[0]
        if is_estimator(pipeline.get_params()[path]):
            prefix = path
        elif is_selectors_model or name != "model":  # Any other label of "model" only describes the last step.
            pipeline.set_params(**{path: label})
            prefix = path.rpartition("__")[0]

    inner_parameters = {key: value for key, value in option.items() if key != "_name"}
    set_parameters(pipeline, selector_step, inner_parameters, prefix)


def _set_value(pipeline: Pipeline, selector_step: str, name: str, value: Any, prefix: str) -> None:
    """Set one plain value. Refuse a name that is unknown, or that could mean several parameters."""
    known = pipeline.get_params()
    paths = _matching_paths(pipeline, selector_step, name, prefix)
    if len(paths) > 1:
        raise ValueError(f"The parameter {name!r} could mean {' or '.join(paths)}. Use one of those names.")
    if not paths:
        paths = _keyword_paths(pipeline, name)
    if not paths:
        short_names = [path.rpartition("__")[2] for path in known]
        closest = difflib.get_close_matches(name, [*known, *short_names], n=1)
        advice = f" Did you mean {closest[0]!r}?" if closest else ""
        raise ValueError(f"Unknown parameter {name!r}.{advice}")

    (path,) = paths
    owner_path, _, short_name = path.rpartition("__")
    owner = known.get(owner_path, pipeline)
    names = [short_name]
    if _is_lightgbm(owner):  # A value that it holds under another name would win.
        names = _lightgbm_names(owner, short_name) or names
    for alias in names:
        pipeline.set_params(**{path.removesuffix(short_name) + alias: _restore_integer(value, owner, alias)})


def _matching_paths(pipeline: Pipeline, selector_step: str, name: str, prefix: str) -> list[str]:
    """Return the paths that ``name`` could mean: the first exact match, or else all that end in it."""
    known = pipeline.get_params()
    step_aliases = {"selector": selector_step, "model": pipeline.steps[-1][0]}
    step, separator, rest = name.partition("__")
    names_a_step = bool(separator)

    exact_paths = [f"{prefix}__{name}"]
    if names_a_step or is_estimator(known.get(name)):
        exact_paths.append(name)
    if names_a_step and step in step_aliases:
        exact_paths.append(f"{step_aliases[step]}__{rest}")
    for path in exact_paths:
        if path in known:
            return [path]
    return [path for path in known if path.endswith(f"__{name}")]


def _keyword_paths(pipeline: Pipeline, name: str) -> list[str]:
    """Return where to set a parameter that an estimator takes among its ``**kwargs``, and so doesn't list.

    Only LightGBM can tell us which names it knows. For any other estimator the name must say which step it is for, or
    a misspelt one would pass unnoticed.
    """
    known = pipeline.get_params()
    named_owner, _, short_name = name.rpartition("__")
    step, separator, rest = (named_owner or "model").partition("__")
    if step == "model" and step not in known:
        step = pipeline.steps[-1][0]
    owner_path = f"{step}{separator}{rest}"
    owner = known.get(owner_path)

    if not is_estimator(owner):
        return []
    if _is_lightgbm(owner):
        return [f"{owner_path}__{short_name}"] if _lightgbm_names(owner, short_name) else []
    if named_owner and _takes_any_keyword(owner):
        return [f"{owner_path}__{short_name}"]
    return []


def _lightgbm_names(estimator: Any, name: str) -> list[str]:
    """Return the names under which a LightGBM model holds this parameter; none, if LightGBM has no such parameter.

    Given two names for one parameter, LightGBM ignores one of them: ``eta`` would lose to the model's own
    ``learning_rate``. So a value is set under all the names that the model already has.
    """
    # LightGBM has no public list of its aliases.
    aliases = import_module("lightgbm.basic")._ConfigAliases._get_all_param_aliases()
    for synonyms in aliases.values():
        if name in synonyms:
            names_in_use = [other for other in estimator.get_params() if other in synonyms]
            return names_in_use or [name]
    return []


def _restore_integer(value: Any, owner: Any, name: str) -> Any:
    """Read 16.0 as 16. Read 0.0 and 1.0 as 0 and 1 too, unless the parameter takes them as floats, as a share does."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, float) or not value.is_integer():
        return value
    if value in (0, 1) and _takes_float(owner, name, value):
        return value
    return int(value) if abs(value) < _FIRST_INEXACT else value


def _takes_float(owner: Any, name: str, value: float) -> bool:
    """Tell whether a parameter takes this float, by its name, its present value, or scikit-learn's constraints."""
    if name == "n_features" or isinstance(getattr(owner, name, None), float):
        return True
    constraints = getattr(owner, "_parameter_constraints", {}).get(name, ())
    return any(rule.is_satisfied_by(value) for rule in constraints if hasattr(rule, "is_satisfied_by"))


def _is_lightgbm(estimator: Any) -> bool:
    return any(base.__module__.startswith("lightgbm.") for base in type(estimator).__mro__)


def _takes_any_keyword(estimator: Any) -> bool:
    arguments = signature(type(estimator)).parameters.values()
    return any(argument.kind is Parameter.VAR_KEYWORD for argument in arguments)
