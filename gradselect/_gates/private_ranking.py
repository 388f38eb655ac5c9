"""A private ranking: the usual loop, with Poisson batches, clipping and noise."""

import math
from collections.abc import Mapping
from dataclasses import replace
from secrets import randbits
from typing import Any

import numpy as np
import torch

from gradselect._dataset.dataset import Header, Rows
from gradselect._dataset.per_row import plain_labels, refuse_rows
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._dataset.values import level_codes
from gradselect._gates import privacy as account
from gradselect._gates.accumulator import Noise
from gradselect._gates.batches import BatchMaker, PoissonSampler
from gradselect._gates.checkpoint import Checkpoint
from gradselect._gates.gates import Gates
from gradselect._gates.privacy import Privacy
from gradselect._gates.ranking import InParts, Ranking, batches_for, row_wise_model, row_wise_run, row_wise_schedule
from gradselect._gates.rowwise import Clipping
from gradselect._gates.run import RANKING, Feed
from gradselect._gates.settings import Settings
from gradselect._gates.trainer import Trainer
from gradselect._preprocessing.encoded import EncodedTable
from gradselect._preprocessing.encoder import Expansion, Schema
from gradselect._preprocessing.levels import Levels
from gradselect._preprocessing.roles import Roles, find_columns, lay_out
from gradselect._preprocessing.scaling import Spread
from gradselect._preprocessing.splines import Curves
from gradselect._preprocessing.target import Coder, OneHot, Standardised, Target
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.target_quantities import Quantities
from gradselect._preprocessing.target_resolution import KINDS, declared_kind
from gradselect._preprocessing.training_rows import Table, tabulate
from gradselect._utils.codes import unlisted
from gradselect._utils.processes import ALONE, Peers

# What a scan would find, from the user's declarations and one noisy release instead.


def declared_table(rows: Rows, privacy: Privacy, peers: Peers) -> Table:
    target: Target = Quantities()
    with peers.together():
        if privacy.classes is not None:
            labels = list(dict.fromkeys(plain_labels(privacy.classes)))
            if len(labels) < 2:
                raise ValueError("Privacy's classes must list two labels or more.")
            unknown = unlisted(rows.target, labels)
            refuse_rows(unknown, "y has a label that isn't among Privacy's classes", "List every label.")
            target = Classes(labels, np.ones(len(labels)))
        elif rows.target.dtype.kind == "f":
            refuse_rows(np.isnan(rows.target), "y has a missing value (NaN)", "A private fit needs every target.")
        return tabulate(rows, target, {})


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
    return Expansion.of(
        Spread.between(low, high).scale, np.ones(width, dtype=bool), np.full(width, np.nan), levels, {}, False
    )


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


def _target_spread(table: Table, privacy: Privacy) -> Spread:
    """Of the classes' indicators, or of the quantities."""
    if privacy.classes is not None:
        return Spread.between(-np.ones(table.kind.n_outcomes), np.ones(table.kind.n_outcomes))
    return Spread.between(*_ranges(privacy.target_bounds, table.target.shape[1], "target_bounds"))


def release_moments(
    table: Table, expansion: Expansion, privacy: Privacy, multiplier: float, seed: int, peers: Peers = ALONE
) -> dict[str, Any]:
    """The row count, and the sums of all capped inputs and targets and of their squares, with Gaussian noise."""
    target_scale, inputs = _target_spread(table, privacy).scale, np.arange(len(expansion.columns))
    sums = np.zeros((2, len(inputs) + len(target_scale.centre)))
    for span in spans(len(table), BLOCK_VALUES // len(inputs)):
        target = table.target[span]
        target = target if privacy.classes is None else target[:, None] == np.arange(table.kind.n_outcomes)
        u = np.hstack([expansion.read(table.take(span), inputs), target_scale.apply(target)])
        sums += [u.sum(axis=0, dtype=float), np.square(u).sum(axis=0, dtype=float)]
    exact = peers.sum(np.append(sums, len(table)))
    spread = multiplier * math.sqrt(len(exact))  # a row adds at most 1 to each
    noisy = exact + np.random.default_rng(seed).normal(0, spread, len(exact))
    return {"sums": noisy[:-1].reshape(2, -1), "n_rows": max(noisy[-1], spread), "spread": spread}


def noisy_encoding(
    table: Table, expansion: Expansion, privacy: Privacy, released: Mapping[str, Any], device: torch.device
) -> EncodedTable:
    """Of the table it uses only the shape of a row."""
    n_inputs, blur = len(expansion.columns), released["spread"] / released["n_rows"]
    mean, square = np.clip(released["sums"] / released["n_rows"], -1, 1)
    variance = np.maximum(square - mean**2, 2 * blur)
    coder: Coder = Standardised(_target_spread(table, privacy), 1.0, mean[n_inputs:], variance[n_inputs:])
    if privacy.classes is not None:
        shares = np.maximum(mean[n_inputs:], blur)
        coder = OneHot(shares / shares.sum())
    zeros = np.zeros(n_inputs)
    schema = Schema(expansion, mean[:n_inputs], variance[:n_inputs], zeros, zeros, np.arange(n_inputs))
    return EncodedTable(table, schema, coder, device)


# Each row's chance to be in a step. It is fixed, since the number of rows is private.
_LINEAR_CHANCE = 0.25
_NETWORK_CHANCE = 0.04
# As many as NumPy's seed sequences keep.
_SECRET_BITS = 128


def declared_task(privacy: Privacy) -> str:
    return (Quantities if privacy.classes is None else Classes).task


def refuse_uncovered(arguments: Mapping[str, Any], streamed: bool, weighted: bool, grouped: bool, timed: bool) -> None:
    """Raise a ``ValueError`` for any argument or input that the guarantee would not hold for."""
    privacy = arguments["privacy"]
    model = arguments["model"]
    has_time_limit = arguments["max_time"] is not None
    reasons = {
        "the kernel model, whose loss couples the rows. Use model='linear' or 'mlp'": model == "kernel",
        "your own module, whose layers may mix rows. Use model='linear' or 'mlp'": not isinstance(model, str),
        "n_features='auto', which is chosen from exact errors. Give a count": arguments["n_features"] == "auto",
        "a file or data set read as a stream, which can't be sampled. Pass an array, memory map or frame": streamed,
        "weights, which would let one row count for more": weighted or arguments["class_weight"] is not None,
        "groups: it protects one row, not one subject. Pass one row for each subject": grouped,
        "timestamps: allowing for drift compares each row with its neighbours, so one row would affect others": timed,
        "max_time: how far a fit gets in that time depends on the rows. Use a lower effort instead": has_time_limit,
    }
    for reason, applies in reasons.items():
        if applies:
            raise ValueError(f"Privacy can't cover {reason}.")
    refuse_uncovered_target(KINDS.get(arguments["task"]))
    if (privacy.classes is None) == (privacy.target_bounds is None):
        raise ValueError("Privacy needs either classes or target_bounds, since taking them from y would reveal it.")
    if arguments["task"] not in ("auto", declared_task(privacy)):
        raise ValueError(f"task={arguments['task']!r}, but Privacy declares a target for {declared_task(privacy)}.")


def refuse_uncovered_target(kind: type[Target] | None) -> None:
    if kind is not None and kind.privacy_obstacle is not None:
        raise ValueError(f"Privacy can't cover {kind.privacy_obstacle}.")


def draw_secrets() -> list[int]:
    """Draw seeds for the moments' noise, the batches and the steps' noise from the operating system.

    Whoever knew them could take the noise out again. So they depend on no argument, and are never stored.
    """
    return [randbits(_SECRET_BITS) for _ in range(3)]


def rank_privately(
    rows: Rows,
    privacy: Privacy,
    roles: Roles,
    settings: Settings,
    secrets: list[int],
    trainer: Trainer,
    checkpoint: Checkpoint,
) -> tuple[Ranking, list[account.Release], float]:
    """Also returns what was released, and the noisy number of rows."""
    peers, linear = trainer.peers, settings.model != "mlp"
    with peers.together():
        for task in ("auto", declared_task(privacy)):
            refuse_uncovered_target(declared_kind(rows, task))
    expansion = declared_expansion(rows.header, privacy)
    table = declared_table(rows, privacy, peers)
    chance = _LINEAR_CHANCE if linear else _NETWORK_CHANCE
    n_steps = row_wise_schedule(linear, settings).n_steps(len(np.unique(roles.gates)) - len(roles.kept))
    moments, steps = account.plan(privacy.epsilon, privacy.delta, chance, n_steps)

    released = checkpoint.recall(
        "moments", lambda: release_moments(table, expansion, privacy, moments[0], secrets[0], peers)
    )
    with peers.together():
        checkpoint.write_now()  # A fit that stops before its first step has shown the moments all the same.
    encoded, n_rows = noisy_encoding(table, expansion, privacy, released, settings.device), float(released["n_rows"])
    layout = lay_out(roles, encoded.schema, np.zeros(len(expansion.columns)))
    gates = Gates.level(layout.gates, layout.inputs, layout.shares, roles.kept)
    curves = Curves.straight(gates.inputs) if linear else None
    model = row_wise_model(
        gates.inputs, encoded.coder.n_outputs, n_rows, curves, Clipping(settings.clip_norm), settings
    )
    expected_rows = chance * n_rows
    n_batches = batches_for(expected_rows / peers.size, len(gates.inputs), settings)
    feed = Feed(
        BatchMaker(encoded, InParts(PoissonSampler(table, chance, secrets[1], peers.rank), n_batches)), n_batches
    )
    run = replace(row_wise_run(RANKING, model, gates, feed, settings), noise=Noise(steps[0], expected_rows, secrets[2]))
    trainer.train(run)
    # All planned steps are charged: where a fit stops may depend on what it has seen, so fewer wouldn't be a bound.
    return Ranking.after(run, roles.kept, layout), [moments, steps], n_rows
