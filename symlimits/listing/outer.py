"""The states of a point's latents, given which the other blocks of q are exact."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import sympy as sp

from .. import expressions as ex
from ..derive.posterior.free_form import FreeFormBlock, in_own_values
from .free_form import At, FreeFormPart, State, varying
from .statements import Call, Define, Named, Statement, outputs_of
from .workspace import Part, Term, Workspace


class OuterPart(FreeFormPart):
    """The `inner` parts take these nodes as data. Each array of theirs with rows has a twin here,
    whose first axes run over the states and the nodes of the quadrature.
    """

    def __init__(self, space: Workspace, block: FreeFormBlock, inner: Sequence[Part]) -> None:
        super().__init__(space, block)
        self.inner, self.given = inner, inner[0].space
        self.lines = [line for part in inner for line in part.statements]
        arrays = (array for array in outputs_of(self.lines) if array.random)
        self.twins = {array: array.stacked(*self.states, *self.grid) for array in arrays}
        self.twins |= {array.earlier: twin.earlier for array, twin in self.twins.items()}
        self.averaged |= {*self.nodes, *self.twins}
        self.stored += [self.twins.get(array, array) for part in inner for array in part.stored]
        self.tables += [call for part in inner for call in part.tables]
        space.sizes |= self.given.sizes

    def in_state(self, expr: sp.Expr, state: State, before: At = ()) -> sp.Expr:
        for array in self.twins.keys() & ex.variables(expr):
            twin = partial(ex.Entry, self.twins[array], *state.values())
            expr = ex.replace_entries(expr, array, twin)
        return super().in_state(in_own_values(expr, frozenset(self.nodes), ()), state)

    def _for_each(self, state: State, item: Any) -> Any:
        """A statement, or a part of one, for all states at once."""
        if isinstance(item, Define):
            at, body = ex.opened(item.array)
            at = (*state.values(), *at) if item.variable in self.twins else at
            twin = self._for_each(state, item.variable)
            return Define(twin, ex.Tensor(self.in_state(body, state), *at))
        if isinstance(item, Mapping):
            return {key: self._for_each(state, own) for key, own in item.items()}
        if isinstance(item, list | tuple):
            items = [self._for_each(state, own) for own in item]
            if items and isinstance(items[0], ex.Scope):  # the shape of a batch
                items[1:1] = state
            return Call(*items) if isinstance(item, Call) else items
        return self.twins.get(item, item) if isinstance(item, Named) else item

    def _conditionals(self, state: State) -> tuple[list[Statement], sp.Expr]:
        """The F of the inner parts in a state is the log joint of that state and the data."""
        terms = [*map(self.given.energy, self.given.graph.factors), *self._inner_entropies()]
        terms = [(s, varying(self.in_state(term, state), state.values())) for s, term in terms]
        return self._for_each(state, self.lines), self.space.summed(terms, self.level)

    def _inner_entropies(self) -> list[Term]:
        return [term for part in self.inner for term in part.entropies()]

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return self._over_states(self.given.mean_of(expr), ())

    def entropies(self) -> list[Term]:
        inner = ((scope, self._over_states(term, ())) for scope, term in self._inner_entropies())
        return [*super().entropies(), *inner]
