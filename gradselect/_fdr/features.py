"""The *features* of a gate: a few orthonormal vectors that stand for it in every test.

They are made without a look at the target, so a test on them needs no correction for their choice. A number gets a
linear spline of its normal scores, and a flag for missing values. A category gets indicators of its frequent levels. A
date also gets waves over its calendar. ``effect_direction`` uses the same spline to describe an effect in one word.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._fdr.projection import Basis
from gradselect._fdr.study import StudyDesign
from gradselect._preprocessing.levels import PERIODS, calendar_of, tally
from gradselect._preprocessing.scaling import working_dtype
from gradselect._preprocessing.splines import clipped
from gradselect._regression.directions import CURVED, DIFFERS, FALLING, RISING, has_direction
from gradselect._utils.linalg import LeastSquares

# A number's spline has three pieces: its normal scores themselves, and those clipped to a lower and to an upper range.
# The inner knots leave 29% of the rows on either side. The outer ones keep the last 1.4% from dominating a piece.
_LOWER_BOUNDS = (-np.inf, -2.2, 0.55)
_UPPER_BOUNDS = (np.inf, -0.55, 2.2)
N_SPLINE_PIECES = len(_LOWER_BOUNDS)
# A category has indicators for at most this many levels, which bounds the cost of its test.
_MAX_LEVELS = 200
# A category or a feature group has at most one feature for this many rows, so that its test keeps degrees of freedom.
_ROWS_PER_FEATURE = 8
# A feature is left out if the covariates and the earlier features leave less than this share of its norm.
_MIN_NEW_NORM = 1e-3
# A third of a column's range has a slope of its own from this z-score on, which is a two-sided p-value of about 1%.
_SIGNIFICANT_SLOPE = 2.5
# This ridge, for each row, keeps those slopes finite if a third is constant, as it is for a flag.
_SLOPE_RIDGE = 1e-6
# The days of the week are numbered from Monday, so the weekend starts with this one.
_SATURDAY = 5


@dataclass(frozen=True)
class Features:
    """A block of gates that have equally many features.

    Each gate's features are orthonormal, and orthogonal to the covariates.
    """

    gates: np.ndarray
    values: torch.Tensor  # (gates, features, rows)
    has_linear: bool  # whether each gate is one number, whose first feature is its linear term and rises with it

    @property
    def n_features(self) -> int:
        """The number of features of each gate."""
        return self.values.shape[1]

    @property
    def layout(self) -> tuple[int, bool]:
        """What blocks must have in common to be joined."""
        return self.n_features, self.has_linear

    @classmethod
    def joined(cls, blocks: Sequence["Features"]) -> "Features":
        """Return one block with the gates of several that have the same layout."""
        gates = np.concatenate([block.gates for block in blocks])
        values = torch.cat([block.values for block in blocks])
        return cls(gates, values, blocks[0].has_linear)

    def take(self, slots: np.ndarray | slice) -> "Features":
        """Return the block of the gates in these slots."""
        return Features(self.gates[slots], self.values[slots], self.has_linear)


def features_of(study: StudyDesign, gates: np.ndarray) -> Iterator[Features]:
    """Yield the gates' features in blocks, not in the gates' order.

    A gate that is constant, or that the covariates explain, is in no block.
    """
    is_date = np.isin(gates, list(study.encoded.encoder.zones))
    is_number = (study.roles.n_columns(gates) == 1) & ~study.categorical[gates] & ~is_date
    numbers = np.sort(gates[is_number])
    for span in spans(len(numbers), 4 * BLOCK_VALUES // len(study)):
        yield from _features_of_numbers(study, numbers[span])
    for gate in gates[~is_number].tolist():
        axes = _features_of_other_gate(study, gate)
        if len(axes):
            yield Features(np.array([gate]), axes[None], has_linear=False)


def rank_splines(study: StudyDesign, columns: np.ndarray) -> torch.Tensor:
    """Return the spline pieces (columns, pieces, rows) of numeric columns' normal scores.

    The pieces are the scores, their lower range and their upper range. If any of the columns has missing values, all
    get a flag for those as a fourth piece. Nothing is adjusted for the covariates yet.
    """
    values = study.encoded.read_columns(columns)
    values = np.array(values.T, dtype=working_dtype(values), order="C")
    is_missing = study.encoded.encoder.is_missing(values, columns[:, None])
    has_missing = is_missing.any()
    if has_missing:
        values = np.where(is_missing, np.nan, values)

    scores = torch.from_numpy(normal_scores(values))
    lower = scores.new_tensor(_LOWER_BOUNDS)[:, None]
    upper = scores.new_tensor(_UPPER_BOUNDS)[:, None]
    pieces = clipped(scores[:, None], lower, upper)
    if has_missing:
        return torch.cat([pieces, torch.from_numpy(is_missing)[:, None]], dim=1)
    return pieces


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Return van der Waerden's scores ``Φ⁻¹(rank / (n + 1))`` of values (columns, rows), in float32.

    Ties share their mean rank. A missing value gets 0, and doesn't count in ``n``.
    """
    n_rows = values.shape[1]
    order = values.argsort(axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    doubled_positions = _doubled_mean_positions(ordered)

    is_known = ~np.isnan(ordered)
    if is_known.all():
        # All columns then draw on the same 2 n quantiles, and looking those up is faster than computing each.
        possible_ranks = np.arange(2 * n_rows) / 2 + 1
        quantiles = ndtri(possible_ranks / (n_rows + 1)).astype(np.float32)[doubled_positions]
    else:
        n_known = is_known.sum(axis=1, keepdims=True)
        quantiles = ndtri(np.where(is_known, (doubled_positions / 2 + 1) / (n_known + 1), 0.5))

    scores = np.empty(values.shape, dtype=np.float32)
    np.put_along_axis(scores, order, quantiles, axis=1)
    return scores


def effect_direction(study: StudyDesign, gate: int, slope: float | None, is_curved: bool, basis: Basis) -> str:
    """Return the summary's word for how the target changes with a gate, in the model that ``basis`` spans.

    ``slope`` has the sign of the gate's linear effect, and is ``None`` if the gate has no linear term. ``is_curved``
    says whether the test needed more than that term. A curve still counts as rising or falling if it has significant
    slopes of only one sign.
    """
    if slope is None or not has_direction(study.encoded):
        return DIFFERS

    target_kind = study.encoded.target_kind
    if target_kind.is_ordered and not study.first_output_only:
        # The test's residuals mix the outputs, so their sign means nothing. The first output rises with the grade.
        residuals = basis.residuals(study.targets[:1])
        residuals /= (residuals.square() @ study.weights).sqrt()
        linear = study.decorrelated(rank_splines(study, np.array([gate]))[0, 0])
        slope = float((residuals[0] * study.weights) @ linear)
    elif is_curved:
        residuals = study.target_residuals(basis)

    if is_curved:
        z_scores = _slopes_of_thirds(study, gate, residuals, basis)
        rises_somewhere = z_scores.max() > _SIGNIFICANT_SLOPE
        falls_somewhere = z_scores.min() < -_SIGNIFICANT_SLOPE
        if rises_somewhere == falls_somewhere:
            return CURVED
        slope = z_scores[np.abs(z_scores).argmax()]
    return RISING if slope * target_kind.sign > 0 else FALLING


def _slopes_of_thirds(study: StudyDesign, gate: int, residuals: torch.Tensor, basis: Basis) -> np.ndarray:
    """Return Wald z-scores for the slopes of the lower, middle and upper piece of a gate's spline.

    ``z = slope / sqrt(variance * (XᵀX)⁻¹)``. The residuals have unit norm, so their variance is taken as ``1 / units``.
    """
    scores, lower, upper = rank_splines(study, np.array([gate]))[0, :N_SPLINE_PIECES]
    middle = scores - lower - upper
    pieces = basis.residuals(study.decorrelated(torch.stack([lower, middle, upper])))
    weighted = pieces * study.weights
    solver = LeastSquares((weighted @ pieces.T).numpy(), _SLOPE_RIDGE * len(study))
    slopes = solver.solve((weighted @ residuals.T).numpy())[:, 0]
    return slopes * np.sqrt(study.n_units / solver.inverse.diagonal())


def _features_of_numbers(study: StudyDesign, gates: np.ndarray) -> Iterator[Features]:
    """Yield the features of gates that are one number each, in one block for each number of features."""
    values, is_new = _gram_schmidt(study, study.decorrelated(rank_splines(study, gates)))
    counts = is_new.sum(dim=1).numpy()
    for n_features in np.unique(counts[counts > 0]).tolist():
        in_block = counts == n_features
        is_taken = is_new & torch.from_numpy(in_block)[:, None]
        yield Features(gates[in_block], values[is_taken].view(-1, n_features, len(study)), has_linear=True)


def _features_of_other_gate(study: StudyDesign, gate: int) -> torch.Tensor:
    """Return the features (features, rows) of a category, a date or a feature group: its main principal components."""
    zones = study.encoded.encoder.zones
    columns = np.flatnonzero(study.roles.gates == gate)
    is_category = study.categorical[columns]
    vectors = [_level_indicators(study, column) for column in columns[is_category].tolist()]
    vectors += [_calendar_waves(study, column, zones[column]) for column in columns.tolist() if column in zones]

    splines = rank_splines(study, columns[~is_category])
    n_numbers, n_pieces, _ = splines.shape
    if n_numbers * n_pieces * _ROWS_PER_FEATURE > len(study):
        splines = splines[:, :1]  # The rows allow only for linear terms.
    vectors.append(splines.flatten(0, 1))

    adjusted = study.covariates.residuals(study.decorrelated(torch.cat(vectors)))
    max_features = max(len(study) // _ROWS_PER_FEATURE, 1)
    return study.orthonormal(adjusted)[-max_features:]


def _level_indicators(study: StudyDesign, column: int) -> torch.Tensor:
    """Return indicators (levels, rows) of a category's most frequent levels. Missing values are a level too."""
    values = study.encoded.read_column(column)
    levels, counts = tally(values)
    max_levels = min(_MAX_LEVELS, max(len(study) // _ROWS_PER_FEATURE, 2))
    levels = levels[counts > 1][:max_levels]
    return torch.from_numpy(np.nan_to_num(values, nan=-1) == levels[:, None]).float()


def _calendar_waves(study: StudyDesign, column: int, zone: str) -> torch.Tensor:
    """Return sines and cosines over the year, the week, the day and the half day, and a flag for the weekend.

    The shape is (features, rows). Those that are constant in these rows are left out.
    """
    phases = calendar_of(study.encoded.read_column(column), zone)
    angles = 2 * np.pi * phases / PERIODS[:, None]
    is_weekend = phases[1] >= _SATURDAY
    waves = np.nan_to_num(np.vstack([np.sin(angles), np.cos(angles), is_weekend]))
    return torch.from_numpy(waves[np.ptp(waves, axis=1) > 0]).float()


def _gram_schmidt(study: StudyDesign, splines: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Regress the covariates out of splines (columns, pieces, rows), and make each column's pieces orthonormal.

    Return the result, and a mask (columns, pieces) of the pieces that add something. The others are set to zero.
    """
    # Measured from its first value, a constant piece has a sum of squares of exactly zero.
    squares_before = (splines - splines[..., :1]).square() @ study.weights
    values = study.covariates.residuals(splines)
    is_new = torch.zeros(splines.shape[:2], dtype=torch.bool)
    for piece in range(values.shape[1]):
        feature = values[:, piece]  # This is a view, so the steps below change ``values``.
        for earlier in values[:, :piece].unbind(dim=1):
            overlap = (earlier * feature) @ study.weights
            feature.addcmul_(earlier, overlap[:, None], value=-1)

        before = squares_before[:, piece]
        after = feature.square() @ study.weights
        is_new[:, piece] = (after > _MIN_NEW_NORM**2 * before) & (before > 0)
        feature *= torch.where(is_new[:, piece], 1 / after.sqrt(), 0)[:, None]
    return values, is_new


def _doubled_mean_positions(ordered: np.ndarray) -> np.ndarray:
    """Return the first plus the last position of each value's run of ties, for sorted values (columns, rows)."""
    n_rows = ordered.shape[1]
    positions = np.arange(n_rows, dtype=np.int32)
    changes = ordered[:, 1:] != ordered[:, :-1]
    starts_run = np.ones(ordered.shape, dtype=bool)
    starts_run[:, 1:] = changes
    ends_run = np.ones(ordered.shape, dtype=bool)
    ends_run[:, :-1] = changes

    # Carry each run's first position forwards, and its last position backwards.
    firsts = np.maximum.accumulate(np.where(starts_run, positions, 0), axis=1)
    lasts = np.minimum.accumulate(np.where(ends_run, positions, n_rows)[:, ::-1], axis=1)[:, ::-1]
    return firsts + lasts
