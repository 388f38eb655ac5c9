"""``partial_fit``: rank a running sample of all chunks so far, or, under privacy, average the chunks' rankings."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gradselect._encoding.layout import Roles
from gradselect._estimator.arguments import resolve_count
from gradselect._estimator.fitting import Fitting
from gradselect._estimator.result import Fitted, describe_columns, describe_order
from gradselect._input.intake import Intake
from gradselect._input.reservoir import Reservoir
from gradselect._input.rows import Rows, refuse_rows
from gradselect._storage.fingerprint import fingerprint
from gradselect._table.build import NothingToLearn
from gradselect._table.table import codes_by_appearance, unlisted
from gradselect._targets.guess import CLASSIFICATION

# The sample is ranked again once the rows, or those of any class, have grown by this factor.
_GROWTH = 1.1


def fit_chunk(fitting: Fitting, intake: Intake, classes: Any, earlier: Mapping[str, Any]) -> Fitted:
    if fitting.arguments["privacy"] is not None:
        return _add_privately(fitting, intake, earlier)
    progress = earlier.get("_progress", {"classes": None, "seen": {}, "ranked": {}, "settings": None})
    classes = progress["classes"] if classes is None else np.asarray(classes).tolist()
    reservoir, rows = earlier.get("_reservoir", Reservoir()), intake.rows
    if classes is not None:
        unknown = unlisted(rows.target.reshape(-1), classes)
        refuse_rows(unknown, "y has a label that isn't in classes", "List every label in the first call.")
        if fitting.arguments["task"] == "auto":
            fitting.arguments = {**fitting.arguments, "task": CLASSIFICATION}
    reservoir = reservoir.added(replace(rows, numbers=rows.numbers + reservoir.n_seen))

    by_class = reservoir.label_chances is not None and earlier.get("task_") in (CLASSIFICATION, None)
    seen = Counter(progress["seen"]) + _tally(rows, by_class)
    progress = progress | {"classes": classes, "seen": dict(seen)}
    settings = fingerprint(fitting.arguments | {"random_state": None}, None)  # type: ignore[operator]
    if settings == progress["settings"] and all(
        n <= _GROWTH * progress["ranked"].get(key, 0) for key, n in seen.items()
    ):
        return {**earlier, "count": earlier["n_features_"], "_reservoir": reservoir, "_progress": progress}

    sample = Intake(reservoir.sample(), reservoir.n_seen)
    try:
        fitted = fitting.fit(sample)
        progress |= {"ranked": dict(seen), "settings": settings}
    except NothingToLearn:
        fitted = _unranked(sample.rows, fitting.roles(sample), fitting.arguments["n_features"])
    return fitted | {"_reservoir": reservoir, "_progress": progress}


def _tally(rows: Rows, by_class: bool) -> Counter:
    """The number of rows under ``None``, and of each class under its label's text."""
    tally: Counter = Counter({None: len(rows)})
    if by_class:
        codes, labels = codes_by_appearance(rows.target)
        tally.update(dict(zip(map(str, labels), np.bincount(codes).tolist(), strict=True)))
    return tally


def _unranked(rows: Rows, roles: Roles, n_features: Any) -> Fitted:
    """While the rows hold one class, say: the columns in their own order, and under "auto" all of them."""
    order = np.concatenate([roles.kept, np.setdiff1d(roles.gates, roles.kept)])
    fitted = describe_columns(rows.header) | describe_order(order, np.zeros(len(order)), roles)
    count = resolve_count(1.0 if n_features == "auto" else n_features, len(roles.gates), fitted["_n_always_kept"])
    return fitted | {"count": count, "task_": None, "history_": []}


def _add_privately(fitting: Fitting, intake: Intake, earlier: Mapping[str, Any]) -> Fitted:
    """No row may be kept between calls, so the scores are averaged, by the chunks' noisy sizes."""
    fitted = fitting.fit(intake, earlier.get("_releases", ()))
    if "_releases" not in earlier:
        return fitted
    roles, n_rows = fitting.roles(intake), earlier["_noisy_rows"] + fitted["_noisy_rows"]
    scores = np.exp(sum(part["_noisy_rows"] * np.log(part["scores_"] + 1e-15) for part in (earlier, fitted)) / n_rows)
    free = np.setdiff1d(roles.gates, roles.kept)
    order = np.concatenate([roles.kept, free[np.argsort(-scores[free], kind="stable")]])
    return fitted | describe_order(order, scores[order], roles) | {"_noisy_rows": n_rows}
