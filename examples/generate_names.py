"""Trains a character-level RNN for a few seconds, compiles one step of it, and makes up names.

A session carries the RNN's state from one letter to the next.
"""

import itertools
import string
from typing import Any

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
        return {"scores": self.guess(state).log_softmax(1), "next": state}


def train() -> Step:
    torch.manual_seed(0)
    step = Step()
    optimizer = torch.optim.Adam(step.parameters(), 0.01)
    columns = torch.tensor([[*map(LETTERS.index, name.ljust(10, "."))] for name in NAMES.split()]).T
    for _ in range(150):
        state, loss = torch.zeros(columns.shape[1], STATE), torch.zeros(())
        for letter, following in itertools.pairwise(columns):
            scores, state = step(letter, state).values()
            loss = loss + nn.functional.nll_loss(scores, following)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return step


def generate(session: kerf.Session, name: str) -> str:
    session.reset()
    while not name.endswith(".") and len(name) < 20:
        name += LETTERS[session([LETTERS.index(name[-1])]).argmax()]
    return name.rstrip(".")


if __name__ == "__main__":
    example = torch.tensor([0]), torch.zeros(1, STATE)
    writer = kerf.compile(train(), example_inputs=example, state={"next": "state"}).session()
    print(*(generate(writer, first) for first in string.ascii_lowercase))
