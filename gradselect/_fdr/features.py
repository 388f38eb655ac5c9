"""What stands for a column in a test: a few orthonormal features that were made without a look at the target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._fdr.study import Basis, StudyDesign
from gradselect._preprocessing.levels import PERIODS, calendar_of, tally
from gradselect._preprocessing.scaling import working_dtype
from gradselect._preprocessing.splines import clipped
from gradselect._regression.directions import CURVED, DIFFERS, FALLING, RISING, has_direction
from gradselect._utils.linalg import LeastSquares

# A number's features are the line of its normal scores, and a ramp on either side.
_LOWS, _HIGHS = (-np.inf, -2.2, 0.55), (np.inf, -0.55, 2.2)
# A third of a curve has a direction of its own from this z-score on.
_TURN = 2.5
# A category's most frequent levels are its features: at most this many, and one for so many rows.
_MOST_LEVELS, _ROWS_PER_LEVEL = 200, 8
# A feature that adds less than this share of its size to the earlier ones is left out.
_LEAST_NEW = 1e-3


@dataclass(frozen=True)
class Features:
    """Of some gates that have equally many. They are uncorrelated with each other and with the covariates, under the
    weights, and each times the roots of the weights has unit norm."""

    gates: np.ndarray
    values: torch.Tensor  # (gates, features, rows)
    has_line: bool  # whether the first feature rises with the column's value

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        gates, values = np.concatenate([part.gates for part in parts]), torch.cat([part.values for part in parts])
        return cls(gates, values, parts[0].has_line)

    def take(self, positions: np.ndarray | slice) -> "Features":
        return Features(self.gates[positions], self.values[positions], self.has_line)


def features_of(study: StudyDesign, gates: np.ndarray) -> Iterator[Features]:
    """In blocks. A gate that the covariates explain, or that is constant, is in none."""
    zones = study.encoded.encoder.zones
    is_plain = (study.roles.n_columns(gates) == 1) & ~study.categorical[gates] & ~np.isin(gates, list(zones))
    plain = np.sort(gates[is_plain])
    for span in spans(len(plain), 4 * BLOCK_VALUES // len(study)):
        values, present = _orthonormal(study.decorrelated(curves_of(study, plain[span])), study)
        sizes = present.sum(dim=1).numpy()
        for size in np.unique(sizes[sizes > 0]).tolist():
            some = torch.from_numpy(sizes == size)
            yield Features(plain[span][sizes == size], values[present & some[:, None]].view(-1, size, len(study)), True)
    for gate in gates[~is_plain].tolist():
        columns = np.flatnonzero(study.roles.gates == gate)
        parts = [_indicators(study, column) for column in columns[study.categorical[columns]].tolist()]
        parts += [_calendar(study, column, zones[column]) for column in columns.tolist() if column in zones]
        curves = curves_of(study, columns[~study.categorical[columns]])
        if curves.shape[0] * curves.shape[1] * _ROWS_PER_LEVEL > len(study):
            curves = curves[:, :1]
        block = study.covariates.without(study.decorrelated(torch.cat([*parts, curves.flatten(0, 1)])))
        axes = study.orthonormal(block)[-max(len(study) // _ROWS_PER_LEVEL, 1) :]
        if len(axes):
            yield Features(np.array([gate]), axes[None], False)


def curves_of(study: StudyDesign, columns: np.ndarray) -> torch.Tensor:
    """(columns, features, rows): curves of the normal scores, and a flag for gaps if any column has some."""
    values = study.encoded.read_columns(columns)
    values = np.array(values.T, dtype=working_dtype(values), order="C")
    missing = study.encoded.encoder.is_missing(values, columns[:, None])
    scores = torch.from_numpy(normal_scores(np.where(missing, np.nan, values) if missing.any() else values))
    curves = clipped(scores[:, None], *scores.new_tensor([_LOWS, _HIGHS])[..., None])
    return torch.cat([curves, torch.from_numpy(missing)[:, None]], dim=1) if missing.any() else curves


def _calendar(study: StudyDesign, column: int, zone: str) -> torch.Tensor:
    """(features, rows): a wave over the year, the week, the day and half of it, and the weekend."""
    parts = calendar_of(study.encoded.read_column(column), zone)
    angles = 2 * np.pi * parts / PERIODS[:, None]
    features = np.nan_to_num(np.vstack([np.sin(angles), np.cos(angles), parts[1] >= 5]))
    return torch.from_numpy(features[np.ptp(features, axis=1) > 0]).float()


def direction(study: StudyDesign, gate: int, slope: float | None, is_curved: bool, basis: Basis) -> str:
    """``slope`` is the link of the gate's line, if it has one. A curve that never clearly turns has a direction too."""
    if slope is None or not has_direction(study.encoded):
        return DIFFERS
    if study.encoded.target_kind.is_ordered and not study.first_output_only:  # the test's own residuals mix the outputs
        left = basis.without(study.targets[:1])
        left /= (left.square() @ study.weights).sqrt()
        slope = float(left[0] * study.weights @ study.decorrelated(curves_of(study, np.array([gate]))[0, :1])[0])
    elif is_curved:
        left = study.residuals(basis)[0]
    if is_curved:
        line, low, high = curves_of(study, np.array([gate]))[0, :3]
        parts = basis.without(study.decorrelated(torch.stack([low, line - low - high, high])))
        solver = LeastSquares(((parts * study.weights) @ parts.T).numpy(), 1e-6 * len(study))
        slopes = solver.solve(((parts * study.weights) @ left.T).numpy())[:, 0]
        z_scores = slopes * np.sqrt(study.n_units / solver.inverse.diagonal())
        if (z_scores.max() > _TURN) == (z_scores.min() < -_TURN):
            return CURVED
        slope = z_scores[np.abs(z_scores).argmax()]
    return RISING if slope * study.encoded.target_kind.sign > 0 else FALLING


def normal_scores(values: np.ndarray) -> np.ndarray:
    """For (columns, rows): the normal quantile of each value's mean rank, and zero for a missing one."""
    order, n_rows = values.argsort(axis=1), values.shape[1]
    ordered, places = np.take_along_axis(values, order, axis=1), np.arange(n_rows, dtype=np.int32)
    is_first, is_last = np.ones((2, *values.shape), dtype=bool)
    is_first[:, 1:] = is_last[:, :-1] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.maximum.accumulate(places * is_first, axis=1)
    lasts = np.minimum.accumulate(np.where(is_last, places, n_rows)[:, ::-1], axis=1)[:, ::-1]
    known = ~np.isnan(ordered)
    if known.all():
        quantiles = ndtri((np.arange(2 * n_rows) / 2 + 1) / (n_rows + 1)).astype(np.float32)[firsts + lasts]
    else:
        quantiles = ndtri(np.where(known, ((firsts + lasts) / 2 + 1) / (known.sum(axis=1, keepdims=True) + 1), 0.5))
    scores = np.empty(values.shape, dtype=np.float32)
    np.put_along_axis(scores, order, quantiles, axis=1)
    return scores


def _indicators(study: StudyDesign, column: int) -> torch.Tensor:
    values = study.encoded.read_column(column)
    levels, counts = tally(values)
    levels = levels[counts > 1][: min(_MOST_LEVELS, max(len(study) // _ROWS_PER_LEVEL, 2))]
    return torch.from_numpy(np.nan_to_num(values, nan=-1) == levels[:, None]).float()


def _orthonormal(curves: torch.Tensor, study: StudyDesign) -> tuple[torch.Tensor, torch.Tensor]:
    """Gram-Schmidt for all columns at once. Also a mask (columns, features) of those that add something."""
    sizes = (curves - curves[..., :1]).square() @ study.weights
    values, present = study.covariates.without(curves), torch.zeros(curves.shape[:2], dtype=torch.bool)
    for position in range(values.shape[1]):
        feature = values[:, position]
        for earlier in values[:, :position].unbind(dim=1):
            feature.addcmul_(earlier, ((earlier * feature) @ study.weights)[:, None], value=-1)
        size = feature.square() @ study.weights
        present[:, position] = (size > _LEAST_NEW**2 * sizes[:, position]) & (sizes[:, position] > 0)
        feature *= (present[:, position] / size.clamp(min=1e-30).sqrt())[:, None]
    return values, present
