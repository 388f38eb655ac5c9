"""Which way each of the best columns goes with the target, taken alone."""

import numpy as np

from gradselect._preprocessing.encoded import EncodedData
from gradselect._utils.processes import Processes

RISING, FALLING, CURVED, DIFFERS = "rising", "falling", "curved", "differs"
_ROWS, _MAX_COLUMNS = 20_000, 500
# A direction is named from this squared z-score on.
_CLEAR = 4.0


def has_direction(encoded: EncodedData) -> bool:
    """Whether the first output tells more of the target from less."""
    return encoded.target_transform.n_outputs == 1 or encoded.target_kind.is_ordered


def effect_directions(
    encoded: EncodedData, ranks: np.ndarray, n_kept: int, pairs: np.ndarray, processes: Processes
) -> dict:
    """Under "directions", a word for each column that has a clear one; under "partners", the other of a pair."""
    encoder, best = encoded.encoder, np.argsort(ranks, kind="stable")[: np.clip(n_kept, 50, _MAX_COLUMNS)]
    inputs = np.searchsorted(encoder.input_columns, columns := np.sort(best))  # each one's value, or first level
    sample = encoded.subsample(min(_ROWS, (1 << 21) // len(inputs)) // processes.size)
    Z, weights = sample.read_inputs(inputs), sample.weights
    scores = Z.new_tensor(sample.targets * weights[:, None])
    links = processes.sum(
        np.stack([(scores.T @ part).cpu().numpy() for part in (Z, encoded.encoder.quadratic_terms(Z, inputs))])
    )
    lines, bends = np.square(links).sum(axis=1) / max(processes.sum(weights @ weights), 1e-30)

    directions = np.where(bends > lines, CURVED, np.where(links[0, 0] * encoded.target_kind.sign > 0, RISING, FALLING))
    clear, has_levels = np.maximum(lines, bends - _CLEAR) > _CLEAR, np.isin(columns, list(encoder.levels))
    directions[has_levels | (not has_direction(encoded))] = DIFFERS
    directions[(is_date := np.isin(columns, list(encoder.zones))) & ~clear] = DIFFERS
    named, partners = clear | has_levels | is_date, dict[int, int]()
    for first, second in encoder.input_columns[pairs[::-1]].tolist():
        partners |= {first: second, second: first}
    return {
        "directions": dict(zip(columns[named].tolist(), directions[named].tolist(), strict=True)),
        "partners": partners,
    }
