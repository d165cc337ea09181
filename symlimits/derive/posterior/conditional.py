"""Recognising one node's q from its terms in the log joint, and integrating the node out."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Delta,
    Dim,
    Entry,
    Index,
    Inverse,
    RandomSlot,
    Tensor,
    Total,
    Variable,
    deltas,
    derivative,
    free_indices,
    fresh,
    fresh_indices,
    holds,
    opened,
    put_in,
    replace_parts,
    separate,
    split_logs,
    substitute,
    variables,
)
from ...expressions.special import loggamma
from ...families import Family
from ...families.half_line import HalfLineFamily
from ..expectations.products import Entries, Place
from ..expectations.rules import GaussianRule, NoClosedMean, covariance
from .exponential_form import (
    ExponentialForm,
    Statistic,
    StatisticCoefficient,
    X,
    as_statistic,
    coefficients,
    exponential_form,
)
from .monomials import by_monomial, tidy, with_named_coefficients

_MOST_RISING_FACTORS = 4

Namer = Callable[[sp.Expr, str], Variable]  # a slot for an array, in a domain


class Match(NamedTuple):
    """A family whose statistics cover a node's terms, for each draw along the indices `place`."""

    form: ExponentialForm
    place: tuple[Index, ...]
    coefficients: dict[Statistic, StatisticCoefficient]
    rest: sp.Expr

    def natural(self) -> dict[Variable, sp.Expr]:
        """The natural parameters as arrays. That of a statistic that does not occur is 0."""
        arrays = {}
        for statistic, (unit, parameter) in self.form.natural.items():
            absent = StatisticCoefficient(fresh_indices(parameter.axes), sp.S.Zero)
            at, value = self.coefficients.get(statistic, absent)
            arrays[parameter] = Tensor(value / unit, *at)
        return arrays


def recognise(
    log_density: sp.Expr, node: Variable, unit: Sequence[Index], families: Iterable[Family]
) -> Match | None:
    """The narrowest of the families: independent entries first, then the fewest statistics."""
    families = list(families)
    for rank in sorted({f.rank for f in families if f.rank <= len(node.axes) - len(unit)}):
        place = (*unit, *fresh_indices(node.axes[len(unit) : len(node.axes) - rank]))
        if (found := coefficients(log_density, node, rank, place)) is None:
            continue
        axes = node.axes[len(place) :]
        forms = (exponential_form(family, axes) for family in families if family.rank == rank)
        if covering := [form for form in forms if form and _covers(form, found[0])]:
            return Match(min(covering, key=lambda form: len(form.natural)), place, *found)
    return None


def _covers(form: ExponentialForm, found: dict[Statistic, StatisticCoefficient]) -> bool:
    others = {key: value for key, (_, value) in found.items() if key not in form.natural}
    return others == form.base_measure


@dataclass(frozen=True, eq=False)
class ConditionalQ:
    """q(variable | those that are integrated out later), one draw at the indices `place`.

    `natural` and `arguments` hold those indices. `entropy` is summed over all of them but the
    block's own. If `numeric`, a mean without a closed form is taken over quadrature nodes.
    """

    variable: Variable
    form: ExponentialForm
    place: tuple[Index, ...]
    natural: dict[Variable, sp.Expr]
    arguments: dict[str, sp.Expr]
    entropy: sp.Expr
    numeric: bool

    @property
    def quadrature(self) -> tuple[RandomSlot, RandomSlot]:
        """The slots of the nodes and of their weights, along one more axis than the variable's."""
        name, domain = self.variable.name, self.variable.domain
        axes = (*self.variable.axes, Dim(f"nodes of {name}"))
        weights = RandomSlot(f"weights of {name}", axes, "nonnegative")
        return RandomSlot(f"nodes of {name}", axes, domain), weights

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return Entries(frozenset([self.variable]), len(self.place)).mean(expr, self._mean_at)

    def _mean_at(self, expr: sp.Expr, place: Place) -> sp.Expr:
        try:
            return (self._by_stein if self.form.is_gaussian else self._by_normaliser)(expr, place)
        except NoClosedMean:
            if not self.numeric:
                raise
        nodes, weights = self.quadrature
        j = fresh(nodes.axes[-1])
        at_node = put_in(expr, {self.variable: lambda *at: Entry(nodes, *at, j)})
        return Total(Entry(weights, *place, j) * at_node, j)

    def _at(self, array: sp.Expr, place: Place) -> sp.Expr:
        moves = {old: new for old, new in zip(self.place, place, strict=True) if old != new}
        return substitute(array, moves)

    def _by_stein(self, expr: sp.Expr, place: Place) -> sp.Expr:
        draw = RandomSlot("draw", self.variable.axes[len(place) :])
        expr = put_in(expr, {self.variable: lambda *at: Entry(draw, *at[len(place) :])})
        mean, cov = (self._at(array, place) for array in self.arguments.values())
        in_slots = GaussianRule(frozenset([draw])).mean_of(expr)
        return put_in(in_slots, {draw: mean, covariance(draw, draw): cov})

    def _by_normaliser(self, expr: sp.Expr, place: Place) -> sp.Expr:
        natural = {parameter: self._at(array, place) for parameter, array in self.natural.items()}
        terms = []
        for indices, inner, outer in separate(split_logs(expr), holds(self.variable)):
            moment = put_in(self._moment(inner), natural) if inner != 1 else 1
            terms.append(Total(outer * moment, *indices))
        return sp.Add(*terms)

    def _moment(self, monomial: sp.Expr) -> sp.Expr:
        """A statistic differentiates exp A, and the exponential of a statistic shifts it."""
        form, moment = self.form, sp.S.One
        shifts: dict[Variable, sp.Expr] = {}
        if isinstance(form.family, HalfLineFamily):
            f = as_statistic(monomial, self.variable, 0)
            mean = f and form.family.mean_of(*f.statistic, X, *form.arguments.values())
            if mean is None:
                raise NoClosedMean("has no closed mean in its family")
            return mean

        def read(part: sp.Expr) -> tuple[sp.Expr, Variable, Place] | None:
            found = as_statistic(part, self.variable, form.rank)
            known = found and form.natural.get(found.statistic)
            return (*known, found.at) if found and known else None

        for factor in sp.Mul.make_args(monomial):
            base, power = factor.as_base_exp()
            repeated = power.is_Integer and power > 0 and read(base)
            if statistic := repeated or read(factor):
                unit, parameter, at = statistic
                slope = derivative(form.log_normaliser, parameter, at)
                for _ in range(power if repeated else 1):
                    moment = (derivative(moment, parameter, at) + moment * slope) / unit
            elif self.variable not in variables(power) and (statistic := read(sp.log(base))):
                unit, parameter, at = statistic
                own, value = opened(shifts.get(parameter, parameter))
                shifts[parameter] = Tensor(value + deltas(own, at) * power / unit, *own)
            else:
                raise NoClosedMean("is no product of the statistics of its family")
        if not shifts:
            return moment
        shifted = replace_parts(put_in(form.log_normaliser, shifts), Total, _apart_from_deltas)
        return put_in(moment, shifts) * _exp_of_log_gammas(shifted - form.log_normaliser)


def _apart_from_deltas(total: sp.Expr) -> sp.Expr:
    """Σᵢ f(δᵢⱼ) as Σᵢ f(0) + f(1) - f(0), which needs no array over both i and j."""
    (i, *others), body = total.open()
    delta = next((d for d in sp.ordered(body.atoms(Delta)) if i in d.args), None)
    if others or delta is None:
        return total
    (j,) = set(delta.args) - {i}
    off, on = (body.xreplace({delta: sp.S(value)}) for value in (0, 1))
    return replace_parts(Total(off, i), Total, _apart_from_deltas) + substitute(on - off, {i: j})


def _exp_of_log_gammas(expr: sp.Expr) -> sp.Expr:
    """exp(expr), with Γ(x + n) / Γ(x) written as x (x + 1) … (x + n - 1).

    Where a shift leaves the family, the moment diverges, as Γ does at 0.
    """
    signs = expr.as_coefficients_dict()
    above, below = (
        [term for term, own in signs.items() if isinstance(term, loggamma) and own == sign]
        for sign in (1, -1)
    )
    for top, bottom in itertools.product(above, below):
        n = top.args[0] - bottom.args[0]
        if n.is_Integer and abs(n) <= _MOST_RISING_FACTORS:
            least = bottom if n > 0 else top
            factors = [least.args[0] + k for k in range(abs(n))]
            if n < 0:
                factors = [sp.Max(factor, 0, evaluate=False) for factor in factors]
            return sp.Mul(*factors) ** sp.sign(n) * _exp_of_log_gammas(expr - top + bottom)
    return sp.exp(expr.replace(loggamma, lambda x: loggamma(sp.Max(x, 0, evaluate=False))))


def _is_matrix(monomial: sp.Expr, at: tuple[Index, ...]) -> bool:
    """Whether it is the entry `at` of a positive definite matrix."""
    if isinstance(monomial, Inverse):
        return set(monomial.outer) == set(at)
    whole = isinstance(monomial, Entry) and set(monomial.indices[-2:]) == set(at)
    return whole and monomial.base.domain == "spd"


def eliminate(
    match: Match, variable: Variable, later: Collection[Variable], unit: int, name: Namer
) -> tuple[ConditionalQ, sp.Expr]:
    """The conditional, and the log density that is left for the variables in `later`.

    Whatever does not hold those is computed once, under a name. The first `unit` indices of the
    place are the block's own, and are not summed.
    """
    form, place = match.form, match.place

    def named(array: sp.Expr, domain: str) -> sp.Expr:
        at, value = opened(array)
        monomials = by_monomial(value, later)
        own = "real"
        if len(monomials) == 1:  # a coefficient that stands alone is as positive as the whole
            ((_, monomial, _),) = monomials.values()
            if monomial.is_positive and free_indices(monomial) <= set(place):
                own = domain
            elif domain == "spd" and _is_matrix(monomial, at):
                own = "positive"
        kept = place if own != "spd" else (*place, *at)
        return Tensor(with_named_coefficients(value, later, kept, lambda a: name(a, own)), *at)

    natural = {p: named(array, p.domain) for p, array in match.natural().items()}
    arguments = {key: put_in(array, natural) for key, array in form.arguments.items()}
    if form.is_gaussian:
        domains = form.family.domains
        arguments = {key: named(array, domains[key]) for key, array in arguments.items()}
    entropy = tidy(sp.S(form.family.entropy(*arguments.values())))
    alone = all(variables(array).isdisjoint(later) for array in arguments.values())
    entropy, summed = Total(entropy, *place[unit:]), tidy(put_in(form.log_normaliser, natural))
    numeric = alone and not form.rank
    conditional = ConditionalQ(variable, form, place, natural, arguments, entropy, numeric)
    return conditional, match.rest + Total(summed, *place[unit:])
