"""One regression on all rows puts the candidates in order, and tells what each is worth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from gradselect._gates.context import FitContext
from gradselect._gates.full_pass import FullPass, PartSums
from gradselect._gates.ranking import Ranking
from gradselect._gates.run import Record
from gradselect._gates.univariate import MAX_LIVE_GATES
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.splines import SplineBasis
from gradselect._regression.candidates import (
    CandidateTerms,
    find_terms,
    order_gates,
    prior_penalties,
    significance_threshold,
)
from gradselect._regression.costs import BudgetRegression
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.ridge import NestedFits, Regression
from gradselect._regression.screen import Screen
from gradselect._regression.sums import SquaredError, Sums
from gradselect._regression.terms import n_hinges_for
from gradselect._utils.fingerprint import digest

# The screen admits a gate for so many rows, and no more than that many.
_ROWS_PER_ADMITTED, MAX_ADMITTED = 50, 1000


@dataclass(frozen=True)
class RegressionModel:
    """The regression on the candidates, and what it was made from."""

    prescreening: Prescreening
    candidates: Ranking  # as the gates proposed them
    terms: CandidateTerms
    fit: Regression
    gates: np.ndarray  # the fit's, with the kept ones first
    folds: list[Sums]  # which add up to the fit's sums
    unfitted: np.ndarray  # gates that the screening admitted, but that the fit had too few rows for
    records: list[Record]  # of its passes over the rows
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
    """Choose the candidates' terms, admit the gates that the kernel missed, and add up the sums over all rows.

    The sums of ``n_folds`` folds are kept apart, for the count. A fit that was stopped takes them from its sample.
    """
    trainer = context.trainer
    chunks, n_rows = _chunks(encoded, context)
    found = find_terms(prescreening, candidates, context, n_rows)

    admitted = found.gates[:0]
    records: list[Record] = []
    if context.settings.regression_reorders and not trainer.should_stop():
        admitted, records = _admit(prescreening, candidates, found, chunks, context)
    extra = admitted[: min(n_rows // _ROWS_PER_ADMITTED, MAX_ADMITTED)]
    gates = np.concatenate([found.gates, extra])
    terms = found.baseline.terms.plus(found.curves, *found.pairs, found.smooths)
    if len(extra):
        terms = terms.plus(found.additive.spline_terms(extra))
    loss = SquaredError(terms, found.baseline)

    def batch_sums() -> Iterator[PartSums]:
        for chunk in chunks():
            numbers = chunk.dependence.fold_numbers(n_folds, context.settings.seed)
            yield from loss.pieces(chunk, trainer.workers, [np.flatnonzero(numbers == fold) for fold in range(n_folds)])

    is_on_sample = trainer.should_stop()
    if is_on_sample:
        folds = [loss.sums(prescreening.sample, context.processes)]
    else:
        full_pass = FullPass("all rows", n_folds, len(context.roles.kept) + 1, digest(gates, terms.needs(gates)))
        trainer.full_pass(full_pass, batch_sums())
        folds = loss.read(full_pass.totals)
        records = [*records, *full_pass.records]
    fit = Regression(reduce(add, folds), terms.kinds, terms.needs(gates), found.ridges).with_fitted_ridges()
    unfitted = admitted[len(extra) :]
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


def _chunks(encoded: EncodedData, context: FitContext) -> tuple[Callable[[], Iterator[EncodedData]], int]:
    """Return a way to read all rows, and their number.

    Subjects that matter can't be put together from a stream, so its sample serves then.
    """
    stream = None if encoded.dependence.subjects_matter else encoded.stream
    # A column may lack values in the stream that lacked none in the sample.
    encoder = replace(encoded.encoder, may_have_missing=True)

    def chunks() -> Iterator[EncodedData]:
        if stream is None:
            return iter([encoded])
        return (EncodedData.of(chunk, encoder, encoded.target_transform, encoded.device) for chunk in stream())

    return chunks, int(context.processes.sum(len(encoded) if stream is None else encoded.n_stream_rows))


def _admit(
    prescreening: Prescreening,
    proposal: Ranking,
    candidates: CandidateTerms,
    chunks: Callable[[], Iterator[EncodedData]],
    context: FitContext,
) -> tuple[np.ndarray, list[Record]]:
    layout, encoded = proposal.layout, prescreening.sample
    behind = layout.positions_behind(np.setdiff1d(proposal.active[:MAX_LIVE_GATES], candidates.gates))
    if not len(behind):
        return behind, []
    inputs, encoder = layout.inputs[behind], encoded.encoder
    bent = inputs[(encoder.has_quadratic & ~encoder.is_rare)[inputs]]
    curves = SplineBasis.of(encoded, bent, n_hinges_for(prescreening.n_rows), context.processes)
    screen = Screen(inputs, layout.gates[behind], curves, candidates.baseline)
    full_pass = FullPass("all rows, other columns", 1, len(candidates.gates), digest(inputs, candidates.baseline_gates))
    context.trainer.full_pass(full_pass, (piece for chunk in chunks() for piece in screen.pieces(chunk)))
    return context.processes.gather(screen.admitted(full_pass.totals[0]))[0], full_pass.records
