"""The table of gaps: each verdict is derived, and a fit to data of another model agrees with it."""

import pickle

import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.derive import Approximation, Gaps
from symlimits.graph.priors import param
from tests.support import MODELS, assert_monotone, bars

D, H, K = sl.dims("D H K")
s = sl.param("s", domain="positive")
c = sl.latent("z", sl.Categorical(sl.param("lam", K, "simplex")))
mu = sl.param("mu", (K, D))


def mixture(distribution):
    return sl.Network(sl.observed("y", distribution))


def foreign(n, kind="real"):
    """Skewed, bounded clusters, which no model here describes."""
    rng = np.random.default_rng(5)
    causes = rng.exponential(size=(n, 2)) + 3 * (rng.random((n, 2)) < 0.4)
    real = causes @ rng.normal(size=(2, 5)) + rng.uniform(-1.5, 1.5, (n, 5))
    if kind == "binary":
        return 1.0 * ((real > np.median(real, 0)) ^ (rng.random(real.shape) < 0.15))
    return np.round(np.abs(real)) if kind == "count" else real


TABLE = {
    "ppca": (MODELS["ppca"](), "real", {}, True),
    "factor analysis": (MODELS["factor_analysis"](), "real", {}, True),
    "bsc": (MODELS["bsc"](), "real", {}, True),
    **{name: (MODELS[name](), "real", {}, True) for name in MODELS if name.startswith("gmm")},
    "bernoulli mixture": (
        mixture(sl.Bernoulli(sl.param("p", (K, D), "unit")[c])),
        "binary",
        {},
        True,
    ),
    "sbn": (MODELS["sbn"](), "binary", {}, True),
    "ppca, W fixed": (MODELS["ppca"](), "real", {"W": np.eye(5, 2)}, False),
    "ppca, sigma2 fixed": (MODELS["ppca"](), "real", {"sigma2": 2.0}, False),
    "bsc, lam fixed": (MODELS["bsc"](), "real", {"lam": 0.1}, False),
    "logistic": (mixture(sl.Logistic(mu[c], s)), "real", {}, False),
    "gumbel": (mixture(sl.Gumbel(mu[c], s)), "real", {}, False),
    "poisson mixture": (
        mixture(sl.Poisson(sl.param("r", (K, D), "positive")[c])),
        "count",
        {},
        False,
    ),
}


@pytest.mark.parametrize("n", [100, 600])
@pytest.mark.parametrize("row", TABLE)
def test_the_fitted_gap_agrees_with_the_verdict(row, n):
    net, kind, fixed, vanishes = TABLE[row]
    assert net.gap(fixed=fixed).total.vanishes is vanishes
    dims = {name: 1 if row == "sbn" else 2 for name in net.dims if name != "D"}
    fit = net.fit(foreign(n, kind), dims=dims, fixed=fixed, rng=0)
    assert fit.converged and fit.limit_holds is vanishes
    assert abs(fit.Q - fit.Q_bar) < 1e-6 if vanishes else abs(fit.Q - fit.Q_bar) > 1e-3
    assert ("no limit" in repr(fit)) is not vanishes
    assert_monotone(fit)


def test_the_gap_vanishes_at_local_optima_too():
    net = MODELS["bsc"]()
    truth = {"W": bars(3), "sigma2": 1.0, "lam": 0.25}
    data = net.sample(300, truth, rng=0)["y"]
    merged = bars(3)[:, [0, 0, 2, 3, 4, 5]] + np.outer(bars(3)[:, 1], [0, 0, 1, 0, 0, 0])
    best, local = (
        net.fit(data, init={**truth, "W": W}) for W in (bars(3), merged * np.linspace(0.9, 1.1, 6))
    )
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(100, 3)) + [0, 8, 40]).reshape(-1, 1)
    good, poor = (
        MODELS["gmm_diag"]().fit(points, init={"mu": m, "sigma2": 1})
        for m in ([[0], [8], [40]], [[4], [39], [41]])
    )
    for better, worse in ((best, local), (good, poor)):
        assert worse.converged and worse.free_energy < better.free_energy - 0.1
        assert abs(worse.Q - worse.Q_bar) < 1e-6


def test_two_nodes_that_share_a_variance_have_opposite_gaps():
    first, second = (sl.observed(name, sl.Normal(sl.param(f"m{name}"), var=s)) for name in "ab")
    net, rng = sl.Network(first, second), np.random.default_rng(0)
    gap = net.gap()
    assert (gap["a"].vanishes, gap["b"].vanishes, gap.total.vanishes) == (False, False, True)
    fit = net.fit({"a": rng.normal(size=50), "b": 3 * rng.normal(size=50)})
    assert fit.gaps["a"] > 0.1 and fit.gaps["a"] + fit.gaps["b"] == pytest.approx(0, abs=1e-9)


def test_a_variance_at_its_floor_leaves_up_to_a_half():
    data = np.column_stack([foreign(100), np.ones(100)])
    with pytest.warns(sl.ConvergenceWarning, match=r"sigma2\[0, 5\]"):
        fit = MODELS["gmm_diag"]().fit(data, dims={"K": 1})
    assert fit.Q - fit.Q_bar == pytest.approx(0.5) and fit.limit_holds is False
    assert "floor" in fit.plot().get_title()


def test_equations_30_and_31():
    net = sl.models.sparse_coding()
    gap, steps = net.gap(), net.m_step()
    assert gap["z"].expr.doit() == H * (1 - steps["gamma"].expr / net.params["gamma"])
    assert (
        sp.expand(gap["y"].expr.doit() - D / 2 * (1 - steps["sigma2"].expr / net.params["sigma2"]))
        == 0
    )
    assert "gamma" in gap["z"].reason
    assert "borrowed scale" in net.gap(fixed=["gamma"])["z"].reason


@pytest.mark.parametrize("model", ["ppca", "bsc", "mca", "gmm_full", "sbn"])
def test_the_derived_gap_is_the_numeric_one_at_any_parameters(model):
    net = MODELS[model]()
    data = foreign(80, "binary" if model == "sbn" else "real")
    fit = net.fit(data, dims={n: 2 for n in net.dims if n != "D"}, max_iter=0, tol=0, rng=1)
    audit = net.audit(data[:40], fit.params)
    gaps = sl.to_numpy(net.gap())(**audit.params, **audit.dims, **audit.statistics)
    assert abs(gaps["total"]) > 1e-3 and gaps["total"] == pytest.approx(audit.Q - audit.Q_bar)
    assert {name: gaps[name] for name in "zy"} == pytest.approx(audit.gaps)


t = sl.param("t")


@pytest.mark.parametrize(
    ("distribution", "proved"),
    [
        (sl.Normal(mu[c], var=sl.exp(t)), True),
        (sl.Normal(mu[c], var=1 + s), True),
        (sl.Normal(mu[c], var=1 + t**2), False),  # stationary at t = 0 whatever the gap
        (sl.MultivariateNormal(0, mu.T @ mu + s * sl.eye(D)), True),
        (sl.Gamma(s, rate=sl.param("r", K, "positive")[c]), True),
        (sl.Gamma(3, rate=s), False),
        (sl.Beta(s, sl.exp(t)), True),
        (sl.VonMises(mu[c], s), True),
        (sl.StudentT(s, mu[c], sl.exp(t)), True),
        (sl.Geometric(sl.sigmoid(t)), True),
        (sl.Binomial(4, sl.sigmoid(t)), False),
        (sl.LogNormal(t, log_var=s), True),
        (sl.Categorical(logits=mu[c]), True),
        (sl.Dirichlet(sl.param("a", (K, D), "positive")[c]), True),
        (sl.Uniform(0, s), True),
    ],
)
def test_the_general_rule_on_made_up_nodes(distribution, proved):
    assert (mixture(distribution).gap()["y"]._proof is not None) is proved


def test_finding_no_proof_is_not_false():
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    gap = sl.Network(sl.observed("y", sl.Normal(sl.function("f", D)(z), var=s))).gap()
    assert (gap["z"].vanishes, gap["y"].vanishes) == (None, True)
    assert "unspecified function" in gap["z"].reason


def decoded(prior, mean=lambda z: sl.param("W", (D, H)) @ z):
    return sl.Network(sl.observed("y", sl.Normal(mean(sl.latent("z", prior, shape=H)), var=s)))


@pytest.mark.parametrize(
    ("prior", "proved"),
    [
        (sl.Exponential(rate=1), True),
        (sl.Exponential(scale=2), True),
        (sl.Gamma(1, rate=1), True),
        (sl.Gamma(3, rate=1), False),
        (sl.Normal(1, var=1), False),  # it needs a shift, which no offset takes up
    ],
)
def test_a_fixed_prior_borrows_the_scale_of_the_weights(prior, proved):
    assert (decoded(prior).gap()["z"]._proof is not None) is proved


def test_only_motions_that_keep_the_support_are_borrowed():
    """The gap of this prior is 1 - ⟨z⟩. A shift would claim that the rate itself is 0."""
    net = decoded(sl.Exponential(rate=1), lambda z: sl.param("W", (D, H)) @ z + sl.param("b", D))
    assert net.gap(fixed=["W"])["z"]._proof is None
    assert [c.motion for c in net.gap()["z"]._proof if c.motion] == ["scale"]


def test_no_motion_is_borrowed_across_a_jump():
    z = sl.latent("z", sl.Normal(0, var=1))
    net = sl.Network(sl.observed("y", sl.Normal(t * z + sp.sign(z - 1), var=s)))
    assert net.gap()["z"]._proof is None


def test_a_proof_uses_only_what_the_approximation_grants():
    graph = MODELS["ppca"]()._graph
    prior, noise = graph.factors

    def proved(motions, *bounded):
        granted = Approximation(frozenset(("z", m) for m in motions), frozenset(bounded))
        return [gap._proof is not None for gap in Gaps(graph, (), granted, None).values()]

    assert proved(["scale"]) == [True, True]
    assert proved(["shift"]) == proved(["scale"], prior) == [False, True]
    assert proved(["scale"], noise) == [False, False]


@pytest.mark.parametrize(
    ("argument", "fixed", "proved"),
    [
        (lambda z, W: [W @ z + sl.param("b", D)], [], True),
        (lambda z, W: [W @ z + sl.param("b", D)], ["W"], False),
        (lambda z, W: [W @ z, z], [], False),  # the second argument does not scale with W
        (lambda z, W: [W @ sl.tanh(z)], [], False),
    ],
)
def test_an_unspecified_decoder_passes_the_scale_on_to_its_weights(argument, fixed, proved):
    f, W = sl.function("f", D), sl.param("W", (D, H))
    gap = decoded(sl.Normal(0, var=1), lambda z: f(*argument(z, W))).gap(fixed=fixed).total
    assert (gap._proof is not None) is proved
    assert not proved or "differentiable" in gap.reason


def test_a_prior_keeps_a_gradient_from_serving_a_proof():
    def proved(mean_prior, variance_prior):
        mean = param("m", prior=mean_prior)
        variance = param("v", domain="positive", prior=variance_prior)
        return mixture(sl.Normal(mean, var=variance)).gap().total._proof is not None

    assert proved(sl.Normal(0, var=1), None) and not proved(None, sl.InverseGamma(2, 3))


def test_a_network_pickles_between_two_proofs():
    net = MODELS["ppca"]()
    assert net.gap()["y"].vanishes and pickle.loads(pickle.dumps(net)).gap()["z"].vanishes
