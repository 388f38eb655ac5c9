"""Score the best 5 and 20 columns for censored survival times, against the log-rank test of one column at a time.

A table is an .npz file with the arrays `X`, `time` and `event`. survival_sources.csv credits ours. Two models of
scikit-survival train on the chosen columns: a Cox model with a ridge penalty, and extra survival trees. The points are
100 · (2C − 1), where C is their mean concordance index on the test rows. Times are CPU seconds on one thread.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import OURS, Trial, benchmark_conditions, cpu_timed, find_tables, print_comparison, table_parser, warm_up
from peers import descending
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import ExtraSurvivalTrees
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import nelson_aalen_estimator
from sksurv.util import Surv
from tables import SMALL_ROWS, TEST_SHARE

from gradselect import GradientFeatureSelector

# The numbers of best columns that are scored.
COUNTS = (5, 20)
# A small table is split this many times, since its test rows hold only a few dozen events.
N_SPLITS_OF_SMALL = 10
# A large table is split this many times.
N_SPLITS_OF_LARGE = 3
# The models train on at most this many rows, since survival trees are slow. The selectors see all training rows.
MAX_MODEL_ROWS = 700


@dataclass(frozen=True)
class SurvivalSplit:
    """A table's training and test rows. The targets are structured arrays with the fields `event` and `time`."""

    seed: int
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray


def read_splits(path: Path) -> Iterator[SurvivalSplit]:
    """Standardise a table's columns, and yield splits that have the same share of events on both sides."""
    with np.load(path) as file:
        X = StandardScaler().fit_transform(file["X"].astype(float))
        y = Surv.from_arrays(event=file["event"], time=file["time"])
    n_splits = N_SPLITS_OF_SMALL if len(X) < SMALL_ROWS else N_SPLITS_OF_LARGE
    for seed in range(n_splits):
        parts = train_test_split(X, y, test_size=TEST_SHARE, stratify=y["event"], random_state=seed)
        yield SurvivalSplit(seed, *parts)


def by_gradselect(split: SurvivalSplit) -> np.ndarray:
    """Return the columns in the order of our own ranking."""
    selector = GradientFeatureSelector(COUNTS[-1], task="survival", random_state=split.seed)
    return np.argsort(selector.fit(split.X, split.y).ranking_)


def by_log_rank(split: SurvivalSplit) -> np.ndarray:
    """Return the columns by the size of their log-rank statistic, ``Σ x · (event − Λ(time))``.

    ``Λ`` is the Nelson-Aalen estimate of the cumulative hazard. The columns are standardised, so all the statistics
    have about the same variance under chance.
    """
    distinct_times, cumulative_hazards = nelson_aalen_estimator(split.y["event"], split.y["time"])
    expected_events = np.interp(split.y["time"], distinct_times, cumulative_hazards)
    statistics = (split.y["event"] - expected_events) @ split.X
    return descending(np.abs(statistics))


RANKERS = {OURS: by_gradselect, "log-rank": by_log_rank}


def points(split: SurvivalSplit, columns: np.ndarray) -> float:
    """Return the models' mean test score on these columns, where 0 is chance and 100 is a perfect order of events."""
    cox = CoxPHSurvivalAnalysis(alpha=10)
    trees = ExtraSurvivalTrees(n_estimators=30, min_samples_leaf=10, low_memory=True, random_state=0)
    concordances = []
    for model in (cox, trees):
        model.fit(split.X[:MAX_MODEL_ROWS, columns], split.y[:MAX_MODEL_ROWS])
        concordances.append(model.score(split.X_test[:, columns], split.y_test))
    return 100 * (2 * float(np.mean(concordances)) - 1)


def run_trials(path: Path) -> Iterator[Trial]:
    """Rank the columns of each split of a table in both ways, and score the best ones."""
    for split in read_splits(path):
        for name, rank in RANKERS.items():
            order, seconds = cpu_timed(rank, split)
            for count in COUNTS:
                yield Trial(path.stem, name, count, points(split, order[:count]), seconds)


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    options = table_parser(__doc__).parse_args()
    paths = find_tables([options.folder], [".npz"], options.tables)
    with benchmark_conditions():
        warm_up()
        trials = [trial for path in paths for trial in run_trials(path)]
    print_comparison(trials)


if __name__ == "__main__":
    main()
