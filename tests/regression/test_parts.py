"""The ranking's parts, each against a plain computation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel

from gradselect._gates import gaussian_process as reference
from gradselect._gates.gaussian_process import LINEAR
from gradselect._gates.preparation import encode
from gradselect._gates.ranking import decreasing_scores
from gradselect._gates.settings import FitContext, Settings
from gradselect._gates.trainer import Trainer
from gradselect._gates.univariate import UnivariateScores, univariate_sums
from gradselect._preprocessing.roles import Roles
from gradselect._regression.prescreening import prescreen
from tests.helpers import CPU, dataset_of, encoded_of, table_of


def prescreened(X, y, groups=None, n_kept=0):
    settings = Settings(CPU, 0)
    encoded = encode(table_of(X, y, groups=groups), dataset_of(X, y).columns, settings)
    return prescreen(encoded, FitContext(Roles(np.arange(X.shape[1]), np.arange(n_kept)), settings, Trainer()))


def test_slopes_and_bends_are_squared_z_scores(rng):
    X = rng.uniform(size=(500, 3)) ** 2
    y = X[:, 0] + 4 * (X[:, 1] - 0.45) ** 2 + rng.uniform(size=500)
    rows = encoded_of(X, y)
    signals, terms = (
        UnivariateScores.of(univariate_sums(rows), rows.encoder),
        stats.zscore(X) * stats.zscore(y)[:, None],
    )
    np.testing.assert_allclose(signals.slopes, terms.sum(axis=0) ** 2 / (terms**2).sum(axis=0), rtol=1e-3)
    beyond_line = X[:, 1] ** 2 - np.polyval(np.polyfit(X[:, 1], X[:, 1] ** 2, 1), X[:, 1])
    assert np.flatnonzero(signals.quadratics).tolist() == [1]
    expected = 500 * np.corrcoef(beyond_line, y)[0, 1] ** 2
    assert signals.quadratics[1] + 2 * np.log(3) + 2 == pytest.approx(expected, rel=0.03)


def test_keeping_a_category_leaves_what_least_squares_leaves(rng):
    frame = pd.DataFrame({"site": rng.integers(25, size=400).astype(str), "flag": rng.random(400) < 0.3})
    y = rng.uniform(size=25)[frame.site.astype(int)] + frame.flag + rng.uniform(size=400)
    design = pd.get_dummies(frame)
    found = prescreened(frame, y, n_kept=2)
    expected = y - LinearRegression().fit(design, y).predict(design)
    np.testing.assert_allclose(
        stats.zscore(found.kept_fit.residuals_of(found.sample)[0].numpy()), stats.zscore(expected), atol=1e-3
    )


def test_the_share_between_subjects_is_the_intraclass_correlation(rng):
    groups = np.arange(6000) % 2000
    y = 2 * rng.normal(size=2000)[groups] + rng.normal(size=6000)
    assert prescreened(rng.normal(size=(6000, 2)), y, groups).sample.dependence.intraclass_correlation == pytest.approx(
        0.8, abs=0.03
    )


def test_the_reference_is_kernel_ridge_regression_and_nearer_the_truth_than_the_target_is(rng, monkeypatch):
    X = rng.uniform(size=(150, 20))
    truth, weights = stats.zscore(X[:, :3].sum(axis=1)), rng.uniform(0.5, 1, 150)
    found = prescreened(X, truth + rng.uniform(-2, 2, 150))
    cleaned = reference.denoised_targets(found.sample, np.arange(20), found.scores)[:, 0]
    assert np.corrcoef(cleaned, truth)[0, 1] > np.corrcoef(found.sample.targets[:, 0], truth)[0, 1] + 0.2

    monkeypatch.setattr(reference, "_NOISES", [2.0])
    monkeypatch.setattr(reference, "_NOISES_OF_QUANTITIES", [])
    rows = encoded_of(X, truth, weights)
    Z = rows.read_inputs(np.arange(20)).numpy() / np.sqrt(20)
    kernel, evidence = rbf_kernel(Z, gamma=0.25) + LINEAR * Z @ Z.T, weights * weights.sum() / (weights @ weights)
    expected = KernelRidge(2.0, kernel="precomputed").fit(kernel, rows.targets, evidence).predict(kernel)
    np.testing.assert_allclose(reference._fit(rows, rows.read_inputs(np.arange(20)), np.ones(20)), expected, atol=1e-3)


def test_scores_fall_strictly_and_leave_falling_widths_as_they_are(rng):
    assert (np.diff(decreasing_scores(np.r_[1, 1, 1, rng.random(50), 0, 0, 0])) < 0).all()
    np.testing.assert_allclose(decreasing_scores(np.array([0.9, 0.5, 0.01])), [0.9, 0.5, 0.01])
