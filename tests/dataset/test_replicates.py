"""Tables that look as if their rows depended on each other, although they don't."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

from tests.helpers import fit, kept, settled


def test_the_replicates_of_a_design_keep_their_evidence(rng):
    X = hadamard(16)[:, 1:].repeat(5, axis=0).astype(float)
    y = X[:, :4] @ [1, 0.8, 0.7, 0.6] + rng.normal(size=80) / 2
    assert settled(X, y).groups is None
    assert kept(fit(X, y, "auto"))[:4] == [0, 1, 2, 3]


def test_blocks_that_repeat_their_index_are_no_subjects(rng):
    block = pd.DataFrame(itertools.product(range(5), range(5)), columns=["a", "b"])
    frame = pd.concat([block] * 4).assign(**{name: rng.normal(size=100) for name in "uvw"})
    assert settled(frame, frame["a"] * frame["b"] + rng.normal(size=100)).groups is None


@pytest.mark.parametrize(("own_spread", "has_subjects"), [(0, False), (4, True)])
def test_the_regions_of_a_join_are_subjects_only_if_they_have_levels_of_their_own(rng, own_spread, has_subjects):
    regions = rng.permutation(np.arange(30).repeat(12))
    X = np.column_stack([rng.normal(size=(30, 8))[regions], rng.normal(size=360)])
    y = X[:, :3].sum(axis=1) / 2 + X[:, 8] + own_spread * rng.normal(size=30)[regions] + rng.normal(size=360)
    assert (settled(X, y).groups is not None) == has_subjects


@pytest.mark.parametrize("name", ["NO2", "heat_index", "NO"])
def test_a_measurement_with_the_name_of_an_identifier_is_kept(rng, name):
    level = rng.normal(size=1000)
    frame = pd.DataFrame(level[:, None] + rng.normal(size=(1000, 8)) / 2).add_prefix("x")
    frame[name] = (40 + 10 * level).round()
    assert kept(fit(frame, level + rng.normal(size=1000) / 2, 1)) == [8]


def test_a_dozen_species_are_no_subjects(rng):
    species = rng.integers(12, size=600)
    frame = pd.DataFrame(rng.normal(size=(12, 8))[species] + rng.normal(size=(600, 8))).add_prefix("x")
    frame["species"] = np.array(list("abcdefghijkl"))[species]
    assert kept(fit(frame, 2 * rng.normal(size=12)[species] + rng.normal(size=600), 1)) == [8]


def test_a_swept_factor_is_no_drift(rng):
    dose = np.tile(np.linspace(0, 1, 40), 2)
    X = np.column_stack([dose, rng.normal(size=(80, 5))])
    assert settled(X, np.sin(12 * dose) + rng.normal(size=80) / 4).times is None
