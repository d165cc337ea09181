import numpy as np
import pytest

import symlimits as sl
from symlimits.families.domains import inside
from symlimits.fit import setup
from symlimits.fit.data.sequences import by_scope
from symlimits.fit.initialise.parameters import start
from symlimits.fit.m_step.floors import Floors
from symlimits.fit.parallel.threads import computing
from symlimits.lowering import evaluate

P = sl.param
S = P("s", domain="positive")
RNG = np.random.default_rng(0)
REAL = 1e3 * (RNG.normal(size=(60, 2)) @ RNG.normal(size=(2, 4)) + 0.1 * RNG.normal(size=(60, 4)))
COUNTS = RNG.poisson(RNG.gamma(1, size=(60, 2)) @ RNG.gamma(1, 5, size=(2, 4)))


def observed(distribution):
    return sl.Network(sl.observed("y", distribution))


def started(net, data, dims=None, attempt=0, **given):
    """The start, and the log density of each node at it."""
    with computing():
        setting, given, _ = setup.for_fit(net._graph, data, dims, given, None)
        graph, summary = setting.graph, setting.summary
        floors = Floors(graph, summary, setting.constants, 1e-13)
        found = start(setting, given, floors, np.random.default_rng(attempt), attempt)
        filled = {key: np.nan_to_num(summary.sample.values[key]) for key in summary.sample.values}
        scoped = by_scope(graph, {**found, **filled}, summary.sample)
        values = {**setting.constants, **found}
        densities = {
            f.node.name: evaluate(f.log_density, {**values, **scoped[f.scope][0]})
            for f in graph.factors
        }
    assert all(inside(found[n], p.domain).all() for n, p in graph.params.items())
    assert all(np.all(np.abs(density) < 1e4) for density in densities.values())
    return found, densities


def linear(z):
    return observed(sl.Normal(P("W", (4, 2)) @ z + P("b", 4), var=S))


def switching():
    T = sl.dims("T")
    A, B = P("A", (2, 2), "simplex"), P("B", (2, 2, 2))
    c = sl.chain("c", sl.Categorical([0.5, 0.5]), lambda c: sl.Categorical(A[c]), T)
    noise = P("q", domain="positive")
    return linear(
        sl.chain("z", sl.Normal(np.zeros(2), var=1), lambda z: sl.Normal(B[c] @ z, var=noise), T)
    )


def robust():
    u = sl.latent("u", sl.Gamma(P("nu", domain="positive"), rate=P("nu", domain="positive")))
    z = sl.latent("z", sl.Normal(0, var=1 / u), shape=2)
    return observed(sl.Normal(P("W", (4, 2)) @ z + P("b", 4), var=S / u))


def pair(prior):
    return sl.latent("z", prior, shape=2)


LINEAR = {
    "unit": lambda: linear(pair(sl.Beta(P("a", domain="positive"), 0.5))),
    "bounded": lambda: linear(pair(sl.Binomial(2, P("p", domain="unit")))),
    "simplex": lambda: observed(
        sl.Normal(P("W", (4, 3)) @ sl.latent("z", sl.Dirichlet(P("a", 3, "positive"))), var=S)
    ),
    "spike and slab": lambda: linear(
        sl.latent("on", sl.Bernoulli(P("p", domain="unit")), shape=2) * pair(sl.Normal(0, var=1))
    ),
    "decoder": lambda: observed(
        sl.Normal(P("U", (4, 3)) @ sl.tanh(P("W", (3, 2)) @ pair(sl.Normal(0, var=1))), var=S)
    ),
    "switching": switching,
    "robust": robust,
}


@pytest.mark.parametrize("name", LINEAR)
def test_the_guess_at_any_latent_explains_much_of_the_data(name):
    found, _ = started(LINEAR[name](), REAL[None] if name == "switching" else REAL)
    assert 1e-4 < found["s"] / REAL.var() < 0.7


def test_a_positive_latent_starts_on_the_scale_of_its_prior():
    net = observed(sl.Poisson(P("W", (4, 2), "positive") @ pair(sl.Gamma(2, rate=1e-3))))
    found, _ = started(net, COUNTS)
    assert found["z"].mean() == pytest.approx(2e3, 0.3)
    np.testing.assert_allclose(found["W"] @ found["z"].mean(0), COUNTS.mean(0), 0.1)


def test_a_matrix_latent_starts_with_degrees_of_freedom_that_its_family_allows():
    precision = sl.latent("L", sl.Wishart(P("nu", domain="positive"), P("V", (4, 4), "spd")))
    found, _ = started(observed(sl.MultivariateNormal(P("b", 4), precision=precision)), REAL)
    assert found["nu"] > 3


def test_spike_and_slab_starts_at_the_true_directions():
    rng = np.random.default_rng(0)
    W = rng.normal(size=(4, 2))
    y = (rng.random((500, 2)) < 0.2) * rng.normal(size=(500, 2)) @ W.T
    found, _ = started(LINEAR["spike and slab"](), y + 0.05 * rng.normal(size=y.shape))
    ours, true = (w / np.linalg.norm(w, axis=0) for w in (found["W"], W))
    assert np.abs(ours.T @ true).max(0).min() > 0.98


def test_a_random_effect_starts_in_the_units_of_the_data():
    x = sl.input("x", 2, repeat=sl.dims("M"))
    effects = sl.latent("b", sl.MultivariateNormal(0, P("V", (2, 2), "spd")))
    net = observed(sl.Normal((P("w", 2) + effects) @ x, var=S))
    inputs = np.stack([np.ones((60, 4)), 1e5 * RNG.normal(size=(60, 4))], -1)
    found, _ = started(net, {"x": inputs, "y": REAL})
    shares = found["V"].diagonal() * [1, 1e10] / REAL.var()
    assert np.all((shares > 0.01) & (shares < 1))


def test_missing_and_censored_entries_leave_the_start_finite():
    net = linear(pair(sl.Gamma(2, rate=1)))
    started(net, np.where(RNG.random(REAL.shape) < 0.2, np.nan, REAL))
    started(net, {"y": sl.interval(np.where(REAL < 0, -np.inf, REAL), np.maximum(REAL, 0))})


def test_shared_means_start_at_the_clusters():
    y = np.repeat([[0, 0], [5e3, 0], [0, 5e3]], 20, 0) + 100 * RNG.normal(size=(60, 2))
    found, _ = started(sl.models.bayesian_gmm(), y, {"K": 3})
    assert sorted(np.round(found["mu"][0] / 5e3).tolist()) == [[0, 0], [0, 1], [1, 0]]
    np.testing.assert_allclose(found["Lambda"][0].diagonal(0, 1, 2), 1e-4, 2)


def test_topics_start_near_the_planted_ones_and_rule_out_no_word():
    words = RNG.integers(5, size=(30, 20)) + 5 * (np.arange(30) % 2)[:, None]
    found, _ = started(sl.models.lda(), words, {"K": 2, "V": 10})
    shares = np.sort(found["topics"][0, :, :5].sum(1))
    assert 0.05 < shares[0] < 0.35 and 0.65 < shares[1] < 0.95


def test_in_a_large_corpus_each_planted_topic_has_a_start_of_its_own():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(120, 0.05), 8)
    table = rng.multinomial(100, rng.dirichlet(np.full(8, 0.1), 2000) @ topics)
    found, _ = started(sl.models.lda(), sl.counts(table), {"K": 8})
    assert np.corrcoef(topics, found["topics"][0])[:8, 8:].max(1).min() > 0.8


@pytest.mark.parametrize(("means", "masked"), [([0, 3, 6, 9], False), ([4, 0, 4, 8], True)])
def test_a_left_to_right_chain_starts_in_its_order(means, masked):
    rng, net = np.random.default_rng(0), sl.models.hmm()
    y = np.repeat(means, [10, 15, 50, 25])[:, None] + rng.normal(size=(3, 100, 1))
    A = 0.5 * (np.eye(4) + np.eye(4, k=1))
    A[3, 3] = 1
    given = {"lam": np.eye(4)[0], "A": np.ma.array(A, mask=masked & (A > 0))}
    for seed in range(3):
        fit = net.fit(y, rng=seed, **({"fixed": given} if masked else {"init": {**given, "A": A}}))
        np.testing.assert_allclose(fit.params["mu"][:, 0], means, atol=0.5)
