"""A reader of an appendix: it evaluates the displayed equations without the package's lowering.

Each index is an array of ints on an axis of its own, so that an expression is one numpy formula.
A mean in brackets is taken under a q that is certain of the latents' values.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy import special

import symlimits as sl
from symlimits import expressions as ex
from symlimits.expressions import Scope
from symlimits.listing import BEFORE
from symlimits.lowering.runtime import for_algorithm as kernels
from symlimits.printing import Dot, InOrder, RowSum, UnderQ
from symlimits.printing.notation import Partial
from symlimits.printing.sums import depth, is_lagged

FUNCTIONS = {
    "exp": np.exp,
    "log": lambda x: np.log(np.maximum(x, 1e-300)),  # so that 0 log 0 = 0
    "loggamma": special.gammaln,
    "polygamma": lambda order, x: special.polygamma(int(order), x),
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "erf": special.erf,
    "Abs": np.abs,
    "sign": np.sign,
    "tanh": np.tanh,
}
REDUCTIONS = {
    ex.Total: np.sum,
    ex.Product: np.prod,
    ex.Maximum: np.max,
    ex.LogSumExp: special.logsumexp,
}


class Place(NamedTuple):
    """The values of the indices, and the point and the row, all with at most `ndim` axes."""

    indices: dict
    point: object = 0
    row: object = 0
    ndim: int = 0

    def along(self, values):
        """The values on a new first axis, and the place that has this axis."""
        return np.reshape(values, (-1, *[1] * self.ndim)), self._replace(ndim=self.ndim + 1)


@functools.cache
def scalar_function(head, *fixed):
    """Any other function, through its export. `fixed` has None for each argument that varies."""
    names = [f"x{n}" for n, value in enumerate(fixed) if value is None]
    symbols = iter(map(ex.Variable, names))
    function = sl.to_numpy(head(*(next(symbols) if value is None else value for value in fixed)))
    return lambda *values: function(**dict(zip(names, values, strict=True)))


class Reader:
    """`values` has an array for each variable, with a row for each point or step that it has."""

    def __init__(self, lengths, values, sizes):
        self.lengths, self.values, self.sizes = np.asarray(lengths), dict(values), dict(sizes)
        self.point = np.repeat(np.arange(len(lengths)), lengths)
        self.first = np.cumsum(lengths) - lengths
        self.is_first = np.isin(np.arange(len(self.point)), self.first)
        self.symbols = {}  # the expression behind each notation, such as Q

    def size(self, size):
        if isinstance(size, ex.Dim):
            return self.sizes[size.name]
        return size.xreplace({dim: self.sizes[dim.name] for dim in size.atoms(ex.Dim)})

    def rows(self, rank):
        return [(), (len(self.lengths),), (len(self.point),)][rank]

    def array(self, expr, rank=0):
        """All entries, and with `rank` 1 or 2 for each point or step."""
        indices, body = (
            expr.open()
            if isinstance(expr, ex.Tensor)
            else ex.open_array(expr)
            if isinstance(expr, ex.Variable)
            else ((), expr)
        )
        place = self.bind(Place({}), indices)
        if rank:
            rows, place = place.along(np.arange(*self.rows(rank)))
            pair = (rows, self.first[rows]) if rank == 1 else (self.point[rows], rows)
            place = place._replace(point=pair[0], row=pair[1])
        shape = (*self.rows(rank), *(int(self.size(index.size)) for index in indices))
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_to(self.at(body, place), shape), float)

    def bind(self, place, indices):
        for index in reversed(indices):
            values, place = place.along(np.arange(int(self.size(index.size))))
            place = place._replace(indices={**place.indices, index: values})
        return place

    def over(self, body, bound, place):
        """The body, with the bound indices on its first axes."""
        inner = self.bind(place, bound)
        ones = np.ones([*(int(self.size(index.size)) for index in bound), *[1] * place.ndim])
        return self.at(body, inner) * ones

    def at(self, expr, place):
        if expr in self.symbols:
            return self.at(self.symbols[expr], place)
        if expr.is_number:
            return float(expr)
        if isinstance(expr, ex.Index):
            return place.indices[expr]
        if isinstance(expr, ex.Dim):
            return float(self.size(expr))
        if isinstance(expr, ex.Variable | ex.Entry):
            return self.entry(ex.variable_of(expr) or expr.base, expr.args[1:], place)
        if isinstance(expr, RowSum):
            return self.row_sum(expr, place)
        if isinstance(expr, ex.Binder):
            return self.binder(expr, place)
        if isinstance(expr, Dot):
            return np.sum(self.array(expr.args[0]) * self.gradient(*expr.args[1].args))
        if isinstance(expr, Partial):
            return self.gradient(*expr.args)
        varying = [arg for arg in expr.args if isinstance(arg, sp.Expr)]
        parts = [self.at(arg, place) for arg in varying]
        if expr.is_Add or isinstance(expr, InOrder | UnderQ):
            return sum(parts)
        if expr.is_Mul or expr.is_Pow:
            return functools.reduce(np.multiply if expr.is_Mul else np.float_power, parts)
        if isinstance(expr, ex.Delta):
            return 1.0 * (parts[0] == parts[1])
        if function := FUNCTIONS.get(type(expr).__name__):
            return function(*parts)
        fixed = [None if arg in varying and not arg.is_number else arg for arg in expr.args]
        moving = (part for part, arg in zip(parts, varying, strict=True) if not arg.is_number)
        return scalar_function(expr.func, *fixed)(*moving)

    def entry(self, base, at, place):
        at = tuple(np.asarray(self.at(index, place)).astype(int) for index in at)
        if isinstance(base, ex.Constant):
            return base.value[at]
        if not isinstance(base, ex.Variable):  # the shortest solution of a linear system
            matrix, right = (self.over(*ex.opened(part)[::-1], place) for part in base.args)
            shape = right.shape[: len(at)]
            size, stack = (
                np.prod(shape),
                np.broadcast_shapes(matrix.shape[2 * len(at) :], right.shape[len(at) :]),
            )
            matrix = np.moveaxis(
                matrix.reshape(size, size, *matrix.shape[2 * len(at) :]), (0, 1), (-2, -1)
            )
            right = np.moveaxis(right.reshape(size, *right.shape[len(at) :]), 0, -1)
            flat = np.matvec(np.linalg.pinv(matrix, 1e-11), right)
            return flat[(*np.indices(stack, sparse=True), np.ravel_multi_index(at, shape))]
        rows = [(), (place.point,), (place.row - is_lagged(base),)][depth(base)]
        return np.asarray(self.values[getattr(base, "now", base.name)])[(*rows, *at)]

    def binder(self, expr, place):
        values, count = self.over(expr.body, expr.bound, place), len(expr.bound)
        if type(expr) in REDUCTIONS:
            return REDUCTIONS[type(expr)](values, axis=tuple(range(count)))
        outer = [np.asarray(self.at(index, place)).astype(int) for index in expr.outer]
        if isinstance(expr, ex.Winner):
            return 1.0 * (np.argmax(values, 0) == outer[0])
        matrices = np.nan_to_num(np.moveaxis(values, (0, 1), (-2, -1)))
        if isinstance(expr, ex.LogDet):
            return np.linalg.slogdet(matrices)[1]
        return np.linalg.pinv(matrices, 1e-13)[
            (*np.indices(matrices.shape[:-2], sparse=True), *outer)
        ]

    def row_sum(self, total, place):
        once = total.scope in (Scope.POINT, Scope.FIRST)
        occurs = self.is_first if once else ~self.is_first | (total.scope is Scope.STEP)
        if total.level is Scope.STEP:
            row = (place.row + (total.how == "after")) % len(self.point)
            return np.where(occurs[row], self.at(total.body, place._replace(row=row)), 0)
        rows, inner = place.along(np.flatnonzero(occurs))
        terms = self.at(total.body, inner._replace(point=self.point[rows], row=rows)) + 0 * rows
        if total.level is Scope.POINT:
            terms = np.where(self.point[rows] == place.point, terms, 0)
        return getattr(np, total.how)(terms, 0)

    def slope(self, function, name, direction):
        """By central differences, as the value of this name moves in a direction."""
        start, step, ends = self.values[name], 1e-5, []
        for sign in (1, -1):
            self.values[name] = start + sign * step * direction
            ends.append(function())
        self.values[name] = start
        return (ends[0] - ends[1]) / (2 * step)

    def gradient(self, expr, parameter):
        shape, function = np.shape(self.values[parameter.name]), lambda: self.array(expr)
        units = np.eye(int(np.prod(shape))).reshape(-1, *shape)
        units = (units + units.mT) / 2 if parameter.domain == "spd" else units
        return np.reshape([self.slope(function, parameter.name, unit) for unit in units], shape)

    # Running equations

    def assign(self, equation):
        """A recursion is run for all steps at once, as often as there are steps."""
        left, key = equation.left, getattr(equation.left, "now", equation.left.name)
        held = {getattr(variable, "now", None) for variable in ex.variables(equation.right)}
        recurs = equation.relation == "=" and left in held
        if recurs:
            self.values[key] = np.zeros(
                self.array(sp.S.Zero, 2).shape + tuple(int(self.size(s)) for s in left.axes)
            )
        for _ in range(self.lengths.max() if recurs else 1):
            self.values[key] = self.array(equation.right, depth(left))

    def plain(self, value):
        """An argument of a kernel."""
        if isinstance(value, dict):
            return {key: self.plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(item) for item in value if item is not Scope.SHARED]
        if isinstance(value, Scope):
            return len(self.lengths if value is Scope.POINT else self.point)
        if isinstance(value, ex.Variable) and not isinstance(value, ex.Dim):
            before = np.where(self.is_first, -1, np.arange(len(self.point)) - 1)
            return before if value == BEFORE else self.values[value]
        return int(self.size(value)) if isinstance(value, sp.Expr) else value

    def call(self, call):
        """What the words of an instruction ask for. A quadrature is one fine and fixed grid."""
        arguments, outputs = self.plain(call.arguments), call.outputs
        if call.kernel == "quadrature":
            batch, shapes, counts = arguments
            kinds = np.repeat(counts, [np.prod(shape, dtype=int) for shape in shapes])
            t, step = np.linspace(-4, 4, [0, 401, 81, 31][len(kinds)], retstep=True)
            lines = [
                [(k, 1) for k in range(len(t))]
                if c
                else list(zip(np.sinh(t), step * np.cosh(t), strict=True))
                for c in kinds
            ]
            grid = np.array(list(itertools.product(*lines)))
            nodes = [kernels.block_of(grid[..., 0], (n,), shapes) for n in range(len(shapes))]
            found = [np.broadcast_to(a, (*batch, *a.shape)) for a in (*nodes, grid[..., 1].prod(1))]
            self.sizes[outputs[len(shapes)].axes[-1].name] = len(grid)
        else:
            if call.kernel == "draw" and arguments[5:]:
                arguments[4] = arguments[4][~self.is_first]
            found = getattr(kernels, call.kernel)(*arguments)
        self.values.update(zip(outputs, found if outputs[1:] else [found], strict=False))
