"""A block of free form in an exported algorithm: enumerated states, and closed-form families."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import sympy as sp

from ..derive.expectations.products import by_linearity
from ..derive.expectations.rules import ExpectationRule
from ..derive.posterior.exponential_form import entry_of
from ..derive.posterior.free_form import FreeFormBlock, own
from ..derive.program import EMProgram, WeighStates
from ..derive.results import listed
from ..expressions import (
    Delta,
    Dim,
    Entry,
    Expect,
    Scope,
    Tensor,
    Total,
    Variable,
    fresh_indices,
    replace_entries,
    variables,
)
from ..graph import Node
from ..lowering.lowerer import opened
from ..printing.plain import in_ascii
from .function import AlgorithmFunction, formula
from .parts import Mean, Stored, by_scope, per_point, seen_from, slot, unpack


class Named(NamedTuple):
    """A slot of the derivation is (variable - offset) / factor, so that the variable can be an
    argument of q's family where the slot is a natural parameter."""

    variable: Variable
    factor: sp.Expr = sp.S.One
    offset: sp.Expr = sp.S.Zero


@dataclass(frozen=True)
class _NamedRule(ExpectationRule):
    """The block's own rule for means, in the arrays that its writer names."""

    writer: "FreeFormWriter"

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return self.writer.block.mean_of(expr, self.writer.over_states)


class FreeFormWriter:
    """An array that varies by state has those on its first axis, and `probs` on its last."""

    def __init__(self, program: EMProgram, block: FreeFormBlock) -> None:
        self.block, self.nodes, self.level = block, block.nodes, block.level
        self.unknowns, self.rule = program.unknowns, _NamedRule(self)
        self.statements, finite, self.rank = program.update(block), block.finite, len(block.unit)
        kernel = self.statements.kernel
        self.kernel = kernel if isinstance(kernel, WeighStates) else WeighStates(sp.S.Zero)
        self.is_chain, self.lets = self.kernel.moves is not None, dict(self.statements.lets)
        self.label, self.unit = "_".join(n.name for n in finite), [i.size for i in block.unit]
        self.is_single = len(finite) == 1 and len(finite[0].shape) == self.rank
        self.is_bit = self.is_single and finite[0].domain == "binary"
        self.states: list[sp.Expr] = [Dim(f"n_{self.label}_states")] * bool(finite)
        if self.is_single:
            self.states = [sp.S(self._levels(finite[0])[1])]
        self.tables = {
            node: slot(
                f"{node.name}_states",
                (*self.states, *node.axes[self.rank :]),
                Scope.SHARED,
                node.domain,
            )
            for node in finite
            if not self.is_single
        }
        self.named = dict(self._names())
        arguments = (array for c in block.conditionals for array in c.arguments.values())
        needed = frozenset().union(*map(variables, arguments))
        kept = [self.named[old].variable for old in self.lets if old in needed]
        self.stored = [Stored(variable, self.level, variable.domain) for variable in kept]
        if finite:
            name = f"{self.label}_{'probs' if self.is_single else 'weights'}"
            domain = "unit" if self.is_bit else "simplex"
            self.probs = slot(name, (*self.unit, *self.states[self.is_bit :]), self.level, domain)
            self.stored.append(Stored(self.probs, self.level, domain))
        if self.is_chain:
            axes = (*self.unit, *self.states * 2)
            self.pairs = slot(f"{self.label}_pairs", axes, Scope.NEXT, "nonnegative")
            self.stored.append(Stored(self.pairs, Scope.NEXT, "pairs"))

    def _levels(self, node: Node) -> tuple[int, sp.Expr]:
        levels = self.unknowns.levels(node)
        assert levels is not None
        return levels

    def _names(self) -> Iterator[tuple[Variable, Named]]:
        wishes: dict[Variable, tuple[Any, ...]] = {}
        for node, conditional in zip(self.block.closed, self.block.conditionals, strict=True):
            form = conditional.form
            for parameter, array in conditional.natural.items():
                word = "linear" if parameter.domain == "real" else "precision"
                for old in variables(array):
                    wishes.setdefault(
                        old, (f"{node.name}_{word if form.is_gaussian else 'natural'}", old.domain)
                    )
            for word, array in conditional.arguments.items():
                at, entry = opened(array)
                for old in variables(entry) & self.lets.keys():
                    offset, varying = entry.as_independent(old, as_Add=True)
                    factor, bare = varying.as_coeff_Mul()
                    alone = all(isinstance(v, Dim) for v in variables(offset))
                    if alone and bare == Entry(old, *conditional.place, *at):
                        domain = form.family.domains[word]
                        wishes[old] = f"{node.name}_{word}", domain, factor, offset
                    else:
                        wishes.setdefault(old, (f"{node.name}_{word}_term", old.domain))
        taken: list[str] = []
        for old in self.lets:
            name, domain, *line = wishes.get(old, (f"{self.nodes[0].name}_term", old.domain))
            taken.append(name)
            name += str(taken.count(name)) * (taken.count(name) > 1)
            yield old, Named(slot(name, (*self.states, *old.axes), self.level, domain), *line)

    # Means

    def over_states(self, expr: sp.Expr, place: Sequence[sp.Expr]) -> sp.Expr:
        if not self.states:
            return self._in_state(expr, ())
        earlier = {own(node.previous) for node in self.block.finite if node.previous is not None}

        def of_product(product: sp.Expr) -> sp.Expr:
            j, k = fresh_indices(self.states * 2)
            if earlier.isdisjoint(variables(product)):
                return Total(self._prob(place, k) * self._in_state(product, (k,)), k)
            return Total(Entry(self.pairs, *place, j, k) * self._in_state(product, (k,), j), j, k)

        held = {*earlier, *map(own, self.block.finite), *self.named}
        return by_linearity(expr, frozenset(held), of_product)

    def _prob(self, place: Sequence[sp.Expr], state: sp.Expr) -> sp.Expr:
        if not self.is_bit:
            return Entry(self.probs, *place, state)
        p = Entry(self.probs, *place)
        return Delta(state, 1) * p + Delta(state, 0) * (1 - p)

    def _in_state(
        self, expr: sp.Expr, state: Any, before: Any = None, named: Any = None
    ) -> sp.Expr:
        """`state` holds one index if the block has states. `before` is that of the last step."""
        for node in self.block.finite:
            expr = replace_entries(expr, own(node), partial(self._value, node, *state))
            if before is not None and node.previous is not None:
                expr = replace_entries(expr, own(node.previous), partial(self._value, node, before))
        for old, new in (named or self.named).items():
            expr = replace_entries(expr, old, partial(_named_entry, new, *state))
        return expr

    def _value(self, node: Node, state: sp.Expr, *at: sp.Expr) -> sp.Expr:
        if not self.is_single:
            return Entry(self.tables[node], state, *at[self.rank :])
        if node.states is not None or self.is_bit:
            return Delta(state, 1 if self.is_bit else at[-1])
        return self._levels(node)[0] + state

    # Code

    def prepare(self, function: AlgorithmFunction) -> None:
        if not self.tables:
            return
        name, shapes = function.block.name, [n.shape[self.rank :] for n in self.tables]
        counts = [function.size(sp.S(self._levels(node)[1])) for node in self.tables]
        pairs = (f"({c}, {function.shape(s)})" for c, s in zip(counts, shapes, strict=True))
        ints = function.block.emit(f"joint_states({', '.join(pairs)})")
        for n, (node, table) in enumerate(self.tables.items()):
            code = f"{ints}[{n}] + {float(self._levels(node)[0])}"
            code = code if node.states is None else f"np.eye({counts[n]})[{ints}[{n}]]"
            function.hold(table, name(code, table.name), Scope.SHARED)
        size = f"len({function.held[table].code})"
        function.dims[self.states[0]] = name(size, self.states[0].name)

    def read(self, function: AlgorithmFunction) -> None:
        unpack(function, self.stored)

    def update(self, function: AlgorithmFunction, mean: Mean) -> dict[str, str]:
        block, level = self.block, self.level
        terms, moves = self._terms(mean)
        used = frozenset().union(variables(moves), *(variables(a) for _, _, a in terms))
        is_own = not used.isdisjoint(stored.variable for stored in self.stored)
        if is_own:
            self.read(function)
        sums = {block.constant: Tensor(sp.S.Zero, *fresh_indices(self.states), *block.unit)}
        for old, scope, array in terms:
            array = seen_from(function, array, scope, level, f"{self.nodes[0].name}_from_{scope}")
            at = fresh_indices((*self.states, *old.axes))
            sums[old] = Tensor(
                entry_of(array, at) + (entry_of(sums[old], at) if old in sums else 0), *at
            )
        named = {
            old: new._replace(
                variable=slot(
                    f"{new.variable.name}_new", new.variable.axes, level, new.variable.domain
                )
            )
            if is_own
            else new
            for old, new in self.named.items()
        }

        def by_state(body: sp.Expr) -> tuple[Any, sp.Expr]:
            state = fresh_indices(self.states)
            for old, array in sums.items():
                body = replace_entries(body, old, lambda *at, a=array: entry_of(a, (*state, *at)))
            return state, self._in_state(body, state, named=named)

        new = {}
        for old, definition in self.lets.items():
            (variable, factor, offset), (at, body) = named[old], opened(definition)
            state, body = by_state(body)
            array = Tensor(factor * body + offset, *state, *at)
            function.define(variable, array, level, formula(variable.name, array))
            if any(stored.variable == self.named[old].variable for stored in self.stored):
                new[self.named[old].variable.name] = function.in_full(variable, level)
        if self.states:
            state, body = by_state(self.kernel.log_weight)
            new.update(self._weights(function, Tensor(body, *block.unit, *state), moves, is_own))
        return new

    def _terms(self, mean: Mean) -> tuple[list[tuple[Variable, Scope, sp.Expr]], sp.Expr]:
        """The means of each slot's arrays by scope, and the log weights of a chain's moves."""
        state, before = fresh_indices(self.states), fresh_indices(self.states)
        sums, constant = self.statements.sums, self.block.constant

        def in_states(entry: sp.Expr) -> sp.Expr:
            return mean(self._in_state(entry, state, *before))

        terms = []
        for old in dict.fromkeys(old for statement in sums for old in statement.arrays):
            at = fresh_indices(old.axes)
            found = by_scope(sums, old, at, in_states) if self.states or old != constant else {}
            terms += [(old, scope, Tensor(entry, *state, *at)) for scope, entry in found.items()]
        at = fresh_indices(constant.axes)
        moves = sp.Add(*by_scope(self.kernel.moves or (), constant, at, in_states).values())
        return terms, Tensor(moves, *at, *before, *state)

    def _weights(
        self, function: AlgorithmFunction, logs: sp.Expr, moves: sp.Expr, is_own: bool
    ) -> dict[str, str]:
        def line(word: str, array: sp.Expr, scope: Scope) -> str:
            variable = slot(f"{self.label}_{word}", tuple(i.size for i in opened(array)[0]), scope)
            function.define(variable, array, scope, formula(variable.name, array))
            return function.in_full(variable, scope)

        code, chosen = line("logits", logs, self.level), "[..., 1]" * self.is_bit
        if not self.is_chain:
            return {self.probs.name: f"softmax({code}){chosen}"}
        log_moves = line("log_moves", moves, Scope.NEXT)
        if self.kernel.static:
            tables = [
                function.held[self.tables[node]].code for node in self.kernel.static if self.tables
            ]
            given = ", ".join(tables) or f"np.arange({function.size(self.states[0])})"
            comment = in_ascii(
                f"No move changes {listed(node.name for node in self.kernel.static)}"
            )
            log_moves = function.block.name(f"{log_moves} + staying({given})", "allowed", comment)
        call = f"forward_backward({code}, {log_moves}, {function.before})"
        both = function.block.name(call, "smoothed")
        return {self.probs.name: f"{both}[0]{chosen}", self.pairs.name: f"{both}[1]"}

    def entropy(self, function: AlgorithmFunction, mean: Mean) -> str:
        block, unit, level = self.block, self.block.unit, self.level
        closed = (block.entropies[node] for node in block.closed)
        parts = [(level, block.mean_of_own(entropy, unit, self.over_states)) for entropy in closed]
        if self.states:
            j, k = fresh_indices(self.states * 2)
            scope = Scope.FIRST if self.is_chain else level
            parts.append((scope, -Total(self._prob(unit, k) * sp.log(self._prob(unit, k)), k)))
        if self.is_chain:
            pair = Entry(self.pairs, *unit, j, k)
            margin = Total(pair, k)
            parts.append(
                (Scope.NEXT, Total(margin * sp.log(margin), j) - Total(pair * sp.log(pair), j, k))
            )
        total = sp.Add(*(per_point(function, s) * Expect(Total(e, *unit), s) for s, e in parts))
        return function.in_full(total, Scope.SHARED)


def _named_entry(named: Named, *at: sp.Expr) -> sp.Expr:
    return (Entry(named.variable, *at) - named.offset) / named.factor
