"""The last step of a fit, which notes all that ``summary``, ``effects``, ``markers``, ``pairs`` and ``notes_`` tell."""

from dataclasses import replace
from typing import Any

import numpy as np

from gradselect._dataset.source import source_of
from gradselect._explanation.alone import Strengths, measure_alone
from gradselect._explanation.directions import find_shapes, summarise_directions
from gradselect._explanation.effects import stored_effects, total_bins
from gradselect._explanation.finished import FinishedFit
from gradselect._explanation.markers import find_markers
from gradselect._explanation.pairs import find_partners, measure_pairs
from gradselect._explanation.substitutes import find_copies, find_substitutes
from gradselect._preprocessing.direction_words import has_direction
from gradselect._preprocessing.target_unsupervised import Unsupervised
from gradselect._selectors.result import Result
from gradselect._selectors.summary import find_unusable, readings_in_words, report_unread

# At least this many of the best columns are described in full, since the count may be raised later.
_MIN_DESCRIBED = 50
# At most this many are, which bounds the time and the size of a file.
_MAX_DESCRIBED = 500


def with_descriptions(result: Result, fit: FinishedFit) -> Result:
    """Return the result with all that describes the columns. All processes must make this call."""
    data = fit.data
    encoder = fit.encoded.encoder
    processes = fit.context.processes
    # Each process words these from its own rows, so all take those of the first.
    notes = processes.gather([*data.columns.notes, *fit.encoded.target_kind.notes, *report_unread(data)])[0]
    read_as = processes.gather(readings_in_words(data))[0]
    identifiers, unreadable = processes.gather(find_unusable(data))[0]

    strengths = measure_alone(fit)
    alone = strengths.shares
    varies = np.bincount(encoder.input_columns, encoder.variance > 0) > 0
    copies, originals = find_copies(fit)
    alone[copies] = alone[originals]
    pairs = measure_pairs(fit)

    is_significant = np.isin(fit.context.roles.gates, fit.order.ranking.order[: fit.order.n_significant])
    described = _described_columns(fit, strengths)
    # The text of a level is a cell, so it is stored only for a column that someone may have reason to keep.
    is_chosen = fit.ranks <= (fit.context.roles.n_kept_columns if fit.keeps_all else fit.count)
    may_be_quoted = is_chosen | is_significant | strengths.is_related
    may_be_quoted[[*identifiers, *unreadable]] = False
    directions, of_bins = _describe_bins(fit, described, may_be_quoted, alone)

    # The keys are part of the file format.
    explanation = {
        "alone": np.where(result.is_ignored, np.nan, alone),
        "is_related": strengths.is_related,
        "is_significant": is_significant,
        "gates": fit.context.roles.gates.astype(np.int32),
        "curves": strengths.curves,
        "pairs": pairs,
        "constants": np.flatnonzero(~varies),
        "copies": copies,
        "originals": originals,
        "identifiers": identifiers,
        "unreadable": unreadable,
        "set_aside": {int(gate): why for gate, why in fit.order.set_aside.items()},
        **of_bins,
    }
    return replace(
        result,
        task=fit.encoded.target_kind.task,
        notes=notes,
        read_as=read_as,
        substitutes=find_substitutes(fit, described, np.union1d(copies[:_MAX_DESCRIBED], described), alone, varies),
        effects={"directions": directions, "partners": find_partners(pairs, alone)},
        explanation=explanation,
    )


def _described_columns(fit: FinishedFit, strengths: Strengths) -> np.ndarray:
    """Return the columns that may well be kept, now or after a change of the count or the budget. They ascend."""
    best_first = np.argsort(fit.ranks, kind="stable")
    n_best = int(np.clip(fit.count + fit.count // 2, _MIN_DESCRIBED, _MAX_DESCRIBED))
    is_described = np.zeros(len(best_first), dtype=bool)
    is_described[best_first[:n_best]] = True
    if fit.context.roles.prices is not None:  # a budget may buy any of the regression's gates
        is_described |= np.isin(fit.context.roles.gates, fit.model.gates)
    if fit.count > n_best:  # The FDR selector ranks all columns, and then keeps those that are related.
        is_described[np.argsort(-strengths.shares, kind="stable")[:n_best]] = True
    return np.sort(best_first[is_described[best_first]][: 2 * _MAX_DESCRIBED])


def _describe_bins(
    fit: FinishedFit, columns: np.ndarray, may_be_quoted: np.ndarray, alone: np.ndarray
) -> tuple[dict[int, str], dict[str, Any]]:
    """Return the columns' directions, and their "effects" and "markers", which are None without a target."""
    data = fit.data
    encoded = fit.encoded
    kind = encoded.target_kind
    processes = fit.context.processes
    categories = encoded.encoder.levels
    if isinstance(kind, Unsupervised):
        return {}, {"effects": None, "markers": None}

    texts = {column: data.columns.level_texts.get(column, {}) for column in categories if may_be_quoted[column]}
    # The user's own target shows no order among grades, and its outliers would hide a direction.
    needs_output = has_direction(encoded) and (kind.is_numeric or kind.is_ordered)
    totals = total_bins(data, encoded, columns, texts, processes, needs_output)
    shapes = find_shapes(totals, np.isin(columns, list(categories)))
    markers = find_markers(fit, totals, shapes, alone)
    directions = summarise_directions(shapes, columns, encoded, alone)

    if encoded.dependence.is_paired:  # those rows read less their subject's level, which isn't in the user's units
        totals = total_bins(data, replace(encoded, source=source_of(data.values)), columns, texts, processes)
    return directions, {"effects": stored_effects(totals, categories), "markers": markers}
