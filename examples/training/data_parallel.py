"""DistributedDataParallel. PyTorch exchanges the gradients, and Kerf computes them.

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/training/data_parallel.py
"""

import torch
from common import WAYS, Compile, digits, report, small_convnet
from torch import distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel


def train(compile: Compile) -> list[float]:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    images, labels = (x[:1280][rank::ranks] for x in digits(8))
    # PyTorch cuts the graph where a bucket of gradients is full, so as to send it early.
    network = DistributedDataParallel(small_convnet())
    optimizer = torch.optim.SGD(network.parameters(), 0.03, momentum=0.9)
    forward, step = compile(network), compile(optimizer.step)
    losses = []
    for x, y in zip(images.split(32), labels.split(32), strict=True):
        optimizer.zero_grad()
        loss = functional.cross_entropy(forward(x), y)
        loss.backward()
        step()
        distributed.all_reduce(loss := loss.detach())
        losses.append(loss.item() / ranks)
    return losses


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    for way, compile in WAYS.items():
        losses = train(compile)
        if distributed.get_rank() == 0:
            report(way, losses)
    distributed.destroy_process_group()
