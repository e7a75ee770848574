"""Rules for constants and globals. Weights never become text: the loader binds their bytes."""

from __future__ import annotations

import contextlib

from ...ir import (
    DenseAttr,
    DenseResourceAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    MemRefType,
    Operation,
    Type,
    VectorType,
    bit_width,
    byte_size,
)
from ...ir.attributes import wrap_integer
from ...ir.blobs import Content
from ...ir.symbols import lookup
from .access import asked_alignment, element_size
from .function import RUN, Function, rule, symbol_for
from .output import WEIGHTS_HEADER_BYTES, WEIGHTS_WORD, Data
from .values import Held, Reg, Unsupported, element_of, from_bits, literal_row, scalable_axis

# As text, LLVM can fold the loads of a constant. That pays for small ones only.
_LARGEST_AS_TEXT = 256


def _bytes_of(attribute: DenseAttr | DenseResourceAttr) -> bytes | memoryview:
    try:
        return attribute.data
    except ValueError as error:
        raise Unsupported(str(error)) from None


@rule("arith.constant", "index.constant", "index.bool.constant")
def _constant(fn: Function, op: Operation) -> Held:
    value, type = op.props["value"], op.result.type
    element, (count, lanes) = element_of(type), fn.rows_of(type)
    if isinstance(value, FloatAttr):
        return [from_bits(element, 0, value.bits)]
    if isinstance(value, int | IntegerAttr):
        return [from_bits(element, 0, int(value if isinstance(value, int) else value.value))]
    if not isinstance(value, DenseAttr | DenseResourceAttr):
        raise Unsupported("this kind of constant")
    bits = DenseAttr(bytes(_bytes_of(value)), type).stored_bits()
    if len(bits) == 1:
        return [from_bits(element, lanes, bits[0])] * count
    if scalable_axis(type) is not None:
        raise Unsupported("a scalable constant whose elements differ")
    scalars = [from_bits(element, 0, number) for number in bits]
    return [literal_row(scalars[row * lanes : (row + 1) * lanes]) for row in range(count)]


@rule("ub.poison")
def _poison(fn: Function, op: Operation) -> None:
    # Zero is as good as any value, and LLVM's poison would spread through masks and reductions.
    regs = [Reg(*kind, "zeroinitializer") for kind in fn.kinds([op.result.type])]
    for reg in regs:
        reg.is_undefined = True
    fn.bind(op.results, regs)


def initial_bytes(definition: Operation) -> bytes | memoryview:
    value, element = definition.props["initial_value"], definition.props["type"].element
    if value is None:
        raise Unsupported(f"the external global '{definition.props['sym_name']}'")
    if not isinstance(value, DenseAttr | DenseResourceAttr):
        return b"\0"
    if isinstance(element, VectorType):
        raise Unsupported("the initial value of a global of vectors")
    return bytes_in_memory(value, element)


def bytes_in_memory(value: DenseAttr | DenseResourceAttr, element: Type) -> bytes | memoryview:
    """All elements, or one that stands for all."""
    data, size = _bytes_of(value), byte_size(element)
    if not isinstance(element, IntegerType) or bit_width(element) in (1, 8 * size):
        return data
    stored = DenseAttr(bytes(data), value.type).stored_bits()
    numbers = (wrap_integer(bits, element) for bits in stored)
    return b"".join((number % (1 << 8 * size)).to_bytes(size, "little") for number in numbers)


def declared(data: Data) -> str:
    return f"{'constant' if data.is_constant else 'global'} [{data.size} x i8]"


def definition_of(symbol: str, data: Data, is_private: bool = True) -> str:
    value, linkage = "zeroinitializer", "private " if is_private else ""
    if data.size and any(data.content):
        value = 'c"\\' + data.filled().hex("\\") + '"'
    return f"@{symbol} = {linkage}{declared(data)} {value}, align {data.alignment}"


def size_of(definition: Operation) -> int:
    type: MemRefType = definition.props["type"]
    return type.element_count * element_size(type.element)


def equal_constants(module: Operation, alignment: int) -> dict[str, str]:
    """For the name of each constant global, that of the first with the same bytes."""
    first: dict[object, str] = {}
    found = {}
    for op in module.body.ops:
        if op.name == "memref.global" and op.props["constant"]:
            value, name = op.props["initial_value"], op.props["sym_name"]
            if isinstance(value, DenseAttr | DenseResourceAttr) and size_of(op) > _LARGEST_AS_TEXT:
                with contextlib.suppress(ValueError):  # It is an error only if it is used.
                    layout = (
                        op.props["type"].element,
                        size_of(op),
                        max(asked_alignment(op), alignment),
                    )
                    found[name] = first.setdefault((Content(value.data), layout), name)
    return found


def _put_apart(apart: dict[str, tuple[int, Data]], symbol: str, data: Data) -> None:
    end = next(
        (start + last.size for start, last in reversed(apart.values())), WEIGHTS_HEADER_BYTES
    )
    apart[symbol] = end + -end % data.alignment, data


def global_address(fn: Function, symbol: str, data: Data) -> Reg:
    """Of data that the loader provides."""
    fn.output.data[symbol] = data
    fn.require(symbol, f"@{symbol} = external {declared(data)}, align {data.alignment}")
    return Reg("ptr", 0, f"@{symbol}")


@rule("memref.get_global")
def _get_global(fn: Function, op: Operation) -> Held:
    name, type, output = op.props["name"], op.result.type, fn.output
    definition = lookup(op, name)
    assert definition is not None and isinstance(type, MemRefType)
    if type.layout is not None:
        raise Unsupported("a global with a layout")
    symbol = symbol_for("global", output.first_equal.get(name, name))
    if symbol not in output.entities and symbol not in (output.apart or ()):
        size, alignment = size_of(definition), max(asked_alignment(definition), fn.target.alignment)
        is_constant = bool(definition.props["constant"])
        data = Data(initial_bytes(definition), size, alignment, is_constant, op.loc)
        if data.is_constant and fn.inline_data and size <= _LARGEST_AS_TEXT:
            fn.require(symbol, definition_of(symbol, data))
        elif data.is_constant and size and output.apart is not None:
            _put_apart(output.apart, symbol, data)
        else:
            global_address(fn, symbol, data)
    if output.apart and symbol in output.apart:
        weights = fn.load_word(RUN, WEIGHTS_WORD, "ptr")
        return fn.dense(fn.advance(weights, output.apart[symbol][0], 1), type.static_shape)
    fn.require(symbol)
    return fn.dense(Reg("ptr", 0, f"@{symbol}"), type.static_shape)
