"""Expressions as fast functions of a dict of arrays, for the package's own use."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import sympy as sp

from ..expressions import Variable, canonical_order, variables
from .backends import FIT, namespace
from .block import Block
from .gathering import gathered, is_categorical_data
from .lowerer import COUNT, WEIGHTS, Lowerer
from .one_hot import OneHot

Values = Mapping[str, Any]


class Compiled:
    """Evaluates arrays from values by variable key, and gives them as a list.

    A random variable's value has any number of leading axes, which broadcast. ⟨·⟩ sums over
    those axes under `WEIGHTS`, and divides by `COUNT`. With `targets`, each array is assigned to
    its variable, and the later ones see it.
    """

    def __init__(
        self, arrays: Sequence[sp.Expr], targets: Sequence[Variable] = (), may_gather: bool = True
    ) -> None:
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
        # Data with many states comes as indices, and some expressions need another form for it.
        self._categorical = [v.key for v in needed if is_categorical_data(v)]
        by_index = list(map(gathered, arrays)) if self._categorical and may_gather else list(arrays)
        self._by_index = None if by_index == list(arrays) else Compiled(by_index, targets, False)
        self._define()

    def _define(self) -> None:
        names = {**namespace(FIT), **self._bound}
        exec(self.source, names)  # our own code: a user's name is only ever a quoted key in it
        self._run = names["run"]

    def __call__(self, values: Values) -> list[Any]:
        if self._by_index and any(isinstance(values[key], OneHot) for key in self._categorical):
            return self._by_index(values)
        return self._run(values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._define()


@lru_cache(maxsize=4096)
def compiled(*arrays: sp.Expr) -> Compiled:
    return Compiled(arrays)


def evaluate(array: sp.Expr, values: Values) -> Any:
    return compiled(array)(values)[0]
