"""Installs OpenCL drivers in folders of their own, where no other program finds them."""

import asyncio
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import rattler

from support import ROOT, find_program

FOLDER = ROOT / "build" / "drivers"
SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")

Environment = dict[str, str]


def run(*command: object, cwd: Path | None = None) -> None:
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def once(folder: Path, install: Callable[[], None]) -> None:
    """An installation that was interrupted starts afresh."""
    if (folder / "installed").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    install()
    (folder / "installed").touch()


def only_driver(folder: Path, library: Path | str) -> Environment:
    (folder / "vendors").mkdir(parents=True, exist_ok=True)
    (folder / "vendors" / "driver.icd").write_text(f"{library}\n")
    return {"OCL_ICD_VENDORS": str(folder / "vendors")}


def unpack_from_conda_forge(folder: Path, package: str) -> None:
    async def install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
        await rattler.install(records, folder / "prefix", show_progress=False)

    asyncio.run(install())


def from_conda_forge(folder: Path, package: str, library: str) -> Environment:
    def install() -> None:
        unpack_from_conda_forge(folder, package)
        (folder / "lib").mkdir()
        (folder / "lib/libstdc++.so.6").symlink_to(folder / "prefix/lib/libstdc++.so.6")

    once(folder, install)
    # These drivers need a newer C++ library than the one that CLBlast would bring in first.
    found = next((folder / "prefix/lib").rglob(library))
    return only_driver(folder, found) | {"LD_LIBRARY_PATH": str(folder / "lib")}


def debian_mirror() -> str:
    """The mirror from which this machine takes Debian's packages."""
    query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(query, text=True).split()
    if not mirrors:
        raise SystemExit("these tests need a Debian system on which `apt-get update` has run")
    return mirrors[0]


def unpack_from_debian(folder: Path, suite: str, name: str) -> None:
    """Unpacks a package from a release of Debian, with every library that it needs."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "archives/partial").mkdir(parents=True)
    (folder / "status").touch()
    (folder / "sources.list").write_text(f"deb {debian_mirror()} {suite} main non-free\n")
    options = {
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", name)
    for package in (folder / "archives").glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder / "root")
        package.unlink()


def rusticl(folder: Path, suite: str) -> Environment:
    """The daemon is a copy that is linked to the libraries of Mesa's release, libc among them."""
    once(folder, lambda: unpack_from_debian(folder, suite, "mesa-opencl-icd"))
    root = folder / "root"
    libraries = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]
    loader = next(path for library in libraries for path in library.glob("ld-linux*"))
    daemon = folder / "bin" / "cld"
    daemon.parent.mkdir(exist_ok=True)
    daemon.unlink(missing_ok=True)
    shutil.copy(find_program("cld"), daemon)
    run("patchelf", "--set-interpreter", loader, daemon)
    run("patchelf", "--force-rpath", "--set-rpath", ":".join(map(str, libraries)), daemon)
    return only_driver(folder, "libRusticlOpenCL.so.1") | {
        "RUSTICL_ENABLE": "llvmpipe",
        "CLD_TEST_DAEMON": str(daemon),
    }


DRIVERS: dict[str, Callable[[Path], Environment]] = {
    "pocl": lambda folder: only_driver(folder, (SYSTEM_VENDORS / "pocl.icd").read_text().strip()),
    "pocl-7": lambda folder: from_conda_forge(folder, "pocl-cpu 7.*", "libpocl.so.2"),
    "intel": lambda folder: from_conda_forge(folder, "intel-opencl-rt 2026.*", "libintelocl.so"),
    "mesa-22": lambda folder: rusticl(folder, "bookworm"),
    "mesa-25": lambda folder: rusticl(folder, "trixie"),
}


def install(name: str) -> Environment:
    """The variables with which the tests' daemons see this driver and no other."""
    return DRIVERS[name](FOLDER.resolve() / name)
