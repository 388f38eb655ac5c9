"""Each part that learns is needed: with it frozen, a table that it solves is no longer solved."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gradselect import GradientFeatureSelector
from gradselect._gates import gates, training
from gradselect._gates.settings import Settings
from gradselect._regression import spread
from tests.helpers import fit, kept
from tests.regression.tables import seeds


def tangled(rng):
    """The last three of 40 columns matter, and the last only together with both others."""
    X = rng.normal(size=(600, 40))
    X[:, -3:] = np.sign(X[:, -3:]) + 0.2 * rng.normal(size=(600, 3))
    return X, X[:, -3] + X[:, -2] + 1.5 * X[:, -3:].prod(axis=1) + 0.5 * rng.normal(size=600)


@pytest.fixture
def _frozen_gates(monkeypatch):
    monkeypatch.setattr(training, "_KERNEL_RATE", 0.0)
    monkeypatch.setattr(spread, "_MAX_MOVED", 0)  # the third column also changes the spread of what the others leave


WAYS = {
    "a count": lambda X, y: fit(X, y),
    "auto": lambda X, y: fit(X, y, "auto"),
    "classes": lambda X, y: fit(X, y > 0),
    "a frame": lambda X, y: fit(pd.DataFrame(X), y),
    "sparse": lambda X, y: fit(sparse.csr_matrix(X), y),
    "weights": lambda X, y: fit(X, y, sample_weight=1 + np.arange(600) % 3),
    "groups": lambda X, y: fit(X, y, groups=np.arange(600) // 3),
    "keep": lambda X, y: fit(X, y, keep=[37]),
    "chunks": lambda X, y: GradientFeatureSelector(3, random_state=0).partial_fit(X, y),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_gates_find_a_column_that_only_acts_with_two_others(way):
    assert sum(kept(WAYS[way](*tangled(rng))) == [37, 38, 39] for rng in seeds(4)) >= 3


@pytest.mark.usefixtures("_frozen_gates")
def test_frozen_gates_miss_it():
    assert sum(kept(fit(*tangled(rng))) == [37, 38, 39] for rng in seeds(4)) <= 1


@pytest.mark.usefixtures("_frozen_gates")
def test_without_the_regression_too_the_main_table_is_not_solved(planted, monkeypatch):
    monkeypatch.setattr(Settings, "regression_reorders", False)
    monkeypatch.setattr(gates, "_OVERLAP_GATES", 0)
    assert kept(fit(*planted)) != [0, 1, 2]
