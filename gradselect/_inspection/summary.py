"""A fitted selector as a table."""

from typing import Any

import numpy as np

from gradselect._inspection.twins import closest_kept


def column_names(selector: Any) -> np.ndarray:
    """A frame's names, or scikit-learn's x0, x1, …"""
    names = selector._frame_columns or [f"x{column}" for column in range(selector.n_features_in_)]
    return np.array(names, dtype=object)


def summary_columns(selector: Any) -> dict[str, np.ndarray]:
    names, order = column_names(selector), np.argsort(selector.ranking_, kind="stable")
    twins, correlations = np.full(len(names), -1), np.full(len(names), np.nan)
    if hasattr(selector, "_resemblances"):  # a private fit notes none
        twins, correlations = closest_kept(selector._resemblances, selector.support_)
    columns = {
        "position": np.arange(len(names)),
        "name": names,
        "rank": selector.ranking_,
        "score": selector.scores_,
        "kept": selector.support_,
        "resembles": np.append(names, [None])[twins],
        "correlation": correlations,
    }
    return {name: values[order] for name, values in columns.items()}
