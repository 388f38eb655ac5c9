"""A differentially private ranking. It reads the rows in two ways only, and adds noise to both.

1. The *moments*: the number of rows, and the means and variances of the inputs and targets, which standardise them.
   All else that an ordinary fit would find in the rows, such as ranges, levels and labels, the user declares.
2. The steps of a row-wise model, with Poisson sampling, clipping and noise: the DP-SGD of Abadi and others (2016).

``privacy`` decides how much noise each gets, and docs/privacy.md states the guarantee.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from secrets import randbits
from typing import Any

import numpy as np
import torch

from gradselect._dataset.dataset import Columns, Dataset, find_columns
from gradselect._dataset.labels import level_codes, unlisted
from gradselect._dataset.per_row import plain_labels, refuse_rows
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._gates.batches import PoissonSampler
from gradselect._gates.checkpoint import Checkpoint
from gradselect._gates.gates import GateState, make_layout
from gradselect._gates.model import Noise
from gradselect._gates.privacy import Privacy, Release, plan_releases
from gradselect._gates.ranking import Ranking
from gradselect._gates.rowwise import Clipping
from gradselect._gates.run import RANKING, Run
from gradselect._gates.settings import Settings
from gradselect._gates.trainer import Trainer
from gradselect._gates.training import count_batches, row_wise_model, row_wise_run, row_wise_schedule
from gradselect._preprocessing.column_transforms import Levels, Spread
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import Encoder
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.splines import SplineBasis
from gradselect._preprocessing.target import NumericTarget, OneHot, Standardised, Target, TargetTransform
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.target_resolution import KINDS, declared_kind
from gradselect._preprocessing.training_rows import TrainingRows, to_training_rows
from gradselect._utils.processes import SINGLE_PROCESS, Processes

# Each row's probability of being in a step of the linear model. It can't follow the number of rows, which is private.
_LINEAR_SAMPLE_RATE = 0.25
# The same for the network, which takes many more steps.
_NETWORK_SAMPLE_RATE = 0.04
# A noisy variance counts as at least this many standard errors of its noise, so that it can't blow up its input.
_MIN_VARIANCE_IN_ERRORS = 2
# The length of a secret seed: as many bits as NumPy's seed sequences keep.
_SECRET_BITS = 128


def rank_privately(
    data: Dataset,
    privacy: Privacy,
    roles: Roles,
    settings: Settings,
    secrets: list[int],
    trainer: Trainer,
    checkpoint: Checkpoint,
) -> tuple[Ranking, list[Release], float]:
    """Return a private ranking, the releases that it is charged for, and the noisy number of rows.

    ``secrets`` come from ``draw_secrets``, and must be the same on all processes.
    """
    processes = trainer.processes
    moments_seed, sampling_seed, noise_seed = secrets
    with processes.together():
        _refuse_uncovered_target(declared_kind(data, "auto"))
        _refuse_uncovered_target(declared_kind(data, declared_task(privacy)))
    encoder = declared_encoder(data.columns, privacy)
    training = _declared_training_rows(data, privacy, processes)
    moments_release, steps_release = _plan(privacy, roles, settings)

    moments = checkpoint.recall(
        "moments", lambda: release_moments(training, encoder, privacy, moments_release[0], moments_seed, processes)
    )
    with processes.together():
        checkpoint.write_now()  # A fit that stops before its first step has shown the moments all the same.
    encoded = _encode_by_moments(training, encoder, privacy, moments, settings.device)
    n_rows = float(moments["n_rows"])

    layout = make_layout(roles, encoded.encoder, z_squared=np.zeros(encoder.n_inputs))
    gate_state = GateState.uniform(layout, roles.kept)
    run = trainer.train(_private_run(encoded, gate_state, settings, n_rows, steps_release, sampling_seed, noise_seed))
    # All planned steps are charged: where a fit stops may depend on what it has seen, so fewer wouldn't be a bound.
    return Ranking.after(run, roles.kept, layout), [moments_release, steps_release], n_rows


def draw_secrets() -> list[int]:
    """Draw seeds for the moments' noise, the batches and the steps' noise from the operating system.

    Whoever knew them could take the noise out again. So they depend on no argument, and are never stored.
    """
    return [randbits(_SECRET_BITS) for _ in range(3)]


def _is_linear(settings: Settings) -> bool:
    """Tell whether a private fit uses the linear model. The only other one that it may use is the built-in network."""
    return settings.model != "mlp"


def _plan(privacy: Privacy, roles: Roles, settings: Settings) -> tuple[Release, Release]:
    """Return the releases of the moments and of the steps. They depend on the arguments alone, and on no row."""
    is_linear = _is_linear(settings)
    sample_rate = _LINEAR_SAMPLE_RATE if is_linear else _NETWORK_SAMPLE_RATE
    n_free = len(np.unique(roles.gates)) - len(roles.kept)
    n_steps = row_wise_schedule(is_linear, settings).n_steps(n_free)
    return plan_releases(privacy.epsilon, privacy.delta, sample_rate, n_steps)


def _private_run(
    encoded: EncodedData,
    gate_state: GateState,
    settings: Settings,
    n_rows: float,
    steps_release: Release,
    sampling_seed: int,
    noise_seed: int,
) -> Run:
    """Return a run whose sampling and noise are those of the release. ``n_rows`` is the noisy number."""
    multiplier, sample_rate, _ = steps_release
    # A spline's knots would be quantiles of the rows, so the linear model has linear terms only.
    basis = SplineBasis.straight(gate_state.inputs) if _is_linear(settings) else None
    n_outputs = encoded.target_transform.n_outputs
    model = row_wise_model(gate_state.inputs, n_outputs, n_rows, basis, Clipping(settings.clip_norm), settings)

    expected_rows = sample_rate * n_rows
    batches_per_step = count_batches(expected_rows / settings.processes.size, len(gate_state.inputs), settings)
    step_sampler = PoissonSampler(encoded, sample_rate, sampling_seed, settings.processes.rank)
    run = row_wise_run(RANKING, model, gate_state, encoded, step_sampler, batches_per_step, settings)
    run.noise = Noise(multiplier, expected_rows, noise_seed)
    return run


# What the guarantee doesn't cover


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
        "max_correlation, which needs the columns' exact correlations": arguments["max_correlation"] is not None,
        "current, whose review needs the exact errors of both sets": arguments["current"] is not None,
    }
    for reason, applies in reasons.items():
        if applies:
            raise ValueError(f"Privacy can't cover {reason}.")
    _refuse_uncovered_target(KINDS.get(arguments["task"]))
    if (privacy.classes is None) == (privacy.target_bounds is None):
        raise ValueError("Privacy needs either classes or target_bounds, since taking them from y would reveal it.")
    if arguments["task"] not in ("auto", declared_task(privacy)):
        raise ValueError(f"task={arguments['task']!r}, but Privacy declares a target for {declared_task(privacy)}.")


def _refuse_uncovered_target(kind: type[Target] | None) -> None:
    if kind is not None and kind.privacy_obstacle is not None:
        raise ValueError(f"Privacy can't cover {kind.privacy_obstacle}.")


# What the user declares


def declared_task(privacy: Privacy) -> str:
    """Return the task that the declared classes or target bounds imply."""
    return NumericTarget.task if privacy.classes is None else Classes.task


def _declared_training_rows(data: Dataset, privacy: Privacy, processes: Processes) -> TrainingRows:
    """Return the rows with the declared kind of target, after checking that every row's target is of that kind."""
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
    """Return an encoder that is made from the declarations alone, and scales every input to between −1 and 1.

    A missing value stands in the middle of its bounds, and a level that isn't listed has no indicator.
    """
    n_columns = len(column_info.categorical)
    levels = _declared_levels(column_info, privacy)
    is_numeric = ~np.isin(np.arange(n_columns), list(levels))
    without_levels = np.flatnonzero(column_info.categorical & is_numeric).tolist()
    if without_levels:
        label = column_info.label(without_levels[0])
        raise ValueError(f"Column {label} is categorical, so Privacy's levels must list its levels.")
    scale = Spread.between(*_declared_bounds(column_info, privacy, is_numeric)).scale
    return Encoder.of(scale, np.ones(n_columns, dtype=bool), np.full(n_columns, np.nan), levels, {}, False)


def _declared_levels(column_info: Columns, privacy: Privacy) -> dict[int, Levels]:
    """Return the levels of each column that has them declared, by its position."""
    levels = {}
    for name, values in (privacy.levels or {}).items():
        (column,) = find_columns(column_info, name, "levels")
        codes = level_codes(list(values)) if column_info.categorical[column] else np.array(values, dtype=float)
        levels[column] = Levels.of_indicators(codes)
    return levels


def _declared_bounds(column_info: Columns, privacy: Privacy, is_numeric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the low and the high end of each column's range. Those of a column with levels are never used."""
    low = np.zeros(len(is_numeric))
    high = np.ones(len(is_numeric))
    if isinstance(privacy.bounds, Mapping):
        columns = find_columns(column_info, list(privacy.bounds), "bounds")
        without_bounds = np.setdiff1d(np.flatnonzero(is_numeric), columns)
        if len(without_bounds):
            raise ValueError(f"Privacy's bounds has no range for column {column_info.label(without_bounds[0])}.")
        for column, pair in zip(columns, privacy.bounds.values(), strict=True):
            own_low, own_high = _checked_ranges(pair, 1, f"bounds for column {column_info.label(column)}")
            low[column] = own_low[0]
            high[column] = own_high[0]
    elif is_numeric.any():
        low, high = _checked_ranges(privacy.bounds, len(is_numeric), "bounds")
    return low, high


def _checked_ranges(pair: Any, length: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the user's (low, high) as two arrays of this length, or raise an error that names the argument."""
    try:
        low, high = (np.broadcast_to(np.asarray(end, dtype=float), length) for end in pair)
        is_valid = bool(np.isfinite([low, high]).all() and (low < high).all())
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"Privacy's {name} must be (low, high) with low below high, each a number or {length} of them, but is "
            f"{pair!r}. Taking a range from the rows would reveal them."
        )
    return low, high


def _target_spread(training: TrainingRows, privacy: Privacy) -> Spread:
    """Return the declared range of the numeric targets; for classes, one that leaves their indicators as they are."""
    if privacy.classes is not None:
        ones = np.ones(training.target_kind.n_outcomes)
        return Spread.between(-ones, ones)
    return Spread.between(*_checked_ranges(privacy.target_bounds, training.target_values.shape[1], "target_bounds"))


# The moments


def release_moments(
    training: TrainingRows,
    encoder: Encoder,
    privacy: Privacy,
    multiplier: float,
    seed: int,
    processes: Processes = SINGLE_PROCESS,
) -> dict[str, Any]:
    """Return the moments with Gaussian noise. A checkpoint stores them, so the keys are part of the file format.

    ``"sums"`` (2, inputs + targets) holds the sums of the scaled values and of their squares. ``"n_rows"`` is the
    number of rows, and ``"spread"`` is the standard deviation of the noise in each of these numbers.
    """
    target_scale = _target_spread(training, privacy).scale
    inputs = np.arange(encoder.n_inputs)
    sums = np.zeros((2, len(inputs) + len(target_scale.centre)))
    for span in spans(len(training), BLOCK_VALUES // len(inputs)):
        targets = training.target_values[span]
        if privacy.classes is not None:
            targets = targets[:, None] == np.arange(training.target_kind.n_outcomes)
        scaled = np.hstack([encoder.scaled(training.take(span), inputs), target_scale.apply(targets)])
        sums += [scaled.sum(axis=0, dtype=float), np.square(scaled).sum(axis=0, dtype=float)]
    exact = processes.sum(np.append(sums, len(training)))

    # A row changes each number by at most 1, and so the whole vector by at most the root of its length.
    deviation = multiplier * math.sqrt(len(exact))
    noisy = exact + np.random.default_rng(seed).normal(0, deviation, len(exact))
    return {"sums": noisy[:-1].reshape(2, -1), "n_rows": max(noisy[-1], deviation), "spread": deviation}


def _encode_by_moments(
    training: TrainingRows, encoder: Encoder, privacy: Privacy, moments: Mapping[str, Any], device: torch.device
) -> EncodedData:
    """Return the rows with an encoding that standardises them by the noisy moments. It reads none of their values."""
    noise_error = moments["spread"] / moments["n_rows"]  # the standard error that the noise gives a mean
    mean, mean_square = np.clip(moments["sums"] / moments["n_rows"], -1, 1)
    variance = np.maximum(mean_square - mean**2, _MIN_VARIANCE_IN_ERRORS * noise_error)
    input_mean, target_mean = np.split(mean, [encoder.n_inputs])
    input_variance, target_variance = np.split(variance, [encoder.n_inputs])

    target_transform: TargetTransform
    if privacy.classes is None:
        target_transform = Standardised(_target_spread(training, privacy), 1.0, target_mean, target_variance)
    else:
        class_shares = np.maximum(target_mean, noise_error)
        target_transform = OneHot(class_shares / class_shares.sum())
    encoder = replace(encoder, mean=input_mean, variance=input_variance)
    return EncodedData.of(training, encoder, target_transform, device)
