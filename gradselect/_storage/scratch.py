"""Files that are written whole or not at all, and the clearing up after a writer that was killed.

A writer fills a hidden ``.part`` file, and renames it when it is complete. Meanwhile it holds the lock on a
``.lock`` file of the same name. The system frees that lock when the process ends, however it ends, so a ``.part``
file whose lock is free has no writer.
"""

import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

PathLike = str | os.PathLike[str]

_SCRATCH_NAME = re.compile(r"\.[0-9a-f]{32}\.(part|lock)")
# A .part or .lock file without the other may belong to a writer that is just starting, or that takes no lock.
# It counts as abandoned once it hasn't changed for this long.
_ABANDONED_SECONDS = 3600


def destination(path: PathLike) -> Path:
    """Return the file that writing to ``path`` would replace, after following links."""
    final = Path(os.path.realpath(path))
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: its folder doesn't exist.")
    return final


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path to write to, which takes the place of ``path`` if the block succeeds."""
    final = destination(path)
    _remove_abandoned(final.parent)
    try:
        with _scratch_file(final.parent) as scratch:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, scratch)
            scratch.replace(final)
    except OSError as error:  # It names the scratch file, or none.
        if error.errno:
            raise OSError(error.errno, f"Can't write {path}: {os.strerror(error.errno)}.") from error
        raise OSError(f"Can't write {path}: {error}.") from error


@contextmanager
def _scratch_file(folder: Path) -> Iterator[Path]:
    """Yield a new path in the folder, which other writers leave alone until the block ends."""
    scratch = folder / f".{uuid.uuid4().hex}.part"
    lock = FileLock(scratch.with_suffix(".lock"), timeout=0)
    # On a file system without locks nobody else gets this one either, so the scratch file is safe.
    with suppress(Timeout, NotImplementedError):
        lock.acquire()
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)
        lock.release()
        with suppress(PermissionError):  # Windows refuses while another writer is trying the lock.
            scratch.with_suffix(".lock").unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """Remove the scratch files of writers that have died. Any that can't be removed stay, and stop no write."""
    for path in folder.glob(".*"):
        if _SCRATCH_NAME.fullmatch(path.name):
            with suppress(OSError, NotImplementedError):  # A lock that is held raises Timeout, which is an OSError.
                _remove_if_abandoned(path)


def _remove_if_abandoned(path: Path) -> None:
    scratch = path.with_suffix(".part")
    lock_file = path.with_suffix(".lock")
    is_paired = scratch.exists() and lock_file.exists()
    if not is_paired and time.time() - path.stat().st_mtime < _ABANDONED_SECONDS:
        return
    with FileLock(lock_file, timeout=0):
        scratch.unlink(missing_ok=True)
    lock_file.unlink(missing_ok=True)
