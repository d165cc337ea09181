"""Parameters in which Q has kinks of a form that can be maximised exactly.

A gradient method stalls at a kink. Both forms here are -Σ weight |residual|^power, with the
residual affine in the parameters and the power 1, or with a maximum over switched heights in it.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Index,
    Maximum,
    Param,
    degree,
    entries_of,
    free_indices,
    holds,
    variable_of,
)
from ...expressions.symbols import DISCRETE_DOMAINS
from ...graph import Factor, Graph, Node


class Loss(NamedTuple):
    """The part of a factor's log density that holds some parameters, for one entry."""

    factor: Factor
    weight: sp.Expr
    residual: sp.Expr
    power: int


class Deviations(NamedTuple):
    """A regression in absolute values, and a separate one at each value of the indices `units`."""

    loss: Loss
    params: tuple[Param, ...]
    units: tuple[Index, ...]
    axes: tuple[tuple[int, ...], ...]  # where each parameter has those indices


class Heights(NamedTuple):
    """The residual is ±(target - max over `cause` of gate · height). Its indices are the units."""

    loss: Loss
    params: tuple[Param, ...]
    target: sp.Expr
    gate: sp.Expr
    cause: Index
    axes: tuple[int, ...]  # where the parameter has the cause, and each unit


@lru_cache(maxsize=1024)
def kinks(graph: Graph, params: tuple[Param, ...]) -> list[Deviations | Heights]:
    """The blocks of these parameters that have such a form. Each lies within one factor."""
    blocks: list[Deviations | Heights] = []
    for factor in graph.using(*params):
        present = (factor.node, *factor.variables)
        hidden = (v for v in present if isinstance(v, Node) and not v.observed)
        if factor.family.ranks or any(v.domain not in DISCRETE_DOMAINS for v in hidden):
            continue
        linear: list[Param] = []
        for parameter in (p for p in params if graph.using(p) + graph.priors_on(p) == [factor]):
            if (loss := _loss(factor, parameter)) is None:
                continue
            if found := _heights(loss, parameter):
                blocks.append(found)
            elif loss.power == 1 and parameter.domain == "real":
                if degree(loss.residual, frozenset([*linear, parameter])) == 1:
                    linear.append(parameter)
                elif degree(loss.residual, frozenset([parameter])) == 1:
                    blocks.append(_deviations(loss, [parameter]))
        if linear and (loss := _loss(factor, *linear)):
            blocks.append(_deviations(loss, linear))
    return blocks


def _loss(factor: Factor, *params: Param) -> Loss | None:
    _, seen, x, arguments = factor.whole
    inside = holds(*params)
    terms = list(filter(inside, sp.Add.make_args(factor.family.log_density(x, *arguments))))
    parts = [f for term in terms for f in sp.Mul.make_args(term) if inside(f)]
    if len(parts) != 1 or not (weight := -terms[0] / parts[0]).is_positive:
        return None
    if isinstance(parts[0], sp.Abs):
        return Loss(factor, seen * weight, parts[0].args[0], 1)
    base, power = parts[0].as_base_exp()
    return Loss(factor, seen * weight, base, 2) if power == 2 else None


def _deviations(loss: Loss, params: Sequence[Param]) -> Deviations:
    places = {}
    for index in loss.factor.whole.indices:
        own = [_place(loss.residual, parameter, index) for parameter in params]
        if None not in own:
            places[index] = own
    axes = tuple(tuple(own[n] for own in places.values()) for n in range(len(params)))
    return Deviations(loss, tuple(params), tuple(places), axes)  # type: ignore[arg-type]


def _place(residual: sp.Expr, parameter: Param, index: Index) -> int | None:
    """The axis on which every use of the parameter has this index."""
    uses = [use.args[1:] for use in entries_of(residual, parameter)]
    axes = range(len(parameter.axes))
    return next((axis for axis in axes if all(at[axis] == index for at in uses)), None)


def _heights(loss: Loss, parameter: Param) -> Heights | None:
    terms = list(filter(holds(parameter), sp.Add.make_args(loss.residual)))
    sign, top = terms[0].as_coeff_Mul()
    if len(terms) > 1 or abs(sign) != 1 or not isinstance(top, Maximum):
        return None
    (cause,), body = top.open()
    factors, wanted = sp.Mul.make_args(body), (cause, *loss.factor.whole.indices)
    heights, gates = sp.sift(factors, lambda f: variable_of(f) == parameter, binary=True)
    if len(heights) != 1 or parameter.domain not in ("real", "positive"):
        return None
    at = heights[0].args[1:]
    if len(at) != len(wanted) or set(at) != set(wanted) or not gates:
        return None
    if not all(_is_bit(gate) and free_indices(gate) <= {cause} for gate in gates):
        return None
    target, axes = (terms[0] - loss.residual) * sign, tuple(map(at.index, wanted))
    return Heights(loss, (parameter,), target, sp.Mul(*gates), cause, axes)


def _is_bit(expr: sp.Expr) -> bool:
    return getattr(variable_of(expr), "domain", None) == "binary"
