"""What can be learned from a scalar log density alone: its mass, symmetries and entropy."""

from contextlib import suppress
from typing import NamedTuple

import sympy as sp

from ...errors import SymlimitsError
from .checks import check_entropy, check_mass, disagreement
from .closed_form import closed_forms, guess_entropy, merge_logs
from .density import Density
from .preparation import prepared, prepared_entropy
from .standard import Standard, standardise


class Analysis(NamedTuple):
    """What is known of a density. `entropy` is None unless `status` is "derived" or "given".

    The entropy is then log(standard.scale) plus that of standard.density, which `guess` may match.
    """

    density: Density
    standard: Standard
    status: str
    entropy: sp.Expr | None = None
    guess: sp.Expr | None = None


def analyse(density: Density, given: sp.Expr | None = None) -> Analysis:
    """Checks a density, and finds its entropy or checks the one given."""
    density = prepared(density)
    given = None if given is None else prepared_entropy(given, density)
    standard = standardise(density)
    entropies = check_mass(standard.density, standard.values)
    if given is not None:
        check_entropy(given, density, standard.density, standard.scale)
        return Analysis(density, standard, "given", given)
    for entropy in closed_forms(standard.density):
        with suppress(SymlimitsError):  # it uses a function that cannot be evaluated
            if disagreement(entropy, standard.density, entropies) is None:
                log_scale = density.split_logs(sp.log(standard.scale))
                return Analysis(density, standard, "derived", merge_logs(entropy + log_scale))
    if not standard.density.params and (guess := guess_entropy(standard.density)) is not None:
        return Analysis(density, standard, "guessed", guess=merge_logs(guess))
    return Analysis(density, standard, "numeric")
