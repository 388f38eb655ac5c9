"""Choosing the regression's gates and terms, from the gates' order and a sample of the rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gradselect._gates.batches import draw
from gradselect._gates.ranking import Ranking
from gradselect._regression.cells import find_cells
from gradselect._regression.costs import bargains
from gradselect._regression.elimination import eliminate, grow
from gradselect._regression.preparation import PILOT_ROWS, Prepared, Ranker
from gradselect._regression.products import ProductTerms, find_products, find_ratios
from gradselect._regression.residual import Residual
from gradselect._regression.ridge import Path, Regression, baseline_of, fit_pilot
from gradselect._regression.smooths import find_smooths
from gradselect._regression.sums import Baseline
from gradselect._regression.terms import Additive, Block, JointTerms

N_CANDIDATES, _PILOT_TERMS = 100, 600
# Pairs are sought among this many gates, if there are so many rows for each; the kernel's best few are among them.
_PAIRED, _ROWS_PER_PAIRED, _PAIRED_BY_KERNEL = 24, 50, 8
_RATIO_ROWS = 2000
# The sums over all rows may take this many multiplications, times the effort, or else have that many terms, before
# candidates that aren't clear are left out.
_BUDGET, _LEAST_TERMS = 1e10, 200
# A gate's place in the kernel's order is prior evidence: one that is e times further back must fit this many rows'
# noise more. That decides on few rows. It halves at so many, since the kernel has seen no more.
# Few labels can be told apart by luck, so their noise counts in full, and twice at this many rows.
_PRIOR, _PRIOR_ROWS, _FEW_LABELS = 3.0, 10_000, 300


@dataclass(frozen=True)
class Candidates:
    gates: np.ndarray  # the kept ones first, and the others in the kernel's order
    additive: Additive
    baseline: Baseline
    baseline_gates: np.ndarray
    curves: Block  # of the other gates
    pairs: list[JointTerms]
    smooths: Block
    ridges: np.ndarray
    products: ProductTerms


def find_candidates(prepared: Prepared, proposal: Ranking, ranker: Ranker, n_rows: int) -> Candidates:
    """``n_rows`` counts those of a stream too."""
    peers, settings, n_given = ranker.peers, ranker.settings, len(ranker.roles.kept)
    gates, rows = proposal.active[: n_given + N_CANDIDATES], draw(prepared.sample, PILOT_ROWS // peers.size, 0)
    additive = Additive(rows, ranker.roles, prepared.signals.evidence, prepared.n_rows, peers)
    cheap = bargains(prepared, proposal, additive)
    gates = np.append(gates[:n_given], _in_turns(gates[n_given:], cheap))
    curves = additive.curves(gates[n_given:])
    gates = gates[: n_given + max(len(np.unique(curves.gates[:_PILOT_TERMS])), _PAIRED)]
    curves = curves.take(np.isin(curves.gates, gates))
    terms = prepared.kept.terms.plus(curves)
    pilot = fit_pilot(terms, gates, rows, peers)
    order = peers.first(ordered(pilot, prepared, n_given, rough=True))
    clear = order[: peers.first(Path(pilot, order).n_clear(n_given, bar_of(len(proposal.order))))]
    if (prices := ranker.roles.divisors_of(gates)) is not None:
        order = _in_turns(order, peers.first(ordered(pilot, prepared, n_given, prices, rough=True)))
    clear_gates = gates[clear]
    is_clear = np.isin(curves.gates, clear_gates)
    fit = pilot.of_terms(np.flatnonzero(np.append(np.ones(len(prepared.kept.terms), dtype=bool), is_clear)))
    baseline = baseline_of(prepared.kept.terms.plus(curves.take(is_clear)), fit, rows, peers)

    # Interactions are sought in what the clear gates leave.
    sought = proposal.active[: len(proposal.active) * settings.seeks_interactions]
    residual, layout = Residual.of(prepared.sample, baseline, peers), proposal.layout
    owners = ranker.roles.gates[rows.schema.expansion.columns]
    products = find_products(residual, layout.inputs[layout.of(sought)], owners, settings.effort, settings.seed)
    leading = _joined([sought[: n_given + _PAIRED_BY_KERNEL], *products.needs])
    paired = _joined([leading[: _PAIRED // 2], gates[order][: len(sought)]])
    leads = additive.inputs_of(paired[: min(_PAIRED, prepared.n_rows // _ROWS_PER_PAIRED)], 1)[0]
    cells = find_cells(residual, rows.schema.expansion.columns[leads], ranker.roles.gates)
    target = Residual.of(draw(rows, _RATIO_ROWS // peers.size, 0), prepared.kept, peers)
    pairs = [products, cells, find_ratios(target, leads, owners)]
    smooths = find_smooths(residual, sought, len(clear), layout, settings.kernel_rows, settings.seed)

    most_terms = max(math.sqrt(_BUDGET * settings.effort / n_rows), _LEAST_TERMS)
    affordable = order[np.cumsum(pilot.needs.sum(axis=0)[order]) <= most_terms]
    needed = _joined([gates[clear], gates[affordable], *(some for block in [*pairs, smooths] for some in block.needs)])
    gates = _joined([gates[:n_given], leading, proposal.active[np.isin(proposal.active, needed)]])
    others = curves.take(np.isin(curves.gates, gates) & ~is_clear)
    if len(unfitted := np.setdiff1d(gates[n_given:], curves.gates)):
        others = others.joined(additive.curves(unfitted))
    return Candidates(gates, additive, baseline, clear_gates, others, pairs, smooths, pilot.ridges, products)


def ordered(
    fit: Regression,
    prepared: Prepared,
    n_given: int,
    prices: np.ndarray | None = None,
    rough: bool = False,
    with_prior: bool = True,
) -> np.ndarray:
    """The positions of its gates, best first. With their prices, by what each adds beyond doubt for its price."""
    doubt, charges = bar_of(len(prepared.rows.schema.mean)) * fit.noise, prior_charges(fit, prepared, n_given)

    def merit(gates: np.ndarray, losses: np.ndarray) -> np.ndarray:
        losses = losses - with_prior * charges[gates]
        return losses if prices is None else (losses - doubt) / np.where(losses > doubt, prices[gates], 1)

    # If the target is made from the columns, all of them give it exactly, and the one that best sums up some others
    # would be the first to go.
    if not prepared.rows.table.kind.is_noisy:
        return grow(fit, n_given, merit)
    order = eliminate(fit, n_given, merit, rough)
    if prices is None:
        return order

    # Dropping gates loses a cheap stand-in, which adds nothing while the dear gate is there. Adding them finds it, but
    # not a pair that only acts together. The better order is the one that has spent less by the time that it gains.
    def spent(order: np.ndarray) -> float:
        worths = (Path(fit, order).losses * fit.sums.squares.sum() - doubt).clip(0)[n_given:]
        return worths @ np.cumsum(prices[order[n_given:]]) / (worths.sum() or 1)

    return min(order, grow(fit, n_given, merit, order), key=spent)


def prior_charges(fit: Regression, prepared: Prepared, n_given: int) -> np.ndarray:
    """What each gate must take off the squared error, for its place in the kernel's order."""
    kind, noise, n_rows = prepared.rows.table.kind, fit.noise, fit.sums.n_rows
    if np.isinf(kind.reach):
        noise = (1 + _FEW_LABELS / n_rows) * fit.sums.squares.sum() / n_rows
    places = np.maximum(np.arange(fit.needs.shape[1]) - n_given, 0)
    return kind.is_noisy * _PRIOR / (1 + n_rows / _PRIOR_ROWS) * noise * np.log1p(places)


def bar_of(n_gates: int) -> float:
    """What a gate must add to twice the log-likelihood to be clear: about the most that any would by chance."""
    return 2 * math.log(n_gates) + 4


def _in_turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    places = np.concatenate([np.arange(len(first)), np.arange(len(second))])
    return _joined([np.concatenate([first, second])[np.argsort(places, kind="stable")]])


def _joined(parts: Iterable[Iterable[int]]) -> np.ndarray:
    return np.array(list(dict.fromkeys(int(gate) for part in parts for gate in part)), dtype=np.intp)
