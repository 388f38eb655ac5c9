"""Encodings, quotes, totals and workbooks; and outputs that lose nothing."""

import csv as csv_module
import datetime
import json
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

from tests.cli.test_blocks import _small_blocks, frame_of  # noqa: F401
from tests.cli.test_reading import csv, opened, write
from tests.helpers import drifting
from tests.regression.tables import seeds


@pytest.mark.parametrize(
    ("encoding", "name", "towns"),
    [
        ("cp1251", "Windows-1251", ["Москва", "Казань", "Тверь"]),
        ("cp1250", "Windows-1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1250", "Windows-1250", ["Plzeň", "České Budějovice", "Přerov"]),
        ("gbk", "GB18030", ["北京", "上海", "广州"]),
        ("cp1252", "Windows-1252", ["São Paulo", "Köln", "Évry"]),
        ("cp1253", "Windows-1253", ["Αθήνα", "Πάτρα", "Θεσσαλονίκη"]),
        ("cp1254", "Windows-1254", ["İstanbul", "Şanlıurfa", "Muğla"]),
    ],
)
def test_an_encoding_is_told_and_named(table, tmp_path, encoding, name, towns):
    source = opened(write(tmp_path / "t.csv", csv(table[["town", "price"]].assign(town=towns * 40)).encode(encoding)))
    assert frame_of(source).town.tolist() == towns * 40
    assert f"Read the text as {name}".lower() in source.notes[0].lower()


@pytest.mark.parametrize("mark", ["\t", ","])
@pytest.mark.parametrize("closing", ["town", "note"])
def test_rows_between_two_stray_quotes_do_not_vanish(table, tmp_path, run, mark, closing):
    table = table.assign(town="a", note="b")
    table.loc[10, "town"], table.loc[60, closing] = "@open", "12@"
    err = run(write(tmp_path / "t.csv", csv(table, sep=mark).replace("@", '"')), "--target", "price")[2]
    assert "Line 12 opens a quote" in err


def test_prose_of_several_lines_is_one_cell(tmp_path):
    frame = pd.DataFrame({"price": np.arange(30.5, 60), "note": "Dear Sir\nyes, please"})
    assert frame_of(opened(write(tmp_path / "t.csv", csv(frame)))).equals(frame)


def with_foot(table, label, figures, more=""):
    frame = table[["town", "área", "rooms", "price"]]
    return csv(frame) + ",".join([label, *map(str, figures(frame.iloc[:, 1:]))]) + "\n" + more


@pytest.mark.parametrize("label", ["Summe", "TOTAL SALES", ""])
@pytest.mark.parametrize("more", ["", "\nSource: the registry\n", "Prices in euros,,,\n"])
@pytest.mark.parametrize(
    "figures",
    [
        lambda frame: frame.sum().round(2),
        lambda frame: frame.sum().round(),
        lambda frame: ["", "", frame.price.sum()],
        lambda frame: frame.mean().round(2),
    ],
)
def test_a_last_row_of_sums_or_averages_is_told_by_its_arithmetic(table, tmp_path, label, more, figures):
    with pytest.raises(ValueError, match="Line 122 looks like a row of totals"):
        list(opened(write(tmp_path / "t.csv", with_foot(table, label, figures, more))).chunks())


@pytest.mark.parametrize("more", ["", "Max,9999,9,9999\n", "\nSource: the registry\n"])
def test_a_row_that_is_labelled_a_total_and_adds_up_is_skipped(table, tmp_path, more):
    source = opened(write(tmp_path / "t.csv", with_foot(table, "Total", lambda frame: frame.sum().round(2), more)))
    assert frame_of(source).price.tolist() == pytest.approx(table.price.tolist())
    assert any("rows of totals" in note for note in source.notes)


def test_rows_of_data_are_no_totals(tmp_path):
    for rng in seeds(25):
        n_rows = rng.integers(6, 60)
        kinds = [
            rng.poisson(0.3, n_rows),
            rng.integers(1, 6, n_rows),
            rng.pareto(0.7, n_rows).round(),
            np.arange(n_rows),
        ]
        frame = pd.DataFrame(
            {"a": kinds[rng.integers(4)], "b": kinds[rng.integers(4)], "price": kinds[rng.integers(4)]}
        )
        assert sum(map(len, opened(write(tmp_path / "t.csv", csv(frame))).chunks())) == n_rows


def test_a_point_among_hundreds_is_between_thousands_or_is_asked_for(tmp_path):
    assert frame_of(opened(write(tmp_path / "t.csv", "a,price\n0.5,325 €\n0.25,1.583 €\n"))).price.tolist() == [
        325,
        1583,
    ]
    with pytest.raises(ValueError, match="Pass --decimal"):
        opened(write(tmp_path / "t.csv", "a,price\n1,325\n2,1.583\n"))


def test_a_mark_that_gives_the_same_order_either_way_is_read_and_copied(tmp_path):
    source = opened(write(tmp_path / "t.csv", "a,price\n0.5,2.100 €\n1,1.583 €\n"))
    first, second = next(source.chunks()).target
    assert first / second == pytest.approx(2100 / 1583)
    assert frame_of(source).price.tolist() == ["2.100 €", "1.583 €"]


def test_a_code_with_a_leading_zero_is_seen_however_late_it_comes(table, tmp_path):
    codes = [str(75000 + row % 9) for row in range(119)] + ["06000"]
    assert frame_of(opened(write(tmp_path / "t.csv", csv(table.assign(rooms=codes))))).rooms.tolist() == codes


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path)
    return path


def test_decimal_commas_leave_a_workbook_s_stored_numbers_as_they_are(tmp_path):
    source = opened(workbook(tmp_path / "t.xlsx", [["a", "price"], ["1,234", 2.125], [0.5, 3.5]]), "--decimal", ",")
    assert frame_of(source).to_numpy().tolist() == [[1.234, 2.125], [0.5, 3.5]]


def test_a_strict_workbook_is_named(tmp_path, run):
    with (
        zipfile.ZipFile(workbook(tmp_path / "a.xlsx", [["a", "price"]])) as usual,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as strict,
    ):
        for name in usual.namelist():
            strict.writestr(
                name,
                usual.read(name).replace(
                    b"schemas.openxmlformats.org/officeDocument/2006", b"purl.oclc.org/ooxml/officeDocument"
                ),
            )
    assert "Strict Open XML" in run(tmp_path / "t.xlsx", "--target", "price")[2]


def test_timestamps_may_name_a_parquet_file_s_index(rng, tmp_path, run):
    X, y = drifting(rng)
    frame = pd.DataFrame(X, pd.date_range("2020-01-01", periods=600, name="day")).add_prefix("x").assign(y=y)
    frame.to_parquet(path := tmp_path / "t.parquet")
    found = json.loads(
        run(path, "--target", "y", "--timestamps", "day", "-k", 3, "--json", "--output", tmp_path / "o.csv")[1]
    )
    assert (sorted(found["selected"]), len(found["ranking"])) == (["x0", "x1", "x2"], 30)
    assert "day" in pd.read_csv(tmp_path / "o.csv")


def test_text_of_a_workbook_stays_text_in_csv_and_a_csv_s_cells_and_mark_stay_as_written(tmp_path, run):
    rows = [["=name", "price"], *([["=2+2", "-1+cmd", "@x", "-"][row % 4], -row - 0.5] for row in range(12))]
    err = run(
        workbook(tmp_path / "t.xlsx", rows), "--target", "price", "-k", 1, "--output", output := tmp_path / "o.csv"
    )[2]
    assert output.read_text().splitlines()[:5] == ["'=name,price", "'=2+2,-0.5", "'-1+cmd,-1.5", "'@x,-2.5", "-,-3.5"]
    assert "'=2+2'" in err
    text = "".join(f"{name},{price}\r\n" for name, price in rows).encode("utf-8-sig")
    run(write(tmp_path / "t.csv", text), "--target", "price", "-k", 1, "--output", output)
    assert output.read_bytes() == text


def hard_columns(rng, n_rows=30):
    def some(*values):
        return [values[place] for place in rng.permutation(np.arange(n_rows) % len(values))]

    def times(**fields):
        return [
            datetime.datetime(2024, 3, 13, **fields) + datetime.timedelta(minutes=int(step))
            for step in rng.integers(10**6, size=n_rows)
        ]

    return {
        "id": (10**18 + rng.permutation(n_rows)).tolist(),
        "huge": [Decimal(10**22 + int(one)) for one in rng.permutation(n_rows)],
        "zip": some("06000", "75001", "00501", None),
        "country": some("NA", "DE", "null", None),
        "words": some("a,b", 'say "x"', "two\r\nlines", "_x0041_", "=1+1", "東京", "1e5x"),
        "small": rng.integers(-5, 5, n_rows).tolist(),
        "float": some(*(rng.normal(size=9) * 10.0 ** rng.integers(-30, 30, 9)).tolist(), None),
        "money": [Decimal(int(one)) / 100 for one in rng.integers(10**18, size=n_rows)],
        "far": some(datetime.datetime(9999, 12, 31, 23, 59, 59), datetime.datetime(1850, 1, 13), None),
        "fine": times(microsecond=123457),
        "zoned": times(tzinfo=datetime.timezone(datetime.timedelta(hours=5, minutes=30))),
        "price": rng.normal(size=n_rows).round(4).tolist(),
    }


def read_back(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.suffix == ".xlsx":
        rows = [
            [unescape(cell) if isinstance(cell, str) else cell for cell in row]
            for row in openpyxl.load_workbook(path).active.values
        ]
    else:
        with path.open(encoding="utf-8", newline="") as file:
            rows = [[cell or None for cell in row] for row in csv_module.reader(file)]
    return {name: cells for name, *cells in zip(*rows, strict=True)}


def means_the_same(found, given):
    if found is None or given is None or isinstance(given, str):
        return found in (given, f"'{given}")
    if isinstance(given, datetime.datetime):
        return datetime.datetime.fromisoformat(str(found)) == given
    return (
        float(found) == pytest.approx(given, rel=1e-15, abs=0)
        if isinstance(given, float)
        else Decimal(str(found)) == given
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gradselect.exceptions.GradSelectWarning")
@pytest.mark.parametrize("source", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_every_value_that_goes_in_comes_out_with_its_meaning(tmp_path, run, source, suffix):
    for rng in seeds(3):
        columns, path = hard_columns(rng), tmp_path / "t.parquet"
        pq.write_table(pa.table(columns), path)
        if source == ".csv":
            write(path := tmp_path / "t.csv", csv(pd.DataFrame(columns, dtype=object)))
        elif source == ".xlsx":
            run(path, "--target", "price", "-k", 1.0, "--output", path := tmp_path / "t.xlsx")
        code, _, err = run(path, "--target", "price", "-k", 1.0, "--output", output := tmp_path / f"out{suffix}")
        assert code == 0, err
        found = read_back(output)
        for name, values in columns.items():
            assert all(map(means_the_same, found[name], values)), (name, found[name], values)
            assert len(found[name]) == len(values)
