"""The rivals of ``evaluate``: other ways to choose columns, which the selection is compared with.

Whatever the user gave becomes a ``Rival``, a function from one fold's ``RivalContext`` to a mask of columns. It is held
to the selection's count, or with prices to its cost. A rival must choose on the fold's training rows alone.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel

from gradselect._dataset.dependence import Fold
from gradselect._evaluation.fold_scorer import FoldScorer, ScoredModel
from gradselect._evaluation.setup import Choice, EvaluationSetup, best_within, is_selector
from gradselect._gates.preparation import encode
from gradselect._gates.settings import FitContext
from gradselect._gates.trainer import Trainer
from gradselect._preprocessing.roles import find_columns
from gradselect._preprocessing.training_rows import build_training_rows
from gradselect._regression.prescreening import prescreen
from gradselect._selectors.routing import last_step, refuse_private
from gradselect._utils.processes import SINGLE_PROCESS

# The names of the summary's first two rows.
SELECTED = "selected"
ALL = "all"
# Permuting takes a prediction for each column, so only this many take part: those that test best alone.
_MAX_PERMUTED = 300
# What selectors call the number of columns to keep.
_COUNT_ARGUMENTS = ("k", "n_features_to_select", "max_features", "n_features")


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
        return best_within(importances / self.setup.roles.positive_prices, self.setup.roles, *self.limits)

    @property
    def training_rows(self) -> np.ndarray:
        """The positions of the only rows that a rival may choose by."""
        return self.fold[0]

    @cached_property
    def z_squared(self) -> np.ndarray:
        """Each column's squared z-score on its own, on the training rows."""
        return univariate_z_squared(self.setup, self.training_rows)


Rival = Callable[[RivalContext], np.ndarray]


def named_rivals(rivals: Any) -> dict[str, Any]:
    """Check the user's rivals, and return them by name. Each is a selector, a list of columns, or a default one."""
    if rivals is None:
        return {"single-column test": _by_single_columns, "model's importances": _by_importances}
    if isinstance(rivals, Mapping):
        named = {str(name): rival for name, rival in rivals.items()}
    else:
        named = _named_by_kind(rivals)
    for name, rival in named.items():
        if name in (SELECTED, ALL):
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
    if callable(given):
        return given
    support = np.zeros(len(setup.names), dtype=bool)
    if np.asarray(given).dtype == bool and len(given) == len(support):
        support[np.asarray(given)] = True
    else:
        support[find_columns(setup.data.columns, given, f"The rival {name!r}")] = True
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
            scored = context.scorer.scored(context.fold, support)
        importances = context.scorer.permuted_importances(scored)
    column_importances = np.full(len(support), -np.inf)
    column_importances[support] = importances
    return context.best_for_the_price(column_importances)


def _by_selector(selector: Any, context: RivalContext) -> np.ndarray:
    """Choose by the user's selector. One that neither takes a count nor gives scores keeps what it likes."""
    count = int(context.selected.sum())
    if count in (0, len(context.selected)):
        return context.selected
    selector = clone(selector)
    step = last_step(selector)
    step.set_params(**{name: count for name in _COUNT_ARGUMENTS if name in step.get_params(deep=False)})
    if isinstance(step, SelectFromModel):
        step.set_params(threshold=-np.inf)
    setup = context.setup
    choice = Choice.of(setup.fitted(selector, context.training_rows), setup)
    return choice.within(setup.roles, *context.limits)
