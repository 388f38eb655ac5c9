"""What makes two fits the same: for a checkpoint, for the cache of rankings, and for the processes of one fit."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import FIELDS, PLAIN
from gradselect._gates.checkpoint import Checkpoint
from gradselect._regression.costs import plain_costs
from gradselect._utils.fingerprint import digest
from gradselect._utils.migrations import upgrade_marks
from gradselect._utils.processes import Processes

Arguments = Mapping[str, Any]
# The arguments that change how a fit runs, but not its ranking.
_INCIDENTAL = ("checkpoint", "timeout", "num_workers", "verbose")
# A fit may resume with other values of these; and its processes may differ in those as well.
_FREE_ON_RESUME, _FREE_IN_PROCESSES = ("max_time", "device"), ("random_state", "cv")
_PORTABLE = "model by name"


def relevant_arguments(arguments: Arguments, *free: str) -> dict[str, Any]:
    arguments = {**arguments, "costs": plain_costs(arguments["costs"])}
    return {name: value for name, value in arguments.items() if name not in (*_INCIDENTAL, *free)}


def data_digest(data: Dataset) -> str:
    return digest(
        [_columns(data), data.values, data.target, data.weights, data.groups],
        *([] if data.times is None else [data.times]),
    )


def _columns(data: Dataset) -> list[Any]:
    """Return what a digest takes in of the columns. To it, a structured target is a plain one."""
    columns = data.columns
    target_type = PLAIN if columns.target_type == FIELDS else columns.target_type
    return [columns.names, columns.categorical, columns.consumed, target_type]


def check_agreement(arguments: Arguments, processes: Processes) -> None:
    """Functions count by name, since one may well be bound to its own process's device."""
    shared = relevant_arguments(arguments, *_FREE_ON_RESUME, *_FREE_IN_PROCESSES)
    everyone = processes.gather({name: digest(value, by_name=True) for name, value in shared.items()})
    for name in shared:
        if len({other[name] for other in everyone}) > 1:
            raise ValueError(f"The processes were given different values of {name}.")


@dataclass(frozen=True)
class FitIdentity:
    """One process's part in a fit, as a checkpoint knows it."""

    arguments: Arguments
    defaults: Arguments
    data: Dataset  # as it was loaded, before the dependence between its rows was settled

    @classmethod
    def of(cls, selector: Any, data: Dataset) -> "FitIdentity":
        """Describe this selector's fit on the data."""
        arguments = selector.get_params(deep=False)
        if not data.hints.find_subjects:
            arguments["groups"] = False
        if not data.hints.find_order:
            arguments["timestamps"] = False
        defaults = {name: parameter.default for name, parameter in signature(type(selector)).parameters.items()}
        return cls(arguments, defaults, data)

    @cached_property
    def marks(self) -> dict[str, str]:
        """A digest of the data, and of each argument that was changed. So a later release may add arguments."""
        marks = {name: digest(value) for name, value in relevant_arguments(self.arguments, *_FREE_ON_RESUME).items()}
        changed = {name: mark for name, mark in marks.items() if mark != digest(self.defaults.get(name))}
        if callable(self.arguments["model"]):  # its digest is of bytecode, which each version of Python changes
            changed[_PORTABLE] = f"{sys.implementation.cache_tag} {digest(self.arguments['model'], by_name=True)}"
        return changed | {"data": digest(_columns(self.data)) if self._is_private else data_digest(self.data)}

    def difference(self, stored: Mapping[str, str]) -> str | None:
        """Say how the fit that left these marks differs from this one, or return None if it doesn't."""
        stored = upgrade_marks(stored, self.marks, self.arguments, self.data.state())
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


def open_checkpoint(selector: Any, data: Dataset, processes: Processes) -> Checkpoint:
    """Return the checkpoint of this selector's fit on the data, as it was loaded."""
    # A private step is stored before anyone sees it, so that a resume never pays for it twice.
    is_private = selector.privacy is not None
    return Checkpoint.open(selector.checkpoint, FitIdentity.of(selector, data), processes, every_step=is_private)
