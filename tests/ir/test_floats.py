import math
import random

import ml_dtypes
import numpy as np
import pytest
from support.single_ops import mlir_opt

from insitu.ir import FloatType, floats
from insitu.syntax import parse_attribute, parse_module, print_module

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3": ml_dtypes.float8_e4m3,
    "f8E3M4": ml_dtypes.float8_e3m4,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E4M3B11FNUZ": ml_dtypes.float8_e4m3b11fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}


@pytest.mark.parametrize("name", DTYPES)
def test_every_bit_pattern_decodes_and_encodes(name):
    form, dtype = floats.FORMATS[name], np.dtype(DTYPES[name])
    with np.errstate(invalid="ignore"):
        expected = np.arange(1 << form.width, dtype=f"u{dtype.itemsize}").view(dtype).astype(float)
    decoded = [floats.decode(bits, form) for bits in range(1 << form.width)]
    np.testing.assert_array_equal(decoded, expected)
    assert all(math.isnan(x) or floats.encode(x, form) == bits for bits, x in enumerate(decoded))


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("f32", np.float32)])
def test_rounding_is_to_nearest_even(name, dtype):
    rng, form = random.Random(0), floats.FORMATS[name]
    # One bit more than the format holds makes half of these ties.
    digits, reach = form.mantissa_bits + 2, form.bias + form.mantissa_bits + 4
    values = [
        math.ldexp(rng.getrandbits(digits), rng.randint(-reach, reach) - digits)
        for _ in range(3000)
    ]
    with np.errstate(over="ignore"):
        expected = np.array(values).astype(dtype).view(f"u{form.width // 8}")
    assert [floats.encode(value, form) for value in values] == expected.tolist()


def random_literals():
    rng = random.Random(1)
    types = map(FloatType, ("f8E4M3FN", "f16", "bf16", "f32", "f64"))
    return [f"0x{rng.getrandbits(type.width):X} : {type}" for type in types for _ in range(300)]


def test_printed_floats_read_back_to_the_same_bits():
    for attribute in map(parse_attribute, random_literals()):
        assert parse_attribute(str(attribute)) is attribute


def test_text_is_that_of_mlir():
    text = "\n".join(f"arith.constant {literal}" for literal in random_literals())
    assert [print_module(parse_module(text)).strip()] == mlir_opt([text])
