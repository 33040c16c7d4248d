"""Finds the mutations that can be made in a source tree, and draws a seeded sample of them."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

_OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("+", "-"),
    ast.Sub: ("-", "+"),
    ast.Mult: ("*", "+"),
    ast.Div: ("/", "*"),
    ast.FloorDiv: ("//", "*"),
    ast.Mod: ("%", "//"),
    ast.Pow: ("**", "*"),
    ast.LShift: ("<<", ">>"),
    ast.RShift: (">>", "<<"),
    ast.BitXor: ("^", "|"),
    ast.BitAnd: ("&", "|"),
    ast.BitOr: ("|", "&"),
    ast.And: ("and", "or"),
    ast.Or: ("or", "and"),
}
_COMPARISONS = {
    ast.Lt: ("<", "<="),
    ast.LtE: ("<=", "<"),
    ast.Gt: (">", ">="),
    ast.GtE: (">=", ">"),
    ast.Eq: ("==", "!="),
    ast.NotEq: ("!=", "=="),
}
# A recipe's arithmetic is written as calls: methods of its engine `e`, or functions of `ops`.
_PRIMITIVES = {"add": "sub", "sub": "add", "mul": "div", "div": "mul"}
_PRIMITIVES |= {"maximum": "minimum", "minimum": "maximum"}
_PRIMITIVE_COMPARISONS = {"less": "less_equal", "less_equal": "less"}
_PRIMITIVE_COMPARISONS |= {"greater": "greater_equal", "greater_equal": "greater"}

# All of the reference, and the code in which a fault could give a false PASS or SAME.
_DECIDING = "checking goldens gradients kernels traces pytorch/auditing pytorch/recording"
DEFAULT_FILES = [
    "**/*.py",
    *[f"verify/{folder}/**/*.py" for folder in _DECIDING.split()],
    *[f"verify/common/{name}.py" for name in ("digests", "result", "ulps")],
]

Position = tuple[int, int]  # A line, counted from 1, and a byte in it, counted from 0.


class Mutation(NamedTuple):
    file: str  # From the root of the package.
    line: int
    column: int
    old: str
    new: str
    kind: str
    scope: str  # The outermost function around it, such as "Class.method"; or "" at the top level.

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column} {self.old} -> {self.new}"

    def applied(self, source: bytes) -> bytes:
        lines = source.splitlines(keepends=True)
        before, rest = lines[self.line - 1][: self.column], lines[self.line - 1][self.column :]
        if not rest.startswith(self.old.encode()):
            raise ValueError(f"{self} does not fit the source")
        lines[self.line - 1] = before + self.new.encode() + rest[len(self.old) :]
        return b"".join(lines)


def sample(package: Path, patterns: Iterable[str], seed: int) -> list[Mutation]:
    """Every mutation, in a random order. Any prefix of the list is a uniform sample.

    A pattern is relative to `reference/`, unless it starts with `verify/`.
    """
    whole = [each if each.startswith("verify/") else f"reference/{each}" for each in patterns]
    paths = {path for pattern in whole for path in package.glob(pattern)}
    found = [
        mutation
        for path in paths
        if path.suffix == ".py"
        for mutation in mutations(path.relative_to(package).as_posix(), path.read_bytes())
    ]
    return sorted(found, key=lambda each: hashlib.sha256(f"{seed} {each}".encode()).digest())


def mutations(file: str, source: bytes) -> Iterator[Mutation]:
    lines = source.splitlines()
    for node, scope in _computing_nodes(ast.parse(source), "", ""):
        for position, old, new, kind in _changes(node, lines):
            yield Mutation(file, *position, old, new, kind, scope)


def _computing_nodes(node: ast.AST, classes: str, scope: str) -> Iterator[tuple[ast.AST, str]]:
    """The nodes that compute something, with their scopes. Types and error messages are skipped."""
    if isinstance(node, ast.Raise | ast.JoinedStr) or _is_about_types(node):
        return
    yield node, scope
    for field, value in ast.iter_fields(node):
        inner = classes, scope
        if field == "body" and not scope and isinstance(node, ast.ClassDef):
            inner = f"{classes}{node.name}.", scope
        elif field == "body" and not scope and isinstance(node, ast.FunctionDef):
            inner = classes, classes + node.name
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _computing_nodes(child, *inner)


def _is_about_types(node: ast.AST) -> bool:
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")) | ast.Call(func=ast.Name(id="isinstance")):
            return True
        case ast.AnnAssign(annotation=ast.Name(id="TypeAlias")):
            return True
    return False


def _changes(node: ast.AST, lines: list[bytes]) -> Iterator[tuple[Position, str, str, str]]:
    match node:
        case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right) if type(op) in _OPERATORS:
            old, new = _OPERATORS[type(op)]
            yield _between(left, right, old, lines), old, new, "operator"
        case ast.BoolOp(logic, values):
            old, new = _OPERATORS[type(logic)]
            for one, other in pairwise(values):
                yield _between(one, other, old, lines), old, new, "operator"
        case ast.UnaryOp(ast.USub()):
            yield (node.lineno, node.col_offset), "-", "+", "operator"
        case ast.Compare(first, relations, rest):
            for one, relation, other in zip([first, *rest], relations, rest, strict=False):
                if type(relation) in _COMPARISONS:
                    old, new = _COMPARISONS[type(relation)]
                    yield _between(one, other, old, lines), old, new, "comparison"
        case ast.Attribute(ast.Name(id="e" | "ops") as owner, name):
            for kind, swaps in ("operator", _PRIMITIVES), ("comparison", _PRIMITIVE_COMPARISONS):
                if name in swaps:
                    yield _between(owner, None, name, lines), name, swaps[name], kind
        case ast.Constant(bool() | int() | float() as value):
            old = lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
            yield (node.lineno, node.col_offset), old, repr(_other(value)), "constant"


def _other(value: float) -> float:
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) or not value else value * 2


def _between(left: Any, right: Any, token: str, lines: list[bytes]) -> Position:
    """Where `token` stands after `left`. Only brackets, spaces and comments can come first."""
    start = left.end_col_offset
    for number in range(left.end_lineno, (right.lineno if right else len(lines)) + 1):
        code = re.sub(b"#.*", b"", lines[number - 1][start:])
        if (place := code.find(token.encode())) >= 0:
            return number, start + place
        start = 0
    raise ValueError(f"no {token} after line {left.end_lineno}")
