"""Tables that once misled the method. Each claim is a rate over several seeds."""

import numpy as np
import pandas as pd
import pytest

from gradselect.exceptions import NoSignalWarning
from tests.helpers import best_first, fit, kept
from tests.regression import tables
from tests.regression.tables import few_noisy_rows, fit_shuffled, seeds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "n_seeds", "least"),
    [
        (tables.flags_with_sentinels, 5, 1),
        (tables.mostly_sentinels, 5, 1),
        (tables.tails_drive_the_target, 10, 0.9),
        (few_noisy_rows, 20, 0.9),
        (tables.pair_of_bends, 3, 1),
        (tables.small_friedman, 10, 0.95),  # which cleaning the target must not erase, nor the next two
        (tables.small_xor, 10, 0.95),
        (tables.suppressor, 10, 0.95),
    ],
)
def test_the_true_columns_rank_first(make, n_seeds, least):
    assert tables.share_found(make, tables.ALL[make], n_seeds) >= least


@pytest.mark.slow
def test_rare_flags_with_large_outcomes_rank_first_and_the_small_effects_next():
    for rng in seeds(5):
        order = best_first(fit(*tables.rare_large_outcomes(rng)[:2]))
        assert (sorted(order[:3]), sorted(order[3:9])) == ([0, 1, 2], list(range(3, 9)))


@pytest.mark.slow
def test_of_a_column_and_its_rounded_copy_one_is_kept_and_the_other_named_its_twin():
    for rng in seeds(5):
        frame = pd.DataFrame(rng.normal(size=(2000, 20))).add_prefix("x")
        frame["minutes"] = rng.normal(180, 50, 2000).round(1)
        frame["charge"] = (0.17 * frame.minutes).round(2)
        y = frame.minutes / 25 + frame.iloc[:, :5] @ [1, 0.8, 0.6, 0.4, 0.3] + rng.normal(size=2000)
        summary = fit(frame, y, "auto").summary().set_index("name").loc[["minutes", "charge"]].sort_values("rank")
        assert summary.kept.tolist() == [True, False]
        assert summary.resembles.iloc[1] == summary.index[0]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [str, int])
def test_a_kept_batch_is_adjusted_for(dtype):
    counts, ranks = [], []
    for rng in seeds(20):
        batch, X = np.arange(330) % 30, rng.normal(size=(330, 130))
        level = rng.normal(size=30)
        X[:, :10] += (level[:, None] + rng.normal(size=(30, 10)))[batch]
        frame = pd.DataFrame(X).add_prefix("x").assign(batch=batch.astype(dtype))
        selector = fit(frame, 2 * level[batch] + rng.normal(size=330) > 0, "auto", keep=["batch"])
        counts.append(selector.n_features_)
        ranks.append(selector.ranking_[:10])
    assert counts.count(1) >= 18
    assert 50 < np.mean(ranks) < 100  # the others' ranks are 2 to 131


@pytest.mark.slow
def test_on_few_noisy_rows_auto_keeps_the_true_columns_and_little_noise():
    chosen = [fit_shuffled(*few_noisy_rows(rng), rng, "auto") for rng in seeds(20)]
    assert np.mean([len(columns) <= 10 for columns in chosen]) >= 0.9
    assert np.mean([(columns < 5).sum() for columns in chosen]) >= 4.5


@pytest.mark.slow
def test_in_wide_noise_auto_warns_and_keeps_one_column_or_the_given_ones(recwarn):
    counts = [fit(rng.normal(size=(96, 3000)), rng.normal(size=96), "auto").n_features_ for rng in seeds(10)]
    assert counts.count(1) == sum(warning.category is NoSignalWarning for warning in recwarn) >= 9
    rng = np.random.default_rng(0)
    assert kept(fit(rng.normal(size=(96, 3000)), rng.normal(size=96), "auto", keep=[4, 9])) == [4, 9]


def test_no_two_ranks_share_a_score(rng):
    scores = np.sort(fit(*few_noisy_rows(rng)[:2], keep=[8, 9, 10]).scores_)
    assert (scores[1:] / scores[:-1] > 1 + 1e-6).all()
