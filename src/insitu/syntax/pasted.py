"""What text picks up on its way through web pages, editors and logs."""

from __future__ import annotations

import re

from ..errors import Source

# The last is a non-breaking space in Latin-1.
_ODD_SPACES = "[\xa0\u2000-\u200d\u202f\u2060\u3000\ufeff\udca0]"
_KEPT = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|//[^\n\r]*+'
_COLOUR = r"\x1b\[[\d;]*m"
_OLD_BANNER = r"(?m)^\*\*(\* IR Dump )"


def tidied(source: Source) -> Source:
    """Odd spaces and colours become plain spaces, and old banners comments. No offset changes."""
    text = source.text
    if not text.isascii():
        text = re.sub(f"({_KEPT})|{_ODD_SPACES}", lambda found: found[1] or " ", text)
    if "\x1b" in text:
        text = re.sub(f"({_KEPT})|{_COLOUR}", lambda found: found[1] or " " * len(found[0]), text)
    if "*** IR Dump " in text:
        text = re.sub(_OLD_BANNER, r"//\1", text)
    return source if text == source.text else Source(text, source.name, source.first_line)
