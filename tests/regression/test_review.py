"""With current, the columns in use stay unless a change clearly wins."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from gradselect._selectors.result import Result
from gradselect.exceptions import GradSelectWarning
from tests.helpers import fit, kept
from tests.regression.tables import seeds


def stand_ins(rng, n_rows=3000):
    """Five causes with four close stand-ins each, and 20 columns of noise."""
    causes = rng.normal(size=(n_rows, 5))
    X = np.hstack([causes.repeat(4, axis=1) + 0.05 * rng.normal(size=(n_rows, 20)), rng.normal(size=(n_rows, 20))])
    return X, causes @ [1, 0.9, 0.8, 0.7, 0.6] + 1.5 * rng.normal(size=n_rows)


@pytest.mark.parametrize("n_rows", [300, 6000])
@pytest.mark.parametrize("count", [5, "auto"])
def test_no_column_is_swapped_for_its_stand_in(n_rows, count):
    for rng in seeds(3):
        assert kept(fit(*stand_ins(rng, n_rows), count, current=[3, 6, 9, 12, 19])) == [3, 6, 9, 12, 19]


def test_a_clear_newcomer_replaces_only_the_weakest(rng):
    X, y = stand_ins(rng)
    y += X[:, 30]
    assert kept(fit(X, y, 5, current=[3, 6, 9, 12, 19])) == [3, 6, 9, 12, 30]
    assert kept(fit(X, y, 6, current=[3, 6, 9, 12, 19, 25])) == [3, 6, 9, 12, 19, 30]


def test_useless_columns_stay_while_nothing_better_wants_their_place(rng):
    current = [3, 6, 9, 12, 19, 25, 26, 27]
    assert kept(fit(*stand_ins(rng), 8, current=current)) == current


@pytest.mark.parametrize("model", ["auto", "mlp"])
def test_auto_adds_what_is_missing_even_a_pair_and_retires_what_does_nothing(rng, model):
    X, y = stand_ins(rng)
    y += X[:, 30] * X[:, 31]
    X[:, 39] = 1
    chosen = kept(fit(X, y, "auto", current=[3, 6, 9, 12, 25, 26, 39], model=model))
    assert chosen[:4] == [3, 6, 9, 12]
    assert chosen[4] in range(16, 20)
    assert chosen[5:] == [30, 31]


def test_of_two_exact_copies_the_one_in_use_stays(rng):
    X = rng.normal(size=(500, 6))
    X[:, 5] = X[:, 0]
    assert kept(fit(X, X[:, 0] + rng.normal(size=500), 1, current=[5])) == [5]


def test_a_weak_column_in_use_is_reviewed_however_wide_the_table(rng):
    X = rng.normal(size=(300, 3000))
    assert kept(fit(X, X[:, :2].sum(axis=1) + rng.normal(size=300), 4, current=[0, 2000, 2500])) == [0, 1, 2000, 2500]


def test_a_budget_buys_the_columns_in_use_again(rng):
    X, y = stand_ins(rng)
    selector = fit(X, y, "auto", current=[3, 6, 9, 12, 19], costs=np.ones(40), budget=5)
    assert kept(selector) == [3, 6, 9, 12, 19]


def test_the_cap_retires_one_of_two_columns_in_use(rng):
    chosen = kept(fit(*stand_ins(rng), 5, current=[2, 3, 6, 9, 12], max_correlation=0.9))
    assert [column // 4 for column in chosen] == [0, 1, 2, 3, 4]
    assert chosen[1:4] == [6, 9, 12]


def test_the_gain_of_an_addition_is_that_of_a_refit_and_a_missing_name_is_retired(rng):
    X, y = stand_ins(rng)
    frame = pd.DataFrame(X).add_prefix("x")
    selector = fit(frame, y, "auto", current=["x3", "x6", "x9", "x12", "gone"])
    added = kept(selector)[-1]
    with_it, without = (LinearRegression().fit(X[:, c], y).score(X[:, c], y) for c in (kept(selector), [3, 6, 9, 12]))
    review = Result.of(selector).review
    assert review["gains"][added] == pytest.approx(with_it - without, abs=0.005)
    assert review["absent"] == ["gone"]


def test_under_a_budget_gains_and_reasons_are_about_the_columns_that_it_bought(rng):
    frame = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    frame["twin"] = frame["a"] + 0.02 * rng.normal(size=3000)
    y = frame["a"] + frame["b"] + 0.3 * frame["c"] + rng.normal(size=3000)
    with_a, without = (LinearRegression().fit(frame[c], y).score(frame[c], y) for c in (["a", "b", "c"], ["b", "c"]))
    costs = {"a": 10, "b": 1, "c": 1, "twin": 1, "gone": 1}

    selector = fit(frame, y, "auto", current=["a", "b", "gone"], costs=costs, budget=3)
    summary = selector.summary().set_index("name")
    assert summary["gain"]["twin"] == pytest.approx(with_a - without, abs=0.01)
    assert summary["gain"]["a"] == pytest.approx(0, abs=0.005)

    reasons = selector.set_budget(12).summary().set_index("name")["reason"]
    assert reasons["twin"] == "Covered by a"
    share = re.fullmatch(r"Adds (\d+)% to the other kept columns", reasons["a"])[1]
    assert int(share) == pytest.approx(100 * (with_a - without), abs=1)


def test_nothing_is_claimed_of_an_ignored_column_in_use(rng):
    summary = fit(*stand_ins(rng), 5, current=[3, 6], ignore=[6]).summary()
    assert summary["change"][6] == "retired"
    assert summary.loc[6, ["alone", "gain"]].isna().all()


def test_a_warning_says_if_no_name_in_use_is_in_the_table(rng):
    X, y = stand_ins(rng)
    with pytest.warns(GradSelectWarning, match="No name in current, such as 'X3'"):
        fit(pd.DataFrame(X).add_prefix("x"), y, 5, current=["X3", "X6"])


@pytest.mark.parametrize(
    ("current", "message"), [([True], "mask"), ([99], "position 99"), (["a"], "neither a column"), ([0.5], "0.5")]
)
def test_what_can_be_no_column_is_refused(planted, current, message):
    with pytest.raises(ValueError, match=f"current names.*{message}"):
        fit(*planted, current=current)


def with_a_stopped_column(rng):
    """The first column is the best, but is stuck at 0 in the last quarter."""
    X = rng.normal(size=(4000, 6))
    y = 2 * X[:, 0] + X[:, 1] + 1.5 * X[:, 2] + rng.normal(size=4000)
    X[3000:, 0] = 0
    return X, y


@pytest.mark.parametrize("arguments", [{}, {"costs": np.ones(6), "budget": 3}])
def test_a_column_in_use_that_has_stopped_is_retired(rng, arguments):
    selector = fit(*with_a_stopped_column(rng), "auto", current=[0, 1, 2], timestamps=np.arange(4000), **arguments)
    assert kept(selector) == [1, 2]


def test_beside_a_stopped_column_the_cap_changes_no_loss(rng):
    X, y = with_a_stopped_column(rng)
    plain, capped = (fit(X, y, 2, timestamps=np.arange(4000), max_correlation=cap) for cap in (None, 0.9))
    np.testing.assert_allclose(capped.losses_[1:3], plain.losses_[1:3], atol=0.005)


@pytest.mark.parametrize("arguments", [{}, {"costs": np.ones(12), "budget": 3}])
def test_retiring_a_constant_gains_nothing(planted, arguments):
    X, y = planted
    X[:, 11] = 7
    summary = fit(X, y, 3, current=[0, 1, 11], **arguments).summary()
    assert summary.loc[11, ["change", "gain"]].tolist() == ["retired", 0]
