"""The works that a report cites. They are plain text, so they cannot clash with a paper's own."""

from typing import Any

from ...printing import Heading, Paragraph, items

EM = "Dempster, Laird & Rubin, 1977"
ELBO = "Neal & Hinton, 1998"
LIMIT = "Lücke & Henniges (2012)"
STATIONARY = "Lücke & Warnken (2022)"

_ENTRIES = (
    "Dempster, A. P., Laird, N. M. & Rubin, D. B. (1977). Maximum likelihood from incomplete data "
    "via the EM algorithm. Journal of the Royal Statistical Society B, 39(1), 1–38.",
    "Lücke, J. & Henniges, M. (2012). Closed-form entropy limits. AISTATS.",
    "Lücke, J. & Warnken, J. (2022). On the convergence of the ELBO to entropy sums. "
    "arXiv:2209.03077.",
    "Neal, R. M. & Hinton, G. E. (1998). A view of the EM algorithm that justifies incremental, "
    "sparse, and other variants. In Learning in Graphical Models, 355–368.",
)
_BELIEF_NETS = (
    "Saul, L. K., Jaakkola, T. & Jordan, M. I. (1996). Mean field theory for sigmoid belief "
    "networks. Journal of Artificial Intelligence Research, 4, 61–76."
)


def section(has_belief_net: bool) -> list[Any]:
    entries = (*_ENTRIES, _BELIEF_NETS) if has_belief_net else _ENTRIES
    return [Heading("References", numbered=False), items(map(Paragraph, entries), marked=False)]
