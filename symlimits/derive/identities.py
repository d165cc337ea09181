"""How a log density answers to moving its arguments, found once for each family.

The scores ∂log p/∂argument are the common currency of the stationary-point proof. Three things
may be combinations of them: the gap log p + H, the response x ∂log p/∂x + 1 to scaling x, and the
response ∂log p/∂x to shifting it.
"""

from collections.abc import Sequence
from functools import lru_cache

import sympy as sp
from sympy.polys.fields import sfield
from sympy.polys.matrices import DomainMatrix

from ..expressions import Variable, derivative, split_logs
from ..expressions.algebra import on_polynomials
from ..expressions.special import sigmoid
from ..families import Family
from ..families.templates import SWITCHES

Combination = dict[str, sp.Expr]  # the coefficient of each argument's score


def in_scores(family: Family, what: str, arguments: Sequence[sp.Expr]) -> Combination | None:
    """The "gap", "scale" or "shift" at these arguments, or None if it is no such combination."""
    if family.ranks:
        return _stated(family, what, dict(zip(family.domains, arguments, strict=True)))
    found = _solved(family, what)
    if found is None:
        return None
    values = dict(zip(_symbols(family), arguments, strict=True))
    return {name: coefficient.xreplace(values) for name, coefficient in found.items()}


def _stated(family: Family, what: str, arguments: dict[str, sp.Expr]) -> Combination | None:
    if what == "gap":
        return None if family.tempering is None else dict(family.tempering(*arguments.values()))
    if family.location is None or family.spread is None:
        return None
    centre, (spread, power) = arguments[family.location], family.spread
    if what == "shift":
        return {family.location: 0 * centre - 1}
    return {family.location: -centre, spread: -power * arguments[spread]}


def _symbols(family: Family) -> list[Variable]:
    return [Variable(f"argument {name}", (), domain) for name, domain in family.domains.items()]


@lru_cache(maxsize=1024)
def _solved(family: Family, what: str) -> Combination | None:
    arguments = dict(zip(family.domains, _symbols(family), strict=True))
    x = Variable("x", (), "positive" if family.support in ("positive", "unit") else "real")
    log_p = sp.S(family.log_density(x, *arguments.values()))
    if what == "gap":
        target = log_p + family.entropy(*arguments.values())
    elif family.ends is not None or log_p.has(*SWITCHES):
        return None  # integration by parts would leave a boundary term
    else:
        target = x * derivative(log_p, x) + 1 if what == "scale" else derivative(log_p, x)
    names = [name for name, domain in family.domains.items() if domain != "count"]
    exprs = [*(derivative(log_p, arguments[name]) for name in names), target]
    if family.location is not None:
        exprs = [expr.xreplace({x: x + arguments[family.location]}) for expr in exprs]
    found = on_polynomials(lambda *plain: _last_from_others(plain, x), *map(_plain, exprs))
    return None if found is None else {n: c for n, c in zip(names, found, strict=True) if c != 0}


def _plain(expr: sp.Expr) -> sp.Expr:
    expr = split_logs(expr).replace(sp.Abs, lambda u: u * sp.sign(u))
    return expr.replace(
        lambda part: isinstance(part, sigmoid) and part.args[0].could_extract_minus_sign(),
        lambda part: 1 - sigmoid(-part.args[0]),
    )


def _last_from_others(exprs: Sequence[sp.Expr], x: Variable) -> list[sp.Expr] | None:
    """Coefficients free of x that combine the other expressions into the last one.

    Each transcendental part counts as an independent unknown, so what is found is an identity.
    """
    if sp.expand(exprs[-1]) == 0:
        return [sp.S.Zero] * (len(exprs) - 1)
    field, fractions = sfield(exprs)
    common = field.ring.one
    for fraction in fractions:
        common = common.lcm(fraction.denom)
    varying = [generator.has(x) for generator in field.symbols]
    rows: dict[tuple[int, ...], list[sp.Expr]] = {}
    for column, fraction in enumerate(fractions):
        for powers, number in (fraction.numer * common.exquo(fraction.denom)).terms():
            in_x = tuple(n * moves for n, moves in zip(powers, varying, strict=True))
            rest = tuple(n - m for n, m in zip(powers, in_x, strict=True))
            row = rows.setdefault(in_x, [field.zero] * len(exprs))
            row[column] += field(field.ring({rest: number}))
    system = DomainMatrix(list(rows.values()), (len(rows), len(exprs)), field.to_domain())
    reduced, pivots = system.rref(method="GJ")
    if len(exprs) - 1 in pivots:
        return None
    solved = {column: reduced[row, -1].element.as_expr() for row, column in enumerate(pivots)}
    return [sp.factor(solved.get(column, 0)) for column in range(len(exprs) - 1)]
