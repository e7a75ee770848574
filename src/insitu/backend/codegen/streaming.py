"""Streaming mode and ZA at the boundaries of functions, as Arm's procedure call standard has them.

Given the attributes, LLVM switches modes around calls, commits a caller's pending lazy save, and
sets one up around a call while ZA is live. For that it calls support routines, which older C
runtimes lack, so each object has its own.
"""

from __future__ import annotations

from ...dialects.arm_sme import LOCALLY_STREAMING, NEW_ZA, STREAMING
from ...ir import Operation
from .function import Function
from .output import COMMON_ATTRIBUTES, SME_SUPPORT, STREAMING_INTERFACE

_ATTRIBUTES = {
    STREAMING: STREAMING_INTERFACE,
    LOCALLY_STREAMING: '"aarch64_pstate_sm_body"',
    NEW_ZA: '"aarch64_new_za"',
}


def _in_machine_code(name: str, words: list[int]) -> tuple[str, str]:
    """For a routine that may change only a few registers. LLVM cannot promise that of a function
    that it defines, and llvmlite has no assembler for a machine other than the host."""
    code = f"[{len(words)} x i32] [{', '.join(f'i32 {word}' for word in words)}]"
    head = f"void @{name}() naked nounwind {COMMON_ATTRIBUTES}"
    return name, f"define internal {head} prologue {code} {{\n  unreachable\n}}"


def _za_routine(name: str, find_block: int, move_slice: int) -> tuple[str, str]:
    """It may change only x14 to x17."""
    words = [
        find_block,
        0xB4000170,  # cbz x16, done
        0x7940120E,  # ldrh w14, [x16, #8]       the number of slices
        0xF9400210,  # ldr x16, [x16]            the buffer
        0xB4000110,  # cbz x16, done
        0x2A1F03EF,  # mov w15, wzr
        0x6B0E01FF,  # next: cmp w15, w14
        0x540000A2,  # b.hs done
        move_slice,
        0x04305830,  # addsvl x16, x16, #1
        0x110005EF,  # add w15, w15, #1
        0x17FFFFFB,  # b next
        0xD65F03C0,  # done: ret
    ]
    return _in_machine_code(name, words)


def _byte_loop(name: str, source: str, byte: str) -> tuple[str, str]:
    """It runs downwards if the source lies below the destination."""
    is_down = "icmp ult ptr %from, %to" if source == "ptr" else "icmp ne i8 0, 0"
    text = f"""define internal ptr @{name}(ptr %to, {source} %from, i64 %count) nounwind \
"no-builtins" "aarch64_pstate_sm_compatible" {COMMON_ATTRIBUTES} {{
entry:
  %is_down = {is_down}
  br label %test
test:
  %done = phi i64 [0, %entry], [%next, %move]
  %next = add i64 %done, 1
  %is_over = icmp eq i64 %done, %count
  br i1 %is_over, label %end, label %move
move:
  %back = sub i64 %count, %next
  %at = select i1 %is_down, i64 %back, i64 %done
  {byte}
  %target = getelementptr i8, ptr %to, i64 %at
  store i8 %byte, ptr %target
  br label %test
end:
  ret ptr %to
}}"""
    return name, text


_LOAD = "%source = getelementptr i8, ptr %from, i64 %at\n  %byte = load i8, ptr %source"
# A function that changes modes saves the vector length for unwinders. LLVM calls this only on a
# target without SVE, where there is no length outside streaming mode.
_CURRENT_LENGTH = [
    0xD53B4240,  # mrs x0, svcr
    0x92400000,  # and x0, x0, #1
    0xB4000040,  # cbz x0, done
    0x04E0E3E0,  # cntd x0
    0xD65F03C0,  # done: ret
]
_SUPPORT = [
    _in_machine_code("__arm_get_current_vg", _CURRENT_LENGTH),
    # mrs x16, tpidr2_el0; str za[w15, 0], [x16]
    _za_routine("__arm_tpidr2_save", 0xD53BD0B0, 0xE1206200),
    # mov x16, x0; ldr za[w15, 0], [x16]
    _za_routine("__arm_tpidr2_restore", 0xAA0003F0, 0xE1006200),
    _byte_loop("__arm_sc_memcpy", "ptr", _LOAD),
    _byte_loop("__arm_sc_memmove", "ptr", _LOAD),
    _byte_loop("__arm_sc_memset", "i32", "%byte = trunc i32 %from to i8"),
]


def mode_attributes(fn: Function, function: Operation) -> str:
    """LLVM's attributes for the function, if it streams. To be called at its entry."""
    found = [text for name, text in _ATTRIBUTES.items() if name in function.attrs]
    if not found or not fn.target.has("sme"):
        return ""
    # Calls of the routines appear only after the optimizer would have dropped them as unused.
    used = ", ".join(f"ptr @{name}" for name, _ in _SUPPORT)
    keep = f"@llvm.compiler.used = appending global [{len(_SUPPORT)} x ptr] [{used}]"
    fn.require(SME_SUPPORT, *(text for _, text in _SUPPORT), f'{keep}, section "llvm.metadata"')
    if NEW_ZA in function.attrs:
        # LLVM 22 overlooks that its call to commit a lazy save overwrites the return address.
        # A frame record keeps that, and a use of the frame has it written before the call.
        fn.do(f"store volatile i8 0, {fn.stack_slot(8)}")
        found.append('"frame-pointer"="all"')
    return " ".join([*found, '"no-builtins"'])
