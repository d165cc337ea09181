"""The exported free energy against quadrature and brute force, in plain numpy and scipy."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import symlimits as sl
from tests.support import exported

D, H, K, T = sl.dims("D H K T")
W, s = sl.param("W", (D, H)), sl.param("s", domain="positive")
rng = np.random.default_rng(0)
N = 4
ROOTS = np.tril(rng.normal(size=(N, 2, 2))) / 3 + np.eye(2) / 2
VALUES = {
    "W": rng.normal(size=(3, 2)),
    "s": 0.7,
    "sigma2": 0.7,
    "gamma": 1.3,
    "y": rng.poisson(2, (N, 3)),
    "z_mean": rng.normal(size=(N, 2)),
    "z_cov": ROOTS @ ROOTS.mT,
    "z_var": rng.uniform(0.2, 1, (N, 2)),
}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
GRID = np.array(list(itertools.product(NODES, repeat=2)))
MASS = np.outer(WEIGHTS, WEIGHTS).ravel() / (2 * np.pi)


def by_quadrature(log_joint, cov=VALUES["z_cov"]):
    """F for a smooth log_joint(y, z), which takes a stack of z."""
    each = [
        MASS @ log_joint(y, m + GRID @ np.linalg.cholesky(c).T)
        + stats.multivariate_normal(m, c).entropy()
        for y, m, c in zip(VALUES["y"], VALUES["z_mean"], cov, strict=True)
    ]
    return np.mean(each)


def noise(y, mean, var=0.7):
    return stats.norm.logpdf(y, mean, np.sqrt(var)).sum(-1)


def normal_mean(function, mean, var):
    density = stats.norm(mean, np.sqrt(var)).pdf
    nodes, weights = special.roots_legendre(80)
    u = 10 * np.append(nodes + 1, -nodes - 1)  # a rule on either side of the kink
    return 10 * np.tile(weights, 2) @ (function(u) * density(u))


def standard(shape=H):
    return sl.latent("z", sl.Normal(0, var=1), shape=shape)


@pytest.mark.parametrize("posterior", ["gaussian", "mean_field"])
@pytest.mark.parametrize(
    ("child", "log_p"),
    [
        (lambda u: sl.Normal(u, var=s), noise),
        (lambda u: sl.Normal(u**2, var=s), lambda y, u: noise(y, u**2)),
        (lambda u: sl.Normal(u, var=sl.exp(u / 2)), lambda y, u: noise(y, u, np.exp(u / 2))),
        (lambda u: sl.Poisson(sl.exp(u)), lambda y, u: stats.poisson.logpmf(y, np.exp(u)).sum(-1)),
    ],
    ids=["linear", "square", "heteroscedastic", "poisson"],
)
def test_smooth_models(child, log_p, posterior):
    net = sl.Network(sl.observed("y", child(W @ standard())))
    cov = VALUES["z_cov"] if posterior == "gaussian" else VALUES["z_var"][..., None] * np.eye(2)
    wanted = by_quadrature(lambda y, z: noise(z, 0, 1) + log_p(y, z @ VALUES["W"].T), cov)
    assert sl.to_numpy(net.free_energy(posterior=posterior))(**VALUES) == pytest.approx(
        wanted, 1e-9
    )


def sparse_coding_terms():
    """⟨|z|⟩ and the mean squared residual, each per entry, and the entropy of q."""
    variances = np.diagonal(VALUES["z_cov"], 0, 1, 2)
    pairs = zip(VALUES["z_mean"].flat, variances.flat, strict=True)
    size = np.mean([normal_mean(np.abs, m, v) for m, v in pairs])
    entropy = by_quadrature(lambda y, z: 0 * z[:, 0])
    squares = by_quadrature(lambda y, z: ((y - z @ VALUES["W"].T) ** 2).mean(-1)) - entropy
    return size, squares, entropy


def test_sparse_coding_with_weights_and_with_its_scales_eliminated():
    net, (size, squares, entropy) = sl.models.sparse_coding(), sparse_coding_terms()
    prior, likelihood = (
        -2 * (np.log(2.6) + size / 1.3),
        -1.5 * (np.log(1.4 * np.pi) + squares / 0.7),
    )
    for export in (sl.to_numpy, sl.to_mpmath):
        function = export(net.free_energy())
        assert float(function(**VALUES)) == pytest.approx(prior + likelihood + entropy, 1e-9)
    found = function(**VALUES, z_weight=3, y_weight=0.5)
    assert float(found) == pytest.approx(3 * prior + likelihood / 2 + entropy, 1e-9)
    objective = net.free_energy(eliminate=["sigma2", "gamma"])
    values = {name: VALUES[name] for name in ("W", "y", "z_mean", "z_cov")}
    entropies = stats.laplace(0, size).entropy(), stats.norm(0, np.sqrt(squares)).entropy()
    found = exported(objective, "numpy")(**values, z_weight=2)
    assert found == pytest.approx(entropy - 4 * entropies[0] - 3 * entropies[1], 1e-9)
    assert r"H\log(2e\gamma" in objective._repr_latex_()


def test_a_rectified_mean():
    net = sl.Network(sl.observed("y", sl.Normal(sl.maximum(2 * standard(()) - 1, 0), var=s)))
    found = sl.to_numpy(net.free_energy())(y=[1.5], z_mean=[0.3], z_cov=[0.8], s=0.7)
    q = stats.norm(0.3, np.sqrt(0.8))

    def integrand(z):
        log_joint = stats.norm.logpdf([z, 1.5], [0, max(2 * z - 1, 0)], [1, np.sqrt(0.7)]).sum()
        return q.pdf(z) * log_joint

    assert found == pytest.approx(integrate.quad(integrand, -9, 9, points=[0.5])[0] + q.entropy())


def decoded():
    return sl.Network(sl.observed("y", sl.Normal(sl.function("f", D)(W.T @ W @ standard()), var=s)))


def test_a_function_is_averaged_over_the_draws():
    net = sl.Network(sl.observed("y", sl.Normal(sl.function("f", D)(standard()), var=s)))
    draws = rng.normal(size=(5, N, 2))

    def f(z):
        return np.tanh(z @ VALUES["W"].T)

    z = VALUES["z_mean"] + np.einsum("nhk,snk->snh", np.linalg.cholesky(VALUES["z_cov"]), draws)
    exact = by_quadrature(lambda y, z: noise(z, 0, 1))
    found = sl.to_numpy(net.free_energy())(**VALUES, f=f, z_noise=draws)
    assert found == pytest.approx(exact + noise(VALUES["y"], f(z)).mean(), 1e-12)
    z = VALUES["z_mean"] + np.sqrt(VALUES["z_var"]) * draws
    exact = by_quadrature(lambda y, z: noise(z, 0, 1), VALUES["z_var"][..., None] * np.eye(2))
    best = noise(VALUES["y"], f(z), ((VALUES["y"] - f(z)) ** 2).mean()).mean()
    function = sl.to_numpy(net.free_energy(posterior="mean_field", eliminate="s"))
    assert function(**VALUES, f=f, z_noise=draws) == pytest.approx(exact + best, 1e-12)


def test_so_is_a_term_without_a_closed_mean():
    draws = rng.normal(size=(5, N, 2))
    z = VALUES["z_mean"] + np.einsum("nhk,snk->snh", np.linalg.cholesky(VALUES["z_cov"]), draws)
    exact = by_quadrature(lambda y, z: noise(y, z @ VALUES["W"].T))
    found = sl.to_numpy(sl.models.sparse_coding(prior="cauchy").free_energy())
    prior = stats.cauchy.logpdf(z, scale=VALUES["gamma"]).sum(-1).mean()
    assert found(**VALUES, z_noise=draws) == pytest.approx(exact + prior, 1e-12)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_gradients(backend):
    library = pytest.importorskip(backend)
    z = sl.latent("z", sl.Laplace(0, sl.param("gamma", domain="positive")), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(sl.function("f", D)(W @ z), var=s)))
    objective = net.free_energy(eliminate=["s", "gamma"])
    point = {name: VALUES[name] for name in ("W", "z_mean", "z_cov")}
    rest = {"y": VALUES["y"], "z_noise": rng.normal(size=(3, N, 2)), "f": lambda u: u**3 / 9}
    function = exported(objective, backend)
    if backend == "jax":
        gradient = library.jit(
            library.grad(lambda given: function(**given, **rest)),
            compiler_options={"xla_backend_optimization_level": 0},
        )(point)
    else:
        leaves = {name: library.tensor(value, requires_grad=True) for name, value in point.items()}
        function(**leaves, **rest).backward()
        gradient = {name: leaf.grad for name, leaf in leaves.items()}
    plain = sl.to_numpy(objective)
    for name, value in point.items():
        way = rng.normal(size=value.shape)
        above, below = (plain(**point | {name: value + t * way}, **rest) for t in (1e-6, -1e-6))
        assert np.sum(np.asarray(gradient[name]) * way) == pytest.approx(
            (above - below) / 2e-6, 1e-6
        )


@pytest.mark.parametrize(
    ("child", "log_p"),
    [
        (lambda b: sl.Normal(W @ b, var=s), lambda y, b, w: noise(y, w @ b)),
        (lambda b: sl.Normal((W @ b) ** 2, var=s), lambda y, b, w: noise(y, (w @ b) ** 2)),
        (lambda b: sl.Normal(W @ b, var=s + b[0]), lambda y, b, w: noise(y, w @ b, 0.7 + b[0])),
        (
            lambda b: sl.Poisson(sl.exp(W @ b)),
            lambda y, b, w: stats.poisson.logpmf(y, np.exp(w @ b)).sum(),
        ),
    ],
    ids=["linear", "square", "switch", "poisson"],
)
def test_bits(child, log_p):
    net = sl.Network(sl.observed("y", child(sl.latent("b", sl.Bernoulli(0.2), shape=H))))
    probs, wanted = np.append([[0, 1]], rng.random((N - 1, 2)), 0), 0
    for (y, p), b in itertools.product(zip(VALUES["y"], probs, strict=True), np.ndindex(2, 2)):
        mass = stats.bernoulli.pmf(b, p).prod()
        log_joint = stats.bernoulli.logpmf(b, 0.2).sum() + log_p(y, np.array(b), VALUES["W"])
        wanted += (mass * log_joint + special.entr(mass)) / N
    found = sl.to_numpy(net.free_energy(posterior="mean_field"))(**VALUES, b_probs=probs)
    assert found == pytest.approx(wanted, 1e-12)


def test_spike_and_slab():
    bits = sl.latent("b", sl.Bernoulli(0.2), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(W @ (bits * standard()), var=s)))
    p, cov, wanted = np.array([0.3, 0.9]), VALUES["z_var"][..., None] * np.eye(2), 0
    for b in np.ndindex(2, 2):
        mass, weights = stats.bernoulli.pmf(b, p).prod(), VALUES["W"] * b
        given = by_quadrature(lambda y, z, w=weights: noise(z, 0, 1) + noise(y, z @ w.T), cov)
        wanted += mass * (given + stats.bernoulli.logpmf(b, 0.2).sum()) + special.entr(mass)
    function = sl.to_numpy(net.free_energy(posterior="mean_field"))
    assert function(**VALUES, b_probs=np.tile(p, (N, 1))) == pytest.approx(wanted, 1e-10)


def test_at_the_posterior_of_a_mixture_it_is_the_likelihood():
    net, data = sl.models.gmm(), np.append(rng.normal(size=(20, 2)), 3 + rng.normal(size=(9, 2)), 0)
    fit = net.fit(data, dims={"K": 2}, rng=0, tol=1e-9)
    values = {"y": data, "z_probs": fit.posterior(data)["z"].probs}
    function = sl.to_numpy(net.free_energy(posterior="mean_field"))
    assert function(**fit.params, **values) == pytest.approx(fit.log_likelihood, 1e-10)
    function = sl.to_numpy(net.free_energy(posterior="mean_field", eliminate=net.params))
    assert function(**values) == pytest.approx(fit.log_likelihood, 1e-10)


def test_a_chain_with_categorical_data():
    first, moves = sl.param("first", K, "simplex"), sl.param("moves", (K, K), "simplex")
    c = sl.chain("c", sl.Categorical(first), lambda before: sl.Categorical(moves[before]), T)
    net = sl.Network(sl.observed("y", sl.Categorical(sl.param("emits", (K, D), "simplex")[c])))
    shapes = {"first": (2,), "moves": (2, 2), "emits": (2, 4), "c_probs": (N, 3, 2)}
    values = {n: rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for n, shape in shapes.items()}
    data, wanted = rng.integers(4, size=(N, 3)), 0
    for (y, q), path in itertools.product(
        zip(data, values["c_probs"], strict=True), np.ndindex(2, 2, 2)
    ):
        mass = q[range(3), path].prod()
        joint = values["first"][path[0]] * values["moves"][path[:-1], path[1:]].prod()
        wanted += mass * np.log(joint * values["emits"][path, y].prod() / mass) / N
    found = sl.to_numpy(net.free_energy(posterior="mean_field"))(**values, y=data)
    assert found == pytest.approx(wanted, 1e-12)


def test_a_plate_with_an_input():
    x = sl.input("x", H, repeat=T)
    net = sl.Network(sl.observed("y", sl.Normal(x @ standard(), var=s)))
    found = sl.to_numpy(net.free_energy())(**VALUES, x=np.tile(VALUES["W"], (N, 1, 1)))
    assert found == pytest.approx(
        by_quadrature(lambda y, z: noise(z, 0, 1) + noise(y, z @ VALUES["W"].T))
    )


def with_prior(prior):
    return sl.Network(sl.observed("y", sl.Normal(sl.latent("u", prior), var=s)))


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (sl.models.gmm, {}, "'z' is categorical.*mean_field"),
        (sl.models.lds, {}, "'z' is a chain.*mean_field"),
        (sl.models.ppca, {"posterior": "exact"}, "choose from"),
        (sl.models.ppca, {"eliminate": ["V"]}, "'V'.* no parameter"),
        (sl.models.sigmoid_belief_net, {"posterior": "mean_field"}, "'y' needs a sum.*'z'"),
        (
            lambda: sl.Network(sl.observed("y", sl.Normal(1 / standard(), var=1))),
            {},
            "'y'.* undefined",
        ),
        (lambda: with_prior(sl.Gamma(2, rate=1)), {}, "'u' is positive"),
        (lambda: with_prior(sl.Uniform(-1, 1)), {}, "'u' has a bounded support"),
        (decoded, {"eliminate": "W"}, "'W' has no closed form"),
        (
            lambda: with_prior(sl.Normal(sl.param("a") + sl.param("b"), var=1)),
            {"eliminate": ["a", "b"]},
            "'a' and 'b' hold each other",
        ),
    ],
)
def test_refusals(net, options, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        net().free_energy(**options)


def test_a_shared_latent_and_a_prior():
    w = sl.latent("w", sl.Normal(0, var=2), shape=H, shared=True)
    noisy = sl.param("s", domain="positive", prior=sl.InverseGamma(2, 3))
    net = sl.Network(sl.observed("y", sl.Normal(sl.input("x", H) @ w, var=noisy)))
    x, y = VALUES["z_mean"], VALUES["y"][:, 0]
    cov = np.linalg.inv(np.eye(2) / 2 + x.T @ x / 0.7)
    values = {"x": x, "y": y, "s": 0.7, "w_mean": cov @ x.T @ y / 0.7, "w_cov": cov}
    evidence = stats.multivariate_normal(cov=2 * x @ x.T + 0.7 * np.eye(N)).logpdf(y)
    wanted = (evidence + stats.invgamma(2, scale=3).logpdf(0.7)) / N
    function = sl.to_numpy(net.free_energy())
    assert function(**values) == pytest.approx(wanted, 1e-12)
    halves = [function(**values | {"x": x[k::2], "y": y[k::2]}, N=N) for k in (0, 1)]
    assert np.mean(halves) == pytest.approx(wanted, 1e-12)
