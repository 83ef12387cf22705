"""The errors that calls raise."""

from .types import Execution


class AmberboxError(Exception):
    """The base of every error that this package defines."""


class ConnectionFailedError(AmberboxError):
    """The server could not be reached, or the connection broke and the call was not safe to repeat."""

    def __init__(self, message: str, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent
        """Whether the server may have received the request."""


class CommandError(AmberboxError):
    """A command that was run with `check` did not exit with 0."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self.execution = execution

    def __str__(self) -> str:
        e = self.execution
        return f"command {e.id} ended as {e.status}, with exit code {e.exit_code}\n{e.stderr[-2000:]}".strip()


class ApiError(AmberboxError):
    """The server refused a call."""

    def __init__(self, message: str, type: str = "", status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.type = type
        """A stable name, such as snapshot_expired. Empty if the answer was not Amberbox's."""
        self.status = status
        """None if the error came within a stream."""
        self.retry_after = retry_after


class InvalidRequestError(ApiError):
    """A field is unknown or has a wrong value."""


class UnauthorizedError(ApiError):
    """The key is missing or unknown."""


class NoCreditError(ApiError):
    """The account has no credit left."""


class ForbiddenError(ApiError):
    """The key may not do this."""


class NotFoundError(ApiError):
    """The resource does not exist, or is another account's."""


class ConflictError(ApiError):
    """The resource is in the wrong state, such as an expired snapshot."""


class LimitError(ApiError):
    """A limit of size, count or rate was reached."""


class ServerError(ApiError):
    """The server failed, or has no room."""
