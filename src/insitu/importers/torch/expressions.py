"""Reads the two kinds of Python that an exported program carries as text. Neither is ever run.

A guard is `L['x'].size()[0] % 3 == 0`. A size is `Mul(Integer(2), Symbol('s0', integer=True))`.
What cannot be read raises a `ValueError`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

# By their names in the table of ops.
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.USub: "neg",
    ast.Not: "sym_not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and_",
    ast.Or: "or_",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
}
_FUNCTIONS = {
    **{name: name for name in ("abs", "round", "floor", "ceil", "trunc", "sym_float", "_sym_sqrt")},
    "int": "sym_int",
    "float": "sym_float",
    "sqrt": "_sym_sqrt",
}


def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{text[:80]!r} is no expression") from None


def _path(node: ast.expr) -> list[str]:
    match node:
        case ast.Name("L"):
            return []
        case ast.Subscript(whole, ast.Constant(key)) | ast.Attribute(whole, key):
            return [*_path(whole), str(key)]
    raise ValueError(f"'{ast.unparse(node)[:80]}' is no input")


def guard(
    text: str, apply: Callable[..., Any], read: Callable[[list[str], int | None], Any]
) -> Any:
    """`apply` gets an op's name and operands. `read` gets an input's path, and an axis if any."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number) | float(number)) if abs(number) < 2**63:
                return number
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                if type(op) in _OPERATORS:
                    return apply(_OPERATORS[type(op)], value(left), value(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], value(operand))
            case ast.BoolOp(op, parts):
                return reduce(lambda *pair: apply(_OPERATORS[type(op)], *pair), map(value, parts))
            case ast.IfExp(test, chosen, otherwise):
                return apply("sym_ite", value(test), value(chosen), value(otherwise))
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [first, *rest], []):
                if name in ("min", "max", "sym_min", "sym_max"):
                    extreme = f"sym_{name[-3:]}"
                    return reduce(lambda *pair: apply(extreme, *pair), map(value, [first, *rest]))
                if name in _FUNCTIONS and not rest:
                    return apply(_FUNCTIONS[name], value(first))
            case ast.Subscript(
                ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(axis))
            ):
                return read(_path(tensor), axis)
            case ast.Subscript() | ast.Attribute():
                return read(_path(node), None)
        raise ValueError(f"'{ast.unparse(node)[:80]}' is not supported")

    return value(_parsed(text))


def symbols_of(text: str) -> list[str]:
    calls = (node for node in ast.walk(_parsed(text)) if isinstance(node, ast.Call))
    return list(dict.fromkeys(filter(None, map(_symbol, calls))))


def _symbol(node: ast.expr) -> str | None:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name
    return None


def size(text: str, symbols: Mapping[str, Any]) -> Any:
    """Of an input's axis, where the symbols have these values."""

    def value(node: ast.expr) -> Any:
        if name := _symbol(node):
            return symbols[name]
        match node:
            case ast.Call(ast.Name("Integer"), [number]) if type(ast.literal_eval(number)) is int:
                return ast.literal_eval(number)
            case ast.Call(ast.Name("Add"), terms):
                return sum(map(value, terms))
            case ast.Call(ast.Name("Mul"), factors):
                return math.prod(map(value, factors))
            case ast.Call(ast.Name("FloorDiv"), [left, right]):
                return value(left) // value(right)
            case ast.Call(ast.Name("Mod" | "PythonMod"), [left, right]):
                return value(left) % value(right)
        raise ValueError(f"the size '{ast.unparse(node)[:80]}' is not supported")

    return value(_parsed(text))
