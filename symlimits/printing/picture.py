"""A graph with plates as a picture: SVG in Markdown, and TikZ in LaTeX. Units are points."""

import base64
import html
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy as sp

from . import tree
from .as_latex import LATEX
from .as_text import TEXT
from .document import Block, Paragraph
from .layout import Layout
from .lines import width_of
from .names import Names
from .placement import Box, Edge, Item, Point, around, bend, box_of, covers, curve, place
from .render import bare, subscripts

_RADIUS = 14.0
_TALLEST = 400.0
_STROKE = 'stroke="black" stroke-width=".6"'
_TIP = '<marker id="tip" orient="auto" overflow="visible"><path d="M0 0l-10 -4v8z"/></marker>'
# For each kind of vertex: its style in TikZ and in SVG.
_STYLES = {
    "latent": ("draw, circle", f'{_STROKE} fill="white" rx="14"'),
    "previous": ("draw, circle, dashed", f'{_STROKE} fill="white" rx="14" stroke-dasharray="3 2"'),
    "observed": ("draw, circle, fill=black!15", f'{_STROKE} fill="#d9d9d9" rx="14"'),
    "input": ("draw, fill=black!15", f'{_STROKE} fill="#d9d9d9"'),
    "parameters": ("minimum size=16pt", 'fill="none"'),
}


class Vertex(NamedTuple):
    labels: tuple[sp.Expr, ...]
    kind: str  # latent, previous, observed, input, or parameters, which have no outline
    plates: tuple[sp.Expr, ...] = ()  # their sizes, from the outside in
    beside: int | None = None  # for a previous step, the position of its chain


class _Drawing(NamedTuple):
    labels: list[list[tree.Node]]
    vertices: list[tuple[Point, Point]]  # centres and radii
    plates: list[tuple[Box, tree.Node]]
    bends: list[int]
    frame: Box


class Picture(Block):
    """Edges are pairs of positions in `vertices`. Parents come first."""

    def __init__(self, vertices: Sequence[Vertex], edges: Sequence[Edge], caption: Paragraph):
        self.vertices, self.edges, self.caption = vertices, edges, caption

    def expressions(self) -> Iterator[sp.Basic]:
        yield from (part for vertex in self.vertices for part in (*vertex.labels, *vertex.plates))
        yield from self.caption.expressions()

    def _labels(self, names: Names) -> list[list[tree.Node]]:
        return [list(map(Layout(names), vertex.labels)) for vertex in self.vertices]

    def _arrows(self, names: Names) -> list[str]:
        shown = [", ".join(map(TEXT, label)) for label in self._labels(names)]
        parents: dict[int, list[str]] = {}
        for start, end in self.edges:
            parents.setdefault(end, []).append(shown[start])
        return [f"{', '.join(starts)} → {shown[end]}" for end, starts in parents.items()]

    def _draw(self, names: Names) -> _Drawing:
        labels, items = self._labels(names), []
        for vertex, label in zip(self.vertices, labels, strict=True):
            height = 8.0 if vertex.kind == "parameters" else _RADIUS
            half = 0.55 * width_of(", ".join(map(LATEX, label))) + 2
            items.append(Item((max(height, half), height), vertex.plates, vertex.beside))
        centres, boxes = place(items, self.edges)
        vertices = [(centre, item.radii) for centre, item in zip(centres, items, strict=True)]
        plates = [(box, Layout(names)(sizes[-1])) for sizes, box in boxes.items()]
        bends = [bend([centres[start], centres[end]], vertices) for start, end in self.edges]
        frame = around([*boxes.values(), *(box_of(*vertex) for vertex in vertices)], 6)
        return _Drawing(labels, vertices, plates, bends, frame)

    def text(self, names: Names) -> str:
        return "\n".join(f"    {arrow}" for arrow in self._arrows(names))

    def svg(self, names: Names) -> str:
        labels, vertices, plates, bends, (left, top, right, bottom) = self._draw(names)
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{(right - left) * 1.5:.0f}" '
            f'viewBox="{left:.0f} {top:.0f} {right - left:.0f} {bottom - top:.0f}" '
            'font-family="serif" font-size="11" font-style="italic" text-anchor="middle">',
            _svg_box(Box(left, top, right, bottom), 'fill="white"')
            + _TIP,  # white, for dark themes
        ]
        for box, size in plates:
            lines.append(_svg_box(box, f'{_STROKE} fill="none" rx="4"'))
            where = f'x="{box.right - 4:.1f}" y="{box.bottom - 4:.1f}" text-anchor="end"'
            lines.append(f"<text {where}>{_svg_label([size])}</text>")
        for (start, end), angle in zip(self.edges, bends, strict=True):
            lines.append(_svg_arrow(vertices[start], vertices[end], angle))
        for vertex, ((x, y), radii), label in zip(self.vertices, vertices, labels, strict=True):
            lines.append(_svg_box(box_of((x, y), radii), _STYLES[vertex.kind][1]))
            lines.append(f'<text x="{x:.1f}" y="{y + 3:.1f}">{_svg_label(label)}</text>')
        return "\n".join([*lines, "</svg>"])

    def markdown(self, names: Names) -> str:
        # Jupyter strips an inline <svg>, but shows an image that holds its own data.
        data = base64.b64encode(self.svg(names).encode()).decode()
        words = html.escape("; ".join(self._arrows(names)) or "The graph")
        image = f'<img alt="{words}" src="data:image/svg+xml;base64,{data}">'
        return f"{image}\n\n{self.caption.shown('markdown', names)}"

    def latex(self, names: Names) -> str:
        labels, vertices, plates, bends, (left, top, right, bottom) = self._draw(names)
        scale = min(0.92 * names.width / (right - left), _TALLEST / (bottom - top))
        options = ["x=1pt, y=-1pt, >=latex, inner sep=2pt"]
        options += [f"scale={scale:.2f}, transform shape"] * (scale < 1)
        kinds = dict.fromkeys(vertex.kind for vertex in self.vertices)
        for kind in kinds:
            options.append(f"{kind} vertex/.style={{minimum size=28pt, {_STYLES[kind][0]}}}")
        lines = ["\\begin{tikzpicture}[" + ",\n    ".join(options) + "]"]
        for box, size in plates:
            corners = f"({box.left:.0f},{box.top:.0f}) rectangle ({box.right:.0f},{box.bottom:.0f})"
            label = f"node[above left] {{${LATEX(size)}$}}"
            lines.append(rf"  \draw[rounded corners] {corners} {label};")
        for n, (vertex, ((x, y), radii)) in enumerate(zip(self.vertices, vertices, strict=True)):
            shown = ", ".join(map(LATEX, labels[n]))
            style = f"{vertex.kind} vertex"
            if radii[0] > _RADIUS + 1 and "circle" in _STYLES[vertex.kind][0]:
                style += ", rectangle, rounded corners=12pt"
            lines.append(rf"  \node[{style}] (v{n}) at ({x:.0f},{y:.0f}) {{${shown}$}};")
        for (start, end), angle in zip(self.edges, bends, strict=True):
            path = f"to[bend left={angle}]" if angle else "--"
            lines.append(rf"  \draw[->] (v{start}) {path} (v{end});")
        words = self.caption.shown("latex", names)
        caption = rf"\caption{{{words}}}\label{{{names.label_prefix}graph}}"
        lines += [r"\end{tikzpicture}", caption]
        return "\n".join([r"\begin{figure}[!htb]\centering", *lines, r"\end{figure}"])


def _svg_box(box: Box, style: str) -> str:
    size = f'width="{box.right - box.left:.1f}" height="{box.bottom - box.top:.1f}"'
    return f'<rect x="{box.left:.1f}" y="{box.top:.1f}" {size} {style}/>'


def _svg_arrow(tail: tuple[Point, Point], head: tuple[Point, Point], angle: int) -> str:
    points = curve([tail[0], head[0]], angle)
    points = [p for p in points if not (covers(*tail, p) or covers(*head, p))] or points
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{line}" fill="none" {_STROKE} marker-end="url(#tip)"/>'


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
