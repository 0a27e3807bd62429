"""Clients over TLS, on loopback."""

import contextlib
import hashlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import Daemon, find_program, wait_until
from support.processes import descriptor_count, frozen
from support.remote import ALICE, Keys, Meter, RemoteConnection, buffer_count, gateway_of, port_of
from support.serving import X, Y, add_one, assert_fails, assert_serves, many_sockets, read, result
from support.wire import HEADER, Connection, adder, floats, operand, status_of

MIB = 1 << 20


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def served(keys, kernel_cache):
    owner = f"[user {os.getuid()}]\ntoken_file = {keys.folder}/owner.token"
    with Daemon(cache_dir=kernel_cache, config=keys.config() + owner) as daemon:
        yield daemon
    assert "started again" not in daemon.log, daemon.log


def in_use(daemon):
    """What the tenant `shop` holds of each quota, leaving out zeros."""
    with Connection(daemon.socket) as client:
        (shop,) = [account for account in client.report().accounts if account.tenant == "shop"]
    return {quota.name: quota.used for quota in shop.quotas if quota.used}


@contextlib.contextmanager
def survivor(env):
    """A function that has one long-lived client run its program, and tells how that went."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([find_program("survivor")], env=env, **pipes) as client:

        def ask():
            client.stdin.write("\n")
            return client.stdout.readline().split()

        yield ask
    assert client.returncode == 0


# libcld


@pytest.mark.parametrize("part", ["data", "graphs", "jobs", "names", "parts"])
def test_the_whole_api_works(served, keys, part):
    served.run(f"test_client_{part}", env=keys.env(served))


def test_a_certificate_stands_in_for_a_token(served, keys, tmp_path):
    both = "".join((keys.folder / f"laptop.{end}").read_text() for end in ["pem", "key"])
    (tmp_path / "both.pem").write_bytes(("\ufeff" + both.replace("\n", "\r\n")).encode())
    for files in [
        {"certificate": f"{keys.folder}/laptop.pem", "key": f"{keys.folder}/laptop.key"},
        {"certificate": f"{tmp_path}/both.pem"},
    ]:
        env = keys.env(served, token="", **files)
        assert str(ALICE) in served.cldctl("quotas", env=env).stdout


def test_a_token_may_come_as_it_was_saved(served, keys):
    env = keys.env(served, token=(keys.folder / "shop.token").read_bytes().decode())
    assert "shop" in served.cldctl("quotas", env=env).stdout


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"token": "0" * 32}, "the token is wrong"),
        ({"token": ""}, "needs a token (CLD_TOKEN), or a certificate"),
        (
            {"certificate": "{keys}/forged.pem", "key": "{keys}/forged.key"},
            "refused this client's certificate",
        ),
        (
            {"token": "", "certificate": "{keys}/nobody.pem", "key": "{keys}/nobody.key"},
            'no user or tenant has the certificate_name "nobody"',
        ),
        ({"socket": "tls://localhost:{port}"}, "is for another name"),
        ({"authority": "{keys}/impostor.pem"}, "is not trusted"),
        ({"authority": ""}, "is not trusted"),
        ({"authority": "{keys}/missing.pem"}, "missing.pem: No such file"),
        ({"certificate": "{keys}/laptop.pem", "key": "{keys}/nobody.key"}, "cannot use the key"),
        ({"socket": "tls://127.0.0.1"}, "not of the form tls://HOST:PORT"),
    ],
)
def test_a_refusal_says_why(served, keys, changes, words):
    filled = {k: v.format(keys=keys.folder, port=port_of(served)) for k, v in changes.items()}
    done = served.cldctl("devices", env=keys.env(served, **filled), check=False)
    assert (done.returncode != 0, words in done.stderr) == (True, True), done.stderr


def test_a_client_outlives_gateway_and_daemon(start_daemon, keys):
    daemon = start_daemon(config=keys.config())
    port = port_of(daemon)
    with survivor(daemon.env | keys.env(daemon)) as ask:
        assert ask() == ["1", "ok"]
        os.kill(gateway_of(daemon), signal.SIGKILL)
        wait_until(lambda: "the gateway died" in daemon.log)
        assert_serves(daemon)
        assert ask() == ["1", "disconnected"]
        daemon.stop()
        assert ask() == ["disconnected", "disconnected"]
        start_daemon(config=keys.config(port))
        assert ask() == ["1", "disconnected"]


def test_a_client_sends_its_model_once(start_daemon, keys):
    daemon, constants = start_daemon(config=keys.config()), 80000
    with Meter(port_of(daemon)) as meter:
        with survivor(daemon.env | keys.env(daemon, socket=meter.address)) as ask:
            assert ask() == ["1", "ok"]
            os.kill(gateway_of(daemon), signal.SIGKILL)
            wait_until(lambda: "the gateway died" in daemon.log and meter.sent)
            assert_serves(daemon)
            assert ask() == ["1", "disconnected"]
        wait_until(lambda: len(meter.sent) == 2)
    first, second = meter.sent
    assert second < first - 0.9 * constants


# The protocol


def test_plain_text_is_refused_in_plain_text(served, keys):
    with RemoteConnection(served) as client:
        client.send(hello={"version": 1, "credentials": keys.tokens["alice"].encode()})
        assert_fails(client.goodbye(), "DENIED", "TLS only")


def test_a_stranger_gets_no_further_than_hello(served, keys):
    with RemoteConnection(served, keys) as client:
        client.send(query={})
        assert_fails(client.goodbye(), "INVALID", "Hello must be the first")
    with RemoteConnection(served, keys) as client:
        client.send_bytes(HEADER.pack(MIB, 0) + bytes(MIB))
        assert_fails(client.goodbye(), "INVALID", "over the size limit")


def test_a_remote_client_is_never_an_administrator(served, keys):
    with RemoteConnection(served, keys, "shop") as shop, Connection(served.socket) as local:
        shop.load(1)
        shop.send(publish={"handle": 1, "name": "private"})
        assert status_of(shop.receive("outcome")) == "OK"
        with RemoteConnection(served, keys, "owner") as owner:
            report = owner.report()
            assert (report.administrator, report.feed, len(report.entries)) == (False, "", 0)
            assert [account.uid for account in report.accounts] == [os.getuid()]
            owner.send(unpublish={"name": "private", "owner": {"tenant": "shop"}})
            assert status_of(owner.receive("outcome")) == "DENIED"
        local.send(unpublish={"name": "private", "owner": {"tenant": "shop"}})
        assert status_of(local.receive("outcome")) == "OK"


def test_a_remote_clients_names_are_never_an_administrators(served, keys):
    def ask(client, **request):
        client.send(**request)
        return client.receive("outcome")

    named = {"handle": 1, "name": "m", "access": "ACCESS_READ"}
    with RemoteConnection(served, keys, "owner") as owner, Connection(served.socket) as local:
        for client in [owner, local]:
            client.load(1)
        ask(owner, publish=named)
        env, uid = keys.env(served), os.getuid()
        refused = served.cldctl("inspect", "--name=m", env=env, check=False)
        assert f"the owner {uid} has published" in refused.stderr
        assert served.cldctl("list", env=env).stdout.splitlines()[1].split()[:2] == ["m", str(uid)]
        served.cldctl("inspect", "--name=m", f"--owner={uid}", env=env)
        refused = served.cldctl("inspect", "--name=m", "--owner=root", env=env, check=False)
        assert "over TLS, an owner is a user's number" in refused.stderr

        ask(local, publish=named)
        served.cldctl("inspect", "--name=m", env=env)
        for request in [{"publish": named}, {"unpublish": {"name": "m"}}]:
            assert_fails(ask(owner, **request), "DENIED", "no remote client can change")
        assert status_of(ask(local, unpublish={"name": "m"})) == "OK"


def test_a_blob_is_remembered_for_its_own_account_alone(served, keys):
    ones = floats(1) * 4
    digest = hashlib.sha256(ones).digest()

    def load_and_run(user, contents):
        with RemoteConnection(served, keys, user) as client:
            known = client.new_blob(2, len(contents), digest).whole
            if not known:
                client.write(2, contents[:6])
                client.write(2, contents[6:], 6)
            client.load(1, graph=adder(blob=1), blobs=[2])
            return known, result(client.job(handle=2, **add_one()))

    assert load_and_run("shop", bytes(16)) == (False, X)  # A false digest misleads nobody else.
    assert load_and_run("alice", ones) == (False, Y)
    assert load_and_run("alice", ones) == (True, Y)


def test_idle_blobs_give_way_to_the_quota(served, keys):
    with RemoteConnection(served, keys, "shop") as client:

        def offer(number):
            known = client.new_blob(1, 3 * MIB, bytes([number]) * 32).whole
            for offset in [] if known else range(0, 3 * MIB, MIB):
                client.write(1, bytes(MIB), offset)
            client.send(release=[1])
            return known

        assert [offer(number) for number in [1, 1, 2, 1]] == [False, True, False, False]


def test_the_clients_of_an_account_pay_once_for_a_blob(served, keys):
    wait_until(lambda: not in_use(served))
    digest = bytes([3]) * 32
    with RemoteConnection(served, keys, "shop") as second:
        with RemoteConnection(served, keys, "shop") as first:
            first.new_blob(2, 3 * MIB, digest)
            for offset in range(0, 3 * MIB, MIB):
                first.write(2, floats(1) * (MIB // 4), offset)
            assert status_of(first.load(1, graph=adder(blob=1), blobs=[2])) == "OK"
            assert second.new_blob(2, 3 * MIB, digest).whole
            assert status_of(second.load(1, graph=adder(blob=1), blobs=[2])) == "OK"
        wait_until(lambda: in_use(served)["connections"] == 1)
        assert in_use(served)["host_memory"] // MIB == 3
        assert result(second.job(**add_one())) == Y
    wait_until(lambda: not in_use(served))


def test_outputs_follow_their_completions_in_order(served, keys):
    values = np.arange(3 * MIB // 4, dtype=np.float32)
    with RemoteConnection(served, keys, "alice") as client:
        client.send(share={"handle": 1, "size": values.nbytes})
        for offset in range(0, values.nbytes, MIB):
            client.write(1, values.tobytes()[offset : offset + MIB], offset)
        client.new_tensor(2, len(values))
        client.new_tensor(3)
        source = operand(count=len(values), region={"shared": 1, "size": values.nbytes})
        client.job(copy={"source": source, "target": {"tensor": 2}})
        client.send(submit={"handle": 4, **read(2)})
        client.send(submit={"handle": 5, "copy": {"source": {"tensor": 2}, "target": source}})
        client.send(submit={"handle": 6, "after": [4, 5], **read(3)})
        client.send(release=[1])
        for handle in [4, 5]:
            done = client.receive("completion")
            assert (done.handle, client.download(done.outputs[0])) == (handle, values.tobytes())
        assert result(client.receive("completion")) == bytes(16)


def test_all_that_is_buffered_counts_against_the_quota(served, keys):
    wait_until(lambda: not in_use(served))
    with RemoteConnection(served, keys, "shop") as client:
        assert status_of(client.new_blob(1, 3 * MIB)) == "OK"
        assert in_use(served)["host_memory"] == 3 * MIB
        assert_fails(client.new_blob(2, 2 * MIB), "OVER_QUOTA", "host_memory")
        client.send(share={"handle": 3, "size": 2 * MIB})
        client.write(3, X)
        client.new_tensor(4)
        source = operand(region={"shared": 3, "size": 16})
        copy = {"source": source, "target": {"tensor": 4}}
        assert_fails(client.job(copy=copy), "OVER_QUOTA", "host_memory")
        client.new_tensor(5, 2 * MIB // 4)
        assert_fails(client.job(**read(5)), "OVER_QUOTA", "host_memory")
        client.send_bytes(HEADER.pack(3 * MIB, 0))
        assert_fails(client.goodbye(), "OVER_QUOTA", "no room for a request")
    with RemoteConnection(served, keys, "alice") as client:
        assert_fails(client.new_blob(1, 1 << 60), "OVER_QUOTA", "host_memory")
        most = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 2
        assert_fails(client.new_blob(2, most + 1), "NO_MEMORY", "all remote clients together")


@pytest.mark.parametrize(
    ("write", "words"),
    [
        ({"handle": 2, "data": X}, "no shared memory or blob"),
        ({"handle": 1, "data": X + X}, "lies outside"),
        ({"handle": 1, "data": X, "offset": (1 << 64) - 8}, "lies outside"),
        ({"handle": 1, "data": b"1", "offset": 1}, "written in order"),
        ({"handle": 1, "data": bytes(MIB + 1)}, "a Write carries"),
    ],
)
def test_a_bad_write_closes_the_connection(served, keys, write, words):
    with RemoteConnection(served, keys, "alice") as client:
        client.new_blob(1, len(X))
        client.send(write=write)
        assert_fails(client.goodbye(), "INVALID", words)


def test_a_load_needs_whole_blobs_and_uploads_need_tls(served, keys):
    with RemoteConnection(served, keys, "alice") as client:
        client.new_blob(2, 16)
        client.write(2, bytes(4))
        assert_fails(client.load(1, graph=adder(blob=1), blobs=[2]), "INVALID", "only 4 of")
        assert_fails(client.load(3, graph=adder(blob=1), blobs=[2]), "INVALID", "is unknown")
    with Connection(served.socket) as client:
        client.send(new_blob={"handle": 1, "size": 16})
        assert_fails(client.goodbye(), "INVALID", "over TLS")


def test_a_connection_cut_in_the_middle_leaks_nothing(start_daemon, keys):
    daemon = start_daemon(config=keys.config() + "keep_warm = 0")
    with RemoteConnection(daemon, keys, "shop") as client:
        gateway = gateway_of(daemon)
        descriptors = descriptor_count(gateway) - 2
        client.new_blob(1, 16, bytes(32))
        client.write(1, bytes(16))
        client.send(share={"handle": 2, "size": 16})
        client.new_blob(3, MIB, bytes(32))
        client.write(3, bytes(MIB // 2))
        client.send_bytes(HEADER.pack(5 * MIB // 2, 0) + bytes(MIB))
        wait_until(lambda: in_use(daemon)["host_memory"] == 32 + 7 * MIB // 2)
        assert buffer_count(daemon) == 3
    wait_until(lambda: not in_use(daemon) and not buffer_count(daemon))

    with RemoteConnection(daemon, keys, "shop") as client:
        assert not client.new_blob(1, MIB, bytes(32)).whole
        client.new_tensor(2, 2 * MIB // 4)
        client.send(submit={"handle": 3, **read(2)})
        assert client.receive("completion").outputs[0].region.size == 2 * MIB
    wait_until(lambda: not in_use(daemon) and not buffer_count(daemon))
    wait_until(lambda: descriptor_count(gateway) <= descriptors)


def test_an_idle_peer_is_probed(served, keys):
    with RemoteConnection(served, keys, "alice") as client:
        ends = [
            f"0100007F:{port:04X}" for port in (port_of(served), client.socket.getsockname()[1])
        ]

        def timer():
            rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()]
            return next((row[5] for row in rows if row[1:3] == ends), "").partition(":")

        wait_until(lambda: timer()[0] == "02", "the keepalive timer")
        assert int(timer()[2], 16) <= 10 * os.sysconf("SC_CLK_TCK")


def test_one_account_cannot_use_up_the_connections(start_daemon, keys):
    daemon = start_daemon(config=keys.config())
    with many_sockets() as stack:
        for _ in range(1200):
            last = stack.enter_context(RemoteConnection(daemon, keys, "alice"))
        with RemoteConnection(daemon, keys) as refused:
            refused.send(hello={"version": 1, "credentials": keys.tokens["alice"].encode()})
            assert_fails(refused.goodbye(), "BUSY", "the last 80 are kept for others")
        for client in [last, stack.enter_context(RemoteConnection(daemon, keys, "shop"))]:
            client.load(1)
            assert result(client.job(**add_one())) == Y


def test_one_account_cannot_use_up_the_room_for_uploads(start_daemon, keys):
    """A blob takes no pages until it is written."""
    daemon = start_daemon(config=keys.config())
    with RemoteConnection(daemon, keys, "alice") as alice:
        handle, size = 1, 1 << 40
        while size:
            if status_of(answer := alice.new_blob(handle := handle + 1, size)) != "OK":
                size //= 2
        assert_fails(answer, "NO_MEMORY", "kept for others")
        with RemoteConnection(daemon, keys, "shop") as shop:
            assert status_of(shop.new_blob(1, 2 * MIB)) == "OK"


def test_silent_connections_do_not_keep_a_client_out(start_daemon, keys):
    daemon = start_daemon(config=keys.config())
    address = ("127.0.0.1", port_of(daemon))
    with many_sockets() as stack:
        with frozen(gateway_of(daemon)):
            for _ in range(1400):
                stack.enter_context(socket.create_connection(address))
        with RemoteConnection(daemon, keys, "alice") as client:
            client.load(1)
            assert result(client.job(**add_one())) == Y
    assert "too many remote connections" in daemon.log


def test_reloading_withdraws_a_token_and_stopping_says_goodbye(start_daemon, keys):
    daemon = start_daemon(config=keys.config())
    with (
        RemoteConnection(daemon, keys, "alice") as alice,
        RemoteConnection(daemon, keys, "shop") as shop,
    ):
        changed = keys.config().replace("alice.token", "owner.token")
        (daemon.socket.parent / "cld.ini").write_text(changed)
        daemon.process.send_signal(signal.SIGHUP)
        assert_fails(alice.goodbye(), "DENIED", "withdrawn")
        with RemoteConnection(daemon, keys, "owner") as again:
            assert again.report().accounts[0].uid == ALICE
        daemon.stop()
        assert_fails(shop.goodbye(), "DISCONNECTED", "stopping")


# The configuration


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("certificate =", "#", "listen needs a certificate"),
        ("client_authority", "#", "needs a client_authority"),
        ("server.key", "laptop.key", "cannot use the key"),
        ("server.pem", "alice.token", "cannot use the certificate"),
        ("shop.token", "alice.token", "have the same token"),
        ("shop.token", "server.key", "must hold one token"),
        ("shop.token", "missing", "cannot read"),
        ("127.0.0.1:0", "7443", "listen must be an address and a port"),
        ("127.0.0.1:0", "127.0.0.1:65536", "listen must be an address and a port"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(keys, tmp_path, old, new, words):
    assert words in check_config(tmp_path, keys.config().replace(old, new))


def test_nothing_listens_without_credentials(keys, tmp_path):
    text = keys.config().partition("[cld]")[2].replace("127.0.0.1", "0.0.0.0")
    assert "listen needs a user or tenant with a token_file" in check_config(tmp_path, text)


def check_config(folder, text):
    (folder / "cld.ini").write_text(text)
    command = [find_program("cld"), "--check-config", "--config", folder / "cld.ini"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    return done.stderr
