"""Tables that once misled the method. Each claim is a rate over several seeds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

from gradselect.exceptions import NoSignalWarning
from tests.helpers import best_first, fit, kept
from tests.ranking.test_planted import fit_shuffled


def seeds(count):
    return map(np.random.default_rng, range(count))


def share_found(make, n_true, n_seeds=10):
    return np.mean([fit_shuffled(*make(rng), None, rng, n_true) < n_true for rng in seeds(n_seeds)])


@pytest.mark.parametrize("kind", ["flags", "normal"])
def test_a_sentinel_does_not_set_the_scale(kind):
    def make(rng):
        X = (rng.random((3000, 30)) < 0.1) * 1.0 if kind == "flags" else rng.normal(size=(3000, 30))
        y = X[:, :3].sum(axis=1) / X.std() + rng.normal(size=3000)
        return np.where(rng.random(X.shape) < (0.15 if kind == "flags" else 0.55), -9999, X), y

    assert share_found(make, 3, 5) == 1


def test_rare_flags_with_large_outcomes_rank_first_and_the_small_effects_next():
    for rng in seeds(5):
        X = rng.normal(size=(3000, 20))
        X[:, 17:] = rng.random((3000, 3)) < 0.005
        order = best_first(fit(X, 1000 * X[:, 17:].sum(axis=1) + X[:, :6].sum(axis=1) + rng.normal(size=3000)))
        assert (sorted(order[:3]), sorted(order[3:9])) == ([17, 18, 19], list(range(6)))


def test_columns_whose_tails_drive_the_target_rank_first():
    def make(rng):
        Z = rng.normal(size=(3000, 20))
        X = np.exp(2 * Z)
        excess = np.maximum(X[:, :3] - np.quantile(X[:, :3], 0.98, axis=0), 0).sum(axis=1)
        return X, excess + Z[:, 3:9].sum(axis=1) + rng.normal(size=3000)

    assert share_found(make, 3) >= 0.9


def test_of_a_column_and_its_rounded_copy_one_is_kept_and_the_other_named_its_twin():
    for rng in seeds(5):
        frame = pd.DataFrame(rng.normal(size=(2000, 20))).add_prefix("x")
        frame["minutes"] = rng.normal(180, 50, 2000).round(1)
        frame["charge"] = (0.17 * frame.minutes).round(2)
        y = frame.minutes / 25 + frame.iloc[:, :5] @ [1, 0.8, 0.6, 0.4, 0.3] + rng.normal(size=2000)
        summary = fit(frame, y, "auto").summary().set_index("name").loc[["minutes", "charge"]].sort_values("rank")
        assert summary.kept.tolist() == [True, False]
        assert summary.resembles.iloc[1] == summary.index[0]


@pytest.mark.parametrize("dtype", [str, int])
def test_a_kept_batch_is_adjusted_for(dtype):
    counts, ranks = [], []
    for rng in seeds(10):
        batch, X = np.arange(330) % 30, rng.normal(size=(330, 130))
        level = rng.normal(size=30)
        X[:, :10] += (level[:, None] + rng.normal(size=(30, 10)))[batch]
        frame = pd.DataFrame(X).add_prefix("x").assign(batch=batch.astype(dtype))
        selector = fit(frame, 2 * level[batch] + rng.normal(size=330) > 0, "auto", keep=["batch"])
        counts.append(selector.n_features_)
        ranks.append(selector.ranking_[:10])
    assert counts.count(1) >= 9
    assert 50 < np.mean(ranks) < 100  # the others' ranks are 2 to 131


def five_among_two_hundred(rng):
    X = rng.normal(size=(300, 200))
    return X, X[:, :5].sum(axis=1) + 1.5 * rng.normal(size=300) > 0


def test_few_noisy_rows_give_the_true_columns():
    assert share_found(five_among_two_hundred, 5, 20) >= 0.9


def test_on_few_noisy_rows_auto_keeps_the_true_columns_and_little_noise():
    chosen = [fit_shuffled(*five_among_two_hundred(rng), None, rng, "auto") for rng in seeds(20)]
    assert np.mean([len(columns) <= 10 for columns in chosen]) >= 0.9
    assert np.mean([(columns < 5).sum() for columns in chosen]) >= 4.5


def test_in_wide_noise_auto_warns_and_keeps_one_column_or_the_given_ones(recwarn):
    counts = [fit(rng.normal(size=(96, 3000)), rng.normal(size=96), "auto").n_features_ for rng in seeds(10)]
    assert counts.count(1) == sum(warning.category is NoSignalWarning for warning in recwarn) >= 9
    rng = np.random.default_rng(0)
    assert kept(fit(rng.normal(size=(96, 3000)), rng.normal(size=96), "auto", keep=[4, 9])) == [4, 9]


def test_an_interaction_between_two_bends_is_found():
    def make(rng):
        X = rng.binomial(2, 0.5, size=(1600, 1000))
        return X, (X[:, 0] == 1) ^ (X[:, 1] == 1) ^ (rng.random(1600) < 0.15)

    assert share_found(make, 2, 3) == 1


def small_friedman(rng):
    return make_friedman1(400, 50, noise=1.0, random_state=int(rng.integers(1000)))


def small_xor(rng):
    X = rng.normal(size=(150, 12))
    return X, (X[:, 0] > 0) ^ (X[:, 1] > 0)


def suppressor(rng):
    """The second column has no slope of its own, but removes the first one's error."""
    X, truth = rng.normal(size=(200, 30)), rng.normal(size=200)
    X[:, 0] = truth + X[:, 1]
    return X, truth + 0.5 * rng.normal(size=200)


@pytest.mark.parametrize(("make", "n_true"), [(small_friedman, 5), (small_xor, 2), (suppressor, 2)])
def test_cleaning_a_small_table_s_target_erases_no_bend_or_interaction(make, n_true):
    assert share_found(make, n_true) >= 0.95


def test_no_two_ranks_share_a_score(rng):
    scores = np.sort(fit(*five_among_two_hundred(rng), keep=[8, 9, 10]).scores_)
    assert (scores[1:] / scores[:-1] > 1 + 1e-6).all()
