"""Evaluate a log density far into its tails, in floats or in mpmath.

Quadrature visits x = e^700. There `lambdify` overflows in log(1 + e^x), and mpmath never finishes
exp(-exp(exp(x))), so this walks the expression with its own rules for logs and powers.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions.precision import mp

Table = dict[str, Callable[..., Any]]
_Node = Callable[[Sequence[Any]], Any]

_ELEMENTARY = ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "asinh", "acosh", "atanh")
_SPECIAL = ("erf", "erfc")
_SHARED: Table = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "And": lambda *tests: reduce(operator.and_, tests),
    "Or": lambda *tests: reduce(operator.or_, tests),
    "Abs": abs,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}
FUNCTIONS = (
    *_SHARED,
    *_ELEMENTARY,
    *_SPECIAL,
    *("Pow", "Not", "Max", "Min", "exp", "log", "sinh", "cosh", "sign"),
    *("loggamma", "polygamma", "besseli"),
)


@cache
def floats() -> Table:
    """Functions of arrays."""
    from scipy import special

    return {
        **_SHARED,
        **{
            name: getattr(np, name) for name in (*_ELEMENTARY, "exp", "log", "sinh", "cosh", "sign")
        },
        **{name: getattr(special, name) for name in _SPECIAL},
        "number": lambda number: np.float64(number),
        "Pow": np.power,
        "Not": np.logical_not,
        "Max": lambda *values: reduce(np.maximum, values),
        "Min": lambda *values: reduce(np.minimum, values),
        "select": lambda values, tests: np.select(
            [np.asarray(t, bool) for t in tests], values, np.nan
        ),
        "loggamma": special.gammaln,
        "polygamma": special.polygamma,
        "besseli": special.iv,
        "log_besseli": lambda order, x: np.log(special.ive(order, x)) + np.abs(x),
        "log_one_plus_exp": lambda x: np.logaddexp(0, x),
    }


@cache
def multiprecision() -> Table:
    """Functions of single mpmath numbers."""

    def exp(x: Any) -> Any:
        return mp.exp(x) if abs(x) < 1e30 else mp.exp(x * mp.inf)

    def power(base: Any, exponent: Any) -> Any:
        return base**exponent if abs(exponent) < 1e3 else exp(exponent * mp.log(base))

    def number(value: sp.Expr) -> Any:
        return mp.mpf(value.evalf(mp.dps + 5) if value.is_finite else float(value))

    def select(values: list[Any], tests: list[bool]) -> Any:
        return next((value for value, test in zip(values, tests, strict=True) if test), mp.nan)

    names = (*_ELEMENTARY, *_SPECIAL, "log", "sign", "loggamma", "besseli")
    return {
        **_SHARED,
        **{name: getattr(mp, name) for name in names},
        "number": number,
        "exp": exp,
        "polygamma": lambda order, x: mp.psi(int(order), x),
        "Pow": power,
        "Not": operator.not_,
        "Max": max,
        "Min": min,
        "select": select,
        "sinh": lambda x: mp.sinh(x) if abs(x) < 1 else (exp(x) - exp(-x)) / 2,
        "cosh": lambda x: (exp(x) + exp(-x)) / 2,
        "log_besseli": lambda order, x: mp.log(mp.besseli(order, x)),
        "log_one_plus_exp": lambda x: max(x, 0) + mp.log1p(exp(-abs(x))),
    }


def compiled(expr: sp.Expr, symbols: Sequence[sp.Symbol], table: Table) -> Callable[..., Any]:
    """`expr` as a function of `symbols`."""

    def build(part: sp.Basic) -> _Node:
        if part in symbols:
            position = list(symbols).index(part)
            return lambda values: values[position]
        if part.is_Number or part.is_NumberSymbol or part in (sp.true, sp.false):
            constant = table["number"](part) if isinstance(part, sp.Expr) else bool(part)
            return lambda values: constant
        if isinstance(part, sp.Piecewise):
            cases = [(build(value), build(test)) for value, test in part.args]
            return lambda values: table["select"](
                [value(values) for value, _ in cases], [test(values) for _, test in cases]
            )
        name, args = _operation(part)
        if name not in table:
            known = sorted(
                [*filter(str.islower, FUNCTIONS), "gamma", "beta", "factorial", "binomial"]
            )
            raise SymlimitsError(
                f"A formula cannot use {type(part).__name__}. It can use arithmetic, Abs, Max, "
                f"Min, Piecewise and {', '.join(known)}."
            )
        function, nodes = table[name], [build(arg) for arg in args]
        return lambda values: function(*[node(values) for node in nodes])

    root = build(expr)
    return lambda *values: root(values)


def _operation(part: sp.Basic) -> tuple[str, tuple[sp.Basic, ...]]:
    if isinstance(part, sp.log):
        inner = part.args[0]
        if isinstance(inner, sp.besseli):
            return "log_besseli", inner.args
        if isinstance(inner - 1, sp.exp):
            return "log_one_plus_exp", (inner - 1).args
    # An undefined function may share its name with a known one.
    undefined = isinstance(part, sp.core.function.AppliedUndef)
    return "" if undefined else type(part).__name__, part.args
