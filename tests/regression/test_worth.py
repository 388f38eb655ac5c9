"""What the regression on all rows adds to the gates: exact pairs, losses, and a count."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from gradselect import GradientFeatureSelector
from gradselect.exceptions import NoSignalWarning
from tests.helpers import best_first, fit, kept
from tests.regression.tables import seeds


def test_a_near_copy_is_kept_if_the_difference_matters():
    for rng in seeds(5):
        X = rng.normal(size=(1500, 12))
        X[:, 0] = 100 + 30 * X[:, 0]
        X[:, 1] = X[:, 0] + 0.5 * X[:, 1]
        assert kept(fit(X, 2 * (X[:, 1] - X[:, 0]) + 0.5 * X[:, 2] + 0.3 * rng.normal(size=1500), "auto")) == [0, 1, 2]


def test_an_exact_ratio_beats_noisy_copies_of_the_target():
    for rng in seeds(5):
        X, y = rng.normal(size=(4000, 12)), np.exp(0.4 * rng.normal(size=4000))
        X[:, 0] = np.exp(0.8 * X[:, 0])
        X[:, 1], X[:, 2:4] = y * X[:, 0], y[:, None] + 0.1 * X[:, 2:4]
        assert kept(fit(X, y, 2)) == [0, 1]


@pytest.mark.parametrize(
    "groups", [np.arange(1200) % 3, np.arange(1200) % 6, np.arange(1200) // 134, np.arange(1200).clip(600)]
)
def test_a_few_groups_or_a_large_one_leave_the_count_right(groups):
    for rng in seeds(3):
        X = rng.normal(size=(1200, 30))
        assert kept(fit(X, X[:, :4].sum(axis=1) + rng.normal(size=1200), "auto", groups=groups)) == [0, 1, 2, 3]


@pytest.mark.parametrize("n_rows", [600, 20_000])
def test_order_and_losses_are_those_of_plain_refits(rng, n_rows):
    X = rng.normal(size=(n_rows, 10)) + 0.7 * rng.normal(size=(n_rows, 1))
    y = X[:, :5] @ [2, -1.5, 1.1, -0.7, 0.4] + rng.normal(size=n_rows)

    def explained(columns):
        return LinearRegression().fit(X[:, columns], y).score(X[:, columns], y)

    live, dropped = list(range(10)), []
    while len(live) > 1:
        dropped.append(live.pop(np.argmax([explained(live[:k] + live[k + 1 :]) for k in range(len(live))])))
    order, selector = live + dropped[::-1], fit(X, y)
    assert best_first(selector)[:5] == order[:5]
    expected = np.diff([0, *(explained(order[: k + 1]) for k in range(10))])
    np.testing.assert_allclose(selector.losses_[order], expected, atol=0.2 / n_rows**0.5)


def test_a_useless_kept_column_shows_as_forced_and_worth_nothing(planted):
    summary = fit(*planted, 4, keep=[9]).summary()
    assert summary.index[summary.forced].tolist() == [9]
    assert summary.loss[9] < 0.01 < summary.loss[[0, 1, 2]].min()


def test_a_group_shares_its_loss_and_far_columns_have_none(rng):
    X = rng.normal(size=(500, 300))
    losses = fit(X, X[:, :2].sum(axis=1) + rng.normal(size=500), feature_groups=[[0, 1]]).losses_
    assert losses[0] == losses[1] == pytest.approx(2 / 3, abs=0.06)
    assert 150 < np.isnan(losses).sum() < 290


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3000, 250), (2500, 2000)])
def test_noise_warns_and_keeps_one_column_however_wide(recwarn, shape):
    counts = [fit(rng.normal(size=shape), rng.normal(size=shape[0]), "auto").n_features_ for rng in seeds(3)]
    assert counts == [1, 1, 1]
    assert sum(warning.category is NoSignalWarning for warning in recwarn) == 3


@pytest.mark.parametrize("n_rows", [200, 6000])
@pytest.mark.parametrize("cv", [None, 2])
def test_folds_train_only_if_cv_asks_for_them(rng, n_rows, cv):
    X, steps = rng.normal(size=(n_rows, 20)), []
    selector = GradientFeatureSelector(cv=cv, random_state=0)
    selector.fit(X, X[:, :3].sum(axis=1) + rng.normal(size=n_rows), callbacks=[steps.append])
    folds = {"fold 1", "fold 2"} if cv else set()
    assert (kept(selector), {step["stage"] for step in steps}) == ([0, 1, 2], {"ranking", "all rows", *folds})
    assert selector.count_curve_["errors"][2] == pytest.approx(0.25, abs=0.08)
