"""The columns of a frame that aren't plain numbers: dates become seconds, text what it says, and categories codes."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from gradselect._input.values import as_number, is_missing, level_codes, offset_of, seconds, wall_clock, zone_of
from gradselect._text.arrays import Outcome, TextColumn, read_texts
from gradselect._text.cells import DATE, DURATION, NUMBER
from gradselect._text.levels import tidy_level
from gradselect._text.offsets import OWN_OFFSETS, with_offsets
from gradselect._text.readings import CATEGORY, UNREAD, Reading, Readings
from gradselect._text.words import reading_of_words

# So many of a column's first objects show whether it holds times with offsets.
_N_PROBES = 100


@dataclass(frozen=True)
class Column:
    """A column as numbers, how it was read, and notes on what its text settled."""

    values: np.ndarray
    reading: Reading
    notes: tuple[str, ...] = ()


def read_columns(columns: Sequence[Any], like: Readings | None, start: int) -> list[Column]:
    """Read narwhals' series, as ``like`` says that earlier chunks were read, or if it is None, by their dtypes alone.

    Text is read together, since a column that could take either convention follows the rest.
    """
    typed = [_by_dtype(series, by_wall_clock=like is None) for series in columns]
    texts = {place: column for place, column in enumerate(typed) if isinstance(column, TextColumn)}
    outcomes = {} if like is None else _read_texts(texts, like, start)
    return [
        _from_text(column, outcomes.get(place), like) if isinstance(column, TextColumn) else column
        for place, column in enumerate(typed)
    ]


def _read_texts(texts: dict[int, TextColumn], like: Readings, start: int) -> dict[int, Outcome]:
    tried = {place: text for place, text in texts.items() if _is_worth_trying(text, like.get(text.name))}
    if not tried:
        return {}
    outcomes = read_texts(list(tried.values()), [like.get(text.name) for text in tried.values()], start)
    return dict(zip(tried, outcomes, strict=True))


def _is_worth_trying(text: TextColumn, earlier: Reading | None) -> bool:
    if earlier is not None:
        return not earlier.is_category and len(text.places) > 0
    return text.may_hold_values()


def _from_text(text: TextColumn, outcome: Outcome | None, like: Readings | None) -> Column:
    if outcome is not None and outcome.reading is not None:
        return Column(outcome.values, outcome.reading, outcome.notes)
    if outcome is not None and outcome.is_unread:
        reading = Reading(UNREAD)
    elif outcome is not None and outcome.doubt:
        raise ValueError(f"Column {text.name!r} {outcome.doubt}")
    else:
        reading = reading_of_words(text.levels)
    # A level must get the code that it got in earlier chunks.
    if like is None or (text.name in like and not like[text.name].is_tidied):
        return _as_categories(text, reading)
    levels = [tidy_level(level) if isinstance(level, str) else level for level in text.levels]
    return _as_categories(replace(text, levels=levels), reading._replace(is_tidied=True))


def _as_categories(text: TextColumn, reading: Reading) -> Column:
    codes = np.append(level_codes(text.levels), np.float32(np.nan))
    return Column(codes[text.places], reading)


def _by_dtype(series: Any, by_wall_clock: bool) -> Column | TextColumn:
    """Convert a column whose dtype, or whose objects' types, say what it is. Return any other as text."""
    dtype = series.dtype
    if dtype.is_nested():
        raise ValueError(f"Column {series.name!r} holds {dtype}, not single values. Unpack or drop it.")
    if dtype == nw.Datetime or dtype == nw.Duration:
        column = _from_times(series, by_wall_clock)
        if column is not None:
            return column
    try:
        text = TextColumn(series.name, *_distinct(series))
    except TypeError as error:
        raise ValueError(f"Column {series.name!r} holds more than single values ({error}). Drop it.") from error
    if dtype in (nw.Categorical, nw.Enum):
        return _as_categories(text, Reading(CATEGORY))
    if dtype == nw.String:
        return text
    return _from_objects(text, by_wall_clock)


def _from_times(series: Any, by_wall_clock: bool) -> Column | None:
    """Convert a column of dates or durations, or return None if NumPy has no dtype for it."""
    is_zoned = bool(getattr(series.dtype, "time_zone", None))
    naive = series
    if is_zoned:
        instants = series if by_wall_clock else series.dt.convert_time_zone("UTC")
        naive = instants.dt.replace_time_zone(None)
    times = naive.to_numpy()
    if times.dtype.kind not in "mM":
        return None
    firsts = series.drop_nulls()[:1].to_list() if is_zoned else []
    zone = zone_of(firsts[0]) if firsts else ""
    return Column(seconds(times), Reading(DATE if series.dtype == nw.Datetime else DURATION, None, zone))


def _from_objects(text: TextColumn, by_wall_clock: bool) -> Column | TextColumn:
    """Convert a column of Python's numbers, dates or durations. If it holds anything else, it stays text."""
    levels = [None if is_missing(level) else level for level in text.levels]
    if by_wall_clock:
        levels = list(map(wall_clock, levels))
    numbers = [np.nan if level is None else as_number(level, text.name) for level in levels]
    if None in numbers:
        return replace(text, levels=levels)

    values = np.array([*numbers, np.nan], dtype=np.float64)
    present = [level for level in levels if level is not None]
    first = present[0] if present else None
    if isinstance(first, datetime.date | np.datetime64):
        reading = Reading(DATE, None, _common_zone(present))
        if reading.zone == OWN_OFFSETS:
            values = with_offsets(values, np.array([*map(offset_of, levels), np.nan]))
    elif isinstance(first, datetime.time | datetime.timedelta):
        reading = Reading(DURATION)
    else:
        reading = Reading(NUMBER)
    return Column(values[text.places], reading)


def _common_zone(moments: list[Any]) -> str:
    """Return the named time zone of all the moments, nothing if none has a zone, and otherwise OWN_OFFSETS."""
    one_for_each = {id(getattr(moment, "tzinfo", None)): moment for moment in moments}
    zones = set(map(zone_of, one_for_each.values()))
    if len(zones) > 1:
        return OWN_OFFSETS
    (zone,) = zones
    return OWN_OFFSETS if zone.startswith(("+", "-")) else zone


def _distinct(series: Any) -> tuple[list[Any], np.ndarray]:
    """Return a column's values, each once, and every row's position among them. A missing value's may be -1."""
    if series.dtype == nw.Object and any(getattr(item, "tzinfo", None) for item in series[:_N_PROBES].to_list()):
        return series.to_list(), np.arange(len(series))  # One instant in two zones would count as one value.
    if series.implementation.is_pandas():
        places, distinct = series.to_native().factorize()
        return distinct.tolist(), places
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        array = pa.chunked_array([series.to_arrow()]).combine_chunks().dictionary_encode()
        return array.dictionary.to_pylist(), array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    seen: dict[Any, int] = {}
    places = np.array([seen.setdefault(item, len(seen)) for item in series.to_list()], dtype=np.intp)
    return list(seen), places
