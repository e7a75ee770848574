"""How much a process grows over many calls and many compilations.

    python benchmarks/memory_growth.py [--calls 10000] [--compilations 500]

Each case is warmed up first. Growth is that of the resident set, which needs Linux.
"""

import argparse
import gc
import mmap
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import insitu

V = "tensor<?xf32>"
ADD = f"""func.func @main(%a: {V}, %b: {V}) -> {V} {{
  %r = arith.addf %a, %b : {V}
  return %r : {V}
}}"""
ON_THE_HEAP = f"""func.func @main(%x: f32, %n: index, %succeeds: i1) -> {V} {{
  %r = tensor.splat %x[%n] : {V}
  cf.assert %succeeds, "as asked"
  return %r : {V}
}}"""

WITH_STATE = """
ml_program.global private mutable @total(dense<0> : tensor<4xi64>) : tensor<4xi64>
func.func @main(%step: tensor<4xi64>) -> tensor<4xi64> {
  %old = ml_program.global_load @total : tensor<4xi64>
  %new = arith.addi %old, %step : tensor<4xi64>
  ml_program.global_store @total = %new : tensor<4xi64>
  return %new : tensor<4xi64>
}"""


def distinct_program(number):
    """No two share a name, a constant or the type of their result."""
    rows = f"tensor<{number + 1}x4xf32>"
    return f"""func.func @layer{number}(%x: {rows}) -> {rows} {{
      %w = arith.constant dense<{number}.5> : {rows}
      %r = arith.mulf %x, %w : {rows}
      return %r : {rows}
    }}"""


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def growth(step, count, warm_up):
    for number in range(warm_up):
        step(number)
    gc.collect()
    before = resident_bytes()
    for number in range(warm_up, warm_up + count):
        step(number)
    gc.collect()
    return resident_bytes() - before


def calls():
    add, on_the_heap = (insitu.compile(text, cache=False) for text in (ADD, ON_THE_HEAP))
    counter, step = insitu.compile(WITH_STATE, cache=False), np.ones(4, np.int64)
    x = np.ones(1 << 18, np.float32)

    def fail(number):
        with suppress(insitu.ExecutionError):
            on_the_heap(1.0, 4096, False)

    return {
        "fresh results, on threads": lambda number: add(x, x),
        "a new shape each time": lambda number: add(x[:number], x[:number]),
        "a result on the heap": lambda number: on_the_heap(1.0, 4096, True),
        "one state": lambda number: counter(step),
        "a new state each time": lambda number: counter(step, state=counter.new_state()),
        "a run that fails": fail,
    }


def compilations(folder):
    def run(number, cache):
        insitu.compile(distinct_program(number), cache=cache)(np.ones((number + 1, 4), np.float32))

    return {
        "distinct programs": lambda number: run(number, False),
        "from the disk cache": lambda number: run(0, folder),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--compilations", type=int, default=500)
    counts = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        for noun, cases in (("calls", calls()), ("compilations", compilations(folder))):
            for name, step in cases.items():
                grown = growth(step, counts[noun], counts[noun] // 10)
                print(f"{counts[noun]:6} {noun:13}{name:28}{grown / 1024:8.0f} KiB", flush=True)


if __name__ == "__main__":
    main()
