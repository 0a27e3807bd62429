"""With no quota configured, a client that takes all it can is refused, and others work on."""

import contextlib
import fcntl
import itertools
import json
import math
import os
import select
import subprocess

import numpy as np
import pytest

from support import wait_until
from support.build import has_shadow_memory
from support.named import (
    ENDLESS,
    ZERO,
    array_of,
    numbers,
    open_name,
    publish,
    run_of,
    together,
    with_weights,
)
from support.serving import (
    X,
    Y,
    add_one,
    assert_fails,
    completions,
    many_sockets,
    read,
    ready_worker,
    result,
)
from support.wire import (
    HEADER,
    Connection,
    Request,
    adder,
    floats,
    frame,
    memfd,
    operand,
    status_of,
)

MIB = 1 << 20
CAP = 1536 * MIB
SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE


def sparse(size, seals=fcntl.F_SEAL_SHRINK):
    fd = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    return fd


def fill(tensor):
    source = operand(count=1, data=floats(1))
    return {"copy": {"source": source, "target": {"tensor": tensor}, "fill": True}}


def add_tensor(client, handle, size):
    client.new_tensor(handle, size // 4)
    return client.job(**fill(handle))


# Each add_* function takes `size` more bytes under a handle, and returns the daemon's reply.


def add_shared_memory(client, handle, size):
    client.share(handle, sparse(size), size)
    return client.job(**add_one(region={"shared": handle, "size": 16}))


def add_program(client, handle, size):
    return client.load(handle, [sparse(size, SEALS)], graph=adder(blob=1, offset=16 * handle))


def add_waiting_job(client, handle, size):
    """A job that waits has no reply, so a later job shows whether a refusal came first."""
    client.send(submit={"handle": handle, "after": [2], **add_one(data=bytes(size))})
    client.send(submit={"handle": 999, **add_one()})
    if (first := client.receive("completion")).handle != 999:
        client.receive("completion")
    client.send(release=[999])
    return first


def leak(client, add, size, most=2 * CAP):
    """Calls `add` until it is refused. Returns the refusal, and the bytes taken before it."""
    for count in range(most // size):
        if status_of(answer := add(client, 1000 + count, size)) != "OK":
            return answer, count * size
    raise AssertionError("the client was never refused")


@pytest.fixture
def scene(start_daemon, tmp_path):
    """Starts a daemon. Returns it, a greedy client, and a check that bystanders are still served:
    one of the greedy client's account, and one of another."""
    with contextlib.ExitStack() as stack:

        def start(config="", **options):
            daemon = start_daemon(config=f"{config}\n[tenant t]\nsocket = {tmp_path}/t", **options)
            paths = [daemon.socket, daemon.socket, tmp_path / "t"]
            greedy, *bystanders = (stack.enter_context(Connection(path)) for path in paths)
            for client in [greedy, *bystanders]:
                client.load(1)
            greedy.send(submit={"handle": 2, "gate": {}})
            for client in bystanders:
                client.new_tensor(2)
                client.job(copy={"source": operand(data=X), "target": {"tensor": 2}})

            def check():
                for client in bystanders:
                    assert result(client.job(**add_one(tensor=2))) == Y
                    assert status_of(added := add_tensor(client, 3, 2 * MIB)) == "OK", added.message
                    assert status_of(moved := client.job(**read(3))) == "OK", moved.message
                    assert status_of(client.load(4, graph=adder(data=X))) == "OK"
                    client.send(release=[3, 4])
                assert [
                    worker.restarts for worker in client.report().workers if worker.restarts
                ] == []

            check()
            return daemon, greedy, check

        yield start


def under(limit):
    if has_shadow_memory():
        pytest.skip("the sanitizers map more than any rlimit allows")
    # PoCL starts a thread for each processor, and their stacks count.
    return {"launcher": ["prlimit", f"--{limit}={CAP}"], "env": {"POCL_MAX_PTHREAD_COUNT": "2"}}


@pytest.mark.parametrize(
    ("limit", "add", "size"),
    [
        ("as", add_tensor, 64 * MIB),
        ("as", add_tensor, 128 << 10),
        ("as", add_shared_memory, 16 * MIB),
        ("as", add_program, 16 * MIB),
        ("data", add_tensor, 64 * MIB),
        ("data", add_tensor, MIB),
    ],
)
def test_a_leak_is_refused_under_an_rlimit(scene, limit, add, size):
    daemon, greedy, check = scene(**under(limit))
    refusal, taken = leak(greedy, add, size)
    assert status_of(refusal) == "NO_MEMORY", refusal
    assert taken >= CAP // 4
    check()
    greedy.close()
    with Connection(daemon.socket) as next_one:
        wait_until(lambda: len(next_one.report().clients) == 3)
        handles = itertools.count(1000)

        def adds_a_tensor():
            """A refused tensor is released, or the tries would use up the account's quota."""
            status = status_of(add_tensor(next_one, handle := next(handles), 16 * MIB))
            if status != "OK":
                next_one.send(release=[handle])
            return status == "OK"

        # The heap gives its last addresses back a moment later, so a refused tensor tries again.
        for _ in range(math.ceil(taken * 0.8 / (16 * MIB))):
            wait_until(adds_a_tensor, "the leaked memory to come back")


def test_jobs_that_wait_for_ever_are_refused_under_an_rlimit(scene):
    daemon, _, check = scene(**under("as"))
    with contextlib.ExitStack() as stack:
        for _ in range(CAP // (100 * MIB)):
            client = stack.enter_context(Connection(daemon.socket))
            client.load(1)
            client.send(submit={"handle": 2, "gate": {}})
            refusal, _ = leak(client, add_waiting_job, 2 * MIB)
            if status_of(refusal) != "BUSY":
                break
        assert_fails(refusal, "NO_MEMORY", "host memory")
        check()


def test_a_burst_of_planning_fits_in_what_a_leak_leaves(scene, tmp_path):
    """With a cold cache all plans wait for one kernel, each in a thread with a large stack."""
    options = under("as")
    options["launcher"].append(f"--stack={32 * MIB}")
    daemon, greedy, check = scene(cache_dir=tmp_path / "cold", **options)
    leak(greedy, add_tensor, 16 * MIB)
    with contextlib.ExitStack() as stack:
        paths = [daemon.socket, tmp_path / "t"] * 24
        clients = [stack.enter_context(Connection(path)) for path in paths]
        publish(
            daemon, "negate", "g (float[n] x) => (float[n] y) { y = Neg(x) }", "--access", "read"
        )
        for client in clients:
            open_name(client, 1, "negate")
        inputs = [numbers(100 + index) for index in range(len(clients))]
        done = together([(client, run_of(x=x)) for client, x in zip(clients, inputs, strict=True)])
        assert [result(job) for job in done] == [(-x).tobytes() for x in inputs]
        # The burst ends with the final plans, which replace the interpreted ones.
        wait_until(lambda: not daemon.status()["workers"][0]["provisional"], "the final plans")
    check()


def test_a_plan_that_would_not_fit_is_refused_until_it_does(scene):
    """The loop has a shape that depends on its trip, and so unrolls to 120,000 additions."""
    daemon, greedy, check = scene(**under("as"))
    body = " ".join(f"a{step + 1} = Add(a{step}, x)" for step in range(60))
    text = f"""g (float[n] x) => (float[] y)
        <int64 trips = {{2000}}, bool go = {{1}}, int64[1] axis = {{0}}> {{
        y = Loop(trips, go, x) <body = b (int64 i, bool on, float[n] a0) =>
            (bool still, float[n] a60) {{
                size = Unsqueeze(i, axis)  unread = ConstantOfShape(size)
                still = Identity(on) {body} }}> }}"""
    publish(daemon, "long", text)
    with Connection(daemon.socket) as client:
        open_name(client, 1, "long")
        leak(greedy, add_tensor, 16 * MIB)
        x = np.arange(7, dtype=np.float32)
        assert_fails(client.job(**run_of(x=x)), "NO_MEMORY", "no host memory to plan")
        check()
        greedy.close()
        wait_until(lambda: len(client.report().clients) == 3)
        np.testing.assert_array_equal(array_of(client.job(**run_of(x=x))), 120_001 * x)


def test_a_message_that_a_full_worker_could_not_unpack_is_refused(scene):
    daemon, greedy, check = scene(**under("as"))
    leak(greedy, add_tensor, 16 * MIB)
    node = {"op": "Add", "opset": 17, "inputs": [1, 2], "outputs": [3]}
    request = Request(load={"handle": 1, "graph": {"blocks": [{"nodes": [node] * 1000}] * 10}})
    body = request.SerializeToString() * 250  # Protobuf joins the lists of repeated messages.
    with Connection(daemon.socket) as client:
        client.send_bytes(HEADER.pack(len(body), 0) + body)
        assert_fails(client.goodbye(), "INVALID", "too much memory to unpack")
    check()


def test_a_thousand_clients_work_under_an_rlimit(scene):
    daemon, _, check = scene(**under("as"))
    with many_sockets() as stack:
        clients = [stack.enter_context(Connection(daemon.socket)) for _ in range(1000)]
        for client in clients:
            client.load(1)
            assert status_of(add_tensor(client, 2, 64 << 10)) == "OK"
        for client in clients:
            for handle in range(10, 18):
                client.send(submit={"handle": handle, **add_one()})
        for client in clients:
            assert [result(job) for job in completions(client, 8).values()] == [Y] * 8
        check()


def test_a_huge_result_is_refused_under_an_rlimit(scene):
    daemon, greedy, check = scene(**under("as"))
    publish(
        daemon, "spread", "g (float[n] x) => (float[] y) <int64[1] k = {262144}> { y = Tile(x, k) }"
    )
    open_name(greedy, 3, "spread")
    statuses = [status_of(greedy.job(**run_of(3, x=numbers(mib)))) for mib in [64, 400, 2000]]
    assert statuses == ["OK", "NO_MEMORY", "NO_MEMORY"]
    check()


@pytest.fixture
def control_group(tmp_path):
    """Options for a daemon that finds itself in a group of 1 GiB, and a way to set its usage."""
    folder = tmp_path / "group"
    (folder / "memory").mkdir(parents=True)
    for name in ["memory.max", "memory/memory.limit_in_bytes"]:
        (folder / name).write_text(f"{1 << 30}\n")

    def use(size):
        for name in ["memory.current", "memory/memory.usage_in_bytes"]:
            (folder / "next").write_text(f"{size}\n")
            (folder / "next").rename(folder / name)

    script = f'mount --bind {folder} /sys/fs/cgroup && exec "$@"'
    launcher = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*launcher, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system allows no private mounts")
    return {"launcher": launcher}, use


def shares_host_memory(client):
    return ("shares_host_memory", "1") in [
        (f.key, f.value) for f in client.welcome.devices[0].facts
    ]


@pytest.mark.parametrize("devices", ["pthread", "pthread pthread"])
def test_workers_share_what_others_leave_of_a_control_group(scene, control_group, devices):
    options, use = control_group
    use(used := 256 * MIB)
    _, greedy, check = scene(env={"POCL_DEVICES": devices}, **options)
    if not shares_host_memory(greedy):
        pytest.skip("the device has memory of its own")

    def add(client, handle, size):
        nonlocal used
        client.new_tensor(handle, size // 4, device=handle % len(devices.split()))
        if status_of(answer := client.job(**fill(handle))) == "OK":
            use(used := used + size)
        return answer

    refusal, taken = leak(greedy, add, 16 * MIB)
    assert_fails(refusal, "NO_MEMORY", "kept for other clients")
    assert 256 * MIB // len(devices.split()) <= taken <= 512 * MIB
    check()


def test_only_the_pages_that_the_daemon_would_add_count_in_its_group(scene, control_group):
    options, use = control_group
    _, greedy, check = scene(**options)
    assert status_of(add_tensor(greedy, 3, 64 * MIB)) == "OK"
    use(600 * MIB)
    for handle, fd in [(4, sparse(256 * MIB)), (5, memfd(bytes(256 * MIB)))]:
        greedy.share(handle, fd, 256 * MIB)
    use(680 * MIB)

    def download(shared):
        target = operand(count=16 * MIB, region={"shared": shared, "size": 64 * MIB})
        return greedy.job(copy={"source": {"tensor": 3}, "target": target})

    assert_fails(download(4), "NO_MEMORY", "the job's shared memory needs")
    assert_fails(greedy.job(**read(3)), "NO_MEMORY", "the job's result needs")
    assert status_of(download(5)) == "OK"
    check()


def test_a_machine_that_others_have_filled_still_answers(scene, control_group):
    options, use = control_group
    daemon, greedy, _ = scene(**options)
    use(1 << 30)
    with Connection(daemon.socket) as client:
        assert (
            status_of(client.load(1, [sparse(256 * MIB, SEALS)], graph=adder(blob=1)))
            == "NO_MEMORY"
        )
        assert result(greedy.job(**add_one())) == Y
        use(0)
        assert status_of(add_tensor(client, 2, 128 * MIB)) == "OK"


def test_a_lone_client_gets_most_of_a_device_and_others_the_rest(scene):
    _, greedy, check = scene("device_memory = 256M")
    refusal, taken = leak(greedy, add_tensor, MIB)
    assert_fails(refusal, "NO_MEMORY", "kept for other clients")
    assert taken >= 220 * MIB
    assert status_of(greedy.job(**add_one())) == "OK"
    check()


def test_a_lone_client_runs_a_model_that_nearly_fills_the_device(start_daemon):
    """Each layer of the model moves the elements along by another step."""
    daemon, steps, side = start_daemon(config="device_memory = 128M"), range(1, 27), 1024
    layers = " ".join(f"x{step} = MatMul(x{step - 1}, w{step})" for step in steps)
    weights = {f"w{step}": np.roll(np.eye(side, dtype=np.float32), step, 1) for step in steps}
    text = f"g (float[1, {side}] x0) => (float[] x{steps[-1]}) {{ {layers} }}"
    publish(daemon, "large", with_weights(text, **weights))
    with Connection(daemon.socket) as client:
        open_name(client, 1, "large")
        x = numbers(1, side)
        np.testing.assert_array_equal(array_of(client.job(**run_of(x0=x))), np.roll(x, sum(steps)))


def test_an_unlimited_account_leaves_no_reserve(scene):
    _, greedy, _ = scene("device_memory = 256M\n[everyone]\ndevice_memory = unlimited")
    assert leak(greedy, add_tensor, MIB)[1] == 255 * MIB


def test_a_long_job_and_a_large_one_do_not_stop_other_accounts(scene, tmp_path):
    daemon, greedy, _ = scene("device_memory = 96M")
    publish(daemon, "endless", ENDLESS)
    open_name(greedy, 3, "endless")
    greedy.send(submit={"handle": 10, **run_of(3, x=ZERO)})
    wait_until(lambda: ready_worker(greedy).counters.memory > 8 * MIB, "the job to start")
    greedy.new_tensor(4, 20 * MIB)
    greedy.send(submit={"handle": 11, **fill(4)})
    with Connection(tmp_path / "t") as other:
        for _ in range(3):
            assert status_of(add_tensor(other, 1, 16 * MIB)) == "OK"
            other.send(release=[1])
    assert max(client.jobs for client in greedy.report().clients) == 3


@pytest.mark.parametrize("way", ["connections", "shared memory", "strays"])
def test_one_account_cannot_use_up_the_descriptors(scene, tmp_path, way):
    daemon, greedy, _ = scene(launcher=["prlimit", "--nofile=600"])
    with contextlib.ExitStack() as stack:

        def add(_, handle, size):
            if way == "shared memory":
                return add_shared_memory(greedy, handle, 16)
            client = stack.enter_context(Connection(daemon.socket, hello=False))
            with contextlib.suppress(BrokenPipeError):
                client.send(hello={"version": 1})
            if (reply := client.receive_any()).HasField("goodbye"):
                return reply.goodbye
            if way == "strays":
                client.send_bytes(frame(16, query={})[:3], [memfd(b"") for _ in range(16)])
            answer = greedy.job(**add_one())
            return client.goodbye() if select.select([client.socket], [], [], 0)[0] else answer

        refusal, taken = leak(greedy, add, 1, most=600)
        assert_fails(refusal, "BUSY", "kept for others")
        assert taken >= (450 // 17 if way == "strays" else 450)
        with Connection(tmp_path / "t") as other:
            other.load(1)
            assert status_of(add_shared_memory(other, 2, 16)) == "OK"


def test_every_quota_has_a_default_that_can_be_lifted(start_daemon, tmp_path):
    names = ["connections", "handles", "jobs", "host_memory", "device_memory"]
    lifted = "".join(f"{name} = unlimited\n" for name in names)
    daemon = start_daemon(
        config=f"device_memory = 1G\n[tenant free]\nsocket = {tmp_path}/t\n{lifted}"
    )
    free, usual = json.loads(daemon.cldctl("quotas", "--json").stdout)
    assert [free[name]["limit"] for name in names] == [None] * 5
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    limits = {name: usual[name]["limit"] for name in names}
    assert 1 << 14 <= limits.pop("handles") <= 1 << 20
    assert limits == {
        "connections": 1 << 14,
        "jobs": 1 << 17,
        "host_memory": machine // 8 * 7,
        "device_memory": 960 * MIB,
    }
