"""Checkpoints. A fit is a fixed sequence of runs, so it resumes by starting again and restoring each as it begins."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from gradselect._gates.callbacks import Callback, Stage
from gradselect._gates.run import RANKING, Run
from gradselect._utils import archive
from gradselect._utils.migrations import BY_DTYPE
from gradselect._utils.processes import Peers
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


def reads_by_dtype(path: archive.PathLike | None) -> bool:
    """Whether a stored fit began in a release that took all text for categories, and so has to go on that way."""
    with suppress(ValueError, OSError, LookupError, TypeError):  # the checkpoint itself names any fault
        return path is not None and bool(archive.read(path, _KIND)["notes"].get(BY_DTYPE))
    return False


class Checkpoint(Callback):
    """The first process reads and writes for all. Without a path, it keeps nothing."""

    def __init__(self, path: archive.PathLike | None, owner: Owner, peers: Peers, every_step: bool) -> None:
        self._path = Path(path) if path is not None and peers.rank == 0 else None
        self.minds_order, self._has_warned = path is not None, False
        self._every_step, self._due, self._started = every_step, 0.0, Counter[str]()
        self._content: dict[str, Any] = {"owners": [], "method": METHOD, "notes": {}, "runs": {}}
        self._of_older_method: dict[tuple[str, int], Any] = {}
        if not any(peers.gather(path is not None)):
            return
        with peers.together():
            stored = self._read()
        stored, self._content["owners"] = peers.gather(stored)[0], peers.gather(owner.marks)
        if stored is None:
            return
        with peers.together():
            alike = len(stored["owners"]) == peers.size
            if difference := owner.difference(stored["owners"][peers.rank]) if alike else "other processes":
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
        if self._path is not None:
            self._write(self._path)

    def on_start(self, run: Stage) -> None:
        self._key = (run.stage, self._started[run.stage])
        self._started[run.stage] += 1
        if self._key in self._content["runs"]:
            run.restore(self._content["runs"][self._key])
        elif self._key in self._of_older_method and isinstance(run, Run):
            run.carry_on(self._of_older_method[self._key])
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
