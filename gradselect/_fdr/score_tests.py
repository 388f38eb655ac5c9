"""The main test of relevance: a mixture of score tests, with a permutation null distribution.

A *probe* is a function of the target that a relevant gate may be correlated with. There are up to four kinds:

- the target's residuals, for a gate's marginal effect;
- its residuals given the *partners* (a few gates that are plainly relevant), for an effect that those mask;
- the latter times one partner, for an interaction with it;
- the size of the residuals, for an effect on the noise's spread.

Each feature ``x`` of a gate and each output of a probe give a score statistic, ``z = sum(x * score) / standard error``,
which is about standard normal under the null hypothesis. A gate's test statistic is the log of a weighted mean of Bayes
factors of these z-scores, over the probes. That it is a Bayes factor only serves power. Its null distribution comes
from computing it again after permuting the rows, or if they aren't exchangeable, after flipping the units' signs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from gradselect._dataset.source import spans
from gradselect._fdr.features import Features, residual_sizes
from gradselect._fdr.findings import effect_direction
from gradselect._fdr.study import StudyDesign

# The summary's word for an effect on the noise's size.
SPREAD = "spread"

# These priors decide which alternatives the test has most power against. The p-values are valid whatever they are.
# The weight of the marginal probe, if there are partners. Without them it is 1.
_MARGINAL_PRIOR = 0.55
# The weight of the residuals given the partners.
_CONDITIONAL_PRIOR = 0.15
# The weight of all interactions together.
_INTERACTION_PRIOR = 0.3
# The weight of the residuals' size, against 1 for all the other probes.
_SPREAD_PRIOR = 0.1
# Within a probe, the weight of an effect of the linear term alone.
_LINEAR_PRIOR = 0.7
# Within a probe, the weight of an effect of all the gate's features.
_CURVED_PRIOR = 0.3
# The prior variance of the mean of a true effect's z-score. With k z-scores, each has this over the square root of k.
_PRIOR_VARIANCE = 8.0

# The simplest probe with a weighted Bayes factor of 1000 describes an effect, even if another probe has a greater one.
_DECISIVE_LOG_BAYES_FACTOR = math.log(1000)
# With a smaller statistic than this, a curve is most likely noise, so the direction is that of the linear term.
_MIN_STATISTIC_FOR_CURVE = 1
# A regression of squared residuals can predict zero or less, so a row's variance is at least this share of the mean.
_MIN_VARIANCE_SHARE = 0.05
# Intermediate arrays hold about this many values, which is 16 MB.
_CHUNK_VALUES = 1 << 22


class Partner(NamedTuple):
    """A gate that is plainly relevant, and with which interactions are tested."""

    features: torch.Tensor  # (features, rows)
    factor: torch.Tensor  # (rows,): the feature that interactions multiply by, with a mean square of 1


class ScoreTest(NamedTuple):
    """A gate's observed test statistic, and a description of its effect."""

    statistic: float
    direction: str
    partner: int | None  # the gate that it interacts with, if that is how it shows


@dataclass(frozen=True)
class Probes:
    """The probes in order: the marginal one; with partners, the conditional one and one for each; perhaps the size."""

    scores: torch.Tensor  # (probes, outputs, rows): times the weights, with a sum of 0 and an unweighted norm of 1
    variances: torch.Tensor  # (probes, rows): each row's expected squared score, scaled to a mean of 1
    partners: list[int]
    priors: torch.Tensor  # (probes,)

    @classmethod
    def of(cls, study: StudyDesign, partners: dict[int, Partner]) -> "Probes":
        """Return the probes of a study's target, given these partners by their gates."""
        one = torch.ones_like(study.weights)
        residuals = study.null_residuals
        probes = [residuals]
        factors = [one]  # what each probe's residuals are multiplied by
        priors = [1.0]
        if partners:
            residuals = _residuals_given(study, partners)
            new_factors = [one, *(partner.factor for partner in partners.values())]
            probes += [study.covariates.residuals(residuals * factor) for factor in new_factors]
            factors += new_factors
            priors = [_MARGINAL_PRIOR, _CONDITIONAL_PRIOR]
            priors += [_INTERACTION_PRIOR / len(partners) for _ in partners]

        sizes = residual_sizes(study, residuals, study.covariates)
        if sizes is not None:
            probes.append(sizes)
            factors.append(one)
            priors.append(_SPREAD_PRIOR)

        scores = torch.stack(probes) * study.weights
        scores /= scores.norm(dim=2, keepdim=True).clamp(min=1e-30)
        variances = torch.stack(factors).square() * _noise_variances(study) * study.weights.square()
        variances /= variances.mean(dim=1, keepdim=True).clamp(min=1e-30)
        return cls(scores, variances, list(partners), torch.tensor(priors, dtype=torch.float32))

    @property
    def n_main_effects(self) -> int:
        """The number of leading probes that test a gate's own effect on the mean: marginal, and conditional."""
        return 2 if self.partners else 1

    @property
    def interactions(self) -> slice:
        """The positions of the probes of interactions, in the order of ``partners``."""
        return slice(self.n_main_effects, self.n_main_effects + len(self.partners))


def _residuals_given(study: StudyDesign, partners: dict[int, Partner]) -> torch.Tensor:
    """Return the target's residuals given the covariates and partners, with as many outputs as the null residuals."""
    features = torch.cat([partner.features for partner in partners.values()])
    residuals = study.target_residuals(study.covariates_with(features))
    # An output that the partners fit exactly has no residuals, so zeros take its place.
    padded = torch.cat([residuals, torch.zeros_like(study.null_residuals)])
    return padded[: len(study.null_residuals)]


def _noise_variances(study: StudyDesign) -> torch.Tensor:
    """Return each row's noise variance, by regressing the squared residuals on the covariates and the log weight."""
    squares = study.null_residuals.square().mean(dim=0)
    log_weights = study.weights.log()
    basis = study.covariates_with(torch.stack([log_weights, log_weights.square()]))
    return basis.fitted(squares).clamp(min=_MIN_VARIANCE_SHARE * squares.mean())


# The observed statistic


def score_tests(study: StudyDesign, features: Features, probes: Probes) -> list[ScoreTest]:
    """Return the test statistic of each gate in a block, with its effect's direction and partner."""
    z_scores = _z_scores(study, features, probes)
    log_factors, is_curved = _log_bayes_factors(z_scores.square().sum(dim=3), probes, features.has_linear)
    statistics = log_factors.logsumexp(dim=1).tolist()

    # The first probe that is decisive describes the effect. If none is, the best one does.
    thresholds = log_factors.max(dim=1, keepdim=True).values.clamp(max=_DECISIVE_LOG_BAYES_FACTOR)
    describing_probes = (log_factors >= thresholds).int().argmax(dim=1).tolist()

    tests = []
    for slot, (statistic, probe) in enumerate(zip(statistics, describing_probes, strict=True)):
        if probe >= probes.interactions.stop:
            tests.append(ScoreTest(statistic, SPREAD, partner=None))
            continue

        partner = None
        if probe >= probes.interactions.start:
            partner = probes.partners[int(log_factors[slot, probes.interactions].argmax())]
        main_probe = min(probe, probes.n_main_effects - 1)
        direction = effect_direction(
            study,
            int(features.gates[slot]),
            slope=float(z_scores[slot, 0, main_probe, 0]) if features.has_linear else None,
            is_curved=bool(is_curved[slot, main_probe]) and statistic > _MIN_STATISTIC_FOR_CURVE,
            basis=study.covariates,
        )
        tests.append(ScoreTest(statistic, direction, partner))
    return tests


def has_exchangeable_rows(study: StudyDesign) -> bool:
    """Return whether the rows may be permuted. They may not if they belong to units, or have different targets."""
    return study.units is None and study.missing_targets is None


def _z_scores(study: StudyDesign, features: Features, probes: Probes) -> torch.Tensor:
    """Return the score statistics (gates, features, probes, outputs), each about standard normal under the null.

    For independent rows, ``z = sum(x * score) / sqrt(variance)``. The variance is the greater of ``mean(x²)``, which it
    is after a permutation, and ``mean(x² * row variance)``, which it is if ``x`` is large where the probe is noisy.
    """
    if has_exchangeable_rows(study):
        squares = features.values.square()
        variances = torch.maximum(squares @ probes.variances.T, squares.sum(dim=2, keepdim=True)) / len(study)
        z_scores = torch.einsum("gfr,por->gfpo", features.values, probes.scores) / variances.sqrt()[..., None]
    else:
        z_scores = torch.cat([chunk.sum(dim=-1) for chunk in _unit_contributions(study, features, probes)])
    return z_scores * math.sqrt(study.dof_share)


def _unit_contributions(study: StudyDesign, features: Features, probes: Probes) -> Iterator[torch.Tensor]:
    """Yield chunks (gates, features, probes, outputs, units) of each unit's part in a cluster-robust z-score.

    With ``u = sum(x * score)`` over a unit's rows, the part is ``u / sqrt(sum(u²))``, where that sum is over the units.
    A few units that happen to agree could make it far too small. So it is at least what permuting the rows would give,
    and at least what a feature that is constant within units would be expected to give.
    """
    unit_sizes = study.unit_sums(torch.ones_like(study.weights))
    between_variance = study.unit_sums(probes.scores).square().sum(dim=2) / unit_sizes.square().sum()
    for span in spans(len(features.gates), _CHUNK_VALUES // (features.n_features * probes.scores.numel())):
        values = features.values[span]
        contributions = study.unit_sums(values[:, :, None, None] * probes.scores)
        row_floor = values.square().mean(dim=2)[..., None, None]
        unit_floor = study.unit_sums(values).square().sum(dim=2)[..., None, None] * between_variance
        variances = torch.maximum(contributions.square().sum(dim=4), torch.maximum(row_floor, unit_floor))
        yield contributions / variances.sqrt()[..., None]


def _log_bayes_factors(z_squared: torch.Tensor, probes: Probes, has_linear: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the log of each probe's Bayes factor times its prior, and a mask of where a curve beats the linear term.

    ``z_squared`` is (gates, features, ..., probes), summed over the outputs. Both results are (gates, ..., probes).
    """
    n_features = z_squared.shape[1]
    n_outputs = probes.scores.shape[1]
    curved = _log_bayes_factor(z_squared.sum(dim=1), n_features * n_outputs)
    linear = _log_bayes_factor(z_squared[:, 0], n_outputs) if has_linear else curved
    mixture = torch.logaddexp(linear + math.log(_LINEAR_PRIOR), curved + math.log(_CURVED_PRIOR))
    return mixture + probes.priors.log(), curved > linear


def _log_bayes_factor(chi_squared: torch.Tensor, dof: int) -> torch.Tensor:
    """Return Wakefield's approximate log Bayes factor, for the sum of ``dof`` squared z-scores.

    It compares z ~ N(0, 1 + v) with z ~ N(0, 1): ``log BF = chi_squared * v / (1 + v) / 2 - dof * log(1 + v) / 2``.
    """
    prior_variance = _PRIOR_VARIANCE / math.sqrt(dof)
    return chi_squared * (prior_variance / (1 + prior_variance) / 2) - dof * math.log1p(prior_variance) / 2


# Its null distribution


@dataclass(frozen=True)
class NullDistribution:
    """Draws of the test statistic under the null hypothesis. Every block of gates sees the same permutations."""

    study: StudyDesign
    probes: Probes
    n_draws: int
    seed: int

    def statistics(self, features: Features) -> np.ndarray:
        """Return the statistics (gates, draws) of a block of gates."""
        rng = np.random.default_rng(self.seed)
        if has_exchangeable_rows(self.study):
            chunks_of_draws = [self._statistics(chunk, features) for chunk in self._with_permuted_rows(features, rng)]
            return torch.cat(chunks_of_draws, dim=1).numpy()
        chunks_of_gates = [self._statistics(chunk, features) for chunk in self._with_flipped_units(features, rng)]
        return torch.cat(chunks_of_gates, dim=0).numpy()

    def _statistics(self, z_squared: torch.Tensor, features: Features) -> torch.Tensor:
        """Return the statistics (gates, draws) for squared z-scores (gates, features, draws, probes)."""
        log_factors, _ = _log_bayes_factors(z_squared, self.probes, features.has_linear)
        return log_factors.logsumexp(dim=-1)

    def _with_permuted_rows(self, features: Features, rng: np.random.Generator) -> Iterator[torch.Tensor]:
        """Yield squared z-scores (gates, features, some draws, probes), with the probes' rows in random orders."""
        n_probes, n_outputs, n_rows = self.probes.scores.shape
        scores_by_row = self.probes.scores.flatten(0, 1).T.contiguous()
        values = features.values.flatten(0, 1)
        variances = values.var(dim=1, correction=0, keepdim=True)
        for span in spans(self.n_draws, _CHUNK_VALUES // (n_probes * n_outputs * max(values.shape))):
            orders = rng.permuted(np.tile(np.arange(n_rows), (span.stop - span.start, 1)), axis=1)
            # One matrix product serves all these draws: the permuted scores are (rows, draws * probes * outputs).
            rows = torch.from_numpy(orders.T.reshape(-1))
            sums = values @ scores_by_row.index_select(0, rows).view(n_rows, -1)
            z_squared = sums.square_().div_(variances)
            yield z_squared.view(len(features.gates), features.n_features, -1, n_probes, n_outputs).sum(dim=4)

    def _with_flipped_units(self, features: Features, rng: np.random.Generator) -> Iterator[torch.Tensor]:
        """Yield squared z-scores (some gates, features, draws, probes), with a random sign on each unit's part.

        This is the sign-flipping score test, or wild cluster bootstrap with Rademacher weights.
        """
        signs = torch.from_numpy(rng.choice(np.array([-1, 1], dtype=np.float32), (self.study.n_units, self.n_draws)))
        values_per_gate = self.n_draws * features.n_features * self.probes.scores.shape[:2].numel()
        for contributions in _unit_contributions(self.study, features, self.probes):
            for chunk in contributions.split(max(_CHUNK_VALUES // values_per_gate, 1)):
                yield (chunk @ signs).square_().sum(dim=3).transpose(2, 3)
