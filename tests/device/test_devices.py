"""Programs on several devices, and tensors between them."""

import json
import os
import signal
from pathlib import Path

import pytest

from support import DaemonError, build_folder, wait_until
from support.named import with_file
from support.processes import frozen
from support.serving import (
    X,
    Y,
    add_one,
    assert_fails,
    assert_serves,
    completions,
    read,
    ready_worker,
    result,
)
from support.wire import Connection, memfd, operand, status_of

NEGATE = "g (float[4] x) => (float[] y) { y = Neg(x) }"


@pytest.fixture
def pair(start_daemon):
    daemon = start_daemon(env={"POCL_DEVICES": "pthread basic"})
    with Connection(daemon.socket) as client:
        yield daemon, client, [ready_worker(client, device).pid for device in range(2)]


def copy(source, target):
    return {"copy": {"source": source, "target": {"tensor": target}}}


def test_a_selector_that_matches_nothing_lists_the_devices(pair):
    daemon, client, _ = pair
    first, second = (device.name for device in client.welcome.devices)
    for flag in ["--device=voodoo", "--devices=0, voodoo"]:
        said = with_file(daemon, "inspect", NEGATE, flag, check=False).stderr
        assert f'no device matches "voodoo"; the daemon has 0 ({first}), 1 ({second})' in said
    assert second in with_file(daemon, "inspect", NEGATE, "--device=BASIC").stdout


def test_the_order_of_devices_is_not_the_drivers(start_daemon):
    orders = [
        start_daemon(env={"POCL_DEVICES": order}).cldctl("devices").stdout.splitlines()[::3]
        for order in ["pthread basic", "basic pthread"]
    ]
    assert orders[0] == orders[1]


def test_jobs_go_to_the_least_loaded_device(pair):
    _, client, workers = pair
    client.load(1, more_devices=[1])
    with frozen(workers[0]):
        client.send(submit={"handle": 2, **add_one()})
        for _ in range(3):
            job = client.job(**add_one())
            assert (job.device, result(job)) == (1, Y)
    assert completions(client, 1)[2].device == 0
    client.new_tensor(3, device=1)
    assert client.job(**add_one(tensor=3)).device == 1


def test_cldctl_spreads_a_model(pair):
    daemon, client, _ = pair
    with_file(daemon, "load", NEGATE, "--name=m", "--devices=all")
    assert list(client.report().entries[0].devices) == [0, 1]
    daemon.cldctl("bench", "--name=m", "--clients=4", "--seconds=0.2")
    assert all(worker["jobs"] > 1 for worker in daemon.status()["workers"])


@pytest.mark.parametrize("count", [0, 4, 100_000])
def test_a_tensor_is_copied_between_devices_in_order(pair, count):
    _, client, workers = pair
    data = os.urandom(4 * count)
    client.new_tensor(1, count, device=0)
    client.new_tensor(2, 1, device=1, resizable=True)
    client.share(3, os.dup(fd := memfd(bytes(len(data)))), len(data))
    region = {"shared": 3, "size": len(data)}
    with frozen(workers[0]):
        client.send(submit={"handle": 10, **copy(operand(count=count, data=data), 1)})
        client.send(submit={"handle": 11, **copy({"tensor": 1}, 2)})
        client.send(submit={"handle": 12, **copy(operand(count=count, data=bytes(len(data))), 1)})
        client.send(
            submit={
                "handle": 13,
                "copy": {"source": {"tensor": 2}, "target": operand(count=count, region=region)},
            }
        )
        client.report()
    assert {status_of(job) for job in completions(client, 4).values()} == {"OK"}
    assert os.pread(fd, len(data), 0) == data
    os.close(fd)


def test_a_copy_between_devices_waits_fails_and_is_cancelled_like_any_job(pair):
    daemon, client, workers = pair
    client.load(1)
    client.new_tensor(2, device=0)
    client.new_tensor(3, device=1)
    client.new_tensor(4, 5, device=1)
    client.job(**copy(operand(data=X), 2))
    assert_fails(client.job(**copy({"tensor": 2}, 4)), "INVALID", "cannot take f32[4]")
    with frozen(workers[0]):
        client.send(submit={"handle": 10, **add_one()})
        client.send(submit={"handle": 11, "after": [10], **copy({"tensor": 2}, 3)})
        client.report()
    assert status_of(completions(client, 2)[11]) == "OK"
    assert result(client.job(**read(3))) == X

    with frozen(workers[0]):
        client.send(submit={"handle": 12, **copy({"tensor": 2}, 3)})
        client.send(cancel={"job": 12})
        assert_fails(client.receive("completion"), "CANCELLED", "cancelled")
        client.send(submit={"handle": 13, **copy({"tensor": 2}, 3)})
        client.report()
        os.kill(workers[0], signal.SIGKILL)
    assert_fails(client.receive("completion"), "DEVICE_LOST", "died")
    assert result(client.job(**read(3))) == X
    client.close()
    wait_until(lambda: all(worker["tensors"] == 0 for worker in daemon.status()["workers"]))


def names_of(daemon):
    return [device["name"] for device in json.loads(daemon.cldctl("devices", "--json").stdout)]


def test_a_device_describes_itself(daemon):
    device = json.loads(daemon.cldctl("devices", "--json").stdout)[0]
    assert "RGBA/unorm8" in device["facts"]["image_formats"].split()
    assert int(device["facts"]["local_memory_bytes"]) >= 32 << 10
    lines = [line.split() for line in daemon.cldctl("devices", "--all").stdout.splitlines()]
    for key, value in [*device["facts"].items(), ("extensions", device["extensions"])]:
        assert [key, *value.split()] in lines


@pytest.fixture
def vendors(tmp_path):
    """PoCL and Oclgrind, between a driver that is missing and one that is no driver."""
    (oclgrind,) = Path("/usr/lib").glob("**/oclgrind/liboclgrind-rt-icd.so")
    pocl = Path("/etc/OpenCL/vendors/pocl.icd").read_text()
    for name, library in {"a": "libabsent.so", "b": pocl, "c": oclgrind, "d": "libm.so.6"}.items():
        (tmp_path / f"{name}.icd").write_text(f"{library}")
    return {"OCL_ICD_VENDORS": str(tmp_path)}


def test_devices_are_chosen_by_platform_vendor_or_extension(start_daemon, vendors):
    daemon = start_daemon(env=vendors)
    pocl, oclgrind = json.loads(daemon.cldctl("devices", "--json").stdout)
    only = min(set(pocl["extensions"].split()) - set(oclgrind["extensions"].split()))
    for selector, device in [
        ("platform=portable", pocl),
        ("Platform=oclgrind", oclgrind),
        (f"vendor={oclgrind['vendor'][:8]}", oclgrind),
        (f"extension={only}", pocl),
    ]:
        assert (
            f"{device['name']} (default)" in daemon.cldctl("devices", "--device", selector).stdout
        )
    assert (
        "no device matches"
        in daemon.cldctl("devices", "--device=extension=cl_khr", check=False).stderr
    )


def test_the_configuration_leaves_devices_out(start_daemon, vendors):
    (name,) = names_of(start_daemon(env=vendors, config="exclude_devices = GPU , cpu,"))
    assert "Oclgrind" in name
    (name,) = names_of(start_daemon(env=vendors, config="exclude_devices = oclgrind"))
    assert "pthread" in name
    with pytest.raises(DaemonError, match="exclude_devices leaves out every device"):
        start_daemon(env=vendors, config="exclude_devices = cpu, oclgrind")


def test_a_driver_that_crashes_hides_no_other(start_daemon, vendors, tmp_path):
    (tmp_path / "a.icd").write_text(str(build_folder() / "lib/libcrashing_driver.so"))
    daemon = start_daemon(env=vendors)
    assert len(names_of(daemon)) == 2
    assert "a.icd crashes or hangs, and is left out" in daemon.log
    assert_serves(daemon)
