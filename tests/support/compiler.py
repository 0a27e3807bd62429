"""Watches a daemon's compilations, and holds them at a gate."""

from pathlib import Path

from .build import build_folder
from .daemon import wait_until


class Compiler:
    """The controls of tests/support/faulty/compiler.c."""

    def __init__(self, folder: Path, as_nvidia: bool) -> None:
        folder.mkdir()
        self.gate, self.hog, self.fatal = folder / "gate", folder / "hog", folder / "fatal"
        self.no_context, self._log = folder / "no_context", folder / "log"
        self._log.touch()
        self.env = {
            "LD_PRELOAD": str(build_folder() / "lib/libwatched_compiler.so"),
            # A compiler process that is large from its first build on would be replaced at once.
            "ASAN_OPTIONS": "verify_asan_link_order=0:quarantine_size_mb=16",
            "CLD_COMPILER": str(folder),
            **({"CLD_AS_NVIDIA": "8"} if as_nvidia else {}),
        }

    def calls(self) -> list[tuple[str, int]]:
        """The name and the id of the process, for each compilation that has begun."""
        lines = self._log.read_text().splitlines()
        return [(name, int(pid)) for name, pid in map(str.split, lines)]

    def names(self) -> set[str]:
        return {name for name, _ in self.calls()}

    def await_calls(self, count: int) -> list[int]:
        wait_until(lambda: len(self.calls()) >= count, f"{count} compilations")
        return [pid for _, pid in self.calls()]

    def forget(self) -> None:
        self._log.write_text("")
