"""The mean-field bound as a function of the parameters, where all points have the same logits.

Its derived gradient takes six exponentials and logarithms for each point, unit and bit. The kernel
needs one for the gradient in the offsets and slopes. So the M-step gets the bound's tangent in
those, laid afresh at whichever parameters it tries, and derives only the rest of the chain rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import sympy as sp

from .....derive.explicit import bounds
from .....expressions import Entry, Expect, RandomSlot, Total, derivative, fresh_indices
from .....graph import Factor, Node
from .....lowering import Values
from ....expectations.posterior import ScopePosterior
from ....kernels.bits import mean_field as kernel
from ....m_step.hessian import Whole
from ...stack import Stack

Arrays = dict[str, np.ndarray]


def _slot(role: str, *nodes: Node) -> RandomSlot:
    names = " ".join(node.key for node in nodes)
    return RandomSlot(f"tangent {role} {names}", sum((node.axes for node in nodes), ()))


@lru_cache(maxsize=128)
def tangent(factor: Factor) -> sp.Expr:
    at, _, _, (logits,) = factor.whole
    terms = [Entry(_slot("rest", factor.node), *at)]
    terms.append(Entry(_slot("offset", factor.node), *at) * bounds.at_zero(logits))
    for parent in bounds.latents_in(logits):
        own = fresh_indices(parent.axes)
        slope = Entry(_slot("slope", factor.node, parent), *at, *own)
        terms.append(Total(slope * derivative(logits, parent, own), *own))
    # The rest changes with the parameters too, so it must not be dropped as a constant.
    return Expect(Whole(sp.Add(*(Total(term, *at) for term in terms))))


def slots_of_tangent(
    units: kernel.Units,
    phi: np.ndarray,
    xi: np.ndarray,
    shares: np.ndarray,
    children: Stack,
    parents: Stack,
) -> Arrays:
    """`shares` has each point's weight in the mean. The stacks are of the units and the bits."""
    terms, of_offsets, of_slopes = kernel.bound_and_gradients(units, phi, xi, shares)
    rest = terms - of_offsets * units.offsets[:, 0] - np.sum(of_slopes * units.slopes[..., 0], 0)
    arrays = {}
    for node, place in children.places.items():
        shape = children.shapes[node]
        for role, array in ("rest", rest), ("offset", of_offsets):
            arrays[_slot(role, node).key] = array[place].reshape(1, 1, *shape)
        for parent, own in parents.places.items():
            block = of_slopes[own, place].T.reshape(1, 1, *shape, *parents.shapes[parent])
            arrays[_slot("slope", node, parent).key] = block
    return arrays


@dataclass(frozen=True)
class WithTangent(ScopePosterior):
    """`lay` gives the tangent's slots from the parameters and the points' shares."""

    lay: Callable[[Values, np.ndarray], Values] = field(kw_only=True)

    def within(self, values: Values) -> Arrays:
        shares = self.weights[0] / (self.count or 1.0)
        return _OnDemand(super().within(values), lambda: self.lay(values, shares))


class _OnDemand(dict):
    """The statistics are measured without a tangent, so it waits until code reads a slot."""

    def __init__(self, known: Values, more: Callable[[], Values]) -> None:
        super().__init__(known)
        self._more = more

    def __missing__(self, key: str) -> np.ndarray:
        more = self._more()
        self.update(more)
        return more[key]
