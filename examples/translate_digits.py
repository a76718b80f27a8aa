"""Trains a GRU with attention for a few seconds, and translates spoken digits into French.

The encoder and the decoder each take one word a step. The decoder's session starts from the state
in which the encoder's has ended.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import nn

import kerf

ENGLISH = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
FRENCH = ["zéro", "un", "deux", "trois", "quatre", "cinq", "six", "sept", "huit", "neuf"]
STOP, WIDTH, LONGEST = 10, 64, 5  # The word after the digits starts and ends a sentence.

Module: Any = nn.Module  # The type checker does not look into PyTorch.


class Encoder(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.cell = nn.Embedding(STOP + 1, WIDTH), nn.GRUCell(WIDTH, WIDTH)

    def forward(self, word: Any, state: Any) -> Any:
        state = self.cell(self.embed(word), state)
        return {"encoded": state, "next": state}


class Decoder(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.cell = nn.Embedding(STOP + 1, WIDTH), nn.GRUCell(WIDTH, WIDTH)
        self.guess = nn.Linear(2 * WIDTH, STOP + 1)

    def forward(self, word: Any, encoded: Any, state: Any) -> Any:
        state = self.cell(self.embed(word), state)
        seen = nn.functional.scaled_dot_product_attention(state[:, None], encoded, encoded)[:, 0]
        return {"scores": self.guess(torch.cat([state, seen], 1)), "next": state}


def train() -> tuple[Encoder, Decoder]:
    torch.manual_seed(0)
    encoder, decoder = Encoder(), Decoder()
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 0.005)
    for step in range(800):
        digits = torch.randint(STOP, (step % LONGEST + 1, 64))
        words = nn.functional.pad(digits, (0, 0, 0, 1), value=STOP)
        states, loss = [torch.zeros(64, WIDTH)], torch.zeros(())
        for word in words:
            states.append(encoder(word, states[-1])["next"])
        encoded, state = torch.stack(states[1:], 1), states[-1]
        for word, following in zip(words.roll(1, 0), words, strict=True):
            scores, state = decoder(word, encoded, state).values()
            loss = loss + nn.functional.cross_entropy(scores, following)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return encoder, decoder


def translate(encoder: kerf.Model, decoder: kerf.Model, sentence: str) -> str:
    reading, writing, words = encoder.session(), decoder.session(), [STOP]
    source = [*map(ENGLISH.index, sentence.split()), STOP]
    encoded = np.stack([reading([word]) for word in source], 1)
    writing["state"] = reading["state"]
    while len(words) <= LONGEST and (word := writing(words[-1:], encoded).argmax()) != STOP:
        words.append(int(word))
    return " ".join(FRENCH[word] for word in words[1:])


def main(sentences: list[str]) -> None:
    encoder, decoder = train()
    word, state = torch.tensor([0]), torch.zeros(1, WIDTH)
    reader = kerf.compile(encoder, example_inputs=(word, state), state={"next": "state"})
    writer = kerf.compile(
        decoder,
        example_inputs=(word, torch.zeros(1, 3, WIDTH), state),
        dynamic_shapes=(None, {1: "words"}, None),
        state={"next": "state"},
    )
    for sentence in sentences:
        print(translate(reader, writer, sentence))


if __name__ == "__main__":
    main(sys.argv[1:] or ["nine", "four two", "three one four one"])
