"""The chat example, on tiny seeded models, against Transformers' own greedy search."""

import subprocess
from pathlib import Path

import pytest
from support.tools import require, require_module

import insitu

torch, transformers = require_module("torch"), require_module("transformers")

SIZES = {"vocab_size": 260, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48}
TEMPLATE = "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}"
PROMPT = "Où est la gare ? " * 8  # More than one call takes.
CONTEXT, MOST = 320, 20


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples/chat")
    return __import__("chat")


def saved(folder, kind, template, **sizes):
    """A model whose tokens are bytes."""
    torch.manual_seed(0)
    special = {"bos_token_id": 256, "eos_token_id": 256}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **special, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    letters = transformers.convert_slow_tokenizer.bytes_to_unicode().values()
    vocabulary = {letter: token for token, letter in enumerate([*letters, "<|endoftext|>"])}
    tokenizer = transformers.GPT2Tokenizer(vocab=vocabulary, merges=[], chat_template=template)
    tokenizer.save_pretrained(folder)
    return model


def greedy(model, prompt):
    found = model.generate(torch.tensor([prompt]), max_new_tokens=MOST, do_sample=False)
    return found[0, len(prompt) :].tolist()


def test_python_and_c_give_the_tokens_of_transformers(chat, tmp_path, capsys):
    require("cc")
    model = saved(tmp_path, "qwen2", TEMPLATE, **SIZES, **GROUPED)
    ours = chat.Chat(tmp_path, CONTEXT, threads=2)
    messages = [{"role": "user", "content": PROMPT}]
    prompt = ours.encode(messages)
    assert ours.tokenizer.decode(prompt) == f"[user: {PROMPT}]"
    wanted = greedy(model, prompt)
    assert len(set(wanted)) > 5
    text = ours.tokenizer.decode(wanted, skip_special_tokens=True)
    assert ours.answer(messages, MOST) == text
    assert capsys.readouterr().out == text + "\n"
    for other in (prompt + wanted + prompt[:9], prompt[:40]):  # Each reuses some of the cache.
        assert list(ours.generate(other, MOST)) == greedy(model, other)

    ours.build(tmp_path, prompt, MOST)

    def printed(*arguments):
        return subprocess.check_output([tmp_path / "chat", tmp_path / "model.weights", *arguments])

    assert list(map(int, printed("--ids").split())) == wanted
    assert list(map(int, printed("--ids", "5", "70").split())) == greedy(model, [5, 70])
    assert printed().decode(errors="replace") == text + "\n"
    assert b"alloc" not in subprocess.check_output([require("nm"), "-u", tmp_path / "chat"])


def test_a_model_without_a_template_stops_at_the_end_of_its_context(chat, tmp_path):
    model = saved(tmp_path, "gpt2", None, **SIZES, max_position_embeddings=12)
    ours = chat.Chat(tmp_path, threads=1)
    prompt = ours.encode([{"role": "user", "content": "Once"}])
    wanted = model.generate(torch.tensor([prompt]), max_length=13)[0, 4:].tolist()
    assert list(ours.generate(prompt, MOST)) == wanted
    with pytest.raises(insitu.InputError, match="the prompt has 16 tokens, not 1 to 12"):
        next(ours.generate(prompt * 4, MOST))
