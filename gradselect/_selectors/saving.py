"""Saved selectors: their arguments and fitted attributes, in the format of ``_utils.archive``."""

import os
import warnings
from dataclasses import replace
from typing import Any

import torch

from gradselect._dataset.reservoir import Reservoir
from gradselect._gates.privacy import Privacy
from gradselect._regression.costs import plain_costs
from gradselect._selectors.partial_fit import resumable_result
from gradselect._selectors.result import Result
from gradselect._selectors.transform import output_of
from gradselect._utils import archive
from gradselect.exceptions import GradSelectWarning

# What a file says that it holds, so that a checkpoint isn't opened as a selector.
KIND = "selector"


def stored_arguments(estimator: Any, *skipped: str) -> dict[str, Any]:
    """Return the estimator's arguments as plain data, without those named in ``skipped``."""
    arguments = {}
    for name, value in estimator.get_params(deep=False).items():
        if name in skipped:
            continue
        plain = _as_storable(plain_costs(value) if name == "costs" else value)
        if not archive.is_storable(plain):
            message = (
                f"{name} is an object that can't be saved without pickle. "
                "Set it again before fitting the loaded selector."
            )
            warnings.warn(message, GradSelectWarning, stacklevel=4)
            plain = f"<{type(plain).__name__}, not saved>"  # which a fit refuses by name
        arguments[name] = plain
    return arguments


def content_of(selector: Any, resumable: bool = False) -> dict[str, Any]:
    """Return what a file holds of the selector. Rows, and the labels that they had, are in it only if ``resumable``."""
    result = replace(Result.of(selector), reservoir=None, progress=None)
    if resumable:
        result = resumable_result(selector)
    fitted = result.attributes()
    if result.reservoir is not None:
        fitted["_reservoir"] = result.reservoir.state()
    return {"arguments": stored_arguments(selector), "fitted": fitted, "output": output_of(selector)}


def restored(selector_class: type, content: dict[str, Any]) -> Any:
    """Return a fitted selector of this class, from what ``content_of`` gave."""
    arguments = content["arguments"]
    fitted = content["fitted"]
    if isinstance(arguments["privacy"], dict):
        arguments["privacy"] = Privacy(**arguments["privacy"])
    if "_reservoir" in fitted:
        fitted["_reservoir"] = Reservoir.from_state(fitted["_reservoir"])
    for name in ("ranking_", "scores_", "losses_", "support_"):
        if fitted[name].shape != (fitted["n_features_in_"],):
            raise ValueError("its arrays differ in length")
    selector = selector_class(**arguments)
    Result.from_attributes(fitted).apply_to(selector)
    return selector


def _as_storable(value: Any) -> Any:
    """Return an argument's value in types that the archive can hold, where it has such a form."""
    if isinstance(value, Privacy):
        return {name: _as_storable(part) for name, part in value.__getstate__().items()}
    if isinstance(value, torch.device | os.PathLike):
        return str(value)
    if isinstance(value, dict):
        return {key: _as_storable(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_storable, value))
    if isinstance(value, set | frozenset) or hasattr(value, "to_list"):  # such as a pandas Index
        return list(value)
    return value
