"""Time a table of 200 rows and 100,000 columns, against a random forest and the bare matrix products.

The last five columns matter.
"""

import numpy as np
import torch
from measure import TimedCall, report
from sklearn.ensemble import RandomForestClassifier

from gradselect import GradientFeatureSelector
from gradselect._gates.univariate import MAX_LIVE_GATES

N_ROWS = 200
N_COLUMNS = 100_000
N_TRUE = 5


def wide_table() -> tuple[np.ndarray, np.ndarray]:
    """Return normal columns, and whether the true ones add up to more than zero."""
    X = np.random.default_rng(0).standard_normal((N_ROWS, N_COLUMNS), dtype=np.float32)
    return X, X[:, -N_TRUE:].sum(axis=1) > 0


def prepare_selection(who: str) -> TimedCall:
    """Return a call that ranks the columns by "gradselect" or by a "forest"."""
    X, y = wide_table()

    def call() -> str:
        if who == "forest":
            scores = RandomForestClassifier(random_state=0).fit(X, y).feature_importances_
        else:
            scores = GradientFeatureSelector(N_TRUE, random_state=0).fit(X, y).scores_
        best = np.argsort(-scores)[:N_TRUE]
        return f"{np.count_nonzero(best >= N_COLUMNS - N_TRUE)} of {N_TRUE} found"

    return call


def prepare_products() -> TimedCall:
    """Return a call that makes only the matrix products which the gates' training can't do without.

    They are one product of the table with a target, and for each step the two that the kernel's gradient needs.
    """
    X, y = wide_table()
    history = GradientFeatureSelector(N_TRUE, random_state=0).fit(X, y).history_
    n_live_after = [record["live_columns"] for record in history if record["stage"] == "ranking"]
    n_live_before = [MAX_LIVE_GATES, *n_live_after[:-1]]
    table = torch.from_numpy(X)
    batches = [table[:, :n_live].contiguous() for n_live in n_live_before]

    def call() -> str:
        table[:, 0] @ table
        for batch in batches:
            (batch @ batch.T) @ batch
        return f"{len(batches)} steps"

    return call


def main() -> None:
    """Print each call's time and memory."""
    for who in ("gradselect", "forest"):
        report(who, prepare_selection, who)
    report("bare products", prepare_products)


if __name__ == "__main__":
    main()
