import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import gradselect
from gradselect import GradientFeatureSelector, plot
from tests.helpers import fit


@pytest.mark.filterwarnings("error:constrained_layout not applied")
def test_plots_draw_the_fit_on_the_given_axes_with_names_as_text(planted):
    names = ["$x^$", "_" + "long " * 30 + "end", "a\nb", *"defghijkl"]
    frame = pd.DataFrame(planted[0], columns=names)
    selector = fit(frame, planted[1], "auto")
    stable = gradselect.stability(GradientFeatureSelector(3), frame, planted[1], n_subsamples=3)
    figure = Figure(figsize=(8, 14), layout="constrained")
    bars, curve, lines, frequencies = figure.subplots(4)
    assert plot.ranking(selector, top=5, ax=bars) is bars
    plot.count_curve(selector, ax=curve)
    plot.gates(selector, top=2, ax=lines)
    plot.stability(stable, ax=frequencies)
    figure.draw_without_rendering()
    assert [bar.get_width() for bar in bars.patches] == selector.summary().loss[:5].tolist()
    assert [label.get_text() for label in bars.get_yticklabels()][:3:2] == ["$x^$", "a\\nb"]
    assert [3, 3] in [list(line.get_xdata()) for line in curve.lines]
    assert lines.get_legend().get_texts()[1].get_text().endswith("end")
    assert [bar.get_width() for bar in frequencies.patches] == [1, 1, 1]
    with pytest.raises(ValueError, match="n_features='auto'"):
        plot.count_curve(fit(*planted))


def test_discoveries_are_drawn_against_the_rate(planted):
    tested = gradselect.GradientFeatureSelectorFDR(0.001, random_state=0).fit(*planted)
    ax = plot.discoveries(tested, top=6, ax=Figure().subplots())
    widths = [bar.get_width() for bar in ax.patches]
    np.testing.assert_allclose(widths, -np.log10(np.sort(tested.qvalues_)[:6].clip(1e-12)))
    assert sum(width >= ax.lines[0].get_xdata()[0] for width in widths) == len(tested.discoveries_) == 4


def test_the_ranking_of_an_fdr_selector_marks_its_discoveries_as_kept(planted):
    tested = gradselect.GradientFeatureSelectorFDR(0.001, random_state=0).fit(*planted)
    ax = plot.ranking(tested, ax=Figure().subplots())
    is_blue = [bar.get_facecolor() == ax.patches[0].get_facecolor() for bar in ax.patches]
    assert is_blue == tested.support_[np.argsort(tested.selector_.ranking_)].tolist()
    assert "4 kept" in ax.get_title()


def test_a_selector_s_frontier_is_the_share_of_the_variance_that_each_count_explains(planted):
    X, y = planted
    curve = dict(plot.frontier(fit(X, y, "auto"), ax=Figure().subplots()).lines[0].get_xydata())
    for count in (1, 3):
        expected = LinearRegression().fit(X[:, :count], y).score(X[:, :count], y)
        assert curve[count] == pytest.approx(expected, abs=0.05)


def labels_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.fixture
def classes(rng):
    """Three classes with a marker each, under names that would fail as formulas."""
    y = np.array(["$a^$", "b", "c"])[np.arange(600) % 3]
    X = pd.DataFrame(rng.normal(size=(600, 5)), columns=["$x^$", "long " * 30 + "end", "low in c", "d", "e"])
    X.iloc[:, :3] += np.array([3, 3, -3]) * (y[:, None] == np.unique(y))
    X["level"] = np.where(rng.random(600) < 0.5, "$u^$", "v")
    return fit(X, y, 4, keep=["level"])


@pytest.mark.filterwarnings("error:constrained_layout not applied")
def test_effects_are_drawn_for_the_class_that_each_column_marks(classes):
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = {panel.get_title(): panel for panel in plot.effects(classes, ax=figure.subplots(2, 2))}
    figure.draw_without_rendering()
    assert panels["low in c"].get_xlabel() == "Share of c"
    assert any(label.startswith("$u^$ (") for label in labels_of(panels["level"]))

    frame = classes.effects()
    bins = frame[(frame["name"] == "$x^$") & (frame["target"] == "$a^$")]
    np.testing.assert_allclose(panels["$x^$"].lines[0].get_xdata(), bins["mean"])
    intervals = [segment[:, 0] for segment in panels["$x^$"].collections[0].get_segments()]
    np.testing.assert_allclose(intervals, bins[["low", "high"]])
    (chosen,) = plot.effects(classes, columns="$x^$", target="b", ax=Figure().subplots())
    assert chosen.get_xlabel() == "Share of b"


def test_effects_on_two_classes_say_whose_share_is_drawn(planted):
    X, y = planted
    (panel,) = plot.effects(fit(X, np.where(y > 0, "good", "bad"), 1), ax=Figure().subplots())
    assert panel.get_xlabel() == "Share of class good"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["e"]}, "'e', which isn't among the 4 kept columns"),
        ({"target": "z"}, "'z', which isn't among the 3 classes"),
        ({"top": 0}, "top must be a count"),
        ({}, "has 4 panels, but ax holds 1"),
    ],
)
def test_effects_that_can_t_be_drawn_are_refused(classes, arguments, message):
    with pytest.raises(ValueError, match=message):
        plot.effects(classes, ax=Figure().subplots(), **arguments)


@pytest.mark.filterwarnings("error:constrained_layout not applied")
def test_each_class_gets_its_best_marker_drawn_in_the_colour_of_its_direction(classes):
    figure = Figure(figsize=(7.5, 3), layout="constrained")
    ax = plot.markers(classes, top=3, ax=figure.subplots())
    figure.draw_without_rendering()
    assert labels_of(ax)[::2] == ["$a^$: $x^$", "c: low in c"]
    assert [bar.get_width() for bar in ax.patches] == classes.markers().groupby("target")["effect"].max().tolist()
    first, second, third = (bar.get_facecolor() for bar in ax.patches)
    assert first == second != third
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["rising", "falling"]


def test_a_planted_interaction_gets_the_longest_bar(rng):
    X = pd.DataFrame(rng.normal(size=(600, 4)), columns=["$x^$", "b", "c", "d"])
    selector = fit(X, X["$x^$"] * X.b + X.c + rng.normal(size=600), 3)
    ax = plot.pairs(selector, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert set(labels_of(ax)[0].split(" × ")) == {"$x^$", "b"}
    assert ax.patches[0].get_width() == pytest.approx(1 / 3, abs=0.1)
    with pytest.raises(ValueError, match="no pairs to draw"):
        plot.pairs(selector.set_n_features(1))


@pytest.mark.filterwarnings("error:constrained_layout not applied")
def test_a_column_that_has_stopped_heads_the_picture_of_drift(rng):
    X = pd.DataFrame(rng.normal(size=(1000, 4)), columns=["a", "$x^$", "c", "d"])
    y = X.a + 2 * X["$x^$"] + X.c + rng.normal(size=1000)
    X.loc[750:, "$x^$"] = np.nan
    selector = GradientFeatureSelector(2, random_state=0).fit(X, y, timestamps=pd.date_range("2020", periods=1000))
    figure = Figure(figsize=(11, 4), layout="constrained")
    alone, missing, _ = plot.drift(selector, top=2, ax=figure.subplots(1, 3))
    figure.draw_without_rendering()
    assert labels_of(alone)[0] == "$x^$ (stopped)"
    gaps = missing.images[0].get_array()
    assert gaps[:, [0, -1]].tolist() == [[0, 1], [0, 0]]
    assert missing.get_xticklabels()[0].get_text().startswith("2020-01-01")
