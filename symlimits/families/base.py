"""A family states facts about one variable. A distribution is a family with its arguments."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Tensor, Total, broadcast, free_indices, variables
from ..lowering import evaluate

Size = tuple[int, ...]  # of the draws that a sampler is asked for


class Condition(NamedTuple):
    """What the domains cannot say: `margin` must be positive. `text` follows "needs"."""

    margin: sp.Expr
    text: str


@dataclass(frozen=True, eq=False)
class Family:
    """Each function takes the arguments in the order of `domains`.

    The facts of a scalar family are scalar expressions. A multivariate one has `ranks`, the number
    of axes of each argument, and its facts are written in array expressions.
    """

    name: str
    # real, positive, nonnegative, unit, circle, binary, count, categorical, simplex or spd
    support: str
    domains: Mapping[str, str]  # real, positive, nonnegative, unit, count, simplex or spd
    log_density: Callable[..., sp.Expr]  # (x, *arguments)
    entropy: Callable[..., sp.Expr]
    # (rng, size, *arguments). `size` is the shape of the result, less the `rank` axes of one
    # draw, and the arguments broadcast against it. Categorical draws are ints.
    sample: Callable[..., np.ndarray]
    location: str | None = None  # the argument that shifts x
    spread: tuple[str, int] | None = None  # the argument that is this power of the scale of x
    ends: Callable[..., tuple[Any, Any]] | None = None  # if narrower than `support`; inclusive
    # Its first key, the location aside, is an argument whose last axes are those of a draw.
    ranks: Mapping[str, int] = field(default_factory=dict)
    # Multivariate only: the direction β of the arguments with β·∂log p/∂arguments = log p + H.
    tempering: Callable[..., Mapping[str, sp.Expr]] | None = None
    # Of each entry, and of the one-hot vector of a categorical variable. Where a moment diverges
    # for some arguments only, it is infinite there.
    mean: Callable[..., sp.Expr] | None = None
    variance: Callable[..., sp.Expr] | None = None
    # (x, *arguments) -> log P(X < x) and log P(X > x), where those have a closed form.
    log_tails: Callable[..., tuple[sp.Expr, sp.Expr]] | None = None
    # How a textbook writes it, if not by its name and arguments: (LaTeX of the name, *arguments).
    written: Callable[..., tuple[Any, ...]] | None = None
    requires: Callable[..., Condition] | None = None  # of the arguments
    constraint: Callable[..., Condition] | None = None  # of (x, *arguments); it narrows `support`

    def __reduce__(self) -> tuple[object, ...]:
        """A built-in family pickles as its key, since it is made of lambdas."""
        if BUILT_IN.get(self.key) is self:
            return _built_in, (self.key,)
        return object.__new__, (type(self),), vars(self)

    @property
    def key(self) -> str:
        return f"{self.name}({', '.join(self.domains)})"

    @property
    def rank(self) -> int:
        """The number of axes of one draw."""
        return 2 if self.support == "spd" else int(bool(self.ranks))

    def check(
        self, arguments: Iterable[sp.Expr], values: Mapping[str, Any], x: sp.Expr | None = None
    ) -> None:
        """Refuse values that break a condition. One that they do not decide is skipped."""
        arguments = tuple(arguments)
        conditions = [self.requires(*arguments)] if self.requires else []
        conditions += [self.constraint(x, *arguments)] if self.constraint and x is not None else []
        for margin, text in conditions:
            margin = Tensor(margin, *free_indices(margin))  # one for each independent copy
            if all(v.key in values for v in variables(margin)) and np.any(
                evaluate(margin, values) <= 0
            ):
                scalars = [v for v in variables(margin) if np.ndim(values[v.key]) == 0]
                known = ", ".join(sorted(f"{v.name} = {float(values[v.key]):g}" for v in scalars))
                raise SymlimitsError(f"{self.name} needs {text}.{known and f' Here {known}.'}")


BUILT_IN: dict[str, Family] = {}


def built_in(*fields: Any, **facts: Any) -> Family:
    """Make a `Family` from these arguments and register it, so that a saved network can name it."""
    family = Family(*fields, **facts)
    return BUILT_IN.setdefault(family.key, family)


def _built_in(key: str) -> Family:
    return BUILT_IN[key]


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
        listed = " and ".join(", ".join(options).rsplit(", ", 1))
        raise SymlimitsError(f"Give exactly one of {listed}, by name: {spellings}.")
    return given[0]


def total(formula: Callable[..., sp.Expr], *arrays: sp.Expr) -> sp.Expr:
    """The sum of a formula over the entries of the arrays, which broadcast."""
    indices, entries = broadcast(arrays)
    return Total(formula(*entries), *indices)
