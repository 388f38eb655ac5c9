"""Setting a tuner's parameters on a pipeline: short names, aliases, nested choices, and counts sent as floats."""

import difflib
from collections.abc import Mapping
from importlib import import_module
from inspect import Parameter, signature
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gradselect._selectors.arguments import MODELS

# From here on, a float may be a rounded number rather than a whole one.
_FIRST_INEXACT = 2**53


def set_parameters(pipeline: Pipeline, selector_step: str, parameters: Mapping[str, Any], prefix: str = "") -> None:
    """Set each parameter on the step that it means.

    ``prefix`` is the step that the enclosing choice belongs to, where short names are looked up first.
    """
    for name, value in parameters.items():
        if isinstance(value, Mapping) and "_name" in value:
            _set_choice(pipeline, selector_step, name, value, prefix)
        elif name == "model" and isinstance(value, str) and value in MODELS:
            pipeline.set_params(**{f"{selector_step}__model": value})
        else:
            _set_value(pipeline, selector_step, name, value, prefix)


def _set_choice(pipeline: Pipeline, selector_step: str, name: str, choice: Mapping[str, Any], prefix: str) -> None:
    """Set a nested choice's values. Its label is a value too, if the choice is named after a parameter."""
    label = choice["_name"]
    inner = {key: value for key, value in choice.items() if key != "_name"}
    is_our_model = name == "model" and label in MODELS
    paths = [f"{selector_step}__model"] if is_our_model else _paths(pipeline, selector_step, name, prefix)
    if len(paths) == 1:
        (path,) = paths
        if hasattr(pipeline.get_params()[path], "get_params"):
            prefix = path
        elif is_our_model or name != "model":
            pipeline.set_params(**{path: label})
            prefix = path.rpartition("__")[0]
    set_parameters(pipeline, selector_step, inner, prefix)


def _set_value(pipeline: Pipeline, selector_step: str, name: str, value: Any, prefix: str) -> None:
    known = pipeline.get_params()
    paths = _paths(pipeline, selector_step, name, prefix)
    if len(paths) > 1:
        raise ValueError(f"The parameter {name!r} could mean {' or '.join(paths)}. Use one of those names.")
    paths = paths or _unlisted_paths(pipeline, name)
    if not paths:
        names = [*known, *(path.rpartition("__")[2] for path in known)]
        close = difflib.get_close_matches(name, names, n=1)
        advice = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"Unknown parameter {name!r}.{advice}")
    for path in paths:
        owner, _, short_name = path.rpartition("__")
        pipeline.set_params(**{path: _as_meant(value, known.get(owner, pipeline), short_name)})


def _paths(pipeline: Pipeline, selector_step: str, name: str, prefix: str) -> list[str]:
    """Return the full names of the pipeline's parameters that ``name`` could mean."""
    known = pipeline.get_params()
    roles = {"selector": selector_step, "model": pipeline.steps[-1][0]}
    step, joint, rest = name.partition("__")
    exact = [f"{prefix}__{name}"]
    if joint or hasattr(known.get(name), "get_params"):
        exact.append(name)
    if joint and step in roles:
        exact.append(f"{roles[step]}__{rest}")
    for path in exact:
        if path in known:
            return [path]
    return [path for path in known if path.endswith(f"__{name}")]


def _unlisted_paths(pipeline: Pipeline, name: str) -> list[str]:
    """Return where to set a parameter that an estimator takes among its keyword arguments, and doesn't list."""
    known = pipeline.get_params()
    named_owner, _, short_name = name.rpartition("__")
    step, joint, rest = (named_owner or "model").partition("__")
    if step == "model" and step not in known:
        step = pipeline.steps[-1][0]
    owner = f"{step}{joint}{rest}"
    estimator = known.get(owner)
    if not hasattr(estimator, "get_params"):
        return []
    if any(base.__module__.startswith("lightgbm.") for base in type(estimator).__mro__):
        return [f"{owner}__{alias}" for alias in _lightgbm_names(estimator, short_name)]
    takes_any = any(one.kind is Parameter.VAR_KEYWORD for one in signature(type(estimator)).parameters.values())
    return [f"{owner}__{short_name}"] if named_owner and takes_any else []


def _lightgbm_names(estimator: Any, name: str) -> list[str]:
    """Return the names under which a LightGBM model holds this parameter; none, if LightGBM has no such parameter.

    Given two names for one parameter, LightGBM ignores one of them: ``eta`` would lose to the model's own
    ``learning_rate``. So an alias is set under the name that the model already has.
    """
    # LightGBM has no public list of its aliases.
    aliases = import_module("lightgbm.basic")._ConfigAliases._get_all_param_aliases()
    for synonyms in aliases.values():
        if name in synonyms:
            return [held for held in estimator.get_params() if held in synonyms] or [name]
    return []


def _as_meant(value: Any, owner: Any, name: str) -> Any:
    """Read 16.0 as 16. Read 0.0 and 1.0 as 0 and 1 too, unless the parameter takes floats, as a share does."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, float) or not value.is_integer():
        return value
    if value in (0, 1):
        rules = getattr(owner, "_parameter_constraints", {}).get(name, ())
        accepted = any(rule.is_satisfied_by(value) for rule in rules if hasattr(rule, "is_satisfied_by"))
        if accepted or name == "n_features" or isinstance(getattr(owner, name, None), float):
            return value
    return int(value) if abs(value) < _FIRST_INEXACT else value
