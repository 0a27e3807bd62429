"""Runs each test program that is written in C against the shared daemon."""

from pathlib import Path

import pytest

PROGRAMS = sorted(source.stem for source in Path(__file__).parent.glob("test_*.c"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_c_client(daemon, program):
    daemon.run(program)


@pytest.mark.parametrize("time", ["0", "2ms"])
def test_jobs_behave_the_same_with_any_busy_waiting(start_daemon, time):
    start_daemon(config=f"busy_wait = {time}").run("test_client_jobs")
