import numpy as np
import pytest

import symlimits as sl
from symlimits.fit import setup
from symlimits.fit.m_step.constraints import Constraints
from symlimits.fit.m_step.floors import Floors
from symlimits.fit.m_step.groups import groups
from symlimits.fit.m_step.objective import objective
from symlimits.fit.m_step.surface import Space, Surface
from symlimits.fit.optimise.bijectors import Coordinates, bijector
from symlimits.fit.optimise.newton import _nearest_within
from symlimits.fit.problem import Problem
from symlimits.graph.probes import random_values

P = sl.param


def surface_of(net, data, posterior="auto"):
    """Q in all parameters at once, and a random point."""
    graph = net._graph
    setting, _, _ = setup.for_fit(graph, data, None, None, None)
    graph, learned = setting.graph, tuple(setting.plan.learned)
    values = random_values(np.random.default_rng(0), learned, setting.constants, ())
    estimate = Problem(setting, posterior).e_step(values)
    floors = Floors(graph, setting.summary, setting.constants, 0)
    (group,) = groups(graph, learned, learned)
    space = Space(group, Constraints(setting.plan, setting.constants, {}, floors), False)
    surface = Surface(space, objective(graph, learned), estimate.values, estimate)
    return surface, space.encode(values)


def items():
    z = sl.latent("z", sl.Bernoulli(0.4), shape=2)
    net = sl.Network(sl.observed("y", sl.Bernoulli(logits=P("W", (3, 2)) @ z + P("b", 3))))
    rng = np.random.default_rng(0)
    return surface_of(net, np.where(rng.random((20, 3)) < 0.2, np.nan, rng.random((20, 3)) < 0.5))


def nested():
    mean = P("U", (2, 3)) @ sl.tanh(P("W", (3, 2)) @ sl.input("x", 2))
    net = sl.Network(sl.observed("y", sl.Logistic(mean, P("s", domain="positive"))))
    x, y = np.random.default_rng(0).normal(size=(2, 20, 2))
    return surface_of(net, {"x": x, "y": y})


def gaussian():
    mean = P("W", (3, 2)) @ sl.latent("z", sl.Normal(0, var=1), shape=2)
    net = sl.Network(sl.observed("y", sl.Laplace(mean, 1)))
    return surface_of(net, np.random.default_rng(0).normal(size=(20, 3)), "gaussian")


@pytest.mark.parametrize(
    ("case", "blocks"), [(items, [(3, 3)]), (nested, [(1, 13)]), (gaussian, [(3, 2)])]
)
def test_the_hessian_is_the_change_of_the_gradient_and_has_its_blocks(case, blocks):
    surface, x = case()
    steps = 1e-6 * np.eye(len(x))
    differences = np.array([surface(x + h)[1] - surface(x - h)[1] for h in steps]) / 2e-6
    np.testing.assert_allclose(surface.hessian(x)(np.eye(len(x))), differences, atol=1e-7)
    (places,) = layouts = surface.space.layouts(100)
    assert [own.shape for own in layouts] == blocks
    differences[places[:, :, None], places[:, None]] = 0
    assert np.abs(differences).max() < 1e-8


@pytest.mark.parametrize("domain", ["positive", "unit", "simplex", "spd"])
@pytest.mark.parametrize("held", [False, True])
def test_second_derivatives_through_a_bijector(domain, held):
    rng, parameter = np.random.default_rng(0), P("p", (3, 3), domain)
    value = random_values(rng, [parameter], {}, ())["p"]
    own = bijector(parameter, np.where(held & np.eye(3, dtype=bool), value, np.nan))
    coordinates, gradient = Coordinates({"p": own}, ["p"]), np.cov(rng.normal(size=(3, 5)))
    x = coordinates.encode({"p": value})
    way = rng.normal(size=len(x))
    ahead, behind = (coordinates.decode(x + h * way)["p"] for h in (1e-6, -1e-6))
    along = coordinates.split(way[None])["p"]
    np.testing.assert_allclose(
        own.push_forward(value, along)[0], (ahead - behind) / 2e-6, atol=1e-7
    )
    change = (own.pull_back(ahead, gradient) - own.pull_back(behind, gradient)) / 2e-6
    errors = (own.hessian_term(value, gradient, along) + 0 * along)[0] - change
    assert np.abs(errors[own.moving]).max() < 1e-7


def test_a_step_within_bounds_is_that_of_bounded_least_squares():
    from scipy.optimize import lsq_linear

    rng = np.random.default_rng(0)
    basis, target, room = rng.normal(size=(5, 5)), 3 * rng.normal(size=5), rng.random((2, 5))
    best = lsq_linear(np.linalg.inv(basis), target, (-room[0], room[1]), "bvls").x
    np.testing.assert_allclose(basis @ _nearest_within(target, basis, -room[0], room[1]), best)


def test_a_nest_too_deep_for_a_hessian_is_still_fitted():
    rng, mean = np.random.default_rng(0), sl.input("x")
    x = y = rng.normal(size=30)
    for _ in range(7):
        mean, y = mean + sl.tanh(P("a") * mean), y + np.tanh(0.2 * y)
    fit = sl.Network(sl.observed("y", sl.Normal(mean, var=1))).fit({"x": x, "y": y}, rng=0)
    assert fit.converged and fit.params["a"] == pytest.approx(0.2)
