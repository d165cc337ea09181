"""Straight-line code, in which each value is computed once."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

_TOKEN = re.compile("\0(\\d+)\0")
_LONGEST_INLINED = 70


class Block:
    """Collects assignments. Each is known by a token until the block is written out."""

    def __init__(self, taken: Collection[str] = ()) -> None:
        self.taken = set(taken)
        self._lines: list[tuple[str, str | None, str]] = []
        self._tokens: dict[str, str] = {}
        self._headings: dict[int, tuple[int, str]] = {}  # by line: the line it is about, and text

    def unused_name(self, wish: str) -> str:
        wish = ascii_name(wish)
        while wish in self.taken:
            wish += "_"
        self.taken.add(wish)
        return wish

    def emit(self, code: str, name: str | None = None, comment: str = "") -> str:
        """A token for the value of `code`. With a name, it keeps a line of its own."""
        if name is None and code in self._tokens:
            return self._tokens[code]
        token = f"\0{len(self._lines)}\0"
        self._lines.append((code, name and self.unused_name(name), comment))
        self._tokens.setdefault(code, token)
        return token

    def mark(self) -> int:
        return len(self._lines)

    def name(self, code: str, name: str, comment: str = "", since: int | None = None) -> str:
        """Give `code` a line of its own. The comment goes above all that came after `since`."""
        since, token = self.mark() if since is None else since, _TOKEN.fullmatch(code)
        if token and (number := int(token[1])) >= since and self._lines[number][1] is None:
            self._lines[number] = self._lines[number][0], self.unused_name(name), ""
        else:
            number, code = self.mark(), self.emit(code, name)
        if comment:
            self._headings[since] = number, comment
        return code

    def write(self, result: str) -> list[str]:
        """The lines that end by returning `result`. Short values used once are inlined."""
        uses = Counter(map(int, _TOKEN.findall(result)))
        for number in reversed(range(len(self._lines))):
            if uses[number]:
                uses.update(map(int, _TOKEN.findall(self._lines[number][0])))
        texts: dict[int, str] = {}
        lines, temporaries = [], 0

        def filled(code: str) -> str:
            return _TOKEN.sub(lambda match: texts[int(match[1])], code)

        for number, (code, name, comment) in enumerate(self._lines):
            if number in self._headings and uses[self._headings[number][0]]:
                lines += ["", f"# {self._headings[number][1]}"]
            if not uses[number]:
                continue
            text = filled(code)
            if name is None and uses[number] == 1 and len(text) <= _LONGEST_INLINED:
                texts[number] = f"({text})"
                continue
            if name is None:
                temporaries += 1
                name = self.unused_name(f"t{temporaries}")
            texts[number] = name
            lines += [f"# {comment}"] * bool(comment) + [f"{name} = {text}"]
        return [*lines, f"return {filled(result)}"]


def ascii_name(name: str) -> str:
    """An ASCII identifier that resembles this one: sigma2 for σ2, and lam for lám."""

    def spelled(letter: str) -> str:
        match unicodedata.name(letter, "").split():
            case _ if letter.isascii():
                return letter
            case ["LATIN" | "GREEK" | "CYRILLIC", case, "LETTER", *words]:
                word = words[: words.index("WITH") if "WITH" in words else None][-1]
                return re.sub(r"\W", "", word.title() if case == "CAPITAL" else word.lower())
        return f"u{ord(letter):04x}"

    return "".join(map(spelled, name))


def tidy(line: str) -> str:
    """The same line without its needless brackets."""
    return line if line.startswith("#") else ast.unparse(ast.parse(line))
