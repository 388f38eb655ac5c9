"""What is known before the gates train: what the kept columns explain, and what each input shows alone."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special, stats

from gradselect._gates.batches import weighted_sample
from gradselect._gates.preparation import (
    PILOT_ROWS,
    needs_denoising,
    rows_to_score,
    score_inputs,
    with_standardised_targets,
)
from gradselect._gates.settings import FitContext
from gradselect._gates.univariate import UnivariateScores
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.roles import Roles
from gradselect._regression.pilot import baseline_of, fit_pilot
from gradselect._regression.sums import Baseline
from gradselect._regression.terms import AdditiveBasis
from gradselect._utils.linalg import product
from gradselect._utils.processes import Processes
from gradselect._utils.significance import evidence_of

# The kernel and the search for interactions draw from this many rows, so their time doesn't grow with a taller table.
_SAMPLE_ROWS = 24_000
# A table has many rows from this number on, which is about as many as the gates' training draws in all. Rows count by
# Kish's effective number, which is low if a class is rare.
_MANY_ROWS = 4000
# A gate counts as related to the target alone at this false discovery rate.
_RELATED_RATE = 0.1
# With less evidence than this, a p-value is above that rate. It counts as 1, since a million of them take a second.
_LEAST_EVIDENCE = 0.7
# If more than this share of all gates are related, the others probably aren't noise either.
_DENSE_SHARE = 0.1
# Otherwise the others must show it, by having a p-value below this more often than noise does.
_NEAR_MISS_LEVEL = 0.05


@dataclass(frozen=True)
class Prescreening:
    """A sample of the rows, and what a first look at it shows."""

    sample: EncodedData  # weighted so as to stand for all rows
    kept_fit: Baseline  # the fit of the columns in keep
    scores: UnivariateScores  # against what that fit leaves
    roles: Roles
    n_rows: int  # in memory, over all processes
    output_dof: float  # the number of independent outputs that the target is worth
    design_effect: float  # the most by which subjects inflate those scores
    denoises_target: bool  # whether the gates are to train on a denoised target

    @property
    def has_many_rows(self) -> bool:
        """Whether the table has more rows than the gates' training sees."""
        return self.scores.n_rows > _MANY_ROWS

    @property
    def prefers_strength_alone(self) -> bool:
        """Whether the rows say so little that the gates which aren't significant are best ordered by their strength."""
        return self.sample.target_kind.has_weak_rows and self.denoises_target and self.roles.prices is None

    @cached_property
    def strengths(self) -> np.ndarray:
        """Each gate's strength alone, which is the best squared z-score of its inputs."""
        strengths = np.zeros(len(self.roles.gates))
        np.maximum.at(strengths, self.roles.gates[self.sample.encoder.input_columns], self.scores.z_squared)
        return strengths

    @cached_property
    def pvalues(self) -> np.ndarray:
        """Each gate's p-value for its strength alone. A number that is no gate's gets NaN."""
        # Over several outputs, a score is a χ² divided by its degrees of freedom. A gate had the best of its inputs'.
        n_inputs = np.bincount(self.roles.gates[self.sample.encoder.input_columns], minlength=len(self.strengths))
        f_ratios = self.strengths / self.design_effect
        is_promising = evidence_of(f_ratios, self.output_dof) > _LEAST_EVIDENCE
        of_best_input = np.ones(len(f_ratios))
        of_best_input[is_promising] = special.chdtrc(self.output_dof, self.output_dof * f_ratios[is_promising])
        return np.where(n_inputs > 0, np.minimum(n_inputs * of_best_input, 1), np.nan)

    @cached_property
    def is_related(self) -> np.ndarray:
        """A mask of the gates that are related to the target alone."""
        is_gate = ~np.isnan(self.pvalues)
        is_related = np.zeros(len(is_gate), dtype=bool)
        is_related[is_gate] = stats.false_discovery_control(self.pvalues[is_gate]) < _RELATED_RATE
        return is_related

    @cached_property
    def unrelated_look_like_noise(self) -> bool:
        """Whether the gates that aren't related alone are most of the table, and show no more than noise would."""
        is_gate = ~np.isnan(self.pvalues)
        if self.is_related[is_gate].mean() > _DENSE_SHARE:
            return False
        pvalues = self.pvalues[is_gate & ~self.is_related]
        by_chance = _NEAR_MISS_LEVEL * len(pvalues)
        two_standard_errors = 2 * np.sqrt(by_chance)
        return bool(np.count_nonzero(pvalues <= _NEAR_MISS_LEVEL) <= by_chance + two_standard_errors)

    def by_strength(self, gates: np.ndarray) -> np.ndarray:
        """Return the gates by their strength alone, strongest first."""
        gates = np.sort(gates)
        return gates[np.argsort(-self.strengths[gates], kind="stable")]

    def in_prior_order(self, gates: np.ndarray) -> np.ndarray:
        """Return the gates in the order that breaks the regression's ties. They come in the order of their training.

        Of many rows, training sees only those that the seed draws. So the gates' strength alone takes its place, as it
        does if the rows say very little.
        """
        if self.has_many_rows or self.prefers_strength_alone:
            return self.by_strength(gates)
        return gates

    def for_gates(self, encoded: EncodedData, context: FitContext) -> EncodedData:
        """Return the rows as the gates train on them. The kernel needs only the sample."""
        if context.settings.uses_kernel:
            encoded = self.sample
        return _with_residual_target(encoded, self.kept_fit, context.processes)


def prescreen(encoded: EncodedData, context: FitContext) -> Prescreening:
    """Draw the sample, fit the columns in ``keep`` on it, and score each input against what they leave."""
    processes = context.processes
    n_rows = int(processes.sum(len(encoded)))
    sample = weighted_sample(encoded, _SAMPLE_ROWS // processes.size, 0)
    kept_fit = _fit_kept_columns(sample, n_rows, context)
    scores = _univariate_scores(encoded, sample, kept_fit, processes)
    denoises_target = needs_denoising(encoded, n_rows, context.settings) and not encoded.dependence.subjects_matter
    return Prescreening(
        sample=sample,
        kept_fit=kept_fit,
        scores=scores,
        roles=context.roles,
        n_rows=n_rows,
        output_dof=_output_dof(sample, processes),
        design_effect=sample.dependence.design_effect(processes),
        denoises_target=denoises_target,
    )


def _output_dof(sample: EncodedData, processes: Processes) -> float:
    """Return ``(tr C)² / tr C²`` for the outputs' covariance C, as in Satterthwaite's approximation."""
    if sample.target_transform.n_outputs == 1:
        return 1.0
    weighted = sample.targets * np.sqrt(sample.weights[:, None]).astype(np.float32)
    covariance = processes.sum(product(weighted.T, weighted)).astype(np.float64)
    return max(float(covariance.trace() ** 2 / max(np.square(covariance).sum(), 1e-300)), 1.0)


def _fit_kept_columns(sample: EncodedData, n_rows: int, context: FitContext) -> Baseline:
    """Fit the columns in ``keep``.

    The rows are treated as independent, so that the fit also takes out what those columns explain between subjects.
    """
    roles = context.roles
    processes = context.processes
    if not len(roles.kept):
        return Baseline()
    sample = replace(sample, dependence=replace(sample.dependence, intraclass_correlation=0.0))
    scores = score_inputs(weighted_sample(sample, PILOT_ROWS // processes.size, 0), processes)
    terms = AdditiveBasis(sample, roles, scores.z_squared, n_rows, processes).kept_terms()
    return baseline_of(terms, fit_pilot(terms, roles.kept, sample, processes), sample, processes)


def _univariate_scores(
    encoded: EncodedData, sample: EncodedData, kept_fit: Baseline, processes: Processes
) -> UnivariateScores:
    """Return each input's univariate scores against what the kept columns leave of the target."""
    scored = rows_to_score(encoded, sample, processes)
    return score_inputs(_with_residual_target(scored, kept_fit, processes), processes)


def _with_residual_target(encoded: EncodedData, kept_fit: Baseline, processes: Processes) -> EncodedData:
    """Return the rows with rare outcomes oversampled, and with what the kept columns leave as their target."""
    oversampled = encoded.oversampled()
    if kept_fit.coefficients is None:
        return oversampled
    return with_standardised_targets(oversampled, kept_fit.residuals_of(encoded).T.cpu().numpy(), processes)
