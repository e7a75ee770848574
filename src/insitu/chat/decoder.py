"""A causal model of Transformers as one program, whose state is its key-value cache."""

from __future__ import annotations

from typing import Any

from .. import progress
from ..errors import InputError
from ..importers.model import Model
from . import import_frameworks

torch, transformers = import_frameworks()

MOST_TOKENS = 128  # In one call. A longer prompt takes several.


class _Cache(transformers.DynamicCache):  # type: ignore[misc,name-defined]
    """Writes to the decoder's buffers, at the positions of the tokens."""

    def __init__(self, decoder: Decoder, positions: Any) -> None:
        super().__init__()
        self.decoder, self.positions = decoder, positions

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, ...]:
        return tuple(
            self.decoder.get_buffer(f"{name}{layer}").index_copy_(2, self.positions, new)
            for name, new in (("keys", keys), ("values", values))
        )


class Decoder(torch.nn.Module):  # type: ignore[misc,name-defined]
    """Takes any number of tokens and their positions, and gives the logits of the next token."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        # Within a sliding window, every layer has the plain causal mask.
        limits = (
            getattr(model.config, n, None) for n in ("max_position_embeddings", "sliding_window")
        )
        self.context = min([context, *filter(None, limits)])
        found = model(torch.zeros(1, 1, dtype=torch.long), use_cache=True)
        self.vocabulary: int = found.logits.shape[-1]
        # Transformers has renamed its cache, and warns of the old name.
        self._cache_name = "cache" if "cache" in found.keys() else "past_key_values"  # noqa: SIM118
        layers = getattr(dict(found).get(self._cache_name), "layers", [None])
        if any(getattr(layer, "keys", None) is None for layer in layers):
            raise InputError("the model has layers that keep no keys and values")
        for index, layer in enumerate(layers):
            for name in ("keys", "values"):
                _, heads, _, features = getattr(layer, name).shape
                self.register_buffer(
                    f"{name}{index}", torch.zeros(1, heads, self.context, features)
                )

    def forward(self, tokens: Any, positions: Any) -> dict[str, Any]:
        is_seen = torch.arange(self.context) <= positions[:, None]
        found = self.model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=torch.where(is_seen, 0.0, -torch.inf)[None, None],
            logits_to_keep=1,
            **{self._cache_name: _Cache(self, positions)},
        )
        return {"logits": found.logits[0, -1]}

    def exported(self) -> Model:
        from ..importers.torch.export import export

        progress.stage("Exporting from PyTorch")
        count = torch.export.Dim("count", min=1, max=min(MOST_TOKENS, self.context))
        examples, shapes = (torch.arange(2), torch.arange(2)), ({0: count}, {0: count})
        return export(self, examples, {}, shapes).model
