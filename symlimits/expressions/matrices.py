"""Log-determinant and inverse of a symmetric matrix, given by its entries."""

from typing import Any

import numpy as np
import sympy as sp

from .indices import Binder, Delta, Index, Rewritten, canonical_order, free_indices, substitute
from .reductions import Total


def _is_diagonal(body: sp.Expr, row: Index, column: Index) -> bool:
    if all(Delta(row, column) in sp.Mul.make_args(term) for term in sp.Add.make_args(body)):
        return True
    return body.is_Mul and any(f.is_Add and _is_diagonal(f, row, column) for f in body.args)


class LogDet(Binder):
    """log |M|, with args (M_ij, i, j)."""

    @classmethod
    def build(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...]) -> sp.Expr:
        if _is_diagonal(body, *bound):
            return Total(sp.log(substitute(body, {bound[1]: bound[0]})), bound[0])
        return min(cls.close(body, bound), cls.close(body, bound[::-1]), key=canonical_order)

    def write_out(self, entries: np.ndarray) -> sp.Expr:
        return sp.log(sp.Matrix(entries).det(method="domain-ge"))


class Inverse(Binder):
    """Entry (a, b) of M⁻¹, with args (M_ij, i, j, a, b)."""

    outer_count = 2

    @classmethod
    def build(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...]) -> sp.Expr:
        if _is_diagonal(body, *bound):
            return Delta(*outer) / substitute(body, dict.fromkeys(bound, outer[0]))
        factors = sp.Mul.make_args(body)
        scale = sp.Mul(*(f for f in factors if free_indices(f).isdisjoint(bound)))
        body = sp.Mul(*(f for f in factors if not free_indices(f).isdisjoint(bound)))
        if isinstance(body, Inverse) and set(body.outer) == set(bound):
            return body.at(*outer) / scale
        outer = tuple(sorted(outer, key=canonical_order))
        options = cls.close(body, bound, outer), cls.close(body, bound[::-1], outer)
        return min(options, key=canonical_order) / scale

    def write_out(self, entries: np.ndarray) -> sp.Expr | None:
        if not all(index.is_Integer for index in self.outer):
            return None
        return sp.Matrix(entries).inv()[self.outer]

    def contracted(self, others: list[sp.Expr], bound: tuple[Index, ...]) -> Rewritten:
        """Σ_b (M⁻¹)_ab M_bc = δ_ac."""
        if self.outer[0] == self.outer[1]:
            return None
        for kept, shared in (self.outer, self.outer[::-1]):
            users = [factor for factor in others if shared in free_indices(factor)]
            if shared not in bound or len(users) != 1 or shared in free_indices(self.body):
                continue
            for end in free_indices(users[0]) - {shared}:
                if end.size == shared.size and self.at(shared, end) == users[0]:
                    rest = [factor for factor in others if factor is not users[0]]
                    return sp.Mul(Delta(kept, end), *rest), tuple(i for i in bound if i != shared)
        return None
