"""The proof that a gap is zero: it is a combination of equations that hold at stationary points.

Gaps and equations are all linear in the scores ∂log p/∂argument of the factors. With the scores as
unknowns, finding the combination is linear algebra, and its solution is the proof.
"""

import copy
import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import sympy as sp

from ..expressions import (
    Delta,
    Entry,
    NotDifferentiable,
    Param,
    RandomSlot,
    Tensor,
    Total,
    Variable,
    Winner,
    algebra,
    derivative,
    differential,
    entry_at,
    free_indices,
    fresh_indices,
    is_random,
    multiply_out,
    open_array,
    replace_parts,
    shape_of,
    substitute,
    variables,
)
from ..expressions.budget import Allowance, spend, tree_size, within_steps
from ..expressions.powers import merge_exponentials
from ..families.templates import SWITCHES
from ..graph import Case, Factor, Graph, Node
from .approximation import Approximation
from .energy import inner_energy
from .identities import in_scores

Form = dict[sp.Expr, sp.Expr]  # a linear form: the coefficient of each term that holds a score

_STEPS, _STEPS_FOR_EACH = 60_000, 2_000  # for a proof or a stage, and for each factor in it
_LARGEST_FACTORED = 100
# Integration by parts leaves no boundary term only if the motion maps the support onto itself.
_KEEPING_THE_SUPPORT = {
    "real": ("scale", "shift"),
    "positive": ("scale",),
    "nonnegative": ("scale",),
}


@dataclass(frozen=True)
class Condition:
    """Σ multiplier · ∂Q/∂parameter = 0; or a node's borrowed "scale" or "shift" equation.

    With `has_prior`, it is the gradient of F that vanishes: that of Q plus the log prior over N.
    """

    variable: Variable
    multiplier: sp.Expr | None = None
    motion: str | None = None
    has_prior: bool = False


Proof = dict[Condition, sp.Expr]


class Share(NamedTuple):
    """⟨Σ coefficient · score⟩, in one case of a factor."""

    factor: Factor
    case: Case
    combination: Mapping[str, sp.Expr]


def shares_of(factors: Iterable[Factor], what: str) -> list[Share] | None:
    """The "gap", "scale" or "shift" of these factors, if it is a combination of their scores."""
    shares = []
    for factor in factors:
        for case in factor.cases:
            if (combination := in_scores(factor.family, what, case.arguments)) is None:
                return None
            shares.append(Share(factor, case, combination))
    return shares


class Prover:
    """Holds the equations of one network in echelon form.

    They come in stages, each only once a proof has failed without it. So a proof costs and borrows
    nothing that it can spare. An equation that takes too long to write is left out.

    A prior keeps the gradient of Q from vanishing. Such a condition serves only `with_priors`, and
    then `left_by_priors` has the value of what was proved.
    """

    def __init__(
        self,
        graph: Graph,
        learned: Collection[Param],
        approximation: Approximation,
        with_priors: bool = False,
    ) -> None:
        self.graph, self._with_priors = graph, with_priors
        self._numbers = {factor: number for number, factor in enumerate(graph.factors)}
        self._rows: dict[sp.Expr, tuple[int, Form, Proof]] = {}
        # No equation holds for what moves an edge or a jump, or enters a bound.
        self._blocked = frozenset().union(
            *(factor.bounding | _under_jumps(factor) for factor in graph.factors + graph.priors),
            *(factor.variables | {factor.node} for factor in approximation.bounded),
        )
        self._learned = {p: n for n, p in enumerate(learned) if p not in self._blocked}
        self._known: set[Condition] = set()
        self._steps = _STEPS + _STEPS_FOR_EACH * len(graph.factors)
        self._stages = [
            self._wanted(s for f in graph.factors for s in shares_of([f], "gap") or ()),
            self._scales_and_offsets(),
            self._borrowed(approximation),
        ]

    def prove(self, factors: Iterable[Factor]) -> Proof | None:
        """The combination of conditions that equals the gap of these factors."""
        shares = shares_of(factors, "gap")
        return None if shares is None else self._prove(shares, self._stages)

    def prove_zero(self, shares: Sequence[Share], widely: bool = True) -> Proof | None:
        """Likewise for any shares. Unless `widely`, only the moves that they ask for are used."""
        wanted = list(self._wanted(shares))
        # Alone first: another proof's row for the same move may carry a factor that can vanish.
        alone = copy.copy(self)
        alone._rows, alone._known = {}, set()
        alone._add_all(wanted)
        if (proof := alone._prove(shares, [])) is not None or not widely:
            return proof
        self._add_all(wanted)
        return self._prove(shares, self._stages)

    def _prove(self, shares: Sequence[Share], stages: list[Iterator[Condition]]) -> Proof | None:
        found = within_steps(lambda: self._reduce(self._sum(shares), {}), self._steps)
        while found is not None and found[0] and stages:
            self._add_all(stages.pop(0))
            found = within_steps(partial(self._reduce, *found), self._steps)
        if found is None or found[0] or not all(map(_is_finite, found[1].values())):
            return None
        return {condition: -coefficient for condition, coefficient in found[1].items()}

    def left_by_priors(self, proof: Proof) -> sp.Expr:
        """The value of a proof's combination where the gradient of Q cancels that of the priors."""
        terms = (-c * self._change_of_priors(condition) for condition, c in proof.items())
        return multiply_out(sp.Add(*terms))

    # The conditions

    def _wanted(self, shares: Iterable[Share]) -> Iterator[Condition]:
        """The moves of parameters that move an argument as these shares do."""
        for factor, case, combination in shares:
            arguments = dict(zip(factor.arguments, case.arguments, strict=True))
            for name, coefficient in combination.items():
                present = variables(arguments[name]) & self._learned.keys()
                for parameter in sorted(present, key=self._learned.__getitem__):
                    search = partial(_direction, parameter, arguments[name], coefficient)
                    if (direction := within_steps(search, _STEPS_FOR_EACH)) is not None:
                        yield Condition(parameter, direction)

    def _scales_and_offsets(self) -> Iterator[Condition]:
        for parameter in self._learned:
            if parameter.domain != "simplex":
                yield Condition(parameter, parameter)
            if parameter.domain not in ("simplex", "spd"):
                yield Condition(parameter, sp.S.One)

    def _borrowed(self, approximation: Approximation) -> Iterator[Condition]:
        for node in self.graph.latents:
            if self._blocked.isdisjoint([node, node.previous]):
                for motion in _KEEPING_THE_SUPPORT.get(node.domain, ()):
                    if (node.name, motion) in approximation.motions:
                        yield Condition(node, motion=motion)

    # The linear forms

    def _form(self, factor: Factor, case: Case, by_argument: Mapping[str, sp.Expr]) -> Form:
        """Σ coefficient · score, over the entries of the factor's arguments."""
        form: Form = {}
        for name, coefficient in by_argument.items():
            own, entry = open_array(coefficient) if factor.family.ranks else ((), coefficient)
            at = case.indices[: len(factor.whole.indices)] + own  # each copy has its own score
            summed, domain = case.indices + own, factor.family.domains[name]
            shape = tuple(index.size for index in at)
            label = f"score {self._numbers[factor]} {name}"
            score = Entry(RandomSlot(label, shape, "spd" if domain == "spd" else "real"), *at)
            terms = multiply_out(Total(multiply_out(case.weight * entry * score), *summed))
            for term in sp.Add.make_args(terms):
                parts = sp.Mul.make_args(term)
                key = sp.Mul(*filter(is_random, parts))
                accumulate(form, {key: sp.Mul(*(p for p in parts if not is_random(p)))}, sp.S.One)
        return form

    def _sum(self, shares: Iterable[Share]) -> Form:
        total: Form = {}
        for share in shares:
            accumulate(total, self._form(*share), sp.S.One)
        return total

    def _change_of_priors(self, condition: Condition) -> sp.Expr:
        """It is not finite if it has no value at a kink, where a lasso's maximum may well lie."""
        variable, priors = condition.variable, self.graph.priors_on(condition.variable)
        if not priors:
            return sp.S.Zero
        change = differential(inner_energy(priors), variable, _entries(condition.multiplier))
        return multiply_out(replace_parts(change, sp.sign, lambda s: abs(s.args[0]) / s.args[0]))

    def _induced(self, variable: Variable, change: sp.Expr) -> Form:
        """The change of Q through the arguments, when `variable` moves by the array `change`."""
        moved = _entries(change)
        total: Form = {}
        for factor in self.graph.using(variable):
            for case in factor.cases:
                changes = {}
                for name, argument in zip(factor.arguments, case.arguments, strict=True):
                    at, body = open_array(argument)
                    changes[name] = Tensor(
                        differential(body, variable, moved, through_calls=True), *at
                    )
                accumulate(total, self._form(factor, case, changes), sp.S.One)
        return total

    def _equation(self, condition: Condition) -> Form | None:
        if condition.multiplier is not None:
            return self._induced(condition.variable, condition.multiplier)
        node = condition.variable
        assert isinstance(node, Node) and condition.motion is not None
        if (shares := shares_of(self.graph.factors_of(node), condition.motion)) is None:
            return None
        total = self._sum(shares)
        for variable in (node, node.previous):
            if variable is not None:
                change = variable if condition.motion == "scale" else sp.S.One
                accumulate(total, self._induced(variable, change), sp.S.One)
        return total

    # Gaussian elimination on sparse rows

    def _add_all(self, conditions: Iterable[Condition]) -> None:
        allowance = Allowance(_STEPS)
        for condition in conditions:
            if condition not in self._known:
                self._known.add(condition)
                allowance.left += _STEPS_FOR_EACH * len(self.graph.using(condition.variable))
                steps = max(allowance.left / 2, _STEPS_FOR_EACH)
                allowance.run(partial(self._add, condition), steps)

    def _add(self, condition: Condition) -> None:
        try:
            prior = self._change_of_priors(condition)
            usable = prior == 0 or (self._with_priors and _is_finite(prior))
            form = self._equation(condition) if usable else None
        except NotDifferentiable:
            return
        left, proof = self._reduce(form or {}, {replace(condition, has_prior=prior != 0): sp.S.One})
        if left:
            pivot = min(left, key=lambda key: (not left[key].is_Number, sp.default_sort_key(key)))
            self._rows[pivot] = len(self._rows), left, proof

    def _reduce(self, form: Form, proof: Proof) -> tuple[Form, Proof]:
        form, proof = dict(form), dict(proof)
        # A row holds pivots of later rows only. A heap spares a large form a scan for each step.
        waiting = sorted(self._pivots_in(form))
        while waiting:
            _, pivot = heapq.heappop(waiting)
            if pivot not in form:
                continue
            _, row, row_proof = self._rows[pivot]
            for later in self._pivots_in(row):
                heapq.heappush(waiting, later)
            scale = -form.pop(pivot) / row[pivot]
            accumulate(form, {key: c for key, c in row.items() if key != pivot}, scale)
            accumulate(proof, row_proof, scale)
        return form, proof

    def _pivots_in(self, form: Form) -> list[tuple[int, sp.Expr]]:
        return [(self._rows[key][0], key) for key in form if key in self._rows]


def _entries(array: sp.Expr) -> Callable[[sp.Expr], sp.Expr]:
    """From an entry of a variable to the same entry of this array."""
    own, entry = open_array(array)
    return lambda use: substitute(entry, dict(zip(own, use.args[1:], strict=False)))


def _under_jumps(factor: Factor) -> frozenset[Variable]:
    """The variables in which an argument jumps. Its derivative leaves the jump out."""
    jumps = (part for array in factor.arguments.values() for part in array.atoms(*SWITCHES, Winner))
    return frozenset().union(*(variables(jump.args[0]) for jump in jumps))


def accumulate(total: dict, terms: Mapping, scale: sp.Expr) -> None:
    for key, coefficient in terms.items():
        value = total.pop(key, 0) + scale * coefficient
        spend(tree_size(value))
        if value.has(sp.Add):
            value = multiply_out(value)
            if any(power.exp.is_negative and power.base.is_Add for power in value.atoms(sp.Pow)):
                value = algebra.cancel(value)
        if value != 0:
            total[key] = value


def _direction(parameter: Param, argument: sp.Expr, wanted: sp.Expr) -> sp.Expr | None:
    """The move of the parameter that moves an argument as wanted, if one entry drives each."""
    if parameter not in variables(argument):
        return None
    own, entry = open_array(argument)
    target = entry_at(wanted, own)
    at = fresh_indices(parameter.axes)
    try:
        factors = sp.Mul.make_args(derivative(entry, parameter, at))
    except NotDifferentiable:
        return None
    links = [
        part
        for part in factors
        if isinstance(part, Delta) and not free_indices(part).isdisjoint(at)
    ]
    rest = sp.Mul(*(part for part in factors if part not in links))
    if len(links) != len(at) or rest == 0:
        return None
    linked = set().union(*map(free_indices, links)) - set(at)
    direction = Total(merge_exponentials(sp.Mul(*links) * target / rest), *linked)
    if is_random(direction) or not free_indices(direction) <= set(at) or not _is_finite(direction):
        return None
    if parameter.domain == "simplex" and multiply_out(Total(multiply_out(direction), at[-1])) != 0:
        return None
    return Tensor(direction, *at)


def _is_finite(expr: sp.Expr) -> bool:
    """Whether no denominator can vanish. Var = 1 + s² is stationary at s = 0, with any gap."""
    for power in expr.atoms(sp.Pow):
        if not power.exp.is_nonnegative:
            base = power.base
            units = [
                e for e in base.atoms(Entry, Variable) if not shape_of(e) and _domain(e) == "unit"
            ]
            odds = {entry: 1 / (1 + algebra.Unknown(positive=True)) for entry in units}
            if odds and tree_size(base) <= _LARGEST_FACTORED:
                base = algebra.factor(base.xreplace(odds))
            if not (base.is_positive or base.is_negative):
                return False
    return not expr.has(sp.nan, sp.zoo)


def _domain(entry: sp.Expr) -> str:
    return (entry.base if isinstance(entry, Entry) else entry).domain
