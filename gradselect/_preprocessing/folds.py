"""The one maker of folds: for the automatic count, the CV selector, ``evaluate``, ``stability`` and trials.

Whoever asks, a row is never tested on a model that was trained on its copy, and a row without a target or a weight
takes no part. A number of folds is shuffled and stratified, and keeps subjects whole.

Rows are numbered in two ways here. The *source* has all the user's rows. The *table* is the ``TrainingRows``, which
lack the rows that take no part, and have one row for each set of copies.
"""

from collections.abc import Mapping
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Fold
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.processes import Processes

# What cv=None stands for, as in scikit-learn.
_DEFAULT_N_FOLDS = 5
# The original of a row that isn't in the table.
_LEFT_OUT = -1
# Sorting by this many columns puts rows in an order that doesn't depend on the one they came in.
_SORTING_COLUMNS = 8


def make_folds(training: TrainingRows, cv: Any, seed: int, data: Dataset, processes: Processes) -> list[Fold]:
    """Return the folds of the automatic count, as training and test positions in the table.

    They are shuffled even if the rows have times, since trends are tested after the count is chosen.
    """
    if isinstance(cv, Integral):
        folds = training.dependence.stratified_folds(training.strata, int(cv), seed)
    else:
        splits = _from_splitter(training, cv, seed, data, data.values, data.target, {})
        folds = [(_in_table(training, train), _in_table(training, test)) for train, test in splits]
    if len(set(processes.gather(len(folds)))) > 1:
        raise ValueError("cv gives the processes different numbers of folds.")
    usable_folds = []
    for train, test in folds:
        n_train, n_test = processes.sum([len(train), len(test)])
        if n_train and n_test:
            usable_folds.append((train, test))
    if not usable_folds:
        raise ValueError(
            "cv needs rows to hold out, but no fold has both training and test rows. "
            "Check that groups has at least two values, or leave cv out."
        )
    return usable_folds


def make_outer_folds(
    training: TrainingRows, cv: Any, seed: int, data: Dataset, X: Any, y: Any, metadata: Mapping[str, Any]
) -> list[Fold]:
    """Return the folds in which a model is scored, as training and test positions among the user's rows.

    If the rows have times, a number of folds tests on later rows than it trains on. Only a splitter reads ``X``, ``y``
    and the ``metadata``, which the user has routed to it.
    """
    if cv is None:
        cv = _DEFAULT_N_FOLDS
    if isinstance(cv, Integral):
        in_table = _folds_by_count(training, int(cv), seed)
        folds = [(_in_source(training, train), _in_source(training, test)) for train, test in in_table]
    else:
        folds = _from_splitter(training, cv, seed, data, X, y, metadata)
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise ValueError("No fold has both training and test rows. Check cv, and that groups or timestamps vary.")
    return folds


def make_halves(training: TrainingRows, n_halves: int, seed: int) -> list[np.ndarray]:
    """Return random halves, as positions among the user's rows. Each second one is the complement of the one before."""
    halves = []
    for pair in range((n_halves + 1) // 2):
        halves += [_in_source(training, half) for half in training.dependence.halves(training.strata, seed + pair)]
    if not all(len(half) for half in halves):
        raise ValueError("stability needs at least two groups or times, to leave some out.")
    return halves[:n_halves]


def _folds_by_count(training: TrainingRows, n_folds: int, seed: int) -> list[Fold]:
    """Return so many folds, as positions in the table."""
    if n_folds < 2:
        raise ValueError(f"cv must be at least 2 folds, a splitter or a list of splits, but is {n_folds!r}.")
    if training.dependence.times is not None:
        return training.dependence.forward_folds(n_folds)
    return training.dependence.stratified_folds(training.strata, n_folds, seed)


def _from_splitter(
    training: TrainingRows, cv: Any, seed: int, data: Dataset, X: Any, y: Any, metadata: Mapping[str, Any]
) -> list[Fold]:
    """Return the user's own splits, less the rows that aren't in the table and those that would leak."""
    splitter = check_cv(cv)
    if getattr(splitter, "random_state", seed) is None:  # it would draw other folds each time, from NumPy's own state
        splitter = copy(splitter)
        splitter.random_state = seed
    ignores_groups = _ignores_groups(splitter)
    groups = None if ignores_groups else data.groups
    is_in_table = _originals(training) != _LEFT_OUT
    all_rows = np.arange(len(data))
    folds = []
    for split in splitter.split(X, y, **{"groups": groups, **metadata}):
        train, test = (all_rows[side] for side in split)
        folds.append((train[is_in_table[train]], test[is_in_table[test]]))

    # Splits by time, and those that the user spelled out, may mean to test on subjects that are known.
    is_spelled_out = not hasattr(cv, "split")
    is_deliberate = is_spelled_out or isinstance(splitter, PredefinedSplit | TimeSeriesSplit)
    if training.dependence.has_subjects and ignores_groups and not is_deliberate:
        return _separated(folds, _first_of_subjects(training), training, data.weights, seed)
    if training.dependence.originals is not None:
        return _separated(folds, _originals(training), training, data.weights, seed)
    return folds


def _ignores_groups(splitter: Any) -> bool:
    """Tell whether it is one of scikit-learn's splitters that have no use for groups, and warn if they get any."""
    is_from_sklearn = type(splitter).__module__.startswith("sklearn.")
    return is_from_sklearn and not get_routing_for_object(splitter).consumes("split", ["groups"])


def _separated(
    folds: list[Fold], units: np.ndarray, training: TrainingRows, weights: np.ndarray, seed: int
) -> list[Fold]:
    """Where a unit's rows lie on both sides of a fold, keep only those on one side.

    A unit is a set of copies or a subject, and ``units`` gives each row the number of the first row of its unit. The
    side is drawn in proportion to its share of the unit's weight: always dropping the training rows would leave none,
    in a table that was stacked five times. The draws are the same whether rows are repeated or weighted.
    """
    leading_columns = training.read_columns(np.arange(min(training.source.shape[1], _SORTING_COLUMNS)))
    draws = np.zeros(len(units))
    draws[training.rows[np.lexsort(leading_columns.T)]] = np.random.default_rng(seed).random(len(training))
    separated = []
    for train, test in folds:
        in_train = np.bincount(units[train], weights[train], len(units))
        in_test = np.bincount(units[test], weights[test], len(units))
        test_share = np.divide(in_test, in_train + in_test, out=np.zeros(len(units)), where=in_test > 0)
        is_tested = draws < test_share
        separated.append((train[~is_tested[units[train]]], test[is_tested[units[test]]]))
        draws = (draws - test_share) % 1  # so that folds which test every row once still test every unit once
    return separated


def _first_of_subjects(training: TrainingRows) -> np.ndarray:
    """Return, for each of the user's rows that takes part, the first row of its subject."""
    _, firsts, subjects = np.unique(training.dependence.keys, return_index=True, return_inverse=True)
    first_rows = np.full(training.source.shape[0], _LEFT_OUT)
    first_rows[training.rows] = training.rows[firsts[subjects]]
    return first_rows[_originals(training)]


def _originals(training: TrainingRows) -> np.ndarray:
    """Return, for each of the user's rows, the row that stands for it in the table."""
    if training.dependence.originals is not None:
        return training.dependence.originals
    originals = np.full(training.source.shape[0], _LEFT_OUT)
    originals[training.rows] = training.rows
    return originals


def _in_source(training: TrainingRows, positions: np.ndarray) -> np.ndarray:
    """Return the user's rows for which these positions in the table stand."""
    return training.dependence.with_copies(training.rows[positions])


def _in_table(training: TrainingRows, source_rows: np.ndarray) -> np.ndarray:
    """Return the positions in the table that stand for these rows of the user's."""
    return np.flatnonzero(np.isin(training.rows, _originals(training)[source_rows]))
