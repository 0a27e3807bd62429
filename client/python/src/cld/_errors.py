"""An exception for each status of the C library."""

from typing import ClassVar


class Error(Exception):
    """A request failed. The text is the daemon's message, or the client library's."""

    _status: ClassVar[int] = 11  # A fault of cld or of the driver has no class of its own.

    @property
    def can_retry(self) -> bool:
        """Whether the same request may succeed later."""
        from ._library import lib  # It imports this module.

        return bool(lib.cld_status_can_retry(self._status))


class InvalidError(Error, ValueError):
    """The request is wrong."""

    _status = 1


class UnsupportedError(Error):
    """It is right, but this daemon or device cannot do it."""

    _status = 2


class DeniedError(Error):
    """This user may not."""

    _status = 3


class OverQuotaError(Error):
    """It would pass a limit."""

    _status = 4


class BusyError(Error):
    """Not now."""

    _status = 5


class DeadlineError(Error):
    """The job's deadline passed."""

    _status = 6


class CancelledError(Error):
    """By the client, or because a job that it waited for failed."""

    _status = 7


class DeviceLostError(Error):
    """The device's worker died, and its tensors with it."""

    _status = 8


class DisconnectedError(Error):
    """There is no daemon, it went away, or the connection stayed with the parent of a fork."""

    _status = 9


class NoMemoryError(Error):
    """On the host or on the device."""

    _status = 10


_BY_STATUS = {kind._status: kind for kind in Error.__subclasses__()}


def error_for(status: int, message: str) -> Error:
    return _BY_STATUS.get(status, Error)(message)
