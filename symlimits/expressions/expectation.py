"""Expectations ⟨·⟩, and the label of an updated parameter."""

from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from .indices import Delta, Formula, Index, SignedAsBody, free_indices
from .reductions import Total
from .scope import Scope
from .symbols import Variable


class Expect(SignedAsBody):
    """The mean over the data of E_q[body]. Sums and factors that are not random stand outside."""

    def __new__(cls, body: Any, scope: Scope | Str = Scope.POINT) -> sp.Expr:
        label = Str(scope.value) if isinstance(scope, Scope) else scope
        return sp.Add(*(cls._of_term(term, label) for term in sp.Add.make_args(sp.S(body))))

    @classmethod
    def _of_term(cls, term: sp.Expr, scope: Str) -> sp.Expr:
        factors = [part for factor in sp.Mul.make_args(term) for part in _bare_deltas(factor)]
        inside, certain = sp.sift(factors, is_random, binary=True)
        if not inside:
            return term
        outside = sp.Mul(*certain)
        for factor in inside:
            if isinstance(factor, Total):
                indices, body = factor.open()
                rest = sp.Mul(*(other for other in inside if other is not factor))
                return outside * Total(cls(rest * body, scope), *indices)
        if len(inside) == 1 and inside[0].is_Add:
            return outside * cls(inside[0], scope)
        for position, factor in enumerate(inside):  # sympy has multiplied 2 (y - a) out
            if factor.is_Add and (content := factor.primitive())[0].is_Integer:
                outside, inside[position] = outside * content[0], content[1]
        return outside * sp.Expr.__new__(cls, sp.Mul(*inside), scope)

    @property
    def body(self) -> sp.Expr:
        return self.args[0]

    @property
    def scope(self) -> Scope:
        return Scope(self.args[1].name)

    def summed_over(self, index: Index) -> sp.Expr | None:
        users = [factor for factor in sp.Mul.make_args(self.body) if index in free_indices(factor)]
        if len(users) == 1 and isinstance(users[0], Formula) and users[0].summed_over(index) == 1:
            return Expect(self.body / users[0], self.scope)
        return None


def _bare_deltas(factor: sp.Expr) -> list[sp.Expr]:
    """A delta in every term of a bracket comes out, where a sum around the ⟨·⟩ can collapse it."""
    if not factor.is_Add:
        return [factor]
    terms = [sp.Mul.make_args(term) for term in factor.args]
    common = [f for f in terms[0] if isinstance(f, Delta) and all(f in term for term in terms)]
    if not common:
        return [factor]
    return [*common, sp.Add(*(sp.Mul(*(f for f in term if f not in common)) for term in terms))]


@lru_cache(maxsize=200_000)
def is_random(expr: sp.Basic) -> bool:
    """Whether `expr` holds a node or an input outside every expectation."""
    if isinstance(expr, Variable):
        return expr.random
    return not isinstance(expr, Expect | Index) and any(map(is_random, expr.args))


class InArguments(Formula):
    """A formula in the arguments of q, with args (that formula, its value in a fit's statistics).

    A fit keeps no q for each point, only its mean entropy. So an export takes the second form.
    """

    def doit(self, **hints: Any) -> sp.Expr:
        return self.args[0].doit(**hints)

    def _latex(self, printer: Any) -> str:
        return printer._print(self.args[0])

    _sympystr = _latex


class Updated(Formula):
    """A parameter's update, with args (value, name, latex). It prints as θ_new."""

    @classmethod
    def of(cls, parameter: Variable, value: sp.Expr) -> "Updated":
        return cls(value, Str(parameter.name), Str(parameter.latex or ""))

    @property
    def value(self) -> sp.Expr:
        return self.args[0]

    def doit(self, **hints: Any) -> sp.Expr:
        return self.value.doit(**hints)

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        return None if self.free_symbols else self.value._evalf(prec)
