"""A family states facts about one variable. A distribution is a family with its arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ..errors import SymlimitsError


@dataclass(frozen=True, eq=False)
class Family:
    """Each function takes the arguments in the order of `domains`.

    The facts of a scalar family are scalar expressions. A multivariate one has `ranks`, the number
    of axes of each argument, and its facts are written in array expressions.
    """

    name: str
    support: str  # real, positive, nonnegative, unit, circle, binary, count, categorical or simplex
    domains: Mapping[str, str]  # real, positive, nonnegative, unit, count, simplex or spd
    log_density: Callable[..., sp.Expr]  # (x, *arguments)
    entropy: Callable[..., sp.Expr]
    # (rng, size, *arguments). `size` is the shape of the result, less the last axis of a
    # multivariate family, and the arguments broadcast against it. Categorical draws are ints.
    sample: Callable[..., np.ndarray]
    location: str | None = None  # the argument that shifts x
    spread: tuple[str, int] | None = None  # the argument that is this power of the scale of x
    ends: Callable[..., tuple[Any, Any]] | None = None  # if narrower than `support`; inclusive
    ranks: Mapping[str, int] = field(default_factory=dict)
    # Multivariate only: the direction β of the arguments with β·∂log p/∂arguments = log p + H.
    tempering: Callable[..., Mapping[str, sp.Expr]] | None = None

    def __reduce__(self) -> Any:
        return (_built_in, (self.key,)) if BUILT_IN.get(self.key) is self else _by_value(self)

    @property
    def key(self) -> str:
        return f"{self.name}({', '.join(self.domains)})"


BUILT_IN: dict[str, Family] = {}


def built_in(family: Family) -> Family:
    """Register one of the package's families, so that a saved network can name it."""
    BUILT_IN[family.key] = family
    return family


def _built_in(key: str) -> Family:
    return BUILT_IN[key]


def _by_value(family: Family) -> Any:
    return object.__new__, (type(family),), vars(family)


class Spelled(NamedTuple):
    """An argument that the user gave in another form, such as std for var."""

    spelling: str
    value: Any
    convert: Callable[[sp.Expr], sp.Expr]


class Distribution:
    """The arguments stay as they were given. A node reads them, so that errors can name it."""

    def __init__(self, family: Family, *arguments: Any) -> None:
        self.family = family
        self.arguments = dict(zip(family.domains, arguments, strict=True))

    def __repr__(self) -> str:
        shown = [
            f"{value.spelling}={value.value}" if isinstance(value, Spelled) else f"{name}={value}"
            for name, value in self.arguments.items()
        ]
        return f"{self.family.name}({', '.join(shown)})"


def one_of(call: str, positional: tuple[Any, ...], **options: Any) -> tuple[str, Any]:
    """The one option that was given. `call` shows a call, with {} for the option."""
    given = [(name, value) for name, value in options.items() if value is not None]
    if positional or len(given) != 1:
        shown = positional[0] if positional else "..."
        spellings = " or ".join(call.format(f"{name}={shown}") for name in options)
        raise SymlimitsError(f"Give exactly one of {' and '.join(options)}, by name: {spellings}.")
    return given[0]
