"""Writing a fitted selector to a file, in the format of ``_utils.archive``. ``loading`` reads it back.

The file's content is a dict, whose keys can't change:

- "arguments" and "fitted": the arguments and the fitted attributes of a ``GradientFeatureSelector``.
- "output": what ``set_output`` asked for.
- "cv" or "fdr", if that selector lies inside a wrapper. This holds the wrapper's own "arguments" and results, and as
  "template" the arguments of the unfitted ``selector`` that it was given.
"""

import os
import warnings
from dataclasses import replace
from typing import Any

import torch

from gradselect._gates.privacy import Privacy
from gradselect._regression.costs import plain_costs
from gradselect._selectors.partial_fit import resumable_result
from gradselect._selectors.result import Result
from gradselect._selectors.transform import own_output_setting
from gradselect._utils import archive
from gradselect.exceptions import GradSelectWarning

# What a file says that it holds, so that a checkpoint isn't opened as a selector.
KIND = "selector"


def save_selector(selector: Any, path: archive.PathLike, resumable: bool) -> None:
    """Write a ``GradientFeatureSelector``. Rows, and the labels that they had, are stored only if ``resumable``."""
    content = {
        "arguments": _stored_arguments(selector),
        "fitted": _stored_attributes(selector, resumable),
        "output": own_output_setting(selector),
    }
    archive.write(path, KIND, content)


def save_wrapper(wrapper: Any, path: archive.PathLike, key: str, results: dict[str, Any]) -> None:
    """Write the wrapper's inner selector, and under ``key`` its own arguments and ``results``."""
    content = {
        "arguments": _stored_arguments(wrapper.selector_),
        "fitted": _stored_attributes(wrapper.selector_, resumable=False),
        "output": own_output_setting(wrapper),
        key: {
            "arguments": _stored_arguments(wrapper, "selector", "estimator"),
            "template": None if wrapper.selector is None else _stored_arguments(wrapper.selector),
            **results,
        },
    }
    archive.write(path, KIND, content)


def _stored_attributes(selector: Any, resumable: bool) -> dict[str, Any]:
    """Return the fitted attributes as plain data, with the sample of rows only if ``resumable``."""
    if not resumable:
        return replace(Result.of(selector), reservoir=None, progress=None).attributes()
    result = resumable_result(selector)
    attributes = result.attributes()
    if result.reservoir is not None:
        attributes["_reservoir"] = result.reservoir.state()
    return attributes


def _stored_arguments(estimator: Any, *skipped: str) -> dict[str, Any]:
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
