"""Runs each test program that is written in C against the shared daemon."""

from pathlib import Path

import pytest

PROGRAMS = sorted(source.stem for source in Path(__file__).parent.glob("test_*.c"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_c_client(daemon, program):
    daemon.run(program)
