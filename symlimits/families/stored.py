"""Expressions as nested lists, which JSON can hold and which load without running any code."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import special
from .analysis.evaluate import FUNCTIONS

_CONSTANTS = {str(c): c for c in (sp.pi, sp.E, sp.EulerGamma, sp.Catalan, sp.GoldenRatio)}
_CONSTANTS |= {"oo": sp.oo, "-oo": -sp.oo, "True": sp.true}
_LARGEST_POWER_BITS = 100_000


def to_lists(expr: sp.Basic) -> list[Any]:
    if expr.is_Symbol:
        return ["Symbol", expr.name]
    if expr.is_Rational:
        return ["Rational", expr.p, expr.q]
    if expr.is_Atom:
        return ["Constant", str(expr)]
    return [type(expr).__name__, *map(to_lists, expr.args)]


def from_lists(data: Any, symbols: Mapping[str, sp.Symbol]) -> Any:
    match data:
        case ["Symbol", str(name)] if name in symbols:
            return symbols[name]
        case ["Rational", int(p), int(q)] if q > 0:
            return sp.Rational(p, q)
        case ["Constant", str(name)] if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ["ExprCondPair", value, condition]:
            return from_lists(value, symbols), from_lists(condition, symbols)
        case [str(name), *args] if name in (*FUNCTIONS, "Piecewise"):
            parts = [from_lists(arg, symbols) for arg in args]
            if not (name == "Pow" and _is_huge_power(*parts)):
                return getattr(special if name in ("loggamma", "polygamma") else sp, name)(*parts)
    raise SymlimitsError(f"A stored family holds {str(data)[:60]}, which is no known expression.")


def _is_huge_power(base: sp.Expr, exponent: sp.Expr) -> bool:
    bits = max((max(abs(n.p), n.q).bit_length() for n in base.atoms(sp.Rational)), default=0)
    return bool(exponent.is_Rational and bits * abs(exponent) > _LARGEST_POWER_BITS)
