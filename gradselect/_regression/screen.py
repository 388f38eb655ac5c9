"""The gradient of the loss in the curves of the columns that a baseline lacks. It admits those that the kernel
missed: faint effects that take all rows to see, and any that a dominant column hid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._gates.full_pass import PartSums, PassTotals
from gradselect._gates.model import LOSS, BatchSums
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.splines import SplineBasis, clipped
from gradselect._regression.residual import benjamini_hochberg
from gradselect._regression.sums import Baseline

_BATCH_ROWS = 2048
# Gates are admitted at this false discovery rate. It is high, since the regression tries each of them again.
_RATE = 0.3


@dataclass(frozen=True)
class Screen:
    inputs: np.ndarray  # ascending
    gates: np.ndarray  # for each of them
    curves: SplineBasis  # of those that can bend
    baseline: Baseline

    @cached_property
    def _tiles(self) -> list[tuple[np.ndarray, SplineBasis | None]]:
        """Few enough inputs at a time that their ramps stay in the processor's cache."""
        width, straight = BLOCK_VALUES // _BATCH_ROWS, np.setdiff1d(self.inputs, self.curves.inputs)
        bent = [self.curves.inputs[span] for span in spans(len(self.curves.inputs), width)]
        return [
            *((inputs, self.curves.of_inputs(inputs)) for inputs in bent),
            *((straight[span], None) for span in spans(len(straight), 8 * width)),
        ]

    def pieces(self, encoded: EncodedData) -> Iterator[PartSums]:
        for positions in encoded.dependence.batches(_BATCH_ROWS):
            yield 0, self.gradients(encoded.take(positions)), len(positions)

    def gradients(self, encoded: EncodedData) -> BatchSums:
        left, weights = encoded.dependence.scores(encoded.weights, self.baseline.residuals_of(encoded))
        # A last output of ones gives the terms' exact means. A sample's would be off by more than a faint effect.
        left = torch.nn.functional.pad(left, (0, 0, 0, 1), value=1)
        pulls = left * left.new_tensor(weights)
        links = pulls.new_zeros(len(self.curves.lows), len(pulls), len(self.inputs))
        for inputs, curves in self._tiles if len(encoded) else ():
            values, places = encoded.read_inputs(inputs), torch.from_numpy(np.searchsorted(self.inputs, inputs))
            links[0][:, places] = pulls @ values
            if curves is not None:
                ramp = torch.empty_like(values)
                ends = zip(values.new_tensor(curves.lows[1:]), values.new_tensor(curves.highs[1:]), strict=True)
                links[1:, :, places] = torch.stack([pulls @ clipped(values, *end, ramp) for end in ends])
        scatter = (left * left.new_tensor(encoded.weights)) @ pulls.T
        sums = {"links": links, "mean": pulls.sum(dim=1), "scatter": scatter, LOSS: (pulls * left)[:-1].sum()}
        return BatchSums({name: part.cpu().double() for name, part in sums.items()}, weights.sum())

    def admitted(self, totals: PassTotals) -> np.ndarray:
        """The gates with a clear line or curve, best first."""
        scatter, bent = totals["scatter"][:-1, :-1], np.searchsorted(self.inputs, self.curves.inputs)
        variance = max(scatter.trace(), 1e-300)
        n_outputs = 1 / max(np.square(scatter / variance).sum(), 1 / len(scatter))  # as many as are independent
        links = totals["links"][:, :-1] - totals["links"][:, -1:] * (totals["mean"][:-1, None] / totals["mean"][-1])
        shapes = np.square(np.einsum("ikm,moi->iko", self.curves.whitening, links[:, :, bent])).sum(axis=(1, 2))
        z_scores = _z_scores(np.square(links[0]).sum(axis=0) / variance, 1, n_outputs)
        n_shapes = self.curves.whitening.any(axis=2).sum(axis=1)
        z_scores[bent] = np.maximum(z_scores[bent], _z_scores(shapes / variance, n_shapes, n_outputs))
        found = self.gates[benjamini_hochberg(z_scores, _RATE / 2)]
        return found[np.sort(np.unique(found, return_index=True)[1])]


def _z_scores(squares: np.ndarray, n_terms: np.ndarray | int, n_outputs: float) -> np.ndarray:
    """Wilson and Hilferty's, which keep their order however far out they are."""
    spread = 2 / (9 * n_terms * n_outputs)
    return (np.cbrt(squares / n_terms) - 1 + spread) / np.sqrt(spread)
