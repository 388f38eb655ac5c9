"""Refitting on parts of the rows, as the CV selector, ``evaluate``, ``stability`` and ``run_trial`` all do.

``CVSetup`` reads the user's rows once for all folds. It settles their target, subjects and order in time as a fit
would, so that no fold can come to another view of them. For that it needs a *ranker*: the ``GradientFeatureSelector``
whose arguments, such as ``task``, say how the rows are read.

``over_folds`` is the one loop over folds. It runs them in parallel, shows progress, gives each warning once, and names
the fold in an error.
"""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs  # type: ignore[import-untyped]
from joblib.parallel import MultiprocessingBackend, get_active_backend  # type: ignore[import-untyped]
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.utils import indexable

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Fold
from gradselect._dataset.frames import as_frame
from gradselect._dataset.ignored import zeroed_table
from gradselect._dataset.per_row import RECORDS, names_in, target_type
from gradselect._dataset.validation import RawData
from gradselect._gates.settings import Settings
from gradselect._io.loading import is_stream
from gradselect._io.sources import source_for
from gradselect._preprocessing.folds import make_outer_folds
from gradselect._preprocessing.target import NumericTarget
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.target_resolution import needs_target
from gradselect._preprocessing.target_survival import Survival
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._selectors.arguments import make_settings
from gradselect._selectors.fitting import find_dependence, load_dataset, training_rows_of
from gradselect._selectors.result import Result
from gradselect._selectors.routing import walk
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils.display import progress_bar
from gradselect._utils.processes import SINGLE_PROCESS
from gradselect._utils.torch_state import usual_defaults
from gradselect.exceptions import GradSelectWarning, LeakWarning, NoSignalWarning, TimeOrderWarning

# scikit-learn sorts its metrics into modules by the task that they serve.
_TASKS_OF_METRICS: dict[str | None, str] = {
    "sklearn.metrics._classification": Classes.task,
    "sklearn.metrics._ranking": Classes.task,
    "sklearn.metrics._regression": NumericTarget.task,
}

T = TypeVar("T")
HeldWarning = tuple[type[Warning], str]  # a warning's category and text
# These warn of the table as a whole. Their words differ a little from fold to fold, so one of each kind is enough.
TABLE_WARNINGS = (LeakWarning, TimeOrderWarning, NoSignalWarning)
# A progress bar shows once the work has taken this long.
_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class CVSetup:
    """The user's rows in each form that a cross-validation needs, and the folds that can be made of them."""

    raw: RawData  # as the user gave them
    data: Dataset  # as our selectors take them
    training: TrainingRows  # those that take part in a fit, with their settled target
    settings: Settings
    n_all_rows: int  # more than ``data`` holds, if that is a sample of a stream

    @classmethod
    def read(cls, raw: RawData, ranker: GradientFeatureSelector, **changes: Any) -> "CVSetup":
        """Read the rows as ``ranker`` would, with these changes to its arguments."""
        arguments = ranker.get_params(deep=False) | changes | {"distributed": False}
        with usual_defaults():
            settings = make_settings(arguments)
            data = find_dependence(load_dataset(raw, arguments, settings), arguments, SINGLE_PROCESS)
            in_memory = data.without_stream()
            if not needs_target(ranker.task) and data.target.size:  # the selector ignores the target, but not the model
                arguments["task"] = "auto"
            training = training_rows_of(in_memory, arguments, SINGLE_PROCESS)
        return CVSetup(raw, in_memory, training, settings, data.n_all_rows)

    def warn_of_sample(self, subject: str) -> None:
        """Say so if these rows are only a sample of a stream. The ``subject`` of the sentence is what uses them."""
        if self.n_all_rows > len(self.data):
            message = f"{subject} uses a sample of the stream: {len(self.data):,} of its {self.n_all_rows:,} rows."
            warnings.warn(message, GradSelectWarning, stacklevel=4)

    @cached_property
    def for_models(self) -> RawData:
        """All rows for the user's estimators: the user's own table, less the columns that served in another role.

        The ignored columns hold zeros, so that another library's selector can neither use them nor fail on them.
        """
        refuse_stream(self.raw.X, "Your own estimator, selector or rival")
        if source_for(self.raw.X) is None:
            X = indexable_table(self.raw.X, without=self.data.columns.consumed)
            X = zeroed_table(X, self.data.columns.ignored)
        else:  # an estimator couldn't read the source's own object
            X = self.data.values
        return RawData(X, self._target_for_models(), self._metadata())

    @cached_property
    def unfitted_result(self) -> Result:
        """A result that knows the columns and nothing else, which is enough to cut a table down to some of them."""
        return Result.of_columns(self.data.columns)

    @property
    def names(self) -> np.ndarray:
        """The name of each column."""
        return self.unfitted_result.column_names

    @property
    def notes(self) -> list[str]:
        """Sentences on what was inferred from the rows, as in a selector's ``notes_``."""
        return [*self.data.columns.notes, *self.training.target_kind.notes]

    @property
    def is_candidate(self) -> np.ndarray:
        """A mask of the columns, without those that are ignored, number the rows or name the subjects."""
        return ~np.isin(np.arange(self.data.values.shape[1]), self.data.columns.set_aside)

    @property
    def rows_with_target(self) -> np.ndarray:
        """The positions of the rows that have a target."""
        return np.flatnonzero(self.training.target_kind.has_target(self.data))

    def scored_targets(self, all_rows: RawData) -> RawData:
        """Return the targets and metadata of those among ``all_rows`` that take part in folds. It has no column."""
        positions = self.training.dependence.with_copies(self.training.rows)
        return all_rows.with_table(np.zeros((len(self.data), 0))).take(positions)

    def folds(self, cv: Any, for_splitter: Mapping[str, Any] | None = None) -> list[Fold]:
        """Return the folds that ``cv`` stands for. A splitter also gets the metadata ``for_splitter``."""
        has_users_table = not is_stream(self.raw.X) and not isinstance(self.raw.X, Dataset)
        X = self.for_models.X if has_users_table else self.data.values
        y = self._target_for_models()
        return make_outer_folds(self.training, cv, self.settings.seed, self.data, X, y, for_splitter or {})

    def set_task_of_all_rows(self, ranker: GradientFeatureSelector) -> None:
        """Give the ranker the task that all rows settled, since a fold's rows might suggest another."""
        if needs_target(ranker.task):
            ranker.task = self.training.target_kind.refit_task

    def _metadata(self) -> dict[str, Any]:
        """Return the weights that the user gave, and the subjects and times, whether given or found."""
        metadata = {
            "sample_weight": None if self.raw.sample_weight is None else self.data.weights,
            "groups": False if self.raw.groups is False else self.data.groups,
            "timestamps": False if self.raw.timestamps is False else self.data.times,
        }
        return {name: value for name, value in metadata.items() if value is not None}

    def _target_for_models(self) -> np.ndarray:
        """Return the settled target. A row without one borrows another's, so that splitters can read the array."""
        if target_type(self.raw.y) == RECORDS:  # scikit-survival's array, which its models take as it is
            return self.raw.y
        kind = self.training.target_kind
        target = kind.records(self.data) if isinstance(kind, Survival) else kind.cleaned(self.data)
        has_target = kind.has_target(self.data)
        if not has_target.all():
            first_with_target = np.argmax(has_target)
            target = target[np.where(has_target, np.arange(len(target)), first_with_target)]
        was_one_column = getattr(self.raw.y, "ndim", 1) == 2 and target.ndim == 1 and not target.dtype.names
        if was_one_column:  # the model gets the shape that the user gave
            return target[:, None]
        return target


def refuse_stream(X: Any, subject: str) -> None:
    """Raise ValueError if ``X`` is a stream. The ``subject`` of the message is what needs the rows in memory."""
    if is_stream(X):
        raise ValueError(
            f"{subject} needs X as a table in memory, and can't stream it. Pass a frame of its rows, or of a sample "
            "of them. GradientFeatureSelector itself takes X as it is."
        )


def set_task_of_model(ranker: GradientFeatureSelector, raw: RawData, estimator: Any, scoring: Any = None) -> None:
    """Replace the ranker's ``task="auto"`` with the task of the user's estimator, or without one, of the metric.

    A classifier shows that whole numbers are classes, which the ranker could only guess.
    """
    if ranker.task != "auto" or target_type(raw.y) == RECORDS:
        return
    frame = as_frame(raw.X)
    n_named_targets = 0 if frame is None else len(names_in(raw.y, frame.columns, len(frame)))
    if n_named_targets:
        is_single_target = n_named_targets == 1
    else:
        shape = raw.y.shape if hasattr(raw.y, "shape") else np.asarray(raw.y, dtype=object).shape
        is_single_target = shape[1:] in ((), (1,))

    task = _task_of_metric(scoring) if estimator is None else _task_of_model(estimator)
    suits_target = {
        NumericTarget.task: True,
        Classes.task: is_single_target,
        Survival.task: n_named_targets == 2,  # a time and an event
    }
    if task is not None and suits_target[task]:
        ranker.task = task


def _task_of_model(estimator: Any) -> str:
    """Return the estimator's task. One that neither classifies nor regresses may be a survival model."""
    if is_regressor(estimator):
        return NumericTarget.task
    if is_classifier(estimator):
        return Classes.task
    return Survival.task


def _task_of_metric(scoring: Any) -> str | None:
    """Return the task of one of scikit-learn's metrics, or ``None`` for any other."""
    scorer = get_scorer(scoring) if isinstance(scoring, str) else scoring
    module = getattr(getattr(scorer, "_score_func", None), "__module__", None)
    return _TASKS_OF_METRICS.get(module)


def clone_for_fold(estimator: Any) -> Any:
    """Return a clone in which none of our selectors has a checkpoint. Such a file serves only one set of rows."""
    estimator = clone(estimator)
    for member in walk(estimator):
        if isinstance(member, GradientFeatureSelector):
            member.checkpoint = None
    return estimator


def indexable_table(X: Any, without: tuple[str, ...] = ()) -> Any:
    """Return the table in a form whose rows can be indexed. A frame loses the columns named in ``without``."""
    frame = as_frame(X)
    if frame is not None:
        return frame.drop(*without).to_native() if without else X
    if sparse.issparse(X):
        return X.tocsr()
    return indexable(X)[0]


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

    An error names the item by ``noun`` and number. With a ``progress`` label, a long loop shows a bar. Warnings come at
    the end, but for those of the ``quiet`` kinds. ``should_stop`` sees the results so far after each item, and may end
    the loop.
    """
    tasks = (
        delayed(_run_one)(job, item, f"{noun} {number} of {len(items)}", get_config(), os.getpid())
        for number, item in enumerate(items, start=1)
    )
    results: list[T] = []
    with _holding_warnings() as held:
        outcomes: Iterable[tuple[T, list[HeldWarning]]] = _parallel(n_jobs)(tasks)
        if progress is not None:
            outcomes = progress_bar(
                outcomes, progress, len(items), unit=noun.lower(), delay=_PATIENCE_SECONDS, leave=False
            )
        for result, from_worker in outcomes:
            results.append(result)
            held += from_worker
            if should_stop is not None and should_stop(results):
                break
    for category, text in distinct_warnings(held):
        if not issubclass(category, quiet):
            warnings.warn(text, category, stacklevel=3)
    return results


def with_warnings_held(job: Callable[..., T], *arguments: Any) -> tuple[T, list[HeldWarning]]:
    """Hold back the job's warnings, and return them with its result."""
    with _holding_warnings() as held:
        return job(*arguments), held


def distinct_warnings(held: Sequence[HeldWarning]) -> list[HeldWarning]:
    """Return the first of each warning, and only one of each kind in ``TABLE_WARNINGS``."""
    firsts: dict[Any, HeldWarning] = {}
    for category, text in held:
        key = category if category in TABLE_WARNINGS else (category, text)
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
    job: Callable[[Any], T], item: Any, label: str, config: dict[str, Any], caller_pid: int
) -> tuple[T, list[HeldWarning]]:
    """Run the job under the caller's scikit-learn configuration. In another process, also return its warnings."""
    try:
        with config_context(**config):
            if os.getpid() == caller_pid:
                return job(item), []
            return with_warnings_held(job, item)
    except Exception as error:
        if error.args and isinstance(error.args[0], str):  # the error keeps its type and its traceback
            error.args = (f"{label}: {error.args[0]}", *error.args[1:])
        raise


@contextmanager
def _holding_warnings() -> Iterator[list[HeldWarning]]:
    """Collect the warnings of all threads, instead of showing them.

    Python's handling of warnings is shared by all threads, and two that swap it at once leave it broken. So only the
    main thread swaps it, and elsewhere nothing is held back.
    """
    held: list[HeldWarning] = []
    if threading.current_thread() is not threading.main_thread():
        yield held
        return
    show = warnings.showwarning
    is_collecting = True

    def collect(message: Warning | str, category: type[Warning], *location: Any, **options: Any) -> None:
        if is_collecting:
            held.append((category, str(message)))
        else:  # a thread that outlived a failed loop has put this function back
            show(message, category, *location, **options)

    with warnings.catch_warnings():
        warnings.simplefilter("always", GradSelectWarning)
        warnings.showwarning = collect
        try:
            yield held
        finally:
            is_collecting = False
