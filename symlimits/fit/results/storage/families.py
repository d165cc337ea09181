"""A user's family as data, and defined again from that data with every check run again."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from ....errors import SymlimitsError
from ....families import UserFamily
from ....families.analysis.density import Density, Interval, named_intervals, parameter, variable
from ....families.reading import expression, read_domains, read_support
from ....families.user import checked_family_name, from_density
from .vocabulary import rebuilt, spelled

_spelled, _rebuilt = partial(spelled, of_family=True), partial(rebuilt, of_family=True)


def describe_family(family: UserFamily) -> dict[str, Any]:
    """A sampler of the user's is code, and is left out."""
    density, support = family.analysis.density, family.analysis.density.support
    ends = map(_spelled, (support.low, support.high))
    return {
        "name": family.name,
        "variable": density.x.name,
        "domains": [list(pair) for pair in family.domains.items()],
        "support": [*ends, support.discrete, support.periodic],
        "log_density": _spelled(density.log_p),
        "entropy": _spelled(family.analysis.entropy) if family.status == "given" else None,
    }


def declare_family(data: Mapping[str, Any]) -> UserFamily:
    try:
        domains = dict(data["domains"])
        domains = read_domains(list(domains), domains)
        symbols = {name: parameter(name, domain) for name, domain in domains.items()}
        params = tuple(symbols.values())
        *ends, discrete, periodic = data["support"]
        low, high = (
            expression(_rebuilt(e, symbols), "support", params, endless=True) for e in ends
        )
        support = Interval(low, high, bool(discrete), bool(periodic))
        if discrete and support not in named_intervals().values():
            support = read_support(range(low, high + 1), params)
        x = variable(data["variable"], support)
        log_p = _rebuilt(data["log_density"], {**symbols, x.name: x})
        log_p = expression(log_p, "log_density", (x, *params))
        given = data["entropy"] and _rebuilt(data["entropy"], symbols)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in domains])
        density = Density(log_p, x, support, params, tuple(domains.values()))
        return from_density(checked_family_name(data["name"]), density, signature, given)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise SymlimitsError(f"A stored family is damaged: {error}") from error
