"""Reads LaTeX back as a person would, and computes its value. It shares no code with the printer.

A value is a float or a 2-d array, with vectors as columns. Every dim has the size SIZE.
"""

import itertools
import re

import numpy as np
from scipy.special import expit, softmax

SIZE = 2
_TOKEN = r"\\operatorname\{\w+\}|\\math\w+\{\w+\}|\\[A-Za-z]+|\\\||\d+\.\d+|[a-z]'*|."
_STOPS = {"+", "-", ")", "]", "}", ",", "=", r"\rangle", r"\odot", r"\bigr", None}


def _diag(x):
    return np.diag(x[:, 0]) if x.shape[1] == 1 else np.diag(x)[:, None]


def _entrywise(function):
    def apply(x):
        assert np.ndim(x) == 0 or x.shape[1] == 1, "a function of a matrix is not entrywise"
        return function(x)

    return apply


_FUNCTIONS = {
    r"\log": _entrywise(np.log),
    r"\exp": _entrywise(np.exp),
    r"\tanh": _entrywise(np.tanh),
    r"\sigma": _entrywise(expit),
    r"\operatorname{softmax}": _entrywise(softmax),
    r"\operatorname{tr}": np.trace,
    r"\operatorname{diag}": _diag,
}


def read(latex, values, points):
    """`values` holds the parameters, and `points` one dict of nodes for each data point."""
    spaced = re.sub(r"\\left|\\right(?![a-z])|\\,", " ", latex)
    tokens = [token for token in re.findall(_TOKEN, spaced) if not token.isspace()]
    reader = _Reader(tokens, points)
    formula = reader.sum()
    assert reader.peek() is None, f"{latex} is left unread at {tokens[reader.at :]}"
    return formula(values)


def _times(a, b):
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    product = a @ b
    return product[0, 0] if product.shape == (1, 1) else product


def _plus(a, b):
    assert np.shape(a) == np.shape(b), "terms of different shapes"
    return a + b


def _power(base, exponent):
    if np.ndim(base) == 0:
        return base**exponent
    if exponent == int(exponent):
        return np.linalg.matrix_power(base, int(exponent))
    assert np.array_equal(base, np.diag(np.diag(base)))
    return np.diag(np.diag(base) ** exponent)


def _column(x):
    return x[:, None] if np.ndim(x) == 1 else x


def _lift(function, *parts):
    return lambda env: function(*(part(env) for part in parts))


def _each(letters, body, env):
    positions = itertools.product(range(SIZE), repeat=len(letters))
    assert not set(letters) & set(env), "an index hides another name"
    return [body({**env, **dict(zip(letters, at, strict=True))}) for at in positions]


class _Reader:
    def __init__(self, tokens, points):
        self.tokens, self.points, self.at, self.bars = tokens, points, 0, [None]

    def peek(self):
        return self.tokens[self.at] if self.at < len(self.tokens) else None

    def take(self, expected=None):
        token = self.peek()
        assert token and expected in (None, token), f"{expected} expected, {token} found"
        self.at += 1
        return token

    def accept(self, token):
        return self.peek() == token and self.take()

    def until(self, closing):
        self.bars.append(closing)
        inside = self.sum()
        self.bars.pop()
        self.take(closing)
        return inside

    def sum(self):
        total = None
        while total is None or self.peek() in ("+", "-"):
            sign = -1 if self.accept("-") else (self.accept("+"), 1)[1]
            term = self.product()
            while self.accept(r"\odot"):
                term = _lift(np.multiply, term, self.product())
            term = _lift(lambda x, sign=sign: sign * x, term)
            total = term if total is None else _lift(_plus, total, term)
        return total

    def product(self):
        result = self.factor()
        while self.peek() not in _STOPS and self.peek() != self.bars[-1]:
            self.accept(r"\cdot")
            result = _lift(_times, result, self.factor())
        return result

    def group(self):
        if self.accept("{"):
            return self.until("}")
        token = self.take()
        return lambda env: float(token) if token.isdigit() else env[token]

    def subscripts(self):
        if not self.accept("_"):
            return []
        if not self.accept("{"):
            return [self.take()]
        return [token for token in iter(self.take, "}") if token != ","]

    def factor(self):
        token = self.take()
        if token in (r"\sum", r"\prod"):
            letters, body = self.subscripts(), self.product()
            reduce = np.sum if token == r"\sum" else np.prod
            return lambda env: reduce(_each(letters, body, env), axis=0)
        if token == r"\log" and self.peek() != "(":  # it takes all that follows
            return _lift(_FUNCTIONS[token], self.product())
        value = self.primary(token)
        if at := self.subscripts():
            value = self.indexed(value, at)
        value = _lift(_column, value)
        if not self.accept("^"):
            return value
        assert token not in (r"\log", r"\exp", r"\tanh"), "log(x)^2 is ambiguous"
        if self.accept(r"\top"):
            return _lift(np.transpose, value)
        return _lift(_power, value, self.group())

    @staticmethod
    def indexed(value, at):
        def position(token, env):
            return slice(None) if token == ":" else int(token) if token.isdigit() else env[token]

        return lambda env: value(env)[tuple(position(token, env) for token in at)]

    def primary(self, token):
        if token[0].isdigit():
            while (self.peek() or "").isdigit():
                token += self.take()
            return lambda env: float(token)
        if token == r"\frac":
            return _lift(lambda a, b: a / float(b), self.group(), self.group())
        if token == r"\sqrt":
            return _lift(lambda x: np.sqrt(float(x)), self.group())
        if token == r"\max":
            letters, _, body = self.subscripts(), self.take("("), self.until(")")
            return lambda env: max(_each(letters, body, env))
        if token in _FUNCTIONS:
            self.take("(")
            return _lift(_FUNCTIONS[token], self.until(")"))
        if token == r"\langle":
            body = self.until(r"\rangle")
            return lambda env: np.mean([body({**env, **point}) for point in self.points], axis=0)
        if token in ("|", r"\|", r"\bigl"):
            return self.bars_around(token)
        if token == "(":
            return self.until(")")
        if token == "[":
            return self.square_brackets()
        known = {"I": np.eye(SIZE), r"\delta": np.eye(SIZE), r"\mathbf{1}": np.ones(SIZE)}
        known |= {r"\pi": np.pi, "e": np.e}
        return lambda env: known[token] if token in known else env[token]

    def bars_around(self, token):
        bar = self.take() if token == r"\bigl" else token
        inside = self.until(r"\bigr" if token == r"\bigl" else bar)
        if token == r"\bigl":
            self.take(bar)
        if bar == "|":
            return _lift(lambda x: np.linalg.det(x) if np.ndim(x) else abs(x), inside)
        order = self.subscripts()
        kind = {(): 2, ("1",): 1, (r"\mathrm{F}",): "fro"}[tuple(order)]
        return _lift(lambda x: np.linalg.norm(x if kind == "fro" else x[:, 0], kind), inside)

    def square_brackets(self):
        self.bars.append("]")
        inside = self.sum()
        self.bars.pop()
        if self.accept("="):
            return _lift(lambda a, b: float(a == b), inside, self.until("]"))
        self.take("]")
        letters = self.subscripts()
        return lambda env: np.reshape(_each(letters, inside, env), (SIZE,) * len(letters))
