import base64
import gc
import html
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from tests.helpers import blocks, censored, drifting, room_for


@pytest.fixture
def path(table, tmp_path):
    table.to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-Ximporttime", "-m", "gradselect", "select", "--help"], capture_output=True)
    assert b"--target" in done.stdout
    assert not re.search(rb"\| +(torch|numpy|sklearn)\b", done.stderr)


def test_the_ranking_goes_to_standard_output_and_the_rest_to_standard_error(table, path, run):
    table.assign(price=table.price.mask(table.index < 4)).rename(columns={"rooms": "\x1b[2J"}).to_csv(path, index=False)
    code, out, err = run(path, "--target", "price", "-k", 9)
    assert code == 0
    assert out.startswith("Kept 5 of 5 columns to predict price (regression, 116 rows).")
    assert re.search(r"1  área .* kept", out)
    assert "\x1b" not in out
    assert "Dropped 4 rows with no target" in err
    assert "warning: -k 9 is more than" in err


def test_keep_ignore_and_groups_go_by_name(path, result):
    found = result(path, "--keep", "DEPTH", "--ignore", "sold,town", "--groups", "rooms", "-k", 1)
    assert (found["selected"], found["ranking"]) == (["depth"], ["depth", "área"])


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "parquet", "xlsx"])
def test_the_reduced_table_holds_the_kept_columns_and_the_target(table, path, tmp_path, result, source, suffix):
    if source == "parquet":
        table.to_parquet(path)
    result(path, "--output", output := tmp_path / f"out.{suffix}", "-k", 5)
    read = {"parquet": pd.read_parquet, "xlsx": pd.read_excel}.get(suffix)
    found = read(output) if read else pd.read_csv(output, sep="," if suffix == "csv" else "\t", parse_dates=["sold"])
    pd.testing.assert_frame_equal(found.astype({"sold": table.sold.dtype}), table, check_dtype=False)


def test_text_in_a_workbook_stays_text(table, path, tmp_path, result):
    table.replace({"Köln": "=1+1", "Évry": "#REF"}).rename(columns={"town": "=A1"}).to_csv(path, index=False)
    result(path, "--output", tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["B"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {"=A1", "=1+1"} <= {cell.value for cell in cells}


def test_a_failed_write_leaves_the_earlier_file(table, path, tmp_path, run):
    table.replace({"Köln": "K\x01ln"}).to_csv(path, index=False)
    (tmp_path / "out.xlsx").write_text("earlier")
    code, out, err = run(path, "--target", "price", "-k", 3, "--output", tmp_path / "out.xlsx")
    assert (code, out) == (1, "")
    assert "Column 'town' has text that xlsx can't hold" in err
    assert (tmp_path / "out.xlsx").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("flag", ["--output", "--report", "--checkpoint"])
def test_nothing_is_written_over_the_input(path, tmp_path, run, flag):
    (tmp_path / "soft.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    before = path.read_bytes()
    for name in ("in.csv", "soft.csv", "hard.csv"):
        assert "would write over" in run(path, "--target", "price", flag, tmp_path / name)[2]
    assert path.read_bytes() == before


def test_two_results_are_not_written_to_one_file(path, tmp_path, run):
    shared = tmp_path / "out.csv"
    code, _, err = run(path, "--target", "price", "--output", shared, "--checkpoint", shared)
    assert code == 1
    assert "would write over, or into, --output" in err
    assert not shared.exists()


@pytest.mark.parametrize("zero_based", [False, True])
def test_svmlight_columns_are_named_by_their_indices(planted, tmp_path, run, zero_based):
    X, y = planted
    dump_svmlight_file(X, y, str(tmp_path / "in.txt"), zero_based=zero_based)
    out = run(tmp_path / "in.txt", "-k", 2, "--json", "--output", tmp_path / "out.svm")[1]
    assert json.loads(out)["selected"] == (["0", "1"] if zero_based else ["1", "2"])
    reduced, labels = load_svmlight_file(tmp_path / "out.svm", zero_based=zero_based)
    np.testing.assert_allclose(np.c_[reduced.toarray(), labels], np.c_[X[:, :2], y])


def test_svmlight_output_keeps_queries_and_every_digit(rng, tmp_path, run):
    X = rng.normal(size=(60, 3))
    rows = [
        [f"{a + rng.normal():.20f}", f"qid:{row // 3}", f"1:{a!r}", f"2:{b!r}"]
        for row, (a, b, _) in enumerate(X.tolist())
    ]
    (path := tmp_path / "in.svm").write_text("".join(" ".join(row) + " # note\n" for row in rows))
    assert run(path, "-k", 1, "--groups", "qid", "--output", tmp_path / "out.svm")[0] == 0
    assert (tmp_path / "out.svm").read_text().splitlines() == [" ".join(row[:3]) + " # note" for row in rows]
    run(path, "-k", 1, "--output", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").qid.tolist() == [row // 3 for row in range(60)]


def test_a_huge_index_costs_only_the_columns_that_occur(tmp_path, run):
    (path := tmp_path / "in.svm").write_text("1 1:1 19999999:2\n0 2:1\n1 1:3 19999999:1\n0 2:2\n")
    code, out, err = run(path, "-k", 0.5, "--json", "--keep", 7)
    assert (code, sorted(json.loads(out)["selected"])) == (0, ["1", "19999999", "2", "7"])
    assert "Left out 19,999,995 indices that occur in no row" in err


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.xlsx"])
def test_a_full_disk_gives_one_message_that_names_the_file(path, tmp_path, run, name):
    (output := tmp_path / name).write_text("earlier")
    with room_for(500):
        code, _, err = run(path, "--target", "price", "-k", 3, "--output", output)
        gc.collect()
    assert (code, err.splitlines()[-1].partition("] ")[2]) == (1, f"Can't write {output}: File too large.")
    assert (output.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)


@pytest.mark.slow
def test_the_report_is_one_page_in_which_names_stay_text(table, path, tmp_path, run):
    names = {"área": "<b>bold</b>", "town": "$x^$ & 東京", "sold": "_<script>alert(1)</script>"}
    table.rename(columns=names).to_csv(path, index=False)
    assert run(path, "--target", "price", "--report", tmp_path / "r.html")[0] == 0
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;bold" in page
    assert not re.search('<b>|<script|href=|src="(?!data:)', page)
    pictures = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall('base64,([^"]*)', page)]
    assert len(pictures) == 1
    assert page.count("<svg") == 3
    assert all(f'<td class="name">{html.escape(name)}</td>' in page for name in names.values())
    assert "3 of 5 columns were kept" in page
    assert re.search(r"keeps an R² of <strong>0\.9\d+</strong>\.\sAgainst all 5 columns, it could be", page)


@pytest.mark.slow
def test_the_report_says_how_much_the_folds_agreed(rng, tmp_path, run):
    pd.DataFrame(rng.normal(size=(90, 200))).add_prefix("x").to_csv(path := tmp_path / "t.csv", index=False)
    run(path, "--target", "x0", "-k", 8, "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert float(re.search(r"the folds' own choices, which held on average 8 columns, and (\S+) of the 8", page)[1]) < 6


def test_the_report_shows_the_error_of_a_fold(planted, tmp_path, run):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(y=np.arange(400) == 7)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    assert run(path, "--target", "y", "-k", 2, "--report", tmp_path / "r.html")[0] == 0
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.search("couldn't be measured. Fold . of 3: y has only one class", page)
    assert "The kept columns" in page


@pytest.mark.parametrize(
    "prices",
    [
        "column,price\nÁREA,$50.00\ntown,1.5\ndepth,0\nrooms,1\nsold,2\nprice,\n",
        "\ufeffárea;50,00 €\r\ntown;1,5\r\n\r\ndepth;0\r\nrooms;1\r\nsold;2\r\n",
    ],
)
def test_a_price_list_and_a_budget(path, tmp_path, run, result, prices):
    (listed := tmp_path / "prices.csv").write_text(prices, encoding="utf-8", newline="")
    found = result(path, "--costs", listed, "--budget", 3.5, "-k", 2)
    assert (sorted(found["selected"]), found["cost"]) == (["sold", "town"], 3.5)
    assert re.search(
        r"They cost 53.5.*área .* 50  kept", run(path, "--target", "price", "-k", 3, "--costs", listed)[1], re.DOTALL
    )


@pytest.mark.parametrize(
    ("prices", "more", "cause"),
    [
        ("área,1\nrums,2", [], "Line 2 of --costs names 'rums', but there is no such column. Did you mean 'rooms'?"),
        ("área,1\ntown,free", [], "Line 2 of --costs has 'free' for 'town'"),
        ("área,1\nÁrea,2", [], "second price for 'área'"),
        ("área,1\ntown,1,5", [], "Line 2 of --costs must hold just"),
        ("área;1.500", [], "can be read in two ways"),
        ("área,1", [], "--costs has no price for column 'town'"),
        ("área,-1", [], "negative price for 'área'"),
        ("área,9", ["--ignore", "town,depth,rooms,sold", "--keep", "área", "--budget", 3], "--budget 3 is less than"),
        ("área,1", ["--fdr", 0.1], "can't go with --fdr"),
    ],
)
def test_a_fault_in_the_prices_is_named(path, tmp_path, run, prices, more, cause):
    (listed := tmp_path / "prices.csv").write_text(prices, encoding="utf-8")
    code, _, err = run(path, "--target", "price", "--costs", listed, *more)
    assert code == 1
    assert cause in err


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("words", [(0, 1), (False, True), ("No", "yes")])
def test_survival_takes_a_time_and_an_event(rng, tmp_path, run, suffix, words):
    X, y = censored(rng)
    frame = pd.DataFrame(X).add_prefix("x").assign(died=np.array(words)[y["died"] * 1], days=y["days"])
    frame.loc[5, "days"], path = np.nan, tmp_path / f"t{suffix}"
    frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)
    code, out, err = run(path, "--target", "days", "--event", "died", "-k", 3, "--json", "--output", tmp_path / "o.csv")
    assert (code, json.loads(out)["task"]) == (0, "survival")
    assert "Dropped 1 row" in err
    assert list(pd.read_csv(tmp_path / "o.csv")) == ["x0", "x1", "x2", "days", "died"]
    assert "needs --target for the time and --event" in run(path, "--target", "days", "--task", "survival")[2]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_file_needs_no_target_on_request(rng, tmp_path, run, suffix):
    frame, path = pd.DataFrame(blocks(rng)).add_prefix("x"), tmp_path / f"t{suffix}"
    frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)
    selected = json.loads(run(path, "--task", "unsupervised", "-k", 4, "--json")[1])["selected"]
    assert sorted(int(name[1:]) % 4 for name in selected) == [0, 1, 2, 3]
    assert "--task unsupervised" in run(path)[2]


@pytest.mark.slow
@pytest.mark.parametrize("find", ["relevant", "necessary"])
def test_a_rate_gives_discoveries_in_the_table_the_json_and_the_report(planted, tmp_path, run, find):
    pd.DataFrame(planted[0]).add_prefix("x").assign(y=planted[1]).to_csv(path := tmp_path / "t.csv", index=False)
    arguments = [path, "--target", "y", "--fdr", 0.001, "--find", find]
    result = json.loads(run(*arguments, "--json", "--report", tmp_path / "r.html")[1])
    expected = ["x0", "x1", "x2", "x3"][: 3 + (find == "relevant")]
    assert sorted(result["selected"]) == sorted(one["name"] for one in result["discoveries"]) == expected
    assert "at most 0.1% of such findings are false" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.search(r"x2 +\S+ +rising", run(*arguments)[1])
    assert "-k can't go with --fdr" in run(*arguments, "-k", 2)[2]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_timestamps_and_weights_name_columns(rng, tmp_path, run, suffix):
    X, y = drifting(rng)
    frame = (
        pd.DataFrame(X).add_prefix("x").assign(y=y, day=pd.date_range("2020-01-01", periods=600), w=rng.random(600) + 1)
    )
    path = tmp_path / f"t{suffix}"
    frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)
    result = json.loads(run(path, "--target", "y", "--timestamps", "day", "--weights", "w", "-k", 3, "--json")[1])
    assert (sorted(result["selected"]), len(result["ranking"])) == (["x0", "x1", "x2"], 30)
    assert "Pass --timestamps" in run(path, "--target", "y", "-k", 3)[2]
    assert "negative" in run(path, "--target", "y", "--weights", "x0")[2]


@pytest.mark.slow
def test_a_leak_is_shown_at_the_top(table, tmp_path, run):
    table.assign(tax=table.price / 10).to_csv(path := tmp_path / "t.csv", index=False)
    err = run(path, "--target", "price", "--report", tmp_path / "r.html")[2]
    assert re.search(r"warning: Column 'tax' .* --ignore", err)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.index("keeps an R²") < page.index("that is a leak") < page.index("The kept columns")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_date_index_serves_as_the_timestamps_unless_the_rows_are_independent(rng, tmp_path, run, suffix):
    days = pd.date_range("2020-01-01", periods=200)
    frame = pd.DataFrame(rng.normal(size=(200, 6)).cumsum(axis=0), days).add_prefix("x")
    frame.iloc[3, 0] = np.nan
    path = tmp_path / f"t.{suffix}"
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix](path)
    frame.reset_index(names="day").to_csv(tmp_path / "named.csv", index=False)
    arguments = ["--target", "x0", "-k", 2, "--json"]

    _, out, err = run(path, *arguments)
    found = json.loads(out)
    assert found["ranking"] == json.loads(run(tmp_path / "named.csv", *arguments, "--timestamps", "day")[1])["ranking"]
    (note,) = (note for note in found["notes"] if re.search("dates of the index .* --independent", note))
    assert note in err
    assert "drift()" not in err
    assert json.loads(run(path, *arguments, "--independent")[1])["notes"] == []


def test_a_placeholder_in_the_target_is_noted_and_a_flag_overrules_that(table, path, result):
    table.assign(price=table.price.mask(table.index % 10 == 0, -9999)).to_csv(path, index=False)
    found = result(path)
    assert "--target-placeholders none" in found["notes"][-1]
    assert result(path, "--target-placeholders=-9999")["scores"] == found["scores"]
    assert result(path, "--target-placeholders", "none")["scores"] != found["scores"]
