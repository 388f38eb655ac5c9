"""A ranking with differential privacy. Needs Opacus."""

import numpy as np

from gradselect import GradientFeatureSelector, Privacy

rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 100))
y = np.where(X[:, [7, 23, 42, 64, 99]].sum(axis=1) + 2 * rng.normal(size=len(X)) > 0, "ill", "well")

# The bounds and classes are declared, not read from the rows.
privacy = Privacy(epsilon=1.0, delta=1e-6, bounds=(-4, 4), classes=["ill", "well"])
selector = GradientFeatureSelector(5, privacy=privacy).fit(X, y)
print("Kept, best first:", np.argsort(selector.ranking_)[:5].tolist())
print("Spent: epsilon = {:.3f}, delta = {:g}".format(*selector.privacy_spent_))
