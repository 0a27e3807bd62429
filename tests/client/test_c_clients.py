"""Runs each test program that is written in C against the shared daemon."""

from pathlib import Path

import pytest

PROGRAMS = sorted(source.stem for source in Path(__file__).parent.rglob("test_client_*.c"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_c_client(daemon, program):
    daemon.run(program)


@pytest.mark.parametrize("time", ["0", "2ms"])
def test_jobs_behave_the_same_with_any_busy_waiting(start_daemon, time):
    start_daemon(config=f"busy_wait = {time}").run("test_client_jobs")


@pytest.mark.parametrize("program", ["test_client_parts", "test_client_kernels"])
def test_c_client_on_a_device_with_memory_of_its_own(gpu_kernels, program):
    gpu_kernels.run(program)


def test_math_in_slices(start_daemon):
    start_daemon(config="slice = 50us").run("test_client_math")
