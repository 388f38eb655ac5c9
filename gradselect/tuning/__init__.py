"""Trial scripts for NNI, Optuna and other tuners. docs/tuning.md is the guide."""

from gradselect.tuning._reporters import (
    LocalReporter,
    NNIReporter,
    OptunaReporter,
    Reporter,
    best_trial,
    search_space,
    suggest,
)
from gradselect.tuning._trial import TrialCallback, run_trial

__all__ = [
    "LocalReporter",
    "NNIReporter",
    "OptunaReporter",
    "Reporter",
    "TrialCallback",
    "best_trial",
    "run_trial",
    "search_space",
    "suggest",
]
