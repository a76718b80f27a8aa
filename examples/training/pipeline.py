"""A pipeline of two stages, each compiled in its own process.

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/training/pipeline.py
"""

from typing import Any

import torch
from common import WAYS, Compile, digits, report, small_convnet
from torch import distributed
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn import functional

MICROBATCHES = 4


def train(compile: Compile) -> list[float]:
    """Only the last stage has losses."""
    rank, whole = distributed.get_rank(), small_convnet()
    part = whole[1:] if rank else whole[:1]
    stage = PipelineStage(compile(part), rank, 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, MICROBATCHES, loss_fn=functional.cross_entropy)
    optimizer = torch.optim.SGD(part.parameters(), 0.03, momentum=0.9)
    step, losses = compile(optimizer.step), []
    for images, labels in zip(*(x[:1280].split(64) for x in digits(8)), strict=True):
        optimizer.zero_grad()
        if rank == 0:
            schedule.step(images)
        else:
            of_microbatches: list[Any] = []
            schedule.step(target=labels, losses=of_microbatches)
            losses.append(torch.stack(of_microbatches).mean().item())
        step()
    return losses


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    for way, compile in WAYS.items():
        if losses := train(compile):
            report(way, losses)
    distributed.destroy_process_group()
