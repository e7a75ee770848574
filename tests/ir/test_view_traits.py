"""What a new view op gets from its trait, and what it is refused."""

import numpy as np
import pytest

import insitu
from insitu import ir
from insitu.bufferize import Effects, View, teach
from insitu.bufferize.rules.tensor import _view_effects
from insitu.dialects.common.constraints import RANKED_TENSOR
from insitu.dialects.common.shapes import SLICE_LISTS, SLICE_OPERANDS, SLICE_PROPS

UNARY = {"operands": {"source": RANKED_TENSOR}, "results": {"result": RANKED_TENSOR}}


def test_a_new_slice_is_checked():
    ir.define(
        "views.window",
        operands=UNARY["operands"] | SLICE_OPERANDS,
        results=UNARY["results"],
        props=SLICE_PROPS,
        format=["$source", *SLICE_LISTS, "attrs : type($source) to type($result)"],
        traits=[ir.SAFE_IF_STATIC, ir.SLICE],
    )

    def as_subview(op, site):
        return site.repeat(op, [site.type_of(op.result)], "memref.subview").results

    teach("views.window", _view_effects, as_subview)
    program = insitu.compile("""func.func @main(%a: tensor<8xf32>, %i: index) -> tensor<4xf32> {
      %w = views.window %a[%i][4][1] : tensor<8xf32> to tensor<4xf32>
      return %w : tensor<4xf32>
    }""")
    numbers = np.arange(8, dtype=np.float32)
    assert program(numbers, 4)[0].tolist() == [4, 5, 6, 7]
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(numbers, 5)


def test_a_slice_has_to_say_where_it_lies():
    with pytest.raises(ValueError, match="static_offsets"):
        ir.define("views.row", **UNARY, traits=[ir.SLICE])


def test_a_tensor_view_that_moves_elements_is_refused():
    ir.define("views.swap", **UNARY, traits=[ir.PURE, ir.VIEW])
    teach("views.swap", lambda op: Effects(view=View(lambda t: t)), lambda op, site: site.operands)
    with pytest.raises(insitu.CompileError, match="no slice, reshape or cast"):
        insitu.compile("""func.func @main(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
          %s = "views.swap"(%a) : (tensor<2x2xf32>) -> tensor<2x2xf32>
          return %s : tensor<2x2xf32>
        }""")
