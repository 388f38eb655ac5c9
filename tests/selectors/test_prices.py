from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, Privacy, load
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning import LocalReporter, run_trial
from tests.helpers import fit, kept
from tests.regression.tables import seeds

PRICES = [5, 3, 3, *[1] * 9]


def with_a_stand_in(rng, width=12):
    """The first column is dear, and the last says nearly the same."""
    X = rng.normal(size=(600, width))
    X[:, -1] = X[:, 0] + 0.3 * rng.normal(size=600)
    return X, 2 * X[:, 0] + X[:, 1] + rng.normal(size=600), [50, *[1] * (width - 1)]


@pytest.mark.slow
@pytest.mark.parametrize("width", [12, 3000])
@pytest.mark.parametrize("count", ["auto", 2])
def test_a_cheap_stand_in_beats_a_dear_column(rng, width, count):
    X, y, prices = with_a_stand_in(rng, width)
    selector = fit(X, y, count, costs=prices, budget=10)
    assert {1, width - 1} <= set(kept(selector))
    assert selector.cost_ == selector.n_features_ <= 4
    assert 0 in kept(selector.set_budget(60))


def test_without_a_budget_the_ranking_is_by_worth_for_the_price(rng):
    X, y, prices = with_a_stand_in(rng)
    assert kept(fit(X, y, 2, costs=prices)) == [1, 11]
    assert kept(fit(X, y, 2)) == [0, 1]


def test_the_purchase_is_close_to_the_best_of_all_sets_by_least_squares():
    for rng in seeds(4):
        X, prices = rng.normal(size=(1500, 9)) @ (np.eye(9) + 0.3 * rng.normal(size=(9, 9))), rng.integers(1, 10, 9)
        y = X @ rng.normal(size=9) + rng.normal(size=1500)

        def left(columns, X=X, y=y):
            return np.linalg.lstsq(X[:, list(columns)], y)[1][0] / (y @ y)

        selector = fit(X, y, 9, costs=prices)
        for budget in (8, 15, 25):
            sets = (one for size in range(1, 10) for one in combinations(range(9), size))
            best = min(left(one) for one in sets if prices[list(one)].sum() <= budget)
            assert prices[selector.set_budget(budget).support_].sum() == selector.cost_ <= budget
            assert left(kept(selector)) < best + 0.03


def test_a_group_is_paid_for_once_and_keep_first(planted):
    frame = pd.DataFrame(planted[0]).add_prefix("c")
    costs = dict.fromkeys(frame.columns[3:], 2) | {"panel": 6}
    selector = fit(
        frame, planted[1], 12, costs=costs, budget=8, keep=["c9"], feature_groups={"panel": ["c0", "c1", "c2"]}
    )
    assert (kept(selector), selector.cost_) == ([0, 1, 2, 9], 8)
    assert selector.summary()["price"][0] == 6
    assert 0 not in kept(selector.set_budget(7))


def test_the_count_is_an_upper_limit_and_free_columns_are_fine(planted):
    assert kept(fit(*planted, 2, costs=PRICES, budget=np.inf)) == [0, 1]
    assert kept(fit(*planted, "auto", costs=[4, 0, 0, *[1] * 9], budget=0)) == [1, 2]
    assert kept(fit(*planted, costs=np.zeros(12))) == [0, 1, 2]
    with pytest.warns(GradSelectWarning, match="No column can be had for budget=0.5"):
        assert not fit(*planted, costs=PRICES, budget=0.5).n_features_


@pytest.mark.slow
def test_set_budget_gives_what_a_new_fit_does_also_after_loading(planted, tmp_path):
    frame = pd.DataFrame(planted[0]).add_prefix("c")
    costs = pd.Series(PRICES, frame.columns)[::-1]
    fit(frame, planted[1], "auto", costs=costs, budget=3).save(tmp_path / "priced")
    loaded = load(tmp_path / "priced")
    for budget, expected in ((8, [0, 1]), (11, [0, 1, 2]), (5, [0])):
        assert (
            kept(loaded.set_budget(budget))
            == kept(fit(frame, planted[1], "auto", costs=costs, budget=budget))
            == expected
        )
    assert kept(loaded.fit(frame, planted[1])) == [0]


WAYS = {
    "sparse": lambda selector, X, y: selector.fit(sparse.csr_matrix(X), y),
    "chunks": lambda selector, X, y: selector.partial_fit(X[:200], y[:200]).partial_fit(X[200:], y[200:]),
    "time": lambda selector, X, y: selector.fit(X, y, timestamps=np.arange(400)),
    "mlp": lambda selector, X, y: selector.set_params(model="mlp").fit(X, y),
    "private": lambda selector, X, y: selector.set_params(
        privacy=Privacy(50, 1e-5, bounds=(-4, 4), target_bounds=(-6, 6))
    ).fit(X, y),
    "pipeline": lambda selector, X, y: make_pipeline(selector, Ridge()).fit(X, y)[0],
    "cv": lambda selector, X, y: GradientFeatureSelectorCV(Ridge(), selector=selector, counts=[1, 2]).fit(X, y),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_fit_keeps_within_the_budget(planted, way):
    fitted = WAYS[way](GradientFeatureSelector(2, costs=[50, *[1] * 11], budget=2, random_state=0), *planted)
    assert kept(fitted) in ([1, 2], [1, 3])  # the third column's own effect, or the fourth in place of the first
    assert fitted.cost_ == 2


def test_trials_share_a_ranking_across_budgets(planted, tmp_path):
    pipeline = make_pipeline(GradientFeatureSelector(costs=PRICES, random_state=0), Ridge())
    scores = [
        run_trial(pipeline, *planted, reporter=LocalReporter({"budget": budget}), cv=2, cache=cache)
        for budget, cache in ((11, tmp_path), (5, tmp_path), (5, None))
    ]
    assert scores[0] - 0.2 > scores[1] == scores[2]
    assert len([path for path in tmp_path.iterdir() if not path.suffix]) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"costs": [1, -2, *[1] * 10]}, "negative price for 'c1'"),
        ({"costs": [1, np.nan, *[1] * 10]}, "missing or unusable price for 'c1'"),
        ({"costs": {"c0": 1}}, "no price for column 'c1'"),
        ({"costs": {"age": 1}}, "costs names 'age'"),
        ({"costs": [1, 2]}, "2 prices, but X has 12 columns"),
        ({"costs": PRICES, "budget": 4, "keep": ["c0"]}, "budget=4 is less than the 5"),
        ({"costs": PRICES, "budget": -1}, "budget must be"),
        ({"budget": 3}, "budget needs costs"),
    ],
)
def test_a_bad_price_or_budget_is_named(planted, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        fit(pd.DataFrame(planted[0]).add_prefix("c"), planted[1], **arguments)


def test_a_refused_budget_leaves_the_selection(planted):
    selector = fit(*planted, costs=PRICES, budget=8, keep=[0])
    with pytest.raises(ValueError, match="less than the 5"):
        selector.set_budget(4)
    assert (kept(selector), selector.budget) == ([0, 1], 8)
    with pytest.raises(ValueError, match="knows no prices"):
        fit(*planted).set_budget(3)
