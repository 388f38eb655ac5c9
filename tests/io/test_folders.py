import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gradselect._io.parquet import ParquetFiles
from tests.helpers import fit, kept


def write(folder, names, X):
    for name, part in zip(names, np.array_split(X, len(names)), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(part).add_prefix("x").to_parquet(folder / name)


@pytest.mark.parametrize("pattern", ["part.{}.parquet", "month={}/a.parquet", "{}/a.parquet"])
def test_values_for_each_row_are_refused_where_readers_differ_on_the_order(planted, tmp_path, pattern):
    X, y = planted
    names = [pattern.format(number) for number in range(12)]
    write(tmp_path, names, np.column_stack([X, y]))
    assert ParquetFiles(tmp_path).read(["x12"])[0].to_pylist() == y.tolist()
    with pytest.raises(ValueError, match=r"readers differ on the order.* y='column'"):
        fit(tmp_path, y)
    with pytest.raises(ValueError, match="groups='column'"):
        fit(tmp_path, "x12", groups=np.arange(400) // 2)
    assert kept(fit(tmp_path, "x12")) == [0, 1, 2]


def test_they_are_taken_with_a_list_of_the_files_or_where_readers_agree(planted, tmp_path):
    X, y = planted
    names = [f"part.{number}.parquet" for number in range(12)]
    write(tmp_path / "plain", names, X)
    write(tmp_path / "padded", [f"part.{number:02}.parquet" for number in range(12)], X)
    expected = pytest.approx(fit(X, y).scores_)
    assert fit([tmp_path / "plain" / name for name in names], y).scores_ == expected
    assert fit(tmp_path / "padded", y).scores_ == expected


def test_random_names_keep_the_order_of_pandas(planted, rng, tmp_path):
    write(tmp_path, [f"{rng.bytes(16).hex()}-0.parquet" for _ in range(20)], planted[0])
    assert ParquetFiles(tmp_path).read(["x0"])[0].to_pylist() == pd.read_parquet(tmp_path)["x0"].tolist()


def test_a_partition_may_start_with_an_underscore_but_a_writer_s_notes_are_skipped(planted, tmp_path):
    write(tmp_path, ["_year=2020/a.parquet", "_year=2021/a.parquet", "_temporary/a.parquet", ".a.parquet"], planted[0])
    (tmp_path / "_SUCCESS").touch()
    assert ParquetFiles(tmp_path).read(["_year"])[0].to_pylist() == [2020] * 100 + [2021] * 100


@pytest.mark.parametrize(
    ("log", "advice"), [("_delta_log/0.json", "DeltaTable"), ("metadata/1.metadata.json", "pyiceberg")]
)
@pytest.mark.parametrize("inside", ["", "data"])
def test_a_folder_with_a_log_is_refused_with_how_to_load_it(planted, tmp_path, log, advice, inside):
    write(tmp_path, ["data/a.parquet", log], planted[0])
    with pytest.raises(ValueError, match=advice):
        fit(tmp_path / inside, planted[1][:200])


@pytest.mark.parametrize("as_int96", [False, True])
def test_far_dates_are_kept(planted, tmp_path, as_int96):
    ends = [
        datetime.datetime(9999, 12, 31) if value > 0 else datetime.datetime(2020, 1, 1) for value in planted[0][:, 0]
    ]
    table = pa.table({"end": ends, "z": planted[0][:, 5], "y": planted[1]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=as_int96, store_schema=False)
    pq.write_table(table[:1].set_column(0, "end", pa.array([0], pa.timestamp("ns"))), tmp_path / "b.parquet")
    selector = fit(tmp_path, "y", 1).set_output(transform="pandas")
    assert selector.transform(tmp_path)["end"].tolist()[:-1] == ends
