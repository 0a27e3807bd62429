"""Jobs of several clients that run as one."""

import contextlib
import os
import time

import numpy as np
import onnxruntime
import pytest

from support import wait_until
from support.named import (
    array_of,
    as_one_batch,
    described,
    numbers,
    open_name,
    publish,
    run_of,
    share_array,
    together,
    with_file,
    with_weights,
)
from support.processes import frozen
from support.serving import assert_fails, completions, ready_worker
from support.wire import Connection, status_of


def program(body, ports="float[n, 4, 6] x"):
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64 first = {0},
        int64 step = {1}, int64[2] flat = {-1, 6}, int64[3] back = {-1, 4, 6},
        int64[3] new_shape = {4, -1, 6}, int64[1] three_back = {-3}, int64[1] end = {999},
        int64 few = {3},
        int64[1] last = {-1}, int64[1] far = {-999}, int64[6] rim = {0, 1, 0, 0, 1, 2}>"""
    return f"g ({ports}) => (float[] y) {constants} {{ {body} }}"


COUNT = "s = Shape(x)  n = Gather(s, first)"

GRAPHS = {
    "softmax": "y = Softmax<axis = 1>(x)",
    "merged rows": "a = Reshape(x, flat)  b = Softmax(a)  y = Reshape(b, back)",
    "rows inside": """a = Transpose<perm = [1, 0, 2]>(x)  b = CumSum(a, first)
                      y = Transpose<perm = [1, 0, 2]>(b)""",
    "own product": "t = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(x, t)",
    "pad and slice": "a = Pad(x, rim)  y = Slice(a, last, far, two, last)",
    "sorted": "y, at = TopK(x, two)",
    "8-bit floats": "a = Cast<to = 17>(x)  y = Cast<to = 1>(a)",
    "filled": "s = Shape(x)  c = ConstantOfShape(s)  y = Concat<axis = 2>(x, c)",
    "listed rows": f"{COUNT}  r = Range(first, n, step)  y = Gather(x, r)",
    "softmax over rows": "y = Softmax<axis = 0>(x)",
    "centred": "m = ReduceMean(x, zero)  y = Sub(x, m)",
    "total": "y = ReduceSum<keepdims = 0>(x)",
    "running sum": "y = CumSum(x, first)",
    "reversed": "y = Slice(x, last, far, zero, last)",
    "reshuffled": "a = Reshape(x, new_shape)  y = Transpose<perm = [1, 0, 2]>(a)",
    "first row": "a = Slice(x, zero, one)  y = Add(x, a)",
    "last three rows": "y = Slice(x, three_back, end, zero)",
    "no rows": "y = Slice(x, zero, zero, zero)",
    "all pairs": "a = Flatten(x)  t = Transpose(a)  p = MatMul(a, t)  y = MatMul(p, a)",
    "listed backwards": f"""{COUNT}  r = Range(first, n, step)  m = Sub(n, step)  b = Sub(m, r)
                            y = Gather(x, b)""",
    "one element by data": """f = Flatten<axis = 0>(x)  at = ArgMax<axis = 1>(f)
                              g = Slice(f, one, end, one)  c = Min(at, few)
                              y = GatherElements<axis = 1>(g, c)""",
    "counted": f"{COUNT}  c = Cast<to = 1>(n)  y = Div(x, c)",
    "only counted": f"{COUNT}  y = Cast<to = 1>(n)",
    "numbered": f"""{COUNT}  r = Range(first, n, step)  c = Cast<to = 1>(r)  u = Unsqueeze(c, one)
                    f = Flatten(x)  y = Add(f, u)""",
    "squeezed": "a = Slice(x, zero, one)  q = Squeeze(a)  y = Softmax<axis = 1>(q)",
    "branch on rows": f"""{COUNT}  c = Less(n, few)
        y = If(c) <then_branch = t () => (float[] a) {{ m = ReduceMean(x, zero)  a = Sub(x, m) }},
                   else_branch = e () => (float[] b) {{ b = Relu(x) }}>""",
    "quantised dynamically": """q, scale, level = DynamicQuantizeLinear(x)
                                y = DequantizeLinear(q, scale, level)""",
    "own filters": "y = Conv<pads = [1, 1]>(x, x)",
    "grouped filters": """f = Constant<value = float[2, 4, 1] {1, 2, 3, 4, -5, 6, -7, 8}>()
                          d = Neg(x)  c = Concat<axis = 1>(x, d)  y = Conv<group = 2>(c, f)""",
    "attention": """t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  p = Softmax(s)
                    y = MatMul(p, x)""",
}


def batching_report(daemon, model, *flags):
    return with_file(daemon, "explain", model, "--plan", *flags).stdout.splitlines()[-1]


@pytest.fixture
def clients(daemon, request):
    """Publishes a model under the test's name, and gives clients that have it open as handle 1."""
    with contextlib.ExitStack() as stack:

        def start(count, model, *flags):
            publish(daemon, request.node.name, model, *flags)
            stack.callback(daemon.cldctl, "unload", request.node.name)
            opened = [stack.enter_context(Connection(daemon.socket)) for _ in range(count)]
            assert {status_of(open_name(client, 1, request.node.name)) for client in opened} == {
                "OK"
            }
            return opened

        yield start


def onnx_runtime_result(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@pytest.mark.parametrize("name", GRAPHS)
def test_each_client_gets_the_result_that_it_has_alone(clients, name):
    model = with_weights(program(GRAPHS[name]))
    inputs = [numbers(2, 4, 6, seed=seed) * (1 + seed) for seed in range(3)]
    done = as_one_batch(
        [(client, run_of(x=x)) for client, x in zip(clients(3, model), inputs, strict=True)]
    )
    for job, x in zip(done, inputs, strict=True):
        expected = onnx_runtime_result(model, {"x": x})
        assert array_of(job).shape == expected.shape
        np.testing.assert_allclose(array_of(job), expected, atol=1e-5, rtol=1e-5)


def test_each_job_of_a_batch_attends_to_its_own_pages(clients):
    model = with_weights(
        """g (float[2, 2, 8] q, float[3, 1, 1, 8] pool, int64[2, 1] table) => (float[] y) {
        y = cld.PagedAttention(q, pool, pool, table, positions) }""",
        positions=np.zeros(2, np.int64),
    )
    model.opset_import.add(domain="cld", version=1)
    tables = np.array([[[1], [5]], [[-1], [1]], [[0], [2]]])
    pools = numbers(3, 3, 1, 1, 8)
    runs = [run_of(q=numbers(2, 2, 8), pool=pools[i], table=tables[i]) for i in range(3)]
    done = as_one_batch(list(zip(clients(3, model), runs, strict=True)))
    for job, pool, table in zip(done, pools, tables, strict=True):
        only_values = pool[np.clip(table[:, 0], 0, 2), 0]
        np.testing.assert_allclose(array_of(job), np.repeat(only_values, 2, axis=1), rtol=1e-6)


def test_scalars_empty_inputs_and_defaults_batch_too(clients):
    model = with_weights(
        """g (float k, float[n] past, float[2] shift) => (float[] y) {
        all = Concat<axis = 0>(past, shift)  y = Mul(all, k) }""",
        shift=np.float32([1, 2]),
    )
    feeds = [{"k": np.float32(k), "past": np.zeros(0, np.float32)} for k in (2, 3)]
    jobs = [(client, run_of(**feed)) for client, feed in zip(clients(2, model), feeds, strict=True)]
    assert [array_of(job).tolist() for job in as_one_batch(jobs)] == [[2, 4], [3, 6]]
    other = (jobs[0][0], run_of(**feeds[0], shift=np.float32([5, 6])))
    done = together([*jobs, other])
    assert [array_of(job).tolist() for job in done] == [[2, 4], [3, 6], [10, 12]]


def test_each_job_of_a_batch_draws_its_own_random_numbers(clients):
    opened = clients(3, program("y = RandomUniformLike(x)"))
    jobs = [(client, run_of(x=numbers(1, 4, 6))) for client in opened]
    drawn = {array_of(job).tobytes() for _ in range(2) for job in as_one_batch(jobs)}
    assert len(drawn) == 6


@pytest.mark.parametrize(
    ("body", "ports", "flags", "words"),
    [
        ("y = Relu(x)", "float[n, 6] x", [], "Jobs batch if their shapes are equal."),
        ("y = Relu(x)", "float[1, 6] x", [], "Jobs batch if their shapes are equal."),
        ("y = Relu(x)", "float[n, 6] x", ["--deterministic"], "not batch: it is deterministic"),
        ("y = Relu(x)", "float[n, 6] x", ["--batching=off"], "turn batching off"),
        ("y = Relu(x)", "float[n, 6] x", ["--batching=declared"], "with their rows padded"),
        ("y = Relu(x)", "float[n, m] x", ["--pad=m"], 'with "m" padded'),
        ("a = NonZero(x)  y = Cast<to = 1>(a)", "float[n, 6] x", [], "depends on data"),
    ],
)
def test_explain_says_whether_a_program_batches(daemon, body, ports, flags, words):
    assert words in batching_report(daemon, program(body, ports), *flags)


def test_a_real_text_encoder_needs_no_option(daemon, minilm):
    assert (
        "Jobs batch" in daemon.cldctl("explain", minilm, "--plan", "--shape=input_ids=1,32").stdout
    )


def test_jobs_with_other_numbers_of_rows_run_apart(clients):
    model = with_weights(program(GRAPHS["centred"]))
    inputs = [numbers(rows, 4, 6, seed=seed) for seed, rows in enumerate([2, 3, 2])]
    jobs = [(client, run_of(x=x)) for client, x in zip(clients(3, model), inputs, strict=True)]
    as_one_batch(jobs[::2])
    done = together(jobs)
    assert [job.batch_size for job in done] == [2, 1, 2]
    for job, x in zip(done, inputs, strict=True):
        np.testing.assert_allclose(array_of(job), x - x.mean(0), atol=1e-6)


@pytest.mark.parametrize("name", ["softmax", "merged rows", "own product", "listed rows"])
def test_declared_batching_pads_rows(clients, name):
    model = with_weights(program(GRAPHS[name]))
    inputs = [numbers(rows, 4, 6, seed=seed) for seed, rows in enumerate([1, 5, 1, 2])]
    opened = clients(4, model, "--batching=declared")
    done = as_one_batch([(client, run_of(x=x)) for client, x in zip(opened, inputs, strict=True)])
    for job, x in zip(done, inputs, strict=True):
        np.testing.assert_allclose(array_of(job), onnx_runtime_result(model, {"x": x}), atol=1e-5)


@pytest.mark.parametrize("name", ["centred", "reversed", "last three rows"])
def test_a_false_promise_spoils_only_the_padded_job(clients, name):
    model = with_weights(program(GRAPHS[name]))
    short, long = numbers(3, 4, 6), numbers(4, 4, 6)
    opened = clients(2, model, "--batching=declared")
    done = as_one_batch([(opened[0], run_of(x=short)), (opened[1], run_of(x=long))])
    padded = np.concatenate([short, np.zeros((1, 4, 6), np.float32)])
    np.testing.assert_allclose(
        array_of(done[0]), onnx_runtime_result(model, {"x": padded})[:3], atol=1e-6
    )
    np.testing.assert_allclose(
        array_of(done[1]), onnx_runtime_result(model, {"x": long}), atol=1e-6
    )


def test_a_job_whose_result_would_not_fit_its_slot_runs_alone(clients):
    """The more rows this model is given, the fewer it returns."""
    body = "s = Shape<end = 1>(x)  y = Slice(w, s, end, zero)"
    model = with_weights(program(body), w=numbers(9, 2))
    opened = clients(2, model, "--batching=declared")
    short, long = ((client, run_of(x=numbers(n, 4, 6))) for n, client in enumerate(opened, 2))
    as_one_batch([long, long])
    for job, rows in zip(together([short, long]), [2, 3], strict=True):
        assert (job.batch_size, array_of(job).tolist()) == (1, numbers(9, 2)[rows:].tolist())


def test_the_gradient_of_filters_is_taken_for_each_job_apart(clients):
    model = with_weights(
        """g (float[2, 3, 9, 9] x) => (float[] y) {
        c = Conv(x, w)  s = Mul(c, c)
        t = ReduceSum(s)  y = cld.Gradient(t, w) }""",
        w=numbers(2, 3, 4, 4),
    )
    model.opset_import.add(domain="cld", version=1)
    jobs = [(c, run_of(x=numbers(2, 3, 9, 9, seed=n))) for n, c in enumerate(clients(3, model))]
    for (client, job), done in zip(jobs, as_one_batch(jobs), strict=True):
        np.testing.assert_allclose(array_of(done), array_of(client.job(**job)), atol=1e-4)


def test_images_in_shared_memory(clients):
    """The model is fixed at one image. Eleven jobs leave one of twelve slots spare."""
    model = with_weights(
        """g (float[1, 3, 12, 12] x) => (float[] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  p = MaxPool<kernel_shape = [2, 2]>(c)
        y = Relu(p) }""",
        w=numbers(4, 3, 3, 3),
    )
    jobs, places = [], []
    for seed, client in enumerate(clients(11, model)):
        x = numbers(1, 3, 12, 12, seed=seed)
        y = onnx_runtime_result(model, {"x": x})
        (source, source_fd), (target, fd) = share_array(client, 2, x), share_array(client, 3, 0 * y)
        os.close(source_fd)
        run = {
            "program": 1,
            "inputs": [{**described("x", x), "region": source}],
            "outputs": [{**described("y", y), "region": target}],
        }
        jobs.append((client, {"run": run}))
        places.append((fd, y))
    as_one_batch(jobs)
    for fd, y in places:
        np.testing.assert_allclose(
            np.frombuffer(os.pread(fd, y.nbytes, 0), np.float32), y.ravel(), atol=1e-5
        )
        os.close(fd)


MASKED = """g (float[n, length, 4] x, float[n, length] bias) => (float[] y, float[] scores)
    <int64[1] one = {1}> {
    t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  b = Unsqueeze(bias, one)  m = Add(s, b)
    scores = Softmax(m)  y = MatMul(scores, x) }"""


def test_lengths_are_padded_with_their_fillers_and_trimmed(clients):
    model = with_weights(MASKED)
    feeds = [
        {"x": numbers(rows, length, 4), "bias": numbers(rows, length)}
        for rows, length in [(1, 3), (2, 9), (1, 5)]
    ]
    opened = clients(3, model, "--pad=length", "--fill=bias=-inf", "--batching=declared")
    for job, feed in zip(
        as_one_batch([(c, run_of(**f)) for c, f in zip(opened, feeds, strict=True)]),
        feeds,
        strict=True,
    ):
        for index, expected in enumerate(
            onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
        ):
            np.testing.assert_allclose(array_of(job, index), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--pad=width"], 'no input has an open dimension "width"'),
        (["--pad=n"], 'no input has an open dimension "n" after its first'),
        (["--pad=m", "--fill=z=1"], 'a filler for "z", which is no padded input'),
        (["--pad=m", "--fill=x=0.5"], "is i64, and cannot be padded with 0.5"),
    ],
)
def test_wrong_padding_is_refused(daemon, flags, words):
    model = "g (int64[n, m] x) => (int64[] y) { y = Neg(x) }"
    assert words in with_file(daemon, "inspect", model, *flags, check=False).stderr


def test_a_bad_job_fails_alone(clients):
    table = numbers(5, 3)
    opened = clients(
        3, with_weights("g (int64[n] at) => (float[] y) { y = Gather(table, at) }", table=table)
    )
    jobs = [(client, run_of(at=np.array([i]))) for i, client in enumerate(opened)]
    as_one_batch(jobs)
    first, bad, last = together([jobs[0], (opened[1], run_of(at=np.array([5]))), jobs[2]])
    assert_fails(bad, "INVALID", "index 5 is out of range")
    assert (array_of(first).tolist(), array_of(last).tolist()) == (
        table[:1].tolist(),
        table[2:3].tolist(),
    )
    # That client's next jobs run alone, and so spoil no batch.
    assert together(jobs)[1].batch_size == 1


@pytest.mark.parametrize("leaving", [1, 2])
def test_members_leave_a_batch_that_is_under_way(start_daemon, leaving):
    """Each launch of the batch is a slice, so some rounds catch the batch half done."""
    daemon = start_daemon(config="slice = 50us")
    chain = "  ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(200))
    publish(
        daemon,
        "chain",
        with_weights(
            f"g (float[n, 8] x0) => (float[] x200) {{ {chain} }}", w=np.eye(8, dtype=np.float32)
        ),
    )
    x = numbers(1, 8)
    with Connection(daemon.socket) as client:
        open_name(client, 1, "chain")
        as_one_batch([(client, run_of(x0=x))] * 2)

        def is_caught_midway():
            with frozen(ready_worker(client).pid):
                for handle in [2, 3]:
                    client.send(submit={"handle": handle, **run_of(x0=x)})
                client.report()
            time.sleep(0.001)
            for handle in [2, 3][:leaving]:
                client.send(cancel={"job": handle})
            done = completions(client, 2)
            client.send(release=done)
            assert leaving == 2 or array_of(done[3]).tolist() == x.tolist()
            return all(
                (status_of(done[h]), done[h].batch_size) == ("CANCELLED", 2)
                for h in [2, 3][:leaving]
            )

        wait_until(is_caught_midway)


def test_a_job_with_a_wrong_place_for_its_output_fails_alone(clients):
    opened = clients(2, program("y = Neg(x)"))
    x = numbers(1, 4, 6)
    as_one_batch([(client, run_of(x=x)) for client in opened])
    region, fd = share_array(opened[0], 2, x[0])
    os.close(fd)
    wrong = {"run": {**run_of(x=x)["run"], "outputs": [{**described("y", x[0]), "region": region}]}}
    bad, good = together([(opened[0], wrong), (opened[1], run_of(x=x))])
    assert_fails(bad, "INVALID", "cannot take f32[1,4,6]")
    assert array_of(good).tolist() == (-x).tolist()
