"""The decoders of the benchmark, as each engine's users would make them. Each is written once."""

import contextlib
import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from models import cached_folder

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm2() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2)


def wide() -> Any:
    """A Llama of 200 million random weights, in bf16 as checkpoints are."""
    config = transformers.LlamaConfig(
        vocab_size=32000, hidden_size=1536, intermediate_size=4096, num_hidden_layers=6,
        num_attention_heads=12, num_key_value_heads=4, max_position_embeddings=4096,
        tie_word_embeddings=True,
    )  # fmt: skip
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def write_onnx(module: Any, precision: str, folder: Path) -> None:
    """By onnxruntime-genai's builder. At 4 bits, it asks for activations in int8."""
    from onnxruntime_genai.models import builder

    options = ["hf_token=false", "prune_lm_head=true", "shared_embeddings=true"]
    with tempfile.TemporaryDirectory() as source, contextlib.redirect_stdout(io.StringIO()):
        module.save_pretrained(source)
        transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(source)
        arguments = None, source, str(folder), precision, "cpu", f"{source}/cache"
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))


def write_gguf(module: Any, folder: Path) -> None:
    """Every matrix is Q4_0. llama.cpp's own tool would leave the last one wider, and slower."""
    import gguf

    config = module.config
    file = gguf.GGUFWriter(folder / "model.gguf", "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(config.vocab_size)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for source, parameter in module.named_parameters():
        name, values = names.get_name(source, [".weight"]), parameter.detach().float()
        if "q_proj" in source or "k_proj" in source:  # It rotates neighbours, and not halves.
            halves = values.unflatten(0, (-1, 2, config.head_dim // 2))
            values = halves.transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType["Q4_0" if values.dim() == 2 else "F32"]
        file.add_tensor(name, gguf.quantize(values.numpy(), kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


@dataclass(frozen=True)
class Decoder:
    name: str
    module: Callable[[], Any]

    def onnx(self, precision: str) -> Path:
        name = f"{self.name}-{precision}"
        return (
            cached_folder(name, lambda to: write_onnx(self.module(), precision, to)) / "model.onnx"
        )

    def gguf(self) -> Path:
        name = f"{self.name}-gguf"
        return cached_folder(name, lambda to: write_gguf(self.module(), to)) / "model.gguf"


DECODERS = {each.name: each for each in (Decoder("smollm2", smollm2), Decoder("wide", wide))}
