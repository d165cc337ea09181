"""Deeply nested formulas print in their shared parts."""

import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.expressions import gradient
from symlimits.printing import text
from symlimits.printing.abbreviation import Abbreviations

H = sl.dims("H")
A, a = sl.param("A", (H, H)), sl.param("a")
MAPS = {
    "logistic": (lambda v: a * v * (1 - v), 6),
    "tanh": (lambda v: sl.tanh(a * v), 20),
    "residual": (lambda v: v + sl.tanh(a * A @ v), 5),
    "transposed": (lambda v: sl.tanh(v @ A) - a * sl.tanh(A @ v), 5),
}


def nested(kind):
    step, depth = MAPS[kind]
    v = sl.param("v", H)
    for _ in range(depth):
        v = step(v)
    return v


@pytest.mark.parametrize("kind", MAPS)
def test_the_definitions_give_the_value_of_the_map(kind):
    rng = np.random.default_rng(0)
    values = {"A": rng.normal(size=(3, 3)), "a": 1.3, "v": rng.uniform(size=3), "H": 3}
    short = Abbreviations([whole := nested(kind)])
    shown, definitions = short(whole), short.definitions()
    assert definitions
    expected, params = sl.to_numpy(whole)(**values), {}
    for name, value in definitions:
        values[name.name] = sl.to_numpy(value.xreplace(params))(**values)
        params[name] = sl.param(name.name, name.shape)
    assert np.allclose(sl.to_numpy(shown.xreplace(params))(**values), expected, rtol=1e-12)


@pytest.mark.parametrize("kind", ["logistic", "tanh", "residual"])
def test_a_map_and_its_derivative_print_in_a_page(kind):
    for expr in (whole := nested(kind), gradient(sl.sum(whole), a)):
        assert max(len(text(expr)), len(sl.latex(expr)) / 2) < 3000
    assert "where" in text(whole) and "where" in str(whole) and "where" in sp.latex(whole)


def test_a_long_formula_without_repeats_stays_whole():
    total = sum(sl.log(1 + sl.param(f"p{n}") ** 2) for n in range(60))
    assert "where" not in text(total)


def test_the_report_of_a_nested_mean_is_a_few_pages():
    v = sl.latent("z", sl.Normal(0, var=1))
    for _ in range(20):
        v = sl.tanh(a * v)
    report = sl.Network(sl.observed("y", sl.Normal(v, var=1))).report()
    assert len(report.to_latex()) < 20_000 and "where\n    u_{1,n} = " in text(report)
