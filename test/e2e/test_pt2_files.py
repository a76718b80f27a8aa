""".pt2 files on the command line, and bad ones."""

import json
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import kerf
from support import kerf_command, refusal
from torch_cases import Function, network

MODEL = "m/models/model.json"


def save(folder, module, *inputs, shapes=None, decomposes=False, **options):
    program = torch.export.export(module, inputs, dynamic_shapes=shapes, **options)
    torch.export.save(program.run_decompositions() if decomposes else program, folder / "m.pt2")
    return folder / "m.pt2"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save(
        tmp_path_factory.mktemp("pt2"),
        network().eval(),
        torch.randn(2, 3, 9, 9),
        shapes=({0: Dim("n", max=8)},),
    )


def rewritten(path, folder, change, compression=zipfile.ZIP_STORED):
    """`change` edits the archive's files, of which those of JSON are parsed."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files |= {name: json.loads(text) for name, text in files.items() if name.endswith(".json")}
    change(files)
    with zipfile.ZipFile(folder / "changed.pt2", "w", compression) as archive:
        for name, contents in files.items():
            archive.writestr(
                name, contents if isinstance(contents, bytes) else json.dumps(contents)
            )
    return folder / "changed.pt2"


def test_every_command_takes_one(path, tmp_path):
    x = torch.randn(3, 3, 9, 9)
    np.save(tmp_path / "x.npy", x)
    given = ["--input", f"input={tmp_path}/x.npy"]
    kerf_command("run", path, *given, "--output-dir", tmp_path)
    np.testing.assert_allclose(
        np.load(tmp_path / "linear.npy"), network().eval()(x).detach(), atol=1e-5
    )
    assert json.loads(kerf_command("inspect", path, "--json").stdout)["dimensions"][0]["max"] == 8
    kerf_command("compile", path, "-o", tmp_path / "m.so")
    kerf_command("verify", path, *given)
    kerf_command("tune", path, "--trials", 1)
    kerf_command("bench", path, "--time", "0.1s")
    kerf_command("profile", path, "--time", "0.1s")


def test_the_options_of_a_model_apply(path):
    module, x = network().eval(), torch.randn(2, 3, 9, 9)
    [size] = [d["name"] for d in kerf.compile(path).description["dimensions"]]
    first = kerf.compile(path, to=["relu"], dims={size: 2}, input_layout={"input": "nhwc"})
    torch.testing.assert_close(first(x.permute(0, 2, 3, 1)), module[:3](x))
    torch.testing.assert_close(kerf.compile(path, from_=["relu"])(first(x)), module(x))
    np.testing.assert_allclose(
        kerf.compile(path, const={"input": x})(), module(x).detach(), atol=1e-5
    )
    with pytest.raises(kerf.Error, match="no value 'relo' to cut at; did you mean 'relu'"):
        kerf.compile(path, to=["relo"])
    with pytest.raises(kerf.Error, match="exported for needs 9 <= 8"):
        kerf.compile(path, dims={size: 9})


@pytest.mark.parametrize(
    "view_of",
    [lambda y: y, lambda y: torch.einsum("i->i", y), lambda y: torch.broadcast_tensors(-y, y)[1]],
    ids=["itself", "einsum", "the second of a list"],
)
def test_a_cut_sees_what_is_written_in_place(tmp_path, view_of):
    def function(x):
        y = x.cos()
        view_of(y)[0].zero_()
        return y.sin()

    path, x = save(tmp_path, Function(function), torch.ones(2)), torch.randn(2)
    torch.testing.assert_close(kerf.compile(path, to=["cos", "sin"])(x), (x.cos(), function(x)))
    torch.testing.assert_close(kerf.compile(path, from_=["cos"])(x.cos()), function(x))


@pytest.mark.parametrize("strict", [False, True])
def test_ranges_and_guards_are_checked(tmp_path, strict):
    def function(x, more):
        return x * 2 if x.shape[0] % 4 == more["y"].shape[0] else x + 1

    shapes = (({0: Dim.AUTO}, {"y": {0: Dim.AUTO}}),)
    model = kerf.compile(
        save(
            tmp_path,
            Function(function),
            torch.ones(9),
            {"y": torch.ones(3)},
            shapes=shapes,
            strict=strict,
        )
    )
    assert model(torch.ones(1), torch.ones(2)).tolist() == [2]
    with pytest.raises(kerf.Error, match=r"guard .*% 4"):
        model(torch.ones(7), torch.ones(3))


def test_weights_that_share_storage_or_have_strides(tmp_path):
    module, whole = (
        nn.Sequential(nn.Linear(20, 20), nn.Linear(20, 20), nn.Linear(20, 20)),
        torch.randn(50, 50),
    )
    module[0].weight = module[2].weight = nn.Parameter(torch.randn(20, 20).t())
    module[1].weight, module[1].bias = (
        nn.Parameter(whole[3:43:2, 5:25]),
        nn.Parameter(whole[1, :1].expand(20)),
    )
    module.register_buffer("whole", whole)
    x = torch.randn(20)
    torch.testing.assert_close(
        kerf.compile(save(tmp_path, module, x))(x), module(x), rtol=1e-4, atol=1e-3
    )


def test_an_operator_that_needs_decomposing_is_named_with_the_line_that_does_it(tmp_path):
    x = torch.randn(3)
    message = refusal(
        "compile", save(tmp_path, Function(torch.deg2rad), x), "-o", tmp_path / "m.so"
    )
    assert (
        "aten.deg2rad.default, in 'deg2rad'" in message
        and "program = program.run_decompositions()" in message
    )
    assert "unsupported operator aten.deg2rad" in kerf_command("inspect", tmp_path / "m.pt2").stdout
    torch.testing.assert_close(
        kerf.compile(save(tmp_path, Function(torch.deg2rad), x, decomposes=True))(x), x.deg2rad()
    )


def test_what_model_libraries_use_needs_no_decomposing(tmp_path):
    def various(x):
        return (
            torch.hann_window(7) * torch.kaiser_window(7, False, 8.0),
            torch.hann_window(6, False) * torch.kaiser_window(6) * torch.hann_window(1),
            torch.sinc(x) + torch.logit(x, 0.1).requires_grad_(False),
            torch.linalg.norm(x, 2, -1),
            torch.linalg.norm(x, 1, (2, 0)),
            torch.cross(x, x.flip(0), 2),
            torch.hstack([x, x]),
            torch.vstack([x[0], x[1, 0]]),
            torch.column_stack([x[0], x[1, :, 0]]),
            torch.atleast_2d(x[0, 0]),
            torch.channel_shuffle(x, 2),
            nn.functional.smooth_l1_loss(x, x * x, beta=0.5),
        )

    x = torch.randn(2, 6, 3)
    compiled = kerf.compile(save(tmp_path, Function(various), x)).as_module()
    torch.testing.assert_close(compiled(x), various(x))


def test_a_recurrent_layer_that_pytorch_has_made_a_loop(tmp_path):
    from torch.export._patches import register_lstm_while_loop_decomposition

    module, x = nn.LSTM(3, 4), torch.randn(9, 2, 3)
    with register_lstm_while_loop_decomposition():
        path = save(tmp_path, module, torch.randn(5, 2, 3), shapes=({0: Dim.DYNAMIC},))
    torch.testing.assert_close(kerf.compile(path).as_module()(x), module(x))


def test_a_program_in_training_mode_is_refused(tmp_path):
    path = save(tmp_path, nn.BatchNorm1d(3), torch.randn(4, 3))
    with pytest.raises(kerf.Error, match="changes its"):
        kerf.compile(path)


def test_once_decomposed_its_statistics_are_state(tmp_path):
    module = nn.BatchNorm1d(3)
    model = kerf.compile(save(tmp_path, module, torch.randn(4, 3), decomposes=True))
    session = model.session()
    for x in torch.randn(2, 4, 3) * 2 + 1:
        np.testing.assert_allclose(session(x.numpy()), module(x).detach(), atol=1e-5)
    for name in ("running_mean", "running_var"):
        np.testing.assert_allclose(session[name], getattr(module, name), atol=1e-5)


def test_no_pickle_is_read_and_the_archive_may_be_zipped_anew(path, tmp_path):
    def change(files):
        files["m/data/sample_inputs/model.pt"] = b"not a pickle"
        files[MODEL]["schema_version"]["minor"] += 100
        files[MODEL]["a newer field"] = {}

    x = torch.randn(1, 3, 9, 9)
    assert torch.equal(
        kerf.compile(rewritten(path, tmp_path, change, zipfile.ZIP_DEFLATED))(x),
        kerf.compile(path)(x),
    )


def weights(files):
    return files["m/data/weights/model_weights_config.json"]["config"]


def graph(files):
    return files[MODEL]["graph_module"]["graph"]


@pytest.mark.parametrize(
    "change, cause",
    [
        (
            lambda f: f[MODEL]["schema_version"].update(major=9),
            "version 9 of PyTorch's schema, which is newer",
        ),
        (lambda f: weights(f)["0.bias"].update(use_pickle=True), "'0.bias' is stored as a pickle"),
        (
            lambda f: f.update({"m/data/weights/weight_0": b"short"}),
            "needs 216 elements, but the archive has 1",
        ),
        (lambda f: f.pop("m/data/weights/weight_0"), "has no 'data/weights/weight_0'"),
        (lambda f: f.update({"m/data/weights/model.pt": b""}), "save it again with PyTorch 2.9"),
        (lambda f: f.pop(MODEL), "holds no exported program"),
        (lambda f: f.update({MODEL: b"[" * 100_000}), "nests more than"),
        (lambda f: f.update({MODEL: b'{"graph'}), "model.json: "),
        (lambda f: graph(f)["nodes"].reverse(), "nothing in the graph produces"),
        (
            lambda f: graph(f)["tensor_values"]["conv2d"]["sizes"][2].update(as_int=8),
            "the shape that PyTorch traced",
        ),
        (
            lambda f: graph(f)["nodes"][-1]["inputs"].append({"name": "new", "arg": {"as_int": 1}}),
            "argument 'new' is not supported",
        ),
        (
            lambda f: f[MODEL].update(guards_code=["__import__('os').system('false')"]),
            "a guard cannot be checked",
        ),
        (lambda f: f[MODEL].update(guards_code=["(" * 100_000]), "nests too deep"),
    ],
)
def test_a_bad_program(path, tmp_path, change, cause):
    message = refusal("compile", rewritten(path, tmp_path, change), "-o", tmp_path / "m.so")
    assert cause in message and "changed.pt2" in message and not (tmp_path / "m.so").exists()


def test_a_group_norm_of_no_channels(tmp_path):
    def function(x, vector):
        return *torch.native_group_norm(x, None, None, 1, 6, 3, 2, 1e-5), vector + 1

    def give_it_the_vector(files):
        nodes = graph(files)["nodes"]
        nodes[0]["inputs"][0]["arg"] = nodes[-1]["inputs"][0]["arg"]

    path = save(tmp_path, Function(function), torch.ones(1, 6, 3), torch.ones(6))
    assert "axis 1 is out of range" in refusal(
        "inspect", rewritten(path, tmp_path, give_it_the_vector)
    )


def test_a_file_that_is_cut_off_or_damaged(path, tmp_path):
    contents, bad = path.read_bytes(), tmp_path / "bad.pt2"
    for length in (10, len(contents) // 2, len(contents) - 30):
        bad.write_bytes(contents[:length])
        assert "cut off" in refusal("inspect", bad)
    weight = network()[0].weight.detach().numpy().tobytes()
    bad.write_bytes(contents.replace(weight, weight[::-1]))
    assert "does not match its checksum" in refusal("inspect", bad)


def test_a_checkpoint(tmp_path):
    torch.save(network().state_dict(), tmp_path / "m.pt2")
    message = refusal("inspect", tmp_path / "m.pt2")
    assert "PyTorch checkpoint" in message and "torch.export.save" in message
