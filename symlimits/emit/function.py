"""One function of an exported algorithm, with the lines that unpack what it uses."""

import itertools
import keyword
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import sympy as sp

from ..derive.posterior.unknowns import level_of
from ..expressions import Dim, Scope, Variable
from ..expressions.budget import tree_size
from ..graph import Graph
from ..lowering.backends import ALGORITHM, global_names
from ..lowering.block import Block, tidy
from ..lowering.rows import Held, Rows
from ..printing import text
from ..printing.plain import in_ascii

_OURS = ("data", "params", "q", "groups", "dims", "new", *keyword.kwlist)
_BUILT_IN = ("len", "range", "dict", "float")
_WIDTH, _LONGEST_SHOWN = 96, 250


def given(graph: Graph) -> list[Variable]:
    return [*graph.observed, *graph.inputs.values()]


def formula(name: str, array: sp.Expr) -> str:
    """For a comment. One that is too long to help is left out."""
    return in_ascii(f"{name} = {text(array)}") if tree_size(array) < _LONGEST_SHOWN else ""


class AlgorithmFunction(Rows):
    """Every name is unpacked here. The block drops the lines that nothing uses."""

    def __init__(self, graph: Graph, dims: Mapping[str, Any]) -> None:
        super().__init__(Block([*_OURS, *_BUILT_IN, *global_names(ALGORITHM)]))
        self.graph, name = graph, self.block.name
        for parameter in graph.params.values():
            code = name(self.floats(f"params[{parameter.name!r}]"), parameter.name)
            self.held[parameter] = Held(code)
        counted = (*graph.lengths, graph.n_points)
        for dim in (dim for dim in graph.dims.values() if dim not in counted):
            self.dims[dim] = name(self._size_of(dim, dims), dim.name)
        for variable in given(graph):
            source, states = f"data[{variable.name!r}]", variable.states
            count = None if states is None else self.size(states)
            source += f", {1 + len(variable.shape)}"
            code = f"labels({source}, {count})" if count else f"complete({source})"
            self.held[variable] = Held(name(code, variable.name), level_of(variable), states=count)
        self._count()

    def _size_of(self, dim: Dim, known: Mapping[str, Any]) -> str:
        for variable in (*self.graph.params.values(), *given(self.graph)):
            if dim in variable.shape:
                axis = variable.shape.index(dim) - len(variable.shape)
                if variable in self.held:
                    return f"{self.held[variable].code}.shape[{axis}]"
                return f"np.shape(data[{variable.name!r}])[{axis}]"
        if dim.name in known:
            return f"(dims or {{}}).get({dim.name!r}, {int(known[dim.name])})"
        return f"dims[{dim.name!r}]"

    def _count(self) -> None:
        graph, name = self.graph, self.block.name
        points = graph.n_points.name if graph.n_points is not None else "N"
        if not graph.lengths:
            self.counts[Scope.POINT] = name(f"len({self.held[given(graph)[0]].code})", points)
        else:
            self.point = name("data['<point>']", "point")
            self.before = name("data['<before>']", "before")
            self.rows[Scope.FIRST] = name(f"np.flatnonzero({self.before} < 0)", "first")
            self.rows[Scope.POINT] = self.rows[Scope.FIRST]
            self.rows[Scope.NEXT] = name(f"np.flatnonzero({self.before} >= 0)", "later")
            count = name(f"{self.point}.max() + 1", points)
            self.counts = {Scope.POINT: count, Scope.FIRST: count}
            self.counts[Scope.STEP] = name(f"len({self.point})", "n_rows")
            self.counts[Scope.NEXT] = name(f"len({self.rows[Scope.NEXT]})", "n_moves")
            if isinstance(length := graph.lengths[0], Dim):
                self.dims[length] = name(f"{self.counts[Scope.STEP]} / {count}", length.name)
        if graph.n_points is not None:
            self.dims[graph.n_points] = self.counts[Scope.POINT]

    def body(self, result: str) -> list[str]:
        return [part for line in self.block.write(result) for part in _wrapped(tidy(line))]


def _wrapped(line: str) -> list[str]:
    if len(line) <= _WIDTH:
        return [line]
    if line.startswith("#"):
        return textwrap.wrap(line, _WIDTH, subsequent_indent="#     ", break_on_hyphens=False)
    split = len("return ") if line.startswith("return ") else line.index(" = ") + 3
    head, value = line[:split], line[split:]
    opening, value, closing = ("{", value[1:-1], "}") if value[0] == "{" else ("(", value, ")")
    return [head + opening, *(f"    {part}" for part in _pieces(value, _WIDTH - 4)), closing]


def _pieces(code: str, width: int) -> Iterator[str]:
    """Break outside as many brackets as possible, and there before a sign or after a comma.

    No string in our code holds a space or a bracket.
    """
    depths = list(itertools.accumulate((c in "([{") - (c in ")]}") for c in code))

    def cost(at: int) -> tuple[int, bool, int]:
        return depths[at], not (code[at - 1] == "," or code[at + 1 : at + 3] in ("+ ", "- ")), -at

    start = 0
    while len(code) - start > width:
        spaces = [at for at in range(start + 1, len(code)) if code[at] == " "]
        if not spaces:
            break
        stop = min([at for at in spaces if at - start <= width] or spaces[:1], key=cost)
        yield code[start:stop]
        start = stop + 1
    yield code[start:]
