"""Which devices the daemon uses, in which order, and what it says of the others."""

import json
import os
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from support import DaemonError, find_program, preloading, wait_until
from support.serving import add_one, assert_fails, assert_serves, ready_worker
from support.wire import Connection

# OpenCL's numbers for the properties of a device.
TYPE, COMPUTE_UNITS, CLOCK, NAME, EXTENSIONS = 0x1000, 0x1002, 0x100C, 0x102B, 0x1030
UNIFIED_MEMORY, LANGUAGE, PCI_BUS_INFO, UNITS_PER_SUBSLICE = 0x1035, 0x103D, 0x410F, 0x4254


def gpu(name, units, *, integrated=False, bus=None, units_per_subslice=None, language="1.2"):
    extensions = "cl_khr_pci_bus_info " * (bus is not None)
    extensions += "cl_intel_device_attribute_query" * (units_per_subslice is not None)
    return {
        NAME: f"{name}\0".encode(),
        TYPE: struct.pack("Q", 4),
        COMPUTE_UNITS: struct.pack("I", units),
        CLOCK: struct.pack("I", 2000),
        UNIFIED_MEMORY: struct.pack("I", integrated),
        EXTENSIONS: f"{extensions}\0".encode(),
        LANGUAGE: f"OpenCL C {language} \0".encode(),
        PCI_BUS_INFO: struct.pack("4I", 0, bus or 0, 0, 0),
        UNITS_PER_SUBSLICE: struct.pack("I", units_per_subslice or 0),
    }


@pytest.fixture
def two_drivers(tmp_path):
    """The environment for Oclgrind and PoCL, whose ICD files are in `tmp_path`."""
    (oclgrind,) = Path("/usr/lib").glob("**/oclgrind/liboclgrind-rt-icd.so")
    (tmp_path / "oclgrind.icd").write_text(f"{oclgrind}\n")
    (tmp_path / "pocl.icd").symlink_to("/etc/OpenCL/vendors/pocl.icd")
    return {"OCL_ICD_VENDORS": str(tmp_path)}


@pytest.fixture
def disguised(start_daemon, two_drivers, tmp_path):
    """Starts a daemon to which PoCL's device and Oclgrind's describe themselves as given."""

    def start(pocl, oclgrind):
        for letter, answers in {"p": pocl, "O": oclgrind}.items():
            for number, answer in answers.items():
                (tmp_path / f"{letter}{number}").write_bytes(answer)
        env = {**preloading("disguise"), "CLD_DISGUISES": str(tmp_path)}
        return start_daemon(env=two_drivers | env, cache_dir=None)

    return start


def names_of(daemon):
    return [device["name"] for device in json.loads(daemon.cldctl("devices", "--json").stdout)]


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (gpu("better", 6), gpu("a worse", 96, integrated=True)),
        (gpu("better", 76), gpu("a worse", 512, units_per_subslice=16)),
        (gpu("better", 512, units_per_subslice=16), gpu("a worse", 24)),
    ],
    ids=["discrete before integrated", "RTX 4080 before Arc A770", "Arc A770 before RTX 4060"],
)
def test_the_better_gpu_comes_first(disguised, better, worse):
    assert names_of(disguised(better, worse)) == ["better", "a worse"]
    assert names_of(disguised(worse, better)) == ["better", "a worse"]


def test_one_gpu_under_two_drivers_is_one_device(disguised):
    assert len(names_of(disguised(gpu("one", 8, bus=1), gpu("other", 8, bus=2)))) == 2
    daemon = disguised(gpu("one", 8, bus=1), gpu("other", 8, bus=1))
    assert len(names_of(daemon)) == 1
    assert "serves the same device" in daemon.log


def test_a_driver_that_is_too_old_is_left_out(disguised):
    daemon = disguised(gpu("new", 8, bus=1), gpu("Clover", 64, bus=1, language="1.1"))
    assert names_of(daemon) == ["new"]
    assert "cld needs OpenCL C 1.2" in daemon.log


@pytest.mark.parametrize(("gone", "stays"), [(0, 1), (1, 0)])
def test_a_worker_never_takes_another_device_for_its_own(
    start_daemon, two_drivers, tmp_path, gone, stays
):
    daemon = start_daemon(env=two_drivers)
    with Connection(daemon.socket) as client:
        workers = [ready_worker(client, device).pid for device in range(2)]
        client.load(1, device=gone)
        (tmp_path / ["pocl.icd", "oclgrind.icd"][gone]).unlink()
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        wait_until(lambda: "is no longer there" in daemon.log)
        assert_fails(client.job(**add_one()), "DEVICE_LOST", "")
    assert_serves(daemon, stays)


def test_a_driver_that_the_sandbox_hides_gives_way_to_no_other(
    start_daemon, two_drivers, tmp_path_factory
):
    icd_file = Path(two_drivers["OCL_ICD_VENDORS"]) / "oclgrind.icd"
    elsewhere = tmp_path_factory.mktemp("driver")
    icd_file.write_text(f"{shutil.copy(icd_file.read_text().strip(), elsewhere)}\n")
    (elsewhere / "k.cl").write_text("kernel void k(void) {}")

    def build(**env):
        daemon = start_daemon(env=two_drivers | env)
        return daemon.cldctl("kernel", elsewhere / "k.cl", "--device=1", check=False)

    assert "add the driver's folders to the daemon's LD_LIBRARY_PATH" in build().stderr
    assert build(LD_LIBRARY_PATH=str(elsewhere)).returncode == 0


def test_a_driver_that_needs_a_newer_cxx_library_is_explained(start_daemon, tmp_path):
    """The driver loads by itself, but not after CLBlast has brought in the system's library."""

    def link(name, source, *flags):
        command = ["gcc", "-shared", "-fPIC", "-o", name, "-xc", "-", "-xnone", *flags]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    (tmp_path / "versions").write_text("GLIBCXX_99 { novelty; };")
    link("libstdc++.so.6", "int novelty;", "-Wl,--version-script=versions,-soname=libstdc++.so.6")
    source = "extern int novelty; int *use = &novelty;"
    link("libdriver.so", source, "libstdc++.so.6", f"-Wl,-rpath={tmp_path}")
    (tmp_path / "new.icd").write_text(f"{tmp_path}/libdriver.so\n")
    env = {"OCL_ICD_VENDORS": str(tmp_path)}
    reason = "version `GLIBCXX_99' not found"

    with pytest.raises(DaemonError, match=f"new.icd does not load: .*{reason}"):
        start_daemon(env=env)
    env |= {"CLD_SOCKET": f"{tmp_path}/none", "HOME": str(tmp_path)}
    env |= {"ASAN_OPTIONS": "detect_leaks=0"}
    command = [find_program("cldctl"), "doctor"]
    assert (
        reason in subprocess.run(command, env=env, capture_output=True, check=False).stdout.decode()
    )
