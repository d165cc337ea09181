"""The phrases that the sections share."""

from collections.abc import Iterable
from typing import Any

import sympy as sp

from ...expressions import Variable
from ...graph import Graph
from ...printing import Notation, Paragraph, Reference, Timeless


def joined(items: Iterable[Any], last: str = " and ") -> Paragraph:
    """a, b and c."""
    parts = list(items)
    joints = ["", *[", "] * (len(parts) - 2), last]
    return Paragraph(*(p for pair in zip(joints, parts, strict=False) for p in pair if p != ""))


def symbols(variables: Iterable[Variable]) -> Paragraph:
    return joined(map(Timeless, variables))


def numbers(labels: list[str]) -> Paragraph:
    """Of equations that follow one another."""
    if len(labels) > 2:
        return Paragraph(Reference(labels[0]), "–", Reference(labels[-1]))
    return joined(map(Reference, labels))


def points(graph: Graph) -> sp.Expr:
    """The number of data points. It is a dim only if some term is divided by it."""
    return graph.n_points or Notation("N")
