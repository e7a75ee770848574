"""Makes a case's calls from a C program, on this machine, under QEMU or on an emulated board."""

import subprocess

import numpy as np

from insitu.runtime import qemu

_POOL_BYTES = 4 << 20
_START = r"""
#include "model.h"
long write(int, const void *, size_t);
void _exit(int);
__asm__(".section .rodata\n.balign 64\ngiven: .incbin \"given\"\n"
        ".balign 4096\nweights: .incbin \"model.weights\"\n.text");
extern const char given[] __attribute__((visibility("hidden")));
extern const char weights[] __attribute__((visibility("hidden")));

/* Each buffer starts as poison, and lies between bytes that have to stay so. */
static _Alignas(64) char pool[POOL_BYTES];
static char *top = pool, *fences[256];
static int count;
static void copy(void *to, const void *from, size_t bytes) { __builtin_memcpy(to, from, bytes); }
static void *buffer(size_t bytes, size_t misalignment) {
    char *start = top + 64 + misalignment;
    size_t all = (bytes + misalignment + 191) / 64 * 64;
    if (bytes > sizeof pool || top + all > pool + sizeof pool) _exit(3);
    __builtin_memset(top, 0x7B, all);
    top += all, fences[count++] = start - 64, fences[count++] = start + bytes;
    return start;
}
static void show(const char *at, long bytes) {
    for (long done; bytes; at += done, bytes -= done)
        if ((done = write(1, at, bytes)) <= 0) _exit(4);
}
static void finish(void) {
    while (count--)
        for (int i = 0; i < 64; i++) if (fences[count][i] != 0x7B) _exit(2);
    _exit(0);
}
"""
_STATUSES = {1: "a call failed", 2: "a write outside its buffers", 3: "too large an arena"}


def _call(case, call, arguments, expected, program, header, given):
    entry = case.entries[call.entry]
    name = f"model_{entry.name}" if len(case.entries) > 1 else "model"
    compiled = list(program.entries.values())[call.entry]
    ports, donated = compiled.inputs, compiled._image.donated
    opened = [
        [n for n, own in zip(x.shape, p.shape) if own is None] for x, p in zip(arguments, ports)
    ]
    sizes = [size for each in opened for size in each]
    state, passed = f"state{call.stream}", ["weights"] * case.weights_file
    if program.state_bytes:
        passed.append(state)
        if call.before in ("new_state", "copy"):
            yield f"void *{state} = buffer(MODEL_STATE_BYTES, 0);"
        if call.before == "copy":
            yield f"copy({state}, state0, MODEL_STATE_BYTES);"
        elif call.before:
            yield f"model_reset({state});"
    is_fixed = "define MODEL_ARENA_BYTES" in header and program.arena_bytes is not None
    size = "MODEL_ARENA_BYTES" if is_fixed else f"{name}_arena_bytes({str(sizes)[1:-1]})"
    yield f"{{ char *arena = buffer({size if is_fixed or sizes else 'MODEL_ARENA_BYTES'}, 0);"
    is_placed = case.options["io_in_arena"]
    for stem, arrays in ("arg", arguments), ("result", expected):
        for i, x in enumerate(arrays):
            place = f"buffer({x.nbytes}, {x.itemsize * (case.seed % 4)})"
            place = f"arg{donated[i]}" if stem == "result" and i in donated else place
            place = (
                f"arena + {name}_{stem}{i}_OFFSET".upper().replace("ARENA", "arena")
                if is_placed
                else place
            )
            yield f"void *{stem}{i} = {place};"
            passed += [f"{stem}{i}"] * (not is_placed)
            if stem == "arg":
                yield f"copy(arg{i}, given + {len(given)}, {x.nbytes});"
                given += x.tobytes()
                passed += map(str, opened[i])
    yield f"if ({name}({', '.join(passed)}{', ' * bool(passed)}arena)) _exit(1);"
    yield from (f"show(result{i}, {x.nbytes});" for i, x in enumerate(expected))
    yield "}"


def _run(*command, folder):
    done = subprocess.run(
        command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=300
    )
    said = done.stderr.decode() or _STATUSES.get(done.returncode)
    assert done.returncode == 0, f"{command[0]} ended with {done.returncode}: {said}"
    return done.stdout


def compiler_for(program):
    target = program._options.target
    if not program.is_emulated:
        return ["cc"]
    if target.board:
        flags = target.architecture.library_flags(set(target.enabled_features))
        return [f"{target.architecture.gnu_triple}-gcc", *flags]
    return [f"{target.architecture.gnu_triple}-gcc", "-static"]


def results_from_c(case, program, arguments, expected, folder):
    """`folder` has the saved object. None if the arenas of all calls outgrow the C program's pool."""
    if (program.arena_bytes or 0) * len(case.calls) > _POOL_BYTES // 2:
        return None
    header, given, target = (folder / "model.h").read_text(), bytearray(), program._options.target
    lines = ["void *state0 = buffer(MODEL_STATE_BYTES, 0); model_reset(state0);"]
    lines *= bool(program.state_bytes)
    for each in zip(case.calls, arguments, expected):
        lines += _call(case, *each, program, header, given)
    start = "void _start" if target.board else "int main"
    (folder / "main.c").write_text("\n".join([_START, f"{start}(void) {{", *lines, "finish(); }"]))
    (folder / "given").write_bytes(given)
    (folder / "model.weights").touch()
    compiler, command = [*compiler_for(program), f"-DPOOL_BYTES={_POOL_BYTES}"], []
    compiler += ["-Werror", "-pipe", "main.c"]
    if program.is_emulated:
        command = qemu.command(program._generated, program._machine.vector_bits)
    if target.board:
        _run(*compiler, "-c", folder=folder)
        needs = header.partition("The code needs")[2].partition(".")[0].replace("*", "")
        needs = [name.strip() for name in needs.split(",") if "symbol" not in name]
        qemu.link(target, [folder / "main.o", folder / "model.o"], folder / "a.out", needs)
    else:
        _run(*compiler, "model.o", "-lm", "-pthread", folder=folder)
    shown, results = _run(*command, folder / "a.out", folder=folder), []
    for arrays in expected:
        results.append([])
        for x in arrays:
            results[-1].append(np.frombuffer(shown, x.dtype, x.size).reshape(x.shape))
            shown = shown[x.nbytes :]
    return results
