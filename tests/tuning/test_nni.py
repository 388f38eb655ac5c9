import os
import re
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "nni_search"
pytestmark = pytest.mark.skipif(find_spec("nni") is None, reason="needs NNI")


def run(*arguments, **environment):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "no_proxy": "localhost,127.0.0.1"} | environment
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment, timeout=400)


@pytest.mark.slow
def test_the_trial_script_runs_alone():
    assert float(run(EXAMPLE / "trial.py").stdout.removeprefix("Accuracy:")) > 0.9


@pytest.mark.slow
def test_a_real_experiment_runs_four_trials_and_gets_their_metrics(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    done = run(EXAMPLE / "experiment.py", "--trials", "4", "--port", str(port), HOME=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Experiment DONE" in done.stdout
    assert (
        len(re.findall("'SUCCEEDED'|'EARLY_STOPPED'|'USER_CANCELED'", done.stdout)) == 4
    )  # the last two: by the assessor
    assert re.search(r"Best accuracy 0\.\d+ with .*selector__n_features.*SNR \d", done.stdout)


@pytest.mark.slow
def test_a_nan_trial_exits_as_failed_and_reports_no_result(tmp_path):
    script = (
        "import numpy as np; from sklearn.svm import SVR; from gradselect.tuning import *;"
        "X = np.random.rand(40, 3); run_trial(SVR(), X, X[:, 0], reporter=NNIReporter(), scoring=lambda *_: np.nan)"
    )
    done = run("-c", script, HOME=str(tmp_path))
    assert done.returncode == 1
    assert "scored NaN" in done.stderr
    assert "Final result" not in done.stdout


@pytest.mark.slow
def test_a_count_of_one_that_arrives_as_a_share_gets_a_warning(tmp_path):
    script = """
import nni
from nni.runtime.trial_command_channel import set_default_trial_command_channel, standalone
from gradselect.tuning import NNIReporter

class Tuner(standalone.StandaloneTrialCommandChannel):
    def receive_parameter(self):
        return {"parameter_id": 0, "parameters": {"n_features": 1.0, "C": 1.0}}

set_default_trial_command_channel(Tuner())
nni.get_next_parameter()
NNIReporter().get_parameters()
"""
    done = run("-c", script, HOME=str(tmp_path))
    assert re.findall(r"(\w+)=1.0 is a share, which keeps every column", done.stderr) == ["n_features"]
