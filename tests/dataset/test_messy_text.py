"""Text with stray cells, bounds and unusual dates is read as what it says, in a frame and in a file alike."""

import datetime
import email.utils
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gradselect import GradientFeatureSelector, load
from gradselect._dataset.dataset import stack
from gradselect._dataset.labels import level_code
from gradselect._dataset.text_arrays import numbers_in
from gradselect._dataset.text_cells import DATE, interpret
from gradselect._dataset.validation import check_dataset
from gradselect._dataset.values import CATEGORY, Reading
from gradselect._preprocessing.column_transforms import calendar_of
from gradselect._selectors.summary import report_unread
from gradselect.exceptions import GradSelectWarning
from tests.cli.test_reading import opened
from tests.dataset.test_text import around, read
from tests.helpers import fit

N_ROWS = 400
EPOCH = pd.Timestamp("1970-01-01")


@pytest.fixture
def amounts(rng):
    return rng.uniform(20, 9000, N_ROWS).round(2)


@pytest.fixture
def times(rng):
    return pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(5 * 365 * 86_400, size=N_ROWS), "s")


@pytest.fixture(params=["frame", "file"])
def read_rows(request, tmp_path):
    """Return a function from one column's cells to their rows, by way of a frame or of the command's reader."""

    def from_file(cells):
        path = tmp_path / "t.csv"
        pd.DataFrame({"c": list(cells), "y": np.arange(len(cells)) % 7}).to_csv(path, index=False)
        source = opened(path, "--target", "y")
        rows = stack(list(source.chunks()))
        notes = tuple(note for note in source.notes if note.startswith("Read column"))
        return replace(rows, columns=replace(rows.columns, notes=notes))

    return from_file if request.param == "file" else lambda cells: read(list(cells))


def seconds_of(times):
    return np.asarray((times - EPOCH) / pd.Timedelta(seconds=1))


@pytest.mark.parametrize(
    ("form", "strays"),
    [
        ("{} bhp", ["bhp"]),
        ("{} bhp", ["broken", "12 kW"]),
        ("{}", ["unknown", "refused", "see notes", "tbd"] * 10),
        ("{}", ["12..5", "1O.3", "ca. 12", "12-15", "2024-03-01"]),
        ("{}", ["not measured"] * 300),
        ("${}", ["free", "€12.50"]),
    ],
)
@pytest.mark.parametrize("are_last", [False, True])
def test_stray_cells_among_numbers_are_gaps_with_a_note_that_quotes_none(read_rows, amounts, form, strays, are_last):
    cells = np.array([*strays, *map(form.format, amounts[len(strays) :])])
    expected = np.append(np.full(len(strays), np.nan), amounts[len(strays) :])
    order = slice(None, None, -1 if are_last else 1)
    rows = read_rows(cells[order])
    np.testing.assert_array_equal(rows.values[:, 0], expected[order])
    (note,) = rows.columns.notes
    assert "'c'" in note
    assert "gaps" in note
    assert not any(stray in note for stray in strays)


def test_whole_numbers_that_repeat_stay_numbers_beside_stray_words(read_rows, rng):
    ages = rng.integers(18, 90, 2000)
    rows = read_rows([*ages.astype(str), "unknown", "refused", "old", "n.k."])
    np.testing.assert_array_equal(rows.values[:, 0], [*ages, *[np.nan] * 4])


def test_levels_that_differ_only_in_the_spaces_around_them_are_one(read_rows):
    codes = read_rows(["yes", " yes", "\tyes", "no", "no\t", "\t?", "Köln", "Ko\u0308ln"] * 5).values[:8, 0]
    assert pd.factorize(codes)[0].tolist() == [0, 0, 0, 1, 1, -1, 2, 2]


def test_levels_keep_the_codes_of_stored_rows_that_were_not_tidied():
    rows = check_dataset(pd.DataFrame({"c": ["yes", " yes"]}), np.zeros(2), known_readings={"c": Reading(CATEGORY)})
    assert rows.values[:, 0].tolist() == [level_code("yes"), level_code(" yes")]


def test_a_late_word_is_judged_by_all_the_numbers_before_it(read_rows):
    numbers = [*range(100, 30_100), *[5] * 600_000]
    assert not read_rows([*map(str, numbers), "other"]).columns.categorical[0]


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: "other" if x < 500 else f"{x % 5 // 1:.0f}",
        lambda x: f"V{x // 10:.0f}" if x < 500 else f"{x / 10:.1f}",
        lambda x: f"{2000 + x // 400:.0f}-{1 + x // 400:02.0f}",
        lambda x: "<=50K" if x < 5000 else ">50K",
        lambda x: f"{1 + x // 300:.0f}{'ABCDEF'[int(x % 6)]}",
    ],
    ids=["few codes", "diagnoses", "seasons", "bands", "seats"],
)
def test_codes_of_which_some_look_like_values_stay_categories(read_rows, amounts, spell):
    assert read_rows(list(map(spell, amounts))).columns.categorical[0]


@pytest.mark.parametrize(
    ("spell", "meaning"),
    [
        (lambda x: f"{1000 + 10 * x:,.0f}", lambda x: np.round(1000 + 10 * x)),
        (lambda x: f"{x:,.0f}", np.round),
        (lambda x: f"{x / 8.8:,.0f}", lambda x: np.round(x / 8.8)),
        (lambda x: f"${x:.0f}" if x < 1000 else f"${x / 1000:.5f}K", lambda x: np.where(x < 1000, x.round(), x)),
        (lambda x: f"{x}k" if x < 1000 else f"{x / 1000:.5f}M", lambda x: 1000 * x),
        (lambda x: f"{x}k" if x < 1000 else f"{x / 1000:.5f}m", lambda x: 1000 * x),
        (lambda x: f"€{x}m", lambda x: 1e6 * x),
        (lambda x: f"{x}m", lambda x: x),
        (lambda x: f"{x}*" if x < 3000 else f"{x}", lambda x: x),
        (lambda x: f"{x % 3600 // 60:.0f}:{x % 60:05.2f}", lambda x: (x % 3600).round(2)),
        (lambda x: f"£{x}".encode("cp1252").decode("cp1250"), lambda x: x),
        (lambda x: f"{x} m²".encode("cp1252").decode("cp1250"), lambda x: x),
        (lambda x: f"${x}/mo", lambda x: x),
        (lambda x: f"{x}-" if x < 3000 else f"{x}", lambda x: np.where(x < 3000, -x, x)),
        (lambda x: "".join(chr(ord(letter) + 0xFEE0) for letter in str(x)), lambda x: x),
        (lambda x: f"{x} day" if x < 3000 else f"{x} days", lambda x: x),
        (lambda x: str(x).replace(".", ",") if x < 3000 else str(x), lambda x: x),
    ],
)
def test_numbers_are_read_however_people_write_them(read_rows, amounts, spell, meaning):
    rows = read_rows(list(map(spell, amounts)))
    np.testing.assert_allclose(rows.values[:, 0], meaning(amounts), rtol=1e-12)


@pytest.mark.parametrize("unit", ["", " mg/dL"])
def test_a_value_beyond_a_limit_ranks_beyond_all_that_were_measured(read_rows, amounts, unit):
    measured = np.clip(amounts, 2000, 7000)
    cells = np.select([amounts < 2000, amounts > 7000], ["< 2000", ">7000"], measured.astype(str))
    values = read_rows([cell + unit for cell in cells]).values[:, 0]
    np.testing.assert_array_equal(np.sign(values - measured), np.sign(amounts - measured))
    np.testing.assert_allclose(values, measured, rtol=1e-3)


def test_a_mark_is_refused_only_if_its_two_readings_give_two_orders(read_rows):
    with pytest.raises(ValueError, match=r"Column 'c' has '1,250'.* two ways\. (Convert it to numbers|Pass --decimal)"):
        read_rows(["1,250", *map(str, range(1, 40))])


DATE_SPELLINGS = {
    "weekday and month": (lambda time: f"{time:%A, %B} {time.day}, {time.year}", "D"),
    "RFC 2822": (lambda time: email.utils.format_datetime(time.tz_localize("UTC").tz_convert("Asia/Kolkata")), "s"),
    "GMT": (lambda time: f"{time:%Y-%m-%d %H:%M:%S} GMT", "s"),
    "a comma before milliseconds": (lambda time: f"{time:%Y-%m-%d %H:%M:%S},000", "s"),
    "Stata": (lambda time: f"{time:%d%b%Y}", "D"),
    "SAS": (lambda time: f"{time:%d%b%Y:%H:%M:%S}".upper(), "s"),
    "months": (lambda time: f"{time:%Y-%m}", "M"),
    "named months": (lambda time: f"{time:%B %Y}", "M"),
    "a narrow space": (lambda time: f"{time:%m/%d/%y, %I:%M}\u202f{time:%p}", "min"),
    "ctime": (lambda time: time.ctime(), "s"),
    "a web server's log": (lambda time: f"{time:%d/%b/%Y:%H:%M:%S} +0000", "s"),
}


@pytest.mark.parametrize("spelling", DATE_SPELLINGS)
def test_dates_are_read_however_people_write_them(read_rows, times, spelling):
    spell, unit = DATE_SPELLINGS[spelling]
    cells = list(map(spell, times))
    expected = seconds_of(times.to_period(unit).to_timestamp())
    rows = read_rows([*cells, "soon"])
    assert rows.columns.readings["c"].kind == DATE
    np.testing.assert_allclose(rows.values[:, 0], [*expected, np.nan], rtol=0, atol=1e-3)
    np.testing.assert_array_equal(numbers_in(np.array(cells, dtype=object), "timestamps"), expected)


def test_what_no_calendar_or_clock_has_is_no_date():
    cells = ["2024-03-01 25:61", "2024-03-01 10:20:75", "2024-03-01 10:20+25:00", "1 Marble 2024", "30 Feb 2024"]
    assert not interpret(pa.array([*cells, "2024-13", "OCT4", "1/2000"]), []).traits[DATE].any()


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2015-01-01", periods=60, freq="MS"),
        pd.date_range("2024-01-01", periods=200, freq="60min"),
        pd.DatetimeIndex([day for day in pd.date_range("2024-01-01", periods=200) if day.day <= 12]),
    ],
    ids=["monthly", "hourly", "sorted"],
)
def test_the_rows_show_whether_the_day_comes_first(read_rows, dates, form):
    np.testing.assert_array_equal(read_rows(dates.strftime(form)).values[:, 0], seconds_of(dates))


def test_dates_that_fit_both_orders_are_refused_with_the_way_to_settle_them(read_rows, rng):
    cells = [f"{day:02}/{month:02}/2020" for day, month in rng.integers(1, 13, (N_ROWS, 2))]
    with pytest.raises(ValueError, match=r"Column 'c' .* two ways\. (Convert it to dates|Pass --dates)"):
        read_rows(cells)


@pytest.mark.parametrize(("first", "last"), [(1935, 2005), (1950, 1990), (1928, 2020), (1940, 1965), (1995, 2035)])
def test_two_digit_years_stay_together(read_rows, rng, first, last):
    days = pd.date_range(f"{first}-01-01", f"{last}-12-31")
    births = days[rng.integers(len(days), size=2000)]
    np.testing.assert_array_equal(read_rows(births.strftime("%d-%b-%y")).values[:, 0], seconds_of(births))


def test_a_whole_century_of_two_digit_years_is_read_only_if_it_is_sorted(read_rows, rng):
    days = pd.date_range("1924-01-01", "2023-12-31", freq="20D")
    cells = np.array(days.strftime("%m/%d/%y"))
    np.testing.assert_array_equal(read_rows(cells).values[:, 0], seconds_of(days))
    with pytest.raises(ValueError, match="in which century"):
        read_rows(rng.permutation(cells))


def test_a_two_digit_year_that_comes_first_is_not_taken_for_the_day(read_rows, times):
    with pytest.raises(ValueError, match="seem to come first"):
        read_rows(times.strftime("%y-%m-%d"))


def with_random_offsets(times, rng):
    hours = rng.choice([-8, -3.5, 0, 1, 5.75, 14], len(times))
    zones = [datetime.timezone(datetime.timedelta(hours=hour)) for hour in hours]
    return [time.replace(tzinfo=zone) for time, zone in zip(times.to_pydatetime(), zones, strict=True)]


def assert_own_hours(rows, times):
    _, weekday, hour, _ = calendar_of(rows.values[:, 0], rows.columns.zones[0])
    np.testing.assert_array_equal(weekday, times.day_of_week)
    np.testing.assert_allclose(hour, times.hour + times.minute / 60 + times.second / 3600)


@pytest.mark.parametrize("spell", [datetime.datetime.isoformat, email.utils.format_datetime])
def test_each_time_keeps_its_instant_and_its_own_hour(read_rows, times, rng, spell):
    moments = with_random_offsets(times, rng)
    rows = read_rows(list(map(spell, moments)))
    np.testing.assert_allclose(rows.values[:, 0], [moment.timestamp() for moment in moments], rtol=0, atol=1e-3)
    assert_own_hours(rows, times)


def test_one_instant_has_two_hours_in_two_zones():
    noon = datetime.datetime(2024, 3, 4, 12, tzinfo=datetime.timezone.utc)
    moments = [noon.astimezone(datetime.timezone(datetime.timedelta(hours=hours))) for hours in (1, -5)]
    assert_own_hours(read(pd.Series(moments, dtype=object)), pd.DatetimeIndex(["2024-03-04 13:00", "2024-03-04 07:00"]))


def test_offsets_survive_chunks_and_a_saved_file(times, rng, tmp_path):
    cells = [*times[:100].strftime("%Y-%m-%dT%H:%M:%SZ"), *map(str, with_random_offsets(times[100:], rng))]
    frame = pd.DataFrame({"c": cells, "noise": rng.normal(size=N_ROWS)})
    y = np.asarray(times.hour) + rng.normal(size=N_ROWS)
    GradientFeatureSelector(1, random_state=0).partial_fit(frame[:100], y[:100]).save(tmp_path / "s", resumable=True)
    assert_own_hours(load(tmp_path / "s").partial_fit(frame[100:], y[100:])._reservoir.sample(), times)


def test_a_local_hour_is_found_among_many_offsets(times, rng):
    cells = [moment.isoformat() for moment in with_random_offsets(times, rng)]
    selector = fit(*around(cells, np.sin(np.asarray(times.hour) / 24 * 2 * np.pi), rng), 1)
    assert selector.losses_[1] > 0.5


def test_a_later_chunk_keeps_the_unit_and_the_century(amounts):
    births = pd.date_range("1935-01-13", "2005-01-01", periods=N_ROWS).floor("D")
    first = pd.DataFrame({"mass": [f"{x} kg" for x in amounts], "born": births.strftime("%d/%m/%y")})
    like = check_dataset(first, np.zeros(N_ROWS)).columns.readings
    later = check_dataset(pd.DataFrame({"mass": ["12 lb"], "born": ["02/01/36"]}), np.zeros(1), known_readings=like)
    np.testing.assert_array_equal(later.values, [[np.nan, seconds_of(pd.Timestamp("1936-01-02"))]])


def test_parquet_whose_last_row_groups_hold_only_a_stray_word_is_read(amounts, rng, tmp_path):
    frame, y = around([*map("{} bhp".format, amounts[:-60]), *["unknown"] * 60], amounts, rng)
    frame.assign(y=y).to_parquet(tmp_path / "t.parquet", row_group_size=30)
    selector = fit(tmp_path / "t.parquet", "y", 1)
    assert selector.get_feature_names_out().tolist() == ["x1"]
    assert any("'x1'" in note for note in selector.notes_)


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: f"{x // 60:.0f} h {x % 60:.0f} min",
        lambda x: f"{x // 3600:.0f}h{x // 60 % 60:.0f}m{x % 60:.0f}s",
        lambda x: f"{x // 60:.0f}/{x % 60:.0f}",
        lambda x: f"approx. {x}",
        lambda x: f"{x} ± 0.3",
        lambda x: f"E{x:.0f}" if x < 2000 else f"{x:.0f}",
        lambda x: f"{x} {'kg' if x < 4000 else 'lb'}",
    ],
)
def test_a_column_that_could_not_be_read_is_named_and_none_of_its_cells(read_rows, amounts, spell):
    rows = read_rows(list(map(spell, amounts)))
    with pytest.warns(GradSelectWarning, match="Couldn't read column 'c'") as caught:
        report_unread(rows)
    assert not re.search(r"\d", str(caught[0].message))


def test_the_fit_names_a_column_of_two_currencies(amounts, rng):
    frame, y = around([f"{'$' if x < 4000 else '€'}{x}" for x in amounts], amounts, rng)
    with pytest.warns(GradSelectWarning, match="Couldn't read column 'x1'"):
        fit(frame, y + frame["x0"], 1)


@pytest.mark.parametrize(
    "form",
    [
        "P{}",
        "SKU-{}",
        "S{}R1",
        "{}_1",
        "CA-2016-{}",
        "user{}@example.org",
        "{:032x}",
        "Patient {}",
        "called {} times about it",
    ],
)
def test_identifiers_and_sentences_get_only_a_note(read_rows, rng, form):
    (note,) = report_unread(read_rows([form.format(number) for number in rng.integers(2**40, size=N_ROWS)]))
    assert "column 'c' for identifiers or free text" in note


def test_a_stray_word_is_refused_among_timestamps_and_can_be_a_gap_in_a_target(amounts):
    cells = np.array([*amounts.astype(str), "pending"], dtype=object)
    with pytest.raises(ValueError, match="also 'pending' in row 400"):
        numbers_in(cells, "timestamps")
    np.testing.assert_array_equal(numbers_in(cells, "y", strays_are_gaps=True), [*amounts, np.nan])


@pytest.mark.parametrize("day", ["", "1970-01-01 "])
@pytest.mark.parametrize(
    ("clock", "hours"),
    [
        ("12:30 am", 0.5),
        ("12:30:00 AM", 0.5),
        ("12:00 a.m.", 0),
        ("1:30 am", 1.5),
        ("12:30 pm", 12.5),
        ("12:30:00 PM", 12.5),
        ("11:30 pm", 23.5),
        ("13:30 pm", 13.5),
    ],
)
def test_twelve_am_is_midnight_and_twelve_pm_is_noon(day, clock, hours):
    readings = interpret(pa.array([day + clock]), []).values
    np.testing.assert_array_equal(readings, 3600 * hours)


def read_in_a_frame(cells, **arguments):
    return check_dataset(pd.DataFrame({"a": cells}), np.arange(len(cells)) / 7, **arguments)


@pytest.mark.parametrize("form", ["{:,} sq. ft.", "Rs. {:,}", "{:,} lbs."])
def test_a_point_in_the_unit_is_no_decimal_mark(rng, form):
    numbers = rng.integers(300, 1700, N_ROWS)
    np.testing.assert_array_equal(read_in_a_frame([form.format(n) for n in numbers]).values[:, 0], numbers)


def test_minutes_beside_hours_are_minutes_in_later_chunks_too(rng):
    seconds = rng.integers(3000, 4200, N_ROWS)
    cells = np.array([str(datetime.timedelta(seconds=int(n))).removeprefix("0:") for n in seconds])
    first = read_in_a_frame(cells)
    np.testing.assert_array_equal(first.values[:, 0], seconds)
    later = read_in_a_frame(cells[seconds < 3600], known_readings=first.columns.readings)
    np.testing.assert_array_equal(later.values[:, 0], seconds[seconds < 3600])


def test_times_of_day_without_their_seconds_stay_hours():
    cells = ["9:30", "9:15:20", "14:45:10", "16:00"] + [f"11:{minute:02}" for minute in range(36)]
    assert read_in_a_frame(cells).values[:4, 0].tolist() == [34_200, 33_320, 53_110, 57_600]
