"""Rankings kept in a folder, for all trials and processes that need the same one."""

from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock

from gradselect._estimator.saving import fitted_state
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._input.rows import open_rows
from gradselect._storage import archive
from gradselect._storage.fingerprint import fingerprint

_KIND = "cached ranking"


def fit_cached(selector: GradientFeatureSelector, X: Any, y: Any, groups: Any, folder: archive.PathLike | None) -> None:
    # A function can't be told from another by its name, and a digest of private rows would be a statistic of them.
    if folder is None or callable(selector.model) or selector.privacy is not None:
        selector.fit(X, y, groups=groups)
        return
    arguments, auto = selector.get_params(deep=False), selector.n_features == "auto"
    arguments |= {"n_features": auto, "cv": arguments["cv"] if auto else None, "code": _code_digest()}
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, fingerprint(arguments, open_rows(X, y, None, groups)))
    with FileLock(f"{path}.lock"):  # a trial that needs this ranking waits for the one that is making it
        fitted = None
        with suppress(FileNotFoundError, ValueError):  # a damaged entry is made again
            fitted = archive.read(path, _KIND)
        if fitted is None:
            archive.write(path, _KIND, fitted_state(selector.fit(X, y, groups=groups)))
            return
    selector.__dict__.update(fitted)
    selector.set_n_features(selector.n_features)


@cache
def _code_digest() -> str:
    """Another release may rank otherwise."""
    return sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))).hexdigest()
