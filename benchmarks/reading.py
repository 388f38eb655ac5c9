"""Measure what reading a CSV file of 200 MB adds to the fit of the same table in memory.

The unit is the time that `pandas.read_csv` takes for that file.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from gradselect import GradientFeatureSelector
from gradselect._cli.main import main as run_command

# Each time is the median of this many.
N_REPEATS = 5
# Every fit keeps this many columns.
COUNT = 10
# How much of Europe writes CSV, as arguments of pandas.
EUROPEAN = {"sep": ";", "decimal": ","}


def numbers(n_rows: int, n_columns: int, decimals: int | None = 4) -> pd.DataFrame:
    """Return normal columns, and a target `y` that depends on the first two."""
    values = np.random.default_rng(0).normal(size=(n_rows, n_columns + 1))
    values[:, -1] += values[:, 0] + values[:, 1]
    if decimals is not None:
        values = values.round(decimals)
    names = [*(f"x{column}" for column in range(n_columns)), "y"]
    return pd.DataFrame(values, columns=names)


def sales(n_rows: int) -> pd.DataFrame:
    """Return ten columns of numbers, with quoted text, identifiers, times and missing values beside them."""
    rng = np.random.default_rng(1)
    return numbers(n_rows, 10, decimals=3).assign(
        town=rng.choice(["Köln", "St. Louis, MO", "Évry"], n_rows),
        customer=[f"c{number}" for number in rng.integers(50_000, size=n_rows)],
        time=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=n_rows), "s"),
        rebate=np.where(rng.random(n_rows) < 0.2, np.nan, rng.random(n_rows).round(2)),
    )


# What makes each table, and the style in which it is written.
TABLES: dict[str, tuple[Callable[[], pd.DataFrame], dict[str, str]]] = {
    "270,000 x 100": (partial(numbers, 270_000, 100), {}),
    "27,000 x 1,000": (partial(numbers, 27_000, 1000), {}),
    "1,000 x 27,000": (partial(numbers, 1000, 27_000), {}),
    "100,000 x 100, 17 digits": (partial(numbers, 100_000, 100, decimals=None), {}),
    "1,600,000 x 14, with text and dates": (partial(sales, 1_600_000), {}),
    "270,000 x 100, semicolons and decimal commas": (partial(numbers, 270_000, 100), EUROPEAN),
}


def seconds_of(call: Callable[[], object]) -> float:
    """Return a call's seconds on the clock. What it prints is hidden."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call()
    return time.perf_counter() - start


def select_by_command(path: Path) -> None:
    """Run `gradselect select` on a file, within this process."""
    exit_code = run_command(["select", str(path), "--target", "y", "-k", str(COUNT)])
    if exit_code:
        raise SystemExit(f"The command refused {path}.")


def print_times(name: str, frame: pd.DataFrame, style: dict[str, str], path: Path) -> None:
    """Write a table to ``path``, and print the times of pandas, of a fit in memory, and of the command."""
    frame.to_csv(path, index=False, **style)
    calls = [
        lambda: pd.read_csv(path, **style),
        lambda: GradientFeatureSelector(COUNT, random_state=0).fit(frame, "y"),
        lambda: select_by_command(path),
    ]
    # The calls take turns, so that a slow spell of the machine hits all alike.
    rounds = [[seconds_of(call) for call in calls] for _ in range(N_REPEATS)]
    read, fit, command = np.median(rounds, axis=0)
    print(
        f"{name}: {path.stat().st_size / 1e6:.0f} MB, pandas {read:.1f} s, fit {fit:.1f} s, command {command:.1f} s; "
        f"reading adds {(command - fit) / read:.1f} times pandas' time"
    )


def main() -> None:
    """Print the times for each table."""
    for name, (make_table, style) in TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            print_times(name, make_table(), style, Path(folder, "table.csv"))


if __name__ == "__main__":
    main()
