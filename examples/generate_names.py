"""Trains a character-level RNN for a few seconds, compiles one step of it, and makes up names.

The library keeps no state. Each call returns the next one, and the caller hands it back.
"""

import itertools
import string
from typing import Any

import numpy as np
import torch
from torch import nn

import kerf

NAMES = (
    "argon barium bromine cadmium calcium carbon chlorine cobalt copper erbium fluorine gallium "
    "helium indium iodine iridium krypton lithium neon nickel osmium radium radon silicon sodium "
    "sulfur thorium uranium xenon yttrium zirconium"
)
LETTERS, STATE = string.ascii_lowercase + ".", 64  # A full stop ends a name.

Module: Any = nn.Module  # The type checker does not look into PyTorch.


class Step(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.cell = nn.Embedding(len(LETTERS), STATE), nn.RNNCell(STATE, STATE)
        self.guess = nn.Linear(STATE, len(LETTERS))

    def forward(self, letter: Any, state: Any) -> Any:
        state = self.cell(self.embed(letter), state)
        return self.guess(state).log_softmax(1), state


def train() -> Step:
    torch.manual_seed(0)
    step = Step()
    optimizer = torch.optim.Adam(step.parameters(), 0.01)
    columns = torch.tensor([[*map(LETTERS.index, name.ljust(10, "."))] for name in NAMES.split()]).T
    for _ in range(150):
        state, loss = torch.zeros(columns.shape[1], STATE), torch.zeros(())
        for letter, following in itertools.pairwise(columns):
            scores, state = step(letter, state)
            loss = loss + nn.functional.nll_loss(scores, following)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return step


def generate(model: kerf.Model, name: str) -> str:
    state = np.zeros((1, STATE), np.float32)
    while not name.endswith(".") and len(name) < 20:
        scores, state = model(np.array([LETTERS.index(name[-1])]), state)
        name += LETTERS[scores.argmax()]
    return name.rstrip(".")


if __name__ == "__main__":
    compiled = kerf.compile(train(), example_inputs=(torch.tensor([0]), torch.zeros(1, STATE)))
    print(*(generate(compiled, first) for first in string.ascii_lowercase))
