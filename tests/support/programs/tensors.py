"""Steps of the program generator that move data: slices, reshapes, casts and new tensors."""

import numpy as np

from .linalg import overwrite, update
from .writer import Slot, count, join

_MOST_ELEMENTS = 64


def constant(w):
    sizes = w.tensor().sizes
    if not all(isinstance(size, int) for size in sizes):
        sizes = w.new_shape()
    first = w.rng.randint(-9, 9)
    values = ((np.arange(count(sizes)) * 7 + first) % 23).reshape(sizes)
    values = values.astype(float if w.is_float else int).tolist()
    literal = w.literal() if w.chance(30) else values
    w.define(f"arith.constant dense<{literal}> : {{type}}", Slot(sizes, (True,) * len(sizes)))


def splat(w):
    slot = w.slot_for(w.tensor().sizes)
    sizes = f"[{w.dynamic_sizes(slot)}]" if not all(slot.static) else ""
    w.define(f"tensor.splat {w.scalar()}{sizes} : {{type}}", slot)


def from_elements(w):
    sizes = w.rng.choice([(), (2,), (3,), (4,), (2, 2)])
    elements = join(w.scalar() for _ in range(count(sizes)))
    w.define(f"tensor.from_elements {elements} : {{type}}", Slot(sizes, (True,) * len(sizes)))


def extract(w):
    w.scalars.append(w.element_of(w.tensor()))


def insert(w, target=None):
    target = target or w.tensor()
    text = f"tensor.insert {w.scalar()} into {target}{w.point(target)} : {{type}}"
    return w.define(text, target.slot)


def change(w, tensor):
    """A new value for a tensor, computed with it as the destination."""
    return w.rng.choice([update, update, insert, overwrite])(w, tensor)


def read_old(w):
    """Update a tensor, and only then read what it held."""
    old = w.tensor()
    change(w, old)
    if w.chance(50):
        w.scalars.append(w.element_of(old))
        insert(w)
    else:
        old.uses = 0


def extract_slice(w):
    if source := w.tensor(lambda t: t.rank):
        w.extract(source, w.any_box(source))


def insert_slice(w):
    if target := w.tensor(lambda t: t.rank):
        source = w.tensor(lambda t: w.can_hold(target, t.sizes))
        box = w.box_of(target, source.sizes) if w.chance(60) else w.any_box(target)
        w.insert(source if source.sizes == box.slot.sizes else w.sized(box.slot.sizes), target, box)


def shift(w):
    """Move a slice within its own tensor, perhaps onto itself in part."""
    if tensor := w.tensor(lambda t: t.rank):
        part = w.extract(tensor, w.any_box(tensor))
        if w.can_hold(tensor, part.sizes):
            moved = change(w, part) if w.chance(40) else part
            w.insert(moved, tensor, w.box_of(tensor, part.sizes))


def update_slice(w, whole=None, nested=False):
    """Extract, compute, and insert in the same place, with other things happening between."""
    whole = whole or w.tensor(lambda t: t.rank)
    if whole is None:
        return None
    box = w.any_box(whole)
    part = w.extract(whole, box)
    nests = part.rank and not nested and w.chance(20)
    part = update_slice(w, part, nested=True) if nests else change(w, part)
    if w.chance(30):
        w.steps(1)
    return w.insert(part, w.sized(whole.sizes) if w.chance(15) else whole, box)


def assemble(w):
    """Fill a blank tensor in two parts, computed in its slices or elsewhere."""
    model = w.tensor(lambda t: t.rank and t.is_known and max(t.sizes) > 1)
    if model is None:
        return
    axis = model.sizes.index(max(model.sizes))
    cut = w.rng.randrange(1, model.sizes[axis])
    whole = w.blank(model.sizes)
    first, second = w.shuffled([(0, cut), (cut, model.sizes[axis] - cut)])
    for (start, size), pool in ((first, []), (second, None)):
        box = w.rows(whole, axis, start, size)
        place = w.extract(whole, box, []) if w.chance(50) else w.blank(box.slot.sizes)
        whole = w.insert(overwrite(w, place), whole, box, pool)


def _groups(rank, axis):
    """The reassociation that joins `axis` and the next of `rank` dimensions."""
    return [[n, n + 1] if n == axis else [n] for n in range(rank) if n != axis + 1]


def _reshapable(w, accept):
    source = w.tensor(lambda t: t.is_known and accept(t))
    if source and w.chance(40):
        part = w.extract(source, w.any_box(source))
        return part if part.is_known and accept(part) else source
    return source


def collapse(w):
    if source := _reshapable(w, lambda t: t.rank > 1):
        axis = w.rng.randrange(source.rank - 1)
        groups, (sizes, static) = _groups(source.rank, axis), source.slot
        slot = Slot(
            tuple(count(sizes[n] for n in group) for group in groups),
            tuple(all(static[n] for n in group) for group in groups),
        )
        flat = w.define(
            f"tensor.collapse_shape {source} {groups} : {source.type} into {{type}}", slot
        )
        if w.chance(40):
            _expand(w, change(w, flat), axis, sizes[axis])


def _expand(w, source, axis, outer):
    sizes, static = map(list, source.slot)
    sizes[axis : axis + 1] = outer, sizes[axis] // outer
    static.insert(axis + w.rng.randrange(2), True)
    shape = join(size if shown else w.size_value(size) for size, shown in zip(sizes, static))
    text = f"tensor.expand_shape {source} {_groups(len(sizes), axis)} output_shape [{shape}]"
    w.define(f"{text} : {source.type} into {{type}}", Slot(tuple(sizes), tuple(static)))


def _divisor(w, size):
    return w.rng.choice([n for n in range(1, size + 1) if size % n == 0])


def expand(w):
    if source := _reshapable(w, lambda t: t.rank in (1, 2)):
        axis = w.rng.randrange(source.rank)
        _expand(w, source, axis, _divisor(w, source.sizes[axis]))


def reshape(w):
    if source := _reshapable(w, lambda t: t.rank):
        total = count(source.sizes)
        rows = _divisor(w, total)
        sizes = [total] if w.chance(40) else [rows, total // rows]
        type = f"tensor<{len(sizes)}xindex>"
        shape = w.constant(f"dense<{sizes}> : {type}")
        text = f"tensor.reshape {source}({shape}) : ({source.type}, {type}) -> {{type}}"
        w.define(text, w.slot_for(sizes))


def cast(w):
    source = w.tensor()
    if w.allows("dynamic"):
        w.cast(
            source,
            Slot(source.sizes, tuple(isinstance(n, int) and w.chance(40) for n in source.sizes)),
        )


def unranked(w):
    source, type = w.tensor(), f"tensor<*x{w.element}>"
    hidden = w.let(f"tensor.cast {source.typed} to {type}", "u")
    if w.chance(40):
        other = w.let(f"tensor.cast {w.sized(source.sizes).typed} to {type}", "u")
        hidden = w.let(f"arith.select {w.condition()}, {hidden}, {other} : {type}", "u")
    if w.chance(50):
        change(w, source)
    w.define(f"tensor.cast {hidden} : {type} to {{type}}", w.slot_for(source.sizes))


def select(w):
    first = w.tensor()
    second = w.supply(first.slot)
    w.define(f"arith.select {w.condition()}, {first}, {second} : {{type}}", first.slot)


def _grown(tensor, axis, amount):
    size = tensor.sizes[axis]
    return size + amount if isinstance(size, int) else None


def _growable(w):
    return w.tensor(lambda t: t.rank and count(t.sizes) <= _MOST_ELEMENTS // 2)


def concat(w):
    if first := _growable(w):
        axis = w.rng.randrange(first.rank)
        sizes, parts = list(first.sizes), [first]
        for _ in range(w.rng.randint(1, 2)):
            if not isinstance(sizes[axis], int) or w.chance(50):
                sizes[axis] = w.rng.randint(1, 3)
            parts.append(w.sized(tuple(sizes)))
        sizes[axis] = _grown(first, axis, sum(part.sizes[axis] for part in parts[1:]))
        static = tuple(all(part.slot.static[n] for part in parts) for n in range(first.rank))
        parts = w.shuffled(parts)
        types = f"({join(part.type for part in parts)}) -> {{type}}"
        w.define(f"tensor.concat dim({axis}) {join(parts)} : {types}", Slot(tuple(sizes), static))


def _element_region(w, rank, value):
    """The region of a pad or a generate, less its closing brace."""
    indices = [w.fresh("i") for _ in range(rank)]
    if indices:
        w.line(f"^bb0({join(f'{index}: index' for index in indices)}):")
    with w.scope():
        w.indices += indices
        w.line(f"tensor.yield {value(indices)} : {w.element}")


def pad(w):
    source = _growable(w)
    if source is None:
        return
    low, high = ([w.rng.choice([0, 0, 1, 2]) for _ in source.sizes] for _ in range(2))
    sizes = [_grown(source, axis, low[axis] + high[axis]) for axis in range(source.rank)]
    static, name, padding = list(source.slot.static), w.fresh("t"), w.scalar()
    if w.allows("dynamic") and w.chance(15):
        low[0], static[0] = w.index(low[0]), False
    slot, nofold = Slot(tuple(sizes), tuple(static)), "nofold " if w.chance(15) else ""
    w.module.budget -= 1
    w.line(f"{name} = tensor.pad {source} {nofold}low[{join(low)}] high[{join(high)}] {{")

    def value(indices):
        if w.chance(75):
            return padding
        return w.mix([w.from_index(indices[-1]), w.element_of(w.tensor())])

    _element_region(w, source.rank, value)
    w.line(f"}} : {source.type} to {w.type(slot)}")
    w.add(name, slot)


def generate(w):
    model = w.tensor(lambda t: count(t.sizes) <= 16)
    if model is None or not w.may_nest:
        return
    slot, name = w.slot_for(model.sizes), w.fresh("t")
    w.module.budget -= 1
    w.line(f"{name} = tensor.generate {w.dynamic_sizes(slot)} {{")

    def value(indices):
        # Each element starts from the outer tensor as it was, whatever earlier ones wrote.
        source = w.tensor()
        source = w.rng.choice([insert, insert, update])(w, source) if w.chance(60) else source
        return w.mix([w.element_of(source), *map(w.from_index, indices[:1])])

    _element_region(w, model.rank, value)
    w.line(f"}} : {w.type(slot)}")
    w.add(name, slot)


def alloc_tensor(w):
    source = w.tensor()
    w.define(f"bufferization.alloc_tensor() copy({source}) : {{type}}", source.slot)


def materialize(w):
    """Into an allocation that nothing else uses, which can always be honoured."""
    source = w.tensor()
    allocation = f"bufferization.alloc_tensor({w.dynamic_sizes(source.slot)}) : {{type}}"
    target = w.define(allocation, source.slot, [])
    text = f"bufferization.materialize_in_destination {source} in {target}"
    w.define(text + " : ({type}, {type}) -> {type}", source.slot)


STEPS = {
    "constant": (constant, 3),
    "splat": (splat, 1),
    "from_elements": (from_elements, 1),
    "extract": (extract, 2),
    "insert": (insert, 5),
    "read_old": (read_old, 3),
    "extract_slice": (extract_slice, 5),
    "insert_slice": (insert_slice, 5),
    "shift": (shift, 2),
    "update_slice": (update_slice, 6),
    "assemble": (assemble, 1),
    "collapse": (collapse, 2),
    "expand": (expand, 2),
    "reshape": (reshape, 1),
    "cast": (cast, 1),
    "unranked": (unranked, 1),
    "select": (select, 2),
    "concat": (concat, 2),
    "pad": (pad, 2),
    "generate": (generate, 2),
    "alloc_tensor": (alloc_tensor, 1),
    "materialize": (materialize, 1),
}
