"""20,000 rows and 1,000,000 columns with 100 values a row, 20 columns planted, against a random forest."""

from collections.abc import Callable

import numpy as np
from measure import report
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from gradselect import GradientFeatureSelector

ROWS, COLUMNS = 20_000, 1_000_000


def prepare(who: str) -> Callable[[], str]:
    """Columns are used as unevenly as words. The planted ones, which come last, are each in 5% of the rows."""
    rng = np.random.default_rng(0)
    words = ((COLUMNS - 20) ** rng.random(ROWS * 99)).astype(np.int32) - 1
    rest = sparse.csr_matrix(
        (np.ones(len(words), np.float32), (np.arange(len(words)) // 99, words)), (ROWS, COLUMNS - 20)
    )
    planted = (rng.random((ROWS, 20)) < 0.05).astype(np.float32)
    X = sparse.hstack([rest, sparse.csr_matrix(planted)], format="csr")
    y = planted @ np.resize([1, -1], 20) + rng.standard_normal(ROWS) > 0

    def call() -> str:
        if who == "forest":
            scores = RandomForestClassifier(random_state=0).fit(X, y).feature_importances_
        else:
            scores = GradientFeatureSelector(20, random_state=0).fit(X, y).scores_
        return f"{(np.argsort(-scores)[:20] >= COLUMNS - 20).sum()} of 20 found"

    return call


if __name__ == "__main__":
    for name in ("gradselect", "forest"):
        report(name, prepare, name)
