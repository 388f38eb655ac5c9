"""Tune a selector and a model together, with NNI, Optuna or another tuner.

A tuner tries many settings, and each try is a *trial*. Start at ``run_trial``, which runs one: it takes the tuner's
settings, cross-validates, and reports the score. A *reporter* connects it to the tuner, and ``search_space`` gives
settings that are worth trying. ``make_model`` turns the best settings into a pipeline. docs/tuning.md is the guide.
"""

from gradselect.tuning._model import make_model
from gradselect.tuning._parameters import search_space, suggest
from gradselect.tuning._reporters import LocalReporter, NNIReporter, OptunaReporter, Reporter, best_trial
from gradselect.tuning._trial import TrialCallback, run_trial

__all__ = [
    "LocalReporter",
    "NNIReporter",
    "OptunaReporter",
    "Reporter",
    "TrialCallback",
    "best_trial",
    "make_model",
    "run_trial",
    "search_space",
    "suggest",
]
