"""Hugging Face Accelerate on two processes, with bf16 autocast and gradient accumulation.

torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/training/accelerated.py
"""

import torch
from accelerate import Accelerator
from common import WAYS, Compile, digits, report, small_convnet
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


def train(accelerator: Accelerator, compile: Compile) -> list[float]:
    network = small_convnet()
    batches = DataLoader(TensorDataset(*(x[:1536] for x in digits(8))), batch_size=16)
    network, optimizer, batches = accelerator.prepare(
        network, torch.optim.AdamW(network.parameters(), 0.003), batches
    )
    forward, losses = compile(network), []
    for images, labels in batches:
        with accelerator.accumulate(network):
            loss = functional.cross_entropy(forward(images), labels)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            losses.append(accelerator.reduce(loss.detach(), "mean").item())
    return losses


if __name__ == "__main__":
    accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=2)
    for way, compile in WAYS.items():
        losses = train(accelerator, compile)
        if accelerator.is_main_process:
            report(way, losses)
    accelerator.end_training()
