import numpy as np
import pytest
from sklearn.linear_model import Ridge

import gradselect
from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR, Privacy
from gradselect._evaluation.stability import Stability, stability_index


@pytest.mark.slow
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


@pytest.mark.slow
def test_columns_in_keep_do_not_raise_the_index():
    def index(rng):
        selector = GradientFeatureSelector(6, keep=[0, 1, 2], random_state=0)
        return gradselect.stability(selector, rng.normal(size=(200, 40)), rng.random(200) < 0.5, n_subsamples=10).index

    assert abs(np.mean([index(rng) for rng in map(np.random.default_rng, range(4))])) < 0.15


@pytest.mark.parametrize(
    "selector", [GradientFeatureSelectorFDR(), GradientFeatureSelectorCV(Ridge())], ids=["FDR", "CV"]
)
def test_stability_says_what_to_use_for_another_selector(planted, selector):
    with pytest.raises(TypeError, match=r"evaluate\(selector, X, y\)\.frequency"):
        gradselect.stability(selector, *planted)


def test_a_stability_prints_two_lines_and_its_summary_lists_the_most_kept_first():
    frequency = np.zeros(1000)
    frequency[[7, 3, 500]] = [1, 0.2, 0.8]
    found = Stability(np.array([f"gene{column}" for column in range(1000)]), frequency, 0.714, (0.6, 0.83))
    assert repr(found).splitlines() == [
        "Stability 0.71 (95%: 0.60 to 0.83).",
        "Of 1,000 columns, the refits kept 2 at least 80% of the time, and 1 less often. summary() lists them.",
    ]
    assert found.summary()["name"].head(3).to_dict() == {7: "gene7", 500: "gene500", 3: "gene3"}
