"""The Python examples."""

import http.client
import io
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sklearn.datasets
import torch
import torchvision
from PIL import Image
from werkzeug.datastructures import FileStorage
from werkzeug.serving import make_server
from werkzeug.test import encode_multipart

import flask_service
import generate_names
from support import ROOT


def output_of(example):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/python")}
    command = [sys.executable, ROOT / "examples" / example]
    return subprocess.check_output(command, env=environment, text=True)


def test_the_service_answers_concurrent_requests():
    """The weights are random. The norms have seen the images, or all answers would be alike."""
    images = [Image.fromarray(pixels) for pixels in sklearn.datasets.load_sample_images().images]
    torch.manual_seed(0)
    network, files, expected = torchvision.models.densenet121(), [], []
    batch = torch.stack([flask_service.IMAGENET.transforms()(image) for image in images])
    torch.optim.swa_utils.update_bn([batch], network)
    network.eval()
    for image in images:
        file = io.BytesIO()
        image.save(file, "png")
        files.append(file.getvalue())
        with torch.no_grad():
            scores = network(flask_service.IMAGENET.transforms()(image)[None])[0].softmax(0)
        name = flask_service.IMAGENET.meta["categories"][scores.argmax()]
        expected.append({"class": name, "probability": pytest.approx(scores.max().item(), 1e-3)})
    assert expected[0] != expected[1]

    server = make_server("127.0.0.1", 0, flask_service.create_app(network), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def post(file):
        boundary, body = encode_multipart({"file": FileStorage(io.BytesIO(file), "image.png")})
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
        headers = {"Content-Type": f'multipart/form-data; boundary="{boundary}"'}
        connection.request("POST", "/predict", body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read()

    try:
        with ThreadPoolExecutor(6) as pool:
            assert [json.loads(text) for _, text in pool.map(post, files * 12)] == expected * 12
        assert post(b"no image")[0] == 400
    finally:
        server.shutdown()


def test_names_need_the_state_to_be_carried():
    generated = output_of("generate_names.py").split()
    assert len(generated) == 26 and len({*generated} & {*generate_names.NAMES.split()}) >= 12


def test_sentence_similarity():
    best, *others = [
        line.split(None, 1) for line in output_of("sentence_similarity.py").splitlines()
    ]
    assert "compiler" in best[1] and float(best[0]) > max(float(line[0]) for line in others) + 0.1
