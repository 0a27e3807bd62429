"""Random mixes of jobs from several accounts, which are cancelled and abandoned at any moment.

Every job must end once, with a right result or with a status that it has cause for, and nothing
may be held afterwards. $CLD_TEST_SEEDS and $CLD_TEST_STEPS lengthen the run.
"""

import collections
import os
import random
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import wait_until
from support.named import array_of, described, publish, run_of
from support.serving import read
from support.wire import Connection, adder, floats, operand, status_of

SEEDS = [int(seed) for seed in os.environ.get("CLD_TEST_SEEDS", "1").split()]
STEPS = int(os.environ.get("CLD_TEST_STEPS", "300"))
QUOTAS = {"a": "5M", "b": "auto", "c": "auto"}
MAX_PENDING = 24

MODELS = {
    "lookup": """g (int64[1] x) => (float[] y) <float[4] table = {10, 11, 12, 13}> {
        y = Gather(table, x) }""",
    "staged": """g (float[4] x) => (float[] y) {
        a = NonZero(x)  c = Cast<to = 1>(a)  b = NonZero(c)  y = Cast<to = 1>(b) }""",
    "loop": """g (int64 n, float[4] x) => (float[] y) <float one = {1}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
            d = Identity(c)  w = Add(v, one) }> }""",
    # These two need about 3 MiB, so that they wait for memory.
    "hungry": """g (float[1] x) => (float[] y) <int64[2] size = {512, 512}> {
        m = Expand(x, size)  p = MatMul(m, m)  q = MatMul(p, p)  y = ReduceMax(q) }""",
    "hungry in stages": """g (float[1] x) => (float[] y) <int64[2] size = {512, 512}> {
        m = Expand(x, size)  p = MatMul(m, m)  t = ReduceMax<keepdims = 0>(p)  a = NonZero(x)
        s = Shape(a)  k = ReduceProd<keepdims = 0>(s)  f = Cast<to = 1>(k)  r = Mul(p, f)
        q = MatMul(r, p)  y = ReduceMax(q) }""",
}
PROGRAMS = {name: handle for handle, name in enumerate(MODELS, 1)}
ADDER, COUNTER, PEER, PUBLISHED, KERNELS, FIRST_FREE = range(10, 16)
SOURCE = 'kernel void say(global float *x) { printf("%d.", (int)x[0]); x[0] += 1; }'
TINY = np.float32([1 / 512])


def equals(expected):
    return lambda done: np.testing.assert_array_equal(array_of(done).ravel(), np.ravel(expected))


def is_uniform(done):
    assert len(set(array_of(done))) == 1, "a job saw half of another's write"


def succeeds(done):
    del done


def increment(tensor):
    inputs, outputs = [{"name": "x", "tensor": tensor}], [{"name": "y", "tensor": tensor}]
    return {"run": {"program": ADDER, "inputs": inputs, "outputs": outputs}}


class RandomClient:
    """One connection. Each `job_` method gives a job and a check, which is None if it must fail."""

    def __init__(self, path, rng, own_kernels):
        self.rng, self.own_kernels = rng, own_kernels
        self.link = Connection(path, own_kernels=own_kernels)
        self.last_handle = FIRST_FREE
        self.pending, self.held, self.gates = {}, [], []
        self.increments, self.readings = [], []
        self.statuses = collections.Counter()
        for name, handle in PROGRAMS.items():
            self.link.send(load={"handle": handle, "name": name})
        self.link.send(load={"handle": ADDER, "graph": adder()})
        self.link.new_tensor(COUNTER)
        self.link.new_tensor(PEER, device=1)
        if own_kernels:
            self.link.send(load={"handle": KERNELS, "graph": {"sources": [{"text": SOURCE}]}})
            self.link.new_tensor(PUBLISHED)
        else:
            self.link.send(open_tensor={"handle": PUBLISHED, "name": "t"})

    def new_handle(self):
        self.last_handle += 1
        return self.last_handle

    def job_lookup(self):
        index = self.rng.randrange(4) if self.rng.random() < 0.97 else 9
        job = run_of(PROGRAMS["lookup"], x=np.int64([index]))
        return job, equals(10 + index) if index < 4 else None

    def job_staged(self):
        x = np.float32([self.rng.randrange(2), 1, 1, self.rng.randrange(2)])
        return run_of(PROGRAMS["staged"], x=x), equals(np.nonzero(np.nonzero(x)))

    def job_loop(self):
        n = self.rng.randrange(1, 3)
        return run_of(PROGRAMS["loop"], n=np.int64(n), x=np.zeros(4, np.float32)), equals([n] * 4)

    def job_hungry(self):
        name = self.rng.choice(["hungry", "hungry in stages"])
        return run_of(PROGRAMS[name], x=TINY), equals(TINY)

    def job_on_a_loading_program(self):
        handle, c = self.new_handle(), self.rng.randrange(1000)
        self.link.send(load={"handle": handle, "graph": adder(data=floats(c) * 4)})
        self.held.append(handle)
        if self.rng.random() < 0.3:
            inputs = [{"name": "x", "tensor": PUBLISHED}]
            return {"run": {"program": handle, "inputs": inputs}}, is_uniform
        return run_of(handle, x=np.ones(4, np.float32)), equals([c + 1] * 4)

    def job_prepare(self):
        inputs = [described("x", TINY)]
        explain = self.rng.choice([0, 1, 15])
        job = {"prepare": {"program": PROGRAMS["hungry"], "inputs": inputs, "explain": explain}}

        def check(done):
            assert bool(done.text) == bool(explain)

        return job, check

    def job_increment(self):
        return increment(COUNTER), lambda done: self.increments.append(done.handle)

    def job_read(self):
        return read(COUNTER), lambda done: self.readings.append((done.handle, array_of(done)[0]))

    def job_published(self):
        return self.rng.choice([(increment(PUBLISHED), succeeds), (read(PUBLISHED), is_uniform)])

    def job_peer_copy(self):
        source, target = self.rng.choice([(COUNTER, PEER), (PUBLISHED, PEER), (PEER, PUBLISHED)])
        return {"copy": {"source": {"tensor": source}, "target": {"tensor": target}}}, succeeds

    def job_gate(self):
        return {"gate": {"device": self.rng.randrange(2)}}, succeeds

    def job_blas(self):
        x = operand(data=floats(1, 2, 3, 4))
        arguments = [{"kind": kind, "operand": x} for kind in ["KIND_READ", "KIND_RETURN"]]
        job = {"blas": {"routine": "axpy", "alpha": 1, "arguments": arguments}}
        return job, equals([2, 4, 6, 8])

    def job_call(self):
        n = self.rng.randrange(1000)
        arguments = [{"kind": "KIND_RETURN", "operand": operand(count=1, data=floats(n))}]
        job = {"call": {"program": KERNELS, "kernel": "say", "global": [1], "arguments": arguments}}

        def check(done):
            assert (done.text, array_of(done)[0]) == (f"{n}.", n + 1)

        return job, check if self.own_kernels else None

    def submit(self, maker):
        job, check = maker()
        # Jobs that are between their stages may fill the quota or the device.
        handle, excuses = self.new_handle(), {"OVER_QUOTA", "NO_MEMORY"}
        if self.rng.random() < 0.15:
            job["deadline_us"] = int(10 ** self.rng.uniform(0, 5))
            excuses.add("DEADLINE")
        if self.rng.random() < 0.15 and (jobs := [h for h in self.held if h in self.pending]):
            job["after"] = [self.rng.choice(jobs)]
            excuses.add("CANCELLED")
        self.link.send(
            submit={"handle": handle, "priority": self.rng.choice([0, 0, 0, 1, 2]), **job}
        )
        self.pending[handle] = maker.__name__, check, excuses
        self.held.append(handle)
        if "gate" in job:
            self.gates.append(handle)

    def open_gates(self):
        while self.gates:
            self.link.send(signal={"job": self.gates.pop()})

    def take_reply(self):
        reply = self.link.receive_any()
        kind = reply.WhichOneof("body")
        if kind != "completion":
            assert kind in {"loaded", "outcome"}, reply
            return
        done, status = reply.completion, status_of(reply.completion)
        name, check, excuses = self.pending.pop(done.handle)
        self.statuses[status] += 1
        if status == "OK":
            assert check, (name, done)
            check(done)
        else:
            assert status in excuses or (status == "INVALID" and not check), (name, done)

    def step(self):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("job_")]
        choice = self.rng.random()
        if choice < 0.5:
            self.submit(self.rng.choice(makers))
        elif choice < 0.55:
            for _ in range(self.rng.randrange(2, 9)):
                self.submit(self.job_lookup)
        elif choice < 0.7 and (jobs := [h for h in self.held if h in self.pending]):
            handle = self.rng.choice(jobs[-6:])
            self.pending[handle][2].add("CANCELLED")
            self.link.send(cancel={"job": handle})
        elif choice < 0.85 and self.held:
            handle = self.held.pop(self.rng.randrange(len(self.held)))
            if handle in self.gates:
                self.open_gates()
            self.link.send(release=[handle])
        elif choice < 0.9:
            self.open_gates()
        else:
            time.sleep(self.rng.random() / 200)
        while len(self.pending) > MAX_PENDING or select.select([self.link.socket], [], [], 0)[0]:
            if len(self.pending) > MAX_PENDING:
                self.open_gates()
            self.take_reply()

    def finish(self):
        self.open_gates()
        while self.pending:
            self.take_reply()
        for handle, count in self.readings:
            assert count == sum(other < handle for other in self.increments)


def visit(path, seed, own_kernels):
    """Connects again and again. Half of the connections are closed with their jobs under way."""
    rng, steps_left, statuses = random.Random(seed), STEPS, collections.Counter()
    while steps_left > 0:
        client = RandomClient(path, rng, own_kernels)
        with client.link:
            steps = rng.randrange(STEPS if own_kernels else 200)
            for _ in range(steps):
                client.step()
            if rng.random() < 0.5:
                client.finish()
        steps_left -= steps + 1
        statuses += client.statuses
    return statuses


def holds_nothing(owner):
    report = owner.report()
    assert [worker.restarts for worker in report.workers] == [0, 0]
    used = [quota.used for account in report.accounts if account.tenant for quota in account.quotas]
    counters = [worker.counters for worker in report.workers]
    return not any(used) and not any(
        c.queued or c.programs or c.tensors or c.memory for c in counters
    )


@pytest.mark.usefixtures("needs_pocl")
@pytest.mark.parametrize("seed", SEEDS)
def test_every_job_ends_once_and_nothing_stays_held(start_daemon, tmp_path, seed):
    config = "keep_warm = 0\nslice = 200us\ndevice_memory = 12M\n[everyone]\nown_kernels = yes\n"
    for name, quota in QUOTAS.items():
        config += f"[tenant {name}]\nsocket = {tmp_path / name}\ndevice_memory = {quota}\n"
    daemon = start_daemon(config=config, env={"POCL_DEVICES": "pthread pthread"})
    # A client with its own kernels can open only its own account's names.
    names = [(name, path) for name in MODELS for path in [daemon.socket, tmp_path / "c"]]
    for name, path in names:
        publish(daemon, name, MODELS[name], "--access=read", "--socket", path)
    with Connection(daemon.socket) as owner, ThreadPoolExecutor(6) as threads:
        owner.new_tensor(PUBLISHED)
        owner.send(publish={"handle": PUBLISHED, "name": "t", "access": "ACCESS_WRITE"})
        assert status_of(owner.receive("outcome")) == "OK"
        visits = [
            threads.submit(visit, tmp_path / name, 10 * seed + i, own_kernels=i == 5)
            for i, name in enumerate("aabbcc")
        ]
        while not all(each.done() for each in visits):
            daemon.process.send_signal(signal.SIGHUP)
            time.sleep(0.2)
        statuses = sum((each.result() for each in visits), collections.Counter())
        assert statuses["OK"] > statuses.total() / 10

        owner.send(release=[PUBLISHED])
        for name, path in names:
            daemon.cldctl("unload", name, "--socket", path)
        wait_until(lambda: holds_nothing(owner), "all to be given back")
    assert "another starts" not in daemon.log
