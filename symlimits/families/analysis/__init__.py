"""What can be learned from a scalar log density alone: its mass, symmetries and entropy."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import sympy as sp

from symlimits.errors import SymlimitsError
from symlimits.expressions.budget import within_budget
from symlimits.families.analysis.checks import Evidence, check_mass, disagreement, trial_points
from symlimits.families.analysis.closed_form import closed_forms, merge_logs
from symlimits.families.analysis.density import Density
from symlimits.families.analysis.guess import guess_entropy
from symlimits.families.analysis.logs import split_logs
from symlimits.families.analysis.measure import in_floats, measure
from symlimits.families.analysis.standard import Standard, standardise


@dataclass(frozen=True)
class Analysis:
    """`entropy` is None unless `status` is "derived" or "given".

    The entropy is then log(standard.scale) plus that of standard.density, which `guess` may match.
    """

    density: Density
    standard: Standard
    status: str
    entropy: sp.Expr | None = None
    guess: sp.Expr | None = None


def analyse(density: Density, given: sp.Expr | None = None) -> Analysis:
    """Check a density, and find its entropy or check the one given."""
    # Compiling refuses unknown functions, before sympy spends any time on them.
    in_floats(density.log_p, [density.x, *density.params])
    split = within_budget(partial(split_logs, density.log_p, density))
    density = density if split is None else replace(density, log_p=split)
    standard = standardise(density)
    evidence = check_mass(standard.density, standard.values)
    if given is not None:
        _check_given(given, density, standard)
        return Analysis(density, standard, "given", given)
    for entropy in closed_forms(standard.density):
        if disagreement(entropy, standard.density, evidence) is None:
            log_scale = split_logs(sp.log(standard.scale), density)
            return Analysis(density, standard, "derived", merge_logs(entropy + log_scale))
    if not standard.density.params:
        guess = within_budget(partial(guess_entropy, standard.density), 4_000_000)
        if guess is not None:
            return Analysis(density, standard, "guessed", guess=guess)
    return Analysis(density, standard, "numeric")


def _check_given(given: sp.Expr, density: Density, standard: Standard) -> None:
    """Every parameter varies here, so that a wrong dependence on location or scale shows."""
    points = trial_points(density)
    found = measure(
        standard.density, points[:, [density.params.index(p) for p in standard.density.params]]
    )
    entropies = found.entropy + np.log(in_floats(standard.scale, density.params)(*points.T))
    entropies = np.broadcast_to(entropies, len(points))
    sure = np.broadcast_to((abs(found.mass - 1) < 1e-8) & (found.error < 1e-8), len(points))
    if not sure.any():
        raise SymlimitsError("The given entropy could not be checked: quadrature did not converge.")
    if fault := disagreement(given, density, Evidence(points[sure], entropies[sure])):
        raise SymlimitsError(f"The given entropy is wrong: {fault}.")
