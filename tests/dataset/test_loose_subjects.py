"""Subjects that nothing names, and whose rows are only moderately alike."""

import itertools

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_classification
from sklearn.metrics import adjusted_rand_score

from gradselect import GradientFeatureSelectorFDR
from gradselect._dataset import loose_subjects
from tests.helpers import fit, kept, settled
from tests.regression.tables import seeds

pytestmark = pytest.mark.filterwarnings("ignore::gradselect.exceptions.NoSignalWarning")


def visits(rng, n_patients, n_visits, correlation, n_markers=40, shuffled=False):
    """Markers with this intraclass correlation, and a diagnosis that has nothing to do with them."""
    patients = np.arange(n_patients).repeat(1 + rng.poisson(n_visits - 1, n_patients))
    if shuffled:
        patients = rng.permutation(patients)
    levels = rng.normal(size=(n_patients, n_markers))[patients]
    X = correlation**0.5 * levels + (1 - correlation) ** 0.5 * rng.normal(size=levels.shape)
    return X, (rng.random(n_patients) < 0.5)[patients], patients


@pytest.mark.parametrize(("n_patients", "n_visits", "correlation"), [(80, 5, 0.35), (40, 15, 0.25), (30, 60, 0.3)])
def test_visits_that_are_listed_together_are_found(rng, n_patients, n_visits, correlation):
    X, y, patients = visits(rng, n_patients, n_visits, correlation)
    rows = settled(X, y)
    assert adjusted_rand_score(rows.groups, patients) > 0.8
    assert rows.times is None
    assert "runs of neighbouring rows" in rows.columns.notes[0]
    assert settled(X, y, groups=False).groups is None


@pytest.mark.parametrize(("correlation", "n_markers"), [(0.55, 40), (0.4, 300)])
def test_shuffled_visits_are_found(rng, correlation, n_markers):
    X, y, patients = visits(rng, 60, 8, correlation, n_markers, shuffled=True)
    assert adjusted_rand_score(settled(X, y).groups, patients) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("correlation", "shuffled"), [(0.3, False), (0.55, True)])
def test_their_null_markers_are_no_discoveries(correlation, shuffled):
    def n_discoveries(rng, **arguments):
        X, y, _ = visits(rng, 50, 12, correlation, shuffled=shuffled)
        return GradientFeatureSelectorFDR(random_state=0).fit(X, y, **arguments).n_features_

    assert sum(n_discoveries(rng) == 0 for rng in seeds(20)) >= 15
    assert np.mean([n_discoveries(rng, groups=False, timestamps=False) for rng in seeds(3)]) > 10


def test_a_true_marker_of_theirs_is_still_kept(rng):
    X, _, patients = visits(rng, 60, 8, 0.4)
    y = X[:, 3] + rng.normal(size=60)[patients] + rng.normal(size=len(X)) / 2
    assert kept(fit(X, y, 1)) == [3]


def test_runs_that_the_target_doesnt_follow_are_no_subjects(rng):
    X, _, _ = visits(rng, 80, 8, 0.4)
    assert settled(X, rng.normal(size=len(X))).columns.notes == ()


def test_the_cuts_are_the_best_of_all(rng):
    def earned(runs):
        is_pair = (runs[:, None] == runs) & ~np.eye(len(runs), dtype=bool)
        return (points @ points.T - threshold)[is_pair].sum()

    for _ in range(5):
        points = rng.normal(size=(3, 8)).repeat(3, axis=0) + rng.normal(size=(9, 8))
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        threshold = loose_subjects._RUN_THRESHOLD_SHARE * np.mean([a @ b for a, b in itertools.pairwise(points)])
        best = max(earned(np.cumsum([0, *cuts])) for cuts in itertools.product([0, 1], repeat=8))
        assert earned(loose_subjects._cut_into_runs(points)) == pytest.approx(best)


def test_a_slow_series_is_taken_for_time(rng):
    values = lfilter([1], [1, -0.85], rng.normal(size=(800, 31)), axis=0)
    rows = settled(values[:, 1:], values[:, 0])
    assert rows.groups is None
    assert rows.times is not None


def test_classes_dummies_and_sorted_tables_are_no_subjects():
    for number, rng in enumerate(seeds(4)):
        X = rng.normal(size=(900, 30))
        labels = np.arange(30).repeat(30)
        sorted_rows = X[np.argsort(X.sum(axis=1))]
        for table, target in [
            (X + rng.normal(size=(30, 30))[labels], labels),
            (np.column_stack([np.eye(30)[labels], X]), rng.normal(size=30)[labels] + X[:, 0] / 2),
            (sorted_rows, sorted_rows.sum(axis=1)),
            make_classification(900, 30, n_informative=15, n_clusters_per_class=4, random_state=number),
        ]:
            assert settled(table, target).groups is None


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_wine])
def test_real_tables_whose_classes_come_in_runs_have_no_subjects(load):
    assert settled(*load(return_X_y=True)).groups is None


def test_many_numbered_classes_that_are_sorted_are_no_subjects(rng):
    labels = np.arange(1, 27).repeat(60)
    X = rng.normal(size=(27, 60))[labels] + 1.5 * rng.normal(size=(1560, 60))
    assert settled(X, labels).groups is None
