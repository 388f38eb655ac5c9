"""Setting a tuner's parameters on a pipeline.

scikit-learn knows a parameter by its *path*, such as ``ridge__alpha``, and the estimator that has it is its *owner*.
Tuners are less exact, so four more things are understood here:

- a short name that only one step has, such as ``alpha``;
- ``selector__`` and ``model__``, for the selector and the last step, and LightGBM's aliases;
- NNI's nested choices, such as ``{"kernel": {"_name": "poly", "degree": 2}}``;
- whole numbers that arrive as floats.
"""

import difflib
from collections.abc import Mapping
from importlib import import_module
from inspect import Parameter, signature
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gradselect._selectors.arguments import MODELS
from gradselect.tuning._search_space import is_labelled_option

# From here on, a float may be a rounded number rather than a whole one.
_FIRST_INEXACT = 2**53


def set_parameters(pipeline: Pipeline, selector_step: str, parameters: Mapping[str, Any], prefix: str = "") -> None:
    """Set each parameter on the step that it means, in place.

    ``selector_step`` is the selector's name in the pipeline. Inside a nested choice, ``prefix`` is the path of the
    estimator that the choice belongs to, and short names are looked up there first.
    """
    for name, value in parameters.items():
        if is_labelled_option(value):
            _set_choice(pipeline, selector_step, name, value, prefix)
        elif name == "model" and isinstance(value, str) and value in MODELS:
            pipeline.set_params(**{f"{selector_step}__model": value})
        else:
            _set_value(pipeline, selector_step, name, value, prefix)


def _set_choice(pipeline: Pipeline, selector_step: str, name: str, option: Mapping[str, Any], prefix: str) -> None:
    """Set the values inside the option of a nested choice. If the choice is named after a parameter, set its label."""
    label = option["_name"]
    is_selectors_model = name == "model" and label in MODELS
    paths = (
        [f"{selector_step}__model"] if is_selectors_model else _matching_paths(pipeline, selector_step, name, prefix)
    )

    if len(paths) == 1:
        path = paths[0]
        if _is_estimator(pipeline.get_params()[path]):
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

    for path in paths:
        owner_path, _, short_name = path.rpartition("__")
        owner = known.get(owner_path, pipeline)
        pipeline.set_params(**{path: _restore_integer(value, owner, short_name)})


def _matching_paths(pipeline: Pipeline, selector_step: str, name: str, prefix: str) -> list[str]:
    """Return the paths that ``name`` could mean: the first exact match, or else all that end in it."""
    known = pipeline.get_params()
    step_aliases = {"selector": selector_step, "model": pipeline.steps[-1][0]}
    step, separator, rest = name.partition("__")
    names_a_step = bool(separator)

    exact_paths = [f"{prefix}__{name}"]
    if names_a_step or _is_estimator(known.get(name)):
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

    if not _is_estimator(owner):
        return []
    if _is_lightgbm(owner):
        return [f"{owner_path}__{alias}" for alias in _lightgbm_names(owner, short_name)]
    if named_owner and _takes_any_keyword(owner):
        return [f"{owner_path}__{short_name}"]
    return []


def _lightgbm_names(estimator: Any, name: str) -> list[str]:
    """Return the names under which a LightGBM model holds this parameter; none, if LightGBM has no such parameter.

    Given two names for one parameter, LightGBM ignores one of them: ``eta`` would lose to the model's own
    ``learning_rate``. So an alias is set under the name that the model already has.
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


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params")


def _is_lightgbm(estimator: Any) -> bool:
    return any(base.__module__.startswith("lightgbm.") for base in type(estimator).__mro__)


def _takes_any_keyword(estimator: Any) -> bool:
    arguments = signature(type(estimator)).parameters.values()
    return any(argument.kind is Parameter.VAR_KEYWORD for argument in arguments)
