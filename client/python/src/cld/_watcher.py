"""Notices the end of jobs that no thread is waiting for, on behalf of futures."""

import os
import threading
import weakref
from collections.abc import Callable

from ._library import SIGNAL_CHECK_MS, Pointer, lib

IDLE_SECONDS = 1.0  # The thread lingers, so that successive awaits do not start one each.


class Watcher:
    """Each client has one watcher, which has a thread only while there are jobs to watch."""

    def __init__(self, client: Pointer) -> None:
        self._client = client
        self._reset()
        _watchers.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._serving = False
        # Pointers are equal by address. Holding the job keeps its address from being used again.
        self._watched: dict[Pointer, tuple[Pointer, list[Callable[[], None]]]] = {}

    def watch(self, job: Pointer, callback: Callable[[], None]) -> None:
        with self._changed:
            if not self._serving:
                threading.Thread(target=self._serve, name="cld-futures", daemon=True).start()
                self._serving = True
            self._watched.setdefault(job, (job, []))[1].append(callback)
            self._changed.notify()
        self.report(job)

    def report(self, address: Pointer) -> None:
        """Calls back if this is a watched job that has ended. The address may be stale."""
        if address not in self._watched:
            return
        with self._changed:
            job, callbacks = self._watched.get(address, (None, []))
            if job is None or lib.cld_job_status(job) == lib.CLD_PENDING:
                return
            del self._watched[address]
        for callback in callbacks:
            callback()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._watched, IDLE_SECONDS):
                    self._serving = False
                    return
            self._report_next()

    def _report_next(self) -> None:
        ended = lib.cld_next(self._client, SIGNAL_CHECK_MS)
        # cld_next skips a job whose end another thread saw, and Ctrl-C can stop that thread's
        # report. So when cld_next gives nothing, every watched job is checked.
        for job in [ended] if ended else list(self._watched):
            self.report(job)


_watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()


def _forget_threads() -> None:
    for watcher in _watchers:
        watcher._reset()


os.register_at_fork(after_in_child=_forget_threads)
