"""Looking at processes, through /proc."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from .daemon import wait_until


def _state(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def is_running(pid: int) -> bool:
    return _state(pid) not in "XZ"


def descriptor_count(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def descendants(pid: int) -> list[int]:
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text(errors="replace"):
                children.append(int(status.parent.name))
    return children + [later for child in children for later in descendants(child)]


@contextlib.contextmanager
def frozen(pid: int) -> Iterator[None]:
    """Holds a process still, so that a test decides what is under way rather than a race."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: _state(pid) in "Tt", "the process to stop")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
