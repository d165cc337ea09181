"""A family's statistics, natural parameters and log-normaliser, read from its log density."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from ...errors import SymlimitsError
from ...expressions import (
    Dim,
    Entry,
    Index,
    Inverse,
    LogDet,
    Shape,
    Slot,
    Tensor,
    Total,
    Variable,
    deltas,
    entries_of,
    free_indices,
    fresh_indices,
    multiply_out,
    put_in,
    relabel,
    variables,
)
from ...families import Family
from ..m_step.normal_equations import solve_linear
from .monomials import apart_from_constant, tidy

# A statistic is a tuple of functions of X: (X, X) is x xᵀ, and (log X,) is the logarithm of each
# entry. For a matrix, the two names stand for its log-determinant and its inverse.
X = Variable("entry")
LOG_DET, INVERSE = sp.Symbol("log-determinant"), sp.Symbol("inverse")
Statistic = tuple[sp.Expr, ...]


class StatisticEntry(NamedTuple):
    """A monomial as the entry `at` of a statistic of the draw at `place`."""

    statistic: Statistic
    place: tuple[sp.Expr, ...]
    at: tuple[sp.Expr, ...]


def as_statistic(monomial: sp.Expr, node: Variable, rank: int) -> StatisticEntry | None:
    """The last `rank` axes of the node make one value. None if no family has such a statistic."""
    if any(not isinstance(v, Dim) for v in variables(monomial) - {node}):
        return None
    lead, parts = len(node.axes) - rank, []
    for factor in sp.Mul.make_args(monomial) if rank else [monomial]:
        base, power = factor.as_base_exp()
        repeats = int(power) if rank and power.is_Integer and power > 0 else 0
        part = _part(base if repeats else factor, node, lead)
        if part is None:
            return None
        parts += [part] * (repeats or 1)
    if len({part.place for part in parts}) > 1:
        return None
    parts.sort(key=lambda part: sp.default_sort_key(part.statistic[0]))
    at = tuple(index for part in parts for index in part.at)
    return StatisticEntry(tuple(part.statistic[0] for part in parts), parts[0].place, at)


def _part(factor: sp.Expr, node: Variable, lead: int) -> StatisticEntry | None:
    entries = set(entries_of(factor, node))
    if len(entries) != 1:
        return None
    (entry,) = entries
    place, at = entry.args[1:][:lead], entry.args[1:][lead:]
    if isinstance(factor, LogDet | Inverse):
        whole = factor.body == entry and set(at) == set(factor.bound)
        name = LOG_DET if isinstance(factor, LogDet) else INVERSE
        return StatisticEntry((name,), place, factor.outer) if whole else None
    if not free_indices(entry) <= free_indices(factor) or len(place + at) != len(node.axes):
        return None
    return StatisticEntry((factor.xreplace({entry: X}),), place, at)


class StatisticCoefficient(NamedTuple):
    """That of the entry `at` of a statistic."""

    at: tuple[Index, ...]
    value: sp.Expr


def coefficients(
    expr: sp.Expr, node: Variable, rank: int, place: Sequence[Index]
) -> tuple[dict[Statistic, StatisticCoefficient], sp.Expr] | None:
    """Of the statistics of the node's value at `place`; and the terms without the node."""
    found: dict[Statistic, StatisticCoefficient] = {}
    rest, monomials = apart_from_constant(expr, [node])
    for indices, value, coefficient in monomials:
        if (reading := as_statistic(value, node, rank)) is None:
            return None
        at = fresh_indices([node.axes[-1] for _ in reading.at])
        at, known = found.get(reading.statistic, (at, sp.S.Zero))
        orders = [at, at[::-1]] if len(at) == 2 else [at]  # each such statistic is symmetric
        for order in orders:
            chosen = deltas((*reading.place, *reading.at), (*place, *order))
            known += Total(coefficient * chosen, *indices) / len(orders)
        found[reading.statistic] = StatisticCoefficient(at, known)
    return found, rest


class Natural(NamedTuple):
    """A statistic's coefficient is `unit` times `parameter`: -1/2 times a precision, say."""

    unit: sp.Expr
    parameter: Slot


@dataclass(frozen=True, eq=False)
class ExponentialForm:
    """log p(x) = Σ coefficient · statistic(x) - A. All else is in the `natural` parameters."""

    family: Family
    rank: int
    natural: dict[Statistic, Natural]
    base_measure: dict[Statistic, sp.Expr]  # statistics whose coefficient is always this number
    arguments: dict[str, sp.Expr]
    log_normaliser: sp.Expr

    @property
    def is_gaussian(self) -> bool:
        quadratic = {(X,), (X, X) if self.rank else (X**2,)}
        plain = self.family.support == "real" and self.family.ends is None
        return plain and set(self.natural) == quadratic and not self.base_measure


@lru_cache(maxsize=1024)
def exponential_form(family: Family, axes: Shape) -> ExponentialForm | None:
    """For values with these axes. None unless the arguments follow from the coefficients."""
    x = Variable("value", axes, family.support)
    arguments = {
        name: Variable(f"argument {name}", axes[-1:] * family.ranks.get(name, 0), domain)
        for name, domain in family.domains.items()
    }
    try:
        log_density = tidy(sp.S(family.log_density(x, *arguments.values())))
    except SymlimitsError:
        return None
    if (found := coefficients(log_density, x, len(axes), ())) is None:
        return None
    natural: dict[Statistic, Natural] = {}
    base_measure, equations = {}, []
    for statistic, (at, value) in found[0].items():
        if (value := multiply_out(value)).is_number:
            base_measure[statistic] = value
            continue
        unit, value = value.as_coeff_Mul()
        domain = "spd" if len(at) == 2 else "positive" if value.is_positive else "real"
        parameter = Slot(f"natural {len(natural)}", tuple(i.size for i in at), domain)
        natural[statistic] = Natural(unit, parameter)
        equations.append((at, value, Entry(parameter, *at)))
    if (solved := _solved(equations, list(arguments.values()))) is None:
        return None
    by_name = {name: solved[variable] for name, variable in arguments.items()}
    log_normaliser = tidy(put_in(-found[1], solved))
    return ExponentialForm(family, len(axes), natural, base_measure, by_name, log_normaliser)


Relation = tuple[tuple[Index, ...], sp.Expr, sp.Expr]  # at these indices, left = right


def _solved(equations: list[Relation], unknowns: list[Variable]) -> dict[Variable, sp.Expr] | None:
    """One argument at a time, each from an equation in which it is the last one left."""
    if len(equations) != len(unknowns):
        return None
    solved: dict[Variable, sp.Expr] = {}
    while equations:
        for at, left, right in equations:
            known = put_in(left, solved)
            own = [unknown for unknown in unknowns if unknown in variables(known)]
            if len(own) == 1 and (array := _isolated(known, right, own[0], at)) is not None:
                solved[own[0]] = array
                equations = [equation for equation in equations if equation[1] is not left]
                break
        else:
            polar = _in_polar_form(equations, unknowns)
            return None if polar is None else {**solved, **polar}
    return solved


def _isolated(
    left: sp.Expr, right: sp.Expr, unknown: Variable, at: tuple[Index, ...]
) -> sp.Expr | None:
    """Undo the operations on the unknown, from the outside in."""
    if left == Entry(unknown, *at) and len(at) == len(unknown.axes):
        return Tensor(right, *at)
    if isinstance(left, Inverse):
        bound = fresh_indices(index.size for index in at)
        inverted = Inverse(relabel(right, dict(zip(at, bound, strict=True))), *bound, *at)
        return _isolated(left.at(*at), inverted, unknown, at)
    if isinstance(left, Total) and len(at) == len(unknown.axes) == 1:
        solution = solve_linear(right - left, unknown, at)
        return None if solution is None else Tensor(solution.value, *at)
    moving = [arg for arg in left.args if unknown in variables(arg)]
    if len(moving) != 1:
        return None
    if left.is_Add or left.is_Mul:
        rest = left.func(*(arg for arg in left.args if arg is not moving[0]))
        return _isolated(moving[0], right - rest if left.is_Add else right / rest, unknown, at)
    if left.is_Pow and moving[0] is left.base and left.base.is_positive:
        return _isolated(left.base, right ** (1 / left.exp), unknown, at)
    inverse = {sp.log: sp.exp, sp.exp: sp.log}.get(type(left))
    return None if inverse is None else _isolated(moving[0], inverse(right), unknown, at)


def _in_polar_form(
    equations: list[Relation], unknowns: list[Variable]
) -> dict[Variable, sp.Expr] | None:
    """r cos φ = a and r sin φ = b."""
    known = {left: right for _, left, right in equations}
    for radius, angle in (unknowns, unknowns[::-1]) if len(unknowns) == 2 else ():
        a, b = (known.get(radius * wave(angle)) for wave in (sp.cos, sp.sin))
        if a is not None and b is not None and radius.is_positive:
            return {radius: sp.sqrt(a**2 + b**2), angle: sp.atan2(b, a)}
    return None
