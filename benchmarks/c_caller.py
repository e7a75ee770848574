"""Writes, links and runs a C program that calls an object `model.o`, as its header describes it."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROUNDS = 3
_DTYPES = {"float": "float32", "double": "float64"}

_PROLOGUE = r"""
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

/* The linker sends the model's calls here. This file's own blocks come from aligned_alloc. */
static size_t heap, most_heap, most_arena;
void *__real_malloc(size_t);
void __real_free(void *);

void *__wrap_malloc(size_t bytes) {
    void *block = __real_malloc(bytes);
    if ((heap += malloc_usable_size(block)) > most_heap) most_heap = heap;
    return block;
}

void __wrap_free(void *block) {
    heap -= malloc_usable_size(block);
    __real_free(block);
}

static void require(int holds, const char *what, long number) {
    if (!holds) fprintf(stderr, "%s %ld", what, number), exit(1);
}

static void *block(size_t bytes) { return aligned_alloc(64, bytes / 64 * 64 + 64); }

static void *load(const char *path, size_t bytes) {
    void *data = block(bytes);
    FILE *file = fopen(path, "rb");
    require(file && fread(data, 1, bytes, file) == bytes && !fclose(file), "cannot read", bytes);
    return data;
}

static void store(const char *path, void *data, size_t bytes, int64_t *shape, size_t rank) {
    FILE *file = fopen(path, "wb");
    for (size_t axis = 0; axis < rank; axis++) bytes *= shape[axis];
    require(file && fwrite(shape, 8, rank, file) == rank && fwrite(data, 1, bytes, file) == bytes
            && !fclose(file), "cannot write", bytes);
}

int main(void) {
    double best = 1e9;
#ifdef MODEL_STATE_BYTES
    void *state = block(MODEL_STATE_BYTES);
    model_reset(state);
#endif
"""
_EPILOGUE = r"""
    require(!heap, "bytes that stay on the heap:", heap);
    printf("%zu %zu %f\n", most_arena, most_heap, best);
}
"""


class Ran(NamedTuple):
    results: list[list[Any]]  # Of each call.
    arena_bytes: int  # The most that any call needed.
    heap_bytes: int  # Likewise, with results that are on the heap.
    seconds: float  # Of the last call, at best.


class _Tensor(NamedTuple):
    type: str
    shape: list[str]
    is_allocated: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_DTYPES.get(self.type, self.type.removesuffix("_t")))


def _tensors(header: str) -> list[_Tensor]:
    """The arguments, and then the results."""
    found, declaration = [], header.partition("int32_t model(")[2]
    for name, shape in re.findall(r"^ \* (\w+) +tensor<((?:[\d?]+x)*)", header, re.MULTILINE):
        ((type, stars),) = re.findall(rf"(\w+) (\*+){name}\b", declaration)
        found.append(_Tensor(type, shape.split("x")[:-1], stars == "**"))
    return found


def _call(header: str, call: int, arrays: Sequence[Any], is_timed: bool) -> Iterator[str]:
    tensors, sizes = _tensors(header), []
    given = ["state"] if "MODEL_STATE_BYTES" in header else []
    for i, (tensor, array) in enumerate(zip(tensors, arrays)):
        yield f'void *x{i} = load("x{call}_{i}", {array.nbytes});'
        own = [str(size) for size, written in zip(array.shape, tensor.shape) if written == "?"]
        given, sizes = [*given, f"x{i}", *own], sizes + own
    results = list(enumerate(tensors[len(arrays) :]))
    for i, (type, shape, is_allocated) in results:
        yield f"int64_t shape{i}[] = {{{', '.join([*shape, '0']).replace('?', '0')}}};"
        if is_allocated:
            yield f"{type} *y{i} = NULL;"
            given += [f"&y{i}", *(f"&shape{i}[{a}]" for a, size in enumerate(shape) if size == "?")]
            continue
        if "?" in shape:
            yield f"model_result{i}_shape({', '.join([*sizes, f'shape{i}'])});"
        factors = [f"sizeof({type})", *(f"shape{i}[{axis}]" for axis in range(len(shape)))]
        yield f"{type} *y{i} = block({' * '.join(factors)});"
        given.append(f"y{i}")
    arena = f"model_arena_bytes({', '.join(sizes)})" if sizes else "MODEL_ARENA_BYTES"
    yield f"void *arena = block({arena});"
    yield f"if ({arena} > most_arena) most_arena = {arena};"
    yield f"for (int round = 0; round < {ROUNDS if is_timed else 1}; round++) {{"
    yield "    clock_t start = clock();"
    yield f"    int32_t status = model({', '.join(given)}, arena);"
    yield '    require(!status, "the status is", status);'
    yield "    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;"
    yield f"    if ({is_timed:d} && seconds < best) best = seconds;"
    for i, (_, shape, is_allocated) in results:
        yield f'    if (!round) store("y{call}_{i}", y{i}, sizeof *y{i}, shape{i}, {len(shape)});'
        if is_allocated:
            yield f"    free(y{i});"
    yield "}"


def _stored(path: Path, tensor: _Tensor) -> Any:
    shape = np.fromfile(path, np.int64, len(tensor.shape))
    return np.fromfile(path, tensor.dtype, offset=shape.nbytes).reshape(shape)


def _output(command: Sequence[str], folder: Path) -> str:
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise ChildProcessError(f"{command[0]} ends with {ended.returncode}: {ended.stderr}")
    return ended.stdout


def run(path: Path, calls: Sequence[Sequence[Any]]) -> Ran:
    """Makes the calls in order, on one state. The program and its files go beside the object."""
    folder, header, source = path.parent, path.with_suffix(".h").read_text(), _PROLOGUE
    for call, arrays in enumerate(calls):
        for i, array in enumerate(arrays):
            array.tofile(folder / f"x{call}_{i}")
        lines = _call(header, call, arrays, call == len(calls) - 1)
        source += "".join(["    {\n", *(f"        {line}\n" for line in lines), "    }\n"])
    (folder / "main.c").write_text(source + _EPILOGUE)
    compiler, wrap = shlex.split(os.environ.get("CC", "cc")), "-Wl,--wrap=malloc,--wrap=free"
    _output([*compiler, "main.c", path.name, "-lm", wrap, "-o", "main"], folder)
    arena, heap, seconds = _output(["./main"], folder).split()
    outputs = _tensors(header)[len(calls[0]) :]
    results = [
        [_stored(folder / f"y{call}_{i}", tensor) for i, tensor in enumerate(outputs)]
        for call in range(len(calls))
    ]
    return Ran(results, int(arena), int(heap), float(seconds))
