"""Means of scalar functions under a Gaussian, against mpmath."""

from functools import cache

import mpmath
import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.derive.expectations.integral_rule import GaussianIntegralRule
from symlimits.derive.expectations.rules import covariance
from symlimits.expressions import derivative
from symlimits.expressions.special import sigmoid, softplus
from symlimits.families.templates import where
from symlimits.lowering import Compiled

z, c = sl.latent("z", sl.Normal(0, var=1)), sl.param("c", domain="positive")
C = 1.3
NARROW = [(0.3, 0.01), (-2.0, 0.9), (1.0, 2.5)]
WIDE = [*NARROW, (5.0, 40.0), (-700.0, 1e3)]
CASES = {
    "abs": (sp.Abs(2 * z - c), lambda u, c: abs(2 * u - c), C / 2, WIDE),
    "cauchy": (sp.log(1 + z**2 / c), lambda u, c: mpmath.log1p(u**2 / c), 0, [*WIDE, (3e5, 1e6)]),
    "exp": (z * sp.exp(c * z), lambda u, c: u * mpmath.exp(c * u), 0, NARROW),
    "cos": (sp.cos(c * z), lambda u, c: mpmath.cos(c * u), 0, NARROW),
    "softplus": (softplus(z - c), lambda u, c: mpmath.log1p(mpmath.exp(u - c)), C, WIDE),
    "log_sigmoid": (
        sp.log(1 - sigmoid(c * z)),
        lambda u, c: -mpmath.log1p(mpmath.exp(c * u)),
        0,
        WIDE[3:],
    ),
    "power": (sp.Abs(z) ** c, lambda u, c: abs(u) ** c, 0, WIDE),
    "cosh": (sp.cosh(c * z), lambda u, c: mpmath.cosh(c * u), 0, [(1.0, 4.0)]),
    "kink_times_z": (z * sp.Max(z, c), lambda u, c: u * max(u, c), C, WIDE[1:4]),
    "piecewise": (where(z - c, z - c, 3 * (c - z)), lambda u, c: max(u - c, 3 * (c - u)), C, WIDE),
    "max_without_a_kink": (sp.Max(z + c, z + 1), lambda u, c: u + max(c, 1), 0, NARROW),
}


def reference(g, feature, mean, spread, scale=C):
    """The mean, and its derivatives by the Gaussian's mean and variance."""
    near = [
        (feature + d - mean) / spread for d in (0, *(s * 8**k for k in range(7) for s in (1, -1)))
    ]
    cuts = sorted({-15, -4, 0, 4, 8, 15, *(x for x in near if abs(x) < 3)})
    term = cache(lambda x: g(mean + spread * x, scale) * mpmath.fp.npdf(x))
    weights = lambda x: 1, lambda x: x / spread, lambda x: (x * x - 1) / (2 * spread**2)
    return [float(mpmath.fp.quad(lambda x, w=w: float(term(x)) * w(x), cuts)) for w in weights]


@pytest.mark.parametrize("name", CASES)
def test_mean_and_its_derivatives(name):
    expr, g, feature, points = CASES[name]
    mean, slot = GaussianIntegralRule(frozenset([z])).mean_of(expr), covariance(z, z)
    function = Compiled([mean, derivative(mean, z), derivative(mean, slot), derivative(mean, c)])
    m, s = np.transpose(points)
    with np.errstate(all="ignore"):
        *found, by_c = function({"z": m, slot.key: s**2, "c": np.array(C)})
        above, below = (
            function({"z": m, slot.key: s**2, "c": np.array(C + h)})[0] for h in (1e-5, -1e-5)
        )
    wanted = np.transpose([reference(g, feature, *point) for point in points])
    for order, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        unit = (1 + np.abs(wanted[0])) / np.maximum(s, 1) ** order
        np.testing.assert_allclose(ours / unit, theirs / unit, rtol=1e-7, atol=3e-8)
    np.testing.assert_allclose(by_c, (above - below) / 2e-5, rtol=1e-5, atol=1e-8)


def test_a_piecewise_density_gets_the_gaussian_q_of_its_other_spelling():
    def piecewise(x, s):
        return sp.Piecewise((-x / s, x > 0), (x / s, True)) - sp.log(2 * s)

    by_pieces = sl.family("ByPieces", piecewise, support="real", domains={"s": "positive"})
    data, found = np.random.default_rng(0).laplace(size=(20, 2)), []
    for prior in (by_pieces(1), sl.Laplace(0, 1)):
        net = sl.Network(sl.observed("y", sl.Normal(sl.latent("z", prior, shape=2), var=c)))
        found.append(net.audit(data, {"c": C}, posterior="gaussian").free_energy)
    assert found[0] == pytest.approx(found[1], 1e-7)
