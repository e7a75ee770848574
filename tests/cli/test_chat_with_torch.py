"""`insitu chat`, on tiny seeded models, against Transformers' own greedy search."""

import io
import logging
import subprocess
import sys
from unittest.mock import Mock

import pytest
from support.tools import require, require_module

from insitu.cli.chat import _turns
from insitu.cli.main import main
from insitu.errors import InputError
from insitu.pipeline import stages

torch, transformers = require_module("torch"), require_module("transformers")

SIZES = {"vocab_size": 260, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48}
TEMPLATE = "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}"
PROMPT = "Où est la gare ? " * 8  # More than one call takes.
CONTEXT, MOST = 320, 20


def saved(folder, kind, template, **sizes):
    """A model whose tokens are bytes."""
    torch.manual_seed(0)
    special = {"bos_token_id": 256, "eos_token_id": 256}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **special, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    letters = require_module("transformers.convert_slow_tokenizer").bytes_to_unicode().values()
    vocabulary = {letter: token for token, letter in enumerate([*letters, "<|endoftext|>"])}
    tokenizer = transformers.GPT2Tokenizer(vocab=vocabulary, merges=[], chat_template=template)
    tokenizer.save_pretrained(folder)
    return model


def piped(data):
    return io.TextIOWrapper(io.BufferedReader(io.BytesIO(data)), "ascii", newline="\n")


def greedy(model, prompt):
    found = model.generate(torch.tensor([prompt]), max_new_tokens=MOST, do_sample=False)
    return found[0, len(prompt) :].tolist()


def test_python_gives_the_tokens_of_transformers(tmp_path, capsys):
    from insitu.chat.conversation import Conversation
    from insitu.chat.loading import LanguageModel

    model = saved(tmp_path, "qwen2", TEMPLATE, **SIZES, **GROUPED)
    loaded, messages = LanguageModel(tmp_path, CONTEXT), [{"role": "user", "content": PROMPT}]
    ours, prompt = Conversation(loaded, threads=2), loaded.encode(messages)
    assert loaded.tokenizer.decode(prompt) == f"[user: {PROMPT}]"
    wanted = greedy(model, prompt)
    assert len(set(wanted)) > 5
    text = loaded.tokenizer.decode(wanted, skip_special_tokens=True)
    assert ours.answer(messages, MOST) == text
    assert capsys.readouterr().out == text + "\n"
    for other in (prompt + wanted + prompt[:9], prompt[:40]):  # Each reuses some of the cache.
        assert list(ours.generate(other, MOST)) == greedy(model, other)


def test_c_gives_them_too_after_one_compilation(tmp_path, monkeypatch):
    require("cc")
    model = saved(tmp_path, "qwen2", TEMPLATE, **SIZES, **GROUPED)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    wanted = greedy(model, tokenizer.encode(f"[user: {PROMPT}]"))
    monkeypatch.setattr(stages, "lower", lower := Mock(wraps=stages.lower))
    options = f"--context {CONTEXT} --tokens {MOST} --threads 2 --build".split()
    out = tmp_path / "built"
    assert main(["chat", str(tmp_path), PROMPT, *options, str(out)]) == 0
    assert lower.call_count == 1

    def printed(*arguments):
        return subprocess.check_output([out / "chat", out / "model.weights", *arguments])

    assert list(map(int, printed("--ids").split())) == wanted
    assert list(map(int, printed("--ids", "5", "70").split())) == greedy(model, [5, 70])
    text = tokenizer.decode(wanted, skip_special_tokens=True)
    assert printed().decode(errors="replace") == text + "\n"
    assert b"alloc" not in subprocess.check_output([require("nm"), "-u", out / "chat"])
    (damaged := bytearray((out / "model.weights").read_bytes()))[-100] ^= 1
    (out / "model.weights").write_bytes(damaged)
    with pytest.raises(subprocess.CalledProcessError):
        printed()


def test_a_model_without_a_template_stops_at_the_end_of_its_context(tmp_path, monkeypatch, capsys):
    model = saved(tmp_path, "gpt2", None, **SIZES, max_position_embeddings=12)
    prompt = transformers.AutoTokenizer.from_pretrained(tmp_path).encode("Once")
    wanted = model.generate(torch.tensor([prompt]), max_length=13)[0, 4:].tolist()
    monkeypatch.setattr(sys, "stdin", piped("Once\r\nupon a time\r\n".encode("utf-16")))
    monkeypatch.setattr(logging.Logger, "warning_once", warning := Mock())
    assert main(["chat", str(tmp_path), "--ids", "--threads", "1"]) == 1
    assert not [call for call in warning.call_args_list if "deprecated" in str(call)]
    printed = capsys.readouterr()
    assert list(map(int, printed.out.split())) == wanted
    assert "tokens, not 1 to 12" in printed.err


def test_what_is_missing_is_named_before_compiling(tmp_path, monkeypatch, capsys):
    monkeypatch.delattr(stages, "lower")
    assert main(["chat", str(tmp_path), "Hello"]) == 1
    assert f"cannot load the language model '{tmp_path}'" in capsys.readouterr().err
    saved(tmp_path, "gpt2", None, **SIZES)
    monkeypatch.setenv("CC", "no-such-cc")
    assert main(["chat", str(tmp_path), "Hello", "--build", str(tmp_path)]) == 1
    assert "there is no C compiler 'no-such-cc'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("config.json", '"n_layer": 1', '"n_layer": 2', "weights have no 'transformer.h.1."),
        ("config.json", '"n_inner": null', '"n_inner": 8', "weights have no 'transformer.h.0.mlp"),
        ("config.json", "gelu_new", "GELU", "'GELU' is unknown"),
        ("generation_config.json", "}", ",}", "not a valid JSON"),
        ("generation_config.json", '"eos_token_id": 256', '"eos_token_id": "256"', "whole number"),
        ("chat_template.jinja", "endfor", "end", "cannot make tokens of the prompt"),
    ],
)
def test_files_that_are_damaged_or_do_not_match(tmp_path, capsys, file, old, new, message):
    saved(tmp_path, "gpt2", TEMPLATE, **SIZES)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert main(["chat", str(tmp_path), "Hello", "--context", "32"]) == 1
    assert message in capsys.readouterr().err


def test_prompts_in_other_encodings(tmp_path, monkeypatch, capsys):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        monkeypatch.setattr(sys, "stdin", piped("Où\r\n\r\nlà".encode(encoding)))
        assert list(_turns()) == ["Où", "là"]
    monkeypatch.setattr(sys, "stdin", piped("Où est".encode("latin-1")))
    with pytest.raises(InputError, match="cannot read the input as text"):
        list(_turns())
    saved(tmp_path, "gpt2", None, **SIZES)
    assert main(["chat", str(tmp_path), "O\udcf9", "--context", "32"]) == 1
    assert "it is not UTF-8" in capsys.readouterr().err
