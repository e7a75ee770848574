"""Times JAX models beside XLA and IREE.

python benchmarks/peers.py FILE.py [NAME]... [--threads N] [--no-iree]

The file defines `WORKLOADS`, a dict of functions that each return `(function, arguments)`. All
three compilers get the same StableHLO, and insitu's results are checked against XLA's.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from measuring import Model, best_seconds, check, chosen_models, pin

import insitu

_IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-input-demote-f64-to-f32=false",
]


class Timing(NamedTuple):
    """Times are in seconds. IREE has none if it was left out, or cannot compile the model."""

    name: str
    insitu: float
    xla: float
    iree: float | None
    compile_cpu: float
    arena_bytes: int

    @property
    def speedup(self) -> float:
        """The faster peer's time over insitu's."""
        return min(self.xla, self.iree or self.xla) / self.insitu


def iree_binary(stablehlo: str) -> bytes | None:
    import iree.compiler

    try:
        return bytes(iree.compiler.compile_str(stablehlo, extra_args=_IREE_FLAGS))
    except iree.compiler.CompilerToolError:
        return None


def iree_call(binary: bytes, arguments: Sequence[Any], results: int) -> Callable[[], object]:
    """On one thread, with the arguments already on the device."""
    import iree.runtime as rt

    config = rt.Config("local-sync")
    module = rt.VmModule.copy_buffer(config.vm_instance, binary)
    hal = rt.create_hal_module(config.vm_instance, config.device)
    context, main = rt.VmContext(config.vm_instance, [hal, module]), module.lookup_function("main")
    inputs = rt.VmVariantList(len(arguments))
    for argument in arguments:
        inputs.push_ref(rt.asdevicearray(config.device, argument.copy())._buffer_view)
    return lambda: context.invoke(main, inputs, rt.VmVariantList(results))


def time_model(name: str, model: Model, threads: int = 1, iree: bool = True) -> Timing:
    import jax

    function, arguments = model()
    with jax.enable_x64(any(argument.dtype == np.float64 for argument in arguments)):
        lowered = jax.jit(function, keep_unused=True).lower(*arguments)
        compiled, placed, text = lowered.compile(), jax.device_put(arguments), lowered.as_text()
        expected = [np.array(result) for result in jax.tree.leaves(compiled(*placed))]
        start = time.process_time()
        program = insitu.compile(text, threads=threads, cache=False)
        results = [np.empty_like(result) for result in expected]
        program(*arguments, out=results)
        compile_cpu = time.process_time() - start
        check(name, results, expected)
        calls = [
            lambda: program(*arguments, out=results),
            lambda: jax.block_until_ready(compiled(*placed)),
        ]
        if iree and (binary := iree_binary(text)):
            calls.append(iree_call(binary, arguments, len(expected)))
        ours, xla, *rest = best_seconds(*calls)
    return Timing(name, ours, xla, rest[0] if rest else None, compile_cpu, program.arena_bytes)


def time_models(
    models: Mapping[str, Model], threads: int = 1, iree: bool = True
) -> Iterator[Timing]:
    """IREE takes part only on one thread."""
    for name, model in models.items():
        yield time_model(name, model, threads, iree and threads == 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-iree", action="store_true")
    options = parser.parse_args()
    pin(options.threads)
    models = chosen_models(parser, options.file, options.names)
    speedups = []
    print(f"{'model':18} insitu ms   XLA ms  IREE ms  speedup  compile s  arena bytes")
    for timing in time_models(models, options.threads, not options.no_iree):
        iree = f"{timing.iree * 1e3:8.3f}" if timing.iree else f"{'-':>8}"
        print(
            f"{timing.name:18} {timing.insitu * 1e3:9.3f} {timing.xla * 1e3:8.3f} {iree}"
            f" {timing.speedup:8.2f} {timing.compile_cpu:10.2f} {timing.arena_bytes:12}",
            flush=True,
        )
        speedups.append(timing.speedup)
    print(f"median speedup {statistics.median(speedups):.2f}, least {min(speedups):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
