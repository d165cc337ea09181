"""What exported functions do with arguments that are invalid, singular or rewritten by sympy."""

import numpy as np
import pytest

import symlimits as sl
from tests.support import exported

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")

BACKENDS = ["numpy", "jax", "torch", "mpmath"]
D, H, K, M = sl.dims("D H K M")
a, s = (sl.param(name, domain="positive") for name in "as")


def function(result, backend):
    pytest.importorskip(backend)
    return sl.to_mpmath(result) if backend == "mpmath" else exported(result, backend)


def network(distribution, **options):
    return sl.Network(sl.observed("y", distribution, **options))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_category_outside_its_states_never_drops_out(backend):
    p = sl.param("p", (K, 2), "simplex")
    net = network(sl.Categorical(p[sl.input("g", categories=K)]))
    elbo, given = function(net.free_energy(), backend), {"g": [0, 1, 2], "y": [0, 1, 1]}
    given["p"] = np.array([[0.5, 0.5], [0.25, 0.75], [0.9, 0.1]])
    assert float(elbo(**given)) == pytest.approx(np.log([0.5, 0.75, 0.1]).mean())
    for name, codes in [("g", [1, 2, 3]), ("g", [0, 1, -1]), ("g", [0.5, 1, 2]), ("y", [1, 2, 1])]:
        if backend in ("jax", "torch"):
            assert np.isnan(float(elbo(**{**given, name: codes})))
        else:
            with pytest.raises(ValueError, match=f"{name} must hold ints from 0 to"):
                elbo(**{**given, name: codes})


@pytest.mark.parametrize("diagonal", [[1.0, -10], [-10.0, -10]])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_covariance_must_be_positive_definite(backend, diagonal):
    result = sl.models.ppca().free_energy()
    given = {"W": np.ones((3, 2)), "mu": np.zeros(3), "sigma2": 1.0, "y": np.ones((1, 3))}
    given |= {"z_mean": np.zeros((1, 2)), "z_cov": np.diag(diagonal)[None]}
    if backend == "jax":
        assert np.isnan(function(result, backend)(**given))
        return
    with pytest.raises((ValueError, RuntimeError), match="not positive.definite"):
        function(result, backend)(**given)
    with pytest.raises(sl.SymlimitsError, match="Check z_cov"):
        sl.to_numpy(result)(**given)


@pytest.mark.parametrize("backend", BACKENDS[:3])
def test_singular_normal_equations_have_their_shortest_solution(backend):
    x = sl.observed("x", sl.Dirichlet(2), shape=H)
    net = network(sl.Normal(sl.param("W", (D, H)) @ x + sl.param("m", D), var=s))
    step = function(net.m_step(), backend)
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.dirichlet([2, 2, 2], 100)
        y = x @ rng.normal(size=(3, 4)) + rng.normal(size=(100, 4))
        fit = net.fit({"x": x, "y": y}, rng=0)
        new = step(**fit.params, **fit.dims, **fit.statistics)
        shortest = np.linalg.lstsq((x - x.mean(0)) / x.std(0), y, 1e-10)[0].T / x.std(0)
        np.testing.assert_allclose(new["W"], shortest, atol=1e-8)
        assert float(new["s"]) == pytest.approx(fit.params["s"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_update_ends_at_the_edge_where_its_prior_has_a_pole(backend):
    coin = network(sl.Bernoulli(sl.param("p", domain="unit", prior=sl.Beta(0.5, 0.5)))).m_step()
    step, update = function(coin, backend), function(coin["p"], backend)
    for share, wanted in [(0.0, 0), (0.3, 2.5 / 9), (1.0, 1)]:
        found = step(E_y=share, N=10)["p"], update(E_y=share, N=10)
        assert list(map(float, found)) == pytest.approx([wanted] * 2)
    die = network(sl.Categorical(sl.param("p", K, "simplex", prior=sl.Dirichlet(0.5))))
    found = function(die.m_step(), backend)(P_y=np.array([0.0, 0.3, 0.7]), N=10, K=3)["p"]
    np.testing.assert_allclose(list(map(float, found)), [0, 2.5 / 9, 6.5 / 9])


@pytest.mark.parametrize(
    "net",
    [
        sl.models.sparse_coding(prior="student_t"),
        network(sl.Beta(a, s), shape=D),
        network(sl.Wishart(a, sl.param("V", (D, D), "spd"))),
    ],
    ids=["student_t", "beta", "wishart"],
)
def test_a_simplified_limit_exports(net):
    at = {"D": 3, "H": 2, "nu": 4.0, "sigma2": 0.5, "a": 4e3, "s": 3e3, "V": np.eye(3) + 1}
    simplified = sl.to_numpy(net.limit().simplify())(**at)
    assert simplified == pytest.approx(sl.to_numpy(net.limit())(**at), 1e-9)


def test_the_stationary_limit_takes_the_statistics_of_a_fit():
    rng, u = np.random.default_rng(0), sl.latent("u", sl.Gamma(a, rate=a))
    net = network(sl.Normal(0, var=s / u), repeat=M)
    data = [rng.normal(size=n) * np.exp(rng.normal()) for n in rng.integers(1, 8, 40)]
    fit = net.fit(data, rng=0)
    limit = sl.to_numpy(net.limit(stationary=True))(**fit.params, **fit.dims, **fit.statistics)
    assert limit == pytest.approx(fit.Q, abs=1e-5)
