"""The sufficient statistics of a least-squares regression, and how they are added up over the rows.

``Sums`` holds ``XᵀX``, ``Xᵀy`` and ``yᵀy``. They add up over batches and processes, in memory that doesn't grow
with the rows, and once they are known no fit needs to read a row. ``SquaredError`` computes them batch by batch. It
works on the residuals of a ``Baseline`` fit, for precision, and adds that fit back at the end.

The sums that choose the columns see the target as is best for that job: outliers are clipped, rare classes weigh more,
and a subject's rows are decorrelated. The *own sums* are those of the target as the user has it. They say how much of
its variance the chosen columns explain.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from gradselect._dataset.dependence import Dependence
from gradselect._dataset.source import spans
from gradselect._gates.model import LOSS, BatchSums
from gradselect._gates.run import CountedSums, PassTotals, add_up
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
# The own sums have the same names as the others, after this prefix. One that would be equal is left out.
_OWN = "own "


@dataclass(frozen=True)
class Sums:
    """The weighted cross-products of the terms X and the targets y.

    The weights are scaled so that one independent row counts as 1.
    """

    xtx: np.ndarray  # (terms, terms)
    xty: np.ndarray  # (terms, outputs)
    yty: np.ndarray  # (outputs,): each output's sum of squares
    n_rows: float  # the effective number of rows, which is the sum of those weights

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
        """Return the residuals (outputs, rows) of ``targets`` (rows, outputs), without clipping them.

        ``values`` (terms, rows) must begin with the baseline's terms. Any further terms are ignored.
        """
        residuals = values.new_tensor(targets.T)
        if self.coefficients is not None:
            residuals.addmm_(values.new_tensor(self.coefficients.T), values[: len(self.terms)], alpha=-1)
        return residuals

    def clipped(self, residuals: torch.Tensor) -> torch.Tensor:
        """Return residuals (outputs, rows) within the limits."""
        if self.limits is None:
            return residuals
        limits = residuals.new_tensor(self.limits)[:, None]
        return residuals.clamp(-limits, limits)

    def residuals_of(self, encoded: EncodedData) -> torch.Tensor:
        """Return the clipped residuals (outputs, rows) of all these rows."""
        residuals = []
        for span in spans(max(len(encoded), 1), _batch_rows(self.terms)):  # without rows, one empty batch
            batch = encoded.take(span)
            residuals.append(self.residuals(self.terms.read(batch), batch.unclipped_targets))
        return self.clipped(torch.cat(residuals, dim=1))


@dataclass(frozen=True)
class SquaredError:
    """Computes the ``Sums`` of a regression, which are the Hessian and the gradient of its squared error.

    ``sums`` does all the work at once. A pass that shows progress and can be resumed instead hands ``batch_sums`` to
    the trainer, and what that adds up to ``sums_of`` and ``own_sums_of``.
    """

    terms: Terms  # they must begin with the baseline's
    baseline: Baseline
    both_targets: bool = False  # whether the outputs come twice: first clipped, and then as they are
    with_own_sums: bool = False

    def sums(self, encoded: EncodedData, processes: Processes) -> Sums:
        """Return the sums over all rows of all processes."""
        return self.sums_of(self.totals(encoded, processes))

    def totals(self, encoded: EncodedData, processes: Processes) -> PassTotals:
        """Return the total of the ``batch_sums`` of all processes."""
        totals, _ = add_up(self.batch_sums(encoded, Workers()), processes)
        return totals

    def batch_sums(self, encoded: EncodedData, workers: Workers) -> Iterator[CountedSums]:
        """Yield each batch's sums, and its number of rows."""
        batch_rows = encoded.dependence.batches(_batch_rows(self.terms))
        source = replace(encoded, device=CPU, cache=None) if workers.count else encoded
        batches = _TermBatches(source, self.terms, self.both_targets, in_worker=bool(workers.count))
        with load_batches(batches, batch_rows, workers) as loader:
            for batch in loader:
                yield self._sums_of_batch(batch, encoded.device), len(batch.weights)

    def sums_of(self, totals: PassTotals) -> Sums:
        """Return the sums, from the total of all ``batch_sums``."""
        # Weights say which rows matter, but add no evidence. With weights w and residuals r, a score Σ w r x has the
        # variance Σ w² r² x², whereas least squares assumes Σ w r² x². The two agree, on average, once the weights are
        # divided by Σ w² r² / Σ w r². That is the weight of one independent row.
        row_weight = 1.0
        if np.any(totals["scatter"]):
            varies = totals["squares"] > 0
            row_weight = float(np.mean(totals["scatter"][varies] / totals["squares"][varies]))
        return self._with_baseline_added({name: total / row_weight for name, total in totals.items()})

    def own_sums_of(self, totals: PassTotals) -> Sums:
        """Return the own sums, from the total of all ``batch_sums``."""
        own_totals = {name.removeprefix(_OWN): total for name, total in totals.items() if name.startswith(_OWN)}
        return self.sums_of(totals | own_totals)

    def _sums_of_batch(self, batch: "_TermBatch", device: torch.device) -> BatchSums:
        """Return one batch's weighted sums, of the baseline's residuals."""
        dependence = batch.dependence
        values = torch.as_tensor(batch.values, device=device)
        residuals = self.baseline.residuals(values, batch.targets)
        clipped = self.baseline.clipped(residuals)
        (fitted_values, clipped), weights = dependence.decorrelated(batch.weights, values, clipped)
        sums = _residual_sums(fitted_values, clipped, weights)
        sums["hessian"] = _cross_products(fitted_values, weights)
        sums[LOSS] = sums["squares"].sum()
        if not self.with_own_sums:
            return BatchSums(sums, weights.sum())

        own = _residual_sums(values, residuals, batch.own_weights)
        own["weight"] = torch.tensor(batch.own_weights.sum(dtype=np.float64))
        if dependence.intraclass_correlation:
            own["hessian"] = _cross_products(values, batch.own_weights)
        elif batch.is_oversampled:  # only the few rows of rare outcomes differ
            extra_weights = batch.weights - batch.own_weights
            rare = np.flatnonzero(extra_weights)
            own["hessian"] = sums["hessian"] - _cross_products(values[:, rare], extra_weights[rare])
        return BatchSums(sums | {_OWN + name: total for name, total in own.items()}, weights.sum())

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


def _residual_sums(values: torch.Tensor, residuals: torch.Tensor, weights: np.ndarray) -> dict[str, torch.Tensor]:
    """Return the weighted sums of residuals (outputs, rows), by the names under which checkpoints store them."""
    # In float32 the weights are taken relative to the largest, which is multiplied back in float64.
    max_weight = weights.max(initial=0)
    relative_weights = values.new_tensor(weights / (max_weight or 1.0))
    weighted = residuals * relative_weights
    squares = weighted * residuals
    sums = {
        "gradient": (weighted @ values.T).T,  # Σ w x r
        "squares": squares.sum(dim=1),  # Σ w r²
        "scatter": squares @ relative_weights * max_weight,  # Σ w² r²
    }
    return {name: total.cpu().double().mul_(max_weight) for name, total in sums.items()}


def _cross_products(values: torch.Tensor, weights: np.ndarray) -> torch.Tensor:
    """Return ``Σ w x xᵀ`` in float64, on and below the diagonal, for values (terms, rows)."""
    max_weight = weights.max(initial=0)
    if weights.min(initial=max_weight) < max_weight:
        values = values * values.new_tensor(np.sqrt(weights / max_weight))
    return lower_products(values).cpu().double().mul_(max_weight)


@dataclass(frozen=True)
class _TermBatch:
    """Some rows, with the values of all terms."""

    values: Any  # (terms, rows): a tensor on the device, or an array if a worker made it
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray
    own_weights: np.ndarray
    is_oversampled: bool  # whether those two may differ
    dependence: Dependence


@dataclass(frozen=True)
class _TermBatches:
    """A map-style torch data set, whose keys are arrays of row positions and whose batches hold the terms' values."""

    encoded: EncodedData
    terms: Terms
    both_targets: bool
    in_worker: bool  # a worker process sends arrays, and not tensors

    def __getitem__(self, rows: np.ndarray) -> _TermBatch:
        encoded = self.encoded.take(rows)
        values = self.terms.read(encoded)
        targets = encoded.unclipped_targets
        if self.both_targets:
            targets = np.hstack([encoded.targets, targets])
        return _TermBatch(
            values=values.numpy() if self.in_worker else values,
            targets=targets,
            weights=encoded.weights,
            own_weights=encoded.own_weights,
            is_oversampled=encoded.is_oversampled,
            dependence=encoded.dependence,
        )


def _batch_rows(terms: Terms) -> int:
    """Return the number of rows in a batch of these terms."""
    return min(_MAX_BATCH_VALUES // len(terms), _MAX_BATCH_ROWS)
