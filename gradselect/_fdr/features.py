"""The *features* of a gate: a few orthonormal vectors that stand for it in every test.

They are made without a look at the target, so a test on them needs no correction for their choice. A number gets a
linear spline of its normal scores, and a flag for missing values. A category gets indicators of its frequent levels. A
date also gets waves over its calendar. An interaction is the product of two features, and ``ProductSearch`` finds the
best of those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri

from gradselect._dataset.source import spans
from gradselect._fdr.study import VECTOR_BLOCK_VALUES, Basis, StudyDesign
from gradselect._preprocessing.column_transforms import PERIODS, calendar_of, tally, working_dtype
from gradselect._preprocessing.splines import clipped, gram_schmidt

# A number's spline has three pieces: its normal scores themselves, and those clipped to a lower and to an upper range.
# The inner knots leave 29% of the rows on either side. The outer ones keep the last 1.4% from dominating a piece.
_LOWER_BOUNDS = (-np.inf, -2.2, 0.55)
_UPPER_BOUNDS = (np.inf, -0.55, 2.2)
N_SPLINE_PIECES = len(_LOWER_BOUNDS)
# A category has indicators for at most this many levels, which bounds the cost of its test.
_MAX_LEVELS = 200
# A category or a feature group has at most one feature for this many rows, so that its test keeps degrees of freedom.
_ROWS_PER_FEATURE = 8
# A feature is left out if the covariates and the earlier features leave less than this share of its squares.
_MIN_NEW_SHARE = 1e-6
# The days of the week are numbered from Monday, so the weekend starts with this one.
_SATURDAY = 5
# A search for products takes one matrix product for each output, so one among many gates is skipped for more outputs.
MAX_PRODUCT_OUTPUTS = 4
# A product's mean square counts as at least this, or one that is nearly always zero could win by its small denominator.
_MIN_PRODUCT_MEAN_SQUARE = 0.25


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


class ProductSearch:
    """Finds the products of two *factors* that explain most of some residuals. It only ranks them, and tests none.

    The ``factors`` (factors, rows) are decorrelated like any other vectors, and have a mean square of about 1. If their
    ``gates`` are given, a product's two factors belong to different ones. Otherwise a factor's square counts too.
    """

    def __init__(self, study: StudyDesign, factors: torch.Tensor, gates: Sequence[int] | None = None) -> None:
        self._study = study
        self._factors = study.restored(factors)
        squares = self._factors.square()
        self._sums_of_squares = (squares @ squares.T).clamp_(min=_MIN_PRODUCT_MEAN_SQUARE * len(study))
        self._is_allowed = torch.ones(len(factors), len(factors), dtype=torch.bool).triu()
        if gates is not None:
            self._is_allowed &= torch.tensor(gates)[:, None] != torch.tensor(gates)

    def best_pairs(self, residuals: torch.Tensor, count: int) -> list[tuple[int, int]]:
        """Return the positions of the two factors of up to ``count`` products, best first.

        A product's score is about the sum of squares that it explains of the residuals (outputs, rows):
        ``<a * b, residuals>² / sum((a * b)²)``, added up over the outputs.
        """
        # Decorrelating is symmetric, so it can be applied to the few residuals in the place of the many products.
        weighted = self._study.decorrelated(residuals) * self._study.weights
        squared_xty = sum(((self._factors * output) @ self._factors.T).square_() for output in weighted)
        scores = (squared_xty / self._sums_of_squares * self._is_allowed).flatten()
        best = scores.topk(min(count, len(scores)))
        return [divmod(pair, len(self._factors)) for pair in best.indices[best.values > 0].tolist()]

    def product(self, first: int, second: int) -> torch.Tensor:
        """Return the product (rows,) of the factors at these positions."""
        return self._study.decorrelated(self._factors[first] * self._factors[second])


def features_of(study: StudyDesign, gates: np.ndarray) -> Iterator[Features]:
    """Yield the gates' features in blocks, not in the gates' order.

    A gate that is constant, or that the covariates explain, is in no block.
    """
    is_date = np.isin(gates, list(study.encoded.encoder.zones))
    is_number = (study.roles.n_columns(gates) == 1) & ~study.categorical[gates] & ~is_date
    numbers = np.sort(gates[is_number])
    for span in spans(len(numbers), VECTOR_BLOCK_VALUES // len(study)):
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
    # SciPy's ``rankdata`` gives the same ranks, but would double the time, and every tested value comes through here.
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


def residual_sizes(study: StudyDesign, residuals: torch.Tensor, basis: Basis) -> torch.Tensor | None:
    """Return the normal scores of the absolute residuals (outputs, rows), with a basis regressed out.

    An effect on the noise's spread shows in these, as in the Fligner-Killeen test. The result is ``None`` for a target
    that isn't numeric, and for uneven weights, which may themselves stand for the spread. It also is if targets are
    missing, since their residuals of zero would look like little noise.
    """
    is_numeric = study.first_output_only or study.encoded.target_kind.is_numeric
    if not is_numeric or study.weights.max() > study.weights.min() or study.missing_targets is not None:
        return None
    return basis.residuals(torch.from_numpy(normal_scores(residuals.abs().numpy())))


def _features_of_numbers(study: StudyDesign, gates: np.ndarray) -> Iterator[Features]:
    """Yield the features of gates that are one number each, in one block for each number of features."""
    values, is_new = _orthonormal_pieces(study, study.decorrelated(rank_splines(study, gates)))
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

    axes = study.new_axes(study.decorrelated(torch.cat(vectors)), study.covariates)
    max_features = max(len(study) // _ROWS_PER_FEATURE, 1)
    return axes[-max_features:]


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


def _orthonormal_pieces(study: StudyDesign, splines: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Regress the covariates out of splines (columns, pieces, rows), and make each column's pieces orthonormal.

    Return the result, and a mask (columns, pieces) of the pieces that add something. The others are set to zero.
    """
    # Measured from its first value, a constant piece has a sum of squares of exactly zero.
    squares_before = (splines - splines[..., :1]).square() @ study.weights
    floors = torch.where(squares_before > 0, _MIN_NEW_SHARE * squares_before, torch.inf)
    residuals = study.covariates.residuals(splines).double()
    grams = (residuals * study.weights) @ residuals.mT
    mixing = torch.from_numpy(gram_schmidt(grams.numpy(), floors.numpy()))
    return (mixing @ residuals).float(), mixing.any(dim=2)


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
