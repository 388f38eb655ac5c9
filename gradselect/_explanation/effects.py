"""The target's mean in each bin of the best columns: totals at the end of a fit, and intervals on request.

The totals are over *units*, which are independent of each other: rows, or with subjects, all of a subject's rows in a
bin. If a unit has the weighted value Y and the weighted exposure W, a bin's mean is ``m = ΣY / ΣW``. Its variance is
``Σ (Y − mW)² / (ΣW)²``, the cluster-robust estimate for a ratio.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._explanation.bins import MIN_ROWS, MISSING_SLOT, N_SLOTS, OTHER_LABEL, bin_columns, unnamed_level
from gradselect._explanation.measures import HAZARD, MEAN, RATE, Measures, read_measures
from gradselect._preprocessing.encoded import EncodedData
from gradselect._utils.processes import Processes

# Up to this many cells are put into bins. A larger table gives a sample of its rows, which bounds the time.
_MAX_CELLS = 1 << 23
# The measures of those rows have at most this many values, which bounds the memory.
_MAX_MEASURED = 1 << 21
# The sample has at least this many rows all the same.
_MIN_SAMPLE_ROWS = 2000
# An interval holds the true mean with this probability.
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class BinTotals:
    """The totals of some columns' bins. The sums have the shape (columns, slots, measures)."""

    columns: np.ndarray
    labels: list[dict[int, str]]  # for each column, by slot
    names: list[Any]  # of the measures
    kinds: list[str]  # likewise
    centres: np.ndarray  # (measures,): what was taken off the values, so that their squares keep their digits
    squares: np.ndarray  # (measures,): the weighted sum of squares about the mean, over all rows
    n_rows: np.ndarray  # (columns, slots)
    w: np.ndarray  # ΣW
    y: np.ndarray  # ΣY
    ww: np.ndarray  # ΣW²
    wy: np.ndarray  # ΣWY
    yy: np.ndarray  # ΣY²

    def scatter(self, means: np.ndarray) -> np.ndarray:
        """Return ``Σ (Y − mW)²`` about these means."""
        return (self.yy - 2 * means * self.wy + means**2 * self.ww).clip(0)


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return the quotients, or 0 where a denominator isn't positive."""
    return np.where(denominators > 0, numerators / np.where(denominators > 0, denominators, 1), 0)


def total_bins(
    data: Dataset,
    encoded: EncodedData,
    columns: np.ndarray,
    texts: Mapping[int, Mapping],
    processes: Processes,
    with_leading_output: bool = False,
) -> BinTotals:
    """Add up the measures in the bins of these columns, which ascend. All processes must make this call.

    ``with_leading_output`` adds a last measure without a name: the first of the outputs that the models fit.
    """
    max_rows = min(_MAX_CELLS // max(len(columns), 1), _MAX_MEASURED // encoded.target_transform.n_outputs)
    rows = encoded.subsample(max(max_rows, _MIN_SAMPLE_ROWS) // processes.size)
    binned = bin_columns(rows, columns, data.columns, texts, processes)
    measures = read_measures(data, rows)
    if with_leading_output:
        measures = replace(measures, values=np.hstack([measures.values, rows.targets[:, :1] * rows.target_kind.sign]))

    n_copies, weights = _copies_and_weights(data, rows, processes)
    kinds, centres = _kinds_and_centres(measures, processes)
    w = weights[:, None] * measures.exposures
    y = weights[:, None] * np.nan_to_num(measures.values - centres)
    if rows.dependence.has_subjects:
        sums = _sums_over_subjects(binned.slots, rows.dependence.keys, n_copies[:, None], w, y)
    else:
        sums = _sums_over_rows(binned.slots, [n_copies[:, None], w, y, w * w, w * y, y * y])
    n_rows, *sums = (processes.sum(total) for total in sums)
    sums = list(np.broadcast_arrays(*sums))

    moments = np.array([(y * ratio(y, w)).sum(axis=0), y.sum(axis=0), np.broadcast_to(w, y.shape).sum(axis=0)])
    raw_squares, total, weight = processes.sum(moments)
    squares = raw_squares - ratio(total**2, weight)
    return BinTotals(columns, binned.labels, measures.names, kinds, centres, squares, n_rows[..., 0], *sums)


def _copies_and_weights(data: Dataset, rows: EncodedData, processes: Processes) -> tuple[np.ndarray, np.ndarray]:
    """Return how many of the user's rows each row stands for, and their ``sample_weight``, where 1 is the average."""
    originals = rows.dependence.originals
    if originals is None:
        n_copies = np.ones(len(rows))
        weights = data.weights[rows.rows]
    else:
        takes_part = originals >= 0
        n_copies = np.bincount(originals[takes_part], minlength=len(data))[rows.rows].astype(np.float64)
        weights = np.bincount(originals[takes_part], data.weights[takes_part], len(data))[rows.rows]
    total_weight, n_rows = processes.sum(np.array([weights.sum(), len(rows)], dtype=np.float64))
    return n_copies, weights / (total_weight / n_rows)


def _kinds_and_centres(measures: Measures, processes: Processes) -> tuple[list[str], np.ndarray]:
    """Return each measure's kind, and for those that are plain numbers, their mean."""
    if measures.is_survival:
        return [HAZARD], np.zeros(1)
    values = np.ascontiguousarray(measures.values.T)
    is_known = ~np.isnan(values)
    is_fraction = is_known & (values != 0) & (values != 1)
    sums = np.array([is_fraction.sum(axis=1), is_known.sum(axis=1), np.nansum(values, axis=1)])
    n_fractions, n_known, totals = processes.sum(sums)
    return [MEAN if n else RATE for n in n_fractions], np.where(n_fractions > 0, ratio(totals, n_known), 0)


def _sums_over_rows(slots: np.ndarray, summands: list[np.ndarray]) -> list[np.ndarray]:
    """Add up each of the summands (rows, any) by the ``slots`` (columns, rows), and return (columns, slots, any)."""
    # Without weights, and for classes, several of the summands are equal.
    firsts = [next(i for i, other in enumerate(summands) if np.array_equal(other, one)) for one in summands]
    distinct = sorted(set(firsts))
    stacked = np.hstack([summands[first] for first in distinct])

    n_columns, n_rows = slots.shape
    offsets = N_SLOTS * np.arange(n_columns, dtype=np.int32)
    sums = np.zeros((n_columns * N_SLOTS, stacked.shape[1]))
    for span in spans(n_rows, BLOCK_VALUES // max(n_columns, 1)):
        entries = np.add(slots[:, span].T, offsets, order="C")
        starts = n_columns * np.arange(len(entries) + 1, dtype=np.int32)
        indicators = sparse.csc_matrix((np.ones(entries.size), entries.ravel(), starts), (len(sums), len(entries)))
        sums += indicators @ stacked[span]

    ends = np.cumsum([summands[first].shape[1] for first in distinct])
    parts = np.split(sums.reshape(n_columns, N_SLOTS, stacked.shape[1]), ends[:-1], axis=2)
    return [parts[distinct.index(first)] for first in firsts]


def _sums_over_subjects(
    slots: np.ndarray, subjects: np.ndarray, n_copies: np.ndarray, w: np.ndarray, y: np.ndarray
) -> list[np.ndarray]:
    """Return the numbers of rows, and the five sums of ``BinTotals``, if each subject's rows in a bin are one unit."""
    sums = [np.zeros((len(slots), N_SLOTS, like.shape[1])) for like in (n_copies, w, y, w, y, y)]
    if not len(subjects):
        return sums
    by_subject = np.argsort(subjects, kind="stable")
    for place, of_column in enumerate(slots):
        order = by_subject[np.argsort(of_column[by_subject], kind="stable")]
        in_order = of_column[order]
        is_new_bin = np.append(True, in_order[1:] != in_order[:-1])
        unit_starts = np.flatnonzero(is_new_bin | (np.diff(subjects[order], prepend=-1) != 0))
        bin_starts = np.flatnonzero(is_new_bin[unit_starts])
        unit_rows, unit_w, unit_y = (np.add.reduceat(values[order], unit_starts) for values in (n_copies, w, y))
        for total, summand in zip(
            sums, [unit_rows, unit_w, unit_y, unit_w**2, unit_w * unit_y, unit_y**2], strict=True
        ):
            total[place, in_order[is_new_bin]] = np.add.reduceat(summand, bin_starts)
    return sums


def stored_effects(totals: BinTotals, categories: Mapping[int, Any]) -> dict[str, Any]:
    """Return the bins that have rows, as plain data with an entry for each. The keys are part of the file format.

    A bin of very few rows gets no mean, and a level that only one subject has gets no name.
    """
    places, slots = np.nonzero(totals.n_rows)
    means = ratio(totals.y, totals.w)
    named = (places, slots, slice(len(totals.names)))
    n_units = ratio(totals.w**2, totals.ww)[named]  # Kish's effective number
    n_rows = totals.n_rows[places, slots].round().astype(np.int64)
    is_shown = (n_rows[:, None] >= MIN_ROWS) & (totals.w[named] > 0)

    columns = totals.columns[places]
    labels = [totals.labels[place][slot] for place, slot in zip(places.tolist(), slots.tolist(), strict=True)]
    for entry in np.flatnonzero((n_units.max(axis=1) < 1 + 1e-9) & (slots != MISSING_SLOT)).tolist():
        if columns[entry] in categories and labels[entry] != OTHER_LABEL:
            labels[entry] = unnamed_level(int(slots[entry]))
    return {
        "targets": totals.names,
        "kinds": totals.kinds[: len(totals.names)],
        "columns": columns,
        "labels": labels,
        "n_rows": n_rows,
        "means": np.where(is_shown, (means + totals.centres)[named], np.nan),
        "errors": np.where(is_shown, ratio(np.sqrt(totals.scatter(means)), totals.w)[named], np.nan),
        "n_units": n_units.astype(np.float32),
        "exposures": totals.w[named][:, :1].astype(np.float32),
    }


def effects_frame(stored: dict[str, Any], columns: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    """Return the bins of these columns, in this order. With several measures, each column has its bins for each."""
    n_measures = len(stored["targets"])
    entries = [np.zeros(0, dtype=np.intp)]
    measures = [np.zeros(0, dtype=np.intp)]
    for column in columns.tolist():
        of_column = np.flatnonzero(stored["columns"] == column)
        entries.append(np.tile(of_column, n_measures))
        measures.append(np.repeat(np.arange(n_measures), len(of_column)))
    entry = np.concatenate(entries)
    measure = np.concatenate(measures)

    low, high = _intervals(stored)
    frame = pd.DataFrame(
        {
            "name": names[stored["columns"][entry]],
            "bin": np.array(stored["labels"], dtype=object)[entry],
            "rows": stored["n_rows"][entry],
            "mean": stored["means"][entry, measure],
            "low": low[entry, measure],
            "high": high[entry, measure],
        }
    )
    if n_measures > 1:
        frame["target"] = [stored["targets"][number] for number in measure.tolist()]
    return frame


def _intervals(stored: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper ends (bins, measures) of the means' intervals. A bin of one unit has NaN.

    A mean gets Student's interval. A rate gets Wilson's, and a hazard ratio the same for Poisson counts, each with the
    number of rows or of expected events that would give its variance. So a bin without a case has an interval too.
    """
    means = stored["means"]
    n_units = stored["n_units"].astype(np.float64)
    dof = np.where(n_units > 1.001, n_units - 1, np.nan)
    variances = stored["errors"] ** 2 * n_units / dof
    t = special.stdtrit(dof.clip(1), (1 + _CONFIDENCE) / 2)
    kinds = np.array(stored["kinds"])

    is_rate = kinds == RATE
    variances_of_one = np.where(is_rate, means * (1 - means), means)
    has_spread = (variances_of_one > 1e-12) & (variances > 0)
    sizes = np.where(has_spread, ratio(variances_of_one, variances), np.where(is_rate, n_units, stored["exposures"]))

    # Solve (mean − m)² = t² · variance_of_one(m) / size for m.
    step = t**2 / sizes.clip(1e-12)
    divisors = 1 + step * is_rate
    middles = np.where(kinds == MEAN, means, (means + step / 2) / divisors)
    by_score = np.sqrt(step * variances_of_one.clip(0) + step**2 / 4) / divisors
    half_widths = np.where(kinds == MEAN, t * np.sqrt(variances), by_score)

    low = np.minimum(middles - half_widths, means)  # rounding must not leave the mean outside
    high = np.maximum(middles + half_widths, means)
    return np.where(kinds == MEAN, low, low.clip(0)), np.where(is_rate, high.clip(max=1), high)
