"""Which class, or which of several targets, each of the best columns serves."""

from typing import Any

import numpy as np
import pandas as pd

from gradselect._explanation.directions import MIN_Z_SCORE, WORDS, Shapes
from gradselect._explanation.effects import BinTotals, ratio
from gradselect._explanation.finished import FinishedFit
from gradselect._explanation.measures import read_measures
from gradselect._utils.linalg import product
from gradselect._utils.significance import chance_level

# A column serves a target if it explains at least this part of what it explains of the target that it serves best.
# A marker of one class is low in all others, and that alone doesn't make it theirs.
_SERVED_SHARE = 0.25


def find_markers(fit: FinishedFit, totals: BinTotals, shapes: Shapes, alone: np.ndarray) -> dict[str, np.ndarray]:
    """Return the clear effects of the totals' columns on the measures. The keys are part of the file format."""
    n_measures = len(totals.names)
    if n_measures == 1:
        is_grouped = fit.context.roles.n_columns(fit.context.roles.gates[totals.columns]) > 1
        shares = np.where(is_grouped, shapes.shares[:, 0], alone[totals.columns])[:, None]
        described = slice(-1, None)  # the leading output, if that was added, as in the summary
    else:
        # A rare class fills only a part of one bin, so a line can explain much more of it than the bins do.
        described = slice(n_measures)
        shares = np.maximum(shapes.shares[:, described], _shares_of_lines(fit, totals.columns))

    is_clear = shapes.z_scores[:, described] ** 2 > MIN_Z_SCORE**2 + chance_level(n_measures)
    places, measures = np.nonzero(is_clear & (shares > 0))
    return {
        "columns": totals.columns[places],
        "measures": measures,
        "shares": shares[places, measures],
        "words": shapes.words[:, described][places, measures].astype(np.int8),
    }


def _shares_of_lines(fit: FinishedFit, columns: np.ndarray) -> np.ndarray:
    """Return the adjusted R² (columns, measures) of a line in each column's first input, on a sample."""
    processes = fit.context.processes
    sample = fit.model.terms.additive.sample
    measures = read_measures(fit.data, sample)
    inputs = np.searchsorted(sample.encoder.input_columns, columns)
    x = sample.read_inputs(inputs, clip=False).cpu().numpy().astype(np.float64)  # a rare class lies in the tail
    w = sample.own_weights[:, None] * measures.exposures
    y = np.nan_to_num(measures.values)

    weight = processes.sum(w.sum(axis=0))
    y = y - ratio(processes.sum((w * y).sum(axis=0)), weight)
    xy = processes.sum(product(x.T, w * y))
    xx = processes.sum(product(x.T**2, w)) - ratio(processes.sum(product(x.T, w)) ** 2, weight)
    yy = processes.sum((w * y**2).sum(axis=0))
    by_chance = ratio(processes.sum((w**2).sum(axis=0)), weight**2)
    return (ratio(xy**2, xx * yy) - by_chance).clip(0, 1)


def markers_frame(stored: dict[str, Any], targets: list[Any], support: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    """Return the kept columns that serve each target, best first. A target's best column is always among them."""
    entries = np.flatnonzero(support[stored["columns"]])
    entries = entries[np.lexsort([-stored["shares"][entries], stored["measures"][entries]])]
    columns = stored["columns"][entries]
    shares = stored["shares"][entries]

    best_of_column = np.zeros(len(support))
    np.maximum.at(best_of_column, columns, shares)
    is_best_of_target = np.diff(stored["measures"][entries], prepend=-1) > 0
    entries = entries[is_best_of_target | (shares >= _SERVED_SHARE * best_of_column[columns])]
    return pd.DataFrame(
        {
            "target": [targets[measure] for measure in stored["measures"][entries].tolist()],
            "name": names[stored["columns"][entries]],
            "effect": stored["shares"][entries],
            "direction": np.array(WORDS, dtype=object)[stored["words"][entries]],
        }
    )
