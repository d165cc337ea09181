import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.data.forms import Bundle
from symlimits.fit.engines.fast.gaussian.row_moments import RowMoments
from symlimits.fit.engines.registry import choose
from symlimits.fit.setup import for_fit
from tests.support import assert_monotone

M, P = sl.dims("M"), sl.param
X, AGE = sl.input("x", 2, repeat=M), sl.input("age")
NOISE = P("s", domain="positive")


def slopes():
    b = sl.latent("b", sl.MultivariateNormal(np.zeros(2), P("G", (2, 2), "spd")))
    return sl.Normal(X @ (P("beta", 2) + b) + P("c") * AGE, var=NOISE)


def classes():
    k, b = sl.latent("k", sl.Bernoulli(0.4)), sl.latent("b", sl.Normal(0, var=1))
    return sl.Normal(P("W", (2, 2))[k] @ X + P("c") * AGE + b, var=NOISE)


def long_data(noise):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), rng.integers(1, 12, 20))
    x, age = rng.normal(size=(len(groups), 2)) + 3, rng.normal(size=20)[groups]
    y = np.vecdot(x, rng.normal(size=(20, 2))[groups]) + age + noise * rng.normal(size=len(x))
    return {"x": x, "age": age, "y": y}, groups


@pytest.mark.parametrize(("make", "noise"), [(slopes, 1), (slopes, 1e-5), (classes, 1)])
def test_it_follows_the_derived_step(make, noise):
    net, (data, groups) = sl.Network(sl.observed("y", make())), long_data(noise)
    setting = for_fit(net._graph, Bundle(data, groups), {}, {}, {})[0]
    assert isinstance(choose(setting, "auto"), RowMoments)
    options = {"groups": groups, "weights": 1 + np.arange(20) % 3, "tol": 0, "rng": 0}
    found, wanted = (
        net.fit(data, posterior=kind, max_iter=60 if noise < 1 else 3, **options)
        for kind in ("auto", "elimination")
    )
    assert_monotone(found)
    for name in ("free_energy", "Q", "Q_bar"):
        np.testing.assert_allclose(found.history[name], wanted.history[name], 1e-9 / noise)
    np.testing.assert_allclose(
        found.score(data, groups=groups), wanted.score(data, groups=groups), 1e-9 / noise
    )
