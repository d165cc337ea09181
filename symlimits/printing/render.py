"""From a layout to a string. The rules for brackets are here, once for every format."""

from collections.abc import Iterator

from . import tree
from .spelling import is_one_term
from .tree import Apply, Atom, Big, Fence, Fraction, Infix, Node, Row, Script, Sum


class Renderer:
    """A format has a method for each kind of node. Those that all formats share are here."""

    def __call__(self, node: Node) -> str:
        return getattr(self, f"_{type(node).__name__}")(node)

    def bracketed(self, node: Node, needed: bool = True) -> str:
        return self(_in_brackets(node, needed))

    def _Sum(self, total: Sum) -> str:
        shown, gap = "", "" if _is_short(total) else " "
        for negative, term in zip(total.negative, total.terms, strict=True):
            if shown:
                shown += self.between_terms(f"{gap}{'-' if negative else '+'}{gap}")
            elif negative:
                shown = "-"
            shown += self.bracketed(term, is_sum(term) and not _is_one_term(term))
        return shown

    def between_terms(self, sign: str) -> str:
        return sign

    def _Infix(self, infix: Infix) -> str:
        return f" {self(infix.sign)} ".join(map(self, self.operands(infix)))

    def factors(self, product: Row) -> list[Node]:
        """Each factor, in brackets if it would otherwise reach its neighbours."""
        *others, last = _flatten(product)
        return [*map(_closed, others), _in_brackets(last, is_sum(last))]

    def operands(self, infix: Infix) -> list[Node]:
        is_product = infix.sign == tree.ENTRYWISE
        return [_in_brackets(part, is_product and not is_closed(part)) for part in infix.parts]

    def base(self, script: Script) -> Node:
        """The base of a script. log(x)² and x²² would be misread."""
        base = bare(script.base)
        if not script.below and script.above is None:
            return base
        if isinstance(base, Apply):
            named = isinstance(base.name, Script) or base.name == tree.operator("diag")
            is_power = not script.below and script.above not in (tree.MINUS_ONE, tree.TRANSPOSE)
            safe = named and not base.bare and not is_power
        elif isinstance(base, Atom) and base.kind == "word":  # it may have scripts of its own
            safe = not any(mark in base.latex.replace(r"\_", "") for mark in "^_")
        else:
            safe = isinstance(base, Atom | Fence) and is_closed(base)
        return _in_brackets(base, not safe)


def _in_brackets(node: Node, needed: bool) -> Node:
    return Fence("(", node) if needed else node


def _closed(factor: Node) -> Node:
    if isinstance(factor, Apply):
        return Apply(factor.name, factor.arguments)
    return _in_brackets(factor, is_sum(factor) or reaches_right(factor))


def _flatten(product: Row) -> Iterator[Node]:
    for factor in map(bare, product.factors):
        if isinstance(factor, Row) and factor.matrix == product.matrix:
            yield from _flatten(factor)
        else:
            yield factor


def bare(node: Node) -> Node:
    """A name without the wrapping that waits for its scripts."""
    empty = isinstance(node, Script) and not node.below and node.above is None
    return node.base if empty and isinstance(node, Script) else node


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


def _is_short(total: Sum) -> bool:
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
    if isinstance(node, Row):
        return first_atom(node.factors[0])
    return first_atom(node[0]) if isinstance(node, Script | Apply) else node


def has_word(node: Node) -> bool:
    """Whether it starts with a name of several letters, which needs space around it."""
    first = first_atom(node)
    return isinstance(first, Atom) and first.kind == "word"
