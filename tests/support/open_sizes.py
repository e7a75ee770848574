"""Random StableHLO programs whose sizes are open, and computed in i32 as exporters do.

A size is a Python expression of `a` and `b`. Elements are small integers, so sums are exact.
"""

import ast
import random

_OPS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.FloorDiv: "divide"}
ARGUMENTS = [("a", "b"), ("a", "4"), ("b", "4"), ("4", "3"), ("b",)]
_I32 = "tensor<i32>"


def _type(shape):
    return f"tensor<{''.join(f'{n}x' if n.isdigit() else '?x' for n in shape)}f32>"


class _Writer:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.shapes = {f"%x{i}": shape for i, shape in enumerate(ARGUMENTS)}
        self.types = {name: _type(shape) for name, shape in self.shapes.items()}
        self.zero = self.op("constant", [], "tensor<f32>", "value = dense<0.0> : tensor<f32>")

    def op(self, name, operands, type, props="", region=""):
        value, types = f"%v{len(self.lines)}", ", ".join(self.types[v] for v in operands)
        call = f'"stablehlo.{name}"({", ".join(operands)}) {region} {{{props}}}'
        self.lines.append(f"{value} = {call} : ({types}) -> {type}")
        self.types[value] = type
        return value

    def array(self, name, operands, shape, props="", region=""):
        value = self.op(name, operands, _type(shape), props, region)
        self.shapes[value] = tuple(shape)
        return value

    def number(self, node):
        if isinstance(node, ast.BinOp):
            return self.op(_OPS[type(node.op)], [*map(self.number, (node.left, node.right))], _I32)
        if isinstance(node, ast.Constant):
            return self.op("constant", [], _I32, f"value = dense<{node.value}> : {_I32}")
        places = [(i, s.index(node.id)) for i, s in enumerate(ARGUMENTS) if node.id in s]
        argument, axis = self.random.choice(places)
        return self.op("get_dimension_size", [f"%x{argument}"], _I32, f"dimension = {axis}")

    def listed(self, sizes):
        numbers = (self.number(ast.parse(size, mode="eval").body) for size in sizes)
        parts = [self.op("reshape", [number], "tensor<1xi32>") for number in numbers]
        return self.op("concatenate", parts, f"tensor<{len(parts)}xi32>", "dimension = 0")

    def step(self, x):
        shape, pick = self.shapes[x], self.random.choice
        rank = len(shape)
        axis = self.random.randrange(rank)
        size, before, after = shape[axis], shape[:axis], shape[axis + 1 :]
        adding = (
            "({^bb(%p: tensor<f32>, %q: tensor<f32>): %r = stablehlo.add %p, %q : tensor<f32>\n"
            "stablehlo.return %r : tensor<f32>})"
        )

        def along(own, others="0"):
            return self.listed([own if i == axis else others for i in range(rank)])

        def spread(value, wanted, axes):
            props = f"broadcast_dimensions = array<i64: {', '.join(map(str, axes))}>"
            return self.array(
                "dynamic_broadcast_in_dim", [value, self.listed(wanted)], wanted, props
            )

        def reshaped(value, wanted):
            return self.array("dynamic_reshape", [value, self.listed(wanted)], wanted)

        kind = pick(
            [
                "combine",
                "combine",
                "spread",
                "join",
                "split",
                "sum",
                "dot",
                "concat",
                "pad",
                "slice",
                "cumsum",
            ]
        )
        if kind == "combine":
            other = pick([v for v, own in self.shapes.items() if own in (shape, (size,))])
            other = spread(other, shape, range(rank) if self.shapes[other] == shape else [axis])
            return self.array(pick(["add", "maximum", "subtract"]), [x, other], shape)
        if kind == "spread" and rank < 3:
            wider = [*before, pick("ab2"), size, *after]
            return spread(x, wider, [i for i in range(rank + 1) if i != axis])
        if kind == "join" and after:
            flat = reshaped(x, [*before, f"({size}) * ({after[0]})", *after[1:]])
            return reshaped(flat, pick([shape, shape[::-1], self.shapes[flat]]))
        if kind == "split" and rank < 3:
            return reshaped(x, [*before, *(["2", "2"] if size == "4" else [size, "1"]), *after])
        if kind == "sum" and rank > 1:
            props = f"dimensions = array<i64: {axis}>"
            return self.array("reduce", [x, self.zero], [*before, *after], props, adding)
        if kind == "dot" and (fits := [i for i in range(4) if ARGUMENTS[i][0] == size]):
            i, numbers = pick(fits), f"lhs_contracting_dimensions = [{axis}]"
            props = f"dot_dimension_numbers = #stablehlo.dot<{numbers}, rhs_contracting_dimensions = [0]>"
            return self.array(
                "dot_general", [x, f"%x{i}"], [*before, *after, ARGUMENTS[i][1]], props
            )
        if kind == "concat":
            return self.array(
                "concatenate", [x, x], [*before, f"({size}) * 2", *after], f"dimension = {axis}"
            )
        if kind == "pad":
            low, high = pick([("1", "b"), ("a // 2", "0"), (f"0 - ({size}) // 2", "a")])
            operands = [x, self.zero, along(low), along(high), along("0")]
            return self.array(
                "dynamic_pad", operands, [*before, f"{low} + {size} + {high}", *after]
            )
        if kind == "slice":
            start = pick(["0", f"({size}) // 3"])
            operands = [x, along(start), self.listed(shape), along("1", "1")]
            return self.array(
                "real_dynamic_slice", operands, [*before, f"{size} - {start}", *after]
            )
        if kind == "cumsum":
            pairs = [end for i in range(rank) for end in (f"{size} - 1" if i == axis else "0", "0")]
            padding = self.op("reshape", [self.listed(pairs)], f"tensor<{rank}x2xi32>")
            operands = [x, self.zero, along(size, "1"), *[along("1", "1")] * 3, padding]
            return self.array("dynamic_reduce_window", operands, shape, region=adding)
        return self.array("abs", [x], shape)


def generate(seed, steps=6):
    writer = _Writer(seed)
    last = writer.random.choice(["%x0", "%x1", "%x2"])
    for _ in range(steps):
        last = writer.step(last)
    names = ([size * size.isalpha() for size in shape] for shape in ARGUMENTS)
    arguments = ", ".join(
        f"%x{i}: {writer.types[f'%x{i}']} {{insitu.dims = {own}}}".replace("'", '"')
        for i, own in enumerate(names)
    )
    type, body = writer.types[last], "\n".join(writer.lines)
    return f"func.func @main({arguments}) -> {type} {{\n{body}\nreturn {last} : {type}\n}}"
