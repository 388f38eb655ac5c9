"""What is written says what the input said."""

import datetime
import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.cli.test_reading import csv, opened, write

N_ROWS = 60


@pytest.fixture
def copied(run, tmp_path):
    """Keep all columns of a file, and return the path of the output."""

    def copy(path, name, *arguments):
        code, _, err = run(path, "--target", "price", "-k", 1.0, "--output", tmp_path / name, *arguments)
        assert code == 0, err
        return tmp_path / name

    return copy


def beside_prices(cells):
    return pd.DataFrame({"x": np.resize(np.array(cells, dtype=object), N_ROWS), "price": np.arange(N_ROWS) + 0.5})


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1254", "İstanbul"),
        ("cp1253", "Αθήνα"),
        ("cp1252", "año"),
        ("cp1252", "voilà\u00a0"),
        ("cp874", "กรุงเทพ"),
        ("mac-roman", "Zürich"),
        ("utf-8-sig", "año"),
        ("utf-16", "año"),
    ],
)
def test_a_csv_s_bytes_are_copied_whatever_its_encoding(tmp_path, copied, encoding, word):
    content = csv(beside_prices([word, "a", "b"])).encode(encoding)
    assert copied(write(tmp_path / "t.csv", content), "o.csv").read_bytes() == content


def test_quotes_and_spaces_are_copied_too(tmp_path, copied):
    cells = ['"NA"', "NA", " a ", '"say ""x"", y"', '12" pipe', '"two\nlines"']
    content = '"x",price\n' + "".join(f"{cells[row % 6]},{row}.50\n" for row in range(N_ROWS))
    output = copied(write(tmp_path / "t.csv", content), "o.csv.gz")
    assert gzip.decompress(output.read_bytes()).decode() == content


def test_another_delimiter_leaves_the_cells_whole(tmp_path, copied):
    frame = beside_prices(["a,b", 'c"d,', "e\tf"])
    as_csv = copied(write(tmp_path / "t.tsv", csv(frame, sep="\t")), "o.csv")
    assert pd.read_csv(as_csv).x.tolist() == frame.x.tolist()
    assert pd.read_csv(copied(as_csv, "o.tsv"), sep="\t").x.tolist() == frame.x.tolist()


@pytest.mark.parametrize("word", ["Genève", "Tromsø", "año", "m²", "£", "naïve"])
def test_western_letters_reach_parquet_whole_or_the_encoding_is_asked_for(tmp_path, run, copied, word):
    path = write(tmp_path / "t.csv", csv(beside_prices([word, "a", "b"])).encode("cp1252"))
    output = tmp_path / "o.parquet"
    code, _, err = run(path, "--target", "price", "-k", 1, "--output", output)
    if code:
        assert f"{word!r} with --encoding cp1252" in err
        copied(path, output.name, "--encoding", "cp1252")
    assert pd.read_parquet(output).x[0] == word


@pytest.mark.parametrize("source", ["csv", "r.tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_the_rows_names_are_carried_along(tmp_path, copied, source, suffix):
    frame = beside_prices([1, 2, 3]).astype(float).rename(index="patient {}".format)
    frame.iloc[7, 1] = np.nan
    path = tmp_path / f"t.{source}"
    if source == "r.tsv":
        frame.to_csv(path, sep="\t", index_label=False)
    else:
        {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[source](path)
    found = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[suffix](copied(path, f"o.{suffix}"))
    assert found.iloc[:, 0].tolist() == frame.dropna().index.tolist()
    assert found.price.tolist() == frame.dropna().price.tolist()


MEASUREMENTS = [f"{1.25 + step:.2f}" for step in range(N_ROWS - 1)]
ONLY_AS_TEXT = {
    "codes with a leading zero": ["008.45", "250.3", "401.9"],
    "codes that are one number": ["250.1", "250.10", "250.01", "401.9"],
    "units": [f"{cell} bhp" for cell in MEASUREMENTS],
    "a bound": [*MEASUREMENTS, "<0.3"],
    "a stray word": [*MEASUREMENTS, "haemolysed"],
    "thousands as a letter": [f"${cell}K" for cell in MEASUREMENTS],
    "two-digit years": [f"25/03/{year}" for year in range(40, 99)],
    "times with different offsets": ["2024-03-25T10:00:00+01:00", "2024-07-25T10:00:00+02:00"],
}


@pytest.mark.parametrize("kind", ONLY_AS_TEXT)
@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_cells_that_a_type_would_change_stay_text(tmp_path, copied, kind, suffix):
    frame = beside_prices(ONLY_AS_TEXT[kind])
    output = copied(write(tmp_path / "t.csv", csv(frame)), f"o.{suffix}")
    found = pd.read_parquet(output) if suffix == "parquet" else pd.read_excel(output, dtype=object)
    assert found.x.tolist() == frame.x.tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.50", "2.25", "NA", "-0.0", "0"], [1.5, 2.25, None, 0, 0]),
        (["1,200.5", "(3)", "1e-3", "12%"], [1200.5, -3, 0.001, 0.12]),
        (["25/03/2024 10:30", "-"], [datetime.datetime(2024, 3, 25, 10, 30), None]),
        (["2024-03-25T10:30+05:30"], [datetime.datetime(2024, 3, 25, 5, tzinfo=datetime.timezone.utc)]),
    ],
)
def test_plain_numbers_and_dates_get_their_types(tmp_path, cells, values):
    (table,) = opened(write(tmp_path / "t.csv", csv(beside_prices(cells)))).tables(["x"])
    assert table["x"].to_pylist()[: len(values)] == values


def test_amounts_are_numbers_that_keep_their_currency(tmp_path, copied):
    path = write(tmp_path / "t.csv", csv(beside_prices([f"€{cell}" for cell in MEASUREMENTS])))
    table = pq.read_table(copied(path, "o.parquet"))
    assert table["x"][0].as_py() == 1.25
    assert table.field("x").metadata[b"currency"].decode() == "€"
    cell = openpyxl.load_workbook(copied(path, "o.xlsx")).active["A2"]
    assert cell.value == 1.25
    assert "€" in cell.number_format


def test_narrow_floats_keep_their_own_digits(tmp_path, copied):
    beside_prices([0.64, 0.1, None]).astype("float32").to_parquet(path := tmp_path / "t.parquet")
    assert copied(path, "o.csv").read_text().splitlines()[1:4] == ["0.64,0.5", "0.1,1.5", ",2.5"]
    assert openpyxl.load_workbook(copied(path, "o.xlsx")).active["A2"].value == 0.64


def test_a_sheet_s_cells_keep_their_types_and_formats(tmp_path, copied):
    book = openpyxl.Workbook()
    book.active.append(["flag", "code", "share", "price"])
    for row in range(N_ROWS):
        book.active.append([row % 3 == 0, str(100 + row % 7), row % 9 / 8, row + 0.125])
        book.active.cell(row + 2, 3).number_format = "0.0%"
    book.save(path := tmp_path / "t.xlsx")

    sheet = openpyxl.load_workbook(copied(path, "o.xlsx")).active
    assert repr(list(sheet.values)) == repr(list(openpyxl.load_workbook(path).active.values))
    assert sheet["C3"].number_format == "0.0%"
    assert copied(path, "o.csv").read_text().splitlines()[2] == "FALSE,101,0.125,1.125"
    assert pd.read_parquet(copied(path, "o.parquet")).flag.dtype == bool


def regions(rng, labels):
    price = np.resize(labels, N_ROWS)
    return pd.DataFrame({"x": (price == "NA") + 0.1 * rng.normal(size=N_ROWS), "price": price})


@pytest.mark.parametrize(
    ("labels", "flags", "n_rows"),
    [
        (["NA", "EU", "SA", "AS"], [], 60),
        (["NA", "EMEA", "APAC"], [], 60),
        (["NA", "EU", "SA", "AS"], ["--na", "NA"], 45),
        (["NA", "yes", "no"], [], 40),
        (["NA", "Europe", "Asia"], ["--target-placeholders", "none"], 60),
    ],
)
def test_na_is_a_class_among_abbreviations(rng, tmp_path, run, labels, flags, n_rows):
    path = write(tmp_path / "t.csv", csv(regions(rng, labels)))
    out = run(path, "--target", "price", "-k", 1, "--json", "--output", tmp_path / "o.csv", *flags)[1]
    assert json.loads(out)["rows"] == len(pd.read_csv(tmp_path / "o.csv")) == n_rows


def test_na_is_asked_about_if_the_file_also_writes_gaps_so(rng, tmp_path):
    frame = regions(rng, ["NA", "AD", "CN"])
    frame.loc[4, "x"] = np.nan
    with pytest.raises(ValueError, match="Pass --na NA if it is missing"):
        opened(write(tmp_path / "t.csv", csv(frame, na_rep="NA")))


@pytest.mark.parametrize(
    "cells",
    [["10E1", "1E2", "3E4"], ["3.9", "3.10", "3.11"], ["+447910053442", "+4915112345"], ["2003-04", "2010-11"]],
)
def test_wells_versions_telephones_and_seasons_stay_text(copied, tmp_path, cells):
    frame = beside_prices(cells)
    output = copied(write(tmp_path / "t.csv", csv(frame)), "out.parquet")
    assert pq.read_table(output)["x"].to_pylist() == frame["x"].tolist()
