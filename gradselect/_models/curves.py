"""A few curves of each input, so that a linear model sees bends and waves as well as slopes."""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._batching.batches import in_order
from gradselect._encoding.schema import Schema
from gradselect._table.table import Table

N_TERMS = 4
# An input whose evidence rests on fewer than one row in this many gets its slope alone.
_RARE = 30.0
_SAMPLE_VALUES, _SAMPLE_ROWS = 1 << 21, 2000
# A curve that adds less variance than this to the simpler ones, as on a yes/no input, is left out.
_LEAST_VARIANCE = 1e-4


def terms_of(z: torch.Tensor, n_terms: int = N_TERMS) -> torch.Tensor:
    """(terms, rows, inputs): ``z`` itself, then the square, cube and fourth power of ``z / 2`` capped at ±1."""
    if n_terms == 1:
        return z[None]
    terms = z.new_empty(N_TERMS, *z.shape)
    terms[0] = z
    torch.mul(z, 0.5, out=terms[2]).clamp_(-1, 1)
    torch.mul(terms[2], terms[2], out=terms[1])
    terms[2] *= terms[1]
    torch.mul(terms[1], terms[1], out=terms[3])
    return terms


@dataclass(frozen=True)
class Curves:
    """``whiten @ (terms − mean)`` gives each input's uncorrelated curves of unit variance."""

    mean: np.ndarray  # (inputs, terms)
    whiten: np.ndarray  # (inputs, terms, terms)
    rare: np.ndarray  # mask

    @classmethod
    def straight(cls, n_inputs: int) -> "Curves":
        """Slopes alone, which takes no look at the rows."""
        return cls(np.zeros((n_inputs, 1)), np.ones((n_inputs, 1, 1)), np.zeros(n_inputs, dtype=bool))

    @classmethod
    def fit(cls, table: Table, schema: Schema, inputs: np.ndarray) -> "Curves":
        sample = table.thinned(max(_SAMPLE_VALUES // max(len(inputs), 1), _SAMPLE_ROWS) // table.peers.size)
        sums = np.zeros((N_TERMS + 1, N_TERMS, len(inputs)))
        for batch in in_order(sample, schema, inputs):
            terms, weights = terms_of(torch.from_numpy(batch.values)), torch.from_numpy(batch.weights)
            sums[-1] += (weights @ terms).numpy()
            for first in range(N_TERMS):
                sums[first, : first + 1] += (weights @ (terms[: first + 1] * terms[first])).numpy()
        moments = (table.peers.sum(sums) / table.peers.sum(sample.weights.sum())).transpose(2, 0, 1)
        mean, lower = moments[:, -1], moments[:, :-1]
        covariance = lower + np.tril(lower, -1).transpose(0, 2, 1) - mean[:, :, None] * mean[:, None]

        whiten = np.zeros_like(covariance)
        for term in range(N_TERMS):  # Gram-Schmidt, for all inputs at once
            overlaps = np.einsum("ikm,im->ik", whiten, covariance[:, term])
            direction = np.eye(N_TERMS)[term] - np.einsum("ik,ikm->im", overlaps, whiten)
            variance = covariance[:, term, term] - (overlaps**2).sum(axis=1)
            whiten[:, term] = direction * ((variance > _LEAST_VARIANCE) / np.sqrt(variance.clip(1e-12)))[:, None]
        rare = schema.kurtosis[inputs] > _RARE
        mean[rare], whiten[rare] = 0, np.diag(np.arange(N_TERMS) == 0)
        return cls(mean, whiten, rare)
