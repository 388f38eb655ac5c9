"""Rank columns with differential privacy. It needs the privacy extra. The patients are made up."""

import numpy as np

from gradselect import GradientFeatureSelector, Privacy

TRUE_COLUMNS = [7, 23, 42, 64, 99]

rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 100))
risk = X[:, TRUE_COLUMNS].sum(axis=1) + 2 * rng.normal(size=len(X))
y = np.where(risk > 0, "ill", "well")

# You declare the columns' bounds and the classes, because reading them from the rows would reveal something.
privacy = Privacy(epsilon=1.0, delta=1e-6, bounds=(-4, 4), classes=["ill", "well"])
selector = GradientFeatureSelector(n_features=5, privacy=privacy).fit(X, y)

best_first = np.argsort(selector.ranking_)
epsilon, delta = selector.privacy_spent_
print("Kept, best first:", best_first[:5].tolist())
print(f"Spent: epsilon = {epsilon:.3f}, delta = {delta:g}")
