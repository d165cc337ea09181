"""What the special functions in a report stand for."""

from collections.abc import Iterable

import sympy as sp

from ...expressions import Variable
from ...printing import Block, Paragraph, prose
from ...printing.names import parts_of

# By the name of the function's class: its arguments, with None for the variable, and its meaning.
_MEANINGS = {
    "sigmoid": ((None,), r"$#1 = 1/(1 + \exp(-#2))$"),
    "softplus": ((None,), r"$#1 = \log(1 + \exp #2)$"),
    "polygamma": ((0, None), "#1 is the digamma function"),
    "besseli": ((0, None), "#1 and its like are modified Bessel functions"),
    "logbeta": ((None, None), "#1 is the logarithm of the beta function"),
    "logmultigamma": ((None, 2), "#1 and its like are logarithms of multivariate gamma functions"),
    "multipolygamma": ((0, None, 2), "#1 and its like are multivariate digamma functions"),
    "normal_cdf": ((None,), "#1 is the standard normal distribution function"),
    "log_normal_cdf": ((None,), "#1 is the logarithm of the standard normal distribution function"),
    "inverse_mills": ((None,), "#1 is the standard normal density over its distribution function"),
}


def special_functions(blocks: Iterable[Block]) -> list[Paragraph]:
    parts = parts_of(expr for block in blocks for expr in block.expressions())
    used = {type(part).__name__: type(part) for part in parts if isinstance(part, sp.Function)}
    x = Variable("a")
    return [
        prose(meaning, used[name](*(x if a is None else a for a in arguments), evaluate=False), x)
        for name, (arguments, meaning) in _MEANINGS.items()
        if name in used
    ]
