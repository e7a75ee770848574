"""A model as linalg. StableHLO and TOSA keep that for what they cannot say as simply."""

import itertools
import math

import numpy as np

from .graphs import Node, Writer, is_open, variables_of

_LOWEST = "0xFF800000"
_BINARY = {"add": "addf", "sub": "subf", "mul": "mulf", "div": "divf", "max": "maximumf"}
_UNARY = {
    "relu": "%z = arith.constant 0.0 : f32 %r = arith.maximumf %x0, %z : f32",
    "sigmoid": """%u = arith.constant 1.0 : f32 %n = arith.negf %x0 : f32 %e = math.exp %n : f32
      %d = arith.addf %u, %e : f32 %r = arith.divf %u, %d : f32""",
    "abs": "%r = math.absf %x0 : f32",
}
_MULTIPLY_ADD = "%p = arith.mulf %x0, %x1 : f32 %r = arith.addf %out, %p : f32"


def _listed(items):
    return ", ".join(map(str, items))


def _tensor(shape, element="f32"):
    return f"tensor<{''.join('?x' if is_open(n) else f'{n}x' for n in shape)}{element}>"


def _type(node):
    return _tensor(node.shape, "i32" if node.is_index else "f32")


def _dense(data, element="f32"):
    return f'dense<"0x{data.tobytes().hex()}"> : {_tensor(data.shape, element)}'


def _loops(rank):
    return [f"d{axis}" for axis in range(rank)]


class Linalg(Writer):
    """A value is its name. `types` has the type of each."""

    def __init__(self):
        super().__init__()
        self.lines, self.types, self.shapes = [], {}, {}

    def module(self, entries):
        declared = [self.declare(**each.attributes) for each in variables_of(entries)]
        return "\n".join([*declared, *map(self.function, entries)])

    def function(self, entry):
        self.lines, self.values = [], {x: self.named(_type(x), x.shape) for x in entry.inputs}
        parameters = []
        for x in entry.inputs:
            names = _listed(f'"{size if is_open(size) else ""}"' for size in x.shape)
            parameters.append(f"{self.values[x]}: {_type(x)} {{insitu.dims = [{names}]}}")
        results = list(map(self.value, entry.results))
        for variable, new in entry.stores.items():
            self.store(variable.attributes["name"], self.value(new))
        head = f"@{entry.name}({_listed(parameters)}) -> ({_listed(map(_type, entry.results))})"
        return "\n".join(
            [f"func.func {head} {{", *self.lines, f"return {self.typed(*results)}\n}}"]
        )

    def named(self, type, shape=()):
        name = f"%v{len(self.types)}"
        self.types[name], self.shapes[name] = type, tuple(shape)
        return name

    def emit(self, text, shape=(), type=None):
        """In `text`, `$` stands for the type of the result."""
        name = self.named(type or _tensor(shape), shape)
        self.lines.append(f"{name} = {text.replace('$', self.types[name])}")
        return name

    def call(self, head, operands, shape, attributes="", type=None):
        types = _listed(self.types[x] for x in operands)
        return self.emit(f"{head} {_listed(operands)}{attributes} : ({types}) -> $", shape, type)

    def typed(self, *names):
        return f"{_listed(names)} : {_listed(self.types[name] for name in names)}"

    def scalar(self, number, type="index"):
        return self.emit(f"arith.constant {number} : $", type=type)

    def size(self, x, axis):
        if not is_open(size := self.shapes[x][axis]):
            return size
        return self.emit(f"tensor.dim {x}, {self.scalar(axis)} : {self.types[x]}", type="index")

    def empty(self, shape, operands, start=None, known=()):
        sizes = dict(known)
        for size in filter(is_open, shape):
            if size not in sizes:
                x = next(x for x in operands if size in self.shapes[x])
                sizes[size] = self.size(x, self.shapes[x].index(size))
        empty = self.emit(
            f"tensor.empty({_listed(sizes[n] for n in shape if is_open(n))}) : $", shape
        )
        return empty if start is None else self.into("fill", [self.scalar(start, "f32")], empty)

    def into(self, name, operands, dest, attributes=""):
        parts = f"ins({self.typed(*operands)}) outs({self.typed(dest)})"
        return self.emit(f"linalg.{name} {attributes} {parts} -> $", self.shapes[dest])

    def generic(self, shape, reads, body, written=None, summed=(), start=None):
        """`reads` pairs each operand with its indices."""
        written, operands = written or _loops(len(shape)), [x for x, _ in reads]
        places, dest = [*(at for _, at in reads), written], self.empty(shape, operands, start)
        loops = sorted({*written, *summed})
        maps = _listed(f"affine_map<({_listed(loops)}) -> ({_listed(at)})>" for at in places)
        kinds = _listed('"reduction"' if loop in summed else '"parallel"' for loop in loops)
        arguments = _listed(f"%x{i}: {self.types[x][-4:-1]}" for i, x in enumerate(operands))
        return self.emit(
            f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
    ins({self.typed(*operands)}) outs({self.typed(dest)}) {{
    ^bb0({arguments}, %out: f32): {body} linalg.yield %r : f32 }} -> $""",
            shape,
        )

    def each(self, body, *operands):
        shape = self.shapes[operands[0]]
        pairs = list(zip(_loops(len(shape)), shape))

        def indices(own):
            return [d if n == size else 0 for (d, size), n in zip(pairs[-len(own) :], own)]

        return self.generic(shape, [(x, indices(self.shapes[x])) for x in operands], body)

    def declare(self, name, initial):
        return f"ml_program.global private mutable @{name}({_dense(initial)}) : {_tensor(initial.shape)}"

    def variable(self, node, name, initial):
        return self.emit(f"ml_program.global_load @{name} : $", node.shape)

    def store(self, name, x):
        self.lines.append(f"ml_program.global_store @{name} = {self.typed(x)}")

    def constant(self, _, data):
        return self.emit(f"arith.constant {_dense(data)}", data.shape)

    def converted(self, x, element):
        name, shape = "extf" if element == "f32" else "truncf", self.shapes[x]
        return self.emit(f"arith.{name} {self.typed(x)} to $", shape, _tensor(shape, element))

    def halves(self, node, data, element):
        text, type = f"arith.constant {_dense(data, element)}", _tensor(node.shape, element)
        return self.converted(self.emit(text, node.shape, type), "f32")

    def half(self, node, x, element, squares):
        x = self.converted(x, element)
        x = self.emit(f"arith.mulf {x}, {x} : $", node.shape, self.types[x]) if squares else x
        return self.converted(x, "f32")

    def unary(self, _, x, kind):
        return self.each(_UNARY.get(kind, f"%r = math.{kind} %x0 : f32"), x)

    def binary(self, _, x, y, kind):
        return self.each(f"%r = arith.{_BINARY[kind]} %x0, %x1 : f32", x, y)

    def causal(self, node, x):
        rank = len(node.shape)
        body = f"""%i = linalg.index {rank - 2} : index %j = linalg.index {rank - 1} : index
      %c = arith.cmpi ule, %j, %i : index %l = arith.constant {_LOWEST} : f32
      %r = arith.select %c, %x0, %l : f32"""
        return self.each(body, x)

    def reduce(self, node, x, kind, axes):
        total = self.total(node, x, "max" if kind == "max" else "add", axes)
        if kind != "mean":
            return total
        for size in (self.size(x, axis) for axis in axes):
            if is_open(size):
                count = self.emit(f"arith.index_cast {size} : index to i32", type="i32")
                count = self.emit(f"arith.sitofp {count} : i32 to f32", type="f32")
            else:
                count = self.scalar(f"{size}.0", "f32")
            total = self.each(f"%r = arith.divf %x0, {count} : f32", total)
        return total

    def total(self, node, x, kind, axes):
        loops = _loops(len(node.shape))
        kept = [axis for axis in range(len(loops)) if axis not in axes]
        total = self.generic(
            [node.shape[axis] for axis in kept],
            [(x, loops)],
            f"%r = arith.{_BINARY[kind]} %out, %x0 : f32",
            [loops[axis] for axis in kept],
            [loops[axis] for axis in axes],
            _LOWEST if kind == "max" else "0.0",
        )
        return self.with_ones(total, kept, node.shape)

    def with_ones(self, x, kept, shape):
        ends = [0, *kept[1:], len(shape)]
        return self.expanded(x, [list(range(*pair)) for pair in itertools.pairwise(ends)], shape)

    def expanded(self, x, groups, shape):
        sizes = [self.size(x, self.shapes[x].index(n)) if is_open(n) else n for n in shape]
        text = f"{x} {groups} output_shape [{_listed(sizes)}] : {self.types[x]} into $"
        return self.emit(f"tensor.expand_shape {text}", shape)

    def reshape(self, node, x, kept):
        def groups(shape):
            return [*([axis] for axis in range(kept)), list(range(kept, len(shape)))]

        old = self.shapes[x]
        if len(old) > kept + 1:
            text = f"tensor.collapse_shape {x} {groups(old)} : {self.types[x]} into $"
            x = self.emit(text, [*old[:kept], math.prod(old[kept:])])
        return self.expanded(x, groups(node.shape), node.shape) if len(node.shape) > kept + 1 else x

    def transpose(self, node, x, order):
        parts = f"ins({self.typed(x)}) outs({self.typed(self.empty(node.shape, [x]))})"
        return self.emit(f"linalg.transpose {parts} permutation = {list(order)}", node.shape)

    def slice(self, node, x, axis, start, stop):
        axes = range(len(node.shape))
        sizes = _listed(stop - start if i == axis else self.size(x, i) for i in axes)
        box = f"{[start * (i == axis) for i in axes]} [{sizes}] {[1 for _ in axes]}"
        return self.emit(f"tensor.extract_slice {x}{box} : {self.types[x]} to $", node.shape)

    def concatenate(self, node, x, y, axis):
        return self.call(f"tensor.concat dim({axis})", [x, y], node.shape)

    def take(self, node, x, indices, axis):
        rank, end = len(node.shape), axis + len(self.shapes[indices])
        others = [*range(axis), *range(end, rank)]
        at = [f"%i{i}" for i in others]
        at.insert(axis, "%at")
        body = "".join(f"%i{i} = linalg.index {i} : index " for i in others)
        body += f"""%at = arith.index_cast %x0 : i32 to index
      %r = tensor.extract {x}[{_listed(at)}] : {self.types[x]}"""
        reads = [(indices, _loops(rank)[axis:end])]
        if any(map(is_open, self.shapes[x])):  # It is read only for its sizes.
            like = self.empty(node.shape, [x])
            reads.append((like, _loops(rank)))
        return self.generic(node.shape, reads, body)

    def update(self, node, x, row, at):
        at = self.emit(f"tensor.extract {at}[{self.scalar(0)}] : {self.types[at]}", type="i32")
        at = self.emit(f"arith.index_cast {at} : i32 to index", type="index")
        box = f"[{at}, 0] [1, {node.shape[1]}] [1, 1] : {self.types[row]} into $"
        return self.emit(f"tensor.insert_slice {row} into {x}{box}", node.shape)

    def matmul(self, node, x, y, transposed):
        *batch, row, column = _loops(len(node.shape))
        if not batch and not transposed:
            return self.into("matmul", [x, y], self.empty(node.shape, [x, y], "0.0"))
        right = batch * (len(self.shapes[y]) > 2) + ["k", column][:: -1 if transposed else 1]
        reads = [(x, [*batch, row, "k"]), (y, right)]
        return self.generic(node.shape, reads, _MULTIPLY_ADD, summed="k", start="0.0")

    def slide(self, name, node, x, weight, windows, start):
        known = {}
        for axis, w in enumerate(windows, 1):
            if is_open(node.shape[axis]) and w.stride > 1:
                text = (
                    f"affine.apply affine_map<(n) -> (n ceildiv {w.stride})>({self.size(x, axis)})"
                )
                known[node.shape[axis]] = self.emit(text, type="index")
        dest = self.empty(node.shape, [x], start, known)
        if any(pads := [0, *(w.pad for w in windows), 0]):
            shape = [n if is_open(n) else n + 2 * pad for n, pad in zip(self.shapes[x], pads)]
            x = self.emit(
                f"""tensor.pad {x} low{pads} high{pads} {{
    ^bb0(%n: index, %i: index, %j: index, %k: index): %p = arith.constant {start} : f32
    tensor.yield %p : f32 }} : {self.types[x]} to $""",
                shape,
            )
        steps = f"""{{strides = dense<{[w.stride for w in windows]}> : tensor<2xi64>,
    dilations = dense<{[w.dilation for w in windows]}> : tensor<2xi64>}}"""
        return self.into(name, [x, weight], dest, steps)

    def convolution(self, node, x, weight, windows):
        return self.slide("conv_2d_nhwc_hwcf", node, x, weight, windows, "0.0")

    def depthwise(self, node, x, weight, windows):
        shape = self.shapes[weight]
        weight = Linalg.reshape(self, Node("reshape", [*shape[:2], shape[3]]), weight, 2)
        return self.slide("depthwise_conv_2d_nhwc_hwc", node, x, weight, windows, "0.0")

    def pool(self, node, x, kind, windows):
        taps = self.empty([w.size for w in windows], [])
        if kind == "max":
            return self.slide("pooling_nhwc_max", node, x, taps, windows, _LOWEST)
        count = self.scalar(f"{math.prod(self.shapes[taps])}.0", "f32")
        sums = self.slide("pooling_nhwc_sum", node, x, taps, windows, "0.0")
        return self.each(f"%r = arith.divf %x0, {count} : f32", sums)

    def loop(self, node, x, parameter, body, trips):
        first, last, step = map(self.scalar, (0, trips, 1))
        carried, counter = self.named(_type(node), node.shape), self.named("index")
        head = f"scf.for {counter} = {first} to {last} step {step} iter_args({carried} = {x})"
        result = self.emit(f"{head} -> $ {{", node.shape)
        self.lines.append(f"scf.yield {self.typed(self.within(parameter, carried, body))} }}")
        return result


def _is_static(*nodes):
    return not any(is_open(size) for node in nodes for size in node.shape)


class StableHlo(Linalg):
    def op(self, name, operands, shape, attributes="", type=None):
        return self.call(f"stablehlo.{name}", operands, shape, attributes, type)

    def number(self, text, element="f32"):
        return self.emit(f"stablehlo.constant dense<{text}> : $", type=_tensor([], element))

    def constant(self, _, data):
        return self.emit(f"stablehlo.constant {_dense(data)}", data.shape)

    def converted(self, x, element):
        return self.op("convert", [x], self.shapes[x], type=_tensor(self.shapes[x], element))

    def unary(self, node, x, kind):
        if kind == "relu":
            return self.binary(node, x, self.number("0.0"), "max")
        return self.op(
            {"sigmoid": "logistic", "exp": "exponential"}.get(kind, kind), [x], node.shape
        )

    def binary(self, node, x, y, kind):
        name = {"sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum"}.get(
            kind, kind
        )
        if self.shapes[y] == node.shape:
            return self.op(name, [x, y], node.shape)
        return self.call(f"chlo.broadcast_{name}", [x, y], node.shape)

    def total(self, node, x, kind, axes):
        start, name = (
            self.number(_LOWEST if kind == "max" else "0.0"),
            kind.replace("max", "maximum"),
        )
        kept = [axis for axis in range(len(node.shape)) if axis not in axes]
        text = f"""stablehlo.reduce({x} init: {start}) applies stablehlo.{name}
    across dimensions = {list(axes)} : ({self.types[x]}, tensor<f32>) -> $"""
        return self.with_ones(self.emit(text, [node.shape[i] for i in kept]), kept, node.shape)

    def reshape(self, node, x, kept):
        return (
            self.op("reshape", [x], node.shape)
            if _is_static(node)
            else super().reshape(node, x, kept)
        )

    def transpose(self, node, x, order):
        return self.op("transpose", [x], node.shape, f", dims = {list(order)}")

    def concatenate(self, node, x, y, axis):
        return self.op("concatenate", [x, y], node.shape, f", dim = {axis}")

    def update(self, node, x, row, at):
        at = self.op("slice", [at], [1], " [0:1]", "tensor<1xi32>")
        at = [self.op("reshape", [at], [], type="tensor<i32>"), self.number(0, "i32")]
        return self.op("dynamic_update_slice", [x, row, *at], node.shape)

    def matmul(self, node, x, y, transposed):
        rank = len(self.shapes[y])
        batch, summed = list(range(rank - 2)), rank - 2 + transposed
        axes = f", batching_dims = {batch} x {batch}" * bool(batch)
        axes += f", contracting_dims = [{len(node.shape) - 1}] x [{summed}]"
        return self.op("dot_general", [x, y], node.shape, axes)

    def convolution(self, node, x, weight, windows, groups=1):
        text = f"""stablehlo.convolution({x}, {weight})
    dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
    window = {{stride = {[w.stride for w in windows]}, pad = {[[w.pad] * 2 for w in windows]},
    rhs_dilate = {[w.dilation for w in windows]}}}
    {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}}
    : ({self.types[x]}, {self.types[weight]}) -> $"""
        return self.emit(text, node.shape)

    def depthwise(self, node, x, weight, windows):
        return self.convolution(node, x, weight, windows, node.shape[-1])


class Tosa(Linalg):
    def op(self, name, operands, shape, attributes=""):
        return self.call(f"tosa.{name}", operands, shape, f" {{{attributes}}}")

    def shape(self, sizes):
        values = f"{{values = dense<{list(sizes)}> : tensor<{len(sizes)}xindex>}}"
        return self.emit(f"tosa.const_shape {values} : () -> $", type=f"!tosa.shape<{len(sizes)}>")

    def zeros(self, *shape):
        return self.constant(None, np.zeros(shape, np.float32))

    def reshaped(self, x, shape):
        return self.op("reshape", [x, self.shape([-1 if is_open(n) else n for n in shape])], shape)

    def declare(self, name, initial):
        return f"tosa.variable @{name} = {_dense(initial)}"

    def variable(self, node, name, initial):
        return self.emit(f"tosa.variable_read @{name} : $", node.shape)

    def store(self, name, x):
        self.lines.append(f"tosa.variable_write @{name}, {self.typed(x)}")

    def constant(self, _, data):
        return self.emit(f'"tosa.const"() <{{values = {_dense(data)}}}> : () -> $', data.shape)

    def converted(self, x, element):
        return self.call("tosa.cast", [x], self.shapes[x], type=_tensor(self.shapes[x], element))

    def unary(self, node, x, kind):
        if kind == "relu":
            return self.op(
                "clamp", [x], node.shape, "min_val = 0.0 : f32, max_val = 0x7F800000 : f32"
            )
        return self.op(kind, [x], node.shape)

    def binary(self, node, x, y, kind):
        if missing := len(node.shape) - len(self.shapes[y]):
            y = self.reshaped(y, [*[1] * missing, *self.shapes[y]])
        if kind == "div":
            kind, y = "mul", self.op("reciprocal", [y], self.shapes[y])
        if kind == "mul":
            shift = '"tosa.const"() <{values = dense<0> : $}> : () -> $'
            return self.op("mul", [x, y, self.emit(shift, type="tensor<1xi8>")], node.shape)
        return self.op(kind.replace("max", "maximum"), [x, y], node.shape)

    def total(self, node, x, kind, axes):
        for axis in axes:
            shape = [1 if i == axis else size for i, size in enumerate(self.shapes[x])]
            x = self.op(f"reduce_{kind.replace('add', 'sum')}", [x], shape, f"axis = {axis} : i32")
        return x

    def reshape(self, node, x, kept):
        if sum(map(is_open, node.shape)) > 1:
            return super().reshape(node, x, kept)
        return self.reshaped(x, node.shape)

    def transpose(self, _, x, order):
        shape = [self.shapes[x][axis] for axis in order]
        return self.op("transpose", [x], shape, f"perms = array<i32: {_listed(order)}>")

    def slice(self, node, x, axis, start, stop):
        if not _is_static(node):
            return super().slice(node, x, axis, start, stop)
        starts = self.shape([start * (i == axis) for i in range(len(node.shape))])
        return self.op("slice", [x, starts, self.shape(node.shape)], node.shape)

    def concatenate(self, node, x, y, axis):
        return self.op("concat", [x, y], node.shape, f"axis = {axis} : i32")

    def matmul(self, node, x, y, transposed):
        (*rows, size), rank = self.shapes[x], len(self.shapes[y])
        if rank > 3 or (rank == 2 and sum(map(is_open, rows)) > 1):
            return super().matmul(node, x, y, transposed)
        y = self.transpose(None, y, [*range(rank - 2), rank - 1, rank - 2]) if transposed else y
        zeros = [self.zeros(1)] * 2
        if rank == 3:
            return self.op("matmul", [x, y, *zeros], node.shape)
        count = "rows" if any(map(is_open, rows)) else math.prod(rows)
        operands = self.reshaped(x, [1, count, size]), self.reshaped(y, [1, *self.shapes[y]])
        product = self.op("matmul", [*operands, *zeros], [1, count, node.shape[-1]])
        return self.reshaped(product, node.shape)

    def windowed(self, name, node, operands, windows, **more):
        """TOSA wants the last window to end where the padded input does."""
        pads = []
        for w, length in zip(windows, self.shapes[operands[0]][1:3]):
            unused = (
                0
                if w.stride == 1
                else None
                if is_open(length)
                else (length - w.shrinkage - 1) % w.stride
            )
            if unused is None or unused > w.pad:
                return None
            pads += [w.pad, w.pad - unused]
        arrays = {"pad": pads, "stride": [w.stride for w in windows], **more}
        text = _listed(f"{key} = array<i64: {_listed(each)}>" for key, each in arrays.items())
        return self.op(name, operands, node.shape, text + ", acc_type = f32" * (len(operands) > 1))

    def convolved(self, name, node, x, weight, order, windows):
        weight, zero = self.transpose(None, weight, order), self.zeros(1)
        operands = [x, weight, self.zeros(node.shape[-1]), zero, zero]
        return self.windowed(name, node, operands, windows, dilation=[w.dilation for w in windows])

    def convolution(self, node, x, weight, windows):
        found = self.convolved("conv2d", node, x, weight, [3, 0, 1, 2], windows)
        return found or super().convolution(node, x, weight, windows)

    def depthwise(self, node, x, weight, windows):
        found = self.convolved("depthwise_conv2d", node, x, weight, [0, 1, 3, 2], windows)
        return found or super().depthwise(node, x, weight, windows)

    def pool(self, node, x, kind, windows):
        name, more = ("max_pool2d", []) if kind == "max" else ("avg_pool2d", [self.zeros(1)] * 2)
        found = self.windowed(name, node, [x, *more], windows, kernel=[w.size for w in windows])
        return found or super().pool(node, x, kind, windows)


def write(case, _):
    writer = {"linalg": Linalg, "stablehlo": StableHlo, "tosa": Tosa}[case.source]
    return writer().module(case.entries)
