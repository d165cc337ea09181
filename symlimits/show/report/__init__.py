"""The whole derivation of a network, as the appendix of a paper."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

from ...derive.limits.gap import Gaps
from ...derive.limits.verdicts import Verdicts
from ...derive.m_step.sequence import MStep
from ...errors import SymlimitsError
from ...printing import Displayed, Heading, as_article, as_sections
from ..e_step import EStep
from . import algorithm, model, references, theorem


@dataclass(repr=False, eq=False)
class Report(Displayed):
    """The model, its ELBO, the E-step, the M-step, the algorithm, and the limit with its proof."""

    _verdicts: Verdicts
    _m_step: MStep
    _gaps: Gaps
    _e_step: EStep
    _gaussian_gaps: Callable[[], Gaps]  # those of a Gaussian q, which decide whether F reaches F̄

    def to_markdown(self) -> str:
        """For Jupyter. The picture of the graph is part of the text."""
        return self._repr_markdown_()

    def to_latex(
        self, *, standalone: bool = True, prefix: str = "em", width: float | None = None
    ) -> str:
        """A document for pdflatex or LuaLaTeX, or without `standalone` its sections to \\input.

        Each label starts with `prefix`. Equations are broken for a text of `width` points.
        """
        if not (isinstance(prefix, str) and re.fullmatch(r"[A-Za-z0-9_.:-]+", prefix)):
            raise SymlimitsError(f"prefix={prefix!r} must be ASCII letters, digits or _ . : -.")
        if width is not None and not (isinstance(width, Real) and 150 <= float(width) <= 1500):
            raise SymlimitsError(f"width={width!r} must be a number of points, from 150 to 1500.")
        write = as_article if standalone else as_sections
        return write(self._blocks(), prefix=prefix, width=width)

    def _blocks(self) -> list[Any]:
        return self._document

    @cached_property
    def _document(self) -> list[Any]:
        body = list(algorithm.sections(self._e_step, self._m_step))
        body += theorem.section(self._e_step, self._verdicts, self._gaps, self._gaussian_gaps)
        title = Heading("Entropy limit and EM updates", 1)
        cited = references.section(bool(self._e_step._listing.bounds))
        return [title, *model.section(self._e_step._graph, self._m_step, body), *body, *cited]
