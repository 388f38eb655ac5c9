"""Bringing older files and pickles up to today's format. No other module knows what earlier releases did.

A checkpoint's *marks* are digests of its fit's data and arguments, by name. Its *owners* are each process's marks.

A file says its version, and goes through one step for each later one. A pickle says none, so the ``upgrade_``
functions, which serve both, leave what is up to date as it is.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradselect._utils.hashing import digest
from gradselect.exceptions import GradSelectWarning

# The version of the files that are written now. Raise it when what a file holds changes, and add a step to _STEPS.
FORMAT_VERSION = 4

# The note for a private fit of release 3 or earlier that had a seed.
_SEEDED_NOISE = (
    "An earlier release drew this fit's noise from random_state, so privacy_spent_ doesn't hold against anyone who "
    "knows or guesses that seed. Fit again before you share it."
)

# Releases 1 and 2 read a column by its type alone. Release 3 gave this note to a checkpoint that they had begun.
_READ_BY_TYPE = "reads by dtype"
# Release 1 had one digest of the data and all arguments, which becomes the mark of this name.
_WHOLE_DIGEST = "release 1"
# A fit that read by type gets this mark. It holds the fewest columns that a table with its gates can have.
_MIN_COLUMNS = "fewest columns"
# The default of ``cv`` in those releases.
_CV_OF_RELEASES_1_TO_3 = 3
# The arguments that release 1's digest took in.
_ARGUMENTS_OF_RELEASE_1 = (
    "accumulation_steps", "batch_size", "class_weight", "clip_norm", "curvature", "cv", "distributed", "effort",
    "feature_groups", "keep", "learning_rate", "model", "n_features", "privacy", "random_state", "task",
)  # fmt: skip


def migrated(content: Any, kind: str, version: int) -> Any:
    """Return the content of a file of this kind and version in today's format."""
    for older in range(version, FORMAT_VERSION):
        if (kind, older) in _STEPS:
            content = _STEPS[kind, older](content)
    return content


# Stored rows


def upgrade_columns(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of ``Columns`` with every key that it has today.

    Releases 1 and 2 read a column by its type alone. Their rows get readings that say so, for later chunks to follow:
    text is categories as it was written, and all else is a plain number. One limit remains. They stored a date with a
    time zone by its local clock and didn't note which columns held dates, so a later chunk's differ by their offset.
    """
    defaults = {
        "target_type": "categorical" if state.get("categorical_target") else "plain",  # release 1 had a flag
        "grades": (),
        "notes": (),
        "identifiers": None,
        "target_names": (),
    }
    state = defaults | state
    if state.get("readings") is None:
        kinds = np.where(state["categorical"], "category", "number").tolist()
        state["readings"] = {name: [kind] for name, kind in zip(state["names"] or (), kinds, strict=False)}
        state["identifiers"] = ()  # which counts as settled, since those releases sought no dependence between rows
    return state


def upgrade_rows(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a ``Dataset`` with every key that it has today. Release 1 had no timestamps."""
    columns = state["header"]
    if not isinstance(columns, dict):  # An old pickle holds the object, which has upgraded itself already.
        columns = columns.state()
    return {"times": None} | state | {"header": upgrade_columns(columns)}


# Selectors


def upgrade_fitted(fitted: dict[str, Any], random_state: Any = None) -> dict[str, Any]:
    """Return a selector's attributes with those that later releases added to a fit."""
    if "ranking_" not in fitted:
        return fitted
    fitted = dict(fitted)
    if "losses_" not in fitted:  # releases 1 and 2 measured none
        fitted["losses_"] = np.full(len(fitted["ranking_"]), np.nan)
    if "notes_" not in fitted:  # up to release 3, when a private fit also drew its noise from any seed that it had
        had_seeded_noise = "privacy_spent_" in fitted and random_state is not None
        fitted["notes_"] = [_SEEDED_NOISE] if had_seeded_noise else []
    if "_progress" in fitted:
        fitted["_progress"] = {"searches": {}} | fitted["_progress"]
    return fitted


def upgrade_tests(tests: dict[str, Any]) -> dict[str, Any]:
    """Return an FDR selector's tests with the certainties that came in release 3, and the notes of release 4."""
    return {"certainties": np.full(len(tests["pvalues"]), np.nan), "notes": []} | tests


def upgrade_pickled_selector(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a pickled ``GradientFeatureSelector``, with the defaults of later arguments."""
    defaults = {
        "costs": None,
        "budget": None,
        "target_placeholders": "auto",
        "max_correlation": None,
        "current": None,
        "ignore": None,
    }
    return defaults | upgrade_fitted(state, state["random_state"])


def upgrade_pickled_cv_selector(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a pickled ``GradientFeatureSelectorCV``, with the defaults of later arguments."""
    return {"tolerance": 0.0, "score_all": False} | state


def upgrade_pickled_fdr_selector(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a pickled ``GradientFeatureSelectorFDR``, with all that its tests hold today."""
    if "_tests" not in state:
        return state
    return state | {"_tests": upgrade_tests(state["_tests"])}


def _selector_of_3(content: Any) -> Any:
    """Return a saved selector of version 3 as one of version 4. This step also serves versions 1 and 2."""
    fitted = upgrade_fitted(content["fitted"], content["arguments"]["random_state"])
    if "_reservoir" in fitted:
        fitted["_reservoir"]["parts"] = upgrade_rows(fitted["_reservoir"]["parts"])
    if "fdr" in content:
        content["fdr"]["tests"] = upgrade_tests(content["fdr"]["tests"])
    return content | {"fitted": fitted}


# Checkpoints


def _checkpoint_of_1(content: Any) -> Any:
    """Key each run by its stage's name and how many of that name came before. Version 1 knew it by its position."""
    runs: dict[tuple[str, int], Any] = {}
    for _, run in sorted(content["runs"].items()):
        stage = run["records"][0]["stage"]
        n_earlier = sum(earlier == stage for earlier, _ in runs)
        runs[stage, n_earlier] = run
    owners = [{_WHOLE_DIGEST: mark} for mark in content["fingerprint"]]
    return {"owners": owners, "method": 1, "notes": content["notes"], "runs": runs}


def _checkpoint_of_2(content: Any) -> Any:
    """Note that the fit read its columns by type, as release 3 did on taking up such a checkpoint."""
    return content | {"notes": content["notes"] | {_READ_BY_TYPE: True}}


def _checkpoint_of_3(content: Any) -> Any:
    """Tell ``upgrade_marks`` which fits read by type. A private one still does, so its marks need no allowance."""
    notes = dict(content["notes"])
    is_private = "moments" in notes
    was_read_by_type = notes.pop(_READ_BY_TYPE, False)
    if not was_read_by_type or is_private:
        return content | {"notes": notes}
    min_columns = 1 + _highest_gate(content["runs"])
    owners = [marks | {_MIN_COLUMNS: str(min_columns)} for marks in content["owners"]]
    return content | {"notes": notes, "owners": owners}


def _highest_gate(runs: Mapping[Any, Any]) -> int:
    """Return the highest number of any gate in the stored runs, live or dropped."""
    arrays = []
    for run in runs.values():
        if "gates" in run:  # A full pass has none.
            arrays.append(run["gates"]["live"])
            arrays.extend(gates for gates, _ in run["gates"]["dropped"])
    return max((int(gates.max(initial=0)) for gates in arrays), default=0)


def upgrade_marks(
    stored: Mapping[str, str], current: Mapping[str, str], arguments: Mapping[str, Any], rows: dict[str, Any]
) -> Mapping[str, str]:
    """Return the marks of a checkpoint's fit in a form that compares with the ``current`` fit's.

    ``arguments`` and ``rows``, the state of a ``Dataset``, are those of the current fit.

    Releases 1 and 2 took all text for categories, and read a folder's files in another order. So their digest of a
    frame or a file may differ from today's although the table is the same, and a difference proves nothing. We then
    check only that the table has columns for the stored gates, and warn. Release 2's arguments are still checked, but
    not release 1's, which share the data's digest. Arrays and private fits are always checked in full, so that a
    private fit never goes on under another budget.
    """
    marks = dict(stored)
    if "cv" not in marks and "cv" in current and arguments["cv"] == _CV_OF_RELEASES_1_TO_3:
        marks["cv"] = current["cv"]  # as their default, it left no mark
    min_columns = marks.pop(_MIN_COLUMNS, None)
    if _WHOLE_DIGEST in marks:
        if _is_fit_of_release_1(marks[_WHOLE_DIGEST], current, arguments, rows):
            return current
        marks = {**current, "data": marks[_WHOLE_DIGEST]}
    if min_columns is None or marks["data"] == current["data"]:
        return marks

    names = rows["header"]["names"]
    if names is None or len(names) < int(min_columns) or arguments["privacy"] is not None:
        return marks
    warnings.warn(
        "An earlier release wrote this checkpoint and read tables otherwise, so we can't confirm that it belongs to "
        "this fit. If it doesn't, delete it and fit again.",
        GradSelectWarning,
        stacklevel=2,
    )
    return marks | {"data": current["data"]}


def _is_fit_of_release_1(
    mark: str, current: Mapping[str, str], arguments: Mapping[str, Any], rows: dict[str, Any]
) -> bool:
    """Tell whether release 1 would have given the current fit this digest."""
    has_later_arguments = bool(set(current) - {"data", "model by name", *_ARGUMENTS_OF_RELEASE_1})
    if has_later_arguments or rows["times"] is not None:
        return False
    columns = {key: rows["header"][key] for key in ("names", "categorical", "consumed")}
    columns["categorical_target"] = rows["header"]["target_type"] == "categorical"
    settings = {name: arguments[name] for name in _ARGUMENTS_OF_RELEASE_1}
    if settings["cv"] is None:
        settings["cv"] = _CV_OF_RELEASES_1_TO_3
    data = []
    if arguments["privacy"] is None:
        data.append([columns, rows["values"], rows["target"], rows["weights"], rows["groups"]])

    # The digest took in the columns' positions too, if an argument had named a column.
    positions = {name: position for position, name in enumerate(columns["names"] or ())}
    return any(
        digest(settings | {"columns": ["Header", described]}, *data, by_name=True) == mark
        for described in (columns, columns | {"positions": positions})
    )


# For a kind of file and a version, the step to the next version.
_STEPS: dict[tuple[str, int], Callable[[Any], Any]] = {
    ("selector", 3): _selector_of_3,
    ("cached ranking", 3): upgrade_fitted,
    ("checkpoint", 1): _checkpoint_of_1,
    ("checkpoint", 2): _checkpoint_of_2,
    ("checkpoint", 3): _checkpoint_of_3,
}
