"""Telling independent replicates from the rows of a subject.

The replicates of an experiment's run share all its settings. So do the rows that were joined to one line of a lookup
table. Their targets are alike, but only because those shared columns explain them. A subject has a level of its own
beyond that. Taking replicates for subjects would throw away evidence, and with it true columns.
"""

import numpy as np

from gradselect._dataset.preview import Preview, means_by_set, variance_within_sets

# A column is shared if this share of the rows have the value of their set's first row.
_MIN_SHARE_OF_EQUAL = 0.7
# Replicates come in twos at least, so there are at most this many sets for each row.
_MAX_SETS_PER_ROW = 0.5
# A design's factors are orthogonal if no two have a greater correlation than this, which allows for a few lost rows.
_MAX_FACTOR_CORRELATION = 0.02
# The test of lack of fit needs this many sets beyond the number of shared columns.
_MIN_DOF = 4
# Up to this intraclass correlation of its residuals, the shared columns explain the target.
_MAX_RESIDUAL_CORRELATION = 0.2


def are_replicates(preview: Preview, sets: np.ndarray) -> bool:
    """Tell whether the columns that are constant within these sets of rows explain why their targets are alike.

    ``sets`` has a number for each row, with none skipped.
    """
    _, first_rows = np.unique(sets, return_index=True)
    numbers = preview.values[:, ~preview.categorical]
    shares_of_equal = (numbers == numbers[first_rows[sets]]).mean(axis=0)
    is_shared = (shares_of_equal >= _MIN_SHARE_OF_EQUAL) & (numbers != numbers[0]).any(axis=0)
    if not is_shared.any():
        return False
    # A search for alike rows may have joined some sets whose settings are close. Those are parted again.
    sets_and_settings = np.column_stack([sets, numbers[:, is_shared]])
    _, first_rows, sets = np.unique(sets_and_settings, axis=0, return_index=True, return_inverse=True)
    sets = sets.ravel()
    if len(first_rows) > _MAX_SETS_PER_ROW * len(sets):
        return False
    settings = preview.standardised[first_rows][:, ~preview.categorical][:, is_shared].astype(np.float64)
    return _is_orthogonal_design(settings) or _has_no_lack_of_fit(settings, preview.target, sets)


def _is_orthogonal_design(settings: np.ndarray) -> bool:
    """Tell whether the settings (sets, columns) differ for every set, and are uncorrelated as only planned ones are."""
    settings = settings[:, settings.std(axis=0) > 0]
    if settings.shape[1] < 2 or len(np.unique(settings, axis=0)) < len(settings):
        return False
    has_few_levels = all(len(np.unique(factor)) <= len(settings) / 2 for factor in settings.T)
    correlations = np.corrcoef(settings.T) - np.eye(settings.shape[1])
    return bool(has_few_levels and np.abs(correlations).max() < _MAX_FACTOR_CORRELATION)


def _has_no_lack_of_fit(settings: np.ndarray, target: np.ndarray, sets: np.ndarray) -> bool:
    """Tell whether the sets' mean targets scatter around a linear fit on their settings no more than their rows do."""
    sizes = np.bincount(sets)
    dof = len(sizes) - settings.shape[1] - 1
    if dof < _MIN_DOF:
        return False
    means = means_by_set(target, sets)
    root_sizes = np.sqrt(sizes)[:, None]
    design = root_sizes * np.column_stack([np.ones(len(sizes)), settings])
    coefficients = np.linalg.lstsq(design, root_sizes * means, rcond=None)[0]
    between = np.square(root_sizes * means - design @ coefficients).sum() / dof
    within = variance_within_sets(target, sets)
    # The intraclass correlation is (between − within) / (between + (size − 1) · within).
    return bool(between - within < _MAX_RESIDUAL_CORRELATION * (between + (sizes.mean() - 1) * within))
