"""`insitu chat`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import click
import webencodings

from ..errors import InputError
from .options import quantize_option, subcommand


@subcommand("chat", "Generate text with a language model from Hugging Face.")
@click.argument("name", metavar="MODEL")
@click.argument("prompt", required=False)
@quantize_option
@click.option("--threads", type=click.IntRange(1, 256), metavar="N", help="By default all cores.")
@click.option(
    "--context",
    type=click.IntRange(min=2),
    default=2048,
    metavar="N",
    help="The most tokens that the cache holds: 2048.",
)
@click.option(
    "--tokens",
    type=click.IntRange(0, 1 << 30),
    default=256,
    metavar="N",
    help="The most tokens in an answer: 256.",
)
@click.option("--ids", is_flag=True, help="Print the ids of the tokens in place of their text.")
@click.option(
    "--build",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="In place of answering, build a C program that does, with $CC.",
)
def chat(
    name: str,
    prompt: str | None,
    quantize: str | None,
    threads: int | None,
    context: int,
    tokens: int,
    ids: bool,
    folder: Path | None,
) -> None:
    """Compile MODEL, a name on Hugging Face or a folder, and answer PROMPT.

    Without a PROMPT, each line of the input is a turn of a conversation.
    """
    from .. import progress

    if folder and not prompt:
        raise click.UsageError("--build needs a prompt")
    if folder and ids:
        raise click.UsageError("--ids has no meaning with --build; pass it to the C program")
    with progress.display("Loading Transformers"):
        from ..chat.building import build
        from ..chat.conversation import Conversation
        from ..chat.loading import LanguageModel, transformers
        from ..runtime.cores import available_cores

    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    model, threads = LanguageModel(name, context), threads or available_cores()
    if prompt:  # One that does not fit is refused before the work of compiling.
        first = model.encode([{"role": "user", "content": prompt}])
    if folder:
        build(model, folder, first, tokens, quantize=quantize, threads=threads)
        command = [str(folder.absolute() / file) for file in ("chat", "model.weights")]
        print(f"Run it with: {shlex.join(command)}")
        return
    conversation, messages = Conversation(model, quantize=quantize, threads=threads), []
    for turn in [prompt] if prompt else _turns():
        messages.append({"role": "user", "content": turn})
        answer = conversation.answer(messages, tokens, ids)
        messages.append({"role": "assistant", "content": answer})


def _turns() -> Iterator[str]:
    """A file is read as any text is: UTF-8, or UTF-16 after its mark, with any ends of lines."""
    if not sys.stdin.isatty():
        stream = cast(Any, sys.stdin)
        _, encoding = webencodings.decode(stream.buffer.peek(2)[:2], "utf-8")
        stream.reconfigure(encoding=encoding.name, errors="strict", newline=None)
    try:
        while True:
            yield from filter(None, [input("> " * sys.stdin.isatty()).removeprefix("\ufeff")])
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read the input as text: {error}") from None
    except EOFError:
        print(end="\n" * sys.stdin.isatty())
