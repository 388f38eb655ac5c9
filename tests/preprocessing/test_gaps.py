"""Several targets, of which each is missing in some rows."""

import numpy as np
import pandas as pd
import pytest

from gradselect._dataset import reservoir
from tests.helpers import fit, kept
from tests.regression.tables import seeds

# Each turns two columns and their noise into two targets.
TARGETS = {
    "numbers": lambda X, noise: X + noise,
    "words": lambda X, noise: np.where(X + noise > 0, "high", "low"),
    "zeros and ones": lambda X, noise: 1.0 * (X + noise > 0),
    "rare labels": lambda X, noise: 1.0 * (X + noise > 1.5),
    "three classes": lambda X, noise: np.array(["low", "middle", "high"])[np.digitize(X + noise, [-0.5, 0.5])],
    "labels of a curve": lambda X, noise: np.where(np.abs(X) + noise > 1, "far", "near"),
    "words and numbers": lambda X, noise: {0: np.where((X + noise)[:, 0] > 0, "high", "low"), 1: (X + noise)[:, 1]},
}


def with_gaps(rng, X, kind):
    """Targets of the first two columns. The first is missing where column 5 is positive, and the second elsewhere."""
    y = pd.DataFrame(TARGETS[kind](X[:, :2], 0.5 * rng.normal(size=(len(X), 2))))
    return y.mask(np.column_stack([X[:, 5] > 0, X[:, 5] <= 0]))


@pytest.mark.parametrize("kind", TARGETS)
def test_a_column_that_only_tells_where_the_gaps_are_is_not_kept(kind):
    def trial(rng):
        X = rng.normal(size=(2000, 12))
        return kept(fit(X, with_gaps(rng, X, kind), "auto"))

    assert sum(trial(rng) == [0, 1] for rng in seeds(8)) >= 6


def test_nor_is_it_if_the_inputs_have_few_values(rng):
    X = rng.integers(2, size=(4000, 12)) - 0.5
    assert kept(fit(X, with_gaps(rng, X, "words"), "auto")) == [0, 1]


@pytest.mark.parametrize("kind", ["numbers", "words"])
def test_nor_is_it_in_a_stream_that_is_larger_than_its_sample(rng, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 4000)
    X = rng.normal(size=(8000, 12))
    frame = pd.DataFrame(X).add_prefix("x").join(with_gaps(rng, X, kind).add_prefix("y"))
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=2000)
    assert kept(fit(tmp_path / "table.parquet", ["y0", "y1"], "auto")) == [0, 1]
