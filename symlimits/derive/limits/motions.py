"""The motions of a latent along which a converged q is stationary.

Each is a shift or a scaling of a coordinate that ranges over the whole real line: z, log z or the
logits. So it maps the support onto itself, and a Gaussian in that coordinate to another one. Moving
q with the velocity v changes F by ⟨v·∂log p/∂z + div v⟩, and that is the borrowed equation.
"""

from collections.abc import Callable

import sympy as sp

from ...expressions import (
    Tensor,
    Total,
    Variable,
    algebra,
    derivative,
    differential,
    entry_of,
    fresh_indices,
    open_array,
    put_in,
    shape_of,
)
from ...families import Family
from ...families.templates import SWITCHES

# A "scale" multiplies z or its odds by a number, and a "power" raises them to one.
_VELOCITIES: dict[str, dict[str, Callable[[sp.Expr], sp.Expr]]] = {
    "real": {"scale": lambda z: z, "shift": lambda z: sp.S.One},
    "positive": {"scale": lambda z: z, "power": lambda z: z * sp.log(z)},
    "unit": {
        "scale": lambda z: z * (1 - z),
        "power": lambda z: z * (1 - z) * (sp.log(z) - sp.log(1 - z)),
    },
    "simplex": {"power": lambda z: z * sp.log(z)},
}
_VELOCITIES["nonnegative"] = _VELOCITIES["positive"]


def motions_of(family: Family) -> list[str]:
    """None serves an edge or a jump, where integration by parts leaves a boundary term."""
    x, *arguments = (Variable(name, (), "positive") for name in ("the value", *family.domains))
    jumps = not family.ranks and sp.S(family.log_density(x, *arguments)).has(*SWITCHES)
    return [] if jumps or family.ends else list(_VELOCITIES.get(family.support, ()))


def velocity(domain: str, motion: str, z: sp.Expr) -> sp.Expr:
    """For an array z of values, in its shape. On a simplex its entries sum to 0."""
    at, entry = open_array(z)
    change = _VELOCITIES[domain][motion](entry)
    return Tensor(change - entry * Total(change, at[-1]) if domain == "simplex" else change, *at)


def response(family: Family, motion: str, x: sp.Expr, arguments: tuple[sp.Expr, ...]) -> sp.Expr:
    """v·∂log p/∂x + div v for one draw x: how its own density and q's entropy answer."""
    z = Variable("the value", shape_of(x), family.support)
    v, at = velocity(family.support, motion, z), fresh_indices(z.axes)
    log_p = sp.S(family.log_density(z, *arguments))
    change = differential(log_p, z, lambda entry: entry_of(v, entry.args[1:]))
    if family.support != "simplex":
        change += Total(derivative(entry_of(v, at), z, at), *at)
        return put_in(algebra.cancel(change) if family.support == "unit" else change, {z: x})
    # It has K - 1 free coordinates, and their log Jacobian is Σ log z.
    divergence = Total(entry_of(v, at) / entry_of(z, at), *at) + z.shape[0] - 1
    return put_in(change + divergence, {z: x})
