import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gradselect._utils.processes import SINGLE_PROCESS
from gradselect.exceptions import PeerError
from tests.distributed.scenarios import mean_gradient, pooled_frame, statistics
from tests.helpers import fit, kept

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.xdist_group("torchrun")


def torchrun(size, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}", "--master-addr=127.0.0.1"]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [*command, f"--master-port={port}", *arguments],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def scenario(size, name, folder):
    for path in folder.glob("*.pickle"):
        path.unlink()
    torchrun(size, "-m", "tests.distributed.scenarios", name, folder)
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.pickle"))]


@pytest.fixture(scope="module", params=[2, 4])
def results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    (folder / "parts").mkdir()
    for part in range(3):
        pooled_frame()[300 * part : 300 * (part + 1)].to_parquet(folder / "parts" / f"{part}.parquet")
    found = scenario(request.param, "everything", folder)
    assert len(found) == request.param
    return found


@pytest.mark.slow
@pytest.mark.parametrize("order", ["statistics", "reversed"])
def test_merged_statistics_equal_the_pooled_rows_in_any_order(results, order):
    frame = pooled_frame()
    expected, numbers = statistics(frame, SINGLE_PROCESS), frame.drop(columns=["shop", "y"])
    np.testing.assert_allclose(expected["mean"], numbers.mean(), atol=1e-9)
    np.testing.assert_allclose(expected["variance"], numbers.var(ddof=0), atol=1e-9)
    assert (len(expected["classes"]), len(expected["levels"])) == (3, 21)
    for result in results:
        for name, values in expected.items():
            np.testing.assert_allclose(result[order][name], values, atol=1e-9)


def test_the_summed_gradient_equals_one_process_s(results):
    for name, expected in mean_gradient(np.arange(300), SINGLE_PROCESS).items():
        for result in results:
            np.testing.assert_allclose(result["gradient"][name], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("auto", [0, 1, 2, 12]),
        ("mlp", [0, 1, 2, 12]),
        ("text", [0, 1, 2, 12]),
        ("by class", [0, 1, 12]),
        ("tall", [0, 1, 2, 3, 4, 5, 9]),
        ("private", [9]),
        ("survival", [0, 1, 2]),
        ("drift", [0, 1, 2]),
        ("labels", [3, 7, 9]),
        ("folder", [0, 1, 2, 12]),
    ],
)
def test_all_processes_end_with_the_same_right_selector(results, name, expected):
    first = results[0][name]
    assert kept(first) == expected
    for result in results:
        for attribute in ("scores_", "support_", "gradient_stats_", "_resemblances"):
            np.testing.assert_equal(vars(result[name]).get(attribute), vars(first).get(attribute))


def test_without_a_target_all_processes_keep_the_same_column_of_each_block(results):
    assert sorted(column % 4 for column in kept(results[0]["unsupervised"])) == [0, 1, 2, 3]
    assert all(kept(result["unsupervised"]) == kept(results[0]["unsupervised"]) for result in results)


def test_a_shared_folder_s_rows_are_read_once(results):
    assert results[0]["folder"].history_[0]["rows_seen"] <= 900
    assert len(results) == 2 or results[0]["folder"].history_[0]["rows_seen"] == 900


def test_one_process_s_time_limit_stops_all(results):
    assert all(result["stopped"].history_ == [] for result in results)


def test_a_process_group_alone_switches_nothing_on(results):
    np.testing.assert_allclose(
        results[1]["alone"].scores_, fit(pooled_frame()[1 :: len(results)], "y").scores_, rtol=0.01
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("other columns", "Process 1 has other columns than the first: its column 5 is 'z', not 'x5'"),
        ("other settings", "different values of effort"),
        ("bad value", "Column 'x3' has an infinite value"),
    ],
)
def test_one_process_s_fault_is_a_clear_error_on_all(results, name, message):
    assert all(isinstance(result[name], ValueError) and message in str(result[name]) for result in results)


@pytest.mark.slow
def test_a_process_that_dies_or_hangs_fails_the_others_and_a_restart_resumes(tmp_path):
    outcomes = []
    for fault in ("hang", "die", "", ""):
        (tmp_path / "fault").write_text(fault)
        outcomes.append(scenario(2, "interrupted", tmp_path)[0])
    (_, hung), (_, died), (steps, resumed), (_, whole) = outcomes
    assert isinstance(hung, PeerError)
    assert isinstance(died, PeerError)
    assert steps[0] > 0
    np.testing.assert_array_equal(resumed.scores_, whole.scores_)


@pytest.mark.slow
def test_the_command_line_prints_once(tmp_path):
    pooled_frame().assign(shop=lambda frame: "shop " + frame.shop).to_csv(tmp_path / "t.csv", index=False)
    out = torchrun(2, "-m", "gradselect", "select", tmp_path / "t.csv", "--target=y", "-k4", "--json", "--distributed")
    assert sorted(json.loads(out)["selected"]) == ["shop", "x0", "x1", "x2"]


@pytest.mark.slow
def test_the_example_runs():
    assert torchrun(2, "examples/torchrun/shards.py").count("keeps [3, 4, 50]") == 2


def test_without_torchrun_the_request_is_explained(planted):
    with pytest.raises(ValueError, match="Start the script with torchrun"):
        fit(*planted, distributed=True)
