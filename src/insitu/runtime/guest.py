"""A process under QEMU that holds generated code, and serves requests over two pipes.

A request is four words. It calls a function, moves bytes, or ends a call of the host. A reply is
three words: a result, or else a call of the host, during which further requests are served.
"""

from __future__ import annotations

import contextlib
import os
import signal
import struct
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from ..backend.codegen.output import ENTRY, HOST_CALL, RELEASE_ALL, Generated
from ..errors import ExecutionError

RETURNED = "insitu.returned"  # The function that runs right after one that was asked for.

_CALL, _READ, _WRITE, _RETURN = range(4)
_FINISHED, _CALLS_HOST = range(2)
_FUNCTIONS = ("aligned_alloc", "free", ENTRY, RELEASE_ALL)

_STUB = f"""
declare i64 @read(i32, ptr, i64)
declare i64 @write(i32, ptr, i64)
declare void @_exit(i32) noreturn
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @{ENTRY}(ptr)
declare extern_weak void @{RELEASE_ALL}(ptr)
@functions = private constant [4 x ptr] [{", ".join(f"ptr @{name}" for name in _FUNCTIONS)}]

define internal void @move(ptr %function, i32 %file, ptr %start, i64 %size) nounwind {{
entry:
  br label %test
test:
  %done = phi i64 [0, %entry], [%next, %step]
  %left = sub i64 %size, %done
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %step, label %end
step:
  %place = getelementptr i8, ptr %start, i64 %done
  %count = call i64 %function(i32 %file, ptr %place, i64 %left)
  %next = add i64 %done, %count
  %open = icmp sgt i64 %count, 0
  br i1 %open, label %test, label %closed
closed:
  call void @_exit(i32 0)
  unreachable
end:
  ret void
}}

define internal void @reply(i64 %kind, i64 %first, ptr %second) nounwind {{
  %words = alloca {{i64, i64, ptr}}
  %a = insertvalue {{i64, i64, ptr}} poison, i64 %kind, 0
  %b = insertvalue {{i64, i64, ptr}} %a, i64 %first, 1
  %c = insertvalue {{i64, i64, ptr}} %b, ptr %second, 2
  store {{i64, i64, ptr}} %c, ptr %words
  call void @move(ptr @write, i32 1, ptr %words, i64 24)
  ret void
}}

define internal void @{RETURNED}(i64 %result) noinline nounwind {{
  call void @reply(i64 {_FINISHED}, i64 %result, ptr null)
  ret void
}}

define internal i32 @serve() nounwind {{
entry:
  %words = alloca {{i64, ptr, i64, i64}}
  br label %next
next:
  call void @move(ptr @read, i32 0, ptr %words, i64 32)
  %request = load {{i64, ptr, i64, i64}}, ptr %words
  %kind = extractvalue {{i64, ptr, i64, i64}} %request, 0
  %address = extractvalue {{i64, ptr, i64, i64}} %request, 1
  %number = extractvalue {{i64, ptr, i64, i64}} %request, 2
  switch i64 %kind, label %return [
    i64 {_CALL}, label %call  i64 {_READ}, label %send  i64 {_WRITE}, label %receive]
call:
  %which = extractvalue {{i64, ptr, i64, i64}} %request, 3
  %slot = getelementptr ptr, ptr @functions, i64 %which
  %function = load volatile ptr, ptr %slot
  %result = call i64 %function(ptr %address, i64 %number)
  call void @{RETURNED}(i64 %result)
  br label %next
send:
  call void @move(ptr @write, i32 1, ptr %address, i64 %number)
  br label %next
receive:
  call void @move(ptr @read, i32 0, ptr %address, i64 %number)
  br label %next
return:
  %status = trunc i64 %number to i32
  ret i32 %status
}}

define i32 @{HOST_CALL}(i64 %site, ptr %data) nounwind {{
  call void @reply(i64 {_CALLS_HOST}, i64 %site, ptr %data)
  %status = call i32 @serve()
  ret i32 %status
}}

define void @_start() nounwind "stackrealign" {{
  call i32 @serve()
  call void @_exit(i32 0)
  unreachable
}}
"""


def stub_text(generated: Generated) -> str:
    """The LLVM module that makes a program of the generated code."""
    return generated.text([]) + _STUB


class Guest:
    def __init__(self, command: Sequence[str], program: Path, passed: Sequence[int] = ()) -> None:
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
        name: str,
        first: int,
        second: int = 0,
        host_call: Callable[[int, int], None] | None = None,
    ) -> int:
        self._send(_CALL, first, second, _FUNCTIONS.index(name))
        while True:
            kind, number, address = struct.unpack("<3q", self._receive(24))
            if kind == _FINISHED:
                return int(number)
            assert host_call is not None
            host_call(number, address)
            self._send(_RETURN, 0, 0)

    def read(self, address: int, size: int) -> bytes:
        self._send(_READ, address, size)
        return self._receive(size)

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._send(_WRITE, address, len(data), data=data)

    def _send(
        self, kind: int, address: int, number: int, which: int = 0, data: bytes | memoryview = b""
    ) -> None:
        try:
            self._requests.write(struct.pack("<4q", kind, address, number, which))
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
        said = self._complaints.read(500).decode(errors="replace").strip()
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        return ExecutionError(f"the emulated program was ended {how}{': ' * bool(said)}{said}")
