"""From an expression to its layout. There is one method for each kind of node."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from .. import expressions as ex
from ..expressions import Scope
from . import algebra as al
from . import terms, tree
from .as_latex import LATEX, join
from .as_text import TEXT, TYPED
from .escape import latex_word
from .foreign import foreign, prints_itself
from .lines import width
from .matrix import LARGEST_GRID, MatrixPass
from .names import Names
from .notation import New, Notation, Partial, phrase
from .render import is_closed
from .sums import RowSum, depth, is_lagged
from .tree import Apply, Atom, Fence, Node, Row, Script, above, below, number, operator, row

_WIDEST_FRACTION = 250  # points. Wider ones become products, which can break across lines
_LOG_ZERO = 10**199  # numbers from here on stand for an impossible outcome
_ALL = Atom(":", ":", "word")
_CONSTANTS = {sp.pi: Atom(r"\pi", "π"), sp.E: Atom("e", "e")}
_OVER_E = sp.exp(-1)
_NAMESAKES = sp.MatrixExpr, sp.Trace, sp.Product, AppliedUndef  # they may be named as ours are
_PLAIN = "exp sin cos tan sinh cosh tanh erf erfc sign softplus Max Min Softmax"
_OPERATORS = {name: name.lower() for name in _PLAIN.split()}
_OPERATORS |= {"Cholesky": "chol", "DiagonalOf": "diag", "Trace": "tr"}
_MARKS: dict[str, Node] = {"Transposed": tree.TRANSPOSE, "Inverted": tree.MINUS_ONE}
# For each special function: its standard symbol, its form, and what the symbol stands for. In a
# form, "log" is its logarithm, _ an argument below it, and ' the order of a derivative above it.
SPECIAL = {
    "sigmoid": ("sigmoid", "", "the logistic function"),
    "gamma": ("gamma", "", "the gamma function"),
    "loggamma": ("gamma", "log", "the logarithm of the gamma function"),
    "beta": ("beta", "", "the beta function"),
    "logbeta": ("beta", "log", "the logarithm of the beta function"),
    "besseli": ("bessel", "_", "the modified Bessel function of the order below it"),
    "polygamma": ("digamma", "'", "the digamma function"),
    "logmultigamma": ("gamma", "log_", "the logarithm of the multivariate gamma function"),
    "multipolygamma": ("digamma", "'_", "the multivariate digamma function"),
    "normal_cdf": ("normal_cdf", "", "the standard normal distribution function"),
    "log_normal_cdf": ("normal_cdf", "log", "the logarithm of the normal distribution function"),
}


class Layout:
    """It shows nodes at the step t + `shift`, or at the first step if that is None."""

    def __init__(self, names: Names, shift: int | None = 0) -> None:
        self.names = names
        self.text = TYPED if names.typed else TEXT
        self.matrices = MatrixPass(names.stacks)
        self.letters: dict[ex.Index, Node] = {}
        self.shift = shift

    def __call__(self, expr: sp.Basic) -> Node:
        if hasattr(expr, "orders") and getattr(expr.source, "guess", True) is None:
            return self._entropy(expr)
        if prints_itself(expr) or isinstance(expr, _NAMESAKES):
            return foreign(expr, self)
        if (name := type(expr).__name__) in _OPERATORS:
            return self._apply(operator(_OPERATORS[name]), *expr.args)
        if name in _MARKS:
            return above(self(expr.args[0]), _MARKS[name])
        for kind in type(expr).__mro__:
            if method := getattr(self, f"_{kind.__name__}", None):
                return method(expr)
        return foreign(expr, self)

    def sides(self, *given: sp.Basic) -> list[Node]:
        """The sides of an equation, which show the same indices if they are arrays.

        They are in matrix notation, or slice by slice, or entry by entry: the first that suits all.
        """
        self.name_free_indices(*given)
        shape = max(map(_shape, given), key=len)
        if len(given) == 1 or not shape or any(_shape(s) != shape and s != 0 for s in given):
            return list(map(self, given))
        at = ex.fresh_indices(shape)
        entries = [_entry(side, at) for side in given]
        for count in range(len(at)):
            if set(shape[:count]) & set(shape[count:]):  # a row could pass for a column
                continue
            arrays = [self.matrices.array(entry, at[count:]) for entry in entries]
            if all(array is not None and not array.has(al.Ones) for array in arrays):
                with self.binding(at[:count]):
                    return list(map(self, arrays))
        with self.binding(at):
            return list(map(self, entries))

    # Indices

    def name_free_indices(self, *expressions: sp.Basic) -> None:
        free = frozenset().union(*map(ex.free_indices, expressions))
        for index in sorted(free, key=lambda index: index.label):
            self._Index(index)

    def _Index(self, index: ex.Index) -> Node:
        if index not in self.letters:
            in_use = [letter for letter in self.letters.values() if isinstance(letter, Atom)]
            self.letters[index] = self.names.index(index, in_use)
        return self.letters[index]

    @contextmanager
    def binding(self, indices: Sequence[ex.Index]) -> Iterator[tuple[Node, ...]]:
        outside = dict(self.letters)
        yield tuple(map(self._Index, indices))
        self.letters = outside

    def _Delta(self, delta: ex.Delta) -> Node:
        return _test(tree.EQUALS, *map(self, sorted(delta.args, key=lambda i: i.is_Integer)))

    # Names

    def _Symbol(self, symbol: sp.Symbol) -> Node:
        if symbol in self.names.lengths:  # each point has its own, so this is their mean
            name = self.names.of(symbol)
            return Atom(rf"\bar{{{LATEX(name)}}}", TEXT(name) + "\u0304")
        return self._named(symbol, ())

    def _named(self, base: sp.Expr, at: Sequence[Node]) -> Node:
        if not isinstance(base, sp.Symbol):
            return Script(self(base), tuple(at)) if at else self(base)
        name = below(self.names.of(base), *self._place_of(base), *at)
        return Apply(operator("seen"), (name,)) if isinstance(base, ex.Seen) else name

    def _place_of(self, symbol: sp.Symbol) -> tuple[Node, ...]:
        """The data point, if the document counts them, and the step."""
        point = self.names.point if depth(symbol) else ()
        if depth(symbol) < 2 or self.shift is None:
            return point + (tree.ONE,) * (depth(symbol) == 2)
        shift, time = self.shift - is_lagged(symbol), self._time()
        return (*point, tree.Sum((time, tree.ONE), (False, shift < 0)) if shift else time)

    def _time(self) -> Node:
        return Atom(self.names.time, self.names.time, "index" if self.names.point else "letter")

    def _last_step(self, length: sp.Expr) -> Node:
        if length.is_Integer:
            return self(length)
        return below(self.names.of(length), *self.names.point)

    def _Entry(self, entry: ex.Entry) -> Node:
        at = [self(index) for index in entry.indices]
        if entry.base.states is not None:
            return _test(tree.EQUALS, self._named(entry.base, at[:-1]), at[-1])
        return self._named(entry.base, at)

    def _Whole(self, whole: al.Whole) -> Node:
        base, *leading = whole.args
        at = [self(index) for index in leading]
        rest = base.axes[len(at) :]
        # A row must not pass for a column.
        unclear = any(i.is_Integer or i.size in rest for i in leading if not i.is_Add)
        return self._named(base, [*at, *(_ALL for _ in rest if unclear)])

    def _New(self, new: sp.Expr) -> Node:
        return _as_new(self(new.args[0]))

    def _Updated(self, update: ex.Updated) -> Node:
        free = list(ex.free_indices(update))
        sizes = [index.size for index in free]
        if len(free) > 1:
            axes = getattr(self.names.variable(update.args[1].name), "axes", ())
            if len(set(sizes)) < len(sizes) or not set(sizes) <= set(axes):
                return self(update.value)  # which index is which cannot be told
            free.sort(key=lambda index: axes.index(index.size))
        return _as_new(below(self.names.of(update), *map(self, free)))

    def _Notation(self, notation: Notation) -> Node:
        return self.names.notation(notation)

    def _Phrase(self, filled: sp.Expr) -> Node:
        frame, parts = self.names.notation(filled.args[0]), list(map(self, filled.args[1:]))
        pieces = re.split(r"#([0-9]+)", frame.latex)
        pieces[1::2] = [LATEX(parts[int(n) - 1]) for n in pieces[1::2]]
        text = re.sub(r"#([0-9]+)", lambda place: TEXT(parts[int(place[1]) - 1]), frame.text)
        return Atom(join(*pieces), re.sub(r"(?<=[_^])\{(\w)\}", r"\1", text), frame.kind)

    def _Partial(self, partial: sp.Expr) -> Node:
        return tree.Fraction(*(Row((tree.PARTIAL, self(part))) for part in partial.args))

    def _Applied(self, applied: sp.Expr) -> Node:
        return self._apply(self(applied.args[0]), *applied.args[1:])

    _Call = _Applied

    def _Dot(self, product: sp.Expr) -> Node:
        left, right = map(self, product.args)
        return Row((left if is_closed(left) else Fence("(", left), tree.DOT, right))

    def _Timeless(self, wrapper: sp.Expr) -> Node:
        return self.names.of(wrapper.args[0])

    def _Draw(self, draw: sp.Expr) -> Node:
        return self._named(draw.args[0], list(map(self, draw.args[1:])))

    def _AllSteps(self, wrapper: sp.Expr) -> Node:
        node, *at = wrapper.args
        if depth(node) < 2:
            return self._Draw(wrapper)
        steps = _ALL
        if (length := getattr(node, "length", None)) is not None:
            last = self._last_step(length)
            steps = Atom(f"1:{LATEX(last)}", f"1:{TEXT(last)}", "word")
        return below(self.names.of(node), *self.names.point, steps, *map(self, at))

    def _About(self, quantity: sp.Expr) -> Node:
        notation, node = quantity.args
        label = self.names.notation(notation)
        return Row((Atom(label.latex, label.text), Fence("[", self.names.of(node))))

    def _at(self, shift: int | None, expr: sp.Expr) -> Node:
        outer, self.shift = self.shift, shift
        shown = self(expr)
        self.shift = outer
        return shown

    # Numbers

    def _EulerGamma(self, constant: sp.Expr) -> Node:
        shown = _CONSTANTS.get(constant) or self.names.standard("euler")
        return shown._replace(text=str(constant)) if self.names.typed else shown

    _Pi = _Exp1 = _EulerGamma

    def _Infinity(self, _: sp.Expr) -> Node:
        return Atom(r"\infty", "∞")

    def _Constant(self, constant: ex.Constant) -> Node:
        value = constant.value
        if value.ndim > 2 or max(value.shape) > LARGEST_GRID:
            label = f"const_{constant.digest[:4]}"
            return Atom(latex_word(label, "mathtt"), label, "word")
        return self._Cells(al.Cells(value.size // len(value), *map(sp.Float, value.flat)))

    def _Cells(self, cells: al.Cells) -> Node:
        columns, *entries = cells.args
        rows = [list(map(self, entries[n : n + columns])) for n in range(0, len(entries), columns)]
        latex = r" \\ ".join(" & ".join(map(LATEX, own)) for own in rows)
        lines = [", ".join(map(self.text, own)) for own in rows]
        text = ", ".join(line if columns == 1 else f"[{line}]" for line in lines)
        return Atom(rf"\begin{{pmatrix}}{latex}\end{{pmatrix}}", f"[{text}]")

    # Arithmetic

    def _Add(self, total: sp.Expr) -> Node:
        if terms.place(total) == terms.SHORT_SUM and terms.pull_content(total)[0].q > 1:
            return self._Mul(total)
        return self._sum(terms.ordered_terms(total))

    def _InOrder(self, total: sp.Expr) -> Node:
        parts = [terms.ordered_terms(part) if part.is_Add else [part] for part in total.args]
        return self._sum([term for part in parts for term in part if term != 0] or [sp.S.Zero])

    def _sum(self, parts: Sequence[sp.Expr]) -> Node:
        negative, shown = zip(*map(self._term, parts), strict=True)
        return shown[0] if negative == (False,) else tree.Sum(shown, negative)

    def _Mul(self, product: sp.Expr) -> Node:
        return self._sum([product])

    _Rational = _Float = _Mul

    def _term(self, term: sp.Expr) -> tuple[bool, Node]:
        # Where a sum stands depends on whether it keeps its Σ.
        given = sp.Mul.make_args(term)
        parts = [self.matrices.total(f) if isinstance(f, ex.Total) else f for f in given]
        coefficient, factors = terms.split_product(*parts)
        top, bottom = _digits(abs(coefficient))
        if self.names.point and abs(coefficient) >= _LOG_ZERO:
            top, bottom = [self(sp.oo)], []
        outside: list[Node] = []
        lower = [f for f in factors if f.is_Pow and f.exp.as_coeff_Mul()[0].is_negative]
        bottom += [self._power(factor.base, -factor.exp) for factor in lower]
        upper = [factor for factor in factors if factor not in lower]
        if _OVER_E in upper:
            upper.remove(_OVER_E)
            bottom.append(self(sp.E))
        beside_array = any(map(al.is_array, upper))
        over_function = any(isinstance(factor.base, sp.Function) for factor in lower)
        stacked = any(map(_has_fraction, bottom))  # then 1 over it would look the worse
        for factor in upper:
            shown = self(factor)
            if isinstance(factor, al.Inner) and (beside_array or len(upper) > 1):
                shown = Fence("(", shown)
            raised = terms.place(factor) <= terms.FENCED or (
                isinstance(factor, ex.Expect) and any(f.has(ex.Expect) for f in lower)
            )
            raised |= over_function and terms.place(factor) == terms.FUNCTION  # I₁(κ)/I₀(κ)
            raised |= stacked and factor.is_Add and not beside_array
            # Without a fraction it is all one row, and nothing need be rendered to be measured.
            raised = raised and bool(bottom) and not outside
            fits = raised and width(row(*top, shown)) < _WIDEST_FRACTION
            (top if fits and (stacked or not _has_fraction(shown)) else outside).append(shown)
        if bottom and width(row(*bottom)) > _WIDEST_FRACTION:
            top.append(Script(Fence("(", row(*bottom)), (), tree.MINUS_ONE))
        elif bottom:
            top = [tree.Fraction(row(*top), row(*bottom))]
        return bool(coefficient < 0), row(*top, *outside)

    def _Pow(self, power: sp.Expr) -> Node:
        if power.exp.as_coeff_Mul()[0].is_negative:
            return self._Mul(power)
        return self._power(*power.args)

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Node:
        if base.is_Add and exponent.is_even and all(t.as_coeff_Mul()[0] < 0 for t in base.args):
            base = -base
        shown = self(base)
        if exponent == 1:
            return shown
        named = isinstance(base, sp.Symbol | ex.Entry) and base.is_positive
        if named and isinstance(shown, Script) and shown.above == tree.TWO and exponent.is_Integer:
            return Script(shown.base, shown.below, number(2 * exponent))  # σ⁴
        if exponent is sp.S.Half and width(shown) < _WIDEST_FRACTION:
            return tree.Root(shown)
        return above(shown, self(exponent))

    # Functions

    def _Function(self, call: sp.Expr) -> Node:
        name = type(call).__name__
        if name not in SPECIAL:
            return foreign(call, self)
        (standard, form, _), arguments = SPECIAL[name], list(call.args)
        head: Node = self.names.standard(standard)
        if "_" in form and not (self.names.typed and name == "besseli"):
            head = below(head, self(arguments.pop(0 if name == "besseli" else -1)))
        if "'" in form and (order := arguments.pop(0)) != 0:
            head = above(head, Fence("(", self(order)))
        applied = self._apply(head, *arguments)
        return _log_of(applied) if "log" in form else applied

    def _apply(self, name: Node, *arguments: sp.Expr) -> Node:
        return Apply(name, tuple(map(self, arguments)))

    def _log(self, call: sp.Expr) -> Node:
        return _log_of(self(call.args[0])) if len(call.args) == 1 else foreign(call, self)

    def _where(self, call: sp.Expr) -> Node:
        test, then, otherwise = call.args
        return self(otherwise + (then - otherwise) * phrase("[#1 > 0]", test))

    def _Abs(self, call: sp.Expr) -> Node:
        return Fence("|", self(call.args[0]))

    def _log_mgf(self, call: sp.Expr) -> Node:
        return self(call.plain())

    def _inverse_mills(self, call: sp.Expr) -> Node:
        pdf = self._apply(self.names.standard("normal_pdf"), *call.args)
        return tree.Fraction(pdf, self._apply(self.names.standard("normal_cdf"), *call.args))

    # Expectations and reductions

    def _entropy(self, call: Any) -> Node:
        """One that is a series or an integral goes by the name of its family."""
        name = call.source.name
        head: Node = Script(Atom(r"\mathcal{H}", "H"), (Atom(latex_word(name), name, "word"),))
        orders = ",".join(map(str, call.orders)) if any(call.orders) else ""
        if self.names.typed:  # there a superscript would read as a power
            head = Atom(name, f"entropy[{name}]" + (f"^({orders})" if orders else ""), "word")
        elif orders:
            head = above(head, Fence("(", number(orders)))
        return self._apply(head, *call.args) if call.args else head

    def _Expect(self, mean: ex.Expect) -> Node:
        time = self._time()
        steps = {Scope.STEP: time, Scope.NEXT: tree.Infix(tree.GREATER, (time, tree.ONE))}
        body = self._at(None if mean.scope is Scope.FIRST else 0, mean.body)
        return below(Fence("⟨", body), *filter(None, [steps.get(mean.scope)]))

    def _UnderQ(self, mean: sp.Expr) -> Node:
        return Fence("⟨", self(mean.args[0]))

    def _RowSum(self, total: RowSum) -> Node:
        time = self._time()
        last = self._last_step(total.length)
        is_later = total.scope is Scope.NEXT
        once = total.scope in (Scope.FIRST, Scope.POINT)
        body = self._at(None if once else int(total.how == "after"), total.body)
        if total.level is Scope.STEP:
            test = _test(tree.EQUALS if once else tree.GREATER, time, tree.ONE)
            test = _test(Atom("<", "<"), time, last) if total.how == "after" else test
            return test if total.body == 1 else row(test, body)
        if total.level is Scope.SHARED:
            step = tree.Infix(tree.GREATER, (time, tree.ONE)) if is_later else time
            steps = [] if once else [step]
            sign = tree.SUM if total.how == "sum" else operator(total.how)
            return tree.Big(sign, (*self.names.point, *steps), body)
        if total.body == 1 and not once:
            return tree.Sum((last, tree.ONE), (False, True)) if is_later else last
        start = tree.Infix(tree.EQUALS, (time, number(1 + is_later)))
        return body if once else tree.Big(tree.SUM, (start,), body, last)

    def _Total(self, total: ex.Total) -> Node:
        return self(self.matrices.total(total))

    def _Over(self, total: al.Over) -> Node:
        with self.binding(total.args[1:]) as letters:
            return tree.Big(tree.SUM, letters, self(total.args[0]))

    def _Picked(self, picked: al.Picked) -> Node:
        body, index, node, *at = picked.args
        with self.binding(()):
            self.letters[index] = self._named(node, list(map(self, at)))
            return self(body)

    def _reduced(self, reduction: ex.Binder) -> tuple[tuple[Node, ...], Node]:
        bound, body = reduction.open()
        with self.binding(bound) as letters:
            return letters, self(body)

    def _Product(self, product: ex.Product) -> Node:
        return tree.Big(tree.PRODUCT, *self._reduced(product))

    def _Maximum(self, maximum: ex.Maximum) -> Node:
        letters, body = self._reduced(maximum)
        return Apply(Script(operator("max"), letters), (body,))

    def _LogSumExp(self, total: ex.LogSumExp) -> Node:
        letters, body = self._reduced(total)
        return _log_of(tree.Big(tree.SUM, letters, Apply(operator("exp"), (body,))))

    def _Winner(self, winner: ex.Winner) -> Node:
        letters, body = self._reduced(winner)
        best = Apply(Script(operator("argmax"), letters), (body,))
        return _test(tree.EQUALS, self(winner.outer[0]), best)

    # Arrays

    def _Tensor(self, tensor: ex.Tensor) -> Node:
        return self(self.matrices.whole(tensor))

    def _LogDet(self, determinant: ex.LogDet) -> Node:
        return _log_of(Fence("|", self(self.matrices.whole(determinant))))

    def _Inverse(self, inverse: ex.Inverse) -> Node:
        matrix = Fence("(", self(al.Inverted(self.matrices.whole(inverse))))
        return Script(matrix, tuple(map(self, inverse.outer)))

    def _Listed(self, listed: al.Listed) -> Node:
        with self.binding(listed.args[1:]) as letters:
            return Script(Fence("[", self(listed.args[0])), letters)

    def _Chain(self, product: sp.Expr) -> Node:
        return Row(tuple(map(self, product.args)), matrix=True)

    _Inner = _Chain

    def _Entrywise(self, product: al.Entrywise) -> Node:
        return tree.Infix(tree.ENTRYWISE, tuple(map(self, product.args)))

    def _Diagonal(self, diagonal: al.Diagonal) -> Node:
        vector, power = diagonal.args
        shown = self._apply(operator("diag"), vector)
        return shown if power == 1 else above(shown, self(power))

    def _Identity(self, _: al.Identity) -> Node:
        return self.names.standard("identity")

    def _Ones(self, _: al.Ones) -> Node:
        return Atom(r"\mathbf{1}", "𝟏", "number")

    def _Norm(self, norm: al.Norm) -> Node:
        array, kind = norm.args
        bars = Fence("‖", self(array))
        if kind == 1:
            return Script(bars, (tree.ONE,))
        return Script(bars, () if kind == 2 else (Atom(r"\mathrm{F}", "F"),), tree.TWO)


def _shape(side: sp.Basic) -> tuple[sp.Expr, ...]:
    return ex.shape_of(side.args[-1] if isinstance(side, New | Partial) else side)


def _entry(side: sp.Basic, at: tuple[sp.Expr, ...]) -> sp.Expr:
    if isinstance(side, New | Partial):
        return side.func(*side.args[:-1], ex.entry_at(side.args[-1], at))
    is_array = isinstance(side, ex.Tensor | ex.Variable) and _shape(side)
    return ex.entry_at(side, at) if is_array else side


def _test(sign: Atom, left: Node, right: Node) -> Node:
    return Fence("[", tree.Infix(sign, (left, right)))


def _has_fraction(node: Node) -> bool:
    return r"\frac" in LATEX(node)


def _as_new(name: Node) -> Node:
    """W_new, but with the mark raised where subscripts would crowd it."""
    crowded = isinstance(name, Script) and name.below
    return above(name, tree.NEW) if crowded else below(name, tree.NEW)


def _log_of(argument: Node) -> Node:
    return Apply(operator("log"), (argument,), bare=True)


def _digits(value: sp.Expr) -> tuple[list[Node], list[Node]]:
    """A number, as factors above and below the line. What was typed as 0.37 stays so."""
    if value.is_Float:
        return [_decimal(Decimal(f"{value:.12g}").normalize())], []
    if value.q > 20 and 10**40 % value.q == 0 and len(str(value.p)) <= 17:
        return [_decimal((Decimal(value.p) / value.q).normalize())], []
    top = _decimal(Decimal(value.p).normalize()) if _is_round(value.p) else number(value.p)
    return [top] * (value.p != 1), [number(value.q)] * (value.q != 1)


def _is_round(whole: int) -> bool:
    return whole >= 10**9 and len(str(whole).rstrip("0")) <= 6


def _decimal(value: Decimal) -> Node:
    power = value.adjusted()
    if -5 < power < 9:
        return number(f"{value:f}")
    ten = Script(number(10), (), tree.Sum((number(abs(power)),), (power < 0,)))
    digits = value.scaleb(-power)
    return ten if digits == 1 else Row((number(f"{digits:f}"), ten))
