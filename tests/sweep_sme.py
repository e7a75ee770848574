"""Every form of contraction, for each type and length: `python tests/sweep_sme.py`."""

from support.contractions import FORMS, LENGTHS, check
from support.emulated import MATMUL_TYPES

if __name__ == "__main__":
    for types in MATMUL_TYPES:
        is_half = types[1] == "f16"  # Its long sums are not exact.
        forms = [form for form in FORMS if not is_half or form.sizes.get("k", 0) < 512]
        target = "sme+f16f16" if is_half else "sme"
        check([form._replace(types=types) for form in forms], LENGTHS, target, check=True)
        print(*types, "right at", *LENGTHS, flush=True)
