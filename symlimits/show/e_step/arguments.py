"""The family and the arguments of one node's q, with means ⟨·⟩ that an export takes as keywords."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import sympy as sp

from ... import expressions as ex
from ...derive.expectations.products import by_linearity
from ...derive.explicit.bounds import energy_bound, variational
from ...derive.posterior.blocks import BeliefNetBlock, LatentBlock
from ...derive.posterior.conditional import Match, recognise
from ...derive.posterior.exponential_form import X
from ...derive.posterior.free_form import FreeFormBlock, candidates, own
from ...derive.posterior.gaussian import GaussianBlock
from ...derive.posterior.monomials import tidy
from ...derive.posterior.unknowns import Unknowns
from ...derive.program import EMProgram, WeighStates
from ...expressions import Expect, Scope, Tensor, Variable, put_in, replace_entries, variables
from ...expressions.special import sigmoid
from ...families.gaussian import MULTIVARIATE_NORMAL, NORMAL
from ...families.half_line import shown_arguments
from ...graph import Node
from ...listing.workspace import softmax
from ...printing.sums import depth, depth_of_scope

_ROWS = "the rows that are summed"


class Recognised(NamedTuple):
    """A family by name, and its arguments for the draw at the indices `place`."""

    family: str
    place: tuple[ex.Index, ...]
    arguments: dict[str, sp.Expr]


class Averages:
    """The terms of the log joint as one block sees them. Of a block of steps, at a later step.

    A mean under another block is an `Expect` around that block's nodes alone. A sum over rows or
    data points is their number times one `Expect`, around all that changes from row to row.
    """

    def __init__(self, program: EMProgram, block: LatentBlock) -> None:
        self.program, self.block, self.update = program, block, program.update(block)
        self.owners: dict[Variable, object] = {v: b for b in program.blocks for v in b.variables}
        self._held: dict[Variable, Variable] = {}  # what a local bound holds, under a plain name
        for number, (slot, array) in enumerate(program.held_means.items(), 1):
            name = f"xi{number}" if len(program.held_means) > 1 else "xi"
            symbol = self._held[slot] = ex.RandomSlot(name, slot.axes, identity=slot.name)
            symbol.shared, symbol.per_step = depth(array) == 0, depth(array) == 2

    def total(self, parts: Iterable[tuple[Scope, sp.Expr]]) -> sp.Expr:
        """The sum of the means of scalars, each as often as its scope occurs."""
        level, graph, terms = self.block.level, self.program.unknowns.graph, []
        for scope, expr in parts:
            if level is Scope.STEP and scope in (Scope.FIRST, Scope.POINT):
                continue
            expr, top = put_in(expr, self._held), depth_of_scope(level)
            count = scope.occurrences(graph.lengths[0] if graph.lengths else 1) if top < 2 else 1
            count *= sp.S(graph.n_points) if level is Scope.SHARED and scope is not level else 1
            deeper = {v for v in variables(expr) if depth(v) > top}
            rows = dict.fromkeys(deeper - {*map(own, self.block.variables)}, _ROWS)
            mean = partial(_expectation, scope)
            terms.append(count * bracketed(expr, self.owners | rows, mean))
        return sp.Add(*terms)

    def resolved(self, expr: sp.Expr) -> sp.Expr:
        """With the block's definitions and sums in the place of its slots."""
        expr, sums = put_in(expr, dict(reversed(self.update.lets))), self.update.sums
        for slot in variables(expr) & {slot for statement in sums for slot in statement.arrays}:
            at = ex.fresh_indices(slot.axes)
            parts = ((s.scope, ex.entry_of(s.arrays[slot], at)) for s in sums if slot in s.arrays)
            expr = put_in(expr, {slot: Tensor(self.total(parts), *at)})
        return expr

    def with_held_means(self, expr: sp.Expr) -> sp.Expr:
        """In the place of their symbols. One for each row of a sum stays a symbol."""
        if isinstance(expr, Expect) or variables(expr).isdisjoint(self._held.values()):
            return expr
        if expr.has(Expect):
            return ex.map_children(expr, self.with_held_means)
        for slot, symbol in self._held.items():
            at, body = ex.opened(self.program.held_means[slot])
            mean = bracketed(body, self.owners, partial(_expectation, Scope.POINT))
            expr = put_in(expr, {symbol: Tensor(mean, *at)})
        return expr


def _expectation(scope: Scope, product: sp.Expr, owners: frozenset[object]) -> sp.Expr:
    return Expect(product, scope if _ROWS in owners else Scope.POINT)


def bracketed(
    expr: sp.Expr,
    owners: Mapping[Variable, object],
    mean: Callable[[sp.Expr, frozenset[object]], sp.Expr],
) -> sp.Expr:
    """Variables with different owners are independent, so each owner gets its own `mean`."""
    averaged = frozenset(owners)

    def owners_of(part: sp.Expr) -> frozenset[object]:
        return frozenset(owners.get(v) for v in variables(part) if v.random)

    def apart(product: sp.Expr) -> sp.Expr:
        groups: dict[frozenset[object], sp.Expr] = {}
        for factor in sp.Mul.make_args(product) if product != 1 else ():
            key = owners_of(factor) - {None}
            for other in [other for other in groups if other & key]:
                key, factor = key | other, factor * groups.pop(other)
            groups[key] = factor
        return sp.Mul(*(mean(group, key) for key, group in groups.items()))

    def of_product(product: sp.Expr) -> sp.Expr:
        if all(len(owners_of(factor)) == 1 for factor in sp.Mul.make_args(product)):
            return apart(product)
        terms = ex.separate(product, ex.holds(*averaged))
        return sp.Add(*(ex.Total(t.outer * apart(t.inner), *t.indices) for t in terms))

    return by_linearity(expr, averaged, of_product)


def family_of(
    program: EMProgram, block: LatentBlock, node: Node
) -> tuple[str | None, dict[str, sp.Expr]]:
    """The family's name, or None, and its arguments in the shape of the node."""
    if isinstance(block, BeliefNetBlock):
        at = ex.fresh_indices(node.axes)
        energy = energy_bound(program.unknowns.graph.factors, block.xi)
        p = sigmoid(ex.derivative(energy, variational("phi", node), at))
        for bit in block.nodes:
            phi = variational("phi", bit)
            p = replace_entries(p, phi, lambda *i, z=bit: Expect(ex.Entry(z, *i)))
        return "Bernoulli", {"p": Tensor(p, *at)}
    found = None
    if isinstance(block, FreeFormBlock):
        found = _of_free_form(averages := Averages(program, block), block, node)
    elif isinstance(block, GaussianBlock) and block.is_optimal:
        terms = (averages := Averages(program, block)).update.log_densities.items()
        if not (block.is_chain or block.joint):
            held = ((source.scope, e) for source, e in terms if own(node) in variables(e))
            match = recognise(averages.total(held), own(node), (), [NORMAL, MULTIVARIATE_NORMAL])
            found = _read(match) if match else None
        found = found or Recognised((MULTIVARIATE_NORMAL if node.shape else NORMAL).name, (), {})
    if found is None:
        return None, {}
    arguments = {}
    for name, array in found.arguments.items():
        at, body = ex.opened(array)
        body = in_nodes(averages.with_held_means(body), block)
        arguments[name] = Tensor(body, *found.place, *at)
    return found.family, arguments


def _of_free_form(averages: Averages, block: FreeFormBlock, node: Node) -> Recognised | None:
    if node in block.closed:
        conditional = block.conditionals[block.closed.index(node)]
        family = conditional.form.family
        arguments = {name: averages.resolved(a) for name, a in conditional.arguments.items()}
        return Recognised(family.name, conditional.place, shown_arguments(family, arguments))
    if block.numeric == (node,):
        log_weight = tidy(averages.resolved(block.log_weight))
        return _of_numeric(averages.program.unknowns, log_weight, node, block.unit)
    if block.numeric or any(
        n.shape[len(block.unit) :] or n.domain == "count" for n in block.finite
    ):
        return None
    name, kernel = "Bernoulli" if node.states is None else "Categorical", averages.update.kernel
    if isinstance(kernel, WeighStates) and kernel.moves is not None:
        return Recognised(name, (), {})
    # It is given the finite nodes before it in the block, and those after it are summed out.
    log_weight = averages.resolved(block.log_weight)
    for other in block.finite[block.finite.index(node) + 1 :]:
        j = ex.fresh(other.states or sp.Integer(2))
        log_weight = ex.LogSumExp(by_state(log_weight, other, j), j)
    if node.states is None:
        on, off = (by_state(log_weight, node, sp.S(state)) for state in (1, 0))
        return Recognised(name, block.unit, {"p": sigmoid(on - off)})
    return Recognised(name, block.unit, {"p": responsibilities(log_weight, node)})


def _of_numeric(
    unknowns: Unknowns, log_density: sp.Expr, node: Node, unit: Sequence[ex.Index]
) -> Recognised | None:
    """The narrowest family that a node has, although a fit integrates or sums it numerically."""
    if match := recognise(log_density, own(node), unit, candidates(unknowns, node)):
        return _read(match)
    if node.domain in ("count", "simplex", "circle"):
        return None
    match = recognise(log_density, own(node), unit, [NORMAL])
    square = match and match.coefficients.get((X**2,))
    if not match or not square or square.value.is_nonnegative:
        return None
    moves = dict(zip(unknowns.graph.factors_of(node)[-1].whole.indices, match.place, strict=True))
    low, high = (ex.substitute(end, moves) for end in unknowns.ends(node))
    arguments = {**_read(match).arguments, "low": low, "high": high}
    return Recognised("TruncatedNormal", match.place, arguments)


def _read(match: Match) -> Recognised:
    natural, family = match.natural(), match.form.family
    arguments = {name: put_in(array, natural) for name, array in match.form.arguments.items()}
    return Recognised(family.name, match.place, shown_arguments(family, arguments))


def in_nodes(expr: sp.Expr, block: LatentBlock) -> sp.Expr:
    """With the nodes in the place of the block's `own` values."""
    return put_in(expr, {own(node): partial(ex.Entry, node) for node in block.variables})


def by_state(expr: sp.Expr, node: Node, k: sp.Expr) -> sp.Expr:
    """`expr` in the state k of a bit or a category."""
    if node.states is not None:
        return replace_entries(expr, own(node), lambda *at: ex.Delta(at[-1], k))
    values = (replace_entries(expr, own(node), lambda *at, n=n: n) for n in (0, 1))
    return sp.Add(*(ex.Delta(k, n) * value for n, value in enumerate(values)))


def responsibilities(log_weight: sp.Expr, node: Node) -> sp.Expr:
    k = ex.fresh(node.states or sp.Integer(2))
    return Tensor(softmax(partial(by_state, log_weight, node), k), k)
