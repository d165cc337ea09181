"""Quadrature nodes and draws from a closed-form q, for means that Q and Q̄ need and F does not."""

from collections.abc import Container, Sequence
from functools import lru_cache

import numpy as np
import sympy as sp

from ....derive.expectations.rules import stand_in
from ....derive.posterior.conditional import ConditionalQ
from ....derive.posterior.free_form import DRAWS, FreeFormBlock, draws_of, own
from ....expressions import Entry, Scope, Tensor, opened, shape_of
from ....families.domains import natural_ends
from ....lowering import Values, evaluate
from ....quadrature.coordinates import IntervalMap
from ....quadrature.grids import Grid, integrate
from ..states import normalise
from .frame import Arrays, Frame, with_axes

_MOST_NODES = 200


def _arguments(conditional: ConditionalQ, values: Values) -> list[np.ndarray]:
    """Each with the axes (states, rows, *place, *those of one draw)."""
    return [with_axes(evaluate(a, values), len(shape_of(a))) for a in _arrays(conditional)[1:]]


@lru_cache(maxsize=256)
def _arrays(conditional: ConditionalQ) -> list[sp.Expr]:
    """The log density, and then each argument, as arrays over the place."""
    place, arguments = conditional.place, conditional.arguments.values()
    entries, log_density = map(opened, arguments), sp.S.Zero
    if conditional.numeric:
        x = Entry(conditional.variable, *place)
        log_density = sp.S(conditional.form.family.log_density(x, *arguments))
    return [Tensor(log_density, *place), *(Tensor(entry, *place, *at) for at, entry in entries)]


def quadrature_nodes(conditional: ConditionalQ, values: Values) -> Arrays:
    """For each entry of a node with a scalar family."""
    variable, log_density = conditional.variable, _arrays(conditional)[0]
    batch = np.broadcast_shapes(*(array.shape for array in _arguments(conditional, values)))
    coordinates = IntervalMap(*(np.array(float(end)) for end in natural_ends(variable.domain)))
    nodes = np.zeros(())

    def log_integrand(x: np.ndarray) -> np.ndarray:
        nonlocal nodes
        nodes, log_jacobian = coordinates(x[..., 0])
        found = evaluate(log_density, {**values, variable.key: nodes}) + log_jacobian
        return np.where(found < np.inf, found, -np.inf)

    log_terms = integrate(log_integrand, Grid.standard(batch, 1), True, _MOST_NODES).log_terms
    weights = normalise(log_terms)[0]
    nodes = np.where(weights > 1e-16, nodes, np.take_along_axis(nodes, weights.argmax(0)[None], 0))
    of_nodes, of_weights = conditional.quadrature
    return {of_nodes.key: np.moveaxis(nodes, 0, -1), of_weights.key: np.moveaxis(weights, 0, -1)}


def draws(
    block: FreeFormBlock,
    conditionals: Sequence[ConditionalQ],
    arrays: Arrays,
    frame: Frame,
    scope: Scope,
    wanted: Container[str],
) -> Arrays:
    """Seeded, and independent between the rows: first a state, then each conditional."""
    if not any(draws_of(variable).key in wanted for variable in block.variables):
        return {}
    rng = np.random.default_rng([frame.chunk.start, *block.nodes[0].name.encode()])
    weights = arrays[block.weights.key]
    rows = 1 if block.level is Scope.SHARED else frame.count(scope)
    batch = (frame.values[DRAWS.key], rows, *weights.shape[2:])
    chosen = (rng.random(batch)[:, None] > np.cumsum(weights, 0)[:-1]).sum(1)
    values = dict(frame.values)
    for slot in block.slots:
        if (array := arrays.get(slot.key)) is not None:
            at = chosen.reshape(batch + (1,) * (array.ndim - len(batch)))
            values[slot.key] = np.take_along_axis(array, at, 0) if len(array) > 1 else array
    for conditional in reversed(conditionals):
        size = batch[:2] + frame.shape([index.size for index in conditional.place])
        arguments = _arguments(conditional, values)
        values[conditional.variable.key] = conditional.form.family.sample(rng, size, *arguments)
    for node in block.padded:
        seen, known = (values[stand_in(role, node).key] for role in ("seen", "known"))
        values[own(node).key] = known + (1 - seen) * values[own(node).key]
    return {
        draws_of(v).key: np.broadcast_to(array, batch[:2] + array.shape[2:]).swapaxes(0, 1)[None]
        for v in block.variables
        if (array := values.get(own(v).key)) is not None
    }
