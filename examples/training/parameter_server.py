"""A parameter server over `torch.distributed.rpc`. Each trainer compiles its own copy of the
network, and sends its gradients. The server steps once all have come, and replies with the weights.

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 3 \\
    examples/training/parameter_server.py
"""

import os
import threading
from typing import Any

import torch
from common import WAYS, digits, report, small_convnet
from torch.distributed import rpc
from torch.nn import functional

TRAINERS = int(os.environ["WORLD_SIZE"]) - 1


class Server:
    def __init__(self, way: str) -> None:
        self.weights = list(small_convnet().parameters())
        self.step = WAYS[way](torch.optim.SGD(self.weights, 0.03, momentum=0.9).step)
        self.gradients: dict[int, list[Any]] = {}
        self.all_have_come = threading.Barrier(TRAINERS, self.update)

    def update(self) -> None:
        each = (self.gradients[trainer] for trainer in range(TRAINERS))
        for weight, *gradients in zip(self.weights, *each, strict=True):
            weight.grad = torch.stack(gradients).mean(0)
        self.step()

    def exchange(self, trainer: int, gradients: list[Any]) -> list[Any]:
        self.gradients[trainer] = gradients
        self.all_have_come.wait()
        return [weight.detach() for weight in self.weights]


def train(server: Any, trainer: int, way: str) -> list[float]:
    network = small_convnet()
    forward, losses = WAYS[way](network), []
    images, labels = (x[:1280][trainer::TRAINERS] for x in digits(8))
    for x, y in zip(images.split(32), labels.split(32), strict=True):
        loss = functional.cross_entropy(forward(x), y)
        gradients = torch.autograd.grad(loss, list(network.parameters()))
        latest = server.rpc_sync().exchange(trainer, list(gradients))
        with torch.no_grad():
            for weight, value in zip(network.parameters(), latest, strict=True):
                weight.copy_(value)
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=TRAINERS + 1)
    for way in WAYS if rank == 0 else ():
        server = rpc.RRef(Server(way))
        runs = [
            rpc.rpc_async(f"rank{trainer + 1}", train, (server, trainer, way), timeout=0)
            for trainer in range(TRAINERS)
        ]
        report(way, torch.tensor(torch.futures.wait_all(runs)).mean(0).tolist())
    rpc.shutdown()
