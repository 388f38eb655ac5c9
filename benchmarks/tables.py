"""The tables that benchmarks run on: the user's, or bundled and generated ones."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn import datasets


@dataclass(frozen=True)
class Table:
    name: str
    X: np.ndarray
    y: np.ndarray
    task: str


def read(path: Path) -> Table:
    """Read an .npz file with X, y and task, or a CSV file of numbers whose last column is the target."""
    if path.suffix == ".npz":
        with np.load(path) as file:
            return Table(path.stem, file["X"].astype(np.float32), file["y"], str(file["task"]))
    import pandas as pd

    frame = pd.read_csv(path)
    X, y = frame.iloc[:, :-1].astype(np.float32), frame.iloc[:, -1]
    task = "regression" if y.dtype.kind in "iuf" and y.nunique() > 20 else "classification"
    return Table(path.stem, X.fillna(X.mean()).fillna(0).to_numpy(), y.to_numpy(), task)


def built_in() -> list[Table]:
    rng = np.random.default_rng(0)

    def among_noise(X: np.ndarray, n_more: int) -> np.ndarray:
        """Shuffled copies of the table's own columns."""
        return np.hstack([X, rng.permuted(X[:, rng.integers(X.shape[1], size=n_more)], axis=0)])

    cancer, diabetes, digits = (
        load(return_X_y=True) for load in (datasets.load_breast_cancer, datasets.load_diabetes, datasets.load_digits)
    )
    clusters = datasets.make_classification(
        1500, 400, n_informative=8, n_redundant=12, n_clusters_per_class=6, random_state=0
    )
    tables = [
        ("clusters", *clusters, "classification"),
        ("digits", among_noise(digits[0], 200), digits[1], "classification"),
        ("breast cancer", among_noise(cancer[0], 500), cancer[1], "classification"),
        ("friedman", *datasets.make_friedman1(1000, 300, noise=1, random_state=0), "regression"),
        ("diabetes", among_noise(diabetes[0], 200), diabetes[1], "regression"),
    ]
    return [Table(name, X.astype(np.float32), y, task) for name, X, y, task in tables]
