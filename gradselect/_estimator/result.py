"""A ranking of gates as the selector's fitted attributes, which speak of columns and hold only plain data."""

from typing import Any

import numpy as np

from gradselect._encoding.layout import Roles
from gradselect._input.rows import Header
from gradselect._ranking.ranking import Ranking
from gradselect._training.run import Record, following

Fitted = dict[str, Any]
_TRACED = 30


def describe_columns(header: Header) -> Fitted:
    fitted: Fitted = {
        "n_features_in_": len(header.categorical),
        "_frame_columns": None if header.names is None else [str(name) for name in header.names],
        "_consumed": header.consumed,
    }
    if header.names is not None and all(isinstance(name, str) for name in header.names):
        fitted["feature_names_in_"] = np.array(header.names, dtype=object)
    return fitted


def describe_order(order: np.ndarray, widths: np.ndarray, roles: Roles) -> Fitted:
    """A group's columns share its first rank. Scores are the least width down to a rank, nudged apart."""
    ranks, scores, sizes = np.zeros(len(roles.gates), dtype=np.intp), np.zeros(len(roles.gates)), roles.n_columns(order)
    ranks[order] = 1 + np.cumsum(sizes) - sizes
    scores[order] = np.minimum.accumulate(widths) + 1e-15 * np.arange(len(order))[::-1]
    return {
        "ranking_": ranks[roles.gates],
        "scores_": scores[roles.gates],
        "_n_always_kept": int(roles.n_columns(roles.kept).sum()),
    }


def describe_ranking(ranking: Ranking, roles: Roles, curvature: bool) -> Fitted:
    history: list[Record] = []
    for record in (record for run in ranking.runs for record in run.records):
        history.append(following(history[-1] if history else None, record))
    return describe_order(ranking.order, ranking.widths, roles) | {
        "history_": history,
        "gradient_stats_": _gradient_stats(ranking, roles, curvature),
        "_gate_trace": _gate_trace(ranking),
    }


def _gradient_stats(ranking: Ranking, roles: Roles, curvature: bool) -> dict[str, np.ndarray]:
    """Each gate's figures come from the last run that ranked it, and are zero if none did."""
    steps, mean, variance, bend = figures = np.zeros((4, len(roles.gates)))
    for run in ranking.runs:
        gradient, curvatures, _ = run.statistics.read()
        gates = run.statistics.gates
        ranked = ~np.isin(gates, run.gates.live[run.gates.pinned]) | (steps[gates] == 0)
        found = np.stack([gradient.weight, gradient.mean, gradient.variance, curvatures.mean])
        figures[:, gates[ranked]] = found[:, ranked]
    stats = {
        "steps": steps.astype(np.intp),
        "mean": mean,
        "second_moment": variance + mean**2,
        "variance": variance,
        "snr": np.divide(np.abs(mean), np.sqrt(variance), out=np.zeros(len(mean)), where=variance > 0),
    }
    return {name: values[roles.gates] for name, values in (stats | ({"curvature": bend} if curvature else {})).items()}


def _gate_trace(ranking: Ranking) -> dict[str, np.ndarray]:
    """The widths (steps, gates) of the best gates; NaN where one was dropped or far behind."""
    best = ranking.order[:_TRACED]
    steps = [step for run in ranking.runs for step in run.statistics.read()[2]]
    widths = np.full((len(steps), len(best)), np.nan, dtype=np.float32)
    for row, (gates, values) in zip(widths, steps, strict=True):
        wanted, found = np.nonzero(best[:, None] == gates)
        row[wanted] = values[found]
    return {"columns": best, "widths": widths}
