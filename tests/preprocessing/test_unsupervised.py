import numpy as np
import pandas as pd
import pytest
import torch
from scipy import linalg, stats
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from torch.utils.data import TensorDataset

from gradselect._dataset.validation import check_dataset
from gradselect._preprocessing.target_unsupervised import Unsupervised
from tests.helpers import blocks, fit, kept


def blocks_kept(*data, **arguments):
    return sorted(column % 4 for column in kept(fit(*data, n_features=4, task="unsupervised", **arguments)))


def test_one_column_of_each_block_is_kept():
    assert all(blocks_kept(blocks(rng)) == [0, 1, 2, 3] for rng in map(np.random.default_rng, range(10)))


def test_a_forgotten_target_names_the_option_and_a_given_one_is_ignored(rng):
    X = blocks(rng)
    with pytest.raises(ValueError, match="task='unsupervised'"):
        fit(X)
    np.testing.assert_array_equal(fit(X, X[:, 0], task="unsupervised").scores_, fit(X, task="unsupervised").scores_)


def test_categories_gaps_and_a_data_set_of_bare_rows_are_taken(rng):
    X = blocks(rng)
    assert blocks_kept(TensorDataset(torch.tensor(X))) == [0, 1, 2, 3]
    frame = pd.DataFrame(X).mask(rng.random(X.shape) < 0.05)
    for column in range(0, 30, 4):
        frame[column] = np.where(X[:, column] > 0, "high", "low")
    assert blocks_kept(frame) == [0, 1, 2, 3]


@pytest.mark.parametrize("n_parts", [1, 3])
def test_the_targets_are_the_principal_components_from_any_number_of_processes(rng, n_parts):
    X = blocks(rng) * rng.uniform(1, 100, 30)
    rows = check_dataset(X := X[np.argsort(X[:, 0])], None)
    parts = [Unsupervised.summarise(rows.take(part)) for part in np.array_split(np.arange(300), n_parts)]
    scores = Unsupervised.merge(parts, None).read(rows)[0]
    expected = PCA(4).fit_transform(stats.zscore(X))
    np.testing.assert_allclose(
        np.abs(scores[:, :4]), np.abs(expected) * np.sqrt(1 - 1 / expected.var(axis=0)), atol=0.02
    )


def test_five_columns_explain_as_much_of_held_out_rows_as_pivoted_qr_s():
    X = load_digits().data
    Z = stats.zscore(X[:, (X > 0).mean(axis=0) > 0.05])
    train, test = Z[::2], Z[1::2]
    ours, pivots = kept(fit(train, None, 5, task="unsupervised")), linalg.qr(train, pivoting=True)[2][:5]
    explained = [LinearRegression().fit(train[:, some], train).score(test[:, some], test) for some in (ours, pivots)]
    assert explained[0] >= explained[1]
