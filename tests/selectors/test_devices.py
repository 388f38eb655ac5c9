import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gradselect
from gradselect._selectors.arguments import own_gpu
from tests.helpers import fit, kept

GPUS = [kind for kind in ("cuda", "xpu") if hasattr(torch, kind) and getattr(torch, kind).is_available()]
needs_gpu = pytest.mark.skipif(not GPUS, reason="needs a GPU")


@pytest.mark.parametrize("device", ["auto", torch.device("cpu")])
def test_a_device_may_be_auto_or_an_object(planted, device):
    assert kept(fit(*planted, device=device)) == [0, 1, 2]


@needs_gpu
def test_a_gpu_picks_what_the_cpu_picks_and_leaves_no_tensor_in_the_fit(planted):
    selector = fit(*planted, "auto", groups=[row // 4 for row in range(400)], device=GPUS[0])
    assert kept(selector) == [0, 1, 2]
    assert b"torch" not in pickle.dumps(selector)


@needs_gpu
@pytest.mark.parametrize("model", ["kernel", "linear", "mlp", torch.nn.Linear])
def test_each_model_trains_on_a_gpu_and_its_saved_fit_holds_no_tensor(planted, tmp_path, model, recwarn):
    clip_norm = None if model == "kernel" else 5.0
    selector = fit(
        *planted, model=model, clip_norm=clip_norm, curvature=True, checkpoint=tmp_path / "c", device=GPUS[0]
    )
    selector.save(tmp_path / "s")
    assert kept(gradselect.load(tmp_path / "s")) == [0, 1, 2]


def test_a_selector_that_names_a_missing_gpu_opens_and_transforms(planted, tmp_path):
    fit(*planted).set_params(device=torch.device("cuda", 99)).save(tmp_path / "s")
    assert gradselect.load(tmp_path / "s").transform(planted[0]).shape == (400, 3)


@needs_gpu
def test_auto_trains_on_the_current_gpu(planted):
    backend = getattr(torch, GPUS[0])
    with backend.device(backend.device_count() - 1):
        backend.reset_peak_memory_stats()
        fit(*planted, device="auto")
        assert backend.max_memory_allocated() > backend.memory_allocated()


CALLS = {
    "auto": lambda X, y: fit(X, y, "auto").scores_,
    "mlp": lambda X, y: fit(X, y, model="mlp").scores_,
    "module": lambda X, y: fit(X, y, model=torch.nn.Linear).scores_,
    "chunk": lambda X, y: gradselect.GradientFeatureSelector(3, random_state=0).partial_fit(X, y).scores_,
    "tests": lambda X, y: gradselect.GradientFeatureSelectorFDR(random_state=0).fit(X, y).summary().to_numpy()[:, 2:],
    "stability": lambda X, y: (
        gradselect.stability(
            gradselect.GradientFeatureSelector(3, task="unsupervised", random_state=0), X, n_subsamples=3
        ).frequency
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_autocast_and_a_default_device_change_nothing_and_stay_in_force(planted, call):
    usual = CALLS[call](*planted)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(CALLS[call](*planted), usual)
        assert (torch.eye(2) @ torch.eye(2)).dtype == torch.bfloat16
    with torch.device("meta"):
        np.testing.assert_array_equal(CALLS[call](*planted), usual)
        assert torch.eye(2).is_meta


@pytest.mark.slow
def test_threads_that_fit_a_module_with_dropout_each_repeat(planted):
    def network(n_inputs, n_outputs):
        return torch.nn.Sequential(torch.nn.Linear(n_inputs, 8), torch.nn.Dropout(), torch.nn.Linear(8, n_outputs))

    def scores(seed):
        return fit(*planted, model=network, random_state=seed).scores_

    before = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(scores, [0, 1])), [scores(0), scores(1)])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("name", "n_visible", "current", "expected"),
    [("cuda", 4, 0, 3), ("cuda", 1, 0, 0), ("cuda", 4, 2, 2), ("cuda:0", 4, 0, 0), ("cpu", 4, 0, None)],
)
def test_a_process_takes_its_local_rank_s_gpu_unless_one_was_chosen(monkeypatch, name, n_visible, current, expected):
    """Few machines have four GPUs, so torch is told that this one does."""
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_visible)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    assert own_gpu(torch.device(name)).index == expected


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's GPU")
def test_curvature_on_a_device_without_float64_is_refused(planted):
    with pytest.raises(ValueError, match="curvature=True needs float64"):
        fit(*planted, device="mps", curvature=True)
