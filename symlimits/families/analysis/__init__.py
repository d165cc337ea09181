"""What can be learned from a scalar log density alone: its mass, symmetries and entropy."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from .checks import check_mass, disagreement, trial_points
from .closed_form import closed_forms, guess_entropy, merge_logs
from .density import Density
from .evaluate import in_floats
from .measure import measure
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
        _check_given(given, density, standard)
        return Analysis(density, standard, "given", given)
    for entropy in closed_forms(standard.density):
        with suppress(SymlimitsError):  # it uses a function that cannot be evaluated
            if disagreement(entropy, standard.density, entropies) is None:
                log_scale = density.split_logs(sp.log(standard.scale))
                return Analysis(density, standard, "derived", merge_logs(entropy + log_scale))
    if not standard.density.params and (guess := guess_entropy(standard.density)) is not None:
        return Analysis(density, standard, "guessed", guess=merge_logs(guess))
    return Analysis(density, standard, "numeric")


def _check_given(given: sp.Expr, density: Density, standard: Standard) -> None:
    """Every parameter varies here, so that a wrong dependence on location or scale shows."""
    points, shapes = trial_points(density), list(map(density.params.index, standard.density.params))
    found = measure(standard.density, points[:, shapes])
    entropies = found.entropy + np.log(in_floats(standard.scale, density.params)(*points.T))
    entropies = np.where((abs(found.mass - 1) < 1e-8) & (found.error < 1e-8), entropies, np.nan)
    pairs = zip(points, np.broadcast_to(entropies, len(points)), strict=True)
    sure = [(point, entropy) for point, entropy in pairs if not np.isnan(entropy)]
    if not sure:
        raise SymlimitsError("The given entropy could not be checked: quadrature did not converge.")
    if fault := disagreement(given, density, sure):
        raise SymlimitsError(f"The given entropy is wrong: {fault}.")
