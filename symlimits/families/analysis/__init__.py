"""What can be learned from a scalar log density alone: its mass, symmetries and entropy."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions.budget import within_budget
from .checks import Evidence, check_mass, disagreement, trial_points
from .closed_form import closed_forms, merge_logs
from .density import Density
from .guess import guess_entropy
from .logs import split_logs
from .measure import in_floats, measure
from .preparation import prepared, prepared_entropy
from .standard import Standard, standardise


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

    @property
    def log_scale(self) -> sp.Expr:
        return split_logs(sp.log(self.standard.scale), self.density)


def analyse(density: Density, given: sp.Expr | None = None) -> Analysis:
    """Check a density, and find its entropy or check the one given."""
    density = prepared(density)
    given = None if given is None else prepared_entropy(given, density)
    standard = standardise(density)
    evidence = check_mass(standard.density, standard.values)
    if given is not None:
        _check_given(given, density, standard)
        return Analysis(density, standard, "given", given)
    for entropy in closed_forms(standard.density):
        if _is_confirmed(entropy, standard.density, evidence):
            log_scale = split_logs(sp.log(standard.scale), density)
            return Analysis(density, standard, "derived", merge_logs(entropy + log_scale))
    if not standard.density.params:
        guess = guess_entropy(standard.density)
        if guess is not None:
            return Analysis(density, standard, "guessed", guess=merge_logs(guess))
    return Analysis(density, standard, "numeric")


def _is_confirmed(entropy: sp.Expr, density: Density, evidence: Evidence) -> bool:
    try:
        return disagreement(entropy, density, evidence) is None
    except SymlimitsError:  # it uses a function that cannot be evaluated
        return False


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
