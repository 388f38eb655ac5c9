"""Run trial.py under NNI's local service, with the TPE tuner and an assessor that stops poor trials."""

import argparse
import json
import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

from nni.experiment import Experiment

from gradselect.tuning import search_space

HERE = Path(__file__).resolve().parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trials", type=int, default=10)
parser.add_argument("--port", type=int, default=8080)
options = parser.parse_args()

# NNI's server has no password, so loopback.js restricts it to this machine.
os.environ["NODE_OPTIONS"] = f"--require {json.dumps(str(HERE / 'loopback.js'), ensure_ascii=False)}"

with tempfile.TemporaryDirectory() as scratch:
    experiment = Experiment("local")
    config = experiment.config
    # The digits have 64 columns. Search the selector's default space for those, and the model's parameter C.
    config.search_space = search_space(64) | {"model__C": {"_type": "loguniform", "_value": [0.1, 100]}}
    config.trial_command = shlex.join([sys.executable, "trial.py", str(Path(scratch, "rankings"))])
    config.trial_code_directory = HERE
    config.experiment_working_directory = scratch
    config.tuner.name = "TPE"
    config.tuner.class_args = {"optimize_mode": "maximize"}
    config.assessor.name = "Medianstop"
    config.assessor.class_args = {"optimize_mode": "maximize", "start_step": 2}
    config.max_trial_number = options.trials
    config.trial_concurrency = 2
    config.log_level = "info"  # at "debug", NNI aims a socket at an outside address to learn its own

    try:
        experiment.start(options.port)
        status = experiment.get_status()
        while status not in ("DONE", "STOPPED", "ERROR"):
            time.sleep(1)
            status = experiment.get_status()
        states = [job.status for job in experiment.list_trial_jobs()]
        results = experiment.export_data()
    finally:
        experiment.stop()

print(f"Experiment {status}; trials {states}")
best = max(results, key=lambda result: result.value["default"])  # NNI calls the main score "default"
print(f"Best accuracy {best.value['default']:.3f} with {best.parameter}; gradient SNR {best.value['snr']:.2f}")
