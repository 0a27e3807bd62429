"""Looking at processes, through /proc."""

import contextlib
import os
import re
import signal
from collections.abc import Iterable, Iterator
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


def memory_of(pids: Iterable[int]) -> int:
    """The processes' PSS, but with memfds in full: PSS misses pages that no process has mapped."""
    mapped: list[tuple[int, int]] = []
    memfds: dict[int, int] = {}
    for pid in pids:
        maps = Path(f"/proc/{pid}/smaps").read_text()
        pattern = r"^[0-9a-f]+-\S+ \S+ \S+ \S+ (\d+) *(.*)\n(?:.*\n)*?Pss: +(\d+) kB"
        for inode, name, size in re.findall(pattern, maps, re.MULTILINE):
            mapped.append((int(inode) if name.startswith("/memfd:") else -1, int(size) * 1024))
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if str(descriptor.readlink()).startswith("/memfd:"):
                    memfds[descriptor.stat().st_ino] = descriptor.stat().st_blocks * 512
    return sum(memfds.values()) + sum(size for inode, size in mapped if inode not in memfds)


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
