"""How the checker words what it finds."""

from __future__ import annotations

from ...errors import CompileError, Location
from ...ir import Operation, Value


def fault(op: Operation, message: str, *notes: tuple[str, Location | None]) -> CompileError:
    located = [note for note in notes if note[1] is not None]
    return CompileError(f"check failed: '{op.name}' op {message}", op.loc, located)


def location_of(value: Value | Operation) -> Location | None:
    if isinstance(value, Operation):
        return value.loc
    owner = value.op or value.block.parent_op
    return value.loc or (owner.loc if owner else None)


def origin_note(root: Value | Operation) -> tuple[str, Location | None]:
    return "definition: the buffer comes from here", location_of(root)


def stale_read(reader: Operation, position: int, write: Operation | None) -> CompileError:
    definition = ("definition: the tensor is made here", location_of(reader.operands[position]))
    read = ("read: it is needed here", reader.loc)
    if write is None:
        message = f"reads operand {position} from a buffer that it never reached"
        return fault(reader, message, definition, read)
    written = (f"write: '{write.name}' overwrites it here", write.loc)
    return fault(
        reader, f"reads operand {position} after it is overwritten", definition, written, read
    )
