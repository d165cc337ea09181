"""What the special functions in a report stand for."""

from collections.abc import Iterable

from ...expressions import Variable
from ...printing import Block, Paragraph, prose
from ...printing.names import parts_of

_A = Variable("a")

# By the name of the function's class: its leading arguments, and its meaning. The rest stay.
_MEANINGS = {
    "erf": ((_A,), "#1 is the error function"),
    "loggamma": ((_A,), "#1 is the logarithm of the gamma function"),
    "sigmoid": ((_A,), r"$#1 = 1/(1 + \exp(-#2))$"),
    "softplus": ((_A,), r"$#1 = \log(1 + \exp #2)$"),
    "polygamma": ((0, _A), "#1 is the digamma function"),
    "besseli": ((0, _A), "#1 is the modified Bessel function of the order below it"),
    "logbeta": ((_A, Variable("b")), "#1 is the logarithm of the beta function"),
    "logmultigamma": ((_A,), "#1 is the logarithm of the multivariate gamma function"),
    "multipolygamma": ((0, _A), "#1 is the multivariate digamma function"),
    "normal_cdf": ((_A,), "#1 is the standard normal distribution function"),
    "log_normal_cdf": ((_A,), "#1 is the logarithm of the standard normal distribution function"),
    "inverse_mills": ((_A,), "#1 is the standard normal density over its distribution function"),
}


def special_functions(blocks: Iterable[Block]) -> list[Paragraph]:
    parts = parts_of(expr for block in blocks for expr in block.expressions())
    calls = [part for part in parts if type(part).__name__ in _MEANINGS]
    sentences = []
    for name, (leading, meaning) in _MEANINGS.items():
        rests = {(c.func, c.args[len(leading) :]) for c in calls if type(c).__name__ == name}
        if rests:
            function, rest = min(rests, key=str)
            sentences.append(prose(meaning, function(*leading, *rest, evaluate=False), _A))
    sources = {
        part.source.name for part in parts if hasattr(part, "orders") and part.source.guess is None
    }
    entropy = r"$\mathcal{H}$ with the subscript #1 is the entropy of that distribution"
    return sentences + [prose(entropy, name) for name in sorted(sources)]
