"""Chats with SmolLM2. A session holds the conversation's keys and values.

python examples/chat.py [--weights int4] < questions
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers

import kerf

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST_ANSWER = 100


def compile_decoder(decoder: Any, weights: str | None = None) -> kerf.Model:
    """One library for the prompt and for each further token."""
    tokens = torch.tensor([[1, 2, 3]])
    with torch.no_grad():
        cache = decoder(tokens).cache
    return kerf.compile(
        decoder,
        example_inputs={"input_ids": tokens[:, :2], "cache": cache, "logits_to_keep": 1},
        dynamic_shapes={
            "input_ids": {1: "length"},
            "cache": [{2: "past"}] * 2 * len(cache.layers),
            "logits_to_keep": None,
        },
        state={"cache.*": "cache_*"},
        weights=weights,
    )


def continuation(session: kerf.Session, tokens: list[int]) -> Iterator[int]:
    """The likeliest tokens after `tokens`, of which the session has seen the first few."""
    tokens = tokens[session.length :]
    while True:
        tokens = [int(session([tokens]).argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", choices=["int8", "int4"])
    weights = parser.parse_args().weights
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    decoder = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    session = compile_decoder(decoder, weights=weights).session()

    messages = []
    for question in sys.stdin:
        messages.append({"role": "user", "content": question.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        tokens = itertools.islice(continuation(session, prompt), LONGEST_ANSWER)
        answer = itertools.takewhile(lambda token: token != tokenizer.eos_token_id, tokens)
        messages.append({"role": "assistant", "content": tokenizer.decode(list(answer))})
        print(messages[-1]["content"], flush=True)
        # The answer's text may be split into other tokens when it comes back in the next prompt.
        session.truncate(len(prompt))


if __name__ == "__main__":
    main()
