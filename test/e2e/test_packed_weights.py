"""Weights of 2, 4 and 8 bits, which stay that wide."""

import ml_dtypes
import numpy as np
import pytest

import kerf
from nodes import Fed, integers, microsoft, octets, reals, reseed
from support import assert_close, kerf_command, reference, write_model


def n_bits(rows, depth, columns, bits=4, block=32, zeros=None, dtype=np.float32, **keywords):
    blocks = -(-depth // block)
    points = {
        None: None,
        "packed": octets(columns, -(-blocks * bits // 8)),
        "real": reals(columns, blocks).astype(dtype) + 2 ** (bits - 1),
    }[zeros]
    return microsoft(
        "MatMulNBits",
        Fed(reals(rows, depth).astype(dtype), {0: "M"}),
        octets(columns, blocks, block * bits // 8),
        reals(columns, blocks, scale=0.1).astype(dtype),
        points,
        None,
        reals(columns).astype(dtype),
        **{"K": depth, "N": columns, "bits": bits, "block_size": block} | keywords,
    )


def bnb4(depth, columns, kind):
    count = depth * columns
    inputs = Fed(reals(7, depth)), octets(-(-count // 2)), np.abs(reals(-(-count // 64)))
    return microsoft("MatMulBnb4", *inputs, K=depth, N=columns, block_size=64, quant_type=kind)


def gather(data, scales, *zeros, **attributes):
    indices = Fed(integers(-9, 9, 2, 3, dtype=np.int64))
    return microsoft("GatherBlockQuantized", data, indices, scales, *zeros, **attributes)


def nibbles(*shape, signed=True):
    dtype = ml_dtypes.int4 if signed else ml_dtypes.uint4
    return integers(-8 * signed, 16 - 8 * signed, *shape, dtype=np.int8).astype(dtype)


reseed()
CASES = {
    "one_row": n_bits(1, 96, 48),
    "tiles_and_a_rest": n_bits(53, 640, 37, zeros="packed"),
    "ragged_depth": n_bits(8, 75, 20, block=16, zeros="packed"),
    "long_blocks": n_bits(13, 300, 16, block=128, zeros="real"),
    "two_bits": n_bits(7, 128, 33, bits=2, zeros="packed"),
    "eight_bits": n_bits(9, 100, 70, bits=8, zeros="packed"),
    "f16": n_bits(7, 64, 24, dtype=np.float16, tolerance=3e-3),
    "fp4": bnb4(128, 20, 0),
    "nf4": bnb4(80, 17, 1),
    "nf4_odd": bnb4(45, 17, 1),
    "gather_bytes": gather(octets(40, 32), reals(40, 2), block_size=32),
    "gather_bytes_zeros": gather(octets(40, 24), reals(40, 3), octets(40, 2), block_size=16),
    "gather_eight_bits": gather(octets(40, 32), reals(40, 2), octets(40, 2), bits=8, block_size=16),
    "gather_int4": gather(nibbles(40, 50), reals(40, 4), nibbles(40, 4), block_size=16),
    "gather_uint4_across": gather(
        nibbles(20, 9, 10, signed=False),
        reals(2, 9, 10),
        block_size=16,
        quantize_axis=0,
        gather_axis=2,
    ),
}


@pytest.mark.parametrize("arch", ["native", "x86-64"])
@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(tmp_path, name, arch):
    CASES[name].check(tmp_path, arch=arch)


@pytest.mark.parametrize("name", ["tiles_and_a_rest", "two_bits", "f16", "nf4", "gather_int4"])
def test_in_the_simulator(tmp_path, simulator, name):
    CASES[name].check(tmp_path, target="cuda", arch="sm_90")


def rounded(x, block):
    """What `accuracy_level` 4 makes of the activations."""
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % block))).reshape(len(x), -1, block)
    largest = np.abs(padded).max(-1, keepdims=True)
    steps = np.round(padded * (np.float32(127) / largest))
    return (steps * (largest / 127)).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("arch", ["native", "x86-64-v2"])
@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, None), (4, 16, "packed"), (4, 128, "real"), (8, 32, "packed"), (2, 64, None)],
)
def test_activations_are_rounded_where_the_file_allows(tmp_path, bits, block, zeros, arch):
    case = n_bits(20, 600, 40, bits, block, zeros)
    exact = reference(case.write(tmp_path))
    case.attributes["accuracy_level"] = 4
    model = kerf.compile(case.write(tmp_path), arch=arch)
    x = case.feeds()["x0"]
    for rows in (x[:1], x):
        assert_close([model(rows)], exact({"x0": rounded(rows, block)}))
    assert np.abs(model(x) - exact({"x0": x})[0]).max() > 1e-3


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_scales_that_need_only_16_bits_are_stored_so(tmp_path, dtype):
    case = n_bits(3, 512, 256)
    wide, scales = weight_bytes(case.check(tmp_path)), case.inputs[2]
    scales[:] = scales.astype(dtype)
    assert weight_bytes(case.check(tmp_path)) == wide - 2 * scales.size


def test_the_largest_products_do_not_overflow(tmp_path):
    case = n_bits(7, 64, 16, accuracy_level=4)
    case.inputs[0].value[:] = [[3], [-3], [0], [3], [-3], [3], [-3]]
    case.inputs[1][:] = 255
    case.check(tmp_path)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_finite_stays_so(tmp_path, level, bad):
    case = n_bits(7, 64, 16, accuracy_level=level)
    x = case.feeds()["x0"]
    x[[0, 6], 40] = bad
    is_finite = np.isfinite(kerf.compile(case.write(tmp_path))(x))
    assert is_finite[1:6].all() and not is_finite[[0, 6]].any()


@pytest.mark.parametrize("level", [0, 4])
def test_any_schedule_keeps_to_its_own_memory(tmp_path, level):
    path = n_bits(1, 200, 50, zeros="packed", accuracy_level=level).write(tmp_path)
    for seed in range(8):
        kerf_command("verify", path, "--dim", f"M=1:{3 * seed + 1}:99", "--random-schedules", seed)


def weight_bytes(model):
    return model.description["memory"]["weight_bytes"]


@pytest.mark.parametrize(
    ("values", "bits"),
    [
        (nibbles(256, 128), 4),
        (nibbles(256, 128, signed=False), 4),
        (octets(256, 128, dtype=np.int8), 8),
        (reals(256, 128, scale=9).astype(ml_dtypes.float8_e4m3fn), 8),
    ],
)
@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("axis = 0, block_size = 64", (4, 128)),
        ("axis = 1, block_size = 48", (256, 3)),
        ("axis = 1", (128,)),
    ],
)
def test_a_dequantised_weight_stays_narrow(tmp_path, values, bits, attributes, shape):
    text = f"""(float[M, 256] x) => (float[M, 128] y)
        {{ w = DequantizeLinear<{attributes}>(values, scale) y = MatMul(x, w) }}"""
    path = write_model(tmp_path, text, {"values": values, "scale": shape}, opset=21)
    model, x = kerf.compile(path), reals(9, 256)
    assert_close([model(x)], reference(path)({"x": x}))
    assert weight_bytes(model) <= 1.35 * values.size * bits / 8


TIED = """(int64[T] ids) => (float[T, 500] y)
    { rows = Gather(table, ids) h = MatMul(rows, w) y = MatMul(h, head) }"""


@pytest.mark.parametrize(
    ("weights", "share", "error"), [("int8", 0.28, 0.012), ("int4", 0.16, 0.2)]
)
@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_the_option_quantises_a_float_model(tmp_path, weights, share, error, precision):
    table, w = reals(500, 96), reals(96, 96)
    path = write_model(tmp_path, TIED, {"table": table, "w": w, "head": table.T.copy()})
    model, ids = kerf.compile(path, weights=weights, precision=precision), np.arange(0, 500, 9)
    wanted = reference(path)({"ids": ids})[0]
    found = np.linalg.norm(model(ids) - wanted) / np.linalg.norm(wanted)
    assert error / 4 < found < error * (1.5 if precision == "int8" else 1)
    assert weight_bytes(model) <= share * (table.nbytes + w.nbytes)
    kerf_command("verify", path, "--weights", weights, "--precision", precision)


def test_the_option_quantises_convs(tmp_path):
    text = "(float[1, 32, 9, 9] x) => (float[1, 48, 7, 7] y) { y = Conv(x, w) }"
    path, x = write_model(tmp_path, text, {"w": (48, 32, 3, 3)}), reals(1, 32, 9, 9)
    model = kerf.compile(path, weights="int8")
    assert_close([model(x)], reference(path)({"x": x}), tolerance=0.01)
    assert weight_bytes(model) < 1.2 * 48 * 32 * 9


def test_what_does_not_fit_is_refused(tmp_path):
    for change, message in [
        ({"K": 200}, "the weight is uint8"),
        ({"bits": 3}, "bits is 3"),
        ({"block_size": 0}, "block_size is 0"),
    ]:
        case = n_bits(1, 64, 16)
        case.attributes |= change
        with pytest.raises(kerf.Error, match=message):
            kerf.compile(case.write(tmp_path))
    with pytest.raises(kerf.Error, match="weights 'int3' are not supported"):
        kerf.compile(CASES["one_row"].write(tmp_path), weights="int3")
