"""Exported algorithms against the package's own fits, which run other code."""

import ast
import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import symlimits as sl
from tests import declarations as own
from tests.declarations import D, H, K, P, T, markov, observing, positive

models = sl.models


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


def switching_chain():
    s, moves = markov("s"), P("A", (K, H, H))
    x = sl.chain("x", sl.Normal(0, var=1), lambda x: sl.Normal(moves[s] @ x, var=0.3), T, shape=H)
    return observing(sl.Normal(P("C", (D, H)) @ x, var=positive("r")))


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
    _, dims, samples = own.drawn(net, n, T=5, V=5)
    start = own.random_params(net, dims, np.random.default_rng(2))
    return own.data_of(net, samples), start, {k: v for k, v in dims.items() if k not in "TM"}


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
        own.robust_pca,
        own.scalar_chain,
        own.mixture_of_hmms,
        own.dawid_skene,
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
        (own.spike_and_slab, "mean_field", ["v"]),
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


def ten_percent_off(net, params, rng):
    moved = {}
    for name, value in params.items():
        domain = net.params[name].domain
        signs = {"spd": 1, "unit": -1}.get(domain, rng.choice([-1, 1], np.shape(value)))
        moved[name] = value * (1 + signs / 10)
        moved[name] /= np.sum(moved[name], -1, keepdims=True) if domain == "simplex" else 1
    return moved


TOPICS = {"alpha": np.array([0.3, 0.5]), "eta": np.full(8, 0.5)}
SOURCES = {"a": 0.7, "W": np.kron(np.eye(4), [[30], [20]]) + 1}


@pytest.mark.parametrize(
    ("declare", "n", "options", "posterior"),
    [
        (own.mixture_of_experts, 150, {}, "auto"),
        (own.student_t_mixture, 150, {}, "auto"),
        (own.item_response, 200, {"D": 6, "params": {"a": np.full(6, 1.2)}}, "auto"),
        (own.gamma_poisson, 100, {"D": 8, "H": 4, "params": SOURCES}, "auto"),
        (models.sparse_coding, 150, {"D": 4}, "auto"),
        (models.lda, 30, {"seed": 2, "M": 30, "V": 8, "params": TOPICS}, "auto"),
        (own.poisson_lds, 6, {"D": 4, "H": 1, "T": 20, "params": {"A": [[0.8]], "v": 0.3}}, "auto"),
        (own.factorial_hmm, 6, {"T": 20}, "auto"),
        (own.matrix_factorisation, 150, {"U": 6, "J": 5}, "auto"),
        (
            models.sigmoid_belief_net,
            60,
            {"D": 6, "H": 1, "params": {"B": np.full((6, 1), 2.0)}},
            "mean_field",
        ),
    ],
)
def test_from_ten_percent_off_it_climbs_to_the_fit(declare, n, options, posterior):
    truth, dims, samples = own.drawn(net := declare(), n, **options)
    data, dims = own.data_of(net, samples), {k: v for k, v in dims.items() if k not in "TM"}
    with warnings.catch_warnings(action="ignore", category=sl.ConvergenceWarning):
        fit = net.fit(
            data,
            dims=dims,
            init=truth,
            posterior=posterior,
            rng=0,
            tol=1e-4,
            max_iter=150,
            progress=False,
        )
    source = sl.to_source(net.algorithm(posterior=posterior, dims=dims | {"N": n}))
    assert not re.search(r"import sym|from sym|\bt[0-9]+ =", source)
    exec(source, module := {})
    with warnings.catch_warnings(action="error"):
        start = ten_percent_off(net, fit.params, np.random.default_rng(0))
        _, history = module["fit"](data, start, n_iter=90 if declare is own.gamma_poisson else 30)
    assert history[0] < fit.free_energy - 1e-3 and np.diff(history).min() > -1e-6
    assert history[-1] == pytest.approx(fit.free_energy, abs=1e-3)


def test_a_positive_chain_is_ascended_over_draws():
    x = sl.chain("x", sl.Gamma(4, rate=4), lambda x: sl.Gamma(4, rate=4 / x**0.5), T)
    net, params = observing(sl.Poisson(positive("r") * x)), {"r": 3.0}
    data = {"y": net.sample(4, params, dims={"T": 5}, rng=0)["y"]}
    module = sl.to_numpy(algorithm := net.algorithm())
    assert "rate = 4/sqrt(x_prev)" in sl.to_source(algorithm)
    found = module.free_energy(data, params, module.e_step(data, params, n_sweeps=30))
    assert found == pytest.approx(net.fit(data, fixed=params).free_energy, abs=0.02)


def test_the_algorithm_comes_first_and_data_picks_its_entries():
    source = sl.to_source(own.dawid_skene().algorithm())
    assert re.findall(r"(?m)^def (\w+)", source)[:4] == ["fit", "e_step", "m_step", "free_energy"]
    assert "C[a, :, y]" in source and "one_hot" not in source


def test_the_ends_of_a_uniform_move_to_the_data():
    y = np.random.default_rng(0).uniform(1, 3, (20, 2))
    net = observing(sl.Uniform(P("low", D), P("high", D)))
    params, history = sl.to_numpy(net.algorithm())({"y": y}, {"low": [0, 0], "high": [5, 5]}, 1)
    assert np.array_equal([params["low"], params["high"]], [y.min(0), y.max(0)])
    assert history[-1] == pytest.approx(-np.log(np.ptp(y, axis=0)).sum())
    tied = sl.to_numpy(observing(sl.Uniform(-positive("s"), positive("s"))).algorithm())
    assert tied({"y": y[:, 0]}, {"s": 5.0}, 1)[0]["s"] == pytest.approx(y[:, 0].max())


def test_a_chain_along_which_no_data_repeats():
    net = sl.Network(markov("z"), sl.observed("y", sl.Poisson(positive("r"))))
    data, start, dims = problem(net)
    assert_follows(net, data, start, dims | {"T": 3})


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (models.mca, "truncated q does not export"),
        (lambda: observing(sl.Normal(sl.function("f")(P("a")), var=1)), "'f' is unspecified"),
    ],
)
def test_what_cannot_run_alone_is_refused_at_export(net, message):
    algorithm = net().algorithm()
    assert "Algorithm" in str(algorithm)
    with pytest.raises(sl.SymlimitsError, match=message):
        sl.to_source(algorithm)


def test_a_rate_whose_counts_are_all_zero_leaves_the_free_energy_finite():
    z = sl.latent("z", sl.Categorical(P("pi", 2, "simplex")))
    net = observing(sl.Poisson(positive("rates", (2, 2))[z]))
    start = {"pi": np.array([0.4, 0.6]), "rates": np.array([[1.0, 1.0], [4.0, 2.0]])}
    assert_follows(net, {"y": np.array([[0, 0], [1, 0], [5, 0], [7, 0]])}, start, {})
