"""The fuzz targets, on their seeds and on every input with which `./dev fuzz` has found a fault."""

import subprocess

import pytest

from support import ROOT, find_program
from tools.fuzz.seeds import write_seeds


@pytest.mark.parametrize("target", ["frames", "graphs", "npy", "onnx"])
def test_no_input_crashes_a_target(target, tmp_path):
    write_seeds(tmp_path)
    inputs = [*(tmp_path / target).iterdir(), *ROOT.glob(f"tests/tools/fuzz/findings/{target}-*")]
    program = find_program(f"fuzz_{target}")
    result = subprocess.run([program, *inputs], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-4000:]
    assert str(inputs[-1]) in result.stderr
