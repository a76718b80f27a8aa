"""Kerf, ONNX Runtime and llama.cpp as decoders, each with its cache updated in place."""

import ctypes
import json
import logging
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

import kerf

Tokens = npt.NDArray[np.int64]
Logits = npt.NDArray[np.float32]
CONTEXT = 2304
MASK = np.ones((1, CONTEXT), np.int64)


class Engine(Protocol):
    def reset(self) -> None: ...

    def feed(self, tokens: Tokens) -> Logits:
        """The scores of the token that follows."""


class Kerf:
    def __init__(self, model: kerf.Model) -> None:
        self.session = model.session()
        self.reset()

    def reset(self) -> None:
        self.session.reset()
        self.length = 0

    def feed(self, tokens: Tokens) -> Logits:
        self.length += len(tokens)
        logits: Logits = self.session(tokens[None], MASK[:, : self.length])
        return logits[0, -1]  # type: ignore[no-any-return]


class OnnxRuntime:
    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options)
        self.binding, self.length, self.caches = self.session.io_binding(), 0, []
        config = onnxruntime_config(path)
        shape = (1, config["num_key_value_heads"], CONTEXT, config["head_size"])
        for past in self.session.get_inputs()[2:]:
            cache = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32))
            self.binding.bind_ortvalue_input(past.name, cache)
            self.binding.bind_ortvalue_output(
                past.name.replace("past_key_values", "present"), cache
            )
            self.caches.append(cache)
        self.logits = np.empty((1, 1, self.session.get_outputs()[0].shape[-1]), np.float32)
        self.binding.bind_ortvalue_output(
            "logits", onnxruntime.OrtValue.ortvalue_from_numpy(self.logits)
        )

    def reset(self) -> None:
        self.length = 0

    def feed(self, tokens: Tokens) -> Logits:
        self.length += len(tokens)
        self.binding.bind_cpu_input("input_ids", tokens[None])
        self.binding.bind_cpu_input("attention_mask", MASK[:, : self.length])
        self.session.run_with_iobinding(self.binding)
        return self.logits.reshape(-1)


def onnxruntime_config(path: Path) -> Any:
    return json.loads(path.with_name("genai_config.json").read_bytes())["model"]["decoder"]


class LlamaCpp:
    """Through its C API, so that its Python classes cost nothing."""

    def __init__(self, path: Path, threads: int, has_flash_attention: bool) -> None:
        import llama_cpp

        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        self.api = api = llama_cpp
        api.llama_backend_init()
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        options = api.llama_context_default_params()
        options.n_ctx = options.n_batch = CONTEXT
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(has_flash_attention)
        self.context = api.llama_init_from_model(model, options)
        self.words = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def reset(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)

    def feed(self, tokens: Tokens) -> Logits:
        narrow = (ctypes.c_int32 * len(tokens))(*tokens.tolist())
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(narrow, len(tokens))):
            raise RuntimeError("llama.cpp failed")
        return np.ctypeslib.as_array(self.api.llama_get_logits_ith(self.context, -1), (self.words,))
