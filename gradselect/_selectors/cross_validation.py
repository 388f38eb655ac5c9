"""The user's rows, read once for all folds, with their target and their dependence settled as in a fit."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs  # type: ignore[import-untyped]
from joblib.parallel import MultiprocessingBackend, get_active_backend  # type: ignore[import-untyped]
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.utils import indexable

from gradselect._dataset.dataset import Rows
from gradselect._dataset.dependence import Fold
from gradselect._dataset.frames import as_frame
from gradselect._dataset.per_row import RECORDS, names_in, target_type
from gradselect._gates.settings import Settings
from gradselect._io.loading import Intake, is_stream
from gradselect._preprocessing.folds import make_outer_folds
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.target_quantities import Quantities
from gradselect._preprocessing.target_resolution import needs_target
from gradselect._preprocessing.target_survival import Survival
from gradselect._preprocessing.training_rows import Table, build_table
from gradselect._selectors.fitting import Fitting
from gradselect._selectors.result import Result
from gradselect._selectors.routing import Part
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils.display import progress_bar
from gradselect._utils.processes import ALONE
from gradselect._utils.torch_state import usual_defaults
from gradselect.exceptions import GradSelectWarning, LeakWarning, NoSignalWarning, TimeOrderWarning

_TASKS_OF_METRICS: dict[str | None, str] = {
    "sklearn.metrics._classification": Classes.task,
    "sklearn.metrics._ranking": Classes.task,
    "sklearn.metrics._regression": Quantities.task,
}


class Given(NamedTuple):
    """The arguments of a ``fit``, just as the user passed them."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None
    timestamps: Any = None


@dataclass(frozen=True)
class Dataset:
    """All rows, in the forms that our own code and the user's estimators take."""

    given: Given
    rows: Rows
    table: Table
    settings: Settings
    n_rows: int  # more than there are ``rows``, if those are a sample of a stream

    @classmethod
    def read(cls, given: Given, ranker: GradientFeatureSelector, **changes: Any) -> "Dataset":
        """Read the rows as ``ranker`` would, with these changes to its arguments."""
        with usual_defaults():
            fitting = Fitting(ranker, distributed=False, **changes)
            intake = fitting.take_in(*given)
            rows = intake.rows
            task = ranker.task
            if not needs_target(task) and rows.target.size:  # the selector ignores the target, but the model doesn't
                task = "auto"
            table = build_table(Intake(rows, len(rows)), task, ranker.class_weight, ALONE, ranker.target_placeholders)
        return cls(given, rows, table, fitting.settings, intake.n_rows)

    @cached_property
    def part(self) -> Part:
        """All rows for the user's estimators: the user's own table, less the columns that served in another role."""
        if is_stream(self.given.X):
            raise ValueError("Your own estimator, selector or rival needs X as a table in memory. Read it first.")
        X = without_columns(self.given.X, self.rows.header.consumed)
        return Part(X, self._target_for_models(), self._metadata())

    @cached_property
    def columns(self) -> GradientFeatureSelector:
        """A selector that knows the columns and nothing else, so as to cut a table down to some of them."""
        selector = GradientFeatureSelector()
        Result.of_columns(self.rows.header).apply_to(selector)
        return selector

    @property
    def notes(self) -> list[str]:
        """Sentences on what the data settled."""
        return [*self.rows.header.notes, *self.table.kind.notes]

    @property
    def is_candidate(self) -> np.ndarray:
        """A mask of the columns, without those that number the rows or name the subjects."""
        return ~np.isin(np.arange(self.rows.values.shape[1]), self.rows.header.identifiers or ())

    @property
    def with_target(self) -> np.ndarray:
        """The positions of the rows that have a target."""
        return np.flatnonzero(self.table.kind.has_target(self.rows))

    def scored_rows(self, everything: Part) -> Part:
        """Return the targets and metadata of the rows that take part in folds, without any column."""
        positions = self.table.dependence.with_copies(self.table.rows)
        return everything.with_table(np.zeros((len(self.rows), 0))).take(positions)

    def folds(self, cv: Any, for_splitter: Mapping[str, Any] | None = None) -> list[Fold]:
        """Return the folds that ``cv`` stands for. A splitter also gets the metadata ``for_splitter``."""
        X = self.rows.values if is_stream(self.given.X) or isinstance(self.given.X, Rows) else self.part.X
        y = self._target_for_models()
        return make_outer_folds(self.table, cv, self.settings.seed, self.rows, X, y, for_splitter or {})

    def pin_task(self, ranker: GradientFeatureSelector) -> None:
        """Give the ranker the task that all rows settled, since a fold's rows might suggest another."""
        if needs_target(ranker.task):
            ranker.task = self.table.kind.refit_task

    def _metadata(self) -> dict[str, Any]:
        """Return the weights that the user gave, and the subjects and times, whether given or found."""
        metadata = {
            "sample_weight": None if self.given.sample_weight is None else self.rows.weights,
            "groups": False if self.given.groups is False else self.rows.groups,
            "timestamps": False if self.given.timestamps is False else self.rows.times,
        }
        return {name: value for name, value in metadata.items() if value is not None}

    def _target_for_models(self) -> np.ndarray:
        """Return the settled target. A row without one borrows another's, so that splitters can read the array."""
        if target_type(self.given.y) == RECORDS:
            return self.given.y
        kind = self.table.kind
        target = kind.records(self.rows) if isinstance(kind, Survival) else kind.cleaned(self.rows)
        has_target = kind.has_target(self.rows)
        if not has_target.all():
            target = target[np.where(has_target, np.arange(len(target)), np.argmax(has_target))]
        if target.ndim == 1 and not target.dtype.names and getattr(self.given.y, "ndim", 1) == 2:
            return target[:, None]
        return target


def settle_task(ranker: GradientFeatureSelector, given: Given, estimator: Any, scoring: Any = None) -> None:
    """Set the ranker's task from the user's estimator, or else the metric. They know what it could only guess."""
    if ranker.task != "auto" or target_type(given.y) == RECORDS:
        return
    frame = as_frame(given.X)
    n_named = 0 if frame is None else len(names_in(given.y, frame.columns, len(frame)))
    shape = given.y.shape if hasattr(given.y, "shape") else np.asarray(given.y, dtype=object).shape
    is_single = n_named == 1 if n_named else shape[1:] in ((), (1,))
    task = _task_of_metric(scoring) if estimator is None else _task_of_model(estimator)
    if task == Quantities.task or (task == Classes.task and is_single) or (task == Survival.task and n_named == 2):
        ranker.task = task


def _task_of_model(estimator: Any) -> str:
    """A model that neither classifies nor regresses is taken for one of survival, if two columns are its target."""
    if is_regressor(estimator):
        return Quantities.task
    if is_classifier(estimator):
        return Classes.task
    return Survival.task


def _task_of_metric(scoring: Any) -> str | None:
    """Return the task of one of scikit-learn's metrics, which it sorts into modules by that."""
    scorer = get_scorer(scoring) if isinstance(scoring, str) else scoring
    module = getattr(getattr(scorer, "_score_func", None), "__module__", None)
    return _TASKS_OF_METRICS.get(module)


def without_columns(X: Any, names: tuple[str, ...]) -> Any:
    """Return the table without these columns, in a form whose rows can be indexed."""
    frame = as_frame(X)
    if frame is not None:
        return frame.drop(*names).to_native() if names else X
    if sparse.issparse(X):
        return X.tocsr()
    return indexable(X)[0]


# The one loop over folds: in parallel, with progress, each warning once, and errors that name their fold.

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
