"""Search spaces in NNI's JSON form, and drawing from them with Optuna, so that one space serves both tuners.

A space maps each parameter's name to a *rule*, which is ``{"_type": distribution, "_value": its arguments}``. In a
*nested choice*, each option is itself a space, with its label under the key ``"_name"``.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from gradselect.exceptions import GradSelectWarning

# The default space tries at most this many columns, so that no trial fits the model on all of a very wide table.
_MAX_COUNT = 1000
# Its counts start here, since NNI would send a count of 1 as 1.0, which is the share that keeps every column.
_MIN_COUNT = 2
# Where the number of columns is unknown, it tries shares of them from this one up to all.
_MIN_SHARE = 0.01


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


def is_labelled_option(value: Any) -> bool:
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
    if not all(is_labelled_option(option) for option in options):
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

    drawn = trial.suggest_float(name, low, high, log=log)
    rounded = round(drawn / step) * step
    value = min(max(rounded, low), high)
    return int(value) if is_count else value  # As a float, a count of 1 would be read as a share.
