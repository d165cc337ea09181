"""The array libraries that expressions are lowered to."""

import ast
import importlib
import re
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any


@dataclass(frozen=True)
class Backend:
    """`module` is how code refers to the array library. Later `files` override earlier ones."""

    module: str
    files: tuple[str, ...]
    exact: bool = False  # arbitrary precision: no float literals, and no rewrites for stability
    has_devices: bool = False  # a new array must be given the device and dtype of the arguments


BACKENDS = {
    "numpy": Backend("np", ("shared", "count_entropy", "quadrature", "for_numpy")),
    "jax": Backend("jnp", ("shared", "count_entropy", "for_jax")),
    "torch": Backend("torch", ("shared", "count_entropy", "for_torch"), has_devices=True),
}
MPMATH = Backend("xp", ("for_mpmath",), exact=True)
ALGORITHM = Backend("np", (*BACKENDS["numpy"].files, "for_algorithm"))
FIT = Backend("np", (*BACKENDS["numpy"].files, "count_tables", "for_fit"))


@cache
def namespace(backend: Backend) -> dict[str, Any]:
    """The globals in which a backend's code runs here."""
    names: dict[str, Any] = {}
    for file in backend.files:
        names.update(vars(importlib.import_module(f"{__package__}.runtime.{file}")))
    return {name: value for name, value in names.items() if not name.startswith("__")}


@cache
def _definitions(backend: Backend) -> dict[str, str]:
    """The source text that defines each global name. Nothing is imported to get it."""
    texts = {}
    for file in backend.files:
        source = (resources.files(__package__) / "runtime" / f"{file}.py").read_text("utf-8")
        for node in ast.parse(source).body:
            text = re.sub(r"\bxp\b", backend.module, ast.get_source_segment(source, node) or "")
            if isinstance(node, ast.FunctionDef):
                texts[node.name] = _unannotated(node, text) if backend is ALGORITHM else text
            elif isinstance(node, ast.Assign):
                texts[ast.unparse(node.targets[0])] = text
            elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                texts.update({alias.asname or alias.name: text for alias in node.names})
    return texts


def _unannotated(function: ast.FunctionDef, text: str) -> str:
    """Beside derived functions, which have no annotations, those of the helpers are noise."""
    for argument in (node for node in ast.walk(function.args) if isinstance(node, ast.arg)):
        argument.annotation = None
    body = text.splitlines()[function.body[0].lineno - function.lineno :]
    marks = [f"@{ast.unparse(decorator)}" for decorator in function.decorator_list]
    text = "\n".join([*marks, f"def {function.name}({ast.unparse(function.args)}):", *body])
    return re.sub(r": Array(?=[,)]| =)| -> [^:\n]+(?=:\n)", "", text)


def global_names(backend: Backend) -> list[str]:
    return list(_definitions(backend))


def preamble(backend: Backend, wanted: set[str]) -> str:
    """The imports and helpers that a standalone module needs to use these names."""
    texts, needed, pending = _definitions(backend), set(), list(wanted)
    while pending:
        name = pending.pop()
        if name in texts and name not in needed:
            needed.add(name)
            tree = ast.parse(texts[name])
            pending += [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    chosen = list(dict.fromkeys(text for name, text in texts.items() if name in needed))
    imports = sorted(text for text in chosen if text.startswith(("import ", "from ")))
    helpers = [text for text in chosen if text.startswith(("def ", "@"))]
    values = [text for text in chosen if text not in imports + helpers]
    head = "\n\n".join("\n".join(lines) for lines in (imports, values) if lines)
    return "\n\n\n".join([head, *helpers])
