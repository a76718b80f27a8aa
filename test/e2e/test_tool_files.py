"""What ONNX Runtime's optimiser, its quantisers and onnxruntime-genai's builder write."""

import collections

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from onnxruntime_genai.models import builder
from tokenizers import Tokenizer, models
from torch import nn

import kerf
from nodes import integers, reals
from support import assert_close, reference

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "intermediate_size": 128,
}
WORDS, HEAD, WINDOW = 96, 32, 6


def lively(module):
    """Default initialisation would hide faults in the biases and the norms."""
    for parameter in module.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    return module.eval()


def operators_in(path):
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def relative_error(got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    return np.linalg.norm(got.astype("d") - wanted) / np.linalg.norm(wanted.astype("d"))


def assert_matches(path, inputs, operators, error=1e-5, **options):
    """A file that rounds its activations needs more `error`, as one tie spreads."""
    assert set(operators.split()) <= operators_in(path)
    model = kerf.compile(path, **options)
    for got, wanted in zip(model.run(inputs).values(), reference(path)(inputs), strict=True):
        assert relative_error(got, wanted) <= error
    return model


class Encoder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.model(input_ids, attention_mask, token_type_ids).last_hidden_state


class Attention(nn.Module):
    """As the transformers of the optimiser's time had it, which its patterns are made for."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(64, 64) for _ in range(4))
        self.up, self.down = nn.Linear(64, 128), nn.Linear(128, 64)
        self.first, self.second = nn.LayerNorm(64), nn.LayerNorm(64)

    def forward(self, x, mask):
        def heads(y):
            return y.view((*y.size()[:-1], 4, 16))

        query, value = (heads(layer(x)).permute(0, 2, 1, 3) for layer in (self.query, self.value))
        scores = query @ heads(self.key(x)).permute(0, 2, 3, 1) / 4 + mask
        mixed = (scores.softmax(-1) @ value).permute(0, 2, 1, 3).contiguous()
        x = self.first(self.out(mixed.view((*mixed.size()[:-2], 64))) + x)
        return self.second(self.down(nn.functional.gelu(self.up(x))) + x)


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(n, 64) for n in (WORDS, 40, 2))
        self.norm, self.layers = nn.LayerNorm(64), nn.ModuleList(Attention() for _ in range(2))
        self.register_buffer("positions", torch.arange(40)[None])

    def forward(self, input_ids, attention_mask, token_type_ids):
        places = self.places(self.positions[:, : input_ids.size(1)])
        x = self.norm(self.words(input_ids) + self.kinds(token_type_ids) + places)
        mask = (1.0 - attention_mask[:, None, None, :].float()) * -10000.0
        for layer in self.layers:
            x = layer(x, mask)
        return x


def sentences(batch=3, length=11):
    mask = np.arange(length) < integers(3, length + 1, batch, 1)
    return {
        "input_ids": integers(0, WORDS, batch, length, dtype=np.int64),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": integers(0, 2, batch, length, dtype=np.int64),
    }


def export(module, inputs, path, axes):
    torch.manual_seed(0)
    examples = tuple(map(torch.tensor, inputs.values()))
    torch.onnx.export(
        lively(module()), examples, path, input_names=list(inputs), output_names=["y"],
        dynamic_axes=dict.fromkeys([*inputs, "y"], axes), opset_version=17, dynamo=False,
    )  # fmt: skip
    return path


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return export(
        Bert, sentences(2, 5), tmp_path_factory.mktemp("bert") / "bert.onnx", {0: "B", 1: "S"}
    )


def optimized(path, folder, model_type="bert", half=False, opt_level=0, **fusions):
    options = optimizer.FusionOptions(model_type)
    vars(options).update(fusions)
    model = optimizer.optimize_model(str(path), model_type, 4, 64, options, opt_level)
    if half:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(folder / "optimized.onnx"))
    return folder / "optimized.onnx"


def as_declared(path, inputs):
    """The optimiser makes int32 of some."""
    types = {x.name: x.type.tensor_type.elem_type for x in onnx.load(path).graph.input}
    return {
        name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[name]))
        for name, x in inputs.items()
    }


def anchors(model):
    kinds = collections.Counter(kernel["kind"] for kernel in model.description["kernels"])
    return {kind: kinds[kind] for kind in ("matmul", "attention", "norm", "softmax")}


@pytest.mark.parametrize(
    ("options", "operators"),
    [
        ({}, "Attention EmbedLayerNormalization SkipLayerNormalization BiasGelu"),
        ({"use_multi_head_attention": True}, "MultiHeadAttention"),
        ({"enable_gelu_approximation": True, "attention_mask_format": 0}, "FastGelu"),
        ({"opt_level": 99}, "BiasGelu"),
        ({"half": True}, "Attention"),
    ],
)
def test_an_optimised_file_compiles_to_the_kernels_of_its_original(
    tmp_path, bert, options, operators
):
    path = optimized(bert, tmp_path, **options)
    error = 3e-3 if "half" in options else 1e-5
    model = assert_matches(path, as_declared(path, sentences()), operators, error)
    plain = kerf.compile(bert)
    assert anchors(model) == anchors(plain)
    assert len(model.description["kernels"]) <= len(plain.description["kernels"]) + 2


def test_the_bert_of_transformers(tmp_path):
    config = transformers.BertConfig(vocab_size=WORDS, attn_implementation="eager", **SMALL)
    path = export(
        lambda: Encoder(transformers.BertModel(config)),
        sentences(),
        tmp_path / "bert.onnx",
        {0: "B", 1: "S"},
    )
    path = optimized(path, tmp_path, opt_level=99)
    assert_matches(path, as_declared(path, sentences(2, 30)), "SkipLayerNormalization")


def test_dynamic_quantisation(tmp_path, bert):
    source, path = optimized(bert, tmp_path), tmp_path / "dynamic.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        source, path, per_channel=True, reduce_range=True, extra_options=options
    )
    assert_matches(
        path, as_declared(path, sentences()), "QAttention QEmbedLayerNormalization", 0.01
    )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(8, 16, bidirectional=True), nn.Linear(32, 5)

    def forward(self, x):
        return self.out(self.lstm(x)[0])


def test_dynamic_quantisation_of_an_lstm(tmp_path):
    source = export(Recurrent, {"x": reals(4, 1, 8)}, tmp_path / "lstm.onnx", {0: "T"})
    quantization.quantize_dynamic(source, tmp_path / "dynamic.onnx", reduce_range=True)
    assert_matches(tmp_path / "dynamic.onnx", {"x": reals(9, 1, 8)}, "DynamicQuantizeLSTM", 0.01)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.side = (
            nn.Conv2d(3, 16, 3, padding=1),
            nn.Conv2d(16, 16, 3, padding=1, groups=16),
        )
        self.gate, self.out = nn.Conv2d(16, 16, 1), nn.Linear(32, 10)

    def forward(self, x):
        x = nn.functional.max_pool2d(nn.functional.leaky_relu(self.stem(x)), 2)
        y = self.side(x) * self.gate(x).sigmoid() + x
        x = nn.functional.avg_pool2d(torch.cat([x, y], 1), 2)
        return self.out(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)).softmax(1)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter([{"x": reals(4, 3, 8, 8)} for _ in range(4)])

    def get_next(self):
        return next(self.rest, None)


Q_LINEAR = "Conv Add Mul Sigmoid LeakyRelu Concat AveragePool GlobalAveragePool Softmax"


@pytest.mark.parametrize(
    ("form", "weights", "operators"),
    [
        ("QOperator", "QInt8", "QGemm " + " ".join(f"QLinear{name}" for name in Q_LINEAR.split())),
        ("QDQ", "QInt8", "DequantizeLinear"),
        ("QDQ", "QInt4", "DequantizeLinear"),
        ("QDQ", "QInt16", "DequantizeLinear"),
    ],
)
def test_static_quantisation(tmp_path, form, weights, operators):
    source = export(Network, {"x": reals(2, 3, 8, 8)}, tmp_path / "net.onnx", {0: "N"})
    quantization.quantize_static(
        source, tmp_path / "static.onnx", Samples(), quantization.QuantFormat[form],
        per_channel=True, reduce_range=weights == "QInt8",
        activation_type=quantization.QuantType.QUInt8, weight_type=quantization.QuantType[weights],
    )  # fmt: skip
    assert_matches(tmp_path / "static.onnx", {"x": reals(16, 3, 8, 8)}, operators, 0.02)


@pytest.mark.parametrize(
    ("options", "operators"),
    [
        ({"is_symmetric": True}, "MatMulNBits"),
        ({"accuracy_level": 4}, "MatMulNBits"),
        ({"bits": 8}, "MatMulNBits"),
        ({"op_types_to_quantize": ("MatMul", "Gather")}, "GatherBlockQuantized"),
        ({"quant_format": quantization.QuantFormat.QDQ}, "DequantizeLinear"),
        (None, "MatMulBnb4"),
    ],
)
def test_quantisation_to_4_bits(tmp_path, bert, options, operators):
    quantizer = (
        MatMulNBitsQuantizer(onnx.load(bert), block_size=32, **options)
        if options
        else MatMulBnb4Quantizer(onnx.load(bert), MatMulBnb4Quantizer.NF4, 64)
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path := tmp_path / "narrow.onnx"))
    error = 0.01 if "accuracy_level" in (options or ()) else 1e-5
    model, plain = assert_matches(path, sentences(), operators, error), kerf.compile(bert)
    assert anchors(model) == anchors(plain)
    sizes = [each.description["memory"]["weight_bytes"] for each in (model, plain)]
    assert sizes[0] < sizes[1] * (0.45 if options == {"bits": 8} else 0.32)


def built(folder, family, precision, **extra):
    config = getattr(transformers, f"{family}Config")(
        **SMALL, vocab_size=WORDS, num_key_value_heads=2, head_dim=HEAD, max_position_embeddings=64,
        original_max_position_embeddings=64, sliding_window=WINDOW, pad_token_id=0, bos_token_id=1,
        eos_token_id=2, tie_word_embeddings="shared_embeddings" in extra,
    )  # fmt: skip
    torch.manual_seed(0)
    lively(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder / "source")
    words = Tokenizer(models.BPE({f"w{i}": i for i in range(WORDS)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "source")
    arguments = None, str(folder / "source"), str(folder), precision, "cpu", str(folder / "cache")
    pairs = [f"{key}={value}" for key, value in {"hf_token": "false", **extra}.items()]
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, pairs))
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("family", "precision", "extra"),
    [
        ("Llama", "fp32", {}),
        ("Llama", "int4", {"shared_embeddings": "true", "prune_lm_head": "true"}),
        ("Llama", "int4", {"use_qdq": "true"}),
        ("Llama", "fp16", {}),
        ("Mistral", "fp32", {}),
        ("Qwen2", "int4", {"accuracy_level": 1, "is_symmetric": "false"}),
        ("Qwen3", "fp32", {}),
        ("Phi", "fp32", {}),
        ("Phi3", "fp32", {}),
        ("Gemma2", "fp32", {}),
    ],
)
def test_a_decoder_from_the_builder(tmp_path, family, precision, extra):
    path = built(tmp_path, family, precision, **extra)
    model = kerf.compile(path, state={"present.*": "past_key_values.*"})
    session, run = model.session(), reference(path)
    past = {
        x.name: np.zeros((1, 2, WINDOW if "sliding" in x.shape[2] else 0, HEAD), x.dtype)
        for x in model.inputs
        if x.name in model.state.values()
    }
    length = 0
    is_exact = precision == "fp32" or "accuracy_level" in extra
    # The mask that the builder computes for fp16 only fits a prompt that comes first.
    for count in (9, 1, 1) if precision == "fp16" else (4, 1, 3, 1, 9, 1):
        inputs = {
            "input_ids": integers(0, WORDS, 1, count, dtype=np.int64),
            "attention_mask": np.ones((1, length + count), np.int64),
            "position_ids": np.arange(length, length := length + count)[None],
        }
        inputs = {info.name: inputs[info.name] for info in session.inputs}
        wanted = dict(zip((y.name for y in model.outputs), run(inputs | past), strict=True))
        past = {x: wanted[y] for y, x in model.state.items()}
        assert relative_error(session.run(inputs)["logits"], wanted["logits"]) < (
            1e-5 if is_exact else 0.02
        )
    assert_close(
        [session[name] for name in past], past.values(), tolerance=1e-4 if is_exact else 0.05
    )


@pytest.mark.parametrize("room", [WINDOW, WINDOW + 3])
def test_a_sliding_cache_is_laid_out_as_in_onnx_runtime(tmp_path, room):
    path = built(tmp_path, "Gemma2", "fp32")
    model, run = kerf.compile(path), reference(path)
    past = {
        x.name: np.zeros((1, 2, room if "sliding" in x.shape[2] else 0, HEAD), x.dtype)
        for x in model.inputs[2:]
    }
    length = 0
    for count in (3, 1, 4, 1, 1, 1, 1, 12, 1, 2):
        length += count
        inputs = past | {
            "input_ids": integers(0, WORDS, 1, count, dtype=np.int64),
            "attention_mask": np.ones((1, length), np.int64),
        }
        got = model.run(inputs)
        assert relative_error(got["logits"], run(inputs)[0]) < 1e-5
        past = {name: got[name.replace("past_key_values", "present")] for name in past}
