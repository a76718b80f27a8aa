"""The Python examples."""

import http.client
import io
import itertools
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
import transformers
from PIL import Image
from werkzeug.datastructures import FileStorage
from werkzeug.serving import make_server
from werkzeug.test import encode_multipart

import chat
import flask_service
import generate_names
import kerf
import speak
import transcribe
import translate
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


def test_digits_are_translated():
    wanted = ["neuf", "quatre deux", "trois un quatre un"]
    assert output_of("translate_digits.py").splitlines() == wanted


def assert_greedy(tokens, given, logits):
    """PyTorch's `logits` for `tokens` must choose each of them, after the `given` ones."""
    assert len(tokens) > given + 5
    assert logits[0, given - 1 : -1].argmax(1).tolist() == tokens[given:]


@pytest.fixture
def generated(monkeypatch):
    """The arguments and the tokens of each generation with an encoder."""
    calls, generate = [], translate.Generator.generate

    def noting(self, source, start, end):
        calls.append((source, len(start), generate(self, source, start, end)))
        return calls[-1][-1]

    monkeypatch.setattr(translate.Generator, "generate", noting)
    return calls


def assert_all_greedy(model, generated):
    for source, given, tokens in generated:
        assert_greedy(tokens, given, model(source, decoder_input_ids=torch.tensor([tokens])).logits)


def test_translation(generated, capsys):
    translate.main(translate.SENTENCES)
    assert capsys.readouterr().out.startswith("Das Haus ist wunderbar.\n") and len(generated) == 2
    assert_all_greedy(transformers.AutoModelForSeq2SeqLM.from_pretrained(translate.NAME), generated)


def test_what_piper_says_is_transcribed(generated, capsys, monkeypatch, tmp_path):
    def seeded(*arguments, compile_model=kerf.compile, **options):
        (model := compile_model(*arguments, **options)).seed(0)
        return model

    monkeypatch.setattr(kerf, "compile", seeded)
    speak.main(tmp_path / "speech.wav")
    transcribe.main(tmp_path / "speech.wav")
    assert "very nice" in capsys.readouterr().out and len(generated) == 1
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(transcribe.NAME)
    assert_all_greedy(model, generated)


def test_chat(monkeypatch, capsys):
    turns, continuation = [], chat.continuation

    def noting(session, prompt):
        turns.append((len(prompt), tokens := list(prompt)))
        for token in continuation(session, prompt):
            tokens.append(token)
            yield token

    monkeypatch.setattr(chat, "continuation", noting)
    monkeypatch.setattr(sys, "argv", ["chat.py"])
    monkeypatch.setattr(sys, "stdin", ["What is the capital of France?", "And of Italy?"])
    chat.main()
    first, second = capsys.readouterr().out.splitlines()
    assert "Paris" in first and "Rome" in second
    model = transformers.AutoModelForCausalLM.from_pretrained(chat.NAME, dtype=torch.float32)
    for given, tokens in turns:
        assert_greedy(tokens, given, model(torch.tensor([tokens])).logits)


def test_the_chat_s_functions_suit_gpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = [464, 3139, 286, 4881, 318]
    rest = chat.continuation(chat.compile_decoder(model).session(), prompt)
    tokens = [*prompt, *itertools.islice(rest, 20)]
    assert_greedy(tokens, len(prompt), model(torch.tensor([tokens])).logits)


def test_sentence_similarity():
    best, *others = [
        line.split(None, 1) for line in output_of("sentence_similarity.py").splitlines()
    ]
    assert "compiler" in best[1] and float(best[0]) > max(float(line[0]) for line in others) + 0.1
