"""Translates English into German, with T5.

python examples/translate.py [SENTENCE...]
"""

import sys
from collections.abc import Iterator
from typing import Any

import transformers

from encoder_decoder import Generator

NAME = "google-t5/t5-small"
SENTENCES = ["The house is wonderful.", "A good compiler makes small programs out of large models."]


def translations(model: Any, sources: list[Any]) -> Iterator[list[int]]:
    generator = Generator(model, sources[0], has_any_length=True)
    start, end = model.config.decoder_start_token_id, model.config.eos_token_id
    for source in sources:
        yield generator.generate(source, [start], end)


def main(sentences: list[str]) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    sources = [
        tokenizer(f"translate English to German: {sentence}", return_tensors="pt").input_ids
        for sentence in sentences
    ]
    for tokens in translations(transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME), sources):
        print(tokenizer.decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
