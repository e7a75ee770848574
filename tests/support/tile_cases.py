"""Ops on vectors with two scalable dimensions, as `support.emulated.program_of` takes them."""

from insitu.dialects.arm_sme import WIDENING

T, L, M = "<[4]x[4]>", "<[4]>", "memref<70x140xf32>"
BOX = "%box = vector.create_mask %c3, %c1 : <[4]x[4]xi1>\n"
SIDES = {"i8": 16, "i16": 8, "i32": 4, "i64": 2, "f16": 8, "bf16": 8, "f32": 4, "f64": 2}
MAPS = """indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
  affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]"""
SWAP = "permutation_map = affine_map<(i, j) -> (j, i)>"


def tile(element, down=1, across=1):
    return f"<[{SIDES[element] * down}]x[{SIDES[element] * across}]x{element}>"


def line(element, of=None):
    return f"<[{SIDES[of or element]}]x{element}>"


def transpose(source, result):
    return source, f"vector.transpose %a, [1, 0] : {source} to {result}", result


def contract(left, right, acc, mask=None):
    op = f"vector.contract {{{MAPS}}} %a, %b, %c : {left}, {right} into {acc}"
    if mask:
        made = f"%m = vector.create_mask %c3, %c3, %c3 : {mask}"
        op = f"{made}\n%r = vector.mask %m {{ {op} }} : {mask} -> {acc}"
    return f"{left}; {right}; {acc}", op, acc


def widening(name, source):
    wide = {("i8", 4): "i32", ("i16", 4): "i64", ("i16", 2): "i32"}
    acc, row = tile(wide.get((source, WIDENING[name].ways), "f32")), line(source)
    mask = line("i1", source)
    op = f"{name} %a, %b acc(%c) masks(%d, %e) : {row}, {row} into {acc}"
    return f"{row}; {row}; {acc}; {mask}; {mask}", op, acc


def outer_product(element):
    row, mask, acc = line(element), line("i1", element), tile(element)
    op = f"arm_sme.outerproduct %a, %b kind<sub> acc(%c) masks(%d, %e) : {row}, {row}"
    return f"{row}; {row}; {acc}; {mask}; {mask}", op, acc


def crowd(count):
    """That many accumulators at once, which change places in each trip."""
    names, types = [f"%t{i}" for i in range(count)], ", ".join([T] * count)
    carried = ", ".join(f"{name} = {'%b' if i % 2 else '%c'}" for i, name in enumerate(names))
    steps = [f"%u{i} = vector.outerproduct %a, %a, {names[i]} : {L}, {L}" for i in range(2)]
    steps.append(f"%u2 = vector.transpose %t2, [1, 0] : {T} to {T}")
    yielded = ", ".join([*names[3:], "%u2", "%u0", "%u1"])
    sums = [f"%s{i + 1} = arith.subf %l#{i}, %s{i} : {T}" for i in range(count)]
    body = f"""%l:{count} = scf.for %i = %c0 to %c3 step %c1 iter_args({carried}) -> ({types}) {{
      {chr(10).join(steps)}
      scf.yield {yielded} : {types}
    }}
    %s0 = arith.negf %b : {T}
    {chr(10).join(sums)}
    %r = arith.addf %s{count}, %c : {T}"""
    return f"{L}; {T}; {T}", body, T


MOVES = [
    *(transpose(tile(element), tile(element)) for element in ("i8", "bf16", "f32", "i64")),
    transpose("<[8]x[4]>", "<[4]x[8]>"),
    transpose("<[4]x[4]xi1>", "<[4]x[4]xi1>"),
    transpose("<[2]x[4]xf16>", "<[4]x[2]xf16>"),
    (L, f"vector.broadcast %a : {L} to <2x[8]x[4]>", "<2x[8]x[4]>"),
    (f"{L}; {T}", f"vector.insert %a, %b[%c3] : {L} into {T}", T),
    ("f32; <[8]x[4]>", "vector.insert %a, %b[5, %c1] : f32 into <[8]x[4]>", "<[8]x[4]>"),
    ("<[8]x[8]>", "vector.extract %a[6] : <[8]> from <[8]x[8]>", "<[8]>"),
    ("<[8]x[8]>", "vector.extract %a[%c3, 7] : f32 from <[8]x[8]>", "f32"),
    (T, f"vector.bitcast %a : {T} to <[4]x[4]xi32>", "<[4]x[4]xi32>"),
    (T, f"arith.extf %a : {T} to <[4]x[4]xf64>", "<[4]x[4]xf64>"),
    (f"{M}; f32", f"{BOX}%r = vector.transfer_read %a[%c1, %c3], %b, %box : {M}, {T}", T),
    (
        "memref<5x3xf32>",
        f"""%z = arith.constant 0.0 : f32
        %r = vector.transfer_read %a[%c1, %c0], %z {{{SWAP}}} : memref<5x3xf32>, <[8]x[4]>""",
        "<[8]x[4]>",
    ),
    (
        f"memref<5x7xf32>; <[4]x[8]>; <[8]x[4]xi1>; {L}",
        f"""vector.transfer_write %b, %a[%c1, %c1], %c {{{SWAP}}} : <[4]x[8]>, memref<5x7xf32>
        %r = arith.negf %d : {L}""",
        L,
    ),
    (
        f"{M}; f32",
        f"""{BOX}%r = arm_sme.tile_load %a[%c1, %c0], %b, %box layout<vertical> : {M}, {T}
        arm_sme.tile_store %r, %a[%c0, %c3], %box : {M}, {T}""",
        T,
    ),
    (
        f"{M}; <[4]xi1>; {T}",
        f"""%t = arm_sme.load_tile_slice %a[%c1, %c0], %b, %c, %c3 layout<vertical> : {M}, <[4]xi1>, {T}
        arm_sme.store_tile_slice %c, %c1, %b, %a[%c3, %c1] layout<vertical> : {M}, <[4]xi1>, {T}
        %v = arm_sme.extract_tile_slice %t[%c1] : {L} from {T}
        %r = arm_sme.insert_tile_slice %v, %t[%c0] layout<vertical> : {L} into {T}""",
        T,
    ),
]
SUMS = [
    ("<[8]>; <[8]>", "vector.outerproduct %a, %b : <[8]>, <[8]>", "<[8]x[8]>"),
    (
        f"{L}; {T}; <[4]x[4]xi1>",
        f"""vector.mask %c {{ vector.outerproduct %a, %a, %b {{kind = #vector.kind<maximumf>}} : {L}, {L} }}
        : <[4]x[4]xi1> -> {T}""",
        T,
    ),
    contract("<[8]x3>", "<3x[4]>", "<[8]x[4]>"),
    contract(T, T, T, "<[4]x[4]x[4]xi1>"),
    contract("<[8]x4xf16>", "<4x[8]xf16>", "<[8]x[8]>", "<[8]x[8]x4xi1>"),
    contract("<[4]x5xi16>", "<5x[4]xi16>", "<[4]x[4]xi64>"),
    (f"{T}; {L}", f"vector.multi_reduction <add>, %a, %b [1] : {T} to {L}", L),
    (f"{T}; f32", f"vector.multi_reduction <maximumf>, %a, %b [0, 1] : {T} to f32", "f32"),
    *map(outer_product, ("f32", "f64", "f16", "i32")),
    widening("arm_sme.fmops_2way", "bf16"),
    widening("arm_sme.fmopa_2way", "f16"),
    widening("arm_sme.smops_4way", "i16"),
    widening("arm_sme.umopa_2way", "i16"),
]
CONTROL = [
    crowd(3),
    crowd(6),
    (
        f"{L}; {T}; i1",
        f"""%w:2 = scf.while (%t = %b, %i = %c0) : ({T}, index) -> (index, {T}) {{
          %more = arith.cmpi slt, %i, %c3 : index
          scf.condition(%more) %i, %t : index, {T}
        }} do {{
        ^bb0(%i: index, %t: {T}):
          %odd = arith.cmpi eq, %i, %c1 : index
          %u = scf.if %odd -> {T} {{
            scf.yield %b : {T}
          }} else {{
            %p = vector.outerproduct %a, %a, %t : {L}, {L}
            scf.yield %p : {T}
          }}
          %j = arith.addi %i, %c1 : index
          scf.yield %u, %j : {T}, index
        }}
        %r = arith.mulf %w#1, %b : {T}""",
        T,
    ),
    (
        f"{L}; {T}",
        f"""cf.br ^loop(%b, %c0 : {T}, index)
        ^loop(%t: {T}, %i: index):
          %p = vector.outerproduct %a, %a, %t : {L}, {L}
          %j = arith.addi %i, %c1 : index
          %more = arith.cmpi slt, %j, %c3 : index
          cf.cond_br %more, ^loop(%p, %j : {T}, index), ^end
        ^end:
          %r = arith.addf %p, %b : {T}""",
        T,
    ),
]
# Specialized for 128 bits, each loop over these tiles' slices has one trip, which LLVM folds.
SHORT_LOOPS = [transpose(T, T), transpose(tile("f64"), tile("f64"))]
# Old emulators get these wrong, or lack them.
RECENT = [
    *(widening(name, str(source)) for name, form in WIDENING.items() for source in form.inputs),
    outer_product("f16"),
    contract("<[8]x6xi8>", "<6x[8]xi8>", "<[8]x[8]xi32>", "<[8]x[8]x6xi1>"),
]
