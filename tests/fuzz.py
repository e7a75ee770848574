"""Feeds damaged input to our readers, which have to accept it or refuse it with a message.

    python tests/fuzz.py READER FIRST_SEED COUNT [FOLDER...]

The reader's files under the folders are damaged, or else generated ones, under a cap on memory and
time. Each kind of fault is printed once. A count of 1 shows the input and the traceback.
"""

import argparse
import contextlib
import functools
import importlib
import io
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from support import programs, structured_ops
from support.model_files import damaged, judging
from support.mutations import mutate
from support.survival import outcomes

from insitu import targets
from insitu.api.image import images_of
from insitu.api.recipe import Recipe
from insitu.cli import opt
from insitu.cli.main import main as command
from insitu.dialects import func
from insitu.errors import CompileError, InsituError, Source
from insitu.importers.model import MlirText
from insitu.pipeline.passes import table
from insitu.pipeline.settings import Options
from insitu.syntax import parse_module, print_module

_SECONDS = 10
_BYTES = 1 << 30
_MODELS = ("onnx", "tflite", "pt2", "jax", "tosa")
_LARGEST_FILE = 12_000
_COMPILED_SHARE = 0.7
_MUTANTS_OF_A_TEXT = 16
_COMMENT = re.compile(r"^\s*//.*\n", re.MULTILINE)
_TABLES = [
    "id,lower,upper,size\na,0,3,16\nb,2,5,8\nc,4,9,64\nd,0,9,0\n",
    'Plan\r\nID;Lower;Upper;Size;Alignment;note\r\n"x;y";0;2;1.024,0;8;é\r\nz;1;3;4,096E+03;;\r\n',
    "id\tsize\tlower\tupper\toffset\n1\t0x40\t-1\t1\t0\n2\t1 048 576\t0\t7\t9\ntotal\t5\t0\t1\t\n",
]
_VALUES = ["0", "1", "2", "3", "8", "-1", "4,0", "1,1", "2,1,0", "", "main", "{}", "linalg", "é"]


def corpora(reader, folders):
    """A list of texts for each folder, so that a small folder counts as much as a large one."""
    if reader in _MODELS:
        return _models(_format(reader), folders)
    pattern = "*.csv" if reader == "table" else "*.mlir"
    found = [
        [_COMMENT.sub("", path.read_text(errors="surrogateescape")) for path in paths]
        for folder in folders
        if (paths := sorted(p for p in Path(folder).rglob(pattern) if _is_small(p)))
    ]
    if reader == "table":
        return [*found, _TABLES]
    examples = sorted((Path(__file__).parents[1] / "examples").rglob(pattern))
    return found or [
        [path.read_text() for path in examples if _is_small(path)],
        [programs.generate(seed, ops=6).text for seed in range(40)],
        [structured_ops.generate(seed, 0.2, most=200).text for seed in range(20)],
    ]


def _format(reader):
    return importlib.import_module(f"support.model_files.{reader}")


def _models(format, folders):
    paths = (sorted(filter(_is_small, Path(f).rglob(f"*{format.SUFFIX}"))) for f in folders)
    found = [[{f"model{format.SUFFIX}": path.read_bytes()} for path in each] for each in paths]
    found = list(filter(None, found)) or format.originals()
    judging.warm_up(format, found[0][0])
    return found


def _is_small(path):
    return path.stat().st_size <= _LARGEST_FILE


@functools.lru_cache(1)
def _in_generic_form(text):
    try:
        return print_module(parse_module(text, allow_unregistered=True), generic=True)
    except InsituError:
        return text


def _texts(seed, corpus):
    rng = random.Random(seed // _MUTANTS_OF_A_TEXT)
    return [rng.choice(rng.choice(corpus)) for _ in range(2)]


def _check_refusal(error):
    message = str(error)
    if "internal error" in message or (isinstance(error, CompileError) and not error.location):
        raise error


def _check_printing(module, was_generic, debug_info):
    """As in MLIR, custom forms drop what has no meaning, such as `res_attrs = [{}]`."""
    for generic in (True, False):
        again = parse_module(print_module(module, generic, debug_info), allow_unregistered=True)
        before, after = (print_module(m, generic or not was_generic) for m in (module, again))
        for line, later in zip(before.splitlines(), after.splitlines(), strict=True):
            assert line == later, f"changes: {line.strip()}\n{later}"


def fuzz_text(seed, corpus, show):
    """What verifies prints in both forms, and reads back the same. Some of it is compiled."""
    rng, (text, other) = random.Random(seed), _texts(seed, corpus)
    if seed % 2:
        text = _in_generic_form(text)
    show(text := mutate(rng, text, other))
    try:
        module = parse_module(text, allow_unregistered=True)
    except InsituError as error:
        _check_refusal(error)
        return "refused"
    _check_printing(module, was_generic=seed % 2, debug_info=seed % 3 == 0)
    names = [f.props["sym_name"] for f in func.functions(module) if not func.is_external(f)]
    if not names or rng.random() > _COMPILED_SHARE:
        return "verified"
    entry = "main" if "main" in names else rng.choice(names)
    options = Options(targets.host(), entry, fold=rng.random() < 0.5)
    try:
        images_of(Recipe(MlirText(Source(text)), None, options, {}).lower(), options)
    except InsituError as error:
        _check_refusal(error)
        return "verified, not compiled"
    return "compiled"


def _pass_with_options(rng):
    chosen = rng.choice(list(table.by_name().values()))
    words = [
        f"{option.name}={rng.choice(option.form.split('|') if '|' in option.form else _VALUES)}"
        for option in chosen.options
        if rng.random() < 0.3
    ]
    return chosen.name, " ".join(words)


def _pass_flags(rng):
    passes = [_pass_with_options(rng) for _ in range(rng.randint(1, 4))]
    if rng.random() < 0.5:
        flags = passes
    else:
        nestings = ["{}"] * 6 + ["func.func({})", "any({})", "builtin.module({})"]
        elements = (rng.choice(nestings).format(f"{name}{{{words}}}") for name, words in passes)
        flags = [("pass-pipeline", f"builtin.module({', '.join(elements)})")]
    other = _pass_with_options(rng)[1]
    return [f"--{name}={mutate(rng, v, other) if rng.random() < 0.3 else v}" for name, v in flags]


def _status(main, words, text):
    """Of a command that is given a file with that text."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("input").write_text(text, errors="surrogateescape")
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            status = main([*words, "input", "-o", "output"])
        said = errors.getvalue()
        assert "internal error" not in said and "found after --" not in said, said
        assert Path("output").exists() if status == 0 else said, "it ended in silence"
    return f"status {status}"


def _verifies(text):
    with contextlib.suppress(InsituError):
        return bool(parse_module(text, allow_unregistered=True))
    return False


def fuzz_passes(seed, corpus, show):
    rng = random.Random(seed)
    flags, (text, other) = _pass_flags(rng), _texts(seed, corpus)
    mutants = (mutate(rng, text, other) for _ in range(rng.choice([0, 4])))
    text = next(filter(_verifies, mutants), text)
    show(f"// {flags}\n{text}")
    return _status(opt.run, ["--allow-unregistered-dialect", *flags], text)


def fuzz_table(seed, corpus, show):
    show(text := mutate(random.Random(seed), *_texts(seed, corpus)))
    return _status(command, ["plan", "--steps", "20"], text)


def fuzz_model(reader, seed, corpus, show):
    """A model that is accepted gives what the format's own runtime gives."""
    rng, format = random.Random(seed), _format(reader)
    files = damaged(rng, format, rng.choice(rng.choice(corpus)), show)
    show(files)
    try:
        return judging.judge(format, files, rng.random())
    except InsituError as error:
        judging.check_refusal(error)
        return "refused"


READERS = {"text": fuzz_text, "passes": fuzz_passes, "table": fuzz_table}
READERS |= {reader: functools.partial(fuzz_model, reader) for reader in _MODELS}


def run(reader, seeds, folders=()):
    """How often each outcome was seen, and for each kind of fault its seeds and first message."""
    corpus, counts, faults = corpora(reader, folders), Counter(), {}

    def check(seed):
        with contextlib.redirect_stdout(io.StringIO()):
            return READERS[reader](seed, corpus, lambda text: None)

    for seed, outcome, fault in outcomes(check, seeds, _SECONDS, _BYTES):
        counts[outcome or "faults"] += 1
        if fault:
            faults.setdefault(re.sub(r"'.*?'|(?<!py:)\b\d+", "", fault)[:90], (fault, []))[
                1
            ].append(seed)
    return counts, list(faults.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("folders", nargs="*")
    reader, first, count, folders = vars(parser.parse_args()).values()
    if count == 1:
        print(READERS[reader](first, corpora(reader, folders), print))
        return 0
    start = time.monotonic()
    counts, faults = run(reader, range(first, first + count), folders)
    for message, seeds in faults:
        print(f"{reader} {seeds[:8]} ({len(seeds)} times): {ascii(message)[1:-1]}")
    print(f"{reader} from {first}: {dict(counts)}, {(time.monotonic() - start) / 60:.1f} minutes")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
