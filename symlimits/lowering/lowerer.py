"""From index form to array code: one method for each type of node."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from string import ascii_letters
from typing import Any, NamedTuple

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import (
    Binder,
    Call,
    Constant,
    Delta,
    Entry,
    Index,
    Inverse,
    Maximum,
    Tensor,
    Total,
    Updated,
    Variable,
    as_array,
    open_array,
    variables,
)
from ..expressions.arrays import _needs_reading
from ..expressions.budget import tree_size
from ..expressions.precision import working_digits
from ..expressions.special import Special, log_of, logbeta
from .backends import FIT, Backend
from .block import Block
from .stable import allow_infinite_logits, by_gammas, stabilise
from .statistics import Statistic

_MOST_NODES = 500_000
_LETTERS = ascii_letters.replace("VWXYZ", "")
# Each of these functions has a helper of its own name. An order may precede its argument.
_HAVE_HELPERS = (Special, sp.erf, sp.erfc, sp.loggamma, sp.polygamma)
_IN_THE_ARRAY_MODULE = {
    **{n: n for n in ("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "atan2")},
    **{n: n for n in ("asin", "acos", "asinh", "acosh", "atanh")},
    "Abs": "abs",
    "sign": "sign",
}


class Value(NamedTuple):
    """Code for an array whose last axes are `axes`. If `batched`, other axes may come first."""

    code: str
    axes: tuple[Index, ...] = ()
    batched: bool = False


class Lowerer:
    """Writes expressions into a block. A node that it does not know may define `_lower`."""

    def __init__(
        self,
        backend: Backend,
        block: Block,
        arguments: dict[Variable, str],
        is_batched: Callable[[Variable], bool],
    ) -> None:
        self.backend, self.block, self.is_batched = backend, block, is_batched
        self._code = dict(arguments)
        self.used: set[Variable] = set()
        self.aliases: dict[str, str] = {}  # the backend's names, kept clear of the user's
        self.bound: dict[str, Any] = {}  # constants and Python functions that the code refers to
        self.sizes: dict[Variable, str] = {}  # names for dims as they were before `asarray`
        self.like = ""  # the name of an array whose device and dtype new arrays take
        self.infers_dims = False
        self._assigned: set[Variable] = set()
        self._memo: dict[sp.Expr, Value] = {}

    def array(self, array: sp.Expr) -> str:
        """Code for a whole array, with every axis at its full size."""
        array = read_array(array)
        indices, body = (array.bound, array.body) if isinstance(array, Tensor) else opened(array)
        if body in (sp.oo, -sp.oo):  # such as the open end of a support
            infinity = f"{'-' * (body == -sp.oo)}{self.helper('math')}.inf"
            return self.spread(self.emit(self.floats(infinity), ()), indices)
        return self.spread(self.lower(self._rewritten(body)), indices)

    def _rewritten(self, body: sp.Expr) -> sp.Expr:
        body = allow_infinite_logits(body)
        return body if self.backend.exact else stabilise(body)

    def assign(self, variable: Variable, code: str) -> None:
        """Let later expressions read `variable` from this code."""
        self._code[variable] = code
        self._assigned.add(variable)
        self._memo.clear()

    def lower(self, expr: sp.Expr) -> Value:
        if expr not in self._memo:
            self._memo[expr] = self._dispatch(expr)
        return self._memo[expr]

    def _dispatch(self, expr: sp.Expr) -> Value:
        if hasattr(expr, "_lower"):
            return expr._lower(self)
        if expr.is_number and (expr.is_Atom or not self.backend.exact):
            return self._number(expr)
        for kind in type(expr).__mro__:
            if method := getattr(self, f"_lower_{kind.__name__}", None):
                return method(expr)
        raise SymlimitsError(f"{expr} cannot be turned into numeric code.")

    # Building blocks

    def helper(self, name: str) -> str:
        if name not in self.aliases:
            self.aliases[name] = self.block.unused_name(name)
        return self.aliases[name]

    def xp(self, name: str) -> str:
        return f"{self.helper(self.backend.module)}.{name}"

    def floats(self, code: str) -> str:
        """Code for the same numbers as an array of the backend."""
        return f"{self.helper('asarray')}({code}{', ' * bool(self.like)}{self.like})"

    def bind(self, wish: str, value: Any) -> str:
        """A global name for a constant, or for a Python function that only a fit will call."""
        known = next((name for name, held in self.bound.items() if held is value), None)
        name = known or self.block.unused_name(wish)
        self.bound[name] = value
        return name

    def emit(self, code: str, axes: Sequence[Index], *sources: Value) -> Value:
        return Value(self.block.emit(code), tuple(axes), any(v.batched for v in sources))

    def combine(self, template: str, *values: Value) -> Value:
        """Apply an elementwise `template`, with a {} for each value, on their common axes."""
        widest = sorted(values, key=lambda value: -len(value.axes))
        axes = tuple(dict.fromkeys(axis for value in widest for axis in value.axes))
        return self.emit(template.format(*(self.align(v, axes) for v in values)), axes, *values)

    def apply(self, function: str, *arguments: sp.Expr, constants: Sequence[sp.Expr] = ()) -> Value:
        """Call an elementwise function. The `constants` come first, and stay Python ints."""
        holes = ", ".join([*map(str, constants), *map(self._hole, arguments)])
        return self.combine(f"{function}({holes})", *map(self.lower, arguments))

    def _hole(self, argument: sp.Expr) -> str:
        """A backend with devices takes no plain number as the argument of a function."""
        return self.floats("{}") if self.like and argument.is_number else "{}"

    def align(self, value: Value, axes: Sequence[Index]) -> str:
        """Code for `value` that broadcasts against these axes."""
        own = [axis for axis in axes if axis in value.axes]
        code = self.contract([value], own).code
        keys = [":" if axis in own else "None" for axis in axes]
        while keys and keys[0] == "None" and not value.batched:
            keys.pop(0)
        if "None" not in keys:
            return code
        if self.backend.exact:
            code = self.floats(code)
        return f"{code}[{', '.join(['...'] * value.batched + keys)}]"

    def spread(self, value: Value, axes: Sequence[Index]) -> str:
        """Code for `value` with exactly these axes, each at its full size."""
        code = self.align(value, axes)
        if set(axes) == set(value.axes):
            return code
        sizes = "".join(f"{self.size(axis.size)}, " for axis in axes)
        zeros = self.floats(f"{self.xp('zeros')}(({sizes}))")
        return self.block.emit(f"{code} + {zeros}")

    def size(self, size: sp.Expr) -> str:
        """A Python int. It is read off an array where possible, so that JAX knows it statically."""
        if size.is_Integer:
            return str(size)
        if size.is_Add:
            number, dim = size.as_coeff_Add()
            return f"({self.size(dim)} + {number})"
        if shown := self._shown(size):
            return shown
        code = self._read(size)
        if code.isidentifier() and size not in self.sizes:
            self.sizes[size] = self.block.unused_name(f"size_{code}")
        return self.sizes.get(size, code)

    def _shown(self, size: sp.Expr) -> str | None:
        for variable in self._code:
            if size in variable.axes and not callable(variable):
                axis = variable.axes.index(size) - len(variable.axes)
                return f"{self._read(variable)}.shape[{axis}]"
        return None

    def contract(self, values: Sequence[Value], axes: Sequence[Index]) -> Value:
        """The product of the values, summed over every axis but these."""
        axes = tuple(axes)
        if len(values) == 1:
            (value,) = values
            if value.axes == axes:
                return value
            if value.axes[:-1] == axes and value.axes[-1] not in axes and not value.batched:
                return self.emit(f"{self._sum()}({value.code}, -1)", axes, value)
            if len(set(axes)) == 2 and value.axes == axes[::-1]:
                return self.emit(f"{value.code}.{'mT' if value.batched else 'T'}", axes, value)
        if product := self._matrix_product(values, axes):
            return product
        return self.emit(self._einsum(values, axes, any(v.batched for v in values)), axes, *values)

    def _sum(self) -> str:
        return self.xp("sum")

    def _matrix_product(self, values: Sequence[Value], axes: tuple[Index, ...]) -> Value | None:
        if len(values) != 2 or any(v.batched or len(v.axes) > 2 for v in values):
            return None
        for left, right in (values, values[::-1]):
            inner = [axis for axis in left.axes if axis in right.axes]
            rows, columns = ([a for a in v.axes if a not in inner] for v in (left, right))
            if len(inner) == 1 and axes == (*rows, *columns):
                a, b = self.contract([left], rows + inner), self.contract([right], inner + columns)
                return self.emit(f"{a.code} @ {b.code}", axes)
        return None

    def _einsum(self, values: Sequence[Value], axes: Sequence[Index], keep_batch: bool) -> str:
        letters: dict[Index, str] = {}
        for axis in (axis for value in values for axis in value.axes):
            wish = str(axis.size)[0].lower() + "ijklmn" + _LETTERS
            unused = (c for c in wish if c in _LETTERS and c not in letters.values())
            letters[axis] = letters.get(axis) or next(unused, "")
        if "" in letters.values():
            raise SymlimitsError("A product has more indices than einsum has letters.")
        terms = ["..." * v.batched + "".join(map(letters.__getitem__, v.axes)) for v in values]
        result = "..." * keep_batch + "".join(map(letters.__getitem__, axes))
        operands = ", ".join(value.code for value in values)
        return f"{self.helper('einsum')}('{','.join(terms)}->{result}', {operands})"

    def pick(self, value: Value, at: Sequence[sp.Expr]) -> Value:
        """Index the axes that follow `value.axes`, by indices, repeated indices or numbers."""
        keys = [":" if isinstance(key, Index) else self._position(key) for key in at]
        axes = (*value.axes, *(key for key in at if isinstance(key, Index)))
        code = value.code
        if any(key != ":" for key in keys):
            code = self.block.emit(f"{code}[..., {', '.join(keys)}]")
            code += "[()]" * (self.backend.exact and not axes)
        return self.contract([Value(code, axes, value.batched)], tuple(dict.fromkeys(axes)))

    @staticmethod
    def _position(key: sp.Expr) -> str:
        if key.is_Symbol:
            raise SymlimitsError(f"The index {key} is a symbol. Put a number in with subs first.")
        return str(key.as_coeff_Add()[0])  # D - 1 is the last entry

    def _read(self, variable: Variable) -> str:
        if variable not in self._code:
            raise SymlimitsError(f"{variable} is no declared dim, parameter or node.")
        if variable not in self._assigned:
            self.used.add(variable)
        return self._code[variable]

    # Leaves

    def _number(self, number: sp.Expr) -> Value:
        if not (number.is_real or (not number.is_Atom and _value(number).is_real)):
            raise SymlimitsError(f"An expression holds {number}, which is no finite real number.")
        if number in (sp.pi, sp.E):
            return Value(f"{self.helper('math')}.{'pi' if number == sp.pi else 'e'}")
        if self.backend.exact:
            return Value(self.bind("number", number))
        if number.is_Rational and max(abs(number.p), number.q) < 2**31:
            return Value(str(number) if number.is_Integer and number >= 0 else f"({number})")
        if isinstance(number, sp.log) and len(_in_range(number.args[0])) == 1:
            return Value(f"{self.helper('math')}.log({self.lower(number.args[0]).code})")
        if number.is_Mul:
            return self._lower_Mul(number)
        return Value(f"({' * '.join(map(repr, _in_range(number)))})")

    def _lower_Symbol(self, variable: Variable) -> Value:
        if self.infers_dims and (shown := self._shown(variable)):
            return self.emit(self.floats(shown), ())
        return Value(self._read(variable), (), self.is_batched(variable))

    def _lower_Constant(self, constant: Constant) -> Value:
        name = self.bind("constant", constant.value)
        return self.emit(self.floats(name), ()) if self.like else Value(name)

    def _lower_Entry(self, entry: Entry) -> Value:
        base, at = self.lower(entry.base), list(entry.indices)
        cuts: list[str] = []
        for position, size in enumerate(entry.base.axes):
            offset, index = at[position].as_coeff_Add()
            if isinstance(index, Index) and size - index.size == 1:  # all steps but one
                at[position] = index
                cuts += [":"] * (position - len(cuts)) + ["1:" if offset else ":-1"]
        if cuts:
            cuts += [":"] * (len(at) - len(cuts))
            base = self.emit(f"{base.code}[..., {', '.join(cuts)}]", base.axes, base)
        return self.pick(base, at)

    def _lower_Index(self, index: Index) -> Value:
        return self.emit(self.floats(f"{self.xp('arange')}({self.size(index.size)})"), [index])

    def _lower_Delta(self, delta: Delta) -> Value:
        sizes = [key.size for key in delta.args if isinstance(key, Index)]
        if not sizes:
            return self.combine(self.floats("{} == {}"), *map(self.lower, delta.args))
        eye = f"{self.helper('eye')}({self.size(sizes[0])})"
        return self.pick(self.emit(self.floats(eye) if self.like else eye, ()), delta.args)

    # Scalar operations

    def _bulk(self, expr: sp.Expr) -> int:
        """Small operands go first in a sum or a product, so a large one is passed over once."""
        return self.lower(expr).batched

    def _lower_Add(self, add: sp.Add) -> Value:
        negative = {term: bool(term.as_coeff_Mul()[0] < 0) for term in add.args}
        unsigned = {term: -term if negative[term] else term for term in add.args}
        terms = sorted(add.args, key=lambda term: (self._bulk(unsigned[term]), negative[term]))
        earlier: list[Value] = []
        for start in range(0, len(terms), 16):  # a longer line could overflow Python's parser
            part = terms[start : start + 16]
            template = "".join(" - {}" if negative[term] else " + {}" for term in part)
            template = "{}" + template if earlier else template.removeprefix(" + ").strip()
            earlier = [self.combine(template, *earlier, *(self.lower(unsigned[t]) for t in part))]
        return earlier[0]

    def _lower_Mul(self, product: sp.Mul) -> Value:
        if weighted := self._weighted_log(product.args):
            return weighted
        number, factors = product.as_coeff_mul()
        for delta in factors if len(product.args) > 2 else ():
            if isinstance(delta, Delta):  # it adds an axis, so the rest is best multiplied first
                rest = sp.Mul(number, *(factor for factor in factors if factor is not delta))
                return self.combine("{} * {}", self.lower(rest), self.lower(delta))
        short = self.backend.exact or max(abs(number.p), number.q) < 2**53
        above = [sp.Integer(abs(number.p))] * (short and abs(number.p) != 1)
        below = [sp.Integer(number.q)] * (short and number.q != 1)
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(sp.Pow(factor.base, -factor.exp))
            else:
                above.append(factor)
        top = list(map(self.lower, sorted(above or [sp.S.One], key=self._bulk)))
        template = "-" * bool(number < 0) + " * ".join("{}" for _ in top)
        template += f" / ({' * '.join('{}' for _ in below)})" * bool(below)
        template += "" if short else "".join(f" * {part!r}" for part in _in_range(abs(number)))
        return self.combine(template, *top, *map(self.lower, below))

    def _weighted_log(self, factors: Sequence[sp.Expr]) -> Value | None:
        """w log u as xlogy, where u can be 0."""
        for factor in factors:
            weight = [other for other in factors if other is not factor]
            if is_log_of_maybe_zero(factor) and not all(other.is_number for other in weight):
                return self._times_log(self.lower(sp.Mul(*weight)), factor)
        return None

    def _times_log(self, weight: Value, log: sp.log) -> Value:
        excess = self._excess_over_one(log)
        name, inside = ("xlogy", log.args[0]) if excess is None else ("xlog1py", excess)
        template = f"{self.helper(name)}({{}}, {self._hole(inside)})"
        return self.combine(template, weight, self.lower(inside))

    def _excess_over_one(self, log: sp.log) -> sp.Expr | None:
        """y, in a log(1 + y) whose sum would round a small y away."""
        one, rest = log.args[0].as_coeff_Add()
        return rest if one == 1 and not self.backend.exact else None

    def _lower_log(self, log: sp.log) -> Value:
        if not isinstance(accurate := log_of(log.args[0]), sp.log):
            return self.lower(accurate)
        if (excess := self._excess_over_one(log)) is None:
            return self._lower_Function(log)
        return self.apply(self.xp("log1p"), excess)

    def _lower_Pow(self, power: sp.Pow) -> Value:
        base, exponent = power.args
        if exponent is sp.S.Half:
            return self.apply(self.xp("sqrt"), base)
        if exponent.is_Number and exponent < 0:
            return self.combine("1 / {}", self.lower(sp.Pow(base, -exponent)))
        return self.combine("{} ** {}", self.lower(base), self.lower(exponent))

    def _lower_Function(self, call: sp.Function) -> Value:
        name = type(call).__name__
        if name in _IN_THE_ARRAY_MODULE:
            return self.apply(self.xp(_IN_THE_ARRAY_MODULE[name]), *call.args)
        if isinstance(call, _HAVE_HELPERS):
            *order, x = call.args
            if all(n.is_Integer for n in order):
                return self.apply(self.helper(name), x, constants=order)
        raise SymlimitsError(f"The function {name} in {call} cannot be turned into numeric code.")

    def _lower_logbeta(self, call: logbeta) -> Value:
        return self.lower(call.by_loggamma())

    def _lower_logmultigamma(self, call: sp.Function) -> Value:
        return self.lower(by_gammas(call, guarded=True))

    _lower_multipolygamma = _lower_logmultigamma

    def _lower_log_mgf(self, call: sp.Function) -> Value:
        if self.backend.exact:
            return self.lower(call.plain())
        return self.apply(self.helper("log_mgf"), *call.args)

    def _lower_besseli(self, call: sp.besseli) -> Value:
        return self.lower(stabilise(call))

    def _lower_Heaviside(self, call: sp.Heaviside) -> Value:
        return self.apply(self.helper("heaviside"), call.args[0])

    def _lower_Max(self, call: sp.Max) -> Value:
        first, *rest = call.args
        return self.apply(self.helper("maximum"), first, sp.Max(*rest, evaluate=False))

    def _lower_Min(self, call: sp.Min) -> Value:
        return self.lower(-sp.Max(*(-arg for arg in call.args), evaluate=False))

    def _lower_Updated(self, updated: Updated) -> Value:
        return self.lower(updated.value)

    # Operations over indices

    def _factors(self, body: sp.Expr) -> list[Value]:
        factors = sp.Mul.make_args(body)
        weighted = self._weighted_log(factors)
        return [weighted] if weighted else list(map(self.lower, factors))

    def _lower_Total(self, total: Total) -> Value:
        return self._solve(total) or self._product(total.body, total.bound)

    def _product(self, body: sp.Expr, summed: Sequence[Index]) -> Value:
        values = self._factors(body)
        return self.contract(values, kept_axes(values, summed))

    def _solve(self, total: Total) -> Value | None:
        """Σ_b (M⁻¹)_ab x_b… as a linear solve, where x has one more axis at most."""
        factors = sp.Mul.make_args(total.body)
        inverses = [factor for factor in factors if isinstance(factor, Inverse)]
        if len(inverses) != 1 or not all(isinstance(i, Index) for i in inverses[0].outer):
            return None
        summed = [index for index in inverses[0].outer if index in total.bound]
        if len(summed) != 1 or len(factors) == 1 or self._may_be_singular(inverses[0]):
            return None
        (row,) = (index for index in inverses[0].outer if index != summed[0])
        matrix = self._matrix(inverses[0])
        values = [self.lower(factor) for factor in factors if factor is not inverses[0]]
        columns = kept_axes(values, [*total.bound, *matrix.axes])
        batched = any(value.batched for value in [matrix, *values])
        if len(columns) > 1 or row in (*columns, *matrix.axes):
            return None
        if batched and (columns or self.backend is not FIT):
            return None
        if self.backend is FIT and not (batched or _holds_statistics(inverses[0])):
            return None  # a q's precision holds this inverse, and its mean must round alike
        if not set(matrix.axes).isdisjoint(total.bound):
            return None
        axes = [*matrix.axes, *summed, *columns]
        product = self.contract(values, kept_axes(values, set(total.bound) - {*summed}))
        right = self.spread(product, axes)
        if batched:  # each point's inverse is needed anyway, as its covariance
            inverse, axes = self.lower(inverses[0]), [*matrix.axes, row]
            rough = self.contract([inverse, *values], axes)
            arrays = rough.code, matrix.code, self.spread(inverse, [*axes, *summed]), right
            return self.emit(f"{self.helper('refined')}({', '.join(arrays)})", axes, rough)
        added, dropped = ("", "") if columns else ("[..., None]", "[..., 0]")
        code = f"{self.helper('solve')}({matrix.code}, {right}{added}){dropped}"
        return self.emit(code, [*matrix.axes, row, *columns])

    def _matrix(self, binder: Binder) -> Value:
        """The body with the bound indices last. The result lists only the other axes."""
        body = self.lower(binder.body)
        axes = kept_axes([body], binder.bound)
        return Value(self.spread(body, [*axes, *binder.bound]), tuple(axes), body.batched)

    def _reduce(self, template: str, binder: Binder) -> Value:
        value = self._matrix(binder)
        return self.emit(template.format(value.code), value.axes, value)

    def _lower_Product(self, product: Binder) -> Value:
        return self._reduce(self.xp("prod") + "({}, -1)", product)

    def _lower_Maximum(self, maximum: Maximum) -> Value:
        return self._reduce(self.xp("amax") + "({}, -1)", maximum)

    def _lower_LogSumExp(self, node: Binder) -> Value:
        return self._reduce(self.helper("logsumexp") + "({})", node)

    def _lower_LogDet(self, node: Binder) -> Value:
        return self._reduce(self.helper("logdet") + "({})", node)

    def _lower_Cholesky(self, node: sp.Expr) -> Value:
        indices, body = opened(node.args[0])
        return self._reduce(self.helper("cholesky") + "({})", Tensor.close(body, indices))

    def _lower_Winner(self, node: Binder) -> Value:
        return self.pick(self._reduce(self.helper("winner") + "({})", node), node.outer)

    def _lower_Inverse(self, node: Inverse) -> Value:
        name = "pseudo_inverse" if self._may_be_singular(node) else "inverse"
        return self.pick(self._reduce(self.helper(name) + "({})", node), node.outer)

    def _may_be_singular(self, node: Inverse) -> bool:
        """Statistics may be, as those of an input that sums to 1 are."""
        return _holds_statistics(node)

    def _lower_Call(self, call: Call) -> Value:
        """The function sees a stack of arguments, and gives a stack of values."""
        arguments = [(own, self.lower(body)) for own, body in map(opened, call.args[1:])]
        values = [value for _, value in arguments]
        outer = kept_axes(values, [index for own, _ in arguments for index in own])
        pairs = (f"({self.spread(v, [*outer, *own])}, {len(own)})" for own, v in arguments)
        function = self._read(call.function)
        code = f"{self.helper('call_on_stack')}({function}, {len(call.axes)}, {', '.join(pairs)})"
        return self.emit(code, outer, *values)


def _holds_statistics(expr: sp.Expr) -> bool:
    return any(isinstance(variable, Statistic) for variable in variables(expr))


def _value(number: sp.Expr) -> sp.Expr:
    with working_digits(20):  # sympy sets mpmath's global precision for a moment: take turns
        return number.evalf(20)


@lru_cache(maxsize=1024)
def _in_range(number: sp.Expr) -> list[float]:
    """Floats whose product is the number. One beyond their range may yet give a product inside."""
    value = _value(number)
    parts: list[float] = []
    while len(parts) < 3 and value != 0 and not 1e-305 < abs(value) < 1e308:
        parts.append(2.0**1000 if abs(value) > 1 else 2.0**-1000)
        value /= parts[-1]
    return [max(-1e308, min(float(value), 1e308)), *parts]


def read_array(value: Any) -> sp.Expr:
    """As `as_array`, but a derivative may be far larger than the limits on a declaration."""
    compound = isinstance(value, sp.Expr) and value.args and tree_size(value) <= _MOST_NODES
    derived = compound and (isinstance(value, Tensor) or not _needs_reading(value))
    return value if derived else as_array(value)


def opened(array: sp.Expr) -> tuple[tuple[Index, ...], sp.Expr]:
    """Fresh indices for the axes of an array that `read_array` gave, and its entry there."""
    if isinstance(array, Tensor):
        return array.open()
    return open_array(array) if isinstance(array, Variable) else ((), array)


def kept_axes(values: Iterable[Value], summed: Container[Index]) -> list[Index]:
    axes = dict.fromkeys(axis for value in values for axis in value.axes)
    return [axis for axis in axes if axis not in summed]


def is_log_of_maybe_zero(factor: sp.Expr) -> bool:
    if not isinstance(factor, sp.log) or factor.is_number:
        return False
    (inside,) = factor.args
    if not isinstance(log_of(inside), sp.log):
        return False
    closed = any(variable.domain in ("unit", "simplex") for variable in variables(inside))
    return closed or not inside.is_positive
