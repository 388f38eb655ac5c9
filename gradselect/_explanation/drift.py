"""The two steps of a fit that look at how each column changes over time.

``demote_stopped`` moves back the columns that ``stopped`` finds. ``measure_drift`` then notes the figures of
``periods``, which the selector's ``drift`` shows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._explanation.finished import FinishedFit
from gradselect._explanation.periods import PeriodTotals, period_starts
from gradselect._explanation.stopped import Stop, are_still, find_stops
from gradselect._explanation.timeline import Timeline
from gradselect._gates.settings import FitContext
from gradselect._regression.count import choose_count
from gradselect._regression.model import STOPPED, GateOrder, RegressionModel, eliminate
from gradselect._regression.terms import slots_of
from gradselect._regression.trends import demote_trends

# So many of the best gates are checked for a stop, or the kept ones or all of the regression's if those are more.
_N_CHECKED = 300
# So many of the best columns are measured by period, or the kept ones if those are more.
_N_MEASURED = 100
# Columns are measured this many at a time, which bounds the memory.
_COLUMNS_AT_ONCE = 128
# A note names at most this many columns.
_MAX_NAMED = 5


def demote_stopped(model: RegressionModel, order: GateOrder, count: int, context: FitContext) -> tuple[GateOrder, int]:
    """Move the gates that have stopped behind all that still vary, and return the new order and count.

    If one of them mattered, the others are ordered and counted again without it, so that a stand-in can take its place.
    """
    sample = model.prescreening.sample
    if sample.dependence.times is None:
        return order, count
    free = order.ranking.active[len(context.roles.kept) :]
    checked = free[: max(_N_CHECKED, len(model.gates), context.roles.count or 0)]
    stopped = _stopped_gates(Timeline.of(sample, context.processes), checked, context.roles.gates)
    if len(stopped) in (0, len(free)):  # if all have stopped, there is nothing better to keep
        return order, count

    if np.isin(order.ranking.order[: max(count, order.n_significant)], stopped).any():
        order = eliminate(model, context, barred=stopped)
        count = choose_count(sample, model, order, (), context).count
        order, count = demote_trends(model, order, count, context)
    set_aside = {**order.set_aside, **dict.fromkeys(stopped.tolist(), STOPPED)}
    return with_stopped_last(model, replace(order, set_aside=set_aside)), count


def with_stopped_last(model: RegressionModel, order: GateOrder) -> GateOrder:
    """Make the gates that have stopped the first of the idle ones, such as constants, which no budget buys."""
    stopped = _set_aside_as_stopped(order)
    if not len(stopped):
        return order
    ranking = order.ranking
    working = ranking.active[~np.isin(ranking.active, stopped)]
    leaders = np.append(working, stopped)
    slots = slots_of(leaders[np.isin(leaders, model.gates)], model.gates)
    n_fitted = np.count_nonzero(np.isin(working, model.gates))
    losses = model.losses(slots, len(model.prescreening.roles.kept))[:n_fitted]
    ranking = ranking.with_leaders(leaders, losses, ranking.pass_records)
    ranking = replace(ranking, widths=np.where(np.arange(len(ranking.order)) < len(working), ranking.widths, 0))

    for_budgets = order.budget_regression
    if for_budgets is not None:
        penalties = np.where(np.isin(for_budgets.gates, stopped), np.inf, for_budgets.penalties)
        for_budgets = replace(for_budgets, penalties=penalties)
    n_usable = int(np.count_nonzero(~np.isin(order.ranking.order[: order.n_usable], stopped)))
    return replace(order, ranking=ranking, n_usable=n_usable, budget_regression=for_budgets)


def measure_drift(fit: FinishedFit) -> dict[str, Any] | None:
    """Return the best columns' figures by period, or None if the rows have no times.

    "periods" has the periods' labels. Each of the "columns" has one of the "verdicts", and a row of "alone", "missing"
    and "shift", with a value for each period. The "notes" are for ``notes_``. The keys are part of the file format.
    """
    sample = fit.model.prescreening.sample
    if sample.dependence.times is None:
        return None
    timeline = Timeline.of(sample, fit.context.processes)
    starts = period_starts(timeline.times)

    roles = fit.context.roles
    is_set_aside = np.isin(roles.gates, _set_aside_as_stopped(fit.order))
    is_measured = is_set_aside | (fit.ranks <= max(fit.count, _N_MEASURED))
    if roles.prices is not None:  # a budget may buy any of the regression's gates
        is_measured |= np.isin(roles.gates, fit.model.gates)
    columns = np.flatnonzero(is_measured)
    blocks = np.split(columns, range(_COLUMNS_AT_ONCE, len(columns), _COLUMNS_AT_ONCE))
    totals = [PeriodTotals.of(timeline, block, starts) for block in blocks]

    stops = find_stops(timeline, columns)
    verdicts = dict(zip(columns.tolist(), (verdict for part in totals for verdict in part.verdicts()), strict=True))
    notes = []
    if not timeline.are_row_numbers:  # a table that is merely sorted shifts too
        notes = _notes(fit, timeline, stops, is_set_aside, verdicts)
    verdicts |= dict.fromkeys(stops, STOPPED)
    return {
        "periods": _period_labels(timeline, starts),
        "columns": columns,
        "verdicts": list(verdicts.values()),
        "alone": np.concatenate([part.alone for part in totals]),
        "missing": np.concatenate([part.shares[..., -1] for part in totals]),
        "shift": np.concatenate([part.shifts for part in totals]),
        "notes": notes,
    }


def _stopped_gates(timeline: Timeline, gates: np.ndarray, gate_of_column: np.ndarray) -> np.ndarray:
    """Return those of the gates that have stopped, in their order. A feature group goes on while any column does."""
    columns = np.flatnonzero(np.isin(gate_of_column, gates))
    stops = find_stops(timeline, columns)
    if not stops:
        return gates[:0]
    still_vary = gate_of_column[columns[~are_still(timeline, columns)]]
    return gates[np.isin(gates, gate_of_column[list(stops)]) & ~np.isin(gates, still_vary)]


def _set_aside_as_stopped(order: GateOrder) -> np.ndarray:
    return np.array([gate for gate, why in order.set_aside.items() if why == STOPPED], dtype=np.intp)


def _period_labels(timeline: Timeline, starts: np.ndarray) -> list[str]:
    """Name each period by its first and its last time."""
    prefix = "rows " if timeline.are_row_numbers else ""
    labels: list[str] = []
    for start, end in zip(starts, [*starts[1:], len(timeline)], strict=True):
        first = timeline.label(timeline.times[start])
        last = timeline.label(timeline.times[end - 1])
        label = prefix + (first if first == last else f"{first} to {last}")
        labels.append(f"{label} ({len(labels) + 1})" if label in labels else label)
    return labels


def _notes(
    fit: FinishedFit,
    timeline: Timeline,
    stops: Mapping[int, Stop],
    is_set_aside: np.ndarray,
    verdicts: Mapping[int, str | None],
) -> list[str]:
    """Name the columns that were moved back for a stop, and those of the best that have a verdict."""
    best_first = sorted(verdicts, key=lambda column: fit.ranks[column])
    moved = []
    changing = []
    for column in best_first:
        words = verdicts[column]
        if column in stops:
            stop = stops[column]
            words = f"{'empty' if stop.is_empty else 'stuck at one value'} since {timeline.label(stop.since)}"
        if is_set_aside[column] and column in stops:
            moved.append((column, words))
        elif words is not None and fit.ranks[column] <= fit.count:
            changing.append((column, words))

    notes = []
    if moved:
        notes.append(
            f"Moved back what has stopped, and so says nothing about new rows: {_listed(moved, fit.data.columns)}. "
            "If a column will work again, name it in keep."
        )
    if changing:
        notes.append(f"Some of the best columns change over time: {_listed(changing, fit.data.columns)}. See drift().")
    return notes


def _listed(findings: Sequence[tuple[int, str | None]], columns: Columns) -> str:
    """Join the first few columns' names, each with what was found."""
    named = ", ".join(f"column {columns.label(column)} ({words})" for column, words in findings[:_MAX_NAMED])
    return named if len(findings) <= _MAX_NAMED else f"{named} and {len(findings) - _MAX_NAMED} more"
