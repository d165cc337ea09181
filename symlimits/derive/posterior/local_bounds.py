"""Lower bounds on terms of the log joint whose mean has no closed form.

Each rule gives a bound on the mean in terms of simpler means, and the term that touches that bound
when those means are held. q is updated on that term, so the bound cannot fall.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Entry,
    LogSumExp,
    RandomSlot,
    Tensor,
    Total,
    Variable,
    holds,
    separate,
    split_logs,
    variables,
)
from ...expressions.special import softplus
from ...lowering.statistics import indices_in, spelling

Held = Callable[[sp.Expr], sp.Expr]  # the mean of an expression under the present q, as a constant
Pair = tuple[sp.Expr, sp.Expr]  # the bound, and the term that touches it

_SMOOTHING = sp.Rational(1, 10**12)  # keeps the slope of a root finite when q is certain


class Bounded(NamedTuple):
    """The mean of `bound` goes into F, and q is updated on `tangent`.

    Each slot in `means` stands for the mean of its array.
    """

    bound: sp.Expr
    tangent: sp.Expr
    means: tuple[tuple[RandomSlot, sp.Expr], ...] = ()


def _from_below(term: sp.Expr, held: Held) -> Pair | None:
    """log Σ a ≥ Σ φ log(a / φ), by Jensen's inequality. The best φ goes as exp⟨log a⟩."""
    if not (isinstance(term, sp.log) and (term.args[0].is_Add or term.args[0].has(Total))):
        return None
    parts = separate(term.args[0], lambda part: any(v.random for v in variables(part)))
    if not all((part.inner * part.outer).is_positive for part in parts):
        return None
    logs = [(split_logs(sp.log(p.inner)), p.outer, p.indices) for p in parts]
    total = sp.Add(*(Total(outer * sp.exp(held(log)), *at) for log, outer, at in logs))
    shares = (Total(outer * sp.exp(held(log)) * log, *at) for log, outer, at in logs)
    return sp.log(total), sp.Add(*(share / total for share in shares))


def _from_above(term: sp.Expr, held: Held) -> Pair | None:
    match term:
        case softplus(args=(x,)):  # softplus x - x/2 is concave in x² (Jaakkola & Jordan 2000)
            xi = _root_mean_square(x, held)
            return (x - xi) / 2 + softplus(xi), x / 2 + sp.tanh(xi / 2) / (4 * xi) * x**2
        case sp.Abs(args=(x,)):  # |x| is concave in x²
            xi = _root_mean_square(x, held)
            return xi, x**2 / (2 * xi)
        case sp.log(args=(x,)) if x.is_Add:
            return sp.log(held(x)), x / held(x)
        case LogSumExp():  # its Hessian is at most I/2 (Böhning 1992)
            (k,), x = term.open()
            height, spread = LogSumExp(held(x), k), Total((x - held(x)) ** 2, k) / 4
            return height + spread, Total(sp.exp(held(x)) * x, k) * sp.exp(-height) + spread
    return None


def _root_mean_square(x: sp.Expr, held: Held) -> sp.Expr:
    return sp.sqrt(sp.Abs(held(x**2)) + _SMOOTHING)


def bounded(log_density: sp.Expr, hidden: frozenset[Variable], stuck: frozenset) -> Bounded:
    """With a bound on each term that holds some of the nodes in `stuck`, and has a rule."""
    if stuck.isdisjoint(variables(log_density)):
        return Bounded(log_density, log_density)
    means: dict[RandomSlot, sp.Expr] = {}

    def held(expr: sp.Expr) -> sp.Expr:
        if hidden.isdisjoint(variables(expr)):
            return expr
        array = Tensor(expr, *(at := indices_in(expr)))
        digest = hashlib.sha256(spelling(array).encode()).hexdigest()[:12]
        slot = RandomSlot(f"held {digest}", tuple(index.size for index in at))
        means[slot] = array
        return Entry(slot, *at)

    def bound_of(inner: sp.Expr, outer: sp.Expr) -> Pair | None:
        """The bound is on the mean of the function alone, so its weight must be certain."""
        if not hidden.isdisjoint(variables(outer)):
            return None
        if outer.is_nonnegative:
            return _from_below(inner, held)
        return _from_above(inner, held) if outer.is_nonpositive else None

    pairs = []
    for whole in sp.Add.make_args(log_density):
        terms = [(t, bound_of(t.inner, t.outer)) for t in separate(whole, holds(*stuck))]
        if not any(pair for _, pair in terms):
            pairs.append([whole, whole])
            continue
        for (indices, inner, outer), pair in terms:
            pairs.append([Total(outer * side, *indices) for side in pair or (inner, inner)])
    bound, tangent = (sp.Add(*side) for side in zip(*pairs, strict=True))
    return Bounded(bound, tangent, tuple(means.items()))
