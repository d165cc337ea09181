"""The places at which an expression is not smooth. Every quadrature must be split there."""

from collections.abc import Iterator
from itertools import combinations

import sympy as sp

from ...expressions import Binder, Maximum, Variable, degree, differential, holds, put_in
from ...families.templates import SWITCHES

_ROUGH = (sp.Max, sp.Min, Maximum, sp.Abs, *SWITCHES)


def breaks_in(expr: sp.Expr, *moving: Variable) -> Iterator[sp.Expr]:
    """Finds the functions of these variables at whose zeros `expr` has a kink or a jump.

    A maximum over an index has no one such function, and stands for itself.
    """
    moves = holds(*moving)
    if not (moves(expr) and expr.has(*_ROUGH)):
        return
    if isinstance(expr, sp.Max | sp.Min):
        yield from filter(moves, (a - b for a, b in combinations(expr.args, 2)))
    elif isinstance(expr, _ROUGH) and moves(expr.args[0]):
        yield expr if isinstance(expr, Maximum) else expr.args[0]
    for part in [expr.open()[1]] if isinstance(expr, Binder) else expr.args:
        yield from breaks_in(part, *moving)


def zero_of(line: sp.Expr, x: Variable) -> sp.Expr | None:
    """Solves for the one entry of x in `line`. Gives None unless that is linear in it."""
    if degree(line, frozenset([x])) != 1:
        return None
    return -put_in(line, {x: sp.S.Zero}) / differential(line, x, lambda entry: sp.S.One)
