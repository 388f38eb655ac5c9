import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from gradselect.exceptions import LeakWarning
from tests.helpers import fit, kept


@pytest.mark.parametrize(
    ("target", "leak", "how"),
    [
        (lambda y: y, lambda y, rng: 5 - 3 * y, "alone predicts"),
        (lambda y: y, lambda y, rng: np.exp(y).round(4), "alone predicts"),
        (lambda y: y > 0, lambda y, rng: np.where(y > 0, "closed", "open"), "alone predicts"),
        (lambda y: y > 1, lambda y, rng: np.where(y > 1, rng.random(400), np.nan), "by its gaps"),
        (
            lambda y: np.digitize(y, [-1, 1]).astype(str),
            lambda y, rng: np.where(y >= 1, rng.random(400), np.nan),
            "by its gaps",
        ),
    ],
)
def test_a_leak_is_named_with_the_way_to_leave_it_out(planted, rng, target, leak, how):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(later=leak(planted[1], rng))
    with pytest.warns(LeakWarning, match=f"Column 'later' .*{how}.* drop it from X") as caught:
        fit(frame, target(planted[1]), "auto")
    assert len(caught) == 1


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_an_honest_easy_table_gives_no_warning(load, recwarn):
    fit(*load(return_X_y=True), "auto")
    assert not recwarn


def test_neither_a_kept_column_nor_one_that_tells_subjects_apart_is_a_leak(rng, recwarn):
    groups, X = np.arange(600) % 60, rng.normal(size=(600, 5))
    X[:, 0], y = rng.normal(size=60)[groups], rng.normal(size=60)[groups]
    fit(X, y, groups=groups)
    assert 5 in kept(fit(np.column_stack([X[:, ::-1] + rng.normal(size=X.shape), y]), y, keep=[5]))
    assert not recwarn


def test_rows_that_come_twice_make_no_leak(planted, recwarn):
    X = np.column_stack([np.tile(planted[0], (2, 1)), np.arange(800) % 7 + 1e3 * (np.arange(800) >= 400)])
    fit(X, np.tile(planted[1] > 0, 2))
    assert not [warning for warning in recwarn if warning.category is LeakWarning]
