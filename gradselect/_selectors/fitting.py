"""One fit, from the user's data to its result, in the steps that docs/method.md describes.

``load_dataset`` reads the data and ``fit_dataset`` ranks its columns. The four steps are in ``_take_four_steps``.
Throughout, ``arguments`` are the selector's by name, and ``settings`` are what ``make_settings`` has made of them.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.dependence_search import ORDER_OF_THE_ROWS, settle_dependence
from gradselect._dataset.validation import RawData
from gradselect._dataset.values import NO_READINGS, Readings
from gradselect._explanation.drift import demote_stopped, measure_drift, with_stopped_last
from gradselect._explanation.finished import FinishedFit
from gradselect._gates.callbacks import Callback, Listeners, ProgressBar, TimeLimit
from gradselect._gates.checkpoint import Checkpoint
from gradselect._gates.preparation import encode
from gradselect._gates.privacy import Privacy, Release, epsilon_spent
from gradselect._gates.private_ranking import declared_task, draw_secrets, rank_privately, refuse_uncovered
from gradselect._gates.settings import FitContext, Settings
from gradselect._gates.trainer import Trainer
from gradselect._gates.training import train_gates
from gradselect._io.loading import is_stream, read_dataset
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.folds import make_folds
from gradselect._preprocessing.roles import Roles, resolve_roles, with_ignored_for_free
from gradselect._preprocessing.target_resolution import declared_kind, needs_target
from gradselect._preprocessing.training_rows import TrainingRows, build_training_rows
from gradselect._regression.costs import check_budget, plain_costs, read_prices
from gradselect._regression.count import CountChoice, choose_count
from gradselect._regression.model import GateOrder, RegressionModel, eliminate, fit_regression, with_cap_applied
from gradselect._regression.prescreening import prescreen
from gradselect._regression.review import review, review_state
from gradselect._regression.spread import promote_spread
from gradselect._regression.trends import demote_trends
from gradselect._selectors.arguments import asks_for_all, resolve_count
from gradselect._selectors.describing import with_descriptions
from gradselect._selectors.identity import Arguments
from gradselect._selectors.leaks import warn_of_leaks
from gradselect._selectors.result import Result
from gradselect._utils.processes import Processes
from gradselect._utils.workers import Workers
from gradselect.exceptions import GradSelectWarning, NoSignalWarning, TimeOrderWarning

# What ``summary`` says under "read_as" of an ignored column.
_NOT_READ = "not read"
_TIME_ORDER_MESSAGE = (
    "The rows look ordered in time, so columns that only trend with the target were moved back. "
    "Pass timestamps to confirm that, or timestamps=False if the order of the rows means nothing."
)


def load_dataset(
    raw: RawData, arguments: Arguments, settings: Settings, known_readings: Readings = NO_READINGS
) -> Dataset:
    """Check the user's data, and return it as numbers. ``known_readings`` says how earlier chunks were read."""
    processes = settings.processes
    is_private = arguments["privacy"] is not None
    if is_private:
        has_weights = raw.sample_weight is not None
        has_groups = has_values(raw.groups)
        has_times = has_values(raw.timestamps)
        with processes.together():
            refuse_uncovered(arguments, is_stream(raw.X), has_weights, has_groups, has_times)

    # A private fit doesn't interpret text. That takes all rows into account, so one row could change how all are read.
    data = read_dataset(raw, settings.workers, processes, known_readings, not is_private, arguments["ignore"])
    with processes.together():
        declared_kind(data, arguments["task"])  # a forgotten target is named before anything else
    return data


def has_values(groups_or_timestamps: object) -> bool:
    """Tell whether the user gave a value for each row. ``None`` asks for a search, and ``False`` rules one out."""
    return groups_or_timestamps is not None and groups_or_timestamps is not False


def find_dependence(data: Dataset, arguments: Arguments, processes: Processes) -> Dataset:
    """Find the identifiers, the subjects and the order in time, wherever the user hasn't given them.

    A private fit may not look at its rows. A fold's rows bring along what was found in the whole table.
    """
    was_searched = data.columns.identifiers is not None
    if arguments["privacy"] is not None or was_searched:
        return data
    roles = resolve_roles(data.columns, arguments["keep"], arguments["feature_groups"])
    kept_columns = frozenset(np.flatnonzero(np.isin(roles.gates, roles.kept)).tolist())
    return settle_dependence(data, kept_columns, needs_target(arguments["task"]), processes)


def roles_of(columns: Columns, arguments: Arguments) -> Roles:
    """Return what the arguments say of these columns."""
    roles = resolve_roles(columns, arguments["keep"], arguments["feature_groups"])
    roles = roles.with_current(columns, arguments["current"])
    roles = replace(roles, max_correlation=arguments["max_correlation"])
    if arguments["costs"] is None:
        return roles
    costs = with_ignored_for_free(columns, plain_costs(arguments["costs"]))
    if isinstance(costs, dict):  # Last month's price list may name a column in use that has left the table.
        costs = {name: price for name, price in costs.items() if name not in roles.absent}
    prices = read_prices(columns, roles.gates, costs, arguments["feature_groups"])
    if arguments["budget"] is not None:
        check_budget(arguments["budget"], prices[roles.kept].sum())
    return replace(roles, prices=prices)


def training_rows_of(data: Dataset, arguments: Arguments, processes: Processes) -> TrainingRows:
    """Return the rows that take part in the fit, with their target settled as the arguments say."""
    placeholders = arguments["target_placeholders"]
    return build_training_rows(data, arguments["task"], arguments["class_weight"], processes, placeholders)


def fit_dataset(
    data: Dataset,
    arguments: Arguments,
    settings: Settings,
    checkpoint: Checkpoint | None = None,
    listeners: Sequence[Callable] = (),
    earlier_releases: Sequence[Release] = (),
    encoded: EncodedData | None = None,
) -> Result:
    """Rank the columns of a loaded data set, and choose those to keep.

    The ``listeners`` get each step's record. A private fit adds what it spends to the ``earlier_releases``.
    A caller with a fixed ``n_features`` that needs the encoded rows too may make them itself, and pass them as
    ``encoded``.
    """
    data = find_dependence(data, arguments, settings.processes)
    roles = roles_of(data.columns, arguments)
    if roles.absent and not roles.current_columns:
        message = f"No name in current, such as {roles.absent[0]!r}, is a column of X, so all are reported as retired."
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    count = None
    if arguments["n_features"] != "auto":
        count = resolve_count(arguments["n_features"], len(roles.gates), roles.n_kept_columns)
        count = min(count, len(roles.gates) - len(roles.ignored))

    checkpoint = checkpoint or Checkpoint()
    seed = checkpoint.recall("seed", lambda: settings.seed)
    time_limit = TimeLimit(settings.deadline)
    callbacks: list[Callback] = [checkpoint, time_limit, Listeners(listeners)]
    if arguments["verbose"] and settings.processes.rank == 0:
        callbacks.append(ProgressBar())
    # A stream's rows are in memory by now, where workers would gain nothing.
    workers = Workers() if data.was_streamed else settings.workers
    trainer = Trainer(callbacks, workers, settings.processes, settings.curvature)
    context = FitContext(replace(roles, count=count), replace(settings, seed=seed), trainer)

    if arguments["privacy"] is None:
        result = _take_four_steps(data, arguments, context, encoded)
    else:
        result = _fit_privately(data, arguments["privacy"], context, checkpoint, earlier_releases)

    if time_limit.cut_short:
        message = f"max_time={arguments['max_time']:g} ended training early. Every column is ranked, but less well."
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    if not trainer.stopped:
        checkpoint.discard()
    if asks_for_all(arguments["n_features"]):
        count = result.n_allowed
    return result.with_count(count or result.auto_count or 1, arguments["budget"], is_auto=count is None)


def _take_four_steps(data: Dataset, arguments: Arguments, context: FitContext, encoded: EncodedData | None) -> Result:
    """Rank the columns without privacy. Unless the roles have a count of columns, choose one too."""
    processes = context.processes
    cv = arguments["cv"]
    roles = context.roles
    is_auto = roles.count is None

    # 1. Encode each column as one or more standardised inputs.
    training: TrainingRows = training_rows_of(data, arguments, processes) if encoded is None else encoded
    if is_auto:
        _refuse_single_time(data, processes)
    if encoded is None:
        encoded = encode(training, data.columns, context.settings, find_pairing=True)
    if not encoded.target_kind.is_numeric:  # so a rare class counts for more in every step
        encoded = encoded.oversampled()
    prescreening = prescreen(encoded, context)

    folds = []
    if is_auto and cv is not None:
        folds = make_folds(training, cv, context.settings.seed, data, processes)

    # 2. Propose candidates, by training the gates.
    gate_data = prescreening.for_gates(encoded, context)
    candidates = train_gates(gate_data, prescreening.scores, context, denoise=prescreening.denoises_target)

    # 3. Order them, by what each adds to a regression on the others.
    model = fit_regression(encoded, prescreening, candidates, context)
    order = eliminate(model, context)

    # 4. Choose how many to keep, by the evidence for them and by what they add.
    choice = choose_count(encoded, model, order, folds, context)

    final_order, n_gates = _corrected(model, order, choice.count, data, context)

    result = Result.of_columns(data.columns).with_ranking(final_order.ranking, context, final_order.budget_regression)
    if is_auto:
        result = _with_auto_count(result, choice, order, final_order.ranking.order[:n_gates], roles)
    count = roles.count or result.auto_count or 1
    result = _with_constraints(result, model, final_order, count, roles)

    warn_of_leaks(encoded, data.columns, result.ranks, roles.n_kept_columns, model.terms.additive)
    finished = FinishedFit(
        data, encoded, model, final_order, context, result.ranks, count, asks_for_all(arguments["n_features"])
    )
    result = with_descriptions(result, finished)
    result = replace(result, read_as={**(result.read_as or {}), **dict.fromkeys(roles.ignored, _NOT_READ)})
    drift = measure_drift(finished)
    if drift is None:
        return result
    return replace(result, drift=drift, notes=[*result.notes, *drift.get("notes", ())])


def _corrected(
    model: RegressionModel, order: GateOrder, count: int, data: Dataset, context: FitContext
) -> tuple[GateOrder, int]:
    """Return the order and the count of gates, corrected for all that the four steps took no regard of."""
    timeless_ranking = order.ranking
    order, count = demote_trends(model, order, count, context)
    if order.ranking is not timeless_ranking and ORDER_OF_THE_ROWS in data.columns.notes:
        warnings.warn(_TIME_ORDER_MESSAGE, TimeOrderWarning, stacklevel=5)
    order, count = demote_stopped(model, order, count, context)

    if context.roles.is_review:
        order, count = review(model, order, count, context)
        order = with_stopped_last(model, order)
    else:
        order = promote_spread(model, order, count, context)
    return with_cap_applied(model, order, count)


def _with_constraints(result: Result, model: RegressionModel, order: GateOrder, count: int, roles: Roles) -> Result:
    """Add what ``max_correlation`` has barred, and what the changes to ``current`` gain at this count of columns."""
    if model.cap is not None:
        allowed = order.ranking.order[: order.n_usable]
        result = replace(result, cap=model.cap.state(allowed, int(roles.n_columns(allowed).sum())))
    if roles.is_review:
        result = replace(result, review=review_state(model, roles.gates[result.ranks <= count], roles))
    return result


def _refuse_single_time(data: Dataset, processes: Processes) -> None:
    """Refuse timestamps that are all equal over all processes, since they give no order."""
    if data.times is None:
        return
    first_times = np.hstack(processes.gather(np.unique(data.times)[:2]))
    if len(set(first_times)) < 2:
        raise ValueError("timestamps has only one value, so it gives no order. Leave it out.")


def _with_auto_count(
    result: Result, choice: CountChoice, order: GateOrder, kept_gates: np.ndarray, roles: Roles
) -> Result:
    """Add the chosen count and the curve of errors, both counted in columns and not in gates.

    The curve follows ``order``, as it was before any trends were moved back. The ``kept_gates`` are from after that.
    """
    if not choice.beats_noise or not len(kept_gates):
        what = "does more than trend with the target" if choice.beats_noise else "beats noise"
        message = f"No column {what}, so the selection may be no better than chance."
        warnings.warn(message, NoSignalWarning, stacklevel=5)
    if not len(kept_gates):  # the best gate is kept in any case
        kept_gates = roles.gates[[np.argmin(result.ranks)]]
    counts = np.cumsum(roles.n_columns(order.ranking.order))[choice.counts - 1]
    curve = {"counts": counts, "errors": choice.errors}
    return replace(result, auto_count=int(roles.n_columns(kept_gates).sum()), count_curve=curve)


def _fit_privately(
    data: Dataset, privacy: Privacy, context: FitContext, checkpoint: Checkpoint, earlier_releases: Sequence[Release]
) -> Result:
    """Rank by the gates alone, since the other steps would read the rows without noise."""
    secrets = context.processes.gather(draw_secrets())[0]
    ranking, releases, noisy_rows = rank_privately(
        data, privacy, context.roles, context.settings, secrets, context.trainer, checkpoint
    )
    releases = [*earlier_releases, *releases]
    return replace(
        Result.of_columns(data.columns).with_ranking(ranking.by_price(context.roles), context),
        task=declared_task(privacy),
        privacy_spent=(epsilon_spent(releases, privacy.delta), float(privacy.delta)),
        releases=releases,
        noisy_rows=noisy_rows,
    )
