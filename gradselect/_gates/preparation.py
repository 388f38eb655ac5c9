"""Before any training: encode the rows, and score each input on its own."""

from dataclasses import replace

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._gates import gaussian_process
from gradselect._gates.batches import rare_outcome_factors, strata_tally, weighted_sample
from gradselect._gates.settings import Settings
from gradselect._gates.univariate import MAX_LIVE_GATES, UnivariateScores, univariate_sums
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoding import fit_encoding
from gradselect._preprocessing.target import Standardised, merge_transforms
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.processes import Processes
from gradselect._utils.significance import excess_over_chance

# The univariate scores and the pilot fits take this many rows. They only look for effects that are plain to see.
PILOT_ROWS = 8000
# A target is refined with the help of at most this many inputs, few enough that their fit can't learn the noise.
_LEADING_INPUTS = 16


def encode(training: TrainingRows, columns: Columns, settings: Settings) -> EncodedData:
    """Return the rows as standardised inputs and targets, with the share of the target that lies between subjects."""
    processes = settings.processes
    factors = rare_outcome_factors(processes.sum(strata_tally(training)), settings.kernel_rows)
    if (factors > 1).any():
        training = replace(training, oversampling=factors)
    encoded = fit_encoding(training, columns, settings.device, processes)

    n_rows = int(processes.sum(len(encoded)))
    if n_rows <= PILOT_ROWS:
        encoded = encoded.with_cache(np.arange(encoded.encoder.n_inputs))

    # On few rows, denoising does for censored times what refining would.
    is_left_to_denoising = needs_denoising(encoded, n_rows, settings) and encoded.target_kind.is_refinable
    if not is_left_to_denoising:
        n_streams = processes.sum(int(encoded.stream is not None))
        if n_streams == 0:  # A stream has more rows than these, which couldn't be refined alike.
            encoded = _with_refined_target(encoded, processes)

    if encoded.dependence.has_subjects:
        encoded = replace(
            encoded,
            dependence=encoded.dependence.with_intraclass_correlation(encoded.targets, encoded.weights, processes),
        )
    return encoded


def needs_denoising(encoded: EncodedData, n_rows: int, settings: Settings) -> bool:
    """Tell whether the kernel's gates would fit the noise of so few rows, counted over all processes."""
    return settings.uses_kernel and encoded.target_kind.is_noisy and n_rows <= gaussian_process.MAX_ROWS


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
    """Estimate censored times and missing targets again, with the help of the inputs that plainly matter."""
    kind = encoded.target_kind
    if not kind.is_refinable and not processes.sum(int(np.isnan(encoded.target_values).any())):
        return encoded
    slopes = score_inputs(rows_to_score(encoded, encoded, processes).oversampled(), processes).slopes

    def leading_inputs() -> np.ndarray:
        best = np.argsort(-slopes, kind="stable")[:_LEADING_INPUTS]
        significant = best[excess_over_chance(slopes[best], len(slopes)) > 0]
        return encoded.read_inputs(np.sort(significant)).cpu().numpy()

    unrefined = (encoded.target_values, encoded.weights)
    refined = kind.refined(encoded.target_values, encoded.weights, leading_inputs)
    values, weights = unrefined if refined is None else refined
    target_transform = merge_transforms(processes.gather(kind.target_transform(values, weights)))
    return replace(encoded, weights=weights).with_targets(values, target_transform)
