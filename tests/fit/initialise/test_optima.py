"""A default start leads to the best optimum, where a careless one would not."""

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.datasets import load_iris

import symlimits as sl
from tests.fit.declared import (
    D,
    H,
    J,
    K,
    M,
    P,
    T,
    converged,
    fitted,
    level_of,
    noisy,
    observing,
    positive,
)
from tests.support import reference

X = sl.input("x")


def test_orange_trees_grow_as_lme4_finds():
    found, trees = reference("orange")
    size = sl.latent("size", sl.Normal(P("m"), var=positive("v")))
    net = noisy(size * sl.sigmoid((sl.input("age", repeat=M) - P("mid")) / positive("width")))
    for seed in range(3):
        data = {"y": trees.circumference, "age": trees.age}
        fit = converged(net, data, groups=trees.Tree, rng=seed)
        assert 5 * fit.log_likelihood == pytest.approx(found["loglik"], abs=1e-3)


# The mean as declared and in numpy, the true parameters, and the range of the input.
CURVES = {
    "decay": (
        P("a") * sl.exp(-positive("k") * X) + P("c"),
        lambda x, a, k, c: a * np.exp(-k * x) + c,
        (5, 2e-5, 1),
        (0, 2e5),
    ),
    "saturation": (
        P("a") * X / (positive("k") + X),
        lambda x, a, k: a * x / (k + x),
        (5, 2e-7),
        (0, 1e-6),
    ),
    "bump": (
        P("a") * sl.exp(-((X - P("c")) ** 2) / (2 * positive("w") ** 2)),
        lambda x, a, c, w: a * np.exp(-((x - c) ** 2) / (2 * w**2)),
        (5, 1990, 4),
        (1950, 2020),
    ),
    "step": (
        P("a") * sl.sigmoid(P("b") + P("w") * X),
        lambda x, a, b, w: a * special.expit(b + w * x),
        (5, 400, -0.2),
        (1950, 2020),
    ),
    "logarithmic width": (
        P("a") * sl.tanh((X - P("c")) / sl.exp(P("w"))),
        lambda x, a, c, w: a * np.tanh((x - c) / np.exp(w)),
        (5, 3e6, 13),
        (0, 5e6),
    ),
    "hinge": (
        P("a") * sl.maximum(X - P("c"), 0) + P("b"),
        lambda x, a, c, b: a * np.maximum(x - c, 0) + b,
        (0.3, 1995, 1),
        (1950, 2020),
    ),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_is_found_in_any_units(name):
    mean, curve, truth, ends = CURVES[name]
    rng = np.random.default_rng(0)
    x = rng.uniform(*ends, 120)
    y = curve(x, *truth) + 0.3 * rng.normal(size=120)
    best = optimize.curve_fit(curve, x, y, truth)[0]
    fit = converged(noisy(mean), {"x": x, "y": y})
    assert fit.params["s"] <= np.mean((y - curve(x, *best)) ** 2) * (1 + 1e-6)


def test_a_latent_inside_a_function_starts_among_the_inputs():
    onset = sl.latent("onset", sl.Normal(P("m"), var=positive("v")))
    net = noisy(sl.sigmoid((sl.input("x", repeat=M) - onset) / positive("w")))
    x, truth = np.tile(np.linspace(1980, 2020, 8), (25, 1)), {"m": 2003, "v": 9, "w": 4, "s": 0.01}
    data = {"x": x, "y": net.sample(25, truth, inputs={"x": x}, rng=0)["y"]}
    best = converged(net, data, init=truth)
    assert converged(net, data).log_likelihood == pytest.approx(best.log_likelihood, abs=1e-6)


@pytest.mark.parametrize("init", [{}, {"ell": 0.005}, {"ell": 1e9}])
def test_the_length_scale_of_a_kernel_is_found_from_anywhere(init):
    t = sl.input("t", T)
    near = sl.exp(-((t[:, None] - t[None, :]) ** 2) / (2 * positive("ell") ** 2))
    net = noisy(sl.latent("f", sl.MultivariateNormal(0, 0.999 * near + 0.001 * sl.eye(T))))
    times, truth = np.tile(np.arange(6.0), (30, 1)), {"ell": 2, "s": 0.2}
    data = {"t": times, "y": net.sample(30, truth, inputs={"t": times}, rng=0)["y"]}
    wanted = converged(net, data, init=truth).params["ell"]
    assert converged(net, data, init=init).params["ell"] == pytest.approx(wanted, 1e-4)


@pytest.mark.parametrize("init", [{}, {"W": 1, "G": 1}])
def test_a_nonnegative_factorisation_has_full_rank(init):
    rng = np.random.default_rng(1)
    y = rng.poisson(rng.gamma(1, 1, (60, 3)) @ (0.1 + 4 * np.kron(np.eye(3), np.ones(4))))
    W, G = rng.gamma(2, size=(12, 3)), rng.gamma(2, size=(60, 3))
    for _ in range(3000):  # Lee & Seung's updates
        W *= (y / (G @ W.T + 1e-300)).T @ G / G.sum(0)
        G *= y / (G @ W.T + 1e-300) @ W / W.sum(0)
    best = np.sum(special.xlogy(y, G @ W.T) - G @ W.T - special.gammaln(y + 1)) / 60
    net = observing(sl.Poisson(positive("W", (D, H)) @ positive("G", (J, H))[level_of("row", J)]))
    fit, _ = fitted(net, {"row": np.arange(60), "y": y}, dims={"H": 3, "J": 60}, init=init)
    assert fit.converged and fit.log_likelihood > best - 1e-5


def ratings(left, right, noise):
    A = sl.latent("A", left, shape=(K, H), shared=True)
    B = sl.latent("B", right, shape=(J, H), shared=True)
    return observing(noise(A[level_of("i", K)] @ B[level_of("j", J)]))


def some_cells(table, rng, share):
    i, j = np.nonzero(rng.random(table.shape) < share)
    return {"i": i, "j": j, "y": table[i, j]}


@pytest.mark.parametrize("init", [{}, {"B": 1}])
def test_a_product_of_shared_latents_has_full_rank(init):
    rng = np.random.default_rng(1)
    table = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30))
    data = some_cells(table, rng, 0.4)
    data["y"] = data["y"] + 0.3 * rng.normal(size=len(data["y"]))
    priors = sl.Normal(0, var=positive("v")), sl.Normal(0, var=1)
    net = ratings(*priors, lambda mean: sl.Normal(mean, var=positive("s")))
    fit = converged(net, data, dims={"K": 40, "J": 30, "H": 2}, init=init)
    assert fit.free_energy > -0.894 and fit.params["s"] == pytest.approx(0.09, abs=0.02)


def test_so_has_a_product_of_gamma_latents():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 2, (12, 2)) @ rng.gamma(0.5, 6, (2, 10))
    net = ratings(sl.Gamma(0.5, rate=0.5), sl.Gamma(0.5, rate=0.2), sl.Poisson)
    data = some_cells(rng.poisson(rates), rng, 1)
    fit = converged(net, data, dims={"K": 12, "J": 10, "H": 2})
    found = fit.shared["A"].mean @ fit.shared["B"].mean.T
    assert np.mean((found - rates) ** 2 / (rates + 1)) < 0.6


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_init_takes_a_shared_latent(order):
    centres = np.array([[0, 0], [9, 0], [0, 9]])
    y = np.repeat(centres, 30, 0) + np.random.default_rng(0).normal(size=(90, 2))
    fit, _ = fitted(sl.models.bayesian_gmm(), y, init={"mu": centres[order]}, max_iter=5)
    np.testing.assert_allclose(fit.shared["mu"].mean, centres[order], atol=0.7)


def block_model():
    z = sl.latent("z", sl.Categorical([0.5, 0.5]), shape=J, shared=True)
    return observing(sl.Bernoulli(P("B", (2, 2), "unit")[z[level_of("i", J)], z[level_of("j", J)]]))


@pytest.mark.parametrize("as_probabilities", [False, True])
@pytest.mark.parametrize("first", [0, 1])
def test_and_a_categorical_one_as_states_or_probabilities(first, as_probabilities):
    rng, states = np.random.default_rng(0), np.repeat([first, 1 - first], 8)
    i, j = np.triu_indices(16, 1)
    data = {"i": i, "j": j, "y": rng.random(len(i)) < np.where(states[i] == states[j], 0.9, 0.1)}
    start = 0.1 + 0.8 * np.eye(2)[states] if as_probabilities else states
    fit, _ = fitted(block_model(), data, init={"z": start}, max_iter=3, tol=0)
    np.testing.assert_array_equal(fit.shared["z"].mean > 0.5, states)


@pytest.mark.parametrize(
    ("start", "message"),
    [([0, 1, 2], "z in init must be states from 0 to 1"), (np.ones((3, 2)), "z in init must be 0")],
)
def test_a_start_outside_the_latent_s_domain_is_refused(start, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        block_model().fit({"i": [0, 1], "j": [1, 2], "y": [0, 1]}, init={"z": start})


def test_bars_are_found_under_poisson_noise():
    s = sl.latent("s", sl.Bernoulli(P("lam", domain="unit")), shape=H)
    brightest = sl.max(positive("W", (D, H)) * s, axis=1)
    net = observing(sl.Poisson(sl.maximum(brightest, positive("b"))))
    bars = 0.5 + 9.5 * np.hstack([np.repeat(np.eye(3), 3, 0), np.tile(np.eye(3), (3, 1))])
    y = net.sample(400, {"W": bars, "lam": 0.3, "b": 1}, rng=0)["y"]
    assert fitted(net, y, dims={"H": 6}, n_init=10)[0].free_energy > -21.16


@pytest.mark.parametrize("copies", [1, 60], ids=["whole", "on a sample"])
def test_crabs_cluster_across_their_main_axis_as_mclust_finds(copies):
    found, crabs = reference("crabs")
    net, y = sl.models.gmm(covariance="tied"), np.tile(crabs, (copies, 1))
    totals = [200 * converged(net, y, dims={"K": 4}, rng=seed).log_likelihood for seed in range(5)]
    assert np.median(totals) > found["loglik"] - 0.01


@pytest.mark.parametrize("n_init", [1, 10])
def test_a_collapsed_run_loses(n_init):
    net = sl.models.gmm(covariance="full")
    fit, said = fitted(net, load_iris().data, dims={"K": 5}, n_init=n_init)
    assert np.linalg.eigvalsh(fit.params["Sigma"]).min() > 1e-6 and not said
