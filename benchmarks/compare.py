"""How good each selector's first columns are on real tables, and what the default call costs. It runs on one thread.

Each table is split 70/30. Three unlike models train on the columns that a selector chose from the training rows, and
their mean test score, out of 100, is its points. docs/benchmarks.md has the details.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from peers import SELECTORS
from sklearn import ensemble, linear_model, metrics, svm
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from tables import Table, built_in, read
from threadpoolctl import threadpool_limits

from gradselect import GradientFeatureSelector

SMALL_ROWS, GRADED_ROWS = 500, 1500
FIXED_COUNTS = (5, 10, 20, 50, 100)
DEFAULT_CALL, BEST_FIXED, ONE_FIT = "gradselect, auto", "gradselect, best fixed count", "one LightGBM fit"
MAX_FIT_SECONDS = 10


def points(split: list[np.ndarray], columns: np.ndarray, classes: bool) -> float:
    """R², or 2·AUC − 1 for two classes, or accuracy for more; never below zero."""
    columns = np.sort(columns)
    X, y = split[0][:GRADED_ROWS, columns], split[2][:GRADED_ROWS]
    scaler = StandardScaler().fit(X)
    X, X_test, y_test = scaler.transform(X), scaler.transform(split[1][:, columns]), split[3]
    if classes:
        graders = [ensemble.ExtraTreesClassifier(40, random_state=0), svm.SVC(C=3), linear_model.LogisticRegression()]
    else:
        trees = ensemble.ExtraTreesRegressor(40, max_features=0.33, random_state=0)
        graders = [trees, svm.SVR(C=3), linear_model.RidgeCV(np.logspace(-3, 3, 7))]
        y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
    if classes and len(np.unique(y)) == 2:
        scores = [2 * metrics.get_scorer("roc_auc")(model.fit(X, y), X_test, y_test) - 1 for model in graders]
    else:
        scores = [model.fit(X, y).score(X_test, y_test) for model in graders]
    return 100 * float(np.maximum(scores, 0).mean())


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return call(*arguments), time.process_time() - start


def fit_lightgbm(X: np.ndarray, y: np.ndarray, classes: bool) -> None:
    """With its defaults. On many classes that takes minutes, so it is cut short."""
    deadline = time.process_time() + MAX_FIT_SECONDS

    def stop(state: Any) -> None:
        if time.process_time() > deadline:
            raise TimeoutError

    with suppress(TimeoutError):
        (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(n_jobs=1, verbose=-1).fit(
            X, y, callbacks=[stop]
        )


def sizes_of(training: Table) -> list[int]:
    """Return the two largest counts that leave a real choice."""
    return [size for size in (5, 10, 50) if size <= training.X.shape[1] / 2][-2:] or [1]


def splits_of(training: Table) -> Iterator[list[np.ndarray]]:
    """Small tables are noisy and cheap, so they are split more often."""
    strata = training.y if training.task == "classification" else None
    for seed in range(5 if len(training.X) < SMALL_ROWS else 2):
        yield train_test_split(training.X, training.y, test_size=0.3, stratify=strata, random_state=seed)


def trials(training: Table, names: list[str]) -> Iterator[tuple[str, float, float, float]]:
    """For each split: who, points, CPU seconds and columns."""
    classes = training.task == "classification"
    sizes = sizes_of(training)
    for seed, split in enumerate(splits_of(training)):
        X, y = split[0], split[2]
        for name in names:
            order, seconds = timed(SELECTORS[name], X, y, classes, sizes[-1], seed)
            yield name, np.mean([points(split, order[:size], classes) for size in sizes]), seconds, np.nan
        if "gradselect" in names and seed < 2:
            fitted, seconds = timed(GradientFeatureSelector(task=training.task, random_state=seed).fit, X, y)
            order = np.argsort(fitted.ranking_)
            yield DEFAULT_CALL, points(split, order[: fitted.n_features_], classes), seconds, fitted.n_features_
            yield from (
                (f"{count} columns", points(split, order[:count], classes), np.nan, count) for count in FIXED_COUNTS
            )
            if seed:
                yield ONE_FIT, np.nan, timed(fit_lightgbm, X, y, classes)[1], np.nan


def measure(training: Table, names: list[str]) -> pd.DataFrame:
    found = pd.DataFrame(trials(training, names), columns=["who", "points", "seconds", "columns"])
    means = found.groupby("who", sort=False).mean()
    fixed = means.filter(regex=r"^\d+ columns", axis=0)
    if len(fixed):
        means.loc[BEST_FIXED] = fixed.loc[fixed.points.idxmax()]
    kind = f"{training.task}, {'small' if len(training.X) < SMALL_ROWS else 'large'}"
    return means.drop(fixed.index).reset_index().assign(table=training.name, kind=kind)


def summarise(results: pd.DataFrame) -> str:
    score, seconds, kept = (
        results.pivot(index="table", columns="who", values=name) for name in ("points", "seconds", "columns")
    )
    names = [name for name in SELECTORS if name in score]
    summary = results.pivot_table("points", "who", "kind").loc[names]
    leads = score[names].rsub(score["gradselect"], axis=0)
    summary = summary.assign(all=score.mean(), lead=leads.mean(), error=leads.sem(), seconds=seconds.median())
    ratios = seconds[[DEFAULT_CALL, "gradselect"]].div(seconds[ONE_FIT], axis=0).median()
    return (
        f"{summary.round(2).to_string()}\n"
        f"Over 3 points behind some peer: {', '.join(leads.index[leads.min(axis=1) < -3]) or 'none'}\n"
        f"On the median table, auto takes {seconds[DEFAULT_CALL].median():.2f} s, or {ratios.iloc[0]:.2f} LightGBM "
        f"fits, and keeps {kept[DEFAULT_CALL].median():.0f} columns. A fixed count takes {ratios.iloc[1]:.2f} fits.\n"
        f"auto is {(score[BEST_FIXED] - score[DEFAULT_CALL]).mean():.2f} points behind the best fixed count."
    )


def draw(results: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    ax = figure.subplots()
    for name, rows in results[results.who.isin(list(SELECTORS))].groupby("who"):
        place = rows.seconds.median(), rows.points.mean()
        ax.scatter(*place, s=70, color="#1f6fb2" if name == "gradselect" else "#8b949e")
        ax.annotate(name, place, (7, 0), textcoords="offset points", va="center")
    ax.set(xscale="log", xlabel="CPU seconds on the median table", ylabel="Mean points, of 100")
    ax.set_title(f"The first columns of {results.table.nunique()} tables")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(0.25, 0.1)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"A table is: {read.__doc__}")
    parser.add_argument("folder", nargs="?", type=Path, help="of tables; by default, bundled and generated ones")
    parser.add_argument("--only", nargs="*", choices=list(SELECTORS), default=list(SELECTORS), help="selectors to run")
    parser.add_argument("--results", type=Path, help="a CSV file of results, whose other selectors' rows are kept")
    parser.add_argument("--picture", type=Path, help="draw points against time")
    options = parser.parse_args()
    paths = (
        [path for path in sorted(options.folder.glob("*")) if path.suffix in (".npz", ".csv")] if options.folder else []
    )
    if options.folder and not paths:
        parser.error(f"{options.folder} holds no .npz or .csv file")

    parts = [pd.read_csv(options.results)] if options.results and options.results.exists() else []
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if options.only:
            measure(built_in()[-1], options.only)  # so that no table pays for the imports
            parts += [measure(table, options.only) for table in (map(read, paths) if paths else built_in())]
    results = pd.concat(parts).drop_duplicates(["table", "who"], keep="last").sort_values(["table", "who"])
    if options.results:
        results[["table", "kind", "who", "points", "seconds", "columns"]].round(3).to_csv(options.results, index=False)

    sources = pd.read_csv(Path(__file__).with_name("sources.csv"))
    set_aside = results.table.isin(sources.table[sources.set_aside])
    for title, some in (("All tables", results), ("Those set aside", results[set_aside])):
        if (some.who == "gradselect").any():
            print(f"{title} ({some.table.nunique()})\n{summarise(some)}\n")
    if options.picture:
        draw(results[set_aside] if set_aside.any() else results, options.picture)


if __name__ == "__main__":
    main()
