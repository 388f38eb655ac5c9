"""Quick versions of benchmarks/designs.py, and what the tests of columns say of themselves."""

import numpy as np
import pytest

from gradselect import GradientFeatureSelectorFDR
from tests.fdr import designs
from tests.fdr.test_selector import either, found
from tests.regression.tables import seeds

POWERS = {designs.half_of_the_columns_matter: 0.6, designs.repeated_visits: 0.45, designs.ten_pairs: 0.6}


@pytest.mark.slow
@pytest.mark.parametrize("design", designs.DESIGNS)
def test_a_design_holds_the_rate_and_finds_its_columns(design):
    """Adjusting too little gives false shares of 0.4 to 0.8."""
    false, true = designs.outcomes(design, 3).mean(axis=0)
    assert false <= 0.25
    assert true >= POWERS.get(design, 0.4)


def false_shares(factors, **arguments):
    """For q-values times each factor: the mean false share at a rate of 0.2, when 40 of 200 columns matter."""
    shares = []
    for rng in seeds(6):
        X = rng.normal(size=(1000, 200))
        weights = rng.lognormal(0, 0.5, 1000) if arguments.get("weighted") else None
        y = X[:, :40].sum(axis=1) + rng.normal(size=1000)
        qvalues = GradientFeatureSelectorFDR(random_state=0).fit(X, y, weights).qvalues_
        shares.append([np.mean(np.flatnonzero(factor * qvalues <= 0.2) >= 40) for factor in factors])
    return np.mean(shares, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_the_rate_is_held_from_both_sides(weighted):
    too_small, right, too_large = false_shares([1 / 4, 1, 4], weighted=weighted)
    assert too_large < 0.08 < right < 0.24 < too_small


def test_a_column_that_only_sets_the_noise_s_size_is_relevant(rng):
    X = rng.normal(size=(1000, 20))
    summary = found(X, np.exp(0.7 * X[:, 0]) * rng.normal(size=1000)).summary()
    assert (summary.name.tolist(), summary.direction.tolist()) == (["x0"], ["spread"])


@either
def test_an_effect_that_only_goes_one_way_is_rising(rng, find):
    X = rng.normal(size=(2000, 8))
    X[:, 0] = np.exp(X[:, 0])
    y = 0.5 * X[:, 0] + 0.5 * np.exp(X[:, 1]) + 2 * X[:, 2].clip(0.5) + rng.normal(size=2000)
    assert found(X, y, find).summary().direction.tolist() == ["rising"] * 3


def test_the_summary_says_how_sure_a_set_s_first_column_is(planted, rng):
    X, y = planted
    X[:, 7] = X[:, 1] + 0.002 * rng.normal(size=400)
    certainty = found(X, y, "necessary").summary().certainty
    assert certainty[0] > 0.99
    assert 0.4 < certainty[1] < 0.9
