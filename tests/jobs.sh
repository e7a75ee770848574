#!/usr/bin/env bash
# Does the manual's jobs on small models, in the current folder, with the `insitu` and `python`
# on PATH. It downloads nothing. Any warning fails it. Its arguments name jobs; by default, all.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

# The blocks of a page whose fence ends in these words.
blocks() { awk -v fence="\`\`\`$2" '/^```/ { on = $0 == fence; next } on' "$root/$1"; }
# Runs the jobs of a page, after any edits by sed, and keeps their output in the file `printed`.
follow() {
  blocks "$1" "sh job" | sed -E "${2-}" >steps.sh
  bash -e steps.sh >printed 2>&1 <<<Hello || { cat printed >&2 && false; }
  if grep -aiE "warning|note:" printed >&2; then false; fi
}
says() {
  local printed
  printed=$("${@:2}")
  [[ $printed == *"$1"* ]] || { echo "'${*:2}' did not say '$1': $printed" >&2 && false; }
}

library() {
  mkdir onnx
  blocks docs/models/onnx.md "python needs=onnx" |
    sed 's/\bbatch\b/batch_size/g; s/\btokens\b/sequence_length/g; s|embed.onnx|onnx/model.onnx|' |
    python -
  follow docs/models/onnx.md
  says "agrees with ONNX Runtime" cat printed
  says model.onnx:lookup cat printed
  cat >main.c <<'END'
#include "libminilm.h"
static _Alignas(64) char arena[MINILM_ARENA_BYTES + 1];
int main(void) {
    int64_t ids[9][2] = {{0, 2}};
    float pooled[9][2];
    return minilm(*ids, 8, 2, *pooled, arena) || pooled[0][1] != 4 || !minilm(*ids, 9, 2, *pooled, arena);
}
END
  cc main.c ./libminilm.so -o main
  ./main
}

firmware() {
  python "$root/examples/firmware/make_model.py" .
  mv spotter.tflite model.tflite
  blocks docs/devices/microcontrollers.md "c file=main.c" >main.c
  follow docs/devices/microcontrollers.md
  says "agrees with TFLite Micro" cat printed
  says "the model ran" cat printed
  ln -s "$root/benchmarks" .
  follow docs/internals/microcontroller-kernels.md 's/boards.py +#/boards.py dense #/'
  says "| model | cortex-m4 |" cat printed
}

# A folder that has a model's name stands in for it.
text() {
  local llama=HuggingFaceTB/SmolLM2-135M-Instruct ids
  python - $llama distilbert/distilgpt2 <<'END'
import sys
import torch, transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

transformers.logging.disable_progress_bar()
torch.manual_seed(0)
words = [*bytes_to_unicode().values(), "<|endoftext|>", *(f"w{i}" for i in range(2000))]
sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
sizes |= {"vocab_size": len(words), "max_position_embeddings": 32}
sizes |= {"bos_token_id": 256, "eos_token_id": 256}
configs = transformers.LlamaConfig(intermediate_size=64, **sizes), transformers.GPT2Config(**sizes)
for name, config in zip(sys.argv[1:], configs):
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(name)
    vocabulary = {word: token for token, word in enumerate(words)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(name)
END
  ln -s "$root/benchmarks" .
  local shorter='s/decoder.py f32/& --layers 1/'
  command -v llama-bench >/dev/null || shorter='s/decoder.py f32/& --help/'  # It needs its peer.
  follow docs/models/chat.md "$shorter"
  ids=$(insitu chat $llama "What is a compiler?" --quantize int4 --ids)
  (($(wc -w <<<"$ids") > 8))
  says "$ids" build/chat build/model.weights --ids
}

filter() {
  { blocks docs/models/fft.md "python needs=jax" && blocks docs/models/fft.md python; } | python -
  says "agree with JAX" insitu verify lowpass.jax --target neon
  insitu compile lowpass.jax --target neon --no-heap -o lowpass.o
  says AArch64 readelf -h lowpass.o
}

schedule() {
  blocks docs/mlir/sme.md "mlir file=product.mlir" >product.mlir
  blocks docs/mlir/sme.md "mlir file=outer.mlir" >outer.mlir
  says "agrees with the interpreter" insitu verify product.mlir --target sme --schedule outer.mlir
  says instructions insitu bench product.mlir --target sme --schedule outer.mlir
}

measurements() {
  ln -s "$root/benchmarks" "$root/tests" .
  follow docs/mlir/loops.md 's/loops.py/& two_matvecs/; s/0 1000/0 3/'
  says "median" cat printed
  follow CONTRIBUTING.md 's/record before.json/& --only classifier; cp before.json after.json/'
}

(($#)) || set -- library firmware text filter schedule measurements
for job; do
  echo "Job: $job"
  mkdir "$job"
  (cd "$job" && "$job") 2>&1 | tee "$job.log"
  [[ ! -s $job.log ]]
done
