"""The tests take the target and the rows' dependence as the data settled them."""

import numpy as np
import pandas as pd
import pytest

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR
from tests.fdr.test_selector import either, found
from tests.helpers import kept


@either
def test_whole_numbers_are_tested_as_a_quantity_and_as_classes(rng, find):
    """Column 0 raises the number a little, and column 1 marks the middle class."""
    X = rng.normal(size=(1500, 20))
    y = np.digitize(0.2 * X[:, 0] + rng.normal(size=1500), np.linspace(-1.2, 1.2, 8))
    X[:, 1] += y == 4
    tested = found(X, y + 1, find)  # Balanced numbers from 0 would be taken for classes alone.
    assert "could be classes or a quantity" in tested.notes_[0]
    assert kept(tested) == [0, 1]
    assert tested.pvalues_[0] < found(X, y, find, task="classification").pvalues_[0]


@either
def test_placeholders_in_the_target_are_those_of_the_selector(rng, find):
    X = rng.normal(size=(400, 10))
    y = np.where(X[:, 1] > 1, 3.0, X[:, 0] + rng.normal(size=400))
    assert kept(found(X, y, find, target_placeholders=[3.0])) == [0]


@pytest.mark.filterwarnings("ignore::gradselect.exceptions.GradSelectWarning")
def test_a_date_index_is_the_timestamps_unless_the_user_says_otherwise(rng):
    walks = pd.DataFrame(rng.normal(size=(500, 21)).cumsum(axis=0), pd.date_range("2020", periods=500)).add_prefix("x")
    y = walks.pop("x20")
    selector = GradientFeatureSelectorFDR(0.02, selector=GradientFeatureSelector(), random_state=0)
    assert selector.fit(walks, y).n_features_ == 0
    assert "timestamps" in " ".join(selector.notes_)
    assert selector.fit(walks, y, groups=False, timestamps=False).n_features_ > 10
    assert selector.notes_ == []


@either
@pytest.mark.parametrize("form", ["numbers", "words", "with a covariate", "with subjects"])
def test_a_column_that_only_tells_where_one_of_several_targets_is_missing_is_no_discovery(rng, find, form):
    X = rng.normal(size=(1000, 10))
    y = pd.DataFrame(X[:, :2] * [2, 1] + rng.normal(size=(1000, 2)))
    if form == "words":
        y = pd.DataFrame(np.where(y > 0, "high", "low"))
    y.loc[X[:, 5] > 0, 0] = np.nan
    keep = [0] if form == "with a covariate" else None
    groups = np.arange(1000) // 4 if form == "with subjects" else None
    assert kept(found(X, y, find, groups=groups, keep=keep)) == [0, 1]


def test_under_drift_the_pvalues_do_not_hang_on_rounding(rng):
    """Each stretch of time is a unit and has a level of its own, so a unit's residuals add up to rounding error."""
    X = rng.normal(size=(500, 8))
    y = X[:, :4].sum(axis=1) + 0.4 * rng.normal(size=500).cumsum() + rng.normal(size=500)
    selector = GradientFeatureSelectorFDR(find="necessary", random_state=0)
    log_pvalues = [
        np.log(selector.fit(X, target, timestamps=np.arange(500)).pvalues_[:4])
        for target in (y, y + 1e-5 * rng.normal(size=500))
    ]
    np.testing.assert_allclose(*log_pvalues, rtol=1e-3)
