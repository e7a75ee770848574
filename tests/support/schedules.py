"""Transform scripts for tests: written out, or made up at random for the ops that a module has."""

import contextlib
import random
import re

import numpy as np

from insitu.analysis.indices import upper_bound
from insitu.dialects import linalg
from insitu.ir import UNIT, Builder
from insitu.pipeline.passes.transform import run_pass
from insitu.schedule.domains import domain_of, has_domain
from insitu.schedule.nest import Nest
from insitu.schedule.shaped import erase_unused
from insitu.schedule.transform import Script
from insitu.schedule.transform.state import Silenceable
from insitu.syntax import parse_module
from support import structured_ops

OP, PARAM = "!transform.any_op", "!transform.param<i64>"


def script(body, others=""):
    """A module around the body of an entry point that takes `%root`. OP and PARAM are types."""
    text = f"""module attributes {{transform.with_named_sequence}} {{
      {others}
      transform.named_sequence @__transform_main(%root: OP) {{
        {body}
        transform.yield
      }}
    }}"""
    return text.replace("OP", OP).replace("PARAM", PARAM)


def match(name, into="%op"):
    return f'{into} = transform.structured.match ops{{["{name}"]}} in %root : (OP) -> OP\n'


def apply(module, text):
    Script(module, run_pass, [parse_module(text)], is_strict=True).run_next_part()
    return module


def relayout(seed, dynamic):
    """A pad, pack, unpack or softmax, whose result an elementwise op reads."""
    chain = structured_ops.Chain(seed, dynamic, False, 150)
    rng, kind = chain.rng, chain.rng.choice(["pad", "pack", "unpack", "softmax"])
    chain.element = "f32"
    plain = [max(size, 1) for size in chain.sizes(rng.randint(1, 3))]
    filler, axes = chain.emit("arith.constant 9.0 : f32"), range(len(plain))
    if kind == "pad":
        low, high = ([rng.choice([0, 0, 1, 3]) for _ in axes] for _ in range(2))
        source, shape = chain.argument(plain), tuple(map(sum, zip(plain, low, high)))
        sizes = ("?" if was == "?" else str(n) for n, was in zip(shape, source.type[7:].split("x")))
        type = f"tensor<{'x'.join(sizes)}xf32>"
        indices = ", ".join(f"%i{axis}: index" for axis in axes)
        body = f"{{ ^bb0({indices}): tensor.yield {filler} : f32 }}"
        text = f"tensor.pad {source.name} low{low} high{high} {body} : {source.type} to {type}"
        result = structured_ops.Tensor("", shape, type)
    elif kind == "softmax":
        source, result = chain.argument(plain), chain.empty(plain)
        text = (
            f"linalg.softmax dimension({rng.choice(axes)}) ins({source.name} : {source.type}) "
            f"outs({result.name} : {result.type}) -> {result.type}"
        )
    else:
        tiles = {axis: rng.randint(1, 4) for axis in rng.sample(axes, rng.randint(1, len(axes)))}
        order = rng.sample(axes, len(axes))
        outer = [-(-plain[axis] // tiles.get(axis, 1)) for axis in order]
        given = [
            chain.emit(f"arith.constant {size} : index") if rng.random() < dynamic / 2 else size
            for size in tiles.values()
        ]
        known = "".join(f"{size if isinstance(size, int) else '?'}x" for size in given)
        packed_type = f"{chain.type(outer)[:-4]}{known}f32>"
        plain_value, packed = chain.argument(plain), chain.argument([*outer, *tiles.values()])
        packed = packed._replace(type=packed_type)
        chain.parameters[-1] = f"{packed.name}: {packed_type}"
        source, result = (plain_value, packed) if kind == "pack" else (packed, plain_value)
        padding = f"padding_value({filler} : f32)" if kind == "pack" else ""
        text = (
            f"linalg.{kind} {source.name} {padding} outer_dims_perm = {order} "
            f"inner_dims_pos = {list(tiles)} inner_tiles = [{', '.join(map(str, given))}] "
            f"into {result.name} : {source.type} -> {result.type}"
        )
    return chain.finish([chain.elementwise(result._replace(name=chain.emit(text)))])


def named(seed, dynamic):
    """Named ops, some of which insist that a size is static in all operands or in none."""
    chain = structured_ops.Chain(seed, dynamic, False, 200)
    rng, sizes = chain.rng, [max(size, 1) for size in chain.sizes(3)]
    spelled = ["?" if rng.random() < dynamic else str(size) for size in sizes]
    chain.type = lambda shape: f"tensor<{''.join(f'{spelled[i]}x' for i in loops)}{chain.element}>"

    def operand(make, along):
        loops[:] = along
        return make([sizes[loop] for loop in along])

    loops, total = [], f"{{ {chain.arith('add')} }}"
    name, inputs, output, ending = rng.choice(
        [
            ("transpose", [(0, 1, 2)], (2, 0, 1), "permutation = [2, 0, 1]"),
            ("broadcast", [(1,)], (0, 1, 2), "dimensions = [0, 2]"),
            (f"map {total}", [(0, 1), (0, 1)], (0, 1), ""),
            (f"reduce {total}", [(0, 1, 2)], (1,), "dimensions = [0, 2]"),
            ("matmul", [(0, 2), (2, 1)], (0, 1), "-> {}"),
            ("batch_matvec", [(0, 1, 2), (0, 2)], (0, 1), "-> {}"),
        ]
    )
    values = [operand(chain.argument, along) for along in inputs]
    dest = operand(chain.argument if len(output) < 3 else chain.empty, output)
    names, types = (", ".join(value[i] for value in values) for i in (0, 2))
    text = f"linalg.{name} ins({names} : {types}) outs({dest.name} : {dest.type}) {ending}"
    del chain.type
    result = dest._replace(name=chain.emit(text.replace("{}", dest.type)))
    return chain.finish([chain.elementwise(result)])


def payload(seed):
    rng = random.Random(seed)
    dynamic = rng.choice([0, 0, 0.5, 1])
    if rng.random() < 0.35:
        return rng.choice([relayout, named])(seed, dynamic)
    case = structured_ops.generate(seed, dynamic, memrefs=rng.random() < 0.15, most=200)
    if re.search(r'"reduction"[^]]*"reduction"', case.text):  # Tiles reorder nested reductions.
        return case._replace(text=case.text.replace("%r = arith.sub", "%r = arith.add"))
    return case


class Recipe:
    """Writes a script for one op. `bounds` holds the vector size that covers each of its loops."""

    def __init__(self, rng, op, largest):
        self.rng, self.op, self.largest = rng, op, largest
        self.domain = domain = domain_of("schedule", op)
        self.axes = range(len(domain.sizes))
        self.reductions = [loop for loop in self.axes if domain.is_reduction(loop)]
        self.bounds = [(size, False) if size else None for size in map(self._bound, self.axes)]
        self.lines = ["%op = transform.structured.match attributes {chosen} in %root : (OP) -> OP"]
        self.handle, self.loops, self.types = "%op", [], []

    def _bound(self, loop):
        if (size := self.domain.sizes[loop]) is None:
            extent = self.domain.size(Builder.before(self.op), loop)
            size = upper_bound(extent)
            erase_unused([] if isinstance(extent, int) else [extent])
        return size

    def emit(self, text, results=1, operands=1):
        """An op of the usual syntax. Returns its handles."""
        names = [f"%h{len(self.lines)}_{i}" for i in range(results)]
        taken, self.types = ", ".join(["OP"] * operands + self.types), []
        given = ", ".join(["OP"] * results)
        self.lines.append(f"{', '.join(names)} = transform.{text} : ({taken}) -> ({given})")
        return names

    def act(self, text):
        taken, self.types = ", ".join(["OP", *self.types]), []
        self.lines.append(f"transform.{text} : {taken}")

    def listed(self, sizes):
        """Some of the sizes are passed as parameters."""
        texts = []
        for size, is_scalable in sizes:
            text = str(size)
            if size and self.rng.random() < 0.2:
                text = f"%p{len(self.lines)}"
                self.lines.append(f"{text} = transform.param.constant {size} -> PARAM")
                self.types.append("PARAM")
            texts.append(f"[{text}]" if is_scalable else text)
        return f"[{', '.join(texts)}]"

    def sizes(self, loops, scalable=0.3):
        rng, sizes = self.rng, [(0, False)] * len(self.axes)
        for loop in rng.sample(loops, rng.randint(1, min(len(loops), 3))):
            sizes[loop] = self.bounds[loop] = rng.choice([1, 2, 3, 4, 8]), rng.random() < scalable
        return sizes

    @property
    def parallels(self):
        return [loop for loop in self.axes if loop not in self.reductions]

    def tile(self, name="tile_using_for", interchange="interchange ="):
        sizes, order = self.sizes(self.axes), list(self.axes)
        if self.rng.random() < 0.4:
            self.rng.shuffle(order)
        text = f"structured.{name} {self.handle} tile_sizes {self.listed(sizes)}"
        count = sum(size > 0 for size, _ in sizes)
        self.handle, *self.loops = self.emit(f"{text} {interchange} {order}", 1 + count)

    def fuse(self):
        self.tile("fuse", "interchange")

    def forall(self):
        by_count = self.rng.random() < 0.4
        bounds, sizes = list(self.bounds), self.sizes(self.parallels, 0 if by_count else 0.3)
        self.bounds = bounds if by_count else self.bounds
        text = f"{'num_threads' if by_count else 'tile_sizes'} {self.listed(sizes)}"
        self.handle, loop = self.emit(f"structured.tile_using_forall {self.handle} {text}", 2)
        self.loops = [loop]

    def tile_reduction(self):
        kind, key = self.rng.choice(
            [("for", "tile_sizes"), ("forall", "tile_sizes"), ("forall", "num_threads")]
        )
        bounds, sizes = list(self.bounds), self.sizes(self.reductions, 0.3 * (kind == "for"))
        self.bounds = bounds if key == "num_threads" else self.bounds
        text = f"tile_reduction_using_{kind} {self.handle} by {key} = {self.listed(sizes)}"
        _, self.handle, _, *self.loops = self.emit(f"structured.{text}", 4)

    def fuse_producer(self):
        producers = [v.op for v in self.op.operands if v.op and has_domain(v.op)]
        if producers and self.loops:
            self.rng.choice(producers).attrs["producer"] = UNIT
            (found,) = self.emit("structured.match attributes {producer} in %root")
            text = f"structured.fuse_into_containing_op {found} into {self.loops[0]}"
            self.emit(text, 2, operands=2)

    def interchange(self):
        order = self.rng.sample(self.axes, len(self.axes))
        text = f"structured.interchange {self.handle} iterator_interchange = {order}"
        (self.handle,) = self.emit(text)
        self.bounds = [self.bounds[loop] for loop in order]

    def pad(self):
        """Along parallel loops alone, any value will do."""
        loops = [loop for loop in self.parallels if self.rng.random() < 0.8] or self.parallels
        multiples = [(self.rng.choice([1, 2, 4]), self.rng.random() < 0.1) for _ in loops]
        nofold = [self.rng.randint(0, 1) for _ in self.op.operands]
        back = self.rng.choice(["none", "linalg.copy", "bufferization.materialize_in_destination"])
        self.handle, pads, _ = self.emit(
            f"structured.pad {self.handle} pad_to_multiple_of {self.listed(multiples)} "
            f'{{padding_dimensions = {loops}, nofold_flags = {nofold}, copy_back_op = "{back}"}}',
            3,
        )
        for loop, (multiple, flag) in zip(loops, multiples):
            if bound := self.bounds[loop]:
                self.bounds[loop] = -(-bound[0] // multiple) * multiple, bound[1] or flag
            elif flag:
                self.largest = None
        if self.loops and self.rng.random() < 0.6:
            each = "^bb0(%pad: OP): transform.sequence %pad : OP failures(suppress) { ^bb0(%p: OP):"
            hoist = f"transform.structured.hoist_pad %p by {self.rng.randint(1, 2)} loops"
            self.lines.append(f"transform.foreach {pads} : OP {{ {each} {hoist} : (OP) -> OP }} }}")

    def pack(self):
        sizes = self.listed(self.sizes(self.axes))
        self.emit(f"structured.pack {self.handle} packed_sizes = {sizes}")

    def split_reduction(self):
        rng = self.rng
        options = (
            f"split_factor = {rng.randint(2, 4)}, insert_split_dimension = {rng.randint(0, 1)}"
        )
        options += rng.choice(["", ", inner_parallel", ", use_alloc"])
        self.emit(f"structured.split_reduction {self.handle} {{{options}}}", 4)

    def vectorize(self):
        if None in self.bounds and not self.largest:
            return
        sizes = [bound or (self.largest, False) for bound in self.bounds]
        sizes = [(size + (self.rng.random() < 0.2), flag) for size, flag in sizes]
        lanes = np.prod([size * (16 if flag else 1) for size, flag in sizes], dtype=float)
        if self.op.name != "linalg.unpack" and lanes < 20_000:
            self.act(f"structured.vectorize {self.handle} vector_sizes {self.listed(sizes)}")

    def write(self):
        rng, is_structured = self.rng, linalg.is_structured(self.op)
        if is_structured and self.axes and rng.random() < 0.1:
            rng.choice([self.pack, self.split_reduction] if self.reductions else [self.pack])()
            return "\n".join(self.lines)
        tilings = [None, self.tile, self.tile, self.fuse] if self.axes else [None]
        tilings += [self.forall] * bool(self.parallels)
        tilings += [self.tile_reduction] * 2 * bool(self.reductions)
        if tiling := rng.choice(tilings):
            tiling()
        for step, chance in (
            (self.fuse_producer, 0.5 * (tiling != self.fuse)),
            (self.pad, 0.25 * bool(is_structured and self.parallels and self.op.results)),
            (self.interchange, 0.2 * is_structured),
            (self.vectorize, 0.6),
        ):
            if rng.random() < chance:
                step()
        return "\n".join(self.lines)


_ON_LOOPS = [
    "transform.loop.peel %op : (OP) -> (OP, OP)",
    "transform.loop.peel %op {peel_front = true} : (OP) -> (OP, OP)",
    "transform.vector.split_masked_loop %op : (OP) -> (OP, OP)",
    "transform.loop.unroll %op {factor = 2} : OP",
    "transform.loop.unroll %op {factor = 3} : OP",
    "transform.loop.pipeline %op {read_latency = 2} : (OP) -> OP",
    "transform.loop.coalesce %op : (OP) -> OP",
    "transform.loop.promote_if_one_iteration %op : OP",
    "transform.apply_licm to %op : OP",
    "transform.loop.hoist_loop_invariant_subsets %op : OP",
]
_PATTERNS = [
    "canonicalization",
    "tensor.fold_tensor_subset_ops",
    "tensor.fold_tensor_empty",
    "linalg.fold_unit_extent_dims_via_slices",
    "linalg.fold_unit_extent_dims_via_reshapes",
    "linalg.erase_unnecessary_inputs",
    "linalg.decompose_pad",
    "linalg.decompose_pack_unpack",
]
_ON_FUNCTIONS = [
    "transform.structured.hoist_redundant_vector_transfers %op : (OP) -> OP",
    "transform.structured.vectorize_children_and_apply_patterns %op : (OP) -> OP",
    "transform.apply_cse to %op : OP",
    "transform.structured.hoist_redundant_vector_broadcasts %op : (OP) -> OP",
    "transform.vector.propagate_bounds %op : OP",
    *(
        f"transform.apply_patterns to %op {{ transform.apply_patterns.{name} }} : OP"
        for name in _PATTERNS
    ),
]
_FIND = "%op = transform.structured.match attributes {chosen} in %root : (OP) -> OP\n"


def schedule_at_random(module, seed, largest, log):
    """Apply a few scripts, each of which may be refused halfway. `log` collects their text.

    No loop of the unscheduled program runs more than `largest` times.
    """
    rng, (function,) = random.Random(seed), module.body.ops
    for round in range(rng.randint(2, 6)):
        ops = [op for op in function.walk() if has_domain(op)]
        loops = [op for op in function.walk() if op.name == "scf.for"]
        if ops and (not round or rng.random() < 0.35):
            reducing = [op for op in ops if linalg.is_structured(op) and Nest(op).reductions]
            target = rng.choice(ops + 2 * reducing)
            is_scalable = any(op.name == "vector.vscale" for op in function.walk())
            body = Recipe(rng, target, None if is_scalable else largest).write()
        elif loops and rng.random() < 0.6:
            target, body = rng.choice(loops), _FIND + rng.choice(_ON_LOOPS)
        else:
            target, body = function, _FIND + rng.choice(_ON_FUNCTIONS)
        target.attrs["chosen"] = UNIT
        log.append(f"// On '{target.name}':\n{body}")
        with contextlib.suppress(Silenceable):
            apply(module, script(body))
            log.append("// Applied.")
        for op in function.walk():
            op.attrs.pop("chosen", None)
            op.attrs.pop("producer", None)
