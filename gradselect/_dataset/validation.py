"""The arguments of a fit: as the user gave them, and checked.

``RawData`` holds them as they came. ``check_dataset`` checks them, once, and turns them into a ``Dataset``. The code
after it trusts its input. Its last check refuses a frame that still holds the target, as in ``fit(frame, frame["y"])``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.frames import as_frame, frame_index, read_frame, refuse_repeated
from gradselect._dataset.ignored import as_unchecked_matrix, find_ignored, zeroed_frame, zeroed_matrix
from gradselect._dataset.labels import codes_by_appearance, level_codes, tidy_level
from gradselect._dataset.per_row import (
    as_numpy,
    names_in,
    ordered_classes_of,
    read_target,
    read_times,
    read_values,
    read_weights,
    target_names,
    target_type,
)
from gradselect._dataset.source import tiles
from gradselect._dataset.text_cells import DATE
from gradselect._dataset.values import NO_READINGS, Reading, Readings, seconds

# With fewer rows than this, some column of a wide table could match the target by chance.
_MIN_ROWS = 30
# The same holds if fewer rows than this differ from the most frequent target.
_MIN_UNUSUAL_ROWS = 10
# Only the columns that match in this many first rows are compared in all rows.
_FIRST_ROWS = 32
# A mapping of values to labels shows only if each value has this many rows on average.
_ROWS_PER_VALUE = 3


@dataclass(frozen=True)
class RawData:
    """The arguments of a ``fit``: a table, its target, and what else comes with its rows.

    Our selectors turn it into a ``Dataset``. The user's own estimators and scorers get it as it is.
    """

    X: Any
    y: Any = None
    # Those of sample_weight, groups and timestamps that there are, and whatever else the user routes.
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, timestamps: Any = None
    ) -> "RawData":
        """Gather the arguments of a ``fit``. Those that are None stay out of the metadata."""
        metadata = {"sample_weight": sample_weight, "groups": groups, "timestamps": timestamps}
        return cls(X, y, {name: value for name, value in metadata.items() if value is not None})

    @property
    def sample_weight(self) -> Any:
        """The rows' weights, a column's name, or None."""
        return self.metadata.get("sample_weight")

    @property
    def groups(self) -> Any:
        """The rows' subjects, a column's name, or None. False says that the rows are independent."""
        return self.metadata.get("groups")

    @property
    def timestamps(self) -> Any:
        """The rows' times, a column's name, or None. False says that the rows have no order."""
        return self.metadata.get("timestamps")

    def take(self, positions: np.ndarray) -> "RawData":
        """Return these rows, if ``y`` is an array. Metadata that has a value for each row is cut down to them too."""
        metadata = {
            name: _safe_indexing(value, positions) if self._is_per_row(value) else value
            for name, value in self.metadata.items()
        }
        return RawData(_rows_of(self.X, positions), self.y[positions], metadata)

    def with_table(self, X: Any) -> "RawData":
        """Return the same rows with other columns."""
        return replace(self, X=X)

    def _is_per_row(self, value: Any) -> bool:
        return hasattr(value, "__len__") and not isinstance(value, str | Mapping) and len(value) == len(self.y)


def _rows_of(X: Any, positions: np.ndarray) -> Any:
    frame = None if hasattr(X, "iloc") else as_frame(X)
    if frame is None:
        return _safe_indexing(X, positions)
    return frame[positions].to_native()


def check_dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    start: int = 0,
    known_readings: Readings = NO_READINGS,
    interpret_text: bool = True,
    ignore: Any = None,
    column_names: Sequence[Any] | None = None,
) -> Dataset:
    """Check the arguments of a fit, and return them as a data set.

    Parameters
    ----------
    X : array, sparse matrix, tensor or frame of shape (rows, columns)
        The table, in memory.
    y, sample_weight, groups, timestamps : array-like, str or None
        Each has a value for every row, or names a column of a frame ``X``, which then isn't a candidate.
    start : int, default=0
        The number of the first row, if these rows are a chunk of a stream.
    known_readings : mapping, optional
        How the earlier chunks read each column, by its name.
    interpret_text : bool, default=True
        If False, all text is categories, and no cell has a say in how another is read. A private fit needs that.
    ignore : list of str or int, optional
        The columns that aren't read. They become zeros.
    column_names : sequence, optional
        The names of the columns, if ``X`` is a matrix. The other arguments can't name them, but ``ignore`` can.

    Returns
    -------
    Dataset
        The rows as numbers. An array of numbers isn't copied.
    """
    arguments = [y, sample_weight, groups, timestamps]
    frame = as_frame(X)
    if frame is None:
        values, columns = _open_array(X, arguments, ignore, column_names)
        may_hold_target = False
    else:
        named = [names_in(argument, frame.columns, len(frame)) for argument in arguments]
        values, columns = _open_frame(frame, named, ignore, known_readings, start, interpret_text)
        y, sample_weight, groups, timestamps = (
            _named_columns(frame, names) if names else argument
            for argument, names in zip(arguments, named, strict=True)
        )
        may_hold_target = not named[0]  # a target that was given by its name has been left out
    _refuse_infinity(values, columns, start)

    columns = replace(columns, target_type=target_type(y), target_names=target_names(y))
    if interpret_text:
        columns = replace(columns, ordered_classes=ordered_classes_of(y))
    else:  # Readings are found from the rows, so none may be passed on.
        columns = replace(columns, readings={}, level_texts={})

    n_rows = values.shape[0]
    data = Dataset(
        columns,
        values,
        read_target(y, n_rows, start),
        read_weights(sample_weight, n_rows, start),
        None if groups is None else read_values(groups, "groups", n_rows, start),
        np.arange(start, start + n_rows),
        None if timestamps is None else read_times(timestamps, n_rows, start),
    )
    if may_hold_target:
        _refuse_copy_of_target(data, y)
    return data


def _open_array(X: Any, arguments: list[Any], ignore: Any, column_names: Sequence[Any] | None) -> tuple[Any, Columns]:
    """Return the values and the columns of a matrix, for which none of the ``arguments`` may be a name."""
    for argument in arguments:
        if isinstance(argument, str):
            raise ValueError(f"{argument!r} names a column, but X isn't a frame or a file with named columns.")
    names = None if column_names is None else list(column_names)
    refuse_repeated(names or ())
    ignored: tuple[int, ...] = ()
    if ignore is not None:
        X = as_unchecked_matrix(X)
        if X.ndim == 2:  # any other shape is refused below
            ignored = find_ignored(Columns.named(names, X.shape[1]), ignore)
            X = zeroed_matrix(X, ignored)

    values = _as_matrix(X)
    n_columns = values.shape[1]
    readings: dict[Any, Reading] = {}
    if isinstance(X, np.ndarray) and X.dtype.kind == "M":
        readings = dict.fromkeys(names or range(n_columns), Reading(DATE))
    return values, replace(Columns.named(names, n_columns), readings=readings, ignored=ignored)


def _open_frame(
    frame: nw.DataFrame, named: list[list[str]], ignore: Any, known_readings: Readings, start: int, interpret_text: bool
) -> tuple[Any, Columns]:
    """Read the columns that the other arguments haven't ``named``."""
    consumed = tuple(dict.fromkeys(name for names in named for name in names))
    for name in consumed:
        if name not in frame.columns:
            raise ValueError(f"X has no column {name!r}. Its first are {frame.columns[:10]}.")
    left_out = {*consumed, *frame_index(frame)}
    if left_out:
        frame = frame.drop(*left_out)

    names = frame.columns
    ignored = find_ignored(Columns.named(names, len(names)), ignore, left_out)
    frame = zeroed_frame(frame, ignored)
    values, readings_by_column, notes, level_texts = read_frame(frame, known_readings, start, interpret_text)
    categorical = np.zeros(len(names), dtype=bool)
    categorical[[column for column, reading in readings_by_column.items() if reading.is_category]] = True
    readings = {names[column]: reading for column, reading in readings_by_column.items()}
    columns = Columns(names, categorical, consumed, readings=readings, notes=notes, level_texts=level_texts)
    return _as_matrix(values), replace(columns, ignored=ignored)


def _named_columns(frame: nw.DataFrame, names: list[str]) -> Any:
    """Return one column as a series, or several as a frame, in the frame's own library."""
    columns = frame[names] if len(names) > 1 else frame.get_column(names[0])
    return columns.to_native()


def _as_matrix(X: Any) -> Any:
    """Return an array, a memory map or a CSR matrix of numbers, without a copy if ``X`` is one."""
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for column, cell in enumerate(X[:1].flat):
            if isinstance(cell, str):
                raise ValueError(
                    f"Column {column} of an array holds text. Pass a data frame, whose columns have types."
                )
    if isinstance(X, np.ma.MaskedArray):
        filled = np.where(X.mask, np.zeros((), X.dtype), X.data)
        X = np.where(np.ma.getmaskarray(X), np.nan, _as_matrix(filled).astype(float))
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        X = seconds(X)
    values = check_array(as_numpy(X), accept_sparse=True, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    if not sparse.issparse(values):
        return X if isinstance(X, np.memmap) else values
    values = sparse.csr_matrix(values)
    if not values.has_canonical_format:
        values = values.copy()  # the user's matrix stays as it is
        values.sum_duplicates()
    return values


def _refuse_infinity(values: Any, columns: Columns, start: int) -> None:
    """Raise a ValueError that says where the values hold an infinite one, if they do."""
    cell = _first_infinity(values)
    if cell is not None:
        row, column = cell
        raise ValueError(
            f"Column {columns.label(column)} has an infinite value in row {start + row}. "
            "Replace it with NaN to treat it as missing."
        )


def _first_infinity(values: Any) -> tuple[int, int] | None:
    """Return the row and the column of an infinite value, if there is one."""
    if values.dtype.kind != "f":
        return None
    if sparse.issparse(values):
        positions = np.flatnonzero(np.isinf(values.data))
        if not len(positions):
            return None
        row = np.searchsorted(values.indptr, positions[0], side="right") - 1  # indptr says where each row begins
        return int(row), values.indices[positions[0]]
    for rows, columns in tiles(*values.shape):
        infinite = np.isinf(values[rows, columns])
        if infinite.any():
            row, column = np.argwhere(infinite)[0]
            return rows.start + row, columns.start + column
    return None


# A frame that still holds the target


def _refuse_copy_of_target(data: Dataset, y: Any) -> None:
    """Raise ValueError if a column equals the target, or if ``y`` was made from the column whose name it still has.

    That column would be the only one kept. It can't merely be ranked last, since the user's own model would still get
    it wherever all columns are scored. Only frames are checked: in an array, nothing says that a column is the target.
    """
    targets = [data.target] if data.target.ndim == 1 else list(data.target.T)
    for target, name in zip(targets, _names_of(y, len(targets)), strict=True):
        namesake = data.columns.positions.get(name)
        if (
            namesake is not None
            and namesake not in data.columns.ignored
            and _is_made_from(target, _values_of(data, namesake))
        ):
            raise _copy_error(data, namesake)
        for column in _matching_at_first(data, target):
            if not _are_equal(_values_of(data, column)[:, None], target).all():
                continue
            is_varying_namesake = column == namesake and len(set(target.tolist())) > 1
            if is_varying_namesake or _rules_out_chance(target):
                raise _copy_error(data, column)


def _names_of(y: Any, n_targets: int) -> list[Any]:
    """Return the name of each of the targets, or None for one that has no name."""
    frame = as_frame(y)
    if frame is not None and frame.shape[1] == n_targets:
        return frame.columns
    return [getattr(y, "name", None)] * n_targets


def _values_of(data: Dataset, column: int) -> np.ndarray:
    values = data.values[:, [column]]
    if sparse.issparse(values):
        values = values.toarray()
    return values[:, 0]


def _matching_at_first(data: Dataset, target: np.ndarray) -> list[int]:
    """Return the columns that equal the target in a few rows.

    A rare class matches many sparse columns in the first rows, so some rows with another target are compared too.
    """
    unlike_first = np.flatnonzero(target != target[:1])
    if not len(unlike_first):
        return []
    rows = np.union1d(np.arange(min(len(target), _FIRST_ROWS)), unlike_first[:_FIRST_ROWS])
    values = data.values[rows]
    values = values.toarray() if sparse.issparse(values) else values
    return np.setdiff1d(np.flatnonzero(_are_equal(values, target[rows])), data.columns.ignored).tolist()


def _are_equal(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return a mask of the columns (rows, columns) that hold the target, as numbers or as the codes of its levels."""
    labels = target.tolist()
    forms = [level_codes(labels)]
    if target.dtype.kind in "biuf":
        forms.append(target.astype(np.float64))
    else:
        forms.append(level_codes([tidy_level(label) if isinstance(label, str) else label for label in labels]))
    matches = [(values == form[:, None]) | (np.isnan(values) & np.isnan(form)[:, None]) for form in forms]
    return np.any([match.all(axis=0) for match in matches], axis=0)


def _rules_out_chance(target: np.ndarray) -> bool:
    """Tell whether the target has enough rows, and varies in enough of them, that no column matches it by chance."""
    counts = np.bincount(codes_by_appearance(target)[0], minlength=1)
    return len(target) >= _MIN_ROWS and len(target) - counts.max() >= _MIN_UNUSUAL_ROWS


def _is_made_from(target: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether the target is a function of a column's values, such as a logarithm, a binning or a renaming.

    The column's value in the next row, which a forecast has as its target, is not.
    """
    present = np.flatnonzero(~np.isnan(values))
    order = present[np.argsort(values[present], kind="stable")]
    target = target[order]
    values = values[order]
    if not _rules_out_chance(target):
        return False

    codes, labels = codes_by_appearance(target)
    target_changes = np.diff(codes) != 0
    value_repeats = values[1:] == values[:-1]
    if (target_changes & value_repeats).any():  # one value has two targets
        return False
    if _ROWS_PER_VALUE * np.count_nonzero(~value_repeats) <= len(order):  # values repeat, always with the same target
        return True

    # The values are mostly distinct, so only a monotone function shows.
    if (order == present).all():  # a running total rises with its own next value
        return False
    if target.dtype.kind not in "biuf":  # in a binning, each of a few labels covers one range of the values
        return bool(target_changes.sum() < len(labels) <= len(order) / _ROWS_PER_VALUE)
    steps = np.diff(target.astype(np.float64))
    return bool((steps >= 0).all() or (steps <= 0).all())


def _copy_error(data: Dataset, column: int) -> ValueError:
    label = data.columns.label(column)
    return ValueError(
        f"Column {label} of X is the target itself, or y was made from it, so no other column would be kept. "
        f"Drop it from X. If it is the target as it stands, you can pass y={label} instead, which leaves it out."
    )
