"""A language model from Hugging Face, with what turns text into its tokens."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib import import_module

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
        try:
            self.tokenizer = _Tokenizer.from_pretrained(name, trust_remote_code=False)
            model = _Model.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        except Exception as error:  # The hub, the configuration and the weights have their own.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"cannot load the language model '{name}': {reason}") from None
        ends = model.generation_config.eos_token_id
        self.ends: list[int] = [] if ends is None else np.atleast_1d(ends).tolist()
        with progress.display("Making the cache"):
            self.decoder = Decoder(model, context)

    def encode(self, messages: Messages) -> list[int]:
        tokenizer = self.tokenizer
        if tokenizer.chat_template:
            tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True)[
                "input_ids"
            ]
        else:
            tokens = tokenizer.encode("".join(message["content"] for message in messages))
        if not 0 < len(tokens) <= (most := self.decoder.context):
            raise InputError(f"the prompt has {len(tokens)} tokens, not 1 to {most}")
        return list(tokens)
