"""Expressions as nested lists, in words of the file format. Nothing is ever parsed or imported."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import sympy as sp

from .... import expressions as ex
from ....errors import SymlimitsError
from ....expressions import special
from ....expressions.calls import function
from ....expressions.powers import Held, build
from ....expressions.symbols import checked_name, checked_shape, covariate, exact, param
from ....graph import Node
from .archive import Json

_DEEPEST, _MOST_ENTRIES = 150, 2**28
PREVIOUS = "<previous>"  # the key of a chain's previous step among the known names
NUMBERS = {
    "pi": sp.pi,
    "e": sp.E,
    "euler_gamma": sp.EulerGamma,
    "catalan": sp.Catalan,
    "golden_ratio": sp.GoldenRatio,
}
_OPERATIONS = {
    **{name: getattr(sp, name) for name in ("exp", "log", "sign", "erf", "erfc", "atan2")},
    **{name: getattr(sp, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(sp, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: getattr(special, name) for name in ("sigmoid", "softplus", "normal_cdf", "polygamma")},
    "add": sp.Add,
    "multiply": sp.Mul,
    "power": sp.Pow,
    "abs": sp.Abs,
    "larger": sp.Max,
    "smaller": sp.Min,
    "heaviside": sp.Heaviside,
    "bessel_i": sp.besseli,
    "log_gamma": special.loggamma,
    "log_beta": special.logbeta,
    "plain_log_gamma": sp.loggamma,
    "plain_polygamma": sp.polygamma,
    "entry": ex.Entry,
    "delta": ex.Delta,
    "call": ex.Call,
}
BINDERS: dict[str, type[ex.Binder]] = {
    "array": ex.Tensor,
    "sum": ex.Total,
    "product": ex.Product,
    "max": ex.Maximum,
    "log_sum_exp": ex.LogSumExp,
    "winner": ex.Winner,
    "log_det": ex.LogDet,
    "inverse": ex.Inverse,
}
_WORDS = {kind: word for word, kind in {**NUMBERS, **_OPERATIONS, **BINDERS}.items()}


def spelled(expr: sp.Basic | None, scope: tuple[ex.Index, ...] = ()) -> Json:
    """The expression as lists. An index is its position among those of all binders around it."""

    def each(*parts: sp.Basic | None) -> Json:
        return [spelled(part, scope) for part in parts]

    match expr:
        case None:
            return None
        case sp.Rational():
            return expr.p if expr.is_Integer else ["ratio", expr.p, expr.q]
        case ex.Index():
            return ["index", max(n for n, index in enumerate(scope) if index == expr)]
        case ex.Dim():
            return ["dim", expr.name]
        case ex.Param() if expr.prior is not None:  # declared once, beside the nodes
            return ["param_with_prior", expr.name]
        case ex.Param() | ex.FunctionSymbol():
            kind = "param" if isinstance(expr, ex.Param) else "function"
            return [kind, expr.name, each(*expr.shape), expr.domain, expr.latex]
        case ex.Input():
            sizes = each(expr.length, expr.states)
            return ["input", expr.name, each(*expr.shape), expr.per_step, expr.latex, *sizes]
        case Node():
            return ["node", expr.name]
        case ex.Previous():
            return ["previous"]
        case Held():
            return spelled(expr.args[0])
        case ex.Constant():
            return ["constant", expr.value]
        case ex.Binder() if type(expr) in _WORDS:
            sizes = each(*(index.size for index in expr.bound))
            body = spelled(expr.body, scope + expr.bound)
            return [_WORDS[type(expr)], sizes, body, *each(*expr.outer)]
    if (word := _WORDS.get(type(expr)) or _WORDS.get(expr)) is not None:
        return [word, *each(*expr.args)]
    if expr.is_number and expr.is_real:  # a fit uses it as a float, too
        return spelled(exact(float(expr)))
    raise SymlimitsError(f"{expr} cannot be saved: the file format has no {type(expr).__name__}.")


def rebuilt(
    data: Json, known: Mapping[str, sp.Symbol], scope: tuple[ex.Index, ...] = (), depth: int = 0
) -> sp.Expr:
    """Undoes `spelled`, by the constructors that check a declaration. `known` has the nodes."""
    if depth > _DEEPEST:
        raise SymlimitsError(f"an expression is past the depth limit of {_DEEPEST}.")

    def each(parts: Json, scope: tuple[ex.Index, ...] = scope) -> list[sp.Expr]:
        return [rebuilt(part, known, scope, depth + 1) for part in parts]

    match data:
        case int():
            return sp.Integer(data)
        case ["ratio", int(p), int(q)] if q > 0:
            return sp.Rational(p, q)
        case [str(word)] if word in NUMBERS:
            return NUMBERS[word]
        case [str(word), *arguments] if word in _OPERATIONS:
            return applied(_OPERATIONS[word], each(arguments))
        case ["node" | "param_with_prior", str(name)]:
            return known[name]
        case ["previous"]:
            return known[PREVIOUS]
        case ["index", int(position)] if position >= 0:
            return scope[position]
        case ["dim", _]:
            return size(data)
        case ["param" | "function" as kind, name, axes, domain, latex]:
            return (param if kind == "param" else function)(name, shape(axes), domain, latex=latex)
        case ["input", name, axes, bool(per_step), latex, *more]:
            options = dict(zip(("repeat", "categories"), map(size, more), strict=False))
            return covariate(name, shape(axes), per_step, latex=latex, **options)
        case ["constant", np.ndarray() as value] if np.isfinite(value).all():
            return ex.Constant(value)
        case [str(word), list(sizes), body, *outer] if word in BINDERS:
            bound = ex.fresh_indices(shape(sizes))
            if len(outer) == BINDERS[word].outer_count:
                return BINDERS[word](*each([body], scope + bound), *bound, *each(outer))
    raise SymlimitsError(f"{str(data)[:60]} is no expression of this format.")


def applied(operation: Callable[..., sp.Expr], operands: list[sp.Expr]) -> sp.Expr:
    """Builds an expression at a bounded cost: sympy writes out powers and factorials."""
    factorial = operation in (sp.loggamma, sp.polygamma)
    if factorial and any(x.is_number and abs(x) > 1000 for x in operands):
        raise SymlimitsError("a gamma function of numbers is past the size limit.")
    result = build(operation, *operands)
    if result.has(Held) and not result.free_symbols and not abs(result.evalf()) < 1e308:
        raise SymlimitsError("a power of numbers is past the size limit.")
    return result


def size(data: Json) -> Json:
    """A stored dim as a `Dim`. An int or None stays, for the declaration to check."""
    return ex.Dim(checked_name(data[1], "dim")) if isinstance(data, list) else data


def shape(data: Json) -> ex.Shape:
    """Reads a stored shape, and refuses one that no memory holds."""
    sizes = checked_shape(list(map(size, data)), "an array")
    if math.prod(int(n) for n in sizes if n.is_Integer) > _MOST_ENTRIES:
        raise SymlimitsError(f"an array is past the limit of {_MOST_ENTRIES:,} entries.")
    return sizes
