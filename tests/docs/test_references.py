"""The reference pages name what the code has."""

import inspect
import re
import runpy

import click
import pytest
from support.manual import ROOT

import insitu
from insitu import targets
from insitu.cli.main import insitu as group


def page(name):
    (path,) = (ROOT / "docs").rglob(f"{name}.md")
    return path.read_text()


def missing(names, text):
    """Those that are not a whole word of some piece of code in the text."""
    code = " ".join(re.findall(r"`([^`\n]+)`", text))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


def flags(command):
    options = (p for p in command.params if isinstance(p, click.Option) and not p.hidden)
    return {option.opts[0] for option in options}


def test_the_page_of_ops_is_current():
    current = runpy.run_path(str(ROOT / "docs/generate_ops.py"))["page"]()
    assert current == page("ops"), "run docs/generate_ops.py"


def test_the_public_names():
    program = insitu.compile("func.func @main() { return }")
    members = [name for name in dir(program) if not name.startswith("_")]
    assert missing([*insitu.__all__, *members], page("usage")) == []


def test_the_options_and_their_defaults():
    _, *parameters = inspect.signature(insitu.compile).parameters.values()
    spelled = {f"{p.name}={p.default!r}".replace("'", '"') for p in parameters}
    assert set(re.findall(r"(?m)^\| `(\w+=[^`]*)`", page("usage"))) == spelled


@pytest.mark.parametrize("name", group.commands)
def test_every_flag(name):
    own_page = {"chat": "chat", "explain": "explain", "plan": "planner", "profile": "profile"}.get(
        name, "usage"
    )
    assert missing(flags(group.commands[name]), page("usage") + page(own_page)) == []


def test_usage_has_no_other_flags():
    known = {"--help", "--version"}.union(*map(flags, group.commands.values()))
    assert set(re.findall(r"--[a-z][a-z-]*", page("usage"))) - known == set()


def test_every_target():
    (option,) = (p for p in group.commands["run"].params if p.name == "target")
    assert missing(targets.NAMES, page("targets")) == []
    _, text = option.get_help_record(click.Context(group))
    assert set(targets.NAMES) - set(re.findall(r"[\w-]+", text)) == set()


def test_every_package():
    packages = [path.parent.name for path in ROOT.glob("src/insitu/*/__init__.py")]
    assert missing(packages, page("architecture")) == []
