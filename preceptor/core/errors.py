"""The errors that users see: one line on the command line, one JSON shape over HTTP."""

from typing import Self

from pydantic import ValidationError


class PreceptorError(Exception):
    status = 500
    code = "internal"
    retry_after: int | None = None  # seconds, where the same request may yet succeed

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.field = field


class Unreadable(PreceptorError):
    status, code = 400, "bad_request"


class InvalidInput(PreceptorError):
    status, code = 422, "invalid"

    @classmethod
    def from_validation(cls, error: ValidationError, source: str = "", skip: int = 0) -> Self:
        """Report pydantic's first error. The message names the field, and never echoes its value."""
        first = error.errors()[0]
        field = ".".join(str(part)[:100] for part in first["loc"][skip:])
        reason = first["msg"].removeprefix("Value error, ")
        return cls(": ".join(filter(None, [source, field, reason])), field or None)


class Unauthorized(PreceptorError):
    status, code = 401, "unauthorized"


class Forbidden(PreceptorError):
    status, code = 403, "forbidden"


class NotFound(PreceptorError):
    status, code = 404, "not_found"


class RequestTimeout(PreceptorError):
    status, code, retry_after = 408, "timeout", 1


class Conflict(PreceptorError):
    status, code = 409, "conflict"


class Erased(PreceptorError):
    status, code = 410, "erased"


class TooLarge(PreceptorError):
    status, code = 413, "too_large"


class RateLimited(PreceptorError):
    status, code = 429, "rate_limited"

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(PreceptorError):
    status, code, retry_after = 503, "unavailable", 1


def some(names: list[str], most: int = 8) -> str:
    """Join names for a message, and cut a long list short."""
    shown = ", ".join(name[:100] for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
