"""ONNX Runtime's own operators, each against ONNX Runtime."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import kerf
from nodes import Fed, OneNode, integers, microsoft, octets, reals, reseed
from support import assert_close

reseed()
B, S, T, HEADS, SIZE = 2, 5, 7, 4, 16
WIDTH = HEADS * SIZE
f32, u8, i8, i32 = np.float32, np.uint8, np.int8, np.int32


def tokens(width=WIDTH, length=S, dtype=f32):
    return Fed(reals(B, length, width).astype(dtype), {0: "B", 1: "S" if length == S else "L"})


def cache():
    return Fed(reals(B, HEADS, T, SIZE), {0: "B", 2: "T"})


def ones_and_zeros(*shape):
    mask = integers(0, 2, *shape)
    mask[..., 0] = 1
    return Fed(mask, {0: "B"})


def attention(*rest, **attributes):
    weights = reals(WIDTH, 3 * WIDTH, scale=0.2)
    return microsoft(
        "Attention", tokens(), weights, reals(3 * WIDTH), *rest, num_heads=HEADS, **attributes
    )


def multi_head(*rest, key=None, value=None, **attributes):
    inputs = tokens(), key or tokens(), value or tokens(), *rest
    return microsoft("MultiHeadAttention", *inputs, num_heads=HEADS, **attributes)


def rotations(columns):
    angles = reals(32, columns, scale=3)
    return np.cos(angles), np.sin(angles)


def grouped(*rest, length=S, past=T, ends=None, room=None, packed=False, batch=B, **attributes):
    total = past + length

    def fed(width):
        return Fed(reals(batch, length, width), {0: "B", 1: "S"})

    def held():
        shape = {0: "B"} if room else {0: "B", 2: "T", 3: "D"}
        return Fed(reals(batch, 2, room or past, SIZE), shape)

    fresh = [fed(8 * SIZE), None, None] if packed else [fed(WIDTH), fed(2 * SIZE), fed(2 * SIZE)]
    last = np.array(ends or [total] * batch, i32) - 1
    inputs = *fresh, held(), held(), Fed(last, {0: "B"}), Fed(np.array(total, i32)), *rest
    # What a cache holds beyond a sequence's end is left open.
    attributes.setdefault("outputs", "ykv")
    case = microsoft("GroupQueryAttention", *inputs, num_heads=HEADS, kv_num_heads=2, **attributes)
    for old in inputs[3:5]:
        for row, end in enumerate(last + 1 - length):
            old.value[row, :, max(end, 0) :] = 0
    return case


def quantized(*shape, dtype=u8, scale=0.05):
    return Fed(octets(*shape, dtype=dtype)), f32(scale), dtype(120 if dtype == u8 else -7)


def linear(operator, *inputs, scale=0.06, dtype=u8, **attributes):
    return microsoft(operator, *inputs, f32(scale), dtype(100), steps=1, **attributes)


def narrow_weights(*shape):
    """ONNX Runtime's kernels for AVX2 saturate on larger ones."""
    return integers(-63, 64, *shape, dtype=i8)


def scales(*shape):
    return np.abs(reals(*shape, scale=0.01)) + f32(0.002)


def lstm(per_column):
    """Of one sequence, as ONNX Runtime quantises each thread's share of a batch by itself."""
    shape = (2, 32) if per_column else (2,)
    parameters = [scales(*shape), np.zeros(shape, i8)]
    inputs = Fed(reals(S, 1, 12)), narrow_weights(2, 12, 32), narrow_weights(2, 8, 32), reals(2, 64)
    return microsoft(
        "DynamicQuantizeLSTM", *inputs, None, None, None, None, *parameters, *parameters,
        outputs="yhc", hidden_size=8, direction="bidirectional",
    )  # fmt: skip


IDS = Fed(integers(0, 30, B, S), {0: "B", 1: "S"})
SEGMENTS = Fed(integers(0, 2, B, S), {0: "B", 1: "S"})
RIGHT_PADDED = Fed((np.arange(S) < [[3], [S]]).astype(i32), {0: "B", 1: "S"})
NORM = reals(WIDTH), reals(WIDTH)
TABLES = reals(30, WIDTH), reals(9, WIDTH), reals(2, WIDTH)

CASES = {
    "attention": attention(),
    "attention_ends": attention(Fed(np.array([3, 5], i32), {0: "B"})),
    "attention_ends_and_starts": microsoft(
        "Attention",
        Fed(reals(B, S, 8)),
        reals(8, 24),
        reals(24),
        Fed(np.array([4, 5, 1, 2], i32)),
        num_heads=2,
    ),
    "attention_mask": attention(ones_and_zeros(B, S), scale=0.3, mask_filter_value=-3.0),
    "attention_mask_for_each_query": attention(ones_and_zeros(B, S, S)),
    "attention_bias": attention(None, None, Fed(reals(1, HEADS, S, S))),
    "attention_past": attention(
        ones_and_zeros(B, T + S),
        Fed(reals(2, B, HEADS, T, SIZE), {1: "B", 3: "T"}),
        unidirectional=1,
        outputs="yp",
    ),
    "attention_uneven": microsoft(
        "Attention",
        tokens(),
        reals(WIDTH, 40, scale=0.2),
        reals(40),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 24],
    ),
    "multi_head": multi_head(reals(3 * WIDTH), ones_and_zeros(B, S)),
    "multi_head_cross": multi_head(key=tokens(length=T), value=tokens(24, T)),
    "multi_head_cross_cached": multi_head(reals(3 * WIDTH), key=cache(), value=cache()),
    "multi_head_past": multi_head(
        None, None, Fed(reals(B, 1, S, T + S)), cache(), cache(), unidirectional=1, outputs="ykv"
    ),
    "grouped_prompt": grouped(past=0),
    "grouped_step": grouped(length=1),
    "grouped_later_prompt": grouped(batch=1),
    "grouped_padded_step": grouped(*rotations(8), length=1, ends=[4, T + 1], do_rotary=1),
    "grouped_fixed_cache": grouped(*rotations(8), length=1, room=12, do_rotary=1),
    "grouped_packed_interleaved": grouped(
        *rotations(8), batch=1, packed=True, do_rotary=1, rotary_interleaved=1
    ),
    "grouped_window": grouped(past=0, length=9, local_window_size=3),
    "grouped_window_step": grouped(length=1, local_window_size=3),
    "grouped_softcap": grouped(past=0, softcap=1.5, scale=0.7),
    "grouped_positions": grouped(*rotations(8), Fed(np.array([[9], [2]])), length=1, do_rotary=1),
    "grouped_bias": grouped(None, None, None, Fed(reals(1, HEADS, 1, T + 1)), length=1),
    "grouped_sinks": grouped(None, None, None, None, reals(HEADS), past=0),
    "grouped_smooth": grouped(length=1, smooth_softmax=1),
    "rotary": microsoft(
        "RotaryEmbedding", tokens(), Fed(integers(0, 32, B, S, dtype=np.int64)), *rotations(8)
    ),
    "rotary_offset": microsoft(
        "RotaryEmbedding", cache(), Fed(np.array([3])), *rotations(8), interleaved=1
    ),
    "rotary_partial": microsoft(
        "RotaryEmbedding",
        tokens(),
        Fed(np.array([0])),
        *rotations(4),
        rotary_embedding_dim=8,
        num_heads=HEADS,
    ),
    "embed": microsoft(
        "EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, *NORM, RIGHT_PADDED, outputs="yms"
    ),
    "embed_positions": microsoft(
        "EmbedLayerNormalization",
        IDS,
        None,
        *TABLES[:2],
        None,
        *NORM,
        None,
        Fed(integers(0, 9, 1, S)),
        outputs="ym",
    ),
    "skip_norm": microsoft(
        "SkipLayerNormalization", tokens(), tokens(), *NORM, reals(WIDTH), outputs="y  s"
    ),
    "skip_norm_broadcast": microsoft(
        "SkipLayerNormalization", tokens(), reals(S, WIDTH), NORM[0], epsilon=0.1
    ),
    "skip_norm_f16": microsoft(
        "SkipLayerNormalization",
        tokens(dtype=np.float16),
        tokens(dtype=np.float16),
        NORM[0].astype(np.float16),
        tolerance=2e-3,
    ),
    "skip_simplified": microsoft(
        "SkipSimplifiedLayerNormalization", tokens(), tokens(), *NORM, outputs="y  s"
    ),
    "simplified": OneNode(
        "SimplifiedLayerNormalization", tokens(), NORM[0], outputs="yr", epsilon=0.01
    ),
    "gelu": microsoft("Gelu", tokens()),
    "bias_gelu": microsoft("BiasGelu", tokens(), NORM[0]),
    "fast_gelu": microsoft("FastGelu", tokens(), NORM[0]),
    "quick_gelu": microsoft("QuickGelu", tokens(), alpha=1.3),
    "causal_conv": microsoft(
        "CausalConvWithState",
        Fed(reals(2, 6, 5)),
        reals(6, 1, 3),
        reals(6),
        Fed(reals(2, 6, 2)),
        ndim=1,
        activation="silu",
        outputs="ys",
    ),
    "fused_matmul": microsoft(
        "FusedMatMul", Fed(reals(3, 4, 5)), Fed(reals(3, 6, 4)), transA=1, transB=1, alpha=0.3
    ),
    "fused_matmul_batches": microsoft(
        "FusedMatMul",
        Fed(reals(4, 2, 3, 5)),
        Fed(reals(6, 2, 3, 5)),
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
    "fused_gemm": microsoft(
        "FusedGemm",
        Fed(reals(3, 4)),
        reals(5, 4),
        reals(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    "fused_conv": microsoft(
        "FusedConv",
        Fed(reals(1, 3, 6, 6)),
        reals(4, 3, 3, 3),
        reals(4),
        Fed(reals(1, 4, 4, 4)),
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    "q_add": linear("QLinearAdd", *quantized(3, 40), *quantized(40)),
    "q_mul": linear(
        "QLinearMul", *quantized(3, 40, dtype=i8), *quantized(3, 1, dtype=i8), scale=0.4, dtype=i8
    ),
    "q_sigmoid": linear("QLinearSigmoid", *quantized(3, 40), scale=0.008),
    "q_leaky_relu": linear("QLinearLeakyRelu", *quantized(3, 40), alpha=0.3),
    "q_softmax": microsoft(
        "QLinearSoftmax", *quantized(6, 5, scale=0.02), f32(1 / 256), u8(0), opset=13, steps=1
    ),
    "q_where": linear(
        "QLinearWhere", Fed(reals(3, 40) > 0), *quantized(3, 40), *quantized(3, 40, scale=0.03)
    ),
    "q_concat": microsoft(
        "QLinearConcat",
        f32(0.05),
        u8(120),
        *quantized(3, 4),
        *quantized(3, 9, scale=0.02),
        axis=1,
        steps=1,
    ),
    "q_pool": linear(
        "QLinearAveragePool",
        *quantized(1, 3, 7, 7),
        kernel_shape=[3, 3],
        pads=[1] * 4,
        strides=[2, 2],
    ),
    "q_global_pool": linear(
        "QLinearGlobalAveragePool", *quantized(2, 3, 3, 16), channels_last=1, scale=0.03
    ),
    "q_gemm": linear(
        "QGemm",
        *quantized(4, 30),
        narrow_weights(9, 30),
        scales(9),
        np.zeros(9, i8),
        integers(-999, 999, 9),
        transB=1,
        alpha=0.5,
        scale=0.2,
    ),
    "q_gemm_to_float": microsoft(
        "QGemm", *quantized(30, 4), narrow_weights(30, 9), f32(0.01), i8(0), transA=1
    ),
    "dynamic_matmul": microsoft(
        "DynamicQuantizeMatMul",
        tokens(),
        narrow_weights(WIDTH, 9),
        scales(9),
        integers(-5, 5, 9, dtype=i8),
        reals(9),
    ),
    "integer_to_float": microsoft(
        "MatMulIntegerToFloat",
        Fed(octets(2, 3, 30)),
        octets(30, 9),
        f32(0.1),
        scales(9),
        u8(7),
        octets(9),
        reals(9),
    ),
    "q_attention": microsoft(
        "QAttention",
        Fed(octets(B, S, 32), {0: "B"}),
        narrow_weights(32, 96),
        reals(96),
        f32(0.02),
        scales(96),
        ones_and_zeros(B, S),
        u8(120),
        np.zeros(96, i8),
        num_heads=2,
    ),
    "q_embed": microsoft(
        "QEmbedLayerNormalization",
        IDS,
        SEGMENTS,
        octets(30, 8),
        octets(9, 8),
        octets(2, 8),
        octets(8),
        octets(8),
        RIGHT_PADDED,
        *scales(5),
        *octets(5),
        outputs="ym",
    ),
    "q_lstm": lstm(per_column=False),
    "q_lstm_per_column": lstm(per_column=True),
}
ON_A_GPU = [
    "attention_past",
    "multi_head",
    "grouped_padded_step",
    "grouped_packed_interleaved",
    "grouped_window",
    "embed",
    "skip_simplified",
    "q_gemm",
    "q_attention",
]


@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(tmp_path, name):
    CASES[name].check(tmp_path)


@pytest.mark.parametrize("name", ON_A_GPU)
def test_in_the_simulator(tmp_path, simulator, name):
    CASES[name].check(tmp_path, target="cuda", arch="sm_90")


def run(folder, case):
    return list(kerf.compile(case.write(folder)).run(case.feeds()).values())


def test_those_that_onnx_runtime_has_only_for_gpus(tmp_path):
    x, scale, shift, skip = reals(2, 3, 3, 8), reals(8), reals(8), reals(2, 8)
    total = torch.tensor(x + skip[:, None, None] + shift)
    normal = functional.group_norm(total.permute(0, 3, 1, 2), 2, *map(torch.tensor, (scale, shift)))
    case = microsoft(
        "SkipGroupNorm",
        Fed(x),
        scale,
        shift,
        Fed(skip),
        shift,
        groups=2,
        activation=1,
        outputs="ys",
    )
    assert_close(run(tmp_path, case), [functional.silu(normal).permute(0, 2, 3, 1), total])

    left, right = torch.tensor(x + shift).chunk(2, -1)
    case = microsoft("BiasSplitGelu", Fed(x), shift)
    assert_close(run(tmp_path, case), [left * functional.gelu(right)])

    packed = reals(B, S, HEADS, 3, SIZE)
    mixed = functional.scaled_dot_product_attention(*torch.tensor(packed).permute(3, 0, 2, 1, 4))
    case = microsoft("MultiHeadAttention", Fed(packed), num_heads=HEADS)
    assert_close(run(tmp_path, case), [mixed.transpose(1, 2).flatten(2)])

    weights = reals(4, 2, 2, 8)
    first = [torch.tensor(image).permute(0, 3, 1, 2) for image in (x, weights)]
    case = microsoft("NhwcConv", Fed(x), weights)
    assert_close(run(tmp_path, case), [functional.conv2d(*first).permute(0, 2, 3, 1)])


@pytest.mark.parametrize("looks_ahead", [0, 1])
def test_the_relative_bias_is_that_of_t5(tmp_path, looks_ahead):
    from transformers.models.t5.modeling_t5 import T5Attention

    table, lead = reals(32, 3), torch.arange(150) - torch.arange(40)[:, None]
    buckets = T5Attention._relative_position_bucket(lead, bool(looks_ahead), 32, 100)
    case = microsoft(
        "RelativePositionBias", table, Fed(np.array(40)), Fed(np.array(150)),
        is_bidirectional=looks_ahead, max_distance=100,
    )  # fmt: skip
    assert_close(run(tmp_path, case), [table[buckets.numpy()].transpose(2, 0, 1)[None]])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (attention(do_rotary=1), "do_rotary = 1 is not supported"),
        (grouped(k_quant_type="PER_TENSOR"), "k_quant_type 'PER_TENSOR' is not supported"),
        (grouped(*[None] * 9, Fed(np.ones(B, i32))), "query_seqlens is not supported"),
        (microsoft("MultiHeadAttention", tokens(), num_heads=HEADS), "key and value are missing"),
    ],
)
def test_what_is_lacking_is_refused_by_name(tmp_path, case, message):
    with pytest.raises(kerf.Error, match=message):
        kerf.compile(case.write(tmp_path))


def test_a_total_length_beyond_the_cache_fails(tmp_path):
    case = grouped(length=1)
    model = kerf.compile(case.write(tmp_path))
    with pytest.raises(kerf.Error, match="total_sequence_length"):
        model.run(case.feeds() | {"x6": np.array(T + 2, i32)})
