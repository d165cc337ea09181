"""A block of free form in a listing: closed families, enumerated states and quadrature."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import sympy as sp

from .. import expressions as ex
from ..derive.expectations.products import by_linearity
from ..derive.posterior.free_form import FreeFormBlock, own
from ..derive.program import WeighStates, update_of
from ..expressions import Entry, Scope, Tensor, Total, Variable, fresh_indices, opened, variables
from ..expressions.special import sigmoid
from ..families.finite import LOG_ZERO
from ..graph import Node
from ..printing.sums import LEVELS, depth, depth_of_scope
from .statements import BEFORE, Call, Define, Named, Statement, outputs_of
from .workspace import Part, Term, Workspace, softmax

At = Sequence[sp.Expr]
Wish = tuple[Node, str, str, sp.Expr, sp.Expr]
State = Mapping[sp.Expr, sp.Expr]  # the index of a state, and that of a node, by their sizes


class FreeFormPart(Part):
    """An array's axes are those of the unit, the state, the quadrature's node, and then its own.

    `states` and `grid` each hold one size or none. If `is_truncated`, each point has its own
    states. `views` has for each slot an array, a factor and an offset: the array is factor times
    slot plus offset. So it can be an argument of q where the slot is a natural parameter.
    `averaged` are the variables whose means it takes.
    """

    block: FreeFormBlock

    def __init__(self, space: Workspace, block: FreeFormBlock, is_truncated: bool = False) -> None:
        super().__init__(space, block)
        self.update, finite = update_of(space.unknowns, block), block.finite
        kernel, self.rank, self.has_states = self.update.kernel, len(block.unit), bool(finite)
        self.kernel = kernel if isinstance(kernel, WeighStates) else WeighStates(sp.S.Zero)
        self.coupled_axes = self.rank if self.update.entry_by_entry else 0
        self.is_single = len(finite) == 1 and len(finite[0].shape) == self.rank and not is_truncated
        self.is_bit = self.is_single and finite[0].domain == "binary"
        self.views: dict[Variable, tuple[Named, sp.Expr, sp.Expr]] = {}
        self.states: tuple[sp.Expr, ...] = (self._name_states(is_truncated),) if finite else ()
        self.grid: At = (self._name_nodes(),) if block.numeric else ()
        self._name_definitions()
        self.averaged = frozenset([*map(own, block.variables), *self.views])

    # Names

    def _array(
        self, word: str, of: Sequence[Node], stacks: At, axes: At = (), **more: Any
    ) -> Named:
        axes = (*(index.size for index in self.block.unit), *stacks, *axes)
        more = {"level": self.level, **more}
        return self.space.named(word, axes, owners=of, stacks=stacks, **more)

    def _name_states(self, is_truncated: bool) -> sp.Expr:
        finite, space = self.block.finite, self.space
        self.levels = {node: tuple(map(sp.S, space.unknowns.levels(node) or ())) for node in finite}
        size, level = self.levels[finite[0]][1], self.level if is_truncated else Scope.SHARED
        if not self.is_single:
            kinds = [(*self.levels[n], n.shape[self.rank :], n.states is not None) for n in finite]
            count = sp.Mul(*(self.levels[n][1] ** sp.Mul(*n.shape[self.rank :]) for n in finite))
            size = space.size(f"s: states of {finite[0].name}", "S", count)
            axes = ((node, (size, *node.axes[self.rank :])) for node in finite)
            table = partial(space.named, "values", stacks=[size])
            tables = [table(own_axes, level, [node], node.domain) for node, own_axes in axes]
            self.tables = [Call("best_states" if is_truncated else "joint_states", tables, kinds)]
        stacks, domain = ((), "unit") if self.is_bit else ([size], "")
        self.probs = self._array("probs", finite, stacks, domain=domain)
        self.pairs = self._array("pairs", finite, (), [size, size])
        self.stored += [self.probs] if self.kernel.moves is None else [self.probs, self.pairs]
        return size

    def _name_nodes(self) -> sp.Expr:
        numeric, self.free = self.block.numeric, {}
        count = sp.Function("n_nodes")(sum(sp.Mul(*node.axes[self.rank :]) for node in numeric))
        stacks = (*self.states, self.space.size(f"j: nodes of {numeric[0].name}", "J", count))
        for node in numeric:
            axes = node.axes[self.rank :]
            values = self._array("values", [node], stacks, axes, domain=node.domain)
            self.views[own(node)], self.free[node] = (values, 1, 0), values
            if self.block.is_coupled or not self.space.unknowns.is_unconstrained(node):
                self.free[node] = self._array("free", [node], stacks, node.axes[self.rank :])
            self.stored += dict.fromkeys([values, self.free[node]])
        self.widths, self.weights = (self._array(w, numeric, stacks) for w in ("widths", "weights"))
        self.stored += [self.widths, self.weights]
        return stacks[-1]

    def _wishes(self) -> dict[Variable, Wish]:
        """For the slots of each conditional: its node, a word, a domain, a factor and an offset."""
        wishes: dict[Variable, Wish] = {}
        for node, conditional in zip(self.block.closed, self.block.conditionals, strict=True):
            natural = conditional.natural if conditional.form.is_gaussian else {}
            for parameter, array in natural.items():
                word = "linear" if parameter.domain == "real" else "precision"
                wishes |= {old: (node, word, old.domain, 1, 0) for old in variables(array)}
            for word, array in conditional.arguments.items():
                at, entry = opened(array)
                for old in variables(entry):
                    offset, varying = entry.as_independent(old, as_Add=True)
                    factor, bare = varying.as_coeff_Mul()
                    alone = all(isinstance(v, ex.Dim) for v in variables(offset))
                    if alone and bare == Entry(old, *conditional.place, *at):
                        domain = conditional.form.family.domains[word]
                        wishes[old] = node, word, domain, factor, offset
                    wishes.setdefault(old, (node, "term", old.domain, 1, 0))
        return wishes

    def _name_definitions(self) -> None:
        """An array gets only the rows and the states in which it can vary."""
        block, wishes, top = self.block, self._wishes(), depth_of_scope(self.level)
        sources: dict[Variable, set[Variable]] = {}  # the variables that each slot comes from
        for scope, _, arrays in self.update.sums:
            for slot, array in arrays.items():
                rows = self.nodes[:1] if scope is not self.level else ()
                sources.setdefault(slot, set()).update(variables(array), rows)
        numeric, finite = ({*map(own, nodes)} for nodes in (block.numeric, block.finite))
        for old, array in self.update.lets:
            held = sources[old] = {w for v in variables(array) for w in sources.get(v, [v])}
            stacks = (*self.states, *(self.grid if held & numeric else ()))
            depths = [top if isinstance(v, ex.Slot) else min(top, depth(v)) for v in held - finite]
            level = self.level if block.is_coupled else LEVELS[max(depths, default=0)]
            unnamed = self.nodes[0], "term", old.domain, 1, 0
            node, word, domain, factor, offset = wishes.get(old, unnamed)
            axes = stacks if held & (numeric | finite) else (), old.axes[self.rank :]
            named = self._array(word, [node], *axes, level=level, domain=domain, key=old)
            self.views[old] = named, factor, offset
            self.stored += [self.views[old][0]] if old in wishes else []

    # Means

    def _entry(self, array: Named, state: State, *at: sp.Expr) -> sp.Expr:
        return Entry(array, *at[: self.rank], *map(state.get, array.stacks), *at[self.rank :])

    def _viewed(self, slot: Variable, state: State, *at: sp.Expr) -> sp.Expr:
        array, factor, offset = self.views[slot]
        return (self._entry(array, state, *at) - offset) / factor

    def _value(self, node: Node, k: sp.Expr, *at: sp.Expr) -> sp.Expr:
        """An entry of a finite node in the state k."""
        if not self.is_single:
            return Entry(self.tables[0].outputs[self.block.finite.index(node)], k, *at[self.rank :])
        if node.states is not None or self.is_bit:
            return ex.Delta(k, 1 if self.is_bit else at[-1])
        return self.levels[node][0] + k

    def in_state(self, expr: sp.Expr, state: State, before: At = ()) -> sp.Expr:
        """In the named arrays. `before` may hold the state at the step before."""
        for node in self.block.finite:
            for v, k in zip((node, node.previous), (state[self.states[0]], *before), strict=False):
                if v is not None:
                    expr = ex.replace_entries(expr, own(v), partial(self._value, node, k))
        return ex.put_in(expr, {slot: partial(self._viewed, slot, state) for slot in self.views})

    def fresh_state(self) -> State:
        return {size: ex.fresh(size) for size in (*self.states, *self.grid)}

    def _over_k(self, value: sp.Expr, place: At, k: sp.Expr) -> sp.Expr:
        if not self.is_bit:
            return Total(Entry(self.probs, *place, k) * value, k)
        on, off = (ex.substitute(value, {k: sp.S(n)}) for n in (1, 0))
        return Entry(self.probs, *place) * on + (1 - Entry(self.probs, *place)) * off

    def _averaged(self, value: sp.Expr, place: At, state: State, before: At = ()) -> sp.Expr:
        """Over the nodes of the quadrature and over the states, as far as it varies in them."""
        free, k = ex.free_indices(value), [state[size] for size in self.states]
        for j in free & {state[size] for size in self.grid}:
            value = Total(self._entry(self.weights, state, *place) * value, j)
        if not free.isdisjoint(before):
            return Total(Entry(self.pairs, *place, *before, *k) * value, *before, *k)
        return value if ex.free_indices(value).isdisjoint(k) else self._over_k(value, place, *k)

    def _over_states(self, expr: sp.Expr, place: At) -> sp.Expr:
        def of_product(product: sp.Expr) -> sp.Expr:
            state, before = self.fresh_state(), fresh_indices(self.states)
            return self._averaged(self.in_state(product, state, before), place, state, before)

        return by_linearity(expr, self.averaged, of_product)

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return self.block.mean_of(expr, self._over_states)

    # Statements

    def _mapped(self, node: Node, state: State, *at: sp.Expr) -> sp.Expr:
        return self.space.constrained(node, partial(self._entry, self.free[node], state), at)[0]

    def _log_jacobians(self, state: State) -> Iterator[sp.Expr]:
        for node, free in self.free.items():
            at, x = fresh_indices(node.axes[self.rank :]), partial(self._entry, free, state)
            yield Total(self.space.constrained(node, x, (*self.block.unit, *at))[1], *at)

    def _define(self, array: Named, state: State, body: sp.Expr, at: At) -> Define:
        return Define(array, Tensor(body, *self._entry(array, state, *at).args[1:]))

    def _sum(self, slot: Variable, at: At, state: State, before: At = ()) -> sp.Expr:
        """What the program adds to an entry of a slot, or with `before` to a chain's move."""
        terms, sums = [], (self.kernel.moves or ()) if before else self.update.sums
        for scope, _, arrays in (statement for statement in sums if slot in statement.arrays):
            entry = ex.entry_of(arrays[slot], at)
            # The other entries are still at their last nodes, so this one reads its coordinates.
            for node in self.block.numeric if self.block.is_coupled else ():
                entry = ex.replace_entries(entry, own(node), partial(self._mapped, node, state))
            entry = self.in_state(entry, state, before)
            if slot == self.block.constant:
                entry = varying(entry, [*state.values(), *before])
            terms.append((scope, self.space.mean_of(entry)))
        return self.space.summed(terms, Scope.NEXT if before else self.level)

    def _conditionals(self, state: State) -> tuple[list[Statement], sp.Expr]:
        """The statements that hold in each state, and that state's log weight."""
        block, body, sums = self.block, list[Statement](), {}
        slots = (slot for statement in self.update.sums for slot in statement.arrays)
        for slot in dict.fromkeys([block.constant, *slots]):
            entry = self._sum(slot, at := fresh_indices(slot.axes), state)
            if not variables(entry).isdisjoint(self.stored) and block.is_coupled:
                # It reads the last q, which the statements after it overwrite.
                stacks = [size for size, index in state.items() if index in ex.free_indices(entry)]
                field = self._array("term", self.nodes, stacks, slot.axes[self.rank :], key=slot)
                body.append(self._define(field, state, entry, at))
                entry = self._entry(field, state, *at)
            sums[slot] = Tensor(entry, *at)
        readers = [definition for _, definition in self.update.lets]
        readers += [self.kernel.log_weight] if self.states or self.grid else []
        for old, definition in self.update.lets:
            (array, factor, offset), (at, entry) = self.views[old], opened(definition)
            entry = ex.put_in(self.in_state(entry, state), sums)
            line = self._define(array, state, factor * entry + offset, at)
            if array in self.stored or sum(old in variables(reader) for reader in readers) > 1:
                body.append(line)
            else:  # what is read once needs no name
                sums[array] = line.array
        logit = ex.put_in(self.in_state(self.kernel.log_weight, state), sums)
        return body, varying(logit, state.values())

    @cached_property
    def statements(self) -> list[Statement]:
        block, state, values = self.block, self.fresh_state(), []
        for node in block.numeric:
            if (array := self.views[own(node)][0]) != self.free[node]:
                at = fresh_indices(node.axes)
                values.append(self._define(array, state, self._mapped(node, state, *at), at))
        statements, logit = self._conditionals(state)
        if block.numeric:
            first, last = ([], values) if block.is_coupled else (values, [])
            logit, statements = self._integrate([*first, *statements], logit, state)
            statements += last
        statements += self._weigh(logit, state) if self.states else ()
        return self.space.with_held(statements)

    def _integrate(
        self, body: list[Statement], logit: sp.Expr, state: State
    ) -> tuple[sp.Expr, list[Statement]]:
        """The logarithm of the integral in each state, and the statements that lead to it."""
        numeric, free = self.block.numeric, list(self.free.values())
        *at, j = list(self.block.unit) + list(state.values())
        logs = self._array("log_density", numeric, self.widths.stacks)
        body.append(Define(logs, Tensor(logit + sp.Add(*self._log_jacobians(state)), *at, j)))
        shapes = [n.axes[self.rank :] for n in numeric]
        counts = [n.domain == "count" for n in numeric]
        results = [array for array in outputs_of(body) if array in (*self.stored, logs)]
        arguments = (self.level, *logs.axes[:-1]), shapes, counts
        call = Call("quadrature", [*free, self.widths, *results], arguments, free, body, results)
        mass = Tensor(Entry(logs, *at, j) + sp.log(Entry(self.widths, *at, j)), j).at
        weights = Define(self.weights, Tensor(softmax(mass, j), *at, j))
        return ex.LogSumExp(mass(j), j), [call, weights]

    def _weigh(self, logit: sp.Expr, state: State) -> Iterator[Statement]:
        """From the log weight of a state to its probability."""
        finite, unit, k = self.block.finite, self.block.unit, state[self.states[0]]
        if self.is_bit and self.kernel.moves is None:
            odds = ex.substitute(logit, {k: sp.S.One}) - ex.substitute(logit, {k: sp.S.Zero})
            odds = min(odds, ex.multiply_out(odds), key=sp.count_ops)
            yield Define(self.probs, Tensor(sigmoid(odds), *unit))
            return
        yield Define(logits := self._array("logits", finite, self.states), Tensor(logit, *unit, k))
        if self.kernel.moves is None:
            yield Define(self.probs, Tensor(softmax(partial(Entry, logits, *unit), k), *unit, k))
            return
        j, moves = ex.fresh(k.size), self._array("log_moves", finite, (), self.states * 2)
        move = self._sum(self.block.constant, unit, state, [j])
        for node in self.kernel.static:  # no move changes it
            at = (*unit, *fresh_indices(node.axes[self.rank :]))
            change = (self._value(node, j, *at) - self._value(node, k, *at)) ** 2
            move += LOG_ZERO * Total(change, *at[self.rank :])
        key = "of both values" if self.is_bit else None
        both = self._array("probs", finite, self.states, key=key)
        yield Define(moves, Tensor(move, *unit, j, k))
        yield Call("forward_backward", [both, self.pairs], [logits, moves, BEFORE])
        yield from [Define(self.probs, Tensor(Entry(both, *unit, 1), *unit))] if self.is_bit else ()

    def entropies(self) -> list[Term]:
        block, unit, state = self.block, self.block.unit, self.fresh_state()
        closed = (conditional.entropy for conditional in block.conditionals)
        parts = [block.mean_of_own(entropy, unit, self._over_states) for entropy in closed]
        if self.grid:
            weight, width = (self._entry(a, state, *unit) for a in (self.weights, self.widths))
            logs = -sp.log(weight), sp.log(width), *self._log_jacobians(state)
            parts += [self._averaged(log, unit, state) for log in logs]
        terms = [(self.level, part) for part in parts]
        for j, k in [fresh_indices(self.states * 2)] if self.states else ():
            p = self._over_k(ex.Delta(j, k), unit, j)  # the probability of the state k
            scope = self.level if self.kernel.moves is None else Scope.FIRST
            terms.append((scope, -self._over_k(sp.log(p), unit, k)))
            if self.kernel.moves is not None:  # each later state counts given the one before it
                pair = Entry(self.pairs, *unit, j, k)
                logs = sp.log(Total(pair, k)), -sp.log(pair)
                terms += [(Scope.NEXT, Total(pair * log, j, k)) for log in logs]
        return [(scope, Total(term, *unit)) for scope, term in terms]


def varying(expr: sp.Expr, indices: Iterable[sp.Expr]) -> sp.Expr:
    """The terms that hold some of the indices. The others are the same in all states."""
    chosen = set(indices)
    return sp.Add(*(term for term in sp.Add.make_args(expr) if chosen & ex.free_indices(term)))
