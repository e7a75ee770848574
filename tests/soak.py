"""Compares native code with the interpreter on many generated programs, against guard pages.

    python tests/soak.py KIND FIRST_SEED COUNT

The kinds: control (control flow and aliasing), networks (windows and skip links), chains (linalg
with dynamic sizes), layers (StableHLO in any layout and type, with NumPy's answers), loops
(nests over memrefs that may overlap, on the host), and composed (models from every source, with
open sizes, state, several entries, quantization and every target, called from Python and from C).

Each seed also picks a target, cache sizes, threads and options. A count of 1 shows the program.
With --log, the seeds that the file has are not run again, and the summary covers the whole file.
"""

import argparse
import json
import os
import random
import sys
from collections import Counter
from pathlib import Path

from support import coverage, layers, loop_nests, networks, programs, structured_ops
from support.bufferized import check_everywhere, donatable
from support.composed import cases, checking
from support.differential import reference
from support.settings import check_under, random_setting
from support.survival import describe, outcomes

import insitu

_SECONDS = 60


def _chain(seed):
    return structured_ops.generate(seed, dynamic=random.Random(-seed).choice([0, 0, 0.3, 1]))


GENERATORS = {
    "control": programs.generate,
    "networks": networks.generate,
    "chains": _chain,
    "layers": layers.generate,
}


def check(kind, seed, shows=False):
    """Returns what became of the program, if it did not run."""
    if kind == "composed":
        return checking.check(seed, shows)
    # Nests take overlapping memrefs rather than inputs, and have a check of their own.
    program, setting = GENERATORS.get(kind, loop_nests.generate)(seed), random_setting(seed)
    if shows:
        print(f"// {setting}\n{program.text}", flush=True)
    if kind == "loops":
        loop_nests.check(seed)
        return None
    text, inputs, *known = program
    if kind == "control":
        check_everywhere(text, inputs, setting)
    else:
        donate = donatable(text) if seed % 3 == 0 else ()
        check_under(setting, text, inputs, known[0] if known else reference(text, inputs), donate)
    return None


def _outcome(kind, seed):
    """What became of the program, any refusal, which counts as a fault, and the processor's time."""
    start = sum(os.times()[:4])
    try:
        outcome = check(kind, seed) or "ran", None
    except (insitu.CompileError, insitu.InputError) as error:
        outcome = "refused", describe(error)
    return *outcome, round(sum(os.times()[:4]) - start, 2)


def _record(kind, seed, outcome, fault, seconds=None):
    features = cases.generate(seed).features() if kind == "composed" else {}
    record = {"kind": kind, "seed": seed, "outcome": outcome, "fault": fault}
    return record | {"seconds": seconds, "features": features}


def _read(log, kind):
    lines = log.read_text().splitlines() if log and log.exists() else []
    return {each["seed"]: each for each in map(json.loads, lines) if each["kind"] == kind}


def _failure(record):
    return "python tests/soak.py {kind} {seed} 1  # {fault}".format(**record)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=[*GENERATORS, "loops", "composed"])
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--log", type=Path, help="a file that gets a line of JSON for each seed")
    kind, first, count, log = vars(parser.parse_args()).values()
    if count == 1:
        print(check(kind, first, shows=True) or "ran")
        return 0
    records = _read(log, kind)
    for record in records.values():
        if record["fault"]:
            print(_failure(record))
    seeds = [seed for seed in range(first, first + count) if seed not in records]
    with open(log or os.devnull, "a") as file:
        for seed, answer, fault in outcomes(lambda s: _outcome(kind, s), seeds, _SECONDS):
            records[seed] = record = _record(kind, seed, *answer or ("failed", fault))
            print(json.dumps(record), file=file, flush=True)
            if record["fault"]:
                print(_failure(record), flush=True)
    every = records.values()
    if kind == "composed":
        ran = [each["features"] for each in every if each["outcome"] == "ran"]
        print(*coverage.summary(ran, [each["features"] for each in every]), sep="\n")
    counts = Counter(each["outcome"] for each in every)
    print(f"{kind}: {', '.join(f'{n} {outcome}' for outcome, n in counts.most_common())}")
    return int(any(each["fault"] for each in every))


if __name__ == "__main__":
    sys.exit(main())
