"""Bufferization beside mlir-opt 22: CPU time of the whole process, in the same run."""

import resource
import subprocess
from collections.abc import Callable

ONE_SHOT = "--one-shot-bufferize=bufferize-function-boundaries"
T = "tensor<8xf32>"


def function(name: str, arguments: str, lines: list[str], result: str, type: str = T) -> str:
    body = "\n".join([*lines, f"return {result} : {type}"])
    return (
        f"func.func {'private ' * (name != 'main')}@{name}({arguments}) -> {type} {{\n{body}\n}}\n"
    )


def add(result: str, into: str, other: str) -> str:
    return f"{result} = linalg.add ins({into}, {other} : {T}, {T}) outs({into} : {T}) -> {T}"


def call_chain(n: int) -> str:
    names = ["main", *(f"f{i}" for i in range(n))]
    links = [
        function(
            name,
            f"%x: {T}",
            [add("%y", "%x", "%x"), f"%r = call @{callee}(%y) : ({T}) -> {T}"],
            "%r",
        )
        for name, callee in zip(names, names[1:])  # noqa: RUF007
    ]
    return "".join(links) + function(names[-1], f"%x: {T}", [], "%x")


def updates(n: int) -> str:
    lines = [add(f"%t{i + 1}", f"%t{i}", "%x") for i in range(n)]
    return function("main", f"%t0: {T}, %x: {T}", lines, f"%t{n}")


def insertions(n: int) -> str:
    whole = f"tensor<{8 * n}xf32>"
    lines = [
        f"%t{i + 1} = tensor.insert_slice %x into %t{i}[{8 * i}] [8] [1] : {T} into {whole}"
        for i in range(n)
    ]
    return function("main", f"%t0: {whole}, %x: {T}", lines, f"%t{n}", whole)


def cpu_seconds(command: list[str], text: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, input=text, text=True, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


CASES: list[tuple[str, Callable[[int], str], tuple[int, int]]] = [
    ("Chain of calls", call_chain, (4000, 16000)),
    ("In-place linalg ops", updates, (250, 500)),
    ("`insert_slice` ops", insertions, (60, 120)),
]

if __name__ == "__main__":
    print("| Program | Size | insitu-opt | mlir-opt | Ratio |\n|---|---|---|---|---|")
    for title, make, sizes in CASES:
        for size in sizes:
            ours = cpu_seconds(["insitu-opt", ONE_SHOT], make(size))
            theirs = cpu_seconds(["mlir-opt-22", "--mlir-disable-threading", ONE_SHOT], make(size))
            print(f"| {title} | {size:,} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}x |")
