"""Pretrained models from Hugging Face, each linked into a C program and held against its framework.

python benchmarks/pretrained.py [MODEL...] [--python] [--keep DIR]

Needs torch, transformers, onnx, onnxruntime and a C compiler. All runs on one thread, and times are
CPU times. It prints a row of a table for each model, and exits with 1 if one fails.
"""

import argparse
import json
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import c_caller
import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from measuring import pin

import insitu
from insitu.api.comparing import first_difference, largest_error
from insitu.importers.model import Model, read_model
from insitu.importers.torch.export import export

Dim = torch.export.Dim
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_TEXT = "Every buffer of this model lies in one arena, whose size is known in advance. "


class Case(NamedTuple):
    read: Callable[[], Model]
    framework: Callable[..., Sequence[Any]]
    calls: list[list[Any]]  # The arguments of each, made on one state. The last is timed.
    sizes: dict[str, Any] | None = None
    tolerance: float | None = None  # By default, that of `insitu verify`.


def of_torch(module: Any, calls: list[dict[str, Any]], shapes: Any = None) -> Case:
    """The first call is the example."""

    def eager(*arrays: Any) -> list[Any]:
        found = module(**dict(zip(calls[0], map(torch.from_numpy, arrays))))
        return [tensor.numpy() for tensor in torch.utils._pytree.tree_leaves(found)]

    module.eval()
    arrays = [[tensor.numpy() for tensor in call.values()] for call in calls]
    return Case(lambda: export(module, (), calls[0], shapes).model, eager, arrays)


def of_onnx(path: str, calls: list[dict[str, Any]], **sizes: Any) -> Case:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return Case(
        lambda: read_model(path),
        lambda *arrays: session.run(None, dict(zip(names, arrays))),
        [[call[name] for name in names] for call in calls],
        sizes,
    )


def classifier(name: str) -> Case:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return of_torch(model, [{"pixel_values": torch.randn(1, 3, 224, 224)}])


def sentences(tensors: str, name: str = _MINILM) -> list[dict[str, Any]]:
    """A padded batch of three, an empty sentence, and one of 128 tokens."""
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    return [
        dict(tokenize(batch, padding=True, truncation=True, max_length=128, return_tensors=tensors))
        for batch in ([_TEXT, "No heap.", _TEXT * 2], [""], [_TEXT * 9])
    ]


def minilm() -> Case:
    model = transformers.AutoModel.from_pretrained(_MINILM)
    calls, axes = sentences("pt"), {0: Dim("batch"), 1: Dim("tokens", max=512)}
    return of_torch(model, calls, dict.fromkeys(calls[0], axes))


def minilm_onnx() -> Case:
    return of_onnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), sentences("np"))


def whisper() -> tuple[Any, Any]:
    """The model, and the features of a rising tone."""
    name, seconds = "openai/whisper-tiny", np.arange(80_000) / 16_000
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extract(np.sin(900 * seconds**2), sampling_rate=16_000, return_tensors="pt")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return model.eval(), features.input_features


def whisper_encoder() -> Case:
    """Near this input, eager PyTorch itself is up to 1.8e-4 from the model in f64."""
    model, features = whisper()
    return of_torch(model.get_encoder(), [{"input_features": features}])._replace(tolerance=4e-4)


class WhisperDecoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.head = model.get_decoder(), model.proj_out

    def forward(self, ids: Any, audio: Any) -> Any:
        found = self.decoder(input_ids=ids, encoder_hidden_states=audio, use_cache=False)
        return self.head(found.last_hidden_state)


def whisper_decoder() -> Case:
    model, features = whisper()
    audio = model.get_encoder()(features).last_hidden_state
    ids = torch.tensor([[50258, 50259, 50359, 50363, 2425, 1002, 13, 50257]])
    calls = [{"ids": ids[:, :count], "audio": audio} for count in (4, 1, 8)]
    shapes = {"ids": {1: Dim("tokens", max=448)}, "audio": None}
    return of_torch(WhisperDecoder(model), calls, shapes)


def distilgpt2() -> Case:
    """A prompt, and then a token at a time."""
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    model.generation_config.update(use_cache=True, cache_implementation="static")
    cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=128)
    ids = transformers.AutoTokenizer.from_pretrained(name)(_TEXT, return_tensors="pt").input_ids
    steps = torch.arange(12).split([8, 1, 1, 1, 1])
    calls = [{"input_ids": ids[:, step], "cache_position": step} for step in steps]
    tokens = Dim("tokens", max=64)
    return of_torch(cached, calls, {"input_ids": {1: tokens}, "cache_position": {0: tokens}})


def piper() -> Case:
    """The first and the last of its scales are those of the noise."""
    name, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    table = json.loads(Path(hf_hub_download(name, f"{file}.json")).read_bytes())["phoneme_id_map"]
    calls = []
    for phonemes in ("nˈoʊ hˈiːp.", "həlˈoʊ wˈɜːld, ðɪs ɪz ɐ tˈɛst."):  # noqa: RUF001
        ids = np.array([[table[each][0] for each in "_".join(f"^{phonemes}$")]])
        lengths, scales = np.array([ids.size]), np.float32([0, 1, 0])
        calls.append({"input": ids, "input_lengths": lengths, "scales": scales})
    return of_onnx(hf_hub_download(name, file), calls, batch_size=1)


class Logits(torch.nn.Module):
    """Of an encoder with its decoder, and no cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, question: Any, answer: Any) -> Any:
        return self.model(input_ids=question, decoder_input_ids=answer, use_cache=False).logits


def flan_t5() -> Case:
    name = "google/flan-t5-small"
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    question = tokenize(f"Translate to German: {_TEXT}", return_tensors="pt").input_ids
    answer = tokenize("<pad> Jeder Puffer dieses Modells liegt", return_tensors="pt").input_ids
    lengths = (9, 3), (2, 1), (None, None)
    calls = [{"question": question[:, :m], "answer": answer[:, :n]} for m, n in lengths]
    shapes = {name: {1: Dim(f"{name}_tokens", max=256)} for name in calls[0]}
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    return of_torch(Logits(model), calls, shapes)


def mpnet() -> Case:
    name = "sentence-transformers/all-mpnet-base-v2"
    calls, axes = sentences("pt", name), {0: Dim("batch", max=8), 1: Dim("tokens", max=384)}
    model = transformers.AutoModel.from_pretrained(name)
    return of_torch(model, calls, dict.fromkeys(calls[0], axes))


def dinov2() -> Case:
    """It was trained on larger images, so it resizes its position embeddings."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    calls = [{"pixel_values": torch.randn(batch, 3, 224, 224)} for batch in (2, 1)]
    return of_torch(model, calls, {"pixel_values": {0: Dim("batch", max=8)}})


def distilbert() -> Case:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    calls = [
        {key: call[key] for key in ("input_ids", "attention_mask")}
        for call in sentences("pt", name)
    ]
    axes = {0: Dim("batch", max=8), 1: Dim("tokens", max=512)}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return of_torch(model, calls, dict.fromkeys(calls[0], axes))


def wav2vec2() -> Case:
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    tone = torch.sin(900 * (torch.arange(32_000) / 16_000) ** 2) + 0.1 * torch.randn(1, 32_000)
    calls = [{"input_values": tone[:, :samples]} for samples in (9_001, 32_000)]
    return of_torch(model, calls, {"input_values": {1: Dim.DYNAMIC(min=4_000, max=160_000)}})


MODELS: dict[str, Callable[[], Case]] = {
    "resnet-50": lambda: classifier("microsoft/resnet-50"),
    "vit": lambda: classifier("google/vit-base-patch16-224"),
    "minilm": minilm,
    "minilm-onnx": minilm_onnx,
    "whisper-encoder": whisper_encoder,
    "whisper-decoder": whisper_decoder,
    "distilgpt2": distilgpt2,
    "piper": piper,
    "flan-t5": flan_t5,
    "mpnet": mpnet,
    "dinov2": dinov2,
    "distilbert": distilbert,
    "wav2vec2": wav2vec2,
}


def compare(found: Sequence[Any], expected: Sequence[Any], tolerance: float | None) -> float:
    """The largest error in the results of all calls."""
    pairs = [pair for call in zip(found, expected) for pair in zip(*call, strict=True)]
    for got, wanted in pairs:
        if difference := first_difference(got, wanted, tolerance, "the framework"):
            raise ArithmeticError(f"a result {difference}")
    return max(largest_error(*pair) for pair in pairs)


def measure(case: Case, folder: Path, in_python: bool) -> list[str]:
    path, options = folder / "model.o", {"threads": 1, "sizes": case.sizes}
    start = time.process_time()
    model = case.read()
    insitu.save(model, path, **options)
    seconds = time.process_time() - start
    expected = [case.framework(*call) for call in case.calls]
    ran = c_caller.run(path, case.calls)
    error = compare(ran.results, expected, case.tolerance)
    last = timeit.Timer(lambda: case.framework(*case.calls[-1]), timer=time.process_time)
    theirs = min(last.repeat(c_caller.ROUNDS, 1))
    if in_python:
        program = insitu.compile(model, **options)
        compare([program(*call) for call in case.calls], expected, case.tolerance)
    sizes = (ran.arena_bytes, ran.heap_bytes, path.stat().st_size)
    return [
        f"{error:.1e}",
        f"{seconds:.0f} s",
        *(f"{size / 1e6:.1f} MB" if size else "none" for size in sizes),
        *(f"{each * 1e3:.1f} ms" for each in (ran.seconds, theirs)),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--python", action="store_true", help="also compile and call it in Python")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the objects and C programs")
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"no model is named {unknown.pop()}")
    pin(1)  # With more cores LLVM runs in other processes, whose time would not count.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    print("| Model | Error | Compile time | Arena | Heap | Object | Call | Framework's call |")
    print("|---|" + "--:|" * 7)
    status = 0
    for name in options.models or MODELS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(options.keep or scratch, name)).mkdir(parents=True, exist_ok=True)
            try:
                cells = measure(MODELS[name](), folder, options.python)
            except (insitu.InsituError, ArithmeticError, ChildProcessError) as error:
                cells, status = [f"FAILED: {error}"], 1
        print("|", " | ".join([name, *cells]), "|", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
