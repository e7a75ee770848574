"""The discrete Fourier transforms."""

from __future__ import annotations

from ... import ir
from ...ir import Operation
from . import check
from .attributes import AXES, enum
from .declaring import TENSOR, declare, usual_form

_MOST_AXES = 3


def _verify(op: Operation) -> None:
    kind, lengths, given = op.props["fft_type"], op.props["fft_length"], op.operands[0].type
    op.require(1 <= len(lengths) <= _MOST_AXES, f"needs 1 to {_MOST_AXES} entries in 'fft_length'")
    op.require(min(lengths) >= 0, "has a negative entry in 'fft_length'")
    op.require(len(lengths) <= given.rank, f"has more entries in 'fft_length' than '{given}' axes")
    part = given.element.part if isinstance(given.element, ir.ComplexType) else given.element
    complex = ir.ComplexType(part) if part in (ir.F32, ir.F64) else None
    wanted = "f32 or f64" if kind == "RFFT" else "complex<f32> or complex<f64>"
    fits = complex and given.element is (part if kind == "RFFT" else complex)
    op.require(fits, f"needs {wanted} values for an {kind}, not '{given.element}'")
    halved = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)
    batch, signal = given.shape[: -len(lengths)], given.shape[-len(lengths) :]
    if not check.agree(signal, halved if kind == "IRFFT" else lengths):
        raise op.error(f"has an 'fft_length' of {list(lengths)}, which does not fit '{given}'")
    shape = [*batch, *(halved if kind == "RFFT" else lengths)]
    check.result(op, shape, part if kind == "IRFFT" else complex)


declare(
    "fft",
    operands={"operand": TENSOR},
    props={"fft_type": enum("fft_type", ("FFT", "IFFT", "RFFT", "IRFFT")), "fft_length": AXES},
    format=usual_form(type="fft_type", length="fft_length"),
    verify=_verify,
)
