import numpy as np
import torch

from gradselect._utils.linalg import quadratic_forms


def test_quadratic_forms_and_log_determinants_match_a_plain_loop(rng):
    roots = rng.normal(size=(5, 4, 9))
    matrices = roots @ roots.transpose(0, 2, 1)
    vectors = rng.normal(size=(5, 4, 2))
    forms, log_dets = quadratic_forms(torch.tensor(matrices), torch.tensor(vectors), return_log_det=True)
    expected = [np.trace(v.T @ np.linalg.solve(B, v)) for B, v in zip(matrices, vectors, strict=True)]
    np.testing.assert_allclose(forms, expected)
    np.testing.assert_allclose(log_dets, np.linalg.slogdet(matrices)[1])
    assert torch.equal(quadratic_forms(torch.tensor(matrices), torch.tensor(vectors)), forms)
