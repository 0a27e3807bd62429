"""RNN, GRU and LSTM beside ONNX Runtime, and the size of their plans."""

import contextlib
import re

import numpy as np
import pytest
from nodes import Node, floats, run_onnx_runtime

from support.inference import RefusedError, range_error
from support.named import (
    array_of,
    as_one_batch,
    open_name,
    publish,
    run_of,
    with_file,
    with_weights,
)
from support.wire import Connection

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
USUAL = {"RNN": {}, "GRU": {"linear_before_reset": 1}, "LSTM": {}}


def weights(op, size, directions=2):
    rows = GATES[op] * size
    recurrent = floats(directions, rows, size) / np.float32(2 * size**0.5)
    return floats(directions, rows, 5) / 2, recurrent, floats(directions, 2 * rows) / 2


def layer(op, steps, batch, size, direction="bidirectional", full=True, **attributes):
    """A `full` layer has biases, first states, and lengths that include 0 and `steps`."""
    directions = 2 if direction == "bidirectional" else 1
    operands = [floats(steps, batch, 5), *weights(op, size, directions)[: 3 if full else 2]]
    if full:
        state = floats(directions, batch, size)
        lengths = np.linspace(steps, 0, batch).astype(np.int32)
        operands += [lengths, state, *[-state] * (op == "LSTM")]
    attributes = {"direction": direction, "hidden_size": size, **USUAL[op], **attributes}
    return Node(op, 14, *operands, outputs=3 if op == "LSTM" else 2, **attributes)


def assert_right(daemon, node):
    expected = run_onnx_runtime(node.model, node.inputs)
    for actual, wanted in zip(node.run(daemon), expected, strict=True):
        assert range_error(actual, wanted) < 1e-5


def plan_of(daemon, node):
    return with_file(daemon, "explain", node.model, "--plan").stdout


def launches(plan):
    return int(re.search(r"Each job: (\d+) launches", plan)[1])


# The sizes lie around the widths of panels and work-groups. The long layers take several rounds.
@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    ("steps", "batch", "size"), [(2, 2, 3), (7, 9, 37), (1500, 3, 37), (70, 2, 300)]
)
def test_a_usual_layer_is_one_launch(any_kernels, op, steps, batch, size):
    node = layer(op, steps, batch, size)
    assert plan_of(any_kernels, node).count(" recurrence ") == 1
    assert_right(any_kernels, node)


def test_a_wide_layer_takes_more_rows_than_a_work_group_holds(gpu_kernels):
    assert_right(gpu_kernels, layer("LSTM", 3, 23, 300))


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize("steps", [1, 600])
def test_a_layer_in_one_direction_with_nothing_optional(any_kernels, direction, steps):
    assert_right(any_kernels, layer("LSTM", steps, 1, 37, direction, full=False))


@pytest.mark.parametrize(
    "node",
    [layer("GRU", 12, 3, 8, linear_before_reset=0), layer("LSTM", 11, 1, 1030, "reverse", False)],
    ids=["unusual", "large"],
)
def test_any_other_layer_is_a_loop(daemon, node):
    assert " repeat for " in plan_of(daemon, node)
    assert_right(daemon, node)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("attributes", [{}, {"clip": 0.5}])
def test_a_plan_does_not_grow_with_the_length(daemon, op, attributes):
    short, long = (plan_of(daemon, layer(op, steps, 2, 8, **attributes)) for steps in (10, 60_000))
    assert launches(short) == launches(long)


def test_weights_of_another_type_are_refused(daemon):
    w, r, _ = weights("LSTM", 4, 1)
    with pytest.raises(RefusedError, match="types differ, f32 and f64"):
        Node("LSTM", 14, floats(3, 1, 5), w, r.astype(np.float64), hidden_size=4).run(daemon)


@pytest.mark.parametrize("attributes", ["", ", clip = 0.5"])
def test_each_job_of_a_batch_gets_its_own_result(daemon, attributes):
    model = with_weights(
        f"""g (float[20, 2, 5] x, int64[2] n) => (float[] y) {{
        lengths = Cast<to = 6>(n)
        all, hidden, cell = LSTM<direction = "bidirectional", hidden_size = 6{attributes}>(
            x, w, r, b, lengths)
        last = Add(hidden, cell)  y = Add(all, last) }}""",
        **dict(zip("wrb", weights("LSTM", 6), strict=True)),
    )
    feeds = [{"x": floats(20, 2, 5) * job, "n": np.array([20, 5 * job])} for job in (1, 2, 3)]
    with contextlib.ExitStack() as stack:
        publish(daemon, "recurrent", model)
        stack.callback(daemon.cldctl, "unload", "recurrent")
        clients = [stack.enter_context(Connection(daemon.socket)) for _ in feeds]
        for client in clients:
            open_name(client, 1, "recurrent")
        done = as_one_batch([(c, run_of(**own)) for c, own in zip(clients, feeds, strict=True)])
    for job, own in zip(done, feeds, strict=True):
        assert range_error(array_of(job), run_onnx_runtime(model, own)[0]) < 1e-5
