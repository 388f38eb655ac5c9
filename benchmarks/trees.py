"""Score each selector's first columns of tall raw tables with boosted trees, and time the selectors.

A table is a Parquet file with a column `target`, which is a quantity if it holds floats. Times are on the clock, as
multiples of one default LightGBM fit with as many threads.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from gradselect import GradientFeatureSelector

COUNTS = (5, 10, 20)
# Trees that gain from a useful column, and lose little to a useless one.
CAREFUL = {"n_estimators": 120, "learning_rate": 0.08, "num_leaves": 20, "min_child_samples": 30, "reg_lambda": 10}
CAREFUL |= {"max_bin": 127, "cat_smooth": 50, "cat_l2": 50, "importance_type": "gain"}


@dataclass(frozen=True)
class Split:
    table: str
    seed: int
    X: pd.DataFrame
    X_test: pd.DataFrame
    y: np.ndarray
    y_test: np.ndarray
    _points: dict[frozenset[int], float] = field(default_factory=dict)

    @property
    def task(self) -> str:
        return "regression" if self.y.dtype.kind == "f" else "classification"

    @property
    def counts(self) -> list[int]:
        return [count for count in COUNTS if count <= self.X.shape[1] / 2]

    def trees(self, columns: Any = slice(None), settings: dict[str, Any] = CAREFUL) -> Any:
        kind = lightgbm.LGBMRegressor if self.task == "regression" else lightgbm.LGBMClassifier
        return kind(n_jobs=torch.get_num_threads(), verbose=-1, **settings).fit(self.X.iloc[:, columns], self.y)

    def points(self, columns: np.ndarray) -> float:
        """Out of 100: R², or 2·AUC − 1 for two classes, or accuracy for more."""
        if (key := frozenset(columns.tolist())) not in self._points:
            binary = self.task == "classification" and self.y.max() == 1
            scorer = get_scorer("roc_auc" if binary else "r2" if self.task == "regression" else "accuracy")
            score = scorer(self.trees(sorted(key)), self.X_test.iloc[:, sorted(key)], self.y_test)
            self._points[key] = 100 * (2 * score - 1 if binary else score)
        return self._points[key]


def read_raw(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    return frame.astype(dict.fromkeys(frame.select_dtypes(["object", "string"]), "category"))


def splits_in(folder: Path) -> Iterator[Split]:
    """Yield each table's splits, which test on a third of the rows. Smaller tables are split twice."""
    for path in sorted(folder.glob("*.parquet")):
        X = read_raw(path)
        target = X.pop("target")
        X.columns = [f"c{position}" for position in range(X.shape[1])]  # LightGBM is choosy about names
        is_quantity = target.dtype.kind == "f"
        y = target.to_numpy() if is_quantity else np.unique(target, return_inverse=True)[1]
        for seed in range(1 + (len(X) < 15_000)):
            parts = train_test_split(X, y, test_size=0.33, random_state=seed, stratify=None if is_quantity else y)
            yield Split(path.stem, seed, *parts)


def ours(split: Split) -> np.ndarray:
    selector = GradientFeatureSelector(split.counts[-1], task=split.task, random_state=split.seed)
    return np.argsort(selector.fit(split.X, split.y).ranking_)


def gain(split: Split) -> np.ndarray:
    return np.argsort(-split.trees().feature_importances_, kind="stable")


def shap_elimination(split: Split) -> np.ndarray:
    """Each round sorts the live columns by their mean absolute SHAP value, and lets the last fifth go."""
    order, n_live = np.arange(split.X.shape[1]), split.X.shape[1]
    while n_live > COUNTS[0]:
        live = order[:n_live]
        values = split.trees(live).predict(split.X.iloc[:500, live], pred_contrib=True)
        sizes = np.abs(values).reshape(-1, n_live + 1).sum(axis=0)[:n_live]
        order[:n_live], n_live = live[np.argsort(-sizes, kind="stable")], n_live * 4 // 5
    return order


RANKERS = {"gradselect": ours, "LightGBM's gain": gain, "elimination by SHAP": shap_elimination}


def clocked(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def measure(split: Split, names: list[str]) -> dict[str, Any]:
    unit, found = clocked(split.trees, slice(None), {})[1], {"table": split.table}
    for name in names:
        order, seconds = clocked(RANKERS[name], split)
        found |= {name: np.mean([split.points(order[:k]) for k in split.counts]), f"{name}, fits": seconds / unit}
    selector, seconds = clocked(GradientFeatureSelector(task=split.task, random_state=split.seed).fit, split.X, split.y)
    lead = split.points(selector.get_support(indices=True)) - split.points(np.arange(split.X.shape[1]))
    return found | {"auto, kept": selector.n_features_, "auto, less all": lead, "auto, fits": seconds / unit}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="*", choices=list(RANKERS), default=list(RANKERS))
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with threadpool_limits(options.threads), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours(next(splits_in(options.folder)))  # so that no table pays for the imports
        results = pd.DataFrame(measure(split, options.only) for split in splits_in(options.folder))
    means = results.groupby("table").mean()
    print(pd.concat([means, means.agg(["mean", "median", "min"])]).round(2).to_string())
