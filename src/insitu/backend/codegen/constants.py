"""Rules for constants and globals. Weights never become text: the loader binds their bytes."""

from __future__ import annotations

from ...ir import (
    DenseAttr,
    DenseResourceAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    MemRefType,
    Operation,
    VectorType,
    bit_width,
    byte_size,
)
from ...ir.attributes import wrap_integer
from ...ir.symbols import lookup
from .access import asked_alignment, element_size
from .function import Function, rule, symbol_for
from .output import Data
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


def _initial_bytes(definition: Operation) -> bytes | memoryview:
    """In the layout of memory: all elements, or one that stands for all."""
    value, element = definition.props["initial_value"], definition.props["type"].element
    if value is None:
        raise Unsupported(f"the external global '{definition.props['sym_name']}'")
    if not isinstance(value, DenseAttr | DenseResourceAttr):
        return b"\0"
    if isinstance(element, VectorType):
        raise Unsupported("the initial value of a global of vectors")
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


@rule("memref.get_global")
def _get_global(fn: Function, op: Operation) -> Held:
    definition, type = lookup(op, op.props["name"]), op.result.type
    assert definition is not None and isinstance(type, MemRefType)
    if type.layout is not None:
        raise Unsupported("a global with a layout")
    symbol = symbol_for("global", op.props["name"])
    if symbol not in fn.output.entities:
        size = type.element_count * element_size(type.element)
        alignment = max(asked_alignment(definition), 64)
        is_constant = bool(definition.props["constant"])
        data = Data(_initial_bytes(definition), size, alignment, is_constant, op.loc)
        if data.is_constant and fn.inline_data and size <= _LARGEST_AS_TEXT:
            fn.require(symbol, definition_of(symbol, data))
        else:
            fn.output.data[symbol] = data
            fn.require(symbol, f"@{symbol} = external {declared(data)}, align {alignment}")
    fn.require(symbol)
    return fn.dense(Reg("ptr", 0, f"@{symbol}"), type.static_shape)
