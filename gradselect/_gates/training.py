"""Training the gates. The order in which they drop proposes the candidates."""

from gradselect._gates.context import FitContext
from gradselect._gates.gaussian_process import denoised_targets
from gradselect._gates.layout import make_layout
from gradselect._gates.preparation import with_standardised_targets
from gradselect._gates.ranking import Ranking, make_run
from gradselect._gates.run import RANKING
from gradselect._gates.univariate import MAX_LIVE_GATES, UnivariateScores, initial_gates
from gradselect._preprocessing.encoded import EncodedData


def train_gates(
    encoded: EncodedData, scores: UnivariateScores, context: FitContext, *, denoise: bool, stage: str = RANKING
) -> Ranking:
    """Train a gate for each column or feature group, drop the narrowest until one is left, and return their order.

    The univariate ``scores`` give the initial widths. With ``denoise``, the gates train on a kernel's fit of the target
    instead of the target itself. ``stage`` names the run in the history and in a checkpoint.
    """
    roles = context.roles
    processes = context.processes
    layout = make_layout(roles, encoded.encoder, scores.z_squared)
    gate_state = initial_gates(layout, scores, roles.kept)
    if gate_state.n_free > MAX_LIVE_GATES:
        gate_state.drop(processes.first(gate_state.worst(gate_state.n_free - MAX_LIVE_GATES)))

    if denoise and gate_state.n_free > 1:
        encoded = encoded.with_cache(gate_state.inputs)
        encoded = with_standardised_targets(encoded, denoised_targets(encoded, gate_state.inputs, scores), processes)

    run = make_run(stage, encoded, gate_state, context.settings, scores.n_rows, processes)
    ranking = Ranking.after(context.trainer.train(run), roles.kept, layout)
    if context.settings.regression_reorders:
        return ranking
    return ranking.by_price(roles)
