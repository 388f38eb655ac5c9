"""Rows that depend on each other, although the call doesn't say so."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR
from gradselect.exceptions import LeakWarning, TimeOrderWarning
from tests.helpers import blocks, drifting, fit, kept, settled
from tests.regression.tables import seeds

pytestmark = pytest.mark.filterwarnings("ignore::gradselect.exceptions.NoSignalWarning")


def n_discoveries(X, y, **arguments):
    return len(GradientFeatureSelectorFDR(random_state=0).fit(X, y, **arguments).discoveries_)


def walks(rng):
    values = rng.normal(size=(500, 41)).cumsum(axis=0)
    return pd.DataFrame(values[:, 1:], index=pd.date_range("2020", periods=500)).add_prefix("x"), values[:, 0]


def visits(rng, n_patients=60, n_visits=8, spread=0.5):
    """40 markers that differ between patients, and a diagnosis that has nothing to do with them."""
    patients = rng.permutation(np.arange(n_patients).repeat(n_visits))
    X = rng.normal(size=(n_patients, 40))[patients] + spread * rng.normal(size=(len(patients), 40))
    return pd.DataFrame(X).add_prefix("x"), (rng.random(n_patients) < 0.5)[patients], patients


def imputed_copies(rng, gap_share=0.2, as_classes=False):
    X = rng.normal(size=(200, 30))
    y = X[:, :3].sum(axis=1) + rng.normal(size=200)
    gaps = rng.random(X.shape) < gap_share
    copies = [np.where(gaps, rng.normal(size=X.shape), X) for _ in range(5)]
    return np.vstack(copies), np.tile(y > 0 if as_classes else y, 5), np.tile(np.arange(200), 5)


def join(rng, n_customers=200):
    """Each customer's 25 columns and target, repeated for each order, beside five columns of the orders."""
    customers = np.arange(n_customers).repeat(1 + rng.poisson(4, n_customers))
    X = rng.normal(size=(n_customers, 25))
    y = X[:, :3].sum(axis=1) + rng.normal(size=n_customers)
    return np.hstack([X[customers], rng.normal(size=(len(customers), 5))]), y[customers], customers


@pytest.mark.slow
def test_unrelated_walks_under_a_date_index_are_no_discoveries():
    assert sum(n_discoveries(*walks(rng)) == 0 for rng in seeds(10)) >= 8


@pytest.mark.parametrize(
    "reindexed",
    [
        lambda X: X,
        lambda X: X[::-1],
        lambda X: X.sample(frac=1, random_state=0),
        lambda X: X.to_period("D"),
        lambda X: X.tz_localize("Europe/Paris"),
        lambda X: X.set_axis(X.index.date),
        lambda X: X.rename_axis("day").reset_index().sample(frac=1, random_state=0),
        lambda X: X.reset_index(drop=True),
    ],
)
def test_the_order_in_time_is_found_in_an_index_a_column_or_the_rows(rng, reindexed):
    X, y = walks(rng)
    frame = reindexed(X.assign(y=y, position=np.arange(500) / 7))
    position = frame.pop("position")
    rows = settled(frame, "y")
    np.testing.assert_array_equal(np.argsort(rows.times), np.argsort(position.to_numpy()))
    assert "timestamps=False" in rows.columns.notes[-1]
    assert settled(frame, "y", timestamps=False).times is None


def test_rows_that_drift_in_their_own_order_rank_as_with_timestamps(rng):
    X, y = drifting(rng)
    with pytest.warns(TimeOrderWarning, match="timestamps=False"):
        plain = fit(X, y)
    timed = GradientFeatureSelector(3, random_state=0).fit(X, y, timestamps=np.arange(600))
    np.testing.assert_array_equal(plain.ranking_, timed.ranking_)


def test_a_panel_s_index_gives_subjects_and_times(rng):
    X, y, patients = visits(rng)
    days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(300, size=len(X)), "D")
    rows = settled(X.set_axis(pd.MultiIndex.from_arrays([patients, days])), y)
    assert adjusted_rand_score(rows.groups, patients) == 1
    assert rows.times is not None


@pytest.mark.parametrize("spread", [0.3, 1.0])
@pytest.mark.parametrize("label", ["P{}".format, int])
@pytest.mark.parametrize(("n_patients", "n_visits"), [(60, 8), (150, 2), (15, 60)])
def test_a_column_that_names_the_patient_gives_the_subjects(rng, spread, label, n_patients, n_visits):
    X, y, patients = visits(rng, n_patients, n_visits, spread)
    frame = X.assign(patient=list(map(label, patients)))
    rows = settled(frame, y)
    assert adjusted_rand_score(rows.groups, patients) == 1
    assert rows.columns.identifiers == (40,)
    assert settled(frame, y, groups=False).groups is None


@pytest.mark.parametrize("is_fixed", [True, False])
def test_patients_are_found_if_only_some_markers_follow_them(rng, is_fixed):
    X, diagnosis, patients = visits(rng)
    X.iloc[:, 12:] = rng.normal(size=(len(X), 28))
    y = diagnosis if is_fixed else diagnosis + rng.normal(size=len(X)) / 2
    assert adjusted_rand_score(settled(X.assign(patient_id=patients), y).groups, patients) == 1


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
def test_null_markers_of_repeated_visits_are_no_discoveries(named):
    def is_empty(rng):
        X, y, patients = visits(rng)
        return n_discoveries(X.assign(patient=patients.astype(str)) if named else X, y) == 0

    assert sum(map(is_empty, seeds(10))) >= 8


def test_the_column_that_names_the_patient_ranks_last_and_stays_in_the_table(rng):
    X, _, patients = visits(rng)
    frame = X.assign(patient=patients.astype(str))
    y = X.groupby(patients).x0.transform("mean") + rng.normal(size=60)[patients] / 2
    selector = fit(frame, y, 1)
    assert selector.ranking_[[0, 40]].tolist() == [1, 41]
    assert "'patient'" in selector.notes_[0]
    assert selector.transform(frame).shape == (len(X), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [imputed_copies, lambda rng: imputed_copies(rng, 0.35, True), lambda rng: imputed_copies(rng, 0.03), join],
)
def test_imputed_copies_and_joins_are_one_unit_of_evidence(make):
    n_found = []
    excess = []
    for rng in seeds(4):
        X, y, subjects = make(rng)
        assert adjusted_rand_score(settled(X, y).groups, subjects) > 0.9
        n_found.append(n_discoveries(X, y))
        excess.append(fit(X, y, "auto").n_features_ - fit(X, y, "auto", groups=subjects).n_features_)
    assert 2 <= np.mean(n_found) <= 4
    assert np.mean(excess) <= 2


def test_a_tall_join_is_found_by_a_column_that_it_repeats(rng):
    X, y, customers = join(rng, 6000)
    rows = settled(X, y)
    assert adjusted_rand_score(rows.groups, customers) == 1
    assert rows.columns.identifiers == ()


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_serial_number_is_not_kept_unless_it_is_in_keep(rng, shuffled):
    frame = pd.DataFrame(rng.normal(size=(3000, 10))).add_prefix("x").assign(claim_no=np.arange(3000) + 50_000)
    frame["y"] = frame.iloc[:, :3].sum(axis=1) + np.linspace(-1, 1, 3000) + rng.normal(size=3000) > 1
    if shuffled:
        frame = frame.sample(frac=0.7, random_state=0)
    with pytest.warns(LeakWarning, match="'claim_no' numbers the rows"):
        assert kept(fit(frame, "y", "auto")) == [0, 1, 2]
    assert kept(fit(frame, "y", 4, keep=["claim_no"])) == [0, 1, 2, 10]


def test_ranks_years_and_counts_are_no_serial_numbers(rng):
    frame = pd.DataFrame({"x": rng.normal(size=100), "year": np.arange(1920, 2020), "place": rng.permutation(100)})
    frame["sold"] = np.sort(rng.integers(150, size=100))
    assert settled(frame, rng.normal(size=100)).columns.identifiers == ()
    assert settled(rng.normal(size=(100, 10)).argsort(axis=0), rng.normal(size=100)).columns.identifiers == ()


def test_a_category_that_drives_the_target_is_no_subject(rng):
    places = rng.integers(200, size=3000)
    frame = pd.DataFrame(rng.normal(size=(3000, 10))).add_prefix("x").assign(place=places.astype(str))
    frame["x0"] += rng.normal(size=200)[places]
    selector = fit(frame, 2 * rng.normal(size=200)[places] + rng.normal(size=3000), 1)
    assert (kept(selector), selector.notes_) == ([10], [])


@pytest.mark.parametrize("n_rows", [50, 200, 2000])
def test_independent_rows_get_no_note_however_they_are_sorted(n_rows):
    for rng in seeds(5):
        narrow = rng.normal(size=(n_rows, 2))
        counts = rng.poisson(30 * np.exp(blocks(rng, n_rows) / 2))
        for X in (narrow, blocks(rng, n_rows), counts, rng.random((n_rows, 50)) < 0.1, blocks(rng, n_rows).round(1)):
            y = X[:, 0] + 0.3 * X[:, 0].std() * rng.normal(size=n_rows)
            for order in (np.arange(n_rows), np.argsort(y), np.argsort(X[:, 0])):
                for target in (y, y > np.median(y)):
                    assert settled(X[order], target[order]).columns.notes == ()


@pytest.mark.parametrize("name", ["mrn", "mouse"])
def test_whole_numbers_give_the_subjects_under_any_name(rng, name):
    X, _, patients = visits(rng, 80, 8, spread=1.3)
    y = rng.normal(size=80)[patients] + rng.normal(size=len(X)) / 2
    rows = settled(X.assign(**{name: 7 * patients + 1001}), y)
    assert adjusted_rand_score(rows.groups, patients) == 1


def test_a_join_is_found_if_most_columns_are_the_orders_own(rng):
    X, y, customers = join(rng)
    shuffled = rng.permutation(len(X))
    X = np.hstack([X, rng.normal(size=(len(X), 35))])
    assert adjusted_rand_score(settled(X[shuffled], y[shuffled]).groups, customers[shuffled]) > 0.95


def test_the_subjects_of_a_paired_design_are_found(rng):
    patients = np.arange(60).repeat(2)
    is_after = np.tile([0, 1], 60)
    X = pd.DataFrame(rng.normal(size=(120, 50)) + 5 * rng.normal(size=(60, 50))[patients]).add_prefix("x")
    X.iloc[:, :3] += 2 * is_after[:, None]
    selector = fit(X.assign(pid=[f"P{patient}" for patient in patients]), is_after)
    assert kept(selector) == [0, 1, 2]


def test_a_category_in_which_the_target_is_balanced_doesnt_leak_it(rng):
    races = np.arange(300).repeat(4)
    frame = pd.DataFrame(rng.normal(size=(1200, 5))).add_prefix("x").assign(race=pd.Categorical(races))
    place = (frame["x0"] + rng.normal(size=1200)).groupby(races).rank() + 0.5
    selector = fit(frame, place, 1)
    assert kept(selector) == [0]
    assert selector.summary().set_index("name").loc["race", "alone"] < 0.01


@pytest.mark.parametrize(("name", "is_shuffled"), [("order_no", False), ("id", True)])
def test_a_serial_number_with_wide_steps_is_told_by_its_name(rng, name, is_shuffled):
    frame = pd.DataFrame(rng.normal(size=(500, 5))).add_prefix("x")
    numbers = rng.integers(1, 200, 500).cumsum()
    frame[name] = rng.permutation(numbers) if is_shuffled else numbers
    frame["revenue"] = numbers
    frame["price_index"] = rng.permutation(numbers)
    assert settled(frame, rng.normal(size=500)).columns.identifiers == (5,)
