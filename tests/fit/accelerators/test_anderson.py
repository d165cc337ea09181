import numpy as np
import pytest

import symlimits as sl


def test_one_slow_direction_is_extrapolated_early_and_to_the_maximum():
    """EM moves the mean by a tenth of its error in each step."""
    y = np.random.default_rng(0).normal(3, 3, size=50)
    z = sl.latent("z", sl.Normal(0, var=9))
    net = sl.Network(sl.observed("y", sl.Normal(z + sl.param("mu"), var=1)))
    fit = net.fit(y, init={"mu": 0.0})
    assert fit.params["mu"] == pytest.approx(y.mean(), abs=1e-6)
    assert fit.n_iter < 10
