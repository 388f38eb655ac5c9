import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from tests.helpers import fit, kept

FORMS = {
    "decimals": lambda cents: [Decimal(int(n)) / 100 for n in cents],
    "arrow decimals": lambda cents: pa.array([Decimal(int(n)) / 100 for n in cents]),
    "durations": lambda cents: cents.astype("timedelta64[m]"),
    "pandas durations": lambda cents: pd.Series(pd.to_timedelta(cents, "h")),
    "dates": lambda cents: [datetime.date(2000, 1, 1) + datetime.timedelta(int(n)) for n in cents],
    "months": lambda cents: cents.astype("datetime64[M]"),
    "zoned times": lambda cents: pd.Series(pd.to_datetime(cents, unit="h", utc=True)),
    "polars dates": lambda cents: pl.Series(cents).cast(pl.Date),
}


@pytest.mark.parametrize("form", FORMS)
def test_decimals_durations_and_dates_give_what_their_numbers_give(planted, form):
    X, cents = planted[0], np.round(100 * planted[1] + 900).astype(int)
    selector = fit(X, FORMS[form](cents))
    assert (selector.task_, kept(selector)) == ("regression", [0, 1, 2])
    np.testing.assert_allclose(selector.scores_[:3], fit(X, cents / 100).scores_[:3], rtol=0.02)


def test_a_parquet_decimal_column_is_a_quantity(planted, tmp_path):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(price=[Decimal(f"{n:.2f}") for n in planted[1]])
    frame.to_parquet(tmp_path / "t.parquet")
    np.testing.assert_allclose(
        fit(tmp_path / "t.parquet", "price").scores_, fit(planted[0], planted[1].round(2)).scores_
    )


def test_dates_may_still_name_classes(planted):
    days = [datetime.date(2020, 1, 1 + int(level > 0)) for level in planted[1]]
    assert kept(fit(planted[0], days, class_weight={days[0]: 2.0})) == [0, 1, 2]


def test_what_is_masked_is_missing_and_stays_masked(planted):
    X, y = planted
    with pytest.raises(ValueError, match=r"y has a missing value .* row 7"):
        fit(X, np.ma.array(y, mask=np.arange(400) == 7))
    np.testing.assert_array_equal(fit(X, y).transform(np.ma.masked_greater(X, 1)).mask, X[:, :3] > 1)


@pytest.mark.parametrize("dtype", ["datetime64[D]", "timedelta64[s]"])
def test_an_array_of_dates_gives_what_a_frame_of_them_gives(planted, dtype):
    times = (100 * planted[0]).astype(int).astype(dtype)
    times[3, 3] = "NaT"
    selector = fit(times, planted[1])
    np.testing.assert_allclose(selector.scores_, fit(pd.DataFrame(times), planted[1]).scores_, rtol=1e-4)
    np.testing.assert_array_equal(selector.transform(times), times[:, :3])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.coo_array, pd.DataFrame])
def test_yes_or_no_labels_give_what_0_and_1_give(rng, convert):
    X = rng.normal(size=(300, 20))
    labels = X[:, [2, 5, 11, 17]] + 0.5 * rng.normal(size=(300, 4)) > [0, 1, -1, 0.5]
    selector = fit(X, convert(labels), 4)
    assert kept(selector) == [2, 5, 11, 17]
    np.testing.assert_allclose(selector.scores_, fit(X, labels.astype(int), 4).scores_, rtol=1e-4)


def test_columns_of_classes_have_no_order(rng):
    """As a quantity, the first target would be a faint bend; as classes, it is plain."""
    codes = rng.integers(3, size=(600, 2))
    X = rng.normal(size=(600, 10))
    X[:, 4] += 2 * (codes[:, 0] == 1)
    X[:, 8] += codes[:, 1]
    numbered, named = fit(X, codes, 2, task="classification"), fit(X, np.array(["c", "a", "b"])[codes], 2)
    assert (kept(named), named.task_) == ([4, 8], "classification")
    np.testing.assert_array_equal(numbered.scores_, named.scores_)


@pytest.mark.parametrize("task", ["auto", "classification"])
def test_a_target_of_mostly_lone_labels_is_refused(planted, task):
    X, prices = planted[0], [f"about {price:.2f}" for price in planted[1]]
    with pytest.raises(ValueError, match=r"most of them have only one row.*task='regression'"):
        fit(X, prices, task=task)


@pytest.mark.parametrize("labels", [np.arange(400), np.arange(400.0), np.arange(3000).astype(str)])
def test_as_many_classes_as_rows_are_refused(rng, labels):
    with pytest.raises(ValueError, match="most of them have only one row"):
        fit(rng.normal(size=(len(labels), 3)), labels, task="classification")
