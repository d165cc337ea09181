"""Lowering for a whole data set, in code that people will read.

An expression is that of one occurrence of a scope. A variable that varies over the data has its
rows on a first axis, which is one more index to the lowering.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Constant, Dim, Entry, Index, Scope, Total, Variable, fresh, variables
from .backends import ALGORITHM
from .block import Block
from .lowerer import Lowerer, Value, opened

_STEPS = (Scope.FIRST, Scope.NEXT, Scope.STEP)
_LETTERS = dict.fromkeys(_STEPS, "t") | {Scope.POINT: "n"}


class Held(NamedTuple):
    """Code for an array with a row for each occurrence of `level`. SHARED has no such axis.

    With `lag`, it is read at the step before. `states` is the code for the number of states of
    a categorical variable that is held as ints.
    """

    code: str
    level: Scope = Scope.SHARED
    lag: bool = False
    states: str | None = None


class Rows(Lowerer):
    """The owner fills in `held`, `dims` with code for each size, and the code that tells rows.

    That is: `counts` of each scope; `rows` of the steps that a scope runs over; and for each step
    its `point` and the step `before` it.
    """

    def __init__(self, block: Block) -> None:
        super().__init__(ALGORITHM, block, {}, lambda variable: False)
        self.held: dict[Variable, Held] = {}
        self.dims: dict[sp.Expr, str] = {}
        self.counts: dict[Scope, str] = {}
        self.rows: dict[Scope, str] = {}
        self.point = self.before = ""
        self._axis = {s: fresh(Dim(f"{letter} {s}")) for s, letter in _LETTERS.items()}
        self._scope = Scope.SHARED
        self._ints: dict[str, str] = {}  # by the code of its one-hot form
        self._picked: dict[Index, Value] = {}  # the ints that stand in the place of an index

    def in_full(self, array: sp.Expr, scope: Scope) -> str:
        """Code for the array, with a row for each occurrence of the scope."""
        with self._within(scope):
            indices, body = opened(array)
            rows = [] if scope is Scope.SHARED else [self._axis[scope]]
            return self.spread(self.lower(body), [*rows, *indices])

    def shape(self, axes: Sequence[sp.Expr], level: Scope = Scope.SHARED) -> str:
        sizes = [self.counts[level]] if level is not Scope.SHARED else []
        return f"({''.join(f'{size}, ' for size in (*sizes, *map(self.size, axes)))})"

    @contextmanager
    def _within(self, scope: Scope) -> Iterator[None]:
        outer, self._scope, self._memo = (self._scope, self._memo), scope, {}
        try:
            yield
        finally:
            self._scope, self._memo = outer

    # Names

    def helper(self, name: str) -> str:
        return name  # the block keeps the user's names clear of ours

    def floats(self, code: str) -> str:
        return f"np.asarray({code}, float)"

    def bind(self, wish: str, value: Any) -> str:
        raise SymlimitsError("A mean that the algorithm needs has no closed form.")

    def size(self, size: sp.Expr) -> str:
        counts = {axis.size: self.counts.get(scope) for scope, axis in self._axis.items()}
        return str(size) if size.is_Integer else counts.get(size) or self.dims[size]

    def _lower_Constant(self, constant: Constant) -> Value:
        return self.emit(f"np.array({constant.value.tolist()!r})", ())

    def _lower_Symbol(self, variable: Variable) -> Value:
        if variable in self.dims:
            return Value(self.dims[variable])
        code, level, lag, states = self.held[variable]
        if level is Scope.STEP and self._scope is not level:
            rows, level, since = self.rows[self._scope], self._scope, self.block.mark()
            code = self.block.emit(f"{code}[{f'{self.before}[{rows}]' if lag else rows}]")
            word = "before" if lag else "later" if level is Scope.NEXT else "first"
            self.block.hint(since, f"{variable.name}_{word}")
        if states is not None:
            ints, code = code, self.block.emit(f"1.0 * ({code}[..., None] == np.arange({states}))")
            self._ints[code] = ints
        return Value(code, () if level is Scope.SHARED else (self._axis[level],))

    def total(self, body: sp.Expr, scope: Scope, level: Scope, how: str) -> Value:
        """For each row of `level`, the sum over the occurrences of `scope` that see it.

        `how` may instead be "max" or "min" over all the data, or "after" for the next step's value.
        """
        row, rows = self._axis[scope], self.rows.get(scope)
        with self._within(scope):
            values, bound = self._terms(body)
            values = self._by_step(values, always=True)
            axes = list(dict.fromkeys(axis for value in values for axis in value.axes))
            kept = [axis for axis in axes if axis not in (*self._axis.values(), *bound)]
            if level is Scope.SHARED and how == "sum" and row in axes:
                return self.contract(values, kept)
            each = self.spread(self.contract(values, [row, *kept]), [row, *kept])
        if level is Scope.SHARED:
            return self.emit(f"np.{how}({each}, 0)", kept)
        if level is Scope.POINT or how == "after":
            rows = (self.before if how == "after" else self.point) + (f"[{rows}]" if rows else "")
        return self.emit(
            f"sum_by({rows}, {each}, {self.counts[level]})", [self._axis[level], *kept]
        )

    def _terms(self, expr: sp.Expr) -> tuple[list[Value], tuple[Index, ...]]:
        """The factors of a sum, and its indices. Categorical data picks its state: C[a, :, y]."""
        bound, body = expr.open() if isinstance(expr, Total) else ((), expr)
        factors = []
        for factor in sp.Mul.make_args(body):
            held = self.held.get(factor.base) if isinstance(factor, Entry) else None
            state = factor.args[1] if held and held.states and len(factor.args) == 2 else None
            if state in bound and state not in self._picked:
                hot = self.lower(factor.base)
                self._picked[state] = Value(self._ints[hot.code], hot.axes)
            else:
                factors.append(factor)
        return self._factors(sp.Mul(*factors)), bound

    def _lower_Total(self, total: Total) -> Value:
        if solved := self._solve(total):
            return solved
        values, bound = self._terms(total)
        axes = dict.fromkeys(
            a for value in self._by_step(values) for a in value.axes if a not in bound
        )
        return self.contract(values, sorted(axes, key=lambda a: a not in self._axis.values()))

    def _dispatch(self, expr: sp.Expr) -> Value:
        """numpy puts the rows where the index arrays stand if they are adjacent, and else first."""
        value = super()._dispatch(expr)
        if not (states := [axis for axis in value.axes if axis in self._picked]):
            return value
        value, *ints = self._by_step([value, *(self._picked[state] for state in states)])
        (row,) = ints[0].axes
        keys = {row: f"np.arange({self.size(row.size)})"}
        keys |= {state: own.code for state, own in zip(states, ints, strict=True)}
        places = [n for n, axis in enumerate(value.axes) if axis in keys]
        axes = [axis for axis in value.axes if axis not in keys]
        axes.insert(places[0] if places[-1] - places[0] < len(places) else 0, row)
        key = ", ".join(keys.get(axis, ":") for axis in value.axes[: places[-1] + 1])
        return self.emit(f"{value.code}[{key}]", axes)

    # A point's values reach its steps as late as possible, so that they are computed once.

    def _by_step(self, values: Sequence[Value], always: bool = False) -> list[Value]:
        point, step = self._axis[Scope.POINT], self._axis.get(self._scope)
        if self._scope not in _STEPS or not (always or any(step in v.axes for v in values)):
            return list(values)
        rows = self.rows.get(self._scope)
        points = f"{self.point}[{rows}]" if rows else self.point
        return [self._taken(v, point, points, step) if point in v.axes else v for v in values]

    def _taken(self, value: Value, old: Index, index: str, new: Any) -> Value:
        key, since = ":, " * value.axes.index(old) + index, self.block.mark()
        taken = self.emit(f"{value.code}[{key}]", [new if a == old else a for a in value.axes])
        self.block.hint(since, "")  # it reads best where it is used
        return taken

    def combine(self, template: str, *values: Value) -> Value:
        together = self._by_step(values)
        widest = sorted(together, key=lambda value: -len(value.axes))
        axes = list(dict.fromkeys(axis for value in widest for axis in value.axes))
        axes.sort(key=lambda axis: axis not in self._axis.values())
        return self.emit(template.format(*(self.align(v, axes) for v in together)), axes)

    def spread(self, value: Value, axes: Sequence[Index]) -> str:
        (value,) = self._by_step([value], always=self._axis.get(self._scope) in axes)
        code = self.align(value, axes)
        if set(axes) == set(value.axes):
            return code
        return self.block.emit(f"np.broadcast_to({code}, {self.shape([a.size for a in axes])})")

    def contract(self, values: Sequence[Value], axes: Sequence[Index]) -> Value:
        values = self._by_step(values)
        axes = [axis for axis in axes if any(axis in value.axes for value in values)]
        arrays, since = [value for value in values if value.axes], self.block.mark()
        if 0 < len(arrays) < len(values):
            factors = [*(value for value in values if not value.axes), self.contract(arrays, axes)]
            return self.emit(" * ".join(value.code for value in factors), axes)
        if len(values) > 1:
            return self._by_labels(values, axes) or super().contract(values, axes)
        own = values[0].axes
        if len(set(own)) == len(own) > len(axes) and tuple(axes) in ((), own[1:]):
            return self.emit(f"np.sum({values[0].code}{', 0' if axes else ''})", axes)
        value = super().contract(values, axes)
        if len(own) == len(axes) == 2:
            self.block.hint(since, "")  # a transpose needs no name
        return value

    def _by_labels(self, values: list[Value], axes: list[Index]) -> Value | None:
        """A sum of products with one-hot data, with no array of rows by states."""
        hot = [value for value in values if value.code in self._ints and len(value.axes) == 2]
        rest = [value for value in values if value not in hot]
        ints = {value.axes[1]: self._ints[value.code] for value in hot}
        used = {axis for value in rest for axis in value.axes}
        if not hot or len(ints) < len(hot) or not ints.keys() <= set(axes) - used:
            return None
        if (row := hot[0].axes[0]) in axes:
            return None
        others = [axis for axis in axes if axis not in ints]
        each = self.spread(self.contract(rest or [Value("1.0")], [row, *others]), [row, *others])
        sizes = ", ".join(self.size(state.size) for state in ints)
        code = f"sum_by(({', '.join(ints.values())}), {each}, {sizes})"
        return self.contract([self.emit(code, [*ints, *others])], axes)

    def _solve(self, total: Total) -> Value | None:
        levels = {self.held[v].level for v in variables(total) if v in self.held}
        return None if self._scope in _STEPS and Scope.POINT in levels else super()._solve(total)
