"""The one loop over folds: in parallel, with progress, each warning once, and errors that name their fold."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs  # type: ignore[import-untyped]
from joblib.parallel import MultiprocessingBackend, get_active_backend  # type: ignore[import-untyped]
from sklearn import config_context, get_config

from gradselect._utils.progress import progress_bar
from gradselect.exceptions import GradSelectWarning, LeakWarning, NoSignalWarning, TimeOrderWarning

T = TypeVar("T")
Notice = tuple[type[Warning], str]  # a warning's category and text
# These speak of the table. Their words differ a little from fold to fold, and one of each is enough.
OF_THE_TABLE = (LeakWarning, TimeOrderWarning, NoSignalWarning)
# A progress bar shows once the work has taken this long.
_PATIENCE_SECONDS = 5


def over_folds(
    job: Callable[[Any], T],
    items: Sequence[Any],
    n_jobs: int | None,
    *,
    noun: str = "Fold",
    progress: str | None = None,
    quiet: tuple[type[Warning], ...] = (),
    should_stop: Callable[[list[T]], bool] | None = None,
) -> list[T]:
    """Run ``job`` on each item, and return the results in order.

    ``progress`` labels a bar. Warnings of the ``quiet`` kinds are dropped. ``should_stop`` sees the results so far
    after each item, and may end the loop.
    """
    tasks = (
        delayed(_run_one)(job, item, f"{noun} {number} of {len(items)}", get_config(), os.getpid())
        for number, item in enumerate(items, start=1)
    )
    results: list[T] = []
    with _held_back() as notices:
        outcomes: Iterable[tuple[T, list[Notice]]] = _parallel(n_jobs)(tasks)
        if progress is not None:
            outcomes = progress_bar(
                outcomes, progress, len(items), unit=noun.lower(), delay=_PATIENCE_SECONDS, leave=False
            )
        for result, from_worker in outcomes:
            results.append(result)
            notices += from_worker
            if should_stop is not None and should_stop(results):
                break
    for category, text in distinct(notices):
        if not issubclass(category, quiet):
            warnings.warn(text, category, stacklevel=3)
    return results


def noticing(job: Callable[..., T], *arguments: Any) -> tuple[T, list[Notice]]:
    """Hold back the job's warnings, and return them with its result."""
    with _held_back() as notices:
        return job(*arguments), notices


def distinct(notices: Sequence[Notice]) -> list[Notice]:
    """Return the first of each warning, and only one of each kind that speaks of the table."""
    firsts: dict[Any, Notice] = {}
    for category, text in notices:
        key = category if category in OF_THE_TABLE else (category, text)
        firsts.setdefault(key, (category, text))
    return list(firsts.values())


def _parallel(n_jobs: int | None) -> Parallel:
    """Return joblib's runner for the user's backend. If it can, it yields each result as soon as there is one."""
    backend, _ = get_active_backend()
    if isinstance(backend, MultiprocessingBackend):
        # Its workers are forks, and a fork hangs in OpenMP once torch or a model has used threads. loky's start afresh.
        return Parallel(effective_n_jobs(n_jobs), backend="loky", return_as="generator")
    return Parallel(n_jobs, return_as="generator" if backend.supports_return_generator else "list")


def _run_one(
    job: Callable[[Any], T], item: Any, place: str, config: dict[str, Any], caller: int
) -> tuple[T, list[Notice]]:
    """Run the job under the caller's scikit-learn configuration. In another process, also return its warnings."""
    try:
        with config_context(**config):
            if os.getpid() == caller:
                return job(item), []
            return noticing(job, item)
    except Exception as error:
        if error.args and isinstance(error.args[0], str):  # the error keeps its type and its traceback
            error.args = (f"{place}: {error.args[0]}", *error.args[1:])
        raise


@contextmanager
def _held_back() -> Iterator[list[Notice]]:
    """Collect the warnings of all threads, instead of showing them.

    Python's handling of warnings is shared by all threads, and two that swap it at once leave it broken. So only the
    main thread swaps it, and elsewhere nothing is held back.
    """
    notices: list[Notice] = []
    if threading.current_thread() is not threading.main_thread():
        yield notices
        return
    show = warnings.showwarning
    is_collecting = True

    def collect(message: Warning | str, category: type[Warning], *place: Any, **options: Any) -> None:
        if is_collecting:
            notices.append((category, str(message)))
        else:  # a thread that outlived a failed loop has put this function back
            show(message, category, *place, **options)

    with warnings.catch_warnings():
        warnings.simplefilter("always", GradSelectWarning)
        warnings.showwarning = collect
        try:
            yield notices
        finally:
            is_collecting = False
