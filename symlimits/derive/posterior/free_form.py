"""A block of unknowns with a q of free form: enumerated, by quadrature, or in closed form."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import sympy as sp

from ...expressions import (
    Dim,
    Entry,
    Index,
    RandomSlot,
    Scope,
    Tensor,
    Total,
    Variable,
    deltas,
    fresh,
    fresh_indices,
    holds,
    multiply_out,
    put_in,
    separate,
    shape_of,
    variables,
)
from ...families import BUILT_IN, Family
from ...families.domains import natural_ends
from ...families.half_line import GENERALIZED_INVERSE_GAUSSIAN, TRUNCATED_NORMAL
from ...graph import Node
from ...lowering.statistics import is_random_matrix
from ..expectations.products import Entries, by_linearity
from ..expectations.rules import ExpectationRule, NoClosedMean, stand_in
from .blocks import LatentBlock, TermSource
from .conditional import ConditionalQ, Match, eliminate, recognise
from .exponential_form import X
from .monomials import apart_from_constant, by_monomial, tidy, with_named_coefficients
from .unknowns import Unknowns, with_previous

DRAWS = Dim("number of draws")
own = partial(stand_in, "own")  # the value of a node whose q is being updated


def over_draws(expr: sp.Expr, nodes: frozenset[Variable]) -> sp.Expr:
    """The mean over draws of the nodes."""
    r = fresh(DRAWS)
    drawn = {node: partial(Entry, draws_of(node), r) for node in nodes & variables(expr)}
    return Total(put_in(expr, drawn), r) / DRAWS


@lru_cache(maxsize=4096)
def draws_of(node: Variable) -> RandomSlot:
    return RandomSlot(f"draws {node.key}", (DRAWS, *node.axes), node.domain)


# Averages an expression in one unit's arrays over the states, for the unit at the given indices.
OverStates = Callable[[sp.Expr, Sequence[sp.Expr]], sp.Expr]


@dataclass(frozen=True, eq=False)
class FreeFormBlock(LatentBlock, ExpectationRule):
    """The q of some nodes, given the means under the other blocks. It is its own rule for means.

    With indices in `unit`, q is a product over those leading axes of the nodes. The `finite` and
    `numeric` nodes have weighted values, called states, and the others `conditionals`, in the order
    in which they are integrated out. For each state:
    1. each slot in `terms` gets the sum of the means of its arrays, over their scopes;
    2. each of the `definitions` is evaluated in turn;
    3. `log_weight` gives the state's probability, up to a factor.
    """

    unit: tuple[Index, ...]
    finite: tuple[Node, ...]
    numeric: tuple[Node, ...]
    padded: tuple[Node, ...]  # Gaussian nodes whose seen entries stay as they are
    log_densities: dict[TermSource, sp.Expr]  # of one unit, in `own` values
    terms: dict[TermSource, dict[Variable, sp.Expr]]
    constant: Variable  # the slot in `terms` for what holds no node of a conditional
    definitions: dict[Variable, sp.Expr]
    conditionals: tuple[ConditionalQ, ...]
    log_weight: sp.Expr

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def closed(self) -> list[Node]:
        """The node of each conditional."""
        by_variable = {own(node): node for node in self.nodes}
        return [by_variable[conditional.variable] for conditional in self.conditionals]

    @cached_property
    def given(self) -> frozenset[Variable]:
        """All that its log density holds. Its own nodes are among them if its units interact."""
        return frozenset().union(*map(variables, self.log_densities.values()))

    @property
    def is_coupled(self) -> bool:
        return not self.variables.isdisjoint(self.given)

    @property
    def is_optimal(self) -> bool:
        return not self.is_coupled

    @cached_property
    def states(self) -> Dim | None:
        return Dim(f"states of {self.nodes[0].name}") if self.finite or self.numeric else None

    @cached_property
    def weights(self) -> RandomSlot:
        axes = tuple(index.size for index in self.unit)
        return RandomSlot(f"weights of {self.nodes[0].name}", axes, "nonnegative")

    @cached_property
    def slots(self) -> dict[Variable, Variable]:
        """The arrays that hold q, each with the slot that has it for all states on a first axis."""
        held: list[Variable] = [self.weights, *self.definitions]
        held += [slot for arrays in self.terms.values() for slot in arrays if slot != self.constant]
        held += map(own, with_previous((*self.finite, *self.numeric)))
        held += [stand_in(role, node) for node in self.padded for role in ("seen", "known")]
        held += [slot for c in self.conditionals if c.numeric for slot in c.quadrature]
        if self.states is None:
            return {slot: slot for slot in held}
        return {
            slot: RandomSlot(f"each {slot.name}", (self.states, *slot.axes), slot.domain)
            for slot in held
        }

    def mean_of(self, expr: sp.Expr, over_states: OverStates | None = None) -> sp.Expr:
        """The mean over the block's nodes. The states are read from `slots`, unless a reader that
        holds them in other arrays gives its own `over_states`.
        """
        entries = Entries(self.variables, len(self.unit))

        def at_one_place(part: sp.Expr, place: Sequence[sp.Expr]) -> sp.Expr:
            part = in_own_values(part, self.variables, self.padded)
            return self.mean_of_own(part, place, over_states)

        def of_product(product: sp.Expr) -> sp.Expr:
            try:
                return entries.mean(product, at_one_place)
            except NoClosedMean:  # no term of F comes here, but one of Q or Q̄ may
                return over_draws(product, self.variables)

        def of_term(term: sp.Expr) -> sp.Expr:
            if not self.unit and any(map(is_random_matrix, self.variables & variables(term))):
                with suppress(NoClosedMean):  # whole, so that a matrix meets its inverse
                    return at_one_place(term, ())
            return by_linearity(term, self.variables, of_product)

        return sp.Add(*map(of_term, sp.Add.make_args(expr)))

    def mean_of_own(
        self, expr: sp.Expr, place: Sequence[sp.Expr], over_states: OverStates | None = None
    ) -> sp.Expr:
        """The mean of an expression in the `own` values and the slots of one unit."""
        for conditional in self.conditionals:  # the innermost first
            traces = is_random_matrix(conditional.variable)
            expr = conditional.mean_of(multiply_out(tidy(expr)) if traces else expr)
        return (over_states or self._over_states)(expr, place)

    def _over_states(self, expr: sp.Expr, place: Sequence[sp.Expr]) -> sp.Expr:
        def of_product(part: sp.Expr) -> sp.Expr:
            s = fresh(self.states)
            held = self.slots.keys() & variables(part)
            part = put_in(part, {slot: partial(Entry, self.slots[slot], s) for slot in held})
            return Total(Entry(self.slots[self.weights], s, *place) * part, s)

        if self.states is None:
            return expr
        return by_linearity(expr, frozenset(self.slots), of_product)


def in_own_values(expr: sp.Expr, nodes: frozenset[Variable], padded: Sequence[Variable]) -> sp.Expr:
    expr = put_in(expr, {node: own(node) for node in nodes & variables(expr)})
    return _with_seen_entries(expr, padded)


def _with_seen_entries(expr: sp.Expr, padded: Sequence[Variable]) -> sp.Expr:
    def entry(node: Variable, *at: sp.Expr) -> sp.Expr:
        seen, known, free = (Entry(stand_in(role, node), *at) for role in ("seen", "known", "own"))
        return known + (1 - seen) * free

    return put_in(expr, {own(node): partial(entry, node) for node in padded})


@lru_cache(maxsize=4096)
def derive_block(
    unknowns: Unknowns, nodes: tuple[Node, ...], rank: int = 0, numeric: tuple[Node, ...] = ()
) -> FreeFormBlock | None:
    """The block with a product over `rank` axes. None unless all other nodes have closed forms."""
    unit = fresh_indices(nodes[0].axes[:rank])
    finite = tuple(node for node in nodes if unknowns.levels(node) is not None)
    closed = [node for node in nodes if node not in finite and node not in numeric]
    if any(node.previous is not None for node in nodes if node not in finite):
        return None
    try:
        log_densities = log_densities_of(unknowns, nodes, unit)
    except NoClosedMean:
        return None
    if any(node.previous is not None for node in nodes):
        moves = (e for source, e in log_densities.items() if source.scope is Scope.NEXT)
        if any(map(holds(*map(own, (*closed, *numeric))), moves)):
            return None
    padded = tuple(node for node in closed if unknowns.is_partly_seen(node))
    log_densities = {key: _with_seen_entries(e, padded) for key, e in log_densities.items()}
    work = _Elimination(unknowns, nodes[0].name, unit)
    log_density = work.collect(log_densities, closed)
    # Missing entries first, then the Gaussians, whose normalisers are the simplest.
    closed.sort(key=lambda node: (node not in padded, node.domain != "real", -nodes.index(node)))
    if log_density is None or (log_weight := work.eliminate(log_density, closed)) is None:
        return None
    return FreeFormBlock(
        nodes,
        unit,
        finite,
        numeric,
        padded,
        log_densities,
        work.terms,
        work.constant,
        work.definitions,
        tuple(work.conditionals),
        log_weight,
    )


def outer_block(unknowns: Unknowns, nodes: tuple[Node, ...]) -> FreeFormBlock:
    """The states of a point's latents, given which the other blocks are exact.

    It has no terms: the F of those blocks in a state is that state's log weight.
    """
    finite = tuple(node for node in nodes if unknowns.levels(node) is not None)
    numeric = tuple(node for node in nodes if node not in finite)
    log_densities, constant = log_densities_of(unknowns, nodes, ()), RandomSlot("log weight")
    return FreeFormBlock(
        nodes, (), finite, numeric, (), log_densities, {}, constant, {}, (), constant
    )


def log_densities_of(
    unknowns: Unknowns, nodes: tuple[Node, ...], unit: tuple[Index, ...]
) -> dict[TermSource, sp.Expr]:
    """The terms that hold the unit. Entries at other units stay nodes, whose means are taken."""
    entries = Entries(frozenset(with_previous(nodes)), len(unit))
    found: dict[TermSource, list[sp.Expr]] = {}
    for factor in unknowns.factors_holding(nodes):
        terms = sp.Add.make_args(unknowns.log_density(factor).tangent)
        for term in filter(holds(*entries.nodes), terms):
            parts = _at_unit(term, entries, unit) if unit else [entries.moved(term, (), own)]
            found.setdefault(TermSource(factor.scope, factor.node in nodes), []).extend(parts)
    return {source: sp.Add(*parts) for source, parts in found.items()}


def _at_unit(term: sp.Expr, entries: Entries, unit: tuple[Index, ...]) -> Iterator[sp.Expr]:
    """Each factor of a product is either at the unit or elsewhere, and some must be at it."""
    for indices, inner, outer in separate(term, holds(*entries.nodes)):
        groups = entries.by_place(inner) if inner != 1 else {}
        choices = [
            (deltas(place, unit) * entries.moved(part, unit, own), (1 - deltas(place, unit)) * part)
            for place, part in groups.items()
        ]
        *some_here, _ = itertools.product(*choices)
        yield from (Total(sp.Mul(outer, *chosen), *indices) for chosen in some_here)


@dataclass
class _Elimination:
    """The search for an order in which nodes integrate out, and the slots that it names."""

    unknowns: Unknowns
    label: str
    unit: tuple[Index, ...]
    terms: dict[TermSource, dict[Variable, sp.Expr]] = field(default_factory=dict)
    definitions: dict[Variable, sp.Expr] = field(default_factory=dict)
    conditionals: list[ConditionalQ] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @cached_property
    def constant(self) -> Variable:
        return self._slot(Tensor(sp.S.Zero, *self.unit), "real")

    def _slot(self, array: sp.Expr, domain: str) -> Variable:
        return RandomSlot(f"{self.label} {next(self._numbers)}", shape_of(array), domain)

    def collect(
        self, log_densities: dict[TermSource, sp.Expr], closed: list[Node]
    ) -> sp.Expr | None:
        """The log density, with a slot for each coefficient that the data or another block sets."""
        later, total = [own(node) for node in closed], [Entry(self.constant, *self.unit)]
        for source, expr in log_densities.items():
            arrays = self.terms[source] = {}
            rest, monomials = apart_from_constant(expr, later)
            others = (v for monomial in monomials for v in variables(monomial.inner) - {*later})
            if not all(isinstance(variable, Dim) for variable in others):
                return None
            arrays[self.constant] = Tensor(rest, *self.unit)
            for indices, value, coefficient in monomials:
                at = [*self.unit, *(i for i in indices if coefficient.has(i))]
                array = Tensor(coefficient, *at)
                arrays[slot := self._slot(array, "real")] = array
                total.append(Total(Entry(slot, *at) * value, *indices))
        return sp.Add(*total)

    def _define(self, array: sp.Expr, domain: str) -> Variable:
        self.definitions[slot := self._slot(array, domain)] = array
        return slot

    def eliminate(self, log_density: sp.Expr, nodes: list[Node]) -> sp.Expr | None:
        if not nodes:
            return log_density
        for node in nodes:
            later = [other for other in nodes if other is not node]
            before = dict(self.definitions), list(self.conditionals)
            left = self._without(log_density, node, [own(other) for other in later])
            if left is not None and (log_weight := self.eliminate(left, later)) is not None:
                return log_weight
            self.definitions, self.conditionals = before
        return None

    def _without(self, log_density: sp.Expr, node: Node, later: list[Variable]) -> sp.Expr | None:
        families, padding = candidates(self.unknowns, node), sp.S.Zero
        match = recognise(log_density, own(node), self.unit, families)
        if match is not None and self.unknowns.is_partly_seen(node):
            if not match.form.is_gaussian:
                return None
            padding = self._padding(match, node, later)
            match = recognise(log_density + padding, own(node), self.unit, families)
        if match is None:
            return None
        conditional, left = eliminate(match, own(node), later, len(self.unit), self._define)
        self.conditionals.append(replace(conditional, entropy=conditional.entropy + padding))
        name = partial(self._define, domain="real")
        return with_named_coefficients(left, later, self.unit, name) if later else left

    def _padding(self, match: Match, node: Node, later: list[Variable]) -> sp.Expr:
        """A normal density for the unused values at seen entries, which integrates to 1.

        Its precision has the same factor as that of the others, so that the factor stays common.
        """
        square = match.coefficients[(X, X) if match.form.rank else (X**2,)].value
        scales = list(by_monomial(square, later))
        scale = scales[0] if len(scales) == 1 and not shape_of(scales[0]) else sp.S.One
        free = fresh_indices(node.axes[len(self.unit) :])
        seen, x = (Entry(v, *self.unit, *free) for v in (stand_in("seen", node), own(node)))
        terms = sp.log(scale), -sp.log(2 * sp.pi), -scale * x**2
        return sp.Add(*(Total(seen * term / 2, *free) for term in terms))


def candidates(unknowns: Unknowns, node: Node) -> list[Family]:
    """The built-in families, the network's own and those of a q alone, on the node's support."""
    graph = unknowns.graph
    if node in unknowns.censored or unknowns.ends(node) != natural_ends(node.domain):
        return []
    wanted = node.domain.replace("nonnegative", "positive")
    families = dict.fromkeys([*BUILT_IN.values(), *(factor.family for factor in graph.factors)])
    return [
        family
        for family in (*families, TRUNCATED_NORMAL, GENERALIZED_INVERSE_GAUSSIAN)
        if family.support.replace("nonnegative", "positive") == wanted
        and family.ends is None
        and family.constraint is None
    ]
