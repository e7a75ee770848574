"""Whatever ends a user's program, the command says so; and what C callers see."""

import os
import signal
import subprocess
import sys

import pytest
from support.tools import require

import insitu

COMMAND = [sys.executable, "-c", "import sys, insitu.cli.main as m; sys.exit(m.main())"]
B = "memref<4xi64>"
STRAY = f"""func.func @main(%m: {B}, %i: index) {{
  vector.print %i : index
  %x = arith.index_cast %i : index to i64
  memref.store %x, %m[%i] : {B}
  return
}}"""
FAR = ["--input", "[0, 0, 0, 0]", "--input", str(1 << 59)]
ENDLESS = f"""func.func @main(%m: {B}) {{
  vector.print str "started\\n"
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i64
  cf.br ^again
^again:
  memref.atomic_rmw addi %one, %m[%c0] : (i64, {B}) -> i64
  cf.br ^again
}}"""


def run(text, *arguments):
    return subprocess.run([*COMMAND, *arguments], input=text, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_stray_write_is_told_after_what_was_printed(command):
    done = run(STRAY, command, "-", *FAR, "--trust-indices")
    assert (done.returncode, done.stdout) == (1, f"{1 << 59}\n")
    assert "the program was ended by a" in done.stderr and "--check" in done.stderr


def test_the_default_gives_the_line():
    done = run(STRAY, "run", "-", *FAR)
    assert done.returncode == 1
    assert ":4:3: error: assertion failed: 'memref.store' is out of bounds" in done.stderr


def test_so_is_a_stack_overflow_on_another_thread(tmp_path):
    source = """#include <pthread.h>
    static void *dive(void *p) { void *volatile x = p; dive((void *)&x); return x; }
    void overflow(void) { pthread_t t; pthread_create(&t, 0, dive, 0); pthread_join(t, 0); }"""
    library = str(tmp_path / "libdeep.so")
    flags = ["-w", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", library]
    subprocess.run([require("cc"), *flags], input=source, text=True, check=True)
    text = (
        "func.func private @overflow()\nfunc.func @main() { call @overflow() : () -> ()\nreturn }"
    )
    done = run(text, "run", "-", "--extern", "overflow", "--link", library)
    assert done.returncode == 1 and "ulimit -s" in done.stderr


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)]
)  # fmt: skip
def test_an_endless_run_can_be_stopped(send, number):
    as_in_a_terminal = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND[:2], as_in_a_terminal + COMMAND[2], "run", "-", "--random-inputs"]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        process.stdin.write(ENDLESS)
        process.stdin.close()
        assert process.stdout.readline() == "started\n"
        send(process.pid, number)
        assert process.stderr.read() == ""  # It ends only once no process has the pipe.
    assert process.returncode == -number


def test_c_gets_a_status_for_sizes_that_disagree(tmp_path):
    v = "tensor<?xf32>"
    insitu.compile(f"""func.func @main(%a: {v}) -> tensor<4xf32> {{
      %d = arith.addf %a, %a : {v}
      %r = tensor.cast %d : {v} to tensor<4xf32>
      return %r : tensor<4xf32>
    }}""").save(tmp_path / "model.o")
    (tmp_path / "main.c").write_text("""#include "model.h"
    static float a[64] = {1, 1, 1, 1, 1}, r[64];
    static _Alignas(64) char arena[4096];
    int main(void) { return !model(a, 64, r, arena) || r[4] || model(a, 4, r, arena) || r[3] != 2; }""")
    subprocess.run([require("cc"), "main.c", "model.o"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
    assert "does not have the shape" in (tmp_path / "model.h").read_text()
