"""Updates that are roots, clipped or shortest solutions, against a numeric maximiser of Q."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import symlimits as sl
from symlimits.families.domains import random_point
from symlimits.graph import sized
from tests.support import assert_monotone, standalone, statistics_of

D, H, K = sl.dims("D H K")
real = sl.param("t")
positive, unit = sl.param("t", domain="positive"), sl.param("t", domain="unit")
s = sl.param("s", domain="positive")
z = sl.latent("z", sl.Normal(0, var=1), shape=H)
u = sl.latent("u", sl.Gamma(positive / 2, rate=positive / 2))
c, d = (sl.latent(name, sl.Categorical([0.2, 0.3, 0.5])) for name in "cd")
states = sl.latent("states", sl.Categorical([0.4, 0.6]), shape=H)
levels = sl.param("t", 3)
ridge = sl.param("t", (D, H), prior=sl.Normal(0, var=0.01))

CASES = {
    "a gamma's shape": sl.Gamma(positive, rate=s),
    "one for each state": sl.Gamma(sl.param("t", 3, "positive")[c], rate=s),
    "degrees of freedom": sl.Normal(0, var=1 / u),
    "a concentration on the circle": sl.VonMises(0.5, positive),
    "a beta's shape": sl.Beta(positive, s),
    "Lambert's W": sl.Poisson(sl.exp(sl.param("t", prior=sl.Normal(0, var=0.01)))),
    "a quadratic": sl.Normal(positive, var=positive),
    "a Gumbel's location": sl.Gumbel(real, s),
    "a power": sl.Beta(positive, 1),
    "a clipped variance": sl.Normal(0, var=positive + 1),
    "a clipped mean": sl.Normal(sl.param("t", D, "positive") - 1, var=s),
    "a mean between ends": sl.Normal(3 * sl.param("t", D, "unit"), var=9),
    "a soft threshold": sl.Normal(sl.param("t", D, prior=sl.Laplace(0, 0.01)), var=s),
    "factorial weights": sl.Normal(sl.sum(sl.param("t", (H, 2)) * sl.one_hot(states)), var=s),
    "differences": sl.Normal(levels[c] - levels[d], var=s),
    "a Sylvester equation": sl.MultivariateNormal(ridge @ z, sl.param("S", (D, D), "spd")),
}


@pytest.mark.parametrize("case", CASES)
def test_the_update_is_the_maximiser(case):
    net, rng = sl.Network(sl.observed("y", CASES[case])), np.random.default_rng(1)
    dims = {name: 200 if name == "N" else 2 + (name == "D") for name in net.dims}
    truth, params = (
        {n: random_point(rng, p.domain, sized(p.shape, dims), 0.7) for n, p in net.params.items()}
        for _ in range(2)
    )
    samples, update = net.sample(200, truth, dims=dims, rng=rng), net.m_step()["t"]
    values = {**params, **dims, **statistics_of(net, samples, params, dims)}
    new, priors = sl.to_numpy(update)(**values), sum(f.log_density for f in net._graph.priors)
    objective = sl.to_numpy(net.inner_energy() + priors / 200)

    def loss(t):
        moved = {**params, "t": t.reshape(np.shape(new))}
        return -objective(**moved, **dims, **statistics_of(net, samples, moved, dims))

    ends = {"real": (None, None), "positive": (1e-9, None), "unit": (0, 1)}[net.params["t"].domain]
    best = optimize.minimize(loss, np.ravel(params["t"]), bounds=[ends] * np.size(new), tol=1e-12)
    assert best.fun - 1e-3 < loss(np.ravel(new)) <= best.fun + 1e-9
    assert sl.latex(update) and str(update.steps)
    np.testing.assert_allclose(np.array(sl.to_mpmath(update)(**values), float), new, 1e-8, 1e-10)


@pytest.mark.parametrize("case", ["one for each state", "differences"])
def test_roots_and_shortest_solutions_export(case):
    net, params = sl.Network(sl.observed("y", CASES[case])), {"t": [1.0, 2, 4], "s": 1.5}
    values = params | statistics_of(net, net.sample(200, params, rng=0), params, {})
    update = net.m_step()["t"]
    for function in standalone(update, ["numpy", "torch", "jax"]):
        np.testing.assert_allclose(function(**values), sl.to_numpy(update)(**values), 1e-9)


def test_of_all_solutions_it_is_the_shortest():
    net = sl.Network(sl.observed("y", sl.Normal(sl.sum(levels * [1, 2, 2]), var=1)))
    np.testing.assert_allclose(sl.to_numpy(net.m_step()["t"])(E_y=9.0), [1, 2, 2])


def test_a_root_prints_as_its_equation():
    update = sl.Network(sl.observed("y", sl.Gamma(positive, rate=s))).m_step()["t"]
    assert "ψ(x) = " in str(update) and r"\operatorname{root}" in sl.latex(update)
    assert special.digamma(sl.to_numpy(update)(s=1.0, E_log_y=-30.0)) == pytest.approx(-30, 1e-12)


def test_a_gamma_is_fitted_as_scipy_fits_it():
    y = np.random.default_rng(0).gamma(300, 2, 500)
    fit = sl.Network(sl.observed("y", sl.Gamma(positive, scale=s))).fit(y)
    assert fit.converged and fit.n_iter < 10
    assert fit.params["t"] == pytest.approx(stats.gamma.fit(y, floc=0)[0], 1e-6)


def test_the_m_step_of_a_bound_is_the_multiplicative_update():
    weights = sl.param("W", (D, H), "positive")
    sources = sl.latent("z", sl.Gamma(0.5, rate=1), shape=H)
    net, rng = sl.Network(sl.observed("y", sl.Poisson(weights @ sources))), np.random.default_rng(0)
    W = np.tile(np.eye(5), (2, 1)) + 0.02
    y = net.sample(40, {"W": 9 * W * rng.gamma(2, size=W.shape)}, rng=rng)["y"]
    fit = net.fit(y, init={"W": W}, max_iter=1, tol=0, accelerate=False)
    shape, rate = np.ones((len(y), 5)), 1 + W.sum(0)
    for _ in range(300):
        geometric = np.exp(special.digamma(shape)) / rate
        shape = 0.5 + geometric * (y / (geometric @ W.T) @ W)
    wanted = W * ((y / (geometric @ W.T)).T @ geometric) / (shape / rate).sum(0)
    np.testing.assert_allclose(fit.params["W"], wanted, 0.03)  # the first E-step is a rough one
    assert_monotone(net.fit(y, init={"W": W}, max_iter=15, tol=0))


@pytest.mark.parametrize(("size", "df"), [(3, 4.5), (7, 6.6), (12, 34.0)])
def test_a_wisharts_degrees_of_freedom_are_no_root_beyond_the_poles(size, df):
    net, scale = sl.Network(sl.observed("y", sl.Wishart(positive + 4, sl.eye(D)))), np.eye(size)
    y = stats.wishart(df, scale).rvs(100, random_state=0)
    best = optimize.minimize_scalar(
        lambda v: -stats.wishart(v, scale).logpdf(y.T).sum(), bounds=(size - 1 + 1e-6, 99)
    )
    fit, update = net.fit(y, init={"t": 50}, accelerate=False), net.m_step()["t"]
    exported = (export(update)(D=size, **fit.statistics) for export in (sl.to_numpy, sl.to_mpmath))
    for found in (fit.params["t"], *exported):
        assert float(found) + 4 == pytest.approx(best.x, rel=1e-5)
