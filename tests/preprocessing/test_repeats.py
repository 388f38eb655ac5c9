import numpy as np

from tests.helpers import table_of


def test_copied_rows_merge_with_their_summed_weight(rng):
    X, y = rng.normal(size=(20, 30)), rng.normal(size=20)
    rows = np.r_[np.arange(20), 3, 3, 5, 7]
    X = X[rows]
    X[-1, -1] += 1  # no longer a copy
    merged = table_of(X, y[rows])
    assert merged.rows.tolist() == [*range(20), 23]
    assert merged.weights[[3, 5, 7]].tolist() == [3, 2, 1]


def test_rows_that_are_equal_by_chance_or_merely_similar_stay_apart(rng):
    bits = rng.integers(0, 2, (2000, 6))
    assert len(table_of(bits, bits[:, 0] ^ bits[:, 1])) == 2000
    along = rng.random(500)
    assert len(table_of(along[:, None] + 0.001 * rng.normal(size=(500, 40)), along > 0.5)) == 500


def test_equal_rows_are_copies_only_within_one_subject(rng):
    X = rng.normal(size=(20, 30))
    y = rng.normal(size=20)
    rows = np.r_[np.arange(20), 3, 5]
    subjects = np.r_[np.arange(20), 3, 99]
    assert table_of(X[rows], y[rows], groups=subjects).rows.tolist() == [*range(20), 21]
