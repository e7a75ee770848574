"""A process under QEMU that holds generated code, and serves requests over two pipes.

A request is four words. It calls a function, moves bytes, or ends a call of the host. A reply is
three words: a result, or else a call of the host, during which further requests are served.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..backend.codegen.output import HOST_CALL, RELEASE_ALL, Generated
from ..errors import ExecutionError
from .firmware import FAULTED
from .memory import Memory

RETURNED = "insitu.returned"  # The function that runs right after one that was asked for.

_CALL, _READ, _WRITE, _RETURN = range(4)
_FINISHED, _CALLS_HOST = range(2)
# The functions that a request may call. The entry points come last.
ALLOCATE, FREE, RELEASE, FIRST_ENTRY = range(4)


def stub_text(generated: Generated) -> str:
    """The LLVM functions that make a program of the generated code."""
    word, size = f"i{generated.target.pointer_bits}", generated.target.pointer_bits // 8
    entries = [point.symbol for point in generated.entry_points]
    declarations = "\n".join(f"declare i32 @{symbol}(ptr)" for symbol in entries)
    functions = [f"ptr @{name}" for name in ("malloc", "free", RELEASE_ALL, *entries)]
    return f"""
%request = type {{{word}, ptr, {word}, {word}}}
%reply = type {{{word}, {word}, ptr}}

declare {word} @read(i32, ptr, {word})
declare {word} @write(i32, ptr, {word})
declare void @_exit(i32) noreturn
declare ptr @malloc({word})
declare void @free(ptr)
declare extern_weak void @{RELEASE_ALL}(ptr)
{declarations}
@functions = private constant [{len(functions)} x ptr] [{", ".join(functions)}]

define internal void @move(ptr %function, i32 %file, ptr %start, {word} %size) nounwind {{
entry:
  br label %test
test:
  %done = phi {word} [0, %entry], [%next, %step]
  %left = sub {word} %size, %done
  %more = icmp sgt {word} %left, 0
  br i1 %more, label %step, label %end
step:
  %place = getelementptr i8, ptr %start, {word} %done
  %count = call {word} %function(i32 %file, ptr %place, {word} %left)
  %next = add {word} %done, %count
  %open = icmp sgt {word} %count, 0
  br i1 %open, label %test, label %closed
closed:
  call void @_exit(i32 0)
  unreachable
end:
  ret void
}}

define internal void @reply({word} %kind, {word} %first, ptr %second) nounwind {{
  %words = alloca %reply
  %a = insertvalue %reply poison, {word} %kind, 0
  %b = insertvalue %reply %a, {word} %first, 1
  %c = insertvalue %reply %b, ptr %second, 2
  store %reply %c, ptr %words
  call void @move(ptr @write, i32 1, ptr %words, {word} {3 * size})
  ret void
}}

define internal void @{RETURNED}({word} %result) noinline nounwind {{
  call void @reply({word} {_FINISHED}, {word} %result, ptr null)
  ret void
}}

define internal void @serve() nounwind {{
entry:
  %words = alloca %request
  br label %next
next:
  call void @move(ptr @read, i32 0, ptr %words, {word} {4 * size})
  %request = load %request, ptr %words
  %kind = extractvalue %request %request, 0
  %address = extractvalue %request %request, 1
  %number = extractvalue %request %request, 2
  switch {word} %kind, label %return [
    {word} {_CALL}, label %call  {word} {_READ}, label %send  {word} {_WRITE}, label %receive]
call:
  %which = extractvalue %request %request, 3
  %slot = getelementptr ptr, ptr @functions, {word} %which
  %function = load volatile ptr, ptr %slot
  %result = call {word} %function(ptr %address, {word} %number)
  call void @{RETURNED}({word} %result)
  br label %next
send:
  call void @move(ptr @write, i32 1, ptr %address, {word} %number)
  br label %next
receive:
  call void @move(ptr @read, i32 0, ptr %address, {word} %number)
  br label %next
return:
  ret void
}}

define i32 @{HOST_CALL}({word} %site, ptr %data) nounwind {{
  call void @reply({word} {_CALLS_HOST}, {word} %site, ptr %data)
  call void @serve()
  ret i32 0
}}

define void @_start() nounwind "stackrealign" {{
  call void @serve()
  call void @_exit(i32 0)
  unreachable
}}
"""


class Guest(Memory):
    def __init__(
        self, command: Sequence[str], program: Path, word: np.dtype[Any], passed: Sequence[int]
    ) -> None:
        self.word, self._unsigned = word, np.dtype(f"u{word.itemsize}")
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        # These variables are meant for this machine's loader, or would change what QEMU emulates.
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("LD_", "QEMU_"))}
        self._process = subprocess.Popen(
            [*command, str(program)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            cwd=program.parent,  # For the core file of a crash.
            env=kept,
            pass_fds=passed,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def close(self, gently: bool = False) -> None:
        """Only a guest that is waiting for a request can be left to end by itself."""
        if not gently:
            self._process.kill()
        with contextlib.suppress(OSError):
            self._requests.close()
        self._replies.close()
        self._process.wait()
        self._complaints.close()

    def call(
        self,
        function: int,
        first: int,
        second: int = 0,
        host_call: Callable[[int, int], None] | None = None,
    ) -> int:
        self._send(_CALL, first, second, function)
        while True:
            reply = self._receive(3 * self._unsigned.itemsize)
            kind, number, address = np.frombuffer(reply, self._unsigned).tolist()
            if kind == _FINISHED:
                return int(number)
            assert host_call is not None
            host_call(number, address)
            self._send(_RETURN, 0, 0)

    def bytes_at(self, address: int, size: int) -> memoryview:
        self._send(_READ, address, size)
        return memoryview(bytearray(self._receive(size)))

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._send(_WRITE, address, len(data), data=data)

    def _send(
        self, kind: int, address: int, number: int, which: int = 0, data: bytes | memoryview = b""
    ) -> None:
        request = np.array([kind, address, number, which], np.int64).astype(self._unsigned)
        try:
            self._requests.write(request.tobytes())
            self._requests.write(data)
            self._requests.flush()
        except BrokenPipeError:
            raise self._death() from None

    def _receive(self, size: int) -> bytes:
        data = self._replies.read(size)
        if len(data) < size:
            raise self._death()
        return data

    def _death(self) -> ExecutionError:
        status = self._process.wait()
        self._complaints.seek(0)
        lines = self._complaints.read(500).decode(errors="replace").splitlines()
        said = "\n".join(
            line for line in lines if "has no peer" not in line
        )  # Of a board's network.
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        how = "by a fault of the processor" if status == FAULTED else how
        return ExecutionError(f"the emulated program was ended {how}{': ' * bool(said)}{said}")
