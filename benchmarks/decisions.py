"""Count the warnings on the tables of numbers of compare.py, and try the selection without a target on three of them.

No table in sources.csv is known to have a leak, so a LeakWarning counts as a false alarm.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from harness import benchmark_conditions, find_tables, table_parser
from scipy import linalg
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from tables import SUFFIXES, TEST_SHARE, Table, read_table

from gradselect import GradientFeatureSelector
from gradselect.exceptions import LeakWarning, TimeOrderWarning

# Every fit keeps this many columns.
COUNT = 10
# These tables have many correlated columns, so that a few can stand for the rest.
UNSUPERVISED_TABLES = ("mice", "isolet", "coil20")


def warnings_of(table: Table) -> set[type[Warning]]:
    """Return the categories of the warnings that a fit of the table gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        GradientFeatureSelector(COUNT, task=table.task, random_state=0).fit(table.X, table.y)
    return {warning.category for warning in caught}


def print_warnings(tables: Sequence[Table]) -> None:
    """Print which tables are suspected of a leak, and which of an order in time."""
    raised = {table.name: warnings_of(table) for table in tables}
    for category in (LeakWarning, TimeOrderWarning):
        names = [name for name, categories in raised.items() if category in categories]
        print(f"{category.__name__}, of {len(tables)} tables: {names}")


def print_rebuilt_shares(table: Table) -> None:
    """Choose columns without the target, and print how much of all columns' variance they rebuild in the test rows."""
    train, test = train_test_split(table.X.astype(float), test_size=TEST_SHARE, random_state=0)
    scaler = StandardScaler().fit(train)
    train = scaler.transform(train)
    test = scaler.transform(test)

    selector = GradientFeatureSelector(COUNT, task="unsupervised", random_state=0).fit(train)
    _, pivots = linalg.qr(train, mode="r", pivoting=True)
    choices = {"gradselect": selector.get_support(indices=True), "pivoted QR": pivots[:COUNT]}
    for name, kept in choices.items():
        rebuilt = LinearRegression().fit(train[:, kept], train).predict(test[:, kept])
        share = 1 - np.square(test - rebuilt).sum() / np.square(test).sum()
        print(f"{table.name}, {name}: {share:.0%} of the held-out variance")


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    options = table_parser(__doc__).parse_args()
    tables = [read_table(path) for path in find_tables([options.folder], SUFFIXES, options.tables)]
    with benchmark_conditions():
        print_warnings(tables)
        for table in tables:
            if table.name in UNSUPERVISED_TABLES:
                print_rebuilt_shares(table)


if __name__ == "__main__":
    main()
