import numpy as np
import pytest

from symlimits.fit.kernels.long_rows import LongRows


@pytest.mark.parametrize(("rows", "length"), [(1, 384), (14, 1000), (14, 100), (40, 1000)])
@pytest.mark.parametrize("width", [3, 137, 400])
def test_products_in_tiles_follow_what_the_tables_hold(rows, length, width):
    rng = np.random.default_rng(0)
    pair, factors = (
        LongRows(np.empty((rows, length)), np.empty((width, length))),
        rng.normal(size=(rows, width)),
    )
    sums, wanted = np.zeros((2, rows, width))
    for right in rng.normal(size=(2, width, length)):
        pair.right[...] = right
        pair.combine(factors)
        np.testing.assert_allclose(pair.left, factors @ right, atol=1e-11)
        pair.add_products(sums)
        wanted += factors @ right @ right.T
    np.testing.assert_allclose(sums, wanted, atol=1e-9)
