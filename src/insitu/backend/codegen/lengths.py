"""The length of the machine's vectors: reading it, checking it, and setting it on Arm."""

from __future__ import annotations

from ...dialects.vector.lengths import GRANULE_BITS
from ...ir import Operation
from ...ir.types import MOST_HARDWARE_VSCALE
from .function import Function, rule
from .predicates import length
from .values import Held, Reg, Scalable, Unsupported

_PRCTL_REQUESTS = {"setArmVLBits": 50, "setArmSVLBits": 63}


def _machine_vscale(fn: Function) -> Reg:
    if fn.target.has("sme"):  # The streaming length can be read in either mode.
        return fn.binary("lshr exact", fn.call("i64", 0, "llvm.aarch64.sme.cntsd"), 1)
    return fn.as_reg(length(fn, Scalable(1, fn.target.has("v"))))


@rule("vector.vscale")
def _vscale(fn: Function, op: Operation) -> Held:
    if fn.vscale:
        return [fn.as_reg(fn.vscale)]
    if not fn.target.is_scalable:
        raise Unsupported(f"this op on '{fn.target.name}' until vscale is fixed")
    return [_machine_vscale(fn)]


def check_vscale(fn: Function, wanted: int | None) -> None:
    """Before a call of code that is specialized. Inside it, LLVM would fold the test away."""
    if wanted and fn.target.is_scalable and wanted != fn.vscale:
        message = (
            f"this code is specialized for vectors of {wanted * GRANULE_BITS} bits, "
            "and the machine has another length"
        )
        fn.check(fn.compare("eq", _machine_vscale(fn), wanted), message)


def check_not_too_long(fn: Function) -> None:
    """Only RISC-V allows longer vectors than there is room for."""
    if fn.target.has("v"):
        most = MOST_HARDWARE_VSCALE * GRANULE_BITS
        message = f"this code is for vectors of at most {most} bits, and the machine's are longer"
        fn.check(fn.compare("ule", _machine_vscale(fn), MOST_HARDWARE_VSCALE), message)


def set_length(fn: Function, call: Operation) -> None:
    name, target = call.props["callee"], fn.target
    if not (target.has("sve") or target.has("sme")) or "linux" not in target.triple:
        raise call.error(f"calls @{name}, which needs Linux and the target 'sve' or 'sme'")
    bits = fn.resize(fn.scalar(call.operands[0]), 64, signed=False)
    # Linux would round a length that the machine lacks, and take high bits as flags.
    message = "the machine does not support this vector length"
    fn.check(fn.compare("eq", fn.binary("and", bits, ~0xFF80), 0), message)
    if fn.vscale and (name == "setArmSVLBits") == target.has("sme"):
        own = fn.vscale * GRANULE_BITS
        fn.check(fn.compare("eq", bits, own), f"this code is specialized for vectors of {own} bits")
    request, size = _PRCTL_REQUESTS[name], fn.binary("lshr", bits, 3)
    fn.require("prctl", "declare i32 @prctl(i32, ...) nounwind")
    granted = fn.emit("i32", 0, f"call i32 (i32, ...) @prctl(i32 {request}, {size})")
    fn.check(fn.compare("eq", fn.resize(granted, 64, signed=True), size), message)
