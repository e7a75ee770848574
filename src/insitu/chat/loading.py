"""A language model from Hugging Face, with what turns text into its tokens."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from .. import progress
from ..errors import InputError
from . import import_frameworks
from .decoder import Decoder

torch, transformers = import_frameworks()

# Transformers imports these at their first use. That takes seconds, and here a command shows it.
_Tokenizer, _Model = transformers.AutoTokenizer, transformers.AutoModelForCausalLM
import_module("transformers.modeling_utils")

Messages = Sequence[Mapping[str, str]]


class LanguageModel:
    """No code from the model's repository is run."""

    def __init__(self, name: str | os.PathLike[str], context: int) -> None:
        with _as_input_error(f"cannot load the language model '{name}'"):
            self.tokenizer = _Tokenizer.from_pretrained(name, trust_remote_code=False)
            model = _with_all_weights(name)
            self.ends = _ends(name, model)
        with progress.display("Making the cache"):
            self.decoder = Decoder(model, context)

    def encode(self, messages: Messages) -> list[int]:
        tokenizer = self.tokenizer
        with _as_input_error("cannot make tokens of the prompt"):
            text = "".join(message["content"] for message in messages)
            if re.search("[\ud800-\udfff]", text):
                raise ValueError("it is not UTF-8")
            if tokenizer.chat_template:
                found = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
                tokens = found["input_ids"]
            else:
                tokens = tokenizer.encode(text)
        if not 0 < len(tokens) <= (most := self.decoder.context):
            raise InputError(f"the prompt has {len(tokens)} tokens, not 1 to {most}")
        return list(tokens)


@contextmanager
def _as_input_error(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, the configuration and the weights have their own.
        reason = re.sub(r":\n\s*", ": ", str(error).strip()).partition("\n")[0]
        reason = f"{reason} is unknown" if isinstance(error, KeyError) else reason
        raise InputError(f"{what}: {reason}") from None


def _with_all_weights(name: str | os.PathLike[str]) -> Any:
    """Transformers would go on with random values for those that the files lack."""
    model, found = _Model.from_pretrained(
        name,
        dtype=torch.float32,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    if lacking := [*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])]:
        raise ValueError(f"its weights have no '{min(lacking)}' of the shape that config.json asks")
    return model


def _ends(name: str | os.PathLike[str], model: Any) -> list[int]:
    """The tokens that end an answer. Transformers takes a file that is no JSON as missing."""
    try:
        transformers.GenerationConfig.from_pretrained(name)
    except OSError as error:
        if isinstance(error.__context__, json.JSONDecodeError | UnicodeDecodeError):
            raise
    given = model.generation_config.eos_token_id
    ends: list[int] = [] if given is None else np.atleast_1d(given).tolist()
    if not all(isinstance(end, int) for end in ends):
        raise ValueError(f"eos_token_id is {given!r}, not a whole number or a list of them")
    return ends
