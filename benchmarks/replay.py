"""Records the generated code's digest, the arena and the compile time of a few hundred programs.

python benchmarks/replay.py record OUT.json [--only REGEX] [--seeds N]
python benchmarks/replay.py compare BEFORE.json AFTER.json

The programs are the JAX models of this folder, the examples, and seeded random ones. Nothing is
cached or run, and LLVM is not called. `compare` exits with 1 if any code differs.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from measuring import Model, models_in

import insitu
from insitu.analysis.indices.sizes import evaluate
from insitu.api.collector import collector_paused
from insitu.api.compiling import recipe_for
from insitu.backend import standalone
from insitu.errors import Source

_HERE = Path(__file__).parent
_DYNAMIC_SIZE = 100  # At which an arena is measured.
_SETTINGS: list[dict[str, Any]] = [
    {"target": "x86-64-v4"},
    {"target": "x86-64-v3", "threads": 2},
    {"target": "x86-64-v3", "optimize": "memory"},
    {"target": "sve"},
    {"target": "neon", "optimize": "memory"},
    {"target": "sme"},
    {"target": "rvv"},
]


def _exported(model: Model) -> str:
    import jax

    function, arguments = model()
    return jax.jit(function, keep_unused=True).lower(*arguments).as_text()


def _cases(seeds: int) -> Iterator[tuple[str, Callable[[], str], dict[str, Any]]]:
    """The workloads and the examples get every setting. The others take turns."""
    sys.path.insert(0, str(_HERE.parent / "tests"))
    from soak import GENERATORS

    main = {
        f"workloads/{n}": partial(_exported, m)
        for n, m in models_in(_HERE / "workloads.py").items()
    }
    main |= {
        f"examples/{p.stem}": p.read_text for p in sorted(_HERE.parent.glob("examples/*.mlir"))
    }
    for name, text in main.items():
        once = cache(text)
        yield from ((name, once, setting) for setting in _SETTINGS)
    for family in ("awkward", "contraction"):
        for turn, (name, model) in enumerate(models_in(_HERE / f"{family}_models.py").items()):
            yield f"{family}/{name}", partial(_exported, model), _SETTINGS[turn % 3]
    for kind, generate in GENERATORS.items():
        for seed in range(seeds):
            text = partial(lambda make, number: make(number).text, generate, seed)
            yield f"{kind}/{seed}", text, _SETTINGS[seed % len(_SETTINGS)]


def _measure(text: str, setting: dict[str, Any]) -> dict[str, Any]:
    keywords = (insitu.compile.__kwdefaults__ or {}) | setting
    del keywords["schedule"]
    recipe, start = recipe_for(Source(text), None, **keywords).for_object(), time.process_time()
    try:
        with collector_paused():
            lowered = recipe.lower()
            (code,) = standalone.build(lowered, "-", "model", "llvm").values()
    except insitu.InsituError as error:
        return {"digest": f"refused: {error.message}", "arena": 0, "lines": 0, "seconds": 0}
    return {
        "digest": hashlib.sha256(code).hexdigest()[:16],
        "arena": evaluate([lowered.arena.size], lambda *_: _DYNAMIC_SIZE)[0],
        "lines": code.count(b"\n"),
        "seconds": time.process_time() - start,
    }


def record(path: Path, only: str, seeds: int) -> int:
    found = {}
    for name, text, setting in _cases(seeds):
        label = " ".join([name, *(f"{key}={value}" for key, value in setting.items())])
        if re.search(only, label):
            found[label] = _measure(text(), setting)
    path.write_text(json.dumps(found, indent=1))
    return 0


def compare(before: Path, after: Path) -> int:
    old, new = (json.loads(path.read_text()) for path in (before, after))
    shared = [label for label in old if label in new]
    changed = [label for label in shared if old[label]["digest"] != new[label]["digest"]]
    for label in changed:
        a, b = old[label], new[label]
        moves = [f"{key} {a[key]} -> {b[key]}" for key in ("arena", "lines") if a[key] != b[key]]
        print(f"{label}: {b['digest'] if not b['lines'] else ', '.join(moves) or 'other code'}")
    print(f"{len(changed)} of {len(shared)} programs have other code")
    for key in ("arena", "lines", "seconds"):
        a, b = (sum(records[label][key] for label in shared) for records in (old, new))
        print(f"{key}: {a:.10g} -> {b:.10g}, or {b / (a or 1):.3f} of it")
    return int(bool(changed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    recording, comparing = commands.add_parser("record"), commands.add_parser("compare")
    recording.add_argument("path", type=Path, metavar="OUT")
    recording.add_argument("--only", default="", metavar="REGEX", help="of the programs' labels")
    recording.add_argument("--seeds", type=int, default=35, help="for each kind of random program")
    comparing.add_argument("before", type=Path)
    comparing.add_argument("after", type=Path)
    recording.set_defaults(run=record)
    comparing.set_defaults(run=compare)
    options = vars(parser.parse_args())
    return options.pop("run")(**options)


if __name__ == "__main__":
    sys.exit(main())
