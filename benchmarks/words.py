"""Time a sparse table of 20,000 rows and 1,000,000 columns, against a random forest.

A row has about 100 values, as a text has words. The last 20 columns matter.
"""

import numpy as np
from measure import TimedCall, report
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from gradselect import GradientFeatureSelector

N_ROWS = 20_000
N_COLUMNS = 1_000_000
N_TRUE = 20
# Each true column is 1 in this share of the rows, so a row has one of them on average.
TRUE_SHARE = 0.05
# A row has this many other words.
N_OTHER_WORDS = 99


def word_counts() -> tuple[sparse.csr_matrix, np.ndarray]:
    """Return the table and a yes/no target. Half of the true columns speak for yes, and half for no."""
    rng = np.random.default_rng(0)
    n_others = N_COLUMNS - N_TRUE
    rows = np.arange(N_ROWS).repeat(N_OTHER_WORDS)
    # The logarithm of a word's number is uniform, so the k-th word has a frequency of about 1 / k, as in Zipf's law.
    words = (n_others ** rng.random(len(rows))).astype(np.int32) - 1
    others = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, words)), shape=(N_ROWS, n_others))

    true_columns = (rng.random((N_ROWS, N_TRUE)) < TRUE_SHARE).astype(np.float32)
    X = sparse.hstack([others, sparse.csr_matrix(true_columns)], format="csr")
    signs = np.resize([1, -1], N_TRUE)
    return X, true_columns @ signs + rng.standard_normal(N_ROWS) > 0


def prepare(who: str) -> TimedCall:
    """Return a call that ranks the columns by "gradselect" or by a "forest"."""
    X, y = word_counts()

    def call() -> str:
        if who == "forest":
            scores = RandomForestClassifier(random_state=0).fit(X, y).feature_importances_
        else:
            scores = GradientFeatureSelector(N_TRUE, random_state=0).fit(X, y).scores_
        best = np.argsort(-scores)[:N_TRUE]
        return f"{np.count_nonzero(best >= N_COLUMNS - N_TRUE)} of {N_TRUE} found"

    return call


def main() -> None:
    """Print each call's time and memory."""
    for who in ("gradselect", "forest"):
        report(who, prepare, who)


if __name__ == "__main__":
    main()
