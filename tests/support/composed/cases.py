"""What a seed picks. The weights make what is slow to run rare, but not absent."""

import random
from typing import NamedTuple

from insitu import targets
from insitu.targets.catalog import OPTIONS, TARGETS

from ..settings import Setting, random_setting
from .graphs import is_open
from .models import Builder


class Source(NamedTuple):
    weight: int
    writer: str  # A module of this package.
    needs: tuple = ()  # Packages.
    lacks: tuple = ()


_NO_STATE, _TFLITE = ("state", "entries"), ("causal", "padded strides", "open", "half")
SOURCES = {
    "linalg": Source(18, "as_mlir"),
    "stablehlo": Source(16, "as_mlir"),
    "tosa": Source(12, "as_mlir"),
    "onnx": Source(14, "as_onnx", ("onnx",), _NO_STATE),
    "onnx-qdq": Source(10, "as_onnx", ("onnx",), (*_NO_STATE, "loop", "nan", "half")),
    "tflite": Source(10, "as_tflite", ("tflite", "tflite_micro"), _TFLITE),
    "tflite-int8": Source(
        13, "as_tflite", ("tflite", "tflite_micro"), (*_TFLITE, "norm", "quantize", "nan")
    ),
    "jax": Source(3, "as_jax", ("jax",), _NO_STATE),
    "torch": Source(2, "as_torch", ("torch",), ("entries", "open strides")),
}
_CROSS_COMPILED = 0.35


class Call(NamedTuple):
    """`before` is what happens first to the state `stream`. Stream 0 is the program's own."""

    entry: int
    sizes: dict
    stream: int
    before: str | None  # "reset", "new_state", or "copy" of stream 0.


class Case(NamedTuple):
    seed: int
    source: str
    entries: list
    steps: set
    most: dict  # Of each open size.
    sizes: str  # "static", "open", "bounded" or "fixed".
    setting: Setting
    options: dict  # Of `insitu.compile`.
    caller: str  # "python", "pickle", "pickle elsewhere" or "c".
    weights_file: bool
    calls: tuple = ()
    has_nan: bool = False  # In an argument of the last call.

    def features(self):
        """For each way in which cases differ, this one's choice."""
        options = self.options
        return {
            "source": self.source,
            "target": options["target"].partition("+")[0],
            "sizes": self.sizes,
            "state": any(entry.stores for entry in self.entries),
            "entries": len(self.entries) > 1,
            "quantize": options["quantize"],
            "threads": options["threads"] > 1,
            "optimize": options["optimize"],
            "max_arena": options["max_arena"] is not None,
            "strict_fp": options["strict_fp"],
            "io_in_arena": options["io_in_arena"],
            "donate": bool(options["donate"]),
            "caller": self.caller,
            "weights_file": self.weights_file,
            "nan": self.has_nan,
            "half": "half" in self.steps,
        }


def _target(rng, setting):
    if rng.random() > _CROSS_COMPILED:
        return {"target": setting.target}
    name = rng.choice(list(TARGETS))
    extras = [each for each in OPTIONS.get(name, ()) if rng.random() < 0.35]
    target = {"target": "+".join([name, *extras])}
    if TARGETS[name].is_scalable and not TARGETS[name].is_darwin and rng.random() < 0.8:
        target |= {
            "vector_bits": rng.choice([128, 256, 512, 1024]),
            "specialize": rng.random() < 0.5,
        }
    if TARGETS[name].arch == "arm" and rng.random() < 0.1:
        target["float_abi"] = "soft"
    return target


def _bounds(case, rng):
    """TFLite's and JAX's open sizes are named by their place."""
    sizes = {
        name: most if case.sizes == "fixed" else (1, most + rng.choice([0, 0, 3, 100]))
        for name, most in case.most.items()
    }
    if not case.source.startswith("tflite"):
        return sizes
    return {
        f"arg{position}_dim{axis}": sizes[size]
        for entry in case.entries
        for position, x in enumerate(entry.inputs)
        for axis, size in enumerate(x.shape)
        if is_open(size)
    }


def _calls(case, rng):
    has_state, calls, streams = any(entry.stores for entry in case.entries), [], 1
    count = 3 + rng.randrange(3) if has_state else len(case.entries) + bool(case.most)
    for number in range(count):
        is_most = case.sizes == "fixed" or number == 1
        sizes = {
            name: most if is_most else rng.randint(1, most) for name, most in case.most.items()
        }
        before = rng.choice([None, None, None, "reset", "new_state", "copy"])
        before, stream = before if has_state and number > 1 else None, rng.randrange(streams)
        if before in ("new_state", "copy"):
            stream, streams = streams, streams + 1
        calls.append(Call(number % len(case.entries), sizes, stream, before))
    return calls


def generate(seed):
    rng, setting = random.Random(f"composed {seed}"), random_setting(seed)
    (source,) = rng.choices(list(SOURCES), [each.weight for each in SOURCES.values()])

    def draws(feature, chance):
        return rng.random() < chance and feature not in SOURCES[source].lacks

    options = _target(rng, setting)
    (sizes,) = rng.choices(["static", "open", "bounded", "fixed"], [55, 10, 21, 14])
    sizes = "bounded" if sizes == "open" and "open" in SOURCES[source].lacks else sizes
    most = {"batch": rng.randint(2, 5), "length": rng.choice([3, 6, 9, 13, 20])}
    names = rng.choice([["batch"], ["length"], list(most)]) * (sizes != "static")
    most = {name: most[name] for name in names}
    bits = rng.choice([4, 8]) if draws("quantize", 0.12) else None
    builder = Builder(rng, most, draws("state", 0.15), bits, "qdq" in source, SOURCES[source].lacks)
    names = ["main", "other"][: 1 + draws("entries", 0.08)]
    counts = [*[1] * 6, 2, 2, 2, 3, 3, 5] if len(names) == 1 else [1, 1, 2]
    counts = [0, 1, 1, 2] if builder.has_state and not bits else counts
    repeats = rng.choice([2, 3]) if draws("repeats", 0.08) else 1
    entries = [builder.entry(name, rng.choice(counts), repeats) for name in names]

    (caller,) = rng.choices(["python", "pickle", "pickle elsewhere", "c"], [87, 7, 1, 5])
    machine = targets.named(options["target"])
    is_native = targets.runs_natively(machine, options.get("vector_bits"))
    has_threads = is_native or (caller == "c" and not machine.is_bare_metal)
    first = entries[0]
    donates = first.inputs[0].shape == first.results[0].shape and not first.inputs[0].is_index
    options |= {
        "entry": names if len(names) > 1 else None,
        "quantize": bits and f"int{bits}",
        "threads": setting.threads if has_threads else 1,
        "optimize": "memory" if setting.saves_memory else "speed",
        "strict_fp": setting.strict_fp,
        "trust_indices": rng.random() < 0.2,
        "io_in_arena": sizes != "open" and rng.random() < (0.4 if caller == "c" else 0.12),
        "max_arena": int(2 ** rng.uniform(8, 16))
        if sizes != "open" and rng.random() < 0.03
        else None,
        "donate": {"main": [0]} if donates and rng.random() < 0.15 else (),
    }
    if machine.is_bare_metal:
        setting = setting._replace(caches=None)
    elif bits:  # A weight is left alone if it is small beside the first cache.
        setting = setting._replace(caches=rng.choice([(256, 1024), (1024, 4096), (1024, 65536)]))
    weights_file = caller == "c" and rng.random() < 0.6
    model = entries, builder.steps, most, sizes
    case = Case(seed, source, *model, setting, options, caller, weights_file)
    options["sizes"] = _bounds(case, rng) if sizes in ("bounded", "fixed") else None
    return case._replace(calls=_calls(case, rng), has_nan=draws("nan", 0.15))
