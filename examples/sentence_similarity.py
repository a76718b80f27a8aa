"""Ranks sentences by how near they are in meaning to the first, with a pretrained MiniLM.

python examples/sentence_similarity.py [QUERY SENTENCE...]
"""

import sys
from typing import Any

import torch
import transformers

import kerf

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I make my model run faster?",
    "The soup needs more salt.",
    "A compiler can speed up neural network inference.",
    "Trains to the coast leave every hour.",
]

Module: Any = torch.nn.Module  # The type checker does not look into PyTorch.


class Embedder(Module):  # type: ignore[misc]
    """The mean of a sentence's tokens, as a unit vector."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(NAME)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        return torch.nn.functional.normalize((tokens * attention_mask[..., None]).sum(1))


def main(sentences: list[str]) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)

    def tokenize(batch: list[str]) -> dict[str, Any]:
        options = {"padding": True, "truncation": True, "return_token_type_ids": False}
        return dict(tokenizer(batch, return_tensors="pt", **options))

    example = tokenize(["one example", "and another, which is longer"])
    model = kerf.compile(
        Embedder(),
        example_inputs=example,
        dynamic_shapes={name: {0: "batch", 1: "length"} for name in example},
        dims={"batch": (1, 4, 1024), "length": (1, 16, 512)},
    )
    [vectors] = model.run(tokenize(sentences)).values()
    scores = (vectors[1:] @ vectors[0]).tolist()
    for score, sentence in sorted(zip(scores, sentences[1:], strict=True), reverse=True):
        print(f"{score:5.2f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
