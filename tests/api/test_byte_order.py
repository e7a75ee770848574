import numpy as np
import pytest

import insitu

SWAPPED = np.dtype(np.float32).newbyteorder()
V, B = "tensor<?xf32>", "memref<3xf32>"
TEXT = f"""func.func @main(%a: {V}, %m: {B}, %x: f32) -> {V} {{
  linalg.add ins(%m, %m : {B}, {B}) outs(%m : {B})
  %e = linalg.fill ins(%x : f32) outs(%a : {V}) -> {V}
  %r = arith.addf %a, %e : {V}
  return %r : {V}
}}"""


@pytest.mark.parametrize("donate", [(), 0])
def test_arguments_in_the_other_byte_order_are_read_and_written_rightly(donate):
    program = insitu.compile(TEXT, donate=donate)
    for _ in range(2):  # The second call may take the quick way.
        a, m = np.array([1, 2], SWAPPED), np.array([1, 2, 3], SWAPPED)
        assert program(a, m, np.array(10, SWAPPED))[0].tolist() == [11, 12]
        assert (a.tolist(), m.tolist()) == ([1, 2] if donate == () else [11, 12], [2, 4, 6])


def test_out_has_to_be_in_this_machines():
    a, m = np.ones(2, np.float32), np.ones(3, np.float32)
    with pytest.raises(insitu.InputError, match=r"out\[0\] is not in this machine's byte order"):
        insitu.compile(TEXT)(a, m, 1.0, out=[np.zeros(2, SWAPPED)])
