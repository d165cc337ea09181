"""Where the vertices of a directed acyclic graph go, and how its arrows bend. Units are points.

The vertices stand in rows, with arrows pointing down. Those with the same plates around them have
a band of their own, so that no plate encloses a stranger.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

Point = tuple[float, float]
Edge = tuple[int, int]

_ROW = 60.0
_GAP = 22.0  # between two vertices in a row
_PADDING = 9.0  # between a plate and what it holds
_CAPTION = 10.0  # the height of a plate's label
_BENDS = (0, 20, -20, 35, -35, 50, -50, 70, -70)


class Item(NamedTuple):
    radii: Point
    plates: tuple[Hashable, ...]  # those around it, from the outside in
    beside: int | None = None  # the vertex that it stands to the left of, as z_{t-1} does of z_t


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


def place(
    items: Sequence[Item], edges: Sequence[Edge]
) -> tuple[list[Point], dict[tuple[Hashable, ...], Box]]:
    """The centre of each vertex, and the box of each plate. Parents come first."""
    rows = _rows(items, edges)
    at: dict[int, Point] = {}
    start = 0.0
    bands = dict.fromkeys(item.plates for item in items)
    outer = [plates[:1] for plates in bands]
    for plates in sorted(bands, key=lambda plates: (outer.index(plates[:1]), len(plates))):
        band = [n for n, item in enumerate(items) if item.plates == plates]
        start = _fill_band(band, start, items, edges, rows, at) + _GAP + 2 * _PADDING
    boxes: dict[tuple[Hashable, ...], Box] = {}
    nested = {item.plates[: n + 1]: 0 for item in items for n in range(len(item.plates))}
    for plates in sorted(nested, key=len, reverse=True):
        inside = [box for inner, box in boxes.items() if inner[: len(plates)] == plates]
        inside += [box_of(at[n], items[n].radii) for n in at if items[n].plates == plates]
        left, top, right, bottom = around(inside, _PADDING)
        boxes[plates] = Box(left, top, right, bottom + _CAPTION)
    return [at[n] for n in range(len(items))], boxes


def box_of(centre: Point, radii: Point) -> Box:
    (x, y), (across, down) = centre, radii
    return Box(x - across, y - down, x + across, y + down)


def around(boxes: Sequence[Box], margin: float) -> Box:
    left, top, right, bottom = zip(*boxes, strict=True)
    return Box(min(left) - margin, min(top) - margin, max(right) + margin, max(bottom) + margin)


def _rows(items: Sequence[Item], edges: Sequence[Edge]) -> list[int]:
    down = [(a, b) for a, b in edges if items[a].beside is None]
    rows = [0] * len(items)
    for start, end in sorted(down) * 2:  # a prior's parameters may come after its own
        rows[end] = max(rows[end], rows[start] + 1)
    for vertex in reversed(range(len(items))):  # then each sinks to just above its children
        if children := [rows[end] for start, end in down if start == vertex]:
            rows[vertex] = min(children) - 1
    return [rows[n if item.beside is None else item.beside] for n, item in enumerate(items)]


def _fill_band(
    band: list[int],
    start: float,
    items: Sequence[Item],
    edges: Sequence[Edge],
    rows: list[int],
    at: dict[int, Point],
) -> float:
    """Row by row, each vertex under its parents if there is room. Gives the band's right end."""
    x: dict[int, float] = {}
    for _, group in itertools.groupby(sorted(band, key=rows.__getitem__), rows.__getitem__):
        row = list(group)
        wanted = {n: fmean([x[a] for a, b in edges if b == n and a in x] or [0]) for n in row}
        own = sorted((n for n in row if items[n].beside is None), key=wanted.__getitem__)
        order = [m for n in own for m in (*(m for m in row if items[m].beside == n), n)]
        x[order[0]] = 0.0
        for left, right in itertools.pairwise(order):
            x[right] = x[left] + items[left].radii[0] + items[right].radii[0] + _GAP
        shift = fmean(wanted[n] - x[n] for n in own)
        x.update({n: x[n] + shift for n in row})
    shift = start - min(x[n] - items[n].radii[0] for n in band)
    at.update({n: (x[n] + shift, rows[n] * _ROW) for n in band})
    return max(at[n][0] + items[n].radii[0] for n in band)


def bend(ends: Sequence[Point], vertices: Sequence[tuple[Point, Point]]) -> int:
    """The least bend to the left, in degrees, that takes an arrow past all other vertices."""
    return next((angle for angle in _BENDS if not _is_blocked(ends, angle, vertices)), 0)


def curve(ends: Sequence[Point], angle: float) -> list[Point]:
    """Points along an arrow, as TikZ bends it: a cubic that leaves and arrives at the angle."""
    first, last = (complex(*end) for end in ends)
    turn = 0.39 * complex(math.cos(math.radians(angle)), -math.sin(math.radians(angle)))
    a, b = first + (last - first) * turn, last - (last - first) * turn.conjugate()
    points = (
        (1 - t) ** 3 * first + 3 * t * (1 - t) * ((1 - t) * a + t * b) + t**3 * last
        for t in (n / 40 for n in range(41))
    )
    return [(point.real, point.imag) for point in points]


def covers(centre: Point, radii: Point, point: Point, margin: float = 0) -> bool:
    across = max(abs(point[0] - centre[0]) - max(radii[0] - radii[1], 0), 0)
    return math.hypot(across, point[1] - centre[1]) < radii[1] + margin


def _is_blocked(
    ends: Sequence[Point], angle: float, vertices: Sequence[tuple[Point, Point]]
) -> bool:
    points = curve(ends, angle)[::2]
    others = (vertex for vertex in vertices if vertex[0] not in ends)
    return any(covers(*vertex, point, 4) for vertex in others for point in points)
