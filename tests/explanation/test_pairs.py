import numpy as np
import pandas as pd

from tests.helpers import fit


def test_the_columns_that_change_a_treatment_s_effect_are_named(rng):
    frame = pd.DataFrame(rng.normal(size=(3000, 20))).add_prefix("x")
    frame["treated"] = rng.integers(2, size=3000)
    modified = (frame.treated - 0.5) * (1.5 * frame.x0 + frame.x1)
    y = frame.treated + frame.x2 + modified + rng.normal(size=3000)
    selector = fit(frame, y, 4, keep=["treated"])
    pairs = selector.pairs()
    assert pairs[["first", "second"]].to_numpy().tolist() == [["treated", "x0"], ["treated", "x1"]]
    np.testing.assert_allclose(pairs.loss, np.array([1.5**2, 1]) / 4 / y.var(), atol=0.025)
    reasons = selector.summary().set_index("name").reason
    assert reasons[["x0", "x1"]].str.endswith("together with treated").all()

    assert selector.set_n_features(3).pairs().second.tolist() == ["x0"]
    assert selector.summary().reason[1].endswith("together with treated, but the count is reached")


def test_separate_effects_make_no_pair(rng):
    X = rng.normal(size=(3000, 10))
    pairs = fit(X, X[:, 0] + np.abs(X[:, 1]) + np.sin(X[:, 2]) + rng.normal(size=3000), 10).pairs()
    assert pairs.empty
    assert list(pairs) == ["first", "second", "loss"]
