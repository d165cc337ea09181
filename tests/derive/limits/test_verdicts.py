import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symlimits as sl
from tests.support import MODELS

D, H, K, T = sl.dims("D H K T")
s, eps = sl.param("s", domain="positive"), sl.param("eps", domain="unit")
W, b = sl.param("W", (D, H)), sl.param("b", K)
z = sl.latent("z", sl.Normal(0, var=1))
zs = sl.latent("zs", sl.Normal(0, var=1), shape=H)
bit, other = (sl.latent(name, sl.Bernoulli(0.3)) for name in ("bit", "other"))
bits = sl.latent("bits", sl.Bernoulli(0.3), shape=H)
c = sl.latent("c", sl.Categorical(sl.param("lam", K, "simplex")))
three = sl.latent("three", sl.Categorical([0.2, 0.3, 0.5]))
never_last = sl.latent("never_last", sl.Categorical([0.5, 0.5, 0]))
small = sl.latent("small", sl.Uniform(0, 1))
turn = [[sl.cos(z), -sl.sin(z)], [sl.sin(z), sl.cos(z)]] @ sl.diag(sl.param("r", 2, "positive"))
GAUSSIAN, FLIP = stats.norm(0, np.sqrt(2)).entropy(), stats.bernoulli(0.1).entropy()


def verdict(distribution):
    return sl.Network(sl.observed("y", distribution)).check()["y"]


@pytest.mark.parametrize(
    ("distribution", "entropy"),
    [
        (sl.Bernoulli(eps + (1 - 2 * eps) * bit), FLIP),
        (sl.Bernoulli(eps + (1 - 2 * eps) * bits), 3 * FLIP),
        (sl.Bernoulli(eps + (1 - 2 * eps) * (bit - other) ** 2), FLIP),
        (sl.Bernoulli(logits=sl.log(9) * (2 * bits - 1)), 3 * FLIP),
        (sl.Bernoulli(logits=s * (2 * bit - 1)), stats.bernoulli(1 / (1 + np.e**2)).entropy()),
        (sl.Bernoulli(bit), 0),
        (sl.Normal(0, var=s * (2 * bit - 1) ** 2), GAUSSIAN),
        (sl.Normal(0, var=s * sl.exp(np.array([1, -1]) * z)), 2 * GAUSSIAN),
        (sl.Normal(0, var=[s * sl.exp(z), s * sl.exp(-z)]), 2 * GAUSSIAN),
        (sl.Normal(0, var=s * sl.exp(zs - sl.sum(zs) / H)), 3 * GAUSSIAN),
        (sl.Normal(0, var=s * (sl.sin(z) ** 2 + sl.cos(z) ** 2)), GAUSSIAN),
        (sl.Normal(0, var=s + sl.abs(z) - sl.maximum(z, 0) - sl.maximum(-z, 0)), GAUSSIAN),
        (sl.Normal(0, var=sl.diag([1, 1]) @ np.array([2, 2]) * sl.exp(0 * z)), 2 * GAUSSIAN),
        (sl.Categorical(logits=b + z), np.log(4)),
        (sl.Categorical(sl.softmax(b + z)), np.log(4)),
        (sl.Categorical(((1 - eps) * sl.eye(K) + eps / K)[c]), stats.entropy([37, 1, 1, 1])),
        (
            sl.Categorical(
                (1 * sl.eye(3) @ [[0.5, 0.3, 0.2], [0.2, 0.5, 0.3], [0.3, 0.2, 0.5]])[three]
            ),
            stats.entropy([5, 3, 2]),
        ),
        (sl.MultivariateNormal(0, turn @ turn.T), 2 * stats.norm(0, 1).entropy()),
        (sl.Normal(sl.function("f", D)(zs), var=s), 2 * GAUSSIAN),
    ],
)
def test_independent_by_proof(distribution, entropy):
    found = verdict(distribution)
    assert found.independent is True and found.witness is None
    values = {"s": 2, "eps": 0.1, "b": np.zeros(4), "r": [1, 1], "D": 2, "H": 3, "K": 4}
    assert sl.to_numpy(found.entropy)(**values) == pytest.approx(entropy)


@pytest.mark.parametrize(
    "distribution",
    [
        sl.LogNormal(W @ zs, log_var=s),
        sl.Normal(0, var=s * sl.maximum(1, z - 20)),
        sl.Normal(0, var=s * sl.maximum(1, z - 1e5)),
        sl.Normal(0, var=1 + 1e-7 * sl.tanh(z)),
        sl.Bernoulli(sl.sigmoid(W @ bits)),
        sl.Normal(0, var=sl.param("v", K, "positive")[c]),
        sl.Normal(0, var=sl.param("v", 2, "positive")[bit]),
        sl.Normal(0, var=1 + bit * other),
        sl.Normal(0, var=sl.exp(sl.input("x"))),
        sl.Normal(0, var=sl.function("g", D, "positive")(zs)),
        sl.Poisson(sl.exp(z)),
    ],
)
def test_dependent_by_witness(distribution):
    found = verdict(distribution)
    assert found.independent is False
    entropy, witness = sl.to_numpy(found.entropy), found.witness
    sides = [
        {n: np.eye(witness.dims["K"])[v] if n == "c" else v for n, v in side.items()}
        for side in witness.parents
    ]
    low, high = (entropy(**witness.params, **witness.dims, **side) for side in sides)
    assert (low, high) == pytest.approx(witness.entropies) and low < high


@pytest.mark.parametrize(
    "distribution",
    [
        sl.Normal(0, var=sl.maximum(1, small - 20)),
        sl.Normal(0, var=(sl.eye(3) @ np.array([1, 1, 5]))[never_last]),
    ],
)
def test_values_that_cannot_be_reached_are_no_witness(distribution):
    assert verdict(distribution).independent is not False


def test_no_limit_names_the_nodes():
    with pytest.raises(sl.NoEntropyLimit, match="Node 'y'.*depends on z"):
        sl.models.gmm().limit()
    with pytest.raises(sl.NoEntropyLimit, match="Node 'z'.*z_prev.*Node 'y'"):
        sl.models.hmm().limit()


VALUES = {"D": 3, "H": 2, "T": 5, "sigma2": 0.4, "b": 0.6, "gamma": 1.3, "nu": 2.5, "lam": 0.2}
PRIORS = {
    "ppca": stats.norm(),
    "factor_analysis": stats.norm(),
    "laplace": stats.laplace(0, 1.3),
    "cauchy": stats.cauchy(0, 1.3),
    "student_t": stats.t(2.5),
    "bsc": stats.bernoulli(0.2),
    "mca": stats.bernoulli(0.2),
}


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("model", [*PRIORS, "lds"])
def test_table_1(model, noise):
    rng, values = np.random.default_rng(0), dict(VALUES)
    if model == "factor_analysis":
        values.update(sigma2=np.array([0.4, 1, 2]), b=np.array([0.6, 1, 3]))
    each = (
        stats.norm(0, np.sqrt(values["sigma2"]))
        if noise == "gaussian"
        else stats.laplace(0, values["b"])
    )
    of_noise = np.sum(each.entropy() * np.ones(3))
    if model == "lds":
        values.update(
            {n: np.cov(rng.normal(size=(k, 9))) for n, k in [("V", 2), ("Sigma", 2), ("Lambda", 3)]}
        )
        first, step, full = (
            stats.multivariate_normal(cov=values[n]).entropy() for n in ("V", "Sigma", "Lambda")
        )
        wanted = first + 4 * step + 5 * (full if noise == "gaussian" else of_noise)
    else:
        wanted = 2 * PRIORS[model].entropy() + of_noise
    assert sl.to_numpy(MODELS[model](noise=noise).limit())(**values) == pytest.approx(-wanted)


def test_the_limit_is_a_plain_sympy_expression():
    net = sl.models.sparse_coding()
    sigma2, gamma = net.params["sigma2"], net.params["gamma"]
    assert net.limit() == -D / 2 * sp.log(2 * sp.pi * sp.E * sigma2) - H * sp.log(2 * sp.E * gamma)
    assert net.limit().diff(gamma) == -H / gamma


def test_a_huge_argument_does_not_hang_sympy():
    net = MODELS["student_t"]()
    entropy = net.check()["z"].entropy.subs({net.params["nu"]: 10**12, H: 1})
    assert float(entropy.evalf()) == pytest.approx(stats.norm().entropy())


@pytest.mark.parametrize("nu", [10**12, 1e12])
def test_a_huge_argument_keeps_its_digits_beside_a_free_dim(nu):
    net = MODELS["student_t"]()
    entropy = net.check()["z"].entropy.subs(net.params["nu"], nu).evalf()
    assert float(entropy.subs(H, 1)) == pytest.approx(stats.norm().entropy(), abs=1e-11)


def test_the_limit_of_a_gaussian_dag_is_minus_the_entropy_of_its_joint():
    top = sl.latent("top", sl.Normal(0, var=s), shape=2)
    A, B = sl.param("A", (3, 2)), sl.param("B", (2, 3))
    middle = sl.latent("middle", sl.Normal(A @ top, var=2 * s))
    left = sl.observed("left", sl.Normal(B @ middle + top, std=s))
    right = sl.observed("right", sl.Normal(sl.sum(middle) + left[0], var=1))
    rng, links = np.random.default_rng(0), np.zeros((8, 8))
    links[2:5, :2], links[5:7, 2:5], links[5:7, :2] = (
        rng.normal(size=(3, 2)),
        rng.normal(size=(2, 3)),
        np.eye(2),
    )
    links[7, 2:6] = 1
    root = np.linalg.inv(np.eye(8) - links) * np.sqrt([0.7] * 2 + [1.4] * 3 + [0.49] * 2 + [1])
    joint = stats.multivariate_normal(cov=root @ root.T).entropy()
    assert sl.to_numpy(sl.Network(right).limit())(s=0.7) == pytest.approx(-joint)
