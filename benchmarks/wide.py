"""200 rows and 100,000 columns, five of them planted, against a random forest."""

from collections.abc import Callable

import numpy as np
from measure import report
from sklearn.ensemble import RandomForestClassifier

from gradselect import GradientFeatureSelector


def prepare(who: str) -> Callable[[], str]:
    X = np.random.default_rng(0).standard_normal((200, 100_000), dtype=np.float32)
    y = X[:, -5:].sum(axis=1) > 0

    def call() -> str:
        if who == "forest":
            scores = RandomForestClassifier(random_state=0).fit(X, y).feature_importances_
        else:
            scores = GradientFeatureSelector(5, random_state=0).fit(X, y).scores_
        return f"{(np.argsort(-scores)[:5] >= 99_995).sum()} of 5 found"

    return call


if __name__ == "__main__":
    for name in ("gradselect", "forest"):
        report(name, prepare, name)
