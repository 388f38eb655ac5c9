"""An ignored column keeps its place, but is never read and never kept."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gradselect
from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR
from gradselect._dataset.validation import check_dataset
from gradselect._io.streams import Stream
from gradselect.tuning import LocalReporter, run_trial

N_ROWS = 300


@pytest.fixture(scope="module")
def numbers():
    """Column 0 is the target itself, column 3 is infinite, and columns 2 and 4 matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 6))
    y = 2 * X[:, 2] + X[:, 4] + rng.normal(size=N_ROWS)
    X[:, 0] = y
    X[:, 3] = np.inf
    X.flags.writeable = False
    return X, y


@pytest.fixture
def frame(numbers):
    X, y = numbers
    frame = pd.DataFrame(X, columns=["leak", "a", "b", "tags", "c", "d"])
    return frame.assign(tags=[[1, row] for row in range(N_ROWS)], y=y)


def selector(n_features=2, **arguments):
    return GradientFeatureSelector(n_features, **{"ignore": [0, 3], "effort": 0.1, "random_state": 0, **arguments})


def assert_ignored(fitted):
    assert fitted.get_support(indices=True).tolist() == [2, 4]
    assert sorted(fitted.ranking_[[0, 3]]) == [5, 6]
    assert fitted.summary()["reason"].tolist()[-2:] == ["Ignored", "Ignored"]
    assert fitted.set_n_features(1.0).get_support(indices=True).tolist() == [1, 2, 4, 5]


def with_blobs(X):
    return [[*row[:3], {"any": [row[1]]}, *row[4:]] for row in X.tolist()]


def as_memory_map(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "form",
    [
        lambda X, folder: X,
        lambda X, folder: sparse.coo_array(X),
        lambda X, folder: torch.tensor(X),
        lambda X, folder: np.ma.masked_greater(X, 9),
        lambda X, folder: with_blobs(X),
        lambda X, folder: np.array(with_blobs(X), dtype=object),
        lambda X, folder: pd.DataFrame(X),
        lambda X, folder: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
        as_memory_map,
    ],
)
def test_a_matrix_s_columns_are_ignored(form, numbers, tmp_path):
    X, y = numbers
    given = form(X, tmp_path)
    fitted = selector().fit(given, y)
    kept = fitted.transform(given)
    np.testing.assert_array_equal(kept.toarray() if sparse.issparse(kept) else kept.astype(float), X[:, [2, 4]])
    assert_ignored(fitted)


def test_a_memory_map_isn_t_copied_into_memory(numbers, tmp_path):
    X, y = numbers
    assert isinstance(check_dataset(as_memory_map(X, tmp_path), y, ignore=[0, 3]).values, np.memmap)


@pytest.mark.parametrize("form", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas, "file"])
def test_a_frame_s_columns_are_ignored_and_left_as_they_are(form, frame, tmp_path):
    before = frame.copy()
    if form == "file":
        frame.to_parquet(X := tmp_path / "rows.parquet")
    else:
        X = form(frame)
    fitted = selector(ignore=["leak", "tags", "y"]).fit(X, "y")
    np.testing.assert_array_equal(fitted.transform(X), frame[["b", "c"]])
    assert_ignored(fitted)
    pd.testing.assert_frame_equal(frame, before)


def test_a_stream_s_columns_are_ignored(numbers):
    X, y = numbers
    assert_ignored(selector().fit(torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))))

    class OwnStream(Stream):
        def chunks(self):
            yield check_dataset(np.nan_to_num(X, posinf=1), y)

    assert_ignored(selector().fit(OwnStream()))


def test_chunks_and_a_saved_selector_go_on_ignoring(frame, tmp_path):
    selector().partial_fit(frame[:150], "y").save(tmp_path / "selector", resumable=True)
    assert_ignored(gradselect.load(tmp_path / "selector").partial_fit(frame[150:], "y"))


def test_a_column_that_earlier_chunks_ignored_is_not_half_read(frame):
    fitted = selector().partial_fit(frame[:150], "y").set_params(ignore=["tags"])
    with pytest.raises(ValueError, match=r"ignore.*'leak'"):
        fitted.partial_fit(frame[150:], "y")


@pytest.mark.slow
def test_a_private_fit_ignores(frame):
    pytest.importorskip("opacus")
    privacy = gradselect.Privacy(1, 1e-5, bounds=(-4, 4), target_bounds=(-8, 8))
    fitted = selector(5, privacy=privacy).fit(frame, "y")
    for _ in range(2):
        assert fitted.get_feature_names_out().tolist() == ["a", "b", "c", "d"]
        assert fitted.summary()["reason"].tolist()[-2:] == ["Ignored", "Ignored"]
        fitted.partial_fit(frame, "y")


def test_the_others_rank_as_if_it_were_dropped(frame):
    expected = selector("auto", ignore=None).fit(frame.drop(columns=["leak", "tags"]), "y").summary()
    actual = selector("auto").fit(frame, "y").summary()[:4]
    assert actual[["name", "kept"]].to_numpy().tolist() == expected[["name", "kept"]].to_numpy().tolist()
    np.testing.assert_allclose(actual["loss"], expected["loss"], rtol=1e-4)


def test_it_plays_no_part_in_the_search_for_subjects(frame):
    rng = np.random.default_rng(1)
    patients = rng.permutation(N_ROWS) % 60
    frame[["a", "d", "y"]] += 3 * rng.normal(size=(60, 3))[patients]  # a patient's rows are alike
    frame["patient_id"] = [f"P{one}" for one in patients]
    assert "patient_id" in " ".join(selector().fit(frame, "y").notes_)
    expected = selector(ignore=None).fit(frame.drop(columns=["leak", "tags", "patient_id"]), "y")
    assert selector(ignore=["leak", "tags", "patient_id"]).fit(frame, "y").notes_ == expected.notes_


def test_many_ignored_columns_don_t_make_rows_look_alike(numbers):
    X, y = numbers
    assert selector(ignore=[0, 3, *range(6, 106)]).fit(np.hstack([X, np.ones((N_ROWS, 100))]), y).notes_ == []


@pytest.mark.parametrize("costs", [dict.fromkeys("abcd", 2), [0, 2, 2, None, 2, 2]])
def test_it_needs_no_price_and_no_budget_buys_it(costs, frame):
    fitted = selector(1.0, costs=costs, budget=100).fit(frame, "y")
    assert fitted.get_feature_names_out().tolist() == ["a", "b", "c", "d"]
    with pytest.warns(gradselect.exceptions.GradSelectWarning, match="none is kept"):
        assert not fitted.set_budget(1).support_.any()


def test_it_leaves_its_feature_group_and_the_set_in_use(frame):
    assert selector(feature_groups=[["leak", "b"]]).fit(frame, "y").get_feature_names_out().tolist() == ["b", "c"]
    summary = selector("auto", current=["leak", "b"]).fit(frame, "y").summary().set_index("name")
    assert summary.loc["leak", ["change", "reason"]].tolist() == ["retired", "Ignored"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": ["leak"]}, "'leak' is in both keep and ignore"),
        ({"ignore": ["tag"]}, "ignore names 'tag'"),
        ({"ignore": [6]}, "ignore names position 6"),
        ({"ignore": range(6)}, "every column"),
        ({"ignore": ["leak"]}, "'tags' holds .* ignore"),
    ],
)
def test_a_mistake_is_refused(arguments, message, frame):
    with pytest.raises(ValueError, match=message):
        selector(**arguments).fit(frame, "y")


def test_the_cv_and_fdr_selectors_ignore(frame):
    search = GradientFeatureSelectorCV(Ridge(), selector=selector(), counts=[2, 6], cv=2, score_all=True).fit(
        frame, "y"
    )
    assert not search.support_[[0, 3]].any()
    assert 0.7 < search.all_columns_results_["mean_test_score"] < 0.9  # with the leak, it would be 1
    assert 0.7 < search.score(frame, frame["y"]) < 0.9
    tested = GradientFeatureSelectorFDR(fdr=0.01, selector=selector()).fit(frame, "y")
    assert tested.get_feature_names_out().tolist() == ["b", "c"]


def by_correlation(X, y):
    return np.abs((X - X.mean(axis=0)).T @ y)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [None, Ridge()])
def test_no_model_or_rival_of_an_evaluation_gets_it(estimator, frame, tmp_path):
    ours = selector(current=["leak", "b"])
    for rivals in (None, SelectKBest(by_correlation)):
        evaluation = gradselect.evaluate(ours, frame, "y", estimator=estimator, rivals=rivals, cv=2, scoring="r2")
        assert evaluation.summary()["score"].between(0.4, 0.9).all()
        assert evaluation.summary().loc["all", "n_features"] == 4
    evaluation.to_html(tmp_path / "report.html")
    with pytest.raises(ValueError, match="'leak', which the selector ignores"):
        gradselect.evaluate(ours, frame, "y", rivals=["leak", "a"])


@pytest.mark.slow
def test_stability_and_trials_ignore(frame):
    assert gradselect.stability(selector(4), frame, "y", n_subsamples=4).frequency.tolist() == [0, 1, 1, 0, 1, 1]
    score = run_trial(make_pipeline(selector(6), Ridge()), frame, "y", reporter=LocalReporter(), cv=2)
    assert 0.7 < score < 0.9


@pytest.fixture
def leaky(rng):
    """Columns named 1 to 4, as after reading a file without a header. The one named 3 is a leak."""
    frame = pd.DataFrame(rng.normal(size=(N_ROWS, 4)), columns=[1, 2, 3, 4])
    y = 2 * frame[1] + frame[4] + rng.normal(size=N_ROWS)
    frame[3] = y + rng.normal(size=N_ROWS) / 2
    return frame, y


def test_a_number_that_names_one_column_and_is_the_position_of_another_is_refused(leaky):
    with pytest.raises(ValueError, match=r"ignore holds 3, which is the name of one column.* as in '3'"):
        GradientFeatureSelector(ignore=[3]).fit(*leaky)
    selector = GradientFeatureSelector(2, ignore=["3"], random_state=0).fit(*leaky)
    assert selector.get_support().tolist() == [True, False, False, True]


def test_a_list_of_prices_goes_by_position_whatever_the_names(leaky):
    selector = GradientFeatureSelector(ignore=["3"], costs=[1, 9, 9, 2], budget=3, random_state=0).fit(*leaky)
    assert selector.get_support().tolist() == [True, False, False, True]


@pytest.mark.parametrize("ignored", ["x3", 2])
def test_evaluate_leaves_out_what_the_selector_of_a_pipeline_ignores(leaky, ignored):
    frame, y = leaky
    selector = GradientFeatureSelector(2, ignore=[ignored], random_state=0)
    pipeline = make_pipeline(StandardScaler(), selector).set_output(transform="pandas")
    scores = [
        gradselect.evaluate(one, frame.add_prefix("x"), y, estimator=Ridge(), rivals=[], random_state=0).summary()
        for one in (selector, pipeline)
    ]
    pd.testing.assert_frame_equal(*scores)
