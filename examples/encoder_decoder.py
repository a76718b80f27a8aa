"""Greedy generation for a Hugging Face model with an encoder and a decoder.

The encoder's library runs once, and gives the keys and values that the decoder looks at. The
decoder's runs for each token, and a session holds its own keys and values.
"""

from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache

import kerf

Module: Any = torch.nn.Module  # The type checker does not look into PyTorch.


def tensors_in(cache: Any) -> list[Any]:
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


def cache_of(tensors: list[Any]) -> Any:
    return DynamicCache(zip(tensors[::2], tensors[1::2], strict=True))


class Encoder(Module):  # type: ignore[misc]
    """Of the decoder, Kerf keeps only what the results need."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Any) -> Any:
        cache = self.model(source, decoder_input_ids=torch.tensor([[0]])).cache
        return {"encoded": tensors_in(cache.cross_attention_cache)}


class Decoder(Encoder):
    def forward(self, tokens: Any, encoded: list[Any], past: list[Any]) -> Any:  # type: ignore[override]
        cache = EncoderDecoderCache(cache_of(past), cache_of(encoded))
        unread = torch.zeros(1, encoded[0].shape[2], self.model.config.d_model)
        logits = self.model(decoder_input_ids=tokens, encoder_outputs=(unread,), cache=cache).logits
        return {"logits": logits[0, -1], "present": tensors_in(cache.self_attention_cache)}


class Generator:
    def __init__(self, model: Any, source: Any, has_any_length: bool) -> None:
        self.encoder = kerf.compile(
            Encoder(model),
            example_inputs=source,
            dynamic_shapes=[{1: "source"} if has_any_length else None],
        )
        encoded = list(self.encoder(source))
        past = [x[:, :, :3].clone() for x in encoded]
        self.decoder = kerf.compile(
            Decoder(model),
            example_inputs=(torch.tensor([[0, 0]]), encoded, past),
            dynamic_shapes=[
                {1: "length"},
                [{2: "source"} if has_any_length else None] * len(encoded),
                [{2: "past"}] * len(past),
            ],
            state={"present.*": "past_*"},
        )

    def generate(self, source: Any, start: list[int], end: int, longest: int = 200) -> list[int]:
        """The tokens from `start` to `end`."""
        encoded, session, tokens = self.encoder(source), self.decoder.session(), list(start)
        while tokens[-1] != end and len(tokens) < longest:
            tokens.append(int(session([tokens[session.length :]], *encoded).argmax()))
        return tokens
