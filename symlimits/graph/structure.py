"""A network's nodes in order, its names, and its factors."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import (
    Dim,
    FunctionSymbol,
    Input,
    Param,
    Previous,
    Scope,
    Seen,
    Variable,
    canonical_order,
)
from .factors import Factor, copies
from .nodes import Node, too_many_lengths

MAX_NODES = 2000
_KINDS = {Dim: "dim", Param: "parameter", Input: "input", FunctionSymbol: "function", Node: "node"}


class Graph:
    """The nodes given and all their ancestors, parents first.

    The density of a node in `masked` counts only the entries that were seen. `rewrite` turns
    each factor into another, for a stand-in that is easier to fit.

    `factors` are those of the nodes, and make up Q. `priors` are those of parameters, which count
    in F and in the updates only. With a prior or a shared node, `n_points` is the dim N.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        masked: Collection[str] = (),
        rewrite: Callable[[Factor], Factor] = lambda factor: factor,
    ) -> None:
        self.nodes = {node.name: node for node in _check_names(_in_order(nodes))}
        self.masked = frozenset(masked)
        self._check_one_plate()
        own = [rewrite(f) for node in self.nodes.values() for f in self._factors(node)]
        used = [v for f in own for v in sorted(f.variables, key=canonical_order)]
        priors = [
            Factor(p, p.prior.family, p.prior.arguments, Scope.SHARED, sp.S.One)
            for p in _with_priors(used)
        ]
        used += [v for f in priors for v in sorted(f.variables, key=canonical_order)]
        used += [*self.nodes.values(), *(v for f in own for v in f.count.free_symbols)]
        used += [size for variable in used for size in variable.axes if isinstance(size, Dim)]
        self.shared = [node for node in self.nodes.values() if node.shared]
        self.n_points = _unused_dim("N", used) if self.shared or priors else None
        used += [] if self.n_points is None else [self.n_points]
        self.factors, self.priors = (list(map(self._per_point, some)) for some in (own, priors))
        named = _check_names(v for v in used if not isinstance(v, Previous))
        self.params = {v.name: v for v in named if isinstance(v, Param)}
        self.dims = {v.name: v for v in named if isinstance(v, Dim)}
        self.inputs = {v.name: v for v in named if isinstance(v, Input)}
        self.functions = {v.name: v for v in named if isinstance(v, FunctionSymbol)}
        self.latents = [node for node in self.nodes.values() if not node.observed]
        self.observed = [node for node in self.nodes.values() if node.observed]
        self._users: dict[Variable, list[Factor]] = {}
        self._own: dict[Variable, list[Factor]] = {}
        for factor in self.factors:
            self._own.setdefault(factor.node, []).append(factor)
            for variable in factor.variables:
                self._users.setdefault(variable, []).append(factor)

    def using(self, *wanted: Variable) -> list[Factor]:
        """The factors whose arguments hold any of these variables."""
        return list(dict.fromkeys(f for variable in wanted for f in self._users.get(variable, ())))

    def priors_on(self, *wanted: Variable) -> list[Factor]:
        """The priors of these parameters, and those whose arguments hold any of them."""
        return [f for f in self.priors if f.node in wanted or not f.variables.isdisjoint(wanted)]

    def factors_of(self, node: Variable) -> list[Factor]:
        return self._own[node]

    @cached_property
    def chains(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.previous is not None]

    @cached_property
    def lengths(self) -> list[sp.Expr]:
        """Those of the chains, or of the plate. Steps from `per_step` inputs alone number T."""
        found = dict.fromkeys(n.length for n in self.nodes.values() if n.length is not None)
        stepping = any(node.per_step for node in self.nodes.values())
        return list(found) or [Dim("T")] * stepping

    def _check_one_plate(self) -> None:
        """Chains of different lengths may stand side by side, but a plate is alone."""
        for node in self.nodes.values() if len(self.lengths) > 1 else ():
            inputs = (parent for parent in node.parents if isinstance(parent, Input))
            if node.repeat is not None or any(parent.length is not None for parent in inputs):
                raise SymlimitsError(
                    f"Node {node.name!r} repeats along {node.length}, and a network has one such "
                    f"dim. This one has {too_many_lengths(self.lengths)}"
                )

    def length_of(self, variable: Any) -> sp.Expr:
        length = getattr(variable, "length", None)
        if length is None and len(self.lengths) > 1:
            raise SymlimitsError(
                f"{variable.name!r} varies by step, but the chains have the lengths "
                f"{self.lengths}. Give them one length."
            )
        return self.lengths[0] if length is None else length

    def _factors(self, node: Node) -> list[Factor]:
        seen = None
        if node.name in self.masked:
            seen = Seen(node.name, copies(node, node.conditionals[0].family), "binary", node.latex)
        scopes = [Scope.STEP if node.per_step else Scope.POINT]
        if node.shared:
            scopes = [Scope.SHARED]
        elif node.previous is not None:
            scopes = [Scope.FIRST, Scope.NEXT]
        length = self.length_of(node) if node.per_step else sp.S.One
        return [
            Factor(node, *conditional, scope, scope.occurrences(length), seen)
            for conditional, scope in zip(node.conditionals, scopes, strict=True)
            if scope.occurrences(length) != 0
        ]

    def _per_point(self, factor: Factor) -> Factor:
        """Figures are in nats per data point, so what occurs once in all counts 1/N."""
        if factor.scope is not Scope.SHARED:
            return factor
        return replace(factor, count=sp.Pow(self.n_points, -1))

    def unused_name(self, name: str) -> str:
        """The name, with underscores added until the network has no symbol of that name."""
        taken = (self.params, self.dims, self.nodes, self.inputs, self.functions)
        while any(name in names for names in taken):
            name += "_"
        return name

    @property
    def points_name(self) -> str:
        """The key in `dims` of the number of data points."""
        return self.unused_name("N") if self.n_points is None else self.n_points.name

    def param_names(self, names: Any, what: str) -> list[str]:
        """Parameters as the user named them: one or several, by name or by symbol."""
        listed = [names] if isinstance(names, str | Variable) else names
        if not isinstance(listed, Iterable):
            raise SymlimitsError(f"{what} takes parameter names, not {names!r}.")
        return [look_up(self.params, name, what, "parameter").name for name in listed]


def look_up(known: dict[str, Any], name: Any, what: str, kind: str) -> Any:
    """The entry for a name or a symbol."""
    key = getattr(name, "name", name)
    if not (isinstance(key, str) and key in known):
        choices = f"The {kind}s are {', '.join(known)}." if known else f"There are no {kind}s."
        raise UnknownName(f"{what} names {key!r}, which is no {kind} here. {choices}")
    return known[key]


class UnknownName(SymlimitsError, KeyError):
    """A KeyError too, so that results behave as mappings."""

    __str__ = SymlimitsError.__str__


def _in_order(given: Sequence[Node]) -> list[Node]:
    for node in given:
        if not isinstance(node, Node):
            raise SymlimitsError(
                f"A network is made of nodes, such as sl.observed(...), not {node!r}."
            )
    if not given:
        raise SymlimitsError("A network needs at least one node: sl.Network(y).")
    done: dict[Node, None] = {}
    pending = [(node, False) for node in reversed(given)]
    visited = set()
    while pending:
        node, parents_done = pending.pop()
        if parents_done:
            done[node] = None
        elif node not in visited:
            visited.add(node)
            pending.append((node, True))
            pending += [(p, False) for p in reversed(node.parents) if isinstance(p, Node)]
        if len(visited) > MAX_NODES:
            raise SymlimitsError(
                f"The network has more than the limit of {MAX_NODES} nodes. "
                "Join like nodes into one with a shape, or into a chain."
            )
    return list(done)


def _with_priors(used: Iterable[Variable]) -> list[Param]:
    """The parameters that have a prior, each after those that its prior uses."""
    found: dict[Param, None] = {}

    def visit(variable: Variable) -> None:
        if isinstance(variable, Param) and variable.prior is not None and variable not in found:
            for other in sorted(variable.prior.variables, key=canonical_order):
                visit(other)
            found[variable] = None

    for variable in used:
        visit(variable)
    return list(found)


def _unused_dim(name: str, used: Iterable[Variable]) -> Dim:
    taken = {variable.name for variable in used}
    while name in taken:
        name += "_"
    return Dim(name)


def _described(variable: Variable) -> str:
    prior = getattr(variable, "prior", None)
    more = "" if prior is None else f" with a {prior.family.name} prior"
    return f"a {_KINDS[type(variable)]} of shape {variable.shape}{more}"


def _check_names(used: Iterable[Any]) -> list[Any]:
    by_name: dict[str, Any] = {}
    for variable in used:
        if (other := by_name.setdefault(variable.name, variable)) != variable:
            kinds = map(_described, (other, variable))
            raise SymlimitsError(
                f"Two things are named {variable.name!r}: {' and '.join(kinds)}. "
                "Rename one, or declare it once and use that."
            )
    return list(by_name.values())
