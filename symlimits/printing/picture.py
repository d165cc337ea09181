"""A graph as a picture: SVG in Markdown, and PDF drawing commands in LaTeX. Units are points."""

import base64
import html
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy as sp

from . import tree
from .as_latex import LATEX
from .as_text import TEXT
from .document import Block
from .layout import Layout
from .names import Names
from .placement import Point, place
from .render import bare, subscripts

_RADIUS = 14.0
_MARGIN = 4.0
_GREY = {"latent": 1.0, "observed": 0.82, "input": 0.82}


class Vertex(NamedTuple):
    labels: tuple[sp.Expr, ...]
    kind: str  # latent, observed, input, or parameters, which have no outline


class _Shape(NamedTuple):
    points: list[Point]
    grey: float | None  # the fill of a closed shape; None for a line


class _Drawing(NamedTuple):
    size: Point
    shapes: list[_Shape]
    labels: list[tuple[Point, list[tree.Node]]]


class Picture(Block):
    """Edges are pairs of positions in `vertices`, the earlier one first."""

    def __init__(self, vertices: Sequence[Vertex], edges: Sequence[tuple[int, int]]) -> None:
        self.vertices, self.edges = vertices, edges

    def expressions(self) -> Iterator[sp.Basic]:
        return (label for vertex in self.vertices for label in vertex.labels)

    def _labels(self, names: Names) -> list[list[tree.Node]]:
        return [list(map(Layout(names), vertex.labels)) for vertex in self.vertices]

    def _arrows(self, names: Names) -> list[str]:
        shown = [", ".join(map(TEXT, label)) for label in self._labels(names)]
        parents: dict[int, list[str]] = {}
        for start, end in self.edges:
            parents.setdefault(end, []).append(shown[start])
        return [f"{', '.join(starts)} → {shown[end]}" for end, starts in parents.items()]

    def _draw(self, names: Names) -> _Drawing:
        labels = self._labels(names)
        radii = []
        for vertex, label in zip(self.vertices, labels, strict=True):
            half = sum(3.0 * tree.width(part) + 3 for part in label)
            radii.append((max(_RADIUS, half + 2), _RADIUS if vertex.kind in _GREY else 9.0))
        centres, paths = place([2 * radius[0] for radius in radii], self.edges)
        shapes = []
        for (start, end), path in zip(self.edges, paths, strict=True):
            tail = _rim(path[0], path[1], radii[start], self.vertices[start].kind)
            tip = _rim(path[-1], path[-2], radii[end], self.vertices[end].kind)
            head = _arrow_head(path[-2], tip)
            shapes += [_Shape([tail, *path[1:-1], head[2]], None), _Shape(head, 0.0)]
        corners = []
        for vertex, centre, radius in zip(self.vertices, centres, radii, strict=True):
            corners += _outline(centre, radius, "input")
            if vertex.kind in _GREY:
                shapes.append(_Shape(_outline(centre, radius, vertex.kind), _GREY[vertex.kind]))
        xs, ys = zip(*corners, *(point for path in paths for point in path), strict=True)

        def moved(point: Point) -> Point:
            return point[0] - min(xs) + _MARGIN, point[1] - min(ys) + _MARGIN

        return _Drawing(
            moved((max(xs) + _MARGIN, max(ys) + _MARGIN)),
            [_Shape(list(map(moved, shape.points)), shape.grey) for shape in shapes],
            list(zip(map(moved, centres), labels, strict=True)),
        )

    def text(self, names: Names) -> str:
        return "\n".join(f"    {arrow}" for arrow in self._arrows(names))

    def svg(self, names: Names) -> str:
        (width, height), shapes, labels = self._draw(names)
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.1f} {height:.1f}" '
            f'width="{width * 1.5:.0f}" height="{height * 1.5:.0f}" font-family="serif" '
            'font-size="11" font-style="italic" text-anchor="middle">',
            '<rect width="100%" height="100%" fill="white"/>',  # for dark themes
        ]
        for points, grey in shapes:
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
            fill = "none" if grey is None else "#" + f"{round(255 * grey):02x}" * 3
            tag = "polyline" if grey is None else "polygon"
            lines.append(f'<{tag} points="{path}" fill="{fill}" stroke="black" stroke-width=".6"/>')
        for (x, y), label in labels:
            lines.append(f'<text x="{x:.1f}" y="{y + 3:.1f}">{_svg_label(label)}</text>')
        return "\n".join([*lines, "</svg>"])

    def markdown(self, names: Names) -> str:
        # Jupyter strips an inline <svg>, but shows an image that holds its own data.
        data = base64.b64encode(self.svg(names).encode()).decode()
        words = html.escape("; ".join(self._arrows(names)) or "The graph")
        return f'<img alt="{words}" src="data:image/svg+xml;base64,{data}">'

    def latex(self, names: Names) -> str:
        (width, height), shapes, labels = self._draw(names)
        lines = [rf"\graph{{\begin{{picture}}({width:.1f},{height:.1f})"]
        for points, grey in shapes:
            first, *rest = (f"{x:.2f} {height - y:.2f}" for x, y in points)
            paint = "S" if grey is None else "b"
            path = f"{first} m {' l '.join(rest)} l {paint}"
            lines.append(rf"\put(0,0){{\pdfliteral{{q 0.5 w 1 j {grey or 0} g {path} Q}}}}")
        for (x, y), label in labels:
            shown = ", ".join(map(LATEX, label))
            lines.append(rf"\put({x:.1f},{height - y:.1f}){{\makebox(0,0){{${shown}$}}}}")
        return "\n".join([*lines, r"\end{picture}}"])


def _svg_label(label: list[tree.Node]) -> str:
    """Subscripts move by dy, since not every browser knows baseline-shift."""
    shown, back = "", ""
    for n, node in enumerate(label):
        lower = node.below if isinstance(node, tree.Script) else ()
        if isinstance(node, tree.Script):
            node = bare(tree.Script(node.base, (), node.above))
        shown += f"<tspan{back}>{', ' * bool(n)}{html.escape(TEXT(node))}</tspan>"
        back = ' dy="-3"' if lower else ""
        if lower:
            script = ",".join("".join(map(TEXT, group)) for group in subscripts(lower))
            shown += f'<tspan dy="3" font-size="8">{html.escape(script)}</tspan>'
    return shown


def _outline(centre: Point, radius: Point, kind: str) -> list[Point]:
    if kind == "input":
        unit = [(-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0)]
    else:
        unit = [(math.cos(n * math.tau / 48), math.sin(n * math.tau / 48)) for n in range(48)]
    return [(centre[0] + radius[0] * x, centre[1] + radius[1] * y) for x, y in unit]


def _rim(centre: Point, towards: Point, radius: Point, kind: str) -> Point:
    """Where the line from a vertex's centre leaves it."""
    dx, dy = towards[0] - centre[0], towards[1] - centre[1]
    across, down = abs(dx) / radius[0], abs(dy) / radius[1]
    reach = math.hypot(across, down) if kind in ("latent", "observed") else max(across, down)
    return centre[0] + dx / reach, centre[1] + dy / reach


def _arrow_head(origin: Point, tip: Point) -> list[Point]:
    length = math.dist(origin, tip)
    dx, dy = (tip[0] - origin[0]) / length, (tip[1] - origin[1]) / length
    corners = (0.5, 0), (6.5, 2.2), (5, 0), (6.5, -2.2)
    return [
        (tip[0] - back * dx + side * dy, tip[1] - back * dy - side * dx) for back, side in corners
    ]
