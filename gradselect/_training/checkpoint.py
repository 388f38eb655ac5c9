"""Checkpoints. A fit is a fixed sequence of runs, so it resumes by starting again and restoring each as it begins."""

import time
from pathlib import Path
from typing import Any

from gradselect._storage import archive
from gradselect._training.callbacks import Callback
from gradselect._training.run import Run
from gradselect._utils.peers import Peers

_KIND = "checkpoint"
# Writing takes at most about this share of the time.
_TIME_SHARE = 0.1


class Checkpoint(Callback):
    """The first process reads and writes for all. Without a path, it keeps nothing."""

    def __init__(self, path: archive.PathLike | None, fingerprint: str, peers: Peers, every_step: bool) -> None:
        self._path = Path(path) if path is not None and peers.rank == 0 else None
        self._every_step, self._due, self._position = every_step, 0.0, -1
        self._content: dict[str, Any] = {"fingerprint": peers.gather(fingerprint), "notes": {}, "runs": {}}
        with peers.together():
            stored = self._read()
        self._content = peers.gather(stored)[0]

    def _read(self) -> dict[str, Any]:
        if self._path is None or not self._path.exists():
            return self._content
        stored = archive.read(self._path, _KIND)
        with archive.expecting(self._path, _KIND):
            fingerprint, _, _ = (stored[name] for name in self._content)
        if fingerprint != self._content["fingerprint"]:
            raise ValueError(
                f"The checkpoint {self._path} belongs to a fit with other data, settings or processes. "
                "Delete it, or choose another path."
            )
        return stored

    def recall(self, name: str, make: Any) -> Any:
        """A value that a resumed fit must not draw again."""
        if name not in self._content["notes"]:
            self._content["notes"][name] = make()
        return self._content["notes"][name]

    def on_start(self, run: Run) -> None:
        self._position += 1
        if self._position in self._content["runs"]:
            run.restore(self._content["runs"][self._position])

    def on_step(self, run: Run) -> None:
        start = time.monotonic()
        due = self._every_step or start >= self._due
        if self._path is not None and (due or run.step == run.n_steps):
            self._content["runs"][self._position] = run.state()
            if due:
                archive.write(self._path, _KIND, self._content)
                self._due = start + (time.monotonic() - start) / _TIME_SHARE

    def discard(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
