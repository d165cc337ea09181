"""A fit's own inverses and determinants of small matrices, against numpy."""

import numpy as np
import pytest

from symlimits.lowering.runtime import for_fit

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(3, 3), (5, 1, 1), (5, 2, 2), (5, 3, 3)])
@pytest.mark.parametrize("scale", [1, 1e-160])
def test_inverses_and_determinants(shape, scale):
    matrix = scale * (RNG.normal(size=shape) / 3 + np.eye(shape[-1]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(for_fit.inverse(matrix), np.linalg.inv(matrix), 1e-12)
        np.testing.assert_allclose(for_fit.logdet(matrix), np.linalg.slogdet(matrix)[1], 1e-12)
