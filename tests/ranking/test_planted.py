"""Planted columns in noisy and awkward tables. Each maker returns X, y and groups; the true columns come first."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from gradselect.exceptions import NoSignalWarning
from tests.helpers import best_first, fit, kept


def normal(rng, n_rows, n_columns):
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, :5].sum(axis=1), rng.normal(size=n_rows)


def noisy_labels(rng):
    X, signal, noise = normal(rng, 1000, 100)
    return X, 0.4 * signal + 1.5 * noise > 0, None


def rare_binary_noise(rng):
    X, y, _ = noisy_labels(rng)
    X[:, 50:] = rng.random((1000, 50)) < 0.01
    return X, y, None


def rare_binary_signal(rng):
    X, _, noise = normal(rng, 1000, 100)
    X[:, 3:50] = rng.random((1000, 47)) < 0.02
    return X, X[:, :5] @ [0.5, 0.5, 0.5, 2, 2] + noise, None


def repeated_rows(rng):
    X, signal, noise = normal(rng, 200, 50)
    return X.repeat(5, axis=0), (signal + noise).repeat(5), None


def nearly_repeated_rows(rng):
    X, y, _ = repeated_rows(rng)
    return X + 0.05 * rng.normal(size=X.shape), y, None


def subjects(rng, n_subjects=50, effect=1.0):
    X, signal, noise = normal(rng, 1000, 50)
    groups = np.arange(1000) % n_subjects
    X[:, 25:] = rng.normal(size=(n_subjects, 25))[groups]
    return X, 0.5 * signal + effect * rng.normal(size=n_subjects)[groups] + 0.5 * noise, groups


def few_large_subjects(rng):
    return subjects(rng, n_subjects=5)


def strong_subject_effects(rng):
    return subjects(rng, effect=3.0)


def one_label_for_each_subject(rng):
    X, signal, noise = normal(rng, 150, 50)
    groups = np.arange(900) % 150
    X = X[groups]
    X[:, :25] += 0.7 * rng.normal(size=(900, 25))
    return X, (signal + 0.5 * noise > 0)[groups], groups


def near_copies_of_noise(rng):
    X, signal, noise = normal(rng, 600, 350)
    X[:, 50:] = X[:, [49]] + 0.1 * X[:, 50:]
    return X, signal + noise, None


def sentinels(rng, share=0.02):
    X, signal, noise = normal(rng, 1000, 50)
    X[:, :2][rng.random((1000, 2)) < share] = -9999
    return X, signal + noise, None


def many_sentinels(rng):
    return sentinels(rng, share=0.2)


def skewed_columns(rng):
    X, signal, noise = normal(rng, 1000, 50)
    return np.exp(2 * X), signal + noise, None


def wild_targets(rng):
    X, signal, noise = normal(rng, 2000, 50)
    return X, signal + noise + 200 * (np.arange(2000) < 10), None


def one_dominant_column(rng):
    X, signal, noise = normal(rng, 1000, 50)
    return X, signal + 49 * X[:, 0] + noise, None


def dominant_curves_on_two_scales(rng):
    X, signal, noise = normal(rng, 1000, 50)
    return X, signal + 1000 * X[:, 0] + 40 * np.sin(2 * X[:, 1]) + noise, None


def rare_class(rng):
    X, y = rng.normal(size=(15_000, 50)), np.arange(15_000) < 30
    X[y, :5] += 1
    return X, y, None


def mostly_zero_target(rng):
    X, claimed, _ = rare_class(rng)
    return X, claimed * rng.uniform(1, 2, size=len(X)), None


def fit_shuffled(X, y, groups, rng, n_features):
    """Fit with the columns in another order, so that no tie favours the true ones. Return the kept ones."""
    order = rng.permutation(X.shape[1])
    return order[kept(fit(X[:, order], y, n_features, groups=groups, random_state=int(rng.integers(1000))))]


@pytest.mark.parametrize(
    "make",
    [
        noisy_labels,
        rare_binary_noise,
        rare_binary_signal,
        repeated_rows,
        nearly_repeated_rows,
        subjects,
        few_large_subjects,
        strong_subject_effects,
        one_label_for_each_subject,
        near_copies_of_noise,
        sentinels,
        many_sentinels,
        skewed_columns,
        wild_targets,
        one_dominant_column,
        dominant_curves_on_two_scales,
        rare_class,
        mostly_zero_target,
    ],
)
def test_the_true_columns_fill_the_top_five(make):
    found = [fit_shuffled(*make(rng), rng, 5) < 5 for rng in map(np.random.default_rng, range(10))]
    assert np.mean(found) >= (0.8 if make in (rare_class, mostly_zero_target) else 0.9)


@pytest.mark.parametrize("jitter", [0.01, 0.1, 0.3])
def test_near_copies_of_a_strong_column_leave_room_for_a_weak_one(jitter):
    for rng in map(np.random.default_rng, range(4)):
        X, _, noise = normal(rng, 600, 350)
        X[:, 50:] = X[:, [0]] + jitter * X[:, 50:]
        assert 1 in fit_shuffled(X, 2 * X[:, 0] + 0.7 * X[:, 1] + noise, None, rng, 2)


def friedman(rng):
    return *make_friedman1(1000, 500, noise=1.0, random_state=int(rng.integers(1000))), 5


def xor(rng):
    X = rng.normal(size=(1000, 100))
    return X, (X[:, 0] > 0) ^ (X[:, 1] > 0), 2


@pytest.mark.parametrize("make", [friedman, xor])
def test_curves_and_interactions_are_found_in_18_of_20_seeds(make):
    successes = 0
    for rng in map(np.random.default_rng, range(20)):
        X, y, n_true = make(rng)
        successes += (fit_shuffled(X, y, None, rng, n_true) < n_true).all()
    assert successes >= 18


@pytest.mark.parametrize("make", [friedman, xor])
def test_auto_keeps_the_planted_columns_and_at_most_as_many_more(make):
    for rng in map(np.random.default_rng, range(3)):
        X, y, n_true = make(rng)
        chosen = fit_shuffled(X, y, None, rng, "auto")
        assert set(range(n_true)) <= set(chosen)
        assert len(chosen) <= 2 * n_true


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_pure_pair_is_found_among_a_thousand_columns(rng, n_classes):
    X = rng.integers(3, size=(1600, 1000))
    y = np.where(rng.random(1600) < 0.6, (X[:, 0] + X[:, 1]) % 3, rng.integers(3, size=1600)) % n_classes
    assert sorted(fit_shuffled(X, y, None, rng, 2)) == [0, 1]


def test_more_effort_finds_more_of_a_three_way_interaction():
    def found(effort):
        tables = [np.random.default_rng(seed).normal(size=(3000, 24)) for seed in range(5)]
        return sum(fit(X, X[:, :3].prod(axis=1) > 0, effort=effort).support_[:3].sum() for X in tables)

    assert found(4) > found(1)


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
