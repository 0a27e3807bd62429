"""The failures that are reported to a user."""


class ModelError(Exception):
    """A model cannot be found, read or run."""


class RequestError(Exception):
    """A request cannot be served. The fields are those of an error in OpenAI's API."""

    def __init__(
        self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code
