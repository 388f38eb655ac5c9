"""Text in frames, read as the command reads it."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR, Privacy, evaluate, load
from gradselect._dataset.validation import check_dataset
from gradselect._preprocessing.column_transforms import calendar_of
from tests.cli.test_reading import opened
from tests.helpers import fit, kept

START = pd.Timestamp("2021-01-01")


@pytest.fixture
def amounts(rng):
    return rng.uniform(20, 9000, 400).round(2)


def around(column, signal, rng):
    """The column comes second, among noise, and the target follows the signal."""
    frame = pd.DataFrame(rng.normal(size=(len(signal), 5))).add_prefix("x").assign(x1=column)
    return frame, (signal - np.nanmean(signal)) / np.nanstd(signal) + 0.3 * frame["x0"] + 0.5 * rng.normal(
        size=len(signal)
    )


def read(column):
    return check_dataset(pd.DataFrame({"c": column}), np.zeros(len(column)))


SPELLINGS = {
    "dollars": (lambda x: f"${x:,.2f}", lambda x: x),
    "a unit": (lambda x: f"{x:.2f} kg", lambda x: x),
    "a unit of several parts": (lambda x: f"{x:.2f}mg/dL", lambda x: x),
    "a currency's code": (lambda x: f"USD {x:.2f}", lambda x: x),
    "a sign before a currency": (lambda x: f"-R$ {x:.2f}", lambda x: -x),
    "decimal commas": (lambda x: f"{x:.2f} €".replace(".", ","), lambda x: x),
    "thousands": (lambda x: f"{round(x):,} €".replace(",", "."), np.round),
    "accountants' losses": (lambda x: f"$ ({x:,.2f})", lambda x: -x),
    "percent": (lambda x: f"{x:.2f}%", lambda x: x / 100),
    "gaps": (lambda x: "?" if x < 200 else f"{x:.0f}", lambda x: np.where(x < 200, np.nan, x.round())),
    "ISO times": (
        lambda x: (START + pd.Timedelta(hours=int(x))).isoformat(),
        lambda x: START.timestamp() + 3600 * (x // 1),
    ),
    "days first": (
        lambda x: f"{START + pd.Timedelta(days=int(x)):%d/%m/%Y}",
        lambda x: START.timestamp() + 86400 * (x // 1),
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_frame_and_a_file_read_text_as_what_it_says(amounts, rng, tmp_path, spelling):
    spell, meaning = SPELLINGS[spelling]
    frame, y = around(list(map(spell, amounts)), amounts, rng)
    frame.assign(y=y).to_csv(path := tmp_path / "t.csv", index=False)
    from_file = next(opened(path, "--target", "y").chunks())
    for rows in (from_file, *(check_dataset(form(frame), y) for form in (pd.DataFrame, pl.DataFrame, pa.table))):
        np.testing.assert_allclose(rows.values[:, 1], meaning(amounts), rtol=1e-12)
    selector = fit(frame, y, 1).set_output(transform="pandas")
    assert selector.transform(frame).equals(frame[["x1"]])
    assert selector.summary()["read_as"][1] in ("number from text", "date from text")


@pytest.mark.parametrize(
    "column",
    [
        lambda x: (x % 12 // 1).astype(int).astype(str),
        lambda x: pd.Categorical(x.astype(str)),
        lambda x: [f"{value // 100 * 700:05.0f}" for value in x],
        lambda x: [f"room {value // 100:.0f}" for value in x],
        lambda x: [f"{value % 3 // 1 * 12:.0f} months" for value in x],
    ],
)
def test_few_values_categoricals_codes_and_names_stay_categories(amounts, column):
    assert read(column(amounts)).columns.categorical[0]


def test_the_summary_says_how_each_column_was_read(amounts, rng):
    frame = pd.DataFrame(
        {
            "number": amounts,
            "category": rng.choice(["a", "b"], 400),
            "date": START + pd.to_timedelta(amounts, "h"),
            "duration": pd.to_timedelta(amounts, "h"),
            "number (looks like an identifier)": 1000 + rng.permutation(400),
            "category (looks like an identifier)": [f"P{row}" for row in range(400)],
            "category (looks like free text)": [f"called {row} times about it" for row in range(400)],
        }
    )
    table = fit(frame, amounts + 900 * rng.normal(size=400)).summary()
    assert table["read_as"].tolist() == table["name"].tolist()


def test_later_chunks_are_read_as_the_first_also_after_loading(amounts, rng, tmp_path):
    frame, y = around([f"{x:,.0f} €".replace(",", ".") for x in amounts], amounts, rng)
    frame["x2"] = frame["x2"].round(2)
    GradientFeatureSelector(1, random_state=0).partial_fit(frame[:390], y[:390]).save(tmp_path / "s", resumable=True)
    last = frame[390:].assign(x1="1.500 €", x2=["?", *["0.5"] * 9])
    held = load(tmp_path / "s").partial_fit(last, y[390:])._reservoir.sample().values
    assert held[-2:, 1:3].tolist() == [[1500, 0.5]] * 2


def test_sorted_text_in_parquet_is_read_from_all_its_row_groups(rng, tmp_path):
    days = np.arange(400) // 4
    frame, y = around([f"{START + pd.Timedelta(days=day):%d/%m/%Y}" for day in days], days // 50, rng)
    frame.assign(y=y).to_parquet(tmp_path / "t.parquet", row_group_size=20)
    with pytest.raises(ValueError, match="no column 'z'"):
        fit(tmp_path / "t.parquet", "z")
    assert fit(tmp_path / "t.parquet", "y", 1).summary().iloc[0][["name", "read_as"]].tolist() == [
        "x1",
        "date from text",
    ]


def test_a_private_fit_does_not_look_at_text_to_tell_its_kind(amounts, rng):
    with pytest.raises(ValueError, match="'x1' is categorical"):
        fit(*around(amounts.astype(str), amounts, rng), privacy=Privacy(9, 1e-5, bounds=(-3, 3), target_bounds=(-3, 3)))


def test_the_calendar_is_that_of_pandas(rng):
    times = pd.to_datetime(rng.integers(-(10**9), 2 * 10**9, 500), unit="s", utc=True).tz_convert("America/New_York")
    season, weekday, hour, _ = calendar_of(np.array([time.timestamp() for time in times]), "America/New_York")
    assert weekday.tolist() == times.day_of_week.tolist()
    assert hour == pytest.approx(times.hour + times.minute / 60 + times.second / 3600)
    assert np.abs((season - times.day_of_year + 182) % 365.25 - 182).max() < 2.5


EFFECTS = {
    "weekends and a daily wave": lambda times: 3 * (times.day_of_week >= 5) + np.sin(times.hour / 24 * 2 * np.pi),
    "rush hours": lambda times: 2.0 * times.hour.isin([7, 8, 9, 17, 18]),
    "summer": lambda times: 1.0 * times.month.isin([6, 7, 8]),
}


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize(
    "form", [pd.Series, lambda times: times.tz_localize("UTC").tz_convert("Asia/Tokyo").astype(str)]
)
def test_a_date_has_a_season_a_weekday_and_an_hour(rng, effect, form):
    times = START + pd.to_timedelta(rng.integers(2 * 365 * 24, size=2000), "h")
    frame, y = around(form(times), np.asarray(EFFECTS[effect](times)), rng)
    frame.loc[:20, "x1"] = None
    selector = fit(frame, y, "auto")
    assert selector.ranking_[1] == 1
    assert selector.losses_[1] > 0.3


def test_the_tests_and_the_default_model_know_the_calendar_too(rng):
    times = START + pd.to_timedelta(rng.integers(2 * 365 * 24, size=800), "h")
    frame, y = around(times, np.asarray(times.day_of_week >= 5) * 1.0, rng)
    assert kept(GradientFeatureSelectorFDR(0.001, random_state=0).fit(frame, y)) == [0, 1]
    assert evaluate(GradientFeatureSelector(2, random_state=0), frame, y, cv=2).summary()["score"].min() > 0.6


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table, lambda frame: frame.astype(object)])
def test_zoned_times_are_ordered_by_the_instant(form):
    times = pd.date_range("2021-10-30 23:00", periods=8, freq="30min", tz="UTC").tz_convert("Europe/Berlin")
    rows = check_dataset(form(pd.DataFrame({"c": times, "t": times})), np.zeros(8), timestamps="t")
    assert rows.values[:, 0].tolist() == rows.times.tolist() == [time.timestamp() for time in times]
    assert calendar_of(rows.values[:, 0], rows.columns.zones[0])[2].tolist() == [1, 1.5, 2, 2.5, 2, 2.5, 3, 3.5]


def test_far_dates_and_long_whole_numbers(planted):
    X, y = planted
    ends = [datetime.datetime(9999, 12, 31) if value > 0 else datetime.datetime(1500, 1, 1) for value in X[:, 1]]
    frame = pl.DataFrame(
        {"n": pl.Series((X[:, 0] * 1e6).astype(int)).cast(pl.Int128), "end": ends, "z": X[:, 5], "y": y}
    )
    selector = fit(frame, "y", 2)
    assert selector.get_feature_names_out(frame.columns).tolist() == ["n", "end"]
    assert selector.set_n_features(1).transform(frame)[:, 0].tolist() == frame["n"].to_list()


@pytest.mark.parametrize("size", [12, 50])
def test_a_loader_of_lists_is_not_transposed(planted, size):
    X, y = planted
    rows = list(zip(X.tolist(), y.tolist(), strict=True))
    assert fit(DataLoader(rows, size)).scores_.tolist() == fit(X, y).scores_.tolist()
    with pytest.raises(ValueError, match="could hold rows or columns"):
        fit(DataLoader(rows, 12, collate_fn=lambda batch: torch.utils.data.default_collate(batch)))
