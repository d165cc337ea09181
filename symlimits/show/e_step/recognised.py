"""Families that a q may have although a fit integrates or sums it numerically."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from ...derive.posterior.conditional import Match, recognise
from ...derive.posterior.exponential_form import X, put_in
from ...derive.posterior.free_form import candidates, own
from ...derive.posterior.unknowns import Unknowns
from ...expressions import Index, substitute
from ...families import Family
from ...families.gaussian import NORMAL
from ...families.half_line import shown_arguments
from ...graph import Node


class Recognised(NamedTuple):
    """A family by name, and its arguments for the draw at the indices `place`."""

    family: str
    place: tuple[Index, ...]
    arguments: dict[str, sp.Expr]


def in_families(
    log_density: sp.Expr, node: Node, unit: Sequence[Index], families: Sequence[Family]
) -> Recognised | None:
    match = recognise(log_density, own(node), unit, families)
    return None if match is None else _read(match)


def _read(match: Match) -> Recognised:
    natural = match.natural()
    arguments = {name: put_in(array, natural) for name, array in match.form.arguments.items()}
    family = match.form.family
    return Recognised(family.name, match.place, shown_arguments(family, arguments))


def recognised(
    unknowns: Unknowns, log_density: sp.Expr, node: Node, unit: Sequence[Index]
) -> Recognised | None:
    """The narrowest family of a numeric node, from the terms in its own values."""
    if found := in_families(log_density, node, unit, candidates(unknowns, node)):
        return found
    if node.domain in ("count", "simplex", "circle"):
        return None
    ends = unknowns.ends(node)
    match = recognise(log_density, own(node), unit, [NORMAL])
    square = match and match.coefficients.get((X**2,))
    if not match or not square or square.value.is_nonnegative:
        return None
    moves = dict(zip(unknowns.graph.factors_of(node)[-1].whole.indices, match.place, strict=True))
    low, high = (substitute(end, moves) for end in ends)
    arguments = {**_read(match).arguments, "low": low, "high": high}
    return Recognised("TruncatedNormal", match.place, arguments)
