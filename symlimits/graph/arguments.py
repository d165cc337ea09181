"""Reading a distribution's arguments, and refusing those that can leave their domain."""

from typing import NamedTuple

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import (
    Dim,
    Expect,
    FunctionSymbol,
    Input,
    Param,
    Previous,
    RandomVariable,
    Shape,
    Tensor,
    Variable,
    as_array,
    broadcast,
    fresh,
    open_array,
    shape_of,
    variables,
)
from ..expressions.symbols import checked_shape, require_floats
from ..families import Distribution, Family, Spelled
from ..families.domains import DESCRIPTIONS, inside
from ..lowering import evaluate
from .probes import declares_no_domain, random_values, small_sizes

_DECLARED = (Dim, Param, Input, FunctionSymbol, RandomVariable, Previous)
_REMEDIES = {
    "positive": 'Declare its parameters with domain="positive", or wrap it in sl.exp.',
    "unit": 'Declare it with domain="unit", or wrap it in sl.sigmoid.',
    "simplex": 'Declare it with domain="simplex", or wrap it in sl.softmax.',
    "spd": 'Declare it with domain="spd", or build it as in W @ W.T + sl.diag(variances).',
    "count": "Use whole numbers, a count node or an input.",
    "real": "Look for a logarithm or root of something that is not declared positive.",
}


class Conditional(NamedTuple):
    """A family, with its arguments as arrays."""

    family: Family
    arguments: dict[str, sp.Expr]

    @property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*map(variables, self.arguments.values()))

    @property
    def ends(self) -> tuple[sp.Expr, ...]:
        """The two ends of one entry's support, or () if they are those of the family's domain."""
        if self.family.ends is None:
            return ()
        return tuple(map(sp.S, self.family.ends(*broadcast(list(self.arguments.values()))[1])))


def read_conditional(distribution: object, stated: object) -> tuple[Conditional, Shape]:
    """Checks a distribution against a stated shape, and also gives the axes of its variable.

    Errors do not name the node yet.
    """
    if not isinstance(distribution, Distribution):
        raise SymlimitsError(
            f"It needs a distribution such as sl.Normal(...), not {distribution!r}."
        )
    shape = None if stated is None else checked_shape(stated, "the node")
    family, arguments = distribution.family, {}
    for name, given in distribution.arguments.items():
        spelling, value, convert = given if isinstance(given, Spelled) else (name, given, sp.S)
        require_floats(array := as_array(value))
        if array.has(Expect):
            raise SymlimitsError(f"{spelling} holds sl.expect, which is for results only.")
        rank = family.ranks.get(name, 0)
        if shape and rank == 1 and not shape_of(array) and family.domains[name] == "positive":
            array = Tensor(array, fresh(shape[-1]))  # one number for all, as in Dirichlet(0.1)
        if len(shape_of(array)) < rank and name != family.location:
            raise SymlimitsError(
                f"{spelling} of {family.name} has shape {shape_of(array)}, but needs {rank} "
                f"{'axes' if rank > 1 else 'axis'} or more."
            )
        _check_domain(array, family.domains[name], f"{spelling} of {family.name}")
        arguments[name] = as_array(convert(array))
        require_floats(arguments[name])
    axes = _axes(family, arguments, shape)
    family.check(arguments.values(), {})
    return Conditional(family, arguments), axes


def _axes(family: Family, arguments: dict[str, sp.Expr], shape: Shape | None) -> Shape:
    """Finds the axes of independent copies, over which arguments broadcast, and then one draw's.

    The shape of a categorical node leaves out its axis of states.
    """
    draw = _axes_of_one_draw(family, arguments)
    shown = () if family.support == "categorical" else draw
    stacks = []
    for name, array in arguments.items():
        indices, entry = open_array(array)
        stacks.append(Tensor(entry, *indices[: len(indices) - family.ranks.get(name, 0)]))
    stated = () if shape is None else shape[: max(len(shape) - len(shown), 0)]
    copies = tuple(index.size for index in broadcast(stacks, stated)[0])
    if shape is not None and (found := copies + shown) != shape:
        raise SymlimitsError(f"The stated shape is {shape}, but the arguments have shape {found}.")
    return copies + draw


def _axes_of_one_draw(family: Family, arguments: dict[str, sp.Expr]) -> Shape:
    """Finds the axes of one draw, and spreads a location that is one number over them."""
    if not family.ranks:
        return ()
    telling = next(name for name in family.ranks if name != family.location)
    axes = shape_of(arguments[telling])[-family.rank :]
    if family.location:
        indices, (entry,) = broadcast([arguments[family.location]], axes)
        arguments[family.location] = Tensor(entry, *indices)
        if shape_of(arguments[family.location])[-family.rank :] != axes:
            raise SymlimitsError(
                f"The shape of {family.location} of {family.name} must end in {axes}."
            )
    return axes


def _check_domain(array: sp.Expr, domain: str, what: str) -> None:
    """Refuses an argument outside its domain. What sympy cannot prove is tried at random values."""
    if foreign := [s for s in array.free_symbols if not isinstance(s, _DECLARED)]:
        raise SymlimitsError(f"{what} holds the symbol {foreign[0]}. Declare it with sl.param.")
    indices, entry = open_array(array)
    square = len(indices) >= 2 and indices[-2].size == indices[-1].size
    if domain == "spd" and not square:
        raise SymlimitsError(f"{what} has shape {shape_of(array)}, but must be square.")
    if not _is_proven(array, entry, domain) and _is_refuted(array, domain):
        remedy = _REMEDIES[domain.replace("nonnegative", "positive")]
        raise SymlimitsError(f"{what} must be {DESCRIPTIONS[domain]}, but {array} is not. {remedy}")


def _is_proven(array: sp.Expr, entry: sp.Expr, domain: str) -> bool:
    """Whether the declared domains of its variables show that the array is in this domain."""
    if getattr(array, "domain", None) == domain:
        return True
    if domain == "real":
        roots = any(not power.exp.is_Integer for power in entry.atoms(sp.Pow))
        plain = all(type(f).__module__.startswith("symlimits") for f in entry.atoms(sp.Function))
        return plain and not roots and not entry.has(sp.zoo, sp.nan, sp.oo, -sp.oo, sp.I)
    return domain in ("positive", "nonnegative") and bool(entry.is_positive) and not entry.is_number


def _is_refuted(array: sp.Expr, domain: str) -> bool:
    """Whether the array leaves the domain at some random value of its variables."""
    rng, sizes = np.random.default_rng(0), small_sizes(array)
    inputs = domain if domain in ("unit", "count", "simplex", "spd") else "positive"
    if any(map(declares_no_domain, variables(array))) and domain in ("simplex", "spd"):
        return False  # left to the data
    for spread in (1.0, 1.0, 30.0) * 8:
        values = random_values(rng, variables(array), sizes, (16,), spread, inputs)
        with np.errstate(all="ignore"):
            if _is_outside(evaluate(array, values), domain, mild=spread == 1):
                return True
        if not variables(array):
            break
    return False


def _is_outside(value: np.ndarray, domain: str, mild: bool) -> bool:
    """Large values overflow and underflow, so there only a wrong sign counts."""
    value = np.asarray(value, dtype=float)
    if mild:
        value = np.clip(value, -1e300, 1e300)
        return not inside(value.round(12) if domain == "unit" else value, domain).all()
    if domain in ("real", "spd"):
        return False
    return bool((value < -1e-9).any() or (domain == "unit" and (value > 1 + 1e-9).any()))
