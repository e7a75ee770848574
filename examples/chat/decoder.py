"""A causal model of Transformers as one program, whose state is its key-value cache."""

import torch
import transformers

import insitu

MOST_TOKENS = 128  # In one call. A longer prompt takes several.


class Cache(transformers.DynamicCache):
    """Writes to the decoder's buffers, at the positions of the tokens."""

    def __init__(self, decoder, positions):
        super().__init__()
        self.decoder, self.positions = decoder, positions

    def update(self, keys, values, layer, *_, **__):
        return tuple(
            self.decoder.get_buffer(f"{name}{layer}").index_copy_(2, self.positions, new)
            for name, new in (("keys", keys), ("values", values))
        )


class Decoder(torch.nn.Module):
    """Takes any number of tokens and their positions, and gives the logits of the next token."""

    def __init__(self, model, context):
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        # Within a sliding window, every layer has the plain causal mask.
        limits = (
            getattr(model.config, n, None) for n in ("max_position_embeddings", "sliding_window")
        )
        self.context = min([context, *filter(None, limits)])
        cache = model(torch.zeros(1, 1, dtype=torch.long), use_cache=True).get("past_key_values")
        layers = getattr(cache, "layers", [None])
        if any(getattr(layer, "keys", None) is None for layer in layers):
            raise insitu.InputError("the model has layers that keep no keys and values")
        for index, layer in enumerate(layers):
            for name in ("keys", "values"):
                _, heads, _, features = getattr(layer, name).shape
                self.register_buffer(
                    f"{name}{index}", torch.zeros(1, heads, self.context, features)
                )

    def forward(self, tokens, positions):
        is_seen = torch.arange(self.context) <= positions[:, None]
        found = self.model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=torch.where(is_seen, 0.0, -torch.inf)[None, None],
            past_key_values=Cache(self, positions),
            logits_to_keep=1,
        )
        return {"logits": found.logits[0, -1]}

    def compiled(self, **options):
        count = torch.export.Dim("count", min=1, max=min(MOST_TOKENS, self.context))
        examples, shapes = (torch.arange(2), torch.arange(2)), ({0: count}, {0: count})
        return insitu.from_torch(
            self, examples, dynamic_shapes=shapes, heap=False, **options
        ).program
