"""Cleaned targets. On few noisy rows the gates would pick columns that fit the noise, so they are trained to reproduce
the fit of a reference model that may use all inputs (Paul, Bair, Hastie and Tibshirani's preconditioning)."""

from collections.abc import Sequence

import numpy as np
import torch

from gradselect._batching.batches import as_evidence
from gradselect._encoding.encoded import EncodedTable
from gradselect._models.kernel import kernel_of
from gradselect._ranking.signals import Signals, Term, beyond_chance

# With more rows than this, the gates find the signal themselves.
MOST_ROWS = 640
# The reference weighs an input by its evidence to this power. It grows only in proportion beyond the second number,
# or a strong input would silence one that is weaker but just as sure.
_POWER, _SURE = 3, 30.0
_SHARPNESS, _MOST_INPUTS = 0.25, 2000
_NOISES = np.geomspace(0.3, 30, 12)


def cleaned_targets(rows: EncodedTable, inputs: np.ndarray, signals: Signals) -> np.ndarray:
    """If an input proves to have a slope in what the reference leaves, that is evidence too, and it is fitted again."""
    if not len(rows):
        return rows.targets
    Z, evidence = rows.read(inputs), signals.evidence[inputs]
    fitted = _fit(rows, Z, evidence, signals.terms)
    left = Z.new_tensor((rows.targets - fitted) * rows.table.weights[:, None])
    slopes = (left.T @ Z).square().sum(dim=0) / (left.square().sum(dim=1) @ Z.square() + 1e-30)
    found = slopes.cpu().numpy() * (beyond_chance(slopes.cpu().numpy(), len(inputs)) > 0)
    return _fit(rows, Z, evidence + found, signals.terms) if found.any() else fitted


def _fit(rows: EncodedTable, Z: torch.Tensor, evidence: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    """A Gaussian process on the inputs and the terms, with the noise that has the best marginal likelihood."""
    best = np.sort(np.argsort(-evidence, kind="stable")[:_MOST_INPUTS])
    evidence = np.append(evidence[best], [term.evidence for term in terms])
    gates = (1 + evidence) ** _POWER / (1 + evidence / _SURE) ** (_POWER - 1)
    Z = torch.column_stack([Z[:, best], *(term.read(rows) for term in terms)])
    Z *= Z.new_tensor(np.sqrt(gates / gates.sum()))

    roots, gram = Z.new_tensor(np.sqrt(as_evidence(rows.table.weights)).clip(1e-3))[:, None], Z @ Z.T
    sizes, axes = torch.linalg.eigh(kernel_of(gram, gram.diagonal(), _SHARPNESS).mul_(roots).mul_(roots.T).cpu())
    roots = roots.cpu()
    parts = axes.T @ (torch.from_numpy(rows.targets) * roots)
    variances = sizes.clamp_(min=0) + sizes.new_tensor(_NOISES)[:, None]
    losses = len(Z) * (parts.square().sum(dim=1) / variances).sum(dim=1).log() + variances.log().sum(dim=1)
    return (axes @ (parts * (sizes / variances[losses.argmin()])[:, None]) / roots).numpy()
