"""Expectations under a Gaussian q, for functions that see the latents through one affine form."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress

import sympy as sp

from ...expressions import (
    Binder,
    Call,
    Entry,
    Variable,
    canonical_order,
    multiply_out,
    put_in,
    split_logs,
    variables,
)
from ...expressions.special import sigmoid, softplus
from ...families.templates import Template
from .breaks import breaks_in
from .gaussian_integrals import GaussianIntegral, U
from .rules import (
    GaussianRule,
    MayBeUndefined,
    NoClosedMean,
    covariance,
    in_canonical_order,
    mean_slot,
)

_MOST_BRACKETS = 3


class GaussianIntegralRule(GaussianRule):
    """q is Gaussian in the `uncertain` nodes, and their arrays are its means."""

    def _mean_of_product(self, factors: list[sp.Expr]) -> sp.Expr:
        """Many brackets in one affine form stay whole: multiplied out, their terms would cancel."""
        if sum(map(self._brackets, factors)) <= _MOST_BRACKETS:
            return super()._mean_of_product(factors)
        with suppress(NoClosedMean):
            if all(map(self._has_one_form, factors)):
                return self.mean_of_nonlinear(sp.Mul(*factors))
        return super()._mean_of_product(sorted(factors, key=self._has_one_form))

    def _brackets(self, expr: sp.Expr) -> int:
        """The most sums, affine ones apart, that meet in a term as `expr` is multiplied out."""
        if self.is_affine(expr):
            return 0
        if expr.is_Add:
            return max(1, *map(self._brackets, expr.args))
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return int(expr.exp) * self._brackets(expr.base)
        return sum(map(self._brackets, expr.args)) if expr.is_Mul else 0

    def _has_one_form(self, expr: sp.Expr) -> bool:
        try:
            first, *others = dict.fromkeys(self._affine_parts(expr))
            for part in others:
                self._line(part, first)
        except NoClosedMean:
            return False
        return True

    def mean_of_nonlinear(self, expr: sp.Expr) -> sp.Expr:
        if (plain := _plain_logs(expr)) != expr:
            return self.mean_of(plain)
        factors = sp.Mul.make_args(expr)
        for factor in factors:
            base, power = factor.as_base_exp()
            if power.is_Integer and power > 0 and self.is_affine(base):
                return base * self.mean_of(expr / base) + self.covariance_of(base, expr / base)
        if all(isinstance(f, sp.exp) and self.is_affine(f.args[0]) for f in factors):
            u = sp.Add(*(factor.args[0] for factor in factors))
            return sp.exp(u + self.covariance_of(u, u) / 2)
        if isinstance(expr, sp.sin | sp.cos) and self.is_affine(u := expr.args[0]):
            return expr * sp.exp(-self.covariance_of(u, u) / 2)
        if isinstance(expr, sp.log) and (u := self._root_of_excess(expr.args[0] - 1)) is not None:
            return self._integral(Template(sp.log(1 + U**2), [U]), u)
        return self._by_profile(expr)

    def _integral(self, profile: Template, u: sp.Expr, *extras: sp.Expr) -> sp.Expr:
        return GaussianIntegral(profile, sp.S.Zero, u, self.covariance_of(u, u), *extras)

    def _root_of_excess(self, excess: sp.Expr) -> sp.Expr | None:
        """The affine u of which this is the square."""
        scale = sp.Mul(*filter(self._is_certain, sp.Mul.make_args(excess)))
        base, power = (excess / scale).as_base_exp()
        squared = power == 2 and self.is_affine(base) and scale.is_positive
        return sp.sqrt(scale) * base if squared else None

    def _by_profile(self, expr: sp.Expr) -> sp.Expr:
        """Write `expr` as g(u, extras), with any kink of g at u = 0."""
        breaks = set(breaks_in(expr, *self.uncertain))
        forms = list(self._affine_parts(expr))
        u = min(breaks or forms, key=canonical_order)
        if not self.is_affine(u) or not all(self._line(b, u)[1] == 0 for b in breaks):
            raise NoClosedMean("has a function with kinks at more than one known place")

        def in_u(part: sp.Expr) -> sp.Expr:
            if not isinstance(part, sp.Expr) or self._is_certain(part):
                return part
            if self.is_affine(part):
                slope, offset = self._line(part, u)
                return slope * U + offset
            return part.func(*map(in_u, part.args))

        profile, extras = Template.of(in_u(expr), U)
        for part in profile.expr.atoms(sp.Pow, sp.log):
            base = part.args[0]
            if U in variables(base) and not base.is_positive:
                pole = part.is_Pow and part.exp.is_negative
                if pole or (base.is_polynomial(U) and not (part.is_Pow and part.exp.is_integer)):
                    raise MayBeUndefined("has a function that may be undefined for some latents")
        return self._integral(profile, u, *extras)

    def _affine_parts(self, expr: sp.Expr) -> Iterator[sp.Expr]:
        if self._is_certain(expr):
            return
        if self.is_affine(expr):
            yield expr
        elif isinstance(expr, Binder | Entry | Call):
            raise NoClosedMean(_SEVERAL)
        else:
            for arg in expr.args:
                yield from self._affine_parts(arg)

    def _line(self, part: sp.Expr, u: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """The slope and offset, free of latents, with which `part` follows u."""
        if part == u:
            return sp.S.One, sp.S.Zero
        own, others = (sp.Add.make_args(multiply_out(e)) for e in (part, u))
        first = next(term for term in others if not self._is_certain(term))
        for slope in filter(self._is_certain, (term / first for term in own)):
            if self._is_certain(offset := multiply_out(part - slope * u)):
                return slope, offset
        raise NoClosedMean(_SEVERAL)


def over_gaussians(expr: sp.Expr, groups: Iterable[Iterable[Variable]]) -> sp.Expr:
    """The mean of `expr`, where each group of nodes is one Gaussian, independent of the others.

    It is written in `mean_slot(u)` and `covariance(mean_slot(u), mean_slot(v))`. Up to degree 2 it
    holds for any q with those moments. Raises `NoClosedMean`.
    """
    used = [variables(expr).intersection(group) for group in groups]
    expr = put_in(expr, {node: mean_slot(node) for node in itertools.chain(*used)})
    means = [list(map(mean_slot, group)) for group in used]
    expr = GaussianIntegralRule(frozenset(itertools.chain(*means))).mean_of(expr)
    apart = (pair for two in itertools.combinations(means, 2) for pair in itertools.product(*two))
    return put_in(expr, {covariance(*in_canonical_order(*pair)): sp.S.Zero for pair in apart})


_SEVERAL = "has a nonlinear function of more than one affine form of the latents"


def _plain_logs(expr: sp.Expr) -> sp.Expr:
    """Logarithms in the forms that stay finite far out in q's tails."""

    def rule(inside: sp.Expr) -> sp.Expr:
        if isinstance(inside, sigmoid):
            return -softplus(-inside.args[0])
        if isinstance(1 - inside, sigmoid):
            return -softplus((1 - inside).args[0])
        return sp.log(inside)

    expr = split_logs(expr)
    return expr.replace(sp.log, rule) if expr.has(sigmoid) else expr
