"""Reasons, the cap on correlation, the review of a set in use, drift, and where the warnings are shown."""

import json
import os
import re
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pandas as pd
import pytest

from gradselect import GradientFeatureSelector
from gradselect._cli.current import read_current
from gradselect._cli.main import main
from gradselect._io.options import FileRoles, ReadOptions

NAMES = ["área", "rooms, all", "#floors", "[a]", "town"]


@pytest.fixture
def frame(rng):
    X = pd.DataFrame(rng.normal(size=(800, 4)), columns=["a", "b", "c", "noise"])
    X["twin"] = X.a + 0.5 * rng.normal(size=800)
    return X.assign(price=2 * X.a + X.twin + 1.5 * X.b + 0.7 * X.c + rng.normal(size=800))


@pytest.fixture
def path(frame, tmp_path):
    frame.to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"


def read(path):
    options = ReadOptions(path, target="price")
    return read_current(path, FileRoles([*NAMES, "price"], options), options)


def test_each_column_s_strength_alone_and_reason_are_in_the_table_and_the_json(frame, path, run, result):
    found = result(path)
    squared_correlations = frame.corr()["price"][found["ranking"]] ** 2
    np.testing.assert_allclose(found["alone"], squared_correlations, atol=0.04)
    lines = run(path, "--target", "price", "-k", 3)[1].splitlines()[3:]
    for line, alone, reason in zip(lines, found["alone"], found["reasons"], strict=True):
        assert f"{alone:.2%}" in line
        assert reason in line
    assert not {"changes", "drift"} & set(found)


def test_no_two_kept_columns_exceed_the_cap(frame, path, result):
    assert {"a", "twin"} <= set(result(path, "-k", 4)["selected"])
    found = result(path, "-k", 5, "--max-correlation", 0.7)
    correlations = frame[found["selected"]].corr("spearman").abs().to_numpy()
    assert np.triu(correlations, 1).max() < 0.7
    assert "within --max-correlation" in found["warnings"][0]


@pytest.mark.parametrize("value", ["0", "70", "nan", "high"])
def test_a_cap_that_is_no_correlation_is_refused(path, run, capsys, value):
    with pytest.raises(SystemExit):
        run(path, "--target", "price", "--max-correlation", value)
    assert "above 0 and at most 1" in capsys.readouterr().err


def test_the_changes_against_the_columns_in_use_are_listed(path, tmp_path, run, result):
    (current := tmp_path / "current.txt").write_text("A\nb\nnoise\ngone\x1b\n")
    changes = result(path, "--current", current)["changes"]
    assert [(one["name"], one["change"]) for one in changes[1:]] == [("noise", "retired"), ("gone\x1b", "retired")]
    assert changes[0]["change"] == "added"
    assert changes[0]["gain"] > 0.01
    out = run(path, "--target", "price", "-k", 3, "--current", current)[1]
    assert "Against --current: 2 staying, 1 added, 2 retired." in out
    assert re.search(r"retired +gone\\x1b .* table", out)


def test_an_earlier_result_serves_as_the_columns_in_use(frame, path, tmp_path, result):
    earlier = result(path)
    (tmp_path / "earlier.json").write_text(json.dumps(earlier), encoding="utf-16")  # as PowerShell redirects
    GradientFeatureSelector(3, random_state=0).fit(frame, "price").save(tmp_path / "selector.npz")
    for name in ("earlier.json", "selector.npz"):
        found = result(path, "--current", tmp_path / name)
        assert (set(found["selected"]), found["changes"]) == (set(earlier["selected"]), [])


def test_an_ignored_column_in_use_is_retired_as_ignored(path, tmp_path, result):
    (current := tmp_path / "current.txt").write_text("a\nb\ngone\n")
    changes = result(path, "--current", current, "--ignore", "b")["changes"]
    retired = {change["name"]: change["reason"] for change in changes if change["change"] == "retired"}
    assert retired == {"b": "Ignored", "gone": "No longer in the table"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "área\nrooms, all\n#floors\nold, gone",
        "# in use since May\r\nFeature\r\n ÁREA \r\n\r\nrooms,  all\r\n#floors\r\nold, gone\r\nárea\r\nprice\r\n",
        ',0\n0,área\n1,"rooms, all"\n2,#floors\n3,"old, gone"\n',
        '"","x"\n"1","área"\n"2","rooms, all"\n"3","#floors"\n"4","old, gone"\n',
        'área, "rooms, all", #floors, "old, gone"\n',
        '["área", "rooms, all", "#floors", "old, gone"]',
        "['área' 'rooms, all'\n '#floors' 'old, gone']\n",
    ],
)
def test_a_list_of_names_is_read_as_people_save_it(tmp_path, text, encoding):
    (path := tmp_path / "current.txt").write_bytes(text.encode(encoding))
    assert read(path) == ["área", "rooms, all", "#floors", "old, gone"]


@pytest.mark.parametrize("encoding", ["cp850", "utf-8", "utf-8-sig"])
def test_a_list_of_names_may_or_may_not_have_the_encoding_that_was_named_for_the_table(tmp_path, encoding):
    (path := tmp_path / "current.txt").write_bytes("área\ntown\n".encode(encoding))
    options = ReadOptions(path, target="price", encoding="cp850")
    assert read_current(path, FileRoles([*NAMES, "price"], options), options) == ["área", "town"]


def test_a_name_in_brackets_is_no_list_and_a_workbook_is_one(tmp_path):
    (path := tmp_path / "current.txt").write_text("[a]\n")
    assert read(path) == ["[a]"]
    pd.Series(NAMES, name="column").to_excel(path := tmp_path / "current.xlsx")
    assert read(path) == NAMES


@pytest.mark.parametrize(
    ("text", "more", "cause"),
    [
        (None, [], "there is no such file"),
        ("\n", [], "has no name"),
        ("x0\nx1\n", [], "'x0', 'x1', of which none is a column"),
        ("name,kept\na,True\nb,False\n", [], "Line 2 of --current must hold just one"),
        ('{"columns": ["a"]}', [], "neither a list of names nor what --json writes"),
        ("a\n", ["--fdr", 0.1], "--current can't go with --fdr"),
    ],
)
def test_a_fault_in_the_columns_in_use_is_named(path, tmp_path, run, text, more, cause):
    current = tmp_path / "current.txt"
    if text is not None:
        current.write_text(text)
    code, _, err = run(path, "--target", "price", "--current", current, *more)
    assert code == 1
    assert cause in err


def test_nothing_is_written_over_the_columns_in_use(path, tmp_path, run):
    (current := tmp_path / "current.csv").write_text("a\n")
    assert "would write over" in run(path, "--target", "price", "--current", current, "--output", current)[2]


def test_timestamps_give_verdicts_on_drift(frame, path, run, result):
    frame["day"] = pd.date_range("2020-01-01", periods=800)
    frame.to_csv(path, index=False)
    assert "No kept column has drifted" in run(path, "--target", "price", "-k", 3, "--timestamps", "day")[1]
    frame.assign(b=frame.b.mask(frame.index >= 600)).to_csv(path, index=False)
    found = result(path, "--timestamps", "day")
    assert found["drift"] == {"b": "stopped"}
    assert "b" not in found["selected"]
    assert re.search(r"Drift over time:\nb +stopped", run(path, "--target", "price", "--timestamps", "day")[1])


def run_with_a_warning(path, out, err):
    with redirect_stdout(out), redirect_stderr(err):
        assert main(["select", str(path), "--target", "price", "-k", "9"]) == 0


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="It needs a terminal.")
def test_a_terminal_shows_a_warning_once(path):
    screen, terminal = os.openpty()
    with open(terminal, "w") as out, open(os.dup(terminal), "w") as err, open(screen, "rb", buffering=0) as reader:
        run_with_a_warning(path, out, err)
        print("The end.", file=out, flush=True)
        shown = b""
        while b"The end." not in shown:
            shown += reader.read(4096)
    assert shown.count(b"-k 9 is more than") == 1


def test_a_file_holds_a_warning_once_with_or_without_standard_error(path, tmp_path):
    with open(tmp_path / "out", "w") as out, open(tmp_path / "err", "w") as err, open(tmp_path / "both", "w") as both:
        run_with_a_warning(path, out, err)
        run_with_a_warning(path, both, both)
    assert [(tmp_path / name).read_text().count("-k 9 is more than") for name in ("out", "err", "both")] == [1, 1, 1]
