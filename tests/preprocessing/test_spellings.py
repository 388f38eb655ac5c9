import string

import numpy as np
import pandas as pd
import pytest

from gradselect._preprocessing.target_placeholders import unlisted_labels
from tests.helpers import fit
from tests.preprocessing.helpers import resolved, resolved_in_parts, rows_of


def repeated(labels):
    """The first label is the most frequent."""
    return np.array([labels[0], *labels * 5], dtype=object)


@pytest.mark.parametrize("container", [np.asarray, list, pd.Series, pd.Categorical])
def test_the_site_that_typed_a_label_differently_gets_no_credit(planted, container):
    X, y = planted
    tidy = np.where(y > 0, "yes", "no")
    typed = np.where(X[:, 7] > 0.5, np.where(y > 0, "Yes", "no\t"), tidy)
    selector = fit(X, container(typed.tolist()))
    np.testing.assert_array_equal(selector.scores_, fit(X, tidy).scores_)
    assert "'Yes' as 'yes'" in selector.notes_[0]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["not ckd", "NOT  CKD", "not\u00a0ckd ", "ckd"], ["not ckd", "ckd"]),
        (["caf\u00e9", "cafe\u0301", "tea"], ["caf\u00e9", "tea"]),
        ([">50K", " >50K.", "<=50K"], [">50K", "<=50K"]),
        ([1, "1", "a"], [1, "a"]),
        (["Y", "y", "N", "n"], ["Y", "N"]),
        (["yes", "no", "?", "", " ", "NA", "n/a"], ["yes", "no"]),
        (["EU", "NA", "APAC", "?"], ["EU", "NA", "APAC"]),
        (["None", "mild", "severe"], ["None", "mild", "severe"]),
        (["x", ""], ["x", ""]),
        (["AA", "Aa", "aa", "aa "], ["AA", "Aa", "aa"]),
        (list(string.ascii_letters), list(string.ascii_letters)),
    ],
)
def test_labels_are_one_class_if_people_mean_the_same(labels, classes):
    assert resolved(repeated(labels)).labels == classes


def test_the_users_own_list_replaces_the_usual_words_for_a_gap():
    y = repeated(["yes", "no", "?", "Unknown"])
    assert resolved(y, placeholders=["unknown"]).labels == ["yes", "no", "?"]


def test_a_class_may_be_named_by_any_spelling():
    kind = resolved(repeated(["yes", "Yes", "no"]), class_weight={"Yes": 4})
    assert kind.factors.tolist() == [1, 0.25]
    assert unlisted_labels(np.array(["Yes", "?", "maybe"]), ["yes", "no"], "auto").tolist() == [False, False, True]


def test_each_of_several_targets_is_cleaned():
    y = pd.DataFrame({"first": ["a", "a", "A", "b", "?"], "second": ["no", "no ", "yes", None, None]})
    kind = resolved(y)
    assert kind.cleaned(rows_of(y)).T.tolist() == [["a", "a", "a", "b", None], ["no", "no", "yes", None, None]]
    assert kind.has_target(rows_of(y)).tolist() == [True, True, True, True, False]


def test_processes_agree_though_each_has_its_own_spelling():
    y = np.array(["yes", "no"] * 20 + ["Yes", "No"] * 10 + ["?"] * 3)
    assert [kind.labels for kind in resolved_in_parts(y, [40, 40, 60])] == [["yes", "no"]] * 4


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "0", "1.0", "0.0"],
        ["Yes", "No", "Y", "N"],
        ["Yes", "No", "Yes\u200b", "\ufeffNo"],
        ["high risk", "low risk", "high_risk", "low-risk"],
    ],
)
def test_other_ways_to_type_two_classes_give_two(labels):
    assert len(resolved(repeated(labels)).labels) == 2


@pytest.mark.parametrize("labels", [["y", "n", "t", "f"], ["A-", "A", "A_B", "A B"], ["yes", "no", "y", "maybe"]])
def test_letters_and_signs_that_tell_classes_apart_stay(labels):
    assert len(resolved(repeated(labels)).labels) == 4
