"""Steps of the program generator that compute: linalg ops, arith on tensors, vector transfers."""

from .writer import count, join, least, listed


def _map(rank, results):
    dims = [f"d{loop}" for loop in range(rank)]
    return f"affine_map<({join(dims)}) -> ({join(dims[r] if isinstance(r, int) else r for r in results)})>"


def _generic(w, inputs, outputs, maps, loops, reads_outputs, reductions=()):
    iterators = ['"reduction"' if n in reductions else '"parallel"' for n in range(loops)]
    names, args = [w.fresh("t") for _ in outputs], [w.fresh("x") for _ in maps]
    w.module.budget -= 1
    w.line(
        f"{join(names)} = linalg.generic {{indexing_maps = [{join(_map(loops, m) for m in maps)}], "
        f"iterator_types = [{join(iterators)}]}}"
    )
    w.line(f"    {f'ins({listed(inputs)}) ' if inputs else ''}outs({listed(outputs)}) {{")
    w.line(f"^bb0({join(f'{arg}: {w.element}' for arg in args)}):")
    with w.scope():
        read = args if reads_outputs and not reductions else args[: len(inputs)]
        if loops and w.chance(15):
            read = [*read, w.from_index(w.let(f"linalg.index {w.rng.randrange(loops)} : index"))]
        if not read or w.chance(12):
            # A read of a tensor from outside, which may be the destination.
            w.indices += [w.let("linalg.index 0 : index")] if loops else []
            read = [*read, w.element_of(w.tensor())]
        values = [w.mix(w.shuffled(read)) for _ in outputs]
        if reductions:
            values = [w.arith("add", args[-1], values[0])]
        w.line(f"linalg.yield {join(values)} : {join([w.element] * len(values))}")
    w.line(f"}} -> ({join(output.type for output in outputs)})")
    return w.receive(names, [output.slot for output in outputs])


def _settled(w, tensor):
    """The result of an accumulation, brought back into range if it holds floats."""
    if not w.is_float:
        return tensor
    w.tensors.remove(tensor)
    return update(w, tensor)


def update(w, tensor):
    """Change every element of a tensor, as its destination."""
    whole = range(tensor.rank)
    inputs = [w.sized(tensor.sizes)] if not w.is_float and w.chance(40) else []
    return _generic(w, inputs, [tensor], [whole] * (len(inputs) + 1), tensor.rank, True)[0]


def overwrite(w, tensor):
    """Set every element of a tensor that may be blank."""
    if w.chance(25):
        return w.filled(tensor)
    whole = range(tensor.rank)
    return _generic(w, [w.sized(tensor.sizes)], [tensor], [whole] * 2, tensor.rank, False)[0]


def _access(w, sizes):
    """An input for loops of these sizes: plain, permuted, broadcast or reversed."""
    loops = list(range(len(sizes)))
    if w.chance(25):
        loops = w.shuffled(loops)
    if loops and w.chance(12):
        loops.pop(w.rng.randrange(len(loops)))
    tensor = w.sized(tuple(sizes[loop] for loop in loops))
    if loops and isinstance(sizes[loops[0]], int) and w.chance(10):
        loops[0] = f"{sizes[loops[0]] - 1} - d{loops[0]}"
    return tensor, loops


def generic(w):
    sizes, reads = w.tensor().sizes, w.chance(50)
    accesses = [_access(w, sizes) for _ in range(w.rng.randint(0 if reads else 1, 2))]
    outputs = [(w.sized if reads else w.destination)(sizes) for _ in range(1 + w.chance(15))]
    maps = [loops for _, loops in accesses] + [range(len(sizes))] * len(outputs)
    _generic(w, [tensor for tensor, _ in accesses], outputs, maps, len(sizes), reads)


def partial_write(w):
    """A map that reaches only some of the destination, whose other elements must survive."""
    output = w.tensor(lambda t: t.rank in (1, 2) and t.is_known and min(t.sizes) > 1)
    if output is None:
        return
    length = min(output.sizes) if output.rank == 2 else output.sizes[0] // 2
    if output.rank == 2 and output.sizes[0] != output.sizes[1]:
        results = w.rng.choice([[0, "1"], ["0", 0]])
        length = output.sizes[results.index(0)]
    else:
        results = [0, 0] if output.rank == 2 else [w.rng.choice(["d0 * 2", "d0 + 1"])]
    _generic(w, [w.sized((length,))], [output], [[0], results], 1, w.chance(30))


def named(w):
    first = w.tensor()
    name = w.rng.choice(["add", "sub", "mul", "max", "copy"])
    inputs = [first] if name == "copy" else [first, w.sized(first.sizes)]
    output = w.destination(first.sizes)
    text = f"linalg.{name} ins({listed(inputs)}) outs({output.typed}) -> {{type}}"
    result = w.define(text, output.slot)
    if name not in ("max", "copy"):
        _settled(w, result)


def fill(w):
    w.filled(w.destination(w.tensor().sizes))


def map_(w):
    source, reads = w.tensor(), w.chance(40)
    output = _like(w, source, range(source.rank), w.sized if reads else w.destination)
    name, x, old = w.fresh("t"), w.fresh("x"), w.fresh("x")
    w.line(f"{name} = linalg.map ins({source.typed}) outs({output.typed})")
    w.line(f"    ({x}: {w.element}, {old}: {w.element}) {{")
    with w.scope():
        w.line(f"linalg.yield {w.mix([x, old] if reads else [x])} : {w.element}")
    w.line("}")
    w.add(name, output.slot)


def _like(w, tensor, axes, make):
    """An operand whose type has these dimensions of the tensor's, as some verifiers demand."""
    slot = type(tensor.slot)(*(tuple(part[axis] for axis in axes) for part in tensor.slot))
    found = make(slot.sizes)
    if found.slot == slot:
        return found
    pool = w.blanks if found in w.blanks else None
    return w.define(f"tensor.cast {found.typed} to {{type}}", slot, pool)


def transpose(w):
    if source := w.tensor(lambda t: t.rank > 1):
        order = [1, 0] if source.rank == 2 else w.shuffled(range(source.rank))
        output = _like(w, source, order, w.destination)
        operands = f"ins({source.typed}) outs({output.typed})"
        w.define(f"linalg.transpose {operands} permutation = {order}", output.slot)


def broadcast(w):
    if model := w.tensor(lambda t: t.rank):
        output, added = w.destination(model.sizes), w.rng.randrange(model.rank)
        source = _like(w, output, [n for n in range(model.rank) if n != added], w.sized)
        operands = f"ins({source.typed}) outs({output.typed})"
        w.define(f"linalg.broadcast {operands} dimensions = [{added}]", output.slot)


def matmul(w):
    if left := w.tensor(lambda t: t.rank == 2):
        rows, inner = left.sizes
        columns = w.rng.choice([(inner,), (inner,), (rows,), ()])
        right, output = w.sized((inner, *columns)), w.sized((rows, *columns))
        operands = f"ins({listed([left, right])}) outs({output.typed})"
        name = "matmul" if columns else "matvec"
        _settled(w, w.define(f"linalg.{name} {operands} -> {{type}}", output.slot))


def reduce(w):
    source = w.tensor(lambda t: t.rank)
    if source is None:
        return
    loops = range(source.rank)
    reduced = sorted({w.rng.choice(loops), w.rng.choice(loops)})
    kept = [loop for loop in loops if loop not in reduced]
    output = _like(w, source, kept, w.sized)
    if w.chance(50):
        (result,) = _generic(w, [source], [output], [loops, kept], source.rank, True, reduced)
    else:
        operands = f"ins({source.typed}) outs({output.typed})"
        combiner = "arith.addf" if w.is_float else "arith.addi"
        text = f"linalg.reduce {{ {combiner} }} {operands} dimensions = {reduced}"
        result = w.define(text, output.slot)
    _settled(w, result)


def elementwise(w):
    left = w.tensor()
    right = w.supply(left.slot)
    if w.chance(30):
        compare = "cmpf olt" if w.is_float else "cmpi slt"
        mask = w.let(f"arith.{compare}, {left}, {right} : {left.type}", "m")
        types = f"{w.type(left.slot, 'i1')}, {{type}}"
        w.define(f"arith.select {mask}, {w.supply(left.slot)}, {right} : {types}", left.slot)
    else:
        name = w.rng.choice(["addf", "subf"] if w.is_float else ["addi", "subi", "xori"])
        _settled(w, w.define(f"arith.{name} {left}, {right} : {{type}}", left.slot))


def _transfer(w, tensor, shape):
    """The indices and attributes of a transfer, which may run past the tensor's end."""
    axes = list(range(tensor.rank - len(shape), tensor.rank))
    if w.chance(25):
        axes = w.shuffled(range(tensor.rank))[: len(shape)]
    lengths = dict(zip(axes, shape))
    starts, in_bounds = [], {}
    for axis, size in enumerate(tensor.sizes):
        room = least(size) - lengths.get(axis, 1) + 1
        in_bounds[axis] = room > 0 and w.chance(70)
        starts.append(w.index(w.below(room if in_bounds[axis] else size)))
    flags = join(str(in_bounds[axis]).lower() for axis in axes)
    mask = ""
    if len(shape) == 1 and w.chance(20):
        length = w.index(w.below(shape[0] + 1))
        mask = ", " + w.let(f"vector.create_mask {length} : vector<{shape[0]}xi1>", "m")
    attributes = f"{{in_bounds = [{flags}], permutation_map = {_map(tensor.rank, axes)}}}"
    return f"[{join(starts)}]", f"{mask} {attributes}"


def vector(w):
    source, target = w.tensor(lambda t: t.rank), w.tensor(lambda t: t.rank)
    if source is None:
        return
    whole = source.is_known and count(source.sizes) <= 16 and w.chance(30)
    rank = w.rng.randint(1, min(source.rank, target.rank, 2))
    shape = source.sizes if whole else [w.rng.randint(1, 4) for _ in range(rank)]
    type = f"vector<{'x'.join(map(str, shape))}x{w.element}>"
    at, rest = _transfer(w, source, shape)
    value = w.let(f"vector.transfer_read {source}{at}, {w.number()}{rest} : {source.type}, {type}")
    if not w.is_float:
        value = w.arith("add", value, w.constant(f"dense<{w.literal()}> : {type}"), type)
    if w.chance(30):
        update(w, source)
    if whole:
        target, at, rest = w.destination(source.sizes), f"[{join([w.index(0)] * len(shape))}]", ""
    else:
        at, rest = _transfer(w, target, shape)
    w.define(f"vector.transfer_write {value}, {target}{at}{rest} : {type}, {{type}}", target.slot)


STEPS = {
    "update": (lambda w: update(w, w.tensor()), 6),
    "generic": (generic, 6),
    "partial_write": (partial_write, 1),
    "named": (named, 3),
    "fill": (fill, 2),
    "map": (map_, 1),
    "transpose": (transpose, 2),
    "broadcast": (broadcast, 1),
    "matmul": (matmul, 3),
    "reduce": (reduce, 2),
    "elementwise": (elementwise, 2),
    "vector": (vector, 3),
}
