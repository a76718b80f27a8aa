"""Compiles a PaddlePaddle model by way of paddle2onnx, and checks it against PaddlePaddle.

pip install paddlepaddle paddle2onnx packaging
"""

import tempfile

import numpy as np
import paddle
import paddle2onnx

import kerf

network = paddle.vision.models.resnet18()
network.eval()
with tempfile.TemporaryDirectory() as folder:
    image = paddle.static.InputSpec([None, 3, 224, 224], "float32", "image")
    paddle.jit.save(network, f"{folder}/resnet", input_spec=[image])
    files = (f"{folder}/resnet.{suffix}" for suffix in ("json", "pdiparams", "onnx"))
    paddle2onnx.export(*files, opset_version=17, optimize_tool=None)
    model = kerf.compile(f"{folder}/resnet.onnx")

images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
expected = network(paddle.to_tensor(images)).numpy()
error = np.abs(model(images) - expected).max() / np.abs(expected).max()
print(f"The largest difference from PaddlePaddle is {error:.0e} of the largest output.")
