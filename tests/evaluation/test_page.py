"""The page quotes no cell of a column that isn't kept, and shows small numbers as more than zero."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

from gradselect import GradientFeatureSelector, evaluate, plot
from gradselect._dataset.dataset import Columns
from gradselect._evaluation.report import RemarkFilter
from tests.helpers import fit

HEADER = Columns(["dose", "name", "owner's"], np.zeros(3, dtype=bool), consumed=("y", "patient"))
GATE = RemarkFilter.of(HEADER, np.array([True, False, False]))


@pytest.mark.parametrize(
    "remark",
    [
        "In column 'name', these look alike: 'Ada Quill', 'ada quill'.",
        "Column 'name' holds Ada Quill, so it isn't read as numbers.",
        'Column "owner\'s" holds Ada Quill.',
        "Column 'dose' copies 'name', except for Ada Quill.",
        "Column 'ignored' isn't numbers, as it holds \"Ada O'Quill\" and 'Bo \\'Quill\\' \"Jr\"'.",
        "The groups in 'patient' aren't alike: 'Ada Quill' has one row.",
        "Skipped the line “Ada Quill”, where name='Ada Quill'.",
    ],
)
def test_no_remark_brings_a_cell_of_a_column_that_isn_t_kept(remark):
    assert "quill" not in GATE.screened([remark])[0].lower()


def test_the_columns_of_an_array_are_known_by_their_numbers():
    gate = RemarkFilter.of(Columns(None, np.zeros(2, dtype=bool)), np.array([True, False]))
    shown = gate.screened(["Column 0 holds -777.", "Column 1 holds -888."])
    assert "-777" in shown[0]
    assert "-888" not in shown[1]


@pytest.mark.parametrize(
    "remark",
    ["Column 'dose' holds 'high', which isn't a number.", "Skipped 3 lines.", "Pass task='regression' for 'y'."],
)
def test_a_remark_on_a_kept_column_or_on_none_is_shown_whole(remark):
    assert GATE.screened([remark]) == [remark]


@pytest.fixture(scope="module")
def evaluation():
    """A tiny target, whose first column acts one way for one doctor's patients and the other way for the rest."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 4)), columns=["dose", "age", "name", "other"])
    doctors = np.repeat([f"Dr Quill {letter}" for letter in "ABCDEF"], 100)
    slopes = np.where(doctors == doctors[0], -1, 1)
    y = 0.01 * (slopes * frame.dose + frame.age + 0.5 * rng.normal(size=600))
    selector = GradientFeatureSelector(2, costs=[0.001, 0.002, 0.004, 0.004], random_state=0)
    arguments = {"estimator": LinearRegression(), "scoring": "neg_mean_squared_error", "cv": 3, "rivals": []}
    return evaluate(selector, frame, y, groups=doctors, **arguments)


def test_notes_warnings_errors_and_groups_reach_the_page_without_their_cells(evaluation):
    remark = "Column 'name' holds Ada Quill."
    page = html.unescape(replace(evaluation._page, warnings=[remark], notes=[remark], error=remark).html)
    assert page.count("dropped column 'name'") == 3
    assert "It rises in 5 of them, and falls in 1." in page
    assert "Quill" not in page


def test_small_costs_and_scores_keep_their_significant_digits(evaluation):
    page = evaluation._repr_html_()
    assert "at a cost of 0.003." in page
    shown = float(re.search("<strong>(.*?)</strong>", page)[1])
    assert abs(shown) == pytest.approx(abs(evaluation.summary().score["selected"]), rel=0.01)


def test_a_small_loss_is_not_drawn_as_zero(planted):
    selector = fit(*planted)
    selector.losses_ = np.full(12, 0.0000123)
    assert plot.ranking(selector, top=1, ax=Figure().subplots()).texts[0].get_text() == "0.00123%"
