"""A graph with plates as a picture: SVG in Markdown, and TikZ in LaTeX. Units are points."""

import base64
import html
from collections.abc import Sequence

from . import tree
from .as_latex import LATEX
from .as_text import TEXT
from .document import Block, Paragraph
from .layout import Layout
from .lines import width_of
from .names import Names
from .placement import Box, Edge, Placement, Vertex
from .render import bare, subscripts

_DIAMETER = 28.0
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


class Picture(Block):
    """Edges are pairs of positions in `vertices`. Parents come first."""

    def __init__(self, vertices: Sequence[Vertex], edges: Sequence[Edge], caption: Paragraph):
        self.vertices, self.edges, self.caption = vertices, edges, caption
        self.parts = [caption, *(Paragraph(*vertex.labels, *vertex.plates) for vertex in vertices)]

    def _labels(self, names: Names) -> list[list[tree.Node]]:
        return [list(map(Layout(names), vertex.labels)) for vertex in self.vertices]

    def _arrows(self, names: Names) -> list[str]:
        shown = [", ".join(map(TEXT, label)) for label in self._labels(names)]
        parents: dict[int, list[str]] = {}
        for start, end in self.edges:
            parents.setdefault(end, []).append(shown[start])
        return [f"{', '.join(starts)} → {shown[end]}" for end, starts in parents.items()]

    def _placed(self, labels: list[list[tree.Node]]) -> Placement:
        sizes = []
        for vertex, label in zip(self.vertices, labels, strict=True):
            height = 16.0 if vertex.kind == "parameters" else _DIAMETER
            sizes.append((max(height, 1.1 * width_of(", ".join(map(LATEX, label))) + 4), height))
        return Placement(self.vertices, sizes, self.edges)

    def text(self, names: Names) -> str:
        return "\n".join(f"    {arrow}" for arrow in self._arrows(names))

    def svg(self, names: Names) -> str:
        placed = self._placed(labels := self._labels(names))
        view = " ".join(f"{length:.0f}" for length in placed.frame)
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{placed.frame.width * 1.5:.0f}" '
            f'viewBox="{view}" font-family="serif" font-size="11" font-style="italic" '
            'text-anchor="middle">',
            _svg_box(placed.frame, 'fill="white"') + _TIP,  # white, for dark themes
        ]
        for sizes, box in placed.plates.items():
            lines.append(_svg_box(box, f'{_STROKE} fill="none" rx="4"'))
            where = f'x="{box.left + box.width - 4:.1f}" y="{box.top + box.height - 4:.1f}"'
            label = _svg_label([Layout(names)(sizes[-1])])
            lines.append(f'<text {where} text-anchor="end">{label}</text>')
        lines += [_svg_arrow(placed, edge) for edge in self.edges]
        for n, vertex in enumerate(self.vertices):
            lines.append(_svg_box(box := placed.boxes[n], _STYLES[vertex.kind][1]))
            where = f'x="{box.centre.real:.1f}" y="{box.centre.imag + 3:.1f}"'
            lines.append(f"<text {where}>{_svg_label(labels[n])}</text>")
        return "\n".join([*lines, "</svg>"])

    def markdown(self, names: Names) -> str:
        # Jupyter strips an inline <svg>, but shows an image that holds its own data.
        data = base64.b64encode(self.svg(names).encode()).decode()
        words = html.escape("; ".join(self._arrows(names)) or "The graph")
        image = f'<img alt="{words}" src="data:image/svg+xml;base64,{data}">'
        return f"{image}\n\n{self.caption.shown('markdown', names)}"

    def latex(self, names: Names) -> str:
        placed = self._placed(labels := self._labels(names))
        scale = min(0.92 * names.width / placed.frame.width, _TALLEST / placed.frame.height)
        options = ["x=1pt, y=-1pt, >=latex, inner sep=2pt"]
        options += [f"scale={scale:.2f}, transform shape"] if scale < 1 else []
        for kind in dict.fromkeys(vertex.kind for vertex in self.vertices):
            options.append(f"{kind} vertex/.style={{minimum size=28pt, {_STYLES[kind][0]}}}")
        lines = ["\\begin{tikzpicture}[" + ",\n    ".join(options) + "]"]
        for sizes, (x, y, width, height) in placed.plates.items():
            corners = f"({x:.0f},{y:.0f}) rectangle ({x + width:.0f},{y + height:.0f})"
            label = f"node[above left] {{${LATEX(Layout(names)(sizes[-1]))}$}}"
            lines.append(rf"  \draw[rounded corners] {corners} {label};")
        for n, vertex in enumerate(self.vertices):
            box, style = placed.boxes[n], f"{vertex.kind} vertex"
            if box.width > _DIAMETER + 2 and "circle" in _STYLES[vertex.kind][0]:
                style += ", rectangle, rounded corners=12pt"
            where = f"({box.centre.real:.0f},{box.centre.imag:.0f})"
            label = ", ".join(map(LATEX, labels[n]))
            lines.append(rf"  \node[{style}] (v{n}) at {where} {{${label}$}};")
        for start, end in self.edges:
            path = f"to[bend left={angle}]" if (angle := placed.bend((start, end))) else "--"
            lines.append(rf"  \draw[->] (v{start}) {path} (v{end});")
        words = self.caption.shown("latex", names)
        lines += [r"\end{tikzpicture}", rf"\caption{{{words}}}\label{{{names.label_prefix}graph}}"]
        return "\n".join([r"\begin{figure}[!htb]\centering", *lines, r"\end{figure}"])


def _svg_box(box: Box, style: str) -> str:
    place = 'x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"'.format(*box)
    return f"<rect {place} {style}/>"


def _svg_arrow(placed: Placement, edge: Edge) -> str:
    points = placed.curve(edge, placed.bend(edge))
    points = [p for p in points if not any(placed.boxes[n].covers(p) for n in edge)] or points
    line = " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)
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
