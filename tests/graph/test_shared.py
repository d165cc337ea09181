"""Nodes that all data points share, and parameters with priors."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import symlimits as sl

D, K, M = sl.dims("D K M")
P = sl.param
a, s = P("a", domain="positive"), P("s", domain="positive")
x = sl.input("x", D)
local = sl.latent("local", sl.Normal(0, var=1))
w = sl.latent("w", sl.Normal(0, var=a), shape=D, shared=True)


def observed(distribution):
    return sl.Network(sl.observed("y", distribution))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sl.latent("u", sl.Normal(local, var=1), shared=True), "'u'.*parent 'local'"),
        (lambda: sl.latent("u", sl.Normal(x, var=1), shared=True), "'u'.*parent 'x'"),
        (lambda: sl.latent("u", sl.Normal(0, var=1), shared=True, repeat=M), "both shared"),
        (lambda: sl.latent("u", sl.Normal(0, var=1), shared="no"), "True or False"),
        (lambda: P("b", prior=sl.Normal(w[0], var=1)), "prior of 'b': It uses 'w'"),
        (lambda: P("b", prior=sl.Gamma(2, rate=1)), 'prior of .b.*domain="positive"'),
        (lambda: P("b", K, "positive", prior=sl.Dirichlet(2)), 'domain="simplex"'),
        (lambda: P("b", prior=sl.Poisson(1)), "Poisson is discrete"),
        (lambda: P("b", domain="positive", prior=sl.Uniform(0, 9)), "does not cover"),
        (lambda: P("b", K, prior=sl.Normal(P("m", D), var=1)), "prior of 'b'.*do not match"),
        (lambda: P("b", prior=1.0), "prior of 'b': It needs a distribution"),
        (
            lambda: observed(sl.Normal(P("b") + P("b", prior=sl.Laplace(0, 1)), var=1)),
            "named 'b'.*with a Laplace prior",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        mistake()


def test_a_parameter_is_told_apart_by_its_prior():
    assert P("b", prior=sl.Normal(0, var=a)) == P("b", prior=sl.Normal(0, var=a))
    assert P("b", prior=sl.Normal(0, var=a)) != P("b", prior=sl.Normal(0, var=2 * a))
    assert set(observed(sl.Normal(P("b", prior=sl.Normal(0, var=a)), var=1)).params) == {"a", "b"}


def test_the_number_of_points_is_a_dim_only_where_it_matters():
    assert set(observed(sl.Normal(local, var=s)).dims) == set()
    assert set(observed(sl.Normal(P("b", prior=sl.Laplace(0, 1)), var=s)).dims) == {"N"}
    assert set(observed(sl.Normal(w @ x + P("N"), var=s)).dims) == {"D", "N_"}


def test_a_shared_node_is_drawn_once_and_counts_once():
    net = observed(sl.Normal(w @ x, var=s))
    inputs = np.random.default_rng(0).normal(size=(50, 3))
    drawn = net.sample(50, {"a": 2, "s": 1e-12}, inputs={"x": inputs}, rng=0)
    assert drawn["w"].shape == (3,)
    np.testing.assert_allclose(drawn["y"], inputs @ drawn["w"], atol=1e-4)
    prior, noise = stats.norm(0, np.sqrt([2, 0.5])).entropy()
    assert sl.to_numpy(net.limit())(a=2, s=0.5, D=3, N=50) == pytest.approx(-3 * prior / 50 - noise)


def test_an_entropy_may_depend_on_a_shared_parent():
    u = sl.latent("u", sl.Gamma(2, rate=1), shared=True)
    assert observed(sl.Normal(0, precision=u)).check()["y"].independent is False


def test_documents_use_the_topics_that_they_share():
    sizes = {"K": 2, "V": 4, "M": 20_000}
    drawn = sl.models.lda().sample(3, {"eta": 1, "alpha": 1}, dims=sizes, rng=0)
    words = np.eye(4)[drawn["w"]].mean(1)
    np.testing.assert_allclose(words, drawn["theta"] @ drawn["topics"], atol=0.015)


def test_words_are_drawn_with_no_array_of_all_words_by_the_vocabulary(monkeypatch):
    net, params, sizes = sl.models.lda(), {"eta": 1, "alpha": 1}, {"K": 2, "V": 1000, "M": 200}
    at_once = net.sample(10, params, dims=sizes, rng=0)["w"]
    monkeypatch.setattr("symlimits.graph.sampling._BLOCK_ENTRIES", 2**15)
    tracemalloc.start()
    try:
        in_blocks = net.sample(10, params, dims=sizes, rng=0)["w"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * 200 * 1000 * 8 / 4
    np.testing.assert_array_equal(in_blocks, at_once)


def test_each_component_of_a_bayesian_mixture_has_its_own_precision():
    params = {"alpha0": 50, "beta0": 0.1, "nu0": 5, "m0": 0, "W0": np.eye(2)}
    drawn = sl.models.bayesian_gmm().sample(20_000, params, dims={"K": 2}, rng=0)
    for k in range(2):
        own = drawn["y"][drawn["z"] == k]
        np.testing.assert_allclose(np.cov(own.T) @ drawn["Lambda"][k], np.eye(2), atol=0.1)
        np.testing.assert_allclose(own.mean(0), drawn["mu"][k], atol=0.05)
