"""What a scan would find, from the user's declarations and one noisy release instead."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gradselect._encoding.expansion import Expansion, Levels, Survey
from gradselect._encoding.layout import find_columns
from gradselect._encoding.schema import Schema
from gradselect._input.frames import level_codes
from gradselect._input.rows import Header, Rows, refuse_rows
from gradselect._input.source import BLOCK_VALUES, spans
from gradselect._privacy.declaration import Privacy
from gradselect._table.build import Labelling
from gradselect._table.table import Table, unlisted
from gradselect._targets.coders import OneHot, Standardised, TargetCoder
from gradselect._utils.peers import Peers
from gradselect._utils.scaling import RobustScale


def declared_table(rows: Rows, privacy: Privacy, peers: Peers) -> Table:
    classes = None if privacy.classes is None else list(dict.fromkeys(privacy.classes))
    with peers.together():
        if classes is not None:
            if len(classes) < 2 or rows.target.ndim > 1:
                raise ValueError("Privacy's classes must list two labels or more, and y must be one column of them.")
            unknown = unlisted(rows.target, classes)
            refuse_rows(unknown, "y has a label that isn't among Privacy's classes", "List every label.")
        table = Labelling(classes, np.ones(len(classes or [0]))).table(rows)
    return replace(table, peers=peers)


def declared_expansion(header: Header, privacy: Privacy) -> Expansion:
    """A missing value stands in the middle of its bounds, and a level that isn't listed has no indicator."""
    width, levels = len(header.categorical), {}
    for name, values in (privacy.levels or {}).items():
        (column,) = find_columns(header, name, "levels")
        codes = level_codes(list(values)) if header.categorical[column] else np.array(values, dtype=float)
        levels[column] = Levels.of_indicators(codes)
    numeric = ~np.isin(np.arange(width), list(levels))
    for column in np.flatnonzero(header.categorical & numeric).tolist():
        raise ValueError(f"Column {header.label(column)} is categorical, so Privacy's levels must list its levels.")

    low, high = np.zeros(width), np.ones(width)
    if isinstance(privacy.bounds, Mapping):
        columns = find_columns(header, list(privacy.bounds), "bounds")
        for column in np.setdiff1d(np.flatnonzero(numeric), columns):
            raise ValueError(f"Privacy's bounds has no range for column {header.label(column)}.")
        for column, pair in zip(columns, privacy.bounds.values(), strict=True):
            (low[column],), (high[column],) = _ranges(pair, 1, f"bounds for column {header.label(column)}")
    elif numeric.any():
        low, high = _ranges(privacy.bounds, width, "bounds")
    none = np.zeros(width, dtype=bool)
    return Expansion.of(Survey(low, high, none, ~numeric), low / 2 + high / 2, none, levels)


def _ranges(pair: Any, length: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        low, high = (np.broadcast_to(np.asarray(end, dtype=float), length) for end in pair)
    except (TypeError, ValueError):
        low = high = np.zeros(1)
    if not (np.isfinite([low, high]).all() and (low < high).all()):
        raise ValueError(
            f"Privacy's {name} must be (low, high) with low below high, each a number or {length} of them, but is "
            f"{pair!r}. Taking a range from the rows would reveal them."
        )
    return low, high


def _scale_of(low: np.ndarray, high: np.ndarray) -> RobustScale:
    return RobustScale(low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1.0))


def _target_scale(table: Table, privacy: Privacy) -> RobustScale:
    if table.n_classes:
        return RobustScale(np.zeros(table.n_classes), np.ones(table.n_classes))
    return _scale_of(*_ranges(privacy.target_bounds, table.target.shape[1], "target_bounds"))


def release_moments(
    table: Table, expansion: Expansion, privacy: Privacy, multiplier: float, seed: int
) -> dict[str, Any]:
    """The row count, and the sums of all capped inputs and targets and of their squares, with Gaussian noise."""
    scale, target_scale = _scale_of(expansion.low, expansion.high), _target_scale(table, privacy)
    inputs = np.arange(len(expansion.columns))
    sums = np.zeros((2, len(inputs) + len(target_scale.centre)))
    for span in spans(len(table), BLOCK_VALUES // len(inputs)):
        target = table.target[span]
        target = target[:, None] == np.arange(table.n_classes) if table.n_classes else target
        u = np.hstack([scale.apply(table.source.read(table.rows[span], inputs)), target_scale.apply(target)])
        sums += [u.sum(axis=0, dtype=float), np.square(u).sum(axis=0, dtype=float)]
    exact = table.peers.sum(np.append(sums, len(table)))
    spread = multiplier * math.sqrt(len(exact))  # a row adds at most 1 to each
    noisy = exact + np.random.default_rng(seed).normal(0, spread, len(exact))
    return {"sums": noisy[:-1].reshape(2, -1), "n_rows": max(noisy[-1], spread), "spread": spread}


def noisy_schema(table: Table, expansion: Expansion, privacy: Privacy, released: Mapping[str, Any]) -> Schema:
    """Of the table it uses only the shape of a row."""
    n_inputs, blur = len(expansion.columns), released["spread"] / released["n_rows"]
    mean, square = np.clip(released["sums"] / released["n_rows"], -1, 1)
    variance = np.maximum(square - mean**2, 2 * blur)
    coder: TargetCoder = Standardised.of(_target_scale(table, privacy), mean[n_inputs:], variance[n_inputs:])
    if table.n_classes:
        shares = np.maximum(mean[n_inputs:], blur)
        coder = OneHot(shares / shares.sum())
    zeros = np.zeros(n_inputs)
    return Schema(
        scale=_scale_of(expansion.low, expansion.high),
        mean=mean[:n_inputs],
        variance=variance[:n_inputs],
        copy_of=np.arange(n_inputs),
        slope=zeros,
        bend=zeros,
        kurtosis=zeros,
        effective_rows=float(released["n_rows"]),
        code_target=coder,
    )
