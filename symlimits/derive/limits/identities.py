"""How a log density answers to moving its arguments, found once for each family.

The scores ∂log p/∂argument are the common currency of the stationary-point proof. The gap log p + H
may be a combination of them, and so may the response to a motion of x, such as x ∂log p/∂x + 1 to
scaling it. With a rest that is free of x, so may be a statistic of x, and the log density less its
base measure.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import sympy as sp
from sympy.polys.fields import sfield
from sympy.polys.matrices import DomainMatrix

from ...expressions import (
    Tensor,
    Total,
    Variable,
    derivative,
    entry_at,
    multiply_out,
    open_array,
    put_in,
    shape_of,
    split_logs,
    variables,
)
from ...expressions.algebra import factor_terms, on_polynomials
from ...expressions.powers import replaced
from ...expressions.special import sigmoid
from ...families import Family
from ...families.finite import LOG_ZERO
from .motions import response

Combination = dict[str, sp.Expr]  # the coefficient of each argument's score


class ScoreSplit(NamedTuple):
    """A function of x and the arguments, as Σ coefficient · score, plus a `rest` free of x."""

    combination: Combination
    rest: sp.Expr


def in_scores(family: Family, what: str, arguments: Sequence[sp.Expr]) -> Combination | None:
    """The "gap", or the response to a motion, at these arguments. None if it is no combination."""
    if family.ranks:
        return _stated(family, what, dict(zip(family.domains, arguments, strict=True)))
    found = _at(family, _identity(family, what), arguments)
    return None if found is None else found.combination


def base_measure(
    family: Family, x: sp.Expr, arguments: Sequence[sp.Expr], known: frozenset[str]
) -> sp.Expr:
    """log h(x): the terms of the log density that hold no argument, other than the `known` ones."""
    stand_ins = [
        value if name in known else Variable(f"argument {name}", shape_of(value), domain)
        for (name, domain), value in zip(family.domains.items(), arguments, strict=True)
    ]
    terms = sp.Add.make_args(family.log_density(x, *stand_ins))
    moving = {v for name, v in zip(family.domains, stand_ins, strict=True) if name not in known}
    return sp.Add(*(term for term in terms if moving.isdisjoint(variables(term))))


def without_base_measure(
    family: Family, x: sp.Expr, arguments: Sequence[sp.Expr], known: frozenset[str]
) -> ScoreSplit | None:
    """log p - log h. Its rest is minus the pseudo-entropy, η·∇A - A in an exponential family."""
    if not family.ranks:
        x, symbols = variable_for(family), _symbols(family)
        own = family.log_density(x, *symbols) - base_measure(family, x, symbols, known)
        return _at(family, _solved(family, own, with_rest=True), arguments)
    # Counts with a fixed sum, and Σ x log p as all that holds an argument.
    name = next(iter(family.ranks))
    if family.domains[name] != "simplex" or family.mean is None or family.constraint is None:
        return None
    p = dict(zip(family.domains, arguments, strict=True))[name]
    (k,), entry = open_array(p)
    own = family.log_density(x, *arguments) - base_measure(family, x, arguments, known)
    if own != Total(entry_at(x, [k]) * sp.log(entry), k):
        return None
    rest = Total(entry_at(family.mean(*arguments), [k]) * sp.log(entry), k)
    return ScoreSplit({name: _towards(p, Tensor(sp.log(entry), k))}, rest)


def statistic(family: Family, function: sp.Expr, arguments: Sequence[sp.Expr]) -> ScoreSplit | None:
    """A function of `variable_for(family)`, for a scalar family. Its rest is its mean."""
    return _at(family, _solved(family, function, with_rest=True), arguments)


def of_the_state(family: Family, table: sp.Expr, arguments: Sequence[sp.Expr]) -> Combination:
    """table[x] less its mean, for a categorical family."""
    ((name, domain),) = family.domains.items()
    return {name: _towards(arguments[0], table) if domain == "simplex" else table}


def _towards(p: sp.Expr, table: sp.Expr) -> sp.Expr:
    """How probabilities move when their logarithms move by `table`."""
    (k,), entry = open_array(p)
    value = entry_at(table, [k])
    return Tensor(entry * (value - Total(entry * value, k)), k)


def score(
    family: Family, name: str, x: sp.Expr, arguments: Sequence[sp.Expr], at: Sequence[sp.Expr] = ()
) -> sp.Expr:
    """∂log p/∂argument, for the argument's entry `at`."""
    given = dict(zip(family.domains, arguments, strict=True))
    own = Variable("the argument", shape_of(given[name]), family.domains[name])
    found = derivative(sp.S(family.log_density(x, *(given | {name: own}).values())), own, at)
    return put_in(found, {own: given[name]})


def _at(
    family: Family, split: ScoreSplit | None, arguments: Sequence[sp.Expr]
) -> ScoreSplit | None:
    if split is None:
        return None
    values = dict(zip(_symbols(family), arguments, strict=True))
    odds = {}
    for symbol, value in list(values.items()):
        if isinstance(value, sigmoid):  # as its derivative has it, so that the two cancel
            other = sigmoid(-value.args[0])
            values.update({1 - symbol: other, symbol - 1: -other})
            odds[sp.log(symbol)] = value.args[0] + sp.log(other)
        elif value in (0, 1):  # an outcome that cannot occur has weight 0
            values[sp.log(symbol if value == 0 else 1 - symbol)] = sp.Integer(LOG_ZERO)
    combination = {name: replaced(c, values | odds) for name, c in split.combination.items()}
    return ScoreSplit(combination, replaced(split.rest, values))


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


def variable_for(family: Family) -> Variable:
    return Variable("x", (), "positive" if family.support in ("positive", "unit") else "real")


@lru_cache(maxsize=1024)
def _identity(family: Family, what: str) -> ScoreSplit | None:
    x, arguments = variable_for(family), _symbols(family)
    if what == "gap":
        return _solved(family, family.log_density(x, *arguments) + family.entropy(*arguments))
    return _solved(family, response(family, what, x, tuple(arguments)))


@lru_cache(maxsize=1024)
def _solved(family: Family, target: sp.Expr, with_rest: bool = False) -> ScoreSplit | None:
    x, arguments = variable_for(family), dict(zip(family.domains, _symbols(family), strict=True))
    log_p = sp.S(family.log_density(x, *arguments.values()))
    names = [name for name, domain in family.domains.items() if domain != "count"]
    scores = [derivative(log_p, arguments[name]) for name in names]
    exprs = [*scores, sp.S.One, target] if with_rest else [*scores, target]
    if family.location is not None:
        exprs = [expr.xreplace({x: x + arguments[family.location]}) for expr in exprs]
    found = on_polynomials(lambda *plain: _last_from_others(plain, x), *map(_plain, exprs))
    if found is None:
        return None
    combination = {name: c for name, c in zip(names, found, strict=False) if c != 0}
    return ScoreSplit(combination, _by_logarithm(found[-1]) if with_rest else sp.S.Zero)


def _by_logarithm(expr: sp.Expr) -> sp.Expr:
    """One term for each logarithm, so that numeric code sees 0 log 0 for what it is."""
    groups: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(multiply_out(expr)):
        log = sp.Mul(*(part for part in sp.Mul.make_args(term) if isinstance(part, sp.log)))
        groups[log] = groups.get(log, 0) + term / log
    return sp.Add(*(factor_terms(c) * log if log != 1 else c for log, c in groups.items()))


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
