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
