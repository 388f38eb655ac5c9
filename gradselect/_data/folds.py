"""Splitting a table into folds."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from gradselect._data.sampling import strata_of
from gradselect._data.table import Table

Fold = tuple[np.ndarray, np.ndarray]


def make_folds(table: Table, cv: Any, seed: int, X: Any, y: Any, groups: Any) -> list[Fold]:
    """Training and test positions in ``table``. A splitter gets ``X``, ``y`` and ``groups`` as the user gave them."""
    if isinstance(cv, Integral):
        folds = _deal(table, int(cv), np.random.default_rng(seed))
    else:
        everything = np.arange(table.source.shape[0])
        folds = [
            (
                np.flatnonzero(np.isin(table.rows, everything[train])),
                np.flatnonzero(np.isin(table.rows, everything[test])),
            )
            for train, test in check_cv(cv).split(X, y, groups)
        ]
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise ValueError(
            "n_features='auto' needs rows to hold out, but no fold has both training and test rows. "
            "Check cv, and that groups has at least two values; or give n_features a count."
        )
    return folds


def _deal(table: Table, n_folds: int, rng: np.random.Generator) -> list[Fold]:
    """Shuffle whole subjects (or sets of copies), and deal them out class by class."""
    labels = next((labels for labels in (table.subjects, table.originals) if labels is not None), table.rows)
    _, first, units = np.unique(labels, return_index=True, return_inverse=True)
    order = rng.permutation(len(first))
    order = order[np.argsort(strata_of(table)[first[order]], kind="stable")]
    fold_of_row = (np.argsort(order) % n_folds)[units]
    return [(np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)) for fold in range(n_folds)]
