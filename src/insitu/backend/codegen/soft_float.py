"""Float operations for which a microcontroller may have no instruction, and its libm no function.

Newlib lacks `roundeven`, and its `fma` rounds twice. Inline code needs neither.
"""

from __future__ import annotations

import functools
import math

from ...ir import F32, F64
from ...targets import Target
from .emitter import Emitter
from .values import Reg

_FORMATS = {"float": F32.format, "double": F64.format}


def round_to_even(fn: Emitter, x: Reg) -> Reg:
    if fn.target.rounds(F32 if x.bits == 32 else F64):
        return fn.intrinsic("roundeven", x)
    # From this number on every float is whole, so adding it rounds.
    whole, size = x.like(2.0 ** _FORMATS[x.element].mantissa_bits), fn.intrinsic("fabs", x)
    rounded = fn.intrinsic("copysign", fn.binary("fsub", fn.binary("fadd", size, whole), whole), x)
    return fn.select(fn.compare("olt", size, whole), rounded, x)


@functools.cache
def fma_function(element: str, target: Target) -> tuple[str, str]:
    """The symbol and the definition of `a * b + c` for scalars, rounded once."""
    fn, symbol = Emitter(target), f"insitu.fma.{element}"
    a, b, c = (fn.fresh(element) for _ in range(3))
    end = fn.join([a.kind])
    is_finite = [fn.compare("olt", fn.intrinsic("fabs", x), math.inf) for x in (a, b, c)]
    is_plain = functools.reduce(
        fn.both, [*is_finite[:2], *(fn.compare("one", x, 0) for x in (a, b))]
    )
    # Otherwise the product is exact, or else it does not matter.
    fn.go_on_if(is_plain, end, [fn.binary("fadd", fn.binary("fmul", a, b), c)])
    fn.go_on_if(is_finite[2], end, [c])
    fn.jump(end, [_fma_of_finite(fn, a, b, c)])
    fn.do(f"ret {fn.enter(end)[0]}")
    return symbol, fn.definition(f"internal {element} @{symbol}({a}, {b}, {c}) noinline nounwind")


def _fma_of_finite(fn: Emitter, a: Reg, b: Reg, c: Reg) -> Reg:
    """On integers of twice the float's width, which hold the product with a dozen bits to spare."""
    form, width = _FORMATS[a.element], 2 * a.bits
    point = form.mantissa_bits
    least = 1 - form.bias - point  # The exponent of the last bit of a subnormal.
    most = 2 * form.bias  # The largest exponent field of a finite number.

    def parts(x: Reg) -> tuple[Reg, Reg, Reg]:
        """Whether it is negative, and the `m` and `e` for which its size is `m * 2 ** e`."""
        size = fn.to_bits(fn.intrinsic("fabs", x))
        field = fn.intrinsic("usub.sat", fn.binary("lshr", size, point), size.like(1))
        mantissa = fn.resize(fn.binary("sub", size, fn.binary("shl", field, point)), width, False)
        exponent = fn.binary("add", fn.resize(field, 32, False), least)
        return fn.compare("slt", fn.to_bits(x), 0), mantissa, exponent

    def normalized(mantissa: Reg, exponent: Reg, spare: int) -> tuple[Reg, Reg]:
        shift = fn.binary("sub", fn.intrinsic("ctlz", mantissa, "i1 false"), spare)
        exponent = fn.binary("sub", exponent, fn.resize(shift, 32, False))
        return fn.binary("shl", mantissa, shift), exponent

    def shifted(mantissa: Reg, places: Reg) -> Reg:
        """To the right. Its last bit tells whether any that was set has been lost."""
        places = fn.resize(fn.intrinsic("umin", places, places.like(width - 1)), width, False)
        kept = fn.binary("lshr", mantissa, places)
        is_inexact = fn.compare("ne", fn.binary("shl", kept, places), mantissa)
        return fn.binary("or", kept, fn.cast("zext", is_inexact, kept.element))

    (a_sign, a_m, a_e), (b_sign, b_m, b_e), (c_sign, c_m, c_e) = map(parts, (a, b, c))
    p_m, p_e = normalized(fn.binary("mul", a_m, b_m), fn.binary("add", a_e, b_e), 2)
    c_m, c_e = normalized(c_m, c_e, 2)
    c_e = fn.select(fn.compare("eq", c_m, 0), p_e, c_e)
    exponent, terms = fn.intrinsic("smax", p_e, c_e), []
    for sign, m, e in ((fn.binary("xor", a_sign, b_sign), p_m, p_e), (c_sign, c_m, c_e)):
        term = shifted(m, fn.binary("sub", exponent, e))
        terms.append(fn.select(sign, fn.binary("sub", term.like(0), term), term))
    total = fn.binary("add", *terms)
    mantissa, exponent = normalized(fn.intrinsic("abs", total, "i1 false"), exponent, 1)

    # The exponent of the result's last bit. Two more are kept, for rounding to nearest even.
    last = fn.binary("add", exponent, width - 2 - point)
    last = fn.intrinsic("smax", last, last.like(least))
    kept = shifted(mantissa, fn.binary("sub", fn.binary("sub", last, exponent), 2))
    kept = fn.resize(kept, a.bits, False)
    is_odd = fn.binary("and", fn.binary("lshr", kept, 2), 1)
    rounded = fn.binary("lshr", fn.binary("add", fn.binary("add", kept, 1), is_odd), 2)
    field = fn.intrinsic("umin", fn.binary("sub", last, least), last.like(most))
    bits = fn.binary("add", fn.binary("shl", fn.resize(field, a.bits, False), point), rounded)
    size = fn.cast("bitcast", fn.intrinsic("umin", bits, bits.like(most + 1 << point)), a.element)
    result = fn.select(fn.compare("slt", total, 0), fn.emit(a.element, 0, f"fneg {size}"), size)
    return fn.select(fn.compare("eq", total, 0), a.like(0), result)
