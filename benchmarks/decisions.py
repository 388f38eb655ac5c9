"""On real tables: how often the checks warn, and selection without a target.

python benchmarks/decisions.py FOLDER, where the folder holds the tables of sources.csv.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import linalg
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from tables import Table, read
from threadpoolctl import threadpool_limits

from gradselect import GradientFeatureSelector
from gradselect.exceptions import LeakWarning, TimeOrderWarning


def count_warnings(tables: list[Table]) -> None:
    raised = {}
    for table in tables:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            GradientFeatureSelector(10, task=table.task, random_state=0).fit(table.X, table.y)
        raised[table.name] = {warning.category for warning in caught}
    for category in (LeakWarning, TimeOrderWarning):
        print(f"{category.__name__}, of {len(tables)} tables:", [name for name in raised if category in raised[name]])


def without_target(training: Table) -> None:
    train, test = train_test_split(training.X.astype(float), test_size=0.3, random_state=0)
    train, test = map(StandardScaler().fit(train).transform, (train, test))
    ours = GradientFeatureSelector(10, task="unsupervised", random_state=0).fit(train).get_support(indices=True)
    for name, kept in (("gradselect", ours), ("pivoted QR", linalg.qr(train, mode="r", pivoting=True)[1][:10])):
        left = test - LinearRegression().fit(train[:, kept], train).predict(test[:, kept])
        print(
            f"{training.name}, {name}: {1 - np.square(left).sum() / np.square(test).sum():.0%} of the held-out variance"
        )


if __name__ == "__main__":
    found = {path.stem: read(path) for path in sorted(Path(sys.argv[1]).glob("*.npz"))}
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        count_warnings(list(found.values()))
        for table_name in ("mice", "isolet", "coil20"):
            without_target(found[table_name])
