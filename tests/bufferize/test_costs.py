"""Each program is right, and has the fewest buffers and copies that it can have."""

import numpy as np
import pytest
from support.bufferized import check_native, check_one_shot, check_whole_program, cost
from support.small_programs import CONSTANTS, IS_ODD, SQUARE, M, N, V, W, X, binary, main, matvec

from insitu import interpret

LAYER = f"""func.func private @layer(%w: {M}, %x: {V}) -> {V} {{{CONSTANTS}
  {matvec("%y", "%x")} return %y : {V} }}\n"""


def layer(name, argument):
    return f"{name} = func.call @layer(%w, {argument}) : ({M}, {V}) -> {V}\n"


CASES = {
    "a chain of elementwise ops runs in the result": (
        main(SQUARE + binary("%u", "add", "%t", "%x") + binary("%v", "sub", "%u", "%x") + f"return %v : {V}"),
        (0, 0),
    ),
    "a returned argument is copied, and a result is computed once": (
        main(SQUARE + f"return %x, %t, %t : {V}, {V}, {V}", f"{V}, {V}, {V}"),
        (0, 2),
    ),
    "a read-only destination is read as an input": (
        main(f"""%r = linalg.map ins(%x : {V}) outs(%x : {V}) (%a: f32, %old: f32) {{
          %s = arith.mulf %a, %old : f32
          linalg.yield %s : f32 }}
          return %r : {V}"""),
        (0, 0),
    ),
    "a transpose onto its own input needs a second buffer": (
        main(f"""%big = tensor.empty() : {M}
          {binary("%t", "add", "%w", "%w", "%big", M)}
          %r = linalg.transpose ins(%t : {M}) outs(%t : {M}) permutation = [1, 0]
          return %r : {M}""", M),
        (1, 0),
    ),
    "parts of a concat and a pad are computed in place": (
        main(SQUARE + binary("%u", "add", "%x", "%x") + f"""
          %both = tensor.concat dim(0) %t, %u : ({V}, {V}) -> tensor<8xf32>
          %r = tensor.pad %both low[2] high[1] {{ ^bb0(%i: index): tensor.yield %zero : f32
          }} : tensor<8xf32> to tensor<11xf32>
          return %r : tensor<11xf32>""", "tensor<11xf32>"),
        (0, 0),
    ),
    "a reshaped value is computed in the result": (
        main(SQUARE + f"""%r = tensor.expand_shape %t [[0, 1]] output_shape [2, 2] : {V} into tensor<2x2xf32>
          return %r : tensor<2x2xf32>""", "tensor<2x2xf32>"),
        (0, 0),
    ),
    "a new row goes straight into the copy of a read-only argument": (
        main(SQUARE + f"%r = tensor.insert_slice %t into %w[%n, 0] [1, 4] [1, 1] : {V} into {M}\nreturn %r : {M}", M),
        (0, 1),
    ),
    "a destination that is filled late still receives its part directly": (
        main(SQUARE + f"""%big = tensor.empty() : {M}
          %z = linalg.fill ins(%zero : f32) outs(%big : {M}) -> {M}
          %r = tensor.insert_slice %t into %z[1, 0] [1, 4] [1, 1] : {V} into {M}
          return %r : {M}""", M),
        (0, 0),
    ),
    "neighbouring rows do not conflict": (
        main(f"""%big = tensor.empty() : {M}
          {binary("%s", "add", "%w", "%w", "%big", M)}
          %r = scf.for %i = %c1 to %c4 step %c1 iter_args(%t = %s) -> {M} {{
            %p = arith.subi %i, %c1 : index
            %above = tensor.extract_slice %t[%p, 0] [1, 4] [1, 1] : {M} to {V}
            %row = tensor.extract_slice %t[%i, 0] [1, 4] [1, 1] : {M} to {V}
            {binary("%sum", "add", "%above", "%row", "%row")}
            %next = tensor.insert_slice %sum into %t[%i, 0] [1, 4] [1, 1] : {V} into {M}
            scf.yield %next : {M} }}
          return %r : {M}""", M),
        (0, 0),
    ),
    "even and odd elements do not conflict": (
        main(SQUARE + f"""%odd = tensor.extract_slice %t[1] [2] [2] : {V} to tensor<2xf32>
          %even = tensor.extract_slice %t[0] [2] [2] : {V} to tensor<2xf32>
          {binary("%sum", "add", "%odd", "%even", "%even", "tensor<2xf32>")}
          %r = tensor.insert_slice %sum into %t[0] [2] [2] : tensor<2xf32> into {V}
          return %r : {V}"""),
        (0, 0),
    ),
    "elements are read before they are overwritten": (
        main(SQUARE + f"""%a = tensor.extract %t[%c0] : {V}
          %u = tensor.insert %a into %t[%c1] : {V}
          %b = tensor.extract %t[%c1] : {V}
          %r = tensor.insert %b into %u[%c0] : {V}
          return %r : {V}"""),
        (0, 0),
    ),
    "a selected update becomes a conditional one": (
        main(SQUARE + IS_ODD + f"""%u = tensor.insert %zero into %t[%c1] : {V}
          %r = arith.select %odd, %u, %t : {V}
          return %r : {V}"""),
        (0, 0),
    ),
    "each branch computes into the result": (
        main(IS_ODD + f"""%r = scf.if %odd -> {V} {{ {SQUARE} scf.yield %t : {V}
          }} else {{ {matvec("%u", "%x")} scf.yield %u : {V} }}
          return %r : {V}"""),
        (0, 0),
    ),
    "layers alternate between the result and one temporary": (
        LAYER + main(layer("%a", "%x") + layer("%b", "%a") + layer("%c", "%b") + layer("%d", "%c") + f"return %d : {V}"),
        (1, 0),
    ),
    "a callee computes into a slice of its caller's result": (
        LAYER + main(layer("%a", "%x") + layer("%b", "%a") + f"""
          %r = tensor.concat dim(0) %a, %b : ({V}, {V}) -> tensor<8xf32>
          return %r : tensor<8xf32>""", "tensor<8xf32>"),
        (0, 0),
    ),
    "a callee lends a view of its argument": (
        f"""func.func private @row(%m: {M}) -> {V} {{
          %r = tensor.extract_slice %m[1, 0] [1, 4] [1, 1] : {M} to {V}
          return %r : {V} }}"""
        + main(f"%row = func.call @row(%w) : ({M}) -> {V}\n" + binary("%r", "add", "%row", "%x") + f"return %r : {V}"),
        (0, 0),
    ),
    "recursion updates one accumulator": (
        f"""func.func private @repeat(%sum: {V}, %x: {V}, %n: index) -> {V} {{{CONSTANTS}
          %done = arith.cmpi eq, %n, %c0 : index
          %r = scf.if %done -> {V} {{ scf.yield %sum : {V} }} else {{
            %m = arith.subi %n, %c1 : index
            %inner = func.call @repeat(%sum, %x, %m) : ({V}, {V}, index) -> {V}
            {binary("%more", "add", "%inner", "%x", "%inner")}
            scf.yield %more : {V} }}
          return %r : {V} }}"""
        + main(SQUARE + f"%r = func.call @repeat(%t, %x, %n) : ({V}, {V}, index) -> {V}\nreturn %r : {V}"),
        (0, 0),
    ),
    "a loop of branches computes over its dying argument": (
        main(SQUARE + f"""cf.br ^head(%c0, %t : index, {V})
          ^head(%i: index, %a: {V}):
            %go = arith.cmpi slt, %i, %n : index
            cf.cond_br %go, ^body, ^exit
          ^body:
            {binary("%next", "add", "%a", "%x")}
            %j = arith.addi %i, %c1 : index
            cf.br ^head(%j, %next : index, {V})
          ^exit:
            return %a : {V}"""),
        (0, 0),
    ),
    "threads compute in their own rows": (
        main(f"""%big = tensor.empty() : {M}
          %r = scf.forall (%i) in (4) shared_outs(%o = %big) -> {M} {{
            %row = tensor.extract_slice %w[%i, 0] [1, 4] [1, 1] : {M} to {V}
            {binary("%p", "mul", "%row", "%x")}
            scf.forall.in_parallel {{
              tensor.parallel_insert_slice %p into %o[%i, 0] [1, 4] [1, 1] : {V} into {M} }} }}
          return %r : {M}""", M),
        (0, 0),
    ),
    "a conditional's arms compute over their dying input": (
        main(SQUARE + f"""%r = scf.index_switch %n -> {V}
          case 3 {{ {binary("%u", "add", "%t", "%x")} scf.yield %u : {V} }}
          default {{ scf.yield %t : {V} }}
          return %r : {V}"""),
        (0, 0),
    ),
    "elementwise arith runs in a loop's argument": (
        main(SQUARE + f"""%r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t) -> {V} {{
            %u = arith.mulf %a, %x : {V}
            %v = arith.addf %u, %x : {V}
            scf.yield %v : {V} }}
          return %r : {V}"""),
        (0, 0),
    ),
    "a slice is updated elementwise where it lies": (
        main(SQUARE + f"""%s = tensor.extract_slice %t[1] [3] [1] : {V} to tensor<3xf32>
          %u = arith.mulf %s, %s : tensor<3xf32>
          %v = arith.addf %u, %u : tensor<3xf32>
          %r = tensor.insert_slice %v into %t[1] [3] [1] : tensor<3xf32> into {V}
          return %r : {V}"""),
        (0, 0),
    ),
    "a callee overwrites what every caller gives up": (
        f"""func.func private @step(%a: {V}, %x: {V}) -> {V} {{{CONSTANTS}
          {binary("%b", "add", "%a", "%x")} return %b : {V} }}"""
        + main(SQUARE + f"""%r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t) -> {V} {{
            %b = func.call @step(%a, %x) : ({V}, {V}) -> {V}
            scf.yield %b : {V} }}
          return %r : {V}"""),
        (0, 0),
    ),
    "blocks that merge compute into the result": (
        main(IS_ODD + f"""cf.cond_br %odd, ^left, ^right
          ^left: {SQUARE} cf.br ^join(%t : {V})
          ^right: {matvec("%u", "%x")} cf.br ^join(%u : {V})
          ^join(%r: {V}): return %r : {V}"""),
        (0, 0),
    ),
    "threads read their own rows of the initial value": (
        main(f"""%big = tensor.empty() : {M}
          {binary("%s", "add", "%w", "%w", "%big", M)}
          %r = scf.forall (%i) in (4) shared_outs(%o = %s) -> {M} {{
            %row = tensor.extract_slice %s[%i, 0] [1, 4] [1, 1] : {M} to {V}
            {binary("%p", "mul", "%row", "%x")}
            scf.forall.in_parallel {{
              tensor.parallel_insert_slice %p into %o[%i, 0] [1, 4] [1, 1] : {V} into {M} }} }}
          return %r : {M}""", M),
        (0, 0),
    ),
    "a freed tensor's buffer may still serve another": (
        main(SQUARE + matvec("%u", "%t") + f"bufferization.dealloc_tensor %t : {V}\n" + matvec("%r", "%u") + f"return %r : {V}"),
        (1, 0),
    ),
}  # fmt: skip

FINISH = binary("%out", "sub", "%r#0", "%x") + f"return %out : {V}"
LOOPS = {
    "a new tensor each trip": f"""%r:1 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t) -> {V} {{
        {matvec("%b", "%a")} scf.yield %b : {V} }}""",
    "two tensors that swap": f"""%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t, %s = %e) -> ({V}, {V}) {{
        %z = linalg.fill ins(%zero : f32) outs(%s : {V}) -> {V}
        %b = linalg.matvec ins(%w, %a : {M}, {V}) outs(%z : {V}) -> {V}
        scf.yield %b, %a : {V}, {V} }}""",
    "a recurrence over two earlier values": binary("%u", "add", "%x", "%x")
    + f"""%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t, %p = %u) -> ({V}, {V}) {{
        {binary("%b", "add", "%a", "%p")} scf.yield %b, %a : {V}, {V} }}""",
    "nested loops": f"""%r:1 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t) -> {V} {{
        %inner = scf.for %j = %c0 to %i step %c2 iter_args(%b = %a) -> {V} {{
          {matvec("%c", "%b")} scf.yield %c : {V} }}
        scf.yield %inner : {V} }}""",
    "a while loop": f"""%r:2 = scf.while (%a = %t, %i = %c0) : ({V}, index) -> ({V}, index) {{
        %go = arith.cmpi slt, %i, %n : index
        scf.condition(%go) %a, %i : {V}, index
      }} do {{ ^bb0(%a: {V}, %i: index):
        {matvec("%b", "%a")}
        %j = arith.addi %i, %c1 : index
        scf.yield %b, %j : {V}, index }}""",
}


@pytest.mark.parametrize("name", CASES)
def test_fewest_buffers_and_copies(name):
    text, expected = CASES[name]
    for count in (N, N + 1)[: 1 if "row goes" in name else 2]:
        assert cost(check_whole_program(text, [X, W, count])) == expected
    check_one_shot(text, [X, W, N])
    assert "malloc" not in check_native(text, [X, W, N]).llvm_ir


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("trips", [0, 1, 6, 7])
def test_loops_rotate_two_buffers(name, trips):
    text, statistics = main(SQUARE + LOOPS[name] + FINISH), interpret.Statistics()
    check_whole_program(text, [X, W, np.array(trips)], statistics=statistics)
    assert (statistics.allocations, statistics.copies) == (1, 0)


def test_a_loop_of_branches_that_makes_a_new_tensor_each_trip_needs_no_heap():
    text = main(f"""cf.br ^head(%c0, %x : index, {V})
      ^head(%i: index, %a: {V}):
        {matvec("%b", "%a")}
        %j = arith.addi %i, %c1 : index
        %go = arith.cmpi slt, %j, %n : index
        cf.cond_br %go, ^head(%j, %b : index, {V}), ^exit
      ^exit:
        {binary("%r", "add", "%a", "%b")}
        return %r : {V}""")
    assert "malloc" not in check_native(text, [X, W, N]).llvm_ir


def test_a_donated_argument_is_updated_in_place():
    update = f"%r = tensor.insert_slice %t into %w[%n, 0] [1, 4] [1, 1] : {V} into {M}\n"
    text = main(SQUARE + update + f"return %r : {M}", M)
    assert cost(check_whole_program(text, [X, W, N], donate=(1,))) == (0, 0)


def test_a_donated_argument_takes_an_elementwise_result():
    text = main(SQUARE + binary("%u", "add", "%t", "%t") + f"return %u : {V}")
    assert cost(check_whole_program(text, [X, W, N], (0,))) == (0, 0)


def test_a_loop_of_dynamic_size_allocates_before_its_first_trip_only():
    text = """func.func @main(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> tensor<?xf32> {
        %size = tensor.dim %a, %c0 : tensor<?xf32>
        %b = tensor.generate %size { ^bb0(%k: index):
          %first = tensor.extract %a[%c0] : tensor<?xf32>
          %own = tensor.extract %a[%k] : tensor<?xf32>
          %sum = arith.addf %first, %own : f32
          tensor.yield %sum : f32 } : tensor<?xf32>
        scf.yield %b : tensor<?xf32> }
      return %r : tensor<?xf32> }"""
    statistics = interpret.Statistics()
    check_whole_program(text, [X, np.array(7)], statistics=statistics)
    assert statistics.allocations == 2


def test_a_donated_argument_is_not_overwritten_while_it_is_read():
    text = main(matvec("%y", "%x") + f"return %y : {V}")
    assert cost(check_whole_program(text, [X, W, N], donate=(0,))) == (1, 1)


def test_a_write_inside_generate_is_not_seen_by_later_elements():
    text = main(SQUARE + f"""%r = tensor.generate {{ ^bb0(%i: index):
        %without = tensor.insert %zero into %t[%i] : {V}
        %a = tensor.extract %without[%c0] : {V}
        %b = tensor.extract %without[%c1] : {V}
        %sum = arith.addf %a, %b : f32
        tensor.yield %sum : f32 }} : {V}
      return %r : {V}""")  # fmt: skip
    assert cost(check_whole_program(text, [X, W, N])) == (2, 1)


def test_results_that_are_one_buffer_stay_two_values():
    text = f"""func.func private @twins(%x: {V}) -> ({V}, {V}) {{{CONSTANTS}{SQUARE} return %t, %t : {V}, {V} }}"""
    text += main(f"""%a, %b = func.call @twins(%x) : ({V}) -> ({V}, {V})
      %marked = tensor.insert %zero into %a[%c0] : {V}
      {binary("%r", "sub", "%marked", "%b", "%marked")} return %r : {V}""")
    assert cost(check_whole_program(text, [X, W, N])) == (1, 1)
    assert cost(check_one_shot(text, [X, W, N])) == (2, 1)
