"""Lowering for a whole data set, in code that people will read.

An expression is that of one occurrence of a scope. A variable that varies over the data has its
rows on a first axis, which is one more index to the lowering.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Constant, Dim, Expect, Index, Scope, Total, Variable, fresh, variables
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

    # Statements

    def define(self, variable: Variable, array: sp.Expr, scope: Scope, comment: str = "") -> str:
        """Give the variable a line. It has rows only if the array varies over them."""
        since = self.block.mark()
        with self._within(scope):
            indices, body = opened(array)
            value = self.lower(body)
            varies = not set(value.axes) <= set(indices)
            code = self.spread(value, [self._axis[scope], *indices] if varies else indices)
        self.hold(variable, self.block.name(code, variable.name, comment, since), scope, varies)
        return self.held[variable].code

    def define_sum(
        self,
        variable: Variable,
        array: sp.Expr,
        scope: Scope,
        level: Scope,
        lag: bool,
        comment: str,
    ) -> None:
        """For each row of `level`, the sum over the occurrences of `scope` that see it."""
        since, rows = self.block.mark(), self.rows.get(scope)
        if level is Scope.POINT or lag:
            rows = f"{self.before if lag else self.point}{f'[{rows}]' * bool(rows)}"
        code = f"sum_by({rows}, {self.in_full(array, scope)}, {self.counts[level]})"
        self.hold(variable, self.block.name(code, variable.name, comment, since), level)

    def hold(self, variable: Variable, code: str, level: Scope, varies: bool = True) -> None:
        self.held[variable] = Held(code, level if varies else Scope.SHARED)
        self._memo.clear()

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
            rows, level = self.rows[self._scope], self._scope
            code = self.block.emit(f"{code}[{f'{self.before}[{rows}]' if lag else rows}]")
        if states is not None:
            ints, code = code, self.block.emit(f"1.0 * ({code}[..., None] == np.arange({states}))")
            self._ints[code] = ints
        return Value(code, () if level is Scope.SHARED else (self._axis[level],))

    def _lower_Expect(self, expect: Expect) -> Value:
        with self._within(expect.scope):
            values = self._factors(expect.body)
            axes = [axis for value in values for axis in value.axes]
            kept = [axis for axis in dict.fromkeys(axes) if axis not in self._axis.values()]
            if set(kept) == set(axes):
                return self.contract(values, kept)
            total = self.contract(self._by_step(values, always=True), kept)
        return self.emit(f"{total.code} / {self.counts[expect.scope]}", total.axes)

    # A point's values reach its steps as late as possible, so that they are computed once.

    def _by_step(self, values: Sequence[Value], always: bool = False) -> list[Value]:
        point, step = self._axis[Scope.POINT], self._axis.get(self._scope)
        if self._scope not in _STEPS or not (always or any(step in v.axes for v in values)):
            return list(values)
        rows = self.rows.get(self._scope)
        points = f"{self.point}[{rows}]" if rows else self.point
        return [self._taken(v, point, points, step) if point in v.axes else v for v in values]

    def _taken(self, value: Value, old: Index, index: str, new: Any) -> Value:
        key = ":, " * value.axes.index(old) + index
        return self.emit(f"{value.code}[{key}]", [new if a == old else a for a in value.axes])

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
        for hot in values if len(values) > 1 else ():
            rest = [value for value in values if value is not hot]
            is_labels = hot.code in self._ints and len(hot.axes) == 2
            if is_labels and (found := self._by_labels(hot, rest, axes)):
                return found
        own = values[0].axes
        if (
            len(values) == 1
            and len(set(own)) == len(own) > len(axes)
            and tuple(axes) in ((), own[1:])
        ):
            return self.emit(f"np.sum({values[0].code}{', 0' * bool(axes)})", axes)
        return super().contract(values, axes)

    def _by_labels(self, hot: Value, rest: list[Value], axes: list[Index]) -> Value | None:
        """A product with one-hot data, with no array of rows by states."""
        (row, state), ints = hot.axes, self._ints[hot.code]
        users = [value for value in rest if state in value.axes]
        if state not in axes and users and not any(row in value.axes for value in users):
            taken = [self._taken(v, state, ints, row) if v in users else v for v in rest]
            return self.contract(taken, axes)
        if state in axes and row not in axes and not users and any(row in v.axes for v in rest):
            others = [axis for axis in axes if axis != state]
            each = self.contract(rest, [row, *others])
            code = f"sum_by({ints}, {each.code}, {self.size(state.size)})"
            return self.contract([self.emit(code, [state, *others])], axes)
        return None

    def _solve(self, total: Total) -> Value | None:
        levels = {self.held[v].level for v in variables(total) if v in self.held}
        return None if self._scope in _STEPS and Scope.POINT in levels else super()._solve(total)
