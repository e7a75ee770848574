"""Seeded programs that keep more tiles live than ZA has, of mixed widths, across control flow."""

import itertools
import random

from .tile_cases import line, tile

WORDS, DOUBLES, WIDE = tile("i32"), tile("i64"), tile("i32", across=2)


class _Writer:
    """A scope lists its values by type. Integers wrap, so the results are exact."""

    def __init__(self, seed):
        self.rng, self.lines, self.numbers = random.Random(seed), [], itertools.count()

    def name(self):
        return f"%v{next(self.numbers)}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def pick(self, scope, type):
        return self.rng.choice(scope[type][-5:])

    def steps(self, scope, count, depth):
        for _ in range(count):
            type = self.rng.choice([WORDS, WORDS, WORDS, DOUBLES, WIDE])
            if depth and self.rng.random() < 0.3:
                self.rng.choice([self.loop, self.branch, self.repeat])(scope, depth - 1)
            else:
                scope[type].append(self.emit(self.op(scope, type)))

    def op(self, scope, type):
        x, y = self.pick(scope, type), self.pick(scope, type)
        choices = [f"arith.subi {x}, {y} : {type}"]
        if type == WIDE:
            return choices[0]
        row, layout = (
            line("i32" if type == WORDS else "i64"),
            self.rng.choice(["horizontal", "vertical"]),
        )
        part = self.emit(
            f"arm_sme.extract_tile_slice {y}[%c1] layout<{layout}> : {row} from {type}"
        )
        choices += [
            f"vector.transpose {x}, [1, 0] : {type} to {type}",
            f"vector.outerproduct {part}, {part}, {x} : {row}, {row}",
            f"arm_sme.insert_tile_slice {part}, {x}[%c0] layout<vertical> : {row} into {type}",
            f"arm_sme.insert_tile_slice {part}, {x}[%c1] : {row} into {type}",
            f"arm_sme.zero : {type}",
        ]
        if type == WORDS:
            choices += [
                f"arm_sme.smopa_4way %d, %d acc({x}) : {line('i8')}, {line('i8')} into {type}"
            ] * 3
        return self.rng.choice(choices)

    def carried(self, scope):
        types = self.rng.choices([WORDS, WORDS, DOUBLES, WIDE], k=self.rng.randint(1, 3))
        return types, ", ".join(types), [self.pick(scope, type) for type in types]

    def body(self, scope, types, arguments, depth):
        """Writes a block, and returns the values for its terminator."""
        inner = {type: list(values) for type, values in scope.items()}
        bind(inner, types, arguments)
        self.steps(inner, self.rng.randint(0, 3), depth)
        return ", ".join(self.pick(inner, type) for type in types)

    def loop(self, scope, depth):
        types, listed, initial = self.carried(scope)
        arguments, results = ([self.name() for _ in types] for _ in range(2))
        pairs = ", ".join(map(" = ".join, zip(arguments, initial)))
        head = f"scf.for {self.name()} = %c0 to %c3 step %c1 iter_args({pairs}) -> ({listed})"
        self.lines.append(f"{', '.join(results)} = {head} {{")
        yielded = self.body(scope, types, arguments, depth)
        self.lines.append(f"scf.yield {yielded} : {listed} }}")
        bind(scope, types, results)

    def branch(self, scope, depth):
        types, listed, _ = self.carried(scope)
        results = [self.name() for _ in types]
        self.lines.append(
            f"{', '.join(results)} = scf.if {self.rng.choice(['%e', '%f'])} -> ({listed}) {{"
        )
        for end in ("} else {", "}"):
            yielded = self.body(scope, types, [], depth)
            self.lines.append(f"scf.yield {yielded} : {listed} {end}")
        bind(scope, types, results)

    def repeat(self, scope, depth):
        types, listed, initial = self.carried(scope)
        before, after, results = ([self.name() for _ in range(len(types) + 1)] for _ in range(3))
        pairs, listed = (
            ", ".join(map(" = ".join, zip(before, [*initial, "%c0"]))),
            f"{listed}, index",
        )
        self.lines.append(
            f"{', '.join(results)} = scf.while ({pairs}) : ({listed}) -> ({listed}) {{"
        )
        passed, more = (
            self.body(scope, types, before, depth),
            self.emit(f"arith.cmpi slt, {before[-1]}, %c3 : index"),
        )
        typed = ", ".join(map(": ".join, zip(after, [*types, "index"])))
        self.lines.append(
            f"scf.condition({more}) {passed}, {before[-1]} : {listed} }} do {{ ^bb0({typed}):"
        )
        yielded, count = (
            self.body(scope, types, after, depth),
            self.emit(f"arith.addi {after[-1]}, %c1 : index"),
        )
        self.lines.append(f"scf.yield {yielded}, {count} : {listed} }}")
        bind(scope, types, results)

    def jump_back(self, scope):
        types, listed, initial = self.carried(scope)
        arguments, label = [self.name() for _ in range(len(types) + 1)], f"^b{next(self.numbers)}"
        typed = ", ".join(map(": ".join, zip(arguments, [*types, "index"])))
        self.lines.append(
            f"cf.br {label}({', '.join(initial)}, %c0 : {listed}, index)\n{label}({typed}):"
        )
        bind(scope, types, arguments)
        self.steps(scope, 2, 1)
        count = self.emit(f"arith.addi {arguments[-1]}, %c1 : index")
        more, passed = (
            self.emit(f"arith.cmpi slt, {count}, %c3 : index"),
            [self.pick(scope, t) for t in types],
        )
        self.lines.append(
            f"cf.cond_br {more}, {label}({', '.join(passed)}, {count} : {listed}, index), {label}end\n{label}end:"
        )


def bind(scope, types, values):
    for type, value in zip(types, values):
        scope[type].append(value)


def generate(seed):
    """A case for `support.emulated.check_cases`, whose result sums the values of one type."""
    writer, scope = _Writer(seed), {WORDS: ["%a"], DOUBLES: ["%b"], WIDE: ["%c"]}
    writer.steps(scope, 5, 2)
    if seed % 2:
        writer.jump_back(scope)
    writer.steps(scope, 3, 1)
    type = [WORDS, DOUBLES, WORDS, WIDE, WORDS][seed % 5]
    total, *others = scope[type][::-1]
    for other in others:
        total = writer.emit(f"arith.subi {other}, {total} : {type}")
    writer.lines.append(f"%r = arith.addi {total}, {scope[type][0]} : {type}")
    return f"{WORDS}; {DOUBLES}; {WIDE}; {line('i8')}; i1; i1", "\n".join(writer.lines), type
