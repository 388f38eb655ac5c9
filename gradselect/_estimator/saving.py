"""Saved selectors: their arguments and fitted attributes, in the format of ``_storage``."""

import os
import warnings
from typing import Any

import torch

from gradselect._input.reservoir import Reservoir
from gradselect._privacy.declaration import Privacy
from gradselect._storage import archive
from gradselect.exceptions import GradSelectWarning

_KIND = "selector"
# These names are part of the file format.
FITTED = (
    "n_features_in_", "feature_names_in_", "ranking_", "scores_", "support_", "n_features_", "task_", "history_",
    "count_curve_", "gradient_stats_", "privacy_spent_", "_frame_columns", "_consumed", "_n_always_kept",
    "_auto_count", "_gate_trace", "_resemblances", "_releases", "_noisy_rows", "_reservoir", "_progress",
)  # fmt: skip


def fitted_state(selector: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(selector).items() if name in FITTED}


def save(selector: Any, path: archive.PathLike) -> None:
    arguments = {name: _plain(value) for name, value in selector.get_params(deep=False).items()}
    for name in [name for name, value in arguments.items() if not archive.is_storable(value)]:
        message = (
            f"{name} is an object that can't be saved without pickle. Set it again before fitting the loaded selector."
        )
        warnings.warn(message, GradSelectWarning, stacklevel=3)
        arguments[name] = f"<{type(arguments[name]).__name__}, not saved>"  # which a fit refuses by name
    fitted = fitted_state(selector)
    if "_reservoir" in fitted:
        fitted["_reservoir"] = fitted["_reservoir"].state()
    output = getattr(selector, "_sklearn_output_config", {}).get("transform")
    archive.write(path, _KIND, {"arguments": arguments, "fitted": fitted, "output": output})


def load(kind: type, path: archive.PathLike) -> Any:
    content = archive.read(path, _KIND)
    with archive.expecting(path, _KIND):
        arguments, fitted = content["arguments"], content["fitted"]
        if isinstance(arguments["privacy"], dict):
            arguments["privacy"] = Privacy(**arguments["privacy"])
        if "_reservoir" in fitted:
            fitted["_reservoir"] = Reservoir.from_state(fitted["_reservoir"])
        if any(fitted[name].shape != (fitted["n_features_in_"],) for name in ("ranking_", "scores_", "support_")):
            raise ValueError("its arrays differ in length")
        selector = kind(**arguments)
        vars(selector).update({name: fitted[name] for name in FITTED if name in fitted})
        return selector.set_output(transform=content["output"])


def _plain(value: Any) -> Any:
    if isinstance(value, Privacy):
        return {name: _plain(part) for name, part in vars(value).items()}
    if isinstance(value, torch.device | os.PathLike):
        return str(value)
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return list(value) if isinstance(value, set | frozenset) or hasattr(value, "to_list") else value
