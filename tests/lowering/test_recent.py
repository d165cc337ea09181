"""A fit's own special functions and small matrices, against scipy and numpy."""

import numpy as np
import pytest
from scipy import special

from symlimits.lowering.runtime import for_fit, recent, shared

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (recent.loggamma, special.gammaln),
        (recent.log1p, np.log1p),
        (lambda x: recent.polygamma(0, x), special.digamma),
        (recent.loggamma_tail, shared.loggamma_tail),
        (recent.digamma_tail, shared.digamma_tail),
    ],
)
def test_no_result_is_stale_though_its_argument_is_written_to(function, wanted):
    x = np.exp(RNG.normal(0, 4, 3000))
    for _ in range(3):
        for _ in range(2):
            np.testing.assert_allclose(found := function(x), wanted(x), 1e-12, 1e-13)
            with pytest.raises(ValueError, match="read-only"):
                found[:] = 0
        x[-1] *= 2


@pytest.mark.parametrize("shape", [(3, 3), (5, 1, 1), (5, 2, 2), (5, 3, 3)])
@pytest.mark.parametrize("scale", [1, 1e-160])
def test_inverses_and_determinants(shape, scale):
    matrix = scale * (RNG.normal(size=shape) / 3 + np.eye(shape[-1]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(for_fit.inverse(matrix), np.linalg.inv(matrix), 1e-12)
        np.testing.assert_allclose(for_fit.logdet(matrix), np.linalg.slogdet(matrix)[1], 1e-12)
