import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel

from gradselect._dataset.dependence import Dependence
from gradselect._gates.batches import Batch
from gradselect._gates.gaussian_process import BETWEEN_SUBJECTS, LINEAR, KernelModel, gaussian_kernel

CPU = torch.device("cpu")


def plain_loss(model, batch, gates, log_hyperparameters):
    """The formula of docs/method.md, written out for autograd."""
    Z, T, weights = (torch.tensor(part) for part in (batch.values, batch.targets, batch.weights))
    noise, sharpness, subject_noise = log_hyperparameters.exp()
    C = torch.exp(-sharpness * ((Z[:, None] - Z[None]) ** 2 @ gates)) + LINEAR * (Z * gates) @ Z.T
    size = weights.sum()
    if share := batch.dependence.intraclass_correlation:
        subjects = batch.dependence.keys
        same = torch.tensor(subjects[:, None] == subjects).double()
        mean = same / same.sum(dim=1)
        C = (share < 1) * C + BETWEEN_SUBJECTS * share * (mean @ C @ mean + subject_noise * same)
        size = size * (1 if share < 1 else len(set(subjects)) / len(Z))
    A = C + noise * torch.diag(1 / weights)
    misfit = (T * torch.linalg.solve(A, T)).sum()
    return (misfit / size).log() + (A.logdet() + weights.log().sum() + (size - len(Z)) * noise.log()) / size


def means(model, batch, gates):
    batch_sums = model.likelihood(batch, gates)
    return {name: value.numpy() / batch_sums.weight for name, value in batch_sums.sums.items() if value is not None}


@pytest.mark.parametrize("subject_share", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_rows", "n_columns", "n_outputs"), [(25, 4, 1), (9, 30, 3), (1, 2, 1)])
def test_the_fast_gradient_matches_autograd_and_finite_differences(
    rng, n_rows, n_columns, n_outputs, weighted, subject_share
):
    batch = Batch(
        np.arange(n_columns),
        rng.normal(size=(n_rows, n_columns)),
        rng.normal(size=(n_rows, n_outputs)),
        rng.uniform(0.2, 3, n_rows) if weighted else np.ones(n_rows),
        Dependence(
            rng.integers(5, size=n_rows), True, intraclass_correlation=subject_share, is_fixed=subject_share == 1
        ),
    )
    model, gates = KernelModel(CPU), rng.dirichlet(np.ones(n_columns))
    model.hyperparameters["noise"].value = 0.7
    fast = means(model, batch, gates)

    leaves = torch.tensor(gates), torch.tensor(np.log([one.value for one in model.hyperparameters.values()]))
    loss = plain_loss(model, batch, *(leaf.requires_grad_() for leaf in leaves))
    loss.backward()
    assert fast["loss"] == pytest.approx(loss.item(), abs=1e-12)
    np.testing.assert_allclose(fast["gates"], leaves[0].grad, atol=1e-11)
    np.testing.assert_allclose([fast.get(name, 0) for name in model.hyperparameters], leaves[1].grad, atol=1e-11)

    for slope, nudge in zip(fast["gates"], 1e-6 * np.eye(n_columns), strict=True):
        rise = means(model, batch, gates + nudge)["loss"] - means(model, batch, gates - nudge)["loss"]
        assert slope == pytest.approx(rise / 2e-6, abs=1e-7)


def test_row_weights_equal_repeating_the_rows(rng):
    Z, T, repeats = rng.normal(size=(12, 5)), rng.normal(size=(12, 2)), np.arange(12) % 4
    weighted = Batch(np.arange(5), Z, T, repeats.astype(float))
    repeated = Batch(np.arange(5), Z.repeat(repeats, axis=0), T.repeat(repeats, axis=0), np.ones(repeats.sum()))
    first, second = (means(KernelModel(CPU), batch, np.full(5, 0.2)) for batch in (weighted, repeated))
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=1e-12)


@pytest.mark.parametrize("n_rows", [0, 6])
def test_a_batch_with_nothing_to_learn_has_no_weight(rng, n_rows):
    batch = Batch(np.arange(3), rng.normal(size=(n_rows, 3)), np.zeros((n_rows, 1)), np.ones(n_rows))
    batch_sums = KernelModel(CPU).gradients(batch, np.full(3, 1 / 3))
    assert batch_sums.weight == 0
    assert batch_sums.sums["gates"].tolist() == [0, 0, 0]


def test_the_gaussian_kernel_matches_scikit_learn_s(rng):
    points = rng.normal(size=(7, 3))
    centres = rng.normal(size=(4, 3))
    found = gaussian_kernel(torch.tensor(points), torch.tensor(centres))
    np.testing.assert_allclose(found, rbf_kernel(points, centres, gamma=1), atol=1e-11)
