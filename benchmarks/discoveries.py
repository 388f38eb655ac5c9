"""The time and memory of the tests of columns, beside a fit with a fixed count. Ten columns matter."""

from collections.abc import Callable

import numpy as np
from measure import report

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR


def prepare(shape: tuple[int, int], find: str) -> Callable[[], str]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape, dtype=np.float32)
    y = X[:, :10] @ (0.8 ** np.arange(10)) * 15 / np.sqrt(len(X)) + rng.normal(size=len(X)) / 2

    def call() -> str:
        fixed = find == "fixed count"
        selector = GradientFeatureSelector(10) if fixed else GradientFeatureSelectorFDR(find=find)
        support = selector.set_params(random_state=0).fit(X, y).support_
        return f"{support[:10].sum()} true, {support[10:].sum()} false"

    return call


if __name__ == "__main__":
    for size in ((200, 20_000), (100_000, 200)):
        for name in ("fixed count", "relevant", "necessary"):
            report(f"{size[0]:,} x {size[1]:,}, {name}", prepare, size, name)
