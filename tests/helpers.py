import numpy as np

from gradselect import GradientFeatureSelector


def fit(X, y=None, n_features=3, sample_weight=None, groups=None, **arguments):
    selector = GradientFeatureSelector(n_features, **{"random_state": 0, **arguments})
    return selector.fit(X, y, sample_weight=sample_weight, groups=groups)


def kept(selector):
    return selector.get_support(indices=True).tolist()


def best_first(selector):
    return np.argsort(selector.ranking_, kind="stable").tolist()
