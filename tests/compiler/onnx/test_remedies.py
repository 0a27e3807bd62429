"""A model that cld refuses is told what to do instead."""

import onnx
import onnxruntime
import pytest
from nodes import Node, floats, name_of

from support.inference import RefusedError, parse_model, run_model


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (Node("Binarizer", 1, floats(2), domain="ai.onnx.ml"), "ai.onnx.ml.Binarizer"),
        (Node("Relu", 21, floats(2), slope=1), 'attribute "slope" is not known'),
        (Node("Relu", 99, floats(2)), "opset 99 is not supported"),
    ],
    ids=name_of,
)
def test_what_cld_lacks_can_stay_on_the_cpu(daemon, node, reason):
    with pytest.raises(RefusedError, match=f"{reason}.*cld-exec runs such a model"):
        node.run(daemon)


@pytest.mark.parametrize("port", ["string[2]", "seq(float[2])"])
def test_inputs_that_cld_lacks_can_stay_on_the_cpu(daemon, port):
    model = parse_model(f"test ({port} x) => ({port} y) {{ y = Identity(x) }}")
    with pytest.raises(RefusedError, match="cld-exec runs such a model"):
        run_model(daemon, model, {})


def test_a_long_list_of_operators_leaves_room_for_the_remedy(daemon):
    nodes = " ".join(f"y{i} = Unheard{'Of' * 40}{i}(x)" for i in range(3))
    nodes += "".join(f" z{i} = Unknown{i}(x)" for i in range(200))
    model = parse_model(f"test (float x) => (float y0) {{ {nodes} }}")
    with pytest.raises(RefusedError, match=r"on the CPU$"):
        run_model(daemon, model, {})


def test_nchwc_operators_call_for_the_original(daemon):
    with pytest.raises(RefusedError, match=r"nchwc operators.*use the original \.onnx file"):
        Node("ReorderInput", 1, floats(1, 8, 2, 2), domain="com.microsoft.nchwc").run(daemon)


def test_an_ort_file_calls_for_the_original(daemon, tmp_path):
    onnx.save(Node("Relu", 21, floats(2)).model, tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    result = daemon.cldctl("run", tmp_path / "model.ort", check=False)
    assert ".ort format; use the original .onnx file" in result.stderr
