import numpy as np
import torch

from gradselect._preprocessing.splines import gram_schmidt, ramps


def test_gram_schmidt_gives_numpy_s_qr_and_drops_a_vector_that_adds_nothing(rng):
    vectors = rng.normal(size=(3, 4, 50))
    vectors[:, 2] = vectors[:, 0] - vectors[:, 1]
    axes = gram_schmidt(vectors @ vectors.transpose(0, 2, 1), floors=np.full((3, 4), 1e-6)) @ vectors
    assert not axes[:, 2].any()
    for own_axes, own_vectors in zip(axes[:, [0, 1, 3]], vectors[:, [0, 1, 3]], strict=True):
        Q, R = np.linalg.qr(own_vectors.T)
        np.testing.assert_allclose(own_axes.T, Q * np.sign(R.diagonal()), atol=1e-10)


def test_ramps_fit_any_linear_spline_with_their_knots(rng):
    values = rng.uniform(-3, 3, 200)
    spline = np.interp(values, [-3, -1, 0.5, 3], rng.normal(size=4))
    terms = ramps(torch.from_numpy(values), torch.tensor([-1, 0.5], dtype=torch.float64)).numpy()
    design = np.column_stack([np.ones(200), terms.T])
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, spline, rcond=None)[0], spline, atol=1e-10)
