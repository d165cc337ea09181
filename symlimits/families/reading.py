"""Read what a user gives to `family`: functions of symbols, a support and domains."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Variable, special
from ..expressions.budget import within_budget
from ..expressions.symbols import exact
from .analysis.density import DOMAINS, NAMED_SUPPORTS, Density, Support, variable
from .analysis.measure import MOST_TERMS

_MOST_PARAMETERS, _MOST_NODES = 8, 600
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_ABBREVIATIONS = (special.sigmoid, special.softplus, special.normal_cdf)
_EXAMPLE = "lambda x, loc, scale: -sympy.Abs(x - loc) / scale - sympy.log(2 * scale)"


def signature_of(log_density: Callable) -> tuple[str, inspect.Signature]:
    """The name of the variable, and the signature of the parameters after it."""
    try:
        arguments = list(inspect.signature(log_density).parameters.values())
    except (TypeError, ValueError):
        arguments = []
    if not arguments or any(argument.kind not in _NAMED for argument in arguments):
        raise SymlimitsError(
            f"log_density must be a function of x and named parameters, such as {_EXAMPLE}."
        )
    if len(arguments) - 1 > _MOST_PARAMETERS:
        raise SymlimitsError(f"A family can have {_MOST_PARAMETERS} parameters at most.")
    return arguments[0].name, inspect.Signature(arguments[1:])


def read_density(log_density: Callable, support: object, domains: Mapping | None) -> Density:
    """Checks the arguments of `family`, and calls the log density on sympy symbols."""
    x_name, signature = signature_of(log_density)
    if not isinstance(domains, Mapping | None):
        raise SymlimitsError('domains must be a dict, such as {"scale": "positive"}.')
    names = list(signature.parameters)
    chosen = {**dict.fromkeys(names, "real"), **(domains or {})}
    for name, domain in chosen.items():
        if name not in names:
            raise SymlimitsError(f"domains names {name!r}, but the parameters are {names}.")
        if domain not in DOMAINS:
            raise SymlimitsError(
                f"The domain of {name!r} is {domain!r}. Choose from {', '.join(DOMAINS)}."
            )
    params = tuple(sp.Symbol(n, **{d.replace("unit", "positive"): True}) for n, d in chosen.items())
    x = variable(x_name, ends := read_support(support, params))
    value = _call("log_density", log_density, {s.name: s for s in (x, *params)})
    log_p = expression(value, "log_density", (x, *params))
    return Density(log_p, x, ends, params, tuple(chosen.values()))


def read_support(support: object, params: tuple[sp.Symbol, ...]) -> Support:
    """Reads a name, a range, two ends, or a function of the parameters that gives the ends."""
    if isinstance(support, str) and support in NAMED_SUPPORTS:
        return NAMED_SUPPORTS[support]
    if isinstance(support, range):
        if support.step != 1 or not 0 <= support.start < support.stop <= support.start + MOST_TERMS:
            raise SymlimitsError(
                f"A range as a support has step 1, no negative count and 1 to {MOST_TERMS} counts."
            )
        return Support(sp.Integer(support[0]), sp.Integer(support[-1]), discrete=True)
    if isinstance(support, sp.Interval):
        support = (support.start, support.end)
    ends = of_parameters("support", support, params) if callable(support) else support
    if not (isinstance(ends, tuple | list | sp.Tuple) and len(ends) == 2):
        raise SymlimitsError(
            f"The support is {ends!r}. Give one of {', '.join(NAMED_SUPPORTS)}; a range of "
            "counts; (low, high); or a function of the parameters that gives (low, high)."
        )
    return Support(*(expression(end, "support", params, endless=True) for end in ends))


def of_parameters(role: str, function: Callable, params: Sequence[sp.Symbol]) -> object:
    """Call a function with the parameters that it names."""
    by_name = {param.name: param for param in params}
    try:
        wanted = inspect.signature(function).parameters
    except (TypeError, ValueError) as error:
        raise SymlimitsError(f"{role} must be a function of the parameters.") from error
    if any(argument.kind == argument.VAR_KEYWORD for argument in wanted.values()):
        return _call(role, function, by_name)
    if unknown := [name for name in wanted if name not in by_name]:
        raise SymlimitsError(f"{role} takes {unknown}, but the parameters are {list(by_name)}.")
    return _call(role, function, {name: by_name[name] for name in wanted})


def _call(role: str, function: Callable, symbols: Mapping[str, sp.Symbol]) -> object:
    try:
        result = within_budget(lambda: [function(**symbols)], 3_000_000)
    except (TypeError, AttributeError) as error:
        raise SymlimitsError(
            f"{role} failed on sympy symbols: {error}. Write it with sympy's functions, not "
            "numpy's or math's, and with sympy.Piecewise in the place of `if`."
        ) from error
    if result is None:
        raise SymlimitsError(f"{role} takes too long to build its expression.")
    return result[0]


def expression(value: Any, role: str, symbols: Sequence, endless: bool = False) -> sp.Expr:
    """A scalar expression in `symbols`, with exact numbers. Text is never parsed."""
    if isinstance(value, Real) and not isinstance(value, sp.Expr):
        value = sp.Integer(value) if isinstance(value, int) else sp.Float(float(value))
    if not isinstance(value, sp.Expr) or value.is_Matrix:
        raise SymlimitsError(f"{role} gives {value!r}, which is no scalar sympy expression.")
    nodes = zip(range(_MOST_NODES + 1), sp.preorder_traversal(value), strict=False)
    if sum(1 for _ in nodes) > _MOST_NODES:
        raise SymlimitsError(f"{role} is too large: the limit is {_MOST_NODES} operations.")
    if strangers := value.free_symbols - set(symbols) or value.atoms(Variable):
        names = ", ".join(sorted(map(str, strangers)))
        raise SymlimitsError(f"{role} uses {names}, which it does not take as an argument.")
    if value.has(sp.nan, sp.I) or value == sp.zoo:
        raise SymlimitsError(f"{role} gives {value}, which is not real.")
    if value.has(sp.oo, -sp.oo, sp.zoo) and not (endless and value.is_Atom):
        raise SymlimitsError(
            f"{role} is infinite in places. Say where the density is positive with `support`."
        )
    value = value.replace(sp.sech, lambda u: 1 / sp.cosh(u))
    value = value.replace(lambda part: isinstance(part, special.logbeta), lambda b: b.by_loggamma())
    value = value.replace(lambda part: isinstance(part, _ABBREVIATIONS), lambda f: f.plain())
    # Our gamma functions stay unevaluated at large numbers, where sympy's would hang.
    value = value.replace(sp.loggamma, special.loggamma).replace(sp.polygamma, special.polygamma)
    return value.xreplace({number: exact(number) for number in value.atoms(sp.Float)})
