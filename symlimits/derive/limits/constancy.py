"""Proofs that an entropy is the same at all values of the parents. Numbers prove nothing here."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import sympy as sp

from ...expressions import (
    Binder,
    Call,
    Delta,
    RandomSlot,
    Tensor,
    Variable,
    broadcast,
    canonical_order,
    choices,
    free_indices,
    fresh,
    is_random,
    map_children,
    multiply_out,
    put_in,
    shape_of,
    split_logs,
    variable_of,
    variables,
)
from ...expressions.algebra import factor_terms, in_unknowns, is_positive, simplify
from ...expressions.budget import NODES_PER_STEP, spend, tree_size, within_steps
from ...expressions.powers import complexity, replaced
from ...expressions.special import normal_cdf, sigmoid, softplus
from ...expressions.symbols import DISCRETE_DOMAINS

_MOST_STEPS = 60_000
_MOST_TERMS, _LONGEST_RAISED = 300, 2**2000
_MOST_BITS = 4
_MOST_STATES = 64
_MOST_WRITTEN_OUT = 1024
_MIRRORED = sigmoid, normal_cdf, softplus
_PLAIN_VALUES = {"positive": 1, "unit": sp.S.Half}


def without_parents(entropy: sp.Expr) -> sp.Expr | None:
    """The entropy with no parent left in it, or None if that could not be proved."""
    entropy = _within_ends(entropy)
    proofs = (_reduced(entropy, rule) for rule in _PROOFS)
    proved = within_steps(lambda: next((p for p in proofs if p is not None), None), _MOST_STEPS)
    if proved is None:
        return None
    # At plain values of the parents it is equal, now that this is proved, and in a familiar form.
    plain = put_in(entropy, {parent: partial(_plain_value, parent) for parent in _parents(entropy)})
    return proved if plain.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I, Call) else plain


def _parents(expr: sp.Expr) -> list[Variable]:
    return sorted((v for v in variables(expr) if v.random), key=canonical_order)


def _within_ends(expr: sp.Expr) -> sp.Expr:
    """A continuous parent between two numbers, as a share of the way from one to the other."""
    for parent in _parents(expr):
        match getattr(parent, "conditionals", ()):
            case [(family, arguments)] if family.ends and parent.domain not in DISCRETE_DOMAINS:
                low, high = map(sp.S, family.ends(*broadcast(list(arguments.values()))[1]))
                if low.is_Rational and high.is_Rational:
                    share = RandomSlot(f"share of {parent.name}", parent.shape, "unit")
                    expr = put_in(expr, {parent: low + (high - low) * share})
    return expr


def _plain_value(parent: Variable, *at: sp.Expr) -> sp.Expr:
    if parent.states is not None:
        return Delta(at[-1], 0)
    if parent.domain == "simplex":
        return 1 / parent.shape[-1]
    return _PLAIN_VALUES.get(parent.domain, 0)


def is_zero(expr: sp.Expr) -> bool:
    """Whether it is provably 0, whatever values its nodes have."""
    proofs = (_reduced(expr, rule) for rule in _PROOFS)
    return bool(within_steps(lambda: any(proof == 0 for proof in proofs), _MOST_STEPS))


def _reduced(expr: sp.Expr, rule: Callable[[sp.Expr], sp.Expr]) -> sp.Expr | None:
    """Substitute each state of a categorical parent. The rule must cancel all other parents."""
    for choice in choices(expr)[:1]:
        count = choice.variable.axes[-1]
        few = count.is_Integer and count <= _MOST_STATES
        states = list(map(sp.Integer, range(count))) if few else [fresh(count)]
        first, *others = (_reduced(choice.in_state(expr, state), rule) for state in states)
        if first is None or any(o is None or rule(o - first) != 0 for o in others):
            return None
        return None if free_indices(first) & set(states) else first
    expr = rule(expr)
    return None if is_random(expr) or expr.has(sp.nan, sp.zoo) else expr


def canonical(expr: sp.Expr) -> sp.Expr:
    """Bottom up: one form for each function, logarithms split, and no function of a bit."""
    if not expr.args or variable_of(expr) is not None:
        return expr
    expr = map_children(expr, canonical)
    spend(1 + tree_size(expr) / NODES_PER_STEP)
    if expr.is_Pow and expr.exp.is_Integer and 1 < expr.exp <= 4 and expr.base.is_Add:
        terms = math.comb(len(expr.base.args) + int(expr.exp) - 1, int(expr.exp))
        numbers = expr.base.atoms(sp.Rational)
        if terms <= _MOST_TERMS and all(complexity(n) < _LONGEST_RAISED for n in numbers):
            spend(terms * 4)
            expr = expr._eval_expand_multinomial()  # once: `expand` goes on into the terms
    elif isinstance(expr, sp.Max):
        a, b = expr.args[0], sp.Max(*expr.args[1:])
        return canonical((a + b + sp.Abs(a - b)) / 2)
    elif isinstance(expr, sp.Abs) and is_positive(-expr.args[0]) != is_positive(expr.args[0]):
        return expr.args[0] if is_positive(expr.args[0]) else -expr.args[0]
    elif isinstance(expr, _MIRRORED) and expr.args[0].could_extract_minus_sign():
        mirrored = canonical(expr.func(-expr.args[0]))
        return multiply_out(mirrored + expr.args[0] if isinstance(expr, softplus) else 1 - mirrored)
    if expr.is_Pow or isinstance(expr, sp.Function):
        expr = _linear_in_bits(expr)
    if isinstance(expr, sp.log) and expr.args[0].is_Add:
        expr = sp.log(factor_terms(expr.args[0]))
    return multiply_out(split_logs(expr))


def _linear_in_bits(expr: sp.Expr) -> sp.Expr:
    """f(z) = (1 - z) f(0) + z f(1), for a binary entry or a delta z."""
    bits = sorted(set(_bits(expr)), key=canonical_order)
    if not 0 < len(bits) <= _MOST_BITS:
        return expr
    terms = []
    for states in itertools.product((sp.S.Zero, sp.S.One), repeat=len(bits)):
        setting = dict(zip(bits, states, strict=True))
        value = canonical(replaced(expr, setting))
        if value.has(sp.nan, sp.zoo):
            return expr
        terms.append(sp.Mul(value, *(bit if on else 1 - bit for bit, on in setting.items())))
    return sp.Add(*terms)


def _bits(expr: sp.Basic) -> Iterator[sp.Expr]:
    variable = variable_of(expr)
    if variable is not None or isinstance(expr, Delta):
        binary = variable is None or (variable.domain == "binary" and not shape_of(expr))
        if binary and all(index.is_fresh for index in free_indices(expr)):
            yield expr
    else:
        for arg in expr.args:
            yield from _bits(arg)


def _written_out(expr: sp.Expr) -> sp.Expr:
    """Sums and determinants of small known size, entry by entry."""
    if isinstance(expr, Binder) and not isinstance(expr, Tensor):
        sizes = [index.size for index in expr.bound]
        if all(size.is_Integer for size in sizes) and math.prod(sizes) <= _MOST_WRITTEN_OUT:
            spend(math.prod(map(int, sizes)) * tree_size(expr.body))
            entries = np.vectorize(_written_out, otypes=[object])(expr.entries())
            if (written := expr.write_out(entries)) is not None:
                return written
    return map_children(expr, _written_out) if expr.has(Binder) else expr


def _searched(expr: sp.Expr) -> sp.Expr:
    """The last resort: sympy's `simplify`, on plain symbols, inside each sum that is left."""
    expr = map_children(expr, _searched) if expr.has(Binder) else expr
    if isinstance(expr, Binder) or not expr.args:
        return expr
    plain, back = in_unknowns(expr)
    plain = plain.replace(lambda part: isinstance(part, sigmoid | softplus), lambda f: f.plain())
    return replaced(simplify(plain), back)


def _by_entries(expr: sp.Expr) -> sp.Expr:
    return canonical(_written_out(expr))


_PROOFS = canonical, _by_entries, lambda expr: canonical(_searched(_by_entries(expr)))
