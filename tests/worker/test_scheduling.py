"""The order, slices and deadlines of jobs. tests/worker/test_fairness.c has the shares."""

import numpy as np
import pytest

from support import wait_until
from support.inference import parse_model, range_error, run_model
from support.named import ENDLESS, ZERO, array_of, numbers, open_name, publish, run_of, together
from support.processes import frozen
from support.serving import add_one, assert_fails, completions, ready_worker
from support.wire import Connection, status_of


@pytest.fixture
def saturated(start_daemon):
    """A client whose job 2 is on the device and will not end by itself soon, and another client."""
    daemon = start_daemon()
    publish(daemon, "endless", ENDLESS)
    with Connection(daemon.socket) as hog, Connection(daemon.socket) as other:
        open_name(hog, 1, "endless")
        other.load(1)
        hog.send(submit={"handle": 2, **run_of(x=ZERO)})
        wait_until(lambda: other.report().clients[0].device_ns, "the long job to start")
        yield hog, other


@pytest.mark.parametrize("priority", ["PRIORITY_HIGH", "PRIORITY_NORMAL", "PRIORITY_LOW"])
def test_a_long_job_keeps_nobody_out_and_stops_when_cancelled(saturated, priority):
    hog, other = saturated
    assert status_of(other.job(priority=priority, **add_one())) == "OK"
    hog.send(cancel={"job": 2})
    cancelled = hog.receive("completion")
    assert_fails(cancelled, "CANCELLED", "the client cancelled")
    assert cancelled.started_ns and cancelled.device_ns


def test_a_deadline_ends_a_job_that_waits_or_runs(saturated):
    hog, other = saturated
    assert_fails(
        hog.job(after=[2], deadline_us=1000, **run_of(x=ZERO)),
        "DEADLINE",
        "1000 microseconds passed while the job waited",
    )
    open_name(other, 2, "endless")
    assert_fails(
        other.job(deadline_us=500_000, **run_of(2, x=ZERO)), "DEADLINE", "while the job ran"
    )
    assert status_of(other.job(deadline_us=2**64 - 1, **add_one())) == "OK"


def test_higher_classes_start_first(daemon):
    with Connection(daemon.socket) as client:
        client.load(1)
        client.job(**add_one())
        order = ["PRIORITY_LOW", "PRIORITY_NORMAL", "PRIORITY_HIGH"]
        starts = [
            job.started_ns
            for job in together([(client, {"priority": p, **add_one()}) for p in order])
        ]
        assert starts[2] < min(starts[:2])


def test_one_clients_backlog_does_not_hold_up_anothers_job(daemon):
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        for client in [first, second]:
            client.load(1)
            client.job(**add_one())
        *backlog, late = together([(first, add_one())] * 200 + [(second, add_one())])
        assert late.started_ns < backlog[-1].started_ns


def test_a_queued_job_is_cancelled_before_it_starts(daemon):
    with Connection(daemon.socket) as client:
        client.load(1)
        with frozen(ready_worker(client).pid):
            client.send(submit={"handle": 2, **add_one()})
            client.send(cancel={"job": 2})
            client.report()
        job = completions(client, 1)[2]
        assert (status_of(job), job.started_ns, job.device_ns) == ("CANCELLED", 0, 0)


@pytest.mark.parametrize("kernels", ["auto", "gpu"])
def test_launches_and_transfers_that_are_cut_give_the_same_result(start_daemon, kernels):
    daemon = start_daemon(config=f"slice = 50us\nkernels = {kernels}\nmatmul = native")
    model = parse_model(
        """g (float[m, k] a, float[k, n] b) => (float[] y) {
            p = MatMul(a, b)  s = Softmax(p)  y = Add(s, p) }"""
    )
    a, b = numbers(1100, 300), numbers(300, 500)
    product = a.astype(float) @ b
    (y,) = run_model(daemon, model, {"a": a, "b": b})
    assert range_error(y, np.exp(product) / np.exp(product).sum(1, keepdims=True) + product) < 1e-5


def test_jobs_that_overlap_keep_their_own_results(daemon):
    publish(
        daemon,
        "overlapping",
        "g (float[8, 8] x) => (float[] y) { p = MatMul(x, x)  y = MatMul(p, x) }",
    )
    with Connection(daemon.socket) as client:
        open_name(client, 1, "overlapping")
        inputs = [numbers(8, 8, seed=seed) for seed in range(40)]
        for job, x in zip(together([(client, run_of(x=x)) for x in inputs]), inputs, strict=True):
            np.testing.assert_allclose(array_of(job), x @ x @ x, atol=1e-4)


def test_a_job_gets_no_more_than_the_job_time(start_daemon):
    daemon = start_daemon(config="job_time = 200ms")
    publish(daemon, "endless", ENDLESS)
    with Connection(daemon.socket) as client:
        open_name(client, 1, "endless")
        done = client.job(**run_of(x=ZERO))
        assert_fails(done, "OVER_QUOTA", "than the job_time of 0.2 s")
        assert done.device_ns > 200e6


def test_a_daemon_that_is_never_idle_gets_tuned(start_daemon, untuned_cache):
    daemon = start_daemon(config="kernels = gpu", cache_dir=untuned_cache)
    sums = "t = Transpose(x)  d = Sub(t, x)  e = Exp(d)  y = ReduceSum(e)"
    publish(
        daemon,
        "endless",
        f"g (float[1] z) => (float[] y) <int64[2] size = {{1, 250000}}> "
        f"{{ r = Expand(z, size)  x = RandomUniformLike(r)  {sums} }}",
    )
    with Connection(daemon.socket) as hog:
        open_name(hog, 1, "endless")
        hog.send(submit={"handle": 2, **run_of(z=ZERO)})
        wait_until(lambda: hog.report().clients[0].device_ns, "the long job to start")
        product = parse_model("g (int32[256, 256] a) => (int32[] y) { y = MatMul(a, a) }")
        run_model(daemon, product, {"a": np.ones((256, 256), np.int32)})
        wait_until(lambda: daemon.status()["workers"][0]["measurements"], "the measurement")
        hog.send(cancel={"job": 2})
        assert_fails(hog.receive("completion"), "CANCELLED", "the client cancelled")
