"""Compares native code with the interpreter on many generated programs, against guard pages.

    python tests/soak.py KIND FIRST_SEED COUNT

The kinds: control (control flow and aliasing), networks (windows and skip links), chains (linalg
with dynamic sizes), layers (StableHLO in any layout and type, with NumPy's answers), and loops
(nests over memrefs that may overlap, on the host).

Each seed also picks a target, cache sizes, threads and options. A count of 1 shows the program.
"""

import argparse
import random
import sys
import time

from support import layers, loop_nests, networks, programs, structured_ops
from support.bufferized import check_everywhere, donatable
from support.differential import reference
from support.settings import check_under, random_setting
from support.survival import outcomes

_SECONDS = 60


def _chain(seed):
    return structured_ops.generate(seed, dynamic=random.Random(-seed).choice([0, 0, 0.3, 1]))


GENERATORS = {
    "control": programs.generate,
    "networks": networks.generate,
    "chains": _chain,
    "layers": layers.generate,
}
# Nests take overlapping memrefs rather than inputs, and have a check of their own.
_KINDS = {**GENERATORS, "loops": loop_nests.generate}


def check(kind, seed):
    if kind == "loops":
        loop_nests.check(seed)
        return
    (text, inputs, *known), setting = GENERATORS[kind](seed), random_setting(seed)
    if kind == "control":
        check_everywhere(text, inputs, setting)
    else:
        donate = donatable(text) if seed % 3 == 0 else ()
        check_under(setting, text, inputs, known[0] if known else reference(text, inputs), donate)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=_KINDS)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    kind, first, count = vars(parser.parse_args()).values()
    if count == 1:
        print(f"// {random_setting(first)}\n{_KINDS[kind](first).text}", flush=True)
        check(kind, first)
        return 0
    failed, start = 0, time.monotonic()
    for seed, _, fault in outcomes(lambda s: check(kind, s), range(first, first + count), _SECONDS):
        if fault:
            failed += 1
            print(f"{kind} {seed}: {fault}", flush=True)
    minutes = (time.monotonic() - start) / 60
    print(f"{kind} from {first}: {count - failed} passed, {failed} failed, {minutes:.1f} minutes")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
