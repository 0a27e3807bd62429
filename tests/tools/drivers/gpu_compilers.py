"""Builds the templates' kernels with the vendors' own compilers, for GPUs that are not here.

A kernel must build, keep its values in registers, and hold the instruction that it was written for.
"""

import ctypes
import os
import re
import subprocess
import tempfile
import threading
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
NVIDIA_TURN = threading.Lock()
# ptxas may spill a few words to fit one more work-group. An array in memory takes more.
NVIDIA_STACK_BYTES = 32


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
    return result.stdout + result.stderr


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
    counts = dict(re.findall(r"^ +\.(\w+): +(\d+)$", assembly, re.MULTILINE))
    spills = counts["private_segment_fixed_size"] != "0"
    return Build(assembly, f"{counts['vgpr_count']} registers", spills)


@cache
def nvidia_tools() -> tuple[ctypes.CDLL, Path]:
    """The library with which NVIDIA's driver compiles OpenCL C, and the assembler of PTX."""
    front, back = (FOLDER.resolve() / name for name in ["nvidia-nvvm", "nvidia-ptxas"])
    once(front, lambda: unpack_from_debian(front, "trixie", "libnvidia-nvvm4"))
    once(back, lambda: unpack_from_conda_forge(back, "cuda-nvcc-tools"))
    return ctypes.CDLL(str(next(front.rglob("libnvidia-nvvm.so.*.*")))), back / "prefix/bin/ptxas"


def by_nvidia(source: Path, processor: str) -> Build:
    library, ptxas = nvidia_tools()
    text, log, output = source.read_bytes(), ctypes.c_char_p(), ctypes.c_char_p()
    sources = (ctypes.c_char_p * 1)(text), 1, (ctypes.c_size_t * 1)(len(text))
    options = f"-nv-m64 -cl-nv-arch {processor.rstrip('a')} -cl-nv-cstd=CL3.0 -w".encode()
    with NVIDIA_TURN:
        if library.NvCliCompileProgram(*sources, options, ctypes.byref(log), ctypes.byref(output)):
            raise BuildError((log.value or b"").decode())
    # As daemon/device/build.c does for Hopper.
    ptx = re.sub(r"\.target \w+", f".target {processor}", (output.value or b"").decode())
    path = source.with_suffix(".ptx")
    path.write_text(ptx.replace("//@", ""))
    report = compile_with(ptxas, "-v", "-arch", processor, path, "-o", os.devnull)
    stack = max(map(int, re.findall(r"(\d+) bytes stack frame", report)))
    return Build(ptx, re.findall(r"\d+ registers", report)[0], stack > NVIDIA_STACK_BYTES)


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
    "ampere": Gpu(by_nvidia, "sm_86", "fma"),
    "hopper": Gpu(by_nvidia, "sm_90a", "fma"),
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
