"""Stored files: a format without pickle, and a way to write any file whole or not at all.

An *archive* is an uncompressed zip of ``header.json`` and some ``.npy`` arrays. The header names the kind of file and
the format's version, and holds the content as JSON that refers to the arrays by number. Reading one runs no code.

Archives, and the other files that we write, go through ``replacing``. A writer fills a hidden ``.part`` file, and
renames it when it is complete. Meanwhile it holds the lock on a ``.lock`` file of the same name. The system frees that
lock when the process ends, however it ends. So a ``.part`` file whose lock is free has no writer, and the next write
to its folder removes it.
"""

import json
import os
import re
import shutil
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from scipy import sparse

from gradselect._utils.migrations import FORMAT_VERSION, migrated

PathLike = str | os.PathLike[str]

# The names that ``_scratch_file`` gives. No other file is ever removed.
_SCRATCH_NAME = re.compile(r"\.[0-9a-f]{32}\.(part|lock)")
# A .part or .lock file without the other may belong to a writer that is just starting, or that takes no lock.
# It counts as abandoned once it hasn't changed for this long.
_ABANDONED_SECONDS = 3600
# What reading a malformed file may raise, in zipfile, json or NumPy, or in our own code that takes its content apart.
_ERRORS_OF_MALFORMED_FILES = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError, AttributeError,
    RuntimeError, MemoryError,
)  # fmt: skip


def write(path: PathLike, kind: str, content: Any) -> None:
    """Write nested values and arrays to an archive of this kind, such as "selector" or "checkpoint"."""
    arrays: list[np.ndarray] = []
    header = {"format": f"gradselect {kind}", "version": FORMAT_VERSION, "content": _pack(content, arrays)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def read(path: PathLike, kind: str) -> Any:
    """Return an archive's content in today's format. Raise a ``ValueError`` if it is damaged, foreign or newer."""
    with open(path, "rb") as file, expecting(path, kind), zipfile.ZipFile(file) as archive:
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("it is compressed")  # It might unpack to any size.
        if archive.testzip() is not None:
            raise ValueError("a checksum is wrong")
        header = json.loads(archive.read("header.json"))
        if header["format"] != f"gradselect {kind}":
            raise ValueError(f"it holds a {header['format']}")
        if header["version"] <= FORMAT_VERSION:
            return migrated(_unpack(header["content"], archive), kind, header["version"])
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer gradselect; "
        f"this one reads up to version {FORMAT_VERSION}. Upgrade gradselect."
    )


@contextmanager
def expecting(path: PathLike, kind: str) -> Iterator[None]:
    """Turn whatever a malformed file raises in the block into one clear ``ValueError``."""
    try:
        yield
    except _ERRORS_OF_MALFORMED_FILES as error:
        raise ValueError(f"{path} is damaged, or isn't a gradselect {kind}: {error}") from error


def is_storable(value: Any) -> bool:
    """Tell whether an archive can hold this value."""
    try:
        _pack(value, [])
    except TypeError:
        return False
    return True


def _pack(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return the value in a form that JSON can hold, and append its arrays to ``arrays``.

    Lists and plain scalars stand as they are. Anything else becomes a dict whose one key names its type.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, Mapping):
        return {"dict": [_pack(list(pair), arrays) for pair in value.items()]}
    if sparse.issparse(value):
        return {"csr": _pack([value.data, value.indices, value.indptr, value.shape], arrays)}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": _pack(value.tolist(), arrays)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    raise TypeError(f"A value of type {type(value).__name__} can't be stored without pickle.")


def _unpack(value: Any, archive: zipfile.ZipFile) -> Any:
    """Return the value that ``_pack`` was given, with its arrays read from the archive."""
    if isinstance(value, list):
        return [_unpack(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, inner),) = value.items()
    if kind == "array":
        with archive.open(f"{inner}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    builders: dict[str, Any] = {
        "tuple": tuple,
        "range": lambda parts: range(*parts),
        "dict": dict,
        "csr": lambda parts: sparse.csr_matrix(tuple(parts[:3]), shape=parts[3]),
        "objects": lambda items: np.array(items, dtype=object),
    }
    return builders[kind](_unpack(inner, archive))


# Writing a file whole or not at all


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
    """Remove a ``.part`` or ``.lock`` file and its partner. If a writer holds the lock, this raises ``Timeout``."""
    scratch = path.with_suffix(".part")
    lock_file = path.with_suffix(".lock")
    is_paired = scratch.exists() and lock_file.exists()
    if not is_paired and time.time() - path.stat().st_mtime < _ABANDONED_SECONDS:
        return
    with FileLock(lock_file, timeout=0):
        scratch.unlink(missing_ok=True)
    lock_file.unlink(missing_ok=True)
