"""Designs whose target is balanced within subjects."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from gradselect import GradientFeatureSelectorFDR
from gradselect._dataset import reservoir
from gradselect._dataset.dependence import Dependence
from gradselect._preprocessing.pairing import as_paired, is_paired
from gradselect._utils.processes import SINGLE_PROCESS
from tests.helpers import encoded_of, fit, kept
from tests.regression.tables import seeds

FIVE = [0, 1, 2, 3, 4]


def design(rng, n_subjects=40, pattern=(0, 1), spread=10.0, shift=1.5, n_columns=200):
    """Each subject has a row for each target in ``pattern``, and a level in each column. The first five shift."""
    subjects = np.repeat(np.arange(n_subjects), len(pattern))
    y = np.tile(pattern, n_subjects)
    X = rng.normal(size=(len(y), n_columns)) + spread * rng.normal(size=(n_subjects, n_columns))[subjects]
    X[:, :5] += shift * y[:, None]
    return X, y, subjects


def says_paired(selector):
    return any("paired" in note for note in selector.notes_)


@pytest.mark.parametrize("spread", [0, 1, 30])
@pytest.mark.parametrize("pattern", [(0, 1), (1, 0, 0, 0), (0.0, 0.5, 1.2)], ids=["pairs", "matched", "time points"])
def test_the_columns_that_shift_come_first_however_the_subjects_differ(rng, spread, pattern):
    X, y, subjects = design(rng, n_subjects=100, pattern=pattern, spread=spread)
    selector = fit(X, y, 5, groups=subjects)
    assert kept(selector) == FIVE
    assert selector.losses_[:5].sum() > 0.4
    assert says_paired(selector)


@pytest.mark.parametrize("spread", [1, 30])
def test_auto_keeps_the_five_and_at_most_ten(spread):
    n_found = []
    for rng in seeds(8):
        X, y, subjects = design(rng, spread=spread)
        selector = fit(X, y, "auto", groups=subjects)
        assert selector.n_features_ <= 10
        n_found.append(selector.support_[:5].sum())
    assert np.mean(n_found) >= 4.75


def test_columns_that_share_the_subjects_levels_explain_nothing(rng):
    X, y, subjects = design(rng, 500, spread=0, shift=0.5, n_columns=30)
    selector = fit(X + 5 * rng.normal(size=(500, 1))[subjects], y, 5, groups=subjects)
    assert kept(selector) == FIVE
    assert selector.losses_[5:].max() < 0.02 < selector.losses_[:5].min()


@pytest.mark.parametrize("n_levels", [1, 200])
def test_the_five_come_first_in_nearly_every_trial_even_if_all_columns_share_one_level(n_levels):
    def found(rng):
        X, y, subjects = design(rng, spread=0)
        return kept(fit(X + 10 * rng.normal(size=(40, n_levels))[subjects], y, 5, groups=subjects)) == FIVE

    assert sum(map(found, seeds(8))) >= 7


def with_gaps(rng, X, y, subjects):
    return np.where(rng.random(X.shape) < 0.1, np.nan, X), y, subjects


def with_placeholders(rng, X, y, subjects):
    return np.where(rng.random(X.shape) < 0.1, -9999, X), y, subjects


def with_dropouts(rng, X, y, subjects):
    stays = (y == 0) | (subjects % 4 > 0)
    return X[stays], y[stays], subjects[stays]


def shuffled_and_named(rng, X, y, subjects):
    order = rng.permutation(len(y))
    labels = np.where(y, "after", "before")
    return X[order].astype(np.float32), labels[order], subjects[order].astype(str)


def as_sparse(rng, X, y, subjects):
    is_stored = (rng.random((subjects.max() + 1, X.shape[1])) < 0.7)[subjects]
    return sparse.csr_matrix(X * is_stored), y, subjects


@pytest.mark.parametrize("spoil", [with_gaps, with_placeholders, with_dropouts, shuffled_and_named, as_sparse])
def test_they_do_so_in_an_untidy_table(rng, spoil):
    X, y, subjects = spoil(rng, *design(rng, 80))
    assert kept(fit(X, y, 5, groups=subjects)) == FIVE


def test_a_category_and_a_curve_are_found_in_matched_pairs(rng):
    X, y, subjects = design(rng, 300, shift=0, n_columns=20)
    X[:, 0] = rng.normal(size=600) * (1 + y)
    frame = pd.DataFrame(X).add_prefix("x").assign(x1=np.where(rng.random(600) < 0.3 + 0.25 * y, "smoker", "other"))
    assert kept(fit(frame, y, 2, groups=subjects)) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("n_subjects", "pattern"), [(30_000, (0, 1)), (3, [0] * 10_000 + [1] * 10_000)])
def test_a_tall_table_is_paired_although_samples_and_batches_divide_its_subjects(rng, n_subjects, pattern):
    X, y, subjects = design(rng, n_subjects, pattern, shift=0.1, n_columns=20)
    assert kept(fit(X, y, 5, groups=subjects)) == FIVE


def test_a_stream_that_is_larger_than_its_sample_is_paired_in_that_sample(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 2000)
    X, y, subjects = design(rng, 2000, shift=1, n_columns=20)
    pd.DataFrame(X).add_prefix("x").assign(y=y, subject=subjects).to_parquet(tmp_path / "t.parquet", row_group_size=500)
    selector = fit(tmp_path / "t.parquet", "y", 5, groups="subject")
    assert kept(selector) == FIVE
    assert says_paired(selector)


def test_a_target_that_varies_freely_or_between_subjects_is_not_paired():
    subjects = np.arange(120) // 2
    for rng in seeds(10):
        X = rng.normal(size=(120, 2))
        fixed = rng.normal(size=60)[subjects]
        for y in (rng.normal(size=120), rng.integers(2, size=120), fixed, np.column_stack([np.arange(120) % 2, fixed])):
            assert not is_paired(encoded_of(X, y, groups=subjects), SINGLE_PROCESS)


def test_the_fdr_selector_handles_the_subjects_itself(rng):
    X, y, subjects = design(rng, spread=1, n_columns=20)
    assert not says_paired(GradientFeatureSelectorFDR(random_state=0).fit(X, y, groups=subjects))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_without_their_levels_rows_are_uncorrelated_and_differ_as_before(rng, container):
    X, y, subjects = design(rng, 2000, shift=0, n_columns=6)
    X[:, :5] += 10 * rng.normal(size=(2000, 1))[subjects]
    X[:, 5] = subjects % 7
    encoded = encoded_of(container(X), y, groups=subjects)
    values = as_paired(encoded, encoded, SINGLE_PROCESS).read_columns(np.arange(6))
    np.testing.assert_allclose(values[::2] - values[1::2], X[::2] - X[1::2], atol=1e-4)
    assert np.abs(np.corrcoef(values[::2, :5].T, values[1::2, :5].T) - np.eye(10)).max() < 0.1
    np.testing.assert_array_equal(values[:, 5], X[:, 5])


def test_the_contrasts_give_the_sums_and_the_degrees_of_freedom_of_a_fit_with_a_level_for_each_subject(rng):
    subjects = rng.permutation(np.repeat(np.arange(20), rng.integers(2, 6, size=20)))
    values = rng.normal(size=(len(subjects), 3))
    weights = rng.uniform(0.1, 3, size=len(subjects))
    paired = Dependence(subjects, has_subjects=True, is_paired=True)
    (contrasts,), contrast_weights = paired.decorrelated(weights, torch.from_numpy(values.T))

    levels = np.eye(20)[subjects] * np.sqrt(weights)[:, None]
    scaled = values * np.sqrt(weights)[:, None]
    residuals = scaled - levels @ np.linalg.lstsq(levels, scaled, rcond=None)[0]
    np.testing.assert_allclose(contrasts.numpy() * contrast_weights @ contrasts.numpy().T, residuals.T @ residuals)
    assert len(contrast_weights) == len(subjects) - 20
