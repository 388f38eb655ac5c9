"""Columns that change only the spread of the target.

They can't lower a squared error, so the regression takes them for noise. But they matter to anyone who predicts a
quantile or an interval, so they go ahead of the columns that show nothing at all.
"""

from dataclasses import replace

import numpy as np

from gradselect._gates.batches import weighted_sample
from gradselect._gates.preparation import score_inputs, with_standardised_targets
from gradselect._gates.settings import FitContext
from gradselect._gates.univariate import MAX_LIVE_GATES
from gradselect._regression.model import GateOrder, RegressionModel
from gradselect._utils.linalg import LeastSquares, product
from gradselect._utils.significance import excess_over_chance

# The search takes this many rows. An effect on the spread that is too faint for those is of little use.
_SEARCH_ROWS = 2000
# The ridge, in rows, for the fit of the residuals' sizes. It only keeps that fit from being singular.
_RIDGE = 1e-2
# At most this many gates move, so that the many copies of one don't push all else back.
_MAX_MOVED = 5


def promote_spread(model: RegressionModel, order: GateOrder, count: int, context: FitContext) -> GateOrder:
    """Move the gates that clearly change the spread of a numeric target up, to just after the first ``count``."""
    ranking = order.ranking
    encoded = model.prescreening.sample
    is_searched = encoded.target_kind.is_numeric and context.settings.regression_reorders
    if not is_searched or model.is_on_sample or encoded.encoder.n_inputs > MAX_LIVE_GATES:
        return order

    strengths = _effects_on_spread(model, context)
    others = ranking.active[count:]
    best_first = others[np.argsort(-strengths[others], kind="stable")]
    moved = context.processes.first(best_first[: min(np.count_nonzero(strengths[others]), _MAX_MOVED)])
    if not len(moved):
        return order

    # They add nothing to the mean, so the other gates' losses stay as they were.
    leaders = np.concatenate([ranking.order[:count], moved])
    stays = ~np.isin(ranking.order[count : len(ranking.losses)], moved)
    losses = np.concatenate([ranking.losses[:count], np.zeros(len(moved)), ranking.losses[count:][stays]])
    return replace(order, ranking=ranking.with_leaders(leaders, losses, ranking.pass_records))


def _effects_on_spread(model: RegressionModel, context: FitContext) -> np.ndarray:
    """Return each gate's squared z-score for the size of the residuals, as far as it exceeds chance.

    What the significant gates explain of those sizes is taken out first, or all their stand-ins would show it too.
    """
    processes = context.processes
    baseline = model.terms.baseline
    sample = weighted_sample(model.prescreening.sample, _SEARCH_ROWS // processes.size, 0)
    values = baseline.terms.read(sample)
    sizes = baseline.clipped(baseline.residuals(values, sample.unclipped_targets)).abs().sum(dim=0, keepdim=True)

    xtx = processes.sum((values @ values.T).cpu().numpy())
    xty = processes.sum((values @ sizes.T).cpu().numpy())
    fitted = product(values.T.cpu().numpy(), LeastSquares(xtx, _RIDGE).solve(xty).astype(np.float32))
    unexplained = sizes.T.cpu().numpy() - fitted

    scores = score_inputs(with_standardised_targets(sample, unexplained, processes), processes)
    z_squared = replace(model.prescreening, scores=scores).strengths
    return excess_over_chance(z_squared / model.prescreening.design_effect, sample.encoder.n_inputs)
