"""A network's nodes in order, its names, and its factors."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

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

Named = TypeVar("Named")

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
        roots = [p for factor in own for p in _with_priors(factor.variables)]
        with_priors = _parents_first(roots, lambda p: _with_priors(p.prior.variables))
        priors = [Factor(p, p.prior[0], p.prior[1], Scope.SHARED, sp.S.One) for p in with_priors]
        used += [v for f in priors for v in sorted(f.variables, key=canonical_order)]
        used += [*self.nodes.values(), *(v for f in own for v in f.count.free_symbols)]
        used += [size for variable in used for size in variable.axes if isinstance(size, Dim)]
        self.shared = [node for node in self.nodes.values() if node.shared]
        self.points_name = _unused("N", {v.name for v in used})  # its key in `dims`
        self.n_points = Dim(self.points_name) if self.shared or priors else None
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
        """The node's own density: one factor, or a chain's first step and its later ones."""
        return self._own[node]

    @cached_property
    def chains(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.previous is not None]

    @cached_property
    def lengths(self) -> list[sp.Expr]:
        """The lengths of the chains, or of the plate. With `per_step` inputs alone, that is T."""
        found = dict.fromkeys(n.length for n in self.nodes.values() if n.length is not None)
        stepping = any(node.per_step for node in self.nodes.values())
        return list(found) or ([Dim("T")] if stepping else [])

    def _check_one_plate(self) -> None:
        """Chains of different lengths may stand side by side, but a plate is alone."""
        for node in self.nodes.values() if len(self.lengths) > 1 else ():
            inputs = (parent for parent in node.parents if isinstance(parent, Input))
            if node.repeat is not None or any(parent.length is not None for parent in inputs):
                raise SymlimitsError(
                    f"Node {node.name!r} repeats along {node.length}, and a network has one such "
                    f"dim. This one has {too_many_lengths(self.lengths)}"
                )

    def length_of(self, variable: Variable) -> sp.Expr:
        """The length of the chain or plate along which a node or an input repeats."""
        length = getattr(variable, "length", None)
        if length is None and len(self.lengths) > 1:
            raise SymlimitsError(
                f"{variable.name!r} varies by step, but the chains have the lengths "
                f"{self.lengths}. Give them one length."
            )
        return self.lengths[0] if length is None else length

    def _factors(self, node: Node) -> list[Factor]:
        """Makes a factor of each of the node's conditionals, but of none that never occurs."""
        seen = None
        if node.name in self.masked:
            seen = Seen(node.name, copies(node, node.conditionals[0].family), "binary", node.latex)
        scopes = [Scope.SHARED if node.shared else Scope.STEP if node.per_step else Scope.POINT]
        if node.previous is not None:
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
        return _unused(name, self.params | self.dims | self.nodes | self.inputs | self.functions)

    def param_names(self, names: object, what: str) -> list[str]:
        """Parameters as the user named them: one or several, by name or by symbol."""
        listed = [names] if isinstance(names, str | Variable) else names
        if not isinstance(listed, Iterable):
            raise SymlimitsError(f"{what} takes parameter names, not {names!r}.")
        return [look_up(self.params, name, what, "parameter").name for name in listed]


def look_up(known: dict[str, Named], name: object, what: str, kind: str) -> Named:
    """Finds the entry for a name or a symbol. `what` and `kind` are the words for its error."""
    key = getattr(name, "name", name)
    if not (isinstance(key, str) and key in known):
        choices = f"The {kind}s are {', '.join(known)}." if known else f"There are no {kind}s."
        raise UnknownName(f"{what} names {key!r}, which is no {kind} here. {choices}")
    return known[key]


class UnknownName(SymlimitsError, KeyError):
    """A KeyError too, so that results behave as mappings."""

    __str__ = SymlimitsError.__str__


def _in_order(given: Sequence[Node]) -> list[Node]:
    """Checks the nodes of a network, and lists them with their ancestors, parents first."""
    for node in given:
        if not isinstance(node, Node):
            raise SymlimitsError(
                f"A network is made of nodes, such as sl.observed(...), not {node!r}."
            )
    if not given:
        raise SymlimitsError("A network needs at least one node: sl.Network(y).")
    nodes = _parents_first(given, lambda node: [p for p in node.parents if isinstance(p, Node)])
    if len(nodes) > MAX_NODES:
        raise SymlimitsError(
            f"The network has more than the limit of {MAX_NODES} nodes. "
            "Join like nodes into one with a shape, or into a chain."
        )
    return nodes


def _parents_first(roots: Sequence[Named], parents: Callable[[Named], list[Named]]) -> list[Named]:
    """Lists the roots and their ancestors, depth first. A long line would overflow a recursion."""
    done: dict[Named, None] = {}
    pending = list(reversed(roots))
    while pending:
        if waiting := [parent for parent in parents(pending[-1]) if parent not in done]:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return list(done)


def _with_priors(used: Iterable[Variable]) -> list[Param]:
    ordered = sorted(used, key=canonical_order)
    return [v for v in ordered if isinstance(v, Param) and v.prior is not None]


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _described(variable: Variable) -> str:
    prior = getattr(variable, "prior", None)
    more = "" if prior is None else f" with a {prior.family.name} prior"
    return f"a {_KINDS[type(variable)]} of shape {variable.shape}{more}"


def _check_names(used: Iterable[Any]) -> list:
    """Lists each variable once, and refuses two that have one name."""
    by_name: dict[str, Variable] = {}
    for variable in used:
        if (other := by_name.setdefault(variable.name, variable)) != variable:
            raise SymlimitsError(
                f"Two things are named {variable.name!r}: {_described(other)} and "
                f"{_described(variable)}. Rename one, or declare it once and use that. If it was "
                "declared again, as by a cell that was run twice, then some nodes still use the "
                "old one: declare those again too."
            )
    return list(by_name.values())
