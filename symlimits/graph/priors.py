"""Declaring parameters, which may have a prior."""

import hashlib
from typing import Any

import sympy as sp

from ..errors import SymlimitsError, naming
from ..expressions import FunctionSymbol, Param, symbols
from ..families import BUILT_IN, Distribution, Family
from ..lowering.statistics import spelling
from .arguments import Conditional, read_conditional
from .support import RANGES


def param(
    name: str, shape: Any = (), domain: str = "real", *, prior: Any = None, latex: str | None = None
) -> Param:
    """A parameter. Its domain is real, positive, unit, simplex (last axis) or spd (last two).

    With a `prior`, whose arguments are constants or other parameters, its estimate is the MAP.
    """
    plain = symbols.param(name, shape, domain, latex=latex)
    if prior is None:
        return plain
    with naming(f"The prior of {name!r}"):
        if isinstance(prior, Distribution):
            _check_support(prior.family, domain)
        conditional, _ = read_conditional(prior, plain.shape)
        _check_arguments(conditional, domain)
    made = Param(name, plain.shape, domain, plain.latex, identity=_identity(conditional))
    made.prior = conditional
    return made


def _check_support(family: Family, domain: str) -> None:
    if family.support not in RANGES:
        raise SymlimitsError(f"{family.name} is discrete, but a parameter is continuous.")
    as_a_whole = family.support in ("simplex", "spd") and family.support != domain
    if as_a_whole or not _covers(RANGES[family.support], domain):
        narrower = family.support.replace("nonnegative", "positive")
        raise SymlimitsError(
            f"{family.name} has no density on all of the domain {domain!r}. "
            f'Declare the parameter with domain="{narrower}".'
        )


def _check_arguments(prior: Conditional, domain: str) -> None:
    others = [v.name for v in prior.variables if v.random or isinstance(v, FunctionSymbol)]
    if others:
        raise SymlimitsError(
            f"It uses {min(others)!r}, but its arguments must be constants or other parameters. "
            "To depend on a node, declare a node in the parameter's place, with shared=True."
        )
    if (ends := prior.ends) and not _covers(ends, domain):
        raise SymlimitsError(
            f"Its support, from {ends[0]} to {ends[1]}, does not cover the domain {domain!r}, "
            'and a fit would not keep to it. Scale a parameter with domain="unit" instead.'
        )


def _covers(ends: tuple, domain: str) -> bool:
    (low, high), (least, greatest) = map(sp.S, ends), RANGES[domain]
    return (low <= least) is sp.true and (high >= greatest) is sp.true


def _identity(prior: Conditional) -> str:
    """A digest that equal priors share, so that a parameter declared twice is one parameter."""
    family = prior.family.key if prior.family in BUILT_IN.values() else id(prior.family)
    traits = sorted(variable.name + variable._signature for variable in prior.variables)
    text = f"{family} {list(map(spelling, prior.arguments.values()))} {traits}"
    return hashlib.sha256(text.encode()).hexdigest()[:24]
