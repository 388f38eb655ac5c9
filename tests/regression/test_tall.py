import numpy as np
import pytest

from gradselect.exceptions import NoSignalWarning
from tests.helpers import faint_effects, fit, kept, nearly_exact


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_faint_slopes_bends_and_waves_are_found(rng, model):
    assert kept(fit(*faint_effects(rng), 6, model=model)) == list(range(6))


def test_a_strong_pair_is_found_beside_faint_effects_and_auto_counts_both(rng):
    X, y = faint_effects(rng)
    assert kept(fit(X, y + np.sign(X[:, 6] * X[:, 7]), "auto")) == list(range(8))


@nearly_exact
def test_faint_effects_are_found_behind_a_dominant_one_and_its_near_copies(rng):
    X, y = faint_effects(rng)
    X[:, 20:] = X[:, [19]] + 0.3 * X[:, 20:]
    assert kept(fit(X, y + 20 * X[:, 19], 7)) == [*range(6), 19]


def test_more_rows_give_a_better_selection(rng):
    X, y = faint_effects(rng, spread=0.025)
    found = [fit(X[:n_rows], y[:n_rows], 6).support_[:6].sum() for n_rows in (2000, len(X))]
    assert found[0] < found[1] == 6


def test_auto_counts_weak_effects_in_a_few_thousand_rows(rng):
    X = rng.normal(size=(4000, 40))
    assert kept(fit(X, 0.11 * X[:, :6].sum(axis=1) + rng.normal(size=4000), "auto")) == list(range(6))


def test_a_tall_table_of_one_subject_is_ranked(rng):
    X = rng.normal(size=(7000, 9))
    assert kept(fit(X, X[:, :3].sum(axis=1) + rng.normal(size=7000), groups=np.zeros(7000))) == [0, 1, 2]


def test_auto_warns_on_tall_noise(rng):
    with pytest.warns(NoSignalWarning):
        fit(rng.normal(size=(8000, 20)), rng.normal(size=8000), "auto")


def test_columns_that_only_tell_subjects_apart_gain_nothing_from_many_rows(rng):
    groups, X = np.arange(8000) % 40, rng.normal(size=(8000, 20))
    X[:, 10:] = rng.normal(size=(40, 10))[groups]
    selector = fit(X, 0.3 * X[:, :3].sum(axis=1) + rng.normal(size=40)[groups], groups=groups)
    assert kept(selector) == [0, 1, 2]


def test_the_screen_admits_a_faint_bend_and_hardly_any_noise(rng):
    X = rng.standard_normal((100_000, 150), dtype=np.float32)
    measured = ~np.isnan(fit(X, X[:, 0] + 0.03 * X[:, 1] ** 2 + rng.normal(size=len(X))).losses_)
    assert measured[1]
    assert measured.sum() < 50
