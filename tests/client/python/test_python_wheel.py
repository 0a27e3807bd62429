"""The wheel, built as pip builds it. `./dev python-check` also tries new environments."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.build import build_folder, is_sanitized
from support.processes import descendants
from support.remote import ALICE, Keys
from tools.binding.crowd import crowd
from tools.binding.staging import PACKAGE

pytestmark = pytest.mark.skipif(is_sanitized(), reason="the wheel is the same in both passes")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder that the wheel is installed in."""

    def pip(*arguments):
        offline = ["--quiet", "--no-index", "--no-deps", "--disable-pip-version-check"]
        subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)

    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", PACKAGE, "--no-build-isolation", "--wheel-dir", folder)
    (wheel,) = folder.glob("cld-*-py3-none-linux_*.whl")
    pip("install", wheel, "--target", folder / "site")
    return folder / "site"


def libraries_of(pid):
    return {
        Path(word) for word in Path(f"/proc/{pid}/maps").read_text().split() if "/libcld" in word
    }


def test_the_wheel_carries_its_types_and_every_library(site):
    built = {path.name for path in build_folder().glob("lib/libcld*.so.0")}
    assert {path.name for path in site.glob("cld/lib/*")} == built
    assert (site / "cld" / "py.typed").exists()


def test_the_wheel_has_cld_llm(site):
    command = [site / "bin" / "cld-llm", "--version"]
    assert subprocess.check_output(command, env={"PYTHONPATH": site}).startswith(b"cld-llm 0.")


def test_the_wheel_runs_minilm_from_eight_forked_workers(site, daemon):
    with crowd(sys.executable, "cld", {**daemon.env, "PYTHONPATH": str(site)}) as workers:
        connected = {client["pid"] for client in daemon.status()["clients"] if client["completed"]}
        assert len(connected & set(descendants(workers.pid))) == 8
        assert {path.parent for path in libraries_of(workers.pid)} == {site / "cld" / "lib"}


def test_the_wheel_runs_minilm_over_tls(site, start_daemon, tmp_path):
    keys = Keys(tmp_path)
    daemon = start_daemon(config=keys.config())
    env = {**daemon.env, **keys.env(daemon), "PYTHONPATH": str(site)}
    with crowd(sys.executable, "cld", env) as workers:
        clients = daemon.status()["clients"]
        assert [client["uid"] for client in clients if client["completed"]] == [ALICE] * 8
        assert site / "cld" / "lib" / "libcld-tls.so.0" in libraries_of(workers.pid)
