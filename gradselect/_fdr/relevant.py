"""Is a gate related to the target at all? docs/discoveries.md gives the null hypothesis and the reasons.

A gate's p-value combines up to three tests by a weighted Bonferroni correction:

1. The permutation test of ``score_tests``. It covers the gate's own effects, and its interactions with a few
   *partners*, which are chosen here.
2. A score test of its product with any other well-ranked gate, for interactions that no partner takes part in.
3. If the target drifts, the selector's test of slowly changing columns.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import special, stats

from gradselect._fdr.features import MAX_PRODUCT_OUTPUTS, Features, ProductSearch, features_of
from gradselect._fdr.findings import Finding
from gradselect._fdr.score_tests import NullDistribution, Partner, Probes, ScoreTest, has_exchangeable_rows, score_tests
from gradselect._fdr.stepwise import poisson_deviance
from gradselect._fdr.study import StudyDesign
from gradselect._regression.trends import trend_tests
from gradselect._utils.processes import SINGLE_PROCESS

# The number of features of a typical gate, for counting tests and multiplications.
_FEATURES_PER_GATE = 3

# There are as many permutations as fit into this many multiplications.
_PERMUTATION_BUDGET = 1e10
# A wide table needs no more than this many, because its gates pool their draws.
_MIN_PERMUTATIONS = 60
# A small table gets no more than this many. Smaller p-values than they resolve are extrapolated.
_MAX_PERMUTATIONS = 2000
# If signs are flipped, one is stored for each unit and draw. There are at most this many, which is 128 MB.
_MAX_SIGNS = 1 << 25
# Each block of gates makes all permutations again, so blocks are joined up to this many values, which is 128 MB.
_JOINED_BLOCK_VALUES = 1 << 25
# Gates pool their draws if their kurtosis lies between the same powers of this number.
_KURTOSIS_STEP = 3
# A draw counts as reaching a statistic that is this much greater, so that rounding doesn't break ties.
_TIE_TOLERANCE = 1e-3
# The exponential tail starts at the draw with this rank from the top, whose tail probability is still well estimated.
_TAIL_DRAWS = 20
# Its scale is estimated from this many of the greatest draws.
_TAIL_SCALE_DRAWS = 100
# The scale is widened by this factor, so that the extrapolation errs towards large p-values.
_TAIL_WIDENING = 1.25

# Partners are sought among this many of the ranking's best gates.
_PARTNER_CANDIDATES = 16
# Each partner adds a probe to every permutation, so there are at most this many.
_MAX_PARTNERS = 6
# Regressing out a partner's features costs degrees of freedom, so there is at most one partner for this many rows.
_ROWS_PER_PARTNER = 20
# A partner is significant at this level, after Bonferroni's correction for all features, or for all their pairs.
_PARTNER_LEVEL = 0.01
# A number has at most this many features. A gate with more is tried as a partner only through that many of them.
_MAX_FACTORS = 4

# The test of products gets this share of each p-value's level, which costs the main test next to nothing.
_PAIR_SHARE = 0.02
# Products are sought among as many of the best gates as fit into this many multiplications.
_PAIR_BUDGET = 2e8
# A tall table may exceed the budget for this many gates.
_MIN_PAIRED_GATES = 24
# The selector proposes about this many candidates, and its ranking says little about the rest.
_MAX_PAIRED_GATES = 100
# Only this many of the best products are tested, here and for the partners, since each takes a pass over the rows.
_MAX_TESTED_PAIRS = 40
# A gate whose main test has a p-value this small needs no partner to show, so the test of products doesn't name one.
_SIGNIFICANT_ALONE = 1e-3

# This many of the best gates take the test of slowly changing columns, which bounds its cost.
_TREND_TESTED_GATES = 200


class _PairTest(NamedTuple):
    """The best product that a gate takes part in."""

    pvalue: float  # corrected for the number of other gates and of outputs
    partner: int


def find_relevant(study: StudyDesign, seed: int) -> list[Finding]:
    """Return a finding for each gate that can be tested, as yet without its q-value."""
    main_findings = _permutation_tests(study, seed)
    pair_tests = _pair_tests(study)
    trend_pvalues = _trend_pvalues(study)

    findings = []
    for finding in main_findings:
        gate = int(finding.gates[0])
        pvalue = finding.pvalue / (1 - _PAIR_SHARE)
        partner = finding.partner
        pair = pair_tests.get(gate)
        if pair is not None and pair.pvalue / _PAIR_SHARE < pvalue:
            if pvalue > _SIGNIFICANT_ALONE:
                partner = pair.partner
            pvalue = pair.pvalue / _PAIR_SHARE
        if gate in trend_pvalues:
            pvalue = 2 * min(pvalue, trend_pvalues[gate])  # This test gets half of the level.
        findings.append(replace(finding, pvalue=min(pvalue, 1.0), partner=partner))
    return findings


# The permutation test


def _permutation_tests(study: StudyDesign, seed: int) -> list[Finding]:
    """Return each gate's finding by the main test. Gates of one pool share their draws from the null distribution."""
    partners = _choose_partners(study)
    probes = Probes.of(study, partners)
    null = NullDistribution(study, probes, _n_permutations(study, probes), seed)

    tests: dict[int, ScoreTest] = {}
    gates_of_pool = defaultdict(list)
    draws_of_pool = defaultdict(list)
    for features in _joined_blocks(study):
        tests |= _observed_tests(study, features, probes, partners)
        for gate, pool, draws in zip(features.gates.tolist(), _pools(features), null.statistics(features), strict=True):
            gates_of_pool[pool].append(gate)
            draws_of_pool[pool].append(draws)

    pvalues: dict[int, float] = {}
    for pool, gates in gates_of_pool.items():
        observed = np.array([tests[gate].statistic for gate in gates])
        pvalues.update(zip(gates, permutation_pvalues(observed, np.concatenate(draws_of_pool[pool])), strict=True))
    return [Finding(np.array([gate]), pvalues[gate], test.direction, test.partner) for gate, test in tests.items()]


def permutation_pvalues(observed: np.ndarray, null_draws: np.ndarray) -> np.ndarray:
    """Return a p-value for each observed statistic, from draws of its null distribution.

    It is ``(1 + the number of draws that are as great) / (1 + the number of draws)``. Beyond all draws, it is at most
    that of an exponential tail: ``P(statistic > start) * exp(-(observed - start) / scale)``.
    """
    null_draws = np.sort(null_draws)
    n_draws = len(null_draws)
    n_as_great = n_draws - np.searchsorted(null_draws, observed - _TIE_TOLERANCE)
    pvalues = (1 + n_as_great) / (1 + n_draws)

    start = null_draws[-_TAIL_DRAWS]
    greatest = null_draws[-_TAIL_SCALE_DRAWS:]
    mean_excess = greatest.mean() - greatest[0]
    # Under the null hypothesis, P(log Bayes factor > t) <= exp(-t) by Markov's inequality. No steeper tail is assumed.
    scale = max(_TAIL_WIDENING * mean_excess, 1)
    extrapolated = _TAIL_DRAWS / n_draws * np.exp(-np.maximum(observed - start, 0) / scale)

    is_beyond_all = observed > null_draws[-1] + _TIE_TOLERANCE
    return np.where(is_beyond_all, np.minimum(pvalues, extrapolated), pvalues)


def _n_permutations(study: StudyDesign, probes: Probes) -> int:
    """Return the number of permutations that the budget allows."""
    cost_of_one = _FEATURES_PER_GATE * len(study.order) * probes.scores.numel()
    affordable = _PERMUTATION_BUDGET / cost_of_one
    if not has_exchangeable_rows(study):
        affordable = min(affordable, _MAX_SIGNS / study.n_units)
    return int(np.clip(affordable, _MIN_PERMUTATIONS, _MAX_PERMUTATIONS))


def _joined_blocks(study: StudyDesign) -> Iterator[Features]:
    """Yield the features of all tested gates, in few and large blocks."""
    waiting: dict[tuple[int, bool], list[Features]] = defaultdict(list)
    for features in features_of(study, study.order):
        waiting[features.layout].append(features)
        if sum(block.values.numel() for block in waiting[features.layout]) > _JOINED_BLOCK_VALUES:
            yield Features.joined(waiting.pop(features.layout))
    for layout in list(waiting):
        yield Features.joined(waiting.pop(layout))


def _observed_tests(
    study: StudyDesign, features: Features, probes: Probes, partners: dict[int, Partner]
) -> dict[int, ScoreTest]:
    """Return the test of each gate in a block. A partner is tested given only the other partners."""
    gates = features.gates.tolist()
    tests = dict(zip(gates, score_tests(study, features, probes), strict=True))
    for slot, gate in enumerate(gates):
        if gate in partners:
            others = {other: partner for other, partner in partners.items() if other != gate}
            (tests[gate],) = score_tests(study, features.take(slice(slot, slot + 1)), Probes.of(study, others))
    return tests


def _pools(features: Features) -> list[tuple[int, int]]:
    """Return a key for each gate, which is equal for gates whose statistics have about the same null distribution.

    Those have as many features within a factor of two, and about the same kurtosis in their most heavy-tailed feature.
    """
    n_rows = features.values.shape[2]
    fourth_powers = torch.stack([feature.square().square_().sum(dim=1) for feature in features.values.unbind(dim=1)])
    kurtosis = fourth_powers.max(dim=0).values * n_rows  # The features have unit norm.
    kurtosis_bins = np.log(kurtosis.clamp(min=1).numpy()) // math.log(_KURTOSIS_STEP)
    size_bin = features.n_features.bit_length()
    return [(size_bin, kurtosis_bin) for kurtosis_bin in kurtosis_bins.astype(int).tolist()]


# The partners


def _choose_partners(study: StudyDesign) -> dict[int, Partner]:
    """Return those of the ranking's best gates that are significant, alone or in a product with another of them.

    The ranking has seen these rows. If its best gates were taken untested, a pair of noise columns that it happened to
    like would make each other significant.
    """
    candidates = study.order[:_PARTNER_CANDIDATES]
    features: dict[int, torch.Tensor] = {}
    for block in features_of(study, candidates):
        features.update(zip(block.gates.tolist(), block.values, strict=True))
    if len(features) < 2:
        return {}

    gates = [gate for gate in candidates.tolist() if gate in features]
    factors_by_gate = [_possible_factors(features[gate]) for gate in gates]
    factors = torch.cat(factors_by_gate) * len(study) ** 0.5
    factor_gates = torch.from_numpy(np.repeat(gates, [len(own) for own in factors_by_gate]))
    excess = _best_excess(study, factors, factor_gates)

    significant = [gate for gate in gates if excess[factor_gates == gate].max() > 0]
    partners = {}
    for gate in significant[: min(_MAX_PARTNERS, len(study) // _ROWS_PER_PARTNER)]:
        is_own = factor_gates == gate
        partners[gate] = Partner(features[gate], factors[is_own][excess[is_own].argmax()])
    return partners


def _possible_factors(features: torch.Tensor) -> torch.Tensor:
    """Return the features (factors, rows) through which a gate may interact."""
    if len(features) <= _MAX_FACTORS:
        return features[:2]  # For a number, these are its linear term and its lower bend.
    return features[-_MAX_FACTORS:]  # These are the strongest principal components.


def _best_excess(study: StudyDesign, factors: torch.Tensor, factor_gates: torch.Tensor) -> torch.Tensor:
    """Return each factor's greatest excess over its threshold, alone or times a factor of another gate."""
    n_features = _FEATURES_PER_GATE * len(study.order)
    excess = _excess_over_threshold(study, factors, study.null_residuals, n_tests=n_features)
    search = ProductSearch(study, factors, factor_gates.tolist())
    for first, second in search.best_pairs(study.null_residuals, _MAX_TESTED_PAIRS):
        product = study.covariates.residuals(search.product(first, second)[None])
        residuals = _residuals_for_product(study, factors[[first, second]])
        of_product = _excess_over_threshold(study, product, residuals, n_tests=n_features**2 / 2)
        excess[[first, second]] = torch.maximum(excess[[first, second]], of_product)
    return excess


def _excess_over_threshold(
    study: StudyDesign, vectors: torch.Tensor, residuals: torch.Tensor, n_tests: float
) -> torch.Tensor:
    """Return by how much each vector's robust score statistic exceeds the threshold for a partner among so many tests.

    With ``u = sum(x * score)`` over a unit's rows, the statistic is ``sum(u)² / sum(u²)``, added up over the outputs.
    The denominator is at least what it would be for independent rows with equal noise. Under the null hypothesis, the
    statistic is about chi-squared with one degree of freedom for each output.
    """
    scores = residuals * study.weights
    contributions = study.unit_sums(vectors[:, None] * scores)  # (vectors, outputs, units)
    floor = vectors.square().mean(dim=1, keepdim=True) * scores.square().sum(dim=1)
    variances = torch.maximum(contributions.square().sum(dim=2), floor).clamp(min=1e-30)
    statistics = (contributions.sum(dim=2).square() / variances).sum(dim=1)
    return statistics - stats.chi2.isf(_PARTNER_LEVEL / n_tests, len(scores))


# The test of products


def _pair_tests(study: StudyDesign) -> dict[int, _PairTest]:
    """Return a test for each gate that takes part in one of the best products of two linear terms."""
    n_paired = int(np.clip(math.sqrt(_PAIR_BUDGET / len(study)), _MIN_PAIRED_GATES, _MAX_PAIRED_GATES))
    blocks = [block for block in features_of(study, study.order[:n_paired]) if block.has_linear]
    gates = [gate for block in blocks for gate in block.gates.tolist()]
    if len(gates) < 2 or len(study.null_residuals) > MAX_PRODUCT_OUTPUTS:
        return {}

    factors = torch.cat([block.values[:, 0] for block in blocks]) * len(study) ** 0.5
    search = ProductSearch(study, factors, gates)
    tests: dict[int, _PairTest] = {}
    no_test = _PairTest(pvalue=1.0, partner=-1)
    for first, second in search.best_pairs(study.null_residuals, _MAX_TESTED_PAIRS):
        residuals = _residuals_for_product(study, factors[[first, second]])
        pvalue = _product_pvalue(study, search.product(first, second), residuals)
        tests[gates[first]] = min(tests.get(gates[first], no_test), _PairTest(pvalue, gates[second]))
        tests[gates[second]] = min(tests.get(gates[second], no_test), _PairTest(pvalue, gates[first]))
    return tests


def _residuals_for_product(study: StudyDesign, factors: torch.Tensor) -> torch.Tensor:
    """Return the residuals (outputs, rows) against which the product of two factors (2, rows) is tested.

    If one factor tells where a target is missing, the product picks up the other's own effect in the remaining rows. So
    with missing targets, the factors' own effects are regressed out.
    """
    if study.missing_targets is None:
        return study.null_residuals
    return study.target_residuals(study.covariates_with(factors))


def _product_pvalue(study: StudyDesign, product: torch.Tensor, residuals: torch.Tensor) -> float:
    """Return the p-value of a robust score test of one product (rows,), times the numbers of outputs and of gates.

    With ``u = sum(product * score)`` over a unit's rows, the statistic is the greatest ``sum(u)² / sum(u²)`` of any
    output, which is about chi-squared with one degree of freedom. Dividing by the units' own squares is safe for any
    tails. The statistic is also lowered for the sum's skewness, whose square is ``sum(u³)² / sum(u²)³``.
    """
    scores = residuals * study.weights
    product = study.covariates.residuals(product)
    contributions = study.unit_sums(product * scores).double()  # (outputs, units)
    variances = contributions.square().sum(dim=1)

    floor = product.square().mean() * scores.square().sum(dim=1)  # the variance for independent rows with equal noise
    z_squared = float((contributions.sum(dim=1).square() / variances.clamp(min=floor + 1e-30)).max())
    # A Poisson count's excess kurtosis is its squared skewness.
    squared_skewness = float((contributions.pow(3).sum(dim=1).square() / variances.pow(3).clamp(min=1e-60)).max())
    statistic = poisson_deviance(z_squared * study.dof_share, squared_skewness)
    return float(special.chdtrc(1, statistic) * len(scores) * len(study.order))


# The test of slowly changing columns


def _trend_pvalues(study: StudyDesign) -> dict[int, float]:
    """Return the best gates' p-values from ``trend_tests`` if the target drifts, and otherwise none.

    The other tests then give each stretch of time a level of its own, which hides a cause that changes slowly. This
    test sees the target's residuals without those levels.
    """
    if study.stretches is None:
        return {}
    dependence = replace(study.encoded.dependence, times=None)
    without_stretches = replace(study, encoded=replace(study.encoded, dependence=dependence))
    residuals = without_stretches.null_residuals * len(study) ** 0.5
    gates = study.order[:_TREND_TESTED_GATES]
    tests = trend_tests(study.encoded, residuals, gates, study.additive_basis, SINGLE_PROCESS)
    return dict(zip(gates.tolist(), tests.pvalues.tolist(), strict=True))
