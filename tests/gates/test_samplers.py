from dataclasses import replace

import numpy as np

from gradselect._gates.batches import BatchSampler, rare_outcome_factors, strata_tally
from tests import helpers


def table_of(classes, weights=None):
    return helpers.table_of(np.arange(len(classes))[:, None], classes.astype(str), weights)


def test_an_epoch_holds_each_row_once_and_each_batch_the_classes_evenly():
    classes = np.arange(200) % 4
    batches = [BatchSampler(table_of(classes), 40, seed=0)(number)[0] for number in range(5)]
    assert sorted(np.concatenate(batches)) == list(range(200))
    assert all(np.bincount(classes[batch]).tolist() == [10] * 4 for batch in batches)


def test_a_batch_depends_on_its_number_alone():
    forwards, backwards = (BatchSampler(table_of(np.arange(100) % 2), 30, seed=1) for _ in range(2))
    expected = [forwards(number)[0].tolist() for number in range(9)]
    assert [backwards(number)[0].tolist() for number in reversed(range(9))] == expected[::-1]


def test_batch_weights_are_unbiased(rng):
    weights = np.exp(1.5 * rng.normal(size=60)) + 0.5
    sampler, totals = BatchSampler(table_of(np.arange(60) % 2, weights), 20, seed=0), np.zeros(60)
    for positions, batch_weights in map(sampler, range(4000)):
        totals[positions] += batch_weights
    np.testing.assert_allclose(totals / 4000, weights / weights.max(), rtol=0.15)


def test_every_batch_holds_all_rows_of_a_rare_class():
    classes = (np.arange(10_000) < 20).astype(int)
    factors = rare_outcome_factors(strata_tally(table := table_of(classes)), 320)
    sampler = BatchSampler(replace(table, weights=factors[table.strata]), 320, seed=0)
    assert all(classes[sampler(number)[0]].sum() >= 18 for number in range(20))
