import numpy as np

from gradselect import GradientFeatureSelector
from gradselect._data.intake import take_in
from gradselect._data.labels import fit_labelling
from gradselect._data.loader import Workers
from gradselect._peers import ALONE


def fit(X, y=None, n_features=3, sample_weight=None, groups=None, **arguments):
    selector = GradientFeatureSelector(n_features, **{"random_state": 0, **arguments})
    return selector.fit(X, y, sample_weight=sample_weight, groups=groups)


def table_of(X, y, weights=None, groups=None, peers=ALONE):
    intake = take_in(X, y, weights, groups, Workers(), peers)
    return intake.table(fit_labelling(intake.rows, "auto", None, peers), peers)


def kept(selector):
    return selector.get_support(indices=True).tolist()


def best_first(selector):
    return np.argsort(selector.ranking_, kind="stable").tolist()
