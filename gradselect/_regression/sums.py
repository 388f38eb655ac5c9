"""The squared error's Hessian and gradient. They add up over batches, folds and processes, in memory that doesn't
grow with the rows, and once they are known no fit needs a row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from gradselect._dataset.source import spans
from gradselect._gates.batches import Batch
from gradselect._gates.full_pass import PartSums, PassTotals, add_up
from gradselect._gates.model import LOSS, BatchSums
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.terms import Terms
from gradselect._utils.linalg import lower_products, product
from gradselect._utils.processes import Processes
from gradselect._utils.torch_state import CPU
from gradselect._utils.workers import Workers, load_batches

_BATCH_VALUES, _MAX_BATCH_ROWS = 1 << 21, 8192
# This share of its diagonal is added to the Hessian, which float32 may have left a little indefinite.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Sums:
    """For terms F and targets T, with weights scaled so that an independent row counts as 1."""

    xtx: np.ndarray  # FᵀF
    xty: np.ndarray  # FᵀT
    yty: np.ndarray  # of each output
    n_rows: float

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.xtx + other.xtx, self.xty + other.xty, self.yty + other.yty, self.n_rows + other.n_rows)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.xtx - other.xtx, self.xty - other.xty, self.yty - other.yty, self.n_rows - other.n_rows)

    def state(self) -> dict[str, Any]:
        """Return the sums as plain data. The keys are part of the file format."""
        return {"hessian": self.xtx, "links": self.xty, "squares": self.yty, "n_rows": self.n_rows}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Sums":
        """Rebuild the sums from what ``state`` gave."""
        return cls(xtx=state["hessian"], xty=state["links"], yty=state["squares"], n_rows=state["n_rows"])

    def of_terms(self, terms: np.ndarray) -> "Sums":
        return replace(self, xtx=self.xtx.take(terms, axis=0).take(terms, axis=1), xty=self.xty[terms])

    def of_outputs(self, outputs: slice) -> "Sums":
        return replace(self, xty=self.xty[:, outputs], yty=self.yty[outputs])


@dataclass(frozen=True)
class Baseline:
    """A fit so far. Sums are taken of what it leaves, so that small effects keep their digits beside huge ones, and so
    that a wild target is capped by how far it lies from the fit, and not from the other rows."""

    terms: Terms = field(default_factory=Terms)
    coefficients: np.ndarray | None = None  # (terms, outputs)
    limits: np.ndarray | None = None  # for each output's residuals

    def residuals(self, values: torch.Tensor, targets: np.ndarray) -> torch.Tensor:
        """(outputs, rows), from values that begin with these terms'."""
        left = values.new_tensor(targets.T)
        if self.coefficients is not None:
            left.addmm_(values.new_tensor(self.coefficients.T), values[: len(self.terms)], alpha=-1)
        if self.limits is not None:
            limits = values.new_tensor(self.limits)[:, None]
            left.clamp_(-limits, limits)
        return left

    def residuals_of(self, encoded: EncodedData) -> torch.Tensor:
        parts = [encoded.take(span) for span in spans(max(len(encoded), 1), _batch_rows(self.terms))]
        return torch.cat([self.residuals(self.terms.read(part), part.unclipped_targets) for part in parts], dim=1)


@dataclass(frozen=True)
class TermBatches:
    """A map-style torch data set whose keys are positions in the table."""

    encoded: EncodedData
    terms: Terms
    both_targets: bool
    in_worker: bool = False

    def __getitem__(self, positions: np.ndarray) -> Batch:
        encoded = self.encoded.take(positions)
        values = self.terms.read(encoded).T
        targets = encoded.unclipped_targets
        targets = np.hstack([encoded.targets, targets]) if self.both_targets else targets
        inputs = np.arange(len(self.terms))
        return Batch(inputs, values.numpy() if self.in_worker else values, targets, encoded.weights, encoded.dependence)


@dataclass(frozen=True)
class SquaredError:
    """The loss of a regression whose terms begin with the baseline's."""

    terms: Terms
    baseline: Baseline
    both_targets: bool = False  # the capped outputs, and then the uncapped ones

    def sums(self, encoded: EncodedData, processes: Processes) -> Sums:
        return self.sums_of_parts(encoded, [np.arange(len(encoded))], processes)[0]

    def sums_of_parts(self, encoded: EncodedData, parts: Sequence[np.ndarray], processes: Processes) -> list[Sums]:
        return self.read(add_up(self.pieces(encoded, Workers(), parts), len(parts), processes)[0])

    def pieces(self, encoded: EncodedData, workers: Workers, parts: Sequence[np.ndarray]) -> Iterator[PartSums]:
        """Each batch's gradients, for each part of the rows."""
        size = _batch_rows(self.terms)
        keys = [
            (number, part[positions])
            for number, part in enumerate(parts)
            for positions in encoded.dependence.take(part).batches(size)
        ]
        source = replace(encoded, device=CPU, cache=None) if workers.count else encoded
        batches = TermBatches(source, self.terms, self.both_targets, bool(workers.count))
        with load_batches(batches, [positions for _, positions in keys], workers) as loader:
            for (number, positions), batch in zip(keys, loader, strict=True):
                yield number, self.gradients(batch, encoded.device), len(positions)

    def gradients(self, batch: Batch, device: torch.device) -> BatchSums:
        values = torch.as_tensor(batch.values, device=device).T
        left = self.baseline.residuals(values, batch.targets)
        (values, left), weights = batch.dependence.decorrelated(batch.weights, values, left)
        scale = weights.max(initial=0)
        shares = values.new_tensor(weights / (scale or 1.0))
        if weights.min(initial=scale) < scale:
            values, left = values.mul_(shares.sqrt()), left.mul_(shares.sqrt())
        squares = left.square()
        sums = {"hessian": lower_products(values), "gradient": (left @ values.T).T, "squares": squares.sum(dim=1)}
        sums |= {"scatter": squares @ shares * scale, LOSS: sums["squares"].sum()}
        return BatchSums({name: part.cpu().double().mul_(scale) for name, part in sums.items()}, weights.sum())

    def read(self, parts: Iterable[PassTotals]) -> list[Sums]:
        """From what the ``pieces`` of each part add up to. A part without rows is left out."""
        parts = [part for part in parts if part]
        scatter, squares = (np.sum([part[name] for part in parts], axis=0) for name in ("scatter", "squares"))
        # Uneven weights add no evidence. What one row's worth of them is follows from how the gradients scatter.
        unit = float(np.mean(scatter[squares > 0] / squares[squares > 0])) if np.any(scatter) else 1.0
        return [self._sums_of({name: value / unit for name, value in part.items()}) for part in parts]

    def _sums_of(self, totals: PassTotals) -> Sums:
        lower = torch.from_numpy(totals["hessian"]).tril_()
        hessian, links, squares = (lower + lower.T).numpy(), totals["gradient"], totals["squares"]
        hessian[np.diag_indices(len(hessian))] *= (1 + _ROUNDING) / 2
        if (known := self.baseline.coefficients) is not None:
            fitted = product(hessian[:, : len(known)], known)
            links, squares = links + fitted, squares + (known * (2 * links + fitted)[: len(known)]).sum(axis=0)
        return Sums(hessian, links, squares, float(totals["weight"]))


def _batch_rows(terms: Terms) -> int:
    return min(_BATCH_VALUES // len(terms), _MAX_BATCH_ROWS)
