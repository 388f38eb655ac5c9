"""Choosing the regression's gates and terms, from the gates' ranking and a sample of the rows.

``find_terms`` takes three steps. A pilot fit of the best gates' splines finds the significant ones, which become the
baseline. Interactions are sought in that baseline's residuals. Then the gates are cut down to those that are
significant, take part in an interaction, or can be afforded in a pass over all rows.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gradselect._gates.batches import weighted_sample
from gradselect._gates.preparation import PILOT_ROWS
from gradselect._gates.ranking import Ranking
from gradselect._gates.settings import FitContext
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.cells import find_cells
from gradselect._regression.costs import cheap_candidates
from gradselect._regression.elimination import change_hurdle, count_significant, order_gates
from gradselect._regression.pilot import baseline_of, fit_pilot
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.products import find_products
from gradselect._regression.ratios import find_ratios
from gradselect._regression.residual import Residual
from gradselect._regression.ridge import NestedFits, Regression
from gradselect._regression.smooths import find_smooths
from gradselect._regression.sums import Baseline
from gradselect._regression.terms import AdditiveBasis, Block, JointTerms, SplineTerms

# This many of the best gates in training are candidates, besides those in keep.
_N_CANDIDATES = 100
# The pilot takes the candidates that begin within this many terms, which bounds its time.
_MAX_PILOT_TERMS = 600
# With many rows it takes fewer, since the screening then has the power to admit any other that matters.
_MAX_TALL_PILOT_TERMS = 360
# That holds up to this many gates. Among more, the screening would admit too many stand-ins for what the pilot lacks.
_MAX_GATES_FOR_SMALL_PILOT = 300

# Cells and ratios are sought among this many gates. Every pair of them is tried, which makes 276.
_MAX_PAIRED_GATES = 24
# With few rows, they are sought among one gate for this many rows, since cells need rows to fill them.
_ROWS_PER_PAIRED_GATE = 50
# This many of the best gates in training go ahead of the pilot's best, since the kernel sees interactions.
_N_LEADING_GATES = 8
# Ratios are sought in this many rows. Only strong ones are wanted, and those show on few.
_RATIO_ROWS = 2000

# The pass over all rows takes rows · terms² multiplications. It may take this many, times the effort, before
# candidates that aren't significant are left out.
_MAX_MULTIPLICATIONS = 1e10
# This many terms are allowed however many rows there are.
_MIN_TERMS = 200


@dataclass(frozen=True)
class CandidateTerms:
    """The gates and the blocks of terms that the regression on all rows will have."""

    gates: np.ndarray  # the kept ones first, and the others in about the order of the gates' training
    additive: AdditiveBasis  # makes the splines of any further gates
    baseline: Baseline  # the pilot's fit of the kept and the significant gates
    baseline_gates: np.ndarray  # those gates
    splines: Block  # of the other gates
    pairs: list[JointTerms]  # products, cells and ratios
    smooths: Block
    ridges: np.ndarray  # the pilot's penalties, to start from
    noise_correlation: float  # the intraclass correlation of what the baseline leaves


@dataclass(frozen=True)
class _Pilot:
    """The additive fit of the candidates on a sample, and what it shows."""

    additive: AdditiveBasis  # which holds that sample
    gates: np.ndarray  # the gate in each of the fit's slots
    splines: SplineTerms  # of those gates, less the kept ones
    fit: Regression
    order: np.ndarray  # the slots, best first
    significant_gates: np.ndarray  # with the kept ones
    baseline: Baseline  # the fit of those alone


@dataclass(frozen=True)
class _Interactions:
    """The terms of several gates that were found."""

    pairs: list[JointTerms]  # the products, the cells and the ratios
    smooths: Block
    leading_gates: np.ndarray  # the best in training, and those in products


def find_terms(prescreening: Prescreening, ranking: Ranking, context: FitContext, n_rows: int) -> CandidateTerms:
    """Choose the gates and terms for a regression on ``n_rows`` rows, which counts those of a stream too.

    ``ranking`` is the result of the gates' training.
    """
    pilot = _run_pilot(prescreening, ranking, context)
    interactions = _find_interactions(pilot, prescreening, ranking, context)
    gates = _final_gates(pilot, interactions, prescreening, ranking, context, n_rows)

    # The baseline has the splines of the significant gates. An interaction may have brought gates that have none yet.
    splines = pilot.splines
    splines = splines.take(np.isin(splines.gates, gates) & ~np.isin(splines.gates, pilot.significant_gates))
    new_gates = np.setdiff1d(gates[len(context.roles.kept) :], pilot.splines.gates)
    if len(new_gates):
        splines = splines.joined(pilot.additive.spline_terms(new_gates))

    return CandidateTerms(
        gates=gates,
        additive=pilot.additive,
        baseline=pilot.baseline,
        baseline_gates=pilot.significant_gates,
        splines=splines,
        pairs=interactions.pairs,
        smooths=interactions.smooths,
        ridges=pilot.fit.ridges,
        noise_correlation=_noise_correlation(pilot, context),
    )


def _run_pilot(prescreening: Prescreening, ranking: Ranking, context: FitContext) -> _Pilot:
    """Fit the candidates' splines on a sample, order the gates, and make a baseline of the significant ones."""
    processes = context.processes
    n_given = len(context.roles.kept)
    sample = weighted_sample(prescreening.sample, PILOT_ROWS // processes.size, 0)
    additive = AdditiveBasis(sample, context.roles, prescreening.scores.z_squared, prescreening.n_rows, processes)
    gates, splines = _pilot_candidates(prescreening, ranking, additive)
    fit = fit_pilot(prescreening.kept_fit.terms.plus(splines), gates, sample, processes)

    head_starts: np.ndarray = np.zeros(len(gates))
    if context.roles.is_review:  # so that interactions are sought with the gates in use, and not with their stand-ins
        is_current = np.isin(gates, context.roles.current)
        head_starts = is_current * change_hurdle(fit, is_current, prescreening)
    order = processes.first(order_gates(fit, prescreening, n_given, head_starts=head_starts))
    n_significant = processes.first(
        count_significant(NestedFits(fit, order), prescreening, n_given, len(ranking.order))
    )
    significant_gates = gates[order[:n_significant]]

    prices = context.roles.positive_prices_of(gates)
    if prices is not None:
        order = _interleaved(order, processes.first(order_gates(fit, prescreening, n_given, prices)))

    baseline = _significant_baseline(fit, prescreening, splines, significant_gates, sample, context)
    return _Pilot(additive, gates, splines, fit, order, significant_gates, baseline)


def _noise_correlation(pilot: _Pilot, context: FitContext) -> float:
    """Return the intraclass correlation of what the pilot's baseline leaves."""
    sample = pilot.additive.sample
    dependence = sample.dependence
    if not dependence.subjects_matter or dependence.is_fixed:
        return dependence.intraclass_correlation
    residuals = pilot.baseline.residuals_of(sample).T.cpu().numpy()
    return dependence.noise_correlation(residuals, sample.weights, context.processes)


def _pilot_candidates(
    prescreening: Prescreening, ranking: Ranking, additive: AdditiveBasis
) -> tuple[np.ndarray, SplineTerms]:
    """Return the pilot's gates, with the kept ones first, and the splines of the others."""
    roles = additive.roles
    n_given = len(roles.kept)
    best = ranking.active[n_given : n_given + _N_CANDIDATES]
    if prescreening.prefers_strength_alone:
        strongest = prescreening.by_strength(ranking.active[n_given:])
        best = _interleaved(best, strongest[:_N_CANDIDATES])[:_N_CANDIDATES]
    best = prescreening.in_prior_order(best)
    current = prescreening.in_prior_order(ranking.active[n_given:][np.isin(ranking.active[n_given:], roles.current)])
    candidates = _ordered_union([current, _interleaved(best, cheap_candidates(prescreening, ranking, additive))])
    splines = additive.spline_terms(candidates)

    is_tall = prescreening.has_many_rows and len(ranking.active) <= _MAX_GATES_FOR_SMALL_PILOT
    is_constrained = roles.is_review or roles.max_correlation is not None  # then many candidates won't serve
    max_terms = _MAX_TALL_PILOT_TERMS if is_tall and not is_constrained else _MAX_PILOT_TERMS
    n_affordable = len(np.unique(splines.gates[:max_terms]))
    gates = np.append(ranking.active[:n_given], candidates[: max(n_affordable, len(current) + _MAX_PAIRED_GATES)])
    return gates, splines.take(np.isin(splines.gates, gates))


def _significant_baseline(
    fit: Regression,
    prescreening: Prescreening,
    splines: SplineTerms,
    significant_gates: np.ndarray,
    sample: EncodedData,
    context: FitContext,
) -> Baseline:
    """Refit the pilot, whose terms are the kept columns' and then ``splines``, on the significant gates alone."""
    kept_terms = prescreening.kept_fit.terms
    is_significant = np.isin(splines.gates, significant_gates)
    is_in_baseline = np.append(np.ones(len(kept_terms), dtype=bool), is_significant)
    refit = fit.of_terms(np.flatnonzero(is_in_baseline))
    return baseline_of(kept_terms.plus(splines.take(is_significant)), refit, sample, context.processes)


def _find_interactions(
    pilot: _Pilot, prescreening: Prescreening, ranking: Ranking, context: FitContext
) -> _Interactions:
    """Search the baseline's residuals for products, cells and smooths, and the target for ratios."""
    settings = context.settings
    layout = ranking.layout
    input_columns = prescreening.sample.encoder.input_columns
    input_gates = context.roles.gates[input_columns]
    residual = Residual.of(prescreening.sample, pilot.baseline, context.processes)
    # Among no gates, each search returns an empty block.
    searched = ranking.active if settings.seeks_interactions else ranking.active[:0]

    # Products are cheap enough to be sought among all gates.
    products = find_products(residual, layout.inputs[layout.positions_behind(searched)], input_gates, settings.effort)
    leading_gates = _ordered_union([searched[: len(context.roles.kept) + _N_LEADING_GATES], *products.needs])

    # Cells and ratios are sought among a few gates. Up to half are leading ones, and the rest are the pilot's best.
    paired_gates = _ordered_union([leading_gates[: _MAX_PAIRED_GATES // 2], pilot.gates[pilot.order][: len(searched)]])
    paired_gates = paired_gates[: min(_MAX_PAIRED_GATES, prescreening.n_rows // _ROWS_PER_PAIRED_GATE)]
    paired_inputs, _ = pilot.additive.best_inputs(paired_gates, 1)
    cells = find_cells(residual, input_columns[paired_inputs], context.roles.gates)
    ratios = find_ratios(_target_for_ratios(pilot, prescreening, context), paired_inputs, input_gates)

    smooths = find_smooths(residual, searched, len(pilot.significant_gates), layout, settings.kernel_rows)
    return _Interactions([products, cells, ratios], smooths, leading_gates)


def _target_for_ratios(pilot: _Pilot, prescreening: Prescreening, context: FitContext) -> Residual:
    """Return what the kept columns leave of the target. The baseline would already have taken most of a ratio."""
    sample = weighted_sample(pilot.additive.sample, _RATIO_ROWS // context.processes.size, 0)
    return Residual.of(sample, prescreening.kept_fit, context.processes)


def _final_gates(
    pilot: _Pilot,
    interactions: _Interactions,
    prescreening: Prescreening,
    ranking: Ranking,
    context: FitContext,
    n_rows: int,
) -> np.ndarray:
    """Return the gates for the pass over all rows: the kept ones, the leading ones, and others in training's order."""
    max_terms = max(math.sqrt(_MAX_MULTIPLICATIONS * context.settings.effort / n_rows), _MIN_TERMS)
    n_terms = pilot.fit.needs.sum(axis=0)  # of each slot
    affordable_slots = pilot.order[np.cumsum(n_terms[pilot.order]) <= max_terms]

    wanted = [context.roles.current, pilot.significant_gates, pilot.gates[affordable_slots]]
    for block in [*interactions.pairs, interactions.smooths]:
        wanted.extend(block.needs)
    is_wanted = np.isin(ranking.active, _ordered_union(wanted))
    kept = pilot.gates[: len(context.roles.kept)]
    gates = _ordered_union([kept, interactions.leading_gates, ranking.active[is_wanted]])
    return np.append(kept, prescreening.in_prior_order(gates[len(kept) :]))


def _interleaved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the numbers of two arrays in turns, each only the first time that it comes."""
    turns = np.concatenate([np.arange(len(first)), np.arange(len(second))])
    return _ordered_union([np.concatenate([first, second])[np.argsort(turns, kind="stable")]])


def _ordered_union(parts: Iterable[Iterable[int]]) -> np.ndarray:
    """Return the distinct numbers of all parts, in the order in which they first appear."""
    distinct = dict.fromkeys(int(number) for part in parts for number in part)
    return np.array(list(distinct), dtype=np.intp)
