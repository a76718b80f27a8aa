"""Real models with real weights. The first run downloads and exports them."""

import pytest

import kerf
from models import MODELS, tokens
from support import assert_close, labels, reference


@pytest.mark.parametrize("name", MODELS)
def test_compiles_tunes_and_matches(name):
    path, inputs = MODELS[name].path(), MODELS[name].inputs()
    expected = reference(path)(inputs)
    assert_close(kerf.compile(path, no_db=True).run(inputs).values(), expected)

    assert kerf.tune(path, time=4).trials > 0
    tuned = kerf.compile(path)
    assert any("record" in kernel for kernel in tuned.description["kernels"])
    assert_close(tuned.run(inputs).values(), expected)


@pytest.mark.parametrize("name", ["bert_base", "minilm"])
def test_one_library_serves_any_batch_and_length(name):
    path = MODELS[name].path()
    model, oracle = kerf.compile(path), reference(path)
    for batch, length in [(1, 1), (1, 7), (5, 33), (2, 200), (1, 512)]:
        inputs = tokens(batch, length)
        assert_close(model.run(inputs).values(), oracle(inputs))
    with pytest.raises(kerf.Error, match="length = 513"):
        model.run(tokens(1, 513))


def test_resnet50_is_convs_and_little_else():
    kernels = labels(kerf.compile(MODELS["resnet50"].path()))
    assert sum(label.startswith("conv") for label in kernels) == 53
    assert [label for label in kernels if not label.startswith("conv")] == [
        "transpose + pad",
        "max pool 3x3",
        "reduce sum + div",
        "matmul + add",
    ]
    assert not any("transpose" in label or "mul " in label for label in kernels[1:-1])
