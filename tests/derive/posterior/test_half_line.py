"""The truncated normal and the generalised inverse Gaussian as q, against quadrature."""

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symlimits as sl
from symlimits.families import half_line
from symlimits.families.half_line import GENERALIZED_INVERSE_GAUSSIAN, TRUNCATED_NORMAL
from symlimits.lowering.runtime import for_numpy

T = np.linspace(-60, 25, 400_001)  # log x


def on_a_grid(log_density, *functions):
    logs = log_density(np.exp(T)) + T
    weights = special.softmax(logs)
    return [special.logsumexp(logs) + np.log(T[1] - T[0]), *(weights @ f for f in functions)]


@pytest.mark.parametrize(
    ("b", "precision"), [(1, 2), (300, 4), (-29, 1), (-31, 1), (-2, 0), (-1e4, 1e-3), (0, 5)]
)
def test_the_truncated_normal(b, precision):
    wanted = on_a_grid(lambda x: b * x - precision * x**2 / 2, np.exp(T), np.exp(2 * T))
    found = [for_numpy.half_gaussian_moment(n, b, precision) for n in (1, 2)]
    found.insert(0, for_numpy.half_gaussian_log_mass(b, precision))
    np.testing.assert_allclose(found, wanted, 1e-7)
    draws = TRUNCATED_NORMAL.sample(np.random.default_rng(0), 20_000, b, precision)
    assert stats.ttest_1samp(draws**2, wanted[2]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("half_gaussian_log_mass", (1, 2)),
        ("half_gaussian_moment", (1, 2, 3)),
        ("half_gaussian_moment", (2, -1000, 1)),
        ("gig_log_mass", (0.5, 1, 2)),
        ("gig_moment", (-1, 3, 1, 2)),
    ],
)
def test_sympy_evaluates_the_integrals(name, arguments):
    wanted = getattr(for_numpy, name)(*arguments)
    assert float(getattr(half_line, name)(*arguments)) == pytest.approx(wanted, rel=1e-10)


def test_an_integral_whose_formula_has_no_value_stays_as_it_is():
    for node in (half_line.half_gaussian_moment(1, -2, 0), half_line.gig_mean_log(1, 2, 3)):
        assert not isinstance(node.evalf(), sp.Number)


@pytest.mark.parametrize(
    ("p", "a", "b"),
    [(0.5, 1, 2), (0, 1e-3, 1e-3), (3, 2, 0), (-4, 0, 1), (-900, 30, 5e3), (2, 1e5, 1e4)],
)
def test_the_generalised_inverse_gaussian(p, a, b):
    wanted = on_a_grid(
        lambda x: (p - 1) * np.log(x) - (a * x + b / x) / 2, np.exp(T), np.exp(-T), T
    )
    found = [for_numpy.gig_log_mass(p, a, b), *(for_numpy.gig_moment(n, p, a, b) for n in (1, -1))]
    np.testing.assert_allclose([*found, for_numpy.gig_mean_log(p, a, b)], wanted, 1e-8, 1e-9)
    draws = GENERALIZED_INVERSE_GAUSSIAN.sample(np.random.default_rng(0), 20_000, p, a, b)
    assert (
        stats.ttest_1samp([draws, np.log(draws)], [[wanted[1]], [wanted[3]]], 1).pvalue.min() > 1e-3
    )


def switched_source():
    """Where the switch is off, the source's q has the precision 0."""
    on = sl.latent("on", sl.Bernoulli(sl.param("p", domain="unit")))
    z = sl.latent("z", sl.Exponential(rate=1))
    noise = sl.Normal(sl.param("w") * on * z, var=sl.param("s", domain="positive"))
    return sl.Network(sl.observed("y", noise)), {"p": 0.6, "w": 2.0, "s": 0.3}


def variance_gamma():
    v = sl.latent("v", sl.Gamma(sl.param("k", domain="positive"), rate=1))
    noise = sl.Normal(sl.param("m") + sl.param("w") * v, var=v)
    return sl.Network(sl.observed("y", noise)), {"k": 2.0, "m": 0.5, "w": 1.0}


@pytest.mark.parametrize("model", [switched_source, variance_gamma])
def test_a_fit_in_closed_form_is_that_by_quadrature(model):
    net, truth = model()
    y = net.sample(200, truth, rng=0)["y"]
    options = {"init": truth, "max_iter": 3, "tol": 0, "accelerate": False}
    closed, numeric = (net.fit(y, posterior=q, **options) for q in ("auto", "quadrature"))
    assert (closed.engine, numeric.engine) == ("elimination", "quadrature")
    for name in ("free_energy", "Q", "Q_bar"):
        np.testing.assert_allclose(closed.history[name], numeric.history[name], 1e-6)
    exec(sl.to_source(net.algorithm()), module := {})
    history = module["fit"]({"y": y}, truth, n_iter=3)[1]
    np.testing.assert_allclose(history, closed.history["free_energy"], 1e-8)


def test_the_likelihood_of_an_exponential_source_is_scipys():
    z = sl.latent("z", sl.Exponential(scale=sl.param("b", domain="positive")))
    net, y = sl.Network(sl.observed("y", sl.Normal(z, var=1))), np.linspace(-40, 30, 9)
    fit = net.fit(y, init={"b": 2}, max_iter=0, tol=0)
    assert fit.free_energy == pytest.approx(stats.exponnorm.logpdf(y, 2).mean(), 1e-10)
    assert "Φ" in str(net.e_step())
