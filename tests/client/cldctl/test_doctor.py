"""`cldctl doctor` finds and names what is wrong with a daemon, a driver or a cache."""

import re
import shutil
import subprocess

import pytest

from support import build_folder, find_program


@pytest.fixture
def without_daemon(tmp_path):
    """Runs `cldctl doctor` with no daemon, and with a folder of ICD files of the test's own."""

    def examine(*flags, vendors=tmp_path):
        env = {
            "CLD_SOCKET": f"{tmp_path}/none",
            "OCL_ICD_VENDORS": str(vendors),
            "HOME": str(tmp_path),
            "ASAN_OPTIONS": "detect_leaks=0",
        }
        done = subprocess.run(
            [find_program("cldctl"), "doctor", *flags],
            env=env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 1
        return "\n".join(line for line in done.stdout.splitlines() if line.startswith("PROBLEM"))

    return examine


def test_doctor_tries_each_device(start_daemon):
    said = start_daemon(env={"POCL_DEVICES": "pthread basic"}).cldctl("doctor", check=False).stdout
    assert [line[:17] for line in said.splitlines() if "it multiplies" in line] == [
        "ok       device 0",
        "ok       device 1",
    ]


def test_doctor_builds_a_new_kernel_each_time_and_so_sees_a_broken_cache(start_daemon):
    daemon = start_daemon(cache_dir=None)

    def findings():
        lines = daemon.cldctl("doctor", check=False).stdout.splitlines()
        return [(line.split()[0], line) for line in lines if " device 0, " in line]

    assert [verdict for verdict, _ in findings()] == ["ok", "ok"]
    shutil.rmtree(daemon.cache_dir)
    daemon.cache_dir.touch()
    verdict, line = findings()[-1]
    assert (verdict, "cache folder" in line, "Not a directory" in line) == ("PROBLEM", True, True)
    daemon.cache_dir.unlink()
    assert [verdict for verdict, _ in findings()] == ["ok", "ok"]


def test_the_full_report_checks_and_times_and_holds_nothing_private(daemon):
    said = daemon.cldctl("doctor", "--full").stdout
    rows = re.findall(r"^ok +(.+?) +f(32|16) +error (\S+) +\S+ ms +(\S+) GFLOP/s$", said, re.M)
    assert {"product", "product in 8 bits", "convolution", "attention", "LSTM"} < {
        name for name, *_ in rows
    }
    assert all(0 <= float(error) < 4e-3 and float(speed) >= 0 for *_, error, speed in rows)
    assert "has passed its self-test" in said
    assert not re.search(r"(^|\s)/\w|[0-9a-f]{8}-[0-9a-f]{4}-", said)


def test_no_daemon_and_no_icd_file(without_daemon, tmp_path):
    said = without_daemon()
    assert "systemctl start cld" in said
    assert "has no ICD file" in said
    assert f"`echo libpocl.so.2 >{tmp_path}/libpocl.icd`" in said
    assert "cache" not in said


def test_an_icd_file_whose_library_is_gone(without_daemon, tmp_path):
    (tmp_path / "gone.icd").write_text("libgone.so\n")
    (tmp_path / "pocl.icd").write_text("libpocl.so.2\n")
    said = without_daemon()
    assert "gone.icd names a library that does not load" in said
    assert "libpocl" not in said


def test_a_driver_that_crashes_and_a_library_that_is_no_driver(without_daemon, tmp_path):
    (tmp_path / "a.icd").write_text(str(build_folder() / "lib/libcrashing_driver.so"))
    (tmp_path / "b.icd").write_text("libm.so.6\n")
    said = without_daemon()
    assert "a.icd names a library that does not load (it crashes or hangs)" in said
    assert "b.icd names a library that does not load (it is no OpenCL driver)" in said


def test_the_loader_may_be_given_one_icd_file(without_daemon, tmp_path):
    (tmp_path / "pocl.icd").write_text("libpocl.so.2\n")
    assert "ICD" not in without_daemon(vendors=tmp_path / "pocl.icd")


def test_with_no_daemon_the_full_report_is_empty_and_so_names_no_path(daemon, tmp_path):
    done = daemon.cldctl("doctor", "--full", check=False, env={"CLD_SOCKET": f"{tmp_path}/none"})
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{tmp_path}/none" in done.stderr


def test_a_cache_folder_that_cannot_be_made(without_daemon, tmp_path):
    (tmp_path / "file").touch(0o777)
    assert "cannot be written" in without_daemon("--cache-dir", tmp_path / "file" / "cache")
