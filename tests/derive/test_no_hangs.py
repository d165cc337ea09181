"""Awkward constants, high powers and deep nesting: each answers, and what it answers is right."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats

import symlimits as sl
from symlimits.expressions import algebra, holds, multiply_out, separate
from symlimits.expressions.powers import exponential, power
from symlimits.lowering import evaluate

pytestmark = pytest.mark.timeout(60)

H = sl.dims("H")
a, s, p = sl.param("a"), sl.param("s", domain="positive"), sl.param("p", domain="unit")
u, b = sl.latent("u", sl.Normal(0, var=1)), sl.latent("b", sl.Bernoulli(0.5))
x, A = sl.input("x"), sl.param("A", (H, H))


def network(distribution):
    return sl.Network(sl.observed("y", distribution))


def nested(layer, value, depth):
    for _ in range(depth):
        value = layer(value)
    return value


@pytest.mark.parametrize(
    "variance",
    [
        lambda: s * sl.exp(1e-12 * u),
        lambda: s * 0.999 ** (1e8 * b),
        lambda: (s * (1 + 134 * b)) ** 1.23456789,
        lambda: s * nested(sl.exp, 2 + b, 5),
    ],
)
def test_an_awkward_variance_is_never_called_constant(variance):
    net = network(sl.Normal(0, var=variance()))
    assert net.check()["y"].independent is not True
    assert net.m_step()["s"].gradient is not None and net.gap()["y"]._proof is not None


@pytest.mark.parametrize(
    "distribution",
    [
        lambda: sl.Normal(0, var=sl.exp(1.23456789 * a) + sl.exp(a)),
        lambda: sl.Normal(0, var=nested(lambda v: v**2 + 1, s, 15)),
        lambda: sl.Bernoulli(p**1e6),
    ],
)
def test_high_degrees_have_no_closed_form_and_still_a_proof(distribution):
    net = network(distribution())
    assert [update.closed_form for update in net.m_step().values()] == [False]
    assert net.gap().total._proof is not None


def test_an_awkward_shape_keeps_its_closed_form():
    y = np.random.default_rng(0).normal(size=30)
    fit = network(sl.GeneralizedNormal(0, s, 1.23456789)).fit(y)
    best = optimize.minimize_scalar(
        lambda scale: -stats.gennorm.logpdf(y, 1.23456789, 0, scale).mean(), bounds=(0.1, 9)
    )
    assert fit.params["s"] == pytest.approx(best.x, 1e-4) and pytest.approx(-best.fun) == fit.Q
    assert fit.network.m_step()["s"].closed_form


@pytest.mark.parametrize(
    ("layer", "twin", "depth"),
    [
        (lambda v: a * v * (1 - v), lambda v, t: t * v * (1 - v), 5),
        (lambda v: sl.tanh(a * v), lambda v, t: np.tanh(t * v), 20),
    ],
)
def test_the_gradient_through_many_layers(layer, twin, depth):
    net = network(sl.Normal(nested(layer, x, depth), var=s))
    assert [update.closed_form for update in net.m_step().values()] == [False, True]
    assert net.gap().total._proof is not None
    inputs, y = np.linspace(0.1, 0.9, 7), np.linspace(0, 1, 7)

    def energy(t):
        return stats.norm.logpdf(y, nested(lambda v: twin(v, t), inputs, depth)).mean()

    audit = net.audit({"x": inputs, "y": y}, {"a": 1.5, "s": 1.0})
    found = evaluate(
        net.m_step()["a"].gradient,
        {"a": 1.5, "s": 1.0, "x": inputs, "y": y, "<weights>": np.ones(7), "<count>": 7},
    )
    assert pytest.approx(energy(1.5)) == audit.Q
    assert found == pytest.approx((energy(1.5 + 1e-6) - energy(1.5 - 1e-6)) / 2e-6, 1e-6)


def test_residual_layers_give_up_on_what_is_too_long(monkeypatch):
    monkeypatch.setattr("symlimits.expressions.calculus._MOST_STEPS", 5_000)
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    net = network(sl.Normal(nested(lambda v: v + sl.tanh(A @ v), z, 5), var=s))
    assert net.m_step()["A"].gradient is None and "too long" in str(net.m_step()["A"])
    assert net.m_step()["s"].closed_form and net.gap()["y"]._proof is not None


@pytest.mark.parametrize(("base", "exponent"), [(135, "1.23456789"), ("0.999999999", 10**8)])
def test_a_held_power_has_its_value(base, exponent):
    base, exponent = sp.Rational(base), sp.Rational(exponent)
    right = float(sp.Float(base, 40) ** sp.Float(exponent, 40))
    for held in (power(base * s, exponent), s * exponential(exponent * sp.log(base))):
        assert float(held.subs(s, 1)) == pytest.approx(right, 1e-14)
        assert sl.to_numpy(held)(s=1.0) == pytest.approx(right, 1e-7)
        assert float(sl.to_mpmath(held)(s=1)) == pytest.approx(right, 1e-14)
    assert power(sp.Integer(4), sp.Rational(3, 2)) == 8


def test_polynomial_routines_work_around_high_degrees_or_stand_aside():
    t = sp.Symbol("t", real=True)
    growth = sp.exp(10**8 * t)
    assert algebra.cancel((growth**2 - 1) / (growth - 1)) == growth + 1
    assert algebra.cancel((t + 1) ** 2) == t**2 + 2 * t + 1
    huge = nested(lambda v: (v + 1) ** 3, t, 7)
    assert algebra.cancel(huge) == algebra.simplify(huge) == huge


def test_brackets_that_would_explode_stay_whole_and_keep_their_value():
    deep = nested(lambda v: a * v * (1 - v), s, 6)
    terms = separate(deep, holds(a))
    for rewritten in (sp.Add(*(term.total() for term in terms)), multiply_out(deep)):
        assert sl.to_numpy(rewritten - deep + s)(a=3.1, s=0.3) == pytest.approx(0.3)
    assert len(terms) == 1
    wide = sp.Add(*(a**n for n in range(20)))
    assert len(separate(wide**2, holds(a))) == 400  # a quadratic form does expand
