"""The sufficient statistics of a least-squares regression, and how they are added up over the rows.

``Sums`` holds ``XᵀX``, ``Xᵀy`` and ``yᵀy``. They add up over batches, folds and processes, in memory that doesn't grow
with the rows, and once they are known no fit needs to read a row. ``SquaredError`` computes them batch by batch. It
works on the residuals of a ``Baseline`` fit, for precision, and adds that fit back at the end.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from gradselect._dataset.source import spans
from gradselect._gates.batches import Batch
from gradselect._gates.model import LOSS, BatchSums
from gradselect._gates.run import PartSums, PassTotals, add_up
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.terms import Terms
from gradselect._utils.linalg import lower_products, product
from gradselect._utils.processes import Processes
from gradselect._utils.torch_state import CPU
from gradselect._utils.workers import Workers, load_batches

# A batch holds at most this many values of terms, which take 8 MiB in float32.
_MAX_BATCH_VALUES = 1 << 21
# A batch of few terms still has at most this many rows, since it is added up in float32.
_MAX_BATCH_ROWS = 8192
# The diagonal of XᵀX is raised by this share, since rounding in float32 may have left it a little indefinite.
_DIAGONAL_JITTER = 1e-6


@dataclass(frozen=True)
class Sums:
    """The weighted cross-products of the terms X and the targets y.

    The weights are scaled so that one independent row counts as 1.
    """

    xtx: np.ndarray  # (terms, terms)
    xty: np.ndarray  # (terms, outputs)
    yty: np.ndarray  # (outputs,): each output's sum of squares
    n_rows: float  # the effective number of rows, which is the sum of those weights

    def __add__(self, other: "Sums") -> "Sums":
        """Return the sums over both sets of rows."""
        return Sums(self.xtx + other.xtx, self.xty + other.xty, self.yty + other.yty, self.n_rows + other.n_rows)

    def __sub__(self, other: "Sums") -> "Sums":
        """Return the sums without the other's rows, which must be among these."""
        return Sums(self.xtx - other.xtx, self.xty - other.xty, self.yty - other.yty, self.n_rows - other.n_rows)

    def of_terms(self, terms: np.ndarray) -> "Sums":
        """Return the sums of the terms at these positions, in that order."""
        return replace(self, xtx=self.xtx.take(terms, axis=0).take(terms, axis=1), xty=self.xty[terms])

    def of_outputs(self, outputs: slice) -> "Sums":
        """Return the sums of some of the outputs."""
        return replace(self, xty=self.xty[:, outputs], yty=self.yty[outputs])

    def state(self) -> dict[str, Any]:
        """Return the sums as plain data. The keys are part of the file format."""
        return {"hessian": self.xtx, "links": self.xty, "squares": self.yty, "n_rows": self.n_rows}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Sums":
        """Rebuild the sums from what ``state`` gave."""
        return cls(xtx=state["hessian"], xty=state["links"], yty=state["squares"], n_rows=state["n_rows"])


@dataclass(frozen=True)
class Baseline:
    """An earlier fit, on whose residuals later steps work. Without coefficients, it predicts zero.

    Working on residuals has two benefits. Small effects keep their digits beside huge ones. And an outlying target is
    clipped by its distance from the fit, and not from the other rows, so a large value that the fit explains survives.
    """

    terms: Terms = field(default_factory=Terms)
    coefficients: np.ndarray | None = None  # (terms, outputs)
    limits: np.ndarray | None = None  # (outputs,): residuals are clipped to plus or minus this

    def residuals(self, values: torch.Tensor, targets: np.ndarray) -> torch.Tensor:
        """Return the clipped residuals (outputs, rows) of ``targets`` (rows, outputs).

        ``values`` (terms, rows) must begin with the baseline's terms. Any further terms are ignored.
        """
        residuals = values.new_tensor(targets.T)
        if self.coefficients is not None:
            residuals.addmm_(values.new_tensor(self.coefficients.T), values[: len(self.terms)], alpha=-1)
        if self.limits is not None:
            limits = values.new_tensor(self.limits)[:, None]
            residuals.clamp_(-limits, limits)
        return residuals

    def residuals_of(self, encoded: EncodedData) -> torch.Tensor:
        """Return the clipped residuals (outputs, rows) of all these rows."""
        residuals = []
        for span in spans(max(len(encoded), 1), _batch_rows(self.terms)):  # without rows, one empty batch
            batch = encoded.take(span)
            residuals.append(self.residuals(self.terms.read(batch), batch.unclipped_targets))
        return torch.cat(residuals, dim=1)


@dataclass(frozen=True)
class SquaredError:
    """Computes the ``Sums`` of a regression, which are the Hessian and the gradient of its squared error.

    ``sums`` and ``sums_of_parts`` do all the work at once. A pass that shows progress and can be resumed instead hands
    ``batch_sums`` to the trainer, and what that adds up to ``from_totals``.
    """

    terms: Terms  # they must begin with the baseline's
    baseline: Baseline
    both_targets: bool = False  # whether the outputs come twice: first clipped, and then as they are

    def sums(self, encoded: EncodedData, processes: Processes) -> Sums:
        """Return the sums over all rows of all processes."""
        return self.sums_of_parts(encoded, [np.arange(len(encoded))], processes)[0]

    def sums_of_parts(self, encoded: EncodedData, parts: Sequence[np.ndarray], processes: Processes) -> list[Sums]:
        """Return the sums of each part, which is an array of row positions, over all processes."""
        totals, _ = add_up(self.batch_sums(encoded, Workers(), parts), len(parts), processes)
        return self.from_totals(totals)

    def batch_sums(self, encoded: EncodedData, workers: Workers, parts: Sequence[np.ndarray]) -> Iterator[PartSums]:
        """Yield, for each batch of each part: the part's number, the batch's sums, and its number of rows."""
        part_numbers = []
        batch_rows = []
        for number, part in enumerate(parts):
            for positions in encoded.dependence.take(part).batches(_batch_rows(self.terms)):
                part_numbers.append(number)
                batch_rows.append(part[positions])

        source = replace(encoded, device=CPU, cache=None) if workers.count else encoded
        batches = _TermBatches(source, self.terms, self.both_targets, in_worker=bool(workers.count))
        with load_batches(batches, batch_rows, workers) as loader:
            for number, rows, batch in zip(part_numbers, batch_rows, loader, strict=True):
                yield number, self._sums_of_batch(batch, encoded.device), len(rows)

    def from_totals(self, parts: Iterable[PassTotals]) -> list[Sums]:
        """Return the sums of each part, from the totals of its ``batch_sums``. A part without rows is left out."""
        parts = [part for part in parts if part]
        scatter = np.sum([part["scatter"] for part in parts], axis=0)
        squares = np.sum([part["squares"] for part in parts], axis=0)

        # Weights say which rows matter, but add no evidence. With weights w and residuals r, a score Σ w r x has the
        # variance Σ w² r² x², whereas least squares assumes Σ w r² x². The two agree, on average, once the weights are
        # divided by Σ w² r² / Σ w r². That is the weight of one independent row.
        row_weight = 1.0
        if np.any(scatter):
            varies = squares > 0
            row_weight = float(np.mean(scatter[varies] / squares[varies]))

        sums = []
        for part in parts:
            rescaled = {name: total / row_weight for name, total in part.items()}
            sums.append(self._with_baseline_added(rescaled))
        return sums

    def _sums_of_batch(self, batch: Batch, device: torch.device) -> BatchSums:
        """Return one batch's weighted sums, of the baseline's residuals r. Checkpoints store them by these names."""
        values = torch.as_tensor(batch.values, device=device).T
        residuals = self.baseline.residuals(values, batch.targets)
        (values, residuals), weights = batch.dependence.decorrelated(batch.weights, values, residuals)

        # In float32 the weights are taken relative to the largest, which is multiplied back in float64.
        max_weight = weights.max(initial=0)
        relative_weights = values.new_tensor(weights / (max_weight or 1.0))
        if weights.min(initial=max_weight) < max_weight:
            values.mul_(relative_weights.sqrt())
            residuals.mul_(relative_weights.sqrt())

        squares = residuals.square()
        sums = {
            "hessian": lower_products(values),  # Σ w x xᵀ, on and below the diagonal
            "gradient": (residuals @ values.T).T,  # Σ w x r
            "squares": squares.sum(dim=1),  # Σ w r²
            "scatter": squares @ relative_weights * max_weight,  # Σ w² r²
        }
        sums[LOSS] = sums["squares"].sum()
        return BatchSums({name: total.cpu().double().mul_(max_weight) for name, total in sums.items()}, weights.sum())

    def _with_baseline_added(self, totals: PassTotals) -> Sums:
        """Turn the totals of the baseline's residuals into the sums of the target itself."""
        lower = torch.from_numpy(totals["hessian"]).tril_()
        xtx = (lower + lower.T).numpy()
        xtx[np.diag_indices(len(xtx))] *= (1 + _DIAGONAL_JITTER) / 2  # the line above counted it twice

        xtr = totals["gradient"]
        rtr = totals["squares"]
        n_rows = float(totals["weight"])
        coefficients = self.baseline.coefficients
        if coefficients is None:
            return Sums(xtx, xtr, rtr, n_rows)

        # With y = r + Xb:  Xᵀy = Xᵀr + XᵀXb,  and  yᵀy = rᵀr + bᵀ(2 Xᵀr + XᵀXb).
        n_baseline_terms = len(coefficients)
        xtxb = product(xtx[:, :n_baseline_terms], coefficients)
        yty = rtr + (coefficients * (2 * xtr + xtxb)[:n_baseline_terms]).sum(axis=0)
        return Sums(xtx, xtr + xtxb, yty, n_rows)


@dataclass(frozen=True)
class _TermBatches:
    """A map-style torch data set, whose keys are arrays of row positions and whose batches hold the terms' values."""

    encoded: EncodedData
    terms: Terms
    both_targets: bool
    in_worker: bool  # a worker process sends arrays, and not tensors

    def __getitem__(self, rows: np.ndarray) -> Batch:
        encoded = self.encoded.take(rows)
        values = self.terms.read(encoded).T
        targets = encoded.unclipped_targets
        if self.both_targets:
            targets = np.hstack([encoded.targets, targets])
        terms = np.arange(len(self.terms))
        return Batch(terms, values.numpy() if self.in_worker else values, targets, encoded.weights, encoded.dependence)


def _batch_rows(terms: Terms) -> int:
    """Return the number of rows in a batch of these terms."""
    return min(_MAX_BATCH_VALUES // len(terms), _MAX_BATCH_ROWS)
