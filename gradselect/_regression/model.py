"""The step that orders the candidates: ``fit_regression`` fits them on all rows, and ``eliminate`` ranks them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from gradselect._gates.ranking import Ranking
from gradselect._gates.run import FullPass, PartSums, Record
from gradselect._gates.settings import FitContext
from gradselect._gates.univariate import MAX_LIVE_GATES
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.splines import SplineBasis
from gradselect._regression.candidates import CandidateTerms, find_terms
from gradselect._regression.costs import BudgetRegression
from gradselect._regression.elimination import order_gates, prior_penalties, significance_threshold
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.ridge import NestedFits, Regression
from gradselect._regression.screen import Screen
from gradselect._regression.sums import SquaredError, Sums
from gradselect._regression.terms import n_hinges_for
from gradselect._utils.hashing import digest

# Of the gates that the screening admits, the regression takes one for this many rows, so that rows outnumber terms.
_ROWS_PER_ADMITTED = 50
# It takes no more than this many, since its memory grows with the square of the number of terms.
MAX_ADMITTED = 1000


@dataclass(frozen=True)
class RegressionModel:
    """The regression on the candidates, and what it was made from."""

    prescreening: Prescreening
    candidates: Ranking  # as the gates' training ranked them
    terms: CandidateTerms
    fit: Regression
    gates: np.ndarray  # the gate in each of the fit's slots, with the kept ones first
    folds: list[Sums]  # which add up to the fit's sums
    unfitted: np.ndarray  # gates that the screening admitted, but that the fit had too few rows for
    records: list[Record]  # of its passes over the rows, for the history
    is_on_sample: bool  # whether the fit was stopped before its pass over all rows


@dataclass(frozen=True)
class GateOrder:
    """All gates in their final order."""

    ranking: Ranking
    n_significant: int  # so many of the first gates add more than any would by chance
    budget_regression: BudgetRegression | None  # with prices, if the regression gave the order


def fit_regression(
    encoded: EncodedData, prescreening: Prescreening, candidates: Ranking, context: FitContext, n_folds: int = 1
) -> RegressionModel:
    """Choose the candidates' terms, admit the gates that training missed, and add up the sums over all rows.

    The sums of ``n_folds`` folds are kept apart, for the count. A fit that was stopped takes them from its sample.
    """
    n_rows = _count_rows(encoded, context)
    found = find_terms(prescreening, candidates, context, n_rows)

    admitted = found.gates[:0]
    records: list[Record] = []
    if context.settings.regression_reorders and not context.trainer.should_stop():
        admitted, records = _screen_other_gates(encoded, prescreening, candidates, found, context)
    extra_gates = admitted[: min(n_rows // _ROWS_PER_ADMITTED, MAX_ADMITTED)]
    gates = np.concatenate([found.gates, extra_gates])

    terms = found.baseline.terms.plus(found.splines, *found.pairs, found.smooths)
    if len(extra_gates):
        terms = terms.plus(found.additive.spline_terms(extra_gates))
    needs = terms.needs(gates)
    loss = SquaredError(terms, found.baseline)

    is_on_sample = context.trainer.should_stop()
    if is_on_sample:
        folds = [loss.sums(prescreening.sample, context.processes)]
    else:
        full_pass = FullPass("all rows", n_folds, len(context.roles.kept) + 1, digest(gates, needs))
        context.trainer.full_pass(full_pass, _batch_sums_by_fold(loss, encoded, n_folds, context))
        folds = loss.from_totals(full_pass.totals)
        records = [*records, *full_pass.records]

    fit = Regression(reduce(add, folds), terms.kinds, needs, found.ridges).with_fitted_ridges()
    unfitted = admitted[len(extra_gates) :]
    return RegressionModel(prescreening, candidates, found, fit, gates, folds, unfitted, records, is_on_sample)


def eliminate(model: RegressionModel, context: FitContext) -> GateOrder:
    """Order the regression's gates by what their removal costs, and measure what each adds to those before it.

    The gates' own order stands if the settings say so, or if the fit was stopped.
    """
    fit = model.fit
    processes = context.processes
    reorders = context.settings.regression_reorders
    n_given = len(context.roles.kept)

    slots = np.arange(len(model.gates))
    if reorders and not model.is_on_sample:
        prices = context.roles.positive_prices_of(model.gates)
        slots = processes.first(order_gates(fit, model.prescreening, n_given, prices))
    gates = model.gates[slots]
    nested_fits = NestedFits(fit, slots)
    ranking = model.candidates.with_leaders(np.concatenate([gates, model.unfitted]), nested_fits.losses, model.records)
    threshold = significance_threshold(len(model.candidates.order))
    n_significant = processes.first(nested_fits.n_significant(n_given, threshold))
    if context.roles.prices is None or not reorders:
        return GateOrder(ranking, n_significant, None)

    for_budgets = BudgetRegression(
        gates=gates,
        fit=replace(fit, needs=fit.needs[:, slots]),
        penalties=prior_penalties(fit, model.prescreening, n_given)[slots],
        auto_penalty=threshold * fit.noise,
        is_significant=np.arange(len(gates)) < n_significant,
    )
    return GateOrder(ranking, n_significant, processes.gather(for_budgets)[0])


def _screen_other_gates(
    encoded: EncodedData, prescreening: Prescreening, candidates: Ranking, found: CandidateTerms, context: FitContext
) -> tuple[np.ndarray, list[Record]]:
    """Test the gates that the regression lacks on all rows. Return those that pass, best first, and the records."""
    layout = candidates.layout
    positions = layout.positions_behind(np.setdiff1d(candidates.active[:MAX_LIVE_GATES], found.gates))
    if not len(positions):
        return positions, []

    inputs = layout.inputs[positions]
    encoder = prescreening.sample.encoder
    can_curve = encoder.has_quadratic & ~encoder.is_rare
    n_hinges = n_hinges_for(prescreening.n_rows)
    basis = SplineBasis.of(prescreening.sample, inputs[can_curve[inputs]], n_hinges, context.processes)
    screen = Screen(inputs, layout.gates[positions], basis, found.baseline)

    full_pass = FullPass("all rows, other columns", 1, len(found.gates), digest(inputs, found.baseline_gates))
    context.trainer.full_pass(full_pass, screen.batch_sums(_chunks(encoded)))
    admitted = context.processes.gather(screen.admitted(full_pass.totals[0]))[0]
    return admitted, full_pass.records


def _batch_sums_by_fold(
    loss: SquaredError, encoded: EncodedData, n_folds: int, context: FitContext
) -> Iterator[PartSums]:
    """Yield the sums of every batch of all rows, each with the number of its fold."""
    for chunk in _chunks(encoded):
        fold_of_row = chunk.dependence.fold_numbers(n_folds, context.settings.seed)
        folds = [np.flatnonzero(fold_of_row == fold) for fold in range(n_folds)]
        yield from loss.batch_sums(chunk, context.trainer.workers, folds)


def _reads_stream(encoded: EncodedData) -> bool:
    """Tell whether a pass over all rows reads a stream again.

    Subjects that matter can't be put together from a stream, so the rows in memory serve then.
    """
    return encoded.stream is not None and not encoded.dependence.subjects_matter


def _count_rows(encoded: EncodedData, context: FitContext) -> int:
    """Return the number of rows that ``_chunks`` yields, over all processes."""
    return int(context.processes.sum(encoded.n_stream_rows if _reads_stream(encoded) else len(encoded)))


def _chunks(encoded: EncodedData) -> Iterator[EncodedData]:
    """Yield all rows of this process: a stream's chunks, or else the rows in memory at once."""
    if not _reads_stream(encoded):
        yield encoded
        return
    assert encoded.stream is not None
    # A column may lack values in the stream that lacked none in the sample.
    encoder = replace(encoded.encoder, may_have_missing=True)
    for chunk in encoded.stream():
        yield EncodedData.of(chunk, encoder, encoded.target_transform, encoded.device)
