import re
from pathlib import Path

import pytest
from support.differential import assert_preserved, assert_same
from support.programs import generate
from support.rewrites import Case, check, outcome

from insitu.pipeline.passes import conversion, general, manager
from insitu.pipeline.passes.definition import Pass, UsageError, choice, flag, integer, list_of, text
from insitu.syntax import parse_module

EXAMPLE = Pass(
    "example",
    "",
    print,
    [
        integer("a", "", 5),
        flag("b", ""),
        list_of("c-list", "", int),
        text("d", ""),
        choice("e", "", ["x", "y"], "x"),
    ],
)
DEFAULTS = {"a": 5, "b": False, "c_list": (), "d": None, "e": "x"}


def pipeline(written):
    def transform(module):
        for step in manager.read_pipeline(written):
            manager.run_step(module, step)

    return transform


@pytest.mark.parametrize(
    ("written", "changes"),
    [
        ("", {}),
        ("a=1  b c-list=3,4", {"a": 1, "b": True, "c_list": (3, 4)}),
        ("{b=0 e=y}", {"e": "y"}),
        ("c-list={1, 2} d='two words'", {"c_list": (1, 2), "d": "two words"}),
        ("d={cse{x=1 y}, inline} b=True", {"d": "cse{x=1 y}, inline", "b": True}),
    ],
)
def test_options(written, changes):
    assert EXAMPLE.read_options(written) == DEFAULTS | changes


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("c-lost=1", "no option 'c-lost'; the nearest is 'c-list'"),
        ("a=x", "takes N, not 'x'"),
        ("e=z", "takes x|y, not 'z'"),
        ("d={", "missing '}'"),
    ],
)
def test_bad_options(written, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        EXAMPLE.read_options(written)


def test_nested_pipeline():
    steps = manager.read_pipeline(
        "builtin.module(inline, func.func(canonicalize{max-iterations=2}, cse))"
    )
    assert [(step.definition.name, step.path) for step in steps] == [
        ("inline", ()),
        ("canonicalize", ("func.func",)),
        ("cse", ("func.func",)),
    ]
    assert steps[1].options["max_iterations"] == 2


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("builtin.module(csee)", "the nearest is 'cse'"),
        ("builtin.module(func.func(inline))", "cannot be nested"),
        ("builtin.module(scf.for(cse))", "cannot run passes on 'scf.for'"),
        ("builtin.module(cse", "missing ')'"),
    ],
)
def test_bad_pipelines(written, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        manager.read_pipeline(written)


def test_a_nested_pass_runs_only_at_its_depth():
    inner = "module { func.func @f(%i: index) { %dead = arith.muli %i, %i : index  return } }"
    case = Case("%i: index", "%dead = arith.addi %i, %i : index\nreturn", others=inner)
    check(case._replace(left="muli"), pipeline("builtin.module(func.func(cse))"))
    check(case._replace(left="addi"), pipeline("builtin.module(builtin.module(func.func(cse)))"))


def test_inline_options():
    callee = "func.func private @f(%x: index) -> index { %y = arith.muli %x, %x : index  return %y : index }"
    case = Case("", "%r = call @f(%c2) : (index) -> index\nreturn %r : index", others=callee)
    check(case._replace(left=""), pipeline("inline"))
    check(case._replace(left="muli"), pipeline("inline{default-pipeline=}"))
    check(case._replace(left="muli call"), pipeline("inline{inlining-threshold=10}"))


def test_elementwise_ops_fuse_into_one():
    type = "tensor<?x3xf32>"
    body = f"%s = arith.addf %a, %b : {type}\n%r = arith.mulf %s, %b : {type}\nreturn %r : {type}"
    transform = pipeline("convert-elementwise-to-linalg, linalg-fuse-elementwise-ops")
    module = check(Case(f"%a: {type}, %b: {type}", body), transform)
    assert [op.name for op in module.walk()].count("linalg.generic") == 1


def test_random_tensor_programs():
    written = "inline, linalg-generalize-named-ops, linalg-fuse-elementwise-ops, lower-affine"
    for seed in range(25):
        assert_preserved(*generate(seed), pipeline(written))


def test_random_programs_on_buffers():
    for seed in range(25):
        text, inputs = generate(seed)
        module = parse_module(text)
        pipeline("one-shot-bufferize{bufferize-function-boundaries}")(module)
        expected = outcome(module, inputs)
        pipeline("convert-linalg-to-affine-loops, affine-loop-fusion, canonicalize, cse")(module)
        assert_same(outcome(module, inputs), expected, text)


def test_every_pass_is_documented():
    page = (Path(__file__).parents[2] / "docs/mlir/insitu-opt.md").read_text()
    for entry in (*general.PASSES, *conversion.PASSES):
        for name in (entry.name, *entry.aliases, *(option.name for option in entry.options)):
            assert name in page
