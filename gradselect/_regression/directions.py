"""Which way each of the best columns goes with the target, taken alone."""

import numpy as np

from gradselect._preprocessing.encoded import EncodedTable
from gradselect._utils.processes import Peers

RISING, FALLING, CURVED, DIFFERS = "rising", "falling", "curved", "differs"
_ROWS, _MOST_COLUMNS = 20_000, 500
# A direction is named from this squared z-score on.
_CLEAR = 4.0


def has_direction(rows: EncodedTable) -> bool:
    """Whether the first output tells more of the target from less."""
    return rows.coder.n_outputs == 1 or rows.table.kind.is_ordered


def effects(rows: EncodedTable, ranks: np.ndarray, n_kept: int, pairs: np.ndarray, peers: Peers) -> dict:
    """Under "directions", a word for each column that has a clear one; under "partners", the other of a pair."""
    expansion, best = rows.schema.expansion, np.argsort(ranks, kind="stable")[: np.clip(n_kept, 50, _MOST_COLUMNS)]
    inputs = np.searchsorted(expansion.columns, columns := np.sort(best))  # each one's value, or first level
    sample = rows.thinned(min(_ROWS, (1 << 21) // len(inputs)) // peers.size)
    Z, weights = sample.read(inputs), sample.table.weights
    scores = Z.new_tensor(sample.targets * weights[:, None])
    links = peers.sum(np.stack([(scores.T @ part).cpu().numpy() for part in (Z, rows.schema.bends(Z, inputs))]))
    lines, bends = np.square(links).sum(axis=1) / max(peers.sum(weights @ weights), 1e-30)

    directions = np.where(bends > lines, CURVED, np.where(links[0, 0] * rows.table.kind.sign > 0, RISING, FALLING))
    clear, has_levels = np.maximum(lines, bends - _CLEAR) > _CLEAR, np.isin(columns, list(expansion.levels))
    directions[has_levels | (not has_direction(rows))] = DIFFERS
    directions[(is_date := np.isin(columns, list(expansion.zones))) & ~clear] = DIFFERS
    named, partners = clear | has_levels | is_date, dict[int, int]()
    for first, second in expansion.columns[pairs[::-1]].tolist():
        partners |= {first: second, second: first}
    return {
        "directions": dict(zip(columns[named].tolist(), directions[named].tolist(), strict=True)),
        "partners": partners,
    }
