"""A few curves of each input, so that a linear model sees bends and waves as well as slopes."""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._batching.batches import in_order
from gradselect._encoding.encoded import EncodedTable

N_TERMS = 4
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
    rare: np.ndarray  # a mask of the inputs that get their slope alone

    @classmethod
    def straight(cls, n_inputs: int) -> "Curves":
        """Slopes alone, which takes no look at the rows."""
        return cls(np.zeros((n_inputs, 1)), np.ones((n_inputs, 1, 1)), np.zeros(n_inputs, dtype=bool))

    @classmethod
    def of(cls, sums: np.ndarray, rare: np.ndarray) -> "Curves":
        """From all processes' ``curve_sums``."""
        moments = (sums[:-1] / sums[-1]).transpose(2, 0, 1)
        mean, lower = moments[:, -1], moments[:, :-1]
        covariance = lower + np.tril(lower, -1).transpose(0, 2, 1) - mean[:, :, None] * mean[:, None]

        whiten = np.zeros_like(covariance)
        for term in range(N_TERMS):  # Gram-Schmidt, for all inputs at once
            overlaps = np.einsum("ikm,im->ik", whiten, covariance[:, term])
            direction = np.eye(N_TERMS)[term] - np.einsum("ik,ikm->im", overlaps, whiten)
            variance = covariance[:, term, term] - (overlaps**2).sum(axis=1)
            whiten[:, term] = direction * ((variance > _LEAST_VARIANCE) / np.sqrt(variance.clip(1e-12)))[:, None]
        mean[rare], whiten[rare] = 0, np.diag(np.arange(N_TERMS) == 0)
        return cls(mean, whiten, rare)


def curve_sums(rows: EncodedTable, inputs: np.ndarray, n_processes: int) -> np.ndarray:
    """(terms + 2, terms, inputs), on a sample: the terms' products with each other, their sums, and the weight."""
    sample = rows.thinned(max(_SAMPLE_VALUES // max(len(inputs), 1), _SAMPLE_ROWS) // n_processes)
    sums = torch.zeros(N_TERMS + 2, N_TERMS, len(inputs), dtype=torch.float32, device=rows.device)
    for batch in in_order(sample, inputs):
        terms, weights = terms_of(batch.values), sums.new_tensor(batch.weights)
        sums[-2] += weights @ terms
        sums[-1] += weights.sum()
        for first in range(N_TERMS):
            sums[first, : first + 1] += weights @ (terms[: first + 1] * terms[first])
    return sums.cpu().double().numpy()
