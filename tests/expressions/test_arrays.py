import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import special

import symlimits as sl
from symlimits.expressions import holds, multiply_out, separate, split_logs

D, H = sl.dims("D H")
SYMBOLS = {
    "W": sl.param("W", (D, H)),
    "S": sl.param("S", (H, H), "spd"),
    "U": sl.param("U", (2, D, H)),
    "v": sl.param("v", D, "positive"),
    "x": sl.param("x", H),
    "s": sl.param("s", domain="positive"),
}
W, S, U, v, x, s = SYMBOLS.values()
rng = np.random.default_rng(0)
VALUES = {
    "W": rng.normal(size=(3, 4)),
    "S": np.cov(rng.normal(size=(4, 9))),
    "U": rng.normal(size=(2, 3, 4)),
    "v": rng.uniform(1, 2, 3),
    "x": rng.normal(size=4),
    "s": 0.7,
}


class Numpy:
    sigmoid, softmax = special.expit, staticmethod(lambda a, axis=-1: special.softmax(a, axis))
    softplus = staticmethod(lambda a: np.logaddexp(0, a))

    def __getattr__(self, name):
        return getattr(np, name)


FORMULAS = [
    lambda m, W, x, **_: W @ x,
    lambda m, W, v, **_: v @ W,
    lambda m, W, S, **_: W @ S @ W.T,
    lambda m, U, x, **_: U @ x,
    lambda m, U, S, **_: U @ S,
    lambda m, U, W, **_: W.T @ U,
    lambda m, U, **_: U.T,
    lambda m, W, x, s, **_: (W * x - s) / (1 + s) ** 2,
    lambda m, W, v, **_: W / v[:, None] + 2**W,
    lambda m, W, U, **_: W[1] * U[0, 2] + W[-1, 0] + U[..., 1][-1, 0],
    lambda m, U, **_: U[::-1, 0],
    lambda m, W, x, **_: m.max(W * x, axis=1),
    lambda m, W, **_: m.sum(W**2) + m.prod(W, axis=0) + m.max(W),
    lambda m, U, **_: m.sum(U, axis=(0, -1)),
    lambda m, W, **_: m.softmax(W) + m.softmax(W, axis=0),
    lambda m, W, v, **_: m.sigmoid(W) * m.softplus(W) + m.tanh(W) - m.sin(W) * m.cos(W),
    lambda m, W, x, s, **_: m.maximum(W, x) + m.abs(-W) + m.sqrt(s) * m.exp(x),
    lambda m, W, v, **_: m.diag(v) @ W + m.diag(W.T @ W),
    lambda m, U, s, **_: np.array([0.5, -2.0]) @ U[:, 0] * s,
    lambda m, s, **_: (2 * s) * np.array([[1.0, 2.0], [0.0, 3.0]]) + np.eye(2) * s,
    lambda m, W, x, v, **_: m.sum((v - W @ x) ** 2 / v) + m.sum(m.log(2 * v)),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_arrays_follow_numpy(formula):
    expr, wanted = formula(sl, **SYMBOLS), formula(Numpy(), **VALUES)
    np.testing.assert_allclose(sl.to_numpy(expr)(**VALUES, D=3, H=4), wanted)
    np.testing.assert_allclose(np.array(sl.to_mpmath(expr)(**VALUES, D=3, H=4), float), wanted)
    assert pickle.loads(pickle.dumps(expr)) == expr


@pytest.mark.parametrize("formula", FORMULAS)
def test_diff_agrees_with_finite_differences(formula):
    total = sl.sum(sl.sin(formula(sl, **SYMBOLS)))
    for name, symbol in SYMBOLS.items():
        if total.has(symbol):
            step = 1e-6 * np.cos(np.arange(np.size(VALUES[name]))).reshape(np.shape(VALUES[name]))
            step = step + step.T if name == "S" else step
            ends = [{**VALUES, name: VALUES[name] + sign * step} for sign in (1, -1)]
            high, low = (np.sum(np.sin(formula(Numpy(), **end))) for end in ends)
            slope = sl.to_numpy(total.diff(symbol))(**VALUES, D=3, H=4)
            assert np.sum(slope * step) == pytest.approx((high - low) / 2, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("formula", FORMULAS)
def test_rewrites_keep_the_value(formula):
    total = sl.sum(formula(sl, **SYMBOLS) ** 2)
    separated = sp.Add(*(term.total() for term in separate(total, holds(W, x))))
    for rewritten in (separated, multiply_out(total), split_logs(total)):
        found = sl.to_numpy(rewritten)(**VALUES, D=3, H=4)
        assert found == pytest.approx(np.sum(formula(Numpy(), **VALUES) ** 2))


def test_sums_that_differ_only_in_their_indices_are_equal():
    assert sl.sum(W * W) - sl.sum(sl.diag(W @ W.T)) == 0
    assert x @ (S @ x) == (x @ S.T) @ x
    assert sl.eye(D) @ W == W


def test_subs_reaches_sizes_entries_and_whole_arrays():
    total = sl.sum(sl.log(v))
    assert total.subs(v, 2) == D * sp.log(2)
    assert float(total.subs({D: 3, v: sp.Array([1, 2, 3])})) == pytest.approx(np.log(6))
    assert total.subs(v[0], 5).subs(D, 2).doit() == sp.log(5) + sp.log(v[1])
    assert total.diff(v[1]) == 1 / v[1]
    assert (D * s).subs("s", 2).subs(sp.Symbol("D"), 3) == 6


def test_subs_of_every_entry_and_of_two_arrays_at_once():
    assert float(sl.sum(sl.log(v)).subs({D: 2, v[0]: 1, v[1]: 2})) == pytest.approx(np.log(2))
    u = sl.param("u", D, "positive")
    assert sl.sum(u * sl.log(v)).subs({u: v, v: u}, simultaneous=True) == sl.sum(v * sl.log(u))


def test_sympys_own_tools_work_or_say_what_to_use():
    assert sp.lambdify([D, s], D * sl.softplus(s))(2, 0.0) == pytest.approx(2 * np.log(2))
    assert "x" in sp.pretty(sl.prod(x))
    with pytest.raises(sl.SymlimitsError, match="sl.to_numpy"):
        sp.lambdify([x], sl.prod(x))


def test_a_derivative_by_a_size_is_not_silently_zero():
    assert sl.sum(sl.log(v)).diff(D).has(sp.Derivative)


def test_a_symbol_does_not_inherit_the_traits_of_a_namesake():
    vector, scalar = sl.param("same", D, "positive"), sl.param("same")
    assert (2 * vector).shape == (D,)
    assert scalar.shape == () and not (2 * scalar).is_positive


def test_floats_become_rationals():
    assert sl.exp(0.1 * s) == sp.exp(s / 10)
    assert (W * (1 / 3))[0, 0] == W[0, 0] / 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: W @ v, r"W with shape \(D, H\) by v"),
        (lambda: v + x, "H is not D"),
        (lambda: W @ s, "for a scalar"),
        (lambda: W[0, 0, 0], "Too many indices for W"),
        (lambda: U[2], "out of range for U"),
        (lambda: W[s], "Cannot index W"),
        (lambda: W + "x", "cannot be part of an expression"),
        (lambda: W * np.nan, "finite"),
        (lambda: sl.sum(W, axis=2), "axis=2"),
        (lambda: sl.param("a b"), "no identifier"),
        (lambda: sl.param("w", domain="big"), "'w'.*Choose from"),
        (lambda: sl.param("w", (D, H), "spd"), "'w'.*last two axes"),
        (lambda: sl.param("w", 0), "'w'.*positive int"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(sl.SymlimitsError, match=message):
        mistake()


@pytest.mark.parametrize("grow", [lambda e: sl.tanh(S @ e), lambda e: sl.tanh(e) * sl.sin(e)])
def test_an_expression_past_the_limits_is_refused(grow):
    expr = x
    with pytest.raises(sl.SymlimitsError, match="limit of depth"):
        for _ in range(200):
            expr = grow(expr)
