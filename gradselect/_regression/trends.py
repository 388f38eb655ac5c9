"""Tests that tell a real association in time from a shared trend, and the step that moves mere trends back.

Two slowly changing series are often correlated by chance. So ``trend_tests`` splits each series into *bands* of time:
its changes over one step, two steps, four and so on, which are Haar's wavelets. A band's numbers are about independent
even for a random walk, so ordinary tests hold within it, and a slow series has only as much evidence as it has changes.
A series' *spectrum* is its sum of squares in each band.

Rows that share a time have no known order, so their differences can't be split like that. But those of different times
are independent. So a column is also proven if it predicts in the same way within most periods.

The ranking and the count are made without regard to time. ``demote_trends`` then corrects both by those tests.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special, stats

from gradselect._dataset.dependence import Band, Dependence
from gradselect._dataset.source import spans
from gradselect._gates.settings import FitContext
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.model import TREND, GateOrder, RegressionModel
from gradselect._regression.terms import AdditiveBasis, Terms, ranks_within_runs, slots_of
from gradselect._utils.linalg import LeastSquares, leading_directions
from gradselect._utils.processes import Processes
from gradselect._utils.significance import benjamini_hochberg

# A gate is tested on at most this many terms, which is the whole spline of one input.
_MAX_TERMS = 8
# Of more outputs than this, only so many principal components are tested, which bounds the time.
_MAX_OUTPUTS = 8
# Gates are tested in groups whose terms have at most this many values, which take 32 MiB in float64.
_MAX_VALUES = 1 << 22
# ``_best_z_scores`` takes the best of this many tests, for which the p-values are corrected.
_N_TESTS = 4
# ``_z_scores_within_times`` takes the best of this many more.
_N_TESTS_WITHIN_TIMES = 2
# It joins the times into at most this many periods. That is enough for a t-test, and long ones are more independent.
_MAX_PERIODS = 30
# Two or three times may show little drift by chance, so the harm of the drift within them is taken this many times.
_DRIFT_MARGIN = 10.0

# A band of the target is clipped at this many times its root mean square, which about 1% of normal values exceed.
_WINSOR_LIMIT = 2.5
# Clipping lowers the root mean square, which a jump had raised. So it is done this many times.
_WINSOR_ROUNDS = 3
# A gate is slow if its autocorrelation leaves it an effective number of rows below this share of all.
_SLOW_SHARE = 0.6
# An association is proven at this false discovery rate.
_PROVEN_RATE = 0.05
# It is plausible at this one, which only decides how far back a gate moves.
_PLAUSIBLE_RATE = 0.3
# A slow gate misleads only if the noise is slow too, and raises the variance of a chance correlation by this factor.
_HARMFUL_INFLATION = 1.5
# A column only tells the time if its net movement is this share of all its movement.
_CLOCK_SHARE = 0.9
# The ridge, in rows, for the fit on the proven gates' lines. It only keeps copies from making that fit singular.
_RIDGE = 1e-3
# A smaller product of two norms than this is rounding error, as is left of a term that is constant within each time.
_MIN_NORM = 1e-6


@dataclass(frozen=True)
class TrendTests:
    """What the tests found. Each array has a value for each gate, in the order in which they were given."""

    pvalues: np.ndarray  # of the gate's association with the target
    proven: np.ndarray  # a mask of the significant ones
    doubted: np.ndarray  # a mask of those that are slow and unproven, in slow noise
    plausible: np.ndarray  # a mask of those that pass at a looser rate, or are doubted for only telling the time


def demote_trends(model: RegressionModel, order: GateOrder, count: int, context: FitContext) -> tuple[GateOrder, int]:
    """Move back the gates that may only trend with the target, and return the new order and count.

    ``count`` is that of the gates which were kept without regard to time. The new one is 0 if all of those are in
    doubt. If no gate moves, ``order`` itself is returned.
    """
    ranking = order.ranking
    sample = model.prescreening.sample
    n_given = len(context.roles.kept)
    gates = ranking.order[n_given : order.n_usable]
    if sample.dependence.times is None or not len(gates):
        return order, count
    residuals = model.prescreening.kept_fit.residuals_of(sample)
    tests = trend_tests(sample, residuals, gates, model.terms.additive, context.processes)
    if not tests.doubted.any():
        return order, count

    new_order, is_wanted = _sort_by_trust(tests, order.n_significant - n_given, count - n_given)
    n_wanted = 1 + int(np.flatnonzero(is_wanted[new_order]).max(initial=-1))  # up to the last one that is wanted
    barred = ranking.order[order.n_usable : len(model.gates)]
    leaders = np.concatenate([ranking.order[:n_given], gates[new_order], barred])
    losses = model.losses(slots_of(leaders, model.gates), n_given)
    ranking = ranking.with_leaders(leaders, losses, ranking.pass_records)

    trends = gates[tests.doubted & ~is_wanted]
    set_aside = {**order.set_aside, **dict.fromkeys(trends.tolist(), TREND)}
    for_budgets = order.budget_regression
    if for_budgets is not None:  # no budget is to buy a gate for a trend
        is_barred = np.isin(for_budgets.gates, trends)
        for_budgets = replace(for_budgets, penalties=np.where(is_barred, np.inf, for_budgets.penalties))
    return replace(order, ranking=ranking, budget_regression=for_budgets, set_aside=set_aside), n_given + n_wanted


def trend_tests(
    encoded: EncodedData, targets: torch.Tensor, gates: np.ndarray, additive: AdditiveBasis, processes: Processes
) -> TrendTests:
    """Test each of ``gates``, which come best first, for an association with ``targets`` (outputs, rows) in time."""
    dependence = encoded.dependence
    targets = targets.cpu().double()
    directions = leading_directions(processes.sum((targets @ targets.T).numpy()), _MAX_OUTPUTS)
    targets = torch.from_numpy(directions).T @ targets

    lines, is_slow, pvalues = _test_gates(encoded, targets, gates, additive, processes)
    proven = _discoveries(pvalues, is_slow, _PROVEN_RATE)
    plausible = _discoveries(pvalues, is_slow, _PLAUSIBLE_RATE)

    noise = _residuals(targets, lines[proven], processes)
    inflation = _inflation_in_noise(dependence.changes(lines), dependence.changes(noise), len(gates))
    doubted = is_slow & ~proven & (_average(inflation, len(encoded), processes) > _HARMFUL_INFLATION)

    # A column that only tells the time can't be proven, but a forecast needs one if the target has a trend.
    is_clock = doubted & _moves_one_way(lines, dependence, processes)
    if is_clock.any():
        doubted[np.argmax(is_clock)] = False  # the best one stays
    return TrendTests(pvalues, proven, doubted, plausible | is_clock)


def _sort_by_trust(tests: TrendTests, n_significant: int, n_counted: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the tested gates' positions in their new order, and a mask (in the old order) of those to keep.

    Without regard to time, the first ``n_significant`` of them were significant, and the first ``n_counted`` were kept.
    They now come in four tiers: trusted and important, in doubt but plausible, trusted but faint, and the rest.
    """
    positions = np.arange(len(tests.doubted))
    is_significant = positions < n_significant
    is_important = ~tests.doubted & (is_significant | tests.proven)
    is_plausible = ~is_important & is_significant & tests.plausible
    is_faint = ~is_important & ~tests.doubted
    tiers = np.select([is_important, is_plausible, is_faint], [0, 1, 2], 3)

    is_wanted = is_important | (is_faint & (positions < n_counted))
    if tests.proven.any():  # only then is the target known to be more than a trend of its own
        is_wanted |= is_plausible
    return np.argsort(tiers, kind="stable"), is_wanted


def _test_gates(
    encoded: EncodedData, targets: torch.Tensor, gates: np.ndarray, additive: AdditiveBasis, processes: Processes
) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
    """Return the gates' linear terms (gates, rows), a mask of the slow gates, and each gate's p-value.

    A panel is tested in three parts: each subject's own course, the course that they share, and their levels.
    If rows share a time, their differences are one more part.
    """
    dependence = encoded.dependence
    target_parts = [list(map(_winsorize, bands)) for bands in dependence.series(targets)]
    target_ties = dependence.ties(targets)
    group_size = _MAX_VALUES * processes.size // (_MAX_TERMS * processes.sum(len(encoded)))
    lines = torch.empty(len(gates), len(encoded), dtype=torch.float64)
    is_slow = np.empty(len(gates), dtype=bool)
    z_scores = np.empty(len(gates))
    for group in spans(len(gates), group_size):
        values = _read_terms(encoded, gates[group], additive)
        lines[group] = values[:, 0]
        is_slow[group] = _average(_own_inflation(values[:, 0], dependence), len(encoded), processes) > 1 / _SLOW_SHARE
        by_part = [
            _best_z_scores(term_bands, target_bands, is_slow[group])
            for term_bands, target_bands in zip(dependence.series(values.flatten(0, 1)), target_parts, strict=True)
        ]
        if target_ties is not None:
            by_part.append(_z_scores_within_times(values, target_ties, dependence))
        z_scores[group] = _average(np.max(by_part, axis=0), len(encoded), processes)

    # Bonferroni's correction, for having taken the best over the tests, the outputs and the parts.
    n_tests = _N_TESTS * len(target_parts)
    if processes.sum(int(target_ties is not None)):
        n_tests += _N_TESTS_WITHIN_TIMES
    return lines, is_slow, np.minimum(n_tests * len(targets) * special.ndtr(-z_scores), 1)


def _average(values: np.ndarray, n_own_rows: int, processes: Processes) -> np.ndarray:
    """Return the mean of each process's values, weighted by its rows.

    Processes may share their times, and so their chance correlations. So their evidence is averaged, and not added.
    """
    return processes.sum(n_own_rows / processes.sum(n_own_rows) * values)


def _discoveries(pvalues: np.ndarray, is_slow: np.ndarray, rate: float) -> np.ndarray:
    """Return a mask of the gates that are significant at this false discovery rate.

    Slow and quick gates are judged apart, so that discoveries among the quick ones don't ease the test of the slow.
    """
    is_significant = np.zeros(len(pvalues), dtype=bool)
    for family in (np.flatnonzero(is_slow), np.flatnonzero(~is_slow)):
        is_significant[family[benjamini_hochberg(-special.ndtri(pvalues[family]), rate)]] = True
    return is_significant


def _residuals(targets: torch.Tensor, lines: torch.Tensor, processes: Processes) -> torch.Tensor:
    """Return what a regression on a constant and ``lines`` (gates, rows) leaves of ``targets`` (outputs, rows)."""
    terms = torch.cat([lines.new_ones(1, lines.shape[1]), lines])
    xtx = processes.sum((terms @ terms.T).numpy())
    xty = processes.sum((terms @ targets.T).numpy())
    return targets - torch.from_numpy(LeastSquares(xtx, _RIDGE).solve(xty)).T @ terms


def _moves_one_way(lines: torch.Tensor, dependence: Dependence, processes: Processes) -> np.ndarray:
    """Return a mask of the series (gates, rows) that nearly always rise with time, or nearly always fall."""
    earlier, later = dependence.neighbours()
    steps = lines[:, later] - lines[:, earlier]
    net_movement = processes.sum(steps.sum(dim=1).abs().numpy())
    all_movement = processes.sum(steps.abs().sum(dim=1).numpy())
    return net_movement > _CLOCK_SHARE * all_movement


def _read_terms(encoded: EncodedData, gates: np.ndarray, additive: AdditiveBasis) -> torch.Tensor:
    """Return the gates' terms (gates, terms, rows), padded with zeros. Each one's first is its best input's line."""
    splines = additive.spline_terms(gates)
    slots = slots_of(splines.gates, gates)
    terms = np.lexsort([splines.inputs, -additive.z_squared[splines.inputs], slots])  # by gate, then best input first
    positions = ranks_within_runs(slots[terms])
    terms = terms[positions < _MAX_TERMS]
    positions = positions[positions < _MAX_TERMS]

    values = torch.zeros(len(gates), _MAX_TERMS, len(encoded), dtype=torch.float64)
    values[slots[terms], positions] = Terms().plus(splines.take(terms)).read(encoded)[1:].cpu().double()
    return values


def _best_z_scores(term_bands: Sequence[Band], target_bands: Sequence[Band], is_slow: np.ndarray) -> np.ndarray:
    """Return each gate's best z-score, over the outputs and four ways to combine its bands.

    We combine the tests of its line, or those of all its terms. The bands get equal weights a, or the roots of their
    degrees of freedom. By Stouffer's method, the z-score is ``aᵀz / √(aᵀCa)``, where C is the bands' correlation.
    """
    if not term_bands:
        return np.zeros(len(is_slow))
    tests = []
    for terms, target in zip(term_bands, target_bands, strict=True):
        band_dof = np.full((len(is_slow), len(target.values)), terms.dof, dtype=np.float64)
        if terms.is_tied and terms.dof:
            band_dof[is_slow] = _dof_of_ties(term_bands, target_bands)[is_slow]
        tests.append(_test_band(terms.values.unflatten(0, (len(is_slow), -1)), target.values, band_dof))
    z_scores, dof = map(np.stack, zip(*tests, strict=True))  # both (bands, line or all terms, gates, outputs)

    # This approximates how the z-scores of two unrelated random walks correlate, between bands that lie so far apart.
    numbers = np.arange(len(term_bands))
    distances = np.abs(numbers[:, None] - numbers)
    correlations = np.eye(len(term_bands)) + 0.75 * (1 - 0.25**distances) * 0.5 ** (distances / 2)

    combined = []
    for weights in (dof > 0, np.sqrt(dof)):
        variances = np.einsum("a...,ab,b...->...", weights, correlations, weights)
        of_line, of_all_terms = (weights * z_scores).sum(axis=0) / np.sqrt(np.maximum(variances, 1e-9))
        combined += [np.abs(of_line), of_all_terms]
    return np.max(combined, axis=(0, 2))


def _dof_of_ties(term_bands: Sequence[Band], target_bands: Sequence[Band]) -> np.ndarray:
    """Return the degrees of freedom (gates, outputs) that the first band, of ties, has for slow gates.

    Those may drift among the rows of one time too, but by less than they do between the times. Let f and g be the sums
    of squares between the times over those within, for the line and for the target. At worst, all of that drift is
    one shared movement, which adds ``f g`` to the variance ``1 / dof`` of their chance correlation.
    """

    def drift_ratios(bands: Sequence[Band]) -> np.ndarray:
        spectra = _spectra(bands, len(bands[0].values))
        return spectra[:, 1:].sum(axis=1) / np.maximum(spectra[:, 0], 1e-9)

    of_lines = drift_ratios(term_bands)[::_MAX_TERMS]
    return 1 / (1 / term_bands[0].dof + _DRIFT_MARGIN * np.outer(of_lines, drift_ratios(target_bands)))


def _z_scores_within_times(values: torch.Tensor, target: Band, dependence: Dependence) -> np.ndarray:
    """Return each gate's best z-score for predicting the target among rows of one time, alike in most periods.

    ``values`` are the gates' terms (gates, terms, rows), and ``target`` holds the target's ties. In each period, a term
    gets a score: its correlation with the target, times the root of the rows. Series that drift within a period can
    have any score, but it is as likely to be negative as positive, whatever the other periods' are. So we test whether
    the scores have a mean of zero, as Fama and MacBeth (1973) do with slopes. Regressing a constant on the scores
    gives that test: Student's for the line, and Hotelling's for all terms.
    """
    terms = dependence.ties(values.flatten(0, 1))
    assert terms is not None
    times, time_of_row = np.unique(target.ranks, return_inverse=True)
    n_periods = min(len(times), _MAX_PERIODS)
    periods = torch.from_numpy(time_of_row * n_periods // len(times))

    def by_period(summands: torch.Tensor) -> torch.Tensor:
        return summands.new_zeros(len(summands), n_periods).index_add_(1, periods, summands)

    n_rows = torch.bincount(periods)
    term_squares = by_period(terms.values.square())
    constant = values.new_ones(1, n_periods)
    z_scores = []
    for output in target.values.split(1):
        norms = (term_squares * by_period(output.square()) / n_rows).sqrt()
        scores = torch.where(norms > _MIN_NORM, by_period(terms.values * output) / norms, 0)
        (of_line, of_all_terms), dof = _test_band(scores.unflatten(0, values.shape[:2]), constant, n_periods)
        z_scores.append(np.where(dof > 0, [np.abs(of_line), of_all_terms], 0))
    return np.max(z_scores, axis=(0, 1, 3))


def _test_band(terms: torch.Tensor, target: torch.Tensor, dof: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Make a t-test of each gate's line, and an F-test of all its terms, in one band.

    ``terms`` is (gates, terms, the band's numbers), and ``target`` is (outputs, the band's numbers).
    Return the z-scores (2, gates, outputs), of which the line's has the sign of its slope, and the residual degrees of
    freedom, which are 0 where no test can be made. Without an association, the R² of k terms in a band with n degrees
    of freedom follows ``Beta(k / 2, (n − k) / 2)``, which gives both tests.
    """
    yty = target.square().sum(dim=1)
    xty = terms @ target.T / yty.sqrt().clamp(min=1e-30)  # for a target of unit length
    correlations, r_squared, ranks = _fits_in_band(terms @ terms.mT, xty)

    residual_dof = dof - ranks
    pvalues = stats.beta.sf(r_squared.clip(0, 1 - 1e-9), np.maximum(ranks, 1) / 2, np.maximum(residual_dof, 1) / 2)
    pvalues = pvalues.clip(1e-300, 1 - 1e-4)  # keeps the z-scores finite
    z_scores = np.stack([-special.ndtri(pvalues[0] / 2) * np.sign(correlations), -special.ndtri(pvalues[1])])
    is_testable = (ranks > 0) & (residual_dof >= 1) & (yty.numpy() > 1e-9)
    return z_scores, np.where(is_testable, residual_dof, 0)


def _fits_in_band(xtx: torch.Tensor, xty: torch.Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress a target of unit length on each gate's line, and on all its terms.

    Return the line's correlations (gates, outputs), both fits' R² (2, gates, outputs), and their ranks (2, gates, 1).
    A band often has fewer numbers than a gate has terms, and the test must count exactly the directions that the fit
    uses. A ridge gives no such rank, so ``R² = xtyᵀ xtx⁺ xty`` is taken over the eigenvectors that aren't null.
    """
    correlations = xty[:, 0] / xtx[:, :1, 0].sqrt().clamp(min=1e-30)
    eigenvalues, eigenvectors = torch.linalg.eigh(xtx)
    is_spanned = eigenvalues > 1e-6 * eigenvalues[:, -1:] + 1e-9
    inverse_eigenvalues = is_spanned / eigenvalues.clamp(min=1e-30)
    of_all_terms = ((eigenvectors.mT @ xty).square() * inverse_eigenvalues[..., None]).sum(dim=1)
    r_squared = torch.stack([correlations.square(), of_all_terms])
    ranks = torch.stack([xtx[:, 0, 0] > 1e-9, is_spanned.sum(dim=1)])
    return correlations.numpy(), r_squared.numpy(), ranks.numpy()[..., None]


def _spectra(bands: Sequence[Band], n_series: int) -> np.ndarray:
    """Return each series' sum of squares in each band, as an array (series, bands)."""
    return np.reshape([band.values.square().sum(dim=1).numpy() for band in bands], (len(bands), n_series)).T


def _inflation(first: np.ndarray, second: np.ndarray, bands: Sequence[Band]) -> np.ndarray:
    """Return the variance of the chance correlation of series with these spectra, over that for independent rows.

    With the shares f and g of their sums of squares in each band, that variance is ``Σ f g / dof`` over the bands. For
    independent rows, it is ``1 / Σ dof``. A constant series gets 0.
    """
    dof = np.array([band.dof for band in bands])
    totals = first.sum(axis=1) * second.sum(axis=1)
    inflation = (first * second * dof.sum() / dof).sum(axis=1) / np.maximum(totals, 1e-9)
    return np.where(totals > 1e-9, inflation, 0)


def _own_inflation(lines: torch.Tensor, dependence: Dependence) -> np.ndarray:
    """Return each line's inflation beside a series like itself, which is its rows over its effective number of rows."""
    bands = dependence.changes(lines)
    spectra = _spectra(bands, len(lines))
    return _inflation(spectra, spectra, bands)


def _inflation_in_noise(line_bands: Sequence[Band], noise_bands: Sequence[Band], n_gates: int) -> np.ndarray:
    """Return each line's inflation beside the noise, or beside what the line leaves of the noise, if that is less.

    The second is less if the noise is only slow because this line's own effect is still in it.
    """
    if not line_bands:
        return np.zeros(n_gates)
    line_spectra = _spectra(line_bands, n_gates)
    noise_spectrum = _spectra(noise_bands, len(noise_bands[0].values)).sum(axis=0, keepdims=True)

    # With one slope b for all bands, a line x leaves ‖r − bx‖² = rᵀr − b (2 xᵀr − b xᵀx) of the noise r in each.
    by_band = [(line.values @ noise.values.T).numpy() for line, noise in zip(line_bands, noise_bands, strict=True)]
    xtr = np.stack(by_band, axis=1)  # (gates, bands, outputs)
    slopes = xtr.sum(axis=1, keepdims=True) / np.maximum(line_spectra.sum(axis=1), 1e-9)[:, None, None]
    residual_spectra = noise_spectrum - (slopes * (2 * xtr - slopes * line_spectra[..., None])).sum(axis=2)
    return np.minimum(
        _inflation(line_spectra, noise_spectrum, line_bands), _inflation(line_spectra, residual_spectra, line_bands)
    )


def _winsorize(band: Band) -> Band:
    """Clip a band's outliers. A jump, as over a break in time, hits many series at once, and must prove nothing."""
    values = band.values
    for _ in range(_WINSOR_ROUNDS):
        limit = _WINSOR_LIMIT * values.square().mean(dim=1, keepdim=True).sqrt()
        values = values.clamp(-limit, limit)
    return band._replace(values=values)
