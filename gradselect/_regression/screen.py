"""The screening on all rows, which admits columns that the gates' training missed.

Those are faint effects that take all rows to see, and any that a dominant column hid. Each input that the regression
lacks gets two score tests against the baseline's residuals: one of its line, and one of its whole spline. A score is
``Σ w r x`` for a function x of the input, which is the gradient of the squared error, so nothing is fitted.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._gates.model import LOSS, BatchSums
from gradselect._gates.run import CountedSums, PassTotals
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.splines import SplineBasis, clipped
from gradselect._regression.sums import Baseline
from gradselect._utils.significance import benjamini_hochberg

# A batch has this many rows. Its inputs are read in tiles, so that the hinges' values stay in the processor's cache.
_BATCH_ROWS = 2048
# A tile of inputs without hinges is this many times as wide, since its values are used only once.
_LINEAR_TILE_FACTOR = 8
# Gates are admitted at this false discovery rate. It is high, since the regression tests each of them again.
_FALSE_DISCOVERY_RATE = 0.3


@dataclass(frozen=True)
class Screen:
    """The score tests of some inputs. ``batch_sums`` reads the rows, and ``admitted`` decides from their totals."""

    inputs: np.ndarray  # ascending
    gates: np.ndarray  # the gate of each
    basis: SplineBasis  # of those inputs that can have a curved effect
    baseline: Baseline

    def batch_sums(self, chunks: Iterable[EncodedData]) -> Iterator[CountedSums]:
        """Yield the sums of each batch of the chunks, for a full pass."""
        for chunk in chunks:
            for rows in chunk.dependence.batches(_BATCH_ROWS):
                yield self._sums_of_batch(chunk.take(rows)), len(rows)

    def admitted(self, totals: PassTotals) -> np.ndarray:
        """Return the gates with a significant line or spline, best first."""
        # The scores of a standardised function have the covariance V = Σ w² r rᵀ over the outputs. The sum of their
        # squares is about a χ² with (tr V)² / tr V² degrees of freedom, by Satterthwaite's approximation.
        covariance = totals["scatter"][:-1, :-1]
        variance = max(covariance.trace(), 1e-300)
        output_dof = 1 / max(np.square(covariance / variance).sum(), 1 / len(covariance))

        # Centring the functions gives the scores Σ w r x − (Σ w x)(Σ w r) / Σ w.
        mean_residuals = totals["mean"][:-1, None] / totals["mean"][-1]
        scores = totals["links"][:, :-1] - totals["links"][:, -1:] * mean_residuals  # (functions, outputs, inputs)
        z_scores = _chi_squared_to_z(np.square(scores[0]).sum(axis=0) / variance, 1, output_dof)

        # A spline's functions are made uncorrelated, so that their squared scores add up.
        curved = np.searchsorted(self.inputs, self.basis.inputs)
        whitened = np.einsum("ikm,moi->iko", self.basis.whitening, scores[:, :, curved])
        n_functions = self.basis.whitening.any(axis=2).sum(axis=1)
        spline_z_scores = _chi_squared_to_z(np.square(whitened).sum(axis=(1, 2)) / variance, n_functions, output_dof)
        z_scores[curved] = np.maximum(z_scores[curved], spline_z_scores)

        # An input had the better of two tests, so the rate is halved. A gate takes the place of its best input.
        gates = self.gates[benjamini_hochberg(z_scores, _FALSE_DISCOVERY_RATE / 2)]
        _, first_positions = np.unique(gates, return_index=True)
        return gates[np.sort(first_positions)]

    def _sums_of_batch(self, batch: EncodedData) -> BatchSums:
        """Return one batch's weighted sums. Checkpoints store them by these names."""
        residuals, weights = batch.dependence.gradient_residuals(batch.weights, self.baseline.residuals_of(batch))
        # A last output of ones gives the functions' exact means. A sample's would be off by more than a faint effect.
        residuals = torch.nn.functional.pad(residuals, (0, 0, 0, 1), value=1)
        weighted = residuals * residuals.new_tensor(weights)
        sums = {
            "links": self._scores(batch, weighted),  # Σ w r x
            "mean": weighted.sum(dim=1),  # Σ w r
            "scatter": (residuals * residuals.new_tensor(batch.weights)) @ weighted.T,  # Σ w² r rᵀ
            LOSS: (weighted * residuals)[:-1].sum(),
        }
        return BatchSums({name: total.cpu().double() for name, total in sums.items()}, weights.sum())

    def _scores(self, batch: EncodedData, weighted: torch.Tensor) -> torch.Tensor:
        """Return the products (functions, outputs, inputs) of weighted residuals with each line, then each hinge."""
        scores = weighted.new_zeros(len(self.basis.lows), len(weighted), len(self.inputs))
        if not len(batch):
            return scores
        for inputs, basis in self._tiles:
            values = batch.read_inputs(inputs)
            positions = torch.from_numpy(np.searchsorted(self.inputs, inputs))
            scores[0][:, positions] = weighted @ values
            if basis is not None:
                buffer = torch.empty_like(values)
                hinges = zip(values.new_tensor(basis.lows[1:]), values.new_tensor(basis.highs[1:]), strict=True)
                by_hinge = [weighted @ clipped(values, lows, highs, buffer) for lows, highs in hinges]
                scores[1:, :, positions] = torch.stack(by_hinge)
        return scores

    @cached_property
    def _tiles(self) -> list[tuple[np.ndarray, SplineBasis | None]]:
        """The inputs in groups that are read at once, each with its spline basis, or None if it has only lines."""
        width = BLOCK_VALUES // _BATCH_ROWS
        tiles: list[tuple[np.ndarray, SplineBasis | None]] = []
        for span in spans(len(self.basis.inputs), width):
            inputs = self.basis.inputs[span]
            tiles.append((inputs, self.basis.of_inputs(inputs)))
        linear = np.setdiff1d(self.inputs, self.basis.inputs)
        for span in spans(len(linear), _LINEAR_TILE_FACTOR * width):
            tiles.append((linear[span], None))
        return tiles


def _chi_squared_to_z(statistics: np.ndarray, n_functions: np.ndarray | int, output_dof: float) -> np.ndarray:
    """Return z-scores for statistics that have the mean ``n_functions``, and are χ² up to their scale.

    By Wilson and Hilferty (1931), the cube root of a χ² over its mean is about normal, with the variance
    ``v = 2 / (9 · dof)`` and the mean ``1 − v``. Unlike p-values, these z-scores keep their order however large.
    """
    variance = 2 / (9 * n_functions * output_dof)
    return (np.cbrt(statistics / n_functions) - 1 + variance) / np.sqrt(variance)
