"""Finding subjects by a key: a column or index whose value the rows of one subject share.

Sort the rows by a column, and look at each row and the next. If the column names subjects, two rows with the same value
are much more alike than two rows whose values are merely adjacent. If it measures something, they are equally alike.
One less the ratio of their squared differences is the intraclass correlation.
"""

import re
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Columns
from gradselect._dataset.preview import Preview

# Columns that number the rows or the subjects, and so say nothing about new ones.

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
# Subjects are numbered if this share of the steps between their numbers are 1.
_CONSECUTIVE_SHARE = 0.4

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_WORDS_OF_IDENTIFIERS = frozenset(
    {"id", "idx", "index", "key", "no", "nr", "num", "number", "order", "record", "row", "serial", "unnamed"}
    | {"identifier", "patient", "subject", "participant"}
)


def find_serial_numbers(preview: Preview) -> list[int]:
    """Return the columns that number the rows.

    Their values are whole and lie close together, yet never repeat. A rank does that too, so the column must also rise
    or fall from row to row, come first, start far above 1, or be named like an identifier.
    """
    columns = preview.data.columns
    if sparse.issparse(preview.data.values) or len(preview) <= _MIN_UNIT_STEPS:
        return []
    numbers = np.flatnonzero(~columns.categorical)
    start = np.sort(preview.take(np.arange(_FIRST_ROWS)).read(numbers), axis=0)
    suspects = numbers[(start == np.round(start)).all(axis=0) & (start[1:] > start[:-1]).all(axis=0)]
    if not len(suspects):
        return []

    values = preview.read(suspects)
    steps = 2 * np.diff(np.sort(values, axis=0) / 2, axis=0).clip(max=2)  # halves can't overflow
    n_unit_steps = (steps == 1).sum(axis=0)
    never_repeats = (steps == 0).sum(axis=0) * _UNIT_STEPS_PER_TIE <= n_unit_steps
    are_years = (values.min(axis=0) >= _YEARS[0]) & (values.max(axis=0) <= _YEARS[1])
    places = np.flatnonzero((n_unit_steps >= _MIN_UNIT_STEPS) & never_repeats & ~are_years)
    if len(places) > min(_MAX_SERIAL_NUMBERS, len(columns.categorical) / 2):
        return []
    return [int(suspects[place]) for place in places if _is_placed_as_label(columns, suspects[place], values[:, place])]


def labels_subjects(columns: Columns, column: int, values: np.ndarray) -> bool:
    """Tell whether a column that differs between subjects only names them, and doesn't measure them as age does."""
    if columns.categorical[column]:
        return True
    distinct = np.unique(values[~np.isnan(values)])
    if (distinct != np.round(distinct)).any():
        return False
    if is_named_as_label(columns, column):
        return True
    are_consecutive = np.mean(np.diff(distinct) == 1) >= _CONSECUTIVE_SHARE
    return bool(are_consecutive and _is_monotone(values))


def _is_placed_as_label(columns: Columns, column: int, values: np.ndarray) -> bool:
    return (
        column == 0 or values.min() > _GREATEST_FIRST_RANK or _is_monotone(values) or is_named_as_label(columns, column)
    )


def _is_monotone(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def is_named_as_label(columns: Columns, column: int) -> bool:
    """Tell by the name's last word: PatientID and row_no name something, while patient_age measures it."""
    if columns.names is None:
        return False
    words = _WORD.findall(str(columns.names[column]))
    return bool(words) and words[-1].lower() in _WORDS_OF_IDENTIFIERS


# Fewer levels than this are sites or kinds, and too few to be the units of a test.
MIN_SUBJECTS = 10
# Sets of rows that repeat the target are its classes, unless there are this many for each class.
SUBJECTS_PER_CLASS = 5
# This share of the rows must have another row of their subject, or the subjects change little.
MIN_SHARE_WITH_PARTNER = 0.6
# The target's intraclass correlation must be this high, or the subjects can't mislead.
MIN_TARGET_CORRELATION = 0.2
# So must that of half of the columns. An ordinary category goes with a few columns, and a subject with most.
_MIN_COLUMN_CORRELATION = 0.3
# If the key is the index, or has a name such as patient_id, this share of the columns is enough.
_SHARE_IF_NAMED = 0.2
# A column is constant within subjects, as a joined one is, from this intraclass correlation on.
_CONSTANT = 0.95
# Shops with a long history have constant columns too. Such columns count only for subjects with at most so many rows,
# or if the target is constant as well.
_FEW_ROWS = 20
# Subjects have about equally many rows, while makes and places have very unequal ones. The mean size of a row's subject
# may be this many times the mean size of a subject.
_MAX_UNEVENNESS = 3.0
# A correlation needs this many pairs of rows, and their median this many columns.
_MIN_PAIRS = 15
_MIN_COLUMNS = 4
# Of a wider table, the categories, this many columns at either end, and those named like a label are tried as keys.
_COLUMNS_AT_EACH_END = 20
# The names of a table that is wider than this aren't searched.
_MAX_NAMES = 1000
# Of the numbers, this many with the most levels are tried. The rows are compared for as many of all keys.
_FINALISTS = 3


@dataclass(frozen=True)
class Key:
    """A column or a level of the index that tells the subjects apart."""

    column: int | None  # None for the index
    index_level: int | None
    is_label: bool  # whether it only names the subjects, and doesn't measure them


def find_subject_key(everything: Preview, sample: Preview, index: list[np.ndarray], exempt: set[int]) -> Key | None:
    """Return the best key, if there is any. ``index`` has a code for each row, and ``exempt`` columns aren't tried."""
    columns = _tried_columns(sample, exempt)
    sampled = np.vstack([sample.read(columns).T, *(level[sample.positions] for level in index)])
    strengths = {}
    column_info = sample.data.columns
    may_be_label = [_is_plainly_a_label(column_info, column) for column in columns]
    may_be_label += [True] * len(index)
    for place in _finalists(sampled, np.array(may_be_label, bool), sample.target, len(sample) / len(everything)):
        if place < len(columns):
            column = int(columns[place])
            values = everything.read(np.array([column]))[:, 0]
            key = Key(column, None, labels_subjects(column_info, column, values))
        else:
            values = index[place - len(columns)][everything.positions]
            key = Key(None, place - len(columns), True)
        strength = _strength(sample, key, sampled[place], _level_sizes(values))
        if strength > 0:
            strengths[key] = strength
    return max(strengths, key=lambda key: (key.is_label, strengths[key]), default=None)


def _tried_columns(sample: Preview, exempt: set[int]) -> np.ndarray:
    columns = sample.data.columns
    if sparse.issparse(sample.data.values):
        return np.zeros(0, dtype=np.intp)
    tried = columns.categorical.copy()
    tried[:_COLUMNS_AT_EACH_END] = True
    tried[-_COLUMNS_AT_EACH_END:] = True
    if len(tried) <= _MAX_NAMES:
        tried |= [is_named_as_label(columns, column) for column in range(len(tried))]
    tried[[*exempt, *columns.zones]] = False
    return np.flatnonzero(tried)


def _finalists(values: np.ndarray, may_be_label: np.ndarray, target: np.ndarray, sampled_share: float) -> list[int]:
    """From values (keys, rows): the keys with many levels, none of them large, by which the target is most alike."""
    ordered = np.sort(values, axis=1)
    n_rows = values.shape[1]
    n_pairs = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1)
    n_levels = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    largest = 2 * n_rows // MIN_SUBJECTS
    has_large_level = (ordered[:, largest:] == ordered[:, :-largest]).any(axis=1)
    least_pairs = max(_MIN_PAIRS, 0.4 * MIN_SHARE_WITH_PARTNER * sampled_share * n_rows)
    possible = (n_pairs >= least_pairs) & (n_levels >= MIN_SUBJECTS) & ~has_large_level

    others = np.flatnonzero(possible & ~may_be_label)
    finest = others[np.argsort(-n_levels[others], kind="stable")[:_FINALISTS]]
    correlations = {}
    for place in [*np.flatnonzero(possible & may_be_label), *finest]:
        order, is_same = _neighbours(values[place])
        correlations[int(place)] = _target_correlation(target[order], is_same)
    passed = [place for place, correlation in correlations.items() if correlation >= MIN_TARGET_CORRELATION]
    return sorted(passed, key=lambda place: -correlations[place])[:_FINALISTS]


def _neighbours(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have a key, in its order, and for each but the last whether the next one shares its value.

    Rows of one value come in a random order, since their order in the table may be that of time or of the target.
    """
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(key)))
    order = shuffled[np.argsort(key[shuffled])]
    return order, key[order[1:]] == key[order[:-1]]


def _target_correlation(target: np.ndarray, is_same: np.ndarray) -> float:
    """Against any two rows, not adjacent ones: subjects are often numbered class by class."""
    within = np.square(np.diff(target, axis=0)[is_same]).mean() / 2
    return float(1 - (within + 1e-12) / (np.square(target).mean() + 1e-12))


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

    order, is_same = _neighbours(values)
    has_many_per_class = len(sizes) > sample.target.shape[1] * SUBJECTS_PER_CLASS
    repeats_target = has_many_per_class and _target_correlation(sample.target[order], is_same) >= _CONSTANT
    if key.is_label and repeats_target:  # whatever the columns do, there is only one outcome for each level
        return float(share_with_partner)
    if not key.is_label and not repeats_target:  # molecules of one weight are alike without being one subject
        return 0.0

    correlations, by_chance = _column_correlations(sample, key, order, is_same)
    if typical_size > _FEW_ROWS and _target_correlation(sample.target[order], is_same) < _CONSTANT:
        correlations = correlations[correlations < _CONSTANT]
    if len(correlations) < _MIN_COLUMNS:
        return 0.0
    is_named = key.column is None or is_named_as_label(sample.data.columns, key.column)
    correlation = float(np.quantile(correlations, 1 - _SHARE_IF_NAMED if is_named else 0.5))
    if correlation < max(_MIN_COLUMN_CORRELATION, by_chance):
        return 0.0
    return correlation * float(share_with_partner)


def _column_correlations(sample: Preview, key: Key, order: np.ndarray, is_same: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the other columns' intraclass correlations, and how high chance may take one among so few pairs."""
    differences = _squared_differences(sample, order)
    within = differences[is_same].mean(axis=0)
    others = differences[~is_same]
    if key.column is None or _is_plainly_a_label(sample.data.columns, key.column):  # any two rows are as adjacent
        others = _squared_differences(sample, np.random.default_rng(0).permutation(len(sample)))
    between = others.mean(axis=0)
    varies = (between > 0) & (sample.columns != key.column)
    return 1 - within[varies] / between[varies], 2 / np.sqrt(min(is_same.sum(), len(others)))


def _squared_differences(sample: Preview, order: np.ndarray) -> np.ndarray:
    """Return (pairs, columns) for each row of the order and the next. Two categories differ by 1 or by 0."""
    differences = np.square(np.diff(sample.standardised[order], axis=0))
    levels = sample.values[:, sample.categorical][order]
    differences[:, sample.categorical] = levels[1:] != levels[:-1]
    return differences


def _is_plainly_a_label(columns: Columns, column: int) -> bool:
    return bool(columns.categorical[column]) or is_named_as_label(columns, column)
