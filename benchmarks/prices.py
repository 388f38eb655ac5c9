"""Give each column of the tall tables of trees.py a random price, and score what a budget buys.

The prices are lognormal, with a median of 1. The rival buys by LightGBM's gain for the price.
"""

from typing import Any

import numpy as np
import pandas as pd
from harness import benchmark_conditions, find_tables, print_table, table_parser, wall_timed, with_summary_rows
from trees import RawSplit, make_split, read_raw_table

from gradselect import GradientFeatureSelector

# In multiples of the median price.
BUDGETS = (4, 8)


def bought_by_gain(gains: np.ndarray, prices: np.ndarray, budget: float) -> np.ndarray:
    """Buy the best gain for the price first, passing over what the rest of the budget can't pay for."""
    is_bought = np.zeros(len(prices), dtype=bool)
    for column in np.argsort(-gains / prices):
        if prices[is_bought].sum() + prices[column] <= budget:
            is_bought[column] = True
    return np.flatnonzero(is_bought)


def measure(split: RawSplit) -> dict[str, Any]:
    """Return our points, our lead over the rival, and our time as a multiple of a fit without prices."""
    prices = np.random.default_rng(0).lognormal(size=split.X.shape[1])
    gains = split.fit_trees().feature_importances_

    selector = GradientFeatureSelector(1.0, task=split.task, random_state=0)
    _, plain_seconds = wall_timed(selector.fit, split.X, split.y)
    selector.set_params(costs=prices, budget=BUDGETS[0])
    _, priced_seconds = wall_timed(selector.fit, split.X, split.y)

    ours = np.mean([split.points(selector.set_budget(budget).get_support(indices=True)) for budget in BUDGETS])
    theirs = np.mean([split.points(bought_by_gain(gains, prices, budget)) for budget in BUDGETS])
    return {"table": split.table, "points": ours, "lead": ours - theirs, "plain fits": priced_seconds / plain_seconds}


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    options = table_parser(__doc__).parse_args()
    paths = find_tables([options.folder], [".parquet"], options.tables)
    with benchmark_conditions():
        rows = [measure(make_split(read_raw_table(path), seed=0)) for path in paths]
    results = pd.DataFrame(rows).set_index("table")
    print_table("With prices and a budget", with_summary_rows(results, "mean", "median", "min"))


if __name__ == "__main__":
    main()
