"""The entropy as a combination of expectations that every normalised density fixes."""

import sympy as sp

from .density import Density

# A sum of coefficient x statistic. The key is the statistic, with the branch that it lives on.
Coefficients = dict[tuple[int, sp.Expr], sp.Expr]


def entropy_by_identities(density: Density) -> sp.Expr | None:
    """Solve E[∂log p/∂θ] = 0 and E[t ∂log p/∂t] = -1 for E[log p], if they determine it."""
    low, high, x = density.support.low, density.support.high, density.x
    movable = low.free_symbols | high.free_symbols
    # The second identity needs t p(t) to vanish at both ends, as it does on a half line.
    half_lines = not density.support.discrete and (low.is_infinite or high.is_infinite)
    t = sp.Dummy("t", positive=True) if half_lines else x
    if not half_lines:
        places = [x]
    elif low.is_infinite and high.is_infinite:
        places = [t, -t]
    else:
        places = [low + t if high.is_infinite else high - t]
    branches = [density.log_p.xreplace({x: place}) for place in places]
    known = [([sp.S.One] * len(branches), 1)]
    known += [([b.diff(p) for b in branches], 0) for p in density.params if p not in movable]
    if half_lines:
        known.append(([t * b.diff(t) for b in branches], -1))
    mean = _mean_of(_form(branches, t), [(_form(parts, t), value) for parts, value in known])
    return None if mean is None else -mean


def _form(branches: list[sp.Expr], t: sp.Symbol) -> Coefficients:
    """Writes an expression, given on each branch, as a sum of coefficient times statistic."""
    form: Coefficients = {}
    for branch, expr in enumerate(branches):
        for term in sp.Add.make_args(sp.expand(expr, power_exp=False)):
            coefficient, statistic = term.as_independent(t, as_Add=False)
            if statistic.is_rational_function(t) and not statistic.is_polynomial(t):
                statistic = sp.apart(statistic, t)
            for part in sp.Add.make_args(statistic):
                factor, key = sp.factor(part).as_independent(t, as_Add=False)
                form[branch, key] = form.get((branch, key), 0) + coefficient * factor
    return form


def _mean_of(target: Coefficients, known: list[tuple[Coefficients, int]]) -> sp.Expr | None:
    """The mean of `target`, if it is a linear combination of those whose means are known."""
    weights = sp.symbols(f"w:{len(known)}", cls=sp.Dummy)
    pairs = list(zip(weights, known, strict=True))
    keys = dict.fromkeys(key for form, _ in (*known, (target, 0)) for key in form)
    equations = [sum(w * f.get(key, 0) for w, (f, _) in pairs) - target.get(key, 0) for key in keys]
    for solution in sp.linsolve(equations, weights):
        mean = sp.Add(*(w * value for w, (_, value) in zip(solution, known, strict=True)))
        return mean.xreplace(dict.fromkeys(weights, sp.S.Zero))
    return None
