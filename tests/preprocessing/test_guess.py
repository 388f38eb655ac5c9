import numpy as np
import pandas as pd
import pytest

from gradselect._dataset.validation import check_dataset
from tests.helpers import fit, kept
from tests.preprocessing.helpers import resolved

RNG = np.random.default_rng(0)


def infer_task(target):
    return resolved(target).task


@pytest.mark.parametrize(
    "target",
    [
        RNG.integers(50, 900, 300) * 1000,
        RNG.choice([199, 299, 499, 999], 300),
        RNG.integers(18, 80, 300).astype(float),
        RNG.integers(0, 100, 2000),
        *[RNG.poisson(mean, n_rows) for mean in (0.7, 3, 10, 200) for n_rows in (100, 5000)],
        RNG.geometric(0.2, 1000),
        RNG.normal(size=50),
        RNG.integers(0, 2, (50, 3)),
    ],
)
def test_prices_and_counts_are_quantities(target):
    assert infer_task(target) == "regression"


@pytest.mark.parametrize(
    "target",
    [
        np.array(["a", "b", "c"]),
        np.array([True, False]),
        np.array([-1.0, 1.0, 1.0]),
        np.arange(500) % 10,
        np.arange(400) % 40 + 1,
        np.repeat([0, 1, 2], [100, 10, 50]),
    ],
)
def test_labels_are_classes(target):
    assert infer_task(target) == "classification"


def test_a_doubtful_target_says_how_it_was_read_unless_it_is_settled(planted):
    X, y = planted
    stars = np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8])) + 1
    selector = fit(X, stars)
    assert selector.task_ == "classification"
    assert "ranked for both" in selector.notes_[0]
    selector = fit(X, stars, task="regression")
    assert (selector.task_, selector.notes_) == ("regression", [])
    assert fit(X, pd.Series(stars * 100, dtype="category")).task_ == "classification"


@pytest.mark.parametrize("codes", [(250, 252, 714, 715), (1, 2, 30, 31), (-400, -399, 5, 6)])
def test_a_column_that_tells_neighbouring_codes_apart_is_kept(rng, codes):
    X = rng.normal(size=(600, 30))
    halves = X[:, :2] + 0.7 * rng.normal(size=(600, 2)) > 0
    assert kept(fit(X, np.array(codes)[2 * halves[:, 0] + halves[:, 1]], 2)) == [0, 1]


def test_so_it_is_among_thirty_codes(rng):
    X = rng.normal(size=(1500, 20))
    chapters = np.digitize(X[:, 0] + 0.5 * rng.normal(size=1500), np.linspace(-1.3, 1.3, 14))
    assert kept(fit(X, 100 + 40 * chapters + (X[:, 1] + 0.5 * rng.normal(size=1500) > 0), 2)) == [0, 1]


def test_the_columns_of_a_count_are_kept_with_their_direction(rng):
    X = rng.normal(size=(600, 30))
    selector = fit(X, rng.poisson(np.exp(1 + 0.2 * X[:, :3] @ [1, -1, 1])))
    assert (selector.task_, kept(selector)) == ("regression", [0, 1, 2])
    assert selector.summary()["direction"].sort_index().tolist()[:3] == ["rising", "falling", "rising"]


def test_the_outputs_for_both_readings_are_the_number_and_span_the_classes(rng):
    target = rng.choice([250, 252, 401, 714, 715], 300, p=[0.4, 0.3, 0.1, 0.1, 0.1])
    kind = resolved(target)
    values, weights = kind.read(check_dataset(np.zeros((300, 1)), target))
    outputs = kind.target_transform(values, weights)(values)
    assert np.corrcoef(outputs[:, 0], target)[0, 1] == pytest.approx(1)
    assert np.linalg.matrix_rank(outputs) == 4
    np.testing.assert_allclose(outputs.mean(axis=0), 0, atol=1e-12)
    assert np.square(outputs).sum(axis=1).mean() == pytest.approx(1)


def test_many_numbered_classes_of_uneven_size_are_ranked_as_classes_too(rng):
    labels = rng.integers(90, size=1800)
    X = rng.normal(size=(1800, 20))
    X[:, 5:8] += 0.6 * rng.normal(size=(90, 3))[labels]
    assert kept(fit(X, labels)) == [5, 6, 7]
