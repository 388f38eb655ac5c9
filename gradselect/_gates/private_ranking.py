"""A private ranking: the usual loop, with Poisson batches, clipping and noise."""

import math
from collections.abc import Mapping
from dataclasses import replace
from secrets import randbits
from typing import Any

import numpy as np
import torch

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.per_row import plain_labels, refuse_rows
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._dataset.values import level_codes
from gradselect._gates import privacy as account
from gradselect._gates.accumulator import Noise
from gradselect._gates.batches import BatchMaker, PoissonSampler
from gradselect._gates.checkpoint import Checkpoint
from gradselect._gates.gates import GateState
from gradselect._gates.layout import make_layout
from gradselect._gates.privacy import Privacy
from gradselect._gates.ranking import InParts, Ranking, batches_for, row_wise_model, row_wise_run, row_wise_schedule
from gradselect._gates.rowwise import Clipping
from gradselect._gates.run import RANKING, Feed
from gradselect._gates.settings import Settings
from gradselect._gates.trainer import Trainer
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import Encoder
from gradselect._preprocessing.levels import Levels
from gradselect._preprocessing.roles import Roles, find_columns
from gradselect._preprocessing.scaling import Spread
from gradselect._preprocessing.splines import SplineBasis
from gradselect._preprocessing.target import OneHot, Standardised, Target, TargetTransform
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.target_quantities import NumericTarget
from gradselect._preprocessing.target_resolution import KINDS, declared_kind
from gradselect._preprocessing.training_rows import TrainingRows, to_training_rows
from gradselect._utils.codes import unlisted
from gradselect._utils.processes import SINGLE_PROCESS, Processes

# What a scan would find, from the user's declarations and one noisy release instead.


def declared_training_rows(data: Dataset, privacy: Privacy, processes: Processes) -> TrainingRows:
    target: Target = NumericTarget()
    with processes.together():
        if privacy.classes is not None:
            labels = list(dict.fromkeys(plain_labels(privacy.classes)))
            if len(labels) < 2:
                raise ValueError("Privacy's classes must list two labels or more.")
            unknown = unlisted(data.target, labels)
            refuse_rows(unknown, "y has a label that isn't among Privacy's classes", "List every label.")
            target = Classes(labels, np.ones(len(labels)))
        elif data.target.dtype.kind == "f":
            refuse_rows(np.isnan(data.target), "y has a missing value (NaN)", "A private fit needs every target.")
        return to_training_rows(data, target, {})


def declared_encoder(column_info: Columns, privacy: Privacy) -> Encoder:
    """A missing value stands in the middle of its bounds, and a level that isn't listed has no indicator."""
    width, levels = len(column_info.categorical), {}
    for name, values in (privacy.levels or {}).items():
        (column,) = find_columns(column_info, name, "levels")
        codes = level_codes(list(values)) if column_info.categorical[column] else np.array(values, dtype=float)
        levels[column] = Levels.of_indicators(codes)
    numeric = ~np.isin(np.arange(width), list(levels))
    for column in np.flatnonzero(column_info.categorical & numeric).tolist():
        raise ValueError(
            f"Column {column_info.label(column)} is categorical, so Privacy's levels must list its levels."
        )

    low, high = np.zeros(width), np.ones(width)
    if isinstance(privacy.bounds, Mapping):
        columns = find_columns(column_info, list(privacy.bounds), "bounds")
        for column in np.setdiff1d(np.flatnonzero(numeric), columns):
            raise ValueError(f"Privacy's bounds has no range for column {column_info.label(column)}.")
        for column, pair in zip(columns, privacy.bounds.values(), strict=True):
            (low[column],), (high[column],) = _ranges(pair, 1, f"bounds for column {column_info.label(column)}")
    elif numeric.any():
        low, high = _ranges(privacy.bounds, width, "bounds")
    return Encoder.of(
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


def _target_spread(training: TrainingRows, privacy: Privacy) -> Spread:
    """Of the classes' indicators, or of the quantities."""
    if privacy.classes is not None:
        return Spread.between(-np.ones(training.target_kind.n_outcomes), np.ones(training.target_kind.n_outcomes))
    return Spread.between(*_ranges(privacy.target_bounds, training.target_values.shape[1], "target_bounds"))


def release_moments(
    training: TrainingRows,
    encoder: Encoder,
    privacy: Privacy,
    multiplier: float,
    seed: int,
    processes: Processes = SINGLE_PROCESS,
) -> dict[str, Any]:
    """The row count, and the sums of all capped inputs and targets and of their squares, with Gaussian noise."""
    target_scale, inputs = _target_spread(training, privacy).scale, np.arange(encoder.n_inputs)
    sums = np.zeros((2, len(inputs) + len(target_scale.centre)))
    for span in spans(len(training), BLOCK_VALUES // len(inputs)):
        target = training.target_values[span]
        target = target if privacy.classes is None else target[:, None] == np.arange(training.target_kind.n_outcomes)
        u = np.hstack([encoder.scaled(training.take(span), inputs), target_scale.apply(target)])
        sums += [u.sum(axis=0, dtype=float), np.square(u).sum(axis=0, dtype=float)]
    exact = processes.sum(np.append(sums, len(training)))
    spread = multiplier * math.sqrt(len(exact))  # a row adds at most 1 to each
    noisy = exact + np.random.default_rng(seed).normal(0, spread, len(exact))
    return {"sums": noisy[:-1].reshape(2, -1), "n_rows": max(noisy[-1], spread), "spread": spread}


def noisy_encoding(
    training: TrainingRows, encoder: Encoder, privacy: Privacy, released: Mapping[str, Any], device: torch.device
) -> EncodedData:
    """Of the table it uses only the shape of a row."""
    n_inputs, blur = encoder.n_inputs, released["spread"] / released["n_rows"]
    mean, square = np.clip(released["sums"] / released["n_rows"], -1, 1)
    variance = np.maximum(square - mean**2, 2 * blur)
    target_transform: TargetTransform = Standardised(
        _target_spread(training, privacy), 1.0, mean[n_inputs:], variance[n_inputs:]
    )
    if privacy.classes is not None:
        shares = np.maximum(mean[n_inputs:], blur)
        target_transform = OneHot(shares / shares.sum())
    encoder = replace(encoder, mean=mean[:n_inputs], variance=variance[:n_inputs])
    return EncodedData.of(training, encoder, target_transform, device)


# Each row's chance to be in a step. It is fixed, since the number of rows is private.
_LINEAR_CHANCE = 0.25
_NETWORK_CHANCE = 0.04
# As many as NumPy's seed sequences keep.
_SECRET_BITS = 128


def declared_task(privacy: Privacy) -> str:
    return (NumericTarget if privacy.classes is None else Classes).task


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
    data: Dataset,
    privacy: Privacy,
    roles: Roles,
    settings: Settings,
    secrets: list[int],
    trainer: Trainer,
    checkpoint: Checkpoint,
) -> tuple[Ranking, list[account.Release], float]:
    """Also returns what was released, and the noisy number of rows."""
    processes, linear = trainer.processes, settings.model != "mlp"
    with processes.together():
        for task in ("auto", declared_task(privacy)):
            refuse_uncovered_target(declared_kind(data, task))
    encoder = declared_encoder(data.columns, privacy)
    training = declared_training_rows(data, privacy, processes)
    chance = _LINEAR_CHANCE if linear else _NETWORK_CHANCE
    n_steps = row_wise_schedule(linear, settings).n_steps(len(np.unique(roles.gates)) - len(roles.kept))
    moments, steps = account.plan_releases(privacy.epsilon, privacy.delta, chance, n_steps)

    released = checkpoint.recall(
        "moments", lambda: release_moments(training, encoder, privacy, moments[0], secrets[0], processes)
    )
    with processes.together():
        checkpoint.write_now()  # A fit that stops before its first step has shown the moments all the same.
    encoded, n_rows = noisy_encoding(training, encoder, privacy, released, settings.device), float(released["n_rows"])
    layout = make_layout(roles, encoded.encoder, np.zeros(encoder.n_inputs))
    gate_state = GateState.level(layout.gates, layout.inputs, layout.shares, roles.kept)
    curves = SplineBasis.straight(gate_state.inputs) if linear else None
    model = row_wise_model(
        gate_state.inputs, encoded.target_transform.n_outputs, n_rows, curves, Clipping(settings.clip_norm), settings
    )
    expected_rows = chance * n_rows
    n_batches = batches_for(expected_rows / processes.size, len(gate_state.inputs), settings)
    feed = Feed(
        BatchMaker(encoded, InParts(PoissonSampler(training, chance, secrets[1], processes.rank), n_batches)), n_batches
    )
    run = replace(
        row_wise_run(RANKING, model, gate_state, feed, settings), noise=Noise(steps[0], expected_rows, secrets[2])
    )
    trainer.train(run)
    # All planned steps are charged: where a fit stops may depend on what it has seen, so fewer wouldn't be a bound.
    return Ranking.after(run, roles.kept, layout), [moments, steps], n_rows
