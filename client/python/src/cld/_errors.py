"""An exception for each status of the C library."""

from typing import ClassVar


class Error(Exception):
    """A request failed. The text is the daemon's message, or the client library's."""

    _status: ClassVar[int] = 11  # A fault of cld or of the driver has no class of its own.

    @property
    def can_retry(self) -> bool:
        """Whether the same request may succeed later."""
        from ._library import lib  # Imported late, since _library imports this module.

        return bool(lib.cld_status_can_retry(self._status))


class InvalidError(Error, ValueError):
    """The request is wrong."""

    _status = 1


class UnsupportedError(Error):
    """The request is valid, but this daemon or device cannot serve it."""

    _status = 2


class DeniedError(Error):
    """This user is not allowed to make the request."""

    _status = 3


class OverQuotaError(Error):
    """The request would pass a limit."""

    _status = 4


class BusyError(Error):
    """The daemon cannot take the request now."""

    _status = 5


class DeadlineError(Error):
    """The job's deadline passed."""

    _status = 6


class CancelledError(Error):
    """The client cancelled the job, or a job that it waited for failed."""

    _status = 7


class DeviceLostError(Error):
    """The device's worker died, and its tensors with it."""

    _status = 8


class DisconnectedError(Error):
    """There is no daemon, it went away, or the connection stayed with the parent of a fork."""

    _status = 9


class NoMemoryError(Error):
    """Memory ran out on the host or on the device."""

    _status = 10


_BY_STATUS = {kind._status: kind for kind in Error.__subclasses__()}


def error_for(status: int, message: str) -> Error:
    return _BY_STATUS.get(status, Error)(message)
