import json
import pickle
import re
import subprocess
from functools import partial
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from support.programs import generate
from support.tools import require

import insitu
from insitu.bufferize.memory.planner import Request, find_fault
from insitu.cli.main import main
from insitu.errors import Source
from insitu.importers.model import MlirText
from insitu.pipeline.settings import Options
from insitu.pipeline.stages import lower
from insitu.report import explain
from insitu.syntax import parse_module
from insitu.targets import named

CACHE = """\
func.func @main(%row: tensor<8x1xf32>, %cache: tensor<8x64xf32>, %pos: index) -> tensor<8x64xf32> {
  %next = tensor.insert_slice %row into %cache[0, %pos] [8, 1] [1, 1] : tensor<8x1xf32> into tensor<8x64xf32>
  return %next : tensor<8x64xf32>
}
"""

READ_LATER = """\
func.func @main(%x: tensor<64xf32>, %i: index, %j: index, %v: f32) -> (f32, f32) {
  %old = math.exp %x : tensor<64xf32>
  %new = tensor.insert %v into %old[%i] : tensor<64xf32>
  %a = func.call @peek(%new, %j) : (tensor<64xf32>, index) -> f32
  %b = func.call @peek(%old, %j) : (tensor<64xf32>, index) -> f32
  return %a, %b : f32, f32
}
func.func private @peek(%t: tensor<64xf32>, %i: index) -> f32 attributes {no_inline} {
  %e = tensor.extract %t[%i] : tensor<64xf32>
  return %e : f32
}
"""

DATA_DEPENDENT = """\
func.func @main(%sizes: tensor<1xindex>, %v: f32) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.extract %sizes[%c0] : tensor<1xindex>
  %all = tensor.splat %v[%n] : tensor<?xf32>
  return %all : tensor<?xf32>
}
"""


def products(rows, width, name="main", attributes=""):
    x, w = f"tensor<{rows}x{width}xf32>", f"tensor<{width}x{width}xf32>"
    return f"""\
func.func @{name}(%x: {x}, %w: {w}) -> {x} {attributes} {{
  %a = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {x}
  %b = stablehlo.dot_general %a, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {x}
  return %b : {x}
}}
"""


def calls(attributes):
    x, w = "tensor<8x16xf32>", "tensor<16x16xf32>"
    return f"""\
func.func @main(%x: {x}, %w: {w}) -> {x} {{
  %first = func.call @layer(%x, %w) : ({x}, {w}) -> {x}
  %second = func.call @layer(%first, %w) : ({x}, {w}) -> {x}
  return %second : {x}
}}
""" + products(8, 16, "layer", attributes).replace("func.func", "func.func private")


def report_on(text, name="model.mlir", remedies=True, **options):
    model = MlirText(Source(text, name))
    return explain(model, Options(named("x86-64-v3"), **options), remedies=remedies)


def test_a_read_only_argument_is_named_with_its_remedy():
    assert (
        "model.mlir:2:11: note: this copy of 2.0 KiB stays\n"
        f"{CACHE.splitlines()[1]}\n"
        "          ^\n"
        "%cache is argument 1, which is read-only. Pass --donate 1 to update it in place.\n"
    ) in str(report_on(CACHE))
    donated = report_on(CACHE, donate=(1,))
    assert [(copy.kind, copy.bytes, copy.remedy) for copy in donated.copies] == [("move", 32, None)]


def test_a_donation_that_would_not_help_is_not_suggested():
    text = READ_LATER.replace("%old = math.exp %x : tensor<64xf32>", "").replace("%old", "%x")
    text = text.replace("(f32, f32)", "(tensor<64xf32>, f32, f32)")
    text = text.replace("%a, %b : f32", "%new, %a, %b : tensor<64xf32>, f32")
    report = report_on(text)
    assert [(copy.kind, copy.remedy) for copy in report.copies] == [("read-only", None)]
    assert report_on(text, donate=(0,)).copies


def test_a_conflict_shows_the_later_read():
    (copy,) = report_on(READ_LATER).copies
    assert (copy.kind, copy.site.line, copy.bytes, copy.remedy) == ("conflict", 3, 256, None)
    assert "%old: its contents are read later" in copy.reason
    assert [note.site.line for note in copy.notes] == [5]


def test_the_remedy_for_a_large_temporary_works():
    text = products(512, 64)
    report = report_on(text)
    (trial,) = [trial for trial in report.trials if trial.flags == "--optimize memory"]
    compile = partial(insitu.compile, text, target="x86-64-v3", threads=1)
    assert trial.arena_bytes == compile(optimize="memory").arena_bytes < report.arena_bytes
    assert not report_on(text, saves_memory=True).trials


def test_packing_is_told_from_temporaries():
    report = report_on(products(256, 512), remedies=False)
    assert {("packing", 2), ("packing", 3)} < {(b.kind, b.site.line) for b in report.buffers}
    assert {(copy.kind, copy.site.line) for copy in report.copies} >= {("packing", 3)}
    placed = [Request(buffer.lower, buffer.upper, buffer.bytes) for buffer in report.buffers]
    assert find_fault(placed, [buffer.offset for buffer in report.buffers]) is None
    assert sum(report.buffers[id].bytes for id in report.peak) <= report.lower_bound
    assert report.lower_bound <= max(b.offset + b.bytes for b in report.buffers)
    assert max(b.offset + b.bytes for b in report.buffers) == report.arena_bytes


def test_each_threads_scratch_is_counted():
    report = report_on(products(256, 512), threads=2)
    frames = {frame.function: frame.bytes for frame in report.frames}
    shares = [buffer for buffer in report.buffers if buffer.kind == "thread"]
    assert shares
    assert all(b.bytes == 2 * frames[b.callee] and "2 threads" in b.reason for b in shares)
    assert "packing" in {b.kind for b in report.buffers if b.function == shares[0].callee}
    assert "--threads 1" in [trial.flags for trial in report.trials]


def test_the_peak_reaches_into_calls():
    report = report_on(calls("attributes {no_inline}"))
    peak = [report.buffers[id] for id in report.peak]
    assert {(b.function, b.site.value) for b in peak} == {("main", "%first"), ("layer", "%a")}
    assert [b.callee for b in report.buffers if b.kind == "call"] == ["layer"] * 2
    assert report.arena_bytes == report.lower_bound == 1024


def test_inlined_ops_name_their_call():
    sites = [buffer.site for buffer in report_on(calls("")).buffers]
    assert {site.call.line for site in sites if site.value == "%a"} == {2, 3}


def test_a_heap_buffer_says_what_its_size_depends_on():
    (buffer,) = report_on(DATA_DEPENDENT).buffers
    assert (buffer.place, buffer.bytes, buffer.site.line) == ("heap", None, 4)
    assert "its size does not follow from the arguments' shapes" in buffer.reason
    assert buffer.notes[-1].site.line == 3
    assert buffer.remedy is None  # --no-heap would refuse the program.


def test_dynamic_sizes_have_a_formula():
    report = report_on(products("?", 16), remedies=False)
    assert report.dynamic_size == 64
    assert "arg0_dim0" in report.arena_formula
    program = insitu.compile(products("?", 16), target="x86-64-v3", threads=1)
    arguments = np.zeros((64, 16), np.float32), np.zeros((16, 16), np.float32)
    assert report.arena_bytes == program.sizes(*arguments).arena_bytes


def test_a_program_has_a_report_that_pickles():
    program = insitu.compile(products(64, 96))
    assert program.report.arena_bytes == program.arena_bytes > 0
    assert pickle.loads(pickle.dumps(program.report)) == program.report
    assert pickle.loads(pickle.dumps(program)).report == program.report


def test_a_report_that_the_first_release_pickled():
    report = pickle.loads(Path(__file__).with_name("classifier-0.1.0.pickle").read_bytes())
    assert "examples/classifier.mlir" in str(report) and "@main" in report.html()
    assert json.loads(report.json())["state"] == []


def test_the_command(tmp_path, capsys):
    source, page = tmp_path / "cache.mlir", tmp_path / "cache.html"
    source.write_text(CACHE)
    assert main(["explain", str(source), "--json", "--html", str(page)]) == 0
    data = json.loads(capsys.readouterr().out)
    assert data["version"] == 1
    assert data["copies"][0]["remedy"] == {"flags": "--donate 1", "bytes": 0}
    assert "Pass --donate 1" in page.read_text()
    for option in ("--no-remedies", "--donate=1"):
        assert main(["explain", str(source), option]) == 0
        assert "Pass" not in capsys.readouterr().out
    assert main(["explain", str(source), "--html", str(source)]) == 1
    assert source.read_text() == CACHE


POINT_AT_EACH = """<script>
const seen = [...document.querySelectorAll(".box")].map(box => {
  box.scrollIntoView({block: "center"});
  const {x, y, width, height} = box.getBoundingClientRect();
  const under = document.elementFromPoint(x + width / 2, y + height / 2);
  under.dispatchEvent(new PointerEvent("pointerover", {bubbles: true}));
  return [box.dataset.buffer, document.querySelector("#details pre").textContent];
});
const found = {seen, title: document.title, foreign: document.querySelectorAll("u").length};
document.body.textContent = JSON.stringify(found);
</script>"""


def test_the_page_in_a_browser(tmp_path):
    chromium, markup = require("chromium"), "</script></title><u>&amp;"
    text = calls("attributes {no_inline}").replace("@layer", f'@"{markup}"')
    report = report_on(text.replace("\n", f" // {markup}\n"), name=markup)
    page = tmp_path / "page.html"
    page.write_text(report.html() + POINT_AT_EACH)
    assert not re.search(r"\b(src|href)=|url\(", report.html())
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    found = json.loads(unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.DOTALL)[1]))
    assert (found["foreign"], markup in found["title"]) == (0, True)
    assert dict(found["seen"]) == {str(b.id): b.site.text.lstrip() for b in report.buffers}


@pytest.mark.parametrize("seed", range(12))
def test_all_that_stays_in_a_random_program_has_a_line(seed):
    text = generate(seed).text
    report = report_on(text, remedies=seed < 4)
    lines = text.splitlines()
    for item in (*report.buffers, *report.copies):
        assert item.site.text.strip(".") in lines[item.site.line - 1]
    assert report.lower_bound <= report.arena_bytes
    module = lower(parse_module(Source(text)), Options(named("x86-64-v3"))).module
    names = [op.name for op in module.walk()]
    assert sum(buffer.place == "heap" for buffer in report.buffers) == names.count("memref.alloc")
    items = [*report.buffers, *report.copies]
    assert report.html().count("<article") == len(items)
    assert json.loads(report.json())["arena_bytes"] == report.arena_bytes


def test_a_clone_is_on_the_heap_for_its_own_reason():
    (buffer,) = report_on("""\
func.func @main(%a: memref<4xf32>) -> memref<4xf32> {
  %b = bufferization.clone %a : memref<4xf32> to memref<4xf32>
  return %b : memref<4xf32>
}""").buffers
    assert (buffer.place, buffer.kind) == ("heap", "explicit")
    assert buffer.reason.endswith("because it is a copy that its receiver frees.")
