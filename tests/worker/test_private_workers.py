"""What a client's own kernel can harm, and who may bring one. These kernels are for PoCL only."""

import contextlib
import os
import platform
import shutil
import socket
import struct
import tempfile
from pathlib import Path

import pytest

from support import preloading, wait_until
from support.named import numbers, open_name, publish, with_weights
from support.processes import descriptor_count, is_running
from support.serving import (
    Y,
    add_one,
    assert_fails,
    assert_serves,
    completions,
    read,
    ready_worker,
    result,
)
from support.wire import Connection, floats, status_of

SOURCE = """
kernel void fine(global long *x) { x[0] = 7; }
kernel void wild(global long *x) { x[1L << 44] = 7; }
kernel void endless(volatile global long *x) { while (!x[0]) continue; }
"""

pytestmark = pytest.mark.usefixtures("needs_pocl")


def build(client, handle, text, **fields):
    return client.load(handle, graph={"sources": [{"text": text, **fields}]})


def call(kernel, *more, program=1):
    """The fields of a job whose first argument is one i64, which comes back."""
    first = {"kind": "KIND_RETURN", "operand": {"type": "TYPE_I64", "dims": [1]}}
    fields = {"program": program, "kernel": kernel, "global": [1]}
    return {"call": {**fields, "arguments": [first, *more]}}


def number(completion):
    return struct.unpack("<q", result(completion))[0]


def own_worker(client):
    mine = [other for other in client.report().clients if other.pid == os.getpid()]
    return max((other for other in mine if other.workers), key=lambda other: other.id).workers[0]


def test_kernels_are_built_after_the_cache_has_been_removed(start_daemon):
    daemon = start_daemon(cache_dir=None)
    text = "kernel void set(global long *x) {{ x[0] = {}; }}"
    with Connection(daemon.socket, own_kernels=True) as client:
        for value in [1, 2]:
            build(client, value, text.format(value))
            shutil.rmtree(daemon.cache_dir, ignore_errors=True)
            assert number(client.job(**call("set", program=value))) == value
    with Connection(daemon.socket, own_kernels=True) as client:
        build(client, 1, text.format(3))
        assert number(client.job(**call("set"))) == 3
    assert len(list(daemon.cache_dir.glob("cpu-*/programs/*"))) == 1


@pytest.fixture
def bystander(start_daemon):
    """Starts a daemon, and gives it with a check that a client of its shared worker is unharmed."""
    with contextlib.ExitStack() as clients:

        def start(**options):
            daemon = start_daemon(**options)
            client = clients.enter_context(Connection(daemon.socket))
            client.load(1)
            client.new_tensor(2)
            client.job(copy={"source": add_one()["run"]["inputs"][0], "target": {"tensor": 2}})

            def check():
                assert result(client.job(**add_one(tensor=2))) == Y
                ready_worker(client, restarts=0)

            check()
            return daemon, check

        yield start


def test_a_wild_store_costs_its_client_only_its_tensors(bystander):
    daemon, check = bystander()
    with Connection(daemon.socket, own_kernels=True) as client:
        build(client, 1, SOURCE)
        client.new_tensor(2)
        for _ in range(3):
            done = client.job(**call("wild"))
            assert_fails(done, "DEVICE_LOST", "this client's own worker on")
            assert "its process " in done.message
            check()
            assert number(client.job(**call("fine"))) == 7
        assert_fails(client.job(**read(2)), "DEVICE_LOST", "the tensor was lost")


@pytest.mark.parametrize("warm", [False, True])
def test_an_endless_loop_ends_at_the_hang_limit(bystander, warm):
    daemon, check = bystander(config="hang = 3s")
    with Connection(daemon.socket, own_kernels=True) as client:
        build(client, 1, SOURCE)
        # After short runs the worker expects a short kernel, and waits for it in another way.
        for _ in range(5 * warm):
            client.job(**call("fine"))
        client.send(submit={"handle": 2, **call("endless")})
        check()
        assert_fails(client.receive("completion"), "DEVICE_LOST", "hang limit of 3000 ms")
        check()
        assert number(client.job(**call("fine"))) == 7


def test_an_endless_loop_ends_with_its_client(bystander):
    daemon, check = bystander(config="hang = 0")
    with Connection(daemon.socket, own_kernels=True) as client:
        build(client, 1, SOURCE)
        client.send(submit={"handle": 2, **call("endless")})
        pid = own_worker(client).pid
        check()
        assert is_running(pid)
    wait_until(lambda: not is_running(pid), "the worker to be killed")
    check()


@pytest.mark.parametrize(
    ("directive", "words"),
    [
        ('#include "{}"', "is not among the headers"),
        (" # include <{}>", "is not among the headers"),
        ('#define NAME "{}"\n#include NAME', "is not among the headers"),
        ('#inc\\\nlude "{}"', "Permission denied"),
        ('/**/#include "{}"', "Permission denied"),
    ],
)
def test_no_file_outside_the_request_can_be_included(daemon, tmp_path, directive, words):
    (tmp_path / "private.h").write_text("the_secret_words\n")
    with Connection(daemon.socket, own_kernels=True) as client:
        loaded = build(client, 1, directive.format(tmp_path / "private.h") + SOURCE)
        assert_fails(loaded, "INVALID", words)
        assert "the_secret_words" not in str(loaded)
    assert_serves(daemon)


@pytest.mark.parametrize(
    "options", ["-I/etc", "-include /etc/passwd", "@/etc/passwd", "-D -x", "-x spir"]
)
def test_no_option_can_name_a_file_or_a_binary(daemon, options):
    with Connection(daemon.socket, own_kernels=True) as client:
        assert_fails(build(client, 1, SOURCE, options=options), "INVALID", "is not allowed")


SYSTEM_CALL = """
kernel void system_call(global long *result, long4 given, global char *text) {
    long a = given.y == -1 ? (long)text : given.y, number = given.x;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(given.z), "d"(given.w)
                     : "rcx", "r11", "memory");
    *result = number;
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel has x86 code")
def test_native_code_reaches_nothing_of_others(start_daemon, tmp_path):
    daemon = start_daemon(config="hang = 1min")
    (victim := tmp_path / "victim").write_text("kept")
    with Connection(daemon.socket, own_kernels=True) as client:
        assert status_of(build(client, 1, SYSTEM_CALL)) == "OK"
        shared = ready_worker(client).pid

        def attempt(call_number, first=0, second=0, third=0):
            path = os.fsencode(first) + b"\0" if isinstance(first, Path) else b""
            given = struct.pack("<4q", call_number, -1 if path else first, second, third)
            operands = [
                ("KIND_VALUE", "TYPE_I64", 4, given),
                ("KIND_READ", "TYPE_I8", len(path), path),
            ]
            more = [
                {"kind": k, "operand": {"type": t, "dims": [n], "data": d}}
                for k, t, n, d in operands
            ]
            return number(client.job(**call("system_call", *more)))

        open_, socket_, getpid, kill, fcntl, truncate, unlink, chmod = 2, 41, 39, 62, 72, 76, 87, 90
        ptrace, setsid, tgkill, pidfd_open = 101, 112, 234, 434
        assert attempt(getpid) == own_worker(client).pid
        assert attempt(open_, daemon.cache_dir / f"cpu-user-{os.getuid()}") > 0
        refused = {
            "the configuration": (open_, daemon.socket.parent / "cld.ini"),
            "the cache of all": (open_, daemon.cache_dir / "programs"),
            "a new entry there": (
                open_,
                daemon.cache_dir / "programs/new",
                os.O_CREAT | os.O_WRONLY,
            ),
            "a worker's memory": (open_, Path(f"/proc/{shared}/mem")),
            "reading": (open_, victim),
            "truncating": (truncate, victim),
            "truncating by an open": (open_, victim, 3 | os.O_TRUNC),
            "removing": (unlink, victim),
            "changing modes": (chmod, victim, 0o777),
            "the network": (socket_, socket.AF_INET, socket.SOCK_STREAM),
            "local sockets": (socket_, socket.AF_UNIX, socket.SOCK_STREAM),
            "a signal": (kill, daemon.pid, 0),
            "a signal to a thread": (tgkill, shared, shared, 0),
            "a signal by ownership": (fcntl, 3, 8, daemon.pid),
            "a handle to a process": (pidfd_open, shared),
            "tracing": (ptrace, 0x4206, shared),
            "leaving its group": (setsid,),
        }
        errors = {what: os.strerror(-attempt(*how)) for what, how in refused.items()}
    assert set(errors.values()) <= {"Permission denied", "Operation not permitted"}, errors
    assert victim.read_text() == "kept"


def test_answers_wait_in_the_worker_while_its_client_does_not_read(start_daemon):
    daemon = start_daemon()
    large = {"kind": "KIND_RETURN", "operand": {"type": "TYPE_I64", "dims": [1 << 13]}}
    with Connection(daemon.socket, own_kernels=True) as client, Connection(daemon.socket) as other:
        build(
            client,
            1,
            'kernel void f(global long *x) { for (int i = 0; i < 5000; i++) printf("%d\\n", i); }',
        )
        before = descriptor_count(daemon.pid)
        client.send(submit={"handle": 2, "gate": {}})
        for handle in range(3, 503):
            client.send(
                submit={
                    "handle": handle,
                    "after": [2],
                    "call": {**call("f")["call"], "arguments": [large]},
                }
            )
        client.send(signal={"job": 2})
        worker = own_worker(other).pid
        wait_until(lambda: descriptor_count(worker) > 300, "answers to gather in the worker")
        assert descriptor_count(daemon.pid) - before < 100
        assert {status_of(done) for done in completions(client, 501).values()} == {"OK"}


def test_builds_are_cached_by_source_and_options(start_daemon):
    daemon = start_daemon(cache_dir=None)

    def counters(**fields):
        with Connection(daemon.socket, own_kernels=True) as client:
            loaded = build(
                client,
                1,
                '#warning heed\n#include "h"\nkernel void f(global long *x) { *x = A + B; }',
                **fields,
            )
            assert "heed" in loaded.build_log
            total, counted = number(client.job(**call("f"))), own_worker(client).counters
            return total, counted.compilations, counted.cache_loads

    def header(value):
        return [{"key": "h", "value": f"#define B {value}"}]

    assert counters(defines=["A=1"], headers=header(10)) == (11, 1, 0)
    assert counters(defines=["A=1"], headers=header(10)) == (11, 0, 1)
    assert counters(defines=["A=1"], headers=header(20)) == (21, 1, 0)
    assert counters(options="-D A=2", headers=header(20)) == (22, 1, 0)


def test_tensors_copy_between_a_clients_own_workers(start_daemon):
    daemon = start_daemon(env={"POCL_DEVICES": "pthread basic"})
    with Connection(daemon.socket, own_kernels=True) as client:
        client.new_tensor(1)
        client.new_tensor(2, count=2, device=1)
        client.job(copy={"source": add_one()["run"]["inputs"][0], "target": {"tensor": 1}})
        part = {"tensor": 1, "dims": [2], "view": {"offset": 1, "strides": [2]}}
        client.job(copy={"source": part, "target": {"tensor": 2}})
        assert result(client.job(**read(2))) == floats(2, 4)
        assert [worker.counters.jobs for worker in client.report().workers] == [0, 0]


def test_one_quota_covers_the_shared_worker_and_private_ones(start_daemon):
    daemon = start_daemon(config="[everyone]\ndevice_memory = 1M\nhost_memory = 600M")

    def used(client):
        return next(q.used for q in client.report().accounts[0].quotas if q.name == "device_memory")

    def can_have(client, handle, kibibytes):
        client.new_tensor(handle, count=256 * kibibytes)
        part = {"tensor": handle, "dims": [1], "view": {}}
        return status_of(client.job(copy={"source": part}))

    with Connection(daemon.socket) as plain:
        with Connection(daemon.socket, own_kernels=True) as private:
            assert can_have(plain, 1, 400) == "OK"
            wait_until(lambda: used(plain) == 400 << 10)
            assert can_have(private, 1, 700) == "OVER_QUOTA"
            assert can_have(private, 2, 400) == "OK"
            wait_until(lambda: used(plain) == 800 << 10)
            assert can_have(plain, 2, 400) == "OVER_QUOTA"
            with Connection(daemon.socket, own_kernels=True):
                assert_fails(refusal(daemon.socket), "OVER_QUOTA", "host_memory")
        wait_until(lambda: used(plain) == 400 << 10)
        assert can_have(plain, 3, 400) == "OK"


# Who may bring kernels


def greet(client):
    client.send(hello={"version": 1, "capabilities": ["own_kernels"]})
    return client


def refusal(path):
    with Connection(path, hello=False) as client:
        return greet(client).goodbye()


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory(prefix="cld-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_tenants_need_permission_and_get_no_constants_of_others(start_daemon, open_folder):
    a, b = open_folder / "a", open_folder / "b"
    daemon = start_daemon(
        config=f"[tenant a]\nsocket = {a}\n[tenant ../b]\nsocket = {b}\nown_kernels = yes"
    )
    assert_fails(refusal(a), "DENIED", "a tenant may bring kernels only if")
    publish(
        daemon,
        "model",
        with_weights("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=numbers(4)),
    )
    with Connection(b, own_kernels=True) as client:
        assert client.welcome.capabilities == ["own_kernels"]
        build(client, 1, SOURCE)
        assert number(client.job(**call("fine"))) == 7
        assert_fails(client.load(2, name="model"), "DENIED", "cannot open")
    with Connection(daemon.socket, own_kernels=True) as owner:
        open_name(owner, 1, "model")


def test_permission_can_be_withdrawn(start_daemon):
    daemon = start_daemon(config="[everyone]\nown_kernels = yes")
    with Connection(daemon.socket, own_kernels=True) as client:
        (daemon.socket.parent / "cld.ini").write_text("[everyone]\nown_kernels = no")
        daemon.process.send_signal(1)
        assert_fails(client.goodbye(), "DENIED", "own_kernels = no")
    assert_fails(refusal(daemon.socket), "DENIED", "own_kernels = no")


def connect_as_other(path, groups):
    before = os.getgroups()
    os.setgroups(groups)
    os.seteuid(54320)
    try:
        return greet(Connection(path, hello=False))
    finally:
        os.seteuid(0)
        os.setgroups(before)


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be another user")
@pytest.mark.parametrize("landlock", [True, False])
def test_other_users_need_the_group_and_a_system_that_confines(start_daemon, open_folder, landlock):
    env = {**preloading("other_system"), **({} if landlock else {"CLD_NO_LANDLOCK": "1"})}
    daemon = start_daemon(env=env, config="socket_mode = 666", socket_path=open_folder / "s")
    with connect_as_other(daemon.socket, []) as stranger:
        assert_fails(stranger.goodbye(), "DENIED", "needs the group cld-kernels")
    with connect_as_other(daemon.socket, [7, 54321]) as member:
        if landlock:
            member.receive("welcome")
        else:
            assert_fails(
                member.goodbye(), "DENIED", "cannot confine them: Landlock is not available"
            )
    with Connection(daemon.socket, own_kernels=True) as administrator:
        build(administrator, 1, SOURCE)
        assert number(administrator.job(**call("fine"))) == 7
    assert ("not confined" in daemon.log) != landlock
