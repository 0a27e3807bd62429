"""The Debian package, unpacked away from the checkout. `./dev service-check` installs it."""

import os
import subprocess

import onnx
import pytest

from support import ROOT, Daemon, build_folder
from support.inference import parse_model

pytestmark = pytest.mark.skipif(
    "CLD_SANITIZE:BOOL=ON" in (build_folder() / "CMakeCache.txt").read_text(),
    reason="a program cannot link to sanitized libraries unawares",
)

HELLO = ROOT / "client/examples/hello/main.c"


def run(*command, **env):
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cpack", "--config", build_folder() / "CPackConfig.cmake", "-B", folder)
    run("dpkg-deb", "--extract", *folder.glob("cld_*.deb"), folder / "root")
    return folder / "root"


def test_the_package_runs_a_model_and_builds_programs(root, tmp_path, kernel_cache, monkeypatch):
    libraries = next(root.glob("usr/**/libcld.so")).parent
    monkeypatch.setenv("CLD_BUILD", str(root / "usr"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))
    flags = run(
        "pkg-config",
        "--cflags",
        "--libs",
        "cld-train",
        PKG_CONFIG_PATH=f"{libraries}/pkgconfig",
        PKG_CONFIG_SYSROOT_DIR=str(root),
    )
    run("cc", HELLO, "-o", tmp_path / "hello", *flags.split())
    run("cc", ROOT / "client/examples/xor/main.c", "-o", tmp_path / "xor", *flags.split())
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.22)
        project(user C)
        find_package(cld 0.1 REQUIRED)
        add_executable(hello {HELLO})
        target_link_libraries(hello cld::train)""")
    run(
        "cmake",
        "-GNinja",
        "-S",
        tmp_path,
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={root}/usr",
    )
    run("ninja", "-C", tmp_path / "build")

    onnx.save(parse_model("g () => (float y) <float c = {3}> { y = Neg(c) }"), tmp_path / "m.onnx")
    with Daemon(cache_dir=kernel_cache, config=(root / "etc/cld/cld.ini").read_text()) as daemon:
        assert daemon.cldctl("run", tmp_path / "m.onnx").stdout.split()[-1] == "-3"
        assert (
            run(tmp_path / "hello", **daemon.env)
            == run(tmp_path / "build/hello", **daemon.env)
            != ""
        )


@pytest.mark.parametrize("kind", ["system", "user"])
def test_the_units_are_valid(root, tmp_path, kind):
    for unit in (root / "usr/lib/systemd" / kind).iterdir():
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("=/usr/bin/", f"={root}/usr/bin/")
        )
    run(
        "systemd-analyze",
        "verify",
        f"--{kind}",
        "--man=no",
        "--recursive-errors=no",
        *tmp_path.glob("cld*"),
        XDG_RUNTIME_DIR=str(tmp_path),
    )


@pytest.mark.parametrize("unit", ["cld.service", "cld-llm.service"])
def test_the_service_is_hardened(root, unit):
    run(
        "systemd-analyze",
        "security",
        "--offline=true",
        "--threshold=30",
        root / "usr/lib/systemd/system" / unit,
    )


def test_the_service_makes_the_device_file_of_each_nvidia_gpu(root, tmp_path):
    unit = (root / "usr/lib/systemd/system/cld.service").read_text().replace("\\\n", " ")
    (line,) = (line for line in unit.splitlines() if line.startswith("ExecStartPre="))
    for minor in [0, 3]:
        (tmp_path / f"gpus/{minor}").mkdir(parents=True)
        (tmp_path / f"gpus/{minor}/information").write_text(f"IRQ: 9\nDevice Minor: \t {minor}\n")
    (tmp_path / "nvidia-modprobe").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "nvidia-modprobe").chmod(0o755)
    command = line.removeprefix("ExecStartPre=-+").replace("$$", "$")
    command = command.replace("/proc/driver/nvidia", str(tmp_path))
    calls = run("sh", "-c", command, PATH=f"{tmp_path}:{os.defpath}").splitlines()
    assert calls[1:] == ["-c 0 -u", "-c 255 -c 0 -c 3"]


def test_completion(root):
    def complete(*words):
        script = f""". {root}/usr/share/bash-completion/completions/cldctl
            COMP_WORDS=({" ".join(words)}) COMP_CWORD={len(words) - 1}
            _cld {words[0]}; echo ${{COMPREPLY[@]}}"""
        return run("bash", "-c", script, PATH=f"{build_folder()}/bin:{os.defpath}").split()

    assert complete("cldctl", "d") == ["devices", "doctor"]
    assert complete("cldctl", "bench", "--cl") == ["--clients"]
    assert complete("cldctl", "explain", "--af") == ["--after"]
    assert complete("cld", "--ch") == ["--check-config"]
