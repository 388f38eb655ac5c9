"""A long text file is split and converted by pyarrow, a block at a time. Python's own reader is its plain twin."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gradselect._dataset import text_parsing as parsing
from gradselect._io import delimited, grid
from tests.cli.test_reading import FORMS, REFUSED, csv, opened, write


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(grid, "_FIRST_CELLS", 1)
    monkeypatch.setattr(delimited, "_MIN_BLOCK", 400)
    monkeypatch.setattr(delimited, "_BLOCK_PER_COLUMN", 1)


def frame_of(source):
    return pa.concat_tables(source.tables(source.names)).to_pandas()


def outcome(path):
    try:
        source = opened(path)
        values = np.vstack([rows.values for rows in source.chunks()])
    except ValueError as error:
        return str(error)
    return values.tobytes(), source.notes, frame_of(source).to_csv(), list(source.verbatim(source.names))


def changed_late(table, column, *values):
    changed = table.astype({column: object})
    changed.loc[100 : 99 + len(values), column] = values
    return csv(changed)


LATE = {
    "every cell quoted": lambda t: csv(t, quoting=1),
    "a space before each cell": lambda t: csv(t, sep=";", quoting=1).replace(";", "; "),
    "carriage returns alone": lambda t: csv(t, lineterminator="\r"),
    "cells of several lines": lambda t: csv(t.replace({"Köln": 'K\n"öl"\r\nn'})),
    "two stray quotes": lambda t: changed_late(t, "town", "@a", "@b").replace("@", '"'),
    "an open quote at the end": lambda t: csv(t) + '1,a,2,3,2021-01-01,"5',
    "a short and a long row": lambda t: csv(t) + "1,a,2,3,2021-01-01\n1,a,2,3,2021-01-01,5,6\n",
    "a record separator": lambda t: changed_late(t, "town", "\x1e"),
    "a fraction among whole numbers": lambda t: changed_late(t, "rooms", "2.5"),
    "an unclear number among whole ones": lambda t: changed_late(t, "rooms", "1,000"),
    "gaps, oddly spelled": lambda t: changed_late(t, "área", "nUlL", " ", "-"),
    "a decimal comma among points": lambda t: changed_late(t, "área", "12,5"),
    "a word among dates": lambda t: changed_late(t, "sold", "soon"),
    "infinity": lambda t: changed_late(t, "área", "inf"),
    "a point among decimal commas": lambda t: csv(t, sep=";", decimal=",") + "1.5;a;2;3;2021-01-01;5\n",
    "time zones": lambda t: csv(t, date_format="%Y-%m-%dT10:30:00+01:00"),
    "words after numbers": lambda t: csv(t.assign(rooms=t.rooms.astype(str).where(t.index < 40, t.town))),
    "one word after measurements": lambda t: csv(t.assign(área=t["área"].astype(str).where(t.index < 40, "low"))),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", [*FORMS, *REFUSED, *LATE])
def test_blocks_give_what_reading_cell_by_cell_gives(table, tmp_path, monkeypatch, form):
    path = write(tmp_path / "t.csv", (FORMS | REFUSED | LATE)[form](table))
    quick = outcome(path)
    monkeypatch.setattr(grid, "_FIRST_CELLS", 10**6)
    monkeypatch.setattr(parsing, "_CASTS", [])
    assert quick == outcome(path)


def test_a_clean_file_is_read_as_pandas_reads_it_and_mostly_by_pyarrow(table, tmp_path):
    source = opened(write(tmp_path / "t.csv", csv(table)))
    expected = pd.read_csv(io.StringIO(csv(table)), parse_dates=["sold"])
    pd.testing.assert_frame_equal(
        frame_of(source).astype({"sold": expected.sold.dtype}), expected, check_dtype=False, rtol=1e-14, atol=0
    )
    blocks = list(source._grid._spool)
    assert len(blocks) > 5
    assert {tuple(block.interpreted) for block in blocks[1:]} == {(1,)}


def test_a_number_named_as_missing_is_missing_in_every_block(table, tmp_path):
    source = opened(write(tmp_path / "t.csv", changed_late(table.fillna(0), "rooms", -999)), "--na", "-999")
    assert np.flatnonzero(frame_of(source).rooms.isna()).tolist() == [100]


@pytest.mark.parametrize("lacking", ["room", "folder"])
def test_without_its_temporary_file_a_file_is_parsed_again(table, tmp_path, monkeypatch, lacking):
    path = write(tmp_path / "t.csv", csv(table))
    usual = outcome(path)
    if lacking == "room":
        monkeypatch.setattr(grid, "_MAX_SPOOL_BYTES", 5000)
    else:
        monkeypatch.setattr(grid.tempfile, "tempdir", str(tmp_path / "absent"))
    assert not opened(path)._grid._spool.is_whole
    assert outcome(path) == usual


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["½", "±", "Köln", "€"])
def test_an_encoding_is_told_however_late_it_shows_and_whatever_the_file_starts_with(tmp_path, encoding, word):
    path = write(tmp_path / "t.csv", ("BMI,price\n" + ("a" * 999 + ",1\n") * 1100 + f"{word},2\n").encode(encoding))
    assert path.read_bytes().decode(delimited.check_size_and_encoding(path, None)).endswith(f"\n{word},2\n")
