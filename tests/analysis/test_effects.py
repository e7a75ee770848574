from insitu.analysis.effects import effects_of, is_observable, is_pure, own_effects
from insitu.syntax import parse_module


def test_effects_come_from_buffers_and_from_regions():
    module = parse_module("""
    func.func @f(%a: memref<4xf32>, %b: memref<4xf32>, %t: tensor<4xf32>, %p: i1) {
      scf.if %p {
        memref.copy %a, %b : memref<4xf32> to memref<4xf32>
      }
      %u = linalg.exp ins(%t : tensor<4xf32>) outs(%t : tensor<4xf32>) -> tensor<4xf32>
      %m = memref.alloc() : memref<4xf32>
      cf.assert %p, "holds"
      return
    }""")
    a, b, *_ = module.body.first.body.args
    branch, exp, alloc, assertion, _ = module.body.first.body.ops
    assert not own_effects(branch).is_observable
    assert effects_of(branch) == ((a,), (b,), (), (), False)
    assert is_pure(exp)
    assert not is_pure(alloc) and not is_observable(alloc)
    assert effects_of(assertion).unknown
