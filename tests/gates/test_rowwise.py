import numpy as np
import pytest
import torch
from torch import nn

from gradselect._gates.batches import Batch
from gradselect._gates.model import GradientAccumulator
from gradselect._gates.networks import N_HIDDEN, MLPModel, ModuleModel
from gradselect._gates.rowwise import Clipping, LinearModel, shrink
from gradselect._preprocessing.splines import SplineBasis
from gradselect._utils.optional import require
from tests.helpers import fit, kept

CPU, INPUTS, GATES = torch.device("cpu"), np.arange(5), np.full(5, 0.2)
KINDS = ["linear", "mlp", "module"]


def network(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, N_HIDDEN), nn.ReLU(), nn.Linear(N_HIDDEN, n_outputs))


def build(kind, clipping=None):
    """The model; a plain torch module with its weights; what that is fed; and its sums in its order."""
    if kind == "linear":
        rng = np.random.default_rng(1)
        lows = np.float32([[-9], [-2], [-0.5], [0.5]]).repeat(5, axis=1)
        highs = np.float32([[9], [-0.5], [0.5], [2]]).repeat(5, axis=1)
        curves = SplineBasis(INPUTS, lows, highs, np.sort(rng.normal(size=(5, 200)).astype(np.float32)))
        model, plain = LinearModel(curves, 2, 0.1, CPU, clipping), nn.Linear(20, 2)
        model.tensors["coefficients"] += model.tensor(0.1 * rng.normal(size=(5, 4, 2)))
        weights, bias = model.layer(INPUTS)
        values = [weights.permute(2, 1, 0).flatten(1), bias]
        feed = lambda z: z[..., None].clamp(torch.tensor(lows.T), torch.tensor(highs.T)).flatten(1)  # noqa: E731
        order = lambda sums: [sums["weights"].flatten(0, 1).T, sums["bias"]]  # noqa: E731
    else:
        plain, feed = network(5, 2), torch.clone
        if kind == "mlp":
            model = MLPModel(INPUTS, 2, 0.1, 0, CPU, clipping)
            order = lambda sums: [sums["first"].T, sums["first bias"], sums["second"].T, sums["second bias"]]  # noqa: E731
        else:
            model = ModuleModel(network, INPUTS, 2, 0, CPU, clipping)
            order = lambda sums: [sums[f"module.{name}"] for name in plain.state_dict()]  # noqa: E731
        values = order(model.tensors)
    plain.load_state_dict(dict(zip(plain.state_dict(), values, strict=True)))
    return model, plain, feed, order


def batch_of(rng, n_rows, weighted=True):
    weights = rng.uniform(0.5, 2, n_rows) if weighted else np.ones(n_rows)
    parts = rng.normal(size=(n_rows, 5)), rng.normal(size=(n_rows, 2)) * rng.lognormal(size=(n_rows, 1)), weights
    return Batch(INPUTS, *(part.astype(np.float32) for part in parts))


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("norm", [None, 3.0])
def test_gradients_match_a_loop_over_the_rows(rng, kind, norm):
    (model, plain, feed, order), batch = build(kind, norm and Clipping(norm)), batch_of(rng, 30)
    expected, n_clipped = [torch.zeros_like(parameter) for parameter in plain.parameters()], 0
    for row, target, weight in zip(feed(torch.tensor(batch.values)), batch.targets, batch.weights, strict=True):
        gradients = torch.autograd.grad((plain(row) - torch.tensor(target)).square().sum() / 2, [*plain.parameters()])
        factor = min(1, (norm or np.inf) / torch.cat([part.flatten() for part in gradients]).norm().item())
        expected = [total + float(weight) * factor * part for total, part in zip(expected, gradients, strict=True)]
        n_clipped += factor < 1
    assert_close(order(model.gradients(batch, GATES).sums), expected)
    assert norm is None or 0 < n_clipped < 30


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("kind", KINDS)
def test_clipped_gradients_match_opacus(rng, kind):
    opacus = require("opacus", "privacy")
    (model, plain, feed, order), batch = build(kind, Clipping(3.0)), batch_of(rng, 30, weighted=False)
    wrapped = opacus.GradSampleModule(plain, loss_reduction="sum")
    optimizer = opacus.optimizers.DPOptimizer(
        torch.optim.SGD(plain.parameters(), lr=0), noise_multiplier=0, max_grad_norm=3.0, expected_batch_size=30
    )
    ((wrapped(feed(torch.tensor(batch.values))) - torch.tensor(batch.targets)).square().sum() / 2).backward()
    optimizer.clip_and_accumulate()
    assert_close(order(model.gradients(batch, GATES).sums), [part.summed_grad for part in plain.parameters()])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("norm", [None, 3.0])
def test_accumulated_batches_give_the_whole_batch_s_gradient(rng, kind, norm):
    model, whole, accumulator = build(kind, norm and Clipping(norm))[0], batch_of(rng, 40), GradientAccumulator()
    accumulator.begin(0)
    for rows in np.split(np.arange(40), [0, 1, 17, 17]):
        accumulator.add(
            model.gradients(Batch(INPUTS, whole.values[rows], whole.targets[rows], whole.weights[rows]), GATES)
        )
    means, expected = accumulator.finish(), model.gradients(whole, GATES)
    assert_close([means[name] for name in expected.sums], [part / expected.weight for part in expected.sums.values()])


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch_gives_zeros_of_the_right_shape(rng, kind):
    model = build(kind, Clipping(1.0))[0]
    empty, full = (model.gradients(batch_of(rng, n_rows), GATES) for n_rows in (0, 3))
    assert empty.weight == 0
    assert all(torch.equal(empty.sums[name], torch.zeros_like(part)) for name, part in full.sums.items())


@pytest.mark.parametrize("kind", ["linear", "mlp"])
def test_one_extreme_row_changes_a_sum_by_no_more_than_the_clip_norm(rng, kind):
    (model, _, _, order), batch = build(kind, Clipping(0.7)), batch_of(rng, 21, weighted=False)
    batch.values[-1], batch.targets[-1] = 1e6, -1e9
    without = Batch(INPUTS, batch.values[:-1], batch.targets[:-1], batch.weights[:-1])
    sums = [torch.cat([part.flatten() for part in order(model.gradients(b, GATES).sums)]) for b in (batch, without)]
    assert (sums[0] - sums[1]).norm() == pytest.approx(0.7, rel=1e-4)


def test_the_gates_gradient_is_the_penalty_s(rng):
    start, gates = torch.tensor(rng.normal(size=(5, 3))), torch.tensor(rng.dirichlet(np.ones(5)))
    weights, gradient = shrink(start, gates, 0.3)
    leaves = weights.clone().requires_grad_(), gates.clone().requires_grad_()
    penalty = 0.3 / start.norm(dim=1).sum() / 2 * (leaves[0].square().sum(dim=1) / leaves[1]).sum()
    in_weights, in_gates = torch.autograd.grad(penalty, leaves)
    assert_close([gradient, start - weights], [in_gates, in_weights])


@pytest.mark.parametrize("model", ["linear", "mlp", network])
@pytest.mark.parametrize("clip_norm", [None, 5.0])
def test_each_model_finds_planted_columns_and_leaves_torch_s_seed(planted, model, clip_norm):
    before = torch.get_rng_state()
    assert kept(fit(*planted, model=model, clip_norm=clip_norm, effort=0.5)) == [0, 1, 2]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("model", ["mlp", network])
def test_a_network_finds_an_interaction(rng, model):
    X = rng.normal(size=(3000, 30))
    assert kept(fit(X, X[:, 4] * X[:, 9] > 0, 2, model=model)) == [4, 9]


def test_the_number_of_batches_in_a_step_changes_nothing(planted):
    whole, parts = (fit(*planted, model="linear", batch_size=120 // n, accumulation_steps=n) for n in (1, 4))
    np.testing.assert_allclose(*([record["loss"] for record in one.history_[:10]] for one in (whole, parts)), rtol=1e-4)


def test_a_module_with_dropout_batch_norm_and_frozen_or_unused_parts_repeats_by_seed(planted):
    def awkward(n_inputs, n_outputs):
        module = nn.Sequential(nn.BatchNorm1d(n_inputs), nn.Dropout(0.1), nn.LazyLinear(n_outputs))
        module[0].bias.requires_grad_(False)
        module.unused = nn.Parameter(torch.ones(3))
        return module

    first, second = (fit(*planted, model=awkward, effort=0.3) for _ in range(2))
    assert kept(first) == [0, 1, 2]
    np.testing.assert_array_equal(first.scores_, second.scores_)
    with pytest.raises(ValueError, match="batch normalisation mixes the rows"):
        fit(*planted, model=awkward, clip_norm=1.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": lambda n, _: nn.Sequential(nn.Linear(n, 1), nn.Flatten(0))}, r"shape \(256,\), but.*\(256, 1\)"),
        ({"model": lambda *_: None}, "must return a torch.nn.Module"),
        ({"model": nn.Linear(12, 1)}, "model must be"),
        ({"model": "kernel", "clip_norm": 1.0}, "couples the rows"),
    ],
)
def test_a_bad_model_is_explained(planted, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(*planted, **arguments)
