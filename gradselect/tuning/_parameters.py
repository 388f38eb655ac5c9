"""Setting a tuner's parameters on a pipeline: short names, nested choices, and whole numbers sent as floats."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gradselect._estimator.arguments import MODELS


def set_parameters(pipeline: Pipeline, selector_step: str, parameters: Mapping[str, Any], prefix: str = "") -> None:
    """``prefix`` is the step that the enclosing choice belongs to, where short names are looked up first."""
    for name, value in parameters.items():
        known = pipeline.get_params()
        paths = _paths(name, known, {"selector": selector_step, "model": pipeline.steps[-1][0]}, prefix)
        if isinstance(value, Mapping) and "_name" in value:
            # A nested choice's label is also a value, if the choice is named after a parameter that can take it.
            label, inner = value["_name"], {key: part for key, part in value.items() if key != "_name"}
            if name == "model" and label in MODELS:
                paths = [f"{selector_step}__model"]
            if len(paths) == 1 and hasattr(known[paths[0]], "get_params"):
                set_parameters(pipeline, selector_step, inner, paths[0])
            elif len(paths) == 1 and (name != "model" or label in MODELS):
                pipeline.set_params(**{paths[0]: label})
                set_parameters(pipeline, selector_step, inner, paths[0].rpartition("__")[0])
            else:
                set_parameters(pipeline, selector_step, inner, prefix)
            continue
        if name == "model" and isinstance(value, str) and value in MODELS:
            paths = [f"{selector_step}__model"]
        if len(paths) > 1:
            raise ValueError(f"The parameter {name!r} could mean {' or '.join(paths)}. Use one of those names.")
        if not paths:
            close = difflib.get_close_matches(name, [*known, *(path.rpartition("__")[2] for path in known)], 1)
            raise ValueError(f"Unknown parameter {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        owner, _, short = paths[0].rpartition("__")
        pipeline.set_params(**{paths[0]: _as_meant(value, known.get(owner, pipeline), short)})


def _paths(name: str, known: Mapping[str, Any], aliases: Mapping[str, str], prefix: str) -> list[str]:
    step, joint, rest = name.partition("__")
    exact = [f"{prefix}__{name}", f"{aliases.get(step)}__{rest}" if joint else ""]
    if joint or hasattr(known.get(name), "get_params"):
        exact.insert(1, name)
    return [path for path in exact if path in known][:1] or [path for path in known if path.endswith(f"__{name}")]


def _as_meant(value: Any, owner: Any, name: str) -> Any:
    """16.0 means 16. So do 0.0 and 1.0 mean 0 and 1, unless the parameter takes them as they are, as a share does."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, float) or not value.is_integer():
        return value
    if value in (0, 1):
        rules = getattr(owner, "_parameter_constraints", {}).get(name, ())
        accepted = any(rule.is_satisfied_by(value) for rule in rules if hasattr(rule, "is_satisfied_by"))
        if accepted or name == "n_features" or isinstance(getattr(owner, name, None), float):
            return value
    return int(value) if abs(value) < 2**53 else value
