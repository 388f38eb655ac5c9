"""What reading a 200 MB CSV adds to the fit of the same table in memory, against the time of ``pandas.read_csv``."""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from gradselect import GradientFeatureSelector
from gradselect._cli.main import main

EUROPEAN = {"sep": ";", "decimal": ","}


def numbers(n_rows: int, n_columns: int, decimals: int | None = 4) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(size=(n_rows, n_columns + 1))
    values[:, -1] += values[:, 0] + values[:, 1]
    names = [*(f"x{column}" for column in range(n_columns)), "y"]
    return pd.DataFrame(values if decimals is None else values.round(decimals), columns=names)


def sales(n_rows: int = 1_600_000) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    return numbers(n_rows, 10, 3).assign(
        town=rng.choice(["Köln", "St. Louis, MO", "Évry"], n_rows),
        customer=[f"c{number}" for number in rng.integers(50_000, size=n_rows)],
        time=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=n_rows), "s"),
        rebate=np.where(rng.random(n_rows) < 0.2, np.nan, rng.random(n_rows).round(2)),
    )


TABLES: dict[str, tuple[Callable[[], pd.DataFrame], dict[str, str]]] = {
    "270,000 x 100": (lambda: numbers(270_000, 100), {}),
    "27,000 x 1,000": (lambda: numbers(27_000, 1000), {}),
    "1,000 x 27,000": (lambda: numbers(1000, 27_000), {}),
    "100,000 x 100, 17 digits": (lambda: numbers(100_000, 100, None), {}),
    "1,600,000 x 14, with text and dates": (sales, {}),
    "270,000 x 100, semicolons and decimal commas": (lambda: numbers(270_000, 100), EUROPEAN),
}


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call()
    return time.perf_counter() - start


def select(path: Path) -> None:
    if main(["select", str(path), "--target", "y", "-k", "10"]):
        raise SystemExit(f"The command refused {path}.")


def compare(name: str, frame: pd.DataFrame, style: dict[str, str], path: Path) -> None:
    frame.to_csv(path, index=False, **style)
    calls = [
        lambda: pd.read_csv(path, **style),
        lambda: GradientFeatureSelector(10, random_state=0).fit(frame, "y"),
        lambda: select(path),
    ]
    read, fit, command = map(statistics.median, zip(*([*map(seconds, calls)] for _ in range(5)), strict=True))
    print(
        f"{name}: {path.stat().st_size / 1e6:.0f} MB, pandas {read:.1f} s, fit {fit:.1f} s, command {command:.1f} s; "
        f"reading adds {(command - fit) / read:.1f} times pandas' time"
    )


if __name__ == "__main__":
    for name, (make, style) in TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            compare(name, make(), style, Path(folder, "table.csv"))
