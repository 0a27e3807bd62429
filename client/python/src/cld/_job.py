"""Jobs, and the ways to wait for them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from functools import cache
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar

from ._errors import InvalidError
from ._library import SIGNAL_CHECK_MS, Pointer, check, choice, ffi, keeping, lib, sized
from ._watcher import Watcher

Result = TypeVar("Result")
Access: TypeAlias = Literal["private", "read", "write"]

UNDER_WAY = frozenset([lib.CLD_PENDING, lib.CLD_INTERRUPTED])


class JobOptions(TypedDict, total=False):
    priority: Literal["low", "normal", "high"]
    deadline: float | None
    """The job fails this many seconds after it arrives, unless all its work is on the device."""
    after: Iterable[Job[Any]]
    """Jobs of the same client that must succeed first."""


def job_options(
    *, priority: str = "normal", deadline: float | None = None, after: Iterable[Job[Any]] = ()
) -> Pointer:
    if deadline is not None and not 0 < deadline < 2**64 / 1e6:
        raise InvalidError(f"a deadline is a positive number of seconds, not {deadline}")
    earlier = [job._handle for job in after]
    return (
        _new_options(priority, deadline, earlier)
        if deadline or earlier
        else _shared_options(priority)
    )


@cache
def _shared_options(priority: str) -> Pointer:
    return _new_options(priority, None, [])


def _new_options(priority: str, deadline: float | None, earlier: list[Pointer]) -> Pointer:
    options = sized(
        "cld_job_options",
        priority=choice("priority", priority, ("low", "normal", "high")),
        deadline_us=math.ceil((deadline or 0) * 1e6),
        after_count=len(earlier),
        after=ffi.new("cld_job *[]", earlier),
    )
    return keeping(options, earlier)


def access_level(access: Access) -> int:
    return choice("access", access, ("private", "read", "write"))


def finish(job: Pointer) -> None:
    """Waits for a job that nobody else holds, and so cancels it if Ctrl-C ends the wait."""
    try:
        status = lib.cld_wait(job, SIGNAL_CHECK_MS)
        while status in UNDER_WAY:
            status = lib.cld_wait(job, SIGNAL_CHECK_MS)
    except BaseException:
        lib.cld_cancel(job)
        raise
    if status:
        check("job", job)


class Job(Generic[Result]):
    """Work that is under way, or has ended. It can be awaited. If it is dropped, it runs on."""

    def __init__(
        self, watcher: Watcher, handle: Pointer, collect: Callable[[Pointer], Result]
    ) -> None:
        self._watcher, self._handle, self._collect = watcher, handle, collect
        self._collected: list[Result] = []

    def _wait(self, milliseconds: int) -> bool:
        ended = lib.cld_wait(self._handle, milliseconds) not in UNDER_WAY
        if ended:
            self._watcher.report(self._handle)
        return ended

    def done(self) -> bool:
        """Whether the job has ended, in any way."""
        return self._wait(0)

    def result(self, timeout: float | None = None) -> Result:
        """Waits for the result, or raises the error. After a timeout or Ctrl-C work goes on."""
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._wait(math.ceil(min(max(0, end - time.monotonic()) * 1e3, SIGNAL_CHECK_MS))):
            if not time.monotonic() < end:
                raise TimeoutError(f"the job is still under way after {timeout} s")
        if not self._collected:
            check("job", self._handle)
            self._collected.append(self._collect(self._handle))
        return self._collected[0]

    @property
    def device_seconds(self) -> float:
        """The job's share of its device's time, once it has ended."""
        return float(lib.cld_job_device_time(self._handle)) / 1e9

    def cancel(self) -> None:
        """Asks the job to stop. It ends with CancelledError or, if too late, as it would have."""
        lib.cld_cancel(self._handle)

    def future(self) -> Future[Result]:
        """A new future for the job, for `as_completed` and callbacks. It can cancel the job."""
        future: Future[Result] = Future()

        def settle() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self.result())
                except Exception as error:
                    future.set_exception(error)

        future.add_done_callback(lambda done: self.cancel() if done.cancelled() else None)
        self._watcher.watch(self._handle, settle)
        return future

    def __await__(self) -> Generator[Any, None, Result]:
        import asyncio  # It is slow to import, and whoever awaits has done so already.

        return asyncio.wrap_future(self.future()).__await__()
