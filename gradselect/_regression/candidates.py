"""Choosing the regression's gates and terms, from the gates' order and a sample of the rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gradselect._gates.batches import weighted_sample
from gradselect._gates.context import FitContext
from gradselect._gates.preparation import PILOT_ROWS
from gradselect._gates.ranking import Ranking
from gradselect._regression.cells import find_cells
from gradselect._regression.costs import cheap_candidates
from gradselect._regression.elimination import backward_elimination, forward_selection
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.products import ProductTerms, find_products, find_ratios
from gradselect._regression.residual import Residual
from gradselect._regression.ridge import NestedFits, Regression, baseline_of, fit_pilot
from gradselect._regression.smooths import find_smooths
from gradselect._regression.sums import Baseline
from gradselect._regression.terms import AdditiveBasis, Block, JointTerms

N_CANDIDATES, _PILOT_TERMS = 100, 600
# Pairs are sought among this many gates, if there are so many rows for each; the kernel's best few are among them.
_PAIRED, _ROWS_PER_PAIRED, _PAIRED_BY_KERNEL = 24, 50, 8
_RATIO_ROWS = 2000
# The sums over all rows may take this many multiplications, times the effort, or else have that many terms, before
# candidates that aren't clear are left out.
_BUDGET, _MIN_TERMS = 1e10, 200
# A gate's place in the kernel's order is prior evidence: one that is e times further back must fit this many rows'
# noise more. That decides on few rows. It halves at so many, since the kernel has seen no more.
# Few labels can be told apart by luck, so their noise counts in full, and twice at this many rows.
_PRIOR, _PRIOR_ROWS, _FEW_LABELS = 3.0, 10_000, 300


@dataclass(frozen=True)
class CandidateTerms:
    gates: np.ndarray  # the kept ones first, and the others in the kernel's order
    additive: AdditiveBasis
    baseline: Baseline
    baseline_gates: np.ndarray
    curves: Block  # of the other gates
    pairs: list[JointTerms]
    smooths: Block
    ridges: np.ndarray
    products: ProductTerms


def find_terms(prescreening: Prescreening, proposal: Ranking, context: FitContext, n_rows: int) -> CandidateTerms:
    """``n_rows`` counts those of a stream too."""
    processes, settings, n_given = context.processes, context.settings, len(context.roles.kept)
    gates, encoded = (
        proposal.active[: n_given + N_CANDIDATES],
        weighted_sample(prescreening.sample, PILOT_ROWS // processes.size, 0),
    )
    additive = AdditiveBasis(encoded, context.roles, prescreening.scores.z_squared, prescreening.n_rows, processes)
    cheap = cheap_candidates(prescreening, proposal, additive)
    gates = np.append(gates[:n_given], _in_turns(gates[n_given:], cheap))
    curves = additive.spline_terms(gates[n_given:])
    gates = gates[: n_given + max(len(np.unique(curves.gates[:_PILOT_TERMS])), _PAIRED)]
    curves = curves.take(np.isin(curves.gates, gates))
    terms = prescreening.kept_fit.terms.plus(curves)
    pilot = fit_pilot(terms, gates, encoded, processes)
    order = processes.first(order_gates(pilot, prescreening, n_given, rough=True))
    clear = order[
        : processes.first(NestedFits(pilot, order).n_significant(n_given, significance_threshold(len(proposal.order))))
    ]
    if (prices := context.roles.positive_prices_of(gates)) is not None:
        order = _in_turns(order, processes.first(order_gates(pilot, prescreening, n_given, prices, rough=True)))
    clear_gates = gates[clear]
    is_clear = np.isin(curves.gates, clear_gates)
    fit = pilot.of_terms(np.flatnonzero(np.append(np.ones(len(prescreening.kept_fit.terms), dtype=bool), is_clear)))
    baseline = baseline_of(prescreening.kept_fit.terms.plus(curves.take(is_clear)), fit, encoded, processes)

    # Interactions are sought in what the clear gates leave.
    sought = proposal.active[: len(proposal.active) * settings.seeks_interactions]
    residual, layout = Residual.of(prescreening.sample, baseline, processes), proposal.layout
    owners = context.roles.gates[encoded.encoder.input_columns]
    products = find_products(
        residual, layout.inputs[layout.positions_behind(sought)], owners, settings.effort, settings.seed
    )
    leading = _joined([sought[: n_given + _PAIRED_BY_KERNEL], *products.needs])
    paired = _joined([leading[: _PAIRED // 2], gates[order][: len(sought)]])
    leads = additive.inputs_of(paired[: min(_PAIRED, prescreening.n_rows // _ROWS_PER_PAIRED)], 1)[0]
    cells = find_cells(residual, encoded.encoder.input_columns[leads], context.roles.gates)
    target = Residual.of(weighted_sample(encoded, _RATIO_ROWS // processes.size, 0), prescreening.kept_fit, processes)
    pairs = [products, cells, find_ratios(target, leads, owners)]
    smooths = find_smooths(residual, sought, len(clear), layout, settings.kernel_rows, settings.seed)

    most_terms = max(math.sqrt(_BUDGET * settings.effort / n_rows), _MIN_TERMS)
    affordable = order[np.cumsum(pilot.needs.sum(axis=0)[order]) <= most_terms]
    needed = _joined([gates[clear], gates[affordable], *(some for block in [*pairs, smooths] for some in block.needs)])
    gates = _joined([gates[:n_given], leading, proposal.active[np.isin(proposal.active, needed)]])
    others = curves.take(np.isin(curves.gates, gates) & ~is_clear)
    if len(unfitted := np.setdiff1d(gates[n_given:], curves.gates)):
        others = others.joined(additive.spline_terms(unfitted))
    return CandidateTerms(gates, additive, baseline, clear_gates, others, pairs, smooths, pilot.ridges, products)


def order_gates(
    fit: Regression,
    prescreening: Prescreening,
    n_given: int,
    prices: np.ndarray | None = None,
    rough: bool = False,
    with_prior: bool = True,
) -> np.ndarray:
    """The positions of its gates, best first. With their prices, by what each adds beyond doubt for its price."""
    doubt, charges = (
        significance_threshold(prescreening.sample.encoder.n_inputs) * fit.noise,
        prior_penalties(fit, prescreening, n_given),
    )

    def priority(gates: np.ndarray, losses: np.ndarray) -> np.ndarray:
        losses = losses - with_prior * charges[gates]
        return losses if prices is None else (losses - doubt) / np.where(losses > doubt, prices[gates], 1)

    # If the target is made from the columns, all of them give it exactly, and the one that best sums up some others
    # would be the first to go.
    if not prescreening.sample.target_kind.is_noisy:
        return forward_selection(fit, n_given, priority)
    order = backward_elimination(fit, n_given, priority, rough)
    if prices is None:
        return order

    # Dropping gates loses a cheap stand-in, which adds nothing while the dear gate is there. Adding them finds it, but
    # not a pair that only acts together. The better order is the one that has spent less by the time that it gains.
    def spent(order: np.ndarray) -> float:
        worths = (NestedFits(fit, order).losses * fit.sums.yty.sum() - doubt).clip(0)[n_given:]
        return worths @ np.cumsum(prices[order[n_given:]]) / (worths.sum() or 1)

    return min(order, forward_selection(fit, n_given, priority, order), key=spent)


def prior_penalties(fit: Regression, prescreening: Prescreening, n_given: int) -> np.ndarray:
    """What each gate must take off the squared error, for its place in the kernel's order."""
    kind, noise, n_rows = prescreening.sample.target_kind, fit.noise, fit.sums.n_rows
    if not kind.is_numeric:
        noise = (1 + _FEW_LABELS / n_rows) * fit.sums.yty.sum() / n_rows
    places = np.maximum(np.arange(fit.needs.shape[1]) - n_given, 0)
    return kind.is_noisy * _PRIOR / (1 + n_rows / _PRIOR_ROWS) * noise * np.log1p(places)


def significance_threshold(n_gates: int) -> float:
    """What a gate must add to twice the log-likelihood to be clear: about the most that any would by chance."""
    return 2 * math.log(n_gates) + 4


def _in_turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    places = np.concatenate([np.arange(len(first)), np.arange(len(second))])
    return _joined([np.concatenate([first, second])[np.argsort(places, kind="stable")]])


def _joined(parts: Iterable[Iterable[int]]) -> np.ndarray:
    return np.array(list(dict.fromkeys(int(gate) for part in parts for gate in part)), dtype=np.intp)
