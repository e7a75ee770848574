#!/usr/bin/env bash
# Does the manual's five jobs on small models, in the current folder, with the `insitu` and `python`
# on PATH. It downloads nothing. Any warning fails it. Its arguments name jobs; by default, all.
set -euo pipefail
docs=$(cd "$(dirname "$0")/../docs" && pwd)

# The blocks of a page whose fence ends in these words.
blocks() { awk -v fence="\`\`\`$2" '/^```/ { on = $0 == fence; next } on' "$docs/$1"; }
says() {
  local printed
  printed=$("${@:2}")
  [[ $printed == *"$1"* ]] || { echo "'${*:2}' did not say '$1': $printed" >&2 && false; }
}

library() {
  blocks models/onnx.md "python needs=onnx" | python -
  local model=(embed.onnx --size batch=1:8 --size tokens=1:16)
  says "agrees with ONNX Runtime" insitu verify "${model[@]}"
  says embed.onnx:lookup insitu profile "${model[@]}" --seconds 0.1
  insitu compile "${model[@]}" -o libembed.so
  cat >main.c <<'END'
#include "libembed.h"
static _Alignas(64) char arena[EMBED_ARENA_BYTES + 1];
int main(void) {
    int64_t ids[9][2] = {{0, 2}};
    float pooled[9][2];
    return embed(*ids, 8, 2, *pooled, arena) || pooled[0][1] != 4 || !embed(*ids, 9, 2, *pooled, arena);
}
END
  cc main.c ./libembed.so -o main
  ./main
}

firmware() {
  insitu examples >/dev/null
  python examples/firmware/make_model.py .
  mv spotter.tflite model.tflite
  blocks devices/microcontrollers.md "c file=main.c" >main.c
  blocks devices/microcontrollers.md "sh skip" | sed -n '/^insitu verify/,$p' >steps.sh
  bash -e steps.sh >printed 2>&1 </dev/null || { cat printed >&2 && false; }
  says "agrees with TFLite Micro" cat printed
  says "the model ran" cat printed
  if grep -iE "warning|note" printed >&2; then false; fi
}

text() {
  python - <<'END'
import torch, transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

transformers.logging.disable_progress_bar()
torch.manual_seed(0)
sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
config = transformers.LlamaConfig(vocab_size=257, num_hidden_layers=1, eos_token_id=256, **sizes)
transformers.LlamaForCausalLM(config).save_pretrained("model")
letters = {letter: i for i, letter in enumerate([*bytes_to_unicode().values(), "<|endoftext|>"])}
transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained("model")
END
  local chat=(insitu chat model Hello --quantize int4 --context 32 --tokens 8) ids
  says build/chat "${chat[@]}" --build build
  ids=$("${chat[@]}" --ids)
  [[ $(wc -w <<<"$ids") == 8 ]]
  says "$ids" build/chat build/model.weights --ids
}

filter() {
  { blocks models/fft.md "python needs=jax" && blocks models/fft.md python; } | python -
  says "agree with JAX" insitu verify lowpass.jax --target neon
  insitu compile lowpass.jax --target neon --no-heap -o lowpass.o
  says AArch64 readelf -h lowpass.o
}

schedule() {
  blocks mlir/sme.md "mlir file=product.mlir" >product.mlir
  blocks mlir/sme.md "mlir file=outer.mlir" >outer.mlir
  says "agrees with the interpreter" insitu verify product.mlir --target sme --schedule outer.mlir
  says instructions insitu bench product.mlir --target sme --schedule outer.mlir
}

(($#)) || set -- library firmware text filter schedule
for job; do
  echo "Job: $job"
  mkdir "$job"
  (cd "$job" && "$job") 2>&1 | tee "$job.log"
  [[ ! -s $job.log ]]
done
