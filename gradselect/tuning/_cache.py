"""Rankings kept in a folder, for all trials and processes that need the same one."""

import os
import warnings
from functools import cache
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from gradselect._dataset.dataset import Dataset
from gradselect._selectors.identity import data_digest, relevant_arguments
from gradselect._selectors.result import Result
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils import archive
from gradselect._utils.fingerprint import digest
from gradselect.exceptions import GradSelectWarning

_KIND = "cached ranking"


def fit_cached(selector: GradientFeatureSelector, data: Dataset, folder: archive.PathLike | None) -> None:
    """Fit the selector on the rows, or give it the ranking that another trial has left in the folder."""
    # What a function does may rest on more than its code and bound values.
    if folder is None or callable(selector.model):
        selector.fit(data)
        return
    path = Path(folder, _key(selector, data))
    if _restore(selector, path):  # Entries are written whole, so reading needs no lock, and no right to write.
        return

    lock = FileLock(f"{path}.lock")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        lock.acquire()  # A trial that needs this ranking waits for the one that is making it.
    except (OSError, NotImplementedError) as error:  # The second means that the file system has no locks.
        _warn_of_unwritable(folder, error)
        selector.fit(data)
        return
    try:
        if not _restore(selector, path):
            _store(selector.fit(data), path)
    finally:
        lock.release()


def _key(selector: GradientFeatureSelector, data: Dataset) -> str:
    """Return a digest of all that the ranking depends on. Every count and budget is served by the same ranking."""
    arguments = selector.get_params(deep=False)
    is_auto = selector.n_features == "auto"
    arguments |= {
        "n_features": is_auto,
        "cv": arguments["cv"] if is_auto else None,
        "code": _code_digest(),
        "budget": arguments["budget"] is not None and arguments["costs"] is None,  # which is refused
    }
    return digest(relevant_arguments(arguments), data_digest(data), data.columns.state())


def _restore(selector: GradientFeatureSelector, path: Path) -> bool:
    """Give the selector the stored ranking, and tell whether there was one. A damaged entry counts as none."""
    try:
        fitted = archive.read(path, _KIND)
    except (OSError, ValueError):
        return False
    Result.from_attributes(fitted).apply_to(selector)
    selector.set_n_features(selector.n_features)
    return True


def _store(selector: GradientFeatureSelector, path: Path) -> None:
    try:
        archive.write(path, _KIND, Result.of(selector).attributes())
    except OSError as error:
        _warn_of_unwritable(path.parent, error)


def _warn_of_unwritable(folder: archive.PathLike, error: Exception) -> None:
    # The words name no entry, so that they are the same for every fold and Python shows them once.
    number = getattr(error, "errno", None)
    cause = os.strerror(number) if number else error
    message = f"Can't write to the cache {folder}: {cause}. The trial goes on, but later ones must rank again."
    warnings.warn(message, GradSelectWarning, stacklevel=2)


@cache
def _code_digest() -> str:
    """Another release may rank otherwise."""
    return sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))).hexdigest()
