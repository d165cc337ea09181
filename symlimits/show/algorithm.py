"""The whole of EM for a network: shown as an algorithm box, and exported as one module."""

from collections.abc import Collection
from functools import cached_property

from ..derive.m_step.sequence import MStep
from ..derive.posterior.description import describe
from ..derive.posterior.unknowns import NoPlan
from ..emit.module import Module
from ..errors import SymlimitsError
from ..printing import Block, Displayed
from .e_step import EStep
from .report import model
from .report.algorithm import sections


class EMAlgorithm(Displayed):
    """The model, the ELBO, both steps and their loop. `sl.to_source` gives a numpy module."""

    def __init__(self, e_step: EStep, fixed: Collection[str]) -> None:
        graph, request = e_step._graph, e_step._request
        # A truncated q has no source, and the box must show what is exported.
        if request == "auto" and getattr(e_step._plan, "posterior", None) == "truncated":
            structured = EStep(graph, "structured", e_step._dims, named=False)
            e_step = e_step if structured._listing.lack else structured
        if isinstance(plan := e_step._plan, NoPlan):
            raise SymlimitsError(f"No q of the kind {request!r} serves: {plan.args[0]}.")
        self._plan, self._e_step, self._m_step = plan, e_step, MStep(graph, fixed)

    @cached_property
    def _document(self) -> list[Block]:
        body = list(sections(self._e_step, self._m_step))
        return [*model.section(self._e_step._graph, self._m_step, body), *body]

    def _blocks(self) -> list[Block]:
        return self._document

    def _module(self) -> str:
        if self._plan.posterior == "truncated":
            raise SymlimitsError("A truncated q does not export. Choose another posterior=.")
        if (listing := self._e_step._listing).lack:
            raise SymlimitsError(f'{listing.lack} Try posterior="structured".')
        about = "q has independent bits." if listing.bounds else describe(self._plan)
        return Module(listing, self._m_step, self._e_step._dims, about).text()
