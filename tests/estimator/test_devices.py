import pickle

import pytest
import torch

import gradselect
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
