"""Expressions as nested lists, in words of the file format. Nothing is ever parsed or imported."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from .... import expressions as ex
from ....errors import SymlimitsError
from ....expressions import special
from ....expressions.calls import function
from ....expressions.powers import Held, build
from ....expressions.symbols import checked_name, covariate, exact, param
from ....families.analysis.evaluate import FUNCTIONS
from ....graph import Node

_DEEPEST, _MOST_BITS, _MOST_ENTRIES = 150, 100_000, 2**28
_NUMBERS = {
    "pi": sp.pi,
    "e": sp.E,
    "euler_gamma": sp.EulerGamma,
    "catalan": sp.Catalan,
    "golden_ratio": sp.GoldenRatio,
}
_OPERATIONS: dict[str, Any] = {
    **{name: getattr(sp, name) for name in ("exp", "log", "sign", "erf", "erfc", "atan2")},
    **{name: getattr(sp, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(sp, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "add": sp.Add,
    "multiply": sp.Mul,
    "power": sp.Pow,
    "abs": sp.Abs,
    "larger": sp.Max,
    "smaller": sp.Min,
    "heaviside": sp.Heaviside,
    "bessel_i": sp.besseli,
    "sigmoid": special.sigmoid,
    "softplus": special.softplus,
    "normal_cdf": special.normal_cdf,
    "log_gamma": special.loggamma,
    "polygamma": special.polygamma,
    "log_beta": special.logbeta,
    "plain_log_gamma": sp.loggamma,
    "plain_polygamma": sp.polygamma,
    "entry": ex.Entry,
    "delta": ex.Delta,
    "call": ex.Call,
}
BINDERS: dict[str, Any] = {
    "array": ex.Tensor,
    "sum": ex.Total,
    "product": ex.Product,
    "max": ex.Maximum,
    "log_sum_exp": ex.LogSumExp,
    "winner": ex.Winner,
    "log_det": ex.LogDet,
    "inverse": ex.Inverse,
}
_WORDS = {kind: word for word, kind in {**_NUMBERS, **_OPERATIONS, **BINDERS}.items()}
# The formulas of a user's family hold no arrays. In them the format uses sympy's own names.
_FAMILY_CONSTANTS = {str(value): value for value in (*_NUMBERS.values(), sp.oo, -sp.oo, sp.true)}
_FAMILY_OPERATIONS: dict[str, Any] = {
    **{name: getattr(special, name, None) or getattr(sp, name) for name in FUNCTIONS},
    "Piecewise": sp.Piecewise,
    "ExprCondPair": sp.Tuple,
}


def spelled(expr: Any, scope: tuple[ex.Index, ...] = (), *, of_family: bool = False) -> Any:
    """An index is its position among those of all binders around it, outermost first."""

    def each(parts: Any) -> list[Any]:
        return [spelled(part, scope, of_family=of_family) for part in parts]

    if of_family:
        if expr.is_Rational:
            return ["Rational", expr.p, expr.q]
        if expr.is_Atom:
            return ["Symbol", expr.name] if expr.is_Symbol else ["Constant", str(expr)]
        return [type(expr).__name__, *each(expr.args)]
    if expr.is_Rational:
        return expr.p if expr.is_Integer else ["ratio", expr.p, expr.q]
    match expr:
        case ex.Index():
            return ["index", max(n for n, index in enumerate(scope) if index == expr)]
        case ex.Dim():
            return ["dim", expr.name]
        case ex.Param() if expr.prior is not None:  # declared once, beside the nodes
            return ["param_with_prior", expr.name]
        case ex.Param():
            return ["param", expr.name, each(expr.shape), expr.domain, expr.latex]
        case ex.FunctionSymbol():
            return ["function", expr.name, each(expr.shape), expr.domain, expr.latex]
        case ex.Input():
            sizes = [None if size is None else spelled(size) for size in (expr.length, expr.states)]
            more = sizes if any(sizes) else []
            return ["input", expr.name, each(expr.shape), expr.per_step, expr.latex, *more]
        case Node():
            return ["node", expr.name]
        case ex.Previous():
            return ["previous"]
        case Held():
            return spelled(expr.args[0])
        case ex.Constant():
            return ["constant", expr.value]
        case ex.Binder() if type(expr) in _WORDS:
            sizes = each(index.size for index in expr.bound)
            body = spelled(expr.body, scope + expr.bound)
            return [_WORDS[type(expr)], sizes, body, *each(expr.outer)]
    if (word := _WORDS.get(type(expr)) or _WORDS.get(expr)) is not None:
        return [word, *each(expr.args)]
    if expr.is_number and expr.is_real:  # a fit uses it as a float, too
        return spelled(exact(float(expr)))
    raise SymlimitsError(f"{expr} cannot be saved: the file format has no {type(expr).__name__}.")


def rebuilt(
    data: Any,
    nodes: Mapping[str, sp.Symbol],
    previous: Any = None,
    scope: tuple[ex.Index, ...] = (),
    depth: int = 0,
    *,
    of_family: bool = False,
) -> Any:
    """The inverse of `spelled`, through the constructors that check a declaration.

    For a formula `of_family`, `nodes` are its variable and its parameters.
    """
    if depth > _DEEPEST:
        raise SymlimitsError(f"an expression is past the depth limit of {_DEEPEST}.")

    def each(parts: list[Any], scope: tuple[ex.Index, ...] = scope) -> list[Any]:
        return [
            rebuilt(part, nodes, previous, scope, depth + 1, of_family=of_family) for part in parts
        ]

    operations = _FAMILY_OPERATIONS if of_family else _OPERATIONS
    match data:
        case [str(word), *arguments] if word in operations:
            _check_operands(operations[word], operands := each(arguments), of_family)
            return operations[word](*operands) if of_family else build(operations[word], *operands)
        case ["ratio" | "Rational", int(p), int(q)] if q > 0:
            return sp.Rational(p, q)
        case ["node" | "param_with_prior" | "Symbol", str(name)]:
            return nodes[name]
        case ["Constant", str(name)] if of_family and name in _FAMILY_CONSTANTS:
            return _FAMILY_CONSTANTS[name]
        case _ if of_family:
            pass
        case int():
            return sp.Integer(data)
        case [str(word)] if word in _NUMBERS:
            return _NUMBERS[word]
        case ["index", int(position)] if position >= 0:
            return scope[position]
        case ["dim", name]:
            return ex.Dim(checked_name(name, "dim"))
        case ["param", name, axes, domain, latex]:
            return param(name, shape(axes), domain, latex=latex)
        case ["function", name, axes, domain, latex]:
            return function(name, shape(axes), domain, latex=latex)
        case ["input", name, axes, bool(per_step), latex]:
            return covariate(name, shape(axes), per_step, latex=latex)
        case ["input", name, axes, bool(per_step), latex, repeat, categories]:
            sizes = {"repeat": _size(repeat), "categories": _size(categories)}
            return covariate(name, shape(axes), per_step, latex=latex, **sizes)
        case ["previous"] if previous is not None:
            return previous
        case ["constant", np.ndarray() as value] if np.isfinite(value).all():
            return ex.Constant(value)
        case [str(word), list(sizes), body, *outer] if word in BINDERS:
            bound = ex.fresh_indices(shape(sizes))
            if len(outer) == BINDERS[word].outer_count:
                return BINDERS[word](*each([body], scope + bound), *bound, *each(outer))
    raise SymlimitsError(f"{str(data)[:60]} is no expression of this format.")


def shape(data: Any) -> tuple[sp.Expr, ...]:
    sizes = ex.symbols.checked_shape([_size(size) for size in data], "an array")
    if math.prod(int(size) for size in sizes if size.is_Integer) > _MOST_ENTRIES:
        raise SymlimitsError(f"an array is past the limit of {_MOST_ENTRIES:,} entries.")
    return sizes


def _size(data: Any) -> Any:
    match data:
        case ["dim", name]:
            return ex.Dim(checked_name(name, "dim"))
    return data


def _check_operands(operation: Any, operands: list[Any], of_family: bool) -> None:
    """sympy writes out powers and factorials of numbers, however long that takes."""
    if of_family and not operands[-1].is_number:  # the analysis of a family has limits of its own
        return
    if operation is sp.Pow:
        base, exponent = operands
        number = sp.Mul(*(factor for factor in sp.Mul.make_args(base) if factor.is_number))
        bits = _bits(number) * _largest(exponent)
    elif operation is sp.exp:
        terms = sp.Add.make_args(operands[0])
        bits = max(_largest(t) * sum(map(_bits, t.atoms(sp.log))) for t in terms)
    else:
        plain = operation in (sp.loggamma, sp.polygamma)
        bits = 100 * plain * max((_largest(x) for x in operands if x.is_number), default=0)
    if bits > _MOST_BITS:
        raise SymlimitsError(f"a {_WORDS[operation]} of numbers is past the size limit.")


def _bits(expr: sp.Expr) -> int:
    return max((max(abs(n.p), n.q).bit_length() - 1 for n in expr.atoms(sp.Rational)), default=0)


def _largest(expr: sp.Expr) -> Any:
    return max((abs(term.as_coeff_Mul()[0]) for term in sp.Add.make_args(expr)), default=0)
