import numpy as np
import pytest

from symlimits.fit.kernels.long_rows import combine, products


@pytest.mark.parametrize(("rows", "length"), [(1, 384), (14, 960), (14, 100), (40, 960)])
@pytest.mark.parametrize("width", [3, 137, 400])
def test_products_in_tiles_are_the_plain_ones(rows, length, width):
    rng = np.random.default_rng(0)
    factors, right = rng.normal(size=(rows, width)), rng.normal(size=(width, length))
    combine(factors, right, out=(left := np.empty((rows, length))))
    np.testing.assert_allclose(left, factors @ right, atol=1e-11)
    np.testing.assert_allclose(products(left, right), left @ right.T, atol=1e-9)
