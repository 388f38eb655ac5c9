"""``transform`` and ``inverse_transform`` return the user's own values, also whole numbers that no float holds."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import fit

N_ROWS = 60
IDENTIFIERS = [1_234_567_890_123_456_789 + row for row in range(N_ROWS)]
COLUMNS = {
    "signed": pa.array(IDENTIFIERS),
    "negative": pa.array([-number for number in IDENTIFIERS]),
    "unsigned": pa.array([9 * number for number in IDENTIFIERS], pa.uint64()),
    "with a gap": pa.array([None, *IDENTIFIERS[1:]]),
    "just beyond a float": pa.array([2**53 + 1, *range(1, N_ROWS)]),
}


def table_with(identifiers):
    rng = np.random.default_rng(0)
    return pa.table({"noise": rng.normal(size=N_ROWS), "id": identifiers, "dose": rng.normal(size=N_ROWS)})


def as_parquet(table, folder):
    pq.write_table(table, folder / "table.parquet")
    return folder / "table.parquet"


def as_pandas(table, _):
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if table["id"].null_count else None)


FORMS = {
    "pandas": as_pandas,
    "pandas on arrow": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas categories": lambda table, _: as_pandas(table, _).astype({"id": "category"}),
    "polars": lambda table, _: pl.from_arrow(table),
    "pyarrow": lambda table, _: table,
    "parquet": as_parquet,
}


@pytest.fixture(scope="module")
def selector():
    table = table_with(np.random.default_rng(1).normal(size=N_ROWS))
    return fit(table, np.random.default_rng(2).normal(size=N_ROWS), 2, keep=["id", "dose"])


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column.tolist()]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", COLUMNS)
def test_long_identifiers_beside_floats_stay_exact(selector, tmp_path, form, kind):
    table = table_with(COLUMNS[kind])
    X = FORMS[form](table, tmp_path)
    expected = table["id"].to_pylist()

    values = selector.set_output(transform="default").transform(X)
    frame = selector.set_output(transform="pandas").transform(X)
    assert cells(values[:, 0]) == cells(frame["id"]) == expected
    assert values[:, 1].tolist() == table["dose"].to_pylist()
    for reduced in (values, frame, pl.from_arrow(table.select(["id", "dose"]))):
        restored = selector.inverse_transform(reduced)
        assert cells(restored[:, 1]) == expected
        assert restored[:, 0].tolist() == [0] * N_ROWS


@pytest.mark.parametrize("form", FORMS)
def test_numbers_that_a_float_holds_still_come_as_floats(selector, tmp_path, form):
    table = table_with(np.arange(N_ROWS)).set_column(2, "dose", pa.array(np.full(N_ROWS, 1e300)))
    assert selector.set_output(transform="default").transform(FORMS[form](table, tmp_path)).dtype == np.float64


def test_long_identifiers_in_a_list_of_rows_stay_exact(selector):
    rows = [[0.5, number, 0.25] for number in IDENTIFIERS]
    assert selector.set_output(transform="default").transform(rows)[:, 0].tolist() == IDENTIFIERS


def test_inverse_transform_takes_gaps_and_refuses_another_width(selector):
    np.testing.assert_array_equal(selector.inverse_transform([[np.nan, 1.0]]), [[0, np.nan, 1]])
    with pytest.raises(ValueError, match="it has 3 columns, and 2 are kept"):
        selector.inverse_transform(np.ones((1, 3)))


@pytest.mark.parametrize("form", ["pandas", "polars", "pyarrow", "parquet"])
def test_times_keep_their_nanoseconds(selector, tmp_path, form):
    X = FORMS[form](table_with(pa.array(IDENTIFIERS, pa.timestamp("ns"))), tmp_path)
    assert [time.value for time in selector.set_output(transform="default").transform(X)[:, 0]] == IDENTIFIERS
