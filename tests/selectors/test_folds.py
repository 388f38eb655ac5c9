"""One maker of folds serves the CV selector, ``evaluate`` and trials."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, Privacy, evaluate
from gradselect._dataset.validation import RawData
from gradselect._selectors.cross_validation import CVSetup
from gradselect.exceptions import LeakWarning
from gradselect.tuning import LocalReporter, run_trial


def by_cv_selector(model, X, y, count=3, **arguments):
    per_row = {name: arguments.pop(name) for name in ("groups", "timestamps") if name in arguments}
    search = GradientFeatureSelectorCV(model, counts=[count], random_state=0, **arguments)
    return search.fit(X, y, **per_row).cv_results_["mean_test_score"][0]


def by_trial(model, X, y, count=3, **arguments):
    return run_trial(model, X, y, reporter=LocalReporter({"n_features": count}), **arguments)


def by_evaluate(model, X, y, count=3, **arguments):
    found = evaluate(GradientFeatureSelector(count, random_state=0), X, y, estimator=model, rivals=[], **arguments)
    return found.summary()["score"]["selected"]


WAYS = [by_cv_selector, by_trial, by_evaluate]


def folds_of(cv, *arguments):
    return CVSetup.read(RawData.of(*arguments), GradientFeatureSelector(random_state=0)).folds(cv)


def test_all_three_score_on_the_same_folds(planted):
    first, *others = (way(Ridge(), *planted, cv=3) for way in WAYS)
    assert others == pytest.approx([first, first])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("cv", [3, KFold(3)])
def test_noise_appended_to_itself_earns_nothing(rng, way, cv):
    X = np.tile(rng.normal(size=(120, 8)), (2, 1))
    y = np.tile(rng.normal(size=120), 2)
    assert way(ExtraTreesRegressor(10, random_state=0), X, y, cv=cv) < 0.15


@pytest.mark.parametrize("way", WAYS)
def test_rows_sorted_by_the_target_score_as_shuffled_ones(planted, way):
    X, y = planted
    order = np.argsort(y)
    assert way(Ridge(), X[order], y[order], cv=3) == pytest.approx(way(Ridge(), X, y, cv=3), abs=0.02)


@pytest.mark.parametrize("cv", [KFold(5), KFold(5, shuffle=True), ShuffleSplit(3, test_size=0.3)])
def test_a_splitter_s_folds_lose_the_copies_that_would_leak_and_keep_rows_on_both_sides(rng, cv):
    originals = np.tile(np.arange(100), 5)
    folds = folds_of(cv, rng.normal(size=(100, 6))[originals], rng.normal(size=100)[originals])
    assert len(folds) == cv.get_n_splits()
    for train, test in folds:
        assert not set(originals[train]) & set(originals[test])
        assert len(set(originals[train])) > 55
        assert len(set(originals[test])) > 5


def test_a_splitter_s_folds_stay_as_they_are_without_copies(planted):
    splitter = KFold(3, shuffle=True, random_state=1)
    np.testing.assert_equal(folds_of(splitter, *planted), list(splitter.split(*planted)))


def test_splits_that_the_user_spelled_out_may_share_subjects(planted, rng):
    splitter = PredefinedSplit(rng.integers(-1, 3, size=400))
    for cv in (splitter, list(splitter.split())):
        np.testing.assert_equal(folds_of(cv, *planted, None, np.arange(400) % 40), list(splitter.split()))


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True)])
def test_trials_get_the_same_folds_whatever_the_selector_s_seed(planted, cv):
    def test_rows(seed):
        seen = []
        pipeline = make_pipeline(GradientFeatureSelector(2, random_state=seed), Ridge())
        run_trial(pipeline, *planted, cv=cv, scoring=lambda model, X, y: seen.append(y.tolist()) or 0.0)
        return seen

    assert test_rows(None) == test_rows(7)


@pytest.mark.parametrize("way", WAYS)
def test_rows_without_a_target_are_neither_fitted_nor_scored(planted, way):
    X, y = planted
    y[::10] = -9999
    for cv in (3, KFold(3)):
        assert way(Ridge(), X, y, cv=cv) > 0.85


def test_the_model_gets_one_spelling_of_each_class(planted, rng):
    X, y = planted
    labels = np.where(y > 0, rng.choice(["yes", "Yes "], 400, p=[0.8, 0.2]), "no")
    search = GradientFeatureSelectorCV(LogisticRegression(), counts=[3], cv=2).fit(X, labels)
    assert search.classes_.tolist() == ["no", "yes"]
    assert search.notes_


@pytest.fixture
def visits(rng):
    """60 patients with 5 visits each. Their markers and outcomes are steady, and unrelated."""
    patients = rng.permutation(300) // 5
    markers = rng.normal(size=(60, 10))[patients] + 0.4 * rng.normal(size=(300, 10))
    frame = pd.DataFrame(markers).add_prefix("m").assign(patient=[f"P{number:03}" for number in patients])
    return frame, rng.normal(size=60)[patients] + 0.2 * rng.normal(size=300)


class Neighbours(RegressorMixin, BaseEstimator):
    """Nearest neighbours on the columns of numbers."""

    def fit(self, X, y):
        self.model_ = KNeighborsRegressor(2).fit(X.select_dtypes("number"), y)
        return self

    def predict(self, X):
        return self.model_.predict(X.select_dtypes("number"))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_subjects_that_the_table_names_stay_whole_unless_the_user_says_otherwise(visits, way):
    assert way(Neighbours(), *visits, count=8, cv=3) < 0.1
    assert way(Neighbours(), *visits, count=8, cv=GroupKFold(3)) < 0.1
    assert way(Neighbours(), *visits, count=8, cv=KFold(3, shuffle=True)) < 0.1
    assert way(Neighbours(), *visits, count=8, cv=3, groups=False) > 0.4


def test_a_serial_number_that_tells_the_target_helps_no_count_and_is_not_among_all_columns(planted):
    X, y = planted
    order = np.argsort(y)
    frame = pd.DataFrame(X[order, 1:4]).add_prefix("x").assign(serial=np.arange(400), constant=1.0)
    with pytest.warns(LeakWarning):
        search = GradientFeatureSelectorCV(Ridge(), counts=[3, 4, 5], cv=2).fit(frame, y[order])
    with pytest.warns(LeakWarning):
        found = evaluate(GradientFeatureSelector(3), frame, y[order], estimator=Ridge(), cv=2, rivals=[])
    assert search.cv_results_["mean_test_score"].max() < 0.75
    assert "serial" not in search.get_feature_names_out()
    assert found.summary()["score"].max() < 0.75


def test_a_date_index_makes_folds_test_on_later_rows(planted):
    frame = pd.DataFrame(planted[0], index=pd.date_range("2024", periods=400))
    assert all(train.max() < test.min() for train, test in folds_of(3, frame, planted[1]))


def test_a_trial_finds_copies_behind_earlier_steps_and_among_documents(rng):
    words = np.array([f"word{number}" for number in range(40)])
    documents = [" ".join(rng.choice(words, 25)) for _ in range(100)] * 2
    y = np.tile(rng.normal(size=100), 2)
    numbers = np.tile(rng.normal(size=(100, 20)), (2, 1))
    for step, X in ((TfidfVectorizer(), documents), (StandardScaler(), numbers)):
        pipeline = make_pipeline(step, GradientFeatureSelector(10, random_state=0), KNeighborsRegressor(1))
        assert run_trial(pipeline, X, y, cv=2) < 0.1


def test_a_private_selector_is_refused_wherever_it_is(planted):
    private = GradientFeatureSelector(2, privacy=Privacy(1, 1e-5, bounds=(-4, 4), target_bounds=(-6, 6)))
    calls = [
        lambda: run_trial(make_pipeline(private, Ridge()), *planted),
        lambda: run_trial(Ridge(), *planted, reporter=LocalReporter({"privacy": private.privacy})),
        lambda: evaluate(make_pipeline(StandardScaler(), private), *planted),
        lambda: evaluate(GradientFeatureSelector(2), *planted, rivals=[private]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="can't be private"):
            call()


def test_no_fold_opens_the_checkpoint_of_a_fit_on_all_rows(planted, tmp_path):
    selector = GradientFeatureSelector(3, checkpoint=tmp_path / "progress", random_state=0)
    clone(selector).fit(*planted, callbacks=[lambda record: record["step"] == 2])
    stored = (tmp_path / "progress").read_bytes()
    evaluate(make_pipeline(StandardScaler(), selector), *planted, estimator=Ridge(), cv=2, rivals=[selector])
    run_trial(make_pipeline(selector, Ridge()), *planted, cv=2)
    assert (tmp_path / "progress").read_bytes() == stored


@pytest.mark.filterwarnings("ignore:max_time")
def test_the_cv_selector_s_folds_leave_its_checkpoint_to_the_fit_on_all_rows(planted, tmp_path):
    selector = GradientFeatureSelector(1.0, task="regression", checkpoint=tmp_path / "progress", random_state=0)
    clone(selector).fit(*planted, callbacks=[lambda record: record["step"] == 2])
    selector.set_params(max_time=1e-9)  # a fit that is cut short keeps its checkpoint
    search = GradientFeatureSelectorCV(Ridge(), selector=selector, counts=[3], cv=2).fit(*planted)
    assert search.n_features_ == 3
    assert (tmp_path / "progress").exists()
