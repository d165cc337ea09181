"""Evaluates a log density far into its tails, in floats or in mpmath.

Quadrature visits x = e^700. There `lambdify` overflows in log(1 + e^x), and mpmath never finishes
exp(-exp(exp(x))), so this walks the expression with its own rules for logs and powers.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce

import mpmath
import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions.precision import mp

Operations = dict[str, Callable]  # by the name of sympy's class

_TRIGONOMETRIC = ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "asinh", "acosh", "atanh")
_SHARED: Operations = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "And": lambda *tests: reduce(operator.and_, tests),
    "Or": lambda *tests: reduce(operator.or_, tests),
    "Abs": abs,
    "Not": np.logical_not,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}
_ELEMENTARY = (*_TRIGONOMETRIC, "exp", "log", "sinh", "cosh", "sign")
_SPECIAL = ("erf", "erfc", "loggamma", "polygamma", "besseli")
FUNCTIONS = (*_SHARED, *_ELEMENTARY, *_SPECIAL, "Pow", "Max", "Min")


@cache
def _on_floats() -> Operations:
    from scipy import special

    return {
        **_SHARED,
        **{name: getattr(np, name) for name in _ELEMENTARY},
        **{name: getattr(special, name) for name in ("erf", "erfc", "polygamma")},
        "number": np.float64,
        "Pow": np.power,
        "Max": lambda *values: reduce(np.maximum, values),
        "Min": lambda *values: reduce(np.minimum, values),
        "where": np.where,
        "loggamma": special.gammaln,
        "besseli": special.iv,
        "log_besseli": lambda order, x: np.log(special.ive(order, x)) + np.abs(x),
        "log_one_plus_exp": lambda x: np.logaddexp(0, x),
    }


def bounded_exp(x: mpmath.mpf) -> mpmath.mpf:
    """exp(x), which is 0 or infinite where mpmath would need too many digits for its exponent."""
    return mp.exp(x) if abs(x) < 1e30 else mp.exp(x * mp.inf)


@cache
def _on_mpmath() -> Operations:
    exp = bounded_exp
    return {
        **_SHARED,
        **{name: getattr(mp, name) for name in (*_ELEMENTARY, *_SPECIAL)},
        "number": lambda x: mp.mpf(x.evalf(mp.dps + 5) if x.is_finite else float(x)),
        "Pow": lambda base, power: base**power if abs(power) < 1e3 else exp(power * mp.log(base)),
        "Max": max,
        "Min": min,
        "where": lambda test, then, otherwise: then if test else otherwise,
        "exp": exp,
        "sinh": lambda x: mp.sinh(x) if abs(x) < 1 else (exp(x) - exp(-x)) / 2,
        "cosh": lambda x: (exp(x) + exp(-x)) / 2,
        "polygamma": lambda order, x: mp.psi(int(order), x),
        "log_besseli": lambda order, x: mp.log(mp.besseli(order, x)),
        "log_one_plus_exp": lambda x: max(x, 0) + mp.log1p(exp(-abs(x))),
    }


def in_floats(expr: sp.Expr, symbols: Sequence[sp.Symbol]) -> Callable:
    """`expr` as a function of an array for each symbol. An unknown function is refused."""
    return _compiled(expr, list(symbols), _on_floats())


def in_mpmath(expr: sp.Expr, symbols: Sequence[sp.Symbol]) -> Callable:
    """The same for arrays of mpmath numbers. It gives NaN where `expr` is not real."""
    function = _compiled(expr, list(symbols), _on_mpmath())

    def real(*values: mpmath.mpf) -> mpmath.mpf:
        try:
            value = mp.mpmathify(function(*values))
        except (ArithmeticError, ValueError, TypeError, mpmath.libmp.NoConvergence):
            return mp.nan
        return value.real if value.imag == 0 else mp.nan

    return np.frompyfunc(real, len(symbols), 1) if symbols else real


def _compiled(expr: sp.Basic, symbols: list[sp.Symbol], operations: Operations) -> Callable:
    """Turns each node of the expression into a closure over those of its operands."""
    if expr in symbols:
        position = symbols.index(expr)
        return lambda *values: values[position]
    if expr.is_Number or expr.is_NumberSymbol:
        constant = operations["number"](expr)
        return lambda *values: constant
    name, args = _operation(expr)
    if name not in operations:
        known = sorted([*_ELEMENTARY, *_SPECIAL, "gamma", "beta", "factorial", "binomial"])
        raise SymlimitsError(
            f"A formula cannot use {type(expr).__name__}. It can use arithmetic, Abs, Max, "
            f"Min, Piecewise and {', '.join(known)}."
        )
    function, parts = operations[name], [_compiled(arg, symbols, operations) for arg in args]
    return lambda *values: function(*[part(*values) for part in parts])


def _operation(expr: sp.Basic) -> tuple[str, tuple[sp.Basic, ...]]:
    """The name of the operation at the top of an expression, and its operands."""
    if isinstance(expr, sp.Piecewise):
        (value, test), *others = expr.args
        return "where", (test, value, sp.Piecewise(*others) if others else sp.nan)
    if isinstance(expr, sp.log) and isinstance(expr.args[0], sp.besseli):
        return "log_besseli", expr.args[0].args
    if isinstance(expr, sp.log) and isinstance(rest := expr.args[0] - 1, sp.exp):
        return "log_one_plus_exp", rest.args
    # An undefined function may share its name with a known one.
    undefined = isinstance(expr, sp.core.function.AppliedUndef)
    return "" if undefined else type(expr).__name__, expr.args
