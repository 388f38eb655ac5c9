"""to_sklearn gives the same columns, wherever scikit-learn runs."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR
from tests.helpers import fit

SELECTORS = {
    "plain": GradientFeatureSelector(3, random_state=0),
    "cv": GradientFeatureSelectorCV(Ridge(), counts=[2, 3], cv=2),
    "fdr": GradientFeatureSelectorFDR(0.01, random_state=0),
}

# It stops any import of the two packages, loads the pipeline, and prints its predictions.
WITHOUT_US = """
import pickle, sys
class Barrier:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("torch", "gradselect"):
            raise ImportError(name)
sys.meta_path.insert(0, Barrier())
pipeline, X = pickle.load(sys.stdin.buffer)
print(*pipeline.predict(X))
"""


def deployed(X, y):
    step = fit(X, y).to_sklearn()
    return make_pipeline(step, Ridge().fit(step.transform(X), y))


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("is_frame", [False, True])
def test_it_gives_the_selector_s_columns_and_names(planted, name, is_frame):
    X, y = planted
    X = pd.DataFrame(X).add_prefix("c") if is_frame else X
    selector = SELECTORS[name].fit(X, y)
    step = selector.to_sklearn()
    np.testing.assert_array_equal(step.transform(X), selector.transform(X))
    assert step.get_feature_names_out().tolist() == selector.get_feature_names_out().tolist()


def test_a_frame_keeps_its_types_and_may_hold_the_target_or_only_the_kept_columns(planted):
    X, y = planted
    frame = pd.DataFrame(X).add_prefix("c").assign(c1=np.where(X[:, 1] > 0, "high", "low"))
    frame.insert(0, "y", y)
    selector = fit(frame, "y").set_output(transform="pandas")
    expected = selector.transform(frame)
    for table in (frame, frame.drop(columns="y"), frame[["c2", "c0", "c1"]]):
        pd.testing.assert_frame_equal(selector.to_sklearn().transform(table), expected)


def test_it_follows_a_later_count_and_can_leave_a_sparse_matrix_sparse(planted):
    X, y = planted
    selector = fit(sparse.csr_matrix(X), y).set_n_features(2)
    small = selector.to_sklearn(sparse_output=True).transform(sparse.csr_matrix(X))
    np.testing.assert_array_equal(small.toarray(), X[:, :2])
    np.testing.assert_array_equal(selector.to_sklearn().transform(sparse.csr_matrix(X)), X[:, :2])


def test_an_unfitted_selector_says_so():
    with pytest.raises(NotFittedError):
        GradientFeatureSelector().to_sklearn()


@pytest.mark.slow
def test_its_pickle_loads_where_neither_torch_nor_gradselect_can_be_imported(planted):
    X = pd.DataFrame(planted[0]).add_prefix("c")
    pipeline = deployed(X, planted[1])
    sent = pickle.dumps((pipeline, X))
    printed = subprocess.run([sys.executable, "-c", WITHOUT_US], input=sent, capture_output=True, check=True).stdout
    np.testing.assert_allclose(np.array(printed.split(), dtype=float), pipeline.predict(X))


@pytest.mark.slow
def test_a_pipeline_with_it_goes_through_skops_without_trusting_anything(planted):
    pytest.importorskip("sklearn", minversion="1.7")
    skops = pytest.importorskip("skops.io")
    pipeline = deployed(*planted)
    np.testing.assert_array_equal(skops.loads(skops.dumps(pipeline)).predict(planted[0]), pipeline.predict(planted[0]))


@pytest.mark.slow
@pytest.mark.parametrize("is_frame", [False, True])
def test_a_pipeline_with_it_goes_through_onnx(planted, is_frame):
    onnxruntime = pytest.importorskip("onnxruntime")
    skl2onnx = pytest.importorskip("skl2onnx")
    onnxruntime.disable_telemetry_events()
    matrix = planted[0].astype(np.float32)
    X = pd.DataFrame(matrix).add_prefix("c") if is_frame else matrix
    pipeline = deployed(X, planted[1])
    model = skl2onnx.to_onnx(pipeline, matrix[:1]).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"X": matrix})[0].ravel(), pipeline.predict(X), atol=1e-4)
