"""What the user calls the parts of an exported program, and what it requires of its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

# The one parameter of the wrappers that we export.
_INPUT = re.compile(r"(?:L\['insitu_inputs'\]\[|insitu_inputs\[)(\d+)\]|insitu_inputs_(\d+)")


class Interface(NamedTuple):
    name: str
    inputs: Sequence[str]  # One for each of the user's inputs, plain values too.
    outputs: Sequence[str]  # Likewise. It is empty for one that has only a position.
    sizes: Mapping[str, str] = {}  # By the names of their symbols.
    held: Mapping[str, str] = {}  # The buffers of a wrapper.
    guards: Sequence[str] = ()  # Besides those of the program itself.
    hint: str = ""  # The way out if it draws random numbers.


def with_names(text: str, inputs: Sequence[str]) -> str:
    """With the user's names in place of those of a wrapper's inputs."""
    names = {str(position): name for position, name in enumerate(inputs)}
    return _INPUT.sub(lambda found: names.get(found[1] or found[2], found[0]), text)


def keys_of(tree: Any) -> list[Any]:
    """Of the children of a `TreeSpec`: keys, fields, or else positions."""
    count, context = len(tree.children()), getattr(tree.context, "_fields", tree.context)
    if isinstance(context, list) and context and isinstance(context[0], list):  # A dataclass.
        context = context[0]
    is_keyed = isinstance(context, list | tuple) and len(context) == count
    return list(context if is_keyed else range(count))


def _paths(tree: Any) -> Iterator[tuple[Any, ...]]:
    if tree.type is None:
        yield ()
        return
    for key, child in zip(keys_of(tree), tree.children()):
        yield from ((key, *path) for path in _paths(child))


def _joined(path: Sequence[Any]) -> str:
    return "_".join(map(str, path))


def leaf_names(tree: Any) -> list[str]:
    """`{"a": [x, y]}` has `a_0` and `a_1`. A leaf that has only positions has no name."""
    return [_joined(p) if any(isinstance(key, str) for key in p) else "" for p in _paths(tree)]


def input_names(tree: Any, parameters: Sequence[str] | None) -> list[str]:
    """Of `(args, kwargs)`."""
    names = dict(enumerate(parameters or ()))
    return [
        _joined([key if is_keyword else names.get(key, f"arg{key}"), *rest])
        for is_keyword, key, *rest in _paths(tree)
    ]


def interface_of(program: Any) -> Interface:
    """Of an `ExportedProgram` that the user has made."""
    signature, name, sizes = program.module_call_graph[0].signature, "ExportedProgram", {}
    for node in program.graph.nodes:
        for path, cls in node.meta.get("nn_module_stack", {}).values():
            name = name if path else str(cls).rpartition(".")[2]
    for node in program.graph.find_nodes(op="placeholder"):
        for size in getattr(node.meta.get("val"), "shape", ()):
            if not isinstance(size, int) and (symbol := size.node.expr).is_Symbol:
                facts = size.node.shape_env
                for source in facts.var_to_sources.get(symbol, ()):
                    if (
                        given := facts.source_name_to_debug_name.get(source.name, "")
                    ).isidentifier():
                        sizes[symbol.name] = given
    inputs = input_names(signature.in_spec, signature.forward_arg_names)
    return Interface(name, inputs, leaf_names(signature.out_spec), sizes, {}, program._guards_code)
