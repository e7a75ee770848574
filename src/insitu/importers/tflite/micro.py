"""TFLite Micro as a peer. It aborts on some models, so it runs in a process of its own."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import io
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import InputError, printable
from ..model import Runtime

_SECONDS = 120
# It reads the model and each call's arguments, and writes the last call's results.
_SCRIPT = """
import io, sys
import numpy as np
from tflite_micro import runtime

arena, calls, inputs, outputs = map(int, sys.argv[1:])
given, results = io.BytesIO(sys.stdin.buffer.read()), io.BytesIO()
interpreter = runtime.Interpreter.from_bytes(np.load(given).tobytes(), arena_size=arena)
for _ in range(calls):
    for position in range(inputs):
        interpreter.set_input(np.load(given), position)
    interpreter.invoke()
for position in range(outputs):
    np.save(results, interpreter.get_output(position))
sys.stdout.buffer.write(results.getvalue())
"""


def micro_runtime(
    data: bytes, arena_bytes: int, samples: Sequence[Sequence[Any]], outputs: int
) -> Runtime | None:
    """If it is installed, and has kernels for the model: one of the `samples` has to run."""
    if importlib.util.find_spec("tflite_micro") is None:
        return None

    def after(calls: Sequence[Sequence[Any]]) -> list[Any]:
        given = io.BytesIO()
        for array in (np.frombuffer(data, np.uint8), *(x for call in calls for x in call)):
            np.save(given, array)
        counts = map(str, (arena_bytes, len(calls), len(calls[0]), outputs))
        command = [sys.executable, "-P", "-c", _SCRIPT, *counts]
        try:
            done = subprocess.run(
                command, input=given.getvalue(), capture_output=True, timeout=_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"TFLite Micro did not end within {_SECONDS} seconds") from None
        if done.returncode:
            said = printable(done.stderr.decode(errors="replace").strip().partition("\n")[0])
            raise InputError(f"TFLite Micro cannot run the model: {said or 'it aborts'}")
        results = io.BytesIO(done.stdout)
        return [np.load(results) for _ in range(outputs)]

    history: list[Sequence[Any]] = []

    def run(entry: str, arguments: Sequence[Any]) -> list[Any]:
        """Earlier calls are made again, for the state that they leave."""
        history.append(arguments)
        return after(history)

    for sample in samples:
        try:
            after([sample])
        except InputError:
            continue
        return Runtime(f"TFLite Micro {importlib.metadata.version('tflite-micro')}", run)
    return None
