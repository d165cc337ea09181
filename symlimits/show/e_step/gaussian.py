"""The update of a Gaussian block: by its precision where that is exact, and else by conditions."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp

from ...derive.posterior.free_form import own
from ...derive.posterior.gaussian import GaussianBlock
from ...derive.program import SolveGaussian
from ...expressions import (
    NotDifferentiable,
    Scope,
    Tensor,
    Variable,
    gradient,
    multiply_out,
    variables,
)
from ...families.gaussian import MULTIVARIATE_NORMAL, NORMAL
from ...graph import Node
from ...printing import AtStep, Equation, Notation, Paragraph, Timeless, phrase, prose
from .averages import Averages, opened
from .glossary import Glossary, listing, q_of
from .recognised import in_families
from .recursions import gaussian_smoother


class GaussianSteps:
    """`steps` derive it. The `result` for a node is given the other nodes of the block."""

    def __init__(self, averages: Averages, block: GaussianBlock) -> None:
        self.block, self._averages, self._glossary = block, averages, Glossary(block.nodes)
        kernel = averages.update.kernel
        self._is_closed = isinstance(kernel, SolveGaussian)
        self._parts = kernel.parts if isinstance(kernel, SolveGaussian) else {}
        if not self._is_closed:
            self.steps = list(self._conditions())
        else:
            self.steps = list(self._chain() if block.is_chain else self._independent())

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        averages = self._averages
        if not self._is_closed:
            return None, {}
        found = None
        if not self.block.is_chain:
            log_density = averages.total(self._holding(node), averages.cases()[-1])
            found = in_families(log_density, node, (), [NORMAL, MULTIVARIATE_NORMAL])
        if found is None:
            return (MULTIVARIATE_NORMAL if node.shape else NORMAL).name, {}
        arguments = {}
        for name, array in found.arguments.items():
            at, body = opened(array)
            body = self._glossary.in_nodes(averages.written_out(body))
            arguments[name] = Tensor(body, *found.place, *at)
        return found.family, arguments

    def _holding(self, node: Node) -> list[tuple[Scope, sp.Expr]]:
        terms = self._averages.update.log_densities.items()
        return [(source.scope, expr) for source, expr in terms if own(node) in variables(expr)]

    def _derivative(self, nodes: tuple[Variable, ...], case: Scope | None) -> sp.Expr | None:
        """In one node, the gradient at 0. In two, minus the Hessian. None if it is 0."""
        if nodes not in self._parts:
            return None
        at, body = opened(
            self._averages.summed(self._averages.update.sums, self._parts[nodes], case)
        )
        body = multiply_out(body) if nodes[1:] else body
        return None if body == 0 else Tensor(body, *at)

    def _blocks(
        self, symbol: str, case: Scope | None, *sides: Sequence[Variable]
    ) -> Iterator[Equation]:
        """Those of a vector or matrix that are not 0. Of a symmetric matrix, the upper ones."""
        rows, *columns = sides
        chosen: list[tuple[Variable, ...]] = [(row,) for row in rows]
        if columns:
            symmetric = columns[0] == rows
            chosen = [(u, v) for n, u in enumerate(rows) for v in columns[0][n * symmetric :]]
        single, found = len(self.block.nodes) == 1, False
        for nodes in chosen:
            if (array := self._derivative(nodes, case)) is not None:
                places = ", ".join(f"#{n + 1}" for n in range(len(nodes)))
                left = phrase(f"{symbol}[{places}]", *map(Timeless, nodes))
                shown = AtStep(array, sp.S.One) if case is Scope.FIRST else array
                yield Equation(phrase(symbol) if single else left, shown)
                found = True
        if not found:
            yield Equation(phrase(symbol), sp.S.Zero)

    def _stacking(self) -> Paragraph:
        nodes = self.block.nodes
        if len(nodes) == 1 and len(nodes[0].shape) < 2:
            return Paragraph()
        blocks = " Blocks that are not shown are 0, or follow by symmetry." * (len(nodes) > 1)
        return prose(f"Take all entries of #1 as one vector.{blocks} ", listing(nodes))

    def _independent(self) -> Iterator[Any]:
        nodes = self.block.nodes
        yield Paragraph(
            self._stacking(),
            prose(
                "The terms are quadratic, so $q$ is Gaussian. Its precision $P$ is minus their "
                "Hessian, and $b$ is their gradient at 0:"
            ),
        )
        for case in self._averages.cases():
            step = {Scope.FIRST: "_1", Scope.NEXT: "_t", None: ""}[case]
            yield from self._blocks(f"P{step}", case, nodes, nodes)
            yield from self._blocks(f"b{step}", case, nodes)
        yield Equation(q_of(nodes), phrase(r"\mathcal{N}(P^{-1} b, P^{-1})"))
        yield prose("Its mean and covariance give all the moments that the other updates need.")

    def _chain(self) -> Iterator[Any]:
        nodes = self.block.nodes
        earlier = [node.previous for node in nodes if node.previous is not None]
        yield Paragraph(
            self._stacking(),
            prose(
                "The terms are quadratic, so $q$ is a Gaussian chain. Take those of step $t$. "
                "Minus their Hessian has the blocks $J_t$ in that step, $U_t$ in the step before, "
                "and $O_t$ between the two. Their gradient at 0 is $b_t$ in that step and $g_t$ "
                "in the step before. At the first step, and at each later one,"
            ),
        )
        yield from self._blocks("J_1", Scope.FIRST, nodes, nodes)
        yield from self._blocks("b_1", Scope.FIRST, nodes)
        yield from self._blocks("J_t", Scope.NEXT, nodes, nodes)
        yield from self._blocks("U_t", Scope.NEXT, earlier, earlier)
        yield from self._blocks("O_t", Scope.NEXT, nodes, earlier)
        yield from self._blocks("b_t", Scope.NEXT, nodes)
        yield from self._blocks("g_t", Scope.NEXT, earlier)
        yield from gaussian_smoother(self._averages.graph.length_of(nodes[0]))

    def _conditions(self) -> Iterator[Any]:
        """In first derivatives alone, which also serve a density with a kink."""
        block = self.block
        kind = " with independent entries" if block.is_diagonal else " chain" * block.is_chain
        yield prose(
            f"Here $q$ has no closed form. It is the best Gaussian{kind} in the vector $x$ of all "
            "entries of #1.",
            listing(map(Timeless, block.nodes)),
        )
        if block.transformed:
            yield prose(
                "For #1, $x$ holds unconstrained coordinates, such as the logarithm of a positive "
                "number, and the terms gain the log Jacobian of that change.",
                listing(map(Timeless, block.transformed)),
            )
        yield prose(
            r"Write $x = m + L\epsilon$, with $\epsilon$ standard normal. The entropy is "
            r"$\log |L|$ plus a constant. So with $g$ the gradient of the terms in $x$, $F$ is "
            "stationary in $m$ and $L$ where"
            + ", on the diagonal of the second equation,"
            * block.is_diagonal
        )
        yield Equation(phrase(r"\mathrm{E}_q[g]"), sp.S.Zero)
        yield Equation(phrase(r"\mathrm{E}_q[g\,(x - m)^\top]"), -Notation("I"))
        if not (block.is_chain or block.transformed):
            yield from self._gradients()
        draws = " It takes the means without a closed form over fixed quasi-random draws."
        drawn = self._averages.program.uses_draws
        yield prose("A fit climbs to that point by natural-gradient steps." + draws * drawn)

    def _gradients(self) -> Iterator[Any]:
        averages, equations = self._averages, []
        if len(averages.cases()) > 1:
            return
        for node in self.block.nodes:
            try:
                parts = [(scope, gradient(e, own(node))) for scope, e in self._holding(node)]
            except NotDifferentiable:
                return
            left = phrase("g[#1]", Timeless(node)) if self.block.nodes[1:] else phrase("g")
            equations.append(self._glossary.equation(left, averages.total(parts, None)))
        yield from (Paragraph("The gradient is"), *equations)
