"""Small files of each model format, and damage to their bytes and to their fields.

Each format has a module, which is imported only when it is needed:

    SUFFIX          how the file's name ends
    originals()     whole models, each as the contents of its files by their names
    unpacked(data)  the file as lists and dicts; `packed(tree)` is the way back. Text has neither
    peer(path, model, arguments)    the results in the format's own runtime
    RUN_SHARE       of the accepted models, those that are run, unless the usual share will do
"""

import contextlib
import copy

import numpy as np

from ..mutations import mutate

# What would end a string, a comment or a tag, or means something in C, LLVM IR or a format string.
ODD_NAMES = (
    'a"b', "*/ x /*", "line\nbreak\r", "back\\slash\\", "??/", "int", "</script><b id=x>&lt;",
    "{0}%s{{ 7*7 }}", "\0\x1b[2J", "é\u2028😀", "'; @g", "\\22", "arena", "0", " ",
)  # fmt: skip
_SMALL = (0, 0, 1, 1, 2, 3, 4, 5, 7, -1, -1, -2, -3, 16, 127, 255)
_LARGE = (
    1000,
    70_000,
    1 << 24,
    1 << 30,
    2**31 - 1,
    -(2**31),
    1 << 32,
    1 << 40,
    2**63 - 1,
    -(2**63),
)
_FLOATS = (0.0, -0.0, -1.0, 0.5, 3.0, 1e-42, 1e-9, 1e9, 3e38, np.inf, -np.inf, np.nan)


class Text(str):
    """A field that holds MLIR."""


def with_bytes_damaged(rng, data):
    """Truncated, or with a few bytes changed, lost or added."""
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data) + 1)]
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, chance = rng.randrange(len(data) + 1), rng.random()
        if chance < 0.35 and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        elif chance < 0.7:
            data[at : at + 1] = [rng.choice(_SMALL) % 256]
        elif chance < 0.9:
            at -= at % 4
            data[at : at + 4] = (rng.choice(_LARGE) % (1 << 32)).to_bytes(4, "little")
        else:
            data[at : at + rng.choice([0, 1, 8])] = rng.randbytes(rng.choice([0, 1, 8]))
    return bytes(data)


def _places(tree, path=""):
    """Each value: the names that lead to it, its owner, and its key there."""
    owner = tree if isinstance(tree, dict) else getattr(tree, "__dict__", tree)
    if isinstance(owner, dict | list):
        for key in owner if isinstance(owner, dict) else range(len(owner)):
            own = f"{path}.{key}" if isinstance(owner, dict) else f"{path}[]"
            if owner[key] is not None:
                yield own, owner, key
                yield from _places(owner[key], own)


def _changed(rng, old, others):
    """`others` are values of the same field."""
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return rng.choice(rng.choice([_SMALL, _LARGE, (old - 1, old + 1, -old, 2 * old), others]))
    if isinstance(old, float):
        return rng.choice(_FLOATS)
    if isinstance(old, Text):
        return Text(mutate(rng, old, old, _LARGE))
    if isinstance(old, str):
        return rng.choice(rng.choice([others, others, ODD_NAMES, ("", old * 2, "-1", "9" * 5000)]))
    if isinstance(old, bytes):
        return with_bytes_damaged(rng, old)
    if isinstance(old, np.ndarray):
        if not old.size or rng.random() < 0.3:
            return np.resize(old, rng.choice([0, 1, max(old.size - 1, 0), old.size + 1]))
        new, at = old.flatten(), rng.randrange(old.size)
        with np.errstate(all="ignore"):
            new[at] = np.array(_changed(rng, new[at].item(), new.tolist())).astype(new.dtype)
        return new
    if isinstance(old, list):
        at = rng.randrange(len(old) or 1)
        longer = old + copy.deepcopy(old[at : at + 1]) * rng.choice([1, 1, 1, 20])
        return rng.choice([old[:at] + old[at + 1 :], longer, old[::-1], []])
    return copy.deepcopy(rng.choice(others))


def _weight(value):
    """Sizes, axes and options are where most checks are needed, and a text has many of them."""
    return 200 if isinstance(value, Text) else 4 if isinstance(value, int | np.ndarray) else 1


def damage_fields(rng, tree, show):
    """In place. Each field of the format is as likely, however rare it is in this file."""
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        fields = {}
        for path, owner, key in _places(tree):
            fields.setdefault(path, []).append((owner, key))
        weights = [_weight(owner[key]) for (owner, key), *_ in fields.values()]
        ((path, alike),) = rng.choices(list(fields.items()), weights)
        owner, key = rng.choice(alike)
        old = owner[key]
        new = _changed(rng, old, [each[at] for each, at in alike])
        if type(old) is int and rng.random() < 0.25:  # Sizes that agree get past the first checks.
            for each, at in alike:
                each[at] = new if each[at] == old else each[at]
        show(f"{path} at {key}: {old!r:.200} becomes {new!r:.200}")
        owner[key] = new


def damaged(rng, format, files, show):
    name = rng.choice(list(files))
    if not name.endswith(format.SUFFIX) or rng.random() < 0.25:
        return files | {name: with_bytes_damaged(rng, files[name])}
    if not hasattr(format, "unpacked"):
        text = files[name].decode()
        return {name: mutate(rng, text, text, _LARGE).encode(errors="surrogateescape")}
    while True:
        damage_fields(rng, tree := format.unpacked(files[name]), show)
        with contextlib.suppress(
            TypeError, ValueError, OverflowError
        ):  # It does not fit its field.
            return files | {name: format.packed(tree)}
