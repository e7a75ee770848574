"""Random programs on buffers that free nothing, with every way of passing a buffer on."""

import random

import numpy as np

M = "memref<4xi32>"
SIGNATURE = f"%a: {M}, %b: {M}, %bits: i32"
PRELUDE = f'memref.global "private" constant @table : {M} = dense<[1, 2, 3, 4]>\n'


def arguments(bits):
    return [np.full(4, 5, np.int32), np.full(4, 7, np.int32), np.int32(bits)]


def generate(seed):
    """`@main(%a, %b, %bits)` returns buffers, and a checksum of all that it read on the way."""
    return _Writer(random.Random(seed)).module()


def _typed(values):
    return f"{', '.join(values)} : {_types(len(values))}"


def _types(count):
    return ", ".join([M] * count)


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.count = rng, [], 0

    def name(self, sigil="%v"):
        self.count += 1
        return f"{sigil}{self.count}"

    def names(self, count):
        return [self.name() for _ in range(count)]

    def value(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def pick(self, pool, count):
        return [self.rng.choice(pool[-self.rng.choice((2, 4, 99)) :]) for _ in range(count)]

    def module(self):
        self.result_counts = [self.rng.randint(1, 3) for _ in range(self.rng.randint(1, 3))]
        for index in range(len(self.result_counts)):
            self.function(index)
        counter = 'memref.global "private" @sum : memref<i32> = dense<0>\n'
        return PRELUDE + counter + "\n".join(self.lines)

    def function(self, index):
        self.index, count = index, self.result_counts[index]
        name = "@main" if not index else f"{self.rng.choice(('private ',) * 3 + ('',))}@f{index}"
        depth = ", %fuel: i32" if index else ""
        self.lines += [
            f"func.func {name}({SIGNATURE}{depth}) -> ({_types(count)}, i32) {{",
            *(f"%c{i} = arith.constant {i} : index" for i in range(4)),
            *(f"%i{i} = arith.constant {i} : i32" for i in (0, 1, 2, 3, 31)),
            "%sum = memref.get_global @sum : memref<i32>",
            *([] if index else ["%fuel = arith.constant 2 : i32"]),
        ]

        def leave(pool):
            total = self.value("memref.load %sum[] : memref<i32>")
            values = ", ".join([*self.pick(pool, count), total])
            self.lines.append(f"return {values} : {_types(count)}, i32")

        self.graph(["%a", "%b"], 2, leave)
        self.lines.append("}")

    def condition(self):
        """Depends on the input and on all that has been read, so it varies between trips."""
        total = self.value("memref.load %sum[] : memref<i32>")
        factor = self.value(f"arith.constant {self.rng.randrange(1 << 30) | 1} : i32")
        mixed = self.value(f"arith.addi {total}, %bits : i32")
        mixed = self.value(f"arith.muli {mixed}, {factor} : i32")
        return self.value(f"arith.cmpi slt, {mixed}, %i0 : i32")

    def trips(self):
        return self.value(
            f"arith.select {self.condition()}, %c{self.rng.randrange(3)}, %c3 : index"
        )

    def graph(self, pool, depth, leave):
        """Blocks that branch, merge, loop and leave early."""
        for _ in range(self.rng.choice((0, 0, 1, 2, 3))):
            pool = self.ops(pool, depth)
            left, right, after = (self.name("^bb") for _ in range(3))
            count, kind = self.rng.randint(1, 3), self.rng.randrange(4)
            merged = self.names(count)
            header = ", ".join(f"{value}: {M}" for value in merged)

            def jump(pool, count=count, after=after):
                return f"{after}({_typed(self.pick(pool, count))})"

            if kind == 0:
                trips, counter = self.trips(), self.name()
                first = ", ".join(self.pick(pool, count))
                self.lines.append(f"cf.br {left}({first}, %c0 : {_types(count)}, index)")
                self.lines.append(f"{left}({header}, {counter}: index):")
                pool = self.ops(pool + merged, depth)
                following = self.value(f"arith.addi {counter}, %c1 : index")
                more = self.value(f"arith.cmpi slt, {following}, {trips} : index")
                again = f"{', '.join(self.pick(pool, count))}, {following} : {_types(count)}, index"
                self.lines += [f"cf.cond_br {more}, {left}({again}), {after}", f"{after}:"]
                continue
            other = right if kind == 1 else jump(pool)
            if kind == 3:
                flag = self.value(f"arith.index_cast {self.trips()} : index to i32")
                cases = f"default: {left}, 1: {other}, 2: {jump(pool)}"
                self.lines.append(f"cf.switch {flag} : i32, [{cases}]")
            else:
                self.lines.append(f"cf.cond_br {self.condition()}, {left}, {other}")
            self.lines.append(f"{left}:")
            self.lines.append(f"cf.br {jump(self.ops(pool, depth))}")
            if kind == 1:
                self.lines.append(f"{right}:")
                inner = self.ops(pool, depth)
                leave(inner) if self.rng.random() < 0.4 else self.lines.append(
                    f"cf.br {jump(inner)}"
                )
            self.lines.append(f"{after}({header}):")
            pool = pool + merged
        leave(self.ops(pool, depth))

    def ops(self, pool, depth):
        pool = list(pool)
        simple = [self.alloc] * 3 + [self.read] * 2 + [self.view, self.select, self.foreign]
        nested = [self.branch, self.switch, self.loop, self.repeat, self.region, self.call]
        for _ in range(self.rng.randint(0, 4)):
            pool += self.rng.choice(simple + nested * bool(depth))(pool, depth - 1)
        return pool

    def alloc(self, pool, _):
        if self.rng.random() < 0.2:
            return [self.value(f"bufferization.clone {self.pick(pool, 1)[0]} : {M} to {M}")]
        buffer = self.value(f"memref.alloc() : {M}")
        content = self.value(f"arith.constant {self.count} : i32")
        self.lines.append(f"linalg.fill ins({content} : i32) outs({buffer} : {M})")
        return [buffer]

    def read(self, pool, _):
        element = self.value(f"memref.load {self.pick(pool, 1)[0]}[%c1] : {M}")
        total = self.value("memref.load %sum[] : memref<i32>")
        total = self.value(f"arith.muli {total}, %i31 : i32")
        total = self.value(f"arith.addi {total}, {element} : i32")
        self.lines.append(f"memref.store {total}, %sum[] : memref<i32>")
        return []

    def view(self, pool, _):
        other = self.rng.choice(("memref<*xi32>", "memref<?xi32, strided<[?], offset: ?>>"))
        cast = self.value(f"memref.cast {self.pick(pool, 1)[0]} : {M} to {other}")
        return [self.value(f"memref.cast {cast} : {other} to {M}")]

    def select(self, pool, _):
        left, right = self.pick(pool, 2)
        return [self.value(f"arith.select {self.condition()}, {left}, {right} : {M}")]

    def foreign(self, *_):
        return [self.value(f"memref.get_global @table : {M}")]

    def start(self, text):
        results = self.names(self.rng.randint(1, 3))
        self.lines.append(f"{', '.join(results)} = {text} -> ({_types(len(results))})")
        return results

    def arm(self, pool, depth, count, opener="{"):
        self.lines.append(opener)
        self.lines.append(f"scf.yield {_typed(self.pick(self.ops(pool, depth), count))} }}")

    def branch(self, pool, depth):
        results = self.start(f"scf.if {self.condition()}")
        for opener in ("{", "else {"):
            self.arm(pool, depth, len(results), opener)
        return results

    def switch(self, pool, depth):
        results, index = self.names(self.rng.randint(1, 2)), self.trips()
        self.lines.append(
            f"{', '.join(results)} = scf.index_switch {index} -> {_types(len(results))}"
        )
        for opener in ("case 0 {", "case 1 {", "default {"):
            self.arm(pool, depth, len(results), opener)
        return results

    def region(self, pool, depth):
        results = self.start("scf.execute_region")
        self.lines.append("{")

        def leave(inner):
            self.lines.append(f"scf.yield {_typed(self.pick(inner, len(results)))}")

        self.graph(pool, depth, leave)
        self.lines.append("}")
        return results

    def carried(self, pool):
        names = self.names(self.rng.randint(1, 3))
        pairs = zip(names, self.pick(pool, len(names)))
        return names, ", ".join(f"{name} = {value}" for name, value in pairs)

    def loop(self, pool, depth):
        names, inits = self.carried(pool)
        results, bounds = self.names(len(names)), f"{self.name()} = %c0 to {self.trips()} step %c1"
        head = f"scf.for {bounds} iter_args({inits}) -> ({_types(len(names))}) {{"
        self.arm(pool + names, depth, len(names), f"{', '.join(results)} = {head}")
        return results

    def repeat(self, pool, depth):
        names, inits = self.carried(pool)
        count, trips = self.rng.randint(1, 3), self.trips()
        results, passed, (last, before, after) = self.names(count), self.names(count), self.names(3)
        self.lines.append(
            f"{', '.join(results)}, {last} = scf.while ({inits}, {before} = %c0) : "
            f"({_types(len(names))}, index) -> ({_types(count)}, index) {{"
        )
        values = ", ".join(self.pick(self.ops(pool + names, depth), count))
        more = self.value(f"arith.cmpi slt, {before}, {trips} : index")
        header = ", ".join(f"{value}: {M}" for value in passed)
        self.lines.append(f"scf.condition({more}) {values}, {before} : {_types(count)}, index")
        self.lines.append(f"}} do {{ ^bb0({header}, {after}: index):")
        values = ", ".join(self.pick(self.ops(pool + passed, depth), len(names)))
        following = self.value(f"arith.addi {after}, %c1 : index")
        self.lines.append(f"scf.yield {values}, {following} : {_types(len(names))}, index }}")
        return results

    def call(self, pool, _):
        """Any function but `main`, while there is fuel, so recursion is common."""
        if len(self.result_counts) == 1:
            return []
        callee = self.rng.randrange(1, len(self.result_counts))
        count = self.result_counts[callee]
        results, inner = self.names(count), self.names(count)
        fuel = self.value("arith.subi %fuel, %i1 : i32")
        passed, type = (
            ", ".join(self.pick(pool, 2)),
            f"({M}, {M}, i32, i32) -> ({_types(count)}, i32)",
        )
        call = f"{', '.join(inner)}, {self.name()} = func.call @f{callee}({passed}, %bits, {fuel}) : {type}"
        if callee > self.index and self.rng.random() < 0.7:
            self.lines.append(call)
            return inner
        more = self.value("arith.cmpi sgt, %fuel, %i0 : i32")
        self.lines.append(f"{', '.join(results)} = scf.if {more} -> ({_types(count)}) {{")
        self.lines += [call, f"scf.yield {_typed(inner)} }}"]
        self.arm(pool, 0, count, "else {")
        return results
