import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import gradselect
from gradselect import GradientFeatureSelector, Privacy, plot
from gradselect._discovery.stability import stability_index
from tests.helpers import fit


def test_the_summary_names_the_kept_column_that_each_dropped_one_most_resembles(rng):
    X = rng.uniform(size=(400, 6)) @ rng.normal(size=(6, 20)) + rng.uniform(size=(400, 20))
    X[:, 18], X[:, 19] = -2 * X[:, 0], 1
    selector = fit(frame := pd.DataFrame(X).add_prefix("x"), X[:, 0] + X[:, 1] + rng.normal(size=400) / 9)
    for count in (2, 7):
        summary = selector.set_n_features(count).summary()
        assert summary["rank"].tolist() == list(range(1, 21))
        assert summary.kept.tolist() == [True] * count + [False] * (20 - count)
        dropped, correlations = summary[count:-1], frame.corr().abs()[summary.name[:count]]
        np.testing.assert_allclose(dropped.correlation, correlations.loc[dropped.name].max(axis=1), atol=0.01)
        named = [correlations.loc[name, twin] for name, twin in zip(dropped.name, dropped.resembles, strict=True)]
        np.testing.assert_allclose(dropped.correlation, named, atol=0.01)
        assert summary.resembles.isna().sum() == count + 1


def test_stability_tells_signal_from_noise_in_any_number_of_jobs(planted, rng):
    selector = GradientFeatureSelector(3, random_state=0)
    serial, parallel = (gradselect.stability(selector, *planted, n_subsamples=6, n_jobs=n) for n in (1, 2))
    assert serial.frequency.tolist() == parallel.frequency.tolist() == [1] * 3 + [0] * 9
    assert (serial.index, serial.interval) == (1, (1, 1))
    noise = gradselect.stability(selector, rng.normal(size=(100, 60)), rng.normal(size=100), n_subsamples=10)
    assert noise.interval[0] < noise.index < noise.interval[1] < 0.4
    assert not hasattr(selector, "ranking_")


def test_stability_leaves_out_whole_groups(rng):
    groups, X = np.arange(400) % 2, rng.normal(size=(400, 5))
    y = np.where(groups, X[:, 0], 3 * X[:, 1]) + rng.normal(size=400) / 2
    found = gradselect.stability(GradientFeatureSelector(1), X, y, groups=groups, n_subsamples=4)
    assert found.frequency.tolist() == [0.5, 0.5, 0, 0, 0]


def test_the_index_is_kuncheva_s_for_equal_counts_and_its_interval_covers(rng):
    def draw(n_refits):
        return (rng.normal(size=(n_refits, 30)) + np.linspace(3, 0, 30)).argsort(axis=1).argsort(axis=1) >= 24

    kept = draw(10).astype(int)
    overlaps = (kept @ kept.T)[np.triu_indices(10, 1)]
    assert stability_index(kept)[0] == pytest.approx(((overlaps * 30 - 36) / (6 * 24)).mean())
    truth = stability_index(draw(5000))[0]
    assert np.mean([low < truth < high for _, (low, high) in (stability_index(draw(20)) for _ in range(200))]) > 0.88


def test_stability_refuses_a_private_selector(planted):
    with pytest.raises(ValueError, match="can't be private"):
        gradselect.stability(GradientFeatureSelector(2, privacy=Privacy(1, 0.1)), *planted)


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
    assert [bar.get_width() for bar in bars.patches] == sorted(selector.scores_)[:-6:-1]
    assert [label.get_text() for label in bars.get_yticklabels()][:3:2] == ["$x^$", "a\\nb"]
    assert [3, 3] in [list(line.get_xdata()) for line in curve.lines]
    assert lines.get_legend().get_texts()[1].get_text().endswith("end")
    assert [bar.get_width() for bar in frequencies.patches] == [1, 1, 1]
    with pytest.raises(ValueError, match="n_features='auto'"):
        plot.count_curve(fit(*planted))
