"""Files that are unusual, but not wrong, just work."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest

import kerf
from support import (
    DIGITS,
    IMAGES,
    assert_close,
    kerf_command,
    random_inputs,
    records,
    reference,
    write_model,
)

NAMES = [
    '../*/ "y"',
    "'); DROP TABLE tasks; --",
    "{0} %s %n {",
    "\\\n#error ??/",
    "$0",
    "\u8f93\u5165 \u202e\U0001f600",
    "n" * 3000,
]


def assert_classifies(path):
    images = np.load(IMAGES)
    assert_close([kerf.compile(path)(images)], reference(DIGITS)({"images": images}))


def test_a_model_in_a_download_cache(tmp_path):
    """There, the model and its data are both links to files with other names."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/1/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(onnx.load(DIGITS), blobs / "m.onnx", save_as_external_data=True, location="m.data")
    for number, name in enumerate(["m.onnx", "m.data"]):
        (blobs / name).rename(blobs / str(number))
        (snapshot / name).symlink_to(f"../../../blobs/{number}")
    assert_classifies(snapshot / "m.onnx")


@pytest.mark.parametrize("variation", ["unsorted", "listed", "stale"])
def test_a_graph_in_an_unusual_form(variation, tmp_path):
    model = onnx.shape_inference.infer_shapes(onnx.load(DIGITS))
    graph = model.graph
    if variation == "unsorted":
        graph.node.reverse()
    for weight in graph.initializer if variation == "listed" else []:
        graph.input.append(
            onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        )
    for value in [*graph.value_info, *graph.output] if variation == "stale" else []:
        value.type.tensor_type.shape.dim.add().dim_value = 99
    onnx.save(model, tmp_path / "m.onnx")
    assert_classifies(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "name", ["a b", "\u043c\u043e\u0434\u0435\u043b\u044c", 'it\'s "{0}" $x', "\udcff"]
)
def test_paths(name, tmp_path):
    folder = tmp_path / name
    folder.mkdir()
    model, library, database = (folder / f"{name}.{kind}" for kind in ("onnx", "so", "db"))
    model.write_bytes(DIGITS.read_bytes())
    kerf_command("tune", model, "--trials", 1, "--db", database, TMPDIR=folder)
    kerf_command("compile", model, "-o", library, "--db", database, TMPDIR=folder)
    kerf_command("run", library, "--input", f"images={IMAGES}", "--output-dir", folder)
    assert np.load(folder / "probabilities.npy").shape == (8, 10) and records(database)
    assert kerf.load(library)(np.load(IMAGES)).shape == (8, 10)
    assert_classifies(model)


def with_names(folder, name):
    text = "(float[N,8] x, int64[2] i) => (float[] y) { z = MatMul(x, w) y = Gather(z, i) }"
    model = onnx.load(write_model(folder, text, {"w": (8, 8)}))
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = name + "x"
    graph.output[0].name = graph.node[1].output[0] = graph.node[1].name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, folder / "named.onnx")
    return folder / "named.onnx"


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_names_stay_text(name, target, tmp_path, simulator):
    path, library = with_names(tmp_path, name), tmp_path / "m.so"
    inputs = {name + "x": np.ones((3, 8), "f"), "i": np.array([2, 0])}
    model = kerf.compile(path, library, target=target)
    assert_close([model.run(inputs)[name]], reference(path)(inputs))
    with pytest.raises(kerf.Error, match="index 3 is out of range") as refusal:
        model.run(inputs | {"i": np.array([3, 0])})
    assert name[:20] in str(refusal.value)
    subprocess.run(["clang-22", "-fsyntax-only", "-Wall", "-Werror", tmp_path / "m.h"], check=True)
    assert (
        json.loads(kerf_command("inspect", library, "--json").stdout)["outputs"][0]["name"] == name
    )


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_names_stay_text_in_files_and_records(name, tmp_path):
    path, folder = with_names(tmp_path, name), tmp_path / "deep/out"
    kerf_command("verify", path, "--output-dir", folder)
    assert os.listdir(tmp_path / "deep") == ["out"] and len(os.listdir(folder)) == 1
    kerf_command("tune", path, "--trials", 2, "--db", tmp_path / "a.db")
    kerf_command("db", "merge", tmp_path / "a.db", "--db", tmp_path / "b.db")
    assert records(tmp_path / "a.db") == records(tmp_path / "b.db") != []


def test_a_sum_of_booleans_is_whether_any_is_true(tmp_path):
    path = write_model(tmp_path, "(bool[2,70] x) => (bool[] y) { y = ReduceSum(x, a) }", {"a": [1]})
    assert kerf.compile(path)(np.arange(140).reshape(2, 70) < 2).tolist() == [[True], [False]]


@pytest.mark.skipif(not os.environ.get("KERF_SLOW"), reason="writes 5 GB; set KERF_SLOW=1")
def test_weights_beyond_2_gb(tmp_path):
    rows, columns = 600_000, 1024
    text = "(int64[N] i) => (float[] y) { z = Gather(table, i) y = MatMul(z, w) }"
    model = onnx.load(write_model(tmp_path, text, {"w": (columns, 16)}))
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(rows, columns))
    picks = np.array([0, rows // 2, rows - 1])
    table[picks] = np.random.default_rng(0).standard_normal((3, columns))
    table.flush()
    tensor = model.graph.initializer.add(
        name="table", dims=table.shape, data_type=1, data_location=1
    )
    tensor.external_data.add(key="location", value="table")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    w = onnx.numpy_helper.to_array(model.graph.initializer[0])
    assert_close([kerf.compile(tmp_path / "m.onnx", tmp_path / "m.so")(picks)], [table[picks] @ w])


def test_a_concat_of_hundreds_of_results_is_several_kernels(tmp_path):
    steps = " ".join(f"v{i + 1} = Softmax(v{i})" for i in range(300))
    parts = ", ".join(f"v{i}" for i in range(301))
    text = f"(float[N,8] v0) => (float[N,M] y) {{ {steps} y = Concat<axis = 1>({parts}) }}"
    path = write_model(tmp_path, text)
    model = kerf.compile(path)
    assert max(len(kernel["reads"]["kernels"]) for kernel in model.description["kernels"]) == 128
    inputs = random_inputs(model, N=3)
    assert_close(model.run(inputs).values(), reference(path)(inputs))
