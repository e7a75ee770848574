"""The table of rules, and what a rule can ask of its node.

    @rule("Gemm")
    def _gemm(site: Site, a: Array, b: Array, c: Array | None = None, *, alpha: float = 1.0):
        ...

A rule takes the node's inputs by position, with None for an omitted one, and its attributes by
keyword. An attribute that it does not name is an error, so none is ever ignored. Lists are tuples,
strings are `str`, a tensor is a `Known`, and a graph is a `Subgraph`. What newer opsets moved from
an attribute to an input is one parameter that takes both ways.

It returns an array, or a tuple with one for each output, or with more. A sequence is a list of
arrays. An op of another domain is named like `com.microsoft.Gelu`. One that has no rule is expanded
to its function body, if the model or the `onnx` package has one.
A new file of rules needs a line in `ops/__init__.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...ir import Type
from ..arrays import Array
from ..arrays.folding import Folding
from ..nodes import NodeSite
from ..tables import Table
from .elements import ELEMENTS

Item: TypeAlias = Array | list[Array] | None  # A tensor, a sequence, or an empty optional.
Subgraph: TypeAlias = Callable[[Sequence[Item]], list[Item]]  # Each call emits it.

RULES = Table()
rule = RULES.rule


class Site(NodeSite):
    """One node. `version` is the model's opset of its domain, and `outputs` says which it names."""

    def __init__(self, builder: Folding, name: str, version: int, outputs: Sequence[bool]) -> None:
        super().__init__(builder, name)
        self.version, self.outputs = version, outputs

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output]

    def element(self, code: int) -> Type:
        """For an attribute such as `to` or `dtype`."""
        self.require(code in ELEMENTS, f"is not supported with the element type {code}")
        return ELEMENTS[code]
