"""A plan in words, for the summary of a fit and the head of a derivation."""

from ..results import listed
from .blocks import LatentBlock
from .free_form import FreeFormBlock
from .gaussian import GaussianBlock
from .plan import PosteriorPlan


def describe(plan: PosteriorPlan) -> str:
    blocks = "; ".join(map(_in_words, plan.blocks))
    if plan.outer is not None:
        blocks = f"{_in_words(plan.outer)}; and given that, {blocks}"
    for node, factor in plan.unknowns.integrated.items():
        how = "its distribution function" if factor.family.log_tails else "quadrature"
        blocks += f"{'; ' if blocks else ''}the intervals of {node.name} by {how}"
    if plan.needs_one_sweep:
        return f"q is the exact posterior: {blocks}."
    factors = dict.fromkeys(f"q({', '.join(n.name for n in b.together)})" for b in plan.blocks)
    sentences = [f"q = {' '.join(factors)} is an approximation: {blocks}."]
    if plan.unknowns.bounded_factors:
        names = listed(dict.fromkeys(factor.node.name for factor in plan.unknowns.bounded_factors))
        sentences.append(f"F uses a lower bound for the density of {names}.")
    return " ".join(sentences)


def _in_words(block: LatentBlock) -> str:
    names = listed(node.name for node in block.nodes)
    if isinstance(block, GaussianBlock):
        words = f"a Gaussian{' chain' if block.is_chain else ''} for {names}"
        words += " with independent entries" if block.is_diagonal else ""
        words += f" given {listed(node.name for node in block.given)}" if block.given else ""
        if transformed := [node.name for node in block.transformed]:
            words += f", in unconstrained coordinates of {listed(transformed)}"
        return words
    assert isinstance(block, FreeFormBlock)
    families = dict(zip(block.closed, block.conditionals, strict=True))
    parts = [f"{node.name} is {c.form.family.name}" for node, c in families.items()]
    if block.finite:
        how = "by forward-backward" if block.is_chain else "by enumeration"
        parts.append(f"{listed(node.name for node in block.finite)} {how}")
    for node in block.numeric:
        parts.append(f"{node.name} by {'summation' if node.domain == 'count' else 'quadrature'}")
    return ", ".join(parts) + (", entry by entry" if block.unit else "")
