import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gradselect import GradientFeatureSelector
from tests.helpers import fit, kept


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gradselect.exceptions.GradSelectWarning")
@parametrize_with_checks([GradientFeatureSelector(), GradientFeatureSelector(2)])
def test_scikit_learn_s_checks_pass(estimator, check):
    check(estimator)


def test_the_default_selector_cross_validates_on_a_small_table(rng):
    X = rng.normal(size=(60, 5))
    y = X[:, 0] + 0.3 * rng.normal(size=60)
    assert (cross_val_score(make_pipeline(GradientFeatureSelector(), Ridge()), X, y, cv=3) > 0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_parallel_search_on_a_read_only_memory_map_equals_a_serial_one(planted, tmp_path, num_workers):
    X, y = planted
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    pipeline = make_pipeline(GradientFeatureSelector(random_state=0, num_workers=num_workers), Ridge())
    grid = {"gradientfeatureselector__n_features": [1, 3]}
    serial, parallel = (
        GridSearchCV(pipeline, grid, cv=2, n_jobs=n, error_score="raise").fit(mapped, y) for n in (1, 2)
    )
    np.testing.assert_allclose(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert list(parallel.best_params_.values()) == [3]
    np.testing.assert_array_equal(mapped, X)


def test_pandas_output_keeps_names_and_index(planted):
    frame = pd.DataFrame(planted[0], index=range(400, 0, -1)).add_prefix("x")
    selector = GradientFeatureSelector(2, random_state=0).set_output(transform="pandas")
    pd.testing.assert_frame_equal(selector.fit_transform(frame, planted[1]), frame[["x0", "x1"]])


def test_pickle_keeps_the_fit_and_clone_repeats_it(planted):
    selector = fit(*planted, "auto")
    stored = pickle.dumps(selector)
    assert b"torch" not in stored
    assert kept(pickle.loads(stored).set_n_features(1).set_n_features("auto")) == kept(selector)
    np.testing.assert_array_equal(clone(selector).fit(*planted).scores_, selector.scores_)


@pytest.mark.parametrize(
    "cv", [5, KFold(2), TimeSeriesSplit(2), [(np.arange(300), np.arange(300, 400))], GroupKFold(3)]
)
def test_auto_takes_any_splitter(planted, cv):
    groups = np.arange(400) // 4 if isinstance(cv, GroupKFold) else None
    assert kept(fit(*planted, "auto", cv=cv, groups=groups)) == [0, 1, 2]
