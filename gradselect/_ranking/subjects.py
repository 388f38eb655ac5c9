"""How much of the target's variance lies between subjects."""

import numpy as np

from gradselect._encoding.encoded import EncodedTable


def subject_sums(rows: EncodedTable) -> np.ndarray:
    """Over pairs of rows from one subject: the variance within them, times their weight, and that weight. One less
    their ratio is the intraclass correlation."""
    table = rows.table
    if table.subjects is None:
        return np.zeros(2)
    order = np.argsort(table.subjects, kind="stable")
    pairs = np.flatnonzero(np.diff(table.subjects[order]) == 0)
    pairs = pairs[:: 1 + len(pairs) // 10_000]
    differences = rows.coder(table.target[order[pairs]]) - rows.coder(table.target[order[pairs + 1]])
    weights = table.weights[order[pairs]]
    return np.array([weights @ (differences**2).sum(axis=1) / 2, weights.sum()])
