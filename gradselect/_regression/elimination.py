"""The order of a regression's gates, by backward elimination or forward selection, without reading a row.

``order_gates`` is the way in. It allows for the gates' own ranking and for prices.

Let ``A = XᵀX + Λ``. Removing some terms and refitting the rest raises the penalised squared error by ``βᵀH⁻¹β``, where
``β`` are their coefficients and ``H`` is their block of ``A⁻¹``. This is Hassibi and Stork's Optimal Brain Surgeon
(1993), for groups of weights. Even useless terms lower the error by ``noise · dof``, so that is taken off every figure.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gradselect._regression.prescreening import Prescreening
from gradselect._regression.ridge import NestedFits, Regression
from gradselect._regression.terms import ranks_within_runs
from gradselect._utils.linalg import LeastSquares, quadratic_forms
from gradselect._utils.significance import chance_level, significance_threshold

# A gate that training ranked e times further back must lower the squared error by this many noise variances more.
# That settles the order on few rows, where the regression alone can't tell the candidates apart.
_PRIOR_STRENGTH = 3.0
# The prior has half its strength at this many rows, since the gates' training has seen no more than about that.
_PRIOR_HALF_ROWS = 10_000
# Few labels can be separated by chance, which hides their noise. For them the prior is doubled at this many rows.
_FEW_LABELS = 300
# A change to a set in use must gain this many times the significance threshold, which the best of noise comes close to.
_CHANGE_MARGIN = 1.25
# It must also gain this share of what the candidates explain, or of what they leave if that is less.
_CHANGE_SHARE = 0.005
# A gate's interaction was the best of about this many, so the gate needs that much more evidence to be significant.
_PARTNERS_TRIED = 50
# A term that was chosen for its fit takes up about this many times the noise that another would.
_CHOSEN_DOF_FACTOR = 3

# A round of elimination drops up to this share of the gates that are left. So the number of rounds grows only with the
# logarithm of the number of gates, and the best few still get a round each.
_DROPPED_SHARE = 0.33
# A round of forward selection adds this share of those that are chosen. It is less, as nothing checks their overlap.
_ADDED_SHARE = 0.15

# A gate's terms are padded to at most this many times their number, to be solved in one batch with those of others.
_MAX_PADDING_FACTOR = 2
# More is allowed while the padding has fewer values than this, since a further batch would take longer.
_MIN_PADDING_VALUES = 10_000

# Takes some slots, and how much each one's gate lowers the squared error. Returns what they are to be ordered by.
Priority = Callable[[np.ndarray, np.ndarray], np.ndarray]


def order_gates(
    fit: Regression,
    prescreening: Prescreening,
    n_given: int,
    prices: np.ndarray | None = None,
    head_starts: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return the regression's slots, best first. The first ``n_given`` stay in place.

    With ``prices``, one for each slot, a significant gate is judged by what it adds for its price.
    ``head_starts`` count as improvements that the gates have anyway.
    """
    thresholds = np.zeros(fit.n_gates) if prices is None else _thresholds_for_prices(fit, prescreening)
    penalties = prior_penalties(fit, prescreening, n_given) - head_starts

    def priority(slots: np.ndarray, improvements: np.ndarray) -> np.ndarray:
        """Return what the gates are ordered by, from how much each lowers the squared error."""
        improvements = improvements - penalties[slots]
        if prices is None:
            return improvements
        # A shortfall isn't divided by the price, or the dearest of the useless gates would seem the best of them.
        excess = improvements - thresholds[slots]
        return excess / np.where(excess > 0, prices[slots], 1)

    # If the target is made from the columns, all of them together give it exactly. The column that best sums up some
    # others would then be the first to be eliminated.
    if not prescreening.sample.target_kind.is_noisy:
        return forward_selection(fit, n_given, priority)
    backward = backward_elimination(fit, n_given, priority)
    if prices is None:
        return backward

    # Elimination loses a cheap substitute, which adds nothing while the dear gate is there. Forward selection finds it,
    # but misses a pair that only acts together. We build both orders, and keep the one that gains sooner for the money.
    forward = forward_selection(fit, n_given, priority, fallback_order=backward)
    return min(backward, forward, key=lambda order: _mean_spending(fit, order, n_given, prices, thresholds))


def _thresholds_for_prices(fit: Regression, prescreening: Prescreening) -> np.ndarray:
    """Return for each gate how much it must lower the squared error, before its price counts in its favour.

    A gate that adds nothing to all others is either a substitute or noise. While dear gates are left out, noise gains
    more by chance, so such a gate is measured against the whole variance of the target.
    """
    threshold = least_real_improvement(fit, prescreening)
    n_inputs = prescreening.sample.encoder.n_inputs
    beside_no_gate = significance_threshold(n_inputs) * fit.sums.yty.sum() / fit.sums.n_rows
    return np.where(losses_of_dropping(fit, fit.noise) > threshold, threshold, max(beside_no_gate, threshold))


def prior_penalties(fit: Regression, prescreening: Prescreening, n_given: int) -> np.ndarray:
    """Return how much each gate must lower the squared error, to make up for its rank in the gates' training.

    The slots are taken to be in that order. For the rank 1, 2, 3… after the given gates, and n rows,
    ``penalty = 3 · noise · ln(rank) / (1 + n / 10,000)``.
    """
    target_kind = prescreening.sample.target_kind
    if not target_kind.is_noisy:
        return np.zeros(fit.n_gates)
    n_rows = fit.sums.n_rows
    noise = fit.noise
    if not target_kind.is_numeric:
        noise = (1 + _FEW_LABELS / n_rows) * fit.sums.yty.sum() / n_rows  # all their variance counts as noise
    n_ahead = np.maximum(np.arange(fit.n_gates) - n_given, 0)
    return _PRIOR_STRENGTH / (1 + n_rows / _PRIOR_HALF_ROWS) * noise * np.log1p(n_ahead)


def change_hurdle(fit: Regression, is_significant: np.ndarray, prescreening: Prescreening) -> float:
    """Return how much a newcomer must lower the squared error beyond a gate that is in use, to take its place.

    The gain must be beyond what the best of so many gains by chance, and also large enough to matter. Chance is
    measured by the noise that the gates in the mask ``is_significant`` leave, since the others fit some of it.
    """
    by_chance = significance_threshold(prescreening.sample.encoder.n_inputs) * fit.of_gates(is_significant).noise
    total = fit.sums.yty.sum()
    unexplained = fit.noise * fit.sums.n_rows
    at_stake = min(total - unexplained, unexplained)
    return max(_CHANGE_MARGIN * by_chance, _CHANGE_SHARE * at_stake)


def least_real_improvement(fit: Regression, prescreening: Prescreening) -> float:
    """Return how much a gate must lower the squared error to be significant.

    On few rows, the candidates fit much of the noise, so its variance is adjusted for their degrees of freedom.
    """
    threshold = significance_threshold(prescreening.sample.encoder.n_inputs)
    n_rows = fit.sums.n_rows
    return (
        threshold * fit.noise * n_rows / max(n_rows - _CHOSEN_DOF_FACTOR * fit.dof.sum(), n_rows / _CHOSEN_DOF_FACTOR)
    )


def net_evidence(fits: NestedFits, prescreening: Prescreening, design_effect: float = 1.0) -> np.ndarray:
    """Return each gate's evidence, less what choosing its interactions may have given it by chance."""
    evidence = fits.unshrunk().evidence(prescreening.output_dof, design_effect)
    return evidence - fits.brings_interaction * chance_level(_PARTNERS_TRIED)


def count_significant(
    fits: NestedFits,
    prescreening: Prescreening,
    n_given: int,
    n_gates: int,
    max_count: int | None = None,
    design_effect: float = 1.0,
) -> int:
    """Return how many of the first gates add more than the best of all ``n_gates`` would by chance.

    That includes the ``n_given``. The evidence is added up, so a gate counts if it only acts with a later one.
    ``NestedFits.evidence`` explains the ``design_effect``.
    """
    excess = (net_evidence(fits, prescreening, design_effect) - significance_threshold(n_gates))[n_given:max_count]
    return n_given + int(np.argmax(np.append(0, np.cumsum(excess))))


def _mean_spending(
    fit: Regression, order: np.ndarray, n_given: int, prices: np.ndarray, thresholds: np.ndarray
) -> float:
    """Return what an order has spent when its gains arrive: the mean cumulative price, weighted by the gains.

    A gate's gain is its fall in the squared error, as far as that exceeds its threshold.
    """
    gains = (-np.diff(NestedFits(fit, order).errors) - thresholds[order]).clip(0)[n_given:]
    spent = np.cumsum(prices[order[n_given:]])
    return gains @ spent / (gains.sum() or 1)


def _by_improvement(slots: np.ndarray, improvements: np.ndarray) -> np.ndarray:
    return improvements


def backward_elimination(fit: Regression, n_given: int, priority: Priority = _by_improvement) -> np.ndarray:
    """Drop the gates with the lowest priority, round after round, and return all slots, best first.

    The first ``n_given`` slots are never dropped, and stay in place.
    """
    slots = np.arange(n_given, fit.n_gates)
    needs = fit.needs[:, slots]
    terms = np.flatnonzero(needs.any(axis=1))  # the others never go, so what becomes of them needn't be followed
    remaining = _RemainingFit(
        slots=slots,
        needs=needs[terms],
        term_ridges=fit.term_ridges[terms],
        inverse=torch.from_numpy(fit.solver.inverse[np.ix_(terms, terms)]),
        coefficients=torch.from_numpy(fit.coefficients[terms]),
        noise=fit.noise,
    )
    dropped: list[int] = []
    while len(remaining.slots) > 1:
        dropped += remaining.drop_worst(priority)
    return np.array([*range(n_given), *remaining.slots, *reversed(dropped)], dtype=np.intp)


def forward_selection(
    fit: Regression, n_given: int, priority: Priority = _by_improvement, fallback_order: np.ndarray | None = None
) -> np.ndarray:
    """Add the gates with the highest priority to the first ``n_given``, round after round, and return all slots.

    Once no priority is positive, the other gates follow in ``fallback_order``, if that is given.
    """
    slots = np.arange(fit.n_gates)
    order = list(range(n_given))
    while len(order) < fit.n_gates:
        priorities = priority(slots, gains_of_adding(fit, np.isin(slots, order)))
        if fallback_order is not None and priorities.max() <= 0:
            others = fallback_order[~np.isin(fallback_order, order)]
            return np.append(order, others).astype(np.intp)
        n_added = min(1 + int(_ADDED_SHARE * len(order)), fit.n_gates - len(order))
        order += np.argsort(-priorities, kind="stable")[:n_added].tolist()
    return np.array(order, dtype=np.intp)


def gains_of_adding(fit: Regression, chosen: np.ndarray) -> np.ndarray:
    """Return how much each gate would lower the squared error of the gates in the mask ``chosen``, in excess of chance.

    A gate that is already chosen gets -inf. Any other brings the terms N that lack only this gate. Beside the present
    terms P, they gain ``vᵀS⁻¹v``, where ``S = A_NN − A_NP A_PP⁻¹ A_PN`` is the Schur complement, and
    ``v = X_Nᵀy − A_NP A_PP⁻¹ X_Pᵀy`` holds their products with the present residuals.
    """
    lacking = fit.needs & ~chosen
    n_lacking = lacking.sum(axis=1)
    present_terms = np.flatnonzero(n_lacking == 0)
    new_terms = np.flatnonzero(n_lacking == 1)
    if not len(new_terms):
        return np.where(chosen, -np.inf, 0.0)

    # With A_PP = LLᵀ, each term's projection on the present ones is W = A_NP L⁻ᵀ, and S = A_NN − WWᵀ.
    present = fit.of_terms(present_terms)
    projections = torch.from_numpy(present.solver.whitened(fit.sums.xtx[present_terms]).T)  # (terms, present terms)
    xtr = torch.from_numpy(fit.sums.xty) - projections @ torch.from_numpy(present.solver.whitened(present.sums.xty))

    gains = np.zeros(fit.n_gates)
    for groups in _TermGroups.by_size(lacking[new_terms], new_terms):
        ridges = fit.term_ridges[groups.terms]
        gate_projections = projections[groups.terms]
        schur = groups.blocks(fit.sums.xtx) - (gate_projections @ gate_projections.mT).numpy()
        diagonals = _diagonals(schur)
        diagonals += ridges

        # A new term has 1 − λ/Sⱼⱼ degrees of freedom, if we neglect its correlation with its gate's other new terms.
        by_chance = fit.noise * (groups.is_term * (1 - ridges / diagonals.clip(ridges))).sum(axis=1)
        gains[groups.slots] = groups.quadratic_forms(schur, xtr.numpy()) - by_chance
    return np.where(chosen, -np.inf, gains)


def losses_of_dropping(fit: Regression, noise: float) -> np.ndarray:
    """Return how much the squared error would rise without each gate, in excess of chance at this noise variance."""
    by_chance = noise * (fit.dof[:, None] * fit.needs).sum(axis=0)
    return _removal_costs(fit.solver.inverse, fit.coefficients, fit.needs) - by_chance


def worth_beside(fit: Regression, is_kept: np.ndarray) -> np.ndarray:
    """Return the share of the variance that each gate adds to the gates in a mask, or to the others of them."""
    kept_fit = fit.of_gates(is_kept)
    worth = np.where(is_kept, losses_of_dropping(kept_fit, kept_fit.noise), gains_of_adding(fit, is_kept))
    total = fit.of_gates(np.zeros(len(is_kept), dtype=bool)).noise * fit.sums.n_rows
    return worth.clip(0) / total


@dataclass
class _RemainingFit:
    """The regression during backward elimination. Dropping terms updates ``A⁻¹`` and ``β``, so nothing is refitted."""

    slots: np.ndarray  # of the gates that may still be dropped, ascending
    needs: np.ndarray  # a mask (remaining terms, those gates)
    term_ridges: np.ndarray
    inverse: torch.Tensor  # A⁻¹ of the remaining terms
    coefficients: torch.Tensor  # (remaining terms, outputs)
    noise: float  # of the whole regression

    def drop_worst(self, priority: Priority) -> list[int]:
        """Drop one round of gates. Return their slots, worst first."""
        term_dof = 1 - self.term_ridges * self.inverse.diagonal().numpy()
        by_chance = (self.needs * (self.noise * term_dof)[:, None]).sum(axis=0)
        costs = _removal_costs(self.inverse.numpy(), self.coefficients.numpy(), self.needs)
        priorities = priority(self.slots, costs - by_chance)
        worst_first = len(self.slots) - 1 - np.argsort(priorities[::-1], kind="stable")  # of equals, the later one
        worst = worst_first[: max(int(_DROPPED_SHARE * len(self.slots)), 1)]

        # Each of two correlated gates is cheap to drop only while the other is there. So we price the worst again,
        # each with those before it gone, and stop at the first that is then better than a gate which is to stay.
        removal = _Removal(self, worst)
        priorities_in_turn = priority(self.slots[worst], removal.costs_in_turn() - by_chance[worst])
        is_too_good = priorities_in_turn[1:] > priorities[worst_first[len(worst)]]
        n_dropped = 1 + int(np.argmax(is_too_good)) if is_too_good.any() else len(worst)

        dropped = self.slots[worst[:n_dropped]].tolist()
        self._remove(removal, n_dropped, staying_gates=np.sort(worst_first[n_dropped:]))
        return dropped

    def _remove(self, removal: "_Removal", n_gates: int, staying_gates: np.ndarray) -> None:
        """Remove the terms of the first ``n_gates`` gates of a removal.

        For the dropped terms D and the staying terms S, let ``LLᵀ = (A⁻¹)_DD`` and ``U = L⁻¹(A⁻¹)_DS``. The new inverse
        is ``(A⁻¹)_SS − UᵀU``, and the new coefficients are ``β_S − Uᵀ L⁻¹β_D``.
        """
        n_terms = np.count_nonzero(removal.turns < n_gates)
        dropped = torch.from_numpy(removal.terms[:n_terms])
        staying = torch.from_numpy(np.sort(removal.terms[n_terms:]))
        factor = removal.solver.factor[:n_terms, :n_terms]
        whitened = torch.from_numpy(removal.whitened_coefficients[:n_terms])

        staying_rows = self.inverse.index_select(0, staying)
        update = torch.linalg.solve_triangular(factor, staying_rows[:, dropped].T, upper=False)
        self.inverse = staying_rows.gather(1, staying.expand(len(staying), -1)).addmm_(update.T, update, alpha=-1)
        self.coefficients = self.coefficients[staying].addmm_(update.T, whitened, alpha=-1)
        self.slots = self.slots[staying_gates]
        self.needs = self.needs[staying.numpy()][:, staying_gates]
        self.term_ridges = self.term_ridges[staying.numpy()]


class _Removal:
    """A plan to drop some gates one after another. ``gates`` are positions among those that remain in ``fit``.

    We sort their terms by the turn at which they go, and factorise those terms' block of the inverse as ``LLᵀ``. The
    squares of ``L⁻¹β`` are then what each term costs once all before it have gone.
    """

    def __init__(self, fit: _RemainingFit, gates: np.ndarray) -> None:
        self.n_turns = len(gates)
        # A term goes with the first gate that it needs. One that stays gets the turn after the last.
        needs = fit.needs[:, gates]
        turns = np.where(needs.any(axis=1), needs.argmax(axis=1), self.n_turns)
        self.terms = np.argsort(turns, kind="stable")  # all terms, by turn
        self.turns = turns[self.terms]

        going = self.terms[self.turns < self.n_turns]
        self.solver = LeastSquares(fit.inverse.numpy()[np.ix_(going, going)])
        self.whitened_coefficients = self.solver.whitened(fit.coefficients.numpy()[going])

    def costs_in_turn(self) -> np.ndarray:
        """Return how much each gate raises the squared error, once those before it have gone."""
        term_costs = np.square(self.whitened_coefficients).sum(axis=1)
        return np.bincount(self.turns[: len(term_costs)], term_costs, self.n_turns)


@dataclass(frozen=True)
class _TermGroups:
    """Some gates' terms, padded to one length, so that a single batched call solves for all those gates."""

    slots: np.ndarray  # (gates,)
    terms: np.ndarray  # (gates, most terms of a gate); the padding repeats an arbitrary term
    is_term: np.ndarray  # of that shape: 1.0 for a term, and 0.0 for padding

    @classmethod
    def by_size(cls, needs: np.ndarray, terms: np.ndarray) -> Iterator["_TermGroups"]:
        """Group ``terms`` by gate, given the mask (those terms, gates) of what they need.

        Gates with very different numbers of terms go into different batches, since padding costs as much as terms do.
        """
        slots, members = np.nonzero(needs.T)
        sizes = np.bincount(slots, minlength=needs.shape[1])
        padded = np.zeros((len(sizes), sizes.max(initial=0)), dtype=np.intp)
        padded[slots, ranks_within_runs(slots)] = terms[members]

        unbatched = np.flatnonzero(sizes)
        while len(unbatched):
            length = sizes[unbatched].max()
            is_small = _MAX_PADDING_FACTOR * sizes[unbatched] < length
            if np.count_nonzero(is_small) * length**2 < _MIN_PADDING_VALUES:
                is_small[:] = False
            batch = unbatched[~is_small]
            yield cls(batch, padded[batch, :length], (np.arange(length) < sizes[batch, None]).astype(np.float64))
            unbatched = unbatched[is_small]

    def blocks(self, matrix: np.ndarray) -> np.ndarray:
        """Return each gate's block of a matrix (terms, terms), as a new array (gates, most terms, most terms)."""
        flat_positions = self.terms[:, :, None] * len(matrix) + self.terms[:, None]
        return matrix.take(flat_positions)

    def quadratic_forms(self, blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return ``vᵀB⁻¹v`` for each gate's block B, and its rows v of ``vectors``. This overwrites ``blocks``."""
        # The padding becomes a part of the identity in B, and zeros in v, so it adds nothing.
        blocks *= self.is_term[:, :, None] * self.is_term[:, None]
        diagonals = _diagonals(blocks)
        diagonals += 1 - self.is_term
        padded_vectors = vectors[self.terms] * self.is_term[..., None]
        return quadratic_forms(torch.from_numpy(blocks), torch.from_numpy(padded_vectors)).nan_to_num().numpy()


def _removal_costs(inverse: np.ndarray, coefficients: np.ndarray, needs: np.ndarray) -> np.ndarray:
    """Return ``βᵀH⁻¹β`` for each gate: the rise in the squared error if it alone is removed."""
    costs = np.zeros(needs.shape[1])
    for groups in _TermGroups.by_size(needs, np.arange(len(needs))):
        costs[groups.slots] = groups.quadratic_forms(groups.blocks(inverse), coefficients)
    return costs


def _diagonals(blocks: np.ndarray) -> np.ndarray:
    """Return a writable view (blocks, size) of the diagonals of square blocks."""
    return np.einsum("bii->bi", blocks)
