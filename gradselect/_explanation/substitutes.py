"""Which columns are copies of another, and which kept column each is most correlated with."""

import numpy as np

from gradselect._explanation.finished import FinishedFit
from gradselect._preprocessing.correlation import RankedColumns

# Two columns count as substitutes for each other from this correlation on.
SUBSTITUTE_CORRELATION = 0.5
# Correlations are measured on at least this many rows, which gives a standard error of at most 0.045.
_MIN_ROWS = 500
# If the columns are few, they get as many rows as make this many cells.
_CELLS = 1 << 15
# Under a cap on correlation they get this many, so that sampling doesn't seem to break the cap.
_CELLS_UNDER_CAP = 1 << 19
# Columns are compared with at most this many of the best, to bound the time.
_MAX_REFERENCES = 500
# For the same reason, only this many of the best columns are compared, and as many of the strongest alone.
_MAX_COMPARED = 300
# The key of each pair's better-ranked column. Saved selectors store it, so it can't change.
_BETTER = "twins"


def find_copies(fit: FinishedFit) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that took no part because others equal them up to shift and scale, and the best of those."""
    encoder = fit.encoded.encoder
    is_idle = np.isin(fit.context.roles.gates, fit.order.ranking.layout.idle)
    inputs = np.flatnonzero(is_idle[encoder.input_columns] & (encoder.variance > 0))
    copies, firsts = np.unique(encoder.input_columns[inputs], return_index=True)
    if not len(copies):
        return copies, copies

    best_of_set = np.zeros(encoder.n_inputs, dtype=np.intp)
    worst_first = np.argsort(-fit.ranks[encoder.input_columns], kind="stable")
    best_of_set[encoder.copy_of[worst_first]] = encoder.input_columns[worst_first]  # the last write stays
    originals = best_of_set[encoder.copy_of[inputs[firsts]]]
    return copies[originals != copies], originals[originals != copies]


def find_substitutes(
    fit: FinishedFit, references: np.ndarray, wanted: np.ndarray, alone: np.ndarray, varies: np.ndarray
) -> dict[str, np.ndarray]:
    """Compare the columns with the ``references``, which are those that may be kept. All processes must call this.

    The ``wanted`` columns are compared in any case, if they are in the mask ``varies``. So are the best of the others.

    The result has three arrays of one length, which list pairs: the "columns", the better-ranked column of each, and
    their "correlations". Going down the ranking, a pair is listed only if its correlation beats that column's earlier
    pairs. So the list is short, and still holds each column's closest among the best ``k``, for any ``k``. With prices
    any set may be kept, so all pairs are listed.
    """
    ranks = fit.ranks
    processes = fit.context.processes
    references = references[np.argsort(ranks[references], kind="stable")][:_MAX_REFERENCES]
    references = references[varies[references]]
    strongest = np.argsort(-alone, kind="stable")[: min(np.count_nonzero(alone), _MAX_COMPARED)]
    others = np.concatenate([wanted, np.argsort(ranks, kind="stable")[:_MAX_COMPARED], strongest])
    compared = np.append(references, np.setdiff1d(others[varies[others]], references))
    if not len(references):
        return {"columns": references, _BETTER: references, "correlations": np.zeros(0, dtype=np.float32)}

    n_cells = _CELLS if fit.context.roles.max_correlation is None else _CELLS_UNDER_CAP
    sample = fit.encoded.subsample(max(_MIN_ROWS, n_cells // len(compared)) // processes.size)
    ranked = RankedColumns.of(sample, compared, processes)
    matrix = ranked.first(len(references)).correlations(ranked).astype(np.float32)
    matrix[ranks[references, None] >= ranks[compared]] = 0
    if fit.context.roles.prices is None:
        better, worse = np.nonzero(np.diff(np.maximum.accumulate(matrix), axis=0, prepend=np.float32(0)))
    else:
        better, worse = np.nonzero(matrix)
    return {
        "columns": compared[worse].astype(np.int32),
        _BETTER: references[better].astype(np.int32),
        "correlations": matrix[better, worse],
    }


def closest_kept(pairs: dict[str, np.ndarray], support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each column the other kept column that it is most correlated with, or -1, and the correlation, or NaN.

    ``pairs`` is what ``find_substitutes`` returned. Two kept columns name each other only if they are substitutes.
    """
    # Each pair is listed a second time, the other way round.
    columns = np.append(pairs["columns"], pairs[_BETTER])
    others = np.append(pairs[_BETTER], pairs["columns"])
    strengths = np.tile(pairs["correlations"], 2)
    entries = np.flatnonzero(support[others] & (~support[columns] | (strengths >= SUBSTITUTE_CORRELATION)))

    strongest_first = entries[np.argsort(-strengths[entries], kind="stable")]
    _, first_of_column = np.unique(columns[strongest_first], return_index=True)
    chosen = strongest_first[first_of_column]

    closest = np.full(len(support), -1)
    correlations = np.full(len(support), np.nan)
    closest[columns[chosen]] = others[chosen]
    correlations[columns[chosen]] = np.minimum(strengths[chosen], 1)
    return closest, correlations
