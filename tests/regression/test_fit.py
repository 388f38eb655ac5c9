"""What is read from the sums, against plain refits on the rows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from gradselect._regression import elimination
from gradselect._regression.count import best_count
from gradselect._regression.elimination import backward_elimination, forward_selection, gains_of_adding
from gradselect._regression.ridge import NestedFits, Regression
from gradselect._regression.sums import Sums
from gradselect._regression.terms import FREE, LINE
from gradselect._utils.significance import evidence_of

RIDGES = np.array([1e-3, 2.0, 0, 0, 0, 0])
N_GATES = 9


class Plain:
    """A constant, two correlated terms for each gate, and two terms that need a pair."""

    def __init__(self, rng, n_rows=300):
        self.needs = np.vstack([np.zeros(N_GATES), np.eye(N_GATES).repeat(2, axis=0), np.zeros((2, N_GATES))]) > 0
        self.needs[-2, [1, 4]] = self.needs[-1, [4, 7]] = True
        self.F = rng.normal(size=(n_rows, len(self.needs))) + rng.normal(size=(n_rows, 1))
        self.F[:, 0] = 1
        self.T = self.F @ rng.normal(size=(len(self.needs), 2)) + 3 * rng.normal(size=(n_rows, 2))
        self.kinds = np.where(np.arange(len(self.needs)), LINE, FREE)
        self.fit = Regression(self.sums(slice(None)), self.kinds, self.needs, RIDGES)

    def sums(self, rows):
        F, T = self.F[rows], self.T[rows]
        return Sums(F.T @ F, F.T @ T, np.square(T).sum(axis=0), len(F))

    def refit(self, gates, rows=slice(None)):
        """The penalised squared error, each term's degrees of freedom, and all rows' predictions."""
        terms = ~np.delete(self.needs, list(gates), axis=1).any(axis=1)
        F, T, ridge = self.F[rows][:, terms], self.T[rows], RIDGES[self.kinds[terms]]
        solve = np.linalg.inv(F.T @ F + np.diag(ridge))
        beta, dof = solve @ F.T @ T, np.zeros(len(terms))
        dof[terms] = np.diag(solve @ F.T @ F)
        return np.square(T - F @ beta).sum() + ridge @ np.square(beta).sum(axis=1), dof, self.F[:, terms] @ beta


@pytest.fixture(params=range(4))
def plain(request):
    return Plain(np.random.default_rng(request.param))


@pytest.mark.parametrize("n_given", [0, 2])
def test_the_order_is_that_of_refitting_without_each_gate(plain, n_given, monkeypatch):
    monkeypatch.setattr(elimination, "_DROPPED_SHARE", 0)  # one gate in each round, as below
    live, dropped = list(range(N_GATES)), []
    while len(live) > n_given:
        error, dof, _ = plain.refit(live)
        losses = {
            gate: plain.refit(set(live) - {gate})[0] - error - plain.fit.noise * dof @ plain.needs[:, gate]
            for gate in live[n_given:]
        }
        dropped.append(live.pop(live.index(min(losses, key=losses.get))))
    assert backward_elimination(plain.fit, n_given).tolist() == live + dropped[::-1]


def test_dropping_several_at_once_never_loses_both_of_two_correlated_gates(rng, monkeypatch):
    monkeypatch.setattr(elimination, "_DROPPED_SHARE", 0.6)
    F = rng.normal(size=(500, 12))
    F[:, 1] = F[:, 0] + 0.01 * F[:, 1]
    T = (3 * F[:, 0] + F[:, 2:].sum(axis=1) + rng.normal(size=500))[:, None]
    fit = Regression(Sums(F.T @ F, F.T @ T, T.T[0] @ T, 500), np.full(12, LINE), np.eye(12) > 0, RIDGES)
    order = backward_elimination(fit, 0)
    assert {order[0], order[-1]} == {0, 1}


def test_gains_are_those_of_refitting_with_each_gate(plain):
    chosen = [0, 4]
    expected = [plain.refit(chosen)[0] - plain.refit([*chosen, gate])[0] for gate in range(N_GATES)]
    found = gains_of_adding(plain.fit, np.isin(np.arange(N_GATES), chosen))
    by_chance = plain.fit.noise * np.array([2, 3, 2, 2, 2, 2, 2, 3, 2])
    np.testing.assert_allclose(
        np.delete(found + by_chance, chosen), np.delete(expected, chosen), atol=0.03 * by_chance[0]
    )
    assert forward_selection(plain.fit, 0)[0] == np.argmin([plain.refit([gate])[0] for gate in range(N_GATES)])


def test_the_nested_fits_have_the_errors_and_the_degrees_of_freedom_of_plain_refits(plain, rng):
    order = rng.permutation(N_GATES)
    errors, dof, _ = zip(*(plain.refit(order[:k]) for k in range(N_GATES + 1)), strict=True)
    fits = NestedFits(plain.fit, order)
    np.testing.assert_allclose(fits.errors, errors)
    noises = errors / (300 - np.sum(dof, axis=1))
    np.testing.assert_allclose(fits.gains, np.maximum(-np.diff(noises), 0) / noises[0], atol=1e-9)
    np.testing.assert_allclose(fits.dof, np.sum(dof, axis=1))


@pytest.mark.parametrize("dof", [1, 3, 40, 900])
def test_noise_exceeds_any_evidence_no_more_often_than_the_bound_says_nor_far_less_often(dof):
    statistic = stats.chi2.isf(1e-3, dof)
    assert 1e-3 < np.exp(-evidence_of(statistic / dof, dof) / 2) < 3e-2


def test_a_fold_is_tested_from_sums_as_from_its_rows(plain, rng):
    order = rng.permutation(N_GATES)
    found = NestedFits(replace(plain.fit, sums=plain.sums(slice(200))), order).held_out_sums(
        plain.sums(slice(200, None))
    )
    fits = np.array([plain.refit(order[:k], slice(200))[2][200:] for k in range(N_GATES + 1)])
    p, r = fits - fits[0], plain.T[200:] - fits[0]
    expected = [(p * r).sum(axis=(1, 2)), (p * p).sum(axis=(1, 2)), np.full(len(p), (r * r).sum())]
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-6)


def test_the_fitted_ridge_is_the_noise_over_the_effects_variance(rng):
    F = rng.normal(size=(3000, 300))
    T = F @ rng.normal(scale=0.1, size=(300, 1)) + 2 * rng.normal(size=(3000, 1))
    fit = Regression(Sums(F.T @ F, F.T @ T, T.T[0] @ T, 3000), np.full(300, LINE), np.eye(300) > 0, RIDGES)
    assert 200 < fit.with_fitted_ridges().ridges[LINE] < 800


@pytest.mark.parametrize("n_rows", [200, 2000, 50_000])
def test_an_error_that_is_least_at_8_and_no_better_up_to_22_keeps_about_8(n_rows):
    counts = [0, 1, 2, 3, 4, 5, 6, 8, 12, 18, 22, 40]
    errors = np.interp(np.arange(41), counts, [1, 0.9, 0.8, 0.7, 0.6, 0.55, 0.5, 0.4, 0.401, 0.403, 0.402, 0.43])
    assert 8 <= best_count(errors, 40, 60, n_rows) <= 10


def test_columns_that_add_next_to_nothing_are_not_worth_their_price():
    """On so many rows, each of the last 55 columns is significant. Together they explain 0.55% of the target."""
    errors = np.interp(np.arange(61), [0, 5, 60], [1, 0.5, 0.4945])
    assert best_count(errors, 60, 60, n_rows=1_000_000) == 5


def test_a_few_faint_columns_are_worth_their_price():
    errors = np.interp(np.arange(61), [0, 5, 8, 60], [1, 0.5, 0.497, 0.497])
    assert best_count(errors, 60, 60, n_rows=1_000_000) == 8
