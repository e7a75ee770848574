"""Steps of the program generator that steer: loops, branches and calls."""

from typing import NamedTuple

from .linalg import overwrite
from .tensors import change
from .writer import Slot, Writer, join, listed


def _nested(step):
    def guarded(w):
        if w.may_nest:
            w.module.budget -= 2
            step(w)

    return guarded


def _slots(w):
    """What a construct passes on: often several of one type, and at times of any length."""
    slots = [w.tensor().slot]
    for _ in range(w.rng.choice([0, 0, 1, 1, 2])):
        slots.append(slots[-1] if w.chance(65) else w.tensor().slot)
    if w.allows("varying") and w.chance(18):
        free = slots[0]
        if free.sizes:
            opened = Slot((None, *free.sizes[1:]), (False, *free.static[1:]))
            slots = [opened if slot == free else slot for slot in slots]
    return slots


def _supply(w, slots):
    values = []
    for slot in slots:
        values.append(w.supply(slot))
        values[-1].uses += 1
    return values


def _types(w, slots):
    return join(map(w.type, slots))


def _next_trip(w, carried, slots):
    """Run a loop's body, and choose what it passes on: kept, changed, swapped or replaced."""
    w.body()
    values = [change(w, value) if w.chance(45) else value for value in carried]
    for position, slot in enumerate(slots):
        if None in slot.sizes and w.chance(50):
            values[position] = _resized(w, values[position], slot)
        elif w.chance(35):
            values[position] = w.supply(slot)
    twins = [position for position, slot in enumerate(slots) if slot == slots[0]]
    if w.chance(50):
        rotated = [values[position] for position in twins[1:] + twins[:1]]
        for position, value in zip(twins, rotated):
            values[position] = value
    if w.chance(10):
        values[twins[-1]] = values[0]
    return values


def _resized(w, tensor, slot):
    """One row more, or about half as many."""
    if w.chance(50):
        row = w.sized((1, *tensor.sizes[1:]))
        row = w.cast(row, Slot(row.sizes, (True, *slot.static[1:])))
        types = f"({tensor.type}, {row.type}) -> {{type}}"
        return w.define(f"tensor.concat dim(0) {tensor}, {row} : {types}", slot)
    rows = w.index(tensor.sizes[0])
    half = w.let(f"arith.divui {rows}, {w.index(2)} : index", "i")
    rest = w.let(f"arith.subi {rows}, {half} : index", "size")
    return w.cast(w.extract(tensor, w.rows(tensor, 0, half, rest)), slot)


def _trips(w):
    if w.chance(35):
        return w.let(f"arith.remui {w.any_index()}, {w.index(4)} : index", "i")
    return w.index(w.rng.choice([2, 3, 3, 4, 1, 0]))


def _bindings(names, values):
    return join(f"{name} = {value}" for name, value in zip(names, values))


def _names(w, slots, stem="t"):
    return [w.fresh(stem) for _ in slots]


def _successor(w, counter):
    return w.let(f"arith.addi {counter}, {w.index(1)} : index", "i")


def for_loop(w):
    slots = _slots(w)
    inits, trips = _supply(w, slots), _trips(w)
    results, args, counter = _names(w, slots), _names(w, slots, "a"), w.fresh("i")
    w.line(
        f"{join(results)} = scf.for {counter} = {w.index(0)} to {trips} step {w.index(1)} "
        f"iter_args({_bindings(args, inits)}) -> ({_types(w, slots)}) {{"
    )
    with w.scope():
        w.indices.append(counter)
        w.line(f"scf.yield {listed(_next_trip(w, w.receive(args, slots), slots))}")
    w.line("}")
    w.receive(results, slots)


def while_loop(w):
    slots = _slots(w)
    passed = _slots(w) if w.chance(25) else slots
    inits, trips = _supply(w, slots), _trips(w)
    results, args, counter = _names(w, passed), _names(w, slots, "a"), w.fresh("i")
    w.line(
        f"{w.fresh('i')}, {join(results)} = scf.while ({counter} = {w.index(0)}, "
        f"{_bindings(args, inits)}) : (index, {_types(w, slots)}) -> (index, {_types(w, passed)}) {{"
    )
    with w.scope():
        w.indices.append(counter)
        values = w.receive(args, slots)
        if passed is not slots:
            values = _supply(w, passed)
        elif w.chance(40):
            values = _next_trip(w, values, slots)
        more = w.let(f"arith.cmpi ult, {counter}, {trips} : index", "p")
        w.line(f"scf.condition({more}) {counter}, {join(values)} : index, {_types(w, passed)}")
    w.line("} do {")
    counter, (args, parameters) = w.fresh("i"), w.parameters(passed)
    w.line(f"^bb0({counter}: index, {join(parameters)}):")
    with w.scope():
        w.indices.append(counter)
        values = _next_trip(w, w.receive(args, passed), passed)
        values = values if passed is slots else _supply(w, slots)
        w.line(f"scf.yield {_successor(w, counter)}, {join(values)} : index, {_types(w, slots)}")
    w.line("}")
    w.receive(results, passed)


def _outcome(w, slots):
    w.body()
    return [change(w, value) if w.chance(30) else value for value in _supply(w, slots)]


def _arm(w, slots, may_branch=False):
    with w.scope(may_branch=may_branch):
        w.line(f"scf.yield {listed(_outcome(w, slots))}")


def conditional(w):
    slots = _slots(w)
    results = _names(w, slots)
    w.line(f"{join(results)} = scf.if {w.condition()} -> ({_types(w, slots)}) {{")
    _arm(w, slots)
    w.line("} else {")
    _arm(w, slots)
    w.line("}")
    w.receive(results, slots)


def index_switch(w):
    slots = _slots(w)
    results = _names(w, slots)
    choice = w.let(f"arith.remui {w.any_index()}, {w.index(3)} : index", "i")
    w.line(f"{join(results)} = scf.index_switch {choice} -> {_types(w, slots)}")
    for label in [*(f"case {n}" for n in range(w.rng.randint(1, 2))), "default"]:
        w.line(f"{label} {{")
        _arm(w, slots)
        w.line("}")
    w.receive(results, slots)


def execute_region(w):
    slots = _slots(w)
    results = _names(w, slots)
    w.line(f"{join(results)} = scf.execute_region -> ({_types(w, slots)}) {{")
    with w.scope(may_branch=True):
        if w.allows("branch") and w.chance(40):
            early, late = w.fresh("bb", "^"), w.fresh("bb", "^")
            w.line(f"cf.cond_br {w.condition()}, {early}, {late}")
            w.line(f"{early}:")
            _arm(w, slots, may_branch=True)
            w.line(f"{late}:")
        w.line(f"scf.yield {listed(_outcome(w, slots))}")
    w.line("}")
    w.receive(results, slots)


def _tile(w, whole, axis, start, step):
    """The slice that one trip owns. The last one is short if `step` does not divide the axis."""
    size = whole.sizes[axis]
    if step > 1 and (not isinstance(size, int) or size % step):
        map = f"affine_map<(d0)[s0] -> ({step}, s0 - d0)>"
        step = w.let(f"affine.min {map}({start})[{w.index(size)}]", "size")
    return w.rows(whole, axis, start, step)


def _tiling(w):
    """An initial value, whether it is blank, and the axis and step of a loop over its tiles."""
    model = w.tensor(lambda t: t.rank)
    if model is None:
        return None
    axis, step = w.rng.randrange(model.rank), w.rng.randint(1, 3)
    if not w.allows("varying") and model.sizes[axis] % step:
        step = 1
    init = w.blank(model.sizes) if w.chance(30) else model
    return init, init is not model, axis, step


def _new_tile(w, shared, box, is_blank):
    if w.chance(30):
        source = w.sized(shared.sizes)
        tile = w.extract(source, box)
        tile = change(w, tile) if w.chance(50) else tile
    elif is_blank:
        tile = overwrite(w, w.extract(shared, box, []))
    else:
        tile = change(w, w.extract(shared, box))
    w.steps(w.rng.randint(0, 2))
    return w.sized(tile.sizes) if w.chance(30) else tile


def tiled_loop(w):
    if tiling := _tiling(w):
        init, is_blank, axis, step = tiling
        result, arg, start = w.fresh("t"), w.fresh("a"), w.fresh("i")
        w.line(
            f"{result} = scf.for {start} = {w.index(0)} to {w.size_value(init.sizes[axis])} "
            f"step {w.index(step)} iter_args({arg} = {init}) -> ({init.type}) {{"
        )
        with w.scope():
            w.indices.append(start)
            whole = w.add(arg, init.slot, [] if is_blank else None)
            box = _tile(w, whole, axis, start, step)
            w.line(
                f"scf.yield {w.insert(_new_tile(w, whole, box, is_blank), whole, box, []).typed}"
            )
        w.line("}")
        w.add(result, init.slot)


def forall(w):
    """Threads touch only their own tile of a shared output, but may read all of its old value."""
    tiling = _tiling(w)
    if tiling is None:
        return
    init, is_blank, axis, step = tiling
    inits = [init, w.blank(init.sizes) if is_blank else w.sized(init.sizes)][: 1 + w.chance(25)]
    slots = [tensor.slot for tensor in inits]
    results, args, start = _names(w, slots), _names(w, slots, "a"), w.fresh("i")
    w.line(
        f"{join(results)} = scf.forall ({start}) = (0) to ({init.sizes[axis]}) step ({step}) "
        f"shared_outs({_bindings(args, inits)}) -> ({_types(w, slots)}) {{"
    )
    with w.scope():
        w.indices.append(start)
        box = _tile(w, init, axis, start, step)
        shared = [w.add(arg, slot, []) for arg, slot in zip(args, slots)]
        insertions = [w.insertion(_new_tile(w, out, box, is_blank), out, box) for out in shared]
        w.line("scf.forall.in_parallel {")
        for insertion in insertions:
            w.line(f"  tensor.parallel_insert_slice {insertion}")
        w.line("}")
    w.line("}")
    w.receive(results, slots)


def _enter(w, label, slots, counter=None):
    names, parameters = w.parameters(slots)
    w.line(f"{label}({join([f'{counter}: index'] * bool(counter) + parameters)}):")
    return w.receive(names, slots)


def branch(w):
    """Edges that meet again, each straight to the meeting or through a block of its own."""
    if not w.may_branch:
        return
    slots, meeting, blocks, edges = _slots(w), w.fresh("bb", "^"), [], []
    for _ in range(3 if w.chance(25) else 2):
        if w.chance(30):
            edges.append(f"{meeting}({listed(_supply(w, slots))})")
        else:
            passed = [w.tensor()] if w.chance(50) else []
            blocks.append((w.fresh("bb", "^"), [tensor.slot for tensor in passed]))
            edges.append(blocks[-1][0] + (f"({listed(passed)})" if passed else ""))
    if len(edges) == 2:
        w.line(f"cf.cond_br {w.condition()}, {join(edges)}")
    else:
        choice = w.let(f"arith.remui {w.any_index()}, {w.index(3)} : index", "i")
        flag = w.let(f"arith.index_cast {choice} : index to i32", "s")
        w.line(f"cf.switch {flag} : i32, [default: {edges[0]}, 0: {edges[1]}, 1: {edges[2]}]")
    for label, taken in blocks:
        with w.scope(indent=0, may_branch=True):
            _enter(w, label, taken) if taken else w.line(f"{label}:")
            w.line(f"cf.br {meeting}({listed(_outcome(w, slots))})")
    _enter(w, meeting, slots)


def branch_loop(w):
    """A loop of blocks that tests at its top or at its bottom."""
    if not w.may_branch:
        return
    slots = _slots(w)
    inits, trips, counter = _supply(w, slots), _trips(w), w.fresh("i")
    header, body, done = (w.fresh("bb", "^") for _ in range(3))

    def to_header(index, values):
        return f"{header}({index}, {join(values)} : index, {_types(w, slots)})"

    w.line(f"cf.br {to_header(w.index(0), inits)}")
    carried = _enter(w, header, slots, counter)
    w.indices.append(counter)
    more = w.let(f"arith.cmpi ult, {counter}, {trips} : index", "p")
    if w.chance(50):
        w.line(f"cf.cond_br {more}, {body}, {done}")
        w.line(f"{body}:")
        with w.scope(indent=0, may_branch=True):
            w.line(f"cf.br {to_header(_successor(w, counter), _next_trip(w, carried, slots))}")
        w.line(f"{done}:")
        for value in carried:
            value.uses = 0
    else:
        with w.scope(indent=0, may_branch=True):
            values = _next_trip(w, carried, slots)
            again = to_header(_successor(w, counter), values)
            w.line(f"cf.cond_br {more}, {again}, {done}({listed(values)})")
        _enter(w, done, slots)


class _Function(NamedTuple):
    """Every private function takes an index, and then tensors."""

    name: str
    parameters: list
    results: list


def _portable(slot):
    """The slot as another function sees it, to which our indices mean nothing."""
    return Slot(tuple(size if isinstance(size, int) else None for size in slot.sizes), slot.static)


def _begin(w, parameters):
    inner = Writer(w.module, w.depth + 1)
    names, spelled = inner.parameters(parameters)
    inner.indices.append("%n")
    return inner, inner.receive(names, parameters), ["%n: index", *spelled]


def _call(w, function, index, args=None):
    args, results = args or _supply(w, function.parameters), _names(w, function.results)
    types = f"(index, {_types(w, function.parameters)}) -> ({_types(w, function.results)})"
    w.line(f"{join(results)} = func.call {function.name}({index}, {join(args)}) : {types}")
    return w.receive(results, function.results)


def call(w):
    """Results may be arguments, views of them, constants or each other."""
    if w.module.callable and w.chance(45):
        _call(w, w.rng.choice(w.module.callable), w.any_index())
        return
    name, parameters = w.fresh("f", "@"), list(map(_portable, _slots(w)))
    inner, _, spelled = _begin(w, parameters)
    inner.body()
    results = inner.results(w.rng.randint(1, 2))
    results = [change(inner, result) if w.chance(25) else result for result in results]
    inner.finish(f"private {name}", spelled, results)
    function = _Function(name, parameters, [_portable(result.slot) for result in results])
    w.module.callable.append(function)
    for _ in range(1 + w.chance(30)):
        _call(w, function, w.any_index())


def recursion(w):
    """One function that calls itself, or two that call each other, while an index counts down."""
    slots = list(map(_portable, _slots(w)))
    cycle = [_Function(w.fresh("f", "@"), slots, slots) for _ in range(1 + w.chance(25))]
    for function, callee in zip(cycle, cycle[1:] + cycle[:1]):
        inner, args, spelled = _begin(w, slots)
        results = _names(w, slots)
        stops = inner.let(f"arith.cmpi eq, %n, {inner.index(0)} : index", "p")
        inner.line(f"{join(results)} = scf.if {stops} -> ({_types(w, slots)}) {{")
        _arm(inner, slots)
        inner.line("} else {")
        with inner.scope():
            fewer = inner.let(f"arith.subi %n, {inner.index(1)} : index", "i")
            values = _call(inner, callee, fewer, _next_trip(inner, args, slots))
            values = _next_trip(inner, values, slots) if w.chance(50) else values
            inner.line(f"scf.yield {listed(values)}")
        inner.line("}")
        inner.finish(f"private {function.name}", spelled, inner.receive(results, slots))
    _call(w, cycle[0], _trips(w))


STEPS = {
    name: (_nested(step), weight)
    for name, step, weight in (
        ("for", for_loop, 9),
        ("while", while_loop, 3),
        ("if", conditional, 7),
        ("index_switch", index_switch, 2),
        ("execute_region", execute_region, 2),
        ("tiled_loop", tiled_loop, 3),
        ("forall", forall, 3),
        ("branch", branch, 3),
        ("branch_loop", branch_loop, 3),
        ("call", call, 7),
        ("recursion", recursion, 2),
    )
}
