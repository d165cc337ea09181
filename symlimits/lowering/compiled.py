"""Expressions as fast functions of a dict of arrays, for the package's own use."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import sympy as sp

from ..expressions import Variable, canonical_order, variables
from .backends import FIT, namespace
from .block import Block
from .lowerer import COUNT, WEIGHTS, Lowerer

Values = Mapping[str, Any]


class Compiled:
    """Evaluates arrays from values by variable key, and gives them as a list.

    A random variable's value has any number of leading axes, which broadcast. ⟨·⟩ sums over
    those axes under `WEIGHTS`, and divides by `COUNT`. With `targets`, each array is assigned to
    its variable, and the later ones see it.
    """

    def __init__(self, arrays: Sequence[sp.Expr], targets: Sequence[Variable] = ()) -> None:
        needed = sorted(set().union(*map(variables, arrays)), key=canonical_order)
        arguments = {v: f"values[{v.key!r}]" for v in (*needed, WEIGHTS, COUNT) if v not in targets}
        block = Block(["values"])
        lowerer = Lowerer(FIT, block, arguments, lambda variable: variable.random)
        results = []
        for position, array in enumerate(arrays):
            results.append(lowerer.array(array))
            if targets:
                lowerer.assign(targets[position], results[-1])
        lines = block.write(f"[{', '.join(results)}]")
        self.source = "def run(values):\n    " + "\n    ".join(lines)
        self._bound = lowerer.bound
        self._define()

    def _define(self) -> None:
        names = {**namespace(FIT), **self._bound}
        exec(self.source, names)  # our own code: a user's name is only ever a quoted key in it
        self._run = names["run"]

    def __call__(self, values: Values) -> list[Any]:
        return self._run(values)

    def __getstate__(self) -> tuple[str, dict[str, Any]]:
        return self.source, self._bound

    def __setstate__(self, state: tuple[str, dict[str, Any]]) -> None:
        self.source, self._bound = state
        self._define()


@lru_cache(maxsize=4096)
def compiled(*arrays: sp.Expr) -> Compiled:
    return Compiled(arrays)


def evaluate(array: sp.Expr, values: Values) -> Any:
    return compiled(array)(values)[0]
