"""Find what every test is adjusted for.

A test is misled by whatever the covariates do to both the target and a column, beyond the terms that are regressed out.
So the kept columns' levels and splines are followed by their products, by a spline of the target's fitted values, and
by any step or product that the target or the columns' principal components still show. That last search is Belloni,
Chernozhukov and Hansen's double selection. Where it can't be finished, the rate wouldn't hold, so the fit is refused.

A kept column that names *batches*, such as sites or plates, is adjusted for level by level and not through a curve. A
batch may shift the target and the other columns by any amount. So a row that is alone in its batch shows nothing, and
is left out of the tests.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import special

from gradselect._fdr.features import ProductSearch, normal_scores, residual_sizes
from gradselect._fdr.study import StudyDesign
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import EFFECT, VALUE
from gradselect._preprocessing.splines import SplineBasis, ramps
from gradselect._regression.terms import SplineTerms, Terms, n_hinges_for
from gradselect._utils.linalg import leading_directions
from gradselect._utils.processes import SINGLE_PROCESS
from gradselect._utils.significance import chance_level

# The levels and splines must leave this share of the rows' degrees of freedom, or the tests would have little to go on.
_MIN_DOF_SHARE = 0.1
# They must also leave this many, which is what the features of one number take.
_MIN_DOF = 3

# With more levels than this, the largest batch column becomes fixed effects, whose indicators aren't stored.
_MANY_LEVELS = 200
# Every other level is a stored vector. They are at most this many, since their Gram matrix is decomposed.
_MAX_LEVELS = 4000
# They hold at most this many values in all, which is 2 GB.
_MAX_LEVEL_VALUES = 500_000_000

# A covariate whose normal scores correlate with it by less than this is skewed, and is adjusted for in both forms.
_MAX_CORRELATION_IF_SKEWED = 0.98
# At most this many of the covariates' inputs are factors of steps and products, whose number grows with the square.
_MAX_FACTORS = 60
# All products of two factors are taken untested if they are at most this share of the rows, since they cost little.
_FREE_PRODUCTS_SHARE = 0.03
# Up to this share of the degrees of freedom, they are taken if together they are related to the target.
_TESTED_PRODUCTS_SHARE = 0.4
# That test is made only if they hold at most this many values, which is 200 MB.
_MAX_TESTED_VALUES = 50_000_000
# It has this significance level.
_PRODUCTS_ALPHA = 0.01

# Splines are taken of at most this many principal components of the target's fitted values.
_MAX_FITTED_COMPONENTS = 4
# They are taken only if they use less than this share of the degrees of freedom.
_LINK_DOF_SHARE = 0.5
# As factors, the fitted values are clipped at this many standard deviations, so that no row dominates a product.
_FITTED_CLIP = 4

# Each round of double selection adds at most one term for this many degrees of freedom, to leave most to the tests.
_DOF_PER_SELECTED_TERM = 8
# A round adds at most this many terms, since each takes passes over the rows.
_MAX_SELECTED_TERMS = 80
# This many inputs of the best columns show what the covariates do to the columns.
_N_MARKERS = 200
# Only this many of their principal components are followed, since what moves many columns misleads many tests.
_N_MARKER_COMPONENTS = 3
# A step is sought with windows of one in so many rows on each side: narrow for close steps, wide for faint ones.
_WINDOW_DIVISORS = (200, 30, 8)
# At most this many cut points are tried in each factor, which is ten to the narrowest window.
_MAX_CUTS = 2000
# This many products are tested for each response, since the screen doesn't allow for the terms that are in already.
_PRODUCTS_PER_RESPONSE = 4
# The selection penalty counts a factor's steps as this many independent tests.
_STEPS_PER_FACTOR = 10

# With a greater intraclass correlation, random effects would leave too little of columns that are fixed for a subject.
_MAX_INTRACLASS_CORRELATION = 0.95

# Whole numbers with this many rows for each can afford a level each, whether or not they are codes.
_ROWS_PER_VALUE = 5
# That holds up to this many values. More are most likely a measurement, so they must show that they are codes.
_MAX_VALUES = 1000
# Whole numbers are often codes, so they are taken for such if rows with the same number agree at this p-value.
_ALPHA_FOR_WHOLE_NUMBERS = 0.05
# Rows that are alone would be lost, so that p-value is multiplied by this factor to the power of their share.
_ALPHA_FACTOR_FOR_LONE_ROWS = 1e-4
# Fractions are seldom codes, so they need this p-value.
_ALPHA_FOR_FRACTIONS = 1e-4
# Fractions are a measurement, untested, if more than this share of the rows have a value of their own.
_MAX_LONE_SHARE_OF_FRACTIONS = 0.2
# Those p-values are meant for this many responses. With more, as for many classes, they fall in proportion.
_USUAL_RESPONSES = 5
# Uneven noise misleads the F-test, so the agreement must also be this many robust standard errors.
_MIN_ROBUST_Z = 1.5


def adjust_for_covariates(study: StudyDesign) -> StudyDesign:
    """Return the study with its adjustments, and without the rows that they would fit exactly.

    Raise a ``ValueError`` if the covariates are too many for the rows, or act in too many ways.
    """
    if len(study.roles.kept) and len(study.order):
        study = _with_covariates(study)
    return _with_random_effects(study)


def _with_covariates(study: StudyDesign) -> StudyDesign:
    """Find the adjustments. Start again if a numeric column turns out to name batches, as that changes the rows."""
    batch_columns = [column for column in study.kept_columns.tolist() if _has_few_levels(study, column)]
    while True:
        search = _AdjustmentSearch(_with_batches(study, batch_columns))
        search.add_levels_and_splines()
        column = search.hidden_batch_column()
        if column is None:
            return search.finish()
        batch_columns.append(column)


def _with_batches(study: StudyDesign, columns: list[int]) -> StudyDesign:
    """Return the study with these batch columns, and without the rows that are alone in a batch."""
    rows = _rows_in_shared_batches(study, columns)
    if len(rows) <= _MIN_DOF:
        raise _cannot_adjust("nearly every row is alone in its batch, and can be compared with no other")
    if len(rows) < len(study):
        study = replace(study, encoded=study.encoded.take(rows))

    n_levels = {column: int(_batch_codes(study, column).max()) + 1 for column in columns}
    by_levels = sorted(columns, key=lambda column: n_levels[column], reverse=True)
    if by_levels and n_levels[by_levels[0]] > _MANY_LEVELS:
        study = replace(study, fixed_effect_codes=_batch_codes(study, by_levels[0]))
    return replace(study, batch_columns=by_levels)


def _with_random_effects(study: StudyDesign) -> StudyDesign:
    """Give subjects a random effect, with the intraclass correlation of the residuals, where that is possible.

    It only gains power: the tests take the subject as their unit with or without it.
    """
    encoded = study.encoded
    dependence = encoded.dependence
    if not dependence.has_subjects or encoded.target_kind.is_refinable:  # Its working response isn't decorrelated.
        return study
    if study.stretches is not None or study.fixed_effect_codes is not None or study.missing_targets is not None:
        return study

    residuals = study.null_residuals.T.numpy()
    n_rows, n_outputs = residuals.shape
    # ``measured`` expects a total variance of 1.
    measured = dependence.with_intraclass_correlation(
        residuals * math.sqrt(n_rows / n_outputs), encoded.weights, SINGLE_PROCESS
    )
    if measured.is_fixed or not measured.subjects_matter:
        return study
    if dependence.with_intraclass_correlation(encoded.targets, encoded.weights, SINGLE_PROCESS).is_fixed:
        return study  # The target is the same in all of a subject's rows, and only the covariates vary.
    measured = replace(
        measured, intraclass_correlation=min(measured.intraclass_correlation, _MAX_INTRACLASS_CORRELATION)
    )
    return replace(study, encoded=replace(encoded, dependence=measured))


def _cannot_adjust(reason: str) -> ValueError:
    return ValueError(
        f"The tests can't be adjusted for the columns in keep: {reason}. Name fewer or coarser columns in keep."
    )


class _AdjustmentSearch:
    """A growing basis of what the covariates may do.

    A *factor* is a vector of which steps and products are tried. A *response* is a vector in which they are sought: the
    target's residuals, their size, or a principal component of the *markers*, which are the best columns' inputs.
    """

    def __init__(self, study: StudyDesign) -> None:
        encoded = study.encoded
        encoder = encoded.encoder
        self._study = study
        self._basis = study.covariates
        self._adjustments = [torch.zeros(0, len(study), dtype=torch.float32)]

        # A category's mean target is left out, because it is made from the target.
        is_usable = (encoder.variance > 0) & (encoder.input_kinds != EFFECT)
        self._inputs = np.flatnonzero(np.isin(encoder.input_columns, study.kept_columns) & is_usable)
        linear_terms = encoded.read_inputs(self._inputs).T
        self._skewed_scores = _normal_scores_if_skewed(encoded, self._inputs, linear_terms)
        self._factors = torch.cat([linear_terms, self._skewed_scores])[:_MAX_FACTORS]

        marker_inputs = np.flatnonzero(np.isin(encoder.input_columns, study.order[:_N_MARKERS]))
        self._markers = encoded.read_inputs(marker_inputs[:_N_MARKERS]).T

    @property
    def _dof(self) -> int:
        """The degrees of freedom that the basis leaves."""
        return len(self._study) - len(self._basis)

    def add_levels_and_splines(self) -> None:
        """Add what is always adjusted for, and refuse if that leaves too few degrees of freedom."""
        n_rows = len(self._study)
        self._add(self._level_indicators())
        self._add(torch.cat([self._splines(), self._skewed_scores]))
        self._add_all_products()
        if self._dof < max(_MIN_DOF_SHARE * n_rows, _MIN_DOF):
            raise _cannot_adjust(f"their levels and curves use up {len(self._basis):,} of the {n_rows:,} rows")

    def hidden_batch_column(self) -> int | None:
        """Return a numeric covariate whose spline leaves differences between its values, if there is one."""
        study = self._study
        responses = torch.cat([self._target_responses(), self._column_responses()]).numpy()
        for column in np.setdiff1d(study.kept_columns, study.batch_columns).tolist():
            if _shows_batches(study, column, responses):
                return column
        return None

    def finish(self) -> StudyDesign:
        """Add whatever else the covariates show, and return the study with all adjustments."""
        self._add_link_spline()
        n_before = len(self._basis)
        max_terms = min(self._dof // _DOF_PER_SELECTED_TERM, _MAX_SELECTED_TERMS)
        is_complete = self._select_terms(max_terms, follow_columns=True)
        if not is_complete:
            # What acts on the columns alone misleads no test, so only the target must be followed to the end.
            is_complete = self._select_terms(max_terms, follow_columns=False)
        if not is_complete:
            raise _cannot_adjust(f"they act on the target in more ways than {len(self._basis):,} terms can follow")
        if len(self._basis) > n_before:
            self._add_link_spline()  # The fitted values have changed.
        return replace(self._study, adjustments=torch.cat(self._adjustments))

    def _add(self, vectors: torch.Tensor) -> int:
        """Add vectors (vectors, rows) to the basis, and return the number of new axes."""
        axes = self._study.new_axes(vectors, self._basis)
        self._adjustments.append(axes)
        self._basis = self._basis.extended(axes)
        return len(axes)

    # Terms that are taken without a search

    def _level_indicators(self) -> torch.Tensor:
        """Return an indicator (levels, rows) for each batch that the fixed effects don't cover."""
        n_rows = len(self._study)
        codes_by_column = _codes_beyond_fixed_effects(self._study)
        n_levels = sum(int(codes.max()) + 1 for codes in codes_by_column)
        if n_levels > min(_MAX_LEVELS, _MAX_LEVEL_VALUES // n_rows):
            raise _cannot_adjust(f"beside the one with the most levels, they have {n_levels:,} more")
        indicators = [np.zeros((0, n_rows), dtype=bool)]
        indicators += [np.arange(codes.max() + 1)[:, None] == codes for codes in codes_by_column]
        return torch.from_numpy(np.vstack(indicators)).float()

    def _splines(self) -> torch.Tensor:
        """Return the linear terms and hinges (terms, rows) of the covariates that aren't batches."""
        encoded = self._study.encoded
        input_columns = encoded.encoder.input_columns
        inputs = self._inputs[~np.isin(input_columns[self._inputs], self._study.batch_columns)]
        basis = SplineBasis.of(encoded, inputs, n_hinges_for(len(encoded)), SINGLE_PROCESS, clip=False)
        terms = Terms().plus(SplineTerms.of(basis, input_columns[inputs], encoded))
        return terms.read(encoded)[1:]  # The first is the intercept.

    def _add_all_products(self) -> None:
        """Add the products of all pairs of factors if they are few, or if a joint F-test relates them to the target."""
        study = self._study
        firsts, seconds = torch.triu_indices(len(self._factors), len(self._factors), 1)
        n_products = len(firsts)
        if n_products <= _FREE_PRODUCTS_SHARE * len(study):
            self._add(self._factors[firsts] * self._factors[seconds])
            return
        if n_products > min(_TESTED_PRODUCTS_SHARE * self._dof, _MAX_TESTED_VALUES / len(study)):
            return

        axes = study.new_axes(self._factors[firsts] * self._factors[seconds], self._basis)
        if not len(axes):
            return
        residuals = study.target_residuals(self._basis)
        n_outputs = len(residuals)
        r_squared = float(((axes * study.weights) @ residuals.T).square().sum()) / n_outputs
        if _f_test_pvalue(r_squared, n_outputs * len(axes), n_outputs * (self._dof - len(axes))) < _PRODUCTS_ALPHA:
            self._add(axes)

    def _add_link_spline(self) -> None:
        """Add a spline of the target's fitted values, which allows for any link function. Those become factors too."""
        _, fitted = self._study.fit_target(self._basis)
        fitted = _standardized(_principal_components(fitted, _MAX_FITTED_COMPONENTS))
        # A link bends most in the tails. So the knots lie at evenly spaced normal scores, from -2 to 2.
        probabilities = special.ndtr(np.linspace(-2, 2, 1 + n_hinges_for(len(self._study))))
        knots = torch.from_numpy(np.quantile(fitted.numpy(), probabilities, axis=1).T).float()
        if knots.numel() < _LINK_DOF_SHARE * self._dof:
            for component, own_knots in zip(fitted, knots, strict=True):
                self._add(ramps(component, own_knots))
        self._factors = torch.cat([self._factors, fitted.clamp(-_FITTED_CLIP, _FITTED_CLIP)])

    # Double selection

    def _select_terms(self, max_terms: int, follow_columns: bool) -> bool:
        """Add significant steps and products, up to about ``max_terms``, and return whether none is left.

        A term that is added becomes a factor of later products, but not of steps.
        """
        row_orders = self._factors.argsort(dim=1, stable=True)
        n_added = 0
        while True:
            responses = self._target_responses()
            if follow_columns:
                responses = torch.cat([responses, self._column_responses()])
            # A needless term costs little, but a needless refusal much. So only the last round, which may refuse,
            # corrects for the number of responses.
            n_corrected_for = 1 if follow_columns else len(responses)
            terms = self._significant_terms(responses, row_orders, n_corrected_for)
            if not len(terms):
                return True
            if n_added >= max_terms:
                return False
            n_added += max(self._add(terms), 1)
            self._factors = torch.cat([self._factors, _standardized(terms)])

    def _significant_terms(
        self, responses: torch.Tensor, row_orders: torch.Tensor, n_corrected_for: int
    ) -> torch.Tensor:
        """Return each response's best step or product (terms, rows), if its score test passes the selection penalty.

        ``row_orders`` sorts the rows by each factor that may have steps. A squared z-score is about chi-squared with
        one degree of freedom under the null hypothesis, so the greatest of ``n`` is seldom above ``2 * log(n)``. That
        ``n`` counts the steps and products of ``n_corrected_for`` responses.
        """
        factors = self._factors
        weights = self._study.weights
        scores = responses * weights
        steps = _best_steps(factors[: len(row_orders)], row_orders, scores)
        search = ProductSearch(self._study, factors)
        pairs = [pair for response in responses for pair in search.best_pairs(response[None], _PRODUCTS_PER_RESPONSE)]
        candidates = torch.stack([*steps, *(search.product(first, second) for first, second in pairs)])
        new = self._basis.residuals(candidates)

        # The floor keeps rounding error from making a candidate that is in the basis significant.
        xtx = (new.square() @ weights).clamp(min=1e-5 * (candidates.square() @ weights) + 1e-9)
        squared_xty = (new @ scores.T).square()  # (candidates, responses)
        usual_z_squared = squared_xty / xtx[:, None] * self._dof
        # Where the noise varies, the sandwich estimate of the variance is the better one. A term must pass with both.
        robust_z_squared = squared_xty / (new.square() @ scores.square().T + 1e-30)
        best = torch.minimum(usual_z_squared, robust_z_squared).max(dim=0)

        n_tests = n_corrected_for * len(factors) * (len(factors) + _STEPS_PER_FACTOR)
        selection_penalty = chance_level(n_tests)
        return candidates[best.indices[best.values > selection_penalty].unique()]

    def _target_responses(self) -> torch.Tensor:
        """Return the target's residuals, and their sizes if those are tested, with unit norm."""
        responses = self._study.target_residuals(self._basis)
        sizes = residual_sizes(self._study, responses, self._basis)
        if sizes is not None:
            responses = torch.cat([responses, sizes])
        return self._with_unit_norm(responses)

    def _column_responses(self) -> torch.Tensor:
        """Return the principal components of the best columns' residuals, with unit norm."""
        residuals = self._basis.residuals(self._markers)
        return self._with_unit_norm(_principal_components(residuals, _N_MARKER_COMPONENTS))

    def _with_unit_norm(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors / (vectors.square() @ self._study.weights).sqrt().clamp(min=1e-6)[:, None]


def _normal_scores_if_skewed(encoded: EncodedData, inputs: np.ndarray, linear_terms: torch.Tensor) -> torch.Tensor:
    """Return the normal scores (some inputs, rows) of the inputs that are skewed numbers, given their values."""
    encoder = encoded.encoder
    scores = torch.from_numpy(normal_scores(encoded.read_inputs(inputs, clip=False).T.numpy()))
    is_skewed = torch.cosine_similarity(linear_terms, scores).numpy() < _MAX_CORRELATION_IF_SKEWED
    is_number = (encoder.input_kinds[inputs] == VALUE) & encoder.has_quadratic[inputs]
    return scores[is_skewed & is_number]


def _principal_components(vectors: torch.Tensor, max_components: int) -> torch.Tensor:
    """Return the leading unweighted components of vectors (vectors, rows), or the vectors if they are that few."""
    directions = leading_directions((vectors @ vectors.T).numpy(), max_components)
    return torch.from_numpy(directions).T @ vectors


def _standardized(vectors: torch.Tensor) -> torch.Tensor:
    return (vectors - vectors.mean(dim=1, keepdim=True)) / vectors.std(dim=1, keepdim=True).clamp(min=1e-6)


def _best_steps(factors: torch.Tensor, row_orders: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Return the indicator (steps, rows) of the sharpest step in any factor, for each response and width of window.

    A spline leaves of a step only a local jump. So this is a moving-sum scan for a change point: with the rows sorted
    by a factor, it compares the scores' sums in the windows just before and just after each cut.
    """
    n_rows = row_orders.shape[1]
    cuts = torch.linspace(1, n_rows - 1, min(_MAX_CUTS, n_rows - 1)).long()
    steps = []
    for score in scores:
        cumulative = torch.nn.functional.pad(score[row_orders].cumsum(dim=1), (1, 0))
        for divisor in _WINDOW_DIVISORS:
            width = n_rows // divisor + 1
            at_start = cumulative[:, (cuts - width).clamp(min=0)]
            at_end = cumulative[:, (cuts + width).clamp(max=n_rows)]
            jumps = at_start + at_end - 2 * cumulative[:, cuts]  # the sum after each cut, less the sum before it
            factor, cut = divmod(int(jumps.abs().argmax()), len(cuts))
            last_row_before = row_orders[factor, cuts[cut] - 1]
            steps.append(factors[factor] > factors[factor, last_row_before])
    return torch.stack(steps).float()


# Batches


def _batch_codes(study: StudyDesign, column: int) -> np.ndarray:
    """Return each row's level, numbered from 0. Missing values are one level."""
    return np.unique(study.encoded.read_column(column), return_inverse=True)[1]


def _has_few_levels(study: StudyDesign, column: int) -> bool:
    """Return whether a column is a category, or whole numbers with many rows for each."""
    if study.categorical[column]:
        return True
    values = np.unique(study.encoded.read_column(column))
    return _are_whole(values) and len(values) <= min(len(study) // _ROWS_PER_VALUE, _MAX_VALUES)


def _shows_batches(study: StudyDesign, column: int, responses: np.ndarray) -> bool:
    """Return whether rows with the same number in a column agree in any of the responses (responses, rows)."""
    values, codes, sizes = np.unique(study.encoded.read_column(column), return_inverse=True, return_counts=True)
    if (sizes > 1).sum() < 2:
        return False
    is_shared = sizes[codes] > 1
    lone_share = 1 - is_shared.mean()
    if _are_whole(values):
        alpha = _ALPHA_FOR_WHOLE_NUMBERS * _ALPHA_FACTOR_FOR_LONE_ROWS**lone_share
    elif lone_share <= _MAX_LONE_SHARE_OF_FRACTIONS:
        alpha = _ALPHA_FOR_FRACTIONS
    else:
        return False
    alpha *= min(_USUAL_RESPONSES / len(responses), 1)

    codes = np.unique(codes[is_shared], return_inverse=True)[1]
    weights = study.weights.double().numpy()[is_shared]
    return any(_batches_differ(response, codes, weights, alpha) for response in responses[:, is_shared])


def _rows_in_shared_batches(study: StudyDesign, columns: list[int]) -> np.ndarray:
    """Return the rows that aren't alone in their batch of any column. Dropping one row may leave another alone."""
    codes_by_column = [_batch_codes(study, column) for column in columns]
    rows = np.arange(len(study))
    while True:
        is_alone = np.zeros(len(rows), dtype=bool)
        for codes in codes_by_column:
            sizes = np.bincount(codes[rows])
            is_alone |= sizes[codes[rows]] == 1
        if not is_alone.any():
            return rows
        rows = rows[~is_alone]


def _codes_beyond_fixed_effects(study: StudyDesign) -> list[np.ndarray]:
    """Return the rows' codes in each batch column whose levels the study's fixed effects don't already span."""
    if study.fixed_effect_codes is None:
        return [_batch_codes(study, column) for column in study.batch_columns]
    others = [_batch_codes(study, column) for column in study.batch_columns[1:]]
    return [codes for codes in others if not _is_nested(study.fixed_effect_codes, codes)]


def _f_test_pvalue(r_squared: float, model_dof: float, residual_dof: float) -> float:
    """Return the p-value of ``F = (R² / model_dof) / ((1 - R²) / residual_dof)``.

    Under the null hypothesis, ``1 - R²`` has the beta distribution with ``residual_dof / 2`` and ``model_dof / 2``.
    """
    return float(special.betainc(residual_dof / 2, model_dof / 2, max(1 - r_squared, 0)))


def _batches_differ(response: np.ndarray, codes: np.ndarray, weights: np.ndarray, alpha: float) -> bool:
    """Return whether a weighted one-way analysis of variance is significant, and a robust check agrees.

    The check takes the sum of products of different rows in one batch, which is the sum of squares between batches less
    each row's own square. For independent rows it has a mean of 0, whatever each row's variance is.
    """
    batch_weights = np.bincount(codes, weights)
    n_batches = len(batch_weights)
    deviations = weights * (response - np.average(response, weights=weights))
    between = np.bincount(codes, deviations) ** 2 / batch_weights
    r_squared = between.sum() / (np.sum(deviations**2 / weights) + 1e-30)
    pvalue = _f_test_pvalue(r_squared, n_batches - 1, len(codes) - n_batches)

    own_squares = np.bincount(codes, deviations**2) / batch_weights
    cross_products = np.sum(between - own_squares)
    variance = 2 * np.sum(own_squares**2 - np.bincount(codes, deviations**4) / batch_weights**2)
    return bool(pvalue < alpha and cross_products > _MIN_ROBUST_Z * math.sqrt(max(variance, 0)))


def _are_whole(values: np.ndarray) -> bool:
    return not (values[np.isfinite(values)] % 1).any()


def _is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Return whether each inner level lies within one outer level, given each row's two codes."""
    outer_of_inner = np.zeros(inner.max() + 1, dtype=outer.dtype)
    outer_of_inner[inner] = outer
    return bool((outer_of_inner[inner] == outer).all())
