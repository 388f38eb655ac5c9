"""Which of the best columns each other column most resembles, noted at fit time for any later count."""

import numpy as np

from gradselect._encoding.encoded import EncodedTable
from gradselect._input.source import BLOCK_VALUES, spans
from gradselect._utils.linalg import product
from gradselect._utils.peers import Peers

_ROWS = 500
# The best columns that others are compared with: the kept ones, but at least and at most this many.
_LEAST_REFERENCES, _MOST_REFERENCES = 50, 500
# So many of the best columns are compared with them, and so many exact copies.
_MOST_COMPARED = 10_000
# Two columns are said to be alike from this correlation on.
ALIKE = 0.5


def resemblances(rows: EncodedTable, ranks: np.ndarray, n_kept: int, peers: Peers) -> dict[str, np.ndarray]:
    """Triples of a column, a better one, and their absolute correlation. Going down the ranking, a triple is noted only
    if it beats the column's earlier ones; so its closest among the best ``k`` is its last triple within ``k``."""
    expansion, schema, sample = rows.schema.expansion, rows.schema, rows.thinned(_ROWS // peers.size)
    owners = expansion.columns
    # A column speaks through its value, or through its category's common levels; never through a missing flag.
    common = np.isin(owners, list(expansion.levels)) & ~schema.is_rare
    speaks = (schema.variance > 0) & (common | (np.diff(owners, prepend=-1) > 0))
    best = np.argsort(ranks, kind="stable")
    references = np.flatnonzero(speaks & np.isin(owners, best[: np.clip(n_kept, _LEAST_REFERENCES, _MOST_REFERENCES)]))
    chosen = speaks & np.isin(owners, best[:_MOST_COMPARED])
    chosen[np.flatnonzero(speaks & np.isin(schema.copy_of, schema.copy_of[references]))[:_MOST_COMPARED]] = True
    compared = np.flatnonzero(chosen)
    n_rows = int(peers.sum(len(sample)))

    def standardised(inputs: np.ndarray) -> np.ndarray:
        values = sample.read(inputs).cpu().numpy()
        values = values - peers.sum(values.sum(axis=0)) / n_rows
        values /= np.sqrt(peers.sum(np.einsum("ij,ij->j", values, values))) + 1e-3
        return values

    by_rank = np.argsort(ranks[owners[references]], kind="stable")
    known, known_columns = standardised(references).T[by_rank], owners[references][by_rank]
    found = [(np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.float32))]
    for span in spans(len(compared) * bool(len(references)), 4 * BLOCK_VALUES // _ROWS):
        inputs = compared[span]
        closeness = np.abs(peers.sum(product(known, standardised(inputs))))
        closeness *= ranks[known_columns, None] < ranks[owners[inputs]]
        twins, columns = np.nonzero(np.diff(np.maximum.accumulate(closeness), axis=0, prepend=np.float32(0)))
        found.append((owners[inputs][columns], known_columns[twins], closeness[twins, columns]))
    return dict(zip(("columns", "twins", "correlations"), map(np.concatenate, zip(*found, strict=True)), strict=True))


def closest_kept(triples: dict[str, np.ndarray], support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the other kept one that it most resembles, or -1, and their correlation, or NaN."""
    twins, correlations = np.full(len(support), -1), np.full(len(support), np.nan)
    worse, better, closeness = (triples[name] for name in ("columns", "twins", "correlations"))
    both = support[worse] & support[better] & (closeness >= ALIKE)
    usable = both | (support[better] & ~support[worse])
    columns, others = np.append(worse[usable], better[both]), np.append(better[usable], worse[both])
    closeness = np.append(closeness[usable], closeness[both])
    strongest_first = np.argsort(-closeness, kind="stable")
    found, first = np.unique(columns[strongest_first], return_index=True)
    twins[found], correlations[found] = others[strongest_first[first]], np.minimum(closeness[strongest_first[first]], 1)
    return twins, correlations
