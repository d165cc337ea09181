import tracemalloc

import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.data import encoding

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")

K, V, T = sl.dims("K V T")
LAM, A = sl.param("lam", K, "simplex"), sl.param("A", (K, K), "simplex")
B = sl.param("B", (K, V), "simplex")
CHAIN = sl.chain("z", sl.Categorical(LAM), lambda before: sl.Categorical(A[before]), T)
PARENT = sl.observed("c", sl.Categorical(sl.param("p", V, "simplex")))
NETWORKS = {
    name: sl.Network(sl.observed("y", distribution))
    for name, distribution in {
        "mixture": sl.Categorical(B[sl.latent("z", sl.Categorical(LAM))]),
        "chain": sl.Categorical(B[CHAIN]),
        "parent": sl.Normal(sl.param("m", V)[PARENT], var=sl.param("s", domain="positive")),
    }.items()
}


def fitted(name, rows, states, **options):
    rng, net = np.random.default_rng(0), NETWORKS[name]
    data = rng.integers(states, size=rows).astype(float)
    if name == "parent":
        data = {"c": data, "y": rng.normal(size=rows)}
    elif name == "mixture":
        data[::50] = np.nan
    dims = {"V": states} if name == "parent" else {"V": states, "K": 3}
    return net.fit(data, dims=dims, max_iter=2, rng=0, **options)


@pytest.mark.parametrize("name", NETWORKS)
def test_indices_give_the_fit_of_one_hot_rows(name, monkeypatch):
    init = fitted(name, 2000, 70).params
    found = fitted(name, 600, 70, init=init)
    monkeypatch.setattr(encoding, "_MOST_DENSE_STATES", 100)
    wanted = fitted(name, 600, 70, init=init)
    for key, value in wanted.params.items():
        np.testing.assert_allclose(found.params[key], value, atol=1e-10)
    assert found.log_likelihood == pytest.approx(wanted.log_likelihood)


@pytest.mark.parametrize("name", NETWORKS)
def test_memory_does_not_grow_with_points_times_categories(name):
    tracemalloc.start()
    try:
        fit = fitted(name, 50_000, 20_000)  # as one-hot rows, 8 GB
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert np.isfinite(fit.log_likelihood)
