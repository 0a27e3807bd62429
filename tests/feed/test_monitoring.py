"""`cldctl top`, the event feed and the metrics."""

import contextlib
import json
import os
import select
import signal
import socket
import stat
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import find_program, wait_until
from support.processes import descendants
from support.serving import add_one, assert_serves, ready_worker
from support.wire import Connection

HOSTILE, TAMED = 'a\x1b[2J\n"\\\u202e\x9bé', 'a?[2J?"\\??é'


def labelled(daemon, label):
    client = Connection(daemon.socket, hello=False)
    client.send(hello={"version": 1, "label": label, "weight": 3})
    client.receive("welcome")
    return client


@contextlib.contextmanager
def running(daemon, *arguments):
    """Starts cldctl, and yields its process once it has said that it is ready."""
    command = [find_program("cldctl"), *arguments]
    with subprocess.Popen(
        command, env=daemon.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr.readline().startswith(("cldctl: following", "cldctl: serving"))
            yield process
        finally:
            process.terminate()


def next_event(monitor, kind):
    return next(event for event in map(json.loads, monitor.stdout) if event["event"] == kind)


def child_named(daemon, name):
    return next(
        (
            pid
            for pid in descendants(daemon.pid)
            if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"
        ),
        None,
    )


def test_top_shows_each_clients_use_as_plain_text(start_daemon):
    daemon = start_daemon()
    with labelled(daemon, HOSTILE) as client:
        client.load(1)
        client.new_tensor(2, count=1 << 20)
        spent = sum(client.job(**add_one()).device_ns for _ in range(5))
        wait_until(lambda: client.report().clients[0].device_ns == spent > 0)
        row = json.loads(daemon.cldctl("top", "--count=1", "--seconds=0.01", "--json").stdout)[0]
        assert (row["label"], row["device_memory"], row["device_share"]) == (
            TAMED,
            (4 << 20) + 16,
            0,
        )
        for command in [["top", "--count=1", "--seconds=0.01"], ["status"]]:
            assert f" {TAMED}\n" in daemon.cldctl(*command).stdout
        assert daemon.status()["clients"][0]["weight"] == 3


def test_events_are_numbered_and_plain(start_daemon):
    daemon = start_daemon()
    with running(daemon, "events") as monitor, labelled(daemon, HOSTILE) as client:
        assert (
            stat.S_IMODE(Path(client.report().feed.removeprefix("ipc://")).stat().st_mode) & 0o077
            == 0
        )
        wait_until(
            lambda: client.job(**add_one(77)) and select.select([monitor.stdout], [], [], 0.1)[0]
        )
        first = next_event(monitor, "job.failed")
        assert (first["label"], first["status"], first["pid"]) == (TAMED, "INVALID", os.getpid())
        os.kill(ready_worker(client).pid, signal.SIGKILL)
        assert (
            first["number"]
            < next_event(monitor, "worker.lost")["number"]
            < next_event(monitor, "worker.ready")["number"]
        )


def test_the_feed_is_replaced_and_the_gap_shows(start_daemon):
    daemon = start_daemon()

    def is_heard():
        Connection(daemon.socket).close()
        return select.select([monitor.stderr, monitor.stdout], [], [], 0.1)[0]

    with running(daemon, "events") as monitor:
        wait_until(is_heard)
        os.kill(child_named(daemon, "cld-feed"), signal.SIGKILL)
        wait_until(lambda: "the event feed died" in daemon.log)
        assert_serves(daemon)
        wait_until(lambda: monitor.stderr in is_heard())
        assert "events were missed" in monitor.stderr.readline()


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics(start_daemon, tmp_path):
    tenant = 'a"b\\c'
    daemon = start_daemon(config=f"[tenant {tenant}]\nsocket = {tmp_path}/s\njobs = 9")
    with Connection(tmp_path / "s") as client, socket.create_server(("127.0.0.1", 0)) as spare:
        client.load(1)
        client.job(**add_one())
        client.job(**add_one(77))
        place = f"127.0.0.1:{spare.getsockname()[1]}"
        assert (
            "Address already in use"
            in daemon.cldctl("metrics", "--listen", place, check=False).stderr
        )
    printed = samples(daemon.cldctl("metrics").stdout)
    assert printed["cld_jobs_total", "0"] == printed["cld_account_failed_jobs_total", tenant] == 1
    assert printed["cld_quota_limit", tenant, "jobs"] == 9

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with running(daemon, "metrics", "--listen", place):
        assert (
            samples(direct.open(f"http://{place}/metrics").read().decode())[
                "cld_account_jobs_total", tenant
            ]
            == 2
        )
        daemon.stop()
        with pytest.raises(urllib.error.HTTPError, match="503"):
            direct.open(f"http://{place}/metrics")


def test_an_idle_daemon_is_never_woken(start_daemon):
    daemon = start_daemon()
    assert_serves(daemon)

    def wakings():
        threads = (
            thread
            for pid in [daemon.pid, *descendants(daemon.pid)]
            for thread in Path(f"/proc/{pid}/task").iterdir()
        )
        return [
            line
            for thread in threads
            for line in (thread / "status").read_text().splitlines()
            if "ctxt_switches" in line
        ]

    def sleeps():
        before = wakings()
        time.sleep(1.1)
        return wakings() == before

    assert wait_until(sleeps, "the daemon to rest")
