"""Switch off each stage of the method in turn, and print how the points change, as a Markdown table.

It takes the tables of compare.py and of trees.py, without those that sources.csv sets aside. A change comes with its
standard error over the tables. The last column lists the generated cases of tests/regression/tables.py in which fewer
true columns are found. Run it from a clone.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import peers
import trees
from compare import points
from harness import benchmark_conditions, find_tables
from tables import Split, Table, names_set_aside, read_table, splits_of

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.regression import tables as generated

# Each generated case is drawn this many times.
N_DRAWS = 4
# A case suffers if the share of its true columns that are found falls by this much.
CLEAR_FALL = 0.1
# The kinds of real table, each of which has a column in the output.
KINDS = ("small", "large", "tall")


class Stage(NamedTuple):
    """A part of the method, and how to switch it off."""

    title: str
    path: str  # of a constant or function within gradselect, in the module that looks it up
    replacement: Any


STAGES = {
    "regression": Stage("The regression's order", "_gates.settings.Settings.regression_reorders", False),
    "training": Stage("Training the gates", "_gates.trainer.Trainer.train", lambda trainer, run: run),
    "denoising": Stage(
        "The denoised target", "_gates.training.denoised_targets", lambda encoded, inputs, scores: encoded.targets
    ),
    "prior": Stage("The prior order", "_regression.elimination._PRIOR_STRENGTH", 0),
    "without-proof": Stage(
        "The order of columns that aren't significant",
        "_regression.model._in_order_without_proof",
        lambda model, slots: slots,
    ),
    "own-target": Stage(
        "The order for the target as it is",
        "_regression.model._in_order_for_own_target",
        lambda model, slots, context: slots,
    ),
    "spread": Stage("Moving up columns that change the spread", "_regression.spread._MAX_MOVED", 0),
    "free-lines": Stage(
        "Linear terms without a penalty", "_regression.ridge.Regression.with_free_lines", lambda fit, gates: fit
    ),
    "cells": Stage("Cells", "_regression.cells._FALSE_DISCOVERY_RATE", 0),
    "products": Stage("Products", "_regression.products._MAX_OUTPUTS", 0),
    "ratios": Stage("Ratios", "_regression.ratios._MAX_TERMS", 0),
    "smooths": Stage("Smooths", "_regression.smooths._MAX_INPUTS", 0),
    "screening": Stage("Screening", "_regression.screen._FALSE_DISCOVERY_RATE", 0),
    "initial-widths": Stage("Initial widths", "_gates.univariate._INITIAL_WIDTH_POWER", 0),
    "overlap": Stage("Dropping correlated gates sooner", "_gates.gates._OVERLAP_GATES", 0),
    "placeholders": Stage("Placeholders in columns", "_preprocessing.encoding._PLACEHOLDER_DISTANCE", np.inf),
    "oversampling": Stage(
        "Oversampling rare outcomes", "_gates.preparation.rare_outcome_factors", lambda tally, batch_size: np.ones(1)
    ),
    "copies": Stage("Merging copied rows", "_preprocessing.training_rows.find_originals", lambda training: None),
    "subjects": Stage(
        "Allowing for subjects",
        "_dataset.dependence.Dependence.with_intraclass_correlation",
        lambda dependence, targets, weights, processes: dependence,
    ),
}


@contextmanager
def switched_off(stage: Stage) -> Iterator[None]:
    """Run the method without a stage. This raises an AttributeError if the stage's path no longer exists."""
    with patch(f"gradselect.{stage.path}", stage.replacement):
        yield


class RealTables:
    """The real tables' splits. Their scores are remembered, since many stages leave most selections as they were."""

    def __init__(self, paths: Sequence[Path]) -> None:
        """Read the tables. A tall one is split only once."""
        tables = [read_table(path) for path in paths if path.suffix == ".npz"]
        tall_tables = (trees.read_raw_table(path) for path in paths if path.suffix == ".parquet")
        self._splits = [(table, split) for table in tables for split in splits_of(table)]
        self._tall_splits = [trees.make_split(table, seed=0) for table in tall_tables]
        self._known_points: dict[tuple[str, int, frozenset[int]], float] = {}

    def mean_points(self) -> pd.Series:
        """Select with the method as it now is, and return each table's points, by its kind and name."""
        rows = []
        for table, split in self._splits:
            order = peers.by_gradselect(split, count=1)
            for count in table.counts:
                rows.append((table.size, table.name, self._points(table, split, order[:count])))
        for tall_split in self._tall_splits:
            order = trees.by_gradselect(tall_split)
            for count in tall_split.counts:
                rows.append(("tall", tall_split.table, tall_split.points(order[:count])))
        return pd.DataFrame(rows, columns=["kind", "table", "points"]).groupby(["kind", "table"])["points"].mean()

    def _points(self, table: Table, split: Split, columns: np.ndarray) -> float:
        """Return the points of these columns of a table of numbers."""
        key = (table.name, split.seed, frozenset(columns.tolist()))
        if key not in self._known_points:
            self._known_points[key] = points(split, columns)
        return self._known_points[key]


def shares_found() -> pd.Series:
    """Return the share of the true columns that are found in each generated case."""
    shares = {}
    for make, n_true in generated.ALL.items():
        shares[make.__name__.replace("_", " ")] = generated.share_found(make, n_true, N_DRAWS)
    return pd.Series(shares)


def mean_change(changes: pd.Series, kind: str) -> str:
    """Return the mean change on one kind of table with its standard error, as text. It is empty without such tables."""
    if kind not in changes:
        return ""
    return f"{changes[kind].mean():+.2f} ± {changes[kind].sem():.2f}"


def parse_options() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the tables of numbers")
    parser.add_argument("tall_folder", type=Path, help="holds the tall tables")
    parser.add_argument("stages", nargs="*", default=list(STAGES), help=f"by default, all: {', '.join(STAGES)}")
    parser.add_argument("--tables", nargs="+", default=[], help="run only the tables of these names")
    options = parser.parse_args()
    for name in options.stages:
        if name not in STAGES:
            parser.error(f"There is no stage named {name}. The stages are {', '.join(STAGES)}.")
    return options


def main() -> None:
    """Measure the whole method, and then print a row for each stage as soon as it is known."""
    options = parse_options()
    stages = [STAGES[name] for name in options.stages]
    for stage in stages:
        with switched_off(stage):  # so that a path that has moved fails now, and not after an hour
            pass

    paths = find_tables([options.folder, options.tall_folder], [".npz", ".parquet"], options.tables)
    if not options.tables:
        set_aside = names_set_aside()
        paths = [path for path in paths if path.stem not in set_aside]
    real_tables = RealTables(paths)

    print("| Part that is switched off | Small tables | Large tables | Tall tables | Generated cases that suffer |")
    print("|---|---|---|---|---|", flush=True)
    with benchmark_conditions():
        usual_points = real_tables.mean_points()
        usual_shares = shares_found()
        for stage in stages:
            with switched_off(stage):
                changes = real_tables.mean_points() - usual_points
                falls = (usual_shares - shares_found()).round(6)  # or a fall of just 0.1 might seem less
            cells = [mean_change(changes, kind) for kind in KINDS]
            suffering = ", ".join(falls.index[falls >= CLEAR_FALL])
            print(f"| {stage.title} | {' | '.join(cells)} | {suffering} |", flush=True)


if __name__ == "__main__":
    main()
