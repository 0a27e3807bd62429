"""Jobs of several clients that run as one."""

import contextlib
import os
import time

import numpy as np
import onnxruntime
import pytest
from named import (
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
from serving import assert_fails, completions, ready_worker

from support import wait_until
from support.processes import frozen
from support.wire import Connection, status_of


def program(body, ports="float[n, 4, 6] x"):
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64 first = {0},
        int64 step = {1}, int64[2] flat = {-1, 6}, int64[3] back = {-1, 4, 6},
        int64[3] turned = {4, -1, 6},
        int64[1] last = {-1}, int64[1] far = {-999}, int64[6] rim = {0, 1, 0, 0, 1, 2}>"""
    return f"g ({ports}) => (float[] y) {constants} {{ {body} }}"


COUNT = "s = Shape(x)  n = Gather(s, first)"

APART = {
    "softmax": "y = Softmax<axis = 1>(x)",
    "merged rows": "a = Reshape(x, flat)  b = Softmax(a)  y = Reshape(b, back)",
    "rows inside": """a = Transpose<perm = [1, 0, 2]>(x)  b = CumSum(a, first)
                      y = Transpose<perm = [1, 0, 2]>(b)""",
    "own product": "t = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(x, t)",
    "pad and slice": "a = Pad(x, rim)  y = Slice(a, last, far, two, last)",
    "sorted": "y, at = TopK(x, two)",
    "filled": "s = Shape(x)  c = ConstantOfShape(s)  y = Concat<axis = 2>(x, c)",
    "listed rows": f"{COUNT}  r = Range(first, n, step)  y = Gather(x, r)",
}

MIXED = {
    "softmax": ("y = Softmax<axis = 0>(x)", "mixes rows"),
    "centred": ("m = ReduceMean(x, zero)  y = Sub(x, m)", "mixes rows"),
    "running sum": ("y = CumSum(x, first)", "mixes rows"),
    "reversed": ("y = Slice(x, last, far, zero, last)", "mixes rows"),
    "reshuffled": ("a = Reshape(x, turned)  y = Transpose<perm = [1, 0, 2]>(a)", "mixes rows"),
    "first row": ("a = Slice(x, zero, one)  y = Add(x, a)", "mixes rows"),
    "all pairs": (
        "a = Flatten(x)  t = Transpose(a)  p = MatMul(a, t)  y = MatMul(p, a)",
        "mixes rows",
    ),
    "listed backwards": (
        f"{COUNT}  r = Range(first, n, step)  m = Sub(n, step)  b = Sub(m, r)  y = Gather(x, b)",
        "mixes rows",
    ),
    "counted": (f"{COUNT}  c = Cast<to = 1>(n)  y = Div(x, c)", "depends on the number of rows"),
    "numbered": (
        f"""{COUNT}  r = Range(first, n, step)  c = Cast<to = 1>(r)  u = Unsqueeze(c, one)
            f = Flatten(x)  y = Add(f, u)""",
        "a row's position",
    ),
    "random": ("r = RandomUniformLike(x)  y = Add(x, r)", "Jobs do not batch"),
    "more rows": ("y = Reshape(x, flat)", 'the first axis of output "y"'),
    "data decides": ("a = NonZero(x)  y = Cast<to = 1>(a)", "depends on data"),
}


def verdict(daemon, model, *flags):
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


def judge(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@pytest.mark.parametrize("name", APART)
def test_each_client_gets_its_own_rows(clients, name):
    model = with_weights(program(APART[name]))
    inputs = [numbers(rows, 4, 6, seed=seed) for seed, rows in enumerate([1, 5, 1, 2])]
    done = as_one_batch(
        [(client, run_of(x=x)) for client, x in zip(clients(4, model), inputs, strict=True)]
    )
    for job, x in zip(done, inputs, strict=True):
        np.testing.assert_allclose(array_of(job), judge(model, {"x": x}), atol=1e-5)


@pytest.mark.parametrize("name", MIXED)
def test_explain_says_why_a_program_does_not_batch(daemon, name):
    body, reason = MIXED[name]
    said = verdict(daemon, program(body))
    assert said.startswith("Jobs do not batch: ")
    assert reason in said


@pytest.mark.parametrize(
    ("ports", "flags", "words"),
    [
        ("float[n, 6] x", [], "Jobs batch along their first axis"),
        ("float[2, 6] x", [], 'input "x" has no open first axis'),
        ("float[n, 6] x", ["--deterministic"], "it is deterministic"),
        ("float[n, 6] x", ["--batching=off"], "turn batching off"),
        ("float[n, m] x", ["--pad=m"], 'with "m" padded'),
    ],
)
def test_ports_and_options_decide_too(daemon, ports, flags, words):
    assert words in verdict(daemon, program("y = Relu(x)", ports), *flags)


def test_a_real_text_encoder_needs_no_option(daemon, minilm):
    assert (
        "Jobs batch" in daemon.cldctl("explain", minilm, "--plan", "--shape=input_ids=1,32").stdout
    )


def test_a_program_that_mixes_rows_runs_its_jobs_apart(clients):
    model = with_weights(program(MIXED["centred"][0]))
    inputs = [numbers(2, 4, 6, seed=seed) for seed in range(3)]
    jobs = [(client, run_of(x=x)) for client, x in zip(clients(3, model), inputs, strict=True)]
    for _ in range(30):
        for job, x in zip(together(jobs), inputs, strict=True):
            assert job.batch_size == 1
            np.testing.assert_allclose(array_of(job), x - x.mean(0), atol=1e-6)


def test_a_program_can_declare_that_it_batches(clients):
    """Rows trade places twice, which the compiler cannot follow."""
    body = "a = Slice(x, last, far, zero, last)  b = Neg(a)  y = Slice(b, last, far, zero, last)"
    inputs = [numbers(1, 4, 6, seed=seed) for seed in range(2)]
    done = as_one_batch(
        [
            (client, run_of(x=x))
            for client, x in zip(
                clients(2, program(body), "--batching=declared"), inputs, strict=True
            )
        ]
    )
    assert [array_of(job).tolist() for job in done] == [(-x).tolist() for x in inputs]


def test_images_in_shared_memory(clients):
    """Eleven rows leave one of the batch's twelve spare."""
    model = with_weights(
        """g (float[n, 3, 12, 12] x) => (float[] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  p = MaxPool<kernel_shape = [2, 2]>(c)
        y = Relu(p) }""",
        w=numbers(4, 3, 3, 3),
    )
    jobs, places = [], []
    for seed, client in enumerate(clients(11, model)):
        x = numbers(1, 3, 12, 12, seed=seed)
        y = judge(model, {"x": x})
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
    opened = clients(3, model, "--pad=length", "--fill=bias=-inf")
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
    # Its client's next jobs spoil no batch.
    assert together(jobs)[1].batch_size == 1


@pytest.mark.parametrize("leaving", [1, 2])
def test_members_leave_a_batch_that_is_under_way(start_daemon, leaving):
    """Each of its launches is a slice, so some of these rounds catch it half done."""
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
