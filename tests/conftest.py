import os
import random

import numpy as np
import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run two at a time, and many start processes of their own


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="seeds the rng fixture, and every draw that has no seed")


@pytest.fixture(autouse=True)
def _repeatable_draws(request, monkeypatch):
    """Make every run of a test draw the same numbers, so that a failure can be repeated.

    Draws without a seed still differ from each other within the test. They come from the global generators of NumPy and
    torch, or else from the operating system, for which one seeded generator stands in.
    """
    import torch  # only now, since it reads OMP_NUM_THREADS as it loads

    from gradselect._gates import private_ranking

    seed = request.config.getoption("seed")
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)
    if not request.node.get_closest_marker("system_entropy"):
        entropy = random.Random(seed).getrandbits
        monkeypatch.setattr(np.random.bit_generator, "randbits", entropy)
        monkeypatch.setattr(private_ranking, "randbits", entropy)


@pytest.fixture
def rng(request):
    return np.random.default_rng(request.config.getoption("seed"))


@pytest.fixture
def planted(rng):
    """400 rows, more than a batch, whose target rests on the first three of 12 columns, in falling order.

    The fourth follows the first, and so has a steeper slope than the third. Only training tells that it adds nothing.
    """
    X = rng.normal(size=(400, 12))
    X[:, 3] = 0.6 * X[:, 0] + 0.8 * X[:, 3]
    return X, X[:, :3] @ [1.5, 1.0, 0.6] + 0.5 * rng.normal(size=400)
