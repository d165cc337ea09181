"""A joint Gaussian block in an exported algorithm: over several nodes, or along a chain."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import sympy as sp

from ..derive.expectations.rules import covariance, mean_slot
from ..derive.posterior.exponential_form import entry_of
from ..derive.posterior.gaussian import GaussianBlock
from ..derive.program import EMProgram, SolveGaussian
from ..expressions import (
    Dim,
    Entry,
    Index,
    Scope,
    Tensor,
    Variable,
    fresh_indices,
    replace_entries,
)
from ..graph import Node
from ..lowering.rows import Held
from .function import AlgorithmFunction, formula
from .parts import Mean, Stored, by_scope, seen_from, slot, unpack


class GaussianWriter:
    """The log joint is quadratic in the nodes, whose entries lie end to end in one vector."""

    def __init__(self, program: EMProgram, block: GaussianBlock) -> None:
        self.block, self.nodes, self.level = block, block.nodes, block.level
        self.statements = program.update(block)
        self.label = "_".join(node.name for node in self.nodes)
        self.is_vector = len(self.nodes) == len(self.nodes[0].shape) == 1
        self.size = self.nodes[0].shape[0] if self.is_vector else Dim(f"n_{self.label}")
        kinds = [("mean", 1, self.level, "real"), ("cov", 2, self.level, "spd")]
        kinds += [("cross", 2, Scope.NEXT, "zero")] * block.is_chain
        self.stored = [
            Stored(slot(f"{self.label}_{word}", (self.size,) * rank, level), level, start)
            for word, rank, level, start in kinds
        ]
        self._node_of = {v: n for n in self.nodes for v in (n, n.previous) if v is not None}
        self._means = {v: self._slot(f"{v.label}_mean", v) for v in self._node_of}
        self._covs = {
            (u, v): self._slot(f"{u.label}_cov" if u == v else f"cov_{u.label}_{v.label}", u, v)
            for u, v in itertools.product(self._node_of, repeat=2)
        }

    def _slot(self, name: str, *of: Variable) -> Variable:
        return slot(name, sum((v.shape for v in of), ()), self.level, identity="view")

    def renamed(self, expr: sp.Expr) -> sp.Expr:
        """With names that read well in the place of the derivation's slots."""
        for v, mean in self._means.items():
            expr = replace_entries(expr, mean_slot(v), partial(Entry, mean))
        for (u, v), cov in self._covs.items():
            expr = replace_entries(
                expr, covariance(mean_slot(u), mean_slot(v)), partial(Entry, cov)
            )
        return expr

    def _entries(self, function: AlgorithmFunction, *nodes: Node) -> str:
        return " + ".join(" * ".join(map(function.size, n.shape)) or "1" for n in nodes) or "0"

    def prepare(self, function: AlgorithmFunction) -> None:
        if not self.is_vector:
            code = self._entries(function, *self.nodes)
            function.dims[self.size] = function.block.name(code, self.size.name)

    def read(self, function: AlgorithmFunction) -> None:
        unpack(function, self.stored)
        mean, cov, *cross = (function.held[stored.variable] for stored in self.stored)
        for v, variable in self._means.items():
            function.held[variable] = self._view(function, mean, v)._replace(
                lag=v not in self.nodes
            )
        for (u, v), variable in self._covs.items():
            lags = u not in self.nodes, v not in self.nodes
            if lags[0] == lags[1]:
                function.held[variable] = self._view(function, cov, u, v)._replace(lag=lags[0])
            else:
                whole = cross[0]._replace(code=cross[0].code + ".mT" * lags[0])
                function.held[variable] = self._view(function, whole, u, v)

    def _view(self, function: AlgorithmFunction, whole: Held, *of: Variable) -> Held:
        if self.is_vector:
            return whole
        places = (self.nodes.index(self._node_of[v]) for v in of)
        cuts = (
            ":".join(self._entries(function, *self.nodes[: n + k]) for k in (0, 1)) for n in places
        )
        shape = function.shape(sum((v.shape for v in of), ()), whole.level)
        code = function.block.emit(f"{whole.code}[..., {', '.join(cuts)}].reshape({shape})")
        return whole._replace(code=code)

    def update(self, function: AlgorithmFunction, mean: Mean) -> dict[str, str]:
        sums, kernel = self.statements.sums, self.statements.kernel
        assert isinstance(kernel, SolveGaussian)

        def part(at: tuple[Index, ...], *of: Any) -> dict[Scope, sp.Expr]:
            return by_scope(sums, kernel.parts[of], at, mean) if of in kernel.parts else {}

        def line(word: str, array: sp.Expr, scope: Scope, *of: Node) -> str:
            variable = self._slot(f"{'_'.join(dict.fromkeys(n.name for n in of))}_{word}", *of)
            function.define(variable, array, scope, formula(variable.name, array))
            code, rows = function.in_full(variable, scope), function.shape((), scope)[:-1]
            sizes = ", ".join(self._entries(function, node) for node in of)
            return code if self.is_vector else f"np.reshape({code}, {rows}{sizes}))"

        def total(word: str, *of: Node) -> str:
            at, entries = fresh_indices(sum((node.shape for node in of), ())), []
            for lag, by in ((False, of), (True, [node.previous for node in of])):
                for scope, entry in part(at, *by).items():
                    name = f"{word}_from_{'after' if lag else scope}"
                    array = seen_from(function, Tensor(entry, *at), scope, self.level, name, lag)
                    entries.append(entry_of(array, at))
            return line(word, Tensor(sp.Add(*entries), *at), self.level, *of)

        def coupling(u: Node, v: Node) -> str:
            at = fresh_indices(u.shape + v.shape)
            array = Tensor(sp.Add(*part(at, u, v.previous).values()), *at)
            return line("coupling", array, Scope.NEXT, u, v)

        def matrix(entry: Callable[[Node, Node], str]) -> str:
            rows = [[entry(u, v) for v in self.nodes] for u in self.nodes]
            table = ", ".join(f"[{', '.join(row)}]" for row in rows)
            return rows[0][0] if len(rows) == 1 else f"np.block([{table}])"

        linear = [total("linear", node) for node in self.nodes]
        pairs = itertools.combinations_with_replacement(self.nodes, 2)
        upper = {pair: total("precision", *pair) for pair in pairs}
        arrays = [linear[0] if len(linear) == 1 else f"np.concatenate([{', '.join(linear)}], -1)"]
        arrays.append(matrix(lambda u, v: upper.get((u, v)) or f"{upper[v, u]}.mT"))
        arrays += [matrix(coupling)] if self.block.is_chain else []
        call = f"smooth({', '.join(arrays)}, {function.before})"
        call = call if self.block.is_chain else f"gaussian_moments({', '.join(arrays)})"
        moments = function.block.name(call, "moments")
        return {stored.variable.name: f"{moments}[{n}]" for n, stored in enumerate(self.stored)}

    def entropy(self, function: AlgorithmFunction, mean: Mean) -> str:
        _, cov, *cross = (function.held[stored.variable].code for stored in self.stored)
        call = f"chain_entropy({cov}, {cross[0]}, {function.before})" if cross else None
        return f"{call or f'gaussian_entropy({cov})'} / {function.counts[Scope.POINT]}"
