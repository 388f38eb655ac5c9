"""What makes two fits the same: for a checkpoint, for the cache of rankings, and for the processes of one fit."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gradselect._dataset.dataset import Rows
from gradselect._regression.costs import plain_costs
from gradselect._utils.fingerprint import digest
from gradselect._utils.processes import Peers

Arguments = Mapping[str, Any]
# The arguments that change how a fit runs, but not its ranking.
_INCIDENTAL = ("checkpoint", "timeout", "num_workers", "verbose")
# A fit may resume with other values of these; and its processes may differ in those as well.
_FREE_ON_RESUME, _FREE_IN_PROCESSES = ("max_time", "device"), ("random_state", "cv")
_PORTABLE = "model by name"
_ARGUMENTS_OF_RELEASE_1 = (
    "accumulation_steps", "batch_size", "class_weight", "clip_norm", "curvature", "cv", "distributed", "effort",
    "feature_groups", "keep", "learning_rate", "model", "n_features", "privacy", "random_state", "task",
)  # fmt: skip


def relevant(arguments: Arguments, *free: str) -> dict[str, Any]:
    arguments = {**arguments, "costs": plain_costs(arguments["costs"])}
    return {name: value for name, value in arguments.items() if name not in (*_INCIDENTAL, *free)}


def rows_digest(rows: Rows) -> str:
    return digest(
        [_columns(rows), rows.values, rows.target, rows.weights, rows.groups],
        *([] if rows.times is None else [rows.times]),
    )


def _columns(rows: Rows) -> list[Any]:
    return [rows.header.names, rows.header.categorical, rows.header.consumed, rows.header.target_type]


def check_agreement(arguments: Arguments, peers: Peers) -> None:
    """Functions count by name, since one may well be bound to its own process's device."""
    shared = relevant(arguments, *_FREE_ON_RESUME, *_FREE_IN_PROCESSES)
    everyone = peers.gather({name: digest(value, by_name=True) for name, value in shared.items()})
    for name in shared:
        if len({other[name] for other in everyone}) > 1:
            raise ValueError(f"The processes were given different values of {name}.")


@dataclass(frozen=True)
class FitIdentity:
    """One process's part in a fit, as a checkpoint knows it."""

    arguments: Arguments
    defaults: Arguments
    rows: Rows

    @cached_property
    def marks(self) -> dict[str, str]:
        """A digest of the data, and of each argument that was changed. So a later release may add arguments."""
        marks = {name: digest(value) for name, value in relevant(self.arguments, *_FREE_ON_RESUME).items()}
        changed = {name: mark for name, mark in marks.items() if mark != digest(self.defaults.get(name))}
        if callable(self.arguments["model"]):  # its digest is of bytecode, which each version of Python changes
            changed[_PORTABLE] = f"{sys.implementation.cache_tag} {digest(self.arguments['model'], by_name=True)}"
        return changed | {"data": digest(_columns(self.rows)) if self._is_private else rows_digest(self.rows)}

    def difference(self, stored: Mapping[str, str]) -> str | None:
        if "release 1" in stored:
            only_old = self.rows.times is None and set(self.marks) <= {"data", _PORTABLE, *_ARGUMENTS_OF_RELEASE_1}
            same = only_old and any(self._mark_of_release_1(named) == stored["release 1"] for named in (False, True))
            return None if same else "other data or settings"
        then, now = (marks.get(_PORTABLE, " ").split(" ") for marks in (stored, self.marks))
        excused = {_PORTABLE, "model"} if then[0] != now[0] and then[1] == now[1] else {_PORTABLE}
        for name in sorted({*stored, *self.marks} - excused):
            if stored.get(name) != self.marks.get(name):
                return "other data" if name == "data" else f"another value of {name}"
        return None

    @property
    def _is_private(self) -> bool:
        """A digest of private rows would be an exact statistic of them."""
        return self.arguments["privacy"] is not None

    def _mark_of_release_1(self, named: bool) -> str:
        """One digest of everything. It took in the columns' positions too, if an argument had named a column."""
        rows, header = self.rows, self.rows.header
        fields: dict[str, Any] = {"names": header.names, "categorical": header.categorical, "consumed": header.consumed}
        fields["categorical_target"] = header.target_type == "categorical"
        settings = {name: self.arguments[name] for name in _ARGUMENTS_OF_RELEASE_1}
        settings["columns"] = ["Header", fields | ({"positions": header.positions} if named else {})]
        data = [] if self._is_private else [[fields, rows.values, rows.target, rows.weights, rows.groups]]
        return digest(settings, *data, by_name=True)
