"""The arrays and the two kinds of statement that a listing is made of."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from ..expressions import Scope, Slot, Variable

BEFORE = Slot("before")  # for each step, the row of the step before it, or -1


class Named(Slot):
    """An array with a row for each occurrence of `level`. `Workspace.named` makes one.

    In print it is its `latex` with the nodes in `owners` below it. `stacks` are its axes for states
    and for the nodes of a quadrature. `now` is the array itself, unless it is read one step earlier.
    """

    level: Scope
    meaning: str
    owners: tuple[Variable, ...]
    stacks: tuple[sp.Expr, ...]
    now: "Named"

    @property
    def earlier(self) -> "Named":
        twin = Named(self.name, self.shape, self.domain, self.latex, identity=f"<{self._signature}")
        vars(twin).update(vars(self), _signature=twin._signature)
        return twin


class Define(NamedTuple):
    """Gives a named array or a parameter the value of an array, in each of its rows."""

    variable: Variable
    array: sp.Expr


class Local(NamedTuple):
    """A function that a kernel calls with trial values of `parameters`."""

    name: str
    parameters: Sequence[Variable]
    body: Sequence["Statement"]
    results: Sequence[Variable]


class Call(NamedTuple):
    """Runs the function of this name in `lowering/runtime/for_algorithm.py`.

    The `arguments` follow the `local` function, if there is one. They are arrays, sizes, plain
    values, or containers of these. A scope stands for the number of its rows.
    """

    kernel: str
    outputs: Sequence[Variable]
    arguments: Sequence[object]
    local: Local | None = None


Statement = Define | Call
