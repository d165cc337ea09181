"""A gradient in which each entry has an equation of its own: solve that scalar equation."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp

from ...expressions import (
    Entry,
    Expect,
    Index,
    Inverse,
    Total,
    Variable,
    deltas,
    entries_of,
    free_indices,
    fresh,
    fresh_indices,
    holds,
    is_random,
    multiply_out,
    relabel,
    replace_parts,
    separate,
)
from ...expressions.algebra import Unknown, on_polynomials
from ...expressions.powers import power
from ...expressions.special import sigmoid, softplus
from .solution import Solution, ratio

Equation = dict[sp.Expr, sp.Expr]  # Σ f(t) · coefficient = 0, as {f(t): coefficient}

_T = {"real": Unknown("t", real=True), "positive": Unknown("t", positive=True)}
_U = Unknown("u", positive=True)


def _equation(
    gradient: sp.Expr, parameter: Variable, at: Sequence[Index], t: Any
) -> Equation | None:
    equation: Equation = {}
    for term in separate(gradient, holds(parameter)):
        coefficient = Total(term.outer, *term.indices)
        entries = set(entries_of(term.inner, parameter))
        if len(entries) > 1 or term.inner.has(Expect) or free_indices(term.inner) & {*term.indices}:
            return None
        for entry in entries:  # δ(i, 0) f(θ₀) is δ(i, 0) f(θᵢ)
            needed = set(sp.Mul.make_args(deltas(entry.args[1:], at))) - {1}
            if entry != Entry(parameter, *at) and not needed <= set(sp.Mul.make_args(term.outer)):
                return None
        function = term.inner.xreplace(dict.fromkeys(entries, t))
        equation[function] = equation.get(function, 0) + coefficient
    return {f: c for f, c in equation.items() if multiply_out(c) != 0}


def solve_scalar(gradient: sp.Expr, parameter: Variable, at: Sequence[Index]) -> Solution | None:
    t = _T["real" if parameter.domain == "real" else "positive"]
    equation = _equation(_out_of_exponents(gradient, parameter), parameter, at, t)
    if not equation:
        return None
    if set(equation) == {sp.cos(t), sp.sin(t)} and parameter.domain == "real":
        above, below = equation[sp.cos(t)], -equation[sp.sin(t)]
        return Solution("scalar", _angle(above, below))
    for unknown, ends, inverse in _unknowns(equation, t, parameter.domain):
        known: list[Any] = [(unknown, _U)]
        if isinstance(unknown, sigmoid):
            known.append((sigmoid(-unknown.args[0]), 1 - _U))
        rewritten = {(f / unknown.diff(t)).subs(known): c for f, c in equation.items()}
        if not any(f.has(t) for f in rewritten) and (root := _root(rewritten, ends)) is not None:
            return Solution("scalar", inverse(root))
    return None


def _out_of_exponents(expr: sp.Expr, parameter: Variable) -> sp.Expr:
    """exp(θ + x) as exp(θ) exp(x) for a random x, so that θ can leave the expectation."""

    def split(growth: sp.Expr) -> sp.Expr:
        own = sp.Add(*filter(holds(parameter), sp.Add.make_args(growth.args[0])))
        if is_random(own) or not is_random(growth):
            return growth
        return sp.exp(own) * sp.exp(growth.args[0] - own)

    return replace_parts(expr, sp.exp, split)


def _angle(sine: sp.Expr, cosine: sp.Expr) -> sp.Expr:
    """atan2, without the positive factors that both sides share."""
    shared = set(sp.Mul.make_args(sine)) & set(sp.Mul.make_args(cosine))
    scale = sp.Mul(*(factor for factor in shared if factor.is_positive))
    return sp.atan2(sine / scale, cosine / scale)


def _unknowns(equation: Equation, t: Any, domain: str) -> Iterator[tuple[sp.Expr, Any, Any]]:
    """Functions u(t) to solve for, each with the finite ends of its range, and t(u)."""
    if domain != "real":
        yield t, (0, 1) if domain == "unit" else (0,), lambda u: u
        return
    inverses = {
        sp.exp: ((0,), sp.log),
        sigmoid: ((0, 1), lambda u: sp.log(u) - sp.log(1 - u)),
        softplus: ((0,), lambda u: u + sp.log(1 - sp.exp(-u))),
    }
    atoms = set().union(*(function.atoms(*inverses) for function in equation))
    for atom in sorted(atoms, key=lambda atom: (atom.args[0] != t, sp.default_sort_key(atom))):
        if isinstance(atom, sp.exp) and atom.args[0].could_extract_minus_sign():
            atom = 1 / atom
        offset, rate = atom.args[0].subs(t, 0), atom.args[0].diff(t)
        if rate.is_Number and rate != 0:
            ends, inverse = inverses[type(atom)]
            yield atom, ends, lambda u, g=inverse, a=offset, b=rate: (g(u) - a) / b
    if not atoms:
        yield t**2, (0,), sp.sqrt


def _root(equation: Equation, ends: tuple[int, ...]) -> sp.Expr | None:
    """The only root of dQ/du. It is inside the range if Q falls without bound at each end."""
    names = {f: sp.Dummy() for f in equation}
    leaves = set().union(*(f.atoms(Entry, Variable) for f in equation))
    plain = {leaf: Unknown(real=True, positive=leaf.is_positive) for leaf in leaves}
    back = {names[f]: c for f, c in equation.items()} | {s: leaf for leaf, s in plain.items()}
    gradient = sp.Add(*(name * f.xreplace(plain) for f, name in names.items()))
    if len(equation) == 2 and ends == (0,):
        (f, a), (g, b) = equation.items()
        (unit_f, p), (unit_g, q) = (sp.powsimp(h).as_independent(_U) for h in (f, g))
        (base_f, m), (base_g, n) = ((_U, sp.S.Zero) if h == 1 else h.as_base_exp() for h in (p, q))
        if base_f == base_g == _U and m != n and -1 in (m, n):  # two powers, and one is 1/u
            if (m - n).could_extract_minus_sign():
                return power(ratio(-a * unit_f, b * unit_g), 1 / (n - m))
            return power(ratio(-b * unit_g, a * unit_f), 1 / (m - n))
    if (line := on_polynomials(lambda plain: _linear_numerator(plain, ends), gradient)) is None:
        return None
    linear, constant = (part.xreplace(back) for part in line)
    return ratio(-constant, linear)


def _linear_numerator(gradient: sp.Expr, ends: tuple[int, ...]) -> list[sp.Expr] | None:
    """a and b, if the gradient is (a u + b) over a polynomial that is zero at each end."""
    if not gradient.is_rational_function(_U):
        return None
    above, below = sp.fraction(sp.cancel(gradient))
    if sp.degree(above, _U) != 1 or any(sp.expand(below.subs(_U, end)) != 0 for end in ends):
        return None
    if ends == (0,) and sp.degree(below, _U) > 2:  # Q levels off as u grows
        return None
    return list(sp.Poly(above, _U).all_coeffs())


def solve_simplex(gradient: sp.Expr, parameter: Variable, at: Sequence[Index]) -> Solution | None:
    """a_k / θ_k equals a Lagrange multiplier, which Σ_k θ_k = 1 fixes at Σ_k a_k."""
    t = _T["positive"]
    equation = _equation(gradient, parameter, at, t)
    if not equation or set(equation) != {1 / t}:
        return None
    other = fresh(at[-1].size)
    return Solution(
        "simplex", ratio(equation[1 / t], Total(relabel(equation[1 / t], {at[-1]: other}), other))
    )


def solve_covariance(
    gradient: sp.Expr, parameter: Variable, at: Sequence[Index]
) -> Solution | None:
    """The matrix rule: Σ (∂Q/∂Σ) Σ is linear in Σ."""
    *stack, row, column = at
    left, right = fresh_indices((row.size, column.size))
    inner = multiply_out(relabel(gradient, {row: left, column: right}))
    sides = Entry(parameter, *stack, row, left) * Entry(parameter, *stack, right, column)
    sandwich = sp.Add(*(Total(sides * term, left, right) for term in sp.Add.make_args(inner)))
    t = _T["real"]
    equation = _equation(sandwich, parameter, at, t)
    if not equation or set(equation) != {t, 1}:
        return None
    if not free_indices(equation[t]).isdisjoint((row, column)):
        return None
    return Solution("covariance", ratio(equation[sp.S.One], -equation[t]), coupled=True)


def solve_precision(gradient: sp.Expr, parameter: Variable, at: Sequence[Index]) -> Solution | None:
    """a (P⁻¹)_ij + B_ij = 0, so P is the inverse of -B / a."""
    *stack, row, column = at
    left, right = fresh_indices((row.size, column.size))
    inverse = Inverse(Entry(parameter, *stack, left, right), left, right, row, column)
    parts: dict[sp.Expr, list[sp.Expr]] = {sp.S.One: [], inverse: []}
    for term in separate(gradient, holds(parameter)):
        if term.inner not in parts:
            return None
        parts[term.inner].append(Total(term.outer, *term.indices))
    scatter, count = (sp.Add(*terms) for terms in parts.values())
    if 0 in (scatter, count) or not free_indices(count).isdisjoint((row, column)):
        return None
    matrix = relabel(ratio(-scatter, count), {row: left, column: right})
    return Solution("precision", Inverse(matrix, left, right, row, column), coupled=True)
