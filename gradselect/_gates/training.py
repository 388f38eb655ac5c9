"""Training the gates. The order in which they drop proposes the candidates.

``train_gates`` is the step of the fit. The rest of the file puts its run together: the model, and the batches,
schedule and step rule that suit it.
"""

import math

import numpy as np

from gradselect._gates.batches import BatchMaker, BatchSampler, Sampler, SplitSampler
from gradselect._gates.gates import GateState, make_layout, multiplicative_step, normalised_step
from gradselect._gates.gaussian_process import KernelModel, denoised_targets
from gradselect._gates.model import Model
from gradselect._gates.networks import MLPModel, ModuleModel
from gradselect._gates.preparation import with_standardised_targets
from gradselect._gates.ranking import Ranking
from gradselect._gates.rowwise import Clipping, LinearModel
from gradselect._gates.run import RANKING, Run, Schedule
from gradselect._gates.settings import FitContext, Settings
from gradselect._gates.univariate import MAX_LIVE_GATES, UnivariateScores, initial_gates
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.splines import SplineBasis

# The kernel model's learning rate: how far a logit moves for a gradient of one standard deviation.
_KERNEL_RATE = 0.3
# The kernel model has no weights to learn, so it needs only this many steps before gates may drop.
_KERNEL_WARM_UP_STEPS = 3
# The share of the gates that each of its steps drops. A smaller share takes more steps, which is what effort buys.
_KERNEL_DROP_SHARE = 0.23
# On a tall table it drops this larger share, since the regression has the rows to find what it misses.
_TALL_DROP_SHARE = 0.33
# A table is tall in that sense from this many rows on.
_TALL_ROWS = 1000

# The row-wise models' learning rate: each step takes the logits this share of the way to their best values.
_ROW_WISE_RATE = 0.5
# The linear model's steps before gates may drop. Its loss is quadratic, so it converges in few.
_LINEAR_WARM_UP_STEPS = 10
# A network needs far more steps to learn anything.
_NETWORK_WARM_UP_STEPS = 150
# A network also takes this many steps for each drop, to adapt to the inputs that are left.
_NETWORK_STEPS_PER_DROP = 5
# The linear model takes few, large steps, each of at least this many rows.
_LINEAR_MIN_ROWS = 2048
# On a tall table each takes this share of the rows, so that a run reads each row at least about once.
_LINEAR_ROW_SHARE = 1 / 16
# A network takes many small steps, each of at least this many rows.
_NETWORK_MIN_ROWS = 256
# On a tall table each takes this share of the rows, for the same reason.
_NETWORK_ROW_SHARE = 1 / 100
# The linear model gives each input this many hinges beside its linear term, enough for a U or an S shape.
_LINEAR_HINGES = 3
# A row-wise step is cut into batches of about this many values, which bounds its memory.
_BATCH_VALUES = 1 << 19
# However wide the table, a batch has this many rows, so that the cost of a call stays small beside its work.
_MIN_BATCH_ROWS = 64


def train_gates(
    encoded: EncodedData, scores: UnivariateScores, context: FitContext, *, denoise: bool, stage: str = RANKING
) -> Ranking:
    """Train a gate for each column or feature group, drop the narrowest until one is left, and return their order.

    The univariate ``scores`` give the initial widths. With ``denoise``, the gates train on a kernel's fit of the target
    instead of the target itself. ``stage`` names the run in the history and in a checkpoint.
    """
    roles = context.roles
    settings = context.settings
    processes = context.processes
    layout = make_layout(roles, encoded.encoder, scores.z_squared)
    gate_state = initial_gates(layout, scores, roles.kept)
    if gate_state.n_free > MAX_LIVE_GATES:
        gate_state.drop(processes.first(gate_state.worst(gate_state.n_free - MAX_LIVE_GATES)))

    if denoise and gate_state.n_free > 1:
        encoded = encoded.with_cache(gate_state.inputs)
        encoded = with_standardised_targets(encoded, denoised_targets(encoded, gate_state.inputs, scores), processes)

    rows_per_process = processes.gather(len(encoded))
    if settings.uses_kernel:
        run = _kernel_run(stage, encoded, gate_state, settings, rows_per_process)
    else:
        run = _ordinary_row_wise_run(stage, encoded, gate_state, settings, sum(rows_per_process), scores.n_rows)
    ranking = Ranking.after(context.trainer.train(run), roles.kept, layout)
    if settings.regression_reorders:
        return ranking
    return ranking.by_price(roles)


def _kernel_run(
    name: str, encoded: EncodedData, gate_state: GateState, settings: Settings, rows_per_process: list[int]
) -> Run:
    """Return a run of the kernel model."""
    batch_size = settings.kernel_rows
    batches_per_step = 1
    if max(rows_per_process) > batch_size:  # Otherwise every batch would hold the same rows.
        batches_per_step = settings.accumulation_steps or math.ceil(settings.sqrt_effort / len(rows_per_process))
    drop_share = _TALL_DROP_SHARE if sum(rows_per_process) > _TALL_ROWS else _KERNEL_DROP_SHARE
    return Run(
        name=name,
        model=KernelModel(settings.device),
        gate_state=gate_state,
        batch_maker=BatchMaker(encoded, BatchSampler(encoded, batch_size, settings.seed)),
        batches_per_step=batches_per_step,
        schedule=Schedule(_KERNEL_WARM_UP_STEPS, sqrt_effort=settings.sqrt_effort, drop_share=drop_share),
        step_rule=normalised_step,
        learning_rate=settings.learning_rate or _KERNEL_RATE,
    )


def _ordinary_row_wise_run(
    name: str, encoded: EncodedData, gate_state: GateState, settings: Settings, n_rows: int, n_effective_rows: float
) -> Run:
    """Return a run of a row-wise model that isn't private. The numbers of rows are those of all processes."""
    basis = None
    wanted_rows = max(_NETWORK_MIN_ROWS, _NETWORK_ROW_SHARE * n_rows)
    if settings.model == "linear":
        basis = SplineBasis.of(encoded, gate_state.inputs, _LINEAR_HINGES, settings.processes)
        wanted_rows = max(_LINEAR_MIN_ROWS, _LINEAR_ROW_SHARE * n_rows)
    clipping = None if settings.clip_norm is None else Clipping(settings.clip_norm)
    n_outputs = encoded.target_transform.n_outputs
    model = row_wise_model(gate_state.inputs, n_outputs, n_effective_rows, basis, clipping, settings)

    # Effort multiplies the rows of a step, up to all of them. Each process draws its part.
    own_rows = min(wanted_rows, n_rows / settings.sqrt_effort) * settings.sqrt_effort / settings.processes.size
    batches_per_step = count_batches(own_rows, len(gate_state.inputs), settings)
    step_size = settings.batch_size * batches_per_step if settings.batch_size else math.ceil(own_rows)
    step_sampler = BatchSampler(encoded, step_size, settings.seed)
    return row_wise_run(name, model, gate_state, encoded, step_sampler, batches_per_step, settings)


def row_wise_model(
    inputs: np.ndarray,
    n_outputs: int,
    n_rows: float,
    basis: SplineBasis | None,
    clipping: Clipping | None,
    settings: Settings,
) -> Model:
    """Return the linear model if there is a spline ``basis``, or else the network that the settings name."""
    standard_error = n_rows**-0.5  # of a slope, since inputs and targets are standardised
    if basis is not None:
        return LinearModel(basis, n_outputs, standard_error, settings.device, clipping)
    if isinstance(settings.model, str):
        return MLPModel(inputs, n_outputs, standard_error, settings.seed, settings.device, clipping)
    return ModuleModel(settings.model, inputs, n_outputs, settings.seed, settings.device, clipping)


def row_wise_run(
    name: str,
    model: Model,
    gate_state: GateState,
    encoded: EncodedData,
    step_sampler: Sampler,
    batches_per_step: int,
    settings: Settings,
) -> Run:
    """Return a run of a row-wise model, in which ``step_sampler`` draws all of a step's rows. It resets the gates."""
    # These gates settle at the size of their inputs' weights, so they need no initial widths and aren't shared out.
    gate_state.logits = np.zeros(len(gate_state.live))
    gate_state.shares = np.ones(len(gate_state.inputs))
    return Run(
        name=name,
        model=model,
        gate_state=gate_state,
        batch_maker=BatchMaker(encoded, SplitSampler(step_sampler, batches_per_step)),
        batches_per_step=batches_per_step,
        schedule=row_wise_schedule(isinstance(model, LinearModel), settings),
        step_rule=multiplicative_step,
        learning_rate=settings.learning_rate or _ROW_WISE_RATE,
    )


def row_wise_schedule(is_linear: bool, settings: Settings) -> Schedule:
    """Return the schedule of the linear model, or else of a network."""
    warm_up_steps = _LINEAR_WARM_UP_STEPS if is_linear else _NETWORK_WARM_UP_STEPS
    steps_per_drop = 1 if is_linear else _NETWORK_STEPS_PER_DROP
    return Schedule(math.ceil(warm_up_steps * settings.sqrt_effort), steps_per_drop, settings.sqrt_effort)


def count_batches(n_rows: float, n_inputs: int, settings: Settings) -> int:
    """Return the number of batches into which a process cuts a row-wise step of so many rows."""
    if settings.accumulation_steps:
        return settings.accumulation_steps
    batch_size = settings.batch_size or max(_BATCH_VALUES // max(n_inputs, 1), _MIN_BATCH_ROWS)
    return max(math.ceil(n_rows / batch_size), 1)
