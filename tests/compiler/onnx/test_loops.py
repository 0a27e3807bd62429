"""Loop and Scan: their results beside ONNX Runtime's, and what their trips cost."""

import contextlib
import re

import numpy as np
import pytest
from nodes import Node, floats, run_onnx_runtime

from support import wait_until
from support.inference import RefusedError, parse_model, range_error, run_model
from support.named import array_of, as_one_batch, open_name, publish, run_of, with_file
from support.serving import add_one, assert_fails
from support.wire import Connection, status_of

X = floats(9, 4)


def program(nodes, outputs="float[] y, float[] z", ports="float[9, 4] x"):
    constants = """<bool yes = {1}, int64 zero = {0}, int64 one = {1}, int64 six = {6},
        int64 nine = {9}, int64[1] first = {0}, int64[1] second = {1}, float half = {0.5},
        float limit = {300}, int64 most = {9223372036854775807}>"""
    return parse_model(f"g ({ports}) => ({outputs}) {constants} {{ {nodes} }}")


def loop(body, trips="nine", start="x", on="Identity(go)"):
    """A loop that takes `v` to `w`, and stacks `row`."""
    return f"""y, z = Loop({trips}, yes, {start}) <body = b (int64 i, bool go, float[] v)
        => (bool on, float[] w, float[] row) {{ {body}  on = {on} }}>"""


UNTIL_LARGE = "s = Abs(w)  top = ReduceMax<keepdims = 0>(s)"

IN_THE_PLAN = {
    "a row by its number": loop("r = Gather(x, i)  w = Add(v, r)  row = Mul(r, r)"),
    "an even count": loop("w = Add(v, x)  row = Identity(w)", "six"),
    "a row that no trip changes": loop("w = Add(v, x)  row = Mul(x, x)"),
    "a state that passes through": loop("w = Identity(v)  row = Cast<to = 1>(i)"),
    "a product, and work to hoist": loop(
        "t = Transpose(x)  m = MatMul(t, x)  p = MatMul(v, m)  w = Softmax(p)  row = Identity(p)"
    ),
    "a state that the first trip broadcasts": loop(
        "w = Add(v, x)  row = Identity(w)", start="half"
    ),
    "a counter, as TensorFlow has": """
        count, y, z = Loop(most, yes, zero, x) <body = b (int64 i, bool go, int64 n, float[] v)
            => (bool on, int64 m, float[] w, float[] row) {
            m = Add(n, one)  on = Less(m, nine)  row = Gather(x, n)  w = Add(v, row) }>""",
    "states that swap": """
        u = Mul(x, x)
        y, z = Loop(nine, yes, x, u) <body = b (int64 i, bool go, float[] a, float[] c)
            => (bool on, float[] d, float[] e) {
            on = Identity(go)  d = Identity(c)  e = Add(a, x) }>""",
    "an empty state and empty rows": """
        none = Slice(x, first, first)
        e, y, f, z = Loop(nine, yes, none, x) <body = b (int64 i, bool go, float[] a, float[] v)
            => (bool on, float[] c, float[] w, float[] d, float[] row) {
            on = Identity(go)  c = Neg(a)  d = Abs(a)  w = Add(v, x)  row = Identity(v) }>""",
    "a loop in a scan": """
        y, z = Scan(x, x) <num_scan_inputs = 1, scan_input_directions = [1],
                           body = s (float[9, 4] total, float[4] r)
                               => (float[9, 4] next, float[6, 4] rows) {
            next, rows = Loop(six, yes, total) <body = b (int64 i, bool go, float[] v)
                => (bool on, float[] w, float[] row) {
                on = Identity(go)  h = Mul(v, half)  w = Add(h, r)  row = Gather(w, i) }> }>""",
}
OTHERWISE = {
    "a slice by its number": loop(
        "a = Unsqueeze(i, first)  c = Add(a, second)  row = Slice(x, a, c)  w = Add(v, row)"
    ),
    "a state that grows": loop("w = Concat<axis = 0>(v, x)  row = ReduceSum(w, first)"),
    "until large": loop(
        f"w = Add(v, x)  row = Identity(w)  {UNTIL_LARGE}", "most", on="Less(top, limit)"
    ),
    "until large, within a limit": loop(
        f"w = Add(v, x)  row = Identity(w)  {UNTIL_LARGE}", on="Less(top, limit)"
    ),
    "until large at once": loop(
        f"w = Add(v, x)  row = Identity(w)  {UNTIL_LARGE}", on="Less(top, half)"
    ),
    "growing until large": loop(
        f"d = Add(v, v)  w = Concat<axis = 0>(d, x)  row = ReduceSum(w, first)  {UNTIL_LARGE}",
        "most",
        on="Less(top, limit)",
    ),
    "a branch in each trip": loop("""
        r = Gather(x, i)  s = ReduceSum<keepdims = 0>(r)  c = Less(s, half)
        w = If(c) <then_branch = t () => (float[] p) { p = Add(v, r) },
                   else_branch = e () => (float[] q) { q = Mul(v, half) }>  row = Identity(w)"""),
    "a branch that no trip changes": "s = ReduceSum<keepdims = 0>(x)  c = Less(s, limit)"
    + loop("""
        w = If(c) <then_branch = t () => (float[] p) { p = Add(v, x) },
                   else_branch = e () => (float[] q) { q = Neg(v) }>  row = Identity(w)"""),
    "one such loop in another, and work around them": f"""
        k = Mul(x, x)
        last, z = Loop(most, yes, x) <body = o (int64 j, bool g, float[] u)
            => (bool more, float[] next, float[] total) {{
            next, rows = Loop(most, yes, u) <body = b (int64 i, bool go, float[] v)
                => (bool on, float[] w, float[] row) {{
                w = Add(v, k)  row = Identity(w)  {UNTIL_LARGE}  n = Cast<to = 1>(j)
                bound = Mul(n, limit)  on = Less(top, bound) }}>
            total = ReduceSum(rows, first)  high = ReduceMax<keepdims = 0>(next)
            far = Add(limit, limit)  more = Less(high, far) }}>
        y = Add(last, k)""",
}


def assert_right(daemon, model, feeds):
    outputs = zip(run_model(daemon, model, feeds), run_onnx_runtime(model, feeds), strict=True)
    for actual, expected in outputs:
        assert range_error(actual, expected) < 1e-5


@contextlib.contextmanager
def clients_of(daemon, model, count=1):
    with contextlib.ExitStack() as stack:
        publish(daemon, "loop", model)
        stack.callback(daemon.cldctl, "unload", "loop")
        clients = [stack.enter_context(Connection(daemon.socket)) for _ in range(count)]
        for client in clients:
            open_name(client, 1, "loop")
        yield clients


@pytest.mark.parametrize("name", IN_THE_PLAN)
def test_a_plan_repeats_its_launches(daemon, name):
    model = program(IN_THE_PLAN[name])
    plan = with_file(daemon, "explain", model, "--plan").stdout
    assert re.search(r"Launches \d+ to \d+ repeat for [689] trips", plan)
    assert_right(daemon, model, {"x": X})


@pytest.mark.parametrize("name", ["a row by its number", "a product, and work to hoist"])
def test_a_gpu_repeats_them_too(gpu_kernels, name):
    assert_right(gpu_kernels, program(IN_THE_PLAN[name]), {"x": X})


def test_work_that_no_trip_changes_is_done_once(daemon):
    model = program(IN_THE_PLAN["a product, and work to hoist"])
    plan = with_file(daemon, "explain", model, "--plan").stdout
    first = int(re.search(r"Launches (\d+) to", plan)[1])
    products = [int(number) for number in re.findall(r"(\d+) +matmul", plan)]
    assert [number < first for number in products] == [True, False]


@pytest.mark.parametrize(
    "name", ["a loop in a scan", "a state that passes through", "an empty state and empty rows"]
)
def test_each_job_of_a_batch_gets_its_own_result(daemon, name):
    model = program(IN_THE_PLAN[name])
    inputs = [X * job for job in (1, 2, -3)]
    with clients_of(daemon, model, len(inputs)) as clients:
        done = as_one_batch([(c, run_of(x=x)) for c, x in zip(clients, inputs, strict=True)])
    for job, x in zip(done, inputs, strict=True):
        for index, expected in enumerate(run_onnx_runtime(model, {"x": x})):
            assert range_error(array_of(job, index), expected) < 1e-5


@pytest.mark.parametrize("name", OTHERWISE)
def test_a_loop_that_needs_the_host(daemon, name):
    assert_right(daemon, program(OTHERWISE[name]), {"x": X})


def test_linear_attention_repeats_one_token(daemon):
    q, k, v = floats(1, 12, 4), floats(1, 12, 4) / 2, floats(1, 12, 3)
    heads = {"q_num_heads": 1, "kv_num_heads": 1}
    node = Node("LinearAttention", 27, q, k, v, update_rule="linear", scale=1.0, **heads)
    assert "repeat for 12 trips" in with_file(daemon, "explain", node.model, "--plan").stdout
    assert range_error(node.run(daemon)[0], np.tril(q @ k.swapaxes(1, 2)) @ v) < 1e-5


def test_a_scan_of_very_many_steps(daemon):
    nodes = """y, z = Scan(zero, x) <num_scan_inputs = 1, body = s (int64 total, int64 r)
        => (int64 next, int64 row) { next = Add(total, r)  row = Identity(next) }>"""
    x = np.arange(70_000)
    y, z = run_model(daemon, program(nodes, "int64 y, int64[] z", "int64[n] x"), {"x": x})
    assert y == x.sum()
    np.testing.assert_array_equal(z, x.cumsum())


COUNTDOWN = program(
    """y, z = Loop(most, yes, x) <body = b (int64 i, bool go, int64 v)
        => (bool on, int64 w, int64 row) {
        w = Sub(v, one)  on = Less(zero, w)  row = Add(i, zero) }>""",
    "int64 y, int64[] z",
    "int64 x",
)


def test_trips_that_wait_for_their_condition_share_one_plan(start_daemon):
    daemon = start_daemon(config="interpreter = never")
    _, numbers = run_model(daemon, COUNTDOWN, {"x": np.array(5000)})
    np.testing.assert_array_equal(numbers, np.arange(5000))
    assert daemon.status()["workers"][0]["plans"] == 3  # Before the loop, its body, and after it.


def test_a_job_is_charged_for_the_memory_of_one_trip(start_daemon):
    """Each trip leaves 256 KiB, and only the stack may add up."""
    daemon = start_daemon(config="[everyone]\ndevice_memory = 2M")
    nodes = "size = Constant<value_ints = [65536]>()  wide = Expand(x, size)" + loop(
        f"w = Add(v, x)  row = Identity({{}})  {UNTIL_LARGE}", "most", "wide", "Less(top, limit)"
    )
    feeds = {"x": np.ones(1, np.float32)}
    assert_right(daemon, program(nodes.replace("{}", "x"), ports="float[1] x"), feeds)
    with pytest.raises(RefusedError, match="quota"):
        run_model(daemon, program(nodes.replace("{}", "w"), ports="float[1] x"), feeds)


@pytest.mark.parametrize("on", ["Identity(go)", "Less(v, limit)"])
def test_an_endless_loop_keeps_nobody_out_and_stops_when_cancelled(daemon, on):
    nodes = f"""y = Loop(most, yes, x) <body = b (int64 i, bool go, float v)
        => (bool on, float w) {{ w = Neg(v)  on = {on} }}>"""
    with clients_of(daemon, program(nodes, "float y", "float x"), 2) as (hog, other):
        job = run_of(x=np.array(1, np.float32))
        wait_until(lambda: hog.job(deadline_us=300_000, **job).device_ns, "the loop's plans")
        hog.send(submit={"handle": 2, **job})
        other.load(2)
        assert {status_of(other.job(**add_one(2))) for _ in range(20)} == {"OK"}
        hog.send(cancel={"job": 2})
        cancelled = hog.receive("completion")
        assert_fails(cancelled, "CANCELLED", "the client cancelled")
        assert cancelled.device_ns


@pytest.mark.parametrize("on", ["Identity(go)", "Less(top, limit)"])
def test_each_trip_draws_other_random_numbers(daemon, on):
    body = f"w = Identity(v)  row = RandomUniform<shape = [2]>()  {UNTIL_LARGE}"
    _, rows = run_model(daemon, program(loop(body, on=on)), {"x": X})
    assert len(np.unique(rows, axis=0)) == 9


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("j = Add(i, one)  row = Gather(x, j)  w = Identity(v)", "index 9 is out of range"),
        ("w = Concat<axis = 0>(v, x)  row = Identity(w)", "sizes differ"),
    ],
)
def test_a_late_trip_fails_with_its_reason(daemon, body, reason):
    with pytest.raises(RefusedError, match=reason):
        run_model(daemon, program(loop(body)), {"x": X})


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("w = Concat<axis = 0>(v, x)  row = Identity(w)", "changes its type or its shape"),
        ("j = Add(i, one)  row = Gather(x, j)  w = Identity(v)", "index 9 is out of range"),
    ],
)
def test_a_trip_that_is_a_stage_fails_with_its_reason(daemon, body, reason):
    with pytest.raises(RefusedError, match=reason):
        run_model(daemon, program(loop(f"{body}  {UNTIL_LARGE}", on="Less(top, limit)")), {"x": X})
