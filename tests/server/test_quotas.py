"""What a user or a tenant may have."""

import json
import os
import stat

import pytest

from support import DaemonError, wait_until
from support.named import numbers, open_name, publish, run_of, with_weights
from support.processes import frozen
from support.serving import add_one, assert_fails, completions, read, ready_worker
from support.wire import Connection, memfd, status_of


@pytest.fixture
def tenants(start_daemon, tmp_path_factory):
    """Starts a daemon with the tenants a and b, and gives it and their sockets."""

    def start(settings="", everyone=""):
        folder = tmp_path_factory.mktemp("t")
        config = f"[everyone]\n{everyone}\n" + "".join(
            f"[tenant {name}]\nsocket = {folder}/{name}/s\n{settings}\n" for name in "ab"
        )
        return start_daemon(config=config), folder / "a" / "s", folder / "b" / "s"

    return start


def used(client, name):
    (account,) = client.report().accounts
    return next(quota.used for quota in account.quotas if quota.name == name)


def test_connections(tenants):
    _, a, b = tenants("connections = 2")
    with Connection(a) as first, Connection(b):
        with Connection(a), Connection(a, hello=False) as third:
            assert_fails(
                third.goodbye(),
                "OVER_QUOTA",
                "needs 1 more; the connections quota is 2, and 2 of it",
            )
        wait_until(lambda: used(first, "connections") == 1)
        Connection(a).close()


def test_a_users_quota_goes_by_the_sockets_credentials(start_daemon):
    daemon = start_daemon(
        config=f"[everyone]\nhandles = 100\njobs = 7\n[user {os.getuid()}]\nhandles = 1"
    )
    with Connection(daemon.socket) as first, Connection(daemon.socket) as second:
        first.load(1)
        assert_fails(second.load(1), "OVER_QUOTA", "the handles quota is 1")
        (account,) = json.loads(daemon.cldctl("quotas", "--json").stdout)
        assert (account["uid"], account["handles"], account["jobs"]["limit"]) == (
            os.getuid(),
            {"used": 1, "limit": 1},
            7,
        )
        assert "1 of 1" in daemon.cldctl("quotas").stdout


def test_handles_are_refunded(tenants):
    _, a, _ = tenants("handles = 2")
    with Connection(a) as client:
        client.new_tensor(1)
        client.share(2, memfd(bytes(16)), 16)
        client.new_tensor(3)
        assert_fails(client.job(**read(3)), "OVER_QUOTA", "the handles quota is 2")
        client.send(release=[2, 3])
        client.new_tensor(3)
        assert status_of(client.job(**read(3))) == "OK"


def test_queued_jobs(tenants):
    _, a, _ = tenants("jobs = 2")
    with Connection(a) as client:
        client.load(1)
        with frozen(ready_worker(client).pid):
            for handle in [2, 3]:
                client.send(submit={"handle": handle, **add_one()})
            assert_fails(client.job(**add_one()), "OVER_QUOTA", "the jobs quota is 2")
        assert {status_of(job) for job in completions(client, 2).values()} == {"OK"}
        assert status_of(client.job(**add_one())) == "OK"


def test_host_memory_is_charged_while_a_job_keeps_it(tenants):
    _, a, _ = tenants("host_memory = 100K")
    region = {"shared": 2, "size": 16}
    with Connection(a) as client:
        client.load(1)
        client.share(2, memfd(bytes(60_000)), 60_000)
        with frozen(ready_worker(client).pid):
            client.send(submit={"handle": 9, **add_one(region=region)})
            client.send(release=[2])
            client.share(2, memfd(bytes(60_000)), 60_000)
            assert_fails(
                client.job(**add_one(region=region)),
                "OVER_QUOTA",
                "needs 60000 more bytes; the host_memory quota is 102400",
            )
        completions(client, 1)
        client.send(release=[1, 2])
        assert used(client, "host_memory") == 0


def test_each_tenant_pays_in_full_for_shared_weights_and_only_once(tenants):
    daemon, a, b = tenants("device_memory = 6M")
    model = with_weights(
        "g (float[1, 1024] x) => (float[] y) { y = MatMul(x, w) }", w=numbers(1024, 1024)
    )
    publish(daemon, "layer", model)
    with Connection(a) as first, Connection(a) as second, Connection(b) as third:
        for client in [first, second, third]:
            open_name(client, 1, "layer")
            assert status_of(client.job(**run_of(x=numbers(1, 1024)))) == "OK"
        for client in [first, third]:
            wait_until(lambda client=client: used(client, "device_memory") == 4 << 20)
        third.new_tensor(2, count=1 << 20)
        assert_fails(
            third.job(**read(2)),
            "OVER_QUOTA",
            f"needs {4 << 20} bytes of device memory; the device_memory quota is {6 << 20}",
        )


def test_constants_count_even_if_they_are_computed(tenants):
    daemon, a, _ = tenants("device_memory = 1M")
    table = """g (int64[1] at) => (float[] y)
        <float start = {0}, float end = {1e6}, float step = {1}> {
        r = Range(start, end, step)  t = Sqrt(r)  y = Gather(t, at) }"""
    heavy = with_weights("g (float[1] x) => (float[] y) { y = Add(x, w) }", w=numbers(1 << 19))
    for model in [table, heavy]:
        refused = publish(daemon, "large", model, "--socket", a, check=False)
        assert f"the device_memory quota is {1 << 20}" in refused.stderr
        publish(daemon, "large", model)


def test_highest_priority(tenants):
    _, a, _ = tenants(everyone="highest_priority = low")
    with Connection(a) as client:
        client.load(1)
        assert status_of(client.job(**add_one())) == "OK"
        assert_fails(
            client.job(priority="PRIORITY_HIGH", **add_one()),
            "DENIED",
            "needs the priority high, and highest_priority is low",
        )


def test_a_tenant_sees_only_itself(tenants):
    daemon, a, b = tenants()
    with Connection(a) as first, Connection(b), Connection(daemon.socket) as administrator:
        report = first.report()
        assert [client.tenant for client in report.clients] == ["a"]
        assert [account.tenant for account in report.accounts] == ["a"]
        assert not (report.feed or report.administrator or report.workers[0].HasField("counters"))
        assert {client.tenant for client in administrator.report().clients} == {"", "a", "b"}
    assert (
        "only root and the daemon's user"
        in daemon.cldctl("events", "--socket", a, check=False).stderr
    )


def test_a_tenants_socket_has_its_mode_and_goes_with_the_daemon(tenants):
    daemon, a, _ = tenants("socket_mode = 666")
    assert stat.S_IMODE(a.stat().st_mode) == 0o666
    daemon.stop()
    assert not a.exists()


def test_two_tenants_cannot_have_one_socket(start_daemon, tmp_path):
    with pytest.raises(DaemonError, match="already listening"):
        start_daemon(config=f"[tenant a]\nsocket = {tmp_path}/s\n[tenant b]\nsocket = {tmp_path}/s")


def test_whoever_holds_a_mapped_tensor_pays_for_its_memory(tenants):
    _, a, b = tenants()
    with Connection(a) as owner, Connection(b) as other:
        owner.share(1, memfd(bytes(1 << 20)), 1 << 20)
        owner.new_tensor(2, shared=1)
        owner.send(release=[1], publish={"handle": 2, "name": "mapped", "access": "ACCESS_READ"})
        owner.receive("outcome")
        for client in owner, other:
            client.send(open_tensor={"handle": 3, "name": "mapped", "owner": {"tenant": "a"}})
            assert status_of(client.receive("outcome")) == "OK"
        owner.send(release=[2])
        assert used(owner, "host_memory") == used(other, "host_memory") == 1 << 20
        owner.send(release=[3])
        assert used(owner, "host_memory") == 0


def test_mapped_tensors_cannot_use_up_a_workers_mappings(tenants):
    _, a, b = tenants()
    with Connection(a) as greedy, Connection(b) as modest:

        def add_mapped(client, handle):
            client.share(1, memfd(bytes(16)), 16)
            client.new_tensor(handle, shared=1)
            client.send(release=[1])

        for handle in range(1000, 1001 + 16384):
            add_mapped(greedy, handle)
        assert_fails(greedy.job(**read(handle)), "OVER_QUOTA", "16384 pieces of shared memory")
        assert status_of(greedy.job(**read(handle - 1))) == "OK"
        add_mapped(modest, 2)
        assert status_of(modest.job(**read(2))) == "OK"
