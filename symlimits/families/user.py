"""Families that users define by a log density."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import sympy as sp

from ..errors import SymlimitsError, naming
from .analysis import Analysis, analyse
from .analysis.density import NAMED_SUPPORTS, Density
from .analysis.sampler import draws
from .base import Distribution, Family
from .numeric_facts import QuadratureEntropy, numeric_moments
from .reading import expression, of_parameters, read_density, signature_of
from .templates import Template, for_networks

_MEANINGS = {
    "derived": "derived, and checked by quadrature",
    "given": "given, and checked by quadrature",
    "guessed": "guessed from its digits, not proved",
    "numeric": "numeric",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UserFamily(Family):
    """Call it with its arguments, as you would `Laplace`."""

    analysis: Analysis
    __signature__: inspect.Signature

    @property
    def status(self) -> str:
        """How the entropy is known: "derived", "given", "guessed" or "numeric"."""
        return self.analysis.status

    def __call__(self, /, *positional: object, **named: object) -> Distribution:
        try:
            bound = self.__signature__.bind(*positional, **named)
        except TypeError as error:
            raise SymlimitsError(f"{self.name}{self.__signature__}: {error}.") from None
        bound.apply_defaults()
        return Distribution(self, *bound.arguments.values())

    def __repr__(self) -> str:
        entropy = self.entropy(*self.analysis.density.params)
        return f"{self.key} has entropy {entropy} ({_MEANINGS[self.status]})"

    def _repr_latex_(self) -> str:
        entropy = sp.latex(self.entropy(*self.analysis.density.params))
        return rf"$\mathcal{{H}} = {entropy} \quad \text{{({_MEANINGS[self.status]})}}$"


def family(
    name: str,
    log_density: Callable,
    support: str | range | tuple | Callable = "real",
    domains: Mapping[str, str] | None = None,
    entropy: Callable | None = None,
    sample: Callable | None = None,
) -> UserFamily:
    """A new scalar family, from `lambda x, loc, scale: <sympy expression>`.

    `support` is "real", "positive", "unit", "circle", "binary", "count", "positive_count", a range
    of counts, (low, high), or a function of the parameters that gives (low, high). A parameter is
    real unless `domains` says "positive" or "unit". The mass must be 1. `entropy` is a function of
    the parameters, and is checked; without it the entropy is derived where possible, and `.status`
    says how it is known. `sample(rng, size, *parameters)` replaces the numeric sampler.
    """
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise SymlimitsError(f"A family's name is one line of text, not {name!r}.")
    with naming(f"Family {name!r}"):
        if sample is not None and not callable(sample):
            raise SymlimitsError("sample must be a function of (rng, size, *parameters).")
        density = read_density(log_density, support, domains)
        params, given = density.params, None
        if entropy is not None:
            given = expression(of_parameters("entropy", entropy, params), "entropy", params)
        analysis = analyse(density, given)
    density, standard, _, formula, guess = analysis
    if formula is None:
        numeric = QuadratureEntropy(name, standard.density, guess)(*standard.density.params)
        formula = density.split_logs(sp.log(standard.scale)) + numeric
    # A scale is only of use if stretching x stretches the location too.
    location = standard.location if standard.location in params else None
    spreads = [(p.name, k) for p in params for k in (1, 2, -1, -2) if standard.scale**k == p]
    mean, variance = numeric_moments(analysis)
    named, is_narrower = _named_support(density)
    return UserFamily(
        name,
        named,
        {p.name: domain for p, domain in zip(params, density.domains, strict=True)},
        Template(for_networks(density.log_p), (density.x, *params)),
        Template(for_networks(formula), params),
        partial(draws, analysis) if sample is None else partial(_own_draws, name, sample),
        location=location and location.name,
        spread=spreads[0] if spreads and standard.location in (location, 0) else None,
        ends=Template(sp.Tuple(*density.support[:2]), params) if is_narrower else None,
        mean=mean,
        variance=variance,
        analysis=analysis,
        __signature__=signature_of(log_density)[1],
    )


def _named_support(density: Density) -> tuple[str, bool]:
    """The narrowest support that nodes know, and whether the density's own is narrower still."""
    for name, support in NAMED_SUPPORTS.items():
        if support == density.support and name != "positive_count":
            return name, False
    if density.support.discrete:
        return "count", True
    return "positive" if density.support.low.is_nonnegative else "real", True


def _own_draws(
    name: str, sample: Callable, rng: object, size: tuple, *values: object
) -> np.ndarray:
    drawn = np.asarray(sample(rng, size, *values), dtype=float)
    if drawn.shape != tuple(size):
        raise SymlimitsError(
            f"The sampler of {name!r} gave shape {drawn.shape} when asked for {tuple(size)}."
        )
    return drawn
