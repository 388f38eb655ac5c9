"""Dask collections, without a client and on a real cluster of two workers."""

import gc
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster, futures_of, get_worker, wait
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors

from gradselect import GradientFeatureSelector, Privacy
from gradselect._utils.cluster import _NAME
from gradselect.exceptions import GradSelectWarning, LeakWarning, PeerError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dask")]
TRUE = ["x0", "x1", "x2"]


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        with LocalCluster(
            host="127.0.0.1",
            protocol="tcp://",
            processes=True,
            dashboard_address="127.0.0.1:0",
            n_workers=2,
            threads_per_worker=1,
        ) as cluster:
            yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def table(n_rows=2000, n_columns=8, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    return frame.assign(y=1.5 * frame["x0"] + frame["x1"] ** 2 + 0.6 * frame["x2"] + rng.normal(size=n_rows))


def placed(client, *parts):
    """Return a Dask frame whose partitions lie on the two workers in turn."""
    workers = sorted(client.nthreads())
    futures = [client.scatter(part, workers=[workers[i % 2]], hash=False) for i, part in enumerate(parts)]
    return dd.from_delayed(futures, meta=parts[0][:0]).persist()


def halves(client, frame):
    return placed(client, frame[: len(frame) // 2], frame[len(frame) // 2 :])


def fit(X, y="y", n_features="auto", fit_arguments=None, **arguments):
    return GradientFeatureSelector(n_features, random_state=0, **arguments).fit(X, y, **(fit_arguments or {}))


def kept(selector):
    return selector.get_feature_names_out().tolist()


def traffic(client, X):
    """Return the number of workers, and the bytes that each exchanged, in the last fit of ``X``."""
    (first,) = client.who_has(min(futures_of(X), key=lambda future: future.key)).values()

    def read(dask_worker):
        hub = dask_worker.handlers[_NAME].__self__
        return len(hub._meeting.addresses), hub.bytes_by_worker

    return client.run(read, workers=list(first))[first[0]]


# Without a client


def test_without_a_client_the_partitions_give_the_fit_of_the_whole_frame():
    frame = table().assign(price=lambda frame: frame["x3"].map("{:.2f}".format), w=np.arange(2000) % 3)
    lazy = dd.from_pandas(frame, npartitions=5)
    whole = fit(frame, fit_arguments={"sample_weight": "w"})
    for selector in (
        fit(lazy, fit_arguments={"sample_weight": "w"}),
        fit(lazy.drop(columns=["y", "w"]), lazy["y"], fit_arguments={"sample_weight": lazy["w"]}),
    ):
        np.testing.assert_array_equal(selector.ranking_, whole.ranking_)
        np.testing.assert_allclose(selector.losses_, whole.losses_, atol=1e-4)


def test_transform_computes_nothing():
    def refuse(*arguments, **options):
        raise AssertionError("computed")

    frame = table()
    values = frame.drop(columns="y").to_numpy()
    of_frame = fit(frame)
    of_array = fit(values, frame["y"].to_numpy())
    with dask.config.set(scheduler=refuse):
        columns = of_frame.transform(dd.from_pandas(frame, npartitions=3))
        array = of_array.transform(da.from_array(values, chunks=(700, 3)))
    pd.testing.assert_frame_equal(columns.compute(), frame[TRUE])
    np.testing.assert_array_equal(array.compute(), values[:, :3])
    np.testing.assert_array_equal(of_frame.transform(da.from_array(values)).compute(), values[:, :3])
    with pytest.raises(ValueError, match="has 7 features"):
        of_array.transform(da.from_array(values[:, :7]))


def test_an_ignored_column_is_not_read(tmp_path):
    frame = table()
    frame.insert(1, "tags", [[1, 2]] * len(frame))
    frame.to_parquet(tmp_path / "table.parquet")
    selector = fit(dd.read_parquet(tmp_path / "table.parquet"), ignore=["tags", 0])
    assert kept(selector) == ["x1", "x2"]
    assert selector.feature_names_in_.tolist() == list(frame.columns[:-1])


def test_arguments_whose_rows_may_not_match_are_refused():
    frame = table(200)
    lazy = dd.from_pandas(frame.drop(columns="y"), npartitions=2)
    for y, message in [
        (frame["y"].to_numpy(), "y must name its columns, or be a Dask collection"),
        (dd.from_pandas(frame["y"], npartitions=3), "X has 2 partitions but y has 3"),
        (da.from_array(frame["y"].to_numpy(), chunks=((150, 50),)), "has 100 rows, but that of y has 150"),
        (dd.from_pandas(frame["y"], npartitions=2).map_partitions(lambda y: y[::-1]), "different indexes"),
        ("yy", "no column 'yy'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(lazy, y)


def test_other_input_does_not_import_dask():
    code = (
        "import sys, numpy as np, gradselect; X = np.random.default_rng(0).normal(size=(50, 3));"
        "gradselect.GradientFeatureSelector(1).fit(X, X[:, 0] + X[:, 1]).transform(X);"
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


# On a cluster


def test_uneven_and_empty_partitions_give_one_machine_s_result(client):
    frame = table()
    X = placed(client, frame[:0], frame[:1500], frame[1500:1503], frame[:0], frame[1503:])
    selector = fit(X)
    assert kept(selector) == TRUE
    np.testing.assert_allclose(selector.losses_[:3], fit(frame).losses_[:3], atol=0.01)
    assert selector.summary()["name"][:3].tolist() == fit(frame).summary()["name"][:3].tolist()
    np.testing.assert_array_equal(fit(X).losses_, selector.losses_)


def test_a_worker_without_rows_sits_out(client):
    frame = table()
    X = placed(client, frame, frame[:0])
    np.testing.assert_allclose(fit(X).losses_, fit(frame).losses_, atol=1e-4)
    assert traffic(client, X)[0] == 1


def test_a_class_and_a_level_that_only_one_worker_has_count(client):
    frame = table()
    is_late = np.arange(len(frame)) >= 1000
    frame["shop"] = np.where(is_late & (frame["x7"] > 0), "new", "old")
    frame["y"] = np.where(frame["y"] > 1, "high", "low")
    frame.loc[(frame["shop"] == "new") & (frame["x6"] > -0.5), "y"] = "rare"
    frame["amount"] = np.where(is_late, frame["x0"].map("{:.3f}".format), None)  # the first worker sees no number
    frame = frame.drop(columns=["x7", "x0"])
    selector = fit(halves(client, frame), fit_arguments={"timestamps": False})
    assert {"shop", "x6", "amount", "x1"} <= set(kept(selector))
    assert set(selector.markers()["target"]) == {"high", "low", "rare"}


def test_weights_and_timestamps_may_be_names_or_collections(client):
    frame = table(3000).assign(w=np.arange(3000) % 2, t=np.arange(3000.0))
    frame.loc[frame["w"] == 0, "y"] = 10 * frame["x5"]
    X = halves(client, frame)
    by_name = fit(X, fit_arguments={"sample_weight": "w", "timestamps": "t"})
    others = {"sample_weight": X["w"].to_dask_array(), "timestamps": X["t"]}
    by_collection = fit(X.drop(columns=["y", "w", "t"]), X["y"], fit_arguments=others)
    assert kept(by_name) == kept(fit(frame, fit_arguments={"sample_weight": "w", "timestamps": "t"}))
    assert "x5" not in kept(by_name)
    assert set(by_name.drift()["name"]) >= set(TRUE)
    np.testing.assert_array_equal(by_collection.losses_, by_name.losses_)


def test_a_date_index_gives_the_timestamps(client):
    frame = table().set_index(pd.date_range("2020-01-01", periods=2000))
    selector = fit(placed(client, frame[:500], frame[500:1500], frame[1500:]), ignore="x7", cv=2)
    assert kept(selector) == TRUE
    pd.testing.assert_series_equal(selector.drift()["period"], fit(frame).drift()["period"])


def test_arrays_may_be_cut_in_any_way(client):
    frame = table().to_numpy()
    selector = fit(da.from_array(frame[:, :-1], chunks=(150, 3)), da.from_array(frame[:, -1], chunks=777), ignore=[1])
    assert selector.get_support(indices=True).tolist() == [0, 2]


def visits():
    """100 patients with 20 visits each, in any order. Of their 30 traits, only the first matters."""
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.arange(2000) % 100)
    traits = rng.normal(size=(100, 30))
    y = (1.5 * traits[:, 0] + rng.normal(size=100))[patient] + 0.1 * rng.normal(size=2000)
    frame = pd.DataFrame(traits[patient] + 0.05 * rng.normal(size=(2000, 30))).add_prefix("x")
    return frame.assign(patient_id=[f"p{number}" for number in patient], y=y)


@pytest.mark.parametrize("given_as", ["name", "collection", "inferred", "index"])
def test_subjects_on_several_workers_are_counted_once(client, given_as):
    frame = visits()
    X = halves(client, frame.set_index("patient_id") if given_as == "index" else frame)
    if given_as == "collection":
        selector = fit(X.drop(columns="patient_id"), fit_arguments={"groups": X["patient_id"]})
    else:
        selector = fit(X, fit_arguments={"groups": "patient_id" if given_as == "name" else None})
    on_one_machine = fit(frame, fit_arguments={"groups": "patient_id"})
    assert kept(selector) == kept(on_one_machine) == ["x0"]
    np.testing.assert_allclose(selector.losses_[0], on_one_machine.losses_[0], atol=0.01)
    if given_as in ("inferred", "index"):
        assert any("as 100 subjects" in note for note in selector.notes_)


def test_subjects_that_nothing_names_are_refused(client):
    with pytest.raises(ValueError, match="Pass groups to name the subjects"):
        fit(halves(client, visits().drop(columns="patient_id")))


def test_subjects_whose_rows_are_listed_together_need_no_name(client):
    rng = np.random.default_rng(0)
    patient = np.arange(200).repeat(8)
    frame = pd.DataFrame(rng.normal(size=(200, 30))[patient] + 1.3 * rng.normal(size=(1600, 30))).add_prefix("x")
    frame["y"] = frame["x0"] + rng.normal(size=200)[patient] + 0.5 * rng.normal(size=1600)
    selector = fit(placed(client, frame[:800], frame[800:]))
    assert kept(selector) == ["x0"]
    assert any("runs of neighbouring rows" in note for note in selector.notes_)


def test_a_worker_for_each_class_gives_noise_no_credit(client):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 12))).add_prefix("x")
    frame["y"] = frame["x0"] + frame["x1"] * frame["x2"] + rng.normal(size=3000) / 2 > 0
    selector = fit(placed(client, frame[frame["y"]], frame[~frame["y"]]), n_features=3)
    assert kept(selector) == TRUE
    assert selector.losses_[3:].max() < 0.01


def test_a_worker_for_the_censored_rows_gives_the_cause_of_censoring_no_credit(client):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 12))).add_prefix("x")
    death = rng.exponential(np.exp(-frame["x0"] - frame["x1"] / 2))
    dropout = rng.exponential(np.exp(frame["x5"]))
    frame = frame.assign(time=np.minimum(death, dropout), event=death < dropout)
    selector = fit(placed(client, frame[frame["event"]], frame[~frame["event"]]), ["time", "event"], 2)
    assert kept(selector) == ["x0", "x1"]
    assert selector.losses_[5] < 0.02


def two_visits(n_patients, noise):
    """Two tables with a row for each patient. Three of their 60 columns matter."""
    rng = np.random.default_rng(0)
    first = pd.DataFrame(rng.normal(size=(n_patients, 60))).add_prefix("x")
    first["y"] = first[TRUE].sum(axis=1) + 1.5 * rng.normal(size=n_patients)
    return first, first + noise * rng.normal(size=first.shape)


@pytest.mark.parametrize("n_patients", [400, 15_000])
@pytest.mark.parametrize("named_by", ["text", "number", "index"])
def test_subjects_with_one_row_on_each_worker_are_found(client, named_by, n_patients):
    names = np.arange(n_patients) if named_by == "number" else [f"p{number}" for number in range(n_patients)]
    parts = [visit.assign(patient_id=names) for visit in two_visits(n_patients, noise=0.1)]
    if named_by == "index":
        parts = [part.set_index("patient_id") for part in parts]
    selector = fit(placed(client, *parts))
    assert kept(selector) == TRUE
    assert any(f"as {n_patients:,} subjects" in note for note in selector.notes_)


@pytest.mark.parametrize("is_array", [False, True])
def test_copies_on_another_worker_add_no_evidence(client, is_array):
    X = placed(client, *two_visits(400, noise=0))
    if is_array:
        values = X.to_dask_array(lengths=True)
        selector = fit(values[:, :-1], values[:, -1])
    else:
        selector = fit(X)
    assert kept(selector) == TRUE


def test_lookalikes_on_different_workers_are_refused_unless_they_are_independent(client):
    X = placed(client, *two_visits(400, noise=0.1))
    with pytest.raises(ValueError, match="Pass groups to name the subjects"):
        fit(X)
    assert kept(fit(X, n_features=3, fit_arguments={"groups": False})) == TRUE


def test_rows_made_up_from_those_of_another_worker_are_refused(client):
    real = two_visits(600, noise=0)[0].assign(y=lambda frame: (frame["y"] > 3).astype(float))
    rare = real[real["y"] == 1].to_numpy()
    rng = np.random.default_rng(0)
    starts = rng.integers(len(rare), size=450)
    ends = (
        NearestNeighbors(n_neighbors=5).fit(rare).kneighbors(return_distance=False)[starts, rng.integers(5, size=450)]
    )
    made_up = pd.DataFrame(rare[starts] + rng.random((450, 1)) * (rare[ends] - rare[starts]), columns=real.columns)
    with pytest.raises(ValueError, match="as SMOTE makes them"):
        fit(placed(client, real, made_up))


def test_the_bytes_exchanged_do_not_grow_with_the_rows(client):
    n_bytes = []
    for n_rows in (150_000, 600_000):
        X = halves(client, table(n_rows, n_columns=4))
        assert kept(fit(X, n_features=3)) == TRUE
        n_workers, exchanged = traffic(client, X)
        assert n_workers == 2
        n_bytes.append(exchanged)
    assert n_bytes[1] < 1.1 * n_bytes[0]


def test_a_persisted_frame_is_not_held_twice(client):
    def model(n_inputs, n_outputs):
        partitions = [value for value in get_worker().data.values() if isinstance(value, pd.DataFrame)]
        assert sum(len(partition) == 1001 for partition in partitions) == 1
        return torch.nn.Linear(n_inputs, n_outputs)

    X = halves(client, table(2002))
    wait(X)
    assert "x0" in kept(fit(X, n_features=2, model=model))


def test_spilled_partitions_are_read_one_at_a_time_and_nothing_stays_behind(client):
    frame = table()
    X = placed(client, *(frame[start : start + 250] for start in range(0, 2000, 250)))
    wait(X)

    def limit_memory(n_bytes, dask_worker):
        earlier = dask_worker.data.fast.n
        dask_worker.data.fast.n = n_bytes
        dask_worker.data.fast.evict_until_below_target()
        return earlier

    earlier = max(client.run(limit_memory, 1).values())
    try:
        assert all(client.run(lambda dask_worker: len(dask_worker.data.slow)).values())
        assert kept(fit(X)) == TRUE
    finally:
        client.run(limit_memory, earlier)
    del X
    gc.collect()
    deadline = time.monotonic() + 30
    while any(client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_worker_s_error_comes_back_as_it_is_and_leaves_the_earlier_fit(client):
    frame = table()
    selector = fit(halves(client, frame))
    frame.loc[1700, "x4"] = np.inf
    with pytest.raises(ValueError, match=r"^Column 'x4' has an infinite value in row 1700\."):
        selector.fit(halves(client, frame), "y")
    assert kept(selector) == TRUE


def test_an_error_in_computing_a_partition_comes_back(client):
    with pytest.raises(ZeroDivisionError):
        fit(dd.from_pandas(table(), npartitions=2).map_partitions(lambda part: 1 / 0, meta=table(0)))


def test_warnings_reach_the_caller_once(client):
    frame = table().assign(copy=lambda frame: frame["y"] + 1e-3 * frame["x7"])
    with pytest.warns(GradSelectWarning) as caught:
        fit(halves(client, frame), n_features=50)
    assert sum("more than the table's 9 columns" in str(warning.message) for warning in caught) == 1
    assert any(warning.category is LeakWarning for warning in caught)


def test_what_cannot_work_on_a_cluster_is_refused(client, tmp_path):
    X = halves(client, table(100))
    privacy = Privacy(1.0, 1e-5, target_bounds=(0, 1), bounds=(0, 1))
    for name, value in {"checkpoint": tmp_path / "c", "distributed": True, "cv": KFold(), "privacy": privacy}.items():
        with pytest.raises(ValueError, match=f"Dask cluster can't take .*{name}"):
            fit(X, **{name: value})
    with pytest.raises(ValueError, match="can't take callbacks"):
        fit(X, fit_arguments={"callbacks": [print]})
    with pytest.raises(ValueError, match="X has no rows"):
        fit(X[X["y"] > 1e9])


def test_fits_at_once_do_not_deadlock(client):
    frame = table()
    in_turn = placed(client, frame[:1000], frame[1000:])
    other_way = placed(client, frame[:0], frame[:1000], frame[1000:]).rename(columns={"x0": "first"})
    with ThreadPoolExecutor(3) as threads:
        selectors = list(threads.map(lambda X: fit(X, timeout=60), [in_turn, other_way, in_turn]))
    assert [kept(selector) for selector in selectors] == [TRUE, ["first", "x1", "x2"], TRUE]


def test_a_fit_may_itself_be_a_task(client):
    def task(frame):
        selector = GradientFeatureSelector(3, timeout=60).fit(dd.from_pandas(frame, npartitions=4), "y")
        return selector.get_feature_names_out().tolist()

    assert client.submit(task, table()).result(timeout=120) == TRUE


def model_that_signals(address, number):
    """Return a model whose making sends a signal to the worker with this address, in the middle of the fit."""

    def model(n_inputs, n_outputs):
        if get_worker().address == address:
            os.kill(os.getpid(), number)
        return torch.nn.Linear(n_inputs, n_outputs)

    return model


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_worker_that_hangs_gives_an_error_and_the_cluster_stays_usable(client):
    X = halves(client, table())
    address, process = max(client.run(os.getpid).items())
    try:
        with pytest.raises(PeerError, match="within timeout=3 seconds"):
            fit(X, model=model_that_signals(address, signal.SIGSTOP), timeout=3)
    finally:
        os.kill(process, signal.SIGCONT)
    assert kept(fit(X)) == TRUE


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_worker_that_dies_gives_an_error_and_the_cluster_stays_usable(client, rank):
    address = sorted(client.nthreads())[rank]
    with pytest.raises(PeerError, match="died"):
        fit(halves(client, table()), model=model_that_signals(address, signal.SIGKILL))
    client.wait_for_workers(2, timeout=60)
    assert kept(fit(halves(client, table()), timeout=60)) == TRUE
