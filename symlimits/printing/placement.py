"""Where the vertices of a directed acyclic graph go, and how its arrows bend. Units are points.

The vertices stand in rows, with arrows pointing down. Those with the same plates around them have
a band of their own, so that no plate encloses a stranger.
"""

import cmath
import itertools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import sympy as sp

Edge = tuple[int, int]

_ROW = 60.0
_GAP = 22.0  # between two vertices in a row
_PADDING = 9.0  # between a plate and what it holds
_CAPTION = 10.0  # the height of a plate's label
_BENDS = (0, 20, -20, 35, -35, 50, -50, 70, -70)


class Vertex(NamedTuple):
    labels: tuple[sp.Expr, ...]
    kind: str  # latent, previous, observed, input, or parameters, which have no outline
    plates: tuple[sp.Expr, ...] = ()  # their sizes, from the outside in
    beside: int | None = None  # the vertex that it stands to the left of, as z_{t-1} does of z_t


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def centre(self) -> complex:
        return complex(self.left + self.width / 2, self.top + self.height / 2)

    def covers(self, point: complex, margin: float = 0) -> bool:
        """Whether the point is inside, if the box has round ends."""
        offset = point - self.centre
        across = max(abs(offset.real) - (self.width - self.height) / 2, 0)
        return math.hypot(across, offset.imag) < self.height / 2 + margin


class Placement:
    """It has the `boxes` of the vertices and of the `plates`, and a `frame` around them all.

    `sizes` are the width and the height of each vertex. Parents come first.
    """

    def __init__(
        self,
        vertices: Sequence[Vertex],
        sizes: Sequence[tuple[float, float]],
        edges: Sequence[Edge],
    ) -> None:
        self._vertices, self._sizes, self._edges = vertices, sizes, edges
        self._rows = _rows(vertices, edges)
        self.boxes: dict[int, Box] = {}
        bands, start = dict.fromkeys(vertex.plates for vertex in vertices), 0.0
        outer = [plates[:1] for plates in bands]
        for plates in sorted(bands, key=lambda plates: (outer.index(plates[:1]), len(plates))):
            self.boxes |= self._band(
                [n for n, v in enumerate(vertices) if v.plates == plates], start
            )
            start = max(box.left + box.width for box in self.boxes.values()) + _GAP + 2 * _PADDING
        self.plates: dict[tuple[sp.Expr, ...], Box] = {}
        nested = dict.fromkeys(plates[: n + 1] for plates in bands for n in range(len(plates)))
        for plates in sorted(nested, key=len, reverse=True):
            inside = [box for inner, box in self.plates.items() if inner[: len(plates)] == plates]
            inside += [box for n, box in self.boxes.items() if vertices[n].plates == plates]
            self.plates[plates] = _around(inside, _PADDING, _CAPTION)
        self.frame = _around([*self.plates.values(), *self.boxes.values()], 6)

    def _band(self, band: list[int], start: float) -> dict[int, Box]:
        """Row by row, each vertex stands under its parents if there is room."""
        vertices, sizes, rows = self._vertices, self._sizes, self._rows
        x: dict[int, float] = {}
        for height in sorted({rows[n] for n in band}):
            row = [n for n in band if rows[n] == height]
            above = {n: [x[a] for a, b in self._edges if b == n and a in x] for n in row}
            wanted = {n: fmean(above[n] or [0]) for n in row if vertices[n].beside is None}
            own = sorted(wanted, key=wanted.__getitem__)
            order = [m for n in own for m in (*(m for m in row if vertices[m].beside == n), n)]
            x[order[0]] = 0.0
            for left, right in itertools.pairwise(order):
                x[right] = x[left] + (sizes[left][0] + sizes[right][0]) / 2 + _GAP
            shift = fmean(wanted[n] - x[n] for n in own)
            x.update({n: x[n] + shift for n in row})
        lefts = {n: x[n] - sizes[n][0] / 2 for n in band}
        shift = start - min(lefts.values())
        return {n: Box(lefts[n] + shift, rows[n] * _ROW - sizes[n][1] / 2, *sizes[n]) for n in band}

    def bend(self, edge: Edge) -> int:
        """The least bend to the left, in degrees, that takes an arrow past all other vertices."""
        others = [box for n, box in self.boxes.items() if n not in edge]
        for angle in _BENDS:
            points = self.curve(edge, angle)[::2]
            if not any(box.covers(point, 4) for box in others for point in points):
                return angle
        return 0

    def curve(self, edge: Edge, angle: float) -> list[complex]:
        """Points along an arrow, as TikZ bends it: a cubic that leaves and arrives at the angle."""
        first, last = (self.boxes[n].centre for n in edge)
        turn = cmath.rect(0.39, -math.radians(angle))
        a, b = first + (last - first) * turn, last - (last - first) * turn.conjugate()
        return [
            (1 - t) ** 3 * first + 3 * t * (1 - t) * ((1 - t) * a + t * b) + t**3 * last
            for t in (n / 40 for n in range(41))
        ]


def _around(boxes: Sequence[Box], margin: float, below: float = 0) -> Box:
    left = min(box.left for box in boxes) - margin
    top = min(box.top for box in boxes) - margin
    right = max(box.left + box.width for box in boxes) + margin
    bottom = max(box.top + box.height for box in boxes) + margin + below
    return Box(left, top, right - left, bottom - top)


def _rows(vertices: Sequence[Vertex], edges: Sequence[Edge]) -> list[int]:
    down = [(a, b) for a, b in edges if vertices[a].beside is None]
    rows = [0] * len(vertices)
    for start, end in sorted(down) * 2:  # a prior's parameters may come after its own
        rows[end] = max(rows[end], rows[start] + 1)
    for vertex in reversed(range(len(vertices))):  # then each sinks to just above its children
        if children := [rows[end] for start, end in down if start == vertex]:
            rows[vertex] = min(children) - 1
    return [
        rows[n if vertex.beside is None else vertex.beside] for n, vertex in enumerate(vertices)
    ]
