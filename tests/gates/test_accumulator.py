import numpy as np
import pytest
import torch

from gradselect._gates.model import BatchSums, GradientAccumulator


@pytest.fixture
def accumulator():
    accumulator = GradientAccumulator()
    accumulator.begin(7)
    return accumulator


def test_uneven_and_empty_batches_give_the_weighted_mean_of_all_rows(accumulator, rng):
    rows, weights = rng.normal(size=(20, 3)), rng.random(20)
    for part in np.split(np.arange(20), [0, 1, 13, 13]):
        accumulator.add(BatchSums({"w": torch.tensor(weights[part] @ rows[part])}, weights[part].sum()))
    np.testing.assert_allclose(accumulator.finish()["w"], np.average(rows, axis=0, weights=weights))


@pytest.mark.parametrize("n_batches", [0, 2])
def test_a_step_without_weight_is_skipped(accumulator, n_batches):
    for _ in range(n_batches):
        accumulator.add(BatchSums({"w": torch.zeros(2)}, 0.0))
    assert accumulator.finish() is None


def test_missing_gradients_are_passed_over(accumulator):
    accumulator.add(BatchSums({"sometimes": None, "never": None}, 3.0))
    accumulator.add(BatchSums({"sometimes": torch.tensor(8.0), "never": None}, 1.0))
    assert accumulator.finish() == {"sometimes": 2.0}


def test_steps_are_separate_and_the_caller_s_tensors_unchanged(accumulator):
    ones = torch.ones(2)
    accumulator.add(BatchSums({"w": ones}, 1.0))
    accumulator.add(BatchSums({"w": ones}, 3.0))
    assert accumulator.finish()["w"].tolist() == [0.5, 0.5]
    accumulator.begin(8)
    accumulator.add(BatchSums({"w": ones[:1]}, 1.0))
    assert accumulator.finish()["w"].tolist() == [1]


@pytest.mark.parametrize(
    ("sums", "weight", "message"),
    [
        ({"w": torch.ones(3, 1)}, 1.0, r"'w' has shape \(3, 1\), but had \(3,\) earlier in step 7"),
        ({"w": torch.ones(3, dtype=torch.float64)}, 1.0, "'w' has dtype torch.float64, but had torch.float32"),
        ({"w": torch.ones(3, device="meta")}, 1.0, "'w' has device meta, but had cpu"),
        ({"w": torch.ones(3), "b": None}, 1.0, r"2 parameters, but its first had 1; they differ in \['b'\]"),
        ({"w": torch.ones(3)}, -1.0, "weight -1.0"),
        ({"w": torch.ones(3)}, float("nan"), "weight nan"),
    ],
)
def test_a_mismatch_is_named_and_adds_nothing(accumulator, sums, weight, message):
    accumulator.add(BatchSums({"w": torch.ones(3)}, 1.0))
    with pytest.raises(ValueError, match=message):
        accumulator.add(BatchSums(sums, weight))
    assert accumulator.finish()["w"].tolist() == [1, 1, 1]


def test_a_gradient_that_is_not_finite_names_its_step(accumulator):
    accumulator.add(BatchSums({"b": torch.ones(1), "w": torch.tensor([1.0, torch.nan])}, 1.0))
    with pytest.raises(FloatingPointError, match="'w' isn't finite at step 7"):
        accumulator.finish()


def test_use_outside_a_step_is_an_error(accumulator):
    accumulator.finish()
    for idle in (accumulator, GradientAccumulator()):
        with pytest.raises(RuntimeError, match="Call begin"):
            idle.add(BatchSums({}, 1.0))
        with pytest.raises(RuntimeError, match="Call begin"):
            idle.finish()
