import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gradselect.exceptions import GradSelectWarning
from tests.helpers import best_first, fit, kept, nearly_exact

LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "pyarrow": pa.Table.from_pandas}
USEFUL = ["district", "area", "pool", "sold", "corner", "rooms"]


@pytest.fixture
def homes(rng):
    n_rows = 1200
    district, days, rooms = rng.integers(60, size=n_rows), rng.integers(1000, size=n_rows), rng.integers(6, size=n_rows)
    frame = pd.DataFrame(
        {
            "id": [f"L-{row}" for row in range(n_rows)],
            "order": np.arange(n_rows),
            "agent": rng.integers(300, size=n_rows).astype(str),
            "colour": pd.Categorical(rng.choice(["red", "green", None], n_rows)),
            "utilities": np.where(np.arange(n_rows) < 2, "none", "all"),
            "blank": np.nan,
            "gaps": np.where(rng.random(n_rows) < 0.3, np.nan, rng.normal(size=n_rows)),
            "district": [f"d{number}" for number in district],
            "area": rng.normal(size=n_rows).astype(np.float32),
            "pool": np.where(rng.random(n_rows) < 0.3, rng.random(n_rows), np.nan),
            "sold": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(days, "D"),
            "corner": pd.array(rng.choice([True, False, None], n_rows, p=[0.45, 0.45, 0.1]), dtype="boolean"),
            "rooms": pd.array(np.where(rng.random(n_rows) < 0.1, None, rooms), dtype="Int64"),
        }
    )
    y = rng.normal(size=60)[district] + frame.area + 2 * frame.pool.notna() + days / 300 + rooms / 2
    return frame, (y + 1.5 * frame.corner.fillna(False)).to_numpy(float) + rng.normal(size=n_rows)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("model", ["auto", "linear", "mlp"])
def test_every_kind_of_column_is_ranked_as_one_and_identifiers_lose(homes, library, model):
    frame, y = homes
    selector = fit(LIBRARIES[library](frame), y, 6, model=model)
    assert selector.get_feature_names_out().tolist() == USEFUL
    assert sorted(selector.ranking_) == list(range(1, 14))


def test_auto_counts_columns_not_levels(homes):
    assert fit(*homes, "auto").get_feature_names_out().tolist() == USEFUL


def test_a_category_of_many_levels_tells_many_classes(rng):
    y, X = rng.integers(6, size=900), pd.DataFrame(rng.normal(size=(900, 10))).add_prefix("x")
    X["shop"] = np.where(rng.random(900) < 0.6, 10 * y + rng.integers(10, size=900), rng.integers(60, size=900))
    assert kept(fit(X.astype({"shop": "category"}), y, 1)) == [10]


@nearly_exact
def test_a_dominant_category_does_not_hide_the_rest(rng):
    X = pd.DataFrame(rng.normal(size=(800, 30))).add_prefix("x")
    X["site"] = rng.choice(list("abcd"), 800)
    y = X.site.map({"a": 0, "b": 200, "c": 60, "d": -90}) + X.x0 + X.x1 + rng.normal(size=800)
    assert kept(fit(X, y)) == [0, 1, 30]


def test_missing_values_in_an_array_need_no_imputer(planted, rng):
    X, y = planted
    X[rng.random(X.shape) < 0.15] = np.nan
    assert kept(fit(X, y)) == kept(fit(np.ma.masked_invalid(X), y)) == [0, 1, 2]


@pytest.mark.parametrize(
    "convert",
    [
        lambda n: Decimal(int(n)) / 7,
        lambda n: datetime.date(2020, 1, 1) + datetime.timedelta(int(n)),
        lambda n: datetime.timedelta(seconds=int(n)),
        lambda n: datetime.time(int(n) // 60, int(n) % 60),
    ],
)
@pytest.mark.parametrize("library", LIBRARIES)
@nearly_exact
def test_python_objects_with_an_order_count_as_numbers(rng, convert, library):
    numbers = rng.permutation(200)
    frame = pd.DataFrame({"noise": rng.normal(size=200), "when": [None, *map(convert, numbers[1:])]})
    assert kept(fit(LIBRARIES[library](frame), numbers + rng.normal(size=200), 1)) == [1]


def test_numbers_as_text_rank_as_the_numbers_do(planted):
    as_text = fit(pd.DataFrame(planted[0]).astype({0: str}), planted[1])
    assert as_text.scores_ == pytest.approx(fit(*planted).scores_)


def test_pandas_output_leaves_dtypes_values_and_index_untouched(homes):
    frame, y = homes
    frame = frame.astype({"area": np.float16, "district": "category"}).set_axis(range(9000, 7800, -1))
    frame["flag"] = y > y.mean()
    selector = fit(frame, pd.Series(y), 14).set_output(transform="pandas")
    pd.testing.assert_frame_equal(selector.transform(frame), frame)
    pd.testing.assert_frame_equal(selector.set_n_features(5).transform(frame), frame.loc[:, selector.support_])


@pytest.mark.parametrize("library", LIBRARIES)
def test_transform_works_for_every_input_and_output(homes, library):
    frame, y = homes
    table = LIBRARIES[library](frame)
    selector = fit(table, y, 6)
    plain = selector.transform(table)
    assert plain.shape == (1200, 6)
    assert plain[:, 0].tolist() == frame.district.tolist()
    assert selector.set_output(transform="polars").transform(table).equals(pl.from_pandas(frame[USEFUL]))


@pytest.mark.parametrize("names", [list("abcdefghijkl"), range(12)])
def test_columns_in_another_order_are_refused(planted, names):
    frame = pd.DataFrame(planted[0], columns=names)
    selector = fit(frame, planted[1])
    with pytest.raises(ValueError, match="same order"):
        selector.transform(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="now missing"):
        selector.transform(frame.iloc[:, 1:])


def test_target_weights_and_groups_may_name_columns(homes):
    frame, y = homes
    whole = frame.assign(price=y, weight=1 + frame.order % 2, street=frame.order // 3)
    named = fit(whole, "price", 6, "weight", "street")
    np.testing.assert_array_equal(named.scores_, fit(frame, y, 6, whole.weight, whole.street).scores_)
    assert named.transform(whole).shape == named.transform(frame).shape == (1200, 6)


@pytest.mark.parametrize(
    ("frame", "y", "message"),
    [
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), [0, 1], "2 columns are named 'a'"),
        (pd.DataFrame({"a": [[1], [2]]}), [0, 1], "Column 'a' holds"),
        (pl.DataFrame({"a": [[1], [2]]}), [0, 1], "Column 'a' holds"),
        (pd.DataFrame({"a": [1j, 2], "b": ["x", "y"]}), [0, 1], "Complex data"),
        (pd.DataFrame({"a": [1, 2]}), "b", "X has no column 'b'"),
        (pd.DataFrame({"a": [1, 2]}), "a", "0 feature"),
        (np.array([[1, "x"], [2, "y"]], dtype=object), [0, 1], "Column 1 of an array holds text"),
        (np.eye(2), "a", "isn't a frame"),
    ],
)
def test_a_bad_frame_is_explained(frame, y, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, y, 1)


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_kept_columns_rank_first_and_the_rest_by_what_they_add(planted, rng, model):
    X, y = planted
    X[:, 9], X[:, 10], X[:, 11] = X[:, 0] + 0.1 * rng.normal(size=400), X[:, 1], 0.0
    selector = fit(pd.DataFrame(X).add_prefix("x"), y, 4, keep=["x11", 9, "x10"], model=model)
    assert best_first(selector)[:4] == [11, 9, 10, 2]
    with pytest.warns(GradSelectWarning, match="fewer than the 3 columns in keep"):
        assert kept(selector.set_n_features(1)) == [9, 10, 11]


def test_auto_never_drops_a_kept_column(planted):
    assert kept(fit(*planted, "auto", keep=[7])) == [0, 1, 2, 7]


def test_a_feature_group_stays_whole_even_across_the_count(planted):
    frame = pd.DataFrame(planted[0]).add_prefix("x")
    selector = fit(frame, planted[1], 2, feature_groups={"probe": ["x1", 5, "x8"], "other": [6, 7]})
    assert kept(selector) == [0, 1, 5, 8]
    assert selector.ranking_[[0, 1, 5, 8, 2]].tolist() == [1, 2, 2, 2, 5]
    assert kept(fit(frame, planted[1], "auto", feature_groups=[[1, 5]])) == [0, 1, 2, 5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": ["age"]}, "keep names 'age'"),
        ({"keep": [12]}, "position 12, but X has 12"),
        ({"keep": [True, False]}, "keep names True"),
        ({"feature_groups": [[0, 1], [1, 2]]}, "column 1 in two groups"),
        ({"feature_groups": [0, 0, 1]}, "must hold lists"),
    ],
)
def test_bad_roles_are_explained(planted, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(*planted, **arguments)
