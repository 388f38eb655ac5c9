"""How the selector and its rivals choose columns in one fold of ``evaluate``.

``EvaluationSetup`` fits any library's selector on some of the rows. ``Choice`` then reads it: the columns that it kept,
and its order for other counts and budgets.

A *rival* is another way to choose columns. Whatever the user gave becomes a function from a fold's ``RivalContext`` to
a mask of columns. It is held to the selection's count, or with prices to its cost, and it must choose on the fold's
training rows alone.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import Pipeline

from gradselect._dataset.dataset import as_column_list, find_columns
from gradselect._dataset.dependence import Fold
from gradselect._dataset.frames import as_frame
from gradselect._dataset.validation import RawData
from gradselect._evaluation.models import FoldScorer, ScoredModel
from gradselect._gates.preparation import encode
from gradselect._gates.settings import FitContext
from gradselect._gates.trainer import Trainer
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.training_rows import build_training_rows
from gradselect._regression.costs import cost_of, fill_budget
from gradselect._regression.prescreening import prescreen
from gradselect._selectors.cross_validation import CVSetup, clone_for_fold, refuse_stream, set_task_of_model
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.fitting import roles_of
from gradselect._selectors.result import Result
from gradselect._selectors.routing import fit_on, last_step, refuse_private
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.transform import inner_selector
from gradselect._utils.processes import SINGLE_PROCESS

# The names of the summary's first two rows.
SELECTED = "selected"
ALL = "all"
# The name of its third row, if the selector reviews a set that is in use.
CURRENT = "current"
# Permuting takes a prediction for each column, so only this many take part: those that test best alone.
_MAX_PERMUTED = 300
# What selectors call the number of columns to keep.
_COUNT_ARGUMENTS = ("k", "n_features_to_select", "max_features", "n_features")


@dataclass(frozen=True)
class EvaluationSetup(CVSetup):
    """What ``evaluate`` adds to a cross-validation: the selector, the model, and the columns' roles."""

    selector: Any  # not fitted
    estimator: Any  # or None, for the default trees
    roles: Roles

    @classmethod
    def of(
        cls, selector: Any, estimator: Any, raw: RawData, random_state: Any = None, scoring: Any = None
    ) -> "EvaluationSetup":
        """Copy the selector, and read the rows as it would."""
        if not is_selector(selector):
            raise TypeError(f"evaluate takes a scikit-learn selector first, not a {type(selector).__name__}.")
        refuse_private("evaluate", selector, estimator)
        if estimator is not None or not takes_dataset(selector):
            refuse_stream(raw.X, "Your own estimator, selector or rival")
        selector = clone(selector)
        ranker = _ranker_of(selector, random_state)
        if isinstance(selector, Pipeline):
            ranker.ignore = _ignored_by_pipeline(selector, raw.X)
        set_task_of_model(ranker, raw, estimator, scoring)
        changes = {} if random_state is None else {"random_state": random_state}
        setup = CVSetup.read(raw, ranker, **changes)
        setup.warn_of_sample("The evaluation")
        setup.set_task_of_all_rows(ranker)
        shared = {part.name: getattr(setup, part.name) for part in fields(CVSetup)}
        roles = roles_of(setup.data.columns, ranker.get_params(deep=False))
        return cls(**shared, selector=selector, estimator=estimator, roles=roles)

    def cost(self, support: np.ndarray) -> float:
        """Return what these columns cost, or NaN without prices."""
        if self.roles.prices is None:
            return np.nan
        return cost_of(support, self.roles.prices, self.roles.gates)

    def fitted_clone(self, selector: Any, positions: np.ndarray | None = None) -> Any:
        """Return a clone of any selector, fitted on these rows, or on all."""
        selector = clone_for_fold(selector)
        if takes_dataset(selector):
            return selector.fit(self.data if positions is None else self.data.take(positions))
        fit_on(selector, self.for_models.take(self.rows_with_target if positions is None else positions))
        return selector


@dataclass(frozen=True)
class Choice:
    """The columns that a fitted selector kept, and its order of all columns."""

    support: np.ndarray
    importances: np.ndarray | None  # for each column, higher is better; None if the selector tells only what it kept
    result: Result | None = None  # of one of our selectors, which can select within a budget itself
    current: np.ndarray | None = None  # the mask of the columns in use, if the selector reviewed such a set
    n_absent: int = 0  # the number of columns in use that have left the table

    @classmethod
    def of(cls, fitted: Any, setup: EvaluationSetup) -> "Choice":
        """Read the choice of any fitted selector, or of a pipeline that ends in one."""
        if isinstance(fitted, Pipeline):
            return cls._of_pipeline(fitted, setup)
        support = fitted.get_support()
        ranker = inner_selector(fitted)
        importances = _importances(ranker)
        if importances is None or importances.shape != support.shape:
            return cls(support, None)
        # The kept columns come first, whatever their importances. Of equal ones, the earlier is the better.
        positions = np.arange(len(importances))
        worst_first = np.lexsort([-positions, np.nan_to_num(importances, nan=-np.inf), support])  # the last key leads
        places_from_worst = worst_first.argsort() + 1.0
        result = Result.of(ranker) if isinstance(ranker, GradientFeatureSelector) else None
        if result is None or result.review is None:
            return cls(support, places_from_worst, result)
        return cls(support, places_from_worst, result, result.review["is_current"], len(result.review["absent"]))

    @classmethod
    def _of_pipeline(cls, fitted: Pipeline, setup: EvaluationSetup) -> "Choice":
        """Trace a pipeline's choice back to the table. Earlier steps may change or drop columns, but no name."""
        inner = cls.of(fitted[-1], setup)
        column_of = {name: column for column, name in enumerate(setup.names)}
        names = fitted[:-1].get_feature_names_out(setup.names) if len(fitted) > 1 else setup.names
        traced = []
        for name in names:
            without_prefix = name.partition("__")[2]  # a ColumnTransformer puts its part's name in front
            column = column_of.get(name, column_of.get(without_prefix))
            if column is None:
                raise ValueError(f"The pipeline selects among columns that it made, such as {name!r}, not those of X.")
            traced.append(column)
        columns = np.array(traced)

        support = np.isin(np.arange(len(column_of)), columns[inner.support])
        if inner.importances is None:
            return cls(support, None)
        importances = np.zeros(len(column_of))
        np.maximum.at(importances, columns, inner.importances)
        current = None if inner.current is None else np.isin(np.arange(len(column_of)), columns[inner.current])
        return cls(support, importances, current=current, n_absent=inner.n_absent)

    def within(self, roles: Roles, count: int, budget: float = np.inf) -> np.ndarray:
        """Return the mask that this order keeps at another count and budget. Without an order, return ``support``."""
        if self.importances is None:
            return self.support
        result = self.result
        # Only the first columns of the order respect max_correlation.
        n_allowed = len(self.support) if result is None else result.n_allowed
        count = min(count, n_allowed)
        has_budget = roles.prices is not None and budget != np.inf
        if has_budget and result is not None and result.cost_model is not None:
            cost_model = replace(result.cost_model, n_useful=min(result.cost_model.n_useful, n_allowed))
            return cost_model.select_within_budget(result.ranks, np.isin(roles.gates, roles.kept), budget, count, False)
        return _best_within(self.importances, roles, count, budget)


def _best_within(importances: np.ndarray, roles: Roles, count: int, budget: float = np.inf) -> np.ndarray:
    """Return the mask of the columns in ``keep``, and of the best others that the count and the budget allow.

    A feature group is as important as its most important column.
    """
    by_gate = np.full(len(importances), -np.inf)
    np.fmax.at(by_gate, roles.gates, importances)
    ranks = np.argsort(-by_gate, kind="stable").argsort()[roles.gates]
    prices = np.zeros(len(importances)) if roles.prices is None else roles.prices
    is_forced = np.isin(roles.gates, roles.kept)
    is_eligible = ~np.isin(np.arange(len(ranks)), roles.ignored)
    return fill_budget(is_forced, ranks, is_eligible, prices, budget, count)


def takes_dataset(selector: Any) -> bool:
    """Tell whether the selector takes rows that are already read."""
    return isinstance(selector, GradientFeatureSelector | GradientFeatureSelectorFDR)


def is_selector(estimator: Any) -> bool:
    """Tell whether the estimator is a feature selector, or a pipeline that ends in one."""
    return hasattr(last_step(estimator), "get_support")


def _ignored_by_pipeline(pipeline: Pipeline, X: Any) -> list[Any] | None:
    """Return the columns of ``X`` in the ``ignore`` of a pipeline's last step, as far as they can be traced back."""
    selector = last_step(pipeline)
    ranker = getattr(selector, "selector", selector)
    if not isinstance(ranker, GradientFeatureSelector) or ranker.ignore is None:
        return None
    ignored = as_column_list(ranker.ignore)
    if all(isinstance(step, OneToOneFeatureMixin) for _, step in pipeline.steps[:-1]):  # The columns keep their places.
        return ignored
    frame = as_frame(X)
    return None if frame is None else [name for name in ignored if isinstance(name, str) and name in frame.columns]


def _ranker_of(selector: Any, random_state: Any) -> GradientFeatureSelector:
    """Return the ``GradientFeatureSelector`` that our copy is or holds, set up for refits; or else a default one.

    It knows the task, the prices and the columns' roles.
    """
    if isinstance(selector, GradientFeatureSelectorFDR) and selector.selector is None:
        selector.selector = GradientFeatureSelector()
    ranker = getattr(selector, "selector", selector)
    if not isinstance(ranker, GradientFeatureSelector):
        ranker = GradientFeatureSelector()
    if ranker.distributed:
        raise ValueError(
            "evaluate refits in one process and reports exact scores, so it can't be private or distributed."
        )
    ranker.set_params(verbose=0, num_workers=0)
    # Its own seed comes first, then that of a wrapper around it, and then that of evaluate.
    if ranker.random_state is None:
        ranker.random_state = getattr(selector, "random_state", None)
    if ranker.random_state is None:
        ranker.random_state = random_state
    return ranker


def _importances(selector: Any) -> np.ndarray | None:
    """Return each column's importance, from the attributes that scikit-learn's selectors have, or ``None``."""
    if hasattr(selector, "ranking_"):
        return -np.asarray(selector.ranking_, dtype=np.float64)
    model: Any = getattr(selector, "estimator_", None)
    for owner, name in ((selector, "scores_"), (selector, "variances_"), (model, "feature_importances_")):
        importances = getattr(owner, name, None)
        if importances is not None:
            return np.asarray(importances, dtype=np.float64)
    if hasattr(model, "coef_"):
        return np.abs(np.atleast_2d(model.coef_)).sum(axis=0)
    return None


@dataclass(frozen=True)
class RivalContext:
    """What a rival is given in one fold: the rows, the selection to match, and the model on all columns."""

    setup: EvaluationSetup
    scorer: FoldScorer
    fold: Fold
    selected: np.ndarray  # the mask of the columns that the selector kept in this fold
    all_columns: np.ndarray  # the mask of the columns that count as all
    with_all_columns: ScoredModel

    @property
    def limits(self) -> tuple[int, float]:
        """The count and the budget to which a rival is held."""
        if self.setup.roles.prices is None:
            return int(self.selected.sum()), np.inf
        return len(self.selected), self.setup.cost(self.selected)

    def best_for_the_price(self, importances: np.ndarray) -> np.ndarray:
        """Return the mask of the columns with the most importance for their price, within the limits."""
        roles = self.setup.roles
        support = _best_within(importances / roles.positive_prices, roles, *self.limits)
        # An identifier comes last, but a budget may have room for it. A model could then leak through it.
        return support & (self.setup.is_candidate | self.selected)

    @property
    def training_rows(self) -> np.ndarray:
        """The positions of the only rows that a rival may choose by."""
        train_rows, _ = self.fold
        return train_rows

    @cached_property
    def z_squared(self) -> np.ndarray:
        """Each column's squared z-score on its own, on the training rows."""
        return univariate_z_squared(self.setup, self.training_rows)


Rival = Callable[[RivalContext], np.ndarray]


def rivals_by_name(rivals: Any, selector: Any) -> dict[str, Any]:
    """Check the user's rivals, and return them by name. Each is a selector, a list of columns, or a default one."""
    if rivals is None:
        return {"single-column test": _by_single_columns, "model's importances": _by_importances}
    if isinstance(rivals, Mapping):
        named = {str(name): rival for name, rival in rivals.items()}
    else:
        named = _named_by_kind(rivals)
    taken = [SELECTED, ALL]
    ranker = getattr(last_step(selector), "selector", last_step(selector))
    if getattr(ranker, "current", None) is not None:
        taken.append(CURRENT)
    for name, rival in named.items():
        if name in taken:
            raise ValueError(f"A rival can't be named {name!r}, since the summary has such a row already.")
        if not is_selector(rival) and (hasattr(rival, "fit") or not isinstance(rival, Iterable)):
            raise TypeError(f"A rival must be a selector or a list of columns, not a {type(rival).__name__}.")
    refuse_private("evaluate", *named.values())
    return named


def _named_by_kind(rivals: Any) -> dict[str, Any]:
    """Name a single rival, or each of a list, by its class. The second of a class is numbered."""
    listed = [rivals] if is_selector(rivals) or isinstance(rivals, str) else list(rivals)
    if listed and all(isinstance(one, str | Integral) for one in listed):  # the columns of one fixed list
        listed = [listed]
    named: dict[str, Any] = {}
    for rival in listed:
        kind = type(last_step(rival)).__name__ if is_selector(rival) else "fixed list"
        name = kind
        number = 1
        while name in named:
            number += 1
            name = f"{kind} {number}"
        named[name] = rival
    return named


def as_rival(given: Any, name: str, setup: EvaluationSetup) -> Rival:
    """Return the function that makes this rival's choice in a fold."""
    if is_selector(given):
        return partial(_by_selector, given)
    if callable(given):  # one of the default rivals
        return given
    support = np.zeros(len(setup.names), dtype=bool)
    if np.asarray(given).dtype == bool and len(given) == len(support):
        support[np.asarray(given)] = True
    else:
        support[find_columns(setup.data.columns, given, f"The rival {name!r}")] = True
    ignored = np.intersect1d(np.flatnonzero(support), setup.roles.ignored)
    if len(ignored):
        label = setup.data.columns.label(int(ignored[0]))
        raise ValueError(f"The rival {name!r} names {label}, which the selector ignores. Take it out of one of them.")
    return partial(_fixed_columns, support)


def univariate_z_squared(setup: EvaluationSetup, rows: np.ndarray) -> np.ndarray:
    """Return each column's squared z-score on these rows: that of its slope and square, or of its best level."""
    data = setup.data.take(rows)
    training = build_training_rows(data, setup.training.target_kind.refit_task, None, SINGLE_PROCESS, placeholders=[])
    encoded = encode(training, data.columns, setup.settings)
    scores = prescreen(encoded, FitContext(setup.roles, setup.settings, Trainer())).scores
    z_squared = np.zeros(data.values.shape[1])
    np.maximum.at(z_squared, encoded.encoder.input_columns, scores.z_squared)
    return z_squared


def is_among_best(importances: np.ndarray, count: int) -> np.ndarray:
    """Return the mask of the ``count`` most important columns. Of equal ones, the earlier is the better."""
    ranks = np.argsort(-importances, kind="stable").argsort()
    return ranks < count


def _fixed_columns(support: np.ndarray, context: RivalContext) -> np.ndarray:
    """Choose the user's fixed list, whatever the fold."""
    return support


def _by_single_columns(context: RivalContext) -> np.ndarray:
    """Choose by a test of each column on its own."""
    return context.best_for_the_price(context.z_squared)


def _by_importances(context: RivalContext) -> np.ndarray:
    """Choose by the model's own importances, or if it has none, by permutation."""
    scored = context.with_all_columns
    support = context.all_columns
    importances = context.scorer.own_importances(scored)
    if importances is None:
        n_permuted = max(_MAX_PERMUTED, 2 * context.selected.sum())
        if support.sum() > n_permuted:
            support = is_among_best(context.z_squared, n_permuted)
            scored = context.scorer.score_columns(context.fold, support)
        importances = context.scorer.permuted_importances(scored)
    column_importances = np.full(len(support), -np.inf)
    column_importances[support] = importances
    return context.best_for_the_price(column_importances)


def _by_selector(selector: Any, context: RivalContext) -> np.ndarray:
    """Choose by the user's selector. One that neither takes a count nor gives scores keeps what it likes."""
    count = int(context.selected.sum())
    if count in (0, len(context.selected)):  # none or all, which leaves nothing to choose
        return context.selected
    selector = clone(selector)
    step = last_step(selector)
    step.set_params(**{name: count for name in _COUNT_ARGUMENTS if name in step.get_params(deep=False)})
    if isinstance(step, SelectFromModel):  # its threshold could keep fewer than the count
        step.set_params(threshold=-np.inf)
    setup = context.setup
    choice = Choice.of(setup.fitted_clone(selector, context.training_rows), setup)
    return choice.within(setup.roles, *context.limits)
