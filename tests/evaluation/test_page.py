"""The page opens with one verdict, explains each column, and quotes no cell of a column that isn't kept."""

import html
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR, evaluate, plot, stability
from gradselect._dataset.dataset import Columns
from gradselect._evaluation.comparison import Entry
from gradselect._evaluation.formatting import format_difference, format_number
from gradselect._evaluation.remarks import RemarkFilter
from gradselect._evaluation.report import _wrappable
from gradselect._selectors.leaks import _MESSAGES
from gradselect.exceptions import GradSelectWarning, LeakWarning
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
    failed = replace(evaluation._page, comparison=None, warnings=[remark], notes=[remark], error=remark)
    page = html.unescape(failed.html)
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


def sections(evaluation):
    """Return the page's words by heading. The verdict has none, and is under "verdict"."""
    body = evaluation._repr_html_().partition("</h1>")[2].replace("<wbr>", "")
    parts = ["verdict", *re.split("</?h2>", body)]
    words = [" ".join(html.unescape(re.sub("<[^>]*>", " ", part)).split()) for part in parts]
    return dict(zip(words[::2], words[1::2], strict=True))


def quick(frame, y="price", selector=None, **arguments):
    selector = selector or GradientFeatureSelector(3, random_state=0)
    return evaluate(selector, frame, y, **{"estimator": LinearRegression(), "cv": 4, "rivals": [], **arguments})


@pytest.fixture
def homes(rng):
    """The price rests on a, b and c. The column "twin" is a noisy copy of a."""
    frame = pd.DataFrame(rng.normal(size=(600, 6)), columns=list("abcdef"))
    frame["twin"] = frame.a + 0.4 * rng.normal(size=600)
    return frame.assign(price=3 * frame.a + 2 * frame.b - frame.c + rng.normal(size=600))


@pytest.mark.parametrize(
    ("gaps", "headline", "evidence"),
    [
        ([0.13, -0.05, 0.032], "These rows can't tell whether", r"from 0\.\d+ lower to 0\.\d+ higher"),
        ([0.03, 0.032, 0.034], "A model predicts better with 2 columns", r"against 0\.161 .* higher by 0\.02"),
        ([-0.03, -0.032, -0.034], "A model predicts worse with 2 columns", r"against 0\.161 .* lower by 0\.02"),
        ([-0.001, -0.0011, -0.0012], "A model predicts only slightly worse", r"lower by 0\.0007"),
        ([0.0004, 0, -0.0004], "A model predicts about as well", r"at worst 0\.0016 lower"),
        ([0, 0, 0], "A model predicts just as well", "the same in every fold"),
    ],
)
def test_the_verdict_agrees_with_its_interval(evaluation, monkeypatch, gaps, headline, evidence):
    ones = np.ones(3)
    entries = {
        "selected": Entry(0.161 + np.array(gaps), 2 * ones, ones),
        "all": Entry(0.161 * ones, 4 * ones, 2 * ones),
    }
    comparison = replace(evaluation._comparison, entries=entries)
    vars(comparison)["frontier"] = []  # which would take more fits
    monkeypatch.setattr(evaluation, "_page", replace(evaluation._page, comparison=comparison))
    verdict = sections(evaluation)["verdict"]
    assert verdict.startswith(headline)
    assert re.search(evidence, verdict)
    if "can't tell" in headline:
        assert "0.161" not in verdict


def test_a_selection_that_drops_nothing_says_so(homes):
    found = quick(homes, selector=GradientFeatureSelector(7, random_state=0), cv=2)
    assert sections(found)["verdict"].startswith("Keep all 7 columns")


@pytest.mark.parametrize("form", ["name", "series", "frame"])
def test_the_verdict_names_the_target_the_metric_and_the_rows(homes, form):
    X = homes.drop(columns="price")
    data = {"name": (homes, "price"), "series": (X, homes.price), "frame": (X, homes[["price"]])}[form]
    verdict = sections(quick(*data, cv=2))["verdict"]
    assert re.search("To predict price, 3 of 7 columns were kept. Tested on 600 rows .* an R² of", verdict)


def test_each_column_has_the_reason_and_each_kept_one_the_bins_that_the_selector_gives(homes):
    homes["price"] += 2 * homes.a * homes.b
    found = quick(homes)
    page = sections(found)
    fitted = found._page.fitted
    for row in fitted.summary().itertuples():
        section = page["The kept columns, and why" if row.kept else "The dropped columns"]
        assert row.reason.lower() in section.lower()
        if row.kept:
            assert re.search(f"(Adds:?|first, and explains) {format_number(100 * row.loss, 2)}%", section)
    assert "a and b : the effect of one depends on the other" in page["The kept columns, and why"]

    # A reader who takes each dot's value from the axis gets the means of effects().
    svg = re.search('aria-label="The effect of c">(.*?)</svg>', found._repr_html_(), re.DOTALL)[1]
    ticks = np.array(re.findall(r'<text x="(\S+)" \S+ text-anchor="middle">(.*?)<', svg), dtype=float)
    dots = np.array(re.findall(r'cx="(\S+)"', svg), dtype=float)
    assert np.interp(dots, *ticks.T) == pytest.approx(fitted.effects().query("name == 'c'")["mean"], abs=0.02)


def test_each_column_is_drawn_for_the_class_that_it_marks(rng):
    cells = rng.choice(["B cell", "T cell", "monocyte", "other"], 600)
    genes = pd.DataFrame(rng.normal(size=(600, 5)), columns=["CD19", "CD3", "CD14", "ACTB", "GAPDH"])
    genes.iloc[:, :3] += 4 * (cells[:, None] == ["B cell", "T cell", "monocyte"])
    kept = sections(quick(genes, cells, estimator=LogisticRegression(), cv=2))["The kept columns, and why"]
    for gene, cell in [("CD19", "B cell"), ("CD3", "T cell"), ("CD14", "monocyte")]:
        about_gene = kept[kept.index(gene) :]
        assert re.search(r"Marks: (.*?) \(rising\)", about_gene)[1] == cell
        assert re.search("Share of rows with “(.*?)”", about_gene)[1] == cell


@pytest.mark.slow
def test_the_set_in_use_is_scored_and_its_changes_are_listed(homes):
    found = quick(homes, selector=GradientFeatureSelector(3, current=["a", "c", "f", "gone"], random_state=0))
    fixed = quick(homes, rivals={"current": ["a", "c", "f"]})
    assert found.summary()["score"]["current"] == pytest.approx(fixed.summary()["score"]["current"])
    assert found.verdicts["current"].startswith("Against the columns in use: better by")
    page = sections(found)
    assert re.match("Make the changes.* adds 1 to the columns in use, and retires 2", page["verdict"])
    assert re.search(r"Of 4 columns in use, 2 stay\..* b added \d+% f retired .* gone retired", page["What changes"])
    assert "What changes" not in sections(fixed)


def test_a_set_in_use_that_stays_is_compared_with_all_columns(homes):
    page = sections(quick(homes, selector=GradientFeatureSelector(3, current=["a", "b", "c"], random_state=0)))
    assert re.match("No change is proposed. .* all 7 columns", page["verdict"])
    assert page["What changes"] == "Of 3 columns in use, 3 stay. No column is added."


def test_a_rival_cannot_take_the_name_of_the_set_in_use(homes):
    with pytest.raises(ValueError, match="can't be named 'current'"):
        quick(homes, selector=GradientFeatureSelector(3, current=["a"]), rivals={"current": ["b"]})


@pytest.mark.parametrize("prices", [{}, {"costs": np.ones(7), "budget": 6}], ids=["count", "budget"])
def test_no_fold_and_no_point_of_the_frontier_breaks_the_cap(homes, prices):
    homes[["d", "e"]] = homes[["b", "c"]] + 0.3 * homes[["d", "e"]].to_numpy()
    selector = GradientFeatureSelector(6, max_correlation=0.7, random_state=0, **prices)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GradSelectWarning)  # that fewer columns are kept than were asked for
        found = quick(homes, selector=selector, rivals=None, cv=2)
        steadiness = stability(selector, homes, "price", n_subsamples=3)
    assert found.summary()["n_features"].drop("all").tolist() == [4, 4, 4]
    assert max(entry.counts.max() for entry in found._comparison.frontier) == 4
    assert "4 of 7 columns were kept" in sections(found)["verdict"]
    assert steadiness.frequency.sum() == pytest.approx(4)


def test_stability_reviews_the_set_in_use_in_each_half(homes):
    selector = GradientFeatureSelector(4, current=["a", "b", "c", "f", "gone"], random_state=0)
    assert stability(selector, homes, "price", n_subsamples=3).summary()["name"].head(4).tolist() == list("abcf")


def test_drift_is_named_without_its_times(homes):
    days = pd.date_range("2031-01-01", periods=600)
    homes.loc[450:, "a"] = 0
    homes.loc[450:, "b"] += 3
    homes.loc[450:, "price"] += 6
    found = quick(homes, timestamps=days)
    watch = sections(found)["What to watch"]
    assert "stuck at one value in the latest rows: a." in watch
    assert "The values have shifted: b." in watch
    assert not re.search("203[12]-", " ".join(sections(found).values()))


def test_columns_that_the_folds_disagree_on_are_named(rng):
    frame = pd.DataFrame(rng.normal(size=(100, 200))).add_prefix("x")
    found = quick(frame, 3 * frame.x0 + rng.normal(size=100), GradientFeatureSelector(10, random_state=0))
    unsteady = found.names[found._page.fitted.support_ & (found.frequency <= 0.5)]
    named = re.search(r"at most half of the folds kept (.*?)\.", sections(found)["What to watch"])[1]
    assert sorted(named.split(", ")) == sorted(unsteady)


def test_every_leak_is_shown_and_a_kept_one_beside_the_verdict(homes):
    homes = homes.sort_values("price", ignore_index=True)
    homes = homes.assign(id=np.arange(600), tax=homes.price / 10, fee=homes.price / 7 + 0.01 * homes.f)
    with pytest.warns(LeakWarning):
        found = quick(homes, selector=GradientFeatureSelector(1, random_state=0), timestamps=False)
    page = sections(found)
    (kept,) = found._page.fitted.get_feature_names_out()
    (dropped,) = {"tax", "fee"} - {kept}
    assert f"Check this before you trust the score. Column '{kept}' alone predicts" in page["verdict"]
    assert f"Column '{dropped}' alone predicts" in page["What to watch"]
    assert "Column 'id' numbers the rows, and goes with the target" in page["What to watch"]


@pytest.mark.parametrize("cause", _MESSAGES)
def test_each_kind_of_leak_is_known_by_its_words(cause):
    of_dropped = f"Column 'name' {_MESSAGES[cause]}"
    assert GATE.screened([of_dropped]) == [of_dropped]
    assert GATE.is_kept_leak(f"Column 'dose' {_MESSAGES[cause]}")


@pytest.mark.parametrize("selector", [SelectKBest(f_regression, k=4), GradientFeatureSelectorFDR(0.001)])
def test_a_selector_without_explanations_lists_its_columns(homes, selector):
    page = sections(quick(homes, selector=selector, cv=2, random_state=0))
    assert {"a", "b", "c", "twin"} <= set(page["The kept columns, and why"].replace(",", "").split())
    assert {"d", "e", "f"} <= set(page["The dropped columns"].replace(",", "").split())
    assert not re.search(r"\b(nan|None)\b|\de-\d", " ".join(page.values()))


def test_names_and_levels_stay_text_and_a_dropped_column_s_levels_stay_out(homes, rng):
    homes["<i>town"] = rng.choice(["<script>Oslo", "</svg>Rome"], 600)
    homes["owner"] = rng.choice(["Ada Quill", "Bo Quill"], 600)
    homes["<u>price"] = homes.pop("price") + 9 * (homes["<i>town"] == "</svg>Rome")
    page = quick(homes, "<u>price", estimator=None, cv=2)._repr_html_()
    assert "&lt;script&gt;Oslo" in page
    assert not re.search("<script|<i>|<u>|svg>Rome|Quill", page)


def test_only_a_long_name_may_wrap_and_only_between_its_parts():
    assert _wrappable("net_profit <b>") == "net_profit &lt;b&gt;"
    wrapped = _wrappable("customer.accountBalance_mean_90d_at_0.25").split("<wbr>")
    assert wrapped == ["customer.", "account", "Balance_", "mean_", "90d_", "at_", "0.25"]


@pytest.mark.parametrize(
    ("value", "text"),
    [(-8.0e-05, "-0.00008"), (-0.000634, "-0.00063"), (0.0999, "+0.1"), (12345.6, "+12,346"), (0, "0")],
)
def test_no_number_has_an_exponent(value, text):
    assert format_difference(value) == text


def test_a_column_in_use_that_has_left_the_table_is_a_change(homes):
    selector = GradientFeatureSelector(3, current=["a", "b", "c", "gone"], random_state=0)
    verdict = sections(quick(homes, selector=selector))["verdict"]
    assert verdict.startswith("The only change is to retire 1 column that the table no longer has.")
