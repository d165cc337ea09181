"""Solutions without an elementary form, as nodes that print and lower by themselves."""

from typing import Any

import sympy as sp

from ...expressions import Formula, Shape, Slot, holds, opened, shape_of, variables
from ...expressions.special import sigmoid
from ...families.templates import Template
from ...lowering import Lowerer, Value

_FREE = Slot("free coordinate")
_FROM_FREE = {"real": sp.sinh(_FREE), "positive": sp.exp(_FREE), "unit": sigmoid(_FREE)}
_RANGES = {"real": "{}", "positive": "{} > 0", "unit": "0 < {} < 1"}


class FallingRoot(Formula):
    """The x at which a falling function is 0, with args (template, *its other arguments).

    If the function has one sign throughout the domain of x, this is the end that it points to.
    """

    @property
    def _domain(self) -> str:
        return self.args[0].symbols[0].domain

    def _lower(self, lowerer: Lowerer) -> Value:
        (template, *arguments), x = self.args, _FROM_FREE[self._domain]
        others = template.symbols[1:]
        function = Template(template(x, *others), (_FREE, *others)).code(lowerer, (x, *arguments))
        call = f"{lowerer.helper('falling_root')}({function}{', {}' * len(self.args)})"
        zero = lowerer.emit(lowerer.floats("0.0"), ())
        free = lowerer.combine(call, zero, *map(lowerer.lower, arguments))
        name = lowerer.helper if self._domain == "unit" else lowerer.xp
        return lowerer.combine(f"{name(type(x).__name__)}({{}})", free)

    def _sides(self, printer: Any) -> tuple[str, str]:
        """The range of x, and the equation with all that holds x on its left."""
        taken = {variable.name[0].lower() for variable in variables(self)}
        x = Slot(next((letter for letter in "xuvw" if letter not in taken), "xi"), (), self._domain)
        terms = sp.Add.make_args(self.args[0](x, *self.args[1:]))
        left = -sp.Add(*filter(holds(x), terms))
        equation = f"{printer._print(left)} = {printer._print(left + sp.Add(*terms))}"
        return _RANGES[self._domain].format(printer._print(x)), equation

    def _latex(self, printer: Any) -> str:
        return r"\operatorname{{root}}_{{{}}}\left[{}\right]".format(*self._sides(printer))

    def _sympystr(self, printer: Any) -> str:
        return "root({}: {})".format(*self._sides(printer))


class LeastNorm(Formula):
    """A⁺b, the shortest solution of A x = b, with args (A, b). It is read through `Entry`.

    b may have several axes. A has them twice, and is symmetric and positive semidefinite.
    """

    states, domain = None, "real"

    @property
    def axes(self) -> Shape:
        return shape_of(self.args[1])

    def _lower(self, lowerer: Lowerer) -> Value:
        own, bodies = zip(*map(opened, self.args), strict=True)
        values = list(map(lowerer.lower, bodies))
        stack = list(dict.fromkeys(i for v in values for i in v.axes if i not in own[0] + own[1]))
        A, b = (lowerer.spread(v, [*stack, *at]) for v, at in zip(values, own, strict=True))
        code = f"{lowerer.helper('least_norm')}({A}, {b}, {len(self.axes)})"
        return lowerer.emit(code, stack, *values)

    def _latex(self, printer: Any) -> str:
        return r"\left({}\right)^{{+}} \left({}\right)".format(*map(printer._print, self.args))

    def _sympystr(self, printer: Any) -> str:
        return "least_norm({}, {})".format(*map(printer._print, self.args))
