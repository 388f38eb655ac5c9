"""What every test is adjusted for.

A test is misled by whatever the covariates do to both the target and a column, beyond the terms that are projected out.
So the kept columns' levels and curves are followed by their products, by curves of the target's fit, and by any step or
product that the target or the columns' leading components still show (Belloni, Chernozhukov and Hansen's double
selection). Where that can't be done, the fit is refused, since its rate wouldn't hold.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import special

from gradselect._fdr.features import normal_scores
from gradselect._fdr.study import Basis, StudyDesign
from gradselect._preprocessing.encoder import EFFECT, VALUE
from gradselect._preprocessing.splines import SplineBasis, clipped
from gradselect._regression.terms import SplineTerms, Terms, n_hinges_for
from gradselect._utils.linalg import leading_directions
from gradselect._utils.processes import SINGLE_PROCESS

# Columns in ``keep`` that name batches, and so are adjusted for level by level.
#
# A batch may shift the target and the other columns by any amount. So a row that is alone in its batch shows nothing,
# and is left out of the tests.

# Whole numbers with so many rows for each are adjusted for level by level, whether or not they are codes.
_ROWS_PER_VALUE = 5
# That holds up to this many values. More are most likely a quantity, so they must show that they are codes.
_MOST_VALUES = 1000
# Other numbers are taken for codes if rows with the same number agree at this p-value.
_LEVEL_FOR_WHOLE_NUMBERS = 0.05
_LEVEL_FOR_FRACTIONS = 1e-4
# Fractions are a measurement if more than this share of the rows have one of their own.
_MOST_LONE_FRACTIONS = 0.2
# Rows that are alone would be lost, so the level for whole numbers falls by this factor to the power of their share.
_LEVEL_FOR_LONE_ROWS = 1e-4
# The levels are meant for so many responses. With more, as for many classes, they fall in proportion.
_USUAL_RESPONSES = 5
# The agreement must also be this many standard errors if each row's noise has a size of its own.
_LEAST_ROBUST_Z = 1.5


def batch_codes(study: StudyDesign, column: int) -> np.ndarray:
    """Return each row's level, numbered from 0. Gaps are one level."""
    return np.unique(study.encoded.read_column(column), return_inverse=True)[1]


def has_few_levels(study: StudyDesign, column: int) -> bool:
    """Return whether a column is a category, or whole numbers with many rows for each."""
    if study.categorical[column]:
        return True
    values = np.unique(study.encoded.read_column(column))
    return _are_whole(values) and len(values) <= min(len(study) // _ROWS_PER_VALUE, _MOST_VALUES)


def shows_batches(study: StudyDesign, column: int, responses: np.ndarray) -> bool:
    """Return whether rows with the same number agree in any response (any, rows), by an analysis of variance."""
    values, codes, sizes = np.unique(study.encoded.read_column(column), return_inverse=True, return_counts=True)
    shared = sizes[codes] > 1
    n_batches = int((sizes > 1).sum())
    if n_batches < 2:
        return False
    lone_share = 1 - shared.mean()
    if _are_whole(values):
        level = _LEVEL_FOR_WHOLE_NUMBERS * _LEVEL_FOR_LONE_ROWS**lone_share
    elif lone_share <= _MOST_LONE_FRACTIONS:
        level = _LEVEL_FOR_FRACTIONS
    else:
        return False
    level *= min(_USUAL_RESPONSES / len(responses), 1)

    codes = np.unique(codes[shared], return_inverse=True)[1]
    weights = study.weights.double().numpy()[shared]
    totals = np.bincount(codes, weights)
    for response in responses[:, shared]:
        parts = weights * (response - np.average(response, weights=weights))
        between = np.bincount(codes, parts) ** 2 / totals
        explained = min(between.sum() / (np.sum(parts**2 / weights) + 1e-30), 1.0)
        pvalue = special.betainc((len(codes) - n_batches) / 2, (n_batches - 1) / 2, 1 - explained)

        squares = np.bincount(codes, parts**2) / totals
        variance = 2 * np.sum(squares**2 - np.bincount(codes, parts**4) / totals**2)
        if pvalue < level and np.sum(between - squares) > _LEAST_ROBUST_Z * math.sqrt(max(variance, 0)):
            return True
    return False


def rows_with_company(study: StudyDesign, columns: list[int]) -> np.ndarray:
    """Return the positions of rows that share their batch in each column. Dropping one may leave another alone."""
    codes = [batch_codes(study, column) for column in columns]
    positions = np.arange(len(study))
    while True:
        is_alone = np.zeros(len(positions), dtype=bool)
        for own in codes:
            is_alone |= np.bincount(own[positions])[own[positions]] == 1
        if not is_alone.any():
            return positions
        positions = positions[~is_alone]


def _are_whole(values: np.ndarray) -> bool:
    return not (values[np.isfinite(values)] % 1).any()


# The levels and curves must leave this share of the rows' degrees of freedom, and at least that many.
_LEAST_SPARE_SHARE = 0.1
_LEAST_SPARE = 3
# The batch column with the most levels becomes fixed effects if it has more than this many.
_MANY_LEVELS = 200
# Every other level is a vector over the rows. They are at most this many, with at most that many values in all.
_MOST_LEVELS = 4000
_MOST_LEVEL_VALUES = 500_000_000
# All products of two covariates are taken if they are at most this share of the rows.
_PRODUCTS_SHARE = 0.03
# Up to this share of the spare rows, and that many values, they are taken if they bear on the target at that p-value.
_TESTED_PRODUCTS_SHARE = 0.4
_MOST_TESTED_VALUES = 50_000_000
_PRODUCTS_LEVEL = 0.01
# Curves of the target's fit are taken if they are at most this share of the spare degrees of freedom.
_FIT_CURVES_SHARE = 0.5
# The search adds one term for so many spare rows, and at most that many. Then it adds as many for the target alone.
_ROWS_PER_ADDED = 8
_MOST_ADDED = 80
# So many inputs of the covariates are factors of steps and products, and so many directions of the target's fit.
_MOST_FACTORS = 60
_MOST_FITS = 4
# The narrowest window in which a step is sought holds one in so many rows.
_CUTS = 200
# The leading components are so many, of that many of the best columns.
_COMPONENTS = 3
_MARKERS = 200
# A covariate is skewed if its normal scores correlate with it by less than this.
_SKEWED = 0.98
# More of a subject's mean than this share would leave too little of columns that are fixed for each.
_MOST_SHARE = 0.95


def adjust_for_covariates(study: StudyDesign) -> StudyDesign:
    """Return the study with its adjustments, and without the rows that they would fit exactly."""
    if len(study.roles.kept) and len(study.order):
        study = _with_covariates(study)
    return _with_random_effects(study)


def sizes_of(study: StudyDesign, residuals: torch.Tensor, basis: Basis | None = None) -> torch.Tensor:
    """Return how large each residual is, for quantities. Uneven weights may stand for that, so they give none."""
    is_quantity = study.first_output_only or study.encoded.target_kind.is_numeric
    if not is_quantity or study.weights.max() > study.weights.min():
        return residuals[:0]
    return (basis or study.covariates).without(torch.from_numpy(normal_scores(residuals.abs().numpy())))


def _with_covariates(study: StudyDesign) -> StudyDesign:
    """Start again whenever a column of numbers turns out to name batches, since that changes the rows."""
    batches = [column for column in study.kept_columns.tolist() if has_few_levels(study, column)]
    while True:
        search = _Search(_with_batches(study, batches))
        search.add_levels_and_curves()
        column = search.hidden_batch_column()
        if column is None:
            return search.finished()
        batches.append(column)


def _with_batches(study: StudyDesign, columns: list[int]) -> StudyDesign:
    """Leave out the rows that are alone in a batch. The batch columns are noted with the most levels first."""
    positions = rows_with_company(study, columns)
    if len(positions) <= _LEAST_SPARE:
        raise _too_many("nearly every row is alone in its batch, and can be compared with no other")
    if len(positions) < len(study):
        study = replace(study, encoded=study.encoded.take(positions))

    n_levels = {column: int(batch_codes(study, column).max()) + 1 for column in columns}
    ordered = sorted(columns, key=n_levels.__getitem__, reverse=True)
    if ordered and n_levels[ordered[0]] > _MANY_LEVELS:
        study = replace(study, absorbed=batch_codes(study, ordered[0]))
    return replace(study, batch_columns=ordered)


def _with_random_effects(study: StudyDesign) -> StudyDesign:
    """With subjects, measure the share of the noise that lies between them. That gains power, and isn't needed."""
    table = study.encoded
    if not table.dependence.has_subjects or table.target_kind.is_refinable:
        return study
    if study.stretches is not None or study.absorbed is not None:
        return study
    left = study.residuals(study.covariates)[0].T.numpy()
    measured = table.dependence.measured(left * math.sqrt(len(left) / left.shape[1]), table.weights, SINGLE_PROCESS)
    if measured.is_fixed or not measured.subjects_matter:
        return study
    if table.dependence.measured(study.encoded.targets, table.weights, SINGLE_PROCESS).is_fixed:
        return study
    table = replace(table, dependence=replace(measured, share=min(measured.share, _MOST_SHARE)))
    return replace(study, encoded=table)


def _too_many(reason: str) -> ValueError:
    return ValueError(
        f"The tests can't be adjusted for the columns in keep: {reason}. Name fewer or coarser columns in keep."
    )


class _Search:
    """A growing basis of what the covariates may do."""

    def __init__(self, study: StudyDesign) -> None:
        self._study = study
        self._basis = study.covariates
        self._terms = [torch.zeros(0, len(study), dtype=torch.float32)]

        rows = study.encoded
        expansion = rows.encoder
        is_usable = (rows.encoder.variance > 0) & (expansion.input_kinds != EFFECT)  # effects are made from the target
        self._inputs = np.flatnonzero(np.isin(expansion.input_columns, study.kept_columns) & is_usable)
        lines = rows.read_inputs(self._inputs).T
        scores = torch.from_numpy(normal_scores(rows.read_inputs(self._inputs, clip=False).T.numpy()))
        is_skewed = torch.cosine_similarity(lines, scores).numpy() < _SKEWED
        self._scores = scores[
            is_skewed & (expansion.input_kinds[self._inputs] == VALUE) & rows.encoder.has_quadratic[self._inputs]
        ]
        self._factors = torch.cat([lines, self._scores])[:_MOST_FACTORS]
        self._markers = rows.read_inputs(
            np.flatnonzero(np.isin(expansion.input_columns, study.order[:_MARKERS]))[:_MARKERS]
        ).T

    @property
    def _n_spare(self) -> int:
        return len(self._study) - len(self._basis)

    def add_levels_and_curves(self) -> None:
        """Add what is always adjusted for, and refuse if that leaves too little of the rows."""
        study = self._study
        self._add(self._levels())
        self._add(torch.cat([self._curves(), self._scores]))
        self._add_products()
        if self._n_spare < max(_LEAST_SPARE_SHARE * len(study), _LEAST_SPARE):
            raise _too_many(f"their levels and curves use up {len(self._basis):,} of the {len(study):,} rows")

    def hidden_batch_column(self) -> int | None:
        """Return a column of numbers whose curves leave differences between its values, if there is one."""
        study = self._study
        responses = torch.cat([self._of_target(), self._of_columns()]).numpy()
        for column in np.setdiff1d(study.kept_columns, study.batch_columns).tolist():
            if shows_batches(study, column, responses):
                return column
        return None

    def finished(self) -> StudyDesign:
        """Add whatever else the covariates show, and return the study with all adjustments."""
        self._add_curves_of_fit()
        n_before = len(self._basis)
        most = min(self._n_spare // _ROWS_PER_ADDED, _MOST_ADDED)
        # What acts on the columns alone misleads no test, so only the target must be followed to the end.
        if not self._add_what_shows(most, with_columns=True) and not self._add_what_shows(most, with_columns=False):
            raise _too_many(f"they act on the target in more ways than {len(self._basis):,} terms can follow")
        if len(self._basis) > n_before:
            self._add_curves_of_fit()
        return replace(self._study, adjustments=torch.cat(self._terms))

    def _add(self, vectors: torch.Tensor) -> None:
        axes = self._study.new_axes(vectors, self._basis)
        self._terms.append(axes)
        self._basis = self._basis.extended(axes)

    def _add_products(self) -> None:
        """Add the products of all pairs of covariates if they are few, or if together they bear on the target."""
        study = self._study
        first, second = torch.triu_indices(len(self._factors), len(self._factors), 1)
        if len(first) <= _PRODUCTS_SHARE * len(study):
            self._add(self._factors[first] * self._factors[second])
            return
        if len(first) > min(_TESTED_PRODUCTS_SHARE * self._n_spare, _MOST_TESTED_VALUES / len(study)):
            return
        axes = study.new_axes(self._factors[first] * self._factors[second], self._basis)
        left = study.residuals(self._basis)[0]
        explained = float(((axes * study.weights) @ left.T).square().sum()) / len(left)
        dofs = len(left) * np.array([self._n_spare - len(axes), len(axes)])
        if len(axes) and special.betainc(*dofs / 2, max(1 - explained, 0)) < _PRODUCTS_LEVEL:  # an F-test
            self._add(axes)

    def _levels(self) -> torch.Tensor:
        """Return an indicator (levels, rows) for each batch that no fixed effect stands for."""
        study = self._study
        columns = study.batch_columns if study.absorbed is None else study.batch_columns[1:]
        codes = [batch_codes(study, column) for column in columns]
        if study.absorbed is not None:
            codes = [own for own in codes if not _is_nested(study.absorbed, own)]
        n_levels = sum(int(own.max()) + 1 for own in codes)
        if n_levels > min(_MOST_LEVELS, _MOST_LEVEL_VALUES // len(study)):
            raise _too_many(f"beside the one with the most levels, they have {n_levels:,} more")
        indicators = [np.arange(own.max() + 1)[:, None] == own for own in codes]
        return torch.from_numpy(np.vstack([np.zeros((0, len(study)), dtype=bool), *indicators])).float()

    def _curves(self) -> torch.Tensor:
        """Return the lines and ramps (terms, rows) of the covariates that aren't batches."""
        rows = self._study.encoded
        columns = rows.encoder.input_columns
        inputs = self._inputs[~np.isin(columns[self._inputs], self._study.batch_columns)]
        curves = SplineBasis.of(rows, inputs, n_hinges_for(len(rows)), SINGLE_PROCESS, clip=False)
        return Terms().plus(SplineTerms.of(curves, columns[inputs], rows)).read(rows)[1:]

    def _of_target(self) -> torch.Tensor:
        """Return what is left of the target, and of its noise's size, with unit norm."""
        left = self._study.residuals(self._basis)[0]
        return self._normalized(torch.cat([left, sizes_of(self._study, left, self._basis)]))

    def _of_columns(self) -> torch.Tensor:
        """Return the leading components of what is left of the best columns, with unit norm."""
        markers = self._basis.without(self._markers)
        directions = torch.from_numpy(leading_directions((markers @ markers.T).numpy(), _COMPONENTS))
        return self._normalized(directions.T @ markers)

    def _normalized(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors / (vectors.square() @ self._study.weights).sqrt().clamp(min=1e-6)[:, None]

    def _add_curves_of_fit(self) -> None:
        """Allow for any link between a sum of the covariates and the target."""
        fits = self._study.residuals(self._basis)[1]
        fits = torch.from_numpy(leading_directions((fits @ fits.T).numpy(), _MOST_FITS)).T @ fits
        fits = _standardized(fits)
        shares = special.ndtr(np.linspace(-2, 2, 1 + n_hinges_for(len(self._study))))
        knots = torch.from_numpy(np.quantile(fits.numpy(), shares, axis=1)).float()[..., None]
        if knots.numel() < _FIT_CURVES_SHARE * self._n_spare:
            self._add(clipped(fits, knots[:-1], knots[1:]).flatten(0, 1))
            self._add(torch.maximum(fits, knots[-1]))
        self._factors = torch.cat([self._factors, fits.clamp(-4, 4)])

    def _add_what_shows(self, most: int, with_columns: bool) -> bool:
        """Add about ``most`` steps and products at most, and return whether no other shows.

        A term that is added becomes a factor of later products.
        """
        orders = self._factors.argsort(dim=1, stable=True)
        n_added = 0
        while True:
            responses = self._of_target()
            if with_columns:
                responses = torch.cat([responses, self._of_columns()])
            # A needless term costs little, but a needless refusal much, so the last round allows for every response.
            n_tests = 1 if with_columns else len(responses)
            new = self._significant_terms(responses * self._study.weights, orders, n_tests)
            if not len(new):
                return True
            if n_added >= most:
                return False
            self._add(new)
            self._factors = torch.cat([self._factors, _standardized(new)])
            n_added += max(len(self._terms[-1]), 1)

    def _significant_terms(self, scores: torch.Tensor, orders: torch.Tensor, n_tests: int) -> torch.Tensor:
        """Return each response's best step or product, if it is beyond chance. ``scores`` are weighted."""
        factors = self._factors
        weights = self._study.weights
        candidates = torch.cat([_steps(factors[: len(orders)], orders, scores), _products(factors, scores)])
        left = self._basis.without(candidates)
        norms = (left.square() @ weights).clamp(min=1e-5 * (candidates.square() @ weights) + 1e-9)
        squares = (left @ scores.T).square()
        plain = squares / norms[:, None] * self._n_spare
        # Where the noise varies, a product's own parts tell its variance better.
        robust = squares / (left.square() @ scores.square().T + 1e-30)
        best = torch.minimum(plain, robust).max(dim=0)
        threshold = 2 * math.log(n_tests * len(factors) * (len(factors) + 10))
        return candidates[best.indices[best.values > threshold].unique()]


def _is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Return whether each inner level lies within one outer level."""
    of_level = np.zeros(inner.max() + 1, dtype=outer.dtype)
    of_level[inner] = outer
    return bool((of_level[inner] == outer).all())


def _standardized(vectors: torch.Tensor) -> torch.Tensor:
    return (vectors - vectors.mean(dim=1, keepdim=True)) / vectors.std(dim=1, keepdim=True).clamp(min=1e-6)


def _steps(factors: torch.Tensor, orders: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Return the sharpest step in any factor, for each response and width of window.

    What curves leave of a step is a wiggle, so the sums on either side of it are compared.
    """
    n_rows = orders.shape[1]
    places = torch.linspace(1, n_rows - 1, min(10 * _CUTS, n_rows - 1)).long()
    found = []
    for score in scores:
        running = torch.nn.functional.pad(score[orders].cumsum(dim=1), (1, 0))
        for width in (n_rows // _CUTS + 1, n_rows // 30 + 1, n_rows // 8 + 1):
            before = running[:, (places - width).clamp(min=0)]
            after = running[:, (places + width).clamp(max=n_rows)]
            factor, place = divmod(int((before + after - 2 * running[:, places]).abs().argmax()), len(places))
            found.append(factors[factor] > factors[factor, orders[factor, places[place] - 1]])
    return torch.stack(found).float()


def _products(factors: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Return the few products of two factors that are most like each response."""
    norms = (factors.square() @ factors.square().T).clamp(min=1e-9)
    found = []
    for score in scores:
        likeness = ((factors * score) @ factors.T).square() / norms
        best = likeness.triu().flatten().topk(min(4, norms.numel())).indices
        found.append(factors[best // len(factors)] * factors[best % len(factors)])
    return torch.cat(found)
