import numpy as np
import pytest
import sklearn
import torch

from gradselect import GradientFeatureSelector
from gradselect._gates.batches import Batch
from gradselect._gates.gates import GateState
from gradselect._gates.gaussian_process import KernelModel
from gradselect._gates.model import Gradients
from gradselect._gates.statistics import Statistics, with_curvature
from tests.gates.test_kernel import CPU, plain_loss
from tests.helpers import fit


def gates_of(logits):
    n, zeros = len(logits), np.zeros(len(logits))
    return GateState(np.arange(n), logits, zeros > 0, zeros, np.arange(n), np.arange(n), np.ones(n))


def test_moments_and_noise_scale_equal_numpy_s(rng):
    gates, series = gates_of(np.zeros(400)), 3 + 2 * rng.normal(size=(20, 400))
    statistics = Statistics(gates)
    figures = [statistics.observe(gates, Gradients(*[torch.tensor(row)] * 2), None, 90) for row in series]
    moments = statistics.read()[0]
    np.testing.assert_allclose([moments.mean, moments.variance], [series.mean(axis=0), series.var(axis=0)])
    np.testing.assert_allclose([norm for norm, _ in figures], np.linalg.norm(series, axis=1))
    assert np.mean([scale for _, scale in figures[1:]]) == pytest.approx(90 * 4 / 9, rel=0.05)


def test_the_curvature_estimate_meets_the_exact_hessian_s_diagonal(rng):
    Z, gates, model = rng.normal(size=(30, 4)), gates_of(rng.normal(size=4) / 2), KernelModel(CPU)
    batch = Batch(np.arange(4), Z, Z[:, :1] ** 2 - 1, np.ones(30))
    model.hyperparameters["noise"].value = 0.5
    found = with_curvature(model.gradients(batch, gates.widths), model, batch, gates, rng, n_probes=1500)
    log_values = torch.tensor(np.log([one.value for one in model.hyperparameters.values()]))
    exact = torch.autograd.functional.hessian(
        lambda w: plain_loss(model, batch, w, log_values), torch.tensor(gates.widths)
    )
    np.testing.assert_allclose(found.sums["curvature"] / found.weight, exact.diagonal(), atol=0.04 * exact.abs().max())


@pytest.mark.parametrize("model", ["kernel", "linear"])
def test_statistics_cover_every_column_and_never_change_the_result(planted, model):
    X, y = planted
    X[:, 11] = 1
    plain, curious = fit(X, y, model=model), fit(X, y, model=model, curvature=True)
    np.testing.assert_array_equal(plain.scores_, curious.scores_)
    stats = curious.gradient_stats_
    assert set(stats) - set(plain.gradient_stats_) == {"curvature"}
    assert all(np.isfinite(values).all() and values[0] and not values[11] for values in stats.values())
    np.testing.assert_allclose(stats["second_moment"], stats["variance"] + stats["mean"] ** 2)
    assert stats["mean"][0] < 0


def test_callbacks_see_the_history_and_can_stop_the_fit(planted):
    seen = []
    selector = GradientFeatureSelector(3).fit(*planted, callbacks=[seen.append, lambda record: record["step"] == 4])
    assert seen == selector.history_
    assert len(seen) == 5
    assert sorted(selector.ranking_) == list(range(1, 13))


@pytest.mark.skipif(not hasattr(GradientFeatureSelector, "set_callbacks"), reason=f"scikit-learn {sklearn.__version__}")
def test_scikit_learn_s_callbacks_see_each_step(planted):
    class Watcher:
        def __init__(self):
            self.events = []

        def setup(self, estimator, context):
            self.events.append("setup")

        def on_fit_task_begin(self, estimator, context):
            pass

        def on_fit_task_end(self, estimator, context):
            self.events.append(context.task_name)
            return len(self.events) == 3

        def teardown(self, estimator, context):
            self.events.append("teardown")

    GradientFeatureSelector(3).set_callbacks(watcher := Watcher()).fit(*planted)
    assert watcher.events == ["setup", "step", "step", "fit", "teardown"]
