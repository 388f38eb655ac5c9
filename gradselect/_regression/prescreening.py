"""What is known before the gates train: what the kept columns explain, and what each input shows alone."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._gates.batches import weighted_sample
from gradselect._gates.preparation import needs_denoising, rows_to_score, score_inputs, with_standardised_targets
from gradselect._gates.settings import FitContext
from gradselect._gates.univariate import UnivariateScores
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.pilot import baseline_of, fit_pilot
from gradselect._regression.sums import Baseline
from gradselect._regression.terms import AdditiveBasis
from gradselect._utils.processes import Processes

# The kernel and the search for interactions draw from this many rows, so their time doesn't grow with a taller table.
_SAMPLE_ROWS = 24_000


@dataclass(frozen=True)
class Prescreening:
    """A sample of the rows, and what a first look at it shows."""

    sample: EncodedData  # weighted so as to stand for all rows
    kept_fit: Baseline  # the fit of the columns in keep
    scores: UnivariateScores  # against what that fit leaves
    n_rows: int  # in memory, over all processes
    denoises_target: bool  # whether the gates are to train on a denoised target

    def of_fold(self, train: EncodedData, processes: Processes) -> "Prescreening":
        """Return the same for a fold's training rows, since the scores must not have seen the held-out ones."""
        sample = weighted_sample(train, _SAMPLE_ROWS // processes.size, 0)
        return replace(self, sample=sample, scores=_univariate_scores(train, sample, self.kept_fit, processes))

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
    return Prescreening(sample, kept_fit, scores, n_rows, denoises_target)


def _fit_kept_columns(sample: EncodedData, n_rows: int, context: FitContext) -> Baseline:
    """Fit the columns in ``keep``.

    The rows are treated as independent, so that the fit also takes out what those columns explain between subjects.
    """
    roles = context.roles
    processes = context.processes
    if not len(roles.kept):
        return Baseline()
    sample = replace(sample, dependence=replace(sample.dependence, intraclass_correlation=0.0))
    terms = AdditiveBasis(sample, roles, np.zeros(sample.encoder.n_inputs), n_rows, processes).kept_terms()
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
