"""A user's family as data, and defined again from that data with every check run again.

Its formulas hold no arrays, and the format has sympy's own names for their parts.
"""

from inspect import Parameter, Signature
from typing import Any

import sympy as sp

from ....errors import SymlimitsError
from ....expressions import special
from ....expressions.powers import Held
from ....families import UserFamily, family
from ....families.analysis.density import NAMED_SUPPORTS, Support
from ....families.analysis.evaluate import FUNCTIONS
from .archive import Json
from .vocabulary import NUMBERS, applied

_CONSTANTS = {str(value): value for value in (*NUMBERS.values(), sp.oo, -sp.oo, sp.true)}
_OPERATIONS = {name: getattr(special, name, None) or getattr(sp, name) for name in FUNCTIONS}
_OPERATIONS |= {"Piecewise": sp.Piecewise, "ExprCondPair": sp.Tuple, "Tuple": sp.Tuple}


def describe_family(own: UserFamily) -> Json:
    """A sampler of the user's is code, and is left out."""
    density, support = own.analysis.density, own.analysis.density.support
    return {
        "name": own.name,
        "variable": density.x.name,
        "domains": list(own.domains.items()),
        "support": [*map(_spelled, support[:2]), support.discrete, support.periodic],
        "log_density": _spelled(density.log_p),
        "entropy": _spelled(own.analysis.entropy) if own.status == "given" else None,
    }


def declare_family(data: Json) -> UserFamily:
    """Calls `sl.family` as the user did, with functions that rebuild the stored formulas."""
    domains, (*ends, discrete, periodic) = dict(data["domains"]), data["support"]
    log_density, support = _function(data["log_density"]), _function(["Tuple", *ends])
    names = [Parameter(n, Parameter.POSITIONAL_OR_KEYWORD) for n in (data["variable"], *domains)]
    log_density.__signature__ = Signature(names)
    if discrete or periodic:
        low, high = (_rebuilt(end, {}) for end in ends)
        named = {value: name for name, value in NAMED_SUPPORTS.items()}
        support = named.get(Support(low, high, discrete, periodic)) or range(low, high + 1)
    entropy = data["entropy"] and _function(data["entropy"])
    return family(data["name"], log_density, support, domains, entropy)


def _function(formula: Json) -> Any:
    return lambda **symbols: _rebuilt(formula, symbols)


def _spelled(expr: sp.Basic) -> Json:
    if expr.is_Rational:
        return ["Rational", expr.p, expr.q]
    if expr.is_Atom:
        return ["Symbol", expr.name] if expr.is_Symbol else ["Constant", str(expr)]
    return [type(expr).__name__, *map(_spelled, expr.args)]


def _rebuilt(data: Json, symbols: dict[str, sp.Symbol]) -> sp.Basic:
    match data:
        case ["Rational", int(p), int(q)] if q > 0:
            return sp.Rational(p, q)
        case ["Symbol" | "Constant" as kind, str(name)]:
            return (symbols if kind == "Symbol" else _CONSTANTS)[name]
        case [str(word), *parts] if word in _OPERATIONS:
            result = applied(_OPERATIONS[word], [_rebuilt(part, symbols) for part in parts])
            # A root such as 2**(2469/20000) was in the user's formula as it is.
            return result.replace(Held, lambda power: power if power < 1 else Held(power))
    raise SymlimitsError(f"{str(data)[:60]} is no expression of this format.")
