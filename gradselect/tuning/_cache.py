"""A folder of rankings that trials share, also across processes.

Most trials differ only in the count or in the later steps, and would rank the same rows again. Each entry is one fitted
ranking, in a file that is named by a digest of all that the ranking depends on.
"""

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
from gradselect._utils.hashing import digest
from gradselect.exceptions import GradSelectWarning

# An entry is marked as this kind of archive, so that no other file is taken for one.
_KIND = "cached ranking"


def fit_cached(selector: GradientFeatureSelector, data: Dataset, folder: archive.PathLike | None) -> None:
    """Fit the selector on the rows, or give it the ranking that another trial has left in the folder."""
    # A user's own model isn't cached: what a function does may rest on more than a digest can see.
    if folder is None or callable(selector.model):
        selector.fit(data)
        return
    path = Path(folder, _entry_name(selector, data))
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
            selector.fit(data)
            _store(selector, path)
    finally:
        lock.release()


def _entry_name(selector: GradientFeatureSelector, data: Dataset) -> str:
    """Return a digest of all that the ranking depends on. Every count and budget is served by the same ranking."""
    arguments = selector.get_params(deep=False)
    chooses_count = selector.n_features == "auto"
    # A fit refuses a budget without costs, so such a selector must find no entry.
    has_budget_without_costs = arguments["budget"] is not None and arguments["costs"] is None
    arguments |= {
        "n_features": chooses_count,
        "cv": arguments["cv"] if chooses_count else None,
        "code": _code_digest(),
        "budget": has_budget_without_costs,
    }
    return digest(relevant_arguments(arguments), data_digest(data), data.columns.state())


def _restore(selector: GradientFeatureSelector, path: Path) -> bool:
    """Give the selector the stored ranking, and tell whether there was one. A damaged entry counts as none."""
    try:
        fitted = archive.read(path, _KIND)
    except (OSError, ValueError):
        return False
    Result.from_attributes(fitted).apply_to(selector)
    selector.set_n_features(selector.n_features)  # The entry may have been made with another count.
    return True


def _store(selector: GradientFeatureSelector, path: Path) -> None:
    """Write the selector's ranking as an entry, or warn if that fails."""
    try:
        archive.write(path, _KIND, Result.of(selector).attributes())
    except OSError as error:
        _warn_of_unwritable(path.parent, error)


def _warn_of_unwritable(folder: archive.PathLike, error: Exception) -> None:
    """Warn without naming an entry, so that the words are the same for every fold and Python shows them once."""
    errno = getattr(error, "errno", None)
    cause = os.strerror(errno) if errno else error
    message = f"Can't write to the cache {folder}: {cause}. The trial goes on, but later ones must rank again."
    warnings.warn(message, GradSelectWarning, stacklevel=2)


@cache
def _code_digest() -> str:
    """Return a digest of gradselect's source code, since another release may rank otherwise."""
    package = Path(__file__).parents[1]
    checksum = sha256()
    for path in sorted(package.rglob("*.py")):
        checksum.update(path.read_bytes())
    return checksum.hexdigest()
