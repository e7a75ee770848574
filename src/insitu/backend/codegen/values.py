"""What the values of the IR become in LLVM.

A scalar is one register. A vector is one register for each row of its last dimension, so that
it never needs memory. If a dimension is scalable, the rows run along that one instead. A memref
is a `Buffer`, which exists only at compile time.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeGuard

from ... import limits
from ...dialects.arm_sme import is_tile
from ...errors import CompileError
from ...ir import (
    F32,
    F64,
    ComplexType,
    FloatType,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    Operation,
    StridedLayout,
    Type,
    VectorType,
    bit_width,
)
from ...ir.layouts import strided_layout

_FLOAT_BITS = {"float": 32, "double": 64}


class Unsupported(Exception):
    """Raised anywhere below a rule; the op that is being translated gives it a location."""

    def at(self, op: Operation) -> CompileError:
        return op.error(f"cannot be compiled: there is no native code for {self}")


class Scalable(int):
    """A number of lanes that `vscale` multiplies. It equals no plain number.

    LLVM handles only some such numbers, so a register may have more: `held`. On RISC-V, LLVM's
    `vscale` counts 64 bits and not 128, so its types have half the number.
    """

    is_halved: bool

    def __new__(cls, count: int, is_halved: bool = False) -> Scalable:
        lanes = super().__new__(cls, count)
        lanes.is_halved = is_halved
        return lanes

    @property
    def held(self) -> int:
        return max(1 << (self - 1).bit_length(), 2) >> self.is_halved

    @property
    def is_padded(self) -> bool:
        return self < 2 or self.bit_count() > 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scalable) and int(self) == int(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return -int(self)


class Reg:
    """An SSA value or a constant. `lanes` is 0 for a scalar.

    A register may be deferred: its instructions are emitted, at the place where it was made, only
    if its name is asked for. `origins` tells where each lane was moved from, and `fetch` loads one
    lane (with a count of 0) or a few by themselves, so a row that is only taken apart again is
    never put together. A scalable mask that is set in just its first lanes has their number as
    `active`. A constant with the same value in every lane has that value as `number`. A widened
    integer has as `extension` what it was widened from, and whether that was signed.
    """

    __slots__ = (
        "_name",
        "active",
        "element",
        "extension",
        "fetch",
        "is_undefined",
        "lanes",
        "number",
        "origins",
    )

    def __init__(
        self, element: str, lanes: int, name: str | Callable[[], str], number: float | None = None
    ) -> None:
        self.element = element
        self.lanes = lanes
        self._name = name
        self.number = number
        self.origins: Sequence[Lane] | None = None
        self.fetch: Callable[[int, int], Reg] | None = None
        self.extension: tuple[Reg, bool] | None = None
        self.active: Reg | None = None
        self.is_undefined = False  # Whether any other value would do as well.

    @property
    def name(self) -> str:
        if not isinstance(self._name, str):
            self._name = self._name()
        return self._name

    @property
    def type(self) -> str:
        return spell_type(self.element, self.lanes)

    @property
    def kind(self) -> tuple[str, int]:
        return self.element, self.lanes

    @property
    def bits(self) -> int:
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def is_constant(self) -> bool:
        return isinstance(self._name, str) and self._name[0] != "%"

    @property
    def known(self) -> int | None:
        """The integer that this is in every lane, if it is such a constant."""
        return self.number if isinstance(self.number, int) else None

    def like(self, number: float) -> Reg:
        """A constant of this type."""
        return constant(self.element, self.lanes, number)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Lane = tuple[Reg, int]  # A scalar is its own lane 0.
Term = int | Reg  # An index.


class Buffer(NamedTuple):
    """A memref. Offset and strides count elements. An unranked one is padded with unit sizes."""

    base: Reg
    offset: Term
    sizes: Sequence[Term]
    strides: Sequence[Term]
    rank: Term


Held = list[Reg] | Buffer


def spell_type(element: str, lanes: int) -> str:
    if isinstance(lanes, Scalable):
        return f"<vscale x {lanes.held} x {element}>"
    return f"<{lanes} x {element}>" if lanes else element


def constant(element: str, lanes: int, number: float) -> Reg:
    if element in _FLOAT_BITS:
        # LLVM spells both as the bits of a double.
        text = f"0x{struct.pack('>d', number).hex().upper()}"
        return constant_splat(Reg(element, 0, text, float(number)), lanes)
    bits = int(element[1:])
    half = 1 << (bits - 1) if bits > 1 else 0
    wrapped = (int(number) + half) % (1 << bits) - half
    return constant_splat(Reg(element, 0, str(wrapped), wrapped), lanes)


def from_bits(element: str, lanes: int, bits: int) -> Reg:
    if element not in _FLOAT_BITS:
        return constant(element, lanes, bits)
    width = _FLOAT_BITS[element]
    (number,) = struct.unpack("<f" if width == 32 else "<d", bits.to_bytes(width // 8, "little"))
    return constant_splat(Reg(element, 0, f"bitcast (i{width} {bits} to {element})", number), lanes)


def constant_splat(scalar: Reg, lanes: int) -> Reg:
    lane = Reg(scalar.element, 0, scalar.name, scalar.number)
    if not lanes:
        return lane
    row = Reg(lane.element, lanes, f"splat ({lane})", lane.number)
    row.origins = [(lane, 0)] * lanes
    return row


def literal_row(scalars: Sequence[Reg]) -> Reg:
    first = scalars[0]
    if all(scalar.name == first.name for scalar in scalars):
        return constant_splat(first, len(scalars))
    row = Reg(first.element, len(scalars), f"<{', '.join(map(str, scalars))}>")
    row.origins = [(scalar, 0) for scalar in scalars]
    return row


def integers(element: str, numbers: Sequence[int]) -> Reg:
    return literal_row([constant(element, 0, number) for number in numbers])


def as_term(reg: Reg) -> Term:
    known = reg.known
    return reg if known is None else known


def is_narrow_float(type: Type) -> TypeGuard[FloatType]:
    """Whether the type is held as the integer of its bits, and computed on as f32."""
    return isinstance(type, FloatType) and type.width <= 16


def element_of(type: Type) -> str:
    """The LLVM type of a scalar, or of one lane of a vector."""
    scalar = type.element if isinstance(type, VectorType) else type
    if scalar is F32 or scalar is F64:
        return "float" if scalar is F32 else "double"
    if isinstance(scalar, FunctionType):
        return "ptr"
    # Complex numbers can be moved, which is all that these dialects do with them.
    is_bits = isinstance(scalar, IntegerType | IndexType | ComplexType) or is_narrow_float(scalar)
    if not is_bits or not 0 < bit_width(scalar) <= limits.INTEGER_BITS:
        raise Unsupported(f"values of type '{type}'")
    return f"i{bit_width(scalar)}"


def scalable_axis(type: Type) -> int | None:
    if not isinstance(type, VectorType) or True not in type.scalable:
        return None
    if sum(type.scalable) > 1:
        raise Unsupported(f"'{type}', which has more than one scalable dimension")
    return type.scalable.index(True)


@functools.lru_cache(maxsize=256)
def rows_of(type: Type, is_halved: bool = False) -> tuple[int, int]:
    """How many registers hold a scalar or a vector, and the lanes of each."""
    if not isinstance(type, VectorType):
        return 1, 0
    if is_tile(type):  # It is in ZA, and each op knows where.
        return 0, 0
    count, lanes = math.prod(type.shape[:-1]), type.shape[-1] if type.shape else 1
    if (axis := scalable_axis(type)) is not None:
        lanes = Scalable(type.shape[axis], is_halved)
        count = type.element_count // lanes
    for number, most, unit in (
        (lanes, limits.VECTOR_LANES, "lanes"),
        (count, limits.VECTOR_ROWS, "rows"),
        (count * lanes, limits.VECTOR_ELEMENTS, "elements"),
    ):
        if number > most:
            raise Unsupported(f"a vector as large as '{type}': the limit is {most} {unit}")
    return count, lanes


def layout_of(type: MemRefType) -> StridedLayout:
    layout = strided_layout(type)
    if layout is None:
        raise Unsupported(f"the layout of '{type}', which has no strides")
    return layout


def is_zero_extended(type: Type) -> bool:
    """How an integer fills the rest of its bytes in memory."""
    return not isinstance(type, IntegerType) or type.width == 1 or type.signedness == "u"
