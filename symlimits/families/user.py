"""Families that users define by a log density."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from .analysis import Analysis, analyse
from .analysis.density import Density, named_intervals
from .analysis.sampler import quantiles
from .base import Distribution, Family
from .numeric_moments import numeric_moments
from .quadrature_entropy import QuadratureEntropy
from .reading import (
    expression,
    of_parameters,
    read_density,
    signature_of,
)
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
    signature: inspect.Signature

    @property
    def status(self) -> str:
        """How the entropy is known: "derived", "given", "guessed" or "numeric"."""
        return self.analysis.status

    @property
    def __signature__(self) -> inspect.Signature:
        return self.signature

    def __call__(self, /, *positional: Any, **named: Any) -> Distribution:
        try:
            bound = self.signature.bind(*positional, **named)
        except TypeError as error:
            raise SymlimitsError(f"{self.name}{self.signature}: {error}.") from None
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
    log_density: Callable[..., Any],
    support: Any = "real",
    domains: Mapping[str, str] | None = None,
    entropy: Callable[..., Any] | None = None,
    sample: Callable[..., Any] | None = None,
) -> UserFamily:
    """A new scalar family, from `lambda x, loc, scale: <sympy expression>`.

    `support` is "real", "positive", "unit", "circle", "binary", "count", "positive_count", a range
    of counts, (low, high), or a function of the parameters that gives (low, high). A parameter is
    real unless `domains` says "positive" or "unit". The mass must be 1. `entropy` is a function of
    the parameters, and is checked; without it the entropy is derived where possible, and `.status`
    says how it is known. `sample(rng, size, *parameters)` replaces the numeric sampler.
    """
    checked_family_name(name)
    try:
        if sample is not None and not callable(sample):
            raise SymlimitsError("sample must be a function of (rng, size, *parameters).")
        density = read_density(log_density, support, domains)
        given = None if entropy is None else of_parameters("entropy", entropy, density.params)
        made = from_density(name, density, signature_of(log_density)[1], given)
    except SymlimitsError as error:
        raise SymlimitsError(f"Family {name!r}: {error}") from error.__cause__
    return made if sample is None else replace(made, sample=partial(_own_draws, made, sample))


def checked_family_name(name: Any) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise SymlimitsError(f"A family's name is one line of text, not {name!r}.")
    return name


def from_density(
    name: str, density: Density, signature: inspect.Signature, given: Any
) -> UserFamily:
    params = density.params
    analysis = analyse(density, None if given is None else expression(given, "entropy", params))
    standard, entropy = analysis.standard, analysis.entropy
    if entropy is None:
        source = QuadratureEntropy(name, standard.density, analysis.guess)
        entropy = analysis.log_scale + source(*standard.density.params)
    # A scale is only of use if stretching x stretches the location too.
    location = standard.location if standard.location in params else None
    spreads = [(p.name, k) for p in params for k in (1, 2, -1, -2) if standard.scale**k == p]
    support, exact = _named_support(density)
    mean, variance = numeric_moments(analysis)
    return UserFamily(
        name,
        support,
        {p.name: domain for p, domain in zip(params, density.domains, strict=True)},
        Template(for_networks(analysis.density.log_p), (density.x, *params)),
        Template(for_networks(entropy), params),
        partial(_draws, analysis),
        location=location and location.name,
        spread=spreads[0] if spreads and standard.location in (location, 0) else None,
        ends=None
        if exact
        else Template(sp.Tuple(density.support.low, density.support.high), params),
        mean=mean,
        variance=variance,
        analysis=analysis,
        signature=signature,
    )


def _named_support(density: Density) -> tuple[str, bool]:
    """The narrowest support that nodes know, and whether it is the density's own."""
    for name, interval in named_intervals().items():
        if interval == density.support and name != "positive_count":
            return name, True
    if density.support.discrete:
        return "count", False
    return "positive" if density.support.low.is_nonnegative else "real", False


def _draws(analysis: Analysis, rng: np.random.Generator, size: Any, *values: Any) -> np.ndarray:
    return quantiles(analysis.density, analysis.standard, np.asarray(rng.random(size)), values)


def _own_draws(made: Family, sample: Any, rng: Any, size: Any, *values: Any) -> np.ndarray:
    draws = np.asarray(sample(rng, size, *values), dtype=float)
    if draws.shape != tuple(size):
        raise SymlimitsError(
            f"The sampler of {made.name!r} gave shape {draws.shape} when asked for {tuple(size)}."
        )
    return draws
