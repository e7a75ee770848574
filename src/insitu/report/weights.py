"""The constants that a lowered program holds."""

from __future__ import annotations

from ..backend.codegen.constants import equal_constants, size_of
from ..ir import Operation
from ..ir.symbols import lookup
from .records import Weight
from .sites import site_of


def weights_of(module: Operation, alignment: int) -> list[Weight]:
    """Largest first. Equal ones are stored once, and so listed once."""
    first_equal, found = equal_constants(module, alignment), dict[str, Weight]()
    for op in module.walk():
        if op.name != "memref.get_global":
            continue
        name = op.props["name"]
        definition, stored = lookup(op, name), first_equal.get(name, name)
        if definition and definition.props["constant"] and stored not in found:
            type = str(definition.props["type"]).removeprefix("memref<").removesuffix(">")
            found[stored] = Weight(size_of(definition), type, site_of(definition.loc))
    return sorted(found.values(), key=lambda weight: -weight.bytes)
