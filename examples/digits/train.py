"""Trains the demo's model, and writes it with a few test images beside this script.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), in the copy that scikit-learn ships: 1,797 images of 8x8 pixels.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

FOLDER = Path(__file__).parent
EPOCHS = 30
SAMPLES = 8


def block(inputs: int, outputs: int) -> list[Any]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]


def export(network: Any, example: Any) -> None:
    program = torch.onnx.export(
        network,
        (example,),
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        verbose=False,
    )
    model = program.model_proto
    for node in model.graph.node:  # The exporter records stack traces, with local paths.
        node.ClearField("metadata_props")
    onnx.save(model, FOLDER / "digits.onnx")


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    split = train_test_split(images, digits.target, test_size=0.2, random_state=0)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, split)

    network = nn.Sequential(
        *block(1, 32),
        *block(32, 48),
        nn.MaxPool2d(2),
        *block(48, 64),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 2 * 2, 10),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train_images)).split(64):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(network(train_images[batch]), train_labels[batch])
            loss.backward()
            optimizer.step()

    classifier = nn.Sequential(network, nn.Softmax(1)).eval()
    correct = int((classifier(test_images).argmax(1) == test_labels).sum())
    print(f"{correct} of {len(test_labels)} held-out images are classified correctly")
    export(classifier, test_images[:SAMPLES])
    np.save(FOLDER / "images.npy", test_images[:SAMPLES].numpy())
    (FOLDER / "labels.txt").write_text(" ".join(map(str, test_labels[:SAMPLES].tolist())) + "\n")


if __name__ == "__main__":
    main()
