import os

import numpy as np
import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run two at a time, and many start processes of their own


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def planted(rng):
    """400 rows, more than a batch, whose target rests on the first three of 12 columns, in falling order.

    The fourth follows the first, and so has a steeper slope than the third. Only training tells that it adds nothing.
    """
    X = rng.normal(size=(400, 12))
    X[:, 3] = 0.6 * X[:, 0] + 0.8 * X[:, 3]
    return X, X[:, :3] @ [1.5, 1.0, 0.6] + 0.5 * rng.normal(size=400)
