"""The statements that update one block of q: sums, then definitions, and then a kernel.

Every array is in index form, and is that of one occurrence of its scope. An array that holds the
nodes of other blocks stands for its mean under them, which `EMProgram.mean` writes out.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product, starmap
from typing import NamedTuple

import sympy as sp

from ...expressions import Scope, Tensor, Variable, derivative, fresh_indices, gradient, variables
from ...graph import Node
from ..expectations.rules import covariance, in_canonical_order, mean_slot
from ..posterior.blocks import LatentBlock, TermSource
from ..posterior.derivatives import Derivatives
from ..posterior.free_form import draws_of
from ..posterior.gaussian import slope, within_units


class SumOver(NamedTuple):
    """Adds each array to its slot, over all occurrences of `scope` that see a row of the block.

    So the rows of a plate add into their point, and all points into a shared node. `is_prior` is
    true of terms from the block's own factors. A first q takes in the others step by step.
    """

    scope: Scope
    is_prior: bool
    arrays: dict[Variable, sp.Expr]


class Let(NamedTuple):
    """Gives a slot the value of an array in the block's earlier slots."""

    slot: Variable
    array: sp.Expr


class WeighStates(NamedTuple):
    """The kernel that normalises exp(`log_weight`) over the states of each unit.

    A state is a joint value of the block's finite and numeric nodes, and the statements before the
    kernel hold for each. With `moves`, which give the log potential of a state and the one before
    it, the kernel is forward-backward. No move changes the `static` nodes.
    """

    log_weight: sp.Expr
    moves: tuple[SumOver, ...] | None = None
    static: tuple[Node, ...] = ()


class SolveGaussian(NamedTuple):
    """The kernel that gives the moments of q(x) ∝ exp(bᵀx - xᵀPx / 2), by smoothing in a chain.

    `parts` has the slot of b's entries for u under (u,), and that of P's for u and v under (u, v).
    Pairs are in the order of `GaussianBlock.stacked`, and a part that is left out is 0. For a node
    w that the block is given, (u, w) has what joins the two in P. The slopes are -P⁻¹ times that.
    """

    parts: dict[tuple[Variable, ...], Variable]


class AscendGaussian(NamedTuple):
    """The kernel that climbs to the best Gaussian over `stacked` by natural-gradient steps.

    Its objective is the entropy plus the one slot that the sums fill, which is the mean log joint.
    """

    stacked: tuple[Variable, ...]
    given: tuple[Node, ...] = ()

    def slopes(self, mean: sp.Expr) -> Derivatives:
        """The mean gradient and negative Hessian of log p, from its mean in the moments of q.

        By Price's theorem, the mean Hessian is twice the gradient in the covariance. Where the mean
        is taken over draws of u, the gradient in those is under (draws_of(u),), and that in a
        slope is under its slot too. The Hessian's part within units is under (u, v, its slot).
        """
        held, means = variables(mean), in_canonical_order(*map(mean_slot, self.stacked))
        of_outer = starmap(slope, product(self.stacked, self.given))
        firsts = *means, *map(draws_of, self.stacked), *of_outer
        found: Derivatives = {(slot,): gradient(mean, slot) for slot in firsts if slot in held}
        for u, v in combinations_with_replacement(means, 2):
            for slot, shared in (covariance(u, v), 0), (within_units(u, v), 1):
                if slot in held:
                    k = fresh_indices(u.axes[:shared])
                    i, j = fresh_indices(u.axes[shared:]), fresh_indices(v.axes[shared:])
                    orders = [(*k, *i, *j), (*k, *j, *i)] if u == v else [(*k, *i, *j)]
                    hessian = sp.Add(*(derivative(mean, slot, at) for at in orders))
                    found[(u, v, slot) if shared else (u, v)] = Tensor(-hessian, *k, *i, *j)
        return found


@dataclass(frozen=True, eq=False)
class BlockUpdate:
    """The best q of one block, given the others.

    `log_densities` are the terms that the statements were derived from, in the block's `own`
    values. Without a `kernel`, the definitions are the arguments of q. If the units of the block
    depend on each other, the statements run for one unit at a time: `entry_by_entry`.
    """

    block: LatentBlock
    log_densities: dict[TermSource, sp.Expr]
    sums: tuple[SumOver, ...]
    lets: tuple[Let, ...] = ()
    kernel: WeighStates | SolveGaussian | AscendGaussian | None = None
    entry_by_entry: bool = False
