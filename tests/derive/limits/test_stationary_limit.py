"""Each limit equals Q at a fit to data of another model, and differs from it elsewhere."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special, stats

import symlimits as sl
from symlimits.expressions import Expect
from symlimits.graph.priors import param
from symlimits.lowering import COUNT, WEIGHTS, evaluate

D, H, K, T = sl.dims("D H K T")
s, rates = sl.param("s", domain="positive"), sl.param("r", (K, D), "positive")
lam = sl.param("lam", K, "simplex")
c = sl.latent("c", sl.Categorical(lam))
chain = sl.chain(
    "c", sl.Categorical(lam), lambda last: sl.Categorical(sl.param("A", (K, K), "simplex")[last]), T
)
bit = sl.latent("bit", sl.Bernoulli(sl.param("p", domain="unit")))
x, w, exposure = sl.input("x", H), sl.param("w", H), sl.input("exposure")

rng = np.random.default_rng(0)
COUNTS = 1.0 * rng.integers(0, 4, (120, 3)) + np.outer(rng.random(120) < 0.4, [4, 0, 3])
COLUMNS = np.column_stack([np.ones(120), rng.normal(size=120) + COUNTS[:, 0] / 5])
EXPOSURE = rng.uniform(0.5, 2, 120)
REAL = COUNTS + rng.random(COUNTS.shape)


def network(distribution):
    return sl.Network(sl.observed("y", distribution))


def limit(net, **options):
    return net.limit(stationary=True, **options)


LATENT = {  # the distribution, its data, and whether statistics stay
    "gaussian": (sl.Normal(sl.param("m", (K, D))[c], var=rates[c]), REAL, False),
    "switch": (sl.Normal(sl.param("m", 2)[bit], var=s + 3 * s * bit), REAL[:, 0], False),
    "poisson": (sl.Poisson(rates[c]), COUNTS, True),
    "binomial": (sl.Binomial(7, sl.param("p", (K, D), "unit")[c]), COUNTS, True),
    "gamma of known shape": (sl.Gamma(3, rate=rates[c]), REAL, True),
    "poisson chain": (sl.Poisson(rates[chain]), COUNTS.reshape(6, 20, 3), True),
}


@pytest.mark.parametrize("row", LATENT)
def test_mixtures_and_chains(row):
    distribution, data, statistics = LATENT[row]
    net = network(distribution)
    assert limit(net).has(Expect) is statistics
    value, dims = sl.to_numpy(limit(net)), {"K": 2} if "K" in net.dims else {}
    fit = net.fit(data, dims=dims, rng=0, tol=1e-9)
    assert value(**fit.params, **fit.dims, **fit.statistics) == pytest.approx(fit.Q, abs=1e-6)
    other = net.audit(data[:5], fit.params)
    assert abs(value(**other.params, **other.dims, **other.statistics) - other.Q) > 1e-3


def test_the_poisson_mixture_of_the_literature():
    values = {"lam": np.array([0.3, 0.7]), "r": np.array([[1.0, 2, 3], [5, 0.5, 2]])}
    right = values["lam"] @ (
        np.log(values["lam"]) + (special.xlogy(*[values["r"]] * 2) - values["r"]).sum(1)
    )
    base = -special.gammaln(COUNTS + 1).sum(1).mean()
    found = mean_of(limit(network(sl.Poisson(rates[c]))), **values, y=COUNTS)
    assert found == pytest.approx(right + base)


def mean_of(expr, **values):
    return evaluate(expr, {**values, WEIGHTS.key: np.ones(120), COUNT.key: 120, "N": 120})


REGRESSIONS = {  # the distribution, and scipy's with the same linear predictor
    "poisson": (lambda: sl.Poisson(sl.exp(w @ x)), lambda u: stats.poisson(np.exp(u))),
    "exposure": (
        lambda: sl.Poisson(exposure * sl.exp(w @ x)),
        lambda u: stats.poisson(EXPOSURE * np.exp(u)),
    ),
    "binomial": (
        lambda: sl.Binomial(7, sl.sigmoid(w @ x)),
        lambda u: stats.binom(7, special.expit(u)),
    ),
    "offset": (
        lambda: sl.Binomial(7, logits=w @ x + exposure),
        lambda u: stats.binom(7, special.expit(u + EXPOSURE)),
    ),
}


@pytest.mark.parametrize("row", REGRESSIONS)
def test_regressions_against_scipy(row):
    declared, peer = REGRESSIONS[row]
    expr, y = limit(network(declared())), COUNTS[:, 0]

    def energy(weights):
        return peer(COLUMNS @ weights).logpmf(y).mean()

    def gap(weights):
        return energy(weights) - mean_of(expr, w=weights, x=COLUMNS, y=y, exposure=EXPOSURE)

    best = optimize.minimize(lambda weights: -energy(weights), [0, 0], tol=1e-9).x
    assert abs(gap(best)) < 1e-6 and abs(gap(best + 0.2)) > 1e-2


def test_a_prior_leaves_its_term():
    a, b = sl.param("a", domain="positive"), sl.param("b", domain="positive")
    v = param("v", domain="positive", prior=sl.InverseGamma(a, b))
    net = network(sl.Normal(sl.param("m"), var=v))
    assert sp.expand(limit(net) - net.limit() - (b / v - a - 1) / net.dims["N"]) == 0


def test_a_prior_on_the_weights_of_a_mixture_shifts_its_moments():
    alpha, y = np.array([30.0, 4]), COUNTS[:, 0]
    weights = param("lam", 2, "simplex", prior=sl.Dirichlet(alpha))
    chosen = sl.latent("c", sl.Categorical(weights))
    expr = limit(network(sl.Poisson(sl.param("r", 2, "positive")[chosen])))
    share, rate = np.array([0.5, 0.5]), np.array([1.0, 5])
    for _ in range(300):  # the textbook's MAP EM
        log_joint = np.log(share) + stats.poisson.logpmf(y[:, None], rate)
        q = special.softmax(log_joint, axis=1)
        share, rate = (q.sum(0) + alpha - 1) / (120 + alpha.sum() - 2), y @ q / q.sum(0)
    assert mean_of(expr, lam=share, r=rate, y=y) == pytest.approx(np.sum(q * log_joint) / 120)


def test_a_lasso_leaves_its_penalty_even_at_a_kink():
    expr = limit(network(sl.Poisson(sl.exp(param("w", H, prior=sl.Laplace(0, 0.01)) @ x))))
    y, columns = COUNTS[:, 0], COLUMNS * [1, 0.01]
    best = np.array([np.log(y.mean() - 100 / 120), 0])  # the second weight is switched off
    energy = stats.poisson.logpmf(y, np.exp(columns @ best)).mean()
    assert mean_of(expr, w=best, x=columns, y=y) == pytest.approx(energy)


def test_it_is_the_entropy_limit_where_that_is_reached():
    first, second = (sl.observed(n, sl.Normal(sl.param(f"m{n}"), var=s)) for n in "ab")
    shared = sl.latent("w", sl.Normal(0, var=sl.param("a", domain="positive")), H, shared=True)
    regression = network(sl.Normal(shared @ x, var=s))
    for net in (sl.models.ppca(), sl.Network(first, second), regression):
        assert limit(net) == net.limit()


@pytest.mark.parametrize(
    ("net", "options", "node"),
    [
        (sl.models.ppca(), {"fixed": ["W"]}, "z"),
        (sl.models.ppca(), {"fixed": ["sigma2"]}, "y"),
        (sl.models.ppca(), {"posterior": "truncated"}, "z"),
        (sl.models.sigmoid_belief_net(), {"posterior": "mean_field"}, "y"),
        (network(sl.Logistic(sl.param("m"), s)), {}, "y"),
        (network(sl.Poisson(rates[c])), {"fixed": ["r"]}, "y"),
        (network(sl.Poisson(rates[c])), {"fixed": ["lam"]}, "c"),
    ],
)
def test_without_a_proof_there_is_no_limit(net, options, node):
    with pytest.raises(sl.NoEntropyLimit, match=f"belongs to '{node}'"):
        limit(net, **options)


def test_a_moment_stays_where_no_equation_fixes_it():
    tied = sl.latent("c", sl.Categorical(logits=sl.param("t") * np.arange(3.0)))
    assert limit(network(sl.Normal(0, var=sl.param("v", 3, "positive")[tied]))).has(Expect)
