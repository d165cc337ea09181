from functools import reduce

import mpmath
import numpy as np
import pytest
import sympy as sp

import symlimits as sl

D, H, K, T = sl.dims("D H K T")
W, w = sl.param("W", (D, H)), sl.param("w")
s = sl.param("s", domain="positive")
z = sl.latent("z", sl.Normal(0, var=1), shape=H)
c = sl.latent("c", sl.Categorical(sl.param("lam", K, "simplex")))
bit = sl.latent("bit", sl.Bernoulli(0.5))


def observed(distribution, **options):
    return sl.Network(sl.observed("y", distribution, **options))


def test_a_network_reads_its_parts_from_the_declaration():
    net = observed(
        sl.Normal(W @ z + sl.param("mu", (K, D))[c] + sl.input("x"), var=s), parents=[z, "c"]
    )
    assert net.parents("y") == {"z", "c", "x"}
    assert net.parents(z) == set()
    assert set(net.params) == {"W", "mu", "s", "lam"} and net.params["W"] == W
    assert net.dims == {"D": D, "H": H, "K": K}
    assert list(net.nodes)[-1] == "y" and net.nodes["y"].shape == (D,)


def leaked_previous():
    kept = []
    sl.chain("x", sl.Normal(0, var=1), lambda p: kept.append(p) or sl.Normal(p, var=1), T)
    return observed(sl.Normal(kept[0], var=1))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sl.Normal(0, 2), r"var=2.*std=2"),
        (lambda: observed(sl.Normal(0, var=w)), "'y': var of Normal must be positive, but w"),
        (lambda: observed(sl.Normal(0, std=-1)), "'y': std of Normal must be positive"),
        (lambda: observed(sl.Normal(0, var=s * bit)), "must be positive"),
        (lambda: observed(sl.Normal(0, var=20 + z)), "must be positive"),
        (lambda: observed(sl.Normal(sl.log(w), var=1)), "mean of Normal must be finite"),
        (lambda: observed(sl.Bernoulli(s)), "between 0 and 1"),
        (lambda: observed(sl.Categorical([0.5, 0.6])), "sum 1"),
        (lambda: observed(sl.MultivariateNormal(0, sl.param("S", (D, D)))), "positive definite"),
        (lambda: observed(sl.MultivariateNormal(z, sl.eye(D))), "'y'.*do not match"),
        (lambda: observed(sl.Normal(z, var=sl.param("v", D, "positive"))), "'y'.*do not match"),
        (lambda: observed(sl.Normal(z, var=1), shape=D), "'y'.*do not match"),
        (lambda: observed(sl.Normal(z, var=1), parents=[]), r"'y'.*stated parents.*\['z'\]"),
        (lambda: observed(sl.Normal(z, var=1), parents=[z, c]), "stated parents"),
        (lambda: observed(sl.Normal(sp.Symbol("q"), var=1)), "symbol q"),
        (lambda: observed(sl.Normal(W[c], var=1)), "'c' has K states"),
        (lambda: observed(sl.Normal(sl.param("y"), var=1)), "Two things are named 'y'"),
        (lambda: observed(sl.Normal(z * sl.param("H"), var=1)), "Two things are named 'H'"),
        (lambda: observed(sl.Normal(w * sl.param("w", D), var=1)), "Two things are named 'w'"),
        (
            lambda: observed(sl.Normal(bit + sl.latent("bit", sl.Bernoulli(0.5)), var=1)),
            "named 'bit'",
        ),
        (lambda: observed(sl.Normal), "needs a distribution"),
        (lambda: sl.Network(W), "made of nodes"),
        (lambda: sl.chain("x", sl.Bernoulli(0.5), lambda p: sl.Normal(p, var=1), T), "must agree"),
        (leaked_previous, "Only the chain 'x'"),
        (lambda: sl.models.ppca().m_step(fixed=["w"]), "'w'.*The parameters are"),
        (lambda: sl.models.gmm(covariance="round"), "Choose from"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        mistake()


def test_a_network_past_the_node_limit_is_refused(monkeypatch):
    monkeypatch.setattr("symlimits.graph.structure.MAX_NODES", 2)
    with pytest.raises(sl.SymlimitsError, match="limit of 2 nodes"):
        sl.Network(z, c, bit)


def test_samples_have_the_moments_of_the_model():
    weights = np.array([[1.0, 0.5], [0.0, 2.0], [-1.0, 1.0]])
    params = {"W": weights, "mu": [1, 2, 3], "sigma2": 0.5}
    drawn = sl.models.ppca().sample(40_000, params, rng=0)
    assert drawn["z"].shape == (40_000, 2)
    np.testing.assert_allclose(drawn["y"].mean(0), [1, 2, 3], atol=0.04)
    np.testing.assert_allclose(np.cov(drawn["y"].T), weights @ weights.T + np.eye(3) / 2, atol=0.1)


def test_a_sampled_chain_follows_its_transitions():
    moves = np.array([[0.9, 0.1], [0.4, 0.6]])
    params = {"lam": [1, 0], "A": moves, "mu": [[0], [10]], "sigma2": 0.01}
    drawn = sl.models.hmm().sample(500, params, dims={"T": 40}, rng=0)
    states = drawn["z"]
    assert drawn["y"].shape == (500, 40, 1) and not states[:, 0].any()
    np.testing.assert_array_equal(drawn["y"][..., 0] > 5, states)
    for state in (0, 1):
        assert states[:, 1:][states[:, :-1] == state].mean() == pytest.approx(
            moves[state, 1], abs=0.03
        )


def test_sampling_takes_inputs_and_functions():
    decoder = sl.function("f", 2)
    net = observed(sl.Normal(decoder(z) + sl.input("x"), var=1e-12))
    given = {"dims": {"H": 3}, "inputs": {"x": [1.0, 2.0]}}
    drawn = net.sample(2, {}, functions={"f": lambda z: z[:, :2] ** 2}, rng=0, **given)
    np.testing.assert_allclose(drawn["y"], drawn["z"][:, :2] ** 2 + [[1], [2]], atol=1e-4)
    with pytest.raises(sl.SymlimitsError, match="function 'f' has shape"):
        net.sample(2, {}, functions={"f": lambda z: z}, **given)
    with pytest.raises(sl.SymlimitsError, match="'f' is unspecified"):
        net.sample(2, {}, **given)


@pytest.mark.parametrize(
    ("distribution", "shape"),
    [
        (sl.Beta(2, 0.005), ()),
        (sl.Beta(0.001, 2), 2),
        (sl.Gamma(0.001, rate=1), ()),
        (sl.InverseGamma(0.001, 1), ()),
        (sl.LogNormal(0, log_std=1000), ()),
        (sl.StudentT(0.001, 0, 1), ()),
        (sl.Dirichlet([0.001, 1, 1]), (2, 3)),
        (sl.Uniform(1, 1 + 1e-15), ()),
        (sl.Wishart(1.001, np.eye(2)), None),
    ],
)
def test_draws_at_the_edge_of_the_support_warn(distribution, shape):
    with pytest.warns(UserWarning, match=r"\d+ of the \d+ draws of node 'y' are at the edge"):
        observed(distribution, shape=shape).sample(200, {}, rng=0)


@pytest.mark.filterwarnings("error")
def test_draws_inside_the_support_do_not_warn():
    x = sl.chain("x", sl.Uniform(0, 1), lambda x: sl.Uniform(x, x + 1), 3)
    others = [sl.Beta(2, 0.5), sl.Dirichlet([0.2, 1]), sl.Poisson(0.1), sl.Normal(1e300, var=1)]
    nodes = [sl.latent(f"u{n}", other) for n, other in enumerate(others)]
    sl.Network(x, bit, *nodes).sample(1000, {}, rng=0)


@pytest.mark.parametrize(
    "distribution",
    [
        lambda: sl.Normal(10**400, var=1),
        lambda: sl.Normal([1, 10**400], var=1),
        lambda: sl.Normal([w, -(10**5000) * w], var=1),
        lambda: sl.Normal(z * np.array([10**400], dtype=object), var=1),
        lambda: sl.Normal(sl.exp(w * 10**400), var=1),
        lambda: sl.Normal(0, std=1e200),
        lambda: sl.Normal((0.999 * s) ** 10**8, var=1),
        lambda: sl.Normal(sp.Float("1e400", 30), var=1),
        lambda: sl.Categorical(logits=[0, 10**400]),
        lambda: sl.Binomial(10**400, 0.5),
    ],
)
def test_numbers_past_the_range_of_floats_are_refused(distribution):
    with pytest.raises(sl.SymlimitsError, match="1e308"):
        observed(distribution())


@pytest.mark.parametrize(
    ("variance", "times"), [(lambda v: v * s, 1), (lambda v: [v * s, 2 * v * s], 2)]
)
def test_a_float_of_high_precision_keeps_its_digits(variance, times):
    limit = observed(sl.Normal(0, var=variance(sp.sqrt(2).evalf(60)))).limit()
    wanted = -sum(sp.log(2 * sp.pi * sp.E * sp.sqrt(2) * k) for k in range(1, times + 1)) / 2
    with mpmath.workdps(55):
        assert abs(sl.to_mpmath(limit)(s=1) - wanted.evalf(60)) < 1e-53


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        (lambda v: (0.999 * v) ** 10**8, 1.0),
        (lambda v: 0.999 ** (1e8 * sl.eye(2))[0, 1] * v, 1 / 0.999),
        (lambda v: (0.999 * 1.23456789 * v) ** 0.987654321, 1.23456789**0.987654321),
        (lambda v: sl.prod(0.999 * v[0] + 0 * sl.param("long", 10**8)), 1.0),
        (
            lambda v: reduce(lambda x, _: sl.tanh(x), range(40), v),
            reduce(lambda x, _: np.tanh(x), range(40), 1 / 0.999),
        ),
    ],
)
def test_awkward_constants_and_deep_nesting_are_declared(formula, value):
    v = sl.param("v", D, "positive")
    (conditional,) = sl.observed("y", sl.Normal(0, var=formula(v))).conditionals
    found = sl.to_mpmath(conditional.arguments["var"])(v=[sp.Rational(1000, 999)])
    assert float(np.ravel(found)[0]) == pytest.approx(value)


@pytest.mark.parametrize("function", [np.exp, np.sum, lambda z: np.maximum(z, 0)])
@pytest.mark.parametrize("shape", [(), 2])
def test_numpys_functions_point_to_ours(function, shape):
    with pytest.raises(sl.SymlimitsError, match=r"numpy's .* z is symbolic.*sl\.exp"):
        function(sl.latent("z", sl.Normal(0, var=1), shape=shape))


def test_numpy_may_stand_left_of_an_operator():
    w, a, two = sl.param("w", 2), np.array([1.0, 3.0]), np.float64(2)
    value = sl.to_numpy(a @ w + (a - w) * (a / w) + a**w + two * w + (two + w[0]))(w=[2.0, 4.0])
    np.testing.assert_allclose(value, 14 + np.array([-0.5 + 1 + 4, -0.75 + 81 + 8]) + 4)
    assert two != w and a != w


@pytest.mark.parametrize("step", [lambda x, t: sl.Normal(x, var=1), sl.Normal(0, var=1)])
def test_a_step_takes_the_previous_step_alone(step):
    with pytest.raises(sl.SymlimitsError, match="'x': step must be a function of the previous"):
        sl.chain("x", sl.Normal(0, var=1), step, 5)


def test_a_node_that_was_declared_again():
    y = sl.observed("y", sl.Normal(sl.latent("z", sl.Normal(0, var=1)), var=1))
    with pytest.raises(sl.SymlimitsError, match="named 'z'.*run twice.*declare those again"):
        sl.Network(y, sl.latent("z", sl.Normal(0, var=1)))
