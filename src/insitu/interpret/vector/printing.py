"""`vector.print`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...dialects.arm_sme import is_tile
from ...ir import Operation, Type, VectorType
from ..machine import Frame
from ..printing import format_scalar
from ..rules import rule

_PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}


def _nested(value: Any, element: Type) -> str:
    if not value.ndim:
        return format_scalar(value, element)
    return f"( {', '.join(_nested(part, element) for part in value)} )"


@rule("vector.print")
def _print(op: Operation, frame: Frame) -> list[Any]:
    text = op.props["stringLiteral"]
    if text is None:
        text = _PUNCTUATION[op.props["punctuation"]]
    if source := op.optional("source"):
        value = frame[source]
        if is_tile(source.type):  # A line for each row.
            frame.machine.write("".join(_nested(row, source.type.element) + text for row in value))
            return []
        is_vector = isinstance(source.type, VectorType)
        text = _nested(np.atleast_1d(value) if is_vector else value, source.type.element) + text
    frame.machine.write(text)
    return []
