"""Vector ops on scalable types, as cases for `emulated.check_cases`.

`n` is the scalable dimension as it is written, such as "[4]", and `t` the element type.
"""

import re

from insitu.syntax import parse_type

FLOAT_KINDS = ("add", "mul", "minimumf", "maximumf", "minnumf", "maxnumf")
INTEGER_KINDS = ("add", "mul", "minsi", "maxsi", "minui", "maxui", "and", "or", "xor")


def _filled(cases, n, t):
    doubled = re.sub(r"\d+", lambda match: str(2 * int(match[0])), n)

    def fill(text):
        return text.replace("2N", doubled).replace("N", n).replace("T", t)

    return [tuple(map(fill, case)) for case in cases]


def moves(n, t):
    return _filled(
        [
            ("T", "vector.broadcast %a : T to <2xNxT>", "<2xNxT>"),
            ("<3x1xT>", "vector.broadcast %a : <3x1xT> to <3xNxT>", "<3xNxT>"),
            ("<3xT>", "vector.broadcast %a : <3xT> to <Nx3xT>", "<Nx3xT>"),
            ("<Nx1xT>", "vector.broadcast %a : <Nx1xT> to <2xNx2xT>", "<2xNx2xT>"),
            ("<2xNxT>", "vector.transpose %a, [1, 0] : <2xNxT> to <Nx2xT>", "<Nx2xT>"),
            ("<Nx1xT>", "vector.shape_cast %a : <Nx1xT> to <1xNxT>", "<1xNxT>"),
            ("<2xNxT>", "vector.shape_cast %a : <2xNxT> to <2NxT>", "<2NxT>"),
            ("<2xNxT>", "vector.shape_cast %a : <2xNxT> to <Nx2xT>", "<Nx2xT>"),
            ("<2xNxT>; <2xNxT>", "vector.interleave %a, %b : <2xNxT> -> <2x2NxT>", "<2x2NxT>"),
            ("<Nx1xT>; <Nx1xT>", "vector.interleave %a, %b : <Nx1xT> -> <Nx2xT>", "<Nx2xT>"),
            ("<2x2NxT>", "%s, %r = vector.deinterleave %a : <2x2NxT> -> <2xNxT>", "<2xNxT>"),
            ("<Nx2xT>", "%r, %s = vector.deinterleave %a : <Nx2xT> -> <Nx1xT>", "<Nx1xT>"),
            ("<2xNxT>", "vector.extract %a[1, 0] : T from <2xNxT>", "T"),
            ("<Nx3xT>", "vector.extract %a[0] : <3xT> from <Nx3xT>", "<3xT>"),
            ("<3xNxT>; i1", "%i = arith.index_castui %b : i1 to index\n%r = vector.extract %a[%i] : <NxT> from <3xNxT>", "<NxT>"),
            ("<NxT>", "%v = vector.vscale\n%i = arith.subi %v, %c1 : index\n%r = vector.extract %a[%i] : T from <NxT>", "T"),
            ("T; <2xNxT>; i1", "%i = arith.index_castui %c : i1 to index\n%r = vector.insert %a, %b[%i, 0] : T into <2xNxT>", "<2xNxT>"),
            ("<2xT>; <Nx2xT>", "vector.insert %a, %b[0] : <2xT> into <Nx2xT>", "<Nx2xT>"),
            ("<NxT>; <2xNxT>", "vector.insert %a, %b[1] : <NxT> into <2xNxT>", "<2xNxT>"),
            ("<2NxT>", "vector.scalable.extract %a[1] : <1xT> from <2NxT>", "<1xT>"),
            ("<2NxT>", f"vector.scalable.extract %a[{n[1:-1]}] : <NxT> from <2NxT>", "<NxT>"),
            ("<NxT>; <2NxT>", f"vector.scalable.insert %a, %b[{n[1:-1]}] : <NxT> into <2NxT>", "<2NxT>"),
            ("<2xT>; <2NxT>", "vector.scalable.insert %a, %b[0] : <2xT> into <2NxT>", "<2NxT>"),
            ("<3xNxT>", "vector.extract_strided_slice %a {offsets = [1], sizes = [2], strides = [1]} : <3xNxT> to <2xNxT>", "<2xNxT>"),
            ("<NxT>; <2xNxT>", "vector.insert_strided_slice %a, %b {offsets = [1, 0], strides = [1]} : <NxT> into <2xNxT>", "<2xNxT>"),
            ("<NxT>", "%m = memref.alloca() : memref<2xvector<NxT>>\nmemref.store %a, %m[%c1] : memref<2xvector<NxT>>\n%r = memref.load %m[%c1] : memref<2xvector<NxT>>", "<NxT>"),
        ],
        n,
        t,
    )  # fmt: skip


def masks(n):
    return _filled(
        [
            ("", "vector.step : <Nxindex>", "<Nxindex>"),
            ("index", "vector.create_mask %a : <Nxi1>", "<Nxi1>"),
            ("index; index", "vector.create_mask %a, %b : <3xNxi1>", "<3xNxi1>"),
            ("index", "vector.create_mask %c3, %a : <Nx3xi1>", "<Nx3xi1>"),
            ("", f"vector.constant_mask [1, {n[1:-1]}] : <2xNxi1>", "<2xNxi1>"),
            ("<Nxi16>", "vector.bitcast %a : <Nxi16> to <2Nxi8>", "<2Nxi8>"),
            ("<Nx2xi16>", "vector.bitcast %a : <Nx2xi16> to <Nx1xi32>", "<Nx1xi32>"),
        ],
        n,
        "",
    )


def memory(n, t):
    rows, columns = "memref<3x41xT>", "memref<41x3xT>"
    flipped = "{permutation_map = affine_map<(i, j) -> (j, i)>}"
    repeated = "{permutation_map = affine_map<(i, j) -> (i, 0)>, in_bounds = [false, true]}"
    flat = "memref<600xT>"
    steps = "%s = vector.step : <Nxindex>\n%at = arith.addi %s, %s : <Nxindex>\n"
    return _filled(
        [
            (f"{rows}; T", f"%r = vector.transfer_read %a[%c1, %c3], %b : {rows}, <3xNxT>\nvector.transfer_write %r, %a[%c0, %c1] : <3xNxT>, {rows}", "<3xNxT>"),
            (f"{columns}; T; <Nx2xi1>", f"%r = vector.transfer_read %a[%c1, %c0], %b, %c {flipped} : {columns}, <2xNxT>\nvector.transfer_write %r, %a[%c3, %c1], %c {flipped} : <2xNxT>, {columns}", "<2xNxT>"),
            (f"{columns}; T", f"vector.transfer_read %a[%c1, %c1], %b {repeated} : {columns}, <Nx2xT>", "<Nx2xT>"),
            (f"{rows}; T", f"vector.transfer_read %a[%c1, %c1], %b {repeated} : {rows}, <3xNxT>", "<3xNxT>"),
            (flat, f"%r = vector.load %a[%c3] : {flat}, <NxT>\nvector.store %r, %a[%c0] : {flat}, <NxT>", "<NxT>"),
            (f"{flat}; <Nxi1>; <NxT>", f"%r = vector.maskedload %a[%c3], %b, %c : {flat}, <Nxi1>, <NxT> into <NxT>\nvector.maskedstore %a[%c0], %b, %r : {flat}, <Nxi1>, <NxT>", "<NxT>"),
            (f"{flat}; <Nxi1>; <NxT>", f"{steps}%r = vector.gather %a[%c3][%at], %b, %c : {flat}, <Nxindex>, <Nxi1>, <NxT> into <NxT>\nvector.scatter %a[%c0][%at], %b, %c : {flat}, <Nxindex>, <Nxi1>, <NxT>", "<NxT>"),
        ],
        n,
        t,
    )  # fmt: skip


def _contraction(spec, scaled):
    operands = re.split(",|->", spec)
    dims = sorted(set("".join(operands)))

    def type(axes, scalar="T"):
        sizes = "".join("Nx" if axis == scaled else "2x" for axis in axes)
        return f"<{sizes}{scalar}>" if axes else scalar

    lhs, rhs, acc = map(type, operands)
    maps = ", ".join(f"affine_map<({', '.join(dims)}) -> ({', '.join(o)})>" for o in operands)
    kinds = ", ".join('"parallel"' if dim in operands[2] else '"reduction"' for dim in dims)
    op = f"vector.contract {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} %a, %b, %c : {lhs}, {rhs} into {acc}"
    mask = type(dims, "i1")
    return f"{lhs}; {rhs}; {acc}; {mask}", f"vector.mask %d {{ {op} }} : {mask} -> {acc}", acc


def reductions(n, t):
    def multi(source, axes, result):
        return (
            f"{source}; {result}",
            f"vector.multi_reduction <add>, %a, %b {axes} : {source} to {result}",
            result,
        )

    def scan(source, axis, initial, inclusive):
        op = f"vector.scan <add>, %a, %b {{inclusive = {inclusive}, reduction_dim = {axis}}} : {source}, {initial}"
        return f"{source}; {initial}", f"%r, %s = {op}", source

    kinds = [
        kind
        for kind in (FLOAT_KINDS if "f" in t else INTEGER_KINDS)
        if (kind, t[0]) != ("mul", "f")
    ]
    masked = "vector.mask %c {{ vector.reduction <{}>, %a, %b : <NxT> into T }} : <Nxi1> -> T"
    cases = [("<NxT>; T; <Nxi1>", masked.format(kind), "T") for kind in kinds]
    cases += [
        multi("<2xNxT>", [0], "<NxT>"),
        multi("<2xNxT>", [1], "<2xT>"),
        multi("<2xNx3xT>", [0, 1], "<3xT>"),
        multi("<2xNx3xT>", [0], "<Nx3xT>"),
        multi("<Nx2xT>", [0, 1], "T"),
        scan("<2xNxT>", 1, "<2xT>", "true"),
        scan("<Nx2xT>", 0, "<2xT>", "false"),
        scan("<Nx3xT>", 1, "<NxT>", "false"),
        ("<2xT>; <NxT>; <2xNxT>", "vector.outerproduct %a, %b, %c : <2xT>, <NxT>", "<2xNxT>"),
        ("<NxT>; T", "vector.outerproduct %a, %b : <NxT>, T", "<NxT>"),
    ]
    specs = [("mk,kn->mn", "n"), ("mk,kn->mn", "m"), ("mk,kn->mn", "k"), ("k,k->", "k")]
    return _filled(cases + [_contraction(*spec) for spec in specs], n, t)


def elementwise(n, t):
    def ops(arity, names, dialect="arith"):
        operands = ", ".join(["%a", "%b", "%c"][:arity])
        return [
            ("; ".join(["<NxT>"] * arity), f"{dialect}.{name} {operands} : <NxT>", "<NxT>")
            for name in names.split()
        ]

    def casts(pairs):
        return [
            ("<NxT>", f"arith.{name} %a : <NxT> to <Nx{to}>", f"<Nx{to}>") for name, to in pairs
        ]

    width, is_float = parse_type(t).width, "f" in t
    compare = "arith.cmpf olt" if is_float else "arith.cmpi slt"
    cases = [
        (
            "<NxT>; <NxT>",
            f"%m = {compare}, %a, %b : <NxT>\n%r = arith.select %m, %a, %b : <Nxi1>, <NxT>",
            "<NxT>",
        )
    ]
    if is_float:
        cases += ops(2, "addf subf mulf divf remf maximumf minimumf maxnumf minnumf") + ops(
            1, "negf"
        )
        cases += ops(
            1, "absf ceil floor round roundeven trunc exp tanh erf sin atan log sqrt rsqrt", "math"
        )
        cases += ops(2, "copysign powf atan2", "math") + ops(3, "fma", "math")
        cases += [("<NxT>; <Nxi32>", "math.fpowi %a, %b : <NxT>, <Nxi32>", "<NxT>")]
        cases += [("<NxT>", "math.isfinite %a : <NxT>", "<Nxi1>")]
        others = {"f8E5M2": 8, "f16": 16, "bf16": 16, "f32": 32, "f64": 64}
        cases += casts(
            ("extf" if w > width else "truncf", to) for to, w in others.items() if w != width
        )
        cases += casts(("fptosi", to) for to in ("i8", "i32", "i64"))
    else:
        cases += ops(2, "addi subi muli andi ori xori maxsi minui")
        cases += ops(1, "absi ctlz cttz ctpop", "math")
        if width > 1:
            cases += ops(2, "divsi divui remsi remui ceildivsi floordivsi") + ops(
                2, "ipowi", "math"
            )
        cases += [
            ("<NxT>; <NxT>", f"%s, %r = arith.mul{s}i_extended %a, %b : <NxT>", "<NxT>")
            for s in "su"
        ]
        if t != "index":
            cases += casts(
                ("extsi" if w > width else "trunci", f"i{w}") for w in (1, 8, 32, 64) if w != width
            )
            cases += casts((f"{s}itofp", to) for s in "su" for to in ("f16", "f32", "f64"))
    return _filled(cases, n, t)


def rarities(n, t):
    """Ops for which few machines have an instruction."""
    one, two, flat = "<NxT>", "<NxT>; <NxT>", "memref<600xT>"
    cases = [(f"{two}; i1", "arith.select %c, %a, %b : <NxT>", one)]
    if "f" in t:
        size = "%s = math.absf %a : <NxT>\n%r = "
        cases += [
            (one, f"{size}arith.fptoui %s : <NxT> to <Nx{to}>", f"<Nx{to}>")
            for to in ("i16", "i64")
        ]
        cases += [
            (one, f"{size}math.{name} %s : <NxT>", one)
            for name in ("exp2", "log2", "cbrt", "tan", "asinh", "expm1")
        ]
        cases += [
            (two, f"arith.cmpf {test}, %a, %b : <NxT>", "<Nxi1>")
            for test in ("ueq", "one", "uno", "ule")
        ]
        cases += [("<Nxi1>", "arith.uitofp %a : <Nxi1> to <NxT>", one)]
    else:
        cases += [(two, "%s, %r = arith.addui_extended %a, %b : <NxT>, <Nxi1>", "<Nxi1>")]
        cases += [(one, "arith.index_cast %a : <NxT> to <Nxindex>", "<Nxindex>")]
        cases += [(one, "arith.sitofp %a : <NxT> to <Nxbf16>", "<Nxbf16>")]
    if t[0] == "i" and t != "i1":
        three = "%k = arith.constant dense<3> : <NxT>\n%r = "
        names = ("shli", "shrsi", "shrui", "divsi", "remui", "ceildivui")
        cases += [(one, f"{three}arith.{name} %a, %k : <NxT>", one) for name in names]
    cases += [
        (
            f"{flat}; <Nxi1>; <NxT>; <Nx{index}>",
            f"vector.gather %a[%c3][%d], %b, %c : {flat}, <Nx{index}>, <Nxi1>, <NxT> into <NxT>",
            one,
        )
        for index in ("i8", "i32")
    ]
    return _filled(cases, n, t)
