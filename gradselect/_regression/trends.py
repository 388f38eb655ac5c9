"""Two slow series go together by luck all the time. So each gate is tested band by band of time, where a slow one has
only as much evidence as it has independent changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special, stats

from gradselect._dataset.dependence import Band
from gradselect._dataset.source import spans
from gradselect._gates.context import FitContext
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.model import GateOrder, RegressionModel
from gradselect._regression.residual import benjamini_hochberg
from gradselect._regression.ridge import NestedFits
from gradselect._regression.terms import AdditiveBasis, Terms
from gradselect._utils.linalg import LeastSquares, leading_directions
from gradselect._utils.processes import Processes

_MAX_TERMS, _MAX_OUTPUTS, _MAX_VALUES = 8, 8, 1 << 22
# A band of the target is capped at this many times its root mean square.
_CAP = 2.5
# A gate is slow if its effective number of rows is at most this share of all.
_SLOW = 0.6
# At these false discovery rates, a link is proven, or plausible.
_PROVEN, _PLAUSIBLE = 0.05, 0.3
# A slow gate does no harm unless the noise is slow too, and so raises the variance of its link by this factor.
_HARMFUL = 1.5
# A column that moves one way by this share of all its steps only tells the time.
_ONE_WAY = 0.9


@dataclass(frozen=True)
class TrendTests:
    """For each gate, in the order given."""

    pvalues: np.ndarray  # of its link with the target
    proven: np.ndarray  # masks
    doubted: np.ndarray  # slow, unproven, and in slow noise
    plausible: np.ndarray


def trend_tests(
    encoded: EncodedData, targets: torch.Tensor, gates: np.ndarray, additive: AdditiveBasis, processes: Processes
) -> TrendTests:
    """``targets`` are (outputs, rows), and the gates come best first. Processes may share their times, and so their
    luck: their figures are averaged, not added."""
    dependence, targets = encoded.dependence, targets.cpu().double()
    targets = (
        torch.from_numpy(leading_directions(processes.sum((targets @ targets.T).numpy()), _MAX_OUTPUTS)).T @ targets
    )
    n_rows = processes.sum(len(encoded))
    parts = [gates[span] for span in spans(len(gates), _MAX_VALUES * processes.size // (_MAX_TERMS * n_rows))]
    of_targets, share = [list(map(_winsorize, bands)) for bands in dependence.series(targets)], len(encoded) / n_rows
    found = []
    for values in (_terms(encoded, part, additive) for part in parts):
        bands = dependence.changes(values[:, 0])
        spectra = _spectra(bands, len(values))
        slow = processes.sum(share * _inflation(spectra, spectra, bands)) > 1 / _SLOW
        series = zip(dependence.series(values.flatten(0, 1)), of_targets, strict=True)
        z = processes.sum(share * np.max([_z_scores(*pair, slow) for pair in series], axis=0))
        found.append((values[:, 0].numpy().copy(), slow, z))
    lines, slow, z = map(np.concatenate, zip(*found, strict=True))
    line, pvalues = torch.from_numpy(lines), np.minimum(4 * len(targets) * len(of_targets) * special.ndtr(-z), 1)

    def passing(rate: float) -> np.ndarray:
        passed = np.zeros(len(gates), dtype=bool)
        for kind in map(np.flatnonzero, (slow, ~slow)):
            passed[kind[benjamini_hochberg(-special.ndtri(pvalues[kind]), rate)]] = True
        return passed

    proven, plausible = passing(_PROVEN), passing(_PLAUSIBLE)
    known = torch.cat([line.new_ones(1, len(encoded)), line[proven]])
    products, links = (processes.sum((known @ part.T).numpy()) for part in (known, targets))
    left = targets - torch.from_numpy(LeastSquares(products, 1e-3).solve(links)).T @ known
    harm = _harm(dependence.changes(line), dependence.changes(left), len(gates))
    doubted = slow & ~proven & (processes.sum(share * harm) > _HARMFUL)

    # A clock can't be proven, but a forecast needs one if the target has a trend.
    earlier, later = dependence.neighbours()
    steps = line[:, later] - line[:, earlier]
    clocks = doubted & (
        processes.sum(steps.sum(dim=1).abs().numpy()) > _ONE_WAY * processes.sum(steps.abs().sum(dim=1).numpy())
    )
    doubted[np.flatnonzero(clocks)[:1]] = False
    return TrendTests(pvalues, proven, doubted, plausible | clocks)


def _terms(encoded: EncodedData, gates: np.ndarray, additive: AdditiveBasis) -> torch.Tensor:
    """(gates, terms, rows), padded with zeros. The first is the line of the input with the most evidence."""
    curves, sorter = additive.spline_terms(gates), np.argsort(gates)
    owners = sorter[np.searchsorted(gates, curves.gates, sorter=sorter)]
    order = np.lexsort([curves.inputs, -additive.z_squared[curves.inputs], owners])
    places = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    order, places = order[places < _MAX_TERMS], places[places < _MAX_TERMS]
    values = torch.zeros(len(gates), _MAX_TERMS, len(encoded), dtype=torch.float64)
    values[owners[order], places] = Terms().plus(curves.take(order)).read(encoded)[1:].cpu().double()
    return values


def _z_scores(terms: Sequence[Band], targets: Sequence[Band], slow: np.ndarray) -> np.ndarray:
    """For each gate, the best of four ways to add up its bands' z-scores: those of its line or of all its terms, and
    with equal weights or by the root of the bands' freedom."""
    if not terms:
        return np.zeros(len(slow))
    tests = [_band(*pair, len(slow)) for pair in zip(terms, targets, strict=True)]
    scores, weights = map(np.stack, zip(*tests, strict=True))
    weights[0][:, slow] *= not terms[0].is_tied  # it may drift among rows of one time too, in an order that is unknown
    # How the z-scores of two unrelated random walks correlate, between bands that lie so far apart.
    apart, found = np.abs(np.subtract.outer(*2 * [np.arange(len(terms))])), []
    correlations = np.eye(len(terms)) + 0.75 * (1 - 0.25**apart) * 0.5 ** (apart / 2)
    for factors in (weights > 0, np.sqrt(weights)):  # (bands, line or all, gates, outputs)
        variances = np.einsum("a...,ab,b...->...", factors, correlations, factors)
        line, curved = (factors * scores).sum(axis=0) / np.sqrt(np.maximum(variances, 1e-9))
        found += [np.abs(line), curved]
    return np.max(found, axis=(0, 2))


def _band(terms: Band, target: Band, n_gates: int) -> tuple[np.ndarray, np.ndarray]:
    """The z-scores (line or all, gates, outputs) of a t-test and an F-test, and their freedom if they can be made."""
    values, squares = terms.values.unflatten(0, (n_gates, -1)), target.values.square().sum(dim=1)
    products, links = values @ values.mT, values @ target.values.T / squares.sqrt().clamp(min=1e-30)
    sizes, axes = torch.linalg.eigh(products)
    present = sizes > 1e-6 * sizes[:, -1:] + 1e-9
    slopes = links[:, 0] / products[:, :1, 0].sqrt().clamp(min=1e-30)
    whole = ((axes.mT @ links).square() * (present / sizes.clamp(min=1e-30))[..., None]).sum(dim=1)
    explained = torch.stack([slopes.square(), whole]).numpy().clip(0, 1 - 1e-9)
    n_terms = torch.stack([products[:, 0, 0] > 1e-9, present.sum(dim=1)]).numpy()[..., None]
    spare = terms.dof - n_terms
    usable = (n_terms > 0) & (spare > 0) & (squares.numpy() > 1e-9)
    chances = stats.beta.sf(explained, np.maximum(n_terms, 1) / 2, np.maximum(spare, 1) / 2).clip(1e-300, 1 - 1e-4)
    scores = np.stack([-special.ndtri(chances[0] / 2) * np.sign(slopes.numpy()), -special.ndtri(chances[1])])
    return scores, usable * spare


def _spectra(bands: Sequence[Band], n_series: int) -> np.ndarray:
    """(series, bands): each band's sum of squares."""
    return np.reshape([band.values.square().sum(dim=1).numpy() for band in bands], (len(bands), n_series)).T


def _inflation(first: np.ndarray, second: np.ndarray, bands: Sequence[Band]) -> np.ndarray:
    """For series with these spectra: the variance of their chance correlation, over that for independent rows."""
    freedoms = np.array([band.dof for band in bands])
    sizes = first.sum(axis=1) * second.sum(axis=1)
    return (first * second * freedoms.sum() / freedoms).sum(axis=1) * (sizes > 1e-9) / np.maximum(sizes, 1e-9)


def _harm(lines: Sequence[Band], noise: Sequence[Band], n_gates: int) -> np.ndarray:
    """Each line's inflation beside the noise; or beside what it leaves of that, if it explains the slow part."""
    if not lines:
        return np.zeros(n_gates)
    own, others = _spectra(lines, n_gates), _spectra(noise, len(noise[0].values)).sum(axis=0, keepdims=True)
    links = np.stack([(line.values @ band.values.T).numpy() for line, band in zip(lines, noise, strict=True)], axis=1)
    slopes = links.sum(axis=1, keepdims=True) / np.maximum(own.sum(axis=1), 1e-9)[:, None, None]
    left = others - (slopes * (2 * links - slopes * own[..., None])).sum(axis=2)
    return np.minimum(_inflation(own, others, lines), _inflation(own, left, lines))


def _winsorize(band: Band) -> Band:
    """A jump, such as one over a gap in time, hits many series at once. Capped, it can't prove a link on its own."""
    values = band.values
    for _ in range(3):
        limit = _CAP * values.square().mean(dim=1, keepdim=True).sqrt()
        values = values.clamp(-limit, limit)
    return band._replace(values=values)


# The ranking and count are made without regard to time. Then gates that may only trend with the target go back.


def demote_trends(model: RegressionModel, order: GateOrder, count: int, context: FitContext) -> tuple[GateOrder, int]:
    """Move back the gates that may only trend with the target, and return the new order and count.

    ``count`` is that of the gates which were kept without regard to time. The new one is 0 if all of those are in
    doubt. If no gate moves, ``order`` itself is returned.
    """
    ranking = order.ranking
    sample = model.prescreening.sample
    n_given = len(context.roles.kept)
    gates = ranking.order[n_given : len(model.gates)]
    if sample.dependence.times is None or not len(gates):
        return order, count
    residuals = model.prescreening.kept_fit.residuals_of(sample)
    tests = trend_tests(sample, residuals, gates, model.terms.additive, context.processes)
    if not tests.doubted.any():
        return order, count

    # Tier 0 is trusted and matters, 1 is in doubt but plausible, 2 is trusted but faint, and 3 is the rest.
    places = n_given + np.arange(len(gates))
    is_significant = places < order.n_significant
    conditions = [~tests.doubted & (is_significant | tests.proven), is_significant & tests.plausible, ~tests.doubted]
    tiers = np.select(conditions, [0, 1, 2], 3)
    by_tier = np.argsort(tiers, kind="stable")
    is_wanted = (tiers == 0) | ((tiers == 1) & tests.proven.any()) | ((tiers == 2) & (places < count))
    n_wanted = 1 + int(np.flatnonzero(is_wanted[by_tier]).max(initial=-1))

    leaders = np.append(ranking.order[:n_given], gates[by_tier])
    sorter = np.argsort(model.gates)
    losses = NestedFits(model.fit, sorter[np.searchsorted(model.gates, leaders, sorter=sorter)]).losses
    ranking = ranking.with_leaders(leaders, losses, ranking.pass_records)

    for_budgets = order.budget_regression
    if for_budgets is not None:  # no budget is to buy a gate for a trend
        is_distrusted = np.isin(for_budgets.gates, gates[tests.doubted & ~is_wanted])
        for_budgets = replace(for_budgets, penalties=np.where(is_distrusted, np.inf, for_budgets.penalties))
    return replace(order, ranking=ranking, budget_regression=for_budgets), n_given + n_wanted
