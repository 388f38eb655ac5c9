import numpy as np
import pytest
import torch

from gradselect._dataset.dependence import Dependence
from gradselect._utils.processes import SINGLE_PROCESS
from tests.helpers import table_of


@pytest.mark.parametrize("has_subjects", [False, True])
def test_bands_split_the_variance_and_the_freedom_without_loss(rng, has_subjects):
    keys, values = rng.integers(7, size=400) if has_subjects else np.arange(400), rng.normal(size=400)
    bands = Dependence(keys, has_subjects, rng.integers(90, size=400) ** 2).changes(torch.tensor(values)[None])
    within = [values[keys * has_subjects == key] for key in np.unique(keys * has_subjects)]
    assert sum(band.dof for band in bands) == 400 - len(within)
    assert sum(band.values.square().sum() for band in bands) == pytest.approx(sum(len(v) * v.var() for v in within))
    assert [band.is_tied for band in bands[:2]] == [True, False]


def test_the_z_scores_of_two_walks_bands_correlate_as_the_test_of_trends_assumes(rng):
    dependence = Dependence(np.arange(512), times=np.arange(512))
    first, second = (dependence.changes(torch.tensor(rng.normal(size=(4000, 512)).cumsum(axis=1))) for _ in range(2))
    links = [(one.values * other.values).sum(dim=1).numpy() for one, other in zip(first, second, strict=True)]
    apart = np.arange(1, 4)
    np.testing.assert_allclose(np.corrcoef(links)[2, 3:6], 0.75 * (1 - 0.25**apart) * 0.5 ** (apart / 2), atol=0.05)


def test_drift_is_the_correlation_of_neighbours_in_any_row_order(rng):
    series, order = np.zeros(5000), rng.permutation(5000)
    for day, shock in enumerate(rng.normal(size=4999)):
        series[day + 1] = 0.6 * series[day] + shock
    values = torch.tensor(series[order])[None]
    assert Dependence(np.arange(5000), times=order).drift(values) == pytest.approx(0.6, abs=0.04)
    assert Dependence(np.arange(5000), times=np.arange(5000)).drift(values) == 0


def test_folds_keep_subjects_and_copies_whole(rng):
    X, y, groups = rng.normal(size=(60, 8)), rng.normal(size=60), np.arange(60) // 3
    rows = np.r_[np.arange(60), rng.integers(60, size=40)]
    table = table_of(X[rows], y[rows], groups=groups[rows])
    for fold in table.dependence.stratified_folds(table.strata, 4, 0):
        train, test = (table.dependence.with_copies(table.rows[part]) for part in fold)
        assert sorted([*train, *test]) == list(range(100))
        assert not set(groups[rows[train]]) & set(groups[rows[test]])


def test_folds_spread_each_stratum_evenly(rng):
    strata = rng.permutation(np.repeat([0, 1, 2], [200, 40, 8]))
    for _, test in Dependence(np.arange(248)).stratified_folds(strata, 4, seed=0):
        assert np.bincount(strata[test]).tolist() == [50, 10, 2]


def test_a_diagnosis_with_a_few_slips_is_fixed_and_a_precise_measurement_is_not(rng):
    def is_fixed(target):
        standardised = ((target - target.mean()) / target.std())[:, None]
        dependence = Dependence(subjects, has_subjects=True)
        return dependence.with_intraclass_correlation(standardised, np.ones(3000), SINGLE_PROCESS).is_fixed

    subjects = np.arange(300).repeat(10)
    is_ill = subjects % 2 == 0
    assert is_fixed(1.0 * (is_ill ^ (rng.random(3000) < 0.01)))
    assert not is_fixed(is_ill + rng.normal(size=3000) / 10)
    assert not is_fixed(1.0 * (rng.random(3000) < 0.02))
