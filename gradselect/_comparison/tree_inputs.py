"""What the default trees read: some columns, and what trees couldn't make of a date or of very many levels."""

from typing import NamedTuple

import numpy as np

from gradselect._comparison.trees import MOST_BINS
from gradselect._encoding.calendar import calendar_of
from gradselect._input.rows import Rows
from gradselect._table.table import Table

# A training row's level is described by the rows of the other folds, of so many, since its own target would flatter it.
_N_FOLDS = 10
# A level's mean is shrunk as if it had this many more rows at the overall mean.
_PRIOR_ROWS = 2.0
# With several classes or targets, levels are described by this many of them.
_MOST_OUTPUTS = 3


class TreeInputs(NamedTuple):
    values: np.ndarray  # (rows, inputs): the training rows, and then the test rows
    is_categorical: np.ndarray  # for each input
    owners: np.ndarray  # for each input, the position of its column among those that were given


def inputs_for_trees(table: Table, rows: Rows, train: np.ndarray, test: np.ndarray, columns: np.ndarray) -> TreeInputs:
    """Return the columns, each date's calendar, and the mean target of the levels that the trees can't tell apart."""
    values = np.vstack([table.source.read(train, columns), table.source.read(test, columns)])
    is_categorical = rows.header.categorical[columns]
    extras = {}
    for place, column in enumerate(columns.tolist()):
        if column in rows.header.zones:
            extras[place] = calendar_of(values[:, place], rows.header.zones[column]).T
        elif is_categorical[place] and len(np.unique(values[: len(train), place])) > MOST_BINS:
            extras[place] = _level_means(values[:, place], _outputs(table, rows, train))
    extra_owners = [place for place, block in extras.items() for _ in range(block.shape[1])]
    return TreeInputs(
        np.hstack([values, *extras.values()]),
        np.append(is_categorical, np.zeros(len(extra_owners), dtype=bool)),
        np.array([*range(len(columns)), *extra_owners]),
    )


def _outputs(table: Table, rows: Rows, train: np.ndarray) -> np.ndarray:
    """Return the training rows' target as centred numbers (rows, outputs)."""
    target = table.kind.read(rows)[0][train]
    outputs = table.kind.coder(target, rows.weights[train])(target)[:, :_MOST_OUTPUTS]
    return outputs - outputs.mean(axis=0)


def _level_means(column: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the mean outputs of each row's level (rows, outputs). The training rows come first in ``column``."""
    levels = np.unique(column, return_inverse=True)[1]
    n_train = len(outputs)
    folds = np.full(len(column), _N_FOLDS)  # the test rows have a fold of their own, which holds no sums
    folds[:n_train] = np.random.default_rng(0).integers(_N_FOLDS, size=n_train)
    sums = np.zeros((_N_FOLDS + 1, levels.max() + 1, outputs.shape[1] + 1))
    np.add.at(sums, (folds[:n_train], levels[:n_train]), np.column_stack([np.ones(n_train), outputs]))
    of_others = sums.sum(axis=0)[levels] - sums[folds, levels]
    return of_others[:, 1:] / (of_others[:, :1] + _PRIOR_ROWS)
