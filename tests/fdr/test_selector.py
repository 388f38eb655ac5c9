import doctest

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import gradselect
from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR, Privacy
from gradselect._dataset import reservoir
from gradselect._selectors import fdr_selector as module
from gradselect.exceptions import GradSelectWarning, NoSignalWarning
from tests.helpers import censored, kept

either = pytest.mark.parametrize("find", ["relevant", "necessary"])


def found(X, y, find="relevant", fdr=0.002, groups=None, **arguments):
    selector = GradientFeatureSelector(**arguments)
    return GradientFeatureSelectorFDR(fdr, find=find, selector=selector, random_state=0).fit(X, y, groups=groups)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gradselect.exceptions.GradSelectWarning", "ignore:No features were selected")
@parametrize_with_checks([GradientFeatureSelectorFDR(random_state=0), GradientFeatureSelectorFDR(find="necessary")])
def test_scikit_learn_s_checks_pass(estimator, check):
    check(estimator)


def test_a_redundant_column_is_relevant_but_not_necessary(planted):
    assert kept(found(*planted)) == [0, 1, 2, 3]
    assert [columns.tolist() for columns in found(*planted, "necessary").discoveries_] == [[0], [1], [2]]


def test_columns_that_the_rows_can_t_tell_apart_are_one_discovery(planted, rng):
    X, y = planted
    X[:, 7], X[:, 9] = X[:, 1] + 0.02 * rng.normal(size=400), 2 * X[:, 2]
    tested = found(X, y, "necessary")
    assert sorted(map(sorted, tested.discoveries_)) == [[0], [1, 7], [2, 9]]
    assert kept(tested) == sorted(columns[0] for columns in tested.discoveries_)
    assert tested.qvalues_[1] == tested.qvalues_[7] < 0.002
    assert tested.pvalues_[3] == tested.qvalues_[3] == 1


def test_q_values_are_benjamini_and_hochberg_s_and_the_rate_changes_without_a_fit(rng):
    X = rng.normal(size=(300, 40))
    tested = found(X, X[:, :20] @ np.linspace(0, 0.4, 20) + rng.normal(size=300))
    if hasattr(stats, "false_discovery_control"):
        np.testing.assert_allclose(tested.qvalues_, stats.false_discovery_control(tested.pvalues_))
    few = tested.n_features_
    assert kept(tested.set_fdr(0.3)) == np.flatnonzero(tested.qvalues_ <= 0.3).tolist()
    assert tested.fdr == 0.3
    assert tested.n_features_ > few


@either
def test_the_summary_gives_directions_and_partners(rng, find):
    frame = pd.DataFrame(rng.normal(size=(1000, 10)), columns=list("abcdefghij")).assign(
        site=rng.choice(list("xyz"), 1000)
    )
    y = frame.a - frame.b + frame.c**2 + 1.5 * frame.d * frame.e + (frame.site == "y") + rng.normal(size=1000)
    frame.loc[::10, "a"] = np.nan
    summary = found(frame, y, find).summary().set_index("name")
    expected = {"a": "rising", "b": "falling", "c": "curved", "d": "with e", "e": "with d", "site": "differs"}
    assert summary.direction.to_dict() == expected
    assert summary.q_value.is_monotonic_increasing


@either
def test_finding_nothing_keeps_nothing_and_says_so(rng, find):
    frame = pd.DataFrame(rng.normal(size=(100, 5))).add_prefix("x")
    with pytest.warns(NoSignalWarning, match="none is kept"):
        tested = found(frame, rng.normal(size=100), find)
    assert (tested.discoveries_, len(tested.summary())) == ([], 0)
    assert tested.transform(frame).shape == tested.transform(pl.from_pandas(frame)).shape == (100, 0)
    assert tested.set_output(transform="pandas").transform(frame).shape == (100, 0)


@either
def test_survival_classes_sparse_input_and_feature_groups(planted, rng, find):
    assert kept(found(*censored(rng, 800), find)) == [0, 1, 2]
    X, y = planted
    assert {0, 1} <= set(kept(found(sparse.csr_matrix(X), np.digitize(y, [-1, 1]).astype(str), find))) <= {0, 1, 2, 3}
    tested = found(X, y, find, feature_groups=[[1, 8]])
    assert [1, 8] in [columns.tolist() for columns in tested.discoveries_]
    assert tested.support_[8]


@either
def test_a_kept_column_is_a_covariate(planted, find):
    tested = found(*planted, find, keep=[0])
    assert (kept(tested), sorted(map(list, tested.discoveries_))) == ([0, 1, 2], [[1], [2]])


@either
def test_repeating_each_subject_s_rows_adds_no_evidence(rng, find):
    X, groups = rng.normal(size=(80, 10)), np.arange(800) % 80
    y = X[:, 0] + rng.normal(size=80)
    repeated = found(X[groups] + 0.3 * rng.normal(size=(800, 10)), y[groups], find, 0.1, groups)
    assert found(X, y, find, 0.1).pvalues_[0] / 10 < repeated.pvalues_[0] < 0.01


@either
def test_a_saved_one_opens_whole(planted, tmp_path, find):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(y=planted[1])
    tested = found(frame, "y", find, keep=["x5"]).set_output(transform="pandas")
    tested.save(tmp_path / "s")
    loaded = gradselect.load(tmp_path / "s")
    assert repr(loaded) == repr(tested)
    np.testing.assert_array_equal(loaded.qvalues_, tested.qvalues_)
    pd.testing.assert_frame_equal(loaded.summary(), tested.summary())
    pd.testing.assert_frame_equal(loaded.transform(frame), tested.transform(frame))


def test_a_stream_is_tested_on_its_sample_and_says_so(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 600)
    frame = pd.DataFrame(rng.normal(size=(3000, 6))).add_prefix("x")
    frame.assign(y=frame.x2 + rng.normal(size=3000)).to_parquet(tmp_path / "t.parquet")
    with pytest.warns(GradSelectWarning, match=r"sample of the stream: \d+ of its 3,000 rows"):
        assert kept(found(tmp_path / "t.parquet", "y")) == [2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"privacy": Privacy(1, 0.1)}, "private selector"),
        ({"distributed": True}, "distributed selector"),
        ({"task": "unsupervised"}, "without a target"),
        ({"max_correlation": 0.5}, "selector with max_correlation"),
        ({"current": [0]}, "selector with current"),
        ({"fdr": 1.0}, "fdr must be"),
        ({"find": "all"}, "find must be"),
    ],
)
def test_what_can_t_be_tested_is_refused_with_its_reason(planted, arguments, message):
    with pytest.raises(ValueError, match=message):
        found(*planted, **arguments)


def test_a_failed_fit_or_rate_leaves_the_earlier_fit(planted):
    tested = found(*planted, "necessary")
    with pytest.raises(ValueError, match="fit again"):
        tested.set_fdr(0.2)
    with pytest.raises(ValueError, match="one class"):
        tested.fit(planted[0][:, :5], np.zeros(400))
    assert (kept(tested), tested.fdr) == ([0, 1, 2], 0.002)


def test_the_docstring_s_example_holds():
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
