"""Constants that are held once, programs that stay warm, and a device that is short of room."""

import itertools

import numpy as np

from support import wait_until
from support.named import (
    array_of,
    numbers,
    open_name,
    publish,
    run_of,
    together,
    with_file,
    with_weights,
)
from support.serving import assert_fails, read, ready_worker, result
from support.wire import Connection, operand

MIB = 1 << 20
X = numbers(1, 1024)


def layer(seed=0, last="Relu"):
    """A model with 4 MiB of weights."""
    text = f"g (float[1, 1024] x) => (float[] y) {{ p = MatMul(x, w)  y = {last}(p) }}"
    return with_weights(text, w=numbers(1024, 1024, seed=seed))


def counters(daemon):
    return daemon.status()["workers"][0]


def test_equal_weights_of_different_programs_are_held_once(start_daemon):
    daemon = start_daemon()
    publish(daemon, "first", layer())
    alone = counters(daemon)["memory"]
    publish(daemon, "second", layer(last="Neg"))
    assert 4 * MIB <= alone <= counters(daemon)["memory"] < alone + MIB
    publish(daemon, "other", layer(seed=1))
    assert counters(daemon)["memory"] >= alone + 4 * MIB


def test_shared_weights_outlive_the_program_that_brought_them(start_daemon):
    daemon = start_daemon(config="keep_warm = 0")
    text = "g (float[1, 1024] x) => (float[] y) {{ p = MatMul(x, w)  s = Add(p, b)  y = {}(s) }}"
    weights = {"w": numbers(1024, 1024), "b": numbers(16, 1024)[:4]}
    for last in ["Relu", "Neg"]:
        publish(daemon, last, with_weights(text.format(last), **weights))
    daemon.cldctl("unload", "Relu")
    wait_until(lambda: counters(daemon)["programs"] == 1)
    with Connection(daemon.socket) as client:
        open_name(client, 1, "Neg")
        np.testing.assert_allclose(
            array_of(client.job(**run_of(x=X))), -(X @ weights["w"] + weights["b"]), atol=1e-3
        )


def test_an_idle_program_stays_warm(start_daemon):
    daemon = start_daemon()
    with_file(daemon, "explain", layer())
    wait_until(lambda: counters(daemon)["idle_programs"] == 1)
    plans = counters(daemon)["plans"]
    with_file(daemon, "explain", layer())
    assert counters(daemon)["plans"] == plans


def test_an_idle_program_goes_when_its_time_is_up(start_daemon):
    daemon = start_daemon(config="keep_warm = 200ms")
    with_file(daemon, "explain", layer())
    wait_until(lambda: counters(daemon)["memory"] == 0)
    assert (counters(daemon)["programs"], counters(daemon)["idle_programs"]) == (0, 0)


def test_models_that_fit_only_one_at_a_time_take_turns(start_daemon):
    daemon = start_daemon(config="device_memory = 10M")
    with Connection(daemon.socket) as client:
        for seed in range(4):
            publish(daemon, f"layer{seed}", layer(seed))
            open_name(client, 1 + seed, f"layer{seed}")
        seeds = [0, 1, 2, 3] * 3
        for seed, job in zip(
            seeds, together([(client, run_of(1 + seed, x=X)) for seed in seeds]), strict=True
        ):
            np.testing.assert_allclose(
                array_of(job), np.maximum(X @ numbers(1024, 1024, seed=seed), 0), atol=1e-3
            )
    assert counters(daemon)["evictions"] > 0


HUNGRY = """g (float[1] x) => (float[] y) <int64[2] size = {1024, 1024}> {
    m = Expand(x, size)  p = MatMul(m, m)  q = MatMul(p, p)  y = ReduceMax(q) }"""
"""A model that needs about 12 MiB of scratch memory."""

TINY = np.float32([1 / 1024])


def assert_run_one_at_a_time(jobs):
    assert [array_of(job).item() for job in jobs] == [1 / 1024] * len(jobs)
    spans = sorted((job.started_ns, job.ended_ns) for job in jobs)
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))


def test_a_job_that_fits_the_device_only_later_waits(start_daemon):
    daemon = start_daemon(config="device_memory = 18M")
    publish(daemon, "hungry", HUNGRY)
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        for client in [first, second]:
            open_name(client, 1, "hungry")
        assert_run_one_at_a_time(together([(first, run_of(x=TINY)), (second, run_of(x=TINY))] * 3))


def test_a_job_that_fits_its_quota_only_later_waits(start_daemon):
    daemon = start_daemon(config="[everyone]\ndevice_memory = 18M")
    publish(daemon, "hungry", HUNGRY)
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        for client in [first, second]:
            open_name(client, 1, "hungry")
        assert_run_one_at_a_time(together([(first, run_of(x=TINY)), (second, run_of(x=TINY))] * 3))

        first.new_tensor(2, count=3 * MIB)
        assert_fails(first.job(**run_of(x=TINY)), "OVER_QUOTA", f"quota is {18 * MIB}")
        first.send(release=[2])
        assert array_of(first.job(**run_of(x=TINY))).item() == 1 / 1024


def test_a_job_that_can_never_fit_the_device_fails(start_daemon):
    daemon = start_daemon(config="device_memory = 2M")
    for model in [HUNGRY, layer()]:
        refused = with_file(daemon, "bench", model, check=False)
        assert f"of the {2 * MIB} on" in refused.stderr


def test_a_new_tensor_never_shows_another_clients_data(start_daemon):
    daemon = start_daemon()
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        for count in [1, 255, 4096]:
            first.new_tensor(1, count)
            secret = operand(count=count, data=b"\xab" * 4 * count)
            first.job(copy={"source": secret, "target": {"tensor": 1}})
            first.send(release=[1])
            first.report()
            second.new_tensor(1, count)
            assert result(second.job(**read(1))) == bytes(4 * count)
            second.send(release=[1])
        assert ready_worker(second).counters.memory < 64 << 10  # So the blocks were used again.


def test_a_tensor_whose_clearing_was_cut_short_shows_no_old_data(start_daemon):
    count = 16 * MIB
    daemon = start_daemon(config="slice = 50us")
    last = {"source": {"tensor": 1, "dims": [4], "view": {"offset": count - 4}}}
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        first.new_tensor(1, count)
        secret = operand(count=1, data=b"\xab" * 4)
        first.job(copy={"source": secret, "target": {"tensor": 1}, "fill": True})
        first.send(release=[1])
        first.report()
        second.new_tensor(1, count)
        for microseconds in itertools.count(200, 200):
            if (done := second.job(deadline_us=microseconds, copy=last)).started_ns:
                break
        assert_fails(done, "DEADLINE", "while the job ran")
        assert result(second.job(copy=last)) == bytes(16)
