"""Measure the time and memory of the tests of columns, beside those of a fit with a fixed count."""

import numpy as np
from measure import TimedCall, report

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR

# The tables' rows and columns.
SHAPES = ((200, 20_000), (100_000, 200))
# So many of the first columns matter.
N_TRUE = 10


def prepare(n_rows: int, n_columns: int, find: str) -> TimedCall:
    """Return a call that finds the "relevant" or the "necessary" columns, or else keeps a "fixed count"."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    # Each slope is 0.8 times the one before. They shrink as 1 / √rows, so that both tables hold like evidence.
    slopes = 15 / np.sqrt(n_rows) * 0.8 ** np.arange(N_TRUE)
    y = X[:, :N_TRUE] @ slopes + rng.normal(size=n_rows) / 2

    def call() -> str:
        if find == "fixed count":
            selector = GradientFeatureSelector(N_TRUE, random_state=0)
        else:
            selector = GradientFeatureSelectorFDR(find=find, random_state=0)
        support = selector.fit(X, y).support_
        return f"{support[:N_TRUE].sum()} true, {support[N_TRUE:].sum()} false"

    return call


def main() -> None:
    """Print each call's time and memory."""
    for n_rows, n_columns in SHAPES:
        for find in ("fixed count", "relevant", "necessary"):
            report(f"{n_rows:,} x {n_columns:,}, {find}", prepare, n_rows, n_columns, find)


if __name__ == "__main__":
    main()
