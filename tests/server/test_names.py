"""Published programs and tensors."""

import getpass
import json
import os
import signal
import subprocess

import numpy as np
import onnx
import pytest

from support import find_program, wait_until
from support.inference import parse_model
from support.named import array_of, open_name, publish, run_of, together
from support.serving import X, Y, add_one, assert_fails, read, ready_worker, result
from support.wire import Connection, operand, status_of

ONE = np.ones(1, np.float32)


def times(factor):
    return f"g (float[n] x) => (float[] y) <float c = {{{factor}}}> {{ y = Mul(x, c) }}"


def factor_of(client, program=1):
    return array_of(client.job(**run_of(program, x=ONE))).item()


def ask(client, **request):
    client.send(**request)
    return client.receive("outcome")


def listed(daemon, *flags):
    return json.loads(daemon.cldctl("list", "--json", *flags).stdout)


@pytest.fixture
def shared(start_daemon, tmp_path):
    """A daemon, and a client of each of two tenants."""
    daemon = start_daemon(
        config="".join(f"[tenant {name}]\nsocket = {tmp_path}/{name}\n" for name in "ab")
    )
    with Connection(tmp_path / "a") as a, Connection(tmp_path / "b") as b:
        yield daemon, a, b


def test_load_list_run_and_unload(start_daemon, tmp_path):
    daemon = start_daemon()
    publish(daemon, "Verdoppler ×2", times(2))
    (entry,) = listed(daemon)
    assert (entry["name"], entry["kind"], entry["uid"], entry["devices"]) == (
        "Verdoppler ×2",
        "program",
        os.getuid(),
        [0],
    )
    assert entry["digest"] in daemon.cldctl("inspect", "--name", "Verdoppler ×2").stdout
    assert entry["digest"][:12] in daemon.cldctl("list").stdout

    plans = daemon.status()["workers"][0]["plans"]
    np.save(tmp_path / "x.npy", ONE)
    assert (
        daemon.cldctl("run", "--name=Verdoppler ×2", "--input", tmp_path / "x.npy").stdout.split()[
            -1
        ]
        == "2"
    )
    assert daemon.status()["workers"][0]["plans"] == plans

    daemon.cldctl("unload", "Verdoppler ×2")
    assert listed(daemon) == []
    assert (
        'nothing has the name "Verdoppler ×2"'
        in daemon.cldctl("unload", "Verdoppler ×2", check=False).stderr
    )


@pytest.mark.parametrize("name", ["", "a\nb", "\x1b[2J", "\u202egpj.exe", "x" * 129])
def test_a_name_is_plain_text(daemon, name):
    assert "1 to 128 bytes of UTF-8" in publish(daemon, name, times(2), check=False).stderr


def test_an_open_program_keeps_its_version(shared):
    daemon, early, late = shared
    publish(daemon, "m", times(2))
    digest = open_name(early, 1, "m").digest
    publish(daemon, "m", times(3))
    open_name(late, 1, "m")
    open_name(late, 2, "m", digest=digest)
    assert (factor_of(early), factor_of(late), factor_of(late, 2)) == (2, 3, 2)


def test_replacing_a_model_under_load_fails_no_job(start_daemon):
    daemon = start_daemon()
    publish(daemon, "m", times(2))
    command = [find_program("cldctl"), "bench", "--name=m", "--clients=3", "--seconds=3600"]
    with subprocess.Popen(command, env=daemon.env) as bench:
        wait_until(lambda: daemon.status()["workers"][0]["jobs"] > 100)
        for factor in range(3, 8):
            publish(daemon, "m", times(factor))
        assert bench.poll() is None
        assert json.loads(daemon.cldctl("quotas", "--json").stdout)[0]["failed"] == 0
        bench.terminate()


def test_a_model_that_is_refused_leaves_the_name_as_it_was(shared):
    daemon, client, _ = shared
    publish(daemon, "m", times(2))
    assert (
        publish(
            daemon, "m", "g (float[1] x) => (float[] y) { y = Nonsense(x) }", check=False
        ).returncode
        == 1
    )
    open_name(client, 1, "m")
    assert factor_of(client) == 2


OF_A = {"tenant": "a"}


def test_a_name_is_its_owners(shared):
    daemon, a, b = shared
    a.load(1)
    for name, access in [("private", "ACCESS_PRIVATE"), ("public", "ACCESS_READ")]:
        assert status_of(ask(a, publish={"handle": 1, "name": name, "access": access})) == "OK"
    assert [entry.name for entry in b.report().entries] == ["public"]
    assert_fails(open_name(b, 1, "private"), "INVALID", 'nothing has the name "private"')
    assert_fails(open_name(b, 2, "private", owner=OF_A), "DENIED", "private to its owner")
    assert status_of(open_name(b, 3, "public", owner=OF_A)) == "OK"
    assert_fails(open_name(b, 4, "public", owner={"uid": 0}), "INVALID", "and the owner 0")
    assert_fails(ask(b, publish={"handle": 3, "name": "mine"}), "DENIED", "belongs to another")
    freed = ask(b, unpublish={"name": "public", "owner": OF_A})
    assert_fails(freed, "DENIED", "belongs to another")
    assert "the owner tenant:a" in daemon.cldctl("unload", "private", check=False).stderr
    daemon.cldctl("unload", "private", "--owner", "tenant a")
    assert [entry["name"] for entry in listed(daemon)] == ["public"]


def test_a_bare_name_is_the_callers_own_or_else_an_administrators(shared, tmp_path):
    daemon, a, b = shared
    np.save(tmp_path / "x.npy", ONE)

    def run(*flags):
        done = daemon.cldctl("run", "--name=m", "--input", tmp_path / "x.npy", *flags, check=False)
        return done.stderr or int(done.stdout.split()[-1])

    as_a, as_b = ("--socket", tmp_path / "a"), ("--socket", tmp_path / "b")
    publish(daemon, "m", times(2), *as_a)
    for caller in [(), as_b]:
        assert "the owner tenant:a has published that name" in run(*caller)
        assert run(*caller, "--owner=tenant:a") == 2
    publish(daemon, "m", times(3))
    assert (run(), run(*as_a), run(*as_b)) == (3, 2, 3)
    publish(daemon, "m", times(4), *as_b)
    assert (run(), run(*as_a), run(*as_b)) == (3, 2, 4)
    assert run(*as_b, f"--owner={getpass.getuser()}") == run(*as_b, f"--owner={os.getuid()}") == 3
    assert 'there is no user "no one"' in run("--owner=no one")
    assert len(listed(daemon)) == 3

    assert status_of(ask(b, unpublish={"name": "m"})) == "OK"
    assert_fails(ask(b, unpublish={"name": "m"}), "DENIED", "belongs to another")
    assert (run(*as_b), len(a.report().entries)) == (3, 2)


def test_a_bare_name_never_opens_another_accounts_tensor(shared):
    _, a, b = shared
    for client, data in [(a, X), (b, Y)]:
        assert_fails(ask(client, open_tensor={"handle": 2, "name": "t"}), "INVALID", '"t"')
        client.new_tensor(1)
        client.job(**write(1, data))
        ask(client, publish={"handle": 1, "name": "t", "access": "ACCESS_WRITE"})
    ask(b, open_tensor={"handle": 3, "name": "t"})
    ask(b, open_tensor={"handle": 4, "name": "t", "owner": OF_A})
    assert (result(b.job(**read(3))), result(b.job(**read(4)))) == (Y, X)


def test_a_named_model_outlives_its_worker(shared):
    daemon, client, _ = shared
    publish(daemon, "m", times(2))
    os.kill(ready_worker(client).pid, signal.SIGKILL)
    ready_worker(client, restarts=1)
    wait_until(lambda: daemon.status()["workers"][0]["programs"] == 1)
    open_name(client, 1, "m")
    assert factor_of(client) == 2


def test_models_of_the_configuration_load_at_start(start_daemon, tmp_path):
    onnx.save(parse_model(times(5)), tmp_path / "my model.onnx")
    daemon = start_daemon(
        config=f"""
        [model good]
        path = {tmp_path}/my model.onnx
        shape = x=7
        [model bad]
        path = {tmp_path}/missing.onnx
        [tenant a]
        socket = {tmp_path}/a"""
    )
    with Connection(tmp_path / "a") as client:
        # Sent together, so that the job follows a Load that may have to wait.
        client.send(load={"handle": 1, "name": "good"})
        client.send(submit={"handle": 2, **run_of(x=ONE)})
        assert status_of(client.receive("loaded")) == "OK"
        assert array_of(client.receive("completion")).item() == 5
        assert_fails(open_name(client, 3, "bad"), "INVALID", 'nothing has the name "bad"')
        publish(daemon, "good", times(6))
        open_name(client, 4, "good")
        assert (factor_of(client, 4), len(listed(daemon))) == (6, 1)
    assert "missing.onnx" in daemon.log
    assert 'the model "bad" is not loaded' in daemon.log


def write(tensor, data):
    return {"copy": {"source": operand(data=data), "target": {"tensor": tensor}}}


def test_a_published_tensor_is_used_in_order(shared):
    _, a, b = shared
    a.new_tensor(1)
    ask(a, publish={"handle": 1, "name": "t", "access": "ACCESS_WRITE"})
    entry = ask(b, open_tensor={"handle": 5, "name": "t", "owner": OF_A}).entry
    assert (entry.tenant, list(entry.dims), entry.bytes) == ("a", [4], 16)
    b.load(1)
    in_place = {"run": {**add_one(tensor=5)["run"], "outputs": [{"name": "y", "tensor": 5}]}}
    # The later jobs have higher priorities, and only the shared tensor keeps them in order.
    done = together(
        [
            (a, {"priority": "PRIORITY_LOW", **write(1, X)}),
            (b, in_place),
            (a, {"priority": "PRIORITY_HIGH", **read(1)}),
        ]
    )
    assert result(done[-1]) == Y


def test_a_tensors_mode_and_lifetime(shared):
    daemon, a, b = shared
    a.new_tensor(1)
    a.job(**write(1, X))
    ask(a, publish={"handle": 1, "name": "t"})
    opened = ask(b, open_tensor={"handle": 1, "name": "t", "owner": OF_A})
    assert_fails(opened, "DENIED", "private")
    ask(a, publish={"handle": 1, "name": "t", "access": "ACCESS_READ"})
    ask(b, open_tensor={"handle": 2, "name": "t", "owner": OF_A})
    assert_fails(b.job(**write(2, Y)), "DENIED", "for reading only")
    assert_fails(
        ask(b, publish={"handle": 2, "name": "u", "access": "ACCESS_WRITE"}),
        "DENIED",
        "only the client that made",
    )
    assert_fails(open_name(b, 3, "t", owner=OF_A), "INVALID", "is a tensor")
    assert "f32[4] on device 0" in daemon.cldctl("list").stdout

    a.close()
    wait_until(lambda: listed(daemon) == [])
    assert result(b.job(**read(2))) == X
    b.close()
    wait_until(lambda: daemon.status()["workers"][0]["tensors"] == 0)


def test_what_cannot_be_published(shared):
    _, client, _ = shared
    client.new_tensor(1, resizable=True)
    assert_fails(ask(client, publish={"handle": 1, "name": "t"}), "INVALID", "resizable")
    assert_fails(
        ask(client, publish={"handle": 7, "name": "t"}), "INVALID", "only a program or a tensor"
    )
