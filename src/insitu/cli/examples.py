"""The examples at the end of each command's help. The tests run them."""

from __future__ import annotations

# For each command: what an example is for, and its command line.
EXAMPLES = {
    "insitu": {
        "Try a model": "insitu run model.mlir --random-inputs",
        "Compile it for C": "insitu compile model.mlir -o model.o",
        "See a command's options": "insitu explain --help",
    },
    "run": {
        "Print the results for made-up arguments": "insitu run model.mlir --random-inputs",
        "From file to file": "insitu run model.mlir --input inputs.npz --output results.npz",
        "Get a second opinion": "insitu run model.mlir --input inputs.npz --interpret",
    },
    "bench": {
        "Time a model on one thread": "insitu bench model.mlir --threads 1",
        "Count its instructions on Arm": "insitu bench model.mlir --target sve --vector-bits 256",
    },
    "profile": {
        "See where the time goes": "insitu profile model.mlir --threads 1",
        "As a page": "insitu profile model.mlir --html profile.html",
    },
    "compile": {
        "Write model.o and model.h": "insitu compile model.mlir -o model.o",
        "For Arm, without malloc": "insitu compile model.mlir --target neon --no-heap -o model.o",
        "Read the assembly": "insitu compile model.mlir --emit asm -o -",
    },
    "import": {"See what insitu reads": "insitu import model.mlir -o imported.mlir"},
    "verify": {
        "Check a model on made-up arguments": "insitu verify model.mlir",
        "Check it on Arm, on your own": "insitu verify model.mlir --target neon --input inputs.npz",
    },
    "explain": {
        "List the buffers and copies": "insitu explain model.mlir",
        "Draw a smaller arena": "insitu explain model.mlir --optimize memory --html arena.html",
    },
    "chat": {
        "Ask a question": "insitu chat HuggingFaceTB/SmolLM2-135M-Instruct 'What is a compiler?'",
        "In C, with weights of 4 bits": "insitu chat ./model Hello --quantize int4 --build build",
    },
    "examples": {"Get them": "insitu examples insitu-examples"},
    "plan": {
        "Find the smallest arena": "insitu plan buffers.csv -o offsets.csv",
        "Fit them in 1 MiB": "insitu plan buffers.csv --capacity 1048576 --time-limit 10 -o -",
    },
    "insitu-opt": {
        "Simplify": "insitu-opt model.mlir --canonicalize --cse -o simpler.mlir",
        "Bufferize": "insitu-opt model.mlir --one-shot-bufferize=bufferize-function-boundaries",
        "Run a pipeline": "insitu-opt model.mlir -p 'builtin.module(inline,func.func(cse))'",
    },
}


def examples_for(command: str) -> str:
    lines = (f"\n  # {purpose}\n  {line}" for purpose, line in EXAMPLES[command].items())
    return "Examples:" + "".join(lines)


def epilog(command: str) -> str:
    """After a backspace, click keeps a paragraph's lines as they are."""
    return f"\b\n{examples_for(command)}"
