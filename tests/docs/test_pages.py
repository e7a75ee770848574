"""Every page's snippets run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.manual import PAGES, ROOT, Block, Reader, blocks
from support.tools import require

from insitu.cli.examples import EXAMPLES
from insitu.cli.main import insitu as group

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def reader(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return Reader(capfd)


@every_page
def test_snippets_run(page, reader):
    for block in blocks(page):
        try:
            reader.follow(block)
        except Exception as error:
            error.add_note(f"In the block at {page}:{block.line}")
            raise


@every_page
def test_only_downloads_are_left_out(page):
    for block in blocks(page):
        if block.skip:
            assert re.fullmatch(r"((pip install|hf download) .*\n)+", block.text)
        if block.job:
            assert f"follow {page.relative_to(ROOT)}" in (ROOT / "tests/jobs.sh").read_text()


@pytest.mark.parametrize(
    "block",
    [
        Block("sh", "insitu run model.mlir --no-such-flag\n"),
        Block("sh", "false | cat\n"),
        Block("console", "$ insitu --version\ninsitu 0.0.0...\n"),
        Block("python", "assert False\n"),
    ],
)
def test_a_stale_snippet_fails(block, reader):
    with pytest.raises(AssertionError):
        reader.follow(block)


@pytest.mark.parametrize("name", ["insitu", *group.commands, "insitu-opt"])
def test_each_help_has_examples_that_run(name, reader):
    shapes = [(32, 256), (256, 128), (128,), (128, 4)]
    np.savez("inputs.npz", *(np.ones(shape, np.float32) for shape in shapes))
    Path("buffers.csv").write_text("id,lower,upper,size\na,0,2,64\nb,1,3,64\n")
    shown = reader.run(f"insitu {name} --help" if name in group.commands else f"{name} --help")
    for command in EXAMPLES[name].values():
        assert command in shown
        if name == "bench" and "--target" in command:
            require("qemu-aarch64")
        if name == "chat":  # It needs a model. Its own tests make one.
            group.commands[name].make_context(name, shlex.split(command)[2:])
        else:
            reader.run(command + " --seconds 0" * (name == "bench"))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []
