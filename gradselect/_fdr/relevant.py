"""Is a column related to the target at all? docs/discoveries.md gives the null hypothesis and the reasons.

Each column's features are scored against a few probes: the target; what the partners leave of it; that times each
partner; and its size. The scores make one number, which is compared with that of like columns after a shuffle.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import chi2

from gradselect._dataset.source import spans
from gradselect._fdr.covariates import sizes_of
from gradselect._fdr.features import Features, direction, features_of
from gradselect._fdr.other_tests import pair_chances, trend_chances
from gradselect._fdr.study import Finding, StudyDesign

_MOST_PARTNERS, _CANDIDATES = 6, 16
# A partner must be so plainly related that the best of all columns, or of all pairs, would be with this chance.
_PARTNER_LEVEL = 0.01
# The prior variance of a true line's z-score. That of k features is this over the root of k.
_PRIOR = 8.0
# The prior of an effect on the noise's size alone, against 1 for the others.
_SIZE_PRIOR = 0.1
SPREAD = "spread"
# The share of each p-value's level that goes to pairs beyond the partners.
_PAIR_SHARE = 0.02
# Shuffles: as many as these multiplications allow, within the bounds.
_BUDGET, _LEAST_SHUFFLES, _MOST_SHUFFLES = 1e10, 60, 2000
# Beyond this many of the greatest shuffled values, the tail is taken to be exponential.
_TAIL = 20
_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class _Probes:
    scores: torch.Tensor  # (probes, outputs, rows): unit norm, and they add up to zero
    spreads: torch.Tensor  # (probes, rows): how the variance of each is expected to vary, with a mean of 1
    partners: list[int]  # of the probes from the third on
    priors: torch.Tensor  # for each probe

    @classmethod
    def of(cls, study: StudyDesign, partners: dict[int, tuple[torch.Tensor, torch.Tensor]]) -> "_Probes":
        """Each partner has its features, and the one of them that multiplies."""
        alone, _ = study.residuals(study.covariates)
        probes, factors, priors, left = [alone], [torch.ones_like(study.weights)], [1.0], alone
        if partners:
            known = study.covariates.without(torch.cat([values for values, _ in partners.values()]))
            left, _ = study.residuals(study.covariates.extended(study.orthonormal(known)))
            left = torch.cat([left, 0 * alone])[: len(alone)]
            factors += [factors[0], *(factor for _, factor in partners.values())]
            probes += [study.covariates.without(left * factor) for factor in factors[1:]]
            priors = [0.55, 0.15, *[0.3 / len(partners)] * len(partners)]
        if len(sizes := sizes_of(study, left)):
            probes, factors, priors = [*probes, sizes], [*factors, factors[0]], [*priors, _SIZE_PRIOR]
        scores = torch.stack(probes) * study.weights
        scores /= scores.norm(dim=2, keepdim=True).clamp(min=1e-30)
        spreads = torch.stack(factors).square() * _noise(study, alone) * study.weights.square()
        spreads /= spreads.mean(dim=1, keepdim=True).clamp(min=1e-30)
        return cls(scores, spreads, list(partners), torch.tensor(priors, dtype=torch.float32))


def _noise(study: StudyDesign, residuals: torch.Tensor) -> torch.Tensor:
    """Each row's variance, as far as the covariates and its weight tell it."""
    squares, logs = residuals.square().mean(dim=0), study.weights.log()
    by_weight = study.orthonormal(study.covariates.without(torch.stack([logs, logs.square()])))
    return (squares - study.covariates.extended(by_weight).without(squares)).clamp(min=0.05 * squares.mean())


def find_relevant(study: StudyDesign, seed: int) -> list[Finding]:
    """Return a finding for each gate that can be tested, as yet without its q-value."""
    partners = _partners(study)
    probes = _Probes.of(study, partners)
    without = {gate: _Probes.of(study, {g: one for g, one in partners.items() if g != gate}) for gate in partners}
    size = 3 * len(study.order) * probes.scores.numel()
    shuffles = _Shuffles(study, probes, int(np.clip(_BUDGET / size, _LEAST_SHUFFLES, _MOST_SHUFFLES)), seed)

    found: list[tuple[int, tuple[int, int], tuple[float, str, int | None]]] = []
    by_chance = defaultdict(list)
    for features in _gathered(study):
        shapes, shuffled = _shapes(features), shuffles.evidence(features)
        for shape in set(shapes):
            by_chance[shape].append(shuffled[[other == shape for other in shapes]].reshape(-1))
        results = _observe(study, features, probes)
        for position in np.flatnonzero(np.isin(features.gates, list(partners))).tolist():
            own = without[int(features.gates[position])]
            results[position] = _observe(study, features.take(slice(position, position + 1)), own)[0]
        found += zip(features.gates.tolist(), shapes, results, strict=True)

    pvalues = np.ones(len(found))
    for shape, parts in by_chance.items():
        alike = [position for position, one in enumerate(found) if one[1] == shape]
        pvalues[alike] = tail_chances(np.array([found[position][2][0] for position in alike]), np.concatenate(parts))
    pairs, trends, findings = pair_chances(study), trend_chances(study), []
    for (gate, _, (_, word, partner)), pvalue in zip(found, pvalues / (1 - _PAIR_SHARE), strict=True):
        if gate in pairs and pairs[gate][0] / _PAIR_SHARE < pvalue:
            pvalue, partner = pairs[gate][0] / _PAIR_SHARE, pairs[gate][1] if pvalue > 1e-3 else partner
        pvalue = 2 * min(pvalue, trends[gate]) if gate in trends else pvalue
        findings.append(Finding(np.array([gate]), min(pvalue, 1.0), word, partner))
    return findings


def tail_chances(observed: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """The share of shuffled values that are as great; beyond nearly all of them, a cautious extrapolation."""
    shuffled = np.sort(shuffled)
    chances = (1 + len(shuffled) - np.searchsorted(shuffled, observed - 1e-3)) / (1 + len(shuffled))
    start, widest = shuffled[-_TAIL], shuffled[-min(5 * _TAIL, len(shuffled)) :]
    beyond = np.maximum(observed - start, 0) / max(1.25 * (widest.mean() - widest[0]), 1)
    return np.where(
        observed > shuffled[-1] + 1e-3, np.minimum(chances, _TAIL / len(shuffled) * np.exp(-beyond)), chances
    )


def _partners(study: StudyDesign) -> dict[int, tuple[torch.Tensor, torch.Tensor]]:
    """The ranking's best gates that are related beyond doubt, alone or in a pair.

    The ranking has seen these rows. Were its best taken as they are, a pair of noise that it liked would pass the test.
    """
    best = {
        int(gate): values
        for features in features_of(study, study.order[:_CANDIDATES])
        for gate, values in zip(features.gates, features.values, strict=True)
    }
    if len(best) < 2:
        return {}
    gates = [gate for gate in study.order[:_CANDIDATES].tolist() if gate in best]
    usable = {gate: best[gate][:2] if len(best[gate]) <= 4 else best[gate][-4:] for gate in gates}  # a line and a bend
    owners = torch.tensor([gate for gate in gates for _ in usable[gate]])
    factors = torch.cat([*usable.values()]) * len(study) ** 0.5
    scores = study.residuals(study.covariates)[0] * study.weights
    n_tried, n_outputs = 3 * len(study.order), len(scores)

    def excess(vectors: torch.Tensor, n_tests: float) -> torch.Tensor:
        parts = study.by_unit(vectors[:, None] * scores)
        floor = vectors.square().mean(dim=1, keepdim=True) * scores.square().sum(dim=1)
        evidence = (parts.sum(dim=2).square() / torch.maximum(parts.square().sum(dim=2), floor).clamp(min=1e-30)).sum(1)
        return evidence - chi2.isf(_PARTNER_LEVEL / n_tests, n_outputs)

    proof = excess(factors, n_tried)
    for position, factor in enumerate(factors):
        others = factors[position + 1 :][owners[position + 1 :] != owners[position]]
        if len(others):
            paired = excess(study.covariates.without(others * factor), n_tried**2 / 2)
            places = position + 1 + torch.nonzero(owners[position + 1 :] != owners[position])[:, 0]
            proof[places], proof[position] = torch.maximum(proof[places], paired), max(proof[position], paired.max())
    proven = [gate for gate in gates if proof[owners == gate].max() > 0][: min(_MOST_PARTNERS, len(study) // 20)]
    return {gate: (best[gate], factors[owners == gate][proof[owners == gate].argmax()]) for gate in proven}


def _gathered(study: StudyDesign) -> Iterator[Features]:
    """Blocks of up to about 64 MB, since each needs all shuffles made again."""
    waiting: dict[tuple[int, bool], list[Features]] = defaultdict(list)
    for features in features_of(study, study.order):
        waiting[key := (features.values.shape[1], features.has_line)].append(features)
        if sum(part.values.numel() for part in waiting[key]) > 8 * _CHUNK_VALUES:
            yield Features.joined(waiting.pop(key))
    yield from (Features.joined(waiting.pop(key)) for key in list(waiting))


def _shapes(features: Features) -> list[tuple[int, int]]:
    """Columns are alike if they have about as many features, with about the same kurtosis."""
    kurtosis = (
        torch.stack([part.square().square_().sum(dim=1) for part in features.values.unbind(dim=1)]).max(dim=0).values
    )
    levels = np.log((kurtosis * features.values.shape[2]).clamp(min=1).numpy()) // math.log(3)
    return [(features.values.shape[1].bit_length(), level) for level in levels.astype(int).tolist()]


def _evidence(squares: torch.Tensor, probes: _Probes, has_line: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """From squared z-scores (gates, features, ..., probes), summed over outputs: the log Bayes factor of each probe
    times its prior, and whether the features beyond the line are needed."""

    n_outputs = probes.scores.shape[1]

    def factor(total: torch.Tensor, n_features: int) -> torch.Tensor:
        prior = _PRIOR / math.sqrt(n_features * n_outputs)
        return total * (prior / (1 + prior) / 2) - n_features * n_outputs * math.log1p(prior) / 2

    whole = factor(squares.sum(dim=1), squares.shape[1])
    line = factor(squares[:, 0], 1) if has_line else whole
    return torch.logaddexp(line + math.log(0.7), whole + math.log(0.3)) + probes.priors.log(), whole > line


def _observe(study: StudyDesign, features: Features, probes: _Probes) -> list[tuple[float, str, int | None]]:
    """Each gate's evidence, direction and partner."""
    values = features.values
    if study.units is None:
        # A score varies more than after a shuffle if the column is large where the probe is noisy.
        squares = values.square()
        variances = torch.maximum(squares @ probes.spreads.T, squares.sum(dim=2, keepdim=True)) / len(study)
        z = torch.einsum("gfr,por->gfpo", values, probes.scores) / variances.sqrt()[..., None]
    else:
        z = torch.cat([parts.sum(dim=-1) for parts in _by_subject(study, features, probes)])
    z = z * math.sqrt(study.spare_share)
    evidence, curved = _evidence(z.square().sum(dim=3), probes, features.has_line)
    n_plain, found = 1 + bool(probes.partners), list[tuple[float, str, int | None]]()
    # The plainest probe that is clear names the effect, or else the best.
    clear = evidence >= evidence.max(dim=1, keepdim=True).values.clamp(max=math.log(1000))
    totals, firsts = evidence.logsumexp(dim=1).tolist(), clear.int().argmax(dim=1).tolist()
    for place, (total, first) in enumerate(zip(totals, firsts, strict=True)):
        own, gate = min(first, n_plain - 1), int(features.gates[place])
        slope = float(z[place, 0, own, 0]) if features.has_line else None
        word = direction(study, gate, slope, bool(curved[place, own]) and total > 1, study.covariates)
        if first < n_plain:
            found.append((total, word, None))
        elif first - n_plain < len(probes.partners):
            found.append((total, word, probes.partners[int(evidence[place, 2 : 2 + len(probes.partners)].argmax())]))
        else:
            found.append((total, SPREAD, None))
    return found


def _by_subject(study: StudyDesign, features: Features, probes: _Probes) -> Iterator[torch.Tensor]:
    """Blocks (gates, features, probes, outputs, subjects) of each subject's part in a z-score."""
    between = (
        study.by_unit(probes.scores).square().sum(dim=2) / study.by_unit(torch.ones_like(study.weights)).square().sum()
    )
    for span in spans(len(features.gates), _CHUNK_VALUES // (features.values.shape[1] * probes.scores.numel())):
        values = features.values[span]
        parts = study.by_unit(values[:, :, None, None] * probes.scores)
        # Rare subjects that happen to agree would have next to no scatter, so it is at least what shuffling would give.
        floor = torch.maximum(
            values.square().mean(dim=2)[..., None, None],
            study.by_unit(values).square().sum(dim=2)[..., None, None] * between,
        )
        yield parts / torch.maximum(parts.square().sum(dim=4), floor).sqrt()[..., None]


@dataclass(frozen=True)
class _Shuffles:
    """The rows in random orders; or with subjects, each one's part with a random sign."""

    study: StudyDesign
    probes: _Probes
    count: int
    seed: int

    def evidence(self, features: Features) -> np.ndarray:
        """(gates, shuffles)"""
        rng = np.random.default_rng(self.seed)
        squares = (
            self._with_signs(features, rng) if self.study.units is not None else self._in_other_orders(features, rng)
        )
        found = [_evidence(part, self.probes, features.has_line)[0].logsumexp(dim=-1) for part in squares]
        return torch.cat(found, dim=int(self.study.units is None)).numpy()

    def _in_other_orders(self, features: Features, rng: np.random.Generator) -> Iterator[torch.Tensor]:
        scores, values = self.probes.scores, features.values.flatten(0, 1)
        by_row, norms = scores.flatten(0, 1).T.contiguous(), values.var(dim=1, correction=0, keepdim=True)
        for span in spans(self.count, _CHUNK_VALUES // (by_row.shape[1] * max(values.shape))):
            orders = rng.permuted(np.tile(np.arange(len(by_row)), (span.stop - span.start, 1)), axis=1)
            z = values @ by_row.index_select(0, torch.from_numpy(orders.T.reshape(-1))).view(len(by_row), -1)
            yield z.square_().div_(norms).view(*features.values.shape[:2], -1, *scores.shape[:2]).sum(dim=4)

    def _with_signs(self, features: Features, rng: np.random.Generator) -> Iterator[torch.Tensor]:
        signs = torch.from_numpy(rng.choice(np.array([-1, 1], dtype=np.float32), (self.study.n_units, self.count)))
        for parts in _by_subject(self.study, features, self.probes):
            for some in parts.split(max(_CHUNK_VALUES // (self.count * parts[0, ..., 0].numel()), 1)):
                yield (some @ signs).square_().sum(dim=3).transpose(2, 3)
