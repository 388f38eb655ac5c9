"""Whether rows that came without timestamps look ordered in time, in a way that would mislead."""

from dataclasses import replace

import numpy as np

from gradselect._encoding.encoded import EncodedTable
from gradselect._ranking.drift import Drift
from gradselect._utils.peers import ALONE

_LEAST_ROWS, _MOST_ROWS = 50, 5000
# Rows in a row must share this much of the target's variance, and that much of a leading column's.
_TARGET_SHARE, _COLUMN_SHARE = 0.3, 0.8


def looks_ordered_in_time(rows: EncodedTable, leading: np.ndarray) -> bool:
    """The target drifts from row to row, no one column explains that, and some of the leading columns are slow."""
    if rows.table.times is not None or rows.table.has_subjects or len(rows) < _LEAST_ROWS:
        return False
    rows = rows.take(slice(0, _MOST_ROWS))
    rows = replace(rows, table=replace(rows.table, times=np.linspace(0, 1, len(rows))))
    drift = Drift.of(rows, ALONE)
    if drift.share < _TARGET_SHARE or _is_sorted(rows.targets):
        return False
    inputs = np.flatnonzero(np.isin(rows.schema.expansion.columns, leading))
    Z = rows.read(inputs).cpu().numpy()
    slow = np.square(np.diff(Z, axis=0)).mean(axis=0) / 2 < (1 - _COLUMN_SHARE) * Z.var(axis=0)
    return bool(slow.any()) and not len(drift.explained_by(rows, inputs[slow], np.zeros(inputs.max() + 1), ALONE))


def _is_sorted(targets: np.ndarray) -> bool:
    """By a quantity, or class by class; perhaps in a few parts, such as a training and a test set."""
    steps = np.diff(targets, axis=0)
    if np.count_nonzero(steps.any(axis=1)) < 3 * len(np.unique(targets, axis=0)) < len(targets) / 2:
        return True
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    return bool((np.minimum(rises, falls) <= 0.05 * (rises + falls))[rises + falls > 0].any())
