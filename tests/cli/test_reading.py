import codecs
import datetime
import gzip
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from gradselect._cli.main import _parser
from gradselect._dataset.text_cells import interpret
from gradselect._io import delimited
from gradselect._io import excel as workbook
from gradselect._io.formats import examine
from gradselect._io.grid_input import input_from
from gradselect._io.options import ReadOptions


def csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def with_cell(table, column, value):
    changed = table.astype({column: object})
    changed.loc[15, column] = value
    return csv(changed)


FORMS = {
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "excel's sep line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "tabs, gzipped": lambda t: gzip.compress(csv(t, sep="\t").encode()),
    "bom and crlf": lambda t: csv(t, lineterminator="\r\n").encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "windows-1252": lambda t: csv(t).encode("cp1252"),
    "title rows": lambda t: "price,,,,,\nSales, 2021 to 2023\n\n" + csv(t),
    "empty rows": lambda t: csv(t).replace("\n", "\n,,,,,\n\n", 9),
    "a footnote": lambda t: csv(t) + "\nSource: the land registry\n",
    "repeated header": lambda t: csv(t[:50]) + "\ufeff" + csv(t[50:]),
    "index column": lambda t: csv(t, index=True),
    "trailing commas": lambda t: csv(t).replace("\n", ",,\n"),
    "target's case and spaces": lambda t: csv(t.rename(columns={"price": " PRICE "})),
    "currency and thousands": lambda t: csv(t.assign(price=t.price.map("${:,.2f}".format))),
    "day-first dates": lambda t: csv(t, date_format="%d.%m.%Y"),
    "month-first dates": lambda t: csv(t, date_format="%m/%d/%y"),
    "month names": lambda t: csv(t, date_format="%B %d, %Y"),
    **{f"missing as {word}": lambda t, word=word: csv(t, na_rep=word) for word in ("NA", "#N/A", "null", "?", "-")},
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def opened(path, *arguments):
    """Open a file as the command does. The target is `price`, unless the arguments name another."""
    options = ReadOptions.of(_parser().parse_args(["select", str(path), "--target", "price", *arguments]))
    return input_from(examine(options), options)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_file_s_result(table, tmp_path, result, form):
    clean = result(write(tmp_path / "clean.csv", csv(table)))
    found = result(write(tmp_path / "saved.csv", FORMS[form](table)))
    assert sorted(clean["selected"]) == ["sold", "town", "área"]
    assert all(found[key] == clean[key] for key in ("ranking", "scores", "rows"))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_workbooks_and_parquet_give_the_text_file_s_result(table, tmp_path, result, suffix):
    table.loc[[3, 9], "price"] = np.nan
    path = tmp_path / f"t.{suffix}"
    table.to_excel(path, startrow=2, startcol=1, index=False) if suffix == "xlsx" else table.to_parquet(path)
    clean, found = result(write(tmp_path / "clean.csv", csv(table))), result(path)
    assert (found["ranking"], found["rows"], found["rows_without_target"]) == (clean["ranking"], 118, 2)


STRAYS = {"depth": "broken", "rooms": "1_0", "price": "inf", "sold": "soon"}


@pytest.mark.parametrize("column", STRAYS)
def test_a_stray_word_is_a_gap_with_a_note(table, tmp_path, result, column):
    with_gap = result(write(tmp_path / "clean.csv", with_cell(table, column, None)))
    found = result(write(tmp_path / "t.csv", with_cell(table, column, STRAYS[column])))
    assert found["ranking"] == with_gap["ranking"]
    assert found["rows"] == with_gap["rows"]
    assert any(repr(column) in note for note in set(found["notes"]) - set(with_gap["notes"]))


REFUSED = {
    "two ways. Pass --decimal": lambda t: "a;price\n1.234;1\n2;2\n3;3\n",
    "two ways. Pass --dates": lambda t: "a,price\n01/02/2024,1\n03/04/2024,2\n",
    "Line 122 has 3 cells, but the header in line 1 has 6": lambda t: csv(t) + "1,a,2",
    "Line 122 has 7 cells": lambda t: csv(t) + "1,a,2,3,4,5,6",
    "Line 122 looks like a row of totals": lambda t: csv(t) + "Total,,,1,,99\n",
    "Lines 122 to 123 look like rows of totals": lambda t: (
        csv(t.iloc[:, [1, 0, 2, 3, 4, 5]]) + "Total,9,9,9,,99\nAverage:,1,1,1,,9\n"
    ),
    "Lines 122 to 124 look like rows": lambda t: csv(t) + "Mean,,,1,,9\nMin,,,1,,9\nMax,,,1,,9\n",
    "No line has two .* within the first 100 lines": lambda t: "A title\n" * 120 + csv(t),
    "no such column.* within the first 100 lines": lambda t: "A title, long\n" * 120 + csv(t),
    "Line 122 can't be read": lambda t: csv(t) + '1,"a,2,3,4,5\n1,a,2,3,4,5\n',
    "2 columns are named 'rooms'": lambda t: csv(t.rename(columns={"depth": "rooms"})),
    "Did you mean 'prices'": lambda t: csv(t.rename(columns={"price": "prices"})),
    "could mean 'Price', 'PRICE'": lambda t: csv(t.rename(columns={"price": "PRICE", "depth": "Price"})),
    "no rows of data": lambda t: csv(t[:0]),
    "No row has a value in the target": lambda t: csv(t.assign(price=np.nan)),
    "is empty": lambda t: "",
    "No line has two columns": lambda t: "a price\n1 2\n",
    "incomplete gzip": lambda t: gzip.compress(csv(t).encode())[:-40],
    "isn't CSV": lambda t: bytes(range(256)),
    "old .xls": lambda t: b"\xd0\xcf\x11\xe0" + bytes(99),
    "damaged, or is a zip": lambda t: b"PK\x03\x04" + bytes(99),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unclear_file_is_refused_with_its_cause(table, tmp_path, run, message):
    code, out, err = run(write(tmp_path / "t.csv", REFUSED[message](table)), "--target", "price")
    assert (code, out) == (1, "")
    assert re.search(message, err), err


@pytest.mark.slow
def test_flags_settle_what_is_unclear(table, tmp_path, result, run):
    clean = result(write(tmp_path / "clean.csv", with_cell(table, "depth", None)))
    assert result(write(tmp_path / "t.csv", with_cell(table, "depth", "broken")), "--na", "Broken") == clean
    assert "'depth'" in run(tmp_path / "t.csv", "--target", "price", "--text", "depth")[2]
    assert "depth" not in result(tmp_path / "t.csv", "--ignore", "depth")["ranking"]
    russian = write(
        tmp_path / "r.csv", csv(table.set_axis([*"абвгд", "price"], axis=1).drop(columns="б")).encode("cp1251")
    )
    assert result(russian, "--encoding", "cp1251")["ranking"][0] == "а"


def test_levels_that_look_alike_are_pointed_out(table, tmp_path, run):
    err = run(write(tmp_path / "t.csv", with_cell(table, "town", "köln")), "--target", "price", "-k", 1)[2]
    assert "look alike but count as different: 'Köln', 'köln'" in err


@pytest.mark.parametrize(
    ("cell", "readings"),
    [
        ("1,234", (1234, 1.234)),
        ("0,234", (None, 0.234)),
        ("1.234,5 €", (None, 1234.5)),
        ("1 234", (1234, 1234)),
        ("($1,200.50)", (-1200.5, None)),
        ("−12.5%", (-0.125, None)),
        ("1,5E+03", (None, 1500)),
        ("02/01/1970", (86400, 31 * 86400)),
        ("1970-01-02T01:30:00+01:00", (88200, 88200)),
        ("2 Jan 1970 1:00 PM", (133200, 133200)),
        ("31/02/2024", (None, None)),
        ("309_1", (None, None)),
        ("1.2.3", (None, None)),
        ("126:00:30", (453630, 453630)),
        ("-1 days +23:00:00", (-3600, -3600)),
    ],
)
def test_a_cell_has_the_readings_that_people_would_give_it(cell, readings):
    np.testing.assert_array_equal(interpret(pa.array([cell]), []).values[:, 0], np.array(readings, dtype=float))


def test_a_workbook_s_uncomputed_formula_and_rival_sheets_are_refused(tmp_path, run):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("other")):
        for row in (["a", "price"], [1, 2.5], [2, 3.5]):
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert "Choose with --sheet" in run(tmp_path / "t.xlsx", "--target", "price")[2]
    book["other"]["A3"] = "=1+1"
    book.save(tmp_path / "t.xlsx")
    assert "A3 has a formula but no result" in run(tmp_path / "t.xlsx", "--target", "price", "--sheet", "other")[2]


def test_files_past_the_limits_are_refused(tmp_path, run, monkeypatch):
    def error(path):
        return run(path, "--target", "price")[2]

    assert "line of more than 64 MiB" in error(write(tmp_path / "a.gz", gzip.compress(b"0," * (34 << 20), 1)))
    assert "the limit is 20,000,000" in error(write(tmp_path / "a.svm", "1 1:1\n0 2000000000:1\n"))
    monkeypatch.setattr(delimited, "_UNCHECKED_BYTES", 1 << 20)
    assert "600 times its size" in error(write(tmp_path / "b.gz", gzip.compress(b"\n" * (4 << 20))))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "c.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet", bytes(2000))
    assert "which is the limit" in error(tmp_path / "c.xlsx")


def test_a_label_that_rows_above_share_is_no_total(table, tmp_path, result):
    frame = table.assign(town=["Köln", "total"] * 60).iloc[:, [1, 0, 2, 3, 4, 5]]
    assert result(write(tmp_path / "t.csv", csv(frame)))["rows"] == 120


@pytest.mark.parametrize(
    ("cells", "flags", "kind"),
    [
        (["1.2.10", "1.3.11", "2.1.10"], [], "categories"),
        (["1.2.10", "1.3.11", "2.0.1"], [], "categories"),
        (["3.11.10", "3.12.11", "3.13.12"], [], "categories"),
        (["1.2.10", "1.3.11", "2.1.10"], ["--dates", "dmy"], "dates"),
        (["1.2.10", "24.3.11", "2.1.10"], [], "dates"),
    ],
)
def test_versions_are_text_unless_something_shows_them_to_be_dates(table, tmp_path, run, cells, flags, kind):
    path = write(tmp_path / "t.csv", csv(table[["área", "price"]].assign(v=cells * 40)))
    assert f"Read as {kind}: 'v'." in run(path, "--target", "price", "-k", 1, *flags)[2]


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_workbook_s_long_durations_and_newer_errors_are_understood(rng, tmp_path, result, suffix):
    book, spans = openpyxl.Workbook(), [datetime.timedelta(minutes=50 * row) for row in range(100)]
    book.active.append(["wait", "size", "price"])
    for row, span in enumerate(spans):
        book.active.append([span, "#SPILL!" if row == 7 else rng.normal(), row + 30 * rng.normal()])
    book.save(tmp_path / "t.xlsx")
    result(tmp_path / "t.xlsx", "-k", 2, "--output", output := tmp_path / f"out.{suffix}")
    found = pd.read_parquet(output) if suffix == "parquet" else pd.read_excel(output, na_values="#SPILL!")
    assert found.wait.tolist() == spans
    assert np.flatnonzero(found["size"].isna()).tolist() == [7]


def test_the_flag_outranks_a_byte_order_mark(table, tmp_path, result):
    path = write(tmp_path / "t.csv", codecs.BOM_UTF8 + csv(table).encode("cp1252"))
    assert "área" in result(path, "--encoding", "cp1252")["ranking"]


def test_many_columns_of_genotypes_get_a_few_notes(rng, tmp_path, run):
    frame = pd.DataFrame(rng.choice(["AA", "Aa", "aa"], (60, 25))).add_prefix("s").assign(price=rng.normal(size=60))
    err = run(write(tmp_path / "t.csv", csv(frame)), "--target", "price", "-k", 1)[2]
    assert (err.count("look alike"), "So do levels in 15 more columns" in err) == (10, True)


@pytest.mark.parametrize("layout", ["above", "subtotals", "both"])
def test_labelled_sums_are_skipped_wherever_they_stand(table, tmp_path, result, layout):
    def sums_of(rows, label):
        return pd.DataFrame([{"town": label, **rows[["área", "depth", "rooms", "price"]].sum().round(4)}])

    frame = table.iloc[:, [1, 0, 2, 3, 4, 5]].sort_values("town")
    with_subtotals = [part for town, rows in frame.groupby("town") for part in (rows, sums_of(rows, f"{town} Total"))]
    parts = {
        "above": [sums_of(frame, "Total"), frame],
        "subtotals": with_subtotals,
        "both": [*with_subtotals, sums_of(frame, "Grand Total")],
    }
    clean = result(write(tmp_path / "clean.csv", csv(frame)))
    found = result(write(tmp_path / "t.csv", csv(pd.concat(parts[layout])[frame.columns])))
    assert all(found[key] == clean[key] for key in ("ranking", "scores", "rows"))


def test_a_second_header_in_another_order_is_refused(table, tmp_path, run):
    joined = csv(table[:60]) + csv(table[60:].iloc[:, [2, 1, 0, 3, 4, 5]])
    code, _, err = run(write(tmp_path / "t.csv", joined), "--target", "price")
    assert code == 1
    assert "Line 62 repeats the header with its columns in another order" in err
