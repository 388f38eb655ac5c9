"""Widen the tall tables of trees.py to 1,000 columns, and score each selector's best 20, 60 and 180 with boosted trees.

The new columns are those that a pipeline of automatic feature engineering makes. Most are noisier or redundant forms of
the real ones, some are better than them, and some are noise. The idea is from Cherepanova et al. (NeurIPS 2023).
Times are CPU seconds on one thread.

Without names, it runs eight of the tables in raw_sources.csv.
"""

import numpy as np
import pandas as pd
from harness import Trial, benchmark_conditions, find_tables, print_comparison, table_parser, warm_up
from trees import PEERS, RawTable, make_split, read_raw_table, run_trials, with_plain_names

# The number of columns of a widened table, with its own.
N_COLUMNS = 1000
# A table is cut to this many rows, which bounds the time of the trees on all columns.
MAX_ROWS = 15_000
# The numbers of best columns that are scored.
COUNTS = (20, 60, 180)
# A column can divide the rows into groups if it has at least this many values.
MIN_GROUPS = 3
# It may have no more than this many, so that a group's mean is taken over many rows.
MAX_GROUPS = 300
# Each new column is of one of these kinds, with equal chances.
KINDS = ("product", "ratio", "difference", "group mean", "noisy copy", "shuffled copy")
# All tables would take twice as long.
DEFAULT_TABLES = (
    "appliances_energy",
    "birth_weight",
    "fifa_wage",
    "forest_cover",
    "hotel_cancellations",
    "phishing_pages",
    "polish_bankruptcy",
    "telecom_churn",
)


class FeaturePipeline:
    """Makes random new columns from a table's own. It never sees the target."""

    def __init__(self, X: pd.DataFrame, rng: np.random.Generator) -> None:
        """Find the numeric columns, and those that can divide the rows into groups."""
        self.rng = rng
        self.numbers = X.select_dtypes("number").astype(np.float32)
        can_group = X.nunique().between(MIN_GROUPS, MAX_GROUPS)
        self.groupings = X.loc[:, can_group] if can_group.any() else X

    def new_column(self) -> np.ndarray:
        """Return a column of a random kind, made from one or two random numeric columns. An overflow is missing."""
        first, second = self.rng.choice(self.numbers.shape[1], size=2, replace=False)
        kind = KINDS[self.rng.integers(len(KINDS))]
        values = self._derive(kind, self.numbers.iloc[:, first], self.numbers.iloc[:, second]).to_numpy(np.float32)
        return np.where(np.isfinite(values), values, np.nan)

    def _derive(self, kind: str, first: pd.Series, second: pd.Series) -> pd.Series:
        """Return a column of this kind. The last three kinds use only the ``first`` column."""
        if kind == "product":
            return first * second
        if kind == "ratio":
            return first / second
        if kind == "difference":
            return with_unit_spread(first) - with_unit_spread(second)
        if kind == "group mean":
            groups = self.groupings.iloc[:, self.rng.integers(self.groupings.shape[1])]
            return first.groupby(groups, observed=True).transform("mean")
        if kind == "noisy copy":  # of which half the variance is noise
            return first + first.std() * self.rng.normal(size=len(first))
        return pd.Series(self.rng.permutation(first.to_numpy()))


def with_unit_spread(column: pd.Series) -> pd.Series:
    """Divide a column by its standard deviation, unless it is constant."""
    spread = column.std()
    return column / spread if spread else column


def widened(table: RawTable) -> RawTable:
    """Return a sample of a table's rows with new columns. All columns are shuffled, so that no tie favours its own."""
    rows = np.random.default_rng(0).permutation(len(table.X))[:MAX_ROWS]
    own = table.X.iloc[rows].reset_index(drop=True)

    rng = np.random.default_rng(0)
    pipeline = FeaturePipeline(own, rng)
    new = pd.DataFrame({position: pipeline.new_column() for position in range(own.shape[1], N_COLUMNS)})
    X = own.join(new)
    X = X.iloc[:, rng.permutation(X.shape[1])]
    return RawTable(table.name, with_plain_names(X), table.y[rows])


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    parser = table_parser(__doc__)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=["gain"], help="shap is slow")
    options = parser.parse_args()
    paths = find_tables([options.folder], [".parquet"], options.tables or DEFAULT_TABLES)

    trials: list[Trial] = []
    with benchmark_conditions():
        warm_up()
        for path in paths:
            split = make_split(widened(read_raw_table(path)), seed=0, counts=COUNTS)
            trials += run_trials(split, options.peers)
    print_comparison(trials)


if __name__ == "__main__":
    main()
