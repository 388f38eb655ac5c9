from contextlib import contextmanager

import numpy as np
import pytest
import torch

from gradselect import GradientFeatureSelector
from gradselect._dataset.validation import RawData
from gradselect._io.loading import read_dataset
from gradselect._preprocessing.encoding import fit_encoding
from gradselect._preprocessing.training_rows import build_training_rows
from gradselect._selectors.arguments import make_settings
from gradselect._selectors.fitting import find_dependence, load_dataset
from gradselect._utils.processes import SINGLE_PROCESS
from gradselect._utils.workers import Workers


def fit(X, y=None, n_features=3, sample_weight=None, groups=None, timestamps=None, **arguments):
    selector = GradientFeatureSelector(n_features, **{"random_state": 0, **arguments})
    return selector.fit(X, y, sample_weight=sample_weight, groups=groups, timestamps=timestamps)


CPU = torch.device("cpu")
# For tables in which one column all but gives the target.
nearly_exact = pytest.mark.filterwarnings("ignore::gradselect.exceptions.LeakWarning")


def dataset_of(X, y=None, weights=None, groups=None, processes=SINGLE_PROCESS, num_workers=0):
    return read_dataset(RawData.of(X, y, weights, groups), Workers(num_workers), processes)


def table_of(X, y, weights=None, groups=None, processes=SINGLE_PROCESS):
    return build_training_rows(dataset_of(X, y, weights, groups, processes), "auto", None, processes)


def settled(X, y, groups=None, timestamps=None, **arguments):
    """The rows as a fit takes them in, with their dependence settled."""
    arguments = GradientFeatureSelector(**arguments).get_params(deep=False)
    data = load_dataset(RawData.of(X, y, None, groups, timestamps), arguments, make_settings(arguments))
    return find_dependence(data, arguments, SINGLE_PROCESS)


def encoded_of(X, y, weights=None, groups=None, processes=SINGLE_PROCESS):
    data = dataset_of(X, y, weights, groups, processes)
    return fit_encoding(build_training_rows(data, "auto", None, processes), data.columns, CPU, processes)


def kept(selector):
    return selector.get_support(indices=True).tolist()


def best_first(selector):
    return np.argsort(selector.ranking_, kind="stable").tolist()


def faint_effects(rng, n_rows=60_000, spread=0.04):
    """The first six of 40 columns each add this spread to unit noise."""
    X = rng.standard_normal((n_rows, 40), dtype=np.float32)
    effects = np.column_stack([X[:, :2], X[:, 2:4] ** 2 / np.sqrt(2), np.sin(2 * X[:, 4:6]) * np.sqrt(2)])
    return X, spread * effects.sum(axis=1) + rng.normal(size=n_rows)


def censored(rng, n_rows=400):
    """Lifetimes that rest on the first three of 30 columns, in scikit-survival's form. The fourth drives censoring."""
    X = rng.normal(size=(n_rows, 30))
    life, end = rng.exponential(np.exp(-0.7 * X[:, :3].sum(axis=1))), rng.exponential(np.exp(1.5 * X[:, 3]))
    return X, np.array(
        list(zip(life <= end, np.minimum(life, end), strict=True)), dtype=[("died", "?"), ("days", "f8")]
    )


def drifting(rng, n_rows=600):
    """Days in order: three true columns and 27 random walks, and a target that also drifts."""
    X = rng.normal(size=(n_rows, 30))
    X[:, 3:] = X[:, 3:].cumsum(axis=0)
    return X, X[:, :3].sum(axis=1) + rng.normal(size=n_rows).cumsum() + rng.normal(size=n_rows)


def blocks(rng, n_rows=300):
    """30 columns, of which every fourth belongs to one correlated block."""
    return rng.normal(size=(n_rows, 4))[:, np.arange(30) % 4] + 0.4 * rng.normal(size=(n_rows, 30))


class Killed(BaseException):
    """Stands for the end of the process."""


def kill_at(step):
    def callback(record):
        if record["step"] == step:
            raise Killed

    return callback


@contextmanager
def room_for(n_bytes):
    """The system fails a write past this size, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
