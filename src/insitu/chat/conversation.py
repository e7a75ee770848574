"""Greedy generation in Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from .. import progress
from ..api import compile
from . import import_frameworks
from .decoder import MOST_TOKENS
from .loading import LanguageModel, Messages

torch, transformers = import_frameworks()


class Conversation:
    """`options` are those of `insitu.compile`."""

    def __init__(self, model: LanguageModel, **options: Any) -> None:
        self._model = model
        with progress.display():
            self._program = compile(model.decoder.exported(), heap=False, **options)
        self._cached: list[int] = []  # The tokens whose keys and values the program's state holds.

    def generate(self, prompt: Sequence[int], most: int) -> Iterator[int]:
        """Yields the likeliest next token, until the model ends or the context is full."""
        tokens = list(prompt)
        agreeing = takewhile(lambda pair: pair[0] == pair[1], zip(self._cached, tokens[:-1]))
        self._cached = [token for token, _ in agreeing]
        for _ in range(min(most, self._model.decoder.context + 1 - len(prompt))):
            while new := tokens[(start := len(self._cached)) : start + MOST_TOKENS]:
                (logits,) = self._program(np.array(new), np.arange(start, start + len(new)))
                self._cached += new
            tokens.append(int(logits.argmax()))
            yield tokens[-1]
            if tokens[-1] in self._model.ends:
                return

    def answer(self, messages: Messages, most: int, prints_ids: bool = False) -> str:
        """Prints the answer as it comes, and returns it."""
        tokenizer, tokens = self._model.tokenizer, []
        streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
        for token in self.generate(self._model.encode(messages), most):
            tokens.append(token)
            if prints_ids:
                print(token, end=" ", flush=True)
            else:
                streamer.put(torch.tensor([token]))
        streamer.end()
        return str(tokenizer.decode(tokens, skip_special_tokens=True))
