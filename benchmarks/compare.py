"""Measure how good each selector's best columns are on real tables, and what the default call costs.

Each table is split 70/30. Three unlike models train on the columns that a selector chose from the training rows, and
their mean test score, out of 100, is its points. Times are CPU seconds on one thread. docs/benchmarks.md has the
details.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from harness import OURS, benchmark_conditions, cpu_timed, find_tables
from matplotlib.figure import Figure
from peers import SELECTORS
from sklearn import ensemble, linear_model, metrics, svm
from sklearn.preprocessing import StandardScaler
from tables import SUFFIXES, Split, Table, built_in_tables, names_set_aside, read_table, splits_of

from gradselect import GradientFeatureSelector

# The models train on at most this many rows, since a support vector machine is slow. The selectors see all of them.
MAX_MODEL_ROWS = 1500
# The automatic count is compared with the best of these, chosen in hindsight.
FIXED_COUNTS = (5, 10, 20, 50, 100)
# It is measured on this many of a table's splits.
N_AUTO_SPLITS = 2
# The LightGBM fit that serves as the unit of time is cut off after this long. On many classes it would take minutes.
MAX_FIT_SECONDS = 10
# A table is named if some peer leads by more points than this, since a smaller lead can be noise.
CLEAR_LEAD = 3

# Besides the selectors, the results have rows of these names.
DEFAULT_CALL = "gradselect, auto"
BEST_FIXED = "gradselect, best fixed count"
ONE_FIT = "one LightGBM fit"


def points(split: Split, columns: np.ndarray) -> float:
    """Return three models' mean test score on these columns, out of 100. A negative score counts as 0.

    The score is R², or 2·AUC − 1 for two classes, or the accuracy for more.
    """
    columns = np.sort(columns)
    scaler = StandardScaler().fit(split.X[:MAX_MODEL_ROWS, columns])
    X = scaler.transform(split.X[:MAX_MODEL_ROWS, columns])
    X_test = scaler.transform(split.X_test[:, columns])
    y = split.y[:MAX_MODEL_ROWS]
    y_test = split.y_test
    if not split.has_classes:  # a support vector machine's margin is in the target's units
        y_test = (y_test - y.mean()) / y.std()
        y = (y - y.mean()) / y.std()

    scores = []
    for model in scoring_models(split.has_classes):
        model.fit(X, y)
        if split.has_classes and len(model.classes_) == 2:
            scores.append(2 * metrics.get_scorer("roc_auc")(model, X_test, y_test) - 1)
        else:
            scores.append(model.score(X_test, y_test))
    return 100 * float(np.maximum(scores, 0).mean())


def scoring_models(has_classes: bool) -> list[Any]:
    """Return new extra trees, a support vector machine and a linear model."""
    if has_classes:
        return [ensemble.ExtraTreesClassifier(40, random_state=0), svm.SVC(C=3), linear_model.LogisticRegression()]
    trees = ensemble.ExtraTreesRegressor(40, max_features=0.33, random_state=0)
    return [trees, svm.SVR(C=3), linear_model.RidgeCV(np.logspace(-3, 3, 7))]


def fit_lightgbm(split: Split) -> None:
    """Fit LightGBM with its defaults, until it ends or its time is up."""
    deadline = time.process_time() + MAX_FIT_SECONDS

    def stop_when_late(state: Any) -> None:
        if time.process_time() > deadline:
            raise TimeoutError

    kind = lightgbm.LGBMClassifier if split.has_classes else lightgbm.LGBMRegressor
    with suppress(TimeoutError):
        kind(n_jobs=1, verbose=-1).fit(split.X, split.y, callbacks=[stop_when_late])


def selector_rows(table: Table, splits: Sequence[Split], names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield the points and seconds of these selectors on each split."""
    for split in splits:
        for name in names:
            order, seconds = cpu_timed(SELECTORS[name], split, table.counts[-1])
            mean_points = np.mean([points(split, order[:count]) for count in table.counts])
            yield {"who": name, "points": mean_points, "seconds": seconds}


def auto_rows(splits: Sequence[Split]) -> Iterator[dict[str, Any]]:
    """Yield the results of the automatic count on each split, of the best fixed count, and of the unit of time."""
    fixed_points = []  # (splits, fixed counts)
    for split in splits:
        selector = GradientFeatureSelector(task=split.task, random_state=split.seed)
        _, seconds = cpu_timed(selector.fit, split.X, split.y)
        order = np.argsort(selector.ranking_)
        n_kept = selector.n_features_
        yield {"who": DEFAULT_CALL, "points": points(split, order[:n_kept]), "seconds": seconds, "columns": n_kept}
        fixed_points.append([points(split, order[:count]) for count in FIXED_COUNTS])

    means = np.mean(fixed_points, axis=0)
    yield {"who": BEST_FIXED, "points": means.max(), "columns": FIXED_COUNTS[means.argmax()]}
    _, seconds = cpu_timed(fit_lightgbm, splits[-1])
    yield {"who": ONE_FIT, "seconds": seconds}


def measure(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Return a table's rows of results.csv for these selectors, as means over its splits."""
    splits = splits_of(table)
    rows = list(selector_rows(table, splits, names))
    if OURS in names:
        rows += auto_rows(splits[:N_AUTO_SPLITS])
    results = pd.DataFrame(rows, columns=["who", "points", "seconds", "columns"])
    means = results.groupby("who", as_index=False).mean()
    return means.assign(table=table.name, kind=f"{table.task}, {table.size}")


def print_summary(title: str, results: pd.DataFrame) -> None:
    """Print each selector's mean points and our lead over it, and then how the automatic count does."""
    scores = results.pivot(index="table", columns="who", values="points")
    seconds = results.pivot(index="table", columns="who", values="seconds")
    n_kept = results.pivot(index="table", columns="who", values="columns")
    names = [name for name in SELECTORS if name in scores]
    leads = scores[names].rsub(scores[OURS], axis=0)

    summary = results.pivot_table("points", "who", "kind").loc[names]
    summary = summary.assign(all=scores.mean(), lead=leads.mean(), error=leads.sem(), seconds=seconds.median())
    print(f"{title} ({len(scores)})\n{summary.round(2).to_string()}")

    behind = leads.index[leads.min(axis=1) < -CLEAR_LEAD]
    print(f"Over {CLEAR_LEAD} points behind some peer: {', '.join(behind) or 'none'}")

    in_fits = seconds.div(seconds[ONE_FIT], axis=0).median()
    print(
        f"On the median table, auto takes {seconds[DEFAULT_CALL].median():.2f} s, "
        f"or {in_fits[DEFAULT_CALL]:.2f} LightGBM fits, and keeps {n_kept[DEFAULT_CALL].median():.0f} columns. "
        f"A fixed count takes {in_fits[OURS]:.2f} fits."
    )
    print(f"auto is {(scores[BEST_FIXED] - scores[DEFAULT_CALL]).mean():.2f} points behind the best fixed count.\n")


def draw(results: pd.DataFrame, path: Path) -> None:
    """Save a picture of each selector's mean points against its median time."""
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    ax = figure.subplots()
    for name, rows in results[results["who"].isin(list(SELECTORS))].groupby("who"):
        place = (rows["seconds"].median(), rows["points"].mean())
        ax.scatter(*place, s=70, color="#1f6fb2" if name == OURS else "#8b949e")
        ax.annotate(name, place, (7, 0), textcoords="offset points", va="center")
    ax.set(xscale="log", xlabel="CPU seconds on the median table", ylabel="Mean points, of 100")
    ax.set_title(f"The first columns of {results['table'].nunique()} tables")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(0.25, 0.1)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def parse_options() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"For each table: {read_table.__doc__}")
    parser.add_argument("folder", nargs="?", type=Path, help="of tables; by default, bundled and generated ones")
    parser.add_argument("tables", nargs="*", help="run only the folder's tables of these names")
    parser.add_argument("--only", nargs="*", choices=list(SELECTORS), default=list(SELECTORS), help="selectors to run")
    parser.add_argument("--results", type=Path, help="a CSV file of results, whose other rows are kept")
    parser.add_argument("--picture", type=Path, help="draw points against time")
    return parser.parse_args()


def main() -> None:
    """Measure the tables that the command line names, merge the results with any stored ones, and print them."""
    options = parse_options()
    if options.folder:
        tables = map(read_table, find_tables([options.folder], SUFFIXES, options.tables))
    else:
        tables = built_in_tables()

    parts = []
    if options.results and options.results.exists():
        parts.append(pd.read_csv(options.results))
    if options.only:
        with benchmark_conditions():
            measure(built_in_tables()[-1], options.only)  # so that no table pays for the imports
            parts += [measure(table, options.only) for table in tables]
    results = pd.concat(parts).drop_duplicates(["table", "who"], keep="last").sort_values(["table", "who"])
    if options.results:
        results[["table", "kind", "who", "points", "seconds", "columns"]].round(3).to_csv(options.results, index=False)

    set_aside = results[results["table"].isin(names_set_aside())]
    for title, part in (("All tables", results), ("Those set aside", set_aside)):
        if (part["who"] == OURS).any():
            print_summary(title, part)
    if options.picture:
        draw(set_aside if len(set_aside) else results, options.picture)


if __name__ == "__main__":
    main()
