"""Tables with planted columns. Each maker returns X, y and groups; the true columns come first."""

import numpy as np
from sklearn.datasets import make_friedman1

from tests.helpers import faint_effects, fit, kept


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


def placeholders(rng, share=0.02):
    X, signal, noise = normal(rng, 1000, 50)
    X[:, :2][rng.random((1000, 2)) < share] = -9999
    return X, signal + noise, None


def many_sentinels(rng):
    return placeholders(rng, share=0.2)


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


def friedman(rng, n_rows=1000, n_columns=500):
    return *make_friedman1(n_rows, n_columns, noise=1.0, random_state=int(rng.integers(1000))), None


def xor(rng, n_rows=1000, n_columns=100):
    X = rng.normal(size=(n_rows, n_columns))
    return X, (X[:, 0] > 0) ^ (X[:, 1] > 0), None


def product_of_three(rng):
    """No column and no pair of columns shows anything, so only a smooth term can."""
    X = rng.normal(size=(3000, 10))
    return X, X[:, :3].prod(axis=1), None


def flags_with_sentinels(rng):
    X = (rng.random((3000, 30)) < 0.1) * 1.0
    y = X[:, :3].sum(axis=1) / X.std() + rng.normal(size=3000)
    return np.where(rng.random(X.shape) < 0.15, -9999, X), y, None


def mostly_sentinels(rng):
    X, _, noise = normal(rng, 3000, 30)
    return np.where(rng.random(X.shape) < 0.55, -9999, X), X[:, :3].sum(axis=1) + noise, None


def rare_large_outcomes(rng):
    X, _, noise = normal(rng, 3000, 20)
    X[:, :3] = rng.random((3000, 3)) < 0.005
    return X, 1000 * X[:, :3].sum(axis=1) + X[:, 3:9].sum(axis=1) + noise, None


def tails_drive_the_target(rng):
    Z, _, noise = normal(rng, 3000, 20)
    X = np.exp(2 * Z)
    excess = np.maximum(X[:, :3] - np.quantile(X[:, :3], 0.98, axis=0), 0).sum(axis=1)
    return X, excess + Z[:, 3:9].sum(axis=1) + noise, None


def few_noisy_rows(rng):
    X, signal, noise = normal(rng, 300, 200)
    return X, signal + 1.5 * noise > 0, None


def pair_of_bends(rng):
    X = rng.binomial(2, 0.5, size=(1600, 1000))
    return X, (X[:, 0] == 1) ^ (X[:, 1] == 1) ^ (rng.random(1600) < 0.15), None


def small_friedman(rng):
    return friedman(rng, 400, 50)


def small_xor(rng):
    return xor(rng, 150, 12)


def suppressor(rng):
    """The second column has no slope of its own, but removes the first one's error."""
    X, truth = rng.normal(size=(200, 30)), rng.normal(size=200)
    X[:, 0] = truth + X[:, 1]
    return X, truth + 0.5 * rng.normal(size=200), None


def weak_effects(rng):
    X = rng.normal(size=(4000, 40))
    return X, 0.08 * X[:, :6].sum(axis=1) + rng.normal(size=4000), None


def faint_effects_in_a_tall_table(rng):
    return *faint_effects(rng), None


FIVE_TRUE = [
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
    placeholders,
    many_sentinels,
    skewed_columns,
    wild_targets,
    one_dominant_column,
    dominant_curves_on_two_scales,
    rare_class,
    mostly_zero_target,
]
# With the number of true columns.
ALL = dict.fromkeys([*FIVE_TRUE, friedman, few_noisy_rows, small_friedman], 5)
ALL |= dict.fromkeys([flags_with_sentinels, mostly_sentinels, rare_large_outcomes, tails_drive_the_target], 3)
ALL[product_of_three] = 3
ALL |= dict.fromkeys([xor, pair_of_bends, small_xor, suppressor], 2)
ALL |= dict.fromkeys([weak_effects, faint_effects_in_a_tall_table], 6)


def seeds(count):
    return map(np.random.default_rng, range(count))


def share_found(make, n_true, n_seeds):
    return np.mean([fit_shuffled(*make(rng), rng, n_true) < n_true for rng in seeds(n_seeds)])
