"""Exported algorithms against the package's own fits, which run other code."""

import ast
import pickle
import subprocess
import sys

import numpy as np
import pytest

import symlimits as sl
from symlimits.families.domains import random_point
from symlimits.graph import sized

D, H, K, T = sl.dims("D H K T")
P, models = sl.param, sl.models
SIZES = {"D": 3, "H": 2, "K": 2, "T": 5, "M": 4, "V": 5}


def positive(name, shape=()):
    return P(name, shape, "positive")


def observing(distribution):
    return sl.Network(sl.observed("y", distribution))


def markov(name, shape=None):
    first, moves = P("first", K, "simplex"), P("moves", (K, K), "simplex")
    return sl.chain(name, sl.Categorical(first), lambda z: sl.Categorical(moves[z]), T, shape=shape)


def random_effects():
    x, b = (
        sl.input("x", H, repeat=T),
        sl.latent("b", sl.MultivariateNormal(0, P("G", (H, H), "spd"))),
    )
    return observing(sl.Normal(x @ P("beta", H) + x @ b, var=positive("s")))


def crossed_effects():
    a = sl.latent("a", sl.Normal(0, var=positive("va")), shape=K, shared=True)
    b = sl.latent("b", sl.Normal(0, var=positive("vb")), shape=D, shared=True)
    i, j = sl.input("i", categories=K), sl.input("j", categories=D)
    return observing(
        sl.Normal(P("m") + a[i] + b[j], var=P("s", (), "positive", prior=sl.InverseGamma(2, 1)))
    )


def robust_pca():
    u = sl.latent("u", sl.Gamma(2, rate=2))
    z = sl.latent("z", sl.Normal(0, var=1 / u), shape=H)
    return observing(sl.Normal(P("W", (D, H)) @ z + P("mu", D), var=positive("s") / u))


def scalar_chain():
    z = sl.chain("z", sl.Normal(0, var=1), lambda z: sl.Normal(P("a") * z, var=positive("v")), T)
    u = sl.latent("u", sl.Normal(z, var=positive("w")), shape=H)
    return observing(sl.Normal(P("C", (D, H)) @ u, var=positive("s")))


def spike_and_slab():
    b = sl.latent("b", sl.Bernoulli(P("p", (), "unit")), shape=H)
    slab = sl.latent("s", sl.Normal(P("m"), var=1), shape=H)
    return observing(sl.Normal(P("W", (D, H)) @ (b * slab), var=positive("v")))


def switching_chain():
    s, moves = markov("s"), P("A", (K, H, H))
    x = sl.chain("x", sl.Normal(0, var=1), lambda x: sl.Normal(moves[s] @ x, var=0.3), T, shape=H)
    return observing(sl.Normal(P("C", (D, H)) @ x, var=positive("r")))


def mixture_of_hmms():
    c, moves = sl.latent("c", sl.Categorical(P("w", H, "simplex"))), P("A", (H, K, K), "simplex")
    z = sl.chain(
        "z", sl.Categorical(P("lam", K, "simplex")), lambda z: sl.Categorical(moves[c][z]), T
    )
    y = sl.observed("y", sl.Normal(P("mu", (K, D))[z], var=positive("s")))
    return sl.Network(y, sl.observed("age", sl.Normal(P("m", H)[c], var=1)))


def classes_of_groups_with_a_factor_in_each_row():
    c = sl.latent("c", sl.Categorical(P("w", K, "simplex")))
    z = sl.latent("z", sl.Normal(P("m", K)[c], var=1), repeat=T)
    return observing(sl.Normal(P("W", D) * z, var=positive("s")))


def awkward_names():
    mean = sl.input("data", H) @ P("solve", H) + P("lambda")
    return sl.Network(sl.observed("λ", sl.Normal(mean, var=positive("σ"))))


def a_fair_coin_that_nothing_uses():
    return sl.Network(
        sl.latent("z", sl.Bernoulli(0.5)), sl.observed("y", sl.Poisson(positive("r")))
    )


def problem(net, n=20):
    """Data, parameters to start from, and the dims for a fit."""
    rng, graph = np.random.default_rng(1), net._graph
    dims = {name: SIZES[name] for name in net.dims if name in SIZES}
    truth, start = (
        {k: random_point(rng, p.domain, sized(p.shape, dims)) for k, p in net.params.items()}
        for _ in range(2)
    )
    inputs = {
        name: rng.integers(*sized(v.axes, dims), size=n)
        if v.states
        else rng.normal(size=(n, *[5] * v.per_step, *sized(v.shape, dims)))
        for name, v in graph.inputs.items()
    }
    drawn = net.sample(n, truth, dims=dims, inputs=inputs, rng=rng)
    data = inputs | {node.name: drawn[node.name] for node in graph.observed}
    return data, start, {name: size for name, size in dims.items() if name not in "TM"}


def assert_follows(net, data, start, dims, **options):
    source = sl.to_source(net.algorithm(dims=dims))
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert source.isascii() and not any("sym" in ast.unparse(node) for node in imports)
    exec(source, module := {})
    params, history = module["fit"](data, start, n_iter=3, dims=dims, **options)
    fit = net.fit(data, dims=dims, init=start, accelerate=False, max_iter=3, tol=0, **options)
    np.testing.assert_allclose(history, fit.history["free_energy"], rtol=1e-10)
    for name, value in fit.params.items():
        np.testing.assert_allclose(params[name], value, rtol=1e-8)


@pytest.mark.parametrize(
    "declare",
    [
        models.gmm,
        models.binary_sparse_coding,
        models.lds,
        crossed_effects,
        robust_pca,
        scalar_chain,
        mixture_of_hmms,
        classes_of_groups_with_a_factor_in_each_row,
        awkward_names,
        a_fair_coin_that_nothing_uses,
    ],
)
def test_an_exact_algorithm_follows_the_fit(declare):
    assert_follows(net := declare(), *problem(net))


def test_it_runs_where_symlimits_and_sympy_cannot_be_imported(tmp_path):
    data, start, dims = problem(net := models.hmm())
    (tmp_path / "em.py").write_text(sl.to_source(net.algorithm()))
    (tmp_path / "given").write_bytes(pickle.dumps((data, start)))
    script = """import pickle, sys
sys.modules.update(symlimits=None, sympy=None, mpmath=None)
import em
print(em.fit(*pickle.load(open("given", "rb")), n_iter=3)[1][-1])"""
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, timeout=60)
    fit = net.fit(data, dims=dims, init=start, accelerate=False, max_iter=3, tol=0)
    assert float(found) == pytest.approx(fit.free_energy, 1e-10)


def test_the_box_shows_the_q_that_is_exported():
    algorithm = models.binary_sparse_coding().algorithm(dims={"H": 50})
    assert "best states" not in str(algorithm) and "z_probs" in sl.to_source(algorithm)


def test_sequences_of_unequal_length():
    net = observing(sl.Categorical(P("emits", (K, D), "simplex")[markov("z")]))
    data, start, dims = problem(net)
    assert_follows(net, {"y": [y[: 1 + n % 5] for n, y in enumerate(data["y"])]}, start, dims)


@pytest.mark.parametrize("declare", [random_effects, models.hmm])
def test_long_data_whose_groups_are_interleaved(declare):
    data, start, dims = problem(net := declare())
    rows = np.random.default_rng(0).permutation(100)[:80]
    long = {name: np.concatenate(array)[rows] for name, array in data.items()}
    assert_follows(net, long, start, dims, groups=[f"point {row // 5}" for row in rows])


@pytest.mark.parametrize(
    ("declare", "posterior", "learned"),
    [
        (models.lda, "auto", []),
        (spike_and_slab, "mean_field", ["v"]),
        (switching_chain, "auto", []),
    ],
)
def test_a_converged_fit_is_a_fixed_point(declare, posterior, learned):
    data, start, dims = problem(net := declare(), 4)
    fixed = {name: value for name, value in start.items() if name not in learned}
    fit = net.fit(data, dims=dims, fixed=fixed, posterior=posterior, rng=0, tol=1e-4)
    run = sl.to_numpy(net.algorithm(posterior=posterior, fixed=fixed, dims=dims))
    params, history = pickle.loads(pickle.dumps(run))(data, fit.params, 1, q=fit.posterior(data))
    assert fit.converged and history == pytest.approx(fit.free_energy, rel=1e-6)
    for name, value in fit.params.items():
        np.testing.assert_allclose(params[name], value, rtol=1e-3)
    assert np.diff(run(data, start, 1)[1]).min() > -1e-12


def test_the_mixture_is_short_and_shows_its_box():
    algorithm = models.gmm().algorithm()
    source = sl.to_source(algorithm)
    assert len(source.splitlines()) < 120 and "# mu = " in source
    assert "Algorithm" in str(algorithm)
    with pytest.raises(ValueError, match="2 axes"):
        sl.to_numpy(algorithm)({"y": [1.0, 2.0]}, {"lam": [1.0], "mu": [[0]], "sigma2": [[1]]})
    with pytest.raises(sl.SymlimitsError, match="numpy only"):
        sl.to_source(algorithm, backend="jax")


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (models.lda, r"fixed=\['(alpha|eta)', '(alpha|eta)'\]"),
        (models.sparse_coding, "q of 'z' has no closed form"),
        (lambda: observing(sl.Normal(sl.function("f")(P("a")), var=1)), "'f' is unspecified"),
    ],
)
def test_what_has_no_closed_form_is_refused_at_export(net, message):
    algorithm = net().algorithm()
    with pytest.raises(sl.SymlimitsError, match=message):
        sl.to_source(algorithm)
