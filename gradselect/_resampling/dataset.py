"""The user's rows, read once for all folds, with their target and their dependence settled as in a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import get_scorer
from sklearn.utils import indexable

from gradselect._batching.folds import make_outer_folds
from gradselect._dependence.dependence import Fold
from gradselect._estimator.fitting import Fitting
from gradselect._estimator.result import Result
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._input.frames import as_frame
from gradselect._input.intake import Intake, is_stream
from gradselect._input.per_row import RECORDS, names_in, target_type
from gradselect._input.rows import Rows
from gradselect._ranking.settings import Settings
from gradselect._resampling.parts import Part
from gradselect._table.build import build_table
from gradselect._table.table import Table
from gradselect._targets.classes import Classes
from gradselect._targets.guess import needs_target
from gradselect._targets.quantities import Quantities
from gradselect._targets.survival import Survival
from gradselect._utils.peers import ALONE
from gradselect._utils.torch_state import usual_defaults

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
