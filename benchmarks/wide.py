"""200 rows and 100,000 columns, five of them planted, against a random forest and the bare matrix products."""

from collections.abc import Callable

import numpy as np
import torch
from measure import report
from sklearn.ensemble import RandomForestClassifier

from gradselect import GradientFeatureSelector


def prepare(who: str) -> Callable[[], str]:
    X = np.random.default_rng(0).standard_normal((200, 100_000), dtype=np.float32)
    y = X[:, -5:].sum(axis=1) > 0

    if who == "bare products":
        return prepare_products(X, y)

    def call() -> str:
        if who == "forest":
            scores = RandomForestClassifier(random_state=0).fit(X, y).feature_importances_
        else:
            scores = GradientFeatureSelector(5, random_state=0).fit(X, y).scores_
        return f"{(np.argsort(-scores)[:5] >= 99_995).sum()} of 5 found"

    return call


def prepare_products(X: np.ndarray, y: np.ndarray) -> Callable[[], str]:
    """One product of the table with the target, and for each step the two that the kernel's gradient needs."""
    widths = [10_000] + [step["live_columns"] for step in GradientFeatureSelector(5).fit(X, y).history_[:-1]]
    table = torch.from_numpy(X)
    blocks = [table[:, :width].contiguous() for width in widths]

    def call() -> str:
        table[:, 0] @ table
        for block in blocks:
            (block @ block.T) @ block
        return f"{len(blocks)} steps"

    return call


if __name__ == "__main__":
    for name in ("gradselect", "forest", "bare products"):
        report(name, prepare, name)
