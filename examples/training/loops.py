"""The training loops of PyTorch's tutorials, on one process.

python examples/training/loops.py mnist
"""

import argparse
import copy
import itertools
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import transformers
from common import WAYS, Compile, digits, report
from torch import nn
from torch.nn import functional

# isort: split
import networks_small as small
from training_set import SpelledNameClassifier

HELD_OUT = 297


@dataclass
class Outcome:
    losses: list[float]
    accuracy: float


def fit(
    compile: Compile,
    network: Any,
    optimizer: Any,
    batches: Iterable[tuple[tuple[Any, ...], Any]],
    scheduler: Any = None,
) -> list[float]:
    """Only its first line differs from an eager loop."""
    forward, step = compile(network), compile(optimizer.step)
    losses = []
    for inputs, labels in batches:
        optimizer.zero_grad()
        loss = functional.cross_entropy(forward(*inputs), labels)
        loss.backward()
        step()
        if scheduler:
            scheduler.step()
        losses.append(loss.item())
    return losses


def accuracy_of(network: Any, inputs: tuple[Any, ...], labels: Any) -> float:
    with torch.no_grad():
        return float((network.eval()(*inputs).argmax(1) == labels).float().mean())


def on_digits(
    compile: Compile, network: Any, optimizer: Any, epochs: int, images: Any = None
) -> Outcome:
    """The last batch of each epoch is short, and the learning rate falls at each step."""
    plain, labels = digits()
    images = plain if images is None else images
    batches = zip(zip(images[HELD_OUT:].split(64)), labels[HELD_OUT:].split(64), strict=True)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    losses = fit(compile, network, optimizer, list(batches) * epochs, scheduler)
    return Outcome(losses, accuracy_of(network, (images[:HELD_OUT],), labels[:HELD_OUT]))


def mnist(compile: Compile) -> Outcome:
    network = small.mnist_sagemaker()
    network.insert(3, nn.Dropout(0.25))
    return on_digits(compile, network, torch.optim.Adam(network.parameters()), epochs=3)


def spatial_transformer(compile: Compile) -> Outcome:
    network = small.SpatialTransformer()
    optimizer = torch.optim.SGD(network.parameters(), 0.02, momentum=0.9)
    return on_digits(compile, network, optimizer, epochs=6)


def pruned_lenet(compile: Compile) -> Outcome:
    network = small.lenet_pruned()
    return on_digits(compile, network, torch.optim.RMSprop(network.parameters(), 0.002), epochs=4)


def frozen_resnet(compile: Compile) -> Outcome:
    """Only the last layer learns. The norms keep the statistics of ImageNet."""
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    network.fc = nn.Linear(512, 10)
    optimizer = torch.optim.Adam(network.fc.parameters(), 0.01)
    return on_digits(compile, network, optimizer, 1, digits(64)[0].repeat(1, 3, 1, 1))


def char_rnn(compile: Compile) -> Outcome:
    """Each name is 12 letters, of which most are its class's own."""
    labels = torch.randint(18, (160, 16))
    own = 3 * labels[:, None] + torch.randint(3, (160, 12, 16))
    letters = own.where(torch.rand(own.shape) < 0.6, torch.randint(57, own.shape))
    names = functional.one_hot(letters, 57).float()
    network = SpelledNameClassifier()
    optimizer = torch.optim.Adam(network.parameters(), 0.003)
    losses = fit(compile, network, optimizer, zip(zip(names[1:]), labels[1:], strict=True))
    return Outcome(losses, accuracy_of(network, (names[0],), labels[0]))


def q_learning(compile: Compile) -> Outcome:
    """A point on a line is rewarded for being near 0, and may step left or right."""
    policy = small.mlp(1, 128, 128, 2)
    target = copy.deepcopy(policy).requires_grad_(False)
    optimizer = torch.optim.AdamW(policy.parameters(), 0.003, amsgrad=True)

    def loss_of(place: Any, action: Any) -> Any:
        following = place + 0.2 * action - 0.1
        wanted = 0.8 * target(following).amax(1, keepdim=True) - following.abs()
        return functional.smooth_l1_loss(policy(place).gather(1, action), wanted)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def follow() -> None:
        for slow, fast in zip(target.parameters(), policy.parameters(), strict=True):
            slow.lerp_(fast, 0.1)

    forward, step, update_target = map(compile, (loss_of, optimizer.step, follow))
    losses = []
    for _ in range(150):
        optimizer.zero_grad()
        loss = forward(2 * torch.rand(128, 1) - 1, torch.randint(2, (128, 1)))
        loss.backward()
        nn.utils.clip_grad_value_(policy.parameters(), 100)
        step()
        update_target()
        losses.append(loss.item())
    places = torch.linspace(-1, 1, 10)[:, None]
    return Outcome(losses, accuracy_of(policy, (places,), (places[:, 0] < 0).long()))


def small_bert(compile: Compile) -> Outcome:
    """MiniLM learns whether a sentence names a letter or a number. Its rate warms up from 0."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    bert = transformers.AutoModelForSequenceClassification.from_pretrained(name).train()
    forms = [
        "Turn to {}.",
        "The next on the list is {}, I think.",
        "Is it {}?",
        "We chose {} again.",
    ]
    things = zip(string.ascii_lowercase, map(str, range(26)), strict=True)
    texts = [form.format(thing) for pair in things for form in forms for thing in pair]
    tokens = tokenizer(texts, padding=True, return_tensors="pt")
    inputs, labels = (tokens["input_ids"], tokens["attention_mask"]), torch.arange(len(texts)) % 2

    network = Classifier(bert)
    optimizer = torch.optim.AdamW(network.parameters(), 2e-4)
    batches = [
        (tuple(x[i : i + 16] for x in inputs), labels[i : i + 16]) for i in range(16, 208, 16)
    ]
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 3, 24)
    losses = fit(compile, network, optimizer, itertools.chain(batches, batches), scheduler)
    return Outcome(losses, accuracy_of(network, tuple(x[:16] for x in inputs), labels[:16]))


class Classifier(small.Module):  # type: ignore[misc]
    def __init__(self, bert: Any) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, words: Any, mask: Any) -> Any:
        return self.bert(input_ids=words, attention_mask=mask).logits


LOOPS: dict[str, Callable[[Compile], Outcome]] = {
    loop.__name__: loop
    for loop in (
        mnist,
        char_rnn,
        spatial_transformer,
        q_learning,
        pruned_lenet,
        frozen_resnet,
        small_bert,
    )
}


def run(name: str, way: str) -> Outcome:
    torch.manual_seed(0)
    return LOOPS[name](WAYS[way])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=LOOPS)
    loop = parser.parse_args().loop
    for way in WAYS:
        outcome = run(loop, way)
        report(way, outcome.losses[:: len(outcome.losses) // 8])
        print(f"{way}: {outcome.accuracy:.1%} of the held-out examples are right")
