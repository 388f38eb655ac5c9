"""Run one trial. Under NNI it takes the tuner's settings, and on its own it takes the defaults.

Its one optional argument is a folder, in which trials share their rankings.
"""

import sys

from sklearn.datasets import load_digits
from sklearn.svm import SVC

from gradselect.tuning import run_trial

X, y = load_digits(return_X_y=True)
cache = sys.argv[1] if len(sys.argv) > 1 else None
print("Accuracy:", run_trial(SVC(), X, y, cv=3, cache=cache, gradient_stats=True))
