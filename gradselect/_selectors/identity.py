"""Deciding whether two fits are the same, by digests (hashes) of their arguments and their data.

A checkpoint may only resume the fit that wrote it, a cached ranking may only serve the fit that made it, and the
processes of a distributed fit must all have been given the same arguments.
"""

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
from gradselect._utils.hashing import digest
from gradselect._utils.migrations import upgrade_marks
from gradselect._utils.processes import Processes

Arguments = Mapping[str, Any]
# The arguments that change how a fit runs, but not its ranking.
_INCIDENTAL = ("checkpoint", "timeout", "num_workers", "verbose")
# A fit may resume from a checkpoint with other values of these.
_FREE_ON_RESUME = ("max_time", "device")
# The processes of one fit may differ in these too: they share the first one's seed, and each splits its own rows.
_FREE_IN_PROCESSES = ("random_state", "cv")
# The key of the mark that knows a model's function by its name. Checkpoints store it, so it can't change.
_MODEL_BY_NAME = "model by name"


def open_checkpoint(selector: Any, data: Dataset, processes: Processes) -> Checkpoint:
    """Return the checkpoint of this selector's fit on the data, as it was loaded."""
    # A private step is stored before anyone sees it, so that a resume never pays for it twice.
    is_private = selector.privacy is not None
    return Checkpoint.open(selector.checkpoint, FitIdentity.of(selector, data), processes, every_step=is_private)


@dataclass(frozen=True)
class FitIdentity:
    """The arguments and the data by which a checkpoint recognises one process's part in a fit."""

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
        """The digests that a checkpoint stores: one of the data, and one of each argument that isn't at its default.

        Defaults are left out so that a later release may add arguments.
        """
        marks = {}
        for name, value in relevant_arguments(self.arguments, *_FREE_ON_RESUME).items():
            mark = digest(value)
            if mark != digest(self.defaults.get(name)):
                marks[name] = mark

        model = self.arguments["model"]
        if callable(model):  # its digest is of bytecode, which each version of Python changes
            marks[_MODEL_BY_NAME] = f"{sys.implementation.cache_tag} {digest(model, by_name=True)}"

        if self.arguments["privacy"] is None:
            marks["data"] = data_digest(self.data)
        else:  # a digest of private rows would be an exact statistic of them
            marks["data"] = digest(_describe_columns(self.data))
        return marks

    def difference(self, stored: Mapping[str, str]) -> str | None:
        """Say how the fit that left these marks differs from this one, or return None if it doesn't."""
        stored = upgrade_marks(stored, self.marks, self.arguments, self.data.state())
        excused = {_MODEL_BY_NAME}
        if _is_same_model_in_other_python(stored, self.marks):
            excused.add("model")
        for name in sorted({*stored, *self.marks} - excused):
            if stored.get(name) != self.marks.get(name):
                return "other data" if name == "data" else f"another value of {name}"
        return None


def check_agreement(arguments: Arguments, processes: Processes) -> None:
    """Refuse a distributed fit whose processes were given different arguments. All processes must call this.

    Functions are compared by name, since each process may well have bound one to its own device.
    """
    shared = relevant_arguments(arguments, *_FREE_ON_RESUME, *_FREE_IN_PROCESSES)
    by_process = processes.gather({name: digest(value, by_name=True) for name, value in shared.items()})
    for name in shared:
        if len({other[name] for other in by_process}) > 1:
            raise ValueError(f"The processes were given different values of {name}.")


def relevant_arguments(arguments: Arguments, *free: str) -> dict[str, Any]:
    """Return the arguments that can change the ranking, without those named in ``free``."""
    arguments = {**arguments, "costs": plain_costs(arguments["costs"])}
    return {name: value for name, value in arguments.items() if name not in (*_INCIDENTAL, *free)}


def data_digest(data: Dataset) -> str:
    """Return a digest of the columns and of all that is given for each row."""
    table = [_describe_columns(data), data.values, data.target, data.weights, data.groups]
    if data.times is None:
        return digest(table)
    return digest(table, data.times)


def _describe_columns(data: Dataset) -> list[Any]:
    """Return what a digest takes in of the columns. To it, a structured target is a plain one."""
    columns = data.columns
    target_type = PLAIN if columns.target_type == FIELDS else columns.target_type
    return [columns.names, columns.categorical, columns.consumed, target_type]


def _is_same_model_in_other_python(stored: Mapping[str, str], current: Mapping[str, str]) -> bool:
    """Tell whether two sets of marks are of a model function with one name, but from different versions of Python."""
    stored_python, _, stored_name = stored.get(_MODEL_BY_NAME, "").partition(" ")
    current_python, _, current_name = current.get(_MODEL_BY_NAME, "").partition(" ")
    return stored_python != current_python and stored_name == current_name
