"""One function of an exported algorithm: the lines that unpack its inputs, and its statements."""

import itertools
import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

import sympy as sp

from .. import expressions as ex
from ..derive.posterior.unknowns import level_of
from ..expressions import Delta, Dim, Entry, Inverse, Scope, Total, Variable, opened, variables
from ..expressions.budget import tree_size
from ..expressions.symbols import PRINTERS
from ..graph import Graph
from ..listing import BEFORE, Call, Define, Listing, Named, Part, Statement
from ..lowering.backends import ALGORITHM, global_names
from ..lowering.block import Block, tidy
from ..lowering.lowerer import Value
from ..lowering.rows import Held, Rows
from ..printing.sums import RowSum

_OURS = ("data", "params", "q", "groups", "dims", *keyword.kwlist)
_BUILT_IN = ("len", "range", "dict", "float")
_IN_ASCII = str.maketrans({"∑": "sum", "∏": "prod", "‖": "||", "²": "^2", "₁": "_1", "∞": "inf"})
_IN_ASCII |= str.maketrans({"⊙": "*", "𝟏": "ones"})
_WIDTH, _LONGEST_SHOWN = 96, 160
_WORDS = {sp.Mul: "", Total: "", Entry: "picked", RowSum: "total", Inverse: "inv", -1: "inv"}
_WORDS |= {2: "squared", sp.S.Half: "sqrt"}


def given(graph: Graph) -> list[Variable]:
    return [*graph.observed, *graph.inputs.values()]


def has_rows(graph: Graph) -> bool:
    """Whether some data repeats along a chain or a plate, and so shows its length."""
    return any(variable.per_step for variable in given(graph))


def formula(name: str, array: sp.Expr) -> str:
    """For a comment. One that is too long to help is left out."""
    if tree_size(array) >= _LONGEST_SHOWN:
        return ""
    at, entry = opened(array)
    if (shown := str(array)).startswith("[") and at:  # it has no matrix form
        *letters, shown = PRINTERS["texts"](*at, entry)
        name += f"[{', '.join(letters)}]"
    return f"{name} = {shown}".translate(_IN_ASCII)


class AlgorithmFunction(Rows):
    """It unpacks every name, and the q of the parts that it `reads`. Unused lines are dropped."""

    def __init__(self, listing: Listing, dims: Mapping[str, int], reads: Iterable[Part]) -> None:
        super().__init__(Block([*_OURS, *_BUILT_IN, *global_names(ALGORITHM)]))
        self.graph, graph, name = listing.graph, listing.graph, self.block.name
        self.solves_normal_equations = False
        for parameter in graph.params.values():
            code = name(self.floats(f"params[{parameter.name!r}]"), parameter.name)
            self.held[parameter] = Held(code)
        counted = (*(graph.lengths if has_rows(graph) else ()), graph.n_points)
        for dim in (dim for dim in graph.dims.values() if dim not in counted):
            self.dims[dim] = name(self._size_of(dim, dims), dim.name)
        for variable in given(graph):
            source, states = f"data[{variable.name!r}]", variable.states
            count = None if states is None else self.size(states)
            source += f", {1 + len(variable.shape)}"
            code = f"labels({source}, {count})" if count else f"complete({source})"
            self.held[variable] = Held(name(code, variable.name), level_of(variable), states=count)
        self._count(listing.points)
        for size, value in listing.sizes.items():
            codes = {dim: sp.Symbol(code) for dim, code in self.dims.items()}
            words = size.name.partition(": ")[2].replace(" of ", " ").replace(" ", "_")
            self.dims[size] = name(sp.sstr(value.xreplace(codes)), f"n_{words}")
        self.run([listing.normal_rule, *(call for part in listing.parts for call in part.tables)])
        for array in (array for part in reads for array in part.stored):
            self.hold(array, name(f"q[{array.name!r}]", array.name))

    def _size_of(self, dim: Dim, known: Mapping[str, int]) -> str:
        for variable in (*self.graph.params.values(), *given(self.graph)):
            if dim in variable.shape:
                axis = variable.shape.index(dim) - len(variable.shape)
                if variable in self.held:
                    return f"{self.held[variable].code}.shape[{axis}]"
                return f"np.shape(data[{variable.name!r}])[{axis}]"
        if dim.name in known:
            return f"(dims or {{}}).get({dim.name!r}, {int(known[dim.name])})"
        return f"dims[{dim.name!r}]"

    def _count(self, points: Dim) -> None:
        graph, name = self.graph, self.block.name
        if has_rows(graph):
            self.point = name("data['<point>']", "point")
            self.before = name("data['<before>']", "before")
            count = name(f"{self.point}.max() + 1", graph.points_name)
        else:
            count = name(f"len({self.held[given(graph)[0]].code})", graph.points_name)
        self.dims[points] = self.counts[Scope.POINT] = self.counts[Scope.FIRST] = count
        for length in graph.lengths:
            if not has_rows(graph):
                self.point = name(f"np.repeat(np.arange({count}), {self.size(length)})", "point")
                self.before = name(f"rows_before({self.point})", "before")
            self.rows[Scope.FIRST] = name(f"np.flatnonzero({self.before} < 0)", "first")
            self.rows[Scope.POINT] = self.rows[Scope.FIRST]
            self.rows[Scope.NEXT] = name(f"np.flatnonzero({self.before} >= 0)", "later")
            self.counts[Scope.STEP] = name(f"len({self.point})", "n_rows")
            self.counts[Scope.NEXT] = name(f"len({self.rows[Scope.NEXT]})", "n_moves")
            if isinstance(length, Dim) and length not in self.dims:
                mean = f"{self.counts[Scope.STEP]} / {count}"
                self.dims[length] = name(mean, f"mean_{length.name}")

    # Statements

    def hold(self, variable: Variable, code: str) -> None:
        self.held[variable] = Held(code, getattr(variable, "level", Scope.SHARED))
        if isinstance(variable, Named):
            self.held[variable.earlier] = self.held[variable]._replace(lag=True)
        self._memo.clear()

    def _new_name(self, variable: Variable, ending: str = "new") -> str:
        return f"{variable.name}_{ending}" if variable in self.held else variable.name

    def run(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            since = self.block.mark()
            if isinstance(statement, Define):
                variable, array = statement
                code = self.in_full(array, getattr(variable, "level", Scope.SHARED))
                name, meaning = self._new_name(variable), getattr(variable, "meaning", "")
                words = meaning and f"The {meaning}".replace("$", "")
                comment = formula(variable.name, array) or words
                self.block.hint(since, f"{variable.name}_term")
                self.hold(variable, self.block.name(code, name, comment, since))
                continue
            local = [self._local(statement)] if statement.body else []
            arguments = ", ".join([*local, *map(self.code, statement.arguments)])
            call = f"{statement.kernel}({arguments})"
            names = [self.block.unused_name(self._new_name(v)) for v in statement.outputs]
            for variable, code in zip(
                statement.outputs, self.block.unpack(call, names), strict=True
            ):
                self.hold(variable, code)

    def _local(self, local: Call) -> str:
        outer, start = dict(self.held), self.block.mark()
        names = [self.block.unused_name(self._new_name(v, "trial")) for v in local.parameters]
        for variable, name in zip(local.parameters, names, strict=True):
            self.hold(variable, name)
        self.run(local.body)
        lines = self.block.take(f"({', '.join(map(self.code, local.results))},)", start)
        lines = lines[1:] if not lines[0] else lines
        self.held, self.block.taken = outer, self.block.taken - set(names)
        self._memo.clear()
        text = "\n".join([f"def({', '.join(names)}):", *lines]).replace("\n", "\n    ") + "\n"
        name = "log_density" if local.kernel == "quadrature" else "objective_at"
        return self.block.emit(text, name)

    def code(self, value: object) -> str:
        """For an argument of a `Call`."""
        if isinstance(value, Mapping):
            return f"{{{', '.join(f'{key!r}: {self.code(own)}' for key, own in value.items())}}}"
        if isinstance(value, list | tuple):
            kept = (item for item in value if item is not Scope.SHARED)
            return f"[{', '.join(map(self.code, kept))}]"
        if isinstance(value, Scope):
            return self.counts[value]
        if isinstance(value, Variable) and not isinstance(value, Dim):
            return self.before if value == BEFORE else self.held[value].code
        return self.size(value) if isinstance(value, sp.Expr) else repr(value)

    def body(self, result: str) -> list[str]:
        text = "\n".join(self.block.write(result))
        text = re.sub(r"(?m)^( *)(\w+) = def\(", r"\n\1def \2(", text)
        return [part for line in text.split("\n") for part in _wrapped(line)]

    # Expressions

    def _dispatch(self, expr: sp.Expr) -> Value:
        since = self.block.mark()
        if isinstance(expr, sp.Function) and len(expr.args) == 1:
            self.lower(expr.args[0])
            self.block.hint(since, f"{type(expr).__name__.lower()}_argument")
        value = super()._dispatch(expr)
        if (name := _name_for(expr)) is not None:
            self.block.hint(since, name)
        return value

    def _may_be_singular(self, node: Inverse) -> bool:
        return self.solves_normal_equations

    def _lower_RowSum(self, total: RowSum) -> Value:
        return self.total(total.body, total.scope, total.level, total.how)


def _name_for(expr: sp.Expr) -> str | None:
    """Such as log_sigma2, y_residual or total_z_probs. It is "" for what needs no name."""
    if all(isinstance(variable, Dim) for variable in variables(expr)):
        return "identity" if isinstance(expr, Delta) else ""
    names = sorted({v.name for v in variables(expr) if not isinstance(v, Dim)})
    if isinstance(expr, Variable):
        return f"{expr.name}_one_hot"
    if expr.is_Add:
        lead = [ex.variable_of(term) for term in expr.args if not term.could_extract_minus_sign()]
        if len(lead) == 1 < len(expr.args) and lead[0] is not None and lead[0].name in names:
            return f"{lead[0].name}_residual"
        return "_plus_".join(names) if len(names) == len(lead) == 2 else None
    word = _WORDS.get(expr.exp if expr.is_Pow else type(expr), type(expr).__name__.lower())
    if len(names) > 2:
        return f"{word}_term" if word and not isinstance(expr, RowSum) else None
    return "_".join([word, *names]) if word else "_times_".join(names * (3 - len(names)))


def _wrapped(line: str) -> Sequence[str]:
    indent, line = line[: len(line) - len(line.lstrip())], line.strip()
    line, width = line if not line or line.startswith("def ") else tidy(line), _WIDTH - len(indent)
    lines = [line]
    if len(line) > width and line.startswith("#"):
        lines = textwrap.wrap(line, width, subsequent_indent="#     ", break_on_hyphens=False)
    elif len(line) > width and not line.startswith("def "):
        split = len("return ") if line.startswith("return ") else line.index(" = ") + 3
        head, value = line[:split], line[split:]
        opening, value, closing = ("{", value[1:-1], "}") if value[0] == "{" else ("(", value, ")")
        lines = [head + opening, *(f"    {part}" for part in _pieces(value, width - 4)), closing]
    return [indent + part if part else "" for part in lines]


def _pieces(code: str, width: int) -> Iterator[str]:
    """Break outside as many brackets as possible, and there before a sign or after a comma.

    No string in our code holds a space or a bracket.
    """
    depths = list(itertools.accumulate((c in "([{") - (c in ")]}") for c in code))

    def cost(at: int) -> tuple[int, bool, int]:
        return depths[at], not (code[at - 1] == "," or code[at + 1 : at + 3] in ("+ ", "- ")), -at

    start = 0
    while len(code) - start > width:
        spaces = [at for at in range(start + 1, len(code)) if code[at] == " "]
        if not spaces:
            break
        stop = min([at for at in spaces if at - start <= width] or spaces[:1], key=cost)
        yield code[start:stop]
        start = stop + 1
    yield code[start:]
