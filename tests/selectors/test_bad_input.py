import numpy as np
import pandas as pd
import pytest

from gradselect import GradientFeatureSelector
from tests.helpers import fit


@pytest.mark.parametrize(("value", "fault"), [(np.inf, "an infinite"), (-np.inf, "an infinite")])
def test_a_bad_value_is_named_with_its_column_and_row(planted, value, fault):
    X, y = planted
    X[17, 4] = value
    with pytest.raises(ValueError, match=f"Column 4 has {fault} value.* in row 17"):
        fit(X, y)
    with pytest.raises(ValueError, match=f"Column 'e' has {fault} value.* in row 17"):
        fit(pd.DataFrame(X, columns=list("abcdefghijkl")), y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "target y is None"),
        ([0, 1, 0], "X has 4 rows but y has 3"),
        (["a"] * 4, "only one class, 'a'"),
        ([0.5, np.nan, 1, 2], "y has a missing value.* row 1"),
        (["a", "b", None, "a"], "y has a missing value.* row 2"),
        (["a", "b", np.nan, "a"], "y has a missing value.* row 2"),
        (pd.array([1, 2, 1, None], dtype="Int64"), "y has a missing value.* row 3"),
        (pd.Series(["a", None, "b", "a"], dtype="string"), "y has a missing value.* row 1"),
        (pd.Categorical(["a", None, "b", "a"]), "y has a missing value.* row 1"),
        ([0.5, 1, np.inf, 2], "y has an infinite value in row 2"),
        ([1j, 2, 3, 4], "Complex data"),
        (np.zeros((4, 2, 2)), r"shape \(4, 2, 2\)"),
        (np.ones((4, 2)), "one value in all rows"),
    ],
)
def test_a_bad_target_is_explained(rng, y, message):
    with pytest.raises(ValueError, match=message):
        fit(rng.normal(size=(4, 3)), y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1, 1]}, "X has 4 rows but sample_weight has 2"),
        ({"sample_weight": [1, -1, 1, 1]}, "sample_weight is negative in row 1"),
        ({"sample_weight": [1, 1, np.nan, 1]}, "sample_weight has a missing value.* row 2"),
        ({"sample_weight": [0, 0, 0, 0]}, "zero for every row"),
        ({"sample_weight": [1, 0, 1, 0]}, "only one class"),
        ({"groups": [1, 2]}, "X has 4 rows but groups has 2"),
        ({"groups": ["p", None, "q", "q"]}, "groups has a missing value.* row 1"),
        ({"groups": [1, 1, 1, 1], "n_features": "auto", "cv": 2}, "groups has at least two values"),
        ({"class_weight": {"typo": 2}}, "class_weight names 'typo'"),
        ({"class_weight": "balanced", "task": "regression"}, "class_weight needs classes"),
        ({"task": "regression"}, "Regression needs a target of numbers"),
    ],
)
def test_arguments_that_do_not_suit_the_rows_are_explained(rng, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(rng.normal(size=(4, 3)), ["a", "b", "a", "b"], **arguments)


def test_a_continuous_target_is_not_taken_for_classes_on_request(planted):
    with pytest.raises(ValueError, match="y is continuous"):
        fit(*planted, task="classification")


@pytest.mark.parametrize(("shape", "message"), [((0, 3), "0 sample"), ((1, 3), "1 sample"), ((4, 0), "0 feature")])
def test_an_empty_table_is_explained(shape, message):
    with pytest.raises(ValueError, match=message):
        fit(np.zeros(shape), np.arange(shape[0]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_features", value) for value in (0, -1, 1.5, 0.0, True, np.nan, "all", None)],
        ("task", "ranking"),
        ("model", "forest"),
        ("keep", 1.5),
        ("feature_groups", 3),
        ("effort", 0),
        ("clip_norm", -1),
        ("privacy", 1.0),
        ("curvature", "yes"),
        ("distributed", 2),
        ("checkpoint", 7),
        ("class_weight", "equal"),
        ("class_weight", {0: -1}),
        ("cv", 1),
        ("cv", "three"),
        ("learning_rate", 0),
        ("batch_size", 1),
        ("accumulation_steps", 0),
        ("timeout", -1),
        ("max_time", 0),
        ("num_workers", 1.5),
        ("device", "abacus"),
        ("device", "cuda:99"),
        ("verbose", "yes"),
        ("random_state", -1),
    ],
)
def test_a_bad_argument_is_named(planted, name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        GradientFeatureSelector(**{name: value}).fit(*planted)


def test_a_failed_fit_leaves_the_earlier_fit(planted, rng):
    X, y = planted
    selector = fit(pd.DataFrame(X).add_prefix("x"), y, "auto")
    before = dict(vars(selector))
    with pytest.raises(ValueError, match="one class"):
        selector.fit(X[:, :5], np.zeros(400))
    with pytest.raises(UserWarning, match="beats noise"):  # warnings are errors in this suite
        selector.fit(X[:, :5], rng.normal(size=400))
    assert vars(selector).keys() == before.keys()
    assert all(vars(selector)[name] is value for name, value in before.items())
