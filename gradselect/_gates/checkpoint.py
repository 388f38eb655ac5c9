"""Checkpoints. A fit is a fixed sequence of runs, so it resumes by starting again and restoring each as it begins."""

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

_KIND = "checkpoint"
# Raise this when the method changes so that a stored run no longer goes on exactly. Only its gates are then taken.
METHOD = 4
# Writing takes at most about this share of the time.
_TIME_SHARE = 0.1


class Owner(Protocol):
    """The fit that a checkpoint belongs to."""

    @property
    def marks(self) -> dict[str, str]: ...

    def difference(self, stored: Mapping[str, str]) -> str | None: ...


class Checkpoint(Callback):
    """The first process reads and writes for all. Without a path, it keeps nothing."""

    def __init__(self) -> None:
        self.minds_order = False
        self._path: Path | None = None
        self._every_step = False
        self._has_warned = False
        self._due = 0.0  # when the next write is, by time.monotonic
        self._started = Counter[str]()  # how many runs of each stage have begun
        self._content: dict[str, Any] = {"owners": [], "method": METHOD, "notes": {}, "runs": {}}
        self._of_older_method: dict[tuple[str, int], Any] = {}

    @classmethod
    def open(cls, path: archive.PathLike | None, owner: Owner, processes: Processes, every_step: bool) -> "Checkpoint":
        """Take up the file at this path, if there is one, or refuse if it belongs to another fit.

        With ``every_step``, each step is stored before any callback sees it, and a failed write is an error.
        """
        checkpoint = cls()
        checkpoint.minds_order = path is not None
        checkpoint._every_step = every_step
        if path is not None and processes.rank == 0:
            checkpoint._path = Path(path)
        if any(processes.gather(path is not None)):
            checkpoint._resume(path, owner, processes)
        return checkpoint

    def _resume(self, path: archive.PathLike | None, owner: Owner, processes: Processes) -> None:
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
        if stored["method"] == METHOD:
            self._content["runs"] = stored["runs"]
        else:  # only the first run is sure to mean the same: later ones depend on folds or residuals
            self._of_older_method = {key: run for key, run in stored["runs"].items() if key == (RANKING, 0)}

    def _read(self) -> dict[str, Any] | None:
        if self._path is None or not archive.destination(self._path).exists():
            return None
        stored = archive.read(self._path, _KIND)
        with archive.expecting(self._path, _KIND):
            return {name: stored[name] for name in self._content}

    def recall(self, name: str, make: Callable[[], Any]) -> Any:
        """A value that a resumed fit must not draw again."""
        if name not in self._content["notes"]:
            self._content["notes"][name] = make()
        return self._content["notes"][name]

    def write_now(self) -> None:
        """Store what has been recalled so far, without waiting for a step."""
        # An older method's run isn't in the content until it starts. A write now would lose steps that were paid for.
        if self._path is not None and not self._of_older_method:
            self._write(self._path)

    def on_start(self, run: Stage) -> None:
        self._key = (run.stage, self._started[run.stage])
        self._started[run.stage] += 1
        if self._key in self._content["runs"]:
            run.restore(self._content["runs"][self._key])
        elif self._key in self._of_older_method and isinstance(run, Run):
            run.warm_start(self._of_older_method[self._key])
            self._content["runs"][self._key] = run.state()

    def on_step(self, run: Stage) -> None:
        start = time.monotonic()
        due = self._every_step or start >= self._due
        if self._path is not None and (due or run.is_done):
            self._content["runs"][self._key] = run.state()
            if due:
                self._write(self._path)
                self._due = start + (time.monotonic() - start) / _TIME_SHARE

    def _write(self, path: Path) -> None:
        try:
            archive.write(path, _KIND, self._content)
        except OSError as error:
            if self._every_step:  # a step that isn't stored could be paid for twice
                raise
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"{error} The fit goes on, but may not resume from here.", GradSelectWarning, stacklevel=2
                )

    def discard(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
