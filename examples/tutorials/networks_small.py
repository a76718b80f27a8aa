"""The small networks of PyTorch's intermediate tutorials, and of SageMaker's MNIST example."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

Module: Any = nn.Module  # The type checker does not look into PyTorch.
WORDS, POSITIONS, WIDTH = 2803, 10, 256


class NameClassifierCell(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.to_state, self.to_class = nn.Linear(185, 128), nn.Linear(185, 18)

    def forward(self, letter: Any, state: Any) -> Any:
        both = torch.cat([letter, state], 1)
        return self.to_class(both).log_softmax(1), self.to_state(both)


class NameClassifier(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.rnn, self.to_class = nn.RNN(58, 128), nn.Linear(128, 18)

    def forward(self, name: Any) -> Any:
        return self.to_class(self.rnn(name)[1][0]).log_softmax(1)


class NameGenerator(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.to_state, self.to_guess = nn.Linear(205, 128), nn.Linear(205, 59)
        self.to_letter = nn.Linear(187, 59)

    def forward(self, category: Any, letter: Any, state: Any) -> Any:
        given = torch.cat([category, letter, state], 1)
        state = self.to_state(given)
        return self.to_letter(torch.cat([state, self.to_guess(given)], 1)).log_softmax(1), state


class Encoder(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.gru = nn.Embedding(WORDS, WIDTH), nn.GRU(WIDTH, WIDTH)

    def forward(self, word: Any, state: Any) -> Any:
        return self.gru(self.embed(word).view(1, 1, -1), state)


class Decoder(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.to_word = nn.Linear(WIDTH, WORDS)

    def predict(self, x: Any, state: Any) -> Any:
        y, state = self.gru(x.relu().view(1, 1, -1), state)
        return self.to_word(y[0]).log_softmax(1), state

    def forward(self, word: Any, state: Any) -> Any:
        return self.predict(self.embed(word), state)


class AttentionDecoder(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.decoder = Decoder()
        self.attend, self.combine = nn.Linear(2 * WIDTH, POSITIONS), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, word: Any, state: Any, encoded: Any) -> Any:
        x = self.decoder.embed(word).view(1, -1)
        weights = self.attend(torch.cat([x, state[0]], 1)).softmax(1)
        context = torch.bmm(weights[None], encoded[None])[0]
        return *self.decoder.predict(self.combine(torch.cat([x, context], 1)), state), weights


class Translator(Module):  # type: ignore[misc]
    """The newer form: a whole sentence, additive attention, and greedy steps."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(WORDS, width), nn.Embedding(WORDS, width)
        self.encoder = nn.GRU(width, width, batch_first=True)
        self.decoder = nn.GRU(2 * width, width, batch_first=True)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.score, self.to_word = nn.Linear(width, 1), nn.Linear(width, WORDS)

    def forward(self, sentence: Any) -> Any:
        encoded, state = self.encoder(self.source(sentence))
        word, steps = torch.zeros_like(sentence[:, :1]), []
        for _ in range(POSITIONS):
            scores = self.score((self.query(state.transpose(0, 1)) + self.key(encoded)).tanh())
            context = torch.bmm(scores.transpose(1, 2).softmax(2), encoded)
            y, state = self.decoder(torch.cat([self.target(word), context], 2), state)
            steps.append(self.to_word(y))
            word = steps[-1].topk(1)[1].squeeze(-1)
        return torch.cat(steps, 1).log_softmax(2)


def mlp(*widths: int) -> Any:
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def pooled(inputs: int, outputs: int, size: int) -> Any:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size), nn.MaxPool2d(2), nn.ReLU())


def mnist_dist() -> Any:
    body = pooled(1, 10, 5), pooled(10, 20, 5)
    return nn.Sequential(*body, nn.Flatten(), mlp(320, 50, 10), nn.LogSoftmax(1))


def mnist_sagemaker() -> Any:
    body = nn.Conv2d(1, 32, 3), nn.ReLU(), pooled(32, 64, 3)
    return nn.Sequential(*body, nn.Flatten(), mlp(9216, 128, 10), nn.LogSoftmax(1))


def lenet(size: int, features: int) -> Any:
    body = pooled(1, 6, size), pooled(6, 16, size)
    return nn.Sequential(*body, nn.Flatten(), mlp(features, 120, 84, 10))


def lenet_pruned() -> Any:
    network = lenet(3, 400)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            prune.l1_unstructured(layer, "weight", 0.3)
    return network


class SpatialTransformer(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(pooled(1, 8, 7), pooled(8, 10, 5), nn.Flatten(), mlp(90, 32, 6))
        self.locate[-1][-1].bias.data = torch.tensor([1.0, 0, 0, 0, 1, 0])
        self.classify = mnist_dist()

    def forward(self, x: Any) -> Any:
        grid = functional.affine_grid(self.locate(x).view(-1, 2, 3), x.size(), align_corners=False)
        return self.classify(functional.grid_sample(x, grid, align_corners=False))


class SpeechCommands(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for conv in [(1, 32, 80, 16), (32, 32, 3), (32, 64, 3), (64, 64, 3)]:
            self.body.extend(
                [nn.Conv1d(*conv), nn.BatchNorm1d(conv[1]), nn.ReLU(), nn.MaxPool1d(4)]
            )
        self.to_command = nn.Linear(64, 35)

    def forward(self, sound: Any) -> Any:
        return self.to_command(self.body(sound).mean(2)[:, None]).log_softmax(2)


def dqn_conv() -> Any:
    layers = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 32)]:
        layers += [nn.Conv2d(inputs, outputs, 5, 2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 2))


class MaskedAttention(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (nn.Linear(6, 6) for _ in range(4))

    def forward(self, x: Any, mask: Any) -> Any:
        query, key, value = (
            layer(x).view(x.shape[0], -1, 3, 2).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = (query / 2**0.5 @ key.transpose(2, 3)).masked_fill(mask[:, None, None] == 0, -1e20)
        return self.merge((scores.softmax(3) @ value).transpose(1, 2).flatten(2))


class LanguageModel(Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.lstm, self.to_word = (
            nn.Embedding(10, 2),
            nn.LSTM(2, 3, 4),
            nn.Linear(3, 10),
        )

    def forward(self, words: Any, state: Any, memory: Any) -> Any:
        y, (state, memory) = self.lstm(self.embed(words), (state, memory))
        return self.to_word(y), state, memory
