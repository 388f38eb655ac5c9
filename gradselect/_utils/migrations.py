"""Bringing the content of an older file up to today's format, one version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT_VERSION = 4
BY_DTYPE = "reads by dtype"
_SEEDED_NOISE = (
    "An earlier release drew this fit's noise from random_state, so privacy_spent_ doesn't hold against anyone who "
    "knows or guesses that seed. Fit again before you share it."
)


def migrated(content: Any, kind: str, version: int) -> Any:
    for step in range(version, FORMAT_VERSION):
        content = _STEPS.get((kind, step), lambda same: same)(content)
    return content


def header_of_1(header: dict[str, Any]) -> dict[str, Any]:
    """A flag for a categorical target became the name of the target's type."""
    fields = {name: value for name, value in header.items() if name not in ("categorical_target", "positions", "zones")}
    return {"target_type": "categorical" if header.get("categorical_target") else "plain"} | fields


def _selector_of_1(content: Any) -> Any:
    if "_reservoir" in content["fitted"]:
        rows = content["fitted"]["_reservoir"]["parts"]
        rows["header"] = header_of_1(rows["header"])
    return content


def fitted_of_2(fitted: dict[str, Any]) -> dict[str, Any]:
    """No loss was measured."""
    return {"losses_": np.full(len(fitted["ranking_"]), np.nan)} | fitted if "ranking_" in fitted else fitted


def fitted_of_3(fitted: dict[str, Any], random_state: Any = None) -> dict[str, Any]:
    """Add ``notes_`` to a fit that has none. A private fit of that time drew its noise from any seed that it had."""
    if "ranking_" not in fitted or "notes_" in fitted:
        return fitted
    had_seeded_noise = "privacy_spent_" in fitted and random_state is not None
    return fitted | {"notes_": [_SEEDED_NOISE] if had_seeded_noise else []}


def _selector_of_3(content: Any) -> Any:
    return content | {"fitted": fitted_of_3(content["fitted"], content["arguments"]["random_state"])}


def _checkpoint_of_1(content: Any) -> Any:
    """Runs were known by their position, and now by their stage and how many of that stage came before.
    Gates no longer have handicaps."""
    runs: dict[tuple[str, int], Any] = {}
    for _, run in sorted(content["runs"].items()):
        del run["gates"]["handicaps"]
        stage = run["records"][0]["stage"]
        runs[stage, sum(earlier == stage for earlier, _ in runs)] = run
    owners = [{"release 1": mark} for mark in content["fingerprint"]]
    return {"owners": owners, "method": 1, "notes": content["notes"], "runs": runs}


_STEPS: dict[tuple[str, int], Callable[[Any], Any]] = {
    ("selector", 1): _selector_of_1,
    ("selector", 2): lambda content: content | {"fitted": fitted_of_2(content["fitted"])},
    ("selector", 3): _selector_of_3,
    ("cached ranking", 2): fitted_of_2,
    ("cached ranking", 3): fitted_of_3,
    ("checkpoint", 1): _checkpoint_of_1,
    ("checkpoint", 2): lambda content: content | {"notes": content["notes"] | {BY_DTYPE: True}},
}
