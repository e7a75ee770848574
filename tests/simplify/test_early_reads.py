"""Reads move in front of the updates that would otherwise copy a whole table."""

import random

import numpy as np
import pytest

import insitu
from insitu import interpret, ir
from insitu.simplify.early_reads import read_before_updates
from insitu.syntax import parse_module, print_module

TABLE, ROW = "tensor<256x8xf32>", "tensor<8xf32>"


def read(name, table, index):
    return f"{name} = tensor.extract_slice {table}[{index}, 0] [1, 8] [1, 1] : {TABLE} to {ROW}"


def write(name, row, table, index):
    box = f"[{index}, 0] [1, 8] [1, 1]"
    return f"{name} = tensor.insert_slice {row} into {table}{box} : {ROW} into {TABLE}"


def add(name, left, right):
    return f"{name} = linalg.add ins({left}, {right} : {ROW}, {ROW}) outs(%blank : {ROW}) -> {ROW}"


def program(*lines, table="%new", row="%sum"):
    body = "\n".join(lines)
    return f"""func.func @main(%t: {TABLE} {{bufferization.writable = true}}, %r: {ROW}, %i: index, %j: index) -> ({TABLE}, {ROW}) {{
      %blank = tensor.empty() : {ROW}
      %less = arith.cmpi ult, %i, %j : index
      {body}
      return {table}, {row} : {TABLE}, {ROW}
    }}"""


def in_branch(name, table, *lines):
    return f"""{name} = scf.if %less -> {TABLE} {{ {" ".join(lines)} scf.yield {name}_in : {TABLE} }}
      else {{ scf.yield {table} : {TABLE} }}"""


def check(text, places=((1, 1), (0, 1), (2, 0))):
    """Returns the compiled program."""
    before, after = parse_module(text), parse_module(text)
    read_before_updates(after)
    ir.verify(after)
    # The assertions of `check` keep reads where they are, so that arena may be larger.
    compiled, checked = (insitu.compile(text, donate=0, check=flag) for flag in (False, True))
    table = np.arange(2048, dtype=np.float32).reshape(256, 8)
    for place in places:
        rest = [-table[9], *map(np.int64, place)]
        expected = interpret.run(before, "main", [table, *rest])
        natively = [each(table.copy(), *rest) for each in (compiled, checked)]
        for got in (interpret.run(after, "main", [table, *rest]), *natively):
            for pair in zip(got, expected, strict=True):
                np.testing.assert_array_equal(*pair)
    return compiled


UPDATE, OLD_ROW = write("%new", "%r", "%t", "%i"), read("%old", "%t", "%j")
ROW_BY_ROW = {
    "a later slice": [UPDATE, OLD_ROW, add("%sum", "%old", "%r")],
    "a reader that fusion would move": [
        OLD_ROW,
        add("%a", "%old", "%r"),
        UPDATE,
        add("%sum", "%a", "%a"),
    ],
    "a branch": [
        in_branch("%new", "%t", write("%new_in", "%r", "%t", "%i")),
        OLD_ROW,
        add("%sum", "%old", "%r"),
    ],
    "the second of two updates": [
        write("%half", "%r", "%t", 0),
        write("%new", "%r", "%half", 1),
        read("%old", "%t", 1),
        add("%sum", "%old", "%r"),
    ],
    "a reduction of everything": [
        UPDATE,
        f"%sum = linalg.reduce {{arith.addf}} ins(%t : {TABLE}) outs(%r : {ROW}) dimensions = [0]",
    ],
}


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_the_table_is_not_copied(name):
    assert check(program(*ROW_BY_ROW[name])).arena_bytes <= 256


def test_a_read_takes_its_check_along():
    lines = [UPDATE, 'cf.assert %less, "checked"', OLD_ROW, add("%sum", "%old", "%r")]
    module = parse_module(program(*lines))
    read_before_updates(module)
    text = print_module(module)
    assert text.index("cf.assert") < text.index("extract_slice") < text.index("insert_slice")


@pytest.mark.parametrize(
    "lines",
    [
        [write("%new", "%r", "%t", 0), read("%old", "%t", 1), add("%sum", "%old", "%r")],
        [OLD_ROW, add("%sum", "%old", "%r"), write("%new", "%r", "%t", "%i").replace("%r", "%sum")],
    ],
    ids=["apart", "done with"],
)
def test_what_stays(lines):
    module = parse_module(program(*lines))
    before = print_module(module)
    read_before_updates(module)
    assert print_module(module) == before


@pytest.mark.parametrize("seed", range(12))
def test_random_reads_and_updates(seed):
    choose, lines, tables, rows = random.Random(seed).choice, [], ["%t"], ["%r"]
    for name in (f"%v{n}" for n in range(12)):
        index, kind = choose(["%i", "%j", 0, 1]), choose("rrawb")
        if kind in "ra":
            lines.append(
                read(name, choose(tables), index)
                if kind == "r"
                else add(name, rows[-1], choose(rows))
            )
            rows.append(name)
            continue
        update = write(name + "_in" * (kind == "b"), choose(rows), tables[-1], index)
        lines.append(in_branch(name, tables[-1], update) if kind == "b" else update)
        tables.append(name)
    check(program(*lines, add("%sum", rows[-1], choose(rows)), table=tables[-1]))
