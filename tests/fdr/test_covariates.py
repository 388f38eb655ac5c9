"""Whatever the columns in keep do to both the target and other columns, the rate holds or the fit is refused."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR
from gradselect._fdr.study import Basis, FixedEffects
from gradselect.exceptions import GradSelectWarning

pytestmark = pytest.mark.filterwarnings("ignore::gradselect.exceptions.NoSignalWarning")

BATCH_SIZES = {
    "some of one row": [1] * 60 + [24] * 10,
    "most of one row": [1] * 400 + [10] * 15,
    "one to three rows": [1, 2, 3] * 70,
    "thousands of pairs": [2] * 3000 + [1] * 500,
}
SPELLINGS = {
    "text": lambda batch: [f"plate {number}" for number in batch],
    "categorical": pd.Categorical,
    "whole numbers": lambda batch: batch,
    "dates": lambda batch: pd.Timestamp("2020-01-01") + pd.to_timedelta(batch, unit="D"),
}


def fitted(X, y, keep, find="relevant", fdr=0.01, **arguments):
    selector = GradientFeatureSelector(keep=keep)
    return GradientFeatureSelectorFDR(fdr, find=find, selector=selector, random_state=0).fit(X, y, **arguments)


def discovered(selector):
    return {int(columns[0]) for columns in selector.discoveries_}


def batched(rng, sizes):
    """Return 31 columns, the target and each row's batch. The batch moves them all; only column 0 has an effect."""
    batch = rng.permutation(rng.permutation(len(sizes)).repeat(sizes))
    shift = 2 * rng.normal(size=len(sizes))[batch]
    own = rng.normal(size=(len(batch), 31))
    y = shift + own[:, 0] + rng.normal(size=len(batch))
    return pd.DataFrame(own + shift[:, None]).add_prefix("x"), y, batch


def assert_only_the_first_is_found(selector):
    assert 0 in discovered(selector)
    assert len(selector.discoveries_) <= 2


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("sizes", BATCH_SIZES)
def test_rows_that_are_alone_in_their_batch_carry_nothing(rng, sizes, spelling):
    X, y, batch = batched(rng, BATCH_SIZES[sizes])
    selector = fitted(X.assign(batch=SPELLINGS[spelling](batch)), y, ["batch"])
    assert_only_the_first_is_found(selector)
    assert f"leave out {BATCH_SIZES[sizes].count(1)} of" in " ".join(selector.notes_)


@pytest.mark.parametrize("find", ["relevant", "necessary"])
@pytest.mark.parametrize("target", ["classes", "survival", "weighted", "subjects"])
def test_many_small_batches_are_adjusted_for_in_any_study(rng, target, find):
    X, y, batch = batched(rng, [1, 2, 3, 4] * 150)
    arguments = {}
    if target == "classes":
        y = y > 0
    elif target == "survival":
        y = np.rec.fromarrays([rng.random(len(y)) < 0.8, rng.exponential(np.exp(-y))])
    elif target == "weighted":
        arguments["sample_weight"] = rng.lognormal(0, 0.5, len(y))
    else:
        arguments["groups"] = batch // 3
    assert_only_the_first_is_found(fitted(X.assign(batch=batch.astype(str)), y, ["batch"], find, **arguments))


def test_batches_may_be_numbered_by_fractions(rng):
    X, y, batch = batched(rng, [1] * 20 + [6] * 50)
    assert_only_the_first_is_found(fitted(X.assign(batch=batch / 10), y, ["batch"]))


def test_a_batch_does_not_hide_an_effect_on_two_classes(rng):
    """The target's fit is the same for a whole batch. If rounding tells its rows apart, a step absorbs the target."""
    X, y, batch = batched(rng, [2, 3, 4] * 150)
    assert fitted(X.assign(batch=batch.astype(str)), y > 0, ["batch"], "necessary").pvalues_[0] < 1e-15


def test_crossed_and_nested_batches_are_all_adjusted_for(rng):
    X, y, batch = batched(rng, [1, 3, 5] * 110)
    reader = rng.integers(250, size=len(y))
    shift = 2 * rng.normal(size=250)[reader]
    X = X.add(shift, axis=0).assign(batch=batch.astype(str), site=(batch // 30).astype(str), reader=reader)
    assert_only_the_first_is_found(fitted(X, y + shift, ["batch", "site", "reader"]))


def test_batches_given_as_flags_are_adjusted_for(rng):
    X, y, batch = batched(rng, [1] * 40 + [20] * 10)
    flags = pd.get_dummies(batch, prefix="batch", dtype=float)
    assert_only_the_first_is_found(fitted(X.join(flags), y, list(flags)))


def test_a_quantity_with_ties_costs_no_rows(rng):
    X = pd.DataFrame(rng.normal(size=(600, 20))).add_prefix("x")
    income = rng.lognormal(7, 1, 600).round()
    smoked = np.where(rng.random(600) < 0.5, 0, rng.integers(1, 400, 600))
    y = X.x0 + np.log(income) + smoked / 200 + np.where(smoked, 2, 0.5) * rng.normal(size=600)
    selector = fitted(X.assign(income=income, smoked=smoked), y, ["income", "smoked"])
    assert_only_the_first_is_found(selector)
    assert selector.notes_ == []


def test_a_batch_for_every_row_is_refused(rng):
    X, y, batch = batched(rng, [1] * 100)
    with pytest.raises(ValueError, match=r"alone in its batch.*keep"):
        fitted(X.assign(batch=pd.Categorical(batch)), y, ["batch"])


def test_covariates_that_are_too_many_for_the_rows_are_refused(rng):
    X = pd.DataFrame(rng.normal(size=(60, 40)))
    with pytest.raises(ValueError, match=r"of the 60 rows.*keep"):
        fitted(X, X[0] + rng.normal(size=60), list(range(10, 40)))


def test_covariates_that_take_most_rows_keep_their_curves(rng):
    covariates = rng.normal(size=(200, 45))
    shift = np.abs(covariates).sum(axis=1)
    own = rng.normal(size=(200, 31))
    X = np.column_stack([own + shift[:, None], covariates])
    y = shift + 3 * own[:, 0] + rng.normal(size=200)
    assert len(discovered(fitted(X, y, list(range(31, 76)))) - {0}) <= 1


def test_fixed_effects_leave_what_least_squares_on_indicators_does(rng):
    codes = rng.permutation(np.arange(90) % 20)
    weights = rng.uniform(0.5, 2, 90)
    vectors = rng.normal(size=(3, 90))
    indicators = np.eye(20)[codes] * np.sqrt(weights)[:, None]
    means = np.linalg.lstsq(indicators, (vectors * np.sqrt(weights)).T, rcond=None)[0]

    own_weights = torch.from_numpy(weights).float()
    basis = Basis([torch.zeros(0, 90)], torch.zeros(0, 0), own_weights, FixedEffects.of(codes, own_weights))
    np.testing.assert_allclose(basis.residuals(torch.from_numpy(vectors).float()), vectors - means[codes].T, atol=1e-5)


def sequenced(rng, deeper, n_changed):
    """Return reads of 150 taxa, and the class. Cases have more reads, and more of the first few taxa."""
    is_case = np.arange(200) % 2 == 1
    abundances = np.exp(np.r_[np.zeros(10), rng.normal(size=140)] + 0.5 * rng.normal(size=(200, 150)))
    abundances[is_case, :n_changed] *= 2
    depths = rng.lognormal(10, 0.3, 200) * np.where(is_case, deeper, 1)
    reads = rng.poisson(depths[:, None] * abundances / abundances.sum(axis=1, keepdims=True))
    return pd.DataFrame(reads).add_prefix("taxon"), is_case


@pytest.mark.slow
def test_raw_counts_of_unequal_depth_get_a_warning_whose_recipe_works(rng):
    X, y = sequenced(rng, deeper=1.65, n_changed=4)
    with pytest.warns(GradSelectWarning, match=r"150 columns look like raw counts.*row total.*keep=\['total'\]"):
        assert fitted(X, y, None).n_features_ > 100
    with warnings.catch_warnings():
        warnings.simplefilter("error", GradSelectWarning)
        found = discovered(fitted(X.assign(total=X.sum(axis=1)), y, ["total"]))
    assert found >= {0, 1, 2, 3}
    assert len(found) <= 6


def test_raw_counts_of_equal_depth_get_no_warning(rng):
    X, y = sequenced(rng, deeper=1, n_changed=10)
    with warnings.catch_warnings():
        warnings.simplefilter("error", GradSelectWarning)
        assert discovered(fitted(X, y, None)) >= set(range(10))


def test_many_small_products_of_covariates_are_adjusted_for_together(rng):
    covariates = rng.normal(size=(800, 16))
    first, second = np.triu_indices(16, 1)
    shift = (covariates[:, first] * covariates[:, second]) @ rng.choice([-0.08, 0.08], len(first))
    own = rng.normal(size=(800, 31))
    X = np.column_stack([own + shift[:, None], covariates])
    assert_only_the_first_is_found(fitted(X, shift + own[:, 0] + rng.normal(size=800), list(range(31, 47))))


@pytest.mark.slow
def test_covariates_that_act_in_more_ways_than_can_be_followed_are_refused(rng):
    X = rng.random((8000, 5))
    y = rng.normal(size=300)[(300 * X[:, 0]).astype(int)] + 0.01 * rng.normal(size=8000)
    with pytest.raises(ValueError, match=r"more ways than.*keep"):
        fitted(X, y, [0])
