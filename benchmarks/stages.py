"""Switch off each stage of the method in turn, and measure the points on real tables and the planted cases.

Run it from a clone, as `python benchmarks/stages.py FOLDER TALL_FOLDER`, with the tables of compare.py and of trees.py.
Those that sources.csv sets aside are left out.
"""

import sys
import warnings
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import trees
from compare import SMALL_ROWS, points, sizes_of, splits_of
from peers import ours
from tables import read
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.regression import tables as planted

N_SEEDS = 4


STAGES: dict[str, dict[str, Any]] = {
    "none": {},
    "the regression's order": {"_gates.settings.Settings.regression_reorders": False},
    "training the gates": {"_gates.trainer.Trainer.train": lambda trainer, run: run},
    "cleaned targets": {"_gates.gaussian_process.MAX_ROWS": 0},
    "the gates' prior": {"_regression.elimination._PRIOR_STRENGTH": 0},
    "cells": {"_regression.cells._FALSE_DISCOVERY_RATE": 0},
    "products": {"_regression.products._MAX_OUTPUTS": 0},
    "ratios": {"_regression.ratios._MAX_TERMS": 0},
    "smooths": {"_regression.smooths._MAX_INPUTS": 0},
    "the screen": {"_regression.screen._FALSE_DISCOVERY_RATE": 0},
    "initial widths": {"_gates.univariate._INITIAL_WIDTH_POWER": 0},
    "overlap": {"_gates.gates._OVERLAP_GATES": 0},
    "sentinels": {"_preprocessing.encoding._PLACEHOLDER_DISTANCE": np.inf},
    "rare outcomes": {"_gates.preparation.rare_outcome_factors": lambda tally, n_rows: np.ones(1)},
    "copied rows": {"_preprocessing.training_rows.find_originals": lambda table: None},
    "subjects": {"_dataset.dependence.Dependence.with_intraclass_correlation": lambda dependence, *others: dependence},
}


def main(folder: Path, tall_folder: Path) -> None:
    sources = pd.read_csv(Path(__file__).with_name("sources.csv"))
    aside = set(sources.table[sources.set_aside])
    tables = [read(path) for path in sorted(folder.glob("*.npz")) if path.stem not in aside]
    splits = [(table, seed, split) for table in tables for seed, split in enumerate(splits_of(table))]
    tall = [split for split in trees.splits_in(tall_folder) if not split.seed]

    @cache
    def graded(number: int, columns: frozenset[int]) -> float:
        return points(splits[number][2], np.array(list(columns)), splits[number][0].task == "classification")

    def measure() -> tuple[pd.Series, pd.Series]:
        rows = []
        for number, (table, seed, split) in enumerate(splits):
            order = ours(split[0], split[2], table.task == "classification", 1, seed).tolist()
            kind = "small" if len(table.X) < SMALL_ROWS else "large"
            rows += [(kind, table.name, graded(number, frozenset(order[:k]))) for k in sizes_of(table)]
        for raw, order in zip(tall, map(trees.ours, tall), strict=True):
            rows += [("tall", raw.table, raw.points(order[:k])) for k in raw.counts]
        real = pd.DataFrame(rows).groupby([0, 1])[2].mean().groupby(level=0).mean()
        return real, pd.Series(
            {make.__name__: planted.share_found(make, n, N_SEEDS) for make, n in planted.ALL.items()}
        )

    print("| switched off | small | large | tall | planted cases that lose a tenth or more |\n|---|---|---|---|---|")
    for stage, changes in STAGES.items():
        with ExitStack() as patches:
            for name, value in changes.items():
                patches.enter_context(patch(f"gradselect.{name}", value))
            real, found = measure()
        if not changes:
            usual, usually_found = real, found
            continue
        lost = ", ".join(found.index[found < usually_found - 0.099]).replace("_", " ")
        changes_in = " | ".join(f"{real[kind] - usual[kind]:+.1f}" for kind in ("small", "large", "tall"))
        print(f"| {stage} | {changes_in} | {lost} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        main(*map(Path, sys.argv[1:]))
