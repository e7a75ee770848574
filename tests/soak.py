"""Runs many generated programs in every way: `python tests/soak.py FIRST_SEED COUNT`."""

import sys
import traceback

from support.bufferized import check_everywhere
from support.programs import generate


def main(first, count):
    failed = 0
    for seed in range(first, first + count):
        program = generate(seed)
        try:
            check_everywhere(program.text, program.inputs)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error).splitlines()[0]}", flush=True)
            if count == 1:
                traceback.print_exc()
    print(f"{count - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
