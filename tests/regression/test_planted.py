"""Planted columns in noisy and awkward tables."""

import numpy as np
import pytest

from gradselect.exceptions import NoSignalWarning
from tests.helpers import best_first, fit, kept, nearly_exact
from tests.regression.tables import (
    ALL,
    FIVE_TRUE,
    fit_shuffled,
    friedman,
    mostly_zero_target,
    normal,
    one_dominant_column,
    product_of_three,
    rare_class,
    share_found,
    xor,
)


@pytest.mark.slow
@pytest.mark.parametrize("make", FIVE_TRUE)
@nearly_exact
def test_the_true_columns_fill_the_top_five(make):
    found = [fit_shuffled(*make(rng), rng, 5) < 5 for rng in map(np.random.default_rng, range(10))]
    assert np.mean(found) >= (0.8 if make in (rare_class, mostly_zero_target) else 0.9)


@pytest.mark.parametrize("jitter", [0.01, 0.1, 0.3])
def test_near_copies_of_a_strong_column_leave_room_for_a_weak_one(jitter):
    for rng in map(np.random.default_rng, range(4)):
        X, _, noise = normal(rng, 600, 350)
        X[:, 50:] = X[:, [0]] + jitter * X[:, 50:]
        assert 1 in fit_shuffled(X, 2 * X[:, 0] + 0.7 * X[:, 1] + noise, None, rng, 2)


@pytest.mark.slow
@pytest.mark.parametrize("make", [friedman, xor])
def test_curves_and_interactions_are_found_in_18_of_20_seeds(make):
    successes = 0
    for rng in map(np.random.default_rng, range(20)):
        (X, y, _), n_true = make(rng), ALL[make]
        successes += (fit_shuffled(X, y, None, rng, n_true) < n_true).all()
    assert successes >= 18


@pytest.mark.slow
@pytest.mark.parametrize("make", [friedman, xor])
def test_auto_keeps_the_planted_columns_and_at_most_as_many_more(make):
    for rng in map(np.random.default_rng, range(3)):
        (X, y, _), n_true = make(rng), ALL[make]
        chosen = fit_shuffled(X, y, None, rng, "auto")
        assert set(range(n_true)) <= set(chosen)
        assert len(chosen) <= 2 * n_true


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_pure_pair_is_found_among_a_thousand_columns(rng, n_classes):
    X = rng.integers(3, size=(1600, 1000))
    y = np.where(rng.random(1600) < 0.6, (X[:, 0] + X[:, 1]) % 3, rng.integers(3, size=1600)) % n_classes
    assert sorted(fit_shuffled(X, y, None, rng, 2)) == [0, 1]


def test_a_product_of_three_columns_is_found_in_every_seed():
    assert share_found(product_of_three, n_true=3, n_seeds=5) == 1


@pytest.mark.slow
def test_more_effort_finds_more_of_a_three_way_interaction():
    def found(effort):
        tables = [np.random.default_rng(seed).normal(size=(3000, 24)) for seed in range(5)]
        return sum(fit(X, X[:, :3].prod(axis=1) > 0, effort=effort).support_[:3].sum() for X in tables)

    assert found(4) > found(1)


@nearly_exact
def test_auto_keeps_the_columns_behind_a_dominant_one(rng):
    assert kept(fit(*one_dominant_column(rng)[:2], "auto")) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(6))
def test_in_pure_noise_no_kind_of_column_fills_the_top_ten_and_auto_warns(seed):
    rng = np.random.default_rng(seed)
    X, _, noise = normal(rng, 1000, 90)
    X[:, 30:60] = X[:, 30:60] > 0
    X[:, 60:] = rng.random((1000, 30)) < 0.01
    with pytest.warns(NoSignalWarning, match="No column beats noise"):
        selector = fit(X, noise > 0 if seed % 2 else noise, "auto")
    assert len({column // 30 for column in best_first(selector)[:10]}) > 1


def test_a_table_too_wide_for_the_kernel_is_screened_first(rng):
    X, signal, _ = normal(rng, 200, 12_000)
    selector = fit(X[:, ::-1], signal, 5)
    assert kept(selector) == list(range(11_995, 12_000))
    assert sorted(selector.ranking_) == list(range(1, 12_001))
