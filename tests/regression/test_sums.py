"""The sums and the search for terms, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from gradselect._preprocessing.roles import Roles
from gradselect._regression import sums
from gradselect._regression.cells import find_cells
from gradselect._regression.products import find_products
from gradselect._regression.residual import Residual
from gradselect._regression.sums import Baseline, SquaredError
from gradselect._regression.terms import AdditiveBasis, Terms
from gradselect._utils.processes import SINGLE_PROCESS
from tests.helpers import encoded_of
from tests.regression.tables import seeds


def curves_of(rows):
    gates = np.arange(rows.source.shape[1])
    return Terms().plus(
        AdditiveBasis(rows, Roles(gates, gates[:0]), np.zeros(len(gates)), len(rows), SINGLE_PROCESS).spline_terms(
            gates
        )
    )


@pytest.mark.parametrize("around_a_fit", [False, True])
def test_batches_add_up_to_the_weighted_products(rng, monkeypatch, around_a_fit):
    monkeypatch.setattr(sums, "_MAX_BATCH_ROWS", 64)
    rows = encoded_of(rng.normal(size=(700, 4)), rng.normal(size=(700, 2)), rng.uniform(0.1, 3, 700))
    terms = curves_of(rows)
    baseline = Baseline(terms, rng.normal(size=(len(terms), 2))) if around_a_fit else Baseline()
    found = SquaredError(terms, baseline).sums(rows, SINGLE_PROCESS)
    weights = rows.weights
    F, T = terms.read(rows).double().numpy(), rows.unclipped_targets
    assert found.n_rows == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=0.05)
    weights = weights * found.n_rows / weights.sum()
    np.testing.assert_allclose(found.xtx, (F * weights) @ F.T, atol=2e-3)
    np.testing.assert_allclose(found.xty, (F * weights) @ T, atol=2e-3)
    np.testing.assert_allclose(found.yty, weights @ T**2, rtol=1e-4)


def test_with_subjects_they_are_those_of_generalised_least_squares(rng, monkeypatch):
    monkeypatch.setattr(sums, "_MAX_BATCH_ROWS", 64)
    groups = rng.integers(40, size=300)
    rows = encoded_of(rng.normal(size=(300, 3)), rng.normal(size=300), groups=groups)
    rows = replace(rows, dependence=replace(rows.dependence, intraclass_correlation=0.6))
    terms = curves_of(rows)
    found, F = SquaredError(terms, Baseline()).sums(rows, SINGLE_PROCESS), terms.read(rows).double().numpy()
    precision = np.linalg.inv(np.eye(300) + 0.6 / 0.4 * (groups[:, None] == groups))
    np.testing.assert_allclose(found.xtx, F @ precision @ F.T, atol=1e-3)
    np.testing.assert_allclose(found.xty, F @ precision @ rows.unclipped_targets, atol=1e-3)


@pytest.mark.parametrize("change", ["outliers", "subjects", "rare class"])
def test_the_own_sums_are_those_of_the_target_as_the_user_has_it(rng, monkeypatch, change):
    monkeypatch.setattr(sums, "_MAX_BATCH_ROWS", 64)
    y = rng.random(700) < 0.05 if change == "rare class" else rng.standard_cauchy(size=700)
    rows = encoded_of(rng.normal(size=(700, 3)), y, groups=rng.integers(40, size=700))
    rows = replace(rows, dependence=replace(rows.dependence, intraclass_correlation=0.6 * (change == "subjects")))
    if change == "rare class":
        rows = replace(rows, oversampling=np.array([1.0, 7.0])).oversampled()
    terms = curves_of(rows)
    loss = SquaredError(terms, Baseline(terms, rng.normal(size=(len(terms), 1)), np.ones(1)), with_own_sums=True)
    found = loss.own_sums_of(loss.totals(rows, SINGLE_PROCESS))
    F, T = terms.read(rows).double().numpy(), rows.unclipped_targets
    np.testing.assert_allclose(found.xtx, F @ F.T, atol=1e-2)
    np.testing.assert_allclose(found.xty, F @ T, rtol=1e-3, atol=0.05)
    np.testing.assert_allclose(found.yty, np.square(T).sum(), rtol=1e-4)


def pairs_of(X, y):
    residual, gates = Residual.of(encoded_of(X, y), Baseline(), SINGLE_PROCESS), np.arange(X.shape[1])
    return find_products(residual, gates, gates, 1.0), find_cells(residual, gates[:12], gates)


def test_noise_seldom_gives_a_pair():
    found = [
        [len(block.needs) > 0 for block in pairs_of(rng.normal(size=(600, 40)), rng.normal(size=600))]
        for rng in seeds(40)
    ]
    assert np.mean(found, axis=0).max() <= 0.2


def test_a_pair_names_its_factors(rng):
    X = rng.uniform(-1, 1, size=(1000, 30))
    products, cells = pairs_of(X, X[:, 4] * (X[:, 9] ** 2 - 1 / 3) + 0.3 * rng.normal(size=1000))
    assert dict(zip(products.inputs[0], products.is_quadratic[0], strict=True)) == {4: False, 9: True}
    assert cells.needs[0].tolist() == [4, 9]
