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
os.environ["NODE_OPTIONS"] = f"--require {json.dumps(str(HERE / 'loopback.js'), ensure_ascii=False)}"

with tempfile.TemporaryDirectory() as scratch:
    experiment = Experiment("local")
    config = experiment.config
    config.search_space = search_space(64) | {"model__C": {"_type": "loguniform", "_value": [0.1, 100]}}
    config.trial_command = shlex.join([sys.executable, "trial.py", str(Path(scratch, "rankings"))])
    config.trial_code_directory, config.experiment_working_directory = HERE, scratch
    config.tuner.name, config.tuner.class_args = "TPE", {"optimize_mode": "maximize"}
    config.assessor.name, config.assessor.class_args = "Medianstop", {"optimize_mode": "maximize", "start_step": 2}
    config.max_trial_number, config.trial_concurrency = options.trials, 2
    config.log_level = "info"  # at "debug", NNI aims a socket at an outside address to learn its own

    try:
        experiment.start(options.port)
        while (status := experiment.get_status()) not in ("DONE", "STOPPED", "ERROR"):
            time.sleep(1)
        states = [job.status for job in experiment.list_trial_jobs()]
        results = [(result.value, result.parameter) for result in experiment.export_data()]
    finally:
        experiment.stop()

print(f"Experiment {status}; trials {states}")
metrics, parameters = max(results, key=lambda result: result[0]["default"])
print(f"Best accuracy {metrics['default']:.3f} with {parameters}; gradient SNR {metrics['snr']:.2f}")
