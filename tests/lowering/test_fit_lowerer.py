import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.expressions import Entry, Expect, Tensor, Total, fresh_indices
from symlimits.lowering import COUNT, WEIGHTS, evaluate

RNG = np.random.default_rng(0)
x, y = (sl.latent(name, sl.Normal(0, var=1), shape=3) for name in "xy")
i, j = fresh_indices(x.axes * 2)
X, Y, W = RNG.normal(size=(400, 3)), RNG.normal(size=(400, 3)), RNG.random(400)
VALUES = {"x": X, "y": Y, WEIGHTS.key: W, COUNT.key: W.sum()}


@pytest.mark.parametrize("exponent", [3, 4, 7, -5])
def test_whole_powers_of_negative_numbers(exponent):
    found = evaluate(Tensor((Entry(x, i) - 1) ** exponent, i), VALUES)
    np.testing.assert_allclose(found, (X - 1) ** exponent, rtol=1e-13)


def test_a_sum_whose_terms_share_factors():
    a, b = Entry(x, i), Entry(y, j)
    entry = sp.expand((1 + a / 2) * (3 - b) * (1 - sp.tanh(a)) * sp.cos(b))
    a, b = X[:, :, None], Y[:, None]
    wanted = (1 + a / 2) * (3 - b) * (1 - np.tanh(a)) * np.cos(b)
    np.testing.assert_allclose(evaluate(Tensor(entry, i, j), VALUES), wanted, atol=1e-12)


def test_a_mean_under_a_sum_takes_0_log_0_as_0():
    seen = X[:, :1] > 0
    values = {**VALUES, "x": seen * X**2, "y": seen * Y**2}
    found = evaluate(Tensor(Total(Expect(Entry(x, i) * sp.log(Entry(y, j))), i), j), values)
    wanted = np.average(seen * np.sum(X**2, 1)[:, None] * np.log(Y**2), 0, W)
    np.testing.assert_allclose(found, wanted, rtol=1e-12)
