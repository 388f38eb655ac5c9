"""The tables of numbers that benchmarks run on, and their splits. They are the user's, or bundled and generated."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import train_test_split

# The kinds of file that ``read_table`` takes.
SUFFIXES = (".npz", ".csv")
# A table with fewer rows than this is small.
SMALL_ROWS = 500
# The share of a table's rows that models are tested on.
TEST_SHARE = 0.3
# A small table is split this many times, since it is noisy and cheap.
N_SPLITS_OF_SMALL = 5
# A large table is split this many times.
N_SPLITS_OF_LARGE = 2
# The numbers of best columns that may be scored. ``Table.counts`` picks two of them.
COUNTS = (5, 10, 50)
# A CSV file's target is a quantity if it has more different numbers than this.
MAX_CLASSES = 20


@dataclass(frozen=True)
class Table:
    """A table of numbers without missing values."""

    name: str
    X: np.ndarray
    y: np.ndarray
    task: str  # "classification" or "regression"

    @property
    def size(self) -> str:
        """Whether the table is "small" or "large"."""
        return "small" if len(self.X) < SMALL_ROWS else "large"

    @property
    def counts(self) -> list[int]:
        """The two largest counts that are at most half of the columns, and so leave a real choice."""
        possible = [count for count in COUNTS if count <= self.X.shape[1] / 2]
        return possible[-2:] or [1]


@dataclass(frozen=True)
class Split:
    """A table's training and test rows."""

    task: str
    seed: int
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray

    @property
    def has_classes(self) -> bool:
        """Whether the target holds classes, and not a quantity."""
        return self.task == "classification"


def splits_of(table: Table) -> list[Split]:
    """Return a table's random splits. Each class has the same share on both sides."""
    strata = table.y if table.task == "classification" else None
    n_splits = N_SPLITS_OF_SMALL if table.size == "small" else N_SPLITS_OF_LARGE
    splits = []
    for seed in range(n_splits):
        parts = train_test_split(table.X, table.y, test_size=TEST_SHARE, stratify=strata, random_state=seed)
        splits.append(Split(table.task, seed, *parts))
    return splits


def read_table(path: Path) -> Table:
    """Read an .npz file with X, y and task, or a CSV file of numbers whose last column is the target."""
    if path.suffix == ".npz":
        with np.load(path) as file:
            return Table(path.stem, file["X"].astype(np.float32), file["y"], str(file["task"]))

    frame = pd.read_csv(path)
    X = frame.iloc[:, :-1].astype(np.float32)
    X = X.fillna(X.mean()).fillna(0)  # an empty column has no mean
    y = frame.iloc[:, -1]
    is_quantity = y.dtype.kind in "iuf" and y.nunique() > MAX_CLASSES
    return Table(path.stem, X.to_numpy(), y.to_numpy(), "regression" if is_quantity else "classification")


def names_set_aside() -> set[str]:
    """Return the names of the tables that the method wasn't tuned on."""
    sources = pd.read_csv(Path(__file__).with_name("sources.csv"))
    return set(sources.loc[sources["set_aside"], "table"])


def built_in_tables() -> list[Table]:
    """Return two generated tables, and three of scikit-learn's with columns of noise added."""
    rng = np.random.default_rng(0)

    def with_noise(X: np.ndarray, y: np.ndarray, n_added: int) -> tuple[np.ndarray, np.ndarray]:
        """Add shuffled copies of random columns."""
        copies = X[:, rng.integers(X.shape[1], size=n_added)]
        return np.hstack([X, rng.permuted(copies, axis=0)]), y

    clusters = datasets.make_classification(
        1500, 400, n_informative=8, n_redundant=12, n_clusters_per_class=6, random_state=0
    )
    tables = [
        ("clusters", clusters, "classification"),
        ("digits", with_noise(*datasets.load_digits(return_X_y=True), 200), "classification"),
        ("breast cancer", with_noise(*datasets.load_breast_cancer(return_X_y=True), 500), "classification"),
        ("friedman", datasets.make_friedman1(1000, 300, noise=1, random_state=0), "regression"),
        ("diabetes", with_noise(*datasets.load_diabetes(return_X_y=True), 200), "regression"),
    ]
    return [Table(name, X.astype(np.float32), y, task) for name, (X, y), task in tables]
