"""Builds the templates' kernels with Intel's and AMD's own compilers, for GPUs that are not here.

A kernel must build, keep its values in registers, and hold the instruction that it was written for.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from support import find_program
from tools.drivers.install import (
    FOLDER,
    Environment,
    once,
    unpack_from_conda_forge,
    unpack_from_debian,
)

# Debian's compiler knows these, but its driver is too old to offer them.
XMX_EXTENSIONS = [
    "cl_intel_subgroup_matrix_multiply_accumulate",
    "cl_intel_subgroup_local_block_io",
]


@dataclass
class Build:
    assembly: str
    registers: str
    spills: bool


class BuildError(Exception):
    """A compiler refused a kernel. The message is what it printed."""


def compile_with(*command: object, env: Environment | None = None, cwd: str | None = None) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, check=False, env=env, cwd=cwd)
    if result.returncode:
        raise BuildError(result.stdout + result.stderr)
    return result.stdout


@cache
def intel_root() -> Path:
    """The package would also register a driver, so it is unpacked and not installed."""
    folder = FOLDER.resolve() / "intel-gpu"
    once(folder, lambda: unpack_from_debian(folder, "bookworm", "intel-opencl-icd"))
    return folder / "root"


def by_intel(source: Path, processor: str) -> Build:
    root = intel_root()
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {
            "LD_LIBRARY_PATH": ":".join(map(str, root.glob("usr/lib/*-linux-gnu"))),
            "IGC_ShaderDumpEnable": "1",
            "IGC_DumpToCurrentDir": "1",
        }
        ocloc = [root / "usr/bin/ocloc", "compile", "-device", processor, "-options", "-w"]
        ocloc += ["-internal_options", " ".join(f"-D{name}" for name in XMX_EXTENSIONS)]
        compile_with(*ocloc, "-file", source, env=env, cwd=folder)
        # The compiler makes several attempts, and keeps the last.
        dump = max(Path(folder).glob("*.asm"), key=lambda path: path.stat().st_mtime_ns)
        assembly = dump.read_text()
    (width,) = re.findall(r"simd(\d+)", dump.name)
    return Build(assembly, f"SIMD{width}", "//.spill size" in assembly)


@cache
def amd_libraries() -> Path:
    folder = FOLDER.resolve() / "amd-gpu"
    once(folder, lambda: unpack_from_conda_forge(folder, "rocm-device-libs 6.4.*"))
    return folder / "prefix/lib/amdgcn/bitcode"


def by_amd(source: Path, processor: str) -> Build:
    clang = ["clang-19", "-x", "cl", "-target", "amdgcn-amd-amdhsa", f"-mcpu={processor}", "-O3"]
    libraries = f"--rocm-device-lib-path={amd_libraries()}"
    assembly = compile_with(*clang, libraries, "-w", "-S", "-o", "-", source)
    counts = dict(re.findall(r"^ +\.(vgpr_\w*count): +(\d+)", assembly, re.MULTILINE))
    return Build(assembly, f"{counts['vgpr_count']} registers", counts["vgpr_spill_count"] != "0")


@dataclass
class Gpu:
    compiler: Callable[[Path, str], Build]
    processor: str
    instruction: str  # What matmul_cooperative must become.


GPUS = {
    "xe": Gpu(by_intel, "tgllp", "mad"),
    "arc": Gpu(by_intel, "acm-g10", "dpas"),
    "xe-hpc": Gpu(by_intel, "pvc", "dpas"),
    "rdna2": Gpu(by_amd, "gfx1030", "v_dot2"),
    "rdna3": Gpu(by_amd, "gfx1100", "v_wmma_f32_16x16x16_f16"),
    "rdna4": Gpu(by_amd, "gfx1200", "v_wmma_f32_16x16x16_f16"),
    "cdna": Gpu(by_amd, "gfx90a", "v_mfma_f32_16x16x16f16"),
}


def is_clean(gpu: Gpu, source: Path) -> bool:
    try:
        build = gpu.compiler(source, gpu.processor)
    except BuildError as error:
        print(f"  {source.stem}: FAILS TO BUILD\n{error}", flush=True)
        return False
    lacks = "matmul cooperative" in source.name and gpu.instruction not in build.assembly
    faults = ", SPILLS" * build.spills + f", HAS NO {gpu.instruction}" * lacks
    print(f"  {source.stem}: {build.registers}{faults}", flush=True)
    return not faults


def builds_cleanly(name: str) -> bool:
    gpu = GPUS[name]
    print(f"Building for {name} ({gpu.processor})", flush=True)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        subprocess.run([find_program("write_kernels"), name, folder], check=True)
        first, *others = sorted(Path(folder).glob("*.cl"))
        # The first build installs the compiler.
        return all([is_clean(gpu, first), *pool.map(lambda path: is_clean(gpu, path), others)])
