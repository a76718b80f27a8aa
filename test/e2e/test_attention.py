"""Attention whose causality and shared heads are on the operation itself."""

import pytest

import kerf
from support import assert_close, kerf_command, labels, random_inputs, reference, write_model

QKV = "float[2, 6, M, 16] q, float[2, 2, M, 16] k, float[2, 2, M, 24] v"
GRAPHS = {
    "first": f"({QKV}) => (float[] y) {{ y = Attention<is_causal = 1>(q, k, v) }}",
    "last": f"""({QKV}, float[2, 2, P, 16] keys, float[2, 2, P, 24] values) => (float[] y) {{
        y, all_keys, all_values = Attention<is_causal = 1>(q, k, v, , keys, values) }}""",
}


@pytest.mark.parametrize("own_key", GRAPHS)
def test_causal_with_shared_heads(own_key, target, tmp_path):
    path = write_model(tmp_path, GRAPHS[own_key], opset=23)
    graph = kerf_command("compile", path, "--emit", "graph", "-o", "-").stdout
    [line] = [line for line in graph.splitlines() if "kerf.attention" in line]
    assert f"causal {own_key}" in line and line.count("f32[2, 2, ") == 2 and " with " not in line

    model = kerf.compile(path, target=target)
    assert sum("attention" in label for label in labels(model)) == 1
    for queries, past in [(1, 40), (37, 3), (70, 70)]:
        inputs = random_inputs(model, M=queries, P=past)
        assert_close(model.run(inputs).values(), reference(path)(inputs))


def test_a_mask_that_writes_the_batch_in_another_way(tmp_path):
    text = """(float[N, 2, 5, 8] a, float[1, 2, 5, 8] b, float[3, 1, 5, 5] mask) => (float[] y) {
        x = Concat<axis = 0>(a, b)  y = Attention(x, x, x, mask) }"""
    path = write_model(tmp_path, text, opset=23)
    model = kerf.compile(path)
    inputs = random_inputs(model, N=2)
    assert_close(model.run(inputs).values(), reference(path)(inputs))
