"""The C header: the declarations, and all that a caller has to know of them."""

from __future__ import annotations

import functools
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from importlib import resources
from itertools import groupby
from typing import Any, NamedTuple

from ...analysis.indices import Dim
from ...analysis.indices.sizes import spell
from ...errors import spell_place
from ...ir import F32, F64, ComplexType, FloatType, IntegerType, Type, blobs, byte_size
from ..codegen.c_interface import Interface, stack_bytes
from ..codegen.output import Failure, Generated
from ..codegen.weights_file import WeightsFile
from ..lowered import EXCLUSIVE, READ, SHARED, OpenSize
from .footprint import Footprint
from .names import MATH_FUNCTIONS, parameter_names

_WIDTH = 92
_MARK_BYTES = 6
# What could end a comment, start one, join lines or form a trigraph, and all but printable ASCII.
_UNSAFE = re.compile(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?|\\|[^ -~]")
_RULES = {
    READ: "Only read. It may overlap other buffers that are only read.",
    SHARED: "It may be written, and may overlap other memrefs that this is said of.",
    EXCLUSIVE: "It may be written, and may overlap no other argument.",
}


class _Parameter(NamedTuple):
    type: str
    name: str
    about: str

    def __str__(self) -> str:
        return f"{self.type}{' ' * (not self.type.endswith('*'))}{self.name}"


def libraries(needs: list[str]) -> list[str]:
    has_math, has_threads = not MATH_FUNCTIONS.isdisjoint(needs), "pthread_create" in needs
    return ["-lm"] * has_math + ["-pthread"] * has_threads


def header(
    name: str,
    interfaces: Sequence[Interface],
    generated: Generated,
    needs: list[str],
    weights: WeightsFile | None,
    footprint: Footprint | None,
) -> str:
    location = interfaces[0].location
    text: str = _template().render(
        **_contract(name, interfaces, generated, weights),
        source=location and os.path.basename(location.source.name),
        target=generated.target,
        needs=needs,
        externs=sorted(generated.externs),
        libraries=libraries(needs),
        writes_globals=generated.writes_globals,
        stack_bytes=footprint.stack if footprint else stack_bytes(generated),
        aliases=generated.aliases,
        statuses=list(_statuses(generated.failures)),
    )
    return text


def linked_names(
    name: str, interfaces: Sequence[Interface], generated: Generated, weights: WeightsFile | None
) -> dict[str, str]:
    """The symbol by which the header calls each entry, so that it links with no object that takes
    other buffers than it says."""
    contract = ascii(_contract(name, interfaces, generated, weights)).encode()
    mark = blobs.digest([contract])[:_MARK_BYTES].hex()
    return {each.name: f"{each.name}_for_header_{mark}" for each in interfaces}


def _contract(
    name: str, interfaces: Sequence[Interface], generated: Generated, weights: WeightsFile | None
) -> dict[str, object]:
    """All that the header says of the entries' buffers."""
    index, alignment = f"int{generated.target.pointer_bits}_t", generated.alignment
    first = [_weights(name, weights)] if weights else []
    first += [_state(name, alignment)] if generated.state.size else []
    fixed = [each.arena_bytes for each in interfaces if isinstance(each.arena_bytes, int)]
    return {
        "name": name,
        "state_bytes": generated.state.size,
        "weights": weights and {"size": weights.size, "alignment": weights.alignment},
        "alignment": alignment,
        "fixed_arena_bytes": max(fixed, default=None),
        "index": index,
        "entries": [_declarations(name, each, index, first, alignment) for each in interfaces],
    }


def _declarations(
    program: str, interface: Interface, index: str, first: list[_Parameter], alignment: int
) -> dict[str, object]:
    """What the template needs for one entry. `index` is the C type of a size."""
    count, names = len(interface.arguments), interface.names
    plain = [
        *(f"arg{i}" for i in range(count)),
        *(f"result{i}" for i in range(len(interface.results))),
    ]
    own = parameter_names([*names.inputs, *names.outputs] or plain, plain)
    arguments = [p for i in range(count) for p in _argument(interface, i, own[i], index)]
    results = [p for i in range(len(own) - count) for p in _result(interface, i, own, index)]
    sizes = {
        _dim_name(i, a) for i, each in enumerate(interface.arguments) for a in each.dynamic_axes
    }
    buffers = [p for p in (*arguments, *results) if p.name not in sizes]
    placed = []
    if interface.offsets is not None:
        macros = (f"{interface.name}_{name}_OFFSET".upper() for name in plain)
        placed = list(map(_placed, macros, interface.offsets, buffers))
        arguments, results = [p for p in arguments if p.name in sizes], []
    return {
        "name": interface.name,
        "placed": placed,
        "quantized": list(_quantized(interface, own)),
        "arena_bytes": spell(interface.arena_bytes, _dim_name),
        "is_dynamic": interface.is_dynamic,
        "sizes": [parameter for parameter in arguments if parameter.name in sizes],
        "shaped_results": {i: interface.results[i].type.rank for i in interface.shaped_results},
        "parameters": [*first, *arguments, *results, _arena(program, interface, alignment)],
    }


def _quantized(interface: Interface, own: Sequence[str]) -> Iterator[tuple[str, str, str, int]]:
    """For each quantized tensor: its C name, how its macros start, its scale and its zero point."""
    names = interface.names
    for stem, first, quantized in (
        ("arg", 0, names.quantized_inputs),
        ("result", len(interface.arguments), names.quantized_outputs),
    ):
        for position, (scale, zero) in quantized.items():
            macro = f"{interface.name}_{stem}{position}".upper()
            yield own[first + position], macro, f"{scale:.8e}f", zero


def _placed(macro: str, offset: int, buffer: _Parameter) -> tuple[str, int, str]:
    element = buffer.type.removeprefix("const ").removesuffix(" *")
    return macro, offset, f"{buffer.name}, as {element}: {buffer.about}"


@functools.cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["comment"] = _comment
    return environment.from_string(resources.files(__package__).joinpath("header.h.j2").read_text())


def _comment(text: str, label: str = "", column: int = 0) -> str:
    """Lines of a block comment. Whatever `text` holds, it stays inside."""
    safe = _UNSAFE.sub(lambda match: f"<U+{ord(match[0]):04X}>", text)
    first, rest = f" * {label:{column}}", f" * {'':{column}}"
    return textwrap.fill(
        safe, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _element(type: Type) -> tuple[str, str]:
    """Its C type, and what that leaves unsaid."""
    scalar = type.element.element
    if isinstance(scalar, ComplexType):
        part, note = _element(scalar.part)
        return part, f" Each number is its real part, then its imaginary part.{note}"
    bits = 8 * byte_size(scalar)
    if scalar is F32 or scalar is F64:
        return "float" if scalar is F32 else "double", ""
    if isinstance(scalar, FloatType):
        return f"uint{bits}_t", f" Each uint{bits}_t has the bits of one {scalar}."
    if not isinstance(scalar, IntegerType):
        return f"int{bits}_t", ""
    if scalar.width == 1:
        return "bool", ""
    if bits > 64:
        return "uint64_t", f" Each number is {bits // 64} words, the lowest first."
    note = "" if scalar.width == bits else f" Each number is extended to {bits} bits."
    return f"{'u' * (scalar.signedness == 'u')}int{bits}_t", note


def _dim_name(argument: int, axis: int) -> str:
    return f"arg{argument}_dim{axis}"


def _argument(interface: Interface, position: int, name: str, index: str) -> Iterator[_Parameter]:
    argument = interface.arguments[position]
    element, note = _element(argument.type)
    if argument.is_by_value:
        yield _Parameter(element, name, f"{argument.type}.{note}")
        return
    element, rule = "const " * (argument.use == READ) + element, _RULES[argument.use]
    if interface.offsets is not None:
        rule = "The call may write over it."
    yield _Parameter(f"{element} *", name, f"{_described(argument.type)}.{note} {rule}")
    for axis in argument.dynamic_axes:
        own, about = _dim_name(position, axis), f"Size {axis} of {name}"
        size = interface.names.sizes.get(Dim(position, axis), OpenSize(own, None))
        about += "" if size.name == own else f", which is {size.name}"
        about += ", from {} to {}".format(*size.bounds) if size.bounds else ""
        yield _Parameter(index, own, f"{about}.")


def _described(type: Type) -> str:
    if not type.is_static:
        return str(type)
    size = type.element_count * byte_size(type.element)
    return f"{type}, {size} byte{'s' * (size != 1)}"


def _result(
    interface: Interface, position: int, names: Sequence[str], index: str
) -> Iterator[_Parameter]:
    """`names` are those of the arguments, and then of the results."""
    result, plain = interface.results[position], f"result{position}"
    name, (element, note) = names[len(interface.arguments) + position], _element(result.type)
    about = f"{_described(result.type)}.{note}"
    if result.delivery == "allocated":
        rule = "Its shape depends on data. It is set to a block from malloc, for the caller to free"
        yield _Parameter(f"{element} **", name, f"{about} {rule}, or to null if the call fails.")
        for axis in (axis for axis, size in enumerate(result.shape) if size is None):
            yield _Parameter(f"{index} *", f"{plain}_dim{axis}", f"Set to size {axis} of {name}.")
        return
    if result.donor is not None:
        about += f" It must be the same pointer as {names[result.donor]}, which is donated to it."
    else:
        if position in interface.shaped_results:
            sizes = [spell(size, _dim_name) for size in result.known_sizes]
            known = "" if None in sizes else f": [{', '.join(map(str, sizes))}]"
            about += f" {interface.name}_{plain}_shape gives its shape{known}."
        about += " Written. It may overlap nothing." * (interface.offsets is None)
    yield _Parameter(f"{element} *", name, about)


def _weights(program: str, file: WeightsFile) -> _Parameter:
    about = (
        f"The {program.upper()}_WEIGHTS_BYTES bytes of the file that was written with this header, "
        f"aligned to {file.alignment}. Only read, so they may be mapped, or lie in flash."
    )
    return _Parameter("const void *", "weights", about)


def _state(program: str, alignment: int) -> _Parameter:
    about = (
        f"{program.upper()}_STATE_BYTES bytes, aligned to {alignment}, that {program}_reset has "
        "set up. Updated in place. It may overlap nothing. A call that is refused for its buffers "
        "leaves it as it was; after any other failure it may be partly updated."
    )
    return _Parameter("void *", "state", about)


def _arena(program: str, interface: Interface, alignment: int) -> _Parameter:
    if interface.arena_bytes == 0:
        return _Parameter("void *", "arena", "Not used. It may be null.")
    function, macro = f"{interface.name}_arena_bytes(...)", f"{program.upper()}_ARENA_BYTES"
    size = macro if isinstance(interface.arena_bytes, int) else function
    about = f"Scratch memory of {size} bytes, aligned to {alignment}. It may overlap nothing. "
    if interface.offsets is None:
        about += "Its contents matter neither before nor after a call."
    else:
        about += (
            "Put every argument at its offset before each call, and read the results before you "
            "write the next arguments, which may share their bytes."
        )
    return _Parameter("void *", "arena", about)


def _statuses(failures: list[Failure]) -> Iterator[tuple[str, str]]:
    """Each run of statuses that mean the same, and its meaning. No path of this machine shows."""

    def meaning(failure: Failure) -> str:
        message, location = failure
        if location is None:
            return message
        file, name = os.path.basename(location.file), location.node and location.node.name
        return f"{spell_place(file, location.line, None, name)}: {message}"

    first = 1
    for text, run in groupby(map(meaning, failures)):
        last = first + len(list(run)) - 1
        yield str(first) if first == last else f"{first}-{last}", text
        first = last + 1
