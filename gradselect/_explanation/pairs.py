"""The interactions that the regression found, and what each adds to the columns' separate effects."""

import numpy as np

from gradselect._explanation.finished import FinishedFit
from gradselect._regression.ridge import MIN_RESIDUAL_SHARE, Regression
from gradselect._regression.terms import JOINT
from gradselect._utils.significance import evidence_of, significance_threshold

# A column acts mainly with its partner if their pair adds this many times what the column explains alone.
_INTERACTION_RATIO = 2


def measure_pairs(fit: FinishedFit) -> dict[str, np.ndarray]:
    """Return the significant pairs, best first: their "gates" (pairs, 2), the better-ranked first, and their "losses".

    The pairs enter after the separate terms of their own and of all significant gates, in the order in which the
    ranking completes them. So a pair of kept gates loses nothing to a pair of their dropped substitutes.
    """
    model = fit.model
    regression = model.fit
    n_needed = regression.needs.sum(axis=1)
    terms = np.flatnonzero((regression.kinds == JOINT) & (n_needed == 2))
    if not len(terms):
        return {"gates": np.zeros((0, 2), dtype=np.intp), "losses": np.zeros(0)}

    by_rank = np.argsort(fit.ranks[model.gates])
    places = np.nonzero(regression.needs[terms][:, by_rank])[1].reshape(-1, 2)
    worse_first, pair_of_term = np.unique(places[:, ::-1], axis=0, return_inverse=True)
    gates = model.gates[by_rank][worse_first[:, ::-1]]
    pair_of_term = pair_of_term.reshape(-1)
    in_turn = np.argsort(pair_of_term, kind="stable")
    is_left_out = ~np.isin(model.gates, np.append(gates, fit.order.ranking.order[: fit.order.n_significant]))
    separate_terms = np.flatnonzero((n_needed < 2) & ~regression.needs[:, is_left_out].any(axis=1))
    ordered_terms = np.append(separate_terms, terms[in_turn])

    # As for a column's loss, the fit of the clipped target gives the evidence, and the own target the size.
    losses, f_ratios, dof = _gains_in_turn(regression.of_terms(ordered_terms), pair_of_term[in_turn])
    evidence = evidence_of(f_ratios, dof.clip(1) * model.prescreening.output_dof)
    is_significant = evidence > significance_threshold(len(model.gates) ** 2 / 2)
    if model.own_fit is not regression and is_significant.any():
        losses, _, _ = _gains_in_turn(model.own_fit.of_terms(ordered_terms), pair_of_term[in_turn])

    best_first = np.argsort(-losses, kind="stable")
    best_first = best_first[(is_significant & (losses > 0))[best_first]]
    return {"gates": gates[best_first], "losses": losses[best_first]}


def find_partners(pairs: dict[str, np.ndarray], alone: np.ndarray) -> dict[int, int]:
    """Return the other column of each column's best pair, if it acts mainly through that."""
    partners = {}
    for (first, second), loss in zip(pairs["gates"][::-1].tolist(), pairs["losses"][::-1], strict=True):
        for column, partner in [(first, second), (second, first)]:  # the best pair comes last, and so prevails
            if loss > _INTERACTION_RATIO * alone[column]:
                partners[column] = partner
    return partners


def _gains_in_turn(regression: Regression, pair_of_term: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair's share of the variance in excess of chance, its F ratio, and its degrees of freedom.

    ``pair_of_term`` describes the regression's last terms. With ``XᵀX + Λ = LLᵀ``, the squares of ``L⁻¹Xᵀy`` are what
    each term adds to those before it, and a term has about ``1 − λ / Lⱼⱼ²`` degrees of freedom.
    """
    sums = regression.sums
    gains = np.square(regression.solver.whitened(sums.xty)).sum(axis=1)
    dof = 1 - regression.term_ridges / regression.solver.factor.diagonal().square().numpy()
    total = max(sums.yty.sum() - gains[0], 1e-100)  # the first term is the constant
    noise = max(sums.yty.sum() - gains.sum(), MIN_RESIDUAL_SHARE * total) / sums.n_rows

    last = slice(-len(pair_of_term), None)
    pair_gains = np.bincount(pair_of_term, gains[last])
    pair_dof = np.bincount(pair_of_term, dof[last]).clip(1e-6)
    return (pair_gains - noise * pair_dof) / total, pair_gains / (noise * pair_dof), pair_dof
