"""A gradient in which each entry has an equation of its own: solve that scalar equation."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sympy as sp

from ...expressions import (
    Entry,
    Expect,
    Index,
    Inverse,
    Slot,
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
from ...expressions.algebra import Unknown, in_unknowns, is_positive, on_polynomials
from ...expressions.powers import power, replaced
from ...expressions.special import sigmoid, softplus
from ...families.templates import Template
from .normal_equations import Solution, ratio
from .roots import FallingRoot

Coefficients = dict[sp.Expr, sp.Expr]  # Σ f(t) · coefficient = 0, as {f(t): coefficient}

_T = {"real": Unknown("t", real=True), "positive": Unknown("t", positive=True)}
_U = Unknown("u", positive=True)
# For each function: the domain that it maps the reals onto, and its inverse.
_INVERSES = {
    sp.exp: ("positive", sp.log),
    sigmoid: ("unit", lambda u: sp.log(u) - sp.log(1 - u)),
    softplus: ("positive", lambda u: u + sp.log(1 - sp.exp(-u))),
}


class Substitution(NamedTuple):
    """A function u(t) of the parameter to solve for, its range, and t(u)."""

    u: sp.Expr
    domain: str
    inverse: Callable[[sp.Expr], sp.Expr]


def _equation(
    gradient: sp.Expr, parameter: Variable, at: Sequence[Index], t: Any
) -> Coefficients | None:
    equation: Coefficients = {}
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


def solve_scalar(
    gradient: sp.Expr,
    parameter: Variable,
    at: Sequence[Index],
    is_concave: Callable[[Substitution], bool] = lambda substitution: False,
) -> Solution | None:
    """In closed form, or else as the root of a gradient that `is_concave` shows to fall."""
    t = _T["real" if parameter.domain == "real" else "positive"]
    equation = _equation(_out_of_exponents(gradient, parameter), parameter, at, t)
    if not equation:
        return None
    if set(equation) == {sp.cos(t), sp.sin(t)} and parameter.domain == "real":
        return Solution("angle", _angle(equation[sp.cos(t)], -equation[sp.sin(t)]))
    if parameter.domain == "real" and (value := _thresholded(equation, t)) is not None:
        return Solution("threshold", value)
    unsolved = []
    for substitution in _substitutions(equation, t, parameter.domain):
        u, domain, inverse = substitution
        known: list[Any] = [(u, _U if domain != "real" else t)]
        if isinstance(u, sigmoid):
            known.append((sigmoid(-u.args[0]), 1 - _U))
        in_u = [((f / u.diff(t)).subs(known), c) for f, c in equation.items()]
        if domain != "real" and any(f.has(t) for f, _ in in_u):
            continue
        if (found := None if domain == "real" else _algebraic_root(in_u, domain)) is None:
            unsolved.append((substitution, in_u))
        elif found.kind != "clipped" or u in (t, t**2):
            return found._replace(value=inverse(found.value))
        else:  # the maximum may well lie at an infinite t
            return None
    for substitution, in_u in (pair for pair in unsolved if is_concave(pair[0])):
        x = Slot("unknown", (), substitution.domain)
        in_x = sp.Add(*(replaced(f, {_U: x, t: x}) * c for f, c in in_u))
        template, others = Template.of(in_x, x)
        return Solution("root", substitution.inverse(FallingRoot(template, *others)))
    return None


def _out_of_exponents(expr: sp.Expr, parameter: Variable) -> sp.Expr:
    """exp(θ + x) as exp(θ) exp(x) for a random x, so that θ can leave the expectation."""

    def split(growth: sp.Expr) -> sp.Expr:
        terms = sp.Add.make_args(multiply_out(growth.args[0]))
        own = sp.Add(*filter(holds(parameter), terms))
        if own == 0 or is_random(own) or not is_random(growth):
            return growth
        return sp.exp(own) * sp.exp(sp.Add(*terms) - own)

    return replace_parts(expr, sp.exp, split)


def _thresholded(equation: Coefficients, t: sp.Expr) -> sp.Expr | None:
    """The soft threshold, where the gradient is b - a t - c sign(t - m)."""
    match [f for f in equation if f not in (1, t)]:
        case [sp.sign() as jump] if t in equation and (way := jump.args[0].diff(t)) in (1, -1):
            a, c, m = -equation[t], -way * equation[jump], t - way * jump.args[0]
            if c.is_nonnegative:
                pull = ratio(equation.get(sp.S.One, sp.S.Zero) - a * m, a)
                return m + sp.sign(pull) * sp.Max(sp.Abs(pull) - ratio(c, a), 0, evaluate=False)
    return None


def _angle(sine: sp.Expr, cosine: sp.Expr) -> sp.Expr:
    """atan2, without the positive factors that both sides share."""
    shared = set(sp.Mul.make_args(sine)) & set(sp.Mul.make_args(cosine))
    scale = sp.Mul(*(factor for factor in shared if factor.is_positive))
    return sp.atan2(sine / scale, cosine / scale)


def _substitutions(equation: Coefficients, t: Any, domain: str) -> Iterator[Substitution]:
    """The parameter itself, and the invertible functions of it that the equation holds."""
    yield Substitution(t, domain, lambda u: u)
    atoms = set().union(*(function.atoms(*_INVERSES) for function in equation if domain == "real"))
    if domain == "real" and not atoms:
        yield Substitution(t**2, "positive", sp.sqrt)
    for atom in sorted(atoms, key=lambda atom: (atom.args[0] != t, sp.default_sort_key(atom))):
        if isinstance(atom, sp.exp) and atom.args[0].could_extract_minus_sign():
            atom = 1 / atom
        a, b = atom.args[0].subs(t, 0), atom.args[0].diff(t)
        if not b.has(t) and (b.is_positive or b.is_negative):
            onto, inverse = _INVERSES[type(atom)]
            yield Substitution(atom, onto, Template((inverse(_U) - a) / b, [_U]))


def _algebraic_root(equation: list[tuple[sp.Expr, sp.Expr]], domain: str) -> Solution | None:
    """The maximiser over u, where dQ/du = Σ f(u) · coefficient is two powers or is rational."""
    if len(equation) == 2 and domain == "positive":
        (f, a), (g, b) = equation
        (unit_f, p), (unit_g, q) = (sp.powsimp(h).as_independent(_U) for h in (f, g))
        (base_f, m), (base_g, n) = ((_U, sp.S.Zero) if h == 1 else h.as_base_exp() for h in (p, q))
        if base_f == base_g == _U and m != n and -1 in (m, n):  # so Q falls without bound at 0
            if (m - n).could_extract_minus_sign():
                return Solution("scalar", power(ratio(-a * unit_f, b * unit_g), 1 / (n - m)))
            return Solution("scalar", power(ratio(-b * unit_g, a * unit_f), 1 / (m - n)))
    names = {Slot(f"coefficient {n}"): c for n, (_, c) in enumerate(equation)}
    terms = (name * f for name, (f, _) in zip(names, equation, strict=True))
    gradient, back = in_unknowns(sp.Add(*terms))
    if (found := on_polynomials(_as_fraction, gradient)) is None:
        return None
    below, *above = (replaced(replaced(part, back), names) for part in found)
    poles = [sp.expand(found[0].subs(_U, end)) == 0 for end in (0, 1)[: 1 + (domain == "unit")]]
    if len(above) == 2 and all(poles) and (domain == "unit" or sp.degree(found[0], _U) <= 2):
        return Solution("scalar", ratio(-above[1], above[0]))  # Q falls without bound at each end
    below = below.xreplace({_U: Slot("u", (), domain)})
    sign = 1 if is_positive(below) else -1 if is_positive(-below) else 0
    if not sign or not (-sign * above[0]).is_nonnegative:
        return None
    if len(above) == 2:
        root = sp.Max(ratio(-above[1], above[0]), 0, evaluate=False)
        return Solution("clipped", sp.Min(root, 1, evaluate=False) if domain == "unit" else root)
    if len(above) != 3 or domain != "positive" or not (sign * above[2]).is_nonnegative:
        return None
    # The roots have opposite signs. Where that of b is known, nothing need cancel.
    a, b, c = (sign * coefficient for coefficient in above)
    spread = sp.sqrt(b**2 - 4 * a * c)
    root = 2 * c / (spread - b) if (-b).is_nonnegative else (b + spread) / -a / 2
    return Solution("quadratic", root)


def _as_fraction(gradient: sp.Expr) -> list[sp.Expr] | None:
    """The denominator of a rational function of u, and the coefficients of its numerator."""
    if not gradient.is_rational_function(_U):
        return None
    above, below = sp.fraction(sp.cancel(gradient))
    return [below, *sp.Poly(above, _U).all_coeffs()]


def solve_simplex(gradient: sp.Expr, parameter: Variable, at: Sequence[Index]) -> Solution | None:
    """a_k / θ_k equals a Lagrange multiplier, which Σ_k θ_k = 1 fixes at Σ_k a_k."""
    t = _T["positive"]
    equation = _equation(gradient, parameter, at, t)
    if not equation or set(equation) != {1 / t}:
        return None
    counts, other = equation[1 / t], fresh(at[-1].size)
    return Solution("simplex", ratio(counts, Total(relabel(counts, {at[-1]: other}), other)))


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
