import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.derive.m_step.confirm import is_maximiser
from symlimits.families.domains import inside, random_point
from symlimits.graph import sized
from symlimits.graph.priors import param
from tests.support import MODELS, statistics_of

D, H, K = sl.dims("D H K")
real, vector = sl.param("t"), sl.param("t", D)
positive, unit = sl.param("t", domain="positive"), sl.param("t", domain="unit")
s = sl.param("s", domain="positive")
z = sl.latent("z", sl.Normal(0, var=1), shape=H)
bit = sl.latent("bit", sl.Bernoulli(0.4))
c = sl.latent("c", sl.Categorical(sl.param("lam", K, "simplex")))


def network(*distributions):
    return sl.Network([sl.observed(f"y{n}", d) for n, d in enumerate(distributions)])


def assert_updates_are_stationary(net):
    """Against the log densities as declared, under samples drawn at other parameters."""
    rng, dims = np.random.default_rng(3), {name: {"D": 4}.get(name, 3) for name in net.dims}
    truth, params = (
        {n: random_point(rng, p.domain, sized(p.shape, dims), 0.7) for n, p in net.params.items()}
        for _ in range(2)
    )
    samples = net.sample(3000, truth, dims=dims, rng=rng)

    inner_energy, statistics = (
        sl.to_numpy(net.inner_energy()),
        statistics_of(net, samples, params, dims),
    )

    def energy(values):
        return inner_energy(**values, **dims, **statistics_of(net, samples, values, dims))

    before = energy(params)

    if all(update.closed_form for update in net.m_step().values()):
        assert energy(sl.to_numpy(net.m_step())(**params, **dims, **statistics)) > before
    for name, update in net.m_step().items():
        if update.closed_form:
            new = sl.to_numpy(update)(**params, **dims, **statistics)
            assert inside(np.asarray(new), net.params[name].domain).all()
            direction = random_point(rng, net.params[name].domain, np.shape(new)) - new
            low, top, high = (
                energy({**params, name: new + h * direction}) for h in (-1e-5, 0, 1e-5)
            )
            assert (
                abs(high - low) / 2e-5 < 1e-5 * abs(top) and top >= before and top >= high - 1e-12
            )


NUMERIC = {"cauchy": {"gamma"}, "student_t": {"nu"}, "mca": {"W"}, "sbn": {"B", "c"}}


@pytest.mark.parametrize("model", MODELS)
def test_the_models_of_the_sources(model):
    net = MODELS[model]()
    assert {n for n, u in net.m_step().items() if not u.closed_form} == NUMERIC.get(model, set())
    assert_updates_are_stationary(net)


def test_equations_28_and_29():
    steps = sl.models.sparse_coding().m_step()
    assert sl.latex(steps["gamma"].expr) == r"\frac{\langle\|z\|_1\rangle}{H}"
    assert sl.latex(steps["sigma2"].expr) == r"\frac{\langle\|y - Wz\|^2\rangle}{D}"
    assert sl.latex(steps["W"].expr) == r"\langle yz^\top\rangle\langle zz^\top\rangle^{-1}"
    assert "W" not in sl.models.sparse_coding().m_step(fixed="W")


@pytest.mark.parametrize(
    "net",
    [
        network(sl.Normal(z, var=2 * positive), sl.Normal(0, var=positive)),
        network(sl.Normal(z, std=positive)),
        network(sl.Normal(z, var=1 / positive)),
        network(sl.Normal(0, var=sl.exp(vector))),
        network(sl.Normal(0, std=sl.softplus(real))),
        network(sl.Normal(0, var=positive * sl.param("v", (K, D), "positive")[c])),
        network(sl.Normal(sl.param("t", (2, D))[bit], var=sl.param("v", 2, "positive")[bit])),
        network(
            sl.Normal(vector, var=s),
            sl.MultivariateNormal(2 * vector, sl.param("S", (D, D), "spd")),
        ),
        network(sl.Normal(sl.param("t", (K, D, H))[c] @ z, var=sl.param("v", D, "positive"))),
        network(sl.Normal(sl.param("A", (D, H)) @ sl.param("t", (H, H)) @ z, var=s)),
        network(sl.MultivariateNormal(0, s * sl.param("t", (D, D), "spd"))),
        network(sl.MultivariateNormal(sl.param("m", H) * z + real, sl.param("S", (H, H), "spd"))),
        network(sl.Bernoulli(unit + (1 - 2 * unit) * bit)),
        network(sl.Bernoulli(sl.param("t", (K, D), "unit")[c])),
        network(sl.Bernoulli(logits=sl.param("t", (K, D))[c])),
        network(sl.Categorical(sl.param("t", (K, D), "simplex")[c])),
        network(sl.Poisson(sl.param("t", (K, D), "positive")[c])),
        network(sl.Poisson(sl.exp(real))),
        network(sl.Gamma(s, rate=positive)),
        network(sl.Weibull(s, positive)),
        network(sl.VonMises(sl.param("t", K)[c], s)),
        network(sl.Binomial(5, unit), sl.Geometric(unit)),
        network(sl.LogNormal(vector, log_var=s)),
    ],
)
def test_closed_forms_are_solved_for_made_up_networks(net):
    assert net.m_step()["t"].closed_form
    assert_updates_are_stationary(net)


@pytest.mark.parametrize(
    "net",
    [
        network(sl.Normal(1 / positive, var=1)),
        network(sl.Normal(sl.exp(real), var=1)),
        network(sl.Cauchy(real, 1)),  # its gradient may have several roots
        network(sl.Laplace(real, 1)),
        network(sl.Uniform(0, positive)),
        network(sl.Normal(sl.function("f")(real * z), var=1)),
    ],
)
def test_no_closed_form_is_claimed_where_it_could_be_wrong(net):
    update = net.m_step()["t"]
    assert not update.closed_form and update.expr is None and repr(update.steps)


def test_a_jump_in_a_density_has_no_gradient_but_a_kink_has():
    def tilted(left, right):
        def log_density(x, loc):
            return sp.Piecewise(
                (x - loc + sp.log(left), x < loc), (2 * (loc - x) + sp.log(right), True)
            )

        return network(sl.family("Tilted", log_density)(real)).m_step()["t"].gradient

    assert tilted(sp.Rational(1, 2), 1) is None
    assert tilted(sp.Rational(2, 3), sp.Rational(2, 3)) is not None


def test_the_numeric_check_refuses_the_misprint_of_equation_29():
    net = sl.models.sparse_coding()
    gamma, right = net.params["gamma"], net.m_step()["gamma"].expr
    assert is_maximiser(right, gamma, net._graph.using(gamma))
    for wrong in (H * right, right * sp.Rational(1001, 1000)):
        assert not is_maximiser(wrong, gamma, net._graph.using(gamma))


def test_weights_and_offset_are_solved_jointly():
    """One M-step is least squares, however far the inputs are from the origin."""
    x = sl.input("x", H)
    net = network(sl.Normal(sl.param("w", H) @ x + real, var=s))
    rng = np.random.default_rng(0)
    inputs = 1e7 + rng.normal(size=(50, 2))
    targets = (inputs - 1e7) @ [1, -2] + rng.normal(size=50)
    start = {"w": [0, 0], "t": 0, "s": 1}
    fit = net.fit({"y0": targets, "x": inputs}, init=start, max_iter=1, tol=0)
    wanted = np.linalg.lstsq(inputs - inputs.mean(0), targets - targets.mean())[0]
    np.testing.assert_allclose(fit.params["w"], wanted, rtol=1e-7)


def test_an_offset_leaves_an_exponent_that_holds_a_latent():
    net = network(sl.Normal(sl.param("W", (D, H)) @ z, var=sl.exp(sl.param("v", H) @ z + real)))
    assert net.m_step()["t"].closed_form and real not in net.m_step()["t"].expr.free_symbols
    assert net.gap().total._proof is not None
    numeric = {step.parameter.name for step in net.m_step()._sequence() if step.value is None}
    assert numeric == {"v", "t"}  # a fit moves them together
    single = network(sl.Normal(0, var=sl.exp(sl.tanh(z[0]) + real)))
    assert single.m_step()["t"].closed_form
    assert_updates_are_stationary(single)


def test_priors_enter_the_updates():
    alpha = sl.param("alpha", K, "positive")
    chosen = sl.latent("c", sl.Categorical(param("lam", K, "simplex", prior=sl.Dirichlet(alpha))))
    v = param("v", domain="positive", prior=sl.InverseGamma(2, 3))
    steps = network(sl.Normal(sl.param("m", K)[chosen], var=v)).m_step()
    shares, prior = np.array([0.25, 0.75]), np.array([0.5, 4])
    assert sl.to_numpy(steps["lam"])(alpha=prior, P_c=shares, N=20, K=2) == pytest.approx(
        (20 * shares + prior - 1) / (20 + prior.sum() - 2)
    )
    variance = network(sl.Normal(0, var=v)).m_step()["v"]
    assert sl.to_numpy(variance)(E_y0=1, Var_y0=2, N=20) == pytest.approx((20 * 3 + 6) / (20 + 6))
    assert "∂F/∂v" in str(variance.steps) and "∂Q/∂m" in str(steps["m"].steps)
    cov = sl.param("S", (K, D, D), "spd", prior=sl.InverseWishart(4, 2 * sl.eye(D)))
    assert network(sl.MultivariateNormal(0, cov[c])).m_step()["S"].closed_form


def test_a_precision_matrix_is_the_inverse_of_the_scatter():
    stack = sl.param("P", (K, D, D), "spd")
    net = network(sl.MultivariateNormal(sl.param("m", (K, D))[c], precision=stack[c]))
    assert net.m_step()["P"].closed_form
    assert_updates_are_stationary(net)


def test_the_derivation_gives_way_to_a_parameter_named_q():
    net = network(sl.Normal(0, var=sl.param("Q", domain="positive")))
    assert "∂Q/∂Q" not in str(net.m_step()["Q"].steps) and "/∂Q" in str(net.m_step()["Q"].steps)
    assert "Q in Q" not in str(net.gap().total.steps)
    edge = network(sl.Uniform(0, net.params["Q"])).m_step()["Q"]
    assert "Q moves an edge" in str(edge) and "gradient of Q" not in str(edge)
