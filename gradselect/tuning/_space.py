"""Search spaces in NNI's JSON form, and the same as Optuna suggestions."""

import warnings
from collections.abc import Mapping
from typing import Any

from gradselect.exceptions import GradSelectWarning

_MOST_COLUMNS = 1000


def search_space(n_columns: int | None = None) -> dict[str, Any]:
    """The default space: how many columns to keep, and which model ranks them. Without the width, counts are shares.

    It needs only two rankings for each fold, however many trials there are. Add your own model's settings to it.
    """
    count = {"_type": "loguniform", "_value": [0.01, 1.0]}
    if n_columns is not None and n_columns > 2:  # from 2, since 1.0 would mean all
        count = {"_type": "qloguniform", "_value": [2, min(int(n_columns), _MOST_COLUMNS), 1]}
    return {"selector__n_features": count, "selector__model": {"_type": "choice", "_value": ["auto", "linear"]}}


def suggest(trial: Any, space: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Draw parameters from an Optuna trial, for a space in NNI's form; by default, ``search_space()``."""
    return {name: _draw(trial, name, rule) for name, rule in (search_space() if space is None else space).items()}


def warn_of_count_of_one(name: str) -> None:
    if name.rpartition("__")[2].rpartition(".")[2] == "n_features":
        message = (
            f"NNI's quniform sends a count of 1 as 1.0, and {name}=1.0 is a share, which keeps every column. "
            "Let a range of counts start at 2, or use randint."
        )
        warnings.warn(message, GradSelectWarning, stacklevel=3)


def _draw(trial: Any, name: str, rule: Any) -> Any:
    if not isinstance(rule, Mapping) or "_type" not in rule:
        return rule
    kind, values = rule["_type"], rule["_value"]
    if kind == "choice" and all(isinstance(value, Mapping) and "_name" in value for value in values):
        options = {option["_name"]: option for option in values}
        label = trial.suggest_categorical(name, list(options))
        return {key: _draw(trial, f"{name}.{label}.{key}", inner) for key, inner in options[label].items()}
    if kind == "choice":
        return trial.suggest_categorical(name, values)
    if kind == "randint":
        return trial.suggest_int(name, values[0], values[1] - 1)
    if kind in ("uniform", "loguniform"):
        return trial.suggest_float(name, *values, log=kind == "loguniform")
    if kind in ("quniform", "qloguniform"):
        (low, high, step), log = values, kind == "qloguniform"
        if low <= 1 < high:
            warn_of_count_of_one(name)
        if step == 1 and low == int(low) and high == int(high):
            return trial.suggest_int(name, int(low), int(high), log=log)
        drawn = trial.suggest_float(name, low, high, log=log)
        value = min(max(round(drawn / step) * step, low), high)
        is_count = all(bound == int(bound) for bound in values)
        return int(value) if is_count else value  # As a float, a count of 1 would be read as a share.
    raise ValueError(f"The search space gives {name!r} the type {kind!r}, which Optuna has no match for.")
