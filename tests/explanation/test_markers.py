import numpy as np
import pandas as pd
import pytest

from tests.helpers import fit


@pytest.mark.parametrize("labels", [np.array([f"type {letter}" for letter in "ABCDEFGHIJKL"]), np.arange(12)])
def test_each_cell_type_gets_its_own_marker_even_if_it_is_rare(rng, labels):
    types = rng.choice(12, 2000, p=[0.12] * 8 + [0.01] * 4)
    X = rng.normal(size=(2000, 40))
    X[np.arange(2000), types] += np.where(types == 3, -4, 4)
    selector = fit(X, labels[types], 12, task="classification")
    markers = selector.markers()
    assert markers.target.tolist() == labels.tolist()
    assert markers.name.tolist() == [f"x{column}" for column in range(12)]
    assert markers.direction.tolist() == ["rising"] * 3 + ["falling"] + ["rising"] * 8
    expected = [np.corrcoef(X[:, column], types == column)[0, 1] ** 2 for column in range(12)]
    assert (markers.effect > 0.65 * np.array(expected)).all()
    fewer = selector.set_n_features(4)
    assert set(fewer.markers().name) == set(fewer.get_feature_names_out())


def test_each_of_120_targets_names_the_column_that_drives_it(rng):
    X = rng.normal(size=(600, 30))
    drivers = np.arange(120) % 10
    signs = rng.choice([-1, 1], 120)
    y = pd.DataFrame(X[:, drivers] * signs + rng.normal(size=(600, 120))).add_prefix("gene ")
    markers = fit(X, y, 10).markers()
    assert markers.target.tolist() == list(y)
    assert markers.name.tolist() == [f"x{driver}" for driver in drivers]
    assert markers.direction.tolist() == np.where(signs > 0, "rising", "falling").tolist()
    np.testing.assert_allclose(markers.effect, 0.5, atol=0.1)
