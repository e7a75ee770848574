"""How each argument and result of a lowered program crosses into C."""

from __future__ import annotations

from ...dialects import func
from ...errors import CompileError
from ...ir import BaseMemRefType, MemRefType, Type, is_unranked
from ..codegen.c_interface import EXCLUSIVE, READ, SHARED, Argument, Interface, Result
from ..codegen.values import Unsupported, element_of, layout_of
from ..lowered import Lowered


def interface_of(lowered: Lowered, name: str) -> Interface:
    entry, written = lowered.entry, lowered.signature
    for noun, types in (("argument", written.inputs), ("result", written.results)):
        for position, type in enumerate(types):
            if not _crosses(type):
                message = f"{noun} {position} has the type '{type}', which C cannot pass"
                hint = "; give it a rank" if is_unranked(type) else ""
                raise CompileError(message + hint, entry.loc)
    passed = func.signature(entry)
    arguments = list(map(Argument, written.inputs, passed.inputs, argument_uses(lowered)))
    slots = {position: slot for slot, position in enumerate(lowered.out_results, len(arguments))}
    returned, results = iter(passed.results), []
    for position, type in enumerate(written.results):
        if (donor := lowered.donated.get(position)) is not None:
            results.append(Result(type, "donated", type.shape, passed.inputs[donor], donor))
        elif (slot := slots.get(position)) is not None:
            shape = lowered.out_results[position]
            results.append(Result(type, "written", shape, passed.inputs[slot], slot=slot))
        elif not isinstance(given := next(returned), BaseMemRefType):
            results.append(Result(type, "stored", type.shape, given))
        else:
            results.append(
                Result(type, "copied" if type.is_static else "allocated", type.shape, given)
            )
    return Interface(name, arguments, results, lowered.arena.size, entry.loc)


def argument_uses(lowered: Lowered) -> list[int]:
    attributes, donors = func.argument_attributes(lowered.entry), set(lowered.donated.values())
    uses = []
    for position, type in enumerate(lowered.signature.inputs):
        if isinstance(type, BaseMemRefType):
            uses.append(EXCLUSIVE if "llvm.noalias" in attributes[position] else SHARED)
        else:
            uses.append(EXCLUSIVE if position in donors else READ)
    return uses


def _crosses(type: Type) -> bool:
    try:
        if isinstance(type, MemRefType):
            layout_of(type)
        return not is_unranked(type) and element_of(type.element) != "ptr"
    except Unsupported:
        return False
