"""Tokens a second of insitu chat's decoder beside llama.cpp, on a model of SmolLM2-135M's sizes.

    python benchmarks/decoder.py [f32 | int8 | int4] [--threads N] [--layers N]

Needs torch, transformers, gguf, and `llama-bench` on PATH, built for this processor. The weights
are seeded, so nothing is downloaded. Each rate is the best of three runs.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from measuring import pin

import insitu
from insitu.chat.decoder import Decoder

PROMPT, STEPS, CONTEXT, RUNS = 96, 32, 512, 3
FORMATS = {"f32": "F32", "int8": "Q8_0", "int4": "Q4_0"}
SIZES = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}


def write_gguf(model: transformers.LlamaForCausalLM, kind: str, path: Path) -> None:
    """Only its speed counts: llama.cpp pairs the rotary features in another order."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        data = gguf.quantize(weight.numpy(), stored)
        writer.add_tensor(names.get_name(name, [".weight"]), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_rates(path: Path, threads: int) -> list[float]:
    command = ["llama-bench", "-m", str(path), "-t", str(threads), "-r", str(RUNS), "-o", "json"]
    tests = f"-p {PROMPT} -n 0", f"-p 0 -n {STEPS} -d {PROMPT}"
    printed = (subprocess.check_output([*command, *test.split()]) for test in tests)
    return [max(json.loads(each)[0]["samples_ts"]) for each in printed]


def generate(program: insitu.Program, tokens: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The two rates, and the last logits."""
    positions, start = np.arange(len(tokens)), time.perf_counter()
    program(tokens[:PROMPT], positions[:PROMPT])
    middle = time.perf_counter()
    for i in range(PROMPT, len(tokens)):
        (logits,) = program(tokens[i : i + 1], positions[i : i + 1])
    return PROMPT / (middle - start), STEPS / (time.perf_counter() - middle), logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("format", nargs="?", choices=FORMATS, default="f32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--layers", type=int, default=30)
    options = parser.parse_args()
    if not shutil.which("llama-bench"):
        parser.error("llama-bench is not on PATH")

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        num_hidden_layers=options.layers, tie_word_embeddings=True, **SIZES
    )
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(1000, [PROMPT + STEPS])
    decoder, start = Decoder(model, CONTEXT), time.perf_counter()
    quantize = None if options.format == "f32" else options.format
    program = insitu.compile(
        decoder.exported(), heap=False, quantize=quantize, threads=options.threads, cache=False
    )
    print(f"exported and compiled in {time.perf_counter() - start:.0f} s")
    wanted = model(tokens[None], logits_to_keep=1).logits[0, -1].numpy()

    pin(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model, FORMATS[options.format], path := Path(folder, "model.gguf"))
        theirs = llama_rates(path, options.threads)
    *ours, logits = zip(*(generate(program, tokens.numpy()) for _ in range(RUNS)))
    error = np.linalg.norm(logits[-1] - wanted) / np.linalg.norm(wanted)
    print(f"the last logits differ from Transformers' in f32 by {error:.1e} of their norm")
    print("| Tokens a second | insitu | llama.cpp | Ratio |\n|---|--:|--:|--:|")
    for name, rate, peer in zip(("prompt", "steps"), map(max, ours), theirs):
        print(f"| {options.format}, {name} | {rate:.1f} | {peer:.1f} | {rate / peer:.2f} |")


if __name__ == "__main__":
    main()
