"""Reading a pandas, polars or pyarrow frame as one matrix of numbers.

A missing value becomes NaN, a date or a duration becomes seconds, and a category becomes a code. ``as_frame`` puts the
three libraries behind narwhals' one interface. ``read_frame`` converts the numeric columns in bulk, and the others one
at a time. Their dtype, or the type of their objects, settles most. What is left is text, which ``text_arrays`` tries to
read as numbers or dates, and which otherwise becomes categories.
"""

import datetime
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from gradselect._dataset.labels import frequent_levels, level_codes, reading_of_words, texts_by_code, tidy_level
from gradselect._dataset.text_arrays import TextColumn, TextResult, read_texts
from gradselect._dataset.text_cells import DATE, DURATION, NUMBER
from gradselect._dataset.text_dates import OWN_OFFSETS, with_offsets
from gradselect._dataset.values import (
    CATEGORY,
    UNREAD,
    Reading,
    Readings,
    as_number,
    is_missing,
    offset_of,
    seconds,
    zone_of,
)

# These integers are too long for any of NumPy's dtypes.
TOO_LONG = (nw.Int128, nw.UInt128)
# float32 holds every value of these dtypes exactly.
_FIT_FLOAT32 = (nw.Float32, nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16)
# So many of a column's first objects show whether it holds times with offsets.
_N_PROBES = 100


@dataclass(frozen=True)
class _Converted:
    """A column as numbers, how it was read, and notes on what its text settled."""

    values: np.ndarray
    reading: Reading
    notes: tuple[str, ...] = ()
    level_texts: dict[int, str] = field(default_factory=dict)  # of a category's frequent levels, by their codes


@dataclass(frozen=True)
class _ColumnBlock:
    """Some of a frame's columns as numbers."""

    columns: list[int]  # their positions in the frame
    values: np.ndarray  # (columns, rows)


def as_frame(X: Any) -> nw.DataFrame | None:
    """Wrap a pandas, polars or pyarrow table in narwhals' interface. Return None if ``X`` is anything else.

    Raise ValueError for a table in which two columns have the same name.
    """
    if X is None or isinstance(X, np.ndarray):
        return None
    if isinstance(X, pa.RecordBatch):
        X = pa.Table.from_batches([X])
    if isinstance(X, list | tuple) and X and isinstance(X[0], pa.RecordBatch):
        X = pa.Table.from_batches(X)

    is_pandas_frame = hasattr(X, "iloc") and hasattr(X, "columns")
    if is_pandas_frame and not X.columns.is_unique:
        refuse_repeated(X.columns)
    refuse_repeated(getattr(X, "column_names", ()))  # those of a pyarrow table

    frame = nw.from_native(X, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def read_frame(
    frame: nw.DataFrame, known_readings: Readings, start: int = 0, interpret_text: bool = True
) -> tuple[np.ndarray, dict[int, Reading], tuple[str, ...], dict[int, dict[int, str]]]:
    """Convert a frame to one matrix of numbers.

    Parameters
    ----------
    frame : narwhals DataFrame
        A whole table, or a chunk of a stream.
    known_readings : mapping
        How earlier chunks read each column, by its name. This chunk reads them in the same way.
    start : int, default=0
        The number of the first row, for messages.
    interpret_text : bool, default=True
        Whether text may be read as numbers or dates. If not, it becomes categories whatever it says.

    Returns
    -------
    values : ndarray of shape (rows, columns)
        The numbers. A pandas frame of sparse columns gives a sparse matrix.
    readings : dict
        How each column that isn't plain numbers was read, by its position.
    notes : tuple of str
        Sentences for the user, on what was decided about the text.
    level_texts : dict
        For each category, by its position, the text of its frequent levels by their codes.
    """
    matrix = _pandas_matrix(frame.to_native())
    if matrix is not None:
        return matrix, {}, (), {}
    blocks, other_columns = _read_numeric_columns(frame)
    if len(blocks) == 1 and not other_columns:
        return blocks[0].values.T, {}, (), {}

    readings = {}
    notes: list[str] = []
    level_texts = {}
    if other_columns:
        series = list(_take_columns(frame, other_columns).iter_columns())
        converted_columns = _convert_columns(series, known_readings, start, interpret_text)
        for column, converted in zip(other_columns, converted_columns, strict=True):
            blocks.append(_ColumnBlock([column], converted.values[None]))
            notes += converted.notes
            if converted.level_texts:
                level_texts[column] = converted.level_texts
            if converted.reading != Reading():
                readings[column] = converted.reading
    return _assemble(blocks, frame.shape), readings, tuple(notes), level_texts


def has_only_numbers(frame: nw.DataFrame, but: Iterable[Any] = ()) -> bool:
    """Tell whether all columns have a numeric or boolean dtype, apart from those named in ``but``."""
    left_out = {frame.columns.index(name) for name in but if name in frame.columns}
    one_of_each_dtype = {dtype: column for column, dtype in enumerate(_native_dtypes(frame)) if column not in left_out}
    return all(_is_numeric(_dtype_of(frame, column)) for column in one_of_each_dtype.values())


def index_columns(schema: pa.Schema) -> set[str]:
    """Return the names of the columns in which pyarrow keeps what was a pandas frame's index."""
    declared = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in declared or name.startswith("__index_level_")}


def frame_index(frame: nw.DataFrame) -> set[str]:
    """Return the names of a frame's columns that were a pandas index. Only a pyarrow table can have any."""
    if not frame.implementation.is_pyarrow():
        return set()
    return index_columns(frame.to_native().schema)


def refuse_repeated(names: Iterable[Any]) -> None:
    """Raise ValueError if two columns have the same name."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Give each column a name of its own.")


# Numeric columns


def _pandas_matrix(native: Any) -> Any:
    """Return the matrix of a pandas frame whose columns are all NumPy's numbers, or all sparse. Otherwise None."""
    if not hasattr(native, "iloc"):
        return None
    dtypes = set(native.dtypes)
    if not dtypes:
        return None
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return native.to_numpy(dtype=np.result_type(*dtypes))
    if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return native.sparse.to_coo()
    return None


def _read_numeric_columns(frame: nw.DataFrame) -> tuple[list[_ColumnBlock], list[int]]:
    """Return a block for each numeric dtype, and the positions of all other columns.

    Columns of one dtype are converted together, since a call for each of 100,000 columns is slow.
    """
    columns_by_dtype: dict[Any, list[int]] = defaultdict(list)
    for column, native_dtype in enumerate(_native_dtypes(frame)):
        is_categorical = getattr(native_dtype, "name", None) == "category"  # pandas is slow to hash such a dtype
        columns_by_dtype[None if is_categorical else native_dtype].append(column)

    blocks = []
    other_columns = []
    for columns in columns_by_dtype.values():
        dtype = _dtype_of(frame, columns[0])
        if _is_numeric(dtype):
            blocks.append(_ColumnBlock(columns, _as_floats(frame, columns, dtype).T))
        else:
            other_columns += columns
    return blocks, other_columns


def _as_floats(frame: nw.DataFrame, columns: list[int], dtype: Any) -> np.ndarray:
    """Return the values (rows, columns) of columns that share a numeric dtype, with NaN for the missing ones."""
    float_type = np.float32 if dtype in _FIT_FLOAT32 else np.float64
    if frame.implementation.is_pandas():
        return frame.to_native().iloc[:, columns].to_numpy(dtype=float_type, na_value=np.nan)

    part = frame if len(columns) == frame.shape[1] else _take_columns(frame, columns)
    if dtype == nw.Boolean:
        part = part.select(nw.all().cast(nw.Float32))
    elif dtype in TOO_LONG:
        part = part.select(nw.all().cast(nw.Float64))
    if frame.implementation.is_pyarrow():  # copy column by column, as they lie; narwhals would turn them into rows
        return np.stack([array.to_numpy() for array in part.to_native().columns], dtype=float_type).T
    return part.to_numpy().astype(float_type, copy=False)


def _assemble(blocks: list[_ColumnBlock], shape: tuple[int, int]) -> np.ndarray:
    """Copy the blocks into one matrix (rows, columns), which is float32 unless a block needs more."""
    dtype = np.result_type(np.float32, *{block.values.dtype for block in blocks})
    values = np.empty(shape, dtype, order="F")
    for block in blocks:
        values.T[block.columns] = block.values
    return values


def _native_dtypes(frame: nw.DataFrame) -> Iterable[Any]:
    """Return the columns' dtypes in the frame's own library, which spares translating each to narwhals'."""
    native = frame.to_native()
    return native.schema.types if frame.implementation.is_pyarrow() else native.dtypes


def _dtype_of(frame: nw.DataFrame, column: int) -> Any:
    """Return narwhals' dtype of one column."""
    return next(_take_columns(frame, [column]).iter_columns()).dtype


def _take_columns(frame: nw.DataFrame, columns: list[int]) -> nw.DataFrame:
    if frame.implementation.is_pandas():  # narwhals can't take all of pandas' column labels
        return nw.from_native(frame.to_native().iloc[:, columns], eager_only=True)
    return frame[:, columns]


def _is_numeric(dtype: Any) -> bool:
    return dtype == nw.Boolean or dtype.is_float() or dtype.is_integer()


# Dates, categories, objects and text


def _convert_columns(
    columns: Sequence[Any], known_readings: Readings, start: int, interpret_text: bool
) -> list[_Converted]:
    """Convert narwhals' series that aren't numeric. The other arguments are those of ``read_frame``.

    All text is read together, since a column that fits two conventions, as 03/04/2024 does, follows the others.
    """
    typed = [_by_dtype(series, find_zone=interpret_text) for series in columns]
    texts = {position: column for position, column in enumerate(typed) if isinstance(column, TextColumn)}
    results = _read_texts(texts, known_readings, start) if interpret_text else {}

    converted = []
    for position, column in enumerate(typed):
        if not isinstance(column, TextColumn):
            converted.append(column)
        elif interpret_text:
            converted.append(_from_text(column, results.get(position), known_readings))
        else:
            converted.append(_as_categories(column, Reading(CATEGORY)))
    return converted


def _read_texts(texts: dict[int, TextColumn], known_readings: Readings, start: int) -> dict[int, TextResult]:
    """Try to read text as numbers or dates. Return the results under the same keys, for the columns that were tried."""
    tried = {key: text for key, text in texts.items() if _is_worth_trying(text, known_readings.get(text.name))}
    if not tried:
        return {}
    earlier_readings = [known_readings.get(text.name) for text in tried.values()]
    results = read_texts(list(tried.values()), earlier_readings, start)
    return dict(zip(tried, results, strict=True))


def _is_worth_trying(text: TextColumn, earlier: Reading | None) -> bool:
    """Tell whether text may hold numbers or dates: by an earlier chunk if there was one, or else by a few cells."""
    if earlier is not None:
        return not earlier.is_category and len(text.level_of_row) > 0
    return text.may_hold_values()


def _from_text(text: TextColumn, result: TextResult | None, known_readings: Readings) -> _Converted:
    """Return the numbers or dates that were read from text, or else its categories. Refuse text that is ambiguous."""
    if result is not None and result.reading is not None:
        return _Converted(result.values, result.reading, result.notes)
    if result is not None and result.is_unread:
        reading = Reading(UNREAD)
    elif result is not None and result.doubt:
        raise ValueError(f"Column {text.name!r} {result.doubt}")
    else:
        reading = reading_of_words(text.levels)
    # A level must get the code that it got in earlier chunks.
    if text.name in known_readings and not known_readings[text.name].is_tidied:
        return _as_categories(text, reading)
    levels = [tidy_level(level) if isinstance(level, str) else level for level in text.levels]
    return _as_categories(replace(text, levels=levels), reading._replace(is_tidied=True))


def _as_categories(text: TextColumn, reading: Reading) -> _Converted:
    """Give each row the code of its level."""
    codes = np.append(level_codes(text.levels), np.float32(np.nan))  # the position -1 finds this NaN
    n_rows = np.bincount(text.level_of_row + 1, minlength=1)[1:]
    level_texts = texts_by_code(text.levels[level] for level in frequent_levels(n_rows).tolist())
    return _Converted(codes[text.level_of_row], reading, level_texts=level_texts)


def _by_dtype(series: Any, find_zone: bool) -> _Converted | TextColumn:
    """Convert a column whose dtype, or whose objects' types, say what it is. Return any other as text."""
    dtype = series.dtype
    if dtype.is_nested():
        raise ValueError(f"Column {series.name!r} holds {dtype}, not single values. Unpack it, or name it in ignore.")
    if dtype == nw.Datetime or dtype == nw.Duration:
        column = _from_times(series)
        if column is not None:
            return column
    try:
        text = TextColumn(series.name, *_distinct(series))
    except TypeError as error:
        raise ValueError(
            f"Column {series.name!r} holds more than single values ({error}). Name it in ignore."
        ) from error
    except OverflowError as error:
        raise ValueError(
            f"Column {series.name!r} holds a date outside the years 1 to 9999, such as infinity. "
            "Make it a missing value, or name the column in ignore."
        ) from error
    if dtype in (nw.Categorical, nw.Enum):
        return _as_categories(text, Reading(CATEGORY))
    if dtype == nw.String:
        return text
    return _from_objects(text, find_zone)


def _from_times(series: Any) -> _Converted | None:
    """Convert a column of dates or durations, or return None if NumPy has no dtype for it."""
    is_zoned = bool(getattr(series.dtype, "time_zone", None))
    naive = series
    if is_zoned:
        naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    times = naive.to_numpy()
    if times.dtype.kind not in "mM":
        return None

    zone = ""
    if is_zoned:
        present = series.drop_nulls()[:1].to_list()
        if present:
            zone = zone_of(present[0])
    kind = DATE if series.dtype == nw.Datetime else DURATION
    return _Converted(seconds(times), Reading(kind, zone=zone))


def _from_objects(text: TextColumn, find_zone: bool) -> _Converted | TextColumn:
    """Convert a column of Python's numbers, dates or durations. If it holds anything else, it stays text.

    With ``find_zone``, dates whose zones differ each keep their own offset.
    """
    levels = [None if is_missing(level) else level for level in text.levels]
    numbers = [np.nan if level is None else as_number(level, text.name) for level in levels]
    if None in numbers:
        return replace(text, levels=levels)

    values = np.array([*numbers, np.nan], dtype=np.float64)
    present = [level for level in levels if level is not None]
    first = present[0] if present else None
    if isinstance(first, datetime.date | np.datetime64):
        zone = _common_zone(present) if find_zone else ""
        reading = Reading(DATE, zone=zone)
        if reading.zone == OWN_OFFSETS:
            values = with_offsets(values, np.array([*map(offset_of, levels), np.nan]))
    elif isinstance(first, datetime.time | datetime.timedelta):
        reading = Reading(DURATION)
    else:
        reading = Reading(NUMBER)
    return _Converted(values[text.level_of_row], reading)


def _common_zone(moments: list[Any]) -> str:
    """Return the named time zone of all the moments, nothing if none has a zone, and otherwise OWN_OFFSETS."""
    one_for_each_zone = {id(getattr(moment, "tzinfo", None)): moment for moment in moments}
    zones = set(map(zone_of, one_for_each_zone.values()))
    if len(zones) > 1:
        return OWN_OFFSETS
    (zone,) = zones
    return OWN_OFFSETS if zone.startswith(("+", "-")) else zone


def _distinct(series: Any) -> tuple[list[Any], np.ndarray]:
    """Return a column's values, each once, and every row's position among them. A missing value's may be -1."""
    if series.dtype == nw.Object and any(getattr(item, "tzinfo", None) for item in series[:_N_PROBES].to_list()):
        return series.to_list(), np.arange(len(series))  # One instant in two zones would count as one value.
    if series.implementation.is_pandas():
        level_of_row, distinct = series.to_native().factorize()
        return distinct.tolist(), level_of_row
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        array = pa.chunked_array([series.to_arrow()]).combine_chunks().dictionary_encode()
        return array.dictionary.to_pylist(), array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    seen: dict[Any, int] = {}
    level_of_row = np.array([seen.setdefault(item, len(seen)) for item in series.to_list()], dtype=np.intp)
    return list(seen), level_of_row
