"""Φ, its logarithm and the derivatives of that, far into both tails."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special

import symlimits as sl
from symlimits.expressions.special import log_normal_cdf, normal_cdf
from tests.support import exported

x = sl.param("x")
POINTS = np.array([-1e8, -300, -39, -5.01, -4.99, -1, 0, 2, 9, 30])
with mpmath.workdps(60):
    GRADIENTS = np.array([float(mpmath.npdf(at) / mpmath.ncdf(at)) for at in POINTS])


@pytest.mark.parametrize("export", [sl.to_numpy, sl.to_mpmath])
def test_values(export):
    for expr, wanted in {
        normal_cdf(x): special.ndtr(POINTS),
        sp.log(normal_cdf(x)): special.log_ndtr(POINTS),
        sp.log(1 - normal_cdf(-x)): special.log_ndtr(POINTS),
        log_normal_cdf(x).diff(x): GRADIENTS,
    }.items():
        np.testing.assert_allclose(np.array(export(expr)(x=POINTS), float), wanted, rtol=1e-12)


def test_autograd():
    torch = pytest.importorskip("torch")
    leaf = torch.tensor(POINTS, requires_grad=True)
    exported(log_normal_cdf(x), "torch")(x=leaf).sum().backward()
    np.testing.assert_allclose(leaf.grad, GRADIENTS, rtol=1e-12)


def test_a_probit_likelihood_keeps_an_outlier():
    family, y = sl.Bernoulli(0.5).family, sl.param("y")
    log_p = sl.to_numpy(family.log_density(y, sl.normal_cdf(x)))
    np.testing.assert_allclose(log_p(y=[0, 1], x=[50, -50]), special.log_ndtr(-50), rtol=1e-14)
