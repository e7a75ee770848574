"""Chat with a causal model from Hugging Face, and build a C program that gives the same tokens."""

import argparse
import os
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
import transformers
from decoder import MOST_TOKENS, Decoder
from transformers.convert_slow_tokenizer import bytes_to_unicode

import insitu
from insitu.runtime.cores import available_cores


class Chat:
    def __init__(self, name, context=2048, **options):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        ends = model.generation_config.eos_token_id
        self.ends = [] if ends is None else np.atleast_1d(ends).tolist()
        decoder = Decoder(model, context)
        self.context, self.program = decoder.context, decoder.compiled(**options)
        self.cached = []  # The tokens whose keys and values the program's state holds.

    def encode(self, messages):
        if not self.tokenizer.chat_template:
            return self.tokenizer.encode("".join(message["content"] for message in messages))
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    def generate(self, prompt, most):
        """Yields the likeliest next token, until the model ends or the context is full."""
        if not 0 < len(prompt) <= self.context:
            raise insitu.InputError(f"the prompt has {len(prompt)} tokens, not 1 to {self.context}")
        tokens = list(prompt)
        agreeing = takewhile(lambda pair: pair[0] == pair[1], zip(self.cached, tokens[:-1]))
        self.cached = [token for token, _ in agreeing]
        for _ in range(min(most, self.context + 1 - len(prompt))):
            while new := tokens[(start := len(self.cached)) : start + MOST_TOKENS]:
                (logits,) = self.program(np.array(new), np.arange(start, start + len(new)))
                self.cached += new
            tokens.append(int(logits.argmax()))
            yield tokens[-1]
            if tokens[-1] in self.ends:
                return

    def answer(self, messages, most, prints_ids=False):
        """Prints the answer as it comes, and returns it."""
        streamer, tokens = transformers.TextStreamer(self.tokenizer, skip_special_tokens=True), []
        for token in self.generate(self.encode(messages), most):
            tokens.append(token)
            if prints_ids:
                print(token, end=" ", flush=True)
            else:
                streamer.put(torch.tensor([token]))
        streamer.end()
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def pieces(self):
        """The bytes of each token. One token may be only a part of a character."""
        tokenizer, byte_of = self.tokenizer, {c: byte for byte, c in bytes_to_unicode().items()}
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

    def build(self, folder, prompt, most):
        """Writes the program `chat` and its `model.weights`."""
        folder.mkdir(parents=True, exist_ok=True)
        self.program.save(folder / "model.o", weights=folder / "model.weights")
        pieces = list(self.pieces())
        tables = {
            "int64_t prompt": prompt,
            "int64_t ends": [*self.ends, -1],
            "uint32_t piece_starts": np.cumsum([0, *map(len, pieces)]),
            "unsigned char piece_bytes": b"".join(pieces),
        }
        sizes = {"CONTEXT": self.context, "MOST_TOKENS": MOST_TOKENS, "MOST_NEW_TOKENS": most}
        sizes["VOCABULARY"] = self.program.outputs[0].shape[0]
        lines = [f"#define {name} {size}" for name, size in sizes.items()]
        lines += [f"static const {n}[] = {{{','.join(map(str, t))}}};" for n, t in tables.items()]
        (folder / "tokens.h").write_text("\n".join(lines) + "\n")
        compiler, main = shlex.split(os.environ.get("CC", "cc")), Path(__file__).with_name("main.c")
        files = [main, folder / "model.o", "-I", folder, "-o", folder / "chat"]
        subprocess.run([*compiler, "-O2", *files, "-lm", "-pthread"], check=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt", nargs="?", help="without one, each line of the input is a turn")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--quantize", choices=("int8", "int4"))
    add("--threads", type=int, default=available_cores(), help="by default, all cores")
    add("--context", type=int, default=2048, help="the most tokens that the cache holds")
    add("--tokens", type=int, default=256, help="the most tokens in an answer")
    add("--ids", action="store_true", help="print the ids of the tokens in place of their text")
    add("--build", type=Path, metavar="FOLDER", help="also build the C program, for this prompt")
    options = parser.parse_args(arguments)
    if options.build and not options.prompt:
        parser.error("--build needs a prompt")
    if options.context < 2:
        parser.error("--context has to be at least 2")

    chat = Chat(options.model, options.context, quantize=options.quantize, threads=options.threads)
    messages = []
    for turn in [options.prompt] if options.prompt else turns():
        messages.append({"role": "user", "content": turn})
        answer = chat.answer(messages, options.tokens, options.ids)
        messages.append({"role": "assistant", "content": answer})
    if options.build:
        chat.build(options.build, chat.encode(messages[:1]), options.tokens)


def turns():
    try:
        while True:
            yield from filter(None, [input("> ")])
    except EOFError:
        print()


if __name__ == "__main__":
    try:
        main()
    except (insitu.InsituError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
