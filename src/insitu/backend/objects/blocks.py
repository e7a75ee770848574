"""Cutting long blocks of LLVM text, since selecting instructions is quadratic in a block."""

from __future__ import annotations

import re

_LONGEST = 200  # In lines.
_INCOMING = re.compile(r", %([\w.]+)\]")


def with_short_blocks(body: str) -> str:
    """A routine's body, in which each long block has become a chain of short ones."""
    lines: list[str] = []
    last_parts: dict[str, str] = {}
    label, length = "", 0
    for line in body.split("\n"):
        if line.endswith(":"):
            label, length = line[:-1], 0
        elif line.startswith(" ") and " = phi " not in line and " = alloca " not in line:
            length += 1
            if length % _LONGEST == 0:
                last_parts[label] = part = f"{label}.{length}"
                lines += [f"  br label %{part}", f"{part}:"]
        lines.append(line)

    def renamed(edge: re.Match[str]) -> str:
        return f", %{last_parts.get(edge[1], edge[1])}]"

    return "\n".join(_INCOMING.sub(renamed, line) if " = phi " in line else line for line in lines)
