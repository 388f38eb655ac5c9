"""Compare gradselect with its peers on one thread, and draw quality against time."""

import argparse
import time
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import ensemble, feature_selection, linear_model, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from tables import Table, built_in, read
from threadpoolctl import threadpool_limits

from gradselect import GradientFeatureSelector

SELECTORS = ["gradselect", "ANOVA", "RFE on ridge", "random forest", *["LightGBM"] * bool(find_spec("lightgbm"))]


def importances(name: str, X: np.ndarray, y: np.ndarray, task: str, count: int, seed: int) -> np.ndarray:
    classes = task == "classification"
    if name == "gradselect":
        return GradientFeatureSelector(count, task=task, random_state=seed).fit(X, y).scores_
    if name == "ANOVA":
        return np.nan_to_num((feature_selection.f_classif if classes else feature_selection.f_regression)(X, y)[0])
    if name == "RFE on ridge":
        ridge, live = (
            (linear_model.RidgeClassifier if classes else linear_model.Ridge)(len(X) / 10),
            np.arange(X.shape[1]),
        )
        for size in (4 * count, count):  # a tenth of the columns at a time, and finer steps towards the end
            rfe = feature_selection.RFE(ridge, n_features_to_select=min(size, len(live)), step=0.1)
            live = live[rfe.fit(scale(X[:, live]), y).support_]
        return np.isin(np.arange(X.shape[1]), live).astype(float)
    if name == "random forest":
        model = ensemble.RandomForestClassifier() if classes else ensemble.RandomForestRegressor(max_features=1 / 3)
    else:
        import lightgbm

        light = {"n_estimators": 50, "colsample_bytree": 0.3, "min_child_samples": 5, "max_bin": 63, "verbose": -1}
        model = (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(
            importance_type="gain", n_jobs=1, **light
        )
    return model.set_params(random_state=seed).fit(X, y).feature_importances_


def graders(task: str) -> list:
    """Three unlike models, so that no selector is favoured by its own kind."""
    if task == "classification":
        models = [ensemble.ExtraTreesClassifier(50, random_state=0), svm.SVC(C=3), linear_model.LogisticRegression()]
    else:
        kernel = TransformedTargetRegressor(svm.SVR(C=3), transformer=StandardScaler())
        models = [ensemble.ExtraTreesRegressor(50, random_state=0), kernel, linear_model.RidgeCV()]
    return [make_pipeline(StandardScaler(), model) for model in models]


def trials(table: Table, count: int, n_splits: int) -> Iterator[dict]:
    for seed in range(n_splits):
        strata = table.y if table.task == "classification" else None
        X, X_test, y, y_test = train_test_split(table.X, table.y, test_size=0.3, stratify=strata, random_state=seed)
        for name in SELECTORS:
            start = time.process_time()
            kept = np.argsort(-importances(name, X, y, table.task, count, seed))[:count]
            seconds = time.process_time() - start
            scores = [model.fit(X[:, kept], y).score(X_test[:, kept], y_test) for model in graders(table.task)]
            yield {
                "table": table.name,
                "selector": name,
                "points": 100 * np.clip(scores, 0, 1).mean(),
                "seconds": seconds,
            }


def draw(means: pd.DataFrame, title: str, path: Path) -> None:
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    ax = figure.subplots()
    for name, row in means.iterrows():
        ax.scatter(row.seconds, row.points, s=70, color="#1f6fb2" if name == "gradselect" else "#8b949e")
        ax.annotate(name, (row.seconds, row.points), (0, 8), textcoords="offset points", ha="center")
    ax.set(xscale="log", xlabel="CPU seconds for one selection", ylabel="Test accuracy or R², of 100", title=title)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(0.15)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"A table is: {read.__doc__}")
    parser.add_argument("folder", nargs="?", type=Path, help="of tables; by default, bundled and generated ones")
    parser.add_argument("-k", type=int, default=10, help="columns to keep")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--picture", type=Path, default=Path("comparison.png"))
    options = parser.parse_args()
    paths = (
        [path for path in sorted(options.folder.glob("*")) if path.suffix in (".npz", ".csv")] if options.folder else []
    )
    if options.folder and not paths:
        parser.error(f"{options.folder} holds no .npz or .csv file")
    tables = [read(path) for path in paths] or built_in()
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = pd.DataFrame([trial for table in tables for trial in trials(table, options.k, options.splits)])
    summary = results.groupby("selector", sort=False)[["points", "seconds"]].mean()
    print(results.pivot_table("points", "table", "selector", sort=False).round(1), summary.round(2), sep="\n\n")
    draw(summary, f"Keeping {options.k} columns: the mean of {len(tables)} tables", options.picture)
