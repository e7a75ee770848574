"""Writes the pickles of one version of the format: `python write.py FOLDER`.

Run it once, with the first release that has that version. Its files are never written again.
"""

import operator
import pickle
import sys
from pathlib import Path

import insitu

TWO_ENTRIES = """func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %r = arith.addf %a, %b : tensor<4xf32>
  return %r : tensor<4xf32>
}
func.func @other(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %r = arith.subf %a, %b : tensor<4xf32>
  return %r : tensor<4xf32>
}"""
ROOT = """func.func private @cbrtf(f32) -> f32
func.func @main(%x: f32) -> f32 {
  %root = call @cbrtf(%x) : (f32) -> f32
  return %root : f32
}"""
VSCALE = """func.func @main() -> index {
  %n = vector.vscale
  return %n : index
}"""
SCHEDULE = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    transform.print {name = "the stored schedule"}
    transform.yield
  }
}"""
# For each file: the text, the options, and the bits given to `emulated`.
PROGRAMS = {
    "defaults": (TWO_ENTRIES, {}, None),
    "chosen": (TWO_ENTRIES, {"entry": "other", "donate": [1], "threads": 3, "optimize": "memory", "check": True, "heap": False}, None),
    "scheduled": (TWO_ENTRIES, {"schedule": SCHEDULE, "strict_fp": True, "fold": False, "threads": 1}, None),
    "linked": (ROOT, {"extern": ["cbrtf"], "link": ["libm.so.6"]}, None),
    "specialized": (VSCALE, {"target": "sve+sve2+i8mm", "vector_bits": 256}, None),
    "any_length": (VSCALE, {"target": "sve", "vector_bits": 256, "specialize": False}, None),
    "emulated": (VSCALE, {"target": "rvv"}, 512),
}  # fmt: skip


def write(folder):
    folder.mkdir()
    programs = {}
    for name, (text, options, bits) in PROGRAMS.items():
        program = insitu.compile(text, **options)
        programs[name] = program.emulated(bits) if bits else program
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(programs[name]))
    nested = {"first": programs["defaults"], "rest": [7, programs["chosen"], programs["defaults"]]}
    (folder / "nested.pickle").write_bytes(pickle.dumps(nested, protocol=2))
    function = insitu.jit(operator.pow, static_argnums=1, threads=3)
    (folder / "jit.pickle").write_bytes(pickle.dumps(function))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
