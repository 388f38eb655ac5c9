"""The step that orders the candidates: ``fit_regression`` fits them on all rows, and ``eliminate`` ranks them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gradselect._gates.ranking import Ranking
from gradselect._gates.run import CountedSums, FullPass, Record
from gradselect._gates.settings import FitContext
from gradselect._gates.univariate import MAX_LIVE_GATES
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.splines import SplineBasis
from gradselect._regression.candidates import CandidateTerms, find_terms
from gradselect._regression.cap import CorrelationCap
from gradselect._regression.costs import BudgetRegression
from gradselect._regression.elimination import (
    change_hurdle,
    count_significant,
    least_real_improvement,
    order_gates,
    prior_penalties,
)
from gradselect._regression.exchange import exchange_idle
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.ridge import NestedFits, Regression
from gradselect._regression.screen import Screen
from gradselect._regression.sums import SquaredError
from gradselect._regression.terms import FREE, LINE, n_hinges_for, slots_of
from gradselect._utils.hashing import digest
from gradselect._utils.significance import chance_level

# Of the gates that the screening admits, the regression takes one for this many rows, so that rows outnumber terms.
_ROWS_PER_ADMITTED = 50
# It takes no more than this many, since its memory grows with the square of the number of terms.
_MAX_ADMITTED = 1000
# A gain counts for nothing if its evidence is below this share of the chance level for its rank. With that share, noise
# gets about 0, and the losses on real tables agree with refits on held-out rows.
_DISCOUNTED_SHARE = 0.75
# If the target has this many times the variance that is left after clipping, its outliers have a say in the order.
_MAX_VARIANCE_RATIO = 1.5

# Why a gate was moved back, although the regression had a use for it.
TREND = "trend"
STOPPED = "stopped"


@dataclass(frozen=True)
class RegressionModel:
    """The regression on the candidates, and what it was made from."""

    prescreening: Prescreening
    candidates: Ranking  # as the gates' training ranked them
    terms: CandidateTerms
    fit: Regression
    gates: np.ndarray  # the gate in each of the fit's slots, with the kept ones first
    own_fit: Regression  # the same terms, fitted to the target as the user has it
    loss: SquaredError  # which gave the sums of both
    unfitted: np.ndarray  # gates that the screening admitted, but that the fit had too few rows for
    records: list[Record]  # of its passes over the rows, for the history
    is_on_sample: bool  # whether the fit was stopped before its pass over all rows
    cap: CorrelationCap | None  # with max_correlation

    @cached_property
    def change_hurdle(self) -> float:
        """How much a newcomer must lower the squared error beyond a gate that is in use, to take its place."""
        return change_hurdle(self.fit, np.isin(self.gates, self.terms.baseline_gates), self.prescreening)

    def head_starts(self) -> np.ndarray:
        """Return for each slot how much of the squared error its gate is credited with, for being in use."""
        roles = self.prescreening.roles
        if not roles.is_review:
            return np.zeros(len(self.gates))
        return self.change_hurdle * np.isin(self.gates, roles.current)

    def order_of(self, slots: np.ndarray) -> np.ndarray:
        """Return these slots, which ascend and begin with the kept ones, best first."""
        roles = self.prescreening.roles
        prices = roles.positive_prices_of(self.gates[slots])
        fit = self.fit.of_slots(slots)
        return slots[order_gates(fit, self.prescreening, len(roles.kept), prices, self.head_starts()[slots])]

    def losses(self, slots: np.ndarray, n_given: int, fits: NestedFits | None = None) -> np.ndarray:
        """Return the share of the user's own target that each gate adds to those before it, as new rows would show it.

        A gain in the rows of the fit is too large twice over. Its terms fit some noise, and the gate was chosen for its
        gain: the k-th best of n useless gates has evidence of about ``2 ln(n / k)``. Both are taken off, the second by
        the factor ``1 − (0.75 · that / evidence)²``, which leaves a strong gate as it is. The first ``n_given`` slots
        weren't chosen. ``fits`` are the nested fits in this order, if they are at hand.
        """
        n_wanted = len(slots)
        slots = np.append(slots, np.delete(np.arange(len(self.gates)), slots))  # nested fits need them all
        fits = fits or NestedFits(self.fit, slots)
        own_fits = fits if self.own_fit is self.fit else NestedFits(self.own_fit, slots)

        chance_levels = np.zeros(len(slots))
        ranks = np.arange(1, len(slots) - n_given + 1)
        chance_levels[n_given:] = chance_level(np.maximum((len(self.candidates.active) - n_given) / ranks, 1))
        evidence = fits.evidence(self.prescreening.output_dof).clip(1e-9)
        discounts = np.square(_DISCOUNTED_SHARE * chance_levels / evidence).clip(max=1)
        return (own_fits.gains * (1 - discounts))[:n_wanted]


@dataclass(frozen=True)
class GateOrder:
    """All gates in their final order."""

    ranking: Ranking
    fits: NestedFits  # of the regression's gates, as ``eliminate`` ordered them
    n_significant: int  # so many of the first gates add more than any would by chance
    n_usable: int  # so many of the regression's gates come before the barred ones
    budget_regression: BudgetRegression | None  # with prices, if the regression gave the order
    set_aside: Mapping[int, str] = field(default_factory=dict)  # gates that were moved back, as TREND or STOPPED


def fit_regression(
    encoded: EncodedData, prescreening: Prescreening, candidates: Ranking, context: FitContext
) -> RegressionModel:
    """Choose the candidates' terms, admit the gates that training missed, and add up the sums over all rows.

    A fit that was stopped takes them from its sample.
    """
    n_rows = _count_rows(encoded, context)
    found = find_terms(prescreening, candidates, context, n_rows)

    if encoded.dependence.subjects_matter:
        dependence = replace(encoded.dependence, intraclass_correlation=found.noise_correlation)
        encoded = replace(encoded, dependence=dependence)

    admitted = found.gates[:0]
    records: list[Record] = []
    if context.settings.regression_reorders and not context.trainer.should_stop():
        admitted, records = _screen_other_gates(encoded, prescreening, candidates, found, context)
    extra_gates = admitted[: min(n_rows // _ROWS_PER_ADMITTED, _MAX_ADMITTED)]
    gates = np.concatenate([found.gates, extra_gates])

    terms = found.baseline.terms.plus(found.splines, *found.pairs, found.smooths)
    if len(extra_gates):
        terms = terms.plus(found.additive.spline_terms(extra_gates))
    needs = terms.needs(gates)
    loss = SquaredError(terms, found.baseline, with_own_sums=not encoded.dependence.is_paired)

    is_on_sample = context.trainer.should_stop()
    if is_on_sample:
        totals = loss.totals(prescreening.sample, context.processes)
    else:
        full_pass = FullPass("all rows", len(context.roles.kept) + 1, digest(gates, needs))
        context.trainer.full_pass(full_pass, _batch_sums(loss, encoded, context))
        totals = full_pass.totals
        records = [*records, *full_pass.records]

    fit = Regression(loss.sums_of(totals), terms.kinds, needs, found.ridges)
    # The lines keep the pilot's penalty, since the weak ones that are left would make it too large.
    is_trusted = np.isin(gates, np.append(found.baseline_gates, context.roles.current))
    fit = fit.with_free_lines(is_trusted).with_fitted_ridges(fixed_kinds=[FREE, LINE])
    own_sums = loss.own_sums_of(totals)

    cap = None
    if context.roles.max_correlation is not None:
        leaders = np.append(gates, admitted[len(extra_gates) :])
        others = prescreening.in_prior_order(candidates.active[~np.isin(candidates.active, leaders)])
        cap = CorrelationCap.of(encoded, np.append(leaders, others), len(gates), context)
    return RegressionModel(
        prescreening=prescreening,
        candidates=candidates,
        terms=found,
        fit=fit,
        own_fit=fit if np.array_equal(own_sums.xty, fit.sums.xty) else replace(fit, sums=own_sums),
        loss=loss,
        gates=gates,
        unfitted=admitted[len(extra_gates) :],
        records=records,
        is_on_sample=is_on_sample,
        cap=cap,
    )


def eliminate(model: RegressionModel, context: FitContext, barred: Sequence[int] | np.ndarray = ()) -> GateOrder:
    """Order the regression's gates by what their removal costs, and measure what each adds to those before it.

    The gates' own order stands if the settings say so, or if the fit was stopped, unless a set in use is reviewed. The
    ``barred`` gates, and those that break the cap on correlation, come last among the regression's.
    """
    processes = context.processes
    roles = context.roles
    n_given = len(roles.kept)
    is_reordered = (context.settings.regression_reorders and not model.is_on_sample) or roles.is_review

    all_slots = np.arange(len(model.gates))
    usable = all_slots[~np.isin(model.gates, barred) | (all_slots < n_given)]
    order_of = model.order_of if is_reordered else np.asarray
    usable = order_of(usable) if model.cap is None else model.cap.search(model.gates, usable, order_of)
    n_usable = processes.first(len(usable))
    slots = processes.first(np.append(usable, np.delete(all_slots, usable)))

    fits = NestedFits(model.fit, slots)
    n_gates = len(model.candidates.order)
    n_significant = processes.first(count_significant(fits, model.prescreening, n_given, n_gates, n_usable))
    usable = slots[:n_usable]
    if is_reordered and not roles.is_review:
        leaders = _in_order_for_own_target(model, slots[:n_significant], context)
        others = _in_order_without_proof(model, slots[n_significant:n_usable])
        usable = np.append(leaders, others)
    if is_reordered:
        usable = _without_half_pairs(model, usable, n_significant)
        final_slots = processes.first(np.append(usable, slots[n_usable:]))
        if not np.array_equal(final_slots, slots):
            slots = final_slots
            fits = NestedFits(model.fit, slots)

    leaders = np.append(model.gates[slots], model.unfitted)
    if is_reordered:
        others = model.candidates.active[~np.isin(model.candidates.active, leaders)]
        leaders = np.append(leaders, processes.first(model.prescreening.in_prior_order(others)))
    ranking = model.candidates.with_leaders(leaders, model.losses(slots, n_given, fits), model.records)

    for_budgets = None
    if roles.prices is not None and (context.settings.regression_reorders or roles.is_review):
        for_budgets = processes.gather(_for_budgets(model, slots, n_significant, n_usable))[0]
    return GateOrder(ranking, fits, n_significant, n_usable, for_budgets)


def _for_budgets(model: RegressionModel, slots: np.ndarray, n_significant: int, n_usable: int) -> BudgetRegression:
    """Return the regression with which any budget is spent, with its slots in this order."""
    fit = model.fit
    n_given = len(model.prescreening.roles.kept)
    penalties = (prior_penalties(fit, model.prescreening, n_given) - model.head_starts())[slots]
    penalties[n_usable:] = np.inf
    return BudgetRegression(
        gates=model.gates[slots],
        fit=replace(fit, needs=fit.needs[:, slots]),
        penalties=penalties,
        auto_penalty=least_real_improvement(fit, model.prescreening),
        is_significant=np.arange(len(slots)) < n_significant,
    )


def with_cap_applied(model: RegressionModel, order: GateOrder, count: int) -> tuple[GateOrder, int]:
    """Move all gates that the cap on correlation allows ahead of the others. Return that order and the new count.

    The allowed gates are then the ``n_usable`` first, whether or not they are the regression's.
    """
    ranking = order.ranking
    if model.cap is None:
        return order, count
    is_allowed = model.cap.allowed(ranking.active)
    leaders = np.append(ranking.active[is_allowed], ranking.active[~is_allowed])

    is_fitted = np.isin(leaders, model.gates)
    losses = np.full(len(leaders), np.nan)
    losses[is_fitted] = model.losses(slots_of(leaders[is_fitted], model.gates), len(model.prescreening.roles.kept))
    for_budgets = order.budget_regression
    if for_budgets is not None:
        is_barred = np.isin(for_budgets.gates, ranking.active[~is_allowed])
        for_budgets = replace(for_budgets, penalties=np.where(is_barred, np.inf, for_budgets.penalties))

    ranking = ranking.with_leaders(leaders, losses, ranking.pass_records)
    order = replace(order, ranking=ranking, n_usable=int(is_allowed.sum()), budget_regression=for_budgets)
    return order, int(is_allowed[:count].sum())


def _in_order_for_own_target(model: RegressionModel, slots: np.ndarray, context: FitContext) -> np.ndarray:
    """Order the significant slots by what they explain of the user's own target, if the fit saw much less of it.

    The fit clips outliers, and gives little weight to the differences between subjects. That is right for telling which
    gates are real. But once a gate is known to be real, all that it explains counts.
    """
    sample = model.prescreening.sample
    fitted_variance, own_variance = (fit.sums.yty.sum() / fit.sums.n_rows for fit in (model.fit, model.own_fit))
    has_outliers = sample.target_kind.is_numeric and own_variance > _MAX_VARIANCE_RATIO * fitted_variance
    if len(slots) < 2 or not (has_outliers or sample.dependence.subjects_matter):
        return slots
    own_fit = model.own_fit.of_slots(slots)
    n_given = len(context.roles.kept)
    own_order = order_gates(own_fit, model.prescreening, n_given, context.roles.positive_prices_of(model.gates[slots]))

    # The own target is much noisier. So only those gates move up whose gain in it is significant too.
    own_fits = NestedFits(own_fit, own_order)
    design_effect = model.prescreening.design_effect
    n_gates = len(model.candidates.order)
    n_moved = count_significant(own_fits, model.prescreening, n_given, n_gates, design_effect=design_effect)
    return np.append(slots[own_order[:n_moved]], np.delete(slots, own_order[:n_moved]))


def _in_order_without_proof(model: RegressionModel, slots: np.ndarray) -> np.ndarray:
    """Order the slots that aren't significant. Their order may follow the noise on few rows, or among much noise.

    The gates that are related to the target alone then go ahead of the others. If the rows say very little, only the
    strength alone counts.
    """
    prescreening = model.prescreening
    if prescreening.has_many_rows or prescreening.roles.prices is not None:
        return slots
    if not (prescreening.denoises_target or prescreening.unrelated_look_like_noise):
        return slots
    priorities = prescreening.strengths if prescreening.prefers_strength_alone else prescreening.is_related.astype(int)
    return slots[np.argsort(-priorities[model.gates[slots]], kind="stable")]


def _without_half_pairs(model: RegressionModel, slots: np.ndarray, n_significant: int) -> np.ndarray:
    """Mend the order where the user's count ends among the significant slots. With prices, those decide the order."""
    roles = model.prescreening.roles
    if roles.count is None or roles.prices is not None:
        return slots
    n_given = len(roles.kept)
    sizes = roles.n_columns(model.gates)
    n_kept = np.count_nonzero(np.cumsum(sizes[slots]) <= roles.count)
    if not n_given < n_kept < n_significant:
        return slots
    kept, dropped = np.split(slots, [n_kept])
    return exchange_idle(model.fit, kept, dropped, n_given, sizes, model.head_starts(), model.change_hurdle)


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

    full_pass = FullPass("all rows, other columns", len(found.gates), digest(inputs, found.baseline_gates))
    context.trainer.full_pass(full_pass, screen.batch_sums(_chunks(encoded)))
    admitted = context.processes.gather(screen.admitted(full_pass.totals))[0]
    return admitted, full_pass.records


def _batch_sums(loss: SquaredError, encoded: EncodedData, context: FitContext) -> Iterator[CountedSums]:
    """Yield the sums of every batch of all rows."""
    for chunk in _chunks(encoded):
        yield from loss.batch_sums(chunk, context.trainer.workers)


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
        if encoded.is_oversampled:
            chunk = replace(chunk, oversampling=encoded.oversampling).oversampled()
        yield EncodedData.of(chunk, encoder, encoded.target_transform, encoded.device)
