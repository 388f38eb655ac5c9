"""Give each column of the tables of trees.py a random price, and score what we and LightGBM's gain buy.

python benchmarks/prices.py FOLDER. The prices are lognormal, with a median of 1.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from trees import Split, clocked, splits_in

from gradselect import GradientFeatureSelector

BUDGETS = (4, 8)


def by_gain(gains: np.ndarray, prices: np.ndarray, budget: float) -> np.ndarray:
    """Buy the best gain for the price first, passing over what the rest of the budget can't pay for."""
    bought = np.zeros(len(prices), dtype=bool)
    for column in np.argsort(-gains / prices):
        bought[column] = prices[bought].sum() + prices[column] <= budget
    return np.flatnonzero(bought)


def measure(split: Split) -> dict[str, Any]:
    prices, gains = np.random.default_rng(0).lognormal(size=split.X.shape[1]), split.trees().feature_importances_
    selector = GradientFeatureSelector(1.0, task=split.task, random_state=0)
    plain = clocked(selector.fit, split.X, split.y)[1]
    priced = clocked(selector.set_params(costs=prices, budget=BUDGETS[0]).fit, split.X, split.y)[1]
    ours = np.mean([split.points(selector.set_budget(budget).get_support(indices=True)) for budget in BUDGETS])
    theirs = np.mean([split.points(by_gain(gains, prices, budget)) for budget in BUDGETS])
    return {"table": split.table, "points": ours, "lead": ours - theirs, "plain fits": priced / plain}


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = pd.DataFrame(measure(split) for split in splits_in(Path(sys.argv[1])) if not split.seed)
    results = results.set_index("table")
    print(pd.concat([results, results.agg(["mean", "median", "min"])]).round(2).to_string())
