"""No account holds up another's jobs on a published tensor, and honest jobs keep their order."""

import contextlib
import random

import numpy as np
import pytest

from support import wait_until
from support.named import ENDLESS, ZERO, array_of, open_name, publish, run_of, together
from support.serving import X, Y, add_one, assert_fails, completions, read, result
from support.wire import Connection, floats, memfd, operand, status_of

TENSOR, GATE, SLOW = 5, 6, 7
Z = floats(7, 7, 7, 7)
ON_FOUR = ENDLESS.replace("float[1] x) =>", "float[4] v) =>").replace(
    "{ m0 =", "{ x = ReduceMin(v) m0 ="
)


def write(data, tensor=TENSOR, **place):
    source = operand(count=len(data) // 4, data=data)
    return {"copy": {"source": source, "target": {"tensor": tensor, **place}}}


def write_at(index, value):
    return write(floats(value), dims=[1], view={"offset": index})


def copy_from(source):
    return {"copy": {"source": {"tensor": source}, "target": {"tensor": TENSOR}}}


def submit(client, handle, job, **fields):
    """Returns once the server has passed the job on."""
    client.send(submit={"handle": handle, **job, **fields})
    client.report()


@pytest.fixture
def accounts(start_daemon, tmp_path):
    """Starts a daemon, and gives it with the owner of TENSOR, which holds X, and another tenant."""
    with contextlib.ExitStack() as stack:

        def start(access="ACCESS_WRITE", mapped=False, config="", **options):
            config += "".join(f"\n[tenant {name}]\nsocket = {tmp_path}/{name}" for name in "ab")
            daemon = start_daemon(config=config, **options)
            owner, other = (stack.enter_context(Connection(tmp_path / name)) for name in "ab")
            if mapped:
                owner.share(4, memfd(X), 16)
            owner.new_tensor(TENSOR, shared=4 * mapped)
            owner.job(**write(X))
            owner.send(publish={"handle": TENSOR, "name": "t", "access": access})
            other.send(open_tensor={"handle": TENSOR, "name": "t", "owner": {"tenant": "a"}})
            assert [status_of(each.receive("outcome")) for each in [owner, other]] == ["OK"] * 2
            return daemon, owner, other

        yield start


def start_endless(daemon, client, model=ENDLESS, job=None):
    publish(daemon, "endless", model)
    open_name(client, SLOW, "endless")
    submit(client, 50, job or run_of(SLOW, x=ZERO))
    wait_until(lambda: client.report().accounts[0].device_ns > 2e7, "the job to start")


def is_under_way(client):
    return client.report().clients[0].jobs


@pytest.mark.parametrize(
    ("job", "after"),
    [(write(Y), Y), (write_at(1, 9), floats(1, 9, 3, 4))],
    ids=["whole", "part"],
)
def test_a_reader_behind_an_event_holds_no_writer_and_sees_its_own_turn(accounts, job, after):
    _, owner, reader = accounts("ACCESS_READ")
    submit(reader, GATE, {"gate": {}})
    submit(reader, 10, read(TENSOR), after=[GATE])
    submit(reader, 11, read(TENSOR))
    assert status_of(owner.job(**job)) == "OK"
    assert result(owner.job(**read(TENSOR))) == after
    submit(reader, 12, read(TENSOR))
    owner.job(**write(Z))
    reader.send(signal={"job": GATE})
    done = completions(reader, 4)
    assert [result(done[handle]) for handle in [10, 11, 12]] == [X, X, after]
    assert result(reader.job(**read(TENSOR))) == Z


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("cause", ["event", "private tensor", "other device", "predecessor"])
def test_a_stalled_writer_is_passed_and_takes_effect_later(accounts, cause, mapped):
    daemon, owner, other = accounts(mapped=mapped, env={"POCL_DEVICES": "pthread pthread"})
    if cause == "predecessor":
        start_endless(daemon, other)
        submit(other, 11, write(Y), after=[50])
    elif cause == "event":
        submit(other, GATE, {"gate": {}})
        submit(other, 11, write(Y), after=[GATE])
    else:
        submit(other, GATE, {"gate": {}})
        other.new_tensor(1, device=int(cause == "other device"))
        submit(other, 10, write(Y, 1), after=[GATE])
        submit(other, 11, copy_from(1))
    assert result(owner.job(deadline_us=9_000_000, **read(TENSOR))) == X
    assert status_of(owner.job(deadline_us=9_000_000, **write(Z))) == "OK"
    assert result(owner.job(**read(TENSOR))) == Z
    if cause != "predecessor":
        other.send(signal={"job": GATE})
        completions(other, 2 if cause == "event" else 3)
        assert result(owner.job(**read(TENSOR))) == Y


def test_one_accounts_clients_keep_their_order_behind_an_event(accounts, tmp_path):
    _, owner, _ = accounts()
    with Connection(tmp_path / "a") as second:
        second.send(open_tensor={"handle": TENSOR, "name": "t"})
        second.receive("outcome")
        submit(owner, GATE, {"gate": {}})
        submit(owner, 10, write(Y), after=[GATE])
        submit(second, 10, read(TENSOR))
        owner.send(signal={"job": GATE})
        assert result(second.receive("completion")) == Y


@pytest.mark.parametrize("mapped", [False, True])
def test_a_reader_that_is_running_holds_no_writer(accounts, mapped):
    daemon, owner, reader = accounts("ACCESS_READ", mapped)
    job = {"run": {"program": SLOW, "inputs": [{"name": "v", "tensor": TENSOR}]}}
    start_endless(daemon, reader, ON_FOUR, {"priority": "PRIORITY_LOW", **job})
    for handle in range(51, 60):
        submit(reader, handle, job, priority="PRIORITY_LOW")
    assert result(owner.job(**read(TENSOR))) == X
    assert status_of(owner.job(**write(Y))) == "OK"
    assert result(owner.job(**read(TENSOR))) == Y
    if mapped:
        assert_fails(reader.receive("completion"), "BUSY", "waiting too long")
    assert is_under_way(reader) == 10 - mapped


def test_a_writer_that_waits_for_its_own_quota_is_passed(accounts):
    daemon, owner, other = accounts(config="[tenant b]\ndevice_memory = 24M")
    start_endless(daemon, other)
    other.new_tensor(1, 1 << 20)
    publish(
        daemon,
        "hungry",
        """g (float[1] x) => (float[] y) <int64[2] size = {1024, 1024}, int64[1] four = {4}> {
        m = Expand(x, size)  p = MatMul(m, m)  q = MatMul(p, p)  r = ReduceMax<keepdims=0>(q)
        y = Expand(r, four) }""",
    )
    open_name(other, 2, "hungry")
    job = {"run": {**run_of(2, x=ZERO)["run"], "outputs": [{"name": "y", "tensor": TENSOR}]}}
    submit(other, 10, job)
    assert result(owner.job(**read(TENSOR))) == X
    assert is_under_way(other) == 2
    other.send(cancel={"job": 50})
    assert status_of(completions(other, 2)[10]) == "OK"
    assert result(owner.job(**read(TENSOR))) == bytes(16)


def test_a_snapshot_of_a_tensor_that_was_never_written_is_zeros(accounts):
    _, owner, reader = accounts()
    owner.new_tensor(1)
    owner.send(publish={"handle": 1, "name": "new", "access": "ACCESS_READ"})
    owner.receive("outcome")
    reader.send(open_tensor={"handle": 1, "name": "new", "owner": {"tenant": "a"}})
    reader.receive("outcome")
    submit(reader, GATE, {"gate": {}})
    submit(reader, 10, read(1), after=[GATE])
    owner.job(**write(Y, 1))
    reader.send(signal={"job": GATE})
    assert result(completions(reader, 2)[10]) == bytes(16)
    assert result(reader.job(**read(1))) == Y


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_ready_jobs_of_any_priority_take_effect_as_they_arrive(accounts, seed, mapped):
    daemon, *clients = accounts(mapped=mapped)
    in_place = {
        "run": {**add_one(tensor=TENSOR)["run"], "outputs": [{"name": "y", "tensor": TENSOR}]}
    }
    for client in clients:
        client.load(1)
        client.job(**in_place)
    state, draw, jobs, expected = np.float32([3, 4, 5, 6]), random.Random(seed), [], {}
    for index in range(300):
        job = draw.choice([read(TENSOR)] * 3 + [in_place, None])
        if job is None:
            state[at := draw.randrange(4)] = index
            job = write_at(at, index)
        elif job is in_place:
            state += 1
        else:
            expected[index] = state.tolist()
        priority = draw.choice(["PRIORITY_LOW", "PRIORITY_NORMAL", "PRIORITY_HIGH"])
        jobs.append((draw.choice(clients), {"priority": priority, **job}))
    done = together(jobs)
    assert {index: array_of(done[index]).tolist() for index in expected} == expected
    for client in clients:
        client.close()
    wait_until(lambda: daemon.status()["workers"][0]["memory"] == 0, "the snapshots to be freed")
