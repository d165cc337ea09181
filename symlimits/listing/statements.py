"""The arrays and the two kinds of statement that a listing is made of."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy as sp

from ..expressions import Scope, Slot, Variable

BEFORE = Slot("before")  # for each step, the row of the step before it, or -1

# By the word that ends an array's name in code: its letter in print, its domain and its meaning.
# Any other word is an argument of a family, and means itself.
ROLES = {
    "probs": ("r", "simplex", "probabilities under $q$"),
    "pairs": (r"\rho", "unit", "probability of a state and the one before it"),
    "logits": (r"\Lambda", "real", "log weight of a state"),
    "log_moves": (r"\omega", "real", "log weight of a move"),
    "forward": (r"\alpha", "real", "logarithm of the forward message"),
    "backward": (r"\beta", "real", "logarithm of the backward message"),
    "values": ("x", "real", "value of the latent"),
    "free": ("u", "real", "unconstrained coordinate"),
    "widths": (r"\Delta", "nonnegative", ""),
    "weights": ("w", "simplex", "probability of a node of the quadrature"),
    "log_density": (r"\ell", "real", "log density at a node of the quadrature"),
    "mean": ("m", "real", "mean"),
    "var": ("v", "positive", "variance"),
    "cov": ("S", "spd", "covariance"),
    "cross": ("C", "real", "covariance with the step before"),
    "linear": ("b", "real", "linear coefficient"),
    "precision": ("P", "spd", "precision"),
    "coupling": ("O", "real", "block of the precision between a step and the one before"),
    "slope": ("A", "real", "slope of the mean in an outer node"),
    "link": ("J", "real", "block of the precision that joins a node to an outer one"),
    "filtered": ("V", "spd", "covariance of a step given the next one"),
    "carried": (r"\eta", "real", "linear coefficient once the earlier steps are integrated out"),
    "shift": (r"\kappa", "real", "full step of the mean"),
    "gradient": ("g", "real", "gradient of the objective in the mean"),
    "curvature": ("G", "spd", "mean negative Hessian of the log joint"),
    "cross_curvature": ("B", "real", "same between a step and the one before"),
    "score": (r"\zeta", "real", ""),
    "objective": ("f", "real", "part of the free energy that changes"),
    "concentration": ("a", "positive", "concentration"),
    "rate": ("b", "positive", "rate"),
    "df": (r"\nu", "positive", "degrees of freedom"),
    "xi": (r"\xi", "real", "quantity that a bound holds"),
    "term": ("c", "real", ""),
    "mass": (r"\bar{r}", "real", ""),
    "average": (r"\bar{m}", "real", ""),
    "scatter": (r"\bar{C}", "real", ""),
    "log_p": ("L", "real", "mean log density (or its bound)"),
    "entropy": ("E", "real", "entropy of $q$"),
}


class Named(Slot):
    """An array with a row for each occurrence of `level`. `Workspace.named` makes one.

    In print it is its `latex` with the nodes in `owners` below it. `stacks` are its axes for
    states, draws and the nodes of a quadrature. `now` is the array itself, unless this one reads it
    a step earlier.
    """

    level: Scope
    meaning: str
    owners: tuple[Variable, ...]
    stacks: tuple[sp.Expr, ...]
    now: "Named"

    @property
    def earlier(self) -> "Named":
        twin = Named(self.name, self.shape, self.domain, self.latex, identity=f"<{self._signature}")
        twin.__setstate__({**vars(self), "_signature": twin._signature})
        return twin

    def _sympystr(self, printer: Any) -> str:
        return self.name if self.now == self else f"{self.name}_before"

    def stacked(self, *stacks: sp.Expr) -> "Named":
        """One like it for each index of these first axes."""
        shape, identity = (*stacks, *self.shape), f"{stacks}{self._signature}"
        twin = Named(self.name, shape, self.domain, self.latex, identity=identity)
        own = {"shape": shape, "_signature": twin._signature, "now": twin}
        twin.__setstate__({**vars(self), **own, "stacks": (*stacks, *self.stacks)})
        return twin


class Define(NamedTuple):
    """Gives a named array or a parameter the value of an array, in each of its rows."""

    variable: Variable
    array: sp.Expr


class Call(NamedTuple):
    """Runs the function of this name in `lowering/runtime/for_algorithm.py`.

    The `arguments` are arrays, sizes, plain values, or containers of these. A scope stands for the
    number of its rows. With a `body`, they follow a function that runs it at trial values of the
    `parameters`, and gives the `results`.
    """

    kernel: str
    outputs: Sequence[Variable]
    arguments: Sequence[Any]
    parameters: Sequence[Variable] = ()
    body: Sequence["Statement"] = ()
    results: Sequence[Variable] = ()


Statement = Define | Call


def outputs_of(statements: Sequence[Statement]) -> list[Any]:
    """Each array that they give a value, once. One within a body comes before those of its call."""
    found = (
        [*outputs_of(own.body), *own.outputs] if isinstance(own, Call) else own[:1]
        for own in statements
    )
    return list(dict.fromkeys(array for arrays in found for array in arrays))
