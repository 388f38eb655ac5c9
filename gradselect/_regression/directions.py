"""The direction of each of the best columns' effects, taken alone, for the summary."""

import numpy as np

from gradselect._preprocessing.encoded import EncodedData
from gradselect._utils.processes import Processes

RISING = "rising"
FALLING = "falling"
CURVED = "curved"
DIFFERS = "differs"

# At least this many of the best columns are described, so that the summary also covers some that weren't kept.
_MIN_COLUMNS = 50
# At most this many are, which bounds the time.
_MAX_COLUMNS = 500
# They are read in at most this many rows, for the same reason.
_MAX_ROWS = 20_000
# And in at most this many values, which take 8 MiB in float32.
_MAX_VALUES = 1 << 21
# A slope is named from this squared z-score on, which is two standard errors. A curve needs twice as much.
_MIN_Z_SQUARED = 4.0


def has_direction(encoded: EncodedData) -> bool:
    """Tell whether the target has an order, so that its first output tells more of it from less."""
    return encoded.target_transform.n_outputs == 1 or encoded.target_kind.is_ordered


def effect_directions(
    encoded: EncodedData, ranks: np.ndarray, n_kept: int, pairs: np.ndarray, processes: Processes
) -> dict:
    """Describe the effects of the best columns by their ``ranks``, of which ``n_kept`` are selected.

    ``pairs`` (pairs, 2) holds inputs that act together, best first. The result has two dicts by column, under names
    that are part of the file format. "directions" has a word for each column whose effect is significant, and for each
    category and date. "partners" has the other column of each column's best pair.
    """
    encoder = encoded.encoder
    columns = np.sort(np.argsort(ranks, kind="stable")[: np.clip(n_kept, _MIN_COLUMNS, _MAX_COLUMNS)])
    slopes, linear_z_squared, quadratic_z_squared = _univariate_effects(encoded, columns, processes)
    is_significant = np.maximum(linear_z_squared, quadratic_z_squared - _MIN_Z_SQUARED) > _MIN_Z_SQUARED
    is_category = np.isin(columns, list(encoder.levels))
    is_date = np.isin(columns, list(encoder.zones))

    words = np.where(slopes * encoded.target_kind.sign > 0, RISING, FALLING)
    words[quadratic_z_squared > linear_z_squared] = CURVED
    words[is_category] = DIFFERS
    words[is_date & ~is_significant] = DIFFERS  # without a trend, a date may still act through its season or weekday
    if not has_direction(encoded):
        words[:] = DIFFERS
    is_named = is_significant | is_category | is_date
    directions = dict(zip(columns[is_named].tolist(), words[is_named].tolist(), strict=True))

    partners: dict[int, int] = {}
    for first, second in encoder.input_columns[pairs[::-1]].tolist():  # the best pair comes last, and so prevails
        partners[first] = second
        partners[second] = first
    return {"directions": directions, "partners": partners}


def _univariate_effects(
    encoded: EncodedData, columns: np.ndarray, processes: Processes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's score for a slope in the first output, and the squared z-scores of its line and its square.

    Inputs x and targets y are standardised, so a score ``Σ w x y`` has the variance ``Σ w²`` if there is no effect.
    """
    inputs = np.searchsorted(encoded.encoder.input_columns, columns)  # each column's value, or its first level
    sample = encoded.subsample(min(_MAX_ROWS, _MAX_VALUES // len(inputs)) // processes.size)
    values = sample.read_inputs(inputs)
    weighted_targets = values.new_tensor(sample.targets * sample.weights[:, None]).T
    linear_scores = (weighted_targets @ values).cpu().numpy()
    quadratic_scores = (weighted_targets @ encoded.encoder.quadratic_terms(values, inputs)).cpu().numpy()

    scores = processes.sum(np.stack([linear_scores, quadratic_scores]))  # (2, outputs, columns)
    variance = max(processes.sum(sample.weights @ sample.weights), 1e-30)
    linear_z_squared, quadratic_z_squared = np.square(scores).sum(axis=1) / variance
    return scores[0, 0], linear_z_squared, quadratic_z_squared
