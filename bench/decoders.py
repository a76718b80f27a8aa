"""Races decoders of 4-bit weights, in blocks of 32, against ONNX Runtime and llama.cpp.

Kerf and ONNX Runtime run the same file. All three round activations to 8 bits, and give the
scores of only the last token. They take turns, and a ratio is the median over the rounds.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import scipy.special
import transformers

import kerf
from decoder_engines import Engine, Kerf, LlamaCpp, OnnxRuntime, Tokens
from decoder_files import DECODERS, SMOLLM2, Decoder
from timing import Ceiling, print_header, print_row
from tutorials import relative_error

STEPS = 64
STATE = {"present.*": "past_key_values.*"}
# Two roundings of one activation may differ by a step, and the layers spread that.
TOLERANCE = 0.05

MEMORY_SCRIPT = """
import re, sys, numpy as np, kerf
session, prompt, steps = kerf.load(sys.argv[1]).session(), *map(int, sys.argv[2:])
for count in [prompt] + [1] * steps:
    session(np.ones((1, count), int), np.ones((1, session.length + count), int))
print(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1])
"""


def rates(engine: Engine, tokens: Tokens) -> tuple[float, float]:
    """Tokens a second: of the prompt, and of the single steps after it."""
    time.sleep(0.2)  # For the last engine's threads to stop spinning.
    engine.reset()
    start = time.perf_counter()
    engine.feed(tokens[:-STEPS])
    middle = time.perf_counter()
    for token in tokens[-STEPS:, None]:
        engine.feed(token)
    return (len(tokens) - STEPS) / (middle - start), STEPS / (time.perf_counter() - middle)


def check(engines: dict[str, Engine], tokens: Tokens) -> None:
    """This also warms them up."""
    for engine in engines.values():
        engine.reset()
    for part in np.split(tokens, [len(tokens) - 2, len(tokens) - 1]):
        logits = {name: engine.feed(part) for name, engine in engines.items()}
        if (error := relative_error(logits["Kerf"], logits["ONNX Runtime"])) > TOLERANCE:
            sys.exit(f"Kerf's error is {error:.1e}")


def cache_bytes(model: kerf.Model, length: int) -> int:
    parts = [info for info in model.inputs if info.name in model.state.values()]
    return length * sum(int(x.shape[1]) * int(x.shape[3]) * x.dtype.itemsize for x in parts)


def race(decoder: Decoder, args: argparse.Namespace, folder: Path) -> None:
    path, library = decoder.onnx("int4"), folder / f"{decoder.name}.so"
    kerf.compile(path, library, threads=args.threads, state=STATE, no_db=True)
    model = kerf.load(library, args.threads)
    engines: dict[str, Engine] = {
        "Kerf": Kerf(model),
        "ONNX Runtime": OnnxRuntime(path, args.threads),
        "llama.cpp": LlamaCpp(decoder.gguf(), args.threads, has_flash_attention=False),
        "llama.cpp, flash": LlamaCpp(decoder.gguf(), args.threads, has_flash_attention=True),
    }
    ceiling, weights = Ceiling(folder), model.description["memory"]["weight_bytes"]
    for length in args.prompts:
        tokens = np.random.default_rng(0).integers(0, 32000, length + STEPS)
        check(engines, tokens)
        cache, rounds, bandwidths = cache_bytes(model, length + STEPS // 2), [], []
        for number in range(args.rounds):
            order = list(engines)[:: -1 if number % 2 else 1]
            rounds.append({name: rates(engines[name], tokens) for name in order})
            bandwidths.append(ceiling.bytes_per_second(args.threads, weights + cache))

        for phase, title in enumerate(["prompt", "steps"]):
            each = {name: np.array([found[name][phase] for found in rounds]) for name in engines}
            ours, runtime, *llama = map(np.median, each.values())
            lead = min(np.median(each["Kerf"] / each[name]) for name in list(engines)[1:])
            cells = [*(f"{rate:.0f}" for rate in (ours, runtime, max(llama))), f"{lead:.2f}x"]
            share = f"{ours * (weights + cache) / statistics.median(bandwidths):.0%}"
            print_row([decoder.name, length, title, *cells, share if phase else ""])

        command: list[Any] = [sys.executable, "-c", MEMORY_SCRIPT, library, str(length), str(STEPS)]
        held, cache = int(subprocess.check_output(command)) * 1024, cache_bytes(model, len(tokens))
        sizes = weights, cache, held, 1.2 * weights + cache + 50e6
        rate = f"{statistics.median(bandwidths) / 1e9:.1f}"
        args.memory.append([decoder.name, length, *(f"{size / 1e6:.0f}" for size in sizes), rate])


def perplexity(engine: Engine, tokens: Tokens) -> float:
    engine.reset()
    logits = (engine.feed(token).astype("d") for token in tokens[:-1, None])
    scores = [scipy.special.log_softmax(y)[t] for y, t in zip(logits, tokens[1:], strict=True)]
    return float(np.exp(-np.mean(scores)))


def print_perplexities(threads: int) -> None:
    """Of SmolLM2, on 2,000 tokens of Python's language reference."""
    decoder, text = DECODERS["smollm2"], topics["objects"] + topics["execmodel"]
    tokens = np.array(transformers.AutoTokenizer.from_pretrained(SMOLLM2).encode(text)[:2000])

    def ours(precision: str, weights: str | None = None) -> Engine:
        path = decoder.onnx(precision)
        return Kerf(kerf.compile(path, threads=threads, state=STATE, weights=weights, no_db=True))

    def report(name: str, weights: str, engine: Engine) -> None:
        print_row([name, weights, f"{perplexity(engine, tokens):.2f}"])

    print_header("Engine", "Weights", "Perplexity")
    report("Kerf", "f32", ours("fp32"))
    for weights in ("int8", "int4"):
        report("Kerf", f"`--weights {weights}`", ours("fp32", weights))
    report("Kerf", "The builder's int4", ours("int4"))
    report("ONNX Runtime", "The builder's int4", OnnxRuntime(decoder.onnx("int4"), threads))
    report("llama.cpp", "Q4_0", LlamaCpp(decoder.gguf(), threads, has_flash_attention=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=DECODERS, default=list(DECODERS))
    parser.add_argument("--prompts", nargs="+", type=int, default=[256, 2000])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-perplexity", action="store_true")
    args = parser.parse_args(namespace=argparse.Namespace(memory=[]))
    for name in args.models:  # Their tools print as they work.
        DECODERS[name].onnx("int4")
        DECODERS[name].gguf()
    engines = "Kerf", "ONNX Runtime", "llama.cpp"
    print_header("Model", "Prompt", "Tokens/s of", *engines, "Lead", "Of the bandwidth")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models:
            race(DECODERS[name], args, Path(folder))
    print_header("Model", "Prompt", "Weights, MB", "Cache, MB", "Peak, MB", "Goal, MB", "GB/s")
    for row in args.memory:
        print_row(row)
    if not args.no_perplexity:
        print_perplexities(args.threads)


if __name__ == "__main__":
    main()
