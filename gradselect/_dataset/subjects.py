"""Finding what identifies the rows or their subjects, and so says nothing about new ones.

- A *serial number* numbers the rows. Its values never repeat, and lie close together unless its name says what it is.
- A *key* is a column or index whose value the rows of one subject share. It is an *identifier* if it only names the
  subjects, and doesn't measure them as age does.
- *Lookalikes* are subjects that nothing names: small sets of rows that are much closer to each other than to any other.

A row's *partners* are the other rows of its subject.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gradselect._dataset.dataset import Columns
from gradselect._dataset.labels import holds_digit
from gradselect._dataset.preview import Preview
from gradselect._dataset.replicates import are_replicates
from gradselect._utils.hashing import hashed

# Fewer levels than this are sites or kinds, and too few to be the units of a test.
_MIN_SUBJECTS = 10
# Fewer levels than this are kinds too, if they are plain words.
_MIN_SUBJECTS_WITH_NAMES = 20
# Sets of rows that repeat the target are its classes, unless there are this many for each class.
SUBJECTS_PER_CLASS = 5
# This share of the rows must have another row of their subject, or allowing for subjects would make little difference.
MIN_SHARE_WITH_PARTNER = 0.6
# The target's intraclass correlation must be this high, or the subjects can't mislead.
MIN_TARGET_CORRELATION = 0.2
# This is added to variances, so that none is divided by zero.
_TINY_VARIANCE = 1e-12

# The words of a name, whether it is written as patient_id or as PatientID. Digits belong to capitals, as in NO2.
_WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+")
_WORDS_OF_ONLY_IDENTIFIERS = frozenset({"id", "identifier", "serial", "patient", "subject", "participant"})
_WORDS_OF_IDENTIFIERS = _WORDS_OF_ONLY_IDENTIFIERS | frozenset(
    {"idx", "index", "key", "no", "nr", "num", "number", "order", "record", "row", "unnamed"}
)


def _intraclass_correlation(within: float, target: np.ndarray) -> float:
    """Return 1 - within / total, from the variance of a centred target ``within`` subjects. A constant one gives 0."""
    return float(1 - (within + _TINY_VARIANCE) / (np.square(target).mean() + _TINY_VARIANCE))


# Serial numbers

# Measured whole numbers that lie close together also tie, about once for every two steps of 1. Serial numbers never
# do. With this many steps of 1 and no tie, the chance that they were measured is about one in 250,000.
_MIN_UNIT_STEPS = 25
# A few numbers may have been given twice by mistake: one for this many steps of 1.
_UNIT_STEPS_PER_TIE = 50
# A table with more such columns than this holds ranks.
_MAX_SERIAL_NUMBERS = 3
# Ranks start at 1, so the least of some rows' ranks is below this.
_GREATEST_FIRST_RANK = 99
# Whole numbers that all lie in this range are years.
_YEARS = (1800, 2200)
# A column is read further only if its first rows, this many, hold different whole numbers.
_FIRST_ROWS = 16


def find_serial_numbers(preview: Preview) -> list[int]:
    """Return the columns that number the rows.

    Their values are whole and lie close together, yet never repeat. A rank does that too, so the column must also rise
    or fall from row to row, come first, start far above 1, or be named like an identifier. With such a name, its
    values may also lie far apart.
    """
    column_info = preview.data.columns
    if sparse.issparse(preview.data.values) or len(preview) <= _MIN_UNIT_STEPS:
        return []
    numeric = np.flatnonzero(~column_info.categorical)
    first_values = np.sort(preview.take(np.arange(_FIRST_ROWS)).read(numeric), axis=0)
    are_whole = (first_values == np.round(first_values)).all(axis=0)
    are_distinct = (first_values[1:] > first_values[:-1]).all(axis=0)
    suspects = numeric[are_whole & are_distinct]
    if not len(suspects):
        return []

    values = preview.read(suspects)
    are_counters = _look_like_counters(values)
    if are_counters.sum() > min(_MAX_SERIAL_NUMBERS, len(column_info.categorical) / 2):
        return []
    found = []
    for column, column_values, is_counter in zip(suspects.tolist(), values.T, are_counters, strict=True):
        if is_counter:
            is_serial_number = _is_placed_as_identifier(column_info, column, column_values)
        else:
            is_serial_number = _is_spaced_identifier(column_info, column, column_values)
        if is_serial_number:
            found.append(column)
    return found


def _look_like_counters(values: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of ``values`` whose sorted numbers often step by 1, hardly tie, and aren't years."""
    with np.errstate(over="ignore"):  # A step that overflows is neither 0 nor 1, which is all that counts.
        steps = np.diff(np.sort(values, axis=0), axis=0)
    n_unit_steps = (steps == 1).sum(axis=0)
    never_repeats = (steps == 0).sum(axis=0) * _UNIT_STEPS_PER_TIE <= n_unit_steps
    are_years = (values.min(axis=0) >= _YEARS[0]) & (values.max(axis=0) <= _YEARS[1])
    return (n_unit_steps >= _MIN_UNIT_STEPS) & never_repeats & ~are_years


def _is_placed_as_identifier(column_info: Columns, column: int, values: np.ndarray) -> bool:
    """Tell a serial number from a rank: it comes first, starts high, is sorted, or has the name of an identifier."""
    if column == 0 or values.min() > _GREATEST_FIRST_RANK:
        return True
    return _is_monotone(values) or _is_named_as_identifier(column_info, column)


def _is_spaced_identifier(column_info: Columns, column: int, values: np.ndarray) -> bool:
    """Tell by its name whether a column of distinct whole numbers is an identifier, however far apart they lie.

    A word such as "index" or "number" may also name a quantity, so then the values must rise or fall too.
    """
    if not _is_named_as_identifier(column_info, column):
        return False
    if (values != np.round(values)).any() or len(np.unique(values)) < len(values):
        return False
    return _is_monotone(values) or last_word_of_name(column_info, column) in _WORDS_OF_ONLY_IDENTIFIERS


def _is_monotone(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _is_named_as_identifier(column_info: Columns, column: int) -> bool:
    """Tell by the name's last word: PatientID and row_no name something, while patient_age measures it."""
    return last_word_of_name(column_info, column) in _WORDS_OF_IDENTIFIERS


def last_word_of_name(column_info: Columns, column: int) -> str:
    """Return the last word of a column's name in lower case, or "" if it has none."""
    words = [] if column_info.names is None else _WORD.findall(str(column_info.names[column]))
    return words[-1].lower() if words else ""


# Keys

# Subjects are numbered if this share of the steps between their numbers are 1.
_CONSECUTIVE_SHARE = 0.4
# Half of the columns must have this intraclass correlation. A category goes with a few, and a subject with most.
_MIN_COLUMN_CORRELATION = 0.3
# If the key is the index, has a name such as patient_id, or fixes the target, this share of the columns is enough.
_SHARE_IF_EVIDENT = 0.2
# A column is constant within subjects, as a joined one is, from this intraclass correlation on.
_CONSTANT = 0.95
# Shops with a long history have constant columns too. Such columns count only for subjects with at most so many rows,
# or if the target is constant as well.
_FEW_ROWS = 20
# Subjects have about equally many rows, while makes and places have very unequal ones. The mean size of a row's subject
# may be this many times the mean size of a subject.
_MAX_UNEVENNESS = 3.0
# The target is balanced within levels if its intraclass correlation lies this many standard errors below 0.
_MIN_BALANCE_Z_SCORE = 3.5
# Measured numbers often repeat by chance. So under a plain name, this share of a key's rows must have a partner.
_MIN_SHARE_OF_CODE = 0.9
# A number's order means nothing if rows with adjacent values differ by this share of what any two rows do.
_UNRELATED_SHARE = 0.85
# The target may then have at most this correlation between such rows, which allows for chance among few subjects.
_MAX_ADJACENT_CORRELATION = 0.35
# An intraclass correlation needs this many pairs of rows.
_MIN_PAIRS = 15
# The median of the columns' correlations needs this many columns.
_MIN_COLUMNS = 4
# Besides categories and columns named like an identifier, this many at either end of the table are tried as keys.
_COLUMNS_AT_EACH_END = 20
# The names of a table that is wider than this aren't searched.
_MAX_NAMES = 1000
# Of the numbers, this many with the most levels are tried. The rows are compared for as many of all keys.
_FINALISTS = 3
# A finalist's sample must have this share of the pairs that the rows with a partner would be expected to give.
_MIN_SHARE_OF_PAIRS = 0.4


@dataclass(frozen=True)
class Key:
    """A column or a level of the index that tells the subjects apart."""

    column: int | None  # None for the index
    index_level: int | None  # None for a column
    is_identifier: bool  # whether it only names the subjects, and doesn't measure them


def find_subject_key(all_rows: Preview, sample: Preview, index: list[np.ndarray], exempt: set[int]) -> Key | None:
    """Return the strongest key of subjects, or None. An identifier beats any key that measures them.

    Sort the rows by a column, and look at each row and the next. If the column is a key, two rows with the same value
    are much more alike than two rows whose values are merely adjacent. If it measures something, they are equally
    alike. One less the ratio of their squared differences is the intraclass correlation.

    ``index`` has, for each level of the frame's index, a code for each row. The ``exempt`` columns aren't tried.
    """
    column_info = sample.data.columns
    columns = _tried_columns(sample, exempt)
    # The candidates are those columns, followed by the levels of the index.
    sampled = np.vstack([sample.read(columns).T, *(level[sample.positions] for level in index)])
    is_identifier = np.ones(len(sampled), dtype=bool)
    is_identifier[: len(columns)] = [is_plain_identifier(column_info, column) for column in columns]

    strengths = {}
    for candidate in _finalists(sampled, is_identifier, sample.target, len(sample) / len(all_rows)):
        if candidate < len(columns):
            column = int(columns[candidate])
            values = all_rows.read_column(column)
            key = Key(column, index_level=None, is_identifier=_only_names_subjects(column_info, column, values))
        else:
            index_level = candidate - len(columns)
            values = index[index_level][all_rows.positions]
            key = Key(None, index_level, is_identifier=True)
        strength = _strength(sample, key, sampled[candidate], _level_sizes(values))
        if strength > 0:
            strengths[key] = strength
    return max(strengths, key=lambda key: (key.is_identifier, strengths[key]), default=None)


def _tried_columns(sample: Preview, exempt: set[int]) -> np.ndarray:
    """Return the columns that may be keys: categories, those at either end, and those named like an identifier."""
    column_info = sample.data.columns
    if sparse.issparse(sample.data.values):
        return np.zeros(0, dtype=np.intp)
    tried = column_info.categorical.copy()
    read = np.delete(np.arange(len(tried)), list(column_info.ignored))
    tried[read[:_COLUMNS_AT_EACH_END]] = True
    tried[read[-_COLUMNS_AT_EACH_END:]] = True
    if len(tried) <= _MAX_NAMES:
        tried |= [_is_named_as_identifier(column_info, column) for column in range(len(tried))]
    tried[[*exempt, *column_info.zones]] = False
    return np.flatnonzero(tried)


def _finalists(values: np.ndarray, is_identifier: np.ndarray, target: np.ndarray, sampled_share: float) -> list[int]:
    """Return the few candidates in ``values`` (candidates, rows) within whose levels the target is most alike.

    A target that is balanced within them counts too, as in a paired design.
    """
    is_possible, n_levels = _have_many_small_levels(values, sampled_share)
    identifiers = np.flatnonzero(is_possible & is_identifier)
    numbers = np.flatnonzero(is_possible & ~is_identifier)
    finest_numbers = numbers[np.argsort(-n_levels[numbers], kind="stable")[:_FINALISTS]]

    correlations = {}
    for candidate in [*identifiers, *finest_numbers]:
        order, is_same = _neighbours(values[candidate])
        correlation = _target_correlation(target[order], is_same)
        if correlation >= MIN_TARGET_CORRELATION or _is_balanced(correlation, is_same):
            correlations[int(candidate)] = abs(correlation)
    return sorted(correlations, key=lambda candidate: -correlations[candidate])[:_FINALISTS]


def _have_many_small_levels(values: np.ndarray, sampled_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the candidates with many levels that repeat, none of them large, and their numbers of levels."""
    ordered = np.sort(values, axis=1)
    n_rows = values.shape[1]
    n_pairs = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)
    n_levels = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    # A level is large if it has more than twice the rows that each of the fewest subjects would have.
    max_size = 2 * n_rows // _MIN_SUBJECTS
    # Once sorted, such a level shows as two equal values that lie so many rows apart.
    has_large_level = (ordered[:, max_size:] == ordered[:, :-max_size]).any(axis=1)
    min_pairs = max(_MIN_PAIRS, _MIN_SHARE_OF_PAIRS * MIN_SHARE_WITH_PARTNER * sampled_share * n_rows)
    return (n_pairs >= min_pairs) & (n_levels >= _MIN_SUBJECTS) & ~has_large_level, n_levels


def _neighbours(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have a key, in its order, and for each but the last whether the next one shares its value.

    Rows of one value come in a random order, since their order in the table may be that of time or of the target.
    """
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(key)))
    order = shuffled[np.argsort(key[shuffled])]
    return order, key[order[1:]] == key[order[:-1]]


def _target_correlation(target: np.ndarray, is_same: np.ndarray) -> float:
    """Return the intraclass correlation of a target (rows, outputs), in the order that ``_neighbours`` gave.

    Rows of one level are compared with any two rows, not with adjacent ones, since subjects are often numbered class by
    class.
    """
    within = np.square(np.diff(target, axis=0)[is_same]).mean() / 2
    return _intraclass_correlation(within, target)


def _is_balanced(target_correlation: float, is_same: np.ndarray) -> bool:
    """Tell whether the rows of a level clearly differ more in the target than strangers do."""
    standard_error = 1 / np.sqrt(is_same.sum())
    return bool(target_correlation < -max(MIN_TARGET_CORRELATION, _MIN_BALANCE_Z_SCORE * standard_error))


def _level_sizes(key: np.ndarray) -> np.ndarray:
    return np.unique(key[~np.isnan(key)], return_counts=True)[1]


def _strength(sample: Preview, key: Key, values: np.ndarray, sizes: np.ndarray) -> float:
    """Return the columns' typical intraclass correlation, times the share of the rows that have a partner.

    It is 0 if the key's levels, which have ``sizes`` rows, aren't subjects.
    """
    share_with_partner = sizes[sizes > 1].sum() / sizes.sum()
    typical_size = (sizes @ sizes) / sizes.sum()  # of a random row's subject
    if share_with_partner < MIN_SHARE_WITH_PARTNER or typical_size > _MAX_UNEVENNESS * sizes.mean():
        return 0.0

    if len(sizes) < _MIN_SUBJECTS_WITH_NAMES and _has_words_as_levels(sample.data.columns, key):
        return 0.0
    order, is_same = _neighbours(values)
    has_many_per_class = len(sizes) > sample.target.shape[1] * SUBJECTS_PER_CLASS
    target_correlation = _target_correlation(sample.target[order], is_same)
    is_target_constant = target_correlation >= _CONSTANT
    repeats_target = has_many_per_class and is_target_constant
    if key.is_identifier and repeats_target:  # whatever the columns do, there is only one outcome for each level
        return float(share_with_partner)
    # Molecules of one weight are alike without being one subject.
    if not repeats_target and _may_be_measured(sample.data.columns, key):
        has_partners = share_with_partner >= _MIN_SHARE_OF_CODE
        if not has_partners or not _is_arbitrary_code(sample, values, order, is_same):
            return 0.0

    correlations, by_chance = _column_correlations(sample, key, order, is_same)
    if typical_size > _FEW_ROWS and not is_target_constant:
        correlations = correlations[correlations < _CONSTANT]
    if len(correlations) < _MIN_COLUMNS:
        return 0.0
    is_named = key.column is None or _is_named_as_identifier(sample.data.columns, key.column)
    share_of_columns = _SHARE_IF_EVIDENT if is_named or repeats_target else 0.5
    correlation = float(np.quantile(correlations, 1 - share_of_columns))
    if correlation < max(_MIN_COLUMN_CORRELATION, by_chance):
        return 0.0
    is_paired = target_correlation < 0
    if not is_paired and are_replicates(sample, np.unique(values, return_inverse=True, equal_nan=False)[1]):
        return 0.0
    return correlation * float(share_with_partner)


def _has_words_as_levels(column_info: Columns, key: Key) -> bool:
    """Tell whether a key is a category such as species, in whose name and levels nothing speaks of an identifier."""
    if key.column is None or _is_named_as_identifier(column_info, key.column):
        return False
    texts = column_info.level_texts.get(key.column, {}).values()
    return bool(texts) and not any(map(holds_digit, texts))


def _may_be_measured(column_info: Columns, key: Key) -> bool:
    """Tell whether a key could be a measurement. A name such as heat_index or NO doesn't rule that out."""
    if key.column is None or column_info.categorical[key.column]:
        return False
    word = last_word_of_name(column_info, key.column)
    return not key.is_identifier or word in _WORDS_OF_IDENTIFIERS - _WORDS_OF_ONLY_IDENTIFIERS


def _is_arbitrary_code(sample: Preview, values: np.ndarray, order: np.ndarray, is_same: np.ndarray) -> bool:
    """Tell whether a key holds whole numbers whose order means nothing, as that of patients' numbers does."""
    if (values[order] != np.round(values[order])).any():
        return False
    if _target_correlation(sample.target[order], ~is_same) > _MAX_ADJACENT_CORRELATION:
        return False
    adjacent = _squared_differences(sample, order)[~is_same].mean()
    any_two = _squared_differences(sample, np.random.default_rng(0).permutation(len(sample))).mean()
    return bool(adjacent > _UNRELATED_SHARE * any_two)


def _column_correlations(sample: Preview, key: Key, order: np.ndarray, is_same: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the other columns' intraclass correlations, and how high chance may take one among so few pairs."""
    differences = _squared_differences(sample, order)
    within = differences[is_same].mean(axis=0)
    others = differences[~is_same]
    if key.column is None or is_plain_identifier(sample.data.columns, key.column):
        # An identifier's order means nothing, so random pairs of rows serve as well as adjacent ones, and are more.
        others = _squared_differences(sample, np.random.default_rng(0).permutation(len(sample)))
    between = others.mean(axis=0)
    varies = (between > 0) & (sample.columns != key.column)
    by_chance = 2 / np.sqrt(min(is_same.sum(), len(others)))  # two standard errors
    return 1 - within[varies] / between[varies], by_chance


def _squared_differences(sample: Preview, order: np.ndarray) -> np.ndarray:
    """Return (pairs, columns) for each row of the order and the next. Two categories differ by 1 or by 0."""
    differences = np.square(np.diff(sample.standardised[order], axis=0))
    levels = sample.values[:, sample.categorical][order]
    differences[:, sample.categorical] = levels[1:] != levels[:-1]
    return differences


def is_plain_identifier(column_info: Columns, column: int) -> bool:
    """Tell whether a column's dtype or name shows it to be an identifier, without a look at its values."""
    return bool(column_info.categorical[column]) or _is_named_as_identifier(column_info, column)


def _only_names_subjects(column_info: Columns, column: int, values: np.ndarray) -> bool:
    """Tell whether a column that differs between subjects only names them, and doesn't measure them as age does."""
    if column_info.categorical[column]:
        return True
    distinct = np.unique(values[~np.isnan(values)])
    if (distinct != np.round(distinct)).any():
        return False
    if _is_named_as_identifier(column_info, column):
        return True
    are_consecutive = np.mean(np.diff(distinct) == 1) >= _CONSECUTIVE_SHARE
    return bool(are_consecutive and _is_monotone(values))


# Lookalikes

# Every row is compared with every other, so the table must not be taller than this. A key has no such limit.
_MAX_LOOKALIKE_ROWS = 20_000
# In fewer columns than this, rows bunch by chance.
_MIN_LOOKALIKE_COLUMNS = 6
# So many probe rows are compared with the others first, which settles it for nearly every table.
_PROBES = 48
# A subject has at most this many other rows, its partners.
_MAX_PARTNERS = 30
# If partners always have the same target, as noisy copies do, only this share of the rows need have one.
_MIN_SHARE_OF_COPIES = 0.25
# The nearest stranger must be this many times as far as the farthest partner, in squared distance.
_MIN_JUMP = 1.4
# Rows are partners within this share of the usual squared distance to the nearest stranger.
_RADIUS = 0.65
# A sample must show this share of the jumps that the fewest copies would be expected to give.
_MIN_SHARE_OF_JUMPS = 0.6
# The radius is too wide if more than this share of the probes have too many rows within it.
_MAX_CROWDED_SHARE = 0.1
# It is also too wide if the probes with a row within it are more than this many times those with a jump.
_MAX_PARTNERED_PER_JUMP = 3
# So few probes may fall short by chance, so their share with a partner counts this many times.
_PROBE_ALLOWANCE = 1.3
# Partners have the same target, as noisy copies do, above this intraclass correlation.
_SAME_TARGET_CORRELATION = 0.99
# A smaller distance than this is float32's rounding, and a ratio of two would be noise.
_MIN_DISTANCE = 1e-5
# Each value gets this many random signs, which only an equal value shares for certain.
_SIGNS_PER_VALUE = 3
# The distances that are held at once.
_BLOCK_DISTANCES = 1 << 22


def find_lookalikes(all_rows: Preview, sample: Preview) -> np.ndarray | None:
    """Return a subject's number for each row, or ``None`` if the rows don't fall into small tight sets.

    Imputed copies of a table and the rows of a join repeat most of their values exactly. Repeated measurements, and
    rows that were copied with a little noise, are merely near each other. So we search twice, with two distances.

    Either search turns the rows into points on a sphere. A few *probe* rows then look for a jump in their sorted
    distances: the rows before it are their partners, and those after it are strangers. If enough probes have partners
    with a like target, all rows within the *radius* of that jump are linked, and each linked set is a subject.
    """
    if len(sample) < _PROBES or len(sample.columns) < _MIN_LOOKALIKE_COLUMNS or len(all_rows) > _MAX_LOOKALIKE_ROWS:
        return None
    sampled_share = len(sample) / len(all_rows)
    for as_points in (_by_equal_values, _by_nearness):
        points = as_points(sample)
        radius = _radius(points, sample.target, sampled_share)
        if radius is None:
            continue
        distinct = all_rows.distinct()
        if len(sample) < len(all_rows):  # what the sample suggests must hold for all rows
            points = as_points(distinct)
            radius = _radius(points, distinct.target, 1.0)
        if radius is None:
            continue
        subjects = _linked_sets(points, distinct.target, radius)
        if subjects is not None and not are_replicates(distinct, subjects):
            return all_rows.give_to_copies(distinct, subjects)
    return None


def _by_equal_values(preview: Preview) -> torch.Tensor:
    """Return points whose squared distance grows with the number of columns in which two rows differ."""
    return _on_sphere(_random_signs(preview.hashes))


def _by_nearness(preview: Preview) -> torch.Tensor:
    """Return points whose distance is that of the standardised numbers. Categories are equal or not."""
    signs = _random_signs(hashed(preview.values[:, preview.categorical]))
    of_categories = signs * np.float32(_SIGNS_PER_VALUE**-0.5)  # so that a category weighs as much as a number
    return _on_sphere(np.hstack([preview.standardised[:, ~preview.categorical], of_categories]))


def _random_signs(hashes: np.ndarray) -> np.ndarray:
    """Turn the hashes (rows, columns) of values into a few signs each, as (rows, columns * signs).

    Equal values share all their signs, and unequal ones half of them on average.
    """
    top_bits = (hashes >> np.uint64(64 - _SIGNS_PER_VALUE)).astype(np.uint8)
    binary_digits = (np.arange(2**_SIGNS_PER_VALUE)[:, None] >> np.arange(_SIGNS_PER_VALUE)) & 1
    signs = (2 * binary_digits - 1).astype(np.float32).take(top_bits, axis=0)
    return signs.reshape(len(hashes), hashes.shape[1] * _SIGNS_PER_VALUE)


def _on_sphere(values: np.ndarray) -> torch.Tensor:
    """Centre the points and give them unit length, or those near the centre would be close to all others."""
    points = torch.from_numpy(values)
    return torch.nn.functional.normalize(points - points.mean(dim=0), dim=1)


def _distances(points: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    """Return half the squared distances (rows, all rows), with infinity from a row to itself."""
    distances = (points[rows] @ points.T).neg_().add_(1)  # |a - b|² / 2 = 1 - a·b on the unit sphere
    distances[np.arange(len(rows)), rows] = torch.inf
    return distances


def _radius(points: torch.Tensor, target: np.ndarray, sampled_share: float) -> float | None:
    """Return the distance within which rows are partners, or None if the probes show no subjects.

    The points may be a sample. A row's partner is then among them with a chance of at least ``sampled_share``.
    """
    probes = np.random.default_rng(0).choice(len(points), _PROBES, replace=False)
    max_partners = min(_MAX_PARTNERS, len(points) // _MIN_SUBJECTS)
    nearest = _distances(points, probes).topk(_end_of_growth(max_partners) + 1, largest=False)
    distances = nearest.values.numpy().clip(min=_MIN_DISTANCE)
    n_partners = _count_partners(distances, max_partners)
    jumping = np.flatnonzero(n_partners)
    if len(jumping) < max(_MIN_SHARE_OF_JUMPS * _MIN_SHARE_OF_COPIES * sampled_share * _PROBES, 2):
        return None

    radius = _RADIUS * float(np.median(distances[jumping, n_partners[jumping]]))
    probe_of_pair, rank_of_pair = np.nonzero(distances < radius)
    n_within = np.bincount(probe_of_pair, minlength=_PROBES)
    if not n_within.any() or np.mean(n_within > _MAX_PARTNERS) > _MAX_CROWDED_SHARE:
        return None
    if np.count_nonzero(n_within) > _MAX_PARTNERED_PER_JUMP * len(jumping):
        return None
    share_with_partner = np.mean(n_within > 0) / sampled_share
    pairs = np.stack([probes[probe_of_pair], nearest.indices.numpy()[probe_of_pair, rank_of_pair]])
    return radius if _are_subjects(target, pairs, _PROBE_ALLOWANCE * share_with_partner) else None


def _count_partners(distances: np.ndarray, max_partners: int) -> np.ndarray:
    """Return how many rows lie before a jump in each probe's ascending ``distances`` (probes, nearest rows), or 0.

    In few dimensions, distances jump by chance, but then they also go on growing. So a jump's ratio must exceed the
    square of their growth over the rows after it. Of several jumps the last counts, since some of a subject's rows may
    be more alike than others.
    """
    counts = np.arange(1, max_partners + 1)
    ratios = distances[:, counts] / distances[:, counts - 1]
    growth = distances[:, _end_of_growth(counts)] / distances[:, counts]
    is_jump = (ratios > _MIN_JUMP) & (ratios > growth**2)
    return np.where(is_jump, counts, 0).max(axis=1)


def _end_of_growth(n_partners: Any) -> Any:
    """Return the rank up to which the distances' growth is measured, after a jump behind so many partners."""
    return 3 * n_partners + 5  # past two more subjects of that size, and a few rows even if subjects are pairs


def _linked_sets(points: torch.Tensor, target: np.ndarray, radius: float) -> np.ndarray | None:
    """Link the rows within the radius, and return the sets that this gives if they are subjects."""
    n_rows = len(points)
    found = []
    for block in np.array_split(np.arange(n_rows), 1 + n_rows**2 // _BLOCK_DISTANCES):
        rows_in_block, partners = np.nonzero(_distances(points, block).numpy() < radius)
        found.append(np.stack([block[rows_in_block], partners]))
    pairs = np.hstack(found)
    graph = sparse.csr_matrix((np.ones(pairs.shape[1]), tuple(pairs)), shape=(n_rows, n_rows))
    n_subjects, subjects = connected_components(graph, directed=False)

    sizes = np.bincount(subjects)
    if sizes.max() > n_rows / _MIN_SUBJECTS or n_subjects < SUBJECTS_PER_CLASS * target.shape[1]:
        return None
    return subjects if _are_subjects(target, pairs, sizes[sizes > 1].sum() / n_rows) else None


def _are_subjects(target: np.ndarray, pairs: np.ndarray, share_with_partner: float) -> bool:
    """Tell whether enough rows have partners, and whether the target's intraclass correlation in the pairs is high."""
    within = np.square(target[pairs[0]] - target[pairs[1]]).mean() / 2
    correlation = _intraclass_correlation(within, target)
    if correlation > _SAME_TARGET_CORRELATION:
        return share_with_partner >= _MIN_SHARE_OF_COPIES
    return share_with_partner >= MIN_SHARE_WITH_PARTNER and correlation >= MIN_TARGET_CORRELATION
