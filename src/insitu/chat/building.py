"""A C program that generates text, with its sources beside it."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import numpy as np

from .. import progress
from ..api import save
from ..backend.standalone import write_all
from ..errors import InputError, InsituError
from .decoder import MOST_TOKENS
from .loading import LanguageModel


def build(
    model: LanguageModel, folder: Path, prompt: Sequence[int], most: int, **options: Any
) -> None:
    """Writes the program `chat` and its `model.weights`. `options` are `insitu.compile`'s."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not (compiler and shutil.which(compiler[0])):
        raise InputError(f"there is no C compiler '{shlex.join(compiler)}'; name one in $CC")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder '{folder}': {error.strerror}") from None
    main, code = (str(folder.absolute() / name) for name in ("main.c", "model.o"))
    with progress.display():
        weights = folder / "model.weights"
        save(model.decoder.exported(), code, weights=weights, heap=False, **options)
        progress.stage("Building the C program")
        source = resources.files(__package__).joinpath("main.c").read_bytes()
        write_all({main: source, str(folder / "tokens.h"): _tokens_header(model, prompt, most)})
        command = [*compiler, "-O2", main, code, "-o", str(folder / "chat"), "-lm", "-pthread"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise InsituError(f"`{shlex.join(command)}` failed:\n{done.stderr.rstrip()}")


def _tokens_header(model: LanguageModel, prompt: Sequence[int], most: int) -> bytes:
    pieces = list(_pieces(model.tokenizer))
    tables: dict[str, Iterable[int]] = {
        "int64_t prompt": prompt,
        "int64_t ends": [*model.ends, -1],
        "uint32_t piece_starts": np.cumsum([0, *map(len, pieces)]),
        "unsigned char piece_bytes": b"".join(pieces),
    }
    sizes = {
        "CONTEXT": model.decoder.context,
        "VOCABULARY": model.decoder.vocabulary,
        "MOST_TOKENS": MOST_TOKENS,
        "MOST_NEW_TOKENS": most,
    }
    lines = [f"#define {name} {size}" for name, size in sizes.items()]
    lines += [f"static const {n}[] = {{{','.join(map(str, t))}}};" for n, t in tables.items()]
    return "".join(f"{line}\n" for line in lines).encode()


def _pieces(tokenizer: Any) -> Iterator[bytes]:
    """The bytes of each token. One token may be only a part of a character."""
    letters = import_module("transformers.convert_slow_tokenizer").bytes_to_unicode()
    byte_of = {letter: byte for byte, letter in letters.items()}
    # Alone, a token may lose the space that it starts with.
    before = tokenizer.tokenize("a")
    skipped = len(tokenizer.convert_tokens_to_string(before))
    special = set(tokenizer.all_special_tokens)
    special |= {t.content for t in tokenizer.added_tokens_decoder.values() if t.special}
    for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer))):
        if token is None or token in special:
            yield b""
        elif "\ufffd" not in (text := tokenizer.convert_tokens_to_string([*before, token])):
            yield text[skipped:].encode()
        elif token.startswith("<0x"):
            yield bytes.fromhex(token[3:-1])
        elif all(c in byte_of for c in token):
            yield bytes(byte_of[c] for c in token)
        else:
            yield text[skipped:].encode()
