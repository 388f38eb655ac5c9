"""The loop over folds works on each of joblib's backends, and leaves warnings as it found them."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from sklearn.linear_model import Ridge

from gradselect import GradientFeatureSelectorCV
from gradselect._selectors.cross_validation import over_folds
from gradselect.exceptions import GradSelectWarning


def warn_and_square(number):
    warnings.warn("The same in each fold.", GradSelectWarning, stacklevel=1)
    return number**2


@pytest.mark.parametrize("backend", ["sequential", "threading", "multiprocessing", "loky"])
def test_each_backend_gives_the_results_in_order_and_each_warning_once(backend):
    with joblib.parallel_config(backend), pytest.warns(GradSelectWarning) as caught:
        assert over_folds(warn_and_square, range(4), 2) == [0, 1, 4, 9]
    assert len(caught) == 1


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_the_cv_selector_scores_the_same_on_each_backend(planted, backend):
    search = GradientFeatureSelectorCV(Ridge(), counts=[3], cv=2, random_state=0)
    expected = search.fit(*planted).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend, n_jobs=2):
        assert search.fit(*planted).cv_results_["mean_test_score"] == pytest.approx(expected)


@pytest.mark.parametrize("threads", ["joblib's", "the user's"])
def test_later_warnings_still_show_after_folds_that_overlap_in_threads(threads):
    first_is_in = threading.Event()
    second_is_in = threading.Event()
    first_is_out = threading.Event()

    def job(number):
        """The first to start is the first to end, which is the order that breaks ``catch_warnings``."""
        if number == 0:
            first_is_in.set()
            second_is_in.wait(10)
        else:
            second_is_in.set()
            first_is_out.wait(0.5)

    def own_loop(number):
        if number == 1:
            first_is_in.wait(10)
        over_folds(job, [number], 1)
        first_is_out.set()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        if threads == "joblib's":
            with joblib.parallel_config("threading"):
                over_folds(job, [0, 1], 2)
        else:
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(own_loop, [0, 1]))
        assert warnings.filters == filters
        warnings.warn("A later one.", UserWarning, stacklevel=1)
    assert [str(one.message) for one in caught] == ["A later one."]
