"""Programs written against a release keep working: the names of its classes, arguments and flags stay.

release.json lists them. `python -m tests.test_release` prints today's, to add a new release's to that file.
"""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import pytest

from gradselect._cli.main import _parser
from tests.storage.samples import seeded, table

MODULES = ["gradselect", *(f"gradselect.{name}" for name in ("compat", "exceptions", "plot", "tuning"))]
RELEASED = json.loads(Path(__file__).with_name("release.json").read_text(encoding="utf-8"))


def argument_names(function):
    return sorted(inspect.signature(function).parameters.keys() - {"self"})


def public_surface():
    surface = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                surface[path] = sorted(base.__name__ for base in value.__mro__)
                continue
            surface[path] = [] if getattr(value, "_is_protocol", False) else argument_names(value)
            for member in dir(value) if inspect.isclass(value) and not dataclasses.is_dataclass(value) else ():
                method = (
                    getattr(value, member, 0) if not member.startswith(("_", "set_fit", "set_score", "set_par")) else 0
                )
                if inspect.isfunction(method) and method.__module__.startswith("gradselect"):
                    surface[f"{path}.{member}"] = argument_names(method)
    select = _parser()._subparsers._group_actions[0].choices["select"]
    for action in select._actions:
        for flag in action.option_strings or [action.dest]:
            surface[f"select {flag}"] = sorted(action.choices or ())
    return surface


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_still_has_its_arguments(name):
    assert set(RELEASED[name]) <= set(public_surface()[name])


def test_released_results_keep_their_names():
    fitted = seeded("auto").fit(table(), "y")
    assert {"ranking_", "scores_", "support_", "n_features_", "task_", "n_features_in_"} <= set(vars(fitted))
    figures = {"step", "stage", "live_columns", "loss", "gradient_norm", "noise_scale", "rows_seen", "seconds"}
    assert figures <= set(fitted.history_[0])
    assert {"steps", "mean", "second_moment", "variance", "snr"} <= set(fitted.gradient_stats_)
    assert {"counts", "errors"} <= set(fitted.count_curve_)
    assert list(fitted.summary())[:6] == ["name", "rank", "score", "kept", "resembles", "correlation"]


if __name__ == "__main__":
    print(
        "{\n"
        + ",\n".join(f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in public_surface().items())
        + "\n}"
    )
