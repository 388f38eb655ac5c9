"""Switch off each stage of the method in turn: what happens to the points on real tables, and to the planted cases?

Run it from a clone, as `python benchmarks/stages.py FOLDER`. The tables that sources.csv sets aside are left out.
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
from compare import SMALL_ROWS, points, sizes_of, splits_of
from peers import ours
from tables import read
from threadpoolctl import threadpool_limits

from gradselect._training.gates import normalised_step

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.ranking import tables as planted

N_SEEDS = 5


def nothing(*arguments: Any) -> tuple:
    return ()


STAGES: dict[str, dict[str, Any]] = {
    "none": {},
    "copied rows": {"_table.build.find_originals": lambda table: None},
    "rare outcomes": {"_ranking.preparation.rare_outcome_factors": nothing},
    "sentinels": {"_encoding.survey._SENTINEL_DISTANCE": np.inf},
    "dominant columns": {"_ranking.preparation.dominant": nothing},
    "head start": {"_ranking.opening._HEAD_START": 0},
    "bends and tails": {"_ranking.signals.beyond_chance": lambda evidence, n_tried: 0 * evidence},
    "pairs": {"_ranking.preparation.find_pairs": nothing},
    "cleaned targets": {"_ranking.reference.MOST_ROWS": 0},
    "cautious steps": {"_ranking.assembly.cautious_step": normalised_step},
    "overlap": {"_training.gates._OVERLAP_GATES": 0},
    "subjects": {"_ranking.preparation.subject_sums": lambda rows: np.zeros(2)},
    "linear pass": {"_ranking.preparation.TALL_ROWS": np.inf},
}


def main(folder: Path) -> None:
    sources = pd.read_csv(Path(__file__).with_name("sources.csv"))
    aside = set(sources.table[sources.set_aside])
    tables = [read(path) for path in sorted(folder.glob("*.npz")) if path.stem not in aside]
    splits = [(table, seed, split) for table in tables for seed, split in enumerate(splits_of(table))]

    @cache
    def graded(number: int, columns: frozenset[int]) -> float:
        return points(splits[number][2], np.array(list(columns)), splits[number][0].task == "classification")

    def measure() -> tuple[pd.Series, pd.Series]:
        rows = []
        for number, (table, seed, split) in enumerate(splits):
            order = ours(split[0], split[2], table.task == "classification", 1, seed).tolist()
            rows += [
                (len(table.X) < SMALL_ROWS, table.name, graded(number, frozenset(order[:k]))) for k in sizes_of(table)
            ]
        real = pd.DataFrame(rows).groupby([0, 1])[2].mean().groupby(level=0).mean()
        return real, pd.Series(
            {make.__name__: planted.share_found(make, n, N_SEEDS) for make, n in planted.ALL.items()}
        )

    print("| switched off | small tables | large tables | planted cases that lose a tenth or more |\n|---|---|---|---|")
    for stage, changes in STAGES.items():
        with ExitStack() as patches:
            for name, value in changes.items():
                patches.enter_context(patch(f"gradselect.{name}", value))
            real, found = measure()
        if not changes:
            usual, usually_found = real, found
            continue
        lost = ", ".join(found.index[found < usually_found - 0.099]).replace("_", " ")
        print(f"| {stage} | {real[True] - usual[True]:+.1f} | {real[False] - usual[False]:+.1f} | {lost} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        main(Path(sys.argv[1]))
