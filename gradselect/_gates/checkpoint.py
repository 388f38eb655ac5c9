"""Checkpoints, from which a stopped fit goes on.

A fit is a fixed sequence of stages. So it resumes by starting again from the top, and each stage takes up its stored
state as it begins. A stage that had ended then has no steps left to take.
"""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from gradselect._gates.callbacks import Callback, Stage
from gradselect._gates.run import RANKING, Run
from gradselect._utils import archive
from gradselect._utils.processes import Processes
from gradselect.exceptions import GradSelectWarning

# Raise this when the method changes so that a stored run no longer goes on exactly. An older checkpoint then gives
# the first run a warm start, and the later stages are made again.
METHOD = 4
# Writes are spaced so as to take at most about this share of a fit's time.
_TIME_SHARE = 0.1
_FILE_KIND = "checkpoint"

# A stage is known by its name, and by how many stages of that name came before it.
_StageKey = tuple[str, int]


class Owner(Protocol):
    """The fit that a checkpoint belongs to."""

    @property
    def marks(self) -> dict[str, str]:
        """Digests of the fit's data and arguments, by name."""

    def difference(self, stored: Mapping[str, str]) -> str | None:
        """Say how the fit that left these marks differs from this one, or return None if it doesn't."""


class Checkpoint(Callback):
    """Stores the stages' states as they train, and restores them as they begin.

    ``Checkpoint.open`` gives one with a file, which the first process reads and writes for all. A plain
    ``Checkpoint()`` stores nothing.
    """

    def __init__(self) -> None:
        self._path: Path | None = None
        self._every_step = False
        self._has_warned = False
        self._next_write = 0.0  # by time.monotonic
        self._n_started = Counter[str]()  # for each name of a stage
        self._runs_of_older_method: dict[_StageKey, Any] = {}
        # The keys are part of the file format.
        self._content: dict[str, Any] = {
            "owners": [],  # each process's marks
            "method": METHOD,
            "notes": {},  # the values of ``recall``
            "runs": {},  # each stage's state, by its key
        }

    @classmethod
    def open(cls, path: archive.PathLike | None, owner: Owner, processes: Processes, every_step: bool) -> "Checkpoint":
        """Take up the file at this path, if there is one, or refuse if it belongs to another fit.

        With ``every_step``, each step is stored before any callback sees it, and a failed write is an error.
        """
        checkpoint = cls()
        checkpoint._every_step = every_step
        if path is not None and processes.rank == 0:
            checkpoint._path = Path(path)
        if any(processes.gather(path is not None)):
            checkpoint._resume(path, owner, processes)
        return checkpoint

    def recall(self, name: str, make: Callable[[], Any]) -> Any:
        """Return the stored value of this name, or else make and note it. It is for what mustn't be drawn twice."""
        notes = self._content["notes"]
        if name not in notes:
            notes[name] = make()
        return notes[name]

    def write_now(self) -> None:
        """Store what has been recalled so far, without waiting for a step."""
        # An older method's run isn't in the content until it starts. A write now would lose steps that were paid for.
        if self._path is not None and not self._runs_of_older_method:
            self._write(self._path)

    def discard(self) -> None:
        """Delete the file, once the fit is complete."""
        if self._path is not None:
            self._path.unlink(missing_ok=True)

    def on_start(self, stage: Stage) -> None:
        """Restore the stage, if the file holds it."""
        self._key = (stage.name, self._n_started[stage.name])
        self._n_started[stage.name] += 1
        states = self._content["runs"]
        if self._key in states:
            stage.restore(states[self._key])
        elif self._key in self._runs_of_older_method and isinstance(stage, Run):
            stage.warm_start(self._runs_of_older_method[self._key])
            states[self._key] = stage.state()

    def on_step(self, stage: Stage) -> None:
        """Write the file if a write is due. A stage's last state is noted in any case, for the next write."""
        if self._path is None:
            return
        start = time.monotonic()
        is_due = self._every_step or start >= self._next_write
        if is_due or stage.is_done:
            self._content["runs"][self._key] = stage.state()
        if is_due:
            self._write(self._path)
            self._next_write = start + (time.monotonic() - start) / _TIME_SHARE

    def _resume(self, path: archive.PathLike | None, owner: Owner, processes: Processes) -> None:
        """Give every process the content of the first one's file, after checking that it belongs to this fit."""
        with processes.together():
            stored = self._read()
        stored = processes.gather(stored)[0]
        self._content["owners"] = processes.gather(owner.marks)
        if stored is None:
            return
        with processes.together():
            difference: str | None = "other processes"
            if len(stored["owners"]) == processes.size:
                difference = owner.difference(stored["owners"][processes.rank])
            if difference:
                raise ValueError(
                    f"The checkpoint {path} belongs to a fit with {difference}. Delete it, or choose another path."
                )

        self._content["notes"] = stored["notes"]
        first_run = (RANKING, 0)
        if stored["method"] == METHOD:
            self._content["runs"] = stored["runs"]
        elif (
            first_run in stored["runs"]
        ):  # Only this one is sure to mean the same. Others depend on folds or residuals.
            self._runs_of_older_method = {first_run: stored["runs"][first_run]}

    def _read(self) -> dict[str, Any] | None:
        """Return the file's content, or None if there is no file."""
        if self._path is None or not archive.destination(self._path).exists():
            return None
        stored = archive.read(self._path, _FILE_KIND)
        with archive.expecting(self._path, _FILE_KIND):
            return {name: stored[name] for name in self._content}

    def _write(self, path: Path) -> None:
        """Write the file. If that fails, an ordinary fit warns once and goes on."""
        try:
            archive.write(path, _FILE_KIND, self._content)
        except OSError as error:
            if self._every_step:  # A private step that isn't stored could be paid for twice.
                raise
            if not self._has_warned:
                self._has_warned = True
                message = f"{error} The fit goes on, but may not resume from here."
                warnings.warn(message, GradSelectWarning, stacklevel=2)
