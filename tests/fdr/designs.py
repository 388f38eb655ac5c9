"""Ways in which a study is made that mislead a plain test, or leave it little power.

Each returns the arguments of ``fit``, with ``keep`` and ``find``, and the number of true columns, which come first.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR


def effects(rng, X, least, most):
    """Each column's z-score against unit noise lies in this range, with either sign."""
    return X @ (rng.uniform(least, most, X.shape[1]) * np.sign(rng.normal(size=X.shape[1]))) / len(X) ** 0.5


def confounded(rng, covariates, shared, outcome=None, strength=1.0, n_columns=60):
    """Ten true columns. The second half of all follow ``shared``, a function of the covariates, as does the target."""
    X = rng.normal(size=(len(shared), n_columns))
    X[:, n_columns // 2 :] += 0.8 * shared[:, None]
    level = shared + strength * effects(rng, X[:, :10], 3, 6)
    y = level + rng.normal(size=len(X)) if outcome is None else outcome(level)
    frame = pd.DataFrame(np.column_stack([X, covariates]))
    return {"X": frame, "y": y, "keep": list(range(n_columns, frame.shape[1]))}, 10


def logistic_outcome(rng):
    C = rng.normal(size=(5000, 3))
    return confounded(rng, C, 0.7 * C.sum(axis=1), lambda level: rng.random(5000) < expit(level - 2.5), 3.5, 40)


def counts(rng):
    C = rng.normal(size=(2000, 3))
    return confounded(rng, C, 0.4 * C.sum(axis=1), lambda level: rng.poisson(np.exp(level)) * 1.0)


def survival(rng):
    def outcome(level):
        life, end = rng.exponential(np.exp(-level)), rng.exponential(2, 1500)
        return np.rec.fromarrays([life <= end, np.minimum(life, end)])

    C = rng.normal(size=(1500, 2))
    return confounded(rng, C, C[:, 0] + 0.5 * C[:, 0] * C[:, 1], outcome, 1.5)


def age_in_one_sex(rng):
    age, sex = rng.normal(size=1000), rng.random(1000) < 0.5
    return confounded(rng, np.c_[age, sex], age * sex)


def covariate_with_steps(rng):
    age = rng.uniform(20, 90, 3000)
    return confounded(rng, age, 1.5 * (age > 65) - 1.0 * (age > 31))


def skewed_covariate(rng):
    income = rng.lognormal(0, 1.5, 2000)
    return confounded(rng, income, np.log(income) / 1.5 + np.sqrt(income) / 3)


def many_covariates(rng):
    C = rng.normal(size=(250, 25))
    return confounded(rng, C, (C + 0.7 * C**2).sum(axis=1) / 6, strength=1.5)


def numbered_sites(rng, n_sites=60):
    sites = rng.integers(n_sites, size=600)
    data, n_true = confounded(rng, sites, rng.normal(size=n_sites)[sites], strength=1.2)
    data["X"].iloc[:, 30:60] += 0.6 * rng.normal(size=(n_sites, 30))[sites]
    return data, n_true


def small_numbered_sites(rng):
    return numbered_sites(rng, 200)


def weighted(rng, noise_power):
    X, weights = rng.normal(size=(1000, 60)), np.where(rng.random(1000) < 0.2, 8.0, 1.0)
    X[:, 30:] = rng.random((1000, 30)) < 0.0375 * weights[:, None]
    y = effects(rng, X[:, :10], 5, 9) + rng.normal(size=1000) * weights**noise_power
    return {"X": X, "y": y, "sample_weight": weights}, 10


def survey_weights(rng):
    return weighted(rng, 0)


def weights_of_precision(rng):
    return weighted(rng, -0.5)


def skewed_noise_of_varying_size(rng):
    X = rng.normal(size=(20_000, 30))
    noise = (rng.exponential(size=20_000) - 1) * np.exp(0.3 * X[:, -4:].sum(axis=1))
    return {"X": X, "y": effects(rng, X[:, :6], 8, 14) + noise, "find": "necessary"}, 6


def half_of_the_columns_matter(rng):
    X = rng.normal(size=(200, 100))
    return {"X": X, "y": effects(rng, X[:, :50], 4, 8) + rng.normal(size=200), "find": "necessary"}, 50


def repeated_visits(rng):
    patients = np.arange(360) // 6
    X = (rng.normal(size=(360, 60)) + rng.normal(size=(60, 60))[patients]) / 2**0.5
    y = effects(rng, X[:, :20], 4, 8) + rng.normal(0, 1.5, 60)[patients] + rng.normal(size=360)
    return {"X": X, "y": y, "groups": patients, "find": "necessary"}, 20


def ten_pairs(rng):
    X = rng.normal(size=(1000, 60))
    return {"X": X, "y": effects(rng, X[:, :10] * X[:, 10:20], 7, 10) + rng.normal(size=1000)}, 20


DESIGNS = [
    logistic_outcome, counts, survival, age_in_one_sex, covariate_with_steps, skewed_covariate, many_covariates,
    numbered_sites, small_numbered_sites, survey_weights, weights_of_precision, skewed_noise_of_varying_size,
    half_of_the_columns_matter, repeated_visits, ten_pairs,
]  # fmt: skip


def fitted(design, draw, find=None):
    data, n_true = design(np.random.default_rng([18, draw]))
    selector, usual = GradientFeatureSelector(keep=data.pop("keep", None)), data.pop("find", "relevant")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return GradientFeatureSelectorFDR(find=find or usual, selector=selector, random_state=draw).fit(**data), n_true


def outcomes(design, n_draws, find=None):
    """(draws, 2): the false share of the discoveries at a rate of 0.1, and the share of true columns in any."""
    found = []
    for tested, n_true in (fitted(design, draw, find) for draw in range(n_draws)):
        false = [columns.min() >= n_true for columns in tested.discoveries_]
        covered = {column for columns in tested.discoveries_ for column in columns.tolist() if column < n_true}
        found.append((np.mean(false or [0]), len(covered) / n_true))
    return np.array(found)
