"""A model's arguments that speak of columns follow them when others are dropped."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, StackingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, evaluate
from gradselect._selectors.narrowing import narrow_estimator
from gradselect.tuning import LocalReporter, run_trial

NAMES = np.array(["a0", "a1", "b2", "b3", "b4"], dtype=object)
SUPPORT = np.array([False, True, False, True, True])
FRAME = pd.DataFrame(np.arange(15.0).reshape(3, 5), columns=NAMES)
SIGNS = [1, -1, 1, 0, 1]
KEPT_SIGNS = [-1, 0, 1]


def cut(model):
    return narrow_estimator(model, FRAME, NAMES, SUPPORT)


def trees(**arguments):
    return HistGradientBoostingRegressor(max_iter=20, **arguments)


@pytest.mark.parametrize(
    "columns",
    [
        slice(0, 2),
        slice(2, None),
        slice("a0", "b3"),
        [0, -1],
        [True, True, False, False, True],
        make_column_selector("^b"),
        lambda X: [0, 3],
    ],
)
def test_a_column_transformer_gives_the_kept_ones_of_the_columns_that_it_gave(columns):
    transformer = make_column_transformer(("passthrough", columns), verbose_feature_names_out=False)
    expected = [name for name in transformer.fit(FRAME).get_feature_names_out() if name in NAMES[SUPPORT]]
    assert cut(transformer).fit(FRAME.loc[:, SUPPORT]).get_feature_names_out().tolist() == expected


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("monotone_constraints", "1,-1,1,0,1", "-1,0,1"),
        ("monotone_constraints", "(1, -1, 1, 0, 1)", "(-1,0,1)"),
        ("monotone_constraints", "0:1,3:-1", "1:-1"),
        ("mc", tuple(SIGNS), tuple(KEPT_SIGNS)),
        ("interaction_constraints", "[0,1],[2],[3,4]", "[0],[1,2]"),
        ("interaction_constraints", "[[0, 1], [3, 4]]", "[[0],[1,2]]"),
        ("categorical_feature", "0,4", "2"),
        ("categorical_feature", "name:a0,b3", "name:b3"),
    ],
)
def test_constraints_as_text_and_under_aliases(name, given, expected):
    assert cut(LGBMRegressor(**{name: given})).get_params()[name] == expected


def test_constraints_inside_ensembles_pipelines_and_grids():
    scaled = make_pipeline(SimpleImputer(), StandardScaler(), trees(monotonic_cst=SIGNS))
    vote = cut(VotingRegressor([("plain", trees(monotonic_cst=SIGNS)), ("scaled", scaled)]))
    assert vote.estimators[0][1].monotonic_cst == vote.estimators[1][1][-1].monotonic_cst == KEPT_SIGNS
    search = cut(GridSearchCV(trees(), {"monotonic_cst": [None, SIGNS]}))
    assert search.param_grid == {"monotonic_cst": [None, KEPT_SIGNS]}


def test_constraints_on_components_and_predictions_stay():
    assert cut(make_pipeline(PCA(2), trees(monotonic_cst=[1, 0])))[-1].monotonic_cst == [1, 0]
    stack = StackingRegressor([("only", Ridge())], final_estimator=trees(monotonic_cst=[1]))
    assert cut(stack).final_estimator.monotonic_cst == [1]


def test_names_hold_behind_a_column_transformer():
    scaler = make_column_transformer((StandardScaler(), ["b2", "b3"]), remainder="passthrough")
    model = make_pipeline(scaler, trees(monotonic_cst={"standardscaler__b2": 1, "remainder__a1": -1}))
    assert cut(model)[-1].monotonic_cst == {"remainder__a1": -1}


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LGBMRegressor(monotone_constraints=(1, -1)), "has 2 values, but X has 5 columns"),
        (make_pipeline(PolynomialFeatures(), trees(monotonic_cst=[0] * 21)), "Give monotonic_cst by name"),
        (trees(categorical_features=[7]), "only 5 columns"),
    ],
)
def test_what_can_t_follow_its_columns_is_refused(model, cause):
    with pytest.raises(ValueError, match=cause):
        cut(model)


@pytest.mark.slow
def test_all_three_ways_cut_the_model_down(planted):
    frame = pd.DataFrame(planted[0][:, ::-1]).add_prefix("x")
    y = planted[1]
    for columns in (slice(9, 12), make_column_selector("x9|x1.")):
        model = make_pipeline(make_column_transformer((StandardScaler(), columns)), Ridge())
        found = evaluate(GradientFeatureSelector(3, random_state=0), frame, y, estimator=model, cv=2, rivals=[["x0"]])
        assert found.summary()["score"].tolist() == pytest.approx([0.93, 0.93, 0], abs=0.05)
        assert GradientFeatureSelectorCV(model, counts=[3], cv=2).fit(frame, y).score(frame, y) > 0.9
        assert run_trial(model, frame, y, cv=2, reporter=LocalReporter({"n_features": 3})) > 0.9
