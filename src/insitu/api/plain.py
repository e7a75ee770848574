"""The quick way through the checks of a call, for dense NumPy arrays of known shapes.

It only ever accepts. Whatever it does not, right or wrong, goes through the full checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..backend.lowered import READ
from ..ir import Type
from ..runtime import Executable
from ..runtime.gate import Slot, gate
from .image import Image
from .parameters import Parameter
from .sizing import Shapes, Sizes


class PlainCall(NamedTuple):
    """For one shape of each argument. `run` takes the arena, the arguments and the results."""

    run: Callable[..., int]
    arena_bytes: int
    result_shapes: Shapes


def plain_call(
    image: Image,
    executable: Executable,
    parameters: Sequence[Parameter],
    shapes: Sequence[tuple[int, ...]],
    sizes: Sizes,
) -> PlainCall:
    """`parameters` are those of the arguments, and then those of the results."""
    frame, count = executable.header(), len(shapes)
    every = [*shapes, *(shape or () for shape in sizes.shapes)]
    slots: dict[int, Slot] = {}

    def place(position: int, is_written: bool, passed: Type | None = None) -> None:
        shape = every[position]
        slots[position] = Slot(parameters[position].dtype, shape, is_written, len(frame))
        frame.append(0)
        frame.extend(
            n for n, static in zip(shape, passed.shape if passed else ()) if static is None
        )

    for position, (use, passed) in enumerate(zip(image.uses[:count], image.passed.inputs)):
        place(position, use != READ, passed)
    for result, passed in zip(image.out_results, image.passed.inputs[count:]):
        place(count + result, True, passed)
    for result, donor in image.donated.items():
        slots[count + result] = Slot(slots[donor].dtype, every[donor], donor=donor)
    arena_word = len(frame)
    frame += [0, sizes.arena_bytes]
    for position in range(count, len(every)):
        if position not in slots:  # A number that the entry returns.
            place(position, True)
    ordered = [slots[position] for position in range(len(every))]
    run = gate(executable, image.entry, ordered, frame, arena_word)
    return PlainCall(run, sizes.arena_bytes, sizes.shapes)
