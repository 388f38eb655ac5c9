"""What the scripts on real tables share: their arguments, their threads, their clocks and their printed tables."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_limits

from gradselect import GradientFeatureSelector

# Our own name among the selectors.
OURS = "gradselect"


class Trial(NamedTuple):
    """How well a selector's best ``count`` columns did on one split of a table."""

    table: str
    selector: str
    count: int
    points: float
    seconds: float  # that the whole ranking took


def table_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that takes a folder, and optionally the names of some tables in it."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds one file for each table")
    parser.add_argument("tables", nargs="*", default=[], help="run only the tables of these names")
    return parser


def find_tables(folders: Sequence[Path], suffixes: Sequence[str], names: Sequence[str] = ()) -> list[Path]:
    """Return the folders' files that have one of these suffixes. If there are ``names``, return only those tables."""
    paths = [path for folder in folders for path in sorted(folder.glob("*")) if path.suffix in suffixes]
    places = " or ".join(map(str, folders))
    if not paths:
        raise SystemExit(f"There is no {' or '.join(suffixes)} file in {places}.")
    if not names:
        return paths

    missing = sorted(set(names) - {path.stem for path in paths})
    if missing:
        raise SystemExit(f"There is no table named {', '.join(missing)} in {places}. Give names without a suffix.")
    return [path for path in paths if path.stem in names]


@contextmanager
def benchmark_conditions(n_threads: int = 1) -> Iterator[None]:
    """Give every library this many threads, and hide warnings."""
    torch.set_num_threads(n_threads)
    with threadpool_limits(n_threads), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def warm_up() -> None:
    """Make one small fit, so that the first timed one doesn't pay for the lazy imports."""
    X, y = make_friedman1(200, 10, noise=1, random_state=0)
    GradientFeatureSelector(random_state=0).fit(pd.DataFrame(X), y)


def cpu_timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return a call's result and its CPU seconds, which other programs disturb less than they do the clock."""
    start = time.process_time()
    result = call(*arguments)
    return result, time.process_time() - start


def wall_timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return a call's result and its seconds on the clock, which show what several threads gain."""
    start = time.perf_counter()
    result = call(*arguments)
    return result, time.perf_counter() - start


def print_table(title: str, frame: pd.DataFrame, decimals: int = 2) -> None:
    """Print a whole frame under a title."""
    print(f"{title}\n{frame.round(decimals).to_string(na_rep='')}\n", flush=True)


def with_summary_rows(frame: pd.DataFrame, *statistics: str) -> pd.DataFrame:
    """Return a frame with a further row for each statistic of its columns, such as "mean"."""
    return pd.concat([frame, frame.agg(list(statistics))])


def print_comparison(trials: Sequence[Trial]) -> None:
    """Print each selector's points and time on each table, and then their means over the tables.

    The *lead* is how far gradselect is ahead of a selector. Its standard error is that of the tables' differences.
    """
    results = pd.DataFrame(trials)
    by_count = results.pivot_table("points", ["table", "selector"], "count", sort=False).add_prefix("best ")
    by_table = by_count.join(results.groupby(["table", "selector"])[["points", "seconds"]].mean())
    print_table("Each table", by_table)

    points = by_table["points"].unstack()  # (tables, selectors)
    seconds = by_table["seconds"].unstack()
    leads = points.rsub(points[OURS], axis=0).drop(columns=OURS)
    means = by_table.groupby("selector", sort=False).mean()
    means["median time over ours"] = seconds.div(seconds[OURS], axis=0).median()
    means["lead"] = leads.mean()
    means["standard error"] = leads.sem()
    means["tables with a lead"] = (leads > 0).sum()
    print_table(f"Means over {len(points)} tables", means)
