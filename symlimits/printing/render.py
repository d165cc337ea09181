"""From a layout to a string. The rules for brackets are here, once for every format."""

from . import tree
from .spelling import is_one_term
from .tree import Apply, Atom, Big, Fence, Fraction, Infix, Node, Row, Script, Sum

_MATRIX_VALUED = tree.operator("diag"), tree.operator("Cov")


class Renderer:
    """A format supplies the methods that return strings from strings."""

    def __call__(self, node: Node) -> str:
        return getattr(self, f"_{type(node).__name__}")(node)

    def bracketed(self, node: Node, needed: bool = True) -> str:
        return self(Fence("(", node) if needed else node)

    def factors(self, product: Row) -> list[Node]:
        """Each factor, in brackets if it would otherwise reach its neighbours."""
        flat = _flatten(product)
        last = len(flat) - 1
        return [
            self._closed(factor) if n < last else Fence("(", factor) if is_sum(factor) else factor
            for n, factor in enumerate(flat)
        ]

    def _closed(self, factor: Node) -> Node:
        if isinstance(factor, Apply):
            return Apply(factor.name, factor.arguments, fence=factor.fence)
        return Fence("(", factor) if is_sum(factor) or reaches_right(factor) else factor

    def terms(self, total: Sum) -> list[tuple[bool, Node]]:
        return [
            (negative, Fence("(", term) if is_sum(term) and not _is_one_term(term) else term)
            for negative, term in zip(total.negative, total.terms, strict=True)
        ]

    def operands(self, infix: Infix) -> list[Node]:
        if infix.sign != tree.ENTRYWISE:
            return list(infix.parts)
        return [part if is_closed(part) else Fence("(", part) for part in infix.parts]

    def base(self, script: Script) -> Node:
        """The base of a script. log(x)² and x²² would be misread."""
        base = bare(script.base)
        if not script.below and script.above is None:
            return base
        if isinstance(base, Apply):
            named = isinstance(base.name, Script) or base.name in _MATRIX_VALUED
            safe = named and not base.bare and (bool(script.below) or not _is_power(script.above))
        else:
            is_name = isinstance(base, Atom) and is_closed(base)
            safe = is_name or isinstance(base, Fence | tree.Grid)
            if isinstance(base, Atom) and base.kind == "word":  # notation with scripts of its own
                safe = not any(mark in base.latex.replace(r"\_", "") for mark in "^_")
        return base if safe else Fence("(", base)


def _flatten(product: Row) -> list[Node]:
    flat: list[Node] = []
    for factor in map(bare, product.factors):
        inner = isinstance(factor, Row) and factor.matrix == product.matrix
        flat += _flatten(factor) if inner and isinstance(factor, Row) else [factor]
    return flat


def bare(node: Node) -> Node:
    """A name without the wrapping that waits for its scripts."""
    empty = isinstance(node, Script) and not node.below and node.above is None
    return node.base if empty and isinstance(node, Script) else node


def _is_power(script: Node | None) -> bool:
    return script is not None and script not in (tree.MINUS_ONE, tree.TRANSPOSE)


def _is_one_term(node: Node) -> bool:
    node = bare(node)
    if isinstance(node, Atom):
        return is_one_term(node.latex) and is_one_term(node.text)
    return isinstance(node, Infix) and node.sign == tree.ENTRYWISE


def is_sum(node: Node) -> bool:
    """Whether it binds less tightly than a product."""
    node = bare(node)
    return isinstance(node, Sum | Infix) or (isinstance(node, Atom) and node.kind == "loose")


def is_closed(node: Node) -> bool:
    """Whether it is one thing, whatever stands beside it."""
    return not (is_sum(node) or reaches_right(node) or isinstance(node, Row | Fraction))


def reaches_right(node: Node) -> bool:
    """Whether it would take in a factor written after it, as Σ and a bare log do."""
    if isinstance(node, Row):
        return reaches_right(node.factors[-1])
    return isinstance(node, Big) or (isinstance(node, Apply) and node.bare)


def is_short(total: Sum) -> bool:
    """T-1 and 1-λ are written without spaces."""
    parts = [bare(term) for term in total.terms]
    atoms = [part for part in parts if isinstance(part, Atom)]
    return len(parts) == len(atoms) == 2 and any(atom.kind == "number" for atom in atoms)


def subscripts(scripts: tuple[Node, ...]) -> list[list[Node]]:
    """The groups between commas: index letters run together, as in W_dh."""
    groups: list[list[Node]] = []
    for script in scripts:
        if groups and _is_index(script) and _is_index(groups[-1][-1]):
            groups[-1].append(script)
        else:
            groups.append([script])
    return groups


def _is_index(node: Node) -> bool:
    return isinstance(node, Atom) and node.kind == "index"


def first_atom(node: Node) -> Node:
    while isinstance(node, Script | Row | Apply):
        node = next(node.children())
    return node


def has_word(node: Node) -> bool:
    """Whether it starts with a name of several letters, which needs space around it."""
    first = first_atom(node)
    return isinstance(first, Atom) and first.kind == "word"
