"""Before any training: encode the rows, and score each input on its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._gates import gaussian_process
from gradselect._gates.batches import rare_outcome_factors, strata_tally, weighted_sample
from gradselect._gates.settings import Settings
from gradselect._gates.univariate import MAX_LIVE_GATES, UnivariateScores, univariate_sums
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoding import fit_encoding
from gradselect._preprocessing.pairing import as_paired, is_paired
from gradselect._preprocessing.target import Standardised, merge_transforms
from gradselect._preprocessing.target_gaps import GapFiller
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.processes import Processes
from gradselect._utils.significance import excess_over_chance

# The univariate scores and the pilot fits take this many rows. They only look for effects that are plain to see.
PILOT_ROWS = 8000
# A target is refined with the help of at most this many inputs, few enough that their fit can't learn the noise.
_LEADING_INPUTS = 16
# The processes' targets are alike if their means account for at most this share of the variance.
_MAX_SHARE_BETWEEN_PROCESSES = 0.02


def encode(training: TrainingRows, columns: Columns, settings: Settings, *, find_pairing: bool = False) -> EncodedData:
    """Return the rows as standardised inputs and targets, with the share of the target that lies between subjects.

    With ``find_pairing``, a target that is balanced within subjects makes the rows a paired design.
    """
    processes = settings.processes
    factors = rare_outcome_factors(processes.sum(strata_tally(training)), settings.kernel_rows)
    if (factors > 1).any():
        training = replace(training, oversampling=factors)
    encoded = fit_encoding(training, columns, settings.device, processes)
    if find_pairing and is_paired(encoded, processes):
        encoded = fit_encoding(as_paired(training, encoded, processes), columns, settings.device, processes)

    n_rows = int(processes.sum(len(encoded)))
    if n_rows <= PILOT_ROWS:
        encoded = encoded.with_cache(np.arange(encoded.encoder.n_inputs))

    if not encoded.target_kind.is_refinable:
        encoded = _with_gaps_filled(encoded, processes)
    elif not needs_denoising(encoded, n_rows, settings):  # On few rows, denoising does what refining would.
        encoded = _with_refined_target(encoded, processes)

    if encoded.dependence.has_subjects and not encoded.dependence.is_paired:
        encoded = replace(
            encoded,
            dependence=encoded.dependence.with_intraclass_correlation(encoded.targets, encoded.weights, processes),
        )
    return encoded


def needs_denoising(encoded: EncodedData, n_rows: int, settings: Settings) -> bool:
    """Tell whether the kernel's gates would fit the noise of so few rows, counted over all processes."""
    return settings.uses_kernel and encoded.target_kind.is_noisy and n_rows <= gaussian_process.MAX_ROWS


def targets_differ_by_process(targets: np.ndarray, weights: np.ndarray, processes: Processes) -> bool:
    """Tell whether the processes' means of any of the targets (rows, outputs) differ, as in a table sorted by it.

    No process may then fit a model of its own. Its predictions would tell where a row lies, and so leak the target.
    """
    if processes.size == 1:
        return False
    values = targets.astype(np.float64)
    own_weight = weights.sum(dtype=np.float64)
    own_sums = weights @ values
    # Over all processes: Σ w y, Σ w y², and what their own means account for of that.
    own_parts = np.stack([own_sums, weights @ values**2, own_sums**2 / (own_weight or 1.0)])
    sums, squares, squares_of_means = processes.sum(own_parts)
    of_overall_mean = sums**2 / processes.sum(own_weight)
    return bool((squares_of_means - of_overall_mean > _MAX_SHARE_BETWEEN_PROCESSES * (squares - of_overall_mean)).any())


def rows_to_score(encoded: EncodedData, sample: EncodedData, processes: Processes) -> EncodedData:
    """Return the rows for the univariate scores: some of the sample, or all if the scores alone will drop gates."""
    if encoded.encoder.n_inputs > MAX_LIVE_GATES:
        return encoded
    return weighted_sample(sample, PILOT_ROWS // processes.size, 0)


def score_inputs(encoded: EncodedData, processes: Processes) -> UnivariateScores:
    """Return what each input shows of the target on its own, over all processes' rows."""
    return UnivariateScores.of(processes.sum(univariate_sums(encoded)), encoded.encoder)


def with_standardised_targets(encoded: EncodedData, targets: np.ndarray, processes: Processes) -> EncodedData:
    """Return the rows with these numbers (rows, outputs) as their target, centred and scaled but not clipped."""
    targets = targets.astype(np.float64)
    own_transform = Standardised.of(targets, encoded.weights, np.inf, False)
    return encoded.with_targets(targets, merge_transforms(processes.gather(own_transform)))


def _with_refined_target(encoded: EncodedData, processes: Processes) -> EncodedData:
    """Estimate a target such as censored times again, with the help of the inputs that plainly matter."""
    if processes.sum(int(encoded.stream is not None)):  # A stream's other rows couldn't be refined alike.
        return encoded
    if targets_differ_by_process(encoded.target_values, encoded.weights, processes):
        return encoded
    inputs = np.sort(_leading_inputs(_pilot_scores(encoded, processes).slopes))
    values = encoded.target_values
    weights = encoded.weights
    refined = encoded.target_kind.refined(values, weights, lambda: encoded.read_inputs(inputs).cpu().numpy())
    if refined is not None:
        values, weights = refined
    return _with_values(replace(encoded, weights=weights), values, processes)


def _with_gaps_filled(encoded: EncodedData, processes: Processes) -> EncodedData:
    """Fill in the missing values of several targets, in these rows and in their stream."""
    if not processes.sum(int(np.isnan(encoded.target_values).any())):
        return encoded
    filler = GapFiller.of(encoded, _leading_inputs(_pilot_scores(encoded, processes).z_squared))
    filled = _with_values(encoded, filler.filled(encoded), processes)
    stream = encoded.stream
    if stream is None:
        return filled

    def chunks() -> Iterator[TrainingRows]:
        # A column may lack values in the stream that lacked none in the sample.
        encoder = replace(encoded.encoder, may_have_missing=True)
        for chunk in stream():
            encoded_chunk = EncodedData.of(chunk, encoder, encoded.target_transform, encoded.device)
            yield replace(chunk, target_values=filler.filled(encoded_chunk))

    return replace(filled, stream=chunks)


def _pilot_scores(encoded: EncodedData, processes: Processes) -> UnivariateScores:
    return score_inputs(rows_to_score(encoded, encoded, processes).oversampled(), processes)


def _leading_inputs(z_squared: np.ndarray) -> np.ndarray:
    """Return the few inputs whose squared z-scores are plainly beyond chance, best first."""
    best = np.argsort(-z_squared, kind="stable")[:_LEADING_INPUTS]
    return best[excess_over_chance(z_squared[best], len(z_squared)) > 0]


def _with_values(encoded: EncodedData, values: np.ndarray, processes: Processes) -> EncodedData:
    """Return the rows with other values of their kind of target, and with its transform fitted to those."""
    own_transform = encoded.target_kind.target_transform(values, encoded.weights)
    return encoded.with_targets(values, merge_transforms(processes.gather(own_transform)))
