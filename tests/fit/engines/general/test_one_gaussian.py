"""The Gaussian q of independent points: its free energy, its gaps, and what it learns."""

import pickle
from functools import cache

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special, stats

import symlimits as sl
from symlimits.derive.posterior.kinds import KINDS
from symlimits.derive.posterior.unknowns import NoPlan, PlanSizes, Unknowns
from symlimits.fit import setup
from symlimits.fit.engines.base import StepHints
from symlimits.fit.m_step.floors import Floors
from symlimits.fit.m_step.maximiser import Maximiser
from symlimits.fit.problem import Problem
from tests.support import assert_monotone

pytestmark = pytest.mark.filterwarnings("error")

W = np.random.default_rng(0).standard_normal((6, 2))
D, H = sl.dims("D H")
weights, scale = sl.param("W", (D, H)), sl.param("s", domain="positive")


@cache
def model(name, **options):
    return getattr(sl.models, name)(**options)


def foreign(count):
    """From none of the models: dependent heavy-tailed sources, and skewed noise."""
    rng = np.random.default_rng(count)
    sources = rng.standard_t(4, (count, 2)) * np.sqrt(rng.gamma(3, 1 / 3, (count, 1)))
    return sources @ W.T + rng.gamma(4, 0.3, (count, 6)) - 1.2


GAPS = [
    ("sparse_coding", {}, {}, True),
    ("sparse_coding", {}, {"gamma": 0.4}, True),
    ("sparse_coding", {}, {"W": W}, True),
    ("sparse_coding", {"noise": "laplace"}, {}, True),
    ("ppca", {"noise": "laplace"}, {}, True),
    ("factor_analysis", {"noise": "laplace"}, {}, True),
    ("sparse_coding", {"prior": "student_t"}, {}, True),
    ("sparse_coding", {"prior": "student_t"}, {"nu": 1.0}, False),
    ("sparse_coding", {"prior": "student_t"}, {"W": W / 2}, False),
    ("sparse_coding", {"prior": "cauchy"}, {}, False),
]


@pytest.mark.parametrize("count", [100, 500])
@pytest.mark.parametrize(("name", "options", "fixed", "vanishes"), GAPS)
def test_the_fitted_gap_agrees_with_the_verdict(name, options, fixed, vanishes, count):
    net = model(name, **options)
    gap = net.gap(fixed=fixed, posterior="gaussian").total
    fit = net.fit(foreign(count), dims={"H": 2}, fixed=fixed, rng=0)
    assert fit.engine == "gaussian" and fit.converged and fit.log_likelihood is None
    assert gap.vanishes is fit.limit_holds is vanishes
    assert abs(fit.Q - fit.Q_bar) < 2e-5 if vanishes else abs(fit.Q - fit.Q_bar) > 0.05
    assert_monotone(fit)
    known = {**fit.params, **fit.dims, **fit.statistics}
    limit = sl.to_numpy(net.free_energy_limit())(**known)
    assert fit.free_energy - limit == pytest.approx(sl.to_numpy(gap.expr)(**known), abs=1e-9)


@pytest.mark.parametrize(
    ("prior", "fixed"), [("cauchy", ()), ("student_t", "nu"), ("student_t", "W")]
)
def test_a_counterexample_for_the_exact_posterior_uses_no_approximation(prior, fixed):
    gap = model("sparse_coding", prior=prior).gap(fixed=fixed)
    assert gap.total.vanishes is gap["z"].vanishes is False and gap["y"].vanishes
    assert "quadrature engine" in gap.total.reason


@pytest.mark.parametrize("change", [{}, {"sigma2": 1e-4}, {"mu": 100 * W[:, 0]}])
def test_quadrature_is_exact_however_narrow_or_far_the_posterior(change):
    net, data = model("ppca"), foreign(100)
    params = {"W": W[:, :1], "mu": np.zeros(6), "sigma2": 2.0, **change}
    exact, grid = (net.fit(data, fixed=params, posterior=kind) for kind in ("exact", "quadrature"))
    assert (grid.free_energy, grid.Q) == pytest.approx((exact.free_energy, exact.Q), abs=1e-7)


def linear(prior, noise):
    return sl.Network(sl.observed("y", noise(weights @ sl.latent("z", prior, shape=H))))


def hyperbolic(x, loc, scale):
    return -sp.log(sp.cosh((x - loc) / scale)) - sp.log(sp.pi * scale)


def normal(mean):
    return sl.Normal(mean, var=scale**2)


S, STANDARD = 0.7, sl.Normal(0, var=1)
# The prior and the noise, as declared and in scipy.
TWINS = {
    "laplace": (sl.Laplace(0, scale), normal, stats.laplace(0, S), lambda a: stats.norm(a, S)),
    "cauchy, laplace noise": (
        sl.Cauchy(0, scale),
        lambda a: sl.Laplace(a, scale),
        stats.cauchy(0, S),
        lambda a: stats.laplace(a, S),
    ),
    "gumbel, t noise": (
        sl.Gumbel(0, scale),
        lambda a: sl.StudentT(3, a, scale),
        stats.gumbel_r(0, S),
        lambda a: stats.t(3, a, S),
    ),
    "logistic, poisson": (
        sl.Logistic(0, scale),
        lambda a: sl.Poisson(sl.exp(a)),
        stats.logistic(0, S),
        lambda a: stats.poisson(np.exp(a)),
    ),
    "bernoulli": (
        STANDARD,
        lambda a: sl.Bernoulli(logits=a / scale),
        stats.norm(),
        lambda a: stats.bernoulli(special.expit(a / S)),
    ),
    "a variance that moves": (
        STANDARD,
        lambda a: sl.Normal(a, var=scale * sl.exp(a / 2)),
        stats.norm(),
        lambda a: stats.norm(a, np.sqrt(S * np.exp(a / 2))),
    ),
    "a user's family": (
        None,
        lambda a: sl.Normal(sl.tanh(a), var=scale**2),
        stats.hypsecant(0, S),
        lambda a: stats.norm(np.tanh(a), S),
    ),
}


def free_energy(prior, noise, loadings, y, mean, root, nodes):
    """By the midpoint rule in q's own coordinates."""
    line = np.linspace(-6.5, 6.5, nodes)
    x = np.stack(np.meshgrid(*[line] * len(mean)), -1).reshape(-1, len(mean))
    mass, z, seen = special.softmax(-np.sum(x**2, 1) / 2), mean + x @ root.T, ~np.isnan(y)
    given = noise(z @ loadings[seen].T)
    log_p = (given.logpmf if hasattr(given.dist, "pmf") else given.logpdf)(y[seen]).sum(1)
    entropy = np.linalg.slogdet(2 * np.pi * np.e * root @ root.T)[1] / 2
    return mass @ (log_p + prior.logpdf(z).sum(1)) + entropy


@pytest.mark.parametrize("name", TWINS)
def test_free_energy_against_quadrature(name):
    prior, noise, *twin = TWINS[name]
    domains = {"loc": "real", "scale": "positive"}
    net = linear(prior or sl.family("Secant", hyperbolic, domains=domains)(0, scale), noise)
    data = np.array([[1, 0, 1, np.nan], [0, 0, 1, 1.0]])
    for size in (2, 1):
        params = {"W": W[:4, :size], "s": S}
        fit = net.fit(data, fixed=params, posterior="gaussian")
        q = fit.posterior(data)["z"]
        points = zip(data, q.mean, np.linalg.cholesky(q.cov), strict=True)
        nodes = 250 if size == 2 else 20_000
        each = [free_energy(*twin, params["W"], *point, nodes) for point in points]
        assert fit.free_energy == pytest.approx(np.mean(each), abs=2e-4 if size == 2 else 2e-7)

    def loss(x):
        return -free_energy(*twin, params["W"], data[0], x[:1], np.exp(x[None, 1:]), 2000)

    best = optimize.minimize(loss, [0.1, -0.5], options={"gtol": 1e-3, "eps": 1e-3})
    assert each[0] == pytest.approx(-best.fun, abs=1e-4)


def test_it_is_exact_for_several_gaussian_latents():
    top = sl.latent("a", sl.Normal(0, var=scale))
    z = sl.latent("z", sl.Normal(top, var=1), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(weights @ z + top, var=0.5)))
    data, params = foreign(100), {"W": W, "s": S}
    exact, ours = (net.audit(data, params, posterior=kind) for kind in ("exact", "gaussian"))
    assert (ours.free_energy, ours.Q) == pytest.approx((exact.log_likelihood, exact.Q), abs=1e-8)
    np.testing.assert_allclose(ours.updates["W"], exact.updates["W"], atol=1e-7)


def test_score_and_audit_find_the_figures_of_the_fit():
    net, data = model("sparse_coding", noise="laplace"), foreign(100)
    data[::3, 1] = data[7] = np.nan
    fit = net.fit(data, dims={"H": 2}, rng=0)
    audit = net.audit(data, fit.params)
    assert audit.stationary and abs(audit.Q - fit.Q) < 1e-5
    assert abs(fit.Q - fit.Q_bar) < 2e-5
    assert fit.score(data) == pytest.approx(fit.free_energy, abs=1e-9)
    assert not net.audit(data, {**fit.params, "b": 1.0}).stationary


def test_overcomplete_directions_are_recovered():
    angles = np.array([0.2, 1.2, 2.3])
    rng, truth = np.random.default_rng(0), np.array([np.cos(angles), np.sin(angles)])
    data = rng.standard_t(1.5, (600, 3)) @ truth.T + 0.5 * rng.standard_normal((600, 2))
    net = model("sparse_coding", prior="student_t")
    fit = net.fit(data, dims={"H": 3}, fixed={"sigma2": 0.25}, rng=0, tol=1e-3, n_init=2)
    found = np.sort(np.arctan2(*fit.params["W"][::-1]) % np.pi)
    np.testing.assert_allclose(found, angles, atol=0.1)


def test_the_units_of_the_data_do_not_matter():
    net, data = model("sparse_coding"), foreign(100)
    plain, large = (net.fit(data * unit, dims={"H": 2}, rng=0) for unit in (1, 1e7))
    assert large.free_energy + 6 * np.log(1e7) == pytest.approx(plain.free_energy, abs=1e-8)


def problem_at(net, data, params):
    setting, values = setup.at_params(net._graph, data, params, frozenset())
    return Problem(setting, "gaussian"), values


@pytest.mark.parametrize(
    ("name", "options", "others"),
    [
        ("sparse_coding", {"prior": "student_t"}, {"nu": 3.0, "sigma2": 0.1}),
        ("ppca", {"noise": "laplace"}, {"mu": W[:, 0], "b": 0.2}),
    ],
)
def test_expansion_carries_q_along_and_raises_f(name, options, others):
    net = model(name, **options)
    problem, params = problem_at(net, foreign(100), {"W": W @ [[5, 3], [0, 4]], **others})
    setting, estimate = problem.setting, problem.settled(params, 1e-6)
    floors = Floors(setting.graph, setting.summary, setting.constants, 0.0)
    # Steps so short that q stays where expansion put it.
    held = {key: q._replace(step=q.step * 1e-11) for key, q in estimate.states.items()}
    after = []
    for expand in (False, True):
        maximise = Maximiser(setting.plan, setting.constants, {}, floors)
        new, motions, *_ = maximise(estimate.values, estimate, expand)
        after.append(problem.e_step(new, held, StepHints(motions)))
    assert estimate.free_energy < after[0].free_energy < after[1].free_energy - 0.05
    # The children cannot tell: only the prior's share changes.
    plain, expanded = (problem.plan.gaps(e.in_full)[1] for e in after)
    assert expanded == pytest.approx(plain, abs=1e-8)


def test_single_sweeps_climb_and_leave_their_state_alone():
    params = {"W": 10 * W, "s": 1.0}
    net = linear(sl.Cauchy(0, scale), lambda a: sl.Laplace(a, 0.05))
    problem, params = problem_at(net, foreign(100), params)
    estimate = problem.e_step(params)
    for _ in range(10):
        before = pickle.dumps(estimate.states)
        following = problem.e_step(params, estimate.states)
        assert following.free_energy >= estimate.free_energy
        assert pickle.dumps(estimate.states) == before
        estimate = following


def test_engine_context_and_state_pickle():
    net = linear(sl.Logistic(0, scale), lambda a: sl.Laplace(a, scale))
    problem, params = problem_at(net, foreign(100), {"W": W, "s": S})
    estimate, chunk = problem.e_step(params), problem.setting.summary.sample
    parts = problem.engine, estimate.context, estimate.states[0]
    first, second = (e.infer(chunk, c, s) for e, c, s in (parts, pickle.loads(pickle.dumps(parts))))
    assert first.free_energy == second.free_energy


@pytest.mark.parametrize(
    ("prior", "mean", "why"),
    [
        (STANDARD, lambda z: weights @ sl.tanh(z), "more than one affine form"),
        (STANDARD, lambda z: 1 / (weights @ z), "undefined"),
        (STANDARD, lambda z: sl.abs(sl.abs(weights @ z) - 1), "kinks"),
        (sl.Exponential(rate=1), lambda z: weights @ z, "real line"),
        (sl.Uniform(-1, 1), lambda z: weights @ z, "real line"),
    ],
)
def test_it_says_why_it_cannot_serve(prior, mean, why):
    net = sl.Network(sl.observed("y", normal(mean(sl.latent("z", prior, shape=H)))))
    with pytest.raises(NoPlan, match=why):
        KINDS["gaussian"].require(Unknowns(net._graph), PlanSizes.of({"H": 2}))


def test_patches_give_localised_oriented_filters():
    datasets = pytest.importorskip("sklearn.datasets")
    image, rng = datasets.load_sample_image("flower.jpg").mean(2), np.random.default_rng(0)
    windows = np.lib.stride_tricks.sliding_window_view(image, (8, 8))
    patches = windows[tuple(rng.integers(windows.shape[:2], size=(2000, 2)).T)].reshape(-1, 64)
    patches = patches - patches.mean(1, keepdims=True)
    scores, _, basis = np.linalg.svd(patches - patches.mean(0), full_matrices=False)
    white, basis = scores[:, :24] * np.sqrt(2000), basis[:24].T
    options = {"fixed": {"sigma2": 0.01}, "tol": 0, "max_iter": 30, "rng": 0}
    fit = model("sparse_coding").fit(white, dims={"H": 24}, **options)

    def pixels_and_orientation(filters):
        shares = filters**2 / np.sum(filters**2, 0)
        power = np.abs(np.fft.fft2(filters.T.reshape(-1, 8, 8), (16, 16))) ** 2
        k = np.fft.fftfreq(16)
        resultant = np.sum(power * np.exp(2j * np.angle(k[:, None] + 1j * k)), (1, 2))
        return np.median(1 / np.sum(shares**2, 0)), np.median(abs(resultant) / power.sum((1, 2)))

    learned = pixels_and_orientation(basis @ fit.params["W"])
    chance = pixels_and_orientation(basis @ stats.ortho_group.rvs(24, random_state=0))
    assert learned[0] < 0.9 * chance[0] and learned[1] > 2 * chance[1]


@pytest.mark.parametrize("depth", [3, 4, 5])
def test_a_nest_of_brackets_is_not_multiplied_out_into_terms_that_cancel(depth):
    def logistic_map(x):
        for _ in range(depth):
            x = 3.2 * x * (1 - x)
        return x

    z, y = sl.latent("z", sl.Normal(0, var=1)), np.array([0.2, 0.5, 0.9, 1.4])
    mean = sl.param("a") * logistic_map(sl.sigmoid(z))
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=0.2)))
    fit = net.fit(y, init={"a": 1.0}, posterior="gaussian", max_iter=0, tol=0)
    q, t = fit.posterior(y)["z"], np.linspace(-8, 8, 4001)[:, None]
    at = q.mean + np.sqrt(q.var) * t
    log_joint = stats.norm.logpdf(at) + stats.norm.logpdf(
        y, logistic_map(special.expit(at)), 0.2**0.5
    )
    bound = np.average(log_joint, 0, stats.norm.pdf(t[:, 0])) + stats.norm.entropy(0, q.var**0.5)
    assert fit.score(y) == pytest.approx(bound.mean(), abs=1e-8)
