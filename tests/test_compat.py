import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from gradselect.compat import FeatureGradientSelector


@pytest.fixture
def labelled(planted):
    return planted[0], (planted[1] > 0).astype(int)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix, pd.DataFrame])
def test_a_script_for_nni_s_selector_runs(labelled, convert):
    X, y = labelled
    selector = FeatureGradientSelector(n_features=3, n_epochs=2, learning_rate=0.2, max_time=60).fit(convert(X), y)
    assert selector.get_selected_features().tolist() == selector.get_support(indices=True).tolist() == [0, 1, 2]
    assert selector.scores_.argmax() == 0
    reduced = selector.transform(convert(X))
    assert type(reduced) is type(convert(X))
    restored = sparse.csr_matrix(selector.inverse_transform(reduced)).toarray()
    np.testing.assert_array_equal(restored, X * (np.arange(12) < 3))
    assert selector.set_n_features(1).selected_features_.tolist() == [0]
    assert selector.set_top_percentile(0.5).get_support().sum() == 6


def test_it_clones_and_cross_validates(labelled):
    assert cross_val_score(make_pipeline(FeatureGradientSelector(), LogisticRegression()), *labelled, cv=2).min() > 0.85


def test_max_features_caps_the_automatic_count(planted):
    counts = [
        FeatureGradientSelector(max_features=n, classification=False).fit(*planted).get_support().sum() for n in (2, 9)
    ]
    assert counts == [2, 3]


def test_balanced_says_whether_a_rare_class_counts_as_much_as_a_common_one(rng):
    y = rng.choice(3, size=1000, p=[0.48, 0.48, 0.04])
    X = rng.normal(size=(1000, 4))
    X[:, 0] += 1.5 * (y == 1)
    X[:, 1] += 2.5 * (y == 2)
    assert FeatureGradientSelector(n_features=1).fit(X, y).selected_features_.tolist() == [1]
    assert FeatureGradientSelector(n_features=1, balanced=False).fit(X, y).selected_features_.tolist() == [0]


def test_groups_are_groups_of_columns(labelled):
    groups = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0]
    assert FeatureGradientSelector(n_features=1).fit(*labelled, groups).selected_features_.tolist() == [0, 10, 11]
    alone = FeatureGradientSelector(n_features=1).fit(*labelled)
    assert alone.set_n_features(1, groups).transform(labelled[0]).shape == (400, 3)


def test_partial_fit_works_and_an_argument_without_meaning_warns_once(labelled):
    X, y = labelled
    selector = FeatureGradientSelector(order=6, n_features=3, init="on")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for chunk in np.array_split(np.arange(400), 3):
            selector.partial_fit(X[chunk], y[chunk], n_classes=2)
        assert selector.get_selected_features().tolist() == [0, 1, 2]
        selector.fit(X, y)
    assert [str(warning.message).split()[0] for warning in caught] == ["order", "init"]


def test_misuse_is_explained(labelled):
    with pytest.raises(NotFittedError):
        FeatureGradientSelector().get_selected_features()
    with pytest.raises(ValueError, match="not both"):
        FeatureGradientSelector(n_features=2, max_features=3).fit(*labelled)
    with pytest.raises(ValueError, match="each of the 12 columns"):
        FeatureGradientSelector().fit(*labelled, groups=[0, 1])
