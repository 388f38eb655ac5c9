"""Fitting the encoder. Each process summarises its own rows, and all summaries are merged here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._dataset.dataset import Columns
from gradselect._dataset.source import BLOCK_VALUES, SparseSource, positions, spans, tiles
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import Encoder, is_sparse, power_sums, with_level_numbers
from gradselect._preprocessing.levels import Levels, folds_of, tally
from gradselect._preprocessing.scaling import Spread, sorted_columns
from gradselect._preprocessing.target import TargetTransform, merge_transforms
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.processes import Processes

# Medians need no more rows than this.
_MEDIAN_ROWS = 1000
# A placeholder, such as -9999, is a column's least or greatest value if that repeats and lies this many times the
# range of all other values away from them. It counts as missing.
_PLACEHOLDER_DISTANCE = 10.0
# A sparse matrix wider than this is taken to hold no placeholders, since one would have it read as if it were dense.
_MAX_SPARSE_COLUMNS = 10_000
# The inputs' moments come from a sample of this many values.
_MOMENT_VALUES = 1 << 19
# However wide the table is, that sample has this many rows.
_MIN_MOMENT_ROWS = 4000


def fit_encoding(training: TrainingRows, columns: Columns, device: torch.device, processes: Processes) -> EncodedData:
    """Fit an encoder and the target's transform, and return the rows with them.

    Both are fitted with rare outcomes oversampled, as the gates will see them.
    """
    oversampled = training.oversampled()
    categories = np.flatnonzero(columns.categorical).tolist()
    own_summary = (
        _Survey.of(oversampled),
        training.target_kind.target_transform(oversampled.target_values, oversampled.weights),
        [tally(oversampled.read_column(column)) for column in categories],
    )
    surveys, transforms, tallies = zip(*processes.gather(own_summary), strict=True)
    survey = _Survey.merge(surveys)
    target_transform = merge_transforms(transforms)

    levels = {column: Levels.of_tallies(parts) for column, *parts in zip(categories, *tallies, strict=True)}
    oversampled = with_level_numbers(oversampled, levels)
    levels = _with_effects(levels, oversampled, target_transform, processes)

    encoder = Encoder.of(survey.spread.scale, survey.has_missing, survey.placeholders, levels, columns.zones)
    encoder = _with_moments(encoder, oversampled, processes)
    training = replace(training, level_numbers=oversampled.level_numbers)
    return EncodedData.of(training, encoder, target_transform, device)


def _with_effects(
    levels: dict[int, Levels], training: TrainingRows, target_transform: TargetTransform, processes: Processes
) -> dict[int, Levels]:
    """Give each category that has rare levels the mean target of each level."""
    if training.level_numbers is None or not any(one.has_rare for one in levels.values()):
        return levels
    n_rows, total_weight = processes.sum([len(training), training.weights.sum()])
    weights = training.weights * n_rows / total_weight
    folds = folds_of(training.dependence.keys)
    terms = np.vstack([weights, weights * target_transform(training.target_values).T])
    return {
        column: one.with_effects(processes.sum(one.sums(found[training.rows], terms, folds))) if one.has_rare else one
        for (column, one), found in zip(levels.items(), training.level_numbers, strict=True)
    }


def _with_moments(encoder: Encoder, training: TrainingRows, processes: Processes) -> Encoder:
    """Measure the inputs on a sample. Those that look constant or copied there are read again, in all rows."""
    sample_size = max(_MOMENT_VALUES // encoder.n_inputs, _MIN_MOMENT_ROWS) // processes.size
    sample = training if is_sparse(training, encoder) else training.subsample(sample_size)
    sums = processes.sum(power_sums(sample, encoder, np.arange(encoder.n_inputs), processes.rank))
    encoder = encoder.with_moments(sums)

    has_copy = np.bincount(encoder.copy_of)[encoder.copy_of] > 1
    doubtful = np.flatnonzero((encoder.variance == 0) | has_copy)
    if not len(doubtful) or not processes.sum(len(training) - len(sample)):
        return encoder
    sums = processes.sum(power_sums(training, encoder, doubtful, processes.rank))
    return encoder.with_revised_moments(doubtful, sums)


@dataclass(frozen=True)
class _Survey:
    """What the columns hold, whatever the target: where their values lie, and whether any are missing."""

    spread: Spread
    has_missing: np.ndarray  # mask: has missing values or a placeholder
    placeholders: np.ndarray  # NaN for a column that has none

    @classmethod
    def of(cls, training: TrainingRows) -> "_Survey":
        low, high, gappy = _bounds(training)
        sample, placeholders = training.subsample(_MEDIAN_ROWS), np.full(len(low), np.nan)
        spread = Spread.of_zeros(len(sample), low, high)
        seeks = not isinstance(training.source, SparseSource) or len(low) <= _MAX_SPARSE_COLUMNS
        for columns, values in _blocks(sample):
            ordered = sorted_columns(values)
            found = _find_placeholders(ordered) if seeks else placeholders[columns]
            if (marked := ~np.isnan(found)).any():
                rest = np.where(ordered[marked] == found[marked, None], np.nan, ordered[marked])
                ordered[marked], some = np.sort(rest, axis=1), columns[marked]
                placeholders[some], low[some], high[some] = (
                    found[marked],
                    np.nanmin(rest, axis=1),
                    np.nanmax(rest, axis=1),
                )
            part = Spread.of_sorted(ordered, low[columns], high[columns])
            for name in ("n_known", "centre", "typical", "n_deviating"):
                getattr(spread, name)[columns] = getattr(part, name)
        return cls(replace(spread, low=low, high=high), gappy | ~np.isnan(placeholders), placeholders)

    @classmethod
    def merge(cls, parts: Sequence["_Survey"]) -> "_Survey":
        gappy, placeholders = (
            np.any([part.has_missing for part in parts], axis=0),
            [part.placeholders for part in parts],
        )
        return cls(Spread.merge([part.spread for part in parts]), gappy, np.fmin.reduce(placeholders))


def _blocks(sample: TrainingRows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Columns and their values. A sparse column that is zero throughout is left out."""
    matrix = sample.source.matrix[sample.rows].tocsc() if isinstance(sample.source, SparseSource) else None
    columns = np.arange(sample.source.shape[1]) if matrix is None else np.flatnonzero(np.diff(matrix.indptr))
    for span in spans(len(columns) * bool(len(sample)), BLOCK_VALUES // max(len(sample), 1)):
        yield (
            columns[span],
            sample.read_columns(columns[span]) if matrix is None else matrix[:, columns[span]].toarray(),
        )


def _find_placeholders(ordered: np.ndarray) -> np.ndarray:
    """For each column's sorted values."""
    found, every = np.full(len(ordered), np.nan), np.arange(len(ordered))
    last = np.full(len(ordered), ordered.shape[1] - 1)
    if (gappy := np.isnan(ordered[:, -1])).any():
        last[gappy] = np.maximum(np.count_nonzero(~np.isnan(ordered[gappy]), axis=1) - 1, 0)
    least, greatest = ordered[:, 0], ordered[every, last]
    for end, far, start, inwards in ((greatest, least, last, -1), (least, greatest, 0 * last, 1)):
        repeats = np.flatnonzero((ordered[every, np.clip(start + inwards, 0, last)] == end) & (least < greatest))
        n_equal = np.count_nonzero(ordered[repeats] == end[repeats, None], axis=1)
        nearest = ordered[repeats, start[repeats] + inwards * n_equal].astype(np.float64)
        distance, extent = np.abs(nearest / 2 - end[repeats] / 2), np.abs(nearest / 2 - far[repeats] / 2)
        marked = repeats[(distance / _PLACEHOLDER_DISTANCE > extent) & (extent > 0)]
        found[marked] = end[marked]
    return found


def _bounds(training: TrainingRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value over all rows, and a mask of those with gaps."""
    n_columns = training.source.shape[1]
    low, high, gappy = np.full(n_columns, np.inf), np.full(n_columns, -np.inf), np.zeros(n_columns, dtype=bool)
    if isinstance(training.source, SparseSource):
        matrix = training.source.matrix[training.rows].tocsc()
        sizes = np.diff(matrix.indptr)
        low[sizes < len(training)] = high[sizes < len(training)] = 0
        stored, starts = sizes > 0, matrix.indptr[:-1][sizes > 0]
        low[stored] = np.fmin(low[stored], np.fmin.reduceat(matrix.data, starts))
        high[stored] = np.fmax(high[stored], np.fmax.reduceat(matrix.data, starts))
        gappy[stored] = np.logical_or.reduceat(np.isnan(matrix.data), starts)
        return low, high, gappy
    for rows, columns in tiles(len(training), n_columns):
        values = training.source.read(training.rows[rows], positions(columns))
        least, greatest = values.min(axis=0), values.max(axis=0)
        if (gaps := np.isnan(least)).any():
            gappy[columns] |= gaps
            least, greatest = np.fmin.reduce(values), np.fmax.reduce(values)
        low[columns], high[columns] = np.fmin(low[columns], least), np.fmax(high[columns], greatest)
    return low, high, gappy
