"""The other ways to choose columns, each held to the selection's count, or with prices to its cost."""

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
from gradselect._gates.context import FitContext
from gradselect._gates.preparation import encode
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
class Match:
    """One fold, as a rival meets it."""

    setup: EvaluationSetup
    scorer: FoldScorer
    fold: Fold
    selected: np.ndarray
    everything: np.ndarray  # the mask of the columns that count as all
    with_everything: ScoredModel

    @property
    def limits(self) -> tuple[int, float]:
        """The count and the budget to which a rival is held."""
        if self.setup.roles.prices is None:
            return int(self.selected.sum()), np.inf
        return len(self.selected), self.setup.cost(self.selected)

    def best_for_the_price(self, merits: np.ndarray) -> np.ndarray:
        return best_within(merits / self.setup.roles.positive_prices, self.setup.roles, *self.limits)

    @cached_property
    def z_squared(self) -> np.ndarray:
        return univariate_z_squared(self.setup, self.fold[0])


Rival = Callable[[Match], np.ndarray]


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
        names = (kind, *(f"{kind} {number}" for number in range(2, len(listed) + 1)))
        named[next(name for name in names if name not in named)] = rival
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
    return partial(_as_it_is, support)


def univariate_z_squared(setup: EvaluationSetup, rows: np.ndarray) -> np.ndarray:
    """Return each column's squared z-score on these rows: that of its slope and square, or of its best level."""
    data = setup.data.take(rows)
    training = build_training_rows(data, setup.training.target_kind.refit_task, None, SINGLE_PROCESS, placeholders=[])
    encoded = encode(training, data.columns, setup.settings)
    scores = prescreen(encoded, FitContext(setup.roles, setup.settings, Trainer())).scores
    z_squared = np.zeros(data.values.shape[1])
    np.maximum.at(z_squared, encoded.encoder.input_columns, scores.z_squared)
    return z_squared


def _as_it_is(support: np.ndarray, match: Match) -> np.ndarray:
    return support


def _by_single_columns(match: Match) -> np.ndarray:
    return match.best_for_the_price(match.z_squared)


def _by_importances(match: Match) -> np.ndarray:
    """Choose by the model's own importances, or if it has none, by permutation."""
    scored = match.with_everything
    support = match.everything
    importances = match.scorer.own_importances(scored)
    if importances is None:
        most = max(_MAX_PERMUTED, 2 * match.selected.sum())
        if support.sum() > most:
            support = np.argsort(-match.z_squared, kind="stable").argsort() < most
            scored = match.scorer.scored(match.fold, support)
        importances = match.scorer.permuted_importances(scored)
    merits = np.full(len(support), -np.inf)
    merits[support] = importances
    return match.best_for_the_price(merits)


def _by_selector(selector: Any, match: Match) -> np.ndarray:
    """Choose by the user's selector. One that neither takes a count nor gives scores keeps what it likes."""
    count = int(match.selected.sum())
    if count in (0, len(match.selected)):
        return match.selected
    selector = clone(selector)
    step = last_step(selector)
    step.set_params(**{name: count for name in _COUNT_ARGUMENTS if name in step.get_params(deep=False)})
    if isinstance(step, SelectFromModel):
        step.set_params(threshold=-np.inf)
    setup = match.setup
    return Choice.of(setup.fitted(selector, match.fold[0]), setup).within(setup.roles, *match.limits)
