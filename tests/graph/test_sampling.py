import numpy as np
import pytest

import symlimits as sl


def test_draws_from_very_many_categories():
    p = np.zeros((2, 3000))
    p[0, [0, 2999]], p[1, [5, 1500]] = [0.2, 0.8], [0.6, 0.4]
    z = sl.latent("z", sl.Categorical([0.5, 0.5]))
    net = sl.Network(sl.observed("y", sl.Categorical(sl.param("p", p.shape, "simplex")[z])))
    drawn = net.sample(4000, {"p": p}, rng=0)
    for state, wanted in enumerate(p):
        own = drawn["y"][drawn["z"] == state]
        assert wanted[own].all()
        assert np.bincount(own, minlength=3000) / len(own) == pytest.approx(wanted, abs=0.04)
